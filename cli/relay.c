/* Copies bytes between the caller's streams and the pipes or terminal of a command. Each stream has
 * a thread: the caller's descriptors are shared with other programs and must stay blocking, and in
 * `hutch run` the event loop has a sandbox to serve. A command can also lock a pipe
 * against whoever touches it: see exec/pipes.c. */
#include "cli/console.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define CHUNK (128 * KIB)
/* A read of this much means that the copying is what holds the stream up. */
#define BULK (64 * KIB)
#define ROOMY_PIPE (256 * KIB)
#define RETRY_INTERVAL 0.1

struct outcome {
    int failure; /* errno of a call that lost bytes */
    bool is_of_input, is_stuck, left_output;
};

/* False if the command ended first. */
static bool await_ready(struct pump *pump, int fd, short event, int stop)
{
    struct pollfd waits[] = {{fd, event}, {stop, POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(waits, COUNT(waits), -1)) < 0)
        pump->failure = errno;
    return waits[0].revents && !waits[1].revents;
}

/* A reader that left has made its choice, and EIO is how a terminal ends. Bytes that are lost in
 * any other way must be told. */
static int end_with_errno(struct pump *pump, int fd)
{
    int code = errno;
    struct stat status;
    bool is_terminal = fstat(fd, &status) == 0 && S_ISCHR(status.st_mode);
    if (code != EPIPE && !(code == EIO && is_terminal))
        pump->failure = code;
    return -1;
}

static int write_chunk(struct pump *pump, const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(pump->to, data + done, size - done);
        if (written >= 0) {
            done += (size_t)written;
        } else if (errno != EAGAIN && errno != EINTR) {
            return end_with_errno(pump, pump->to);
        } else if (!await_ready(pump, pump->to, POLLOUT, pump->is_input ? pump->stop : -1)) {
            return -1;
        }
    }
    return 0;
}

/* Returns how many bytes were copied: 0 if none are there, and -1 if no more can be. */
static ssize_t copy_chunk(struct pump *pump)
{
    char data[CHUNK];
    ssize_t size = read(pump->from, data, sizeof(data));
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    /* An input that is no stream, or whose writer is gone, just has nothing more. */
    if (size == 0 || (size < 0 && (errno == EBADF || errno == EISDIR || errno == ECONNRESET)))
        return -1;
    if (size < 0)
        return end_with_errno(pump, pump->from);
    pump->steps += !pump->is_input;
    int result = write_chunk(pump, data, (size_t)size);
    pump->steps += !pump->is_input;
    return result < 0 ? -1 : size;
}

/* The same, with no copy. A splice takes the locks of both its pipes, so it goes by way of a third:
 * a command that locks its own must not get the caller's too. */
static ssize_t splice_chunk(struct pump *pump, const int between[2])
{
    ssize_t size = splice(pump->from, NULL, between[1], NULL, ROOMY_PIPE, SPLICE_F_NONBLOCK);
    if (size < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : end_with_errno(pump, pump->from);
    pump->steps++;
    ssize_t left = size;
    while (left > 0) {
        ssize_t moved = splice(between[0], NULL, pump->to, NULL, (size_t)left, 0);
        if (moved >= 0) {
            left -= moved;
        } else if (errno != EAGAIN && errno != EINTR) {
            end_with_errno(pump, pump->to);
            break;
        } else if (!await_ready(pump, pump->to, POLLOUT, -1)) {
            break;
        }
    }
    pump->steps++;
    return size > 0 && left == 0 ? size : -1;
}

static bool is_pipe(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

/* Not from the start, since a user's pipes share an allowance. Input is never spliced, which would
 * hand the sandbox pages of the caller's files and memory. */
static void prepare_for_bulk(const struct pump *pump, int between[2])
{
    fcntl(pump->is_input ? pump->to : pump->from, F_SETPIPE_SZ, (int)ROOMY_PIPE);
    if (!pump->is_input && is_pipe(pump->from) && is_pipe(pump->to) &&
        pipe2(between, O_CLOEXEC) == 0)
        fcntl(between[0], F_SETPIPE_SZ, (int)ROOMY_PIPE);
}

/* Returns -1 if no more can be copied, and else once the command has ended. */
static ssize_t copy_until_stopped(struct pump *pump)
{
    int between[2] = {-1, -1};
    bool is_prepared = false;
    ssize_t copied = 0;
    while (copied >= 0 && await_ready(pump, pump->from, POLLIN, pump->stop)) {
        bool is_bulk = copied >= (ssize_t)BULK;
        if (is_bulk && !is_prepared)
            prepare_for_bulk(pump, between);
        is_prepared |= is_bulk;
        copied = is_bulk && between[0] >= 0 ? splice_chunk(pump, between) : copy_chunk(pump);
    }
    close_fd(&between[0]);
    close_fd(&between[1]);
    return copied;
}

static void *run_pump(void *argument)
{
    struct pump *pump = argument;
    ssize_t copied = copy_until_stopped(pump);

    /* The command's children may keep the pipe open and go on writing, so its end is not awaited.
     */
    int queued = 0;
    if (copied >= 0 && !pump->is_input && ioctl(pump->from, FIONREAD, &queued) == 0)
        for (ssize_t left = queued + (ssize_t)TERMINAL_CAPACITY;
             left > 0 && (copied = copy_chunk(pump)) > 0;)
            left -= copied;
    /* This is what gives the command its end of input, or its SIGPIPE. */
    close_fd(pump->is_input ? &pump->to : &pump->from);
    return NULL;
}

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
