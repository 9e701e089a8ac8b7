/* Runs apt's programs and mmdebstrap, with the privilege that the calling process has. */
#include "rootfs/image/image.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The finished tree is synced once, which makes these a waste of time. */
static const char *const sync_calls[] = {"fsync",  "fdatasync",       "sync",
                                         "syncfs", "sync_file_range", NULL};
/* With one id, the kernel would refuse every other owner. */
static const char *const id_calls[] = {"chown",     "fchown",    "lchown",    "fchownat",
                                       "setuid",    "setgid",    "setreuid",  "setregid",
                                       "setresuid", "setresgid", "setgroups", NULL};

static int answer_with_success(scmp_filter_ctx filter, const char *const *calls)
{
    int result = 0;
    for (; result == 0 && *calls; calls++)
        result =
            seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), seccomp_syscall_resolve_name(*calls), 0);
    return result;
}

/* A convenience for the packages, not a guard against them. */
static int install_filter(enum id_mode mode)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result =
        filter ? seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ALLOW) : -ENOMEM;
    if (result == 0)
        result = answer_with_success(filter, sync_calls);
    if (result == 0 && mode == IDS_SINGLE)
        result = answer_with_success(filter, id_calls);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? -1 : 0;
}

static int contain(enum id_mode mode)
{
    /* A package that notes the machine's name gets this one. */
    static const char name[] = "localhost";
    return sethostname(name, strlen(name)) < 0 ? -1 : install_filter(mode);
}

static _Noreturn void become_program(const struct program *program, int output)
{
    /* The parent holds the pipe's other end, so an error on it means that the parent is dead. */
    struct pollfd reader = {.fd = output};
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || poll(&reader, 1, 0) != 0)
        _exit(EXIT_HUTCH_ERROR);
    reset_signals();
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0 && setsid() >= 0 &&
        (!program->contained || contain(program->mode) == 0))
        execve(program->argv[0], (char **)program->argv, program->environment->items);
    dprintf(output, "E: cannot run %s: %s\n", program->argv[0], strerror(errno));
    _exit(EXIT_HUTCH_ERROR);
}

int program_run(const struct program *program, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    long namespaces = program->contained ? CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS : 0;
    pid_t child = (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (child == 0) {
        close_fd(&reader);
        become_program(program, writer);
    }
    close_fd(&writer);
    FILE *output = child < 0 ? NULL : fdopen(reader, "r");
    if (!output)
        return fail_errno(error, "cannot start %s", program->argv[0]);
    take_fd(&reader);
    for (char line[4096]; fgets(line, sizeof(line), output);) {
        line[strcspn(line, "\r\n")] = '\0';
        program->on_line(program->owner, line);
    }
    fclose(output);
    int status = wait_for_child(child);
    return status < 0 ? fail_errno(error, "cannot wait for %s", program->argv[0]) : status;
}
