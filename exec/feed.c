/* Writes a command's input from the supervisor, as fast as the command takes it. */
#include "exec/exec.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

void feed_discard(struct feed *feed)
{
    buffer_free(&feed->pending);
    feed->sent = 0;
    watch_set(&feed->sink, 0);
}

void feed_close(struct feed *feed)
{
    feed_discard(feed);
    watch_close(&feed->sink);
}

static void send_pending(void *owner, uint32_t events)
{
    (void)events;
    struct feed *feed = owner;
    size_t left = feed->pending.size - feed->sent;
    ssize_t size = left > 0 ? write(feed->sink.fd, feed->pending.data + feed->sent, left) : 0;
    if (size > 0)
        feed->sent += (size_t)size;
    bool is_refused = size < 0 && errno != EAGAIN && errno != EINTR;
    if (feed->sent < feed->pending.size && !is_refused)
        watch_set(&feed->sink, EPOLLOUT);
    else if (feed->then_close)
        feed_close(feed);
    else
        feed_discard(feed);
}

void feed_start(struct feed *feed, int fd)
{
    set_nonblocking(fd);
    watch_start(&feed->sink, fd, 0, send_pending, feed);
}

void feed_write(struct feed *feed, const void *data, size_t size)
{
    buffer_drop_front(&feed->pending, feed->sent);
    feed->sent = 0;
    buffer_append(&feed->pending, data, size);
    send_pending(feed, 0);
}

void feed_close_when_sent(struct feed *feed)
{
    feed->then_close = true;
    send_pending(feed, 0);
}
