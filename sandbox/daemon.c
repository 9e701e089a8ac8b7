/* Starts a supervisor that outlives the command that asked for it. */
#include "sandbox/supervisor.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

struct daemon {
    struct supervisor *supervisor;
    struct watch signals, owner;
    int report; /* to the parent: one struct error, with no text if all went well */
};

static void tell_parent(struct daemon *daemon, const struct error *error)
{
    /* The caller's pipes must close when the caller is done, and its directory be free to unmount.
     */
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    write_all(daemon->report, error, sizeof(*error));
    close_fd(&daemon->report);
}

static void on_signal(void *owner, uint32_t events)
{
    (void)events;
    struct daemon *daemon = owner;
    struct signalfd_siginfo signal;
    read_full(daemon->signals.fd, &signal, sizeof(signal));
    supervisor_stop(daemon->supervisor, "signal", DEFAULT_GRACE_SECONDS);
}

static int stop_on_signals(struct daemon *daemon, struct error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return fail_errno(error, "cannot watch for signals");
    watch_start(&daemon->signals, fd, EPOLLIN, on_signal, daemon);
    return 0;
}

static void on_owner_ended(void *owner, uint32_t events)
{
    (void)events;
    struct daemon *daemon = owner;
    watch_close(&daemon->owner);
    daemon->supervisor->keep = false;
    supervisor_stop(daemon->supervisor, "owner_ended", 0);
}

static int end_with_owner(struct daemon *daemon, struct error *error)
{
    int pidfd;
    if (owner_open(&daemon->supervisor->record, &pidfd, error) < 0)
        return -1;
    if (pidfd >= 0)
        watch_start(&daemon->owner, pidfd, EPOLLIN, on_owner_ended, daemon);
    return 0;
}

struct outcome {
    bool known;
    struct error failure;
};

static void on_command_started(void *owner, const struct error *failure)
{
    struct outcome *outcome = owner;
    outcome->known = true;
    if (failure)
        outcome->failure = *failure;
}

int start_recorded_command(struct supervisor *supervisor,
                           void (*done)(void *owner, const struct error *failure), void *owner,
                           struct error *error)
{
    AUTO_STRINGS struct strings argv = {0};
    json_strings(supervisor->record.json, "command", &argv);
    if (argv.count == 0) {
        done(owner, NULL);
        return 0;
    }
    struct launch launch = default_launch(supervisor);
    launch.argv = &argv;
    return start_background(supervisor, &launch, done, owner, error);
}

static int await_recorded_command(struct supervisor *supervisor, struct error *error)
{
    static struct outcome outcome;
    if (start_recorded_command(supervisor, on_command_started, &outcome, error) < 0)
        return -1;
    while (!outcome.known && !supervisor->is_over)
        loop_step();
    *error = outcome.failure;
    return error->text[0] ? -1 : 0;
}

static int run_daemon(const struct store *store, struct record *record, int waker, int report)
{
    struct daemon daemon = {.report = report};
    struct error error = {0};
    int kept[] = {store->fd, record->folder, waker, report};
    if (setsid() < 0 || chdir("/") < 0 || close_other_fds(kept, COUNT(kept)) < 0)
        error_set_errno(&error, "cannot detach the supervisor");
    else
        daemon.supervisor = supervisor_start(store, record, waker >= 0, &error);

    if (daemon.supervisor &&
        (stop_on_signals(&daemon, &error) < 0 || end_with_owner(&daemon, &error) < 0 ||
         (waker < 0 && await_recorded_command(daemon.supervisor, &error) < 0))) {
        supervisor_abort(daemon.supervisor);
        daemon.supervisor = NULL;
    }
    if (!daemon.supervisor) {
        tell_parent(&daemon, &error);
        return EXIT_HUTCH_ERROR;
    }
    if (waker >= 0)
        server_add_client(daemon.supervisor, waker)->owns_sandbox = true;
    tell_parent(&daemon, &(struct error){0});
    malloc_trim(0);
    return supervisor_serve(daemon.supervisor, &error);
}

int sandbox_start_detached(const struct store *store, struct record *record, int waker,
                           struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int report = ends[0];
    pid_t pid = fork();
    if (pid == 0)
        exit(run_daemon(store, record, waker, ends[1]));
    close_fd(&ends[1]);
    record_close(record);
    if (pid < 0)
        return fail_errno(error, "cannot start the supervisor");
    if (read_full(report, error, sizeof(*error)) != (ssize_t)sizeof(*error))
        error_set(error, "failed", 0, "the supervisor died while the sandbox was starting");
    if (!error->text[0])
        return 0;
    wait_for_child(pid);
    return -1;
}
