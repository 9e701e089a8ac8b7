/* Init's life after its set-up: it starts commands and reaps them, and listens to nobody but the
 * supervisor. When that goes, init exits, and everything else in the sandbox is killed. */
#include "exec/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

static struct child {
    pid_t pid; /* 0 for a free place */
    uint32_t id;
} children[MAX_CHILDREN];

static int proc;
static pid_t parent;
static const struct broker *broker; /* at the confined level */

/* The kernel kills what is in a pid namespace with its init. Without one, that is up to us. */
static _Noreturn void leave(int status)
{
    if (broker)
        proc_kill_descendants(proc);
    _exit(status);
}

static struct child *child_with_pid(pid_t pid)
{
    for (size_t i = 0; i < COUNT(children); i++)
        if (children[i].pid == pid)
            return &children[i];
    return NULL;
}

static pid_t pid_of(uint32_t id)
{
    for (size_t i = 0; i < COUNT(children); i++)
        if (children[i].pid && children[i].id == id)
            return children[i].pid;
    return 0;
}

static void tell_with_fds(struct message message, const int *fds, size_t fd_count)
{
    if (send_with_fds(INIT_CHANNEL, &message, sizeof(message), fds, fd_count) < 0)
        leave(EXIT_HUTCH_ERROR);
}

static void tell(struct message message)
{
    tell_with_fds(message, NULL, 0);
}

static void spawn(const struct init_config *config, const struct message *message, const int *fds,
                  size_t fd_count)
{
    struct child *child = child_with_pid(0);
    errno = EAGAIN;
    pid_t pid = child ? door_clone(&config->limits.door, 0, NULL) : -1;
    if (pid == 0)
        become_command(config, broker, message, fds, fd_count);
    if (pid > 0) {
        *child = (struct child){pid, message->id};
        tell((struct message){MESSAGE_STARTED, message->id, pid});
        return;
    }
    struct error error;
    error_set_errno(&error, "cannot start a process");
    if (error.code == EAGAIN)
        error_append(&error, "; the sandbox is at its limit of processes");
    write_all(fds[SPAWN_REPORT], &error, sizeof(error));
    tell((struct message){MESSAGE_EXITED, message->id, EXIT_HUTCH_ERROR});
}

/* PTRACE_TRACEME makes init a child's tracer, which wait4 then tells of each stop. The signal is
 * passed on, unless it is the trap that follows an exec. */
static void let_go(pid_t pid, long signal)
{
    ptrace(PTRACE_DETACH, pid, NULL, signal == SIGTRAP ? 0 : signal);
}

static void reap(int signals)
{
    struct signalfd_siginfo ignored;
    read_full(signals, &ignored, sizeof(ignored));
    if (getppid() != parent)
        leave(EXIT_HUTCH_ERROR);
    int status;
    struct rusage used;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &used)) > 0;) {
        if (WIFSTOPPED(status)) {
            let_go(pid, WSTOPSIG(status));
            continue;
        }
        struct child *child = child_with_pid(pid);
        if (!child)
            continue;
        siginfo_t other;
        bool was_last = waitid(P_ALL, 0, &other, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0;
        tell((struct message){MESSAGE_EXITED, child->id, exit_code_of(status), .was_last = was_last,
                              .largest_resident_kib = (uint32_t)used.ru_maxrss});
        child->pid = 0;
    }
}

static void serve(const struct init_config *config)
{
    struct message message;
    int fds[MAX_PASSED_FDS];
    size_t fd_count;
    if (receive_with_fds(INIT_CHANNEL, &message, sizeof(message), fds, &fd_count) !=
        sizeof(message))
        leave(0);
    if (message.type == MESSAGE_SPAWN && fd_count > SPAWN_FIRST_FD)
        spawn(config, &message, fds, fd_count);
    else if (message.type == MESSAGE_SPAWN)
        tell((struct message){MESSAGE_EXITED, message.id, EXIT_HUTCH_ERROR});
    else if (message.type == MESSAGE_PROBE)
        tell((struct message){MESSAGE_PROBED, message.id,
                              waits_for_input(proc, pid_of(message.id))});
    /* Backwards: the supervisor takes the close of the report to mean that of the streams. */
    while (fd_count > 0)
        close_fd(&fds[--fd_count]);
}

static int open_filesystem(const char *path, long type, struct error *error)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs filesystem;
    if (fd < 0 || fstatfs(fd, &filesystem) < 0)
        return fail_errno(error, "cannot open %s in the sandbox", path);
    if (filesystem.f_type != type)
        return fail(error, "a mount hides the sandbox's %s; choose another path for it", path);
    return fd;
}

/* Returns a descriptor that tells when a child has ended, or the keeper of a confined sandbox. */
static int take_signals(struct error *error)
{
    /* No command's signal may end init. The kernel spares pid 1; the broker stops the two that
     * cannot be blocked. */
    block_signals();
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    parent = getppid();
    if (fd < 0 || (broker && prctl(PR_SET_PDEATHSIG, SIGCHLD) < 0))
        return fail_errno(error, "cannot watch for signals");
    return fd;
}

static int start_broker(const struct confinement *confinement, struct error *error)
{
    static struct broker the_broker;
    if (prctl(PR_SET_CHILD_SUBREAPER, 1L) < 0 || proc_set_init(proc, getpid()) < 0)
        return fail_errno(error, "cannot adopt the sandbox's orphans");
    broker = &the_broker;
    return broker_open(&the_broker, confinement, proc, error);
}

int init_serve(const struct init_config *config, const struct confinement *confinement,
               struct error *error)
{
    proc = open_filesystem("/proc", PROC_SUPER_MAGIC, error);
    int terminals = proc < 0 ? -1 : open_filesystem("/dev/pts", DEVPTS_SUPER_MAGIC, error);
    if (terminals < 0 || (confinement && start_broker(confinement, error) < 0))
        return -1;
    int signals = take_signals(error);
    if (signals < 0)
        return -1;
    tell_with_fds((struct message){MESSAGE_READY, .value = getpid()}, (int[]){proc, terminals}, 2);
    close_fd(&terminals);

    for (;;) {
        struct pollfd events[] = {
            {signals, POLLIN}, {INIT_CHANNEL, POLLIN}, {broker ? broker->ready : -1, POLLIN}};
        if (poll(events, COUNT(events), -1) < 0 && errno != EINTR)
            leave(EXIT_HUTCH_ERROR);
        if (events[0].revents)
            reap(signals);
        if (events[1].revents)
            serve(config);
        if (events[2].revents)
            broker_serve(broker);
    }
}
