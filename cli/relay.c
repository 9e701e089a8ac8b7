/* Copies bytes between the caller's streams and the pipes or terminal of a command. Each stream has
 * a thread: the caller's descriptors are shared with other programs and must stay blocking, and in
 * `hutch run` the event loop has a sandbox to serve. A command can also lock a pipe
 * against whoever touches it: see exec/pipes.c. */
#include "cli/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define RETRY_INTERVAL 0.1

struct outcome {
    int failure; /* errno of a call that lost bytes */
    bool is_of_input, is_stuck, left_output;
};

/* With no thread to be had, the stream waits: nothing else may touch its pipe, even to close it. */
static void start_thread(void *owner)
{
    struct pump *pump = owner;
    pump->is_running = pthread_create(&pump->thread, NULL, run_pump, pump) == 0;
    if (!pump->is_running)
        timer_start(&pump->retry, RETRY_INTERVAL, start_thread, pump);
}

/* A stream that stays empty never costs a thread. */
static void on_first_output(void *owner, uint32_t events)
{
    (void)events;
    struct pump *pump = owner;
    watch_set(&pump->first_output, 0);
    start_thread(pump);
}

static bool is_same_file(int left, int right)
{
    struct stat one;
    struct stat other;
    return fstat(left, &one) == 0 && fstat(right, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

static bool is_null_device(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3);
}

int relay_open(struct relay *relay, struct error *error)
{
    *relay = (struct relay){.has_terminal = console_is_interactive(),
                            .inside = {-1, -1, -1},
                            .outside = {-1, -1, -1},
                            .master = -1,
                            .stop = eventfd(0, EFD_CLOEXEC)};
    if (relay->stop < 0)
        return fail_errno(error, "cannot set up the command's streams");
    /* Two streams that end in one place share a way there, which keeps them in order. */
    bool is_merged = is_same_file(STDOUT_FILENO, STDERR_FILENO);
    for (int stream = relay->has_terminal ? STDERR_FILENO : 0; stream < (is_merged ? 2 : 3);
         stream++) {
        int ends[2];
        if (open_pipe(ends, error) < 0)
            return -1;
        relay->inside[stream] = ends[stream != STDIN_FILENO];
        relay->outside[stream] = ends[stream == STDIN_FILENO];
    }
    if (is_merged && !relay->has_terminal &&
        (relay->inside[STDERR_FILENO] = fcntl(relay->inside[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0)) <
            0)
        return fail_errno(error, "cannot set up the command's streams");
    if (is_null_device(STDIN_FILENO))
        close_fd(&relay->outside[STDIN_FILENO]);
    return 0;
}

static int take_terminal(struct relay *relay, int master, struct error *error)
{
    relay->master = master;
    if (master < 0)
        return 0;
    console_make_raw();
    for (int stream = STDIN_FILENO; stream <= STDOUT_FILENO; stream++)
        if ((relay->outside[stream] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
            return fail_errno(error, "cannot set up the command's terminal");
    return 0;
}

/* NULL if there is nothing to copy on this stream. */
static struct pump *make_pump(struct relay *relay, int stream)
{
    int ours = take_fd(&relay->outside[stream]);
    if (ours < 0)
        return NULL;
    set_nonblocking(ours);
    bool is_input = stream == STDIN_FILENO;
    relay->pumps[stream] = (struct pump){.from = is_input ? stream : ours,
                                         .to = is_input ? ours : stream,
                                         .stop = relay->stop,
                                         .is_input = is_input};
    return &relay->pumps[stream];
}

int relay_start(struct relay *relay, int master, struct error *error)
{
    if (take_terminal(relay, master, error) < 0)
        return -1;
    for (int stream = 0; stream < 3; stream++) {
        struct pump *pump = make_pump(relay, stream);
        if (pump && pump->is_input)
            start_thread(pump);
        else if (pump)
            watch_start(&pump->first_output, pump->from, EPOLLIN, on_first_output, pump);
    }
    return 0;
}

static void note_failure(const struct pump *pump, struct outcome *outcome)
{
    if (!pump->failure)
        return;
    outcome->failure = pump->failure;
    outcome->is_of_input = pump->is_input;
}

static void *close_ends(void *argument)
{
    struct relay *relay = argument;
    for (int stream = 0; stream < 3; stream++) {
        close_fd(&relay->inside[stream]);
        close_fd(&relay->outside[stream]);
    }
    return NULL;
}

/* ---- The copier ----
 *
 * A child that the command left behind can keep a pipe locked, and a process cannot exit while one
 * of its threads waits for that lock. So the pumps run in a process that can be left behind too. */

/* Waits for a slow caller however long it takes, but not for a lock. */
static bool join_unless_stuck(struct pump *pump)
{
    for (int ticks = 0; ticks < STUCK_TICKS;) {
        unsigned steps = pump->steps;
        struct timespec due;
        clock_gettime(CLOCK_MONOTONIC, &due);
        long nanoseconds = due.tv_nsec + (long)(STUCK_TICK * 1e9);
        due = (struct timespec){due.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        if (pthread_clockjoin_np(pump->thread, NULL, CLOCK_MONOTONIC, &due) == 0)
            return true;
        ticks = steps % 2 == 0 && steps == pump->steps ? ticks + 1 : 0;
    }
    return false;
}

static _Noreturn void run_copier(struct relay *relay)
{
    struct outcome outcome = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int kept[7] = {relay->stop};
    memcpy(kept + 1, relay->inside, sizeof(relay->inside));
    memcpy(kept + 4, relay->outside, sizeof(relay->outside));
    close_other_fds(kept, COUNT(kept));
    /* Once this byte comes, the parent has closed its copies, and none was the last. */
    read_full(relay->stop, &(char){0}, 1);
    for (int stream = 0; stream < 3; stream++) {
        struct pump *pump = make_pump(relay, stream);
        while (pump && pthread_create(&pump->thread, NULL, run_pump, pump) != 0)
            poll(NULL, 0, (int)(RETRY_INTERVAL * 1000));
        relay->pumps[stream].is_running = pump != NULL;
    }

    read_full(relay->stop, &(char){0}, 1);
    for (int stream = 0; stream < 3; stream++) {
        struct pump *pump = &relay->pumps[stream];
        if (!pump->is_running || join_unless_stuck(pump)) {
            note_failure(pump, &outcome);
        } else {
            outcome.is_stuck = true;
            outcome.left_output |= !pump->is_input && has_unread(pump->from);
        }
    }
    struct pump closer = {0};
    outcome.is_stuck = outcome.is_stuck ||
                       pthread_create(&closer.thread, NULL, close_ends, relay) != 0 ||
                       !join_unless_stuck(&closer);
    /* Whoever reads these waits for their end. */
    for (int stream = 0; stream < 3; stream++)
        close(stream);
    write_all(relay->stop, &outcome, sizeof(outcome));
    _exit(0);
}

int relay_start_apart(struct relay *relay, int master, struct error *error)
{
    int ends[2];
    if (take_terminal(relay, master, error) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot set up the command's streams");
    AUTO_CLOSE int near_end = ends[0];
    AUTO_CLOSE int far_end = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot start a process for the command's streams");
    close_fd(&relay->stop);
    relay->stop = take_fd(pid == 0 ? &far_end : &near_end);
    if (pid == 0)
        run_copier(relay);
    relay->copier = pid;
    close_ends(relay);
    send(relay->stop, "", 1, MSG_NOSIGNAL);
    return 0;
}

static struct outcome finish_copier(const struct relay *relay)
{
    struct outcome outcome;
    shutdown(relay->stop, SHUT_WR);
    if (read_full(relay->stop, &outcome, sizeof(outcome)) != (ssize_t)sizeof(outcome))
        outcome = (struct outcome){.failure = ECANCELED};
    if (!outcome.is_stuck)
        wait_for_child(relay->copier);
    return outcome;
}

/* ---- The end ---- */

static struct outcome finish_pumps(struct relay *relay)
{
    struct outcome outcome = {0};
    eventfd_write(relay->stop, 1);
    for (int stream = 0; stream < 3; stream++) {
        struct pump *pump = &relay->pumps[stream];
        bool is_waiting = pump->retry.armed || watch_is_open(&pump->first_output);
        timer_stop(&pump->retry);
        watch_set(&pump->first_output, 0);
        if (pump->is_running)
            pthread_join(pump->thread, NULL);
        else if (is_waiting && has_unread(pump->from))
            run_pump(pump);
        else if (is_waiting)
            close_fd(&pump->from);
        note_failure(pump, &outcome);
    }
    return outcome;
}

void relay_resize(const struct relay *relay)
{
    if (relay->master >= 0)
        terminal_resize(relay->master, console_size());
}

int relay_finish(struct relay *relay, struct error *error)
{
    /* The last output may wait for ever for a reader that does not read. */
    console_release_signals();
    struct outcome outcome = relay->copier ? finish_copier(relay) : finish_pumps(relay);
    close_ends(relay);
    console_restore();
    close_fd(&relay->master);
    close_fd(&relay->stop);
    if (outcome.left_output)
        notice("some output was not read: a process that the command left behind keeps its pipe "
               "locked");
    errno = outcome.failure;
    const char *task =
        outcome.is_of_input ? "read the command's input" : "write the command's output";
    return outcome.failure ? fail_errno(error, "cannot %s", task) : 0;
}
