/* Moves the bytes of one stream between the caller and a command. Runs as the caller, in a thread
 * that cli/relay.c starts. */
#include "cli/pump.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHUNK (128 * KIB)
/* A read of this much means that the copying is what holds the stream up. */
#define BULK (64 * KIB)
#define ROOMY_PIPE (256 * KIB)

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

static void widen(int pipe)
{
    int size = fcntl(pipe, F_GETPIPE_SZ);
    if (size > 0 && size < (int)ROOMY_PIPE)
        fcntl(pipe, F_SETPIPE_SZ, (int)ROOMY_PIPE);
}

/* Larger pipes on both sides mean fewer switches between the three processes. Not from the start,
 * since a user's pipes share an allowance. Input is never spliced, which would
 * hand the sandbox pages of the caller's files and memory. */
static void prepare_for_bulk(const struct pump *pump, int between[2])
{
    widen(pump->from);
    widen(pump->to);
    if (!pump->is_input && is_pipe(pump->from) && is_pipe(pump->to) &&
        pipe2(between, O_CLOEXEC) == 0)
        widen(between[0]);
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

void *run_pump(void *argument)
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
