/* Gives a user namespace the store's id map. Runs as the caller; a subordinate range is mapped by
 * the system's setuid newuidmap and newgidmap. */
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

const char *id_mode_name(enum id_mode mode)
{
    static const char *const names[] = {[IDS_SINGLE] = "single",
                                        [IDS_RANGE] = "range",
                                        [IDS_SHIFTED] = "shifted",
                                        [IDS_SAME_ROOT] = "same-root"};
    return names[mode];
}

bool id_map_has_host_root(const struct id_map *map)
{
    /* /proc belongs to the host's root, and shows as nobody's where that has no id. */
    struct stat proc;
    if (stat("/proc", &proc) < 0)
        return true;
    return proc.st_uid != UNMAPPED_ID && (map->root_uid == 0 || map->root_uid == proc.st_uid);
}

static pid_t spawn_mapper(const char *name, pid_t pid, unsigned root, unsigned others, int messages)
{
    AUTO_FREE char *program = find_system_program(name);
    if (!program) {
        dprintf(messages, "%s is missing (package uidmap)\n", name);
        return -1;
    }
    AUTO_FREE char *target = xasprintf("%d", pid);
    AUTO_FREE char *root_text = xasprintf("%u", root);
    AUTO_FREE char *others_text = xasprintf("%u", others);
    AUTO_FREE char *count = xasprintf("%d", ID_COUNT - 1);
    const char *argv[] = {program, target, "0", root_text, "1", "1", others_text, count, NULL};
    char *no_environment[] = {NULL};

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    pid_t child = -1;
    int code = posix_spawn(&child, program, &actions, NULL, (char **)argv, no_environment);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0)
        dprintf(messages, "%s: %s\n", program, strerror(code));
    return code == 0 ? child : -1;
}

/* The two programs check the range against /etc/subuid and /etc/subgid, so opening a store does
 * not. They run side by side, being most of the time that a start takes. */
static int write_range(const struct id_map *map, pid_t pid, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t users = spawn_mapper("newuidmap", pid, map->root_uid, map->other_uids, writer);
    pid_t groups = spawn_mapper("newgidmap", pid, map->root_gid, map->other_gids, writer);
    bool users_mapped = users > 0 && wait_for_child(users) == 0;
    bool groups_mapped = groups > 0 && wait_for_child(groups) == 0;
    if (users_mapped && groups_mapped)
        return 0;

    if (prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L) > 0)
        return fail(error, "cannot map the store's subordinate ids: newuidmap is setuid, and this "
                           "process has no_new_privs; set HUTCH_HOME to a new folder, which will "
                           "need only one id");
    char said[256] = "";
    if (read(reader, said, sizeof(said) - 1) > 0)
        said[strcspn(said, "\n")] = '\0';
    return fail(error,
                "cannot map the store's subordinate ids: %s; this store needs the %d ids from %u "
                "in /etc/subuid and from %u in /etc/subgid: restore them, or set HUTCH_HOME to a "
                "new folder",
                said, ID_COUNT - 1, map->other_uids, map->other_gids);
}

/* In two lines, because each must lie within one line of an outer namespace's map, and that of a
 * rootless container breaks after id 0. */
static int write_map_file(int proc, const char *file, bool single, unsigned root, unsigned others)
{
    if (single)
        return write_line_file(proc, file, "0 %u 1", root);
    return write_line_file(proc, file, "0 %u 1\n1 %u %d", root, others, ID_COUNT - 1);
}

static int write_directly(const struct id_map *map, const char *process, struct error *error)
{
    bool single = map->mode == IDS_SINGLE;
    AUTO_CLOSE int proc = open(process, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* Without privilege, the kernel takes a group map only once setgroups is given up. */
    if (proc < 0 || (single && write_line_file(proc, "setgroups", "deny") < 0) ||
        write_map_file(proc, "uid_map", single, map->root_uid, map->other_uids) < 0 ||
        write_map_file(proc, "gid_map", single, map->root_gid, map->other_gids) < 0)
        return fail_errno(error, "cannot write the store's id map (%s)", id_mode_name(map->mode));
    return 0;
}

int id_map_write(const struct id_map *map, pid_t pid, struct error *error)
{
    if (map->mode == IDS_RANGE)
        return write_range(map, pid, error);
    char process[32];
    snprintf(process, sizeof(process), "/proc/%d", pid);
    if (write_directly(map, process, error) == 0)
        return 0;
    if (map->root_uid == 0 && prctl(PR_CAPBSET_READ, (long)CAP_SETFCAP) == 0)
        return fail_hint(error, "root needs CAP_SETFCAP for that: add --cap-add SETFCAP to the "
                                "container, or run it as an ordinary user");
    if (map->mode == IDS_SINGLE)
        return -1;
    return fail_hint(error, "if root had more privilege when this store was made, set HUTCH_HOME "
                            "to a new folder");
}

int id_map_become_root(const struct id_map *map, struct error *error)
{
    if (map->mode == IDS_SINGLE)
        return 0;
    /* An outer user namespace may have given up setgroups for all beneath it. */
    if (setgroups(0, NULL) < 0 && (errno != EPERM || map->mode == IDS_SHIFTED))
        return fail_errno(error, "cannot drop the caller's groups");
    if (setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)
        return fail_errno(error, "cannot become root of the user namespace");
    return 0;
}

/* A child that is doing a job, and the pipe on which it reports a failure. */
struct child {
    pid_t pid;
    int report;
};

/* Returns in both processes; the child has a pid of 0. */
static int child_start(struct child *child, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    child->pid = fork();
    if (child->pid < 0)
        return fail_errno(error, "cannot start a process");
    child->report = take_fd(child->pid == 0 ? &writer : &reader);
    return 0;
}

static _Noreturn void child_exit(const struct child *child, int result, const struct error *error)
{
    if (result < 0)
        write_all(child->report, error, sizeof(*error));
    _exit(result < 0 ? EXIT_HUTCH_ERROR : 0);
}

static int child_wait(struct child *child, struct error *error)
{
    AUTO_CLOSE int report = take_fd(&child->report);
    int status = wait_for_child(child->pid);
    if (status == 0)
        return 0;
    if (read(report, error, sizeof(*error)) != (ssize_t)sizeof(*error))
        return fail(error, "a helper process ended with status %d", status);
    error_sanitize(error);
    return -1;
}

static int unshare_user(struct error *error)
{
    if (unshare(CLONE_NEWUSER) < 0)
        return fail_errno(error, "cannot make a user namespace");
    return 0;
}

/* Only a process that stays outside may map more than one id. */
static int enter_with_helper(const struct id_map *map, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t self = getpid();
    struct child helper;
    if (child_start(&helper, error) < 0)
        return -1;
    char go = 0;
    if (helper.pid == 0) {
        close_fd(&writer);
        bool entered = read_full(reader, &go, 1) == 1;
        child_exit(&helper, entered ? id_map_write(map, self, error) : 0, error);
    }
    int result = unshare_user(error);
    if (result == 0 && write_all(writer, &go, 1) < 0)
        result = fail_errno(error, "cannot ask for the id map");
    close_fd(&writer);
    return child_wait(&helper, error) < 0 ? -1 : result;
}

int id_map_enter(const struct id_map *map, struct error *error)
{
    if (map->mode == IDS_SINGLE)
        return unshare_user(error) < 0 ? -1 : write_directly(map, "/proc/self", error);
    return enter_with_helper(map, error) < 0 ? -1 : id_map_become_root(map, error);
}

int id_map_run(const struct id_map *map, int (*job)(void *argument, struct error *error),
               void *argument, struct error *error)
{
    pid_t parent = getpid();
    struct child child;
    if (child_start(&child, error) < 0)
        return -1;
    if (child.pid != 0)
        return child_wait(&child, error);

    if (id_map_enter(map, error) < 0)
        child_exit(&child, -1, error);
    /* A change of ids clears the death signal, so it is set only now. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_HUTCH_ERROR);
    child_exit(&child, job(argument, error), error);
}
