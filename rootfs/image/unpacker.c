/* Starts and locks down the process that parses a tarball. It is root of the store's id map, with
 * only the capabilities and system calls that deal with files. Its root is an empty folder, and all
 * that it can reach is its input, the tree that it writes, and the layers below, read-only. */
#include "base/own_limits.h"
#include "rootfs/image/unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EMPTY_FOLDER "empty" /* in the work folder */

static const char *const allowed_calls[] = {
    "read",         "write",           "lseek",      "sendfile",   "ftruncate",
    "close",        "openat",          "openat2",    "getdents64", "fstat",
    "newfstatat",   "fstatfs",         "readlinkat", "mkdirat",    "mknodat",
    "symlinkat",    "linkat",          "unlinkat",   "renameat",   "fchmod",
    "fchmodat",     "fchownat",        "utimensat",  "flistxattr", "fgetxattr",
    "fsetxattr",    "fremovexattr",    "brk",        "mmap",       "mremap",
    "munmap",       "madvise",         "futex",      "getrandom",  "sigaltstack",
    "rt_sigreturn", "restart_syscall", "exit_group",
};

/* ---- In the child ---- */

/* A mount of its own, from which ".." leads nowhere. */
static int detach(const char *path, uint64_t attributes)
{
    AUTO_CLOSE int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr change = {.attr_set = attributes | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC};
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
        return -1;
    return take_fd(&tree);
}

/* Fills `trees` with the new layer, then those below it from the top down. */
static int enter_empty_root(const char *work, const struct unpack_job *job, int *trees,
                            struct error *error)
{
    for (size_t i = 0; i < job->lower_count; i++) {
        trees[job->lower_count - i] = detach(job->lowers[i], MOUNT_ATTR_RDONLY);
        if (trees[job->lower_count - i] < 0)
            return fail_errno(error, "cannot mount %s", job->lowers[i]);
    }
    AUTO_CLOSE int empty = chdir(work) < 0 ? -1 : detach(EMPTY_FOLDER, MOUNT_ATTR_RDONLY);
    if (empty < 0 || (trees[0] = detach(job->tree, 0)) < 0 || fchdir(empty) < 0 || chroot(".") < 0)
        return fail_errno(error, "cannot hide the machine's files from the unpacker");
    return 0;
}

static int keep_file_capabilities(void)
{
    cap_t kept = cap_from_text("cap_chown,cap_dac_override,cap_fowner,cap_fsetid,cap_setfcap=ep");
    int result = kept ? cap_set_proc(kept) : -1;
    cap_free(kept);
    return result;
}

static int keep_file_calls(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? 0 : -ENOMEM;
    for (size_t i = 0; result == 0 && i < COUNT(allowed_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW,
                                  seccomp_syscall_resolve_name(allowed_calls[i]), 0);
    /* For fdopendir. Those above F_GETFL could have signals sent to the caller's processes. */
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
                                  SCMP_A1(SCMP_CMP_LE, F_GETFL));
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? -1 : 0;
}

/* `kept` has the trees, then the input and the socket. */
static int lock_down(const struct id_map *ids, pid_t parent, const int *kept, size_t count,
                     struct error *error)
{
    if (id_map_become_root(ids, error) < 0)
        return -1;
    /* A change of ids clears the death signal, so it is set only now. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return fail(error, "hutch has ended");
    /* It may hold tokens, or a proxy's password. */
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fd != kept[count - 2])
            close(fd);
    if (limit_own_memory(UNPACKER_MAX_MEMORY) < 0 || close_other_fds(kept, count) < 0 ||
        keep_file_capabilities() < 0 || keep_file_calls() < 0)
        return fail_errno(error, "cannot lock the unpacker down");
    return 0;
}

static int open_trees(struct unpacking *unpacking, const int *trees, size_t count)
{
    unpacking->lowers = (struct stack){xcalloc(count, sizeof(struct trail)), count, 1};
    for (size_t i = 0; i < count; i++) {
        int top = openat(trees[i], ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (top < 0)
            return -1;
        if (i == 0)
            unpacking->root = top;
        else
            trail_push(&unpacking->lowers.layers[i], top);
    }
    return 0;
}

static bool has(int folder, const char *name)
{
    struct node node;
    return node_find(folder, name, &node) > 0;
}

static bool holds_images(int root)
{
    return (has(root, "oci-layout") || has(root, "manifest.json")) && !has(root, "bin") &&
           !has(root, "usr") && !has(root, "etc");
}

/* The caller reads such an archive's files next, whoever owned them. None lies deeper than this. */
static void hand_to_caller(int folder, int depth)
{
    AUTO_DIR DIR *dir = open_dir(folder, ".");
    for (const struct dirent *entry; dir && (entry = next_entry(dir));) {
        AUTO_CLOSE int inner =
            open_resolved(folder, entry->d_name, O_RDONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);
        if (inner >= 0 && fchmod(inner, 0755) == 0 && depth > 0)
            hand_to_caller(inner, depth - 1);
    }
}

static int unpack_and_check(struct unpacking *unpacking, struct error *error)
{
    const struct unpack_job *job = unpacking->job;
    unpacking->tarball = tarball_open(job, unpacking->tally, error);
    if (!unpacking->tarball)
        return -1;
    int result = unpack_all(unpacking, error);
    unpacking->tally->digest = tarball_digest(unpacking->tarball);
    tarball_close(unpacking->tarball);
    if (result < 0)
        return -1;
    if (job->diff_id)
        return digest_check(&unpacking->tally->digest, job->diff_id, error);
    unpacking->tally->holds_images = job->may_hold_images && holds_images(unpacking->root);
    if (unpacking->tally->holds_images)
        hand_to_caller(unpacking->root, 2);
    return 0;
}

static int run_child(const struct store *store, const char *work, pid_t parent,
                     struct unpacking *unpacking, int socket, struct error *error)
{
    const struct unpack_job *job = unpacking->job;
    size_t tree_count = job->lower_count + 1;
    AUTO_FREE int *kept = xcalloc(tree_count + 2, sizeof(int));
    kept[tree_count] = job->input;
    kept[tree_count + 1] = socket;
    char mapped = 0;
    if (read_full(socket, &mapped, 1) != 1)
        return fail(error, "hutch has ended");
    /* Paths in the store need the caller's own ids. */
    if (enter_empty_root(work, job, kept, error) < 0 ||
        lock_down(&store->ids, parent, kept, tree_count + 2, error) < 0)
        return -1;
    if (open_trees(unpacking, kept, tree_count) < 0)
        return fail_errno(error, "cannot open the layers");
    unpacking->lowers_signal = job->lower_count > 0 ? socket : -1;
    return unpack_and_check(unpacking, error);
}

/* ---- In the parent ---- */

static int make_folders(const struct store *store, const struct work *work, const char *tree)
{
    if ((mkdirat(work->fd, EMPTY_FOLDER, 0755) < 0 && errno != EEXIST) ||
        mkdirat(work->fd, tree, 0755) < 0)
        return -1;
    return fchownat(work->fd, tree, store->ids.root_uid, store->ids.root_gid, 0);
}

static void send_byte(const struct unpacker *unpacker)
{
    /* If it has ended already, unpacker_wait tells why. */
    send(unpacker->socket, "", 1, MSG_NOSIGNAL);
}

int unpacker_start(const struct store *store, const struct work *work, const struct unpack_job *job,
                   struct unpacker *unpacker, struct error *error)
{
    AUTO_FREE char *work_path = xasprintf("%s/" STORE_WORK "/%s", store->path, work->name);
    int ends[2];
    if (make_folders(store, work, job->tree) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot prepare a layer in %s", store->path);
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    struct unpacker_report *report =
        mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return fail_errno(error, "cannot map memory");

    pid_t parent = getpid();
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | SIGCHLD, 0L, 0L, 0L, 0L);
    if (pid == 0) {
        close_fd(&ours);
        umask(0);
        struct unpacking unpacking = {.job = job,
                                      .tally = &report->tally,
                                      .single_id = store->ids.mode == IDS_SINGLE,
                                      .only_copied = unfit_for_overlays(store->fd) != NULL};
        int result = run_child(store, work_path, parent, &unpacking, theirs, &report->error);
        _exit(result < 0 ? EXIT_HUTCH_ERROR : 0);
    }
    if (pid < 0) {
        error_set_errno(error, "cannot make a user namespace");
        munmap(report, sizeof(*report));
        return fail_hint(error, "`hutch doctor` says what is in the way");
    }
    /* Later unpackers must not share it. */
    madvise(report, sizeof(*report), MADV_DONTFORK);
    *unpacker = (struct unpacker){pid, take_fd(&ours), report};
    if (id_map_write(&store->ids, pid, error) < 0) {
        unpacker_kill(unpacker);
        return -1;
    }
    send_byte(unpacker);
    return 0;
}

void unpacker_lowers_are_whole(const struct unpacker *unpacker)
{
    send_byte(unpacker);
}

int unpacker_wait(struct unpacker *unpacker, struct tally *tally, struct error *error)
{
    int status = wait_for_child(unpacker->pid);
    struct unpacker_report report = *unpacker->report;
    munmap(unpacker->report, sizeof(report));
    close_fd(&unpacker->socket);
    unpacker->pid = 0;
    *tally = report.tally;
    tally->digest.text[sizeof(tally->digest.text) - 1] = '\0';
    if (status == 0 && is_digest(tally->digest.text))
        return 0;
    if (status != EXIT_HUTCH_ERROR)
        return fail(error, "the unpacker ended with status %d", status);
    *error = report.error;
    error_sanitize(error);
    return -1;
}

void unpacker_kill(struct unpacker *unpacker)
{
    if (unpacker->pid == 0)
        return;
    kill(unpacker->pid, SIGKILL);
    unpacker_wait(unpacker, &(struct tally){0}, &(struct error){0});
}
