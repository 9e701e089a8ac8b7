/* Starts a child inside a cgroup. Runs in the supervisor (for init) and in init (for commands), so
 * it uses nothing but base and libc. */
#include "cgroup/cgroup.h"

#include <errno.h>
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

int door_pass(const struct door *door, struct error *error)
{
    if (door->fds[0] >= 0 && !born_inside && write_line_file(door->fds[0], "cgroup.procs", "0") < 0)
        return fail_errno(error, "cannot enter the sandbox's cgroup");
    for (size_t i = 1; i < DOOR_FDS; i++)
        if (door->fds[i] >= 0 && write_all(door->fds[i], "0", 1) < 0)
            return fail_errno(error, "cannot enter the sandbox's v1 cgroups");
    return 0;
}
