/* Threads that handle a command's pipes for the supervisor's loop.
 *
 * A splice or sendfile from an idle socket sleeps with the pipe's lock held. Until it wakes, every
 * read, write, FIONREAD and last close of that pipe sleeps too, uninterruptibly and in spite of
 * O_NONBLOCK. Only poll is safe. So the loop gets a socket, and a thread takes the risk. */
#include "exec/exec.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHUNK (64 * KIB)
#define RETRY_INTERVAL 0.1

/* Each of these is owned by its thread. */
struct bridge {
    int pipe, socket;
};

struct closing {
    int fds[MAX_PASSED_FDS];
    size_t count;
    struct timer retry;
};

/* Returns how many bytes were read: 0 if none are there, and -1 if no more can be copied. With -1
 * for `to`, they are thrown away. */
static ssize_t copy_chunk(int from, int to, size_t most)
{
    char data[CHUNK];
    ssize_t size = read(from, data, MIN(most, sizeof(data)));
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    return to >= 0 && write_all(to, data, (size_t)size) < 0 ? -1 : size;
}

/* False once the loop has shut its end of `socket`, which may be -1. */
static bool await_output(int pipe, int socket)
{
    struct pollfd waits[] = {{pipe, POLLIN}, {socket, POLLIN}};
    return TEMP_FAILURE_RETRY(poll(waits, COUNT(waits), -1)) > 0 && !waits[1].revents;
}

bool has_unread(int fd)
{
    struct pollfd wait = {fd, POLLIN};
    return TEMP_FAILURE_RETRY(poll(&wait, 1, 0)) < 0 || (wait.revents & POLLIN);
}

static void *carry_output(void *argument)
{
    AUTO_FREE struct bridge *bridge = argument;
    while (await_output(bridge->pipe, bridge->socket) &&
           copy_chunk(bridge->pipe, bridge->socket, CHUNK) >= 0)
        continue;

    /* What is there now, and no more however fast the command's children go on writing. */
    int left = 0;
    if (has_unread(bridge->pipe))
        ioctl(bridge->pipe, FIONREAD, &left);
    for (ssize_t size;
         left > 0 && (size = copy_chunk(bridge->pipe, bridge->socket, (size_t)left)) > 0;)
        left -= (int)size;
    close_fd(&bridge->socket);

    while (await_output(bridge->pipe, -1) && copy_chunk(bridge->pipe, -1, CHUNK) >= 0)
        continue;
    close_fd(&bridge->pipe);
    return NULL;
}

static void *carry_input(void *argument)
{
    AUTO_FREE struct bridge *bridge = argument;
    while (copy_chunk(bridge->socket, bridge->pipe, CHUNK) >= 0)
        continue;
    close_fd(&bridge->socket);
    close_fd(&bridge->pipe);
    return NULL;
}

int pipe_bridge(int pipe, bool is_input, struct error *error)
{
    AUTO_CLOSE int taken = pipe;
    int ends[2];
    if ((!is_input && set_nonblocking(pipe) < 0) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot set up the command's streams");
    struct bridge *bridge = xcalloc(1, sizeof(*bridge));
    *bridge = (struct bridge){pipe, ends[1]};
    if (start_detached_thread(is_input ? carry_input : carry_output, bridge) < 0) {
        error_set_errno(error, "cannot start a thread for the command's streams");
        close_fd(&ends[0]);
        close_fd(&ends[1]);
        free(bridge);
        return -1;
    }
    take_fd(&taken);
    return ends[0];
}

static void *close_all(void *argument)
{
    AUTO_FREE struct closing *closing = argument;
    for (size_t i = 0; i < closing->count; i++)
        close_fd(&closing->fds[i]);
    return NULL;
}

static void start_closing(void *owner)
{
    struct closing *closing = owner;
    if (start_detached_thread(close_all, closing) < 0)
        timer_start(&closing->retry, RETRY_INTERVAL, start_closing, closing);
}

void close_pipes(int *fds, size_t count)
{
    struct closing *closing = xcalloc(1, sizeof(*closing));
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0)
            closing->fds[closing->count++] = take_fd(&fds[i]);
    if (closing->count > 0)
        start_closing(closing);
    else
        free(closing);
}
