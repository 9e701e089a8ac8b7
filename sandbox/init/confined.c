/* The set-up of a confined sandbox, and its keeper. Both have the caller's ids and namespaces.
 *
 * No kernel ends such a sandbox's processes with its init. So init and the keeper above it are both
 * subreapers, and whichever outlives the other kills what is left. */
#include "sandbox/init/confined.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define INIT_PATIENCE_MILLISECONDS 1000

/* Waits for the end of init or of the supervisor, or for the supervisor's SIGTERM. It holds the
 * channel open until nothing is left. */
static _Noreturn void keep(pid_t init, int proc, int signals)
{
    prctl(PR_SET_NAME, "hutch-keeper");
    struct pollfd ends[] = {{pidfd_of(init), POLLIN}, {signals, POLLIN}, {INIT_CHANNEL, 0}};
    if (ends[0].fd >= 0)
        TEMP_FAILURE_RETRY(poll(ends, COUNT(ends), -1));
    /* Init is given the time to kill the rest, so that one of us is left should the other be killed
     * meanwhile. But it may be asleep on a lock that a command holds, and die only after that one.
     */
    shutdown(INIT_CHANNEL, SHUT_RD);
    /* Most often it was the last, and once it is reaped the machine's processes need no listing. If
     * it lingers it goes first, since a command that it still answers can change its group. */
    if (poll(ends, 1, INIT_PATIENCE_MILLISECONDS) > 0)
        waitpid(init, NULL, WNOHANG);
    else
        kill(init, SIGKILL);
    proc_kill_descendants(proc);
    _exit(0);
}

/* The broker and the keeper find processes by number, so /proc must be that of our pid namespace.
 */
static int open_own_proc(struct error *error)
{
    char self[16] = "";
    uint64_t pid;
    AUTO_CLOSE int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (proc < 0 || readlinkat(proc, "self", self, sizeof(self) - 1) < 0 ||
        !parse_unsigned(self, &pid) || pid != (uint64_t)getpid() ||
        proc_set_init(proc, getpid()) < 0)
        return fail(error, "/proc does not show this process; mount one of its pid namespace");
    return take_fd(&proc);
}

int become_confined_init(const struct init_config *config, const struct confinement *confinement,
                         struct error *error)
{
    reset_signals();
    block_signals();
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    AUTO_CLOSE int proc = open_own_proc(error);
    if (proc < 0 || lockdown_shed_privilege(&config->lockdown, error) < 0)
        return -1;
    AUTO_CLOSE int signals = signalfd(-1, &stop, SFD_CLOEXEC);
    pid_t init =
        signals < 0 || chdir("/") < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1L) < 0 ? -1 : fork();
    if (init < 0)
        return fail_errno(error, "cannot start init");
    if (init > 0)
        keep(init, proc, signals);
    prctl(PR_SET_NAME, "hutch-init");
    return confine_init(confinement, config->limits.door.fds[0], error);
}
