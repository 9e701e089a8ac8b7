/* The calling process and its children. */
#include "base/base.h"

#include <errno.h>
#include <limits.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *find_prefix(void)
{
    char prefix[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", prefix, sizeof(prefix) - 1);
    prefix[length < 0 ? 0 : length] = '\0';

    /* This program is PREFIX/bin/NAME or PREFIX/libexec/hutch/NAME. */
    static const char helpers[] = "/libexec/hutch";
    char *end = strrchr(prefix, '/');
    if (end) {
        *end = '\0';
        bool is_helper = (size_t)(end - prefix) >= strlen(helpers) &&
                         strcmp(end - strlen(helpers), helpers) == 0;
        end = is_helper ? end - strlen(helpers) : strrchr(prefix, '/');
    }
    return xstrndup(prefix, end ? (size_t)(end - prefix) : 0);
}

/* Asked once, so that the files that are guarded are the files that are run. */
char *installed_path(const char *relative)
{
    static char *prefix;
    if (!prefix)
        prefix = find_prefix();
    return xasprintf("%s/%s", prefix, relative);
}

int close_other_fds(const int *keep, size_t count)
{
    for (unsigned first = STDERR_FILENO + 1;;) {
        unsigned next_kept = UINT_MAX;
        for (size_t i = 0; i < count; i++)
            if (keep[i] >= (int)first && (unsigned)keep[i] < next_kept)
                next_kept = (unsigned)keep[i];
        if (next_kept > first && close_range(first, next_kept - 1, 0) < 0)
            return -1;
        if (next_kept == UINT_MAX)
            return 0;
        first = next_kept + 1;
    }
}

void raise_file_limit(bool raised)
{
    static struct rlimit given;
    if (given.rlim_max > 0 || getrlimit(RLIMIT_NOFILE, &given) == 0)
        setrlimit(RLIMIT_NOFILE,
                  &(struct rlimit){raised ? given.rlim_max : given.rlim_cur, given.rlim_max});
}

void reset_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void block_signals(void)
{
    uint64_t all = UINT64_MAX;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof(all));
}

int exit_code_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

pid_t spawn_sharing_memory(int (*start)(void *), void *argument, int flags, int *pidfd)
{
    alignas(16) char stack[32 * KIB];
    flags |= CLONE_VM | CLONE_VFORK | SIGCHLD | (pidfd ? CLONE_PIDFD : 0);
    return clone(start, stack + sizeof(stack), flags, argument, pidfd);
}

pid_t fork_tied(void)
{
    pid_t parent = getpid();
    pid_t child = fork();
    /* The parent may have ended before the signal was asked for. */
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(EXIT_HUTCH_ERROR);
    return child;
}

int wait_for_child(pid_t pid)
{
    int status = 0;
    return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ? -1 : exit_code_of(status);
}

int kill_child(pid_t pid)
{
    return kill(pid, SIGKILL) < 0 ? -1 : wait_for_child(pid);
}

int pidfd_of(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

int pidfd_signal(int pidfd, int signal)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0);
}

int read_capabilities(uint64_t *held)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    *held = (uint64_t)sets[1].effective << 32 | sets[0].effective;
    return 0;
}

bool has_capability(int capability)
{
    uint64_t held = 0;
    return read_capabilities(&held) == 0 && (held >> capability & 1);
}

uint64_t random_number(void)
{
    uint64_t number = 0;
    if (TEMP_FAILURE_RETRY(getrandom(&number, sizeof(number), 0)) < 0) {
        notice("cannot get random bytes: %s", strerror(errno));
        _exit(EXIT_HUTCH_ERROR);
    }
    return number;
}
