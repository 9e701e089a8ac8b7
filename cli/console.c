/* The caller's terminal and signals. */
#include "cli/console.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

static struct termios saved_modes;
static volatile sig_atomic_t is_raw;

static struct {
    struct watch watch;
    sigset_t taken;
    void (*handle)(void *owner, int signal);
} signals;

bool console_is_interactive(void)
{
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return false;
    /* A terminal that is not our controlling one has no foreground for us to be out of. */
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

const char *console_term(void)
{
    const char *term = getenv("TERM");
    return term && *term ? term : "xterm";
}

struct terminal_size console_size(void)
{
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return (struct terminal_size){window.ws_row ? window.ws_row : 24,
                                  window.ws_col ? window.ws_col : 80};
}

void console_add_size(cJSON *params)
{
    struct terminal_size size = console_size();
    cJSON_AddNumberToObject(params, "rows", size.rows);
    cJSON_AddNumberToObject(params, "columns", size.columns);
}

void console_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &saved_modes) < 0)
        return;
    struct termios raw = saved_modes;
    cfmakeraw(&raw);
    is_raw = true; /* first, for a signal's handler */
    is_raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void console_restore(void)
{
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &saved_modes);
    is_raw = false;
}

static void on_signal(void *owner, uint32_t events)
{
    (void)events;
    struct signalfd_siginfo info;
    if (read(signals.watch.fd, &info, sizeof(info)) != sizeof(info))
        return;
    signals.handle(owner, (int)info.ssi_signo);
    if (info.ssi_signo == SIGTSTP) {
        raise(SIGSTOP);
        signals.handle(owner, SIGCONT);
    }
}

int console_take_signals(void (*handle)(void *owner, int signal), void *owner, struct error *error)
{
    static const int taken[] = {SIGINT,  SIGTERM, SIGHUP,   SIGQUIT,
                                SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT(taken); i++) {
        /* What the caller ignores, as nohup does, stays ignored. */
        struct sigaction action;
        if (sigaction(taken[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, taken[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    /* Neither a closed pipe nor the use of the terminal from the background then halts hutch. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    signal(SIGTTOU, SIG_IGN);
    int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot watch for signals");
    signals.handle = handle;
    signals.taken = set;
    watch_start(&signals.watch, fd, EPOLLIN, on_signal, owner);
    return 0;
}

void console_handle_at_once(int signal, void (*handle)(int signal))
{
    if (!sigismember(&signals.taken, signal))
        return;
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigaction(signal, &(struct sigaction){.sa_handler = handle}, NULL);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
}

void console_release_signals(void)
{
    if (is_raw || !watch_is_open(&signals.watch))
        return;
    /* Those that came before were meant for the command. */
    struct signalfd_siginfo earlier;
    while (read(signals.watch.fd, &earlier, sizeof(earlier)) > 0)
        continue;
    sigprocmask(SIG_UNBLOCK, &signals.taken, NULL);
}
