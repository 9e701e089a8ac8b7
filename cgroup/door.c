/* Starts a child inside a cgroup. Runs in the supervisor (for init) and in init (for commands), so
 * it uses nothing but base and libc. */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <linux/sched.h>
#include <signal.h>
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

int door_pass(const struct door *door, struct error *error)
{
    if (door->fds[0] >= 0 && !born_inside && write_line_file(door->fds[0], "cgroup.procs", "0") < 0)
        return fail_errno(error, "cannot enter the sandbox's cgroup");
    for (size_t i = 1; i < DOOR_FDS; i++)
        if (door->fds[i] >= 0 && write_all(door->fds[i], "0", 1) < 0)
            return fail_errno(error, "cannot enter the sandbox's v1 cgroups");
    return 0;
}

int door_seal(const struct door *door, struct error *error)
{
    if (door->fds[0] < 0)
        return 0;
    /* A new mount shows the cgroup namespace's root and nothing above, and is attached nowhere. */
    AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "cgroup2", FSOPEN_CLOEXEC);
    AUTO_CLOSE int root = -1;
    if (context >= 0 && syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
        root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
    if (root < 0)
        return fail_errno(error, "cannot mount the sandbox's cgroup");
    AUTO_CLOSE int commands = openat(root, COMMANDS_NAME, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int flags = fcntl(door->fds[0], F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0;
    if (commands < 0 || dup3(commands, door->fds[0], flags) < 0)
        return fail_errno(error, "cannot open the commands' cgroup");
    return 0;
}
