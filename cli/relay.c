/* Copies bytes between the caller's streams and the pipes or terminal of a command. Each stream has
 * a thread: the caller's descriptors are shared with other programs and must stay blocking, and in
 * `hutch run` the event loop has a sandbox to serve. */
#include "cli/console.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define CHUNK (128 * KIB)

/* False if the command ended first. */
static bool await_ready(int fd, short event, int stop)
{
    struct pollfd waits[] = {{fd, event}, {stop, POLLIN}};
    return TEMP_FAILURE_RETRY(poll(waits, COUNT(waits), -1)) > 0 && !waits[1].revents;
}

/* Returns how many bytes were copied: 0 if none are there, and -1 if no more can be. */
static ssize_t copy_chunk(struct pump *pump)
{
    char data[CHUNK];
    ssize_t size = read(pump->from, data, sizeof(data));
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    for (ssize_t done = 0; done < size;) {
        ssize_t written = write(pump->to, data + done, (size_t)(size - done));
        if (written >= 0) {
            done += written;
        } else if (errno != EAGAIN && errno != EINTR) {
            pump->failure = errno;
            return -1;
        } else if (!await_ready(pump->to, POLLOUT, pump->is_input ? pump->stop : -1)) {
            return -1;
        }
    }
    return size;
}

static void *run_pump(void *argument)
{
    struct pump *pump = argument;
    ssize_t copied = 0;
    while (copied >= 0 && await_ready(pump->from, POLLIN, pump->stop))
        copied = copy_chunk(pump);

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

static int start_thread(struct pump *pump)
{
    errno = pthread_create(&pump->thread, NULL, run_pump, pump);
    pump->is_running = errno == 0;
    if (!pump->is_running)
        pump->failure = errno;
    return pump->is_running ? 0 : -1;
}

/* A stream that stays empty never costs a thread. */
static void on_first_output(void *owner, uint32_t events)
{
    struct pump *pump = owner;
    watch_set(&pump->first_output, 0);
    /* A terminal can hang up and be opened again. */
    if (((events & EPOLLIN) || isatty(pump->from)) && start_thread(pump) < 0)
        watch_close(&pump->first_output);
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

int relay_start(struct relay *relay, int master, struct error *error)
{
    relay->master = master;
    if (master >= 0) {
        console_make_raw();
        for (int stream = STDIN_FILENO; stream <= STDOUT_FILENO; stream++)
            if ((relay->outside[stream] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
                return fail_errno(error, "cannot set up the command's terminal");
    }
    for (int stream = 0; stream < 3; stream++) {
        close_fd(&relay->inside[stream]);
        int ours = relay->outside[stream];
        if (ours < 0)
            continue;
        set_nonblocking(ours);
        struct pump *pump = &relay->pumps[stream];
        bool is_input = stream == STDIN_FILENO;
        *pump = (struct pump){is_input ? stream : ours, is_input ? ours : stream, relay->stop,
                              is_input};
        relay->outside[stream] = -1;
        if (!is_input)
            watch_start(&pump->first_output, ours, EPOLLIN, on_first_output, pump);
        else if (start_thread(pump) < 0)
            return fail_errno(error, "cannot start a thread");
    }
    return 0;
}

void relay_resize(const struct relay *relay)
{
    if (relay->master >= 0)
        terminal_resize(relay->master, console_size());
}

int relay_finish(struct relay *relay, struct error *error)
{
    eventfd_write(relay->stop, 1);
    int failure = 0;
    for (int stream = 0; stream < 3; stream++) {
        struct pump *pump = &relay->pumps[stream];
        watch_set(&pump->first_output, 0);
        if (pump->is_running)
            pthread_join(pump->thread, NULL);
        else if (watch_is_open(&pump->first_output))
            run_pump(pump);
        /* A reader that left has made its choice. Output lost in any other way must be told. */
        if (!pump->is_input && pump->failure && pump->failure != EPIPE && pump->failure != EIO)
            failure = pump->failure;
        close_fd(&relay->inside[stream]);
        close_fd(&relay->outside[stream]);
    }
    console_restore();
    close_fd(&relay->master);
    close_fd(&relay->stop);
    errno = failure;
    return failure ? fail_errno(error, "cannot write the command's output") : 0;
}
