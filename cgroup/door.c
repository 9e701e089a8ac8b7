/* Starts a child inside a cgroup. Runs in the supervisor (for init) and in init (for commands), so
 * it uses nothing but base and libc. */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mount.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Set before each clone, for the child to read in its copy. */
static bool born_inside;

pid_t door_clone(const struct door *door, uint64_t flags, int *pidfd)
{
    if (pidfd)
        flags |= CLONE_PIDFD;
    if (door->fds[0] >= 0) {
        /* Moving a process later takes a machine-wide lock, which can cost 10 ms or more. */
        struct clone_args arguments = {.flags = flags | CLONE_INTO_CGROUP,
                                       .pidfd = (uintptr_t)pidfd,
                                       .exit_signal = SIGCHLD,
                                       .cgroup = (uint64_t)door->fds[0]};
        born_inside = true;
        long pid = syscall(SYS_clone3, &arguments, sizeof(arguments));
        /* A container's seccomp profile denies clone3 with one of these. */
        if (pid >= 0 || (errno != ENOSYS && errno != EPERM))
            return (pid_t)pid;
    }
    born_inside = false;
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, pidfd, NULL, NULL);
}

pid_t door_spawn(const struct door *door, int flags, int *pidfd, int (*start)(void *),
                 void *argument)
{
    /* libc can start a child on a stack of its own only with clone, which knows no cgroups. */
    if (door->fds[0] < 0)
        return spawn_sharing_memory(start, argument, flags, pidfd);
    pid_t pid = door_clone(door, (uint64_t)flags, pidfd);
    if (pid == 0)
        _exit(start(argument));
    return pid;
}

/* Each line ends with the name of a cgroup, as this namespace sees it. */
static bool sees_only_top_cgroups(void)
{
    AUTO_BUFFER struct buffer membership = {0};
    if (read_file(AT_FDCWD, "/proc/self/cgroup", &membership) < 0)
        return false;
    for (char *rest = membership.data, *line; (line = strsep(&rest, "\n"));)
        if (*line && (!strchr(line, '/') || strchr(line, '/')[1] != '\0'))
            return false;
    return true;
}

int cgroup_namespace_make(void)
{
    if (unshare(CLONE_NEWCGROUP) == 0)
        return 0;
    /* An outer hutch forbids it, and has made one that hides as much. */
    int cause = errno;
    if (cause == EPERM && sees_only_top_cgroups())
        return 0;
    errno = cause;
    return -1;
}

static int unshare_cgroups(struct error *error)
{
    return cgroup_namespace_make() < 0 ? fail_errno(error, "cannot make a cgroup namespace") : 0;
}

int door_pass(const struct door *door, struct error *error)
{
    if (door->fds[0] >= 0 && !born_inside && write_line_file(door->fds[0], "cgroup.procs", "0") < 0)
        return fail_errno(error, "cannot enter the sandbox's cgroup");
    for (size_t i = 1; i < DOOR_FDS; i++)
        if (door->fds[i] >= 0 && write_all(door->fds[i], "0", 1) < 0)
            return fail_errno(error, "cannot enter the sandbox's v1 cgroups");
    return door->new_namespace ? unshare_cgroups(error) : 0;
}

/* Replaces the descriptor with one on a mount that shows nothing above, and is attached nowhere.
 * Only a mount of this namespace can be copied, so the folder is found again by its path. */
static int detach_folder(int folder, struct error *error)
{
    AUTO_FREE char *link = xasprintf("/proc/self/fd/%d", folder);
    char path[PATH_MAX] = "";
    if (readlink(link, path, sizeof(path) - 1) < 0)
        return fail_errno(error, "cannot find the commands' cgroup");
    AUTO_CLOSE int tree =
        (int)syscall(SYS_open_tree, AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    AUTO_CLOSE int copy = tree < 0 ? -1 : openat(tree, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat wanted;
    struct stat found;
    if (copy < 0 || fstat(folder, &wanted) < 0 || fstat(copy, &found) < 0)
        return fail_errno(error, "cannot mount the cgroup %s", path);
    if (wanted.st_dev != found.st_dev || wanted.st_ino != found.st_ino)
        return fail(error, "another mount hides the cgroup %s", path);
    if (dup3(copy, folder, fcntl(folder, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0) < 0)
        return fail_errno(error, "cannot keep the commands' cgroup open");
    return 0;
}

int door_seal(struct door *door, struct error *error)
{
    /* A namespace's root is the cgroup of its maker, and v2 may refuse a move to one outside it. So
     * where commands leave init's cgroup, each makes its own namespace once it has arrived. */
    door->new_namespace = door->fds[0] >= 0 || door->fds[1] >= 0;
    if (!door->new_namespace)
        return unshare_cgroups(error);
    return door->fds[0] < 0 ? 0 : detach_folder(door->fds[0], error);
}
