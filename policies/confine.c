/* Confines a sandbox that has no namespaces, with two layers of Landlock and a filter. Runs in init
 * and its children, with the caller's ids.
 *
 * Init's layer holds the scopes, so all commands can signal each other and nothing outside. Each
 * command adds a layer of its own, which narrows /dev/pts to its one terminal, and which keeps it
 * from tracing init. */
#include "policies/landlock.h"
#include "policies/seccomp/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LEAST_ABI 2
#define LEAST_YAMA_TO_REFUSE 2
/* Once the broker has taken a call, only death interrupts it; so nothing is done twice. */
#define FILTER_WAIT_KILLABLE_RECV (1UL << 5)

/* ---- The confinement, on its way from the supervisor ---- */

static void pack_item(struct buffer *packed, char tag, const char *text)
{
    buffer_append(packed, &tag, 1);
    buffer_append(packed, text, strlen(text) + 1);
}

void confinement_pack(const struct confinement *confinement, struct buffer *packed)
{
    buffer_append(packed, confinement, sizeof(*confinement));
    for (size_t i = 0; i < confinement->readable.count; i++)
        pack_item(packed, 'r', confinement->readable.items[i]);
    for (size_t i = 0; i < confinement->writable.count; i++)
        pack_item(packed, 'w', confinement->writable.items[i]);
    pack_item(packed, 's', confinement->shared_memory);
    if (confinement->proxy)
        pack_item(packed, 'p', confinement->proxy);
}

void confinement_unpack(const struct buffer *packed, struct confinement *confinement)
{
    struct confinement head;
    memcpy(&head, packed->data, sizeof(head));
    *confinement = (struct confinement){.reach = head.reach, .proxy_port = head.proxy_port};
    const char *end = packed->data + packed->size;
    for (const char *item = packed->data + sizeof(head); item < end; item += strlen(item) + 1) {
        if (*item == 'r' || *item == 'w')
            strings_add(*item == 'r' ? &confinement->readable : &confinement->writable, item + 1);
        else
            *(*item == 's' ? &confinement->shared_memory : &confinement->proxy) = xstrdup(item + 1);
    }
}

void confinement_free(struct confinement *confinement)
{
    strings_free(&confinement->readable);
    strings_free(&confinement->writable);
    free(confinement->shared_memory);
    free(confinement->proxy);
}

/* ---- Files ---- */

/* What cannot be opened gets no rule. A link there now was put by a command, and is not followed.
 */
static int allow_path(const struct ruleset *ruleset, const char *path, uint64_t access,
                      struct error *error)
{
    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (fd >= 0 && ruleset_allow(ruleset, fd, access) < 0)
        return fail_errno(error, "cannot make a Landlock rule for %s", path);
    return 0;
}

static int allow_common(const struct ruleset *ruleset, const struct confinement *confinement,
                        struct error *error)
{
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty",
                                          "/dev/ptmx",   "/dev/pts/ptmx"};
    for (size_t i = 0; i < COUNT(devices); i++)
        if (allow_path(ruleset, devices[i], ACCESS_USE, error) < 0)
            return -1;
    for (size_t i = 0; i < confinement->readable.count; i++)
        if (allow_path(ruleset, confinement->readable.items[i], ACCESS_READ, error) < 0)
            return -1;
    for (size_t i = 0; i < confinement->writable.count; i++)
        if (allow_path(ruleset, confinement->writable.items[i], ACCESS_OWN, error) < 0)
            return -1;
    /* Of a process outside, this shows what ps does: the rest takes the right to trace it. */
    return allow_path(ruleset, "/proc", ACCESS_READ, error);
}

int confine_init(const struct confinement *confinement, int cgroup, struct error *error)
{
    __attribute__((cleanup(ruleset_close))) struct ruleset ruleset = {-1};
    if (ruleset_open(&ruleset, true, error) < 0 || allow_common(&ruleset, confinement, error) < 0 ||
        allow_path(&ruleset, "/dev/pts", ACCESS_USE, error) < 0 ||
        allow_path(&ruleset, "/proc", ACCESS_USE, error) < 0)
        return -1;
    if (cgroup >= 0 && ruleset_allow(&ruleset, cgroup, ACCESS_USE) < 0)
        return fail_errno(error, "cannot make a Landlock rule for the commands' cgroup");
    return ruleset_enforce(&ruleset, error);
}

static int confine_files(const struct confinement *confinement, int terminal, struct error *error)
{
    __attribute__((cleanup(ruleset_close))) struct ruleset ruleset = {-1};
    if (ruleset_open(&ruleset, false, error) < 0 || allow_common(&ruleset, confinement, error) < 0)
        return -1;
    if (terminal >= 0 && ruleset_allow(&ruleset, terminal, ACCESS_USE) < 0)
        return fail_errno(error, "cannot make a Landlock rule for the terminal");
    return ruleset_enforce(&ruleset, error);
}

/* ---- The filter ---- */

/* Returns the listener. */
static int load_filter(unsigned variant)
{
    const struct shipped_filter *filter = &confined_filters[variant];
    struct sock_fprog program = {filter->length,
                                 (struct sock_filter *)&confined_code[filter->start]};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | FILTER_WAIT_KILLABLE_RECV, &program);
}

int confine_command(const struct confinement *confinement, int terminal, bool is_worker, int broker,
                    struct error *error)
{
    if (confine_files(confinement, terminal, error) < 0)
        return -1;
    AUTO_CLOSE int listener = load_filter((landlock_has_scopes() ? 0 : CONFINED_UNSCOPED) |
                                          (is_worker ? 0 : CONFINED_PROGRAM) |
                                          (confinement->reach == REACH_PROXY ? CONFINED_PROXY : 0));
    if (listener < 0 || send_with_fds(broker, "", 1, &listener, 1) < 0)
        return fail_errno(error, "cannot put the command under the broker");
    return 0;
}

/* ---- Can this host hold it? ---- */

static int try_filter(void *unused)
{
    (void)unused;
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 || load_filter(0) < 0 ? errno : 0;
}

int confine_check(struct error *error)
{
    int abi = landlock_abi();
    if (abi == 0 && errno == EOPNOTSUPP)
        return fail_as(error, "unsupported",
                       "Landlock is turned off; add landlock to the kernel's lsm= parameter");
    if (abi == 0)
        return fail_as(error, "unsupported",
                       "there is no Landlock: the kernel lacks it, or the container's seccomp "
                       "profile denies it");
    if (abi < LEAST_ABI)
        return fail_as(error, "unsupported", "this Landlock is too old; Linux 5.19 has enough");

    pid_t child = spawn_sharing_memory(try_filter, NULL, 0, NULL);
    int code = child < 0 ? errno : wait_for_child(child);
    if (code == EBUSY)
        return fail_as(error, "unsupported",
                       "another program already brokers these processes' system calls, as in a "
                       "confined sandbox, and the kernel allows only one");
    if (code != 0)
        return fail_as(error, "unsupported", "cannot load a seccomp filter: %s", strerror(code));

    char yama[8];
    if (read_line_file(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", yama, sizeof(yama)) > 0 &&
        yama[0] - '0' >= LEAST_YAMA_TO_REFUSE)
        return fail_as(error, "unsupported",
                       "hutch may not read its commands' system calls; set the sysctl "
                       "kernel.yama.ptrace_scope to 1");
    return 0;
}
