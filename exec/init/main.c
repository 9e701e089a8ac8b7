/* hutch-init: pid 1 of a sandbox. It holds every capability of the sandbox's user namespace and
 * none outside. It starts commands and reaps them, and listens to nobody but the supervisor; when
 * that goes, init exits, and the kernel kills everything else in the sandbox. */
#include "exec/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct init_config config;

static struct child {
    pid_t pid; /* 0 for a free place */
    uint32_t id;
} children[MAX_CHILDREN];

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

static void tell(struct message message)
{
    if (send_with_fds(INIT_CHANNEL, &message, sizeof(message), NULL, 0) < 0)
        _exit(EXIT_HUTCH_ERROR);
}

static void spawn(const struct message *message, const int *fds, size_t fd_count)
{
    struct child *child = child_with_pid(0);
    errno = EAGAIN;
    pid_t pid = child ? door_clone(&config.limits.door, 0, NULL) : -1;
    if (pid == 0)
        become_command(&config, message, fds, fd_count);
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

static void reap(int signals)
{
    struct signalfd_siginfo ignored;
    read_full(signals, &ignored, sizeof(ignored));
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        struct child *child = child_with_pid(pid);
        if (!child)
            continue;
        siginfo_t other;
        bool was_last = waitid(P_ALL, 0, &other, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0;
        tell((struct message){MESSAGE_EXITED, child->id, exit_code_of(status),
                              .was_last = was_last});
        child->pid = 0;
    }
}

static void serve(int proc)
{
    struct message message;
    int fds[MAX_PASSED_FDS];
    size_t fd_count;
    if (receive_with_fds(INIT_CHANNEL, &message, sizeof(message), fds, &fd_count) !=
        sizeof(message))
        _exit(0);
    if (message.type == MESSAGE_SPAWN && fd_count > SPAWN_FIRST_FD)
        spawn(&message, fds, fd_count);
    else if (message.type == MESSAGE_SPAWN)
        tell((struct message){MESSAGE_EXITED, message.id, EXIT_HUTCH_ERROR});
    else if (message.type == MESSAGE_PROBE)
        tell((struct message){MESSAGE_PROBED, message.id,
                              waits_for_input(proc, pid_of(message.id))});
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

/* The working directory is the new root. `ready` gets /proc and /dev/pts. */
static int set_up(int ready[2], struct error *error)
{
    /* No command may trace init or reach its descriptors through /proc. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "hutch-init") < 0)
        return fail_errno(error, "cannot shield init");
    /* The old root ends up on top of the new one, from where it is dropped. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno(error, "cannot switch to the sandbox's root");
    if (read(INIT_CHANNEL, &config, sizeof(config)) <
        (ssize_t)offsetof(struct init_config, lockdown.code))
        return fail(error, "init got no configuration");
    if (config.scope_sockets && lockdown_scope_sockets(error) < 0)
        return -1;
    ready[0] = open_filesystem("/proc", PROC_SUPER_MAGIC, error);
    ready[1] = ready[0] < 0 ? -1 : open_filesystem("/dev/pts", DEVPTS_SUPER_MAGIC, error);
    return ready[1] < 0 ? -1 : 0;
}

int main(void)
{
    if (getpid() != 1) {
        notice("hutch-init is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    /* The kernel drops every other signal that a command sends to pid 1. */
    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_SETMASK, &child_ended, NULL);
    int signals = signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK);

    int ready[2];
    struct failure_message failure = {.header.type = MESSAGE_FAILED};
    if (signals < 0 ? fail_errno(&failure.error, "cannot watch for signals")
                    : set_up(ready, &failure.error)) {
        send_with_fds(INIT_CHANNEL, &failure, sizeof(failure), NULL, 0);
        _exit(EXIT_HUTCH_ERROR);
    }
    struct message message = {.type = MESSAGE_READY};
    if (send_with_fds(INIT_CHANNEL, &message, sizeof(message), ready, COUNT(ready)) < 0)
        _exit(EXIT_HUTCH_ERROR);
    close_fd(&ready[1]);

    for (;;) {
        struct pollfd events[] = {{signals, POLLIN}, {INIT_CHANNEL, POLLIN}};
        if (poll(events, COUNT(events), -1) < 0 && errno != EINTR)
            _exit(EXIT_HUTCH_ERROR);
        if (events[0].revents)
            reap(signals);
        if (events[1].revents)
            serve(ready[0]);
    }
}
