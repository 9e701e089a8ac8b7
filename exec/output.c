/* Collects a command's output in the supervisor, keeping its head and its tail. */
#include "exec/exec.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define READ_SIZE (64 * KIB)
/* A read of this much suggests that there is more. */
#define TERMINAL_READ (2 * KIB)

static bool continues_character(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* Drops bytes from the middle, between characters, until at most `limit` are left. */
static void squeeze(struct output *output, size_t limit)
{
    struct buffer *kept = &output->kept;
    if (kept->size <= limit)
        return;
    size_t head = output->dropped ? MIN(output->head, limit / 2) : limit / 2;
    head -= utf8_unfinished(kept->data, head);
    size_t tail = kept->size - (limit - head);
    for (int i = 0; i < 3 && tail < kept->size && continues_character(kept->data[tail]); i++)
        tail++;
    /* With a lowered limit, an earlier gap may lie in the new tail; there must be only one. */
    if (output->dropped)
        tail = MAX(tail, output->head);

    memmove(kept->data + head, kept->data + tail, kept->size - tail);
    buffer_truncate(kept, kept->size - (tail - head));
    output->head = head;
    output->dropped += tail - head;
}

static size_t read_some(struct output *output)
{
    char data[READ_SIZE];
    ssize_t size = read(output->source.fd, data, sizeof(data));
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        watch_close(&output->source);
    if (size <= 0)
        return 0;
    buffer_append(&output->kept, data, (size_t)size);
    output->total += (uint64_t)size;
    /* The slack makes the cost of moving the tail a constant for each byte. */
    if (output->kept.size > output->limit + output->limit / 2 + 2 * READ_SIZE)
        squeeze(output, output->limit);
    return (size_t)size;
}

static void on_readable(void *owner, uint32_t events)
{
    (void)events;
    struct output *output = owner;
    /* A terminal gives only a little at a time, and each call of the owner has its cost. */
    size_t got = 0;
    for (size_t last = TERMINAL_READ; last >= TERMINAL_READ && got < READ_SIZE; got += last)
        last = read_some(output);
    if (output->finished && !watch_is_open(&output->source))
        output->finished(output->waiter);
    else if (!output->finished && got > 0 && output->arrived)
        output->arrived(output->owner);
}

void output_start(struct output *output, int fd)
{
    set_nonblocking(fd);
    watch_start(&output->source, fd, EPOLLIN, on_readable, output);
}

void output_hold(struct output *output, bool held)
{
    watch_set(&output->source, held && !output->finished ? 0 : EPOLLIN);
}

void output_drain(struct output *output)
{
    /* A read of an empty terminal first waits for what the kernel still has on its way. */
    size_t got = watch_is_open(&output->source) ? read_some(output) : 0;
    int queued = 0;
    if (got == 0 || ioctl(output->source.fd, FIONREAD, &queued) < 0)
        return;
    for (size_t done = 0; got > 0 && done < (size_t)queued + TERMINAL_CAPACITY; done += got)
        got = read_some(output);
}

struct taken_output output_take(struct output *output, size_t limit, bool whole_characters)
{
    struct buffer rest = {0};
    size_t unfinished =
        whole_characters ? utf8_unfinished(output->kept.data, output->kept.size) : 0;
    if (unfinished > 0) {
        buffer_append(&rest, output->kept.data + output->kept.size - unfinished, unfinished);
        buffer_truncate(&output->kept, output->kept.size - unfinished);
    }
    squeeze(output, limit);
    struct taken_output taken = {output->kept, output->head, output->dropped};
    output->kept = rest;
    output->head = 0;
    output->dropped = 0;
    return taken;
}

void output_finish(struct output *output, void (*finished)(void *waiter), void *waiter)
{
    if (!watch_is_open(&output->source))
        return;
    output->finished = finished;
    output->waiter = waiter;
    shutdown(output->source.fd, SHUT_WR);
    output_hold(output, false);
}

void output_close(struct output *output)
{
    watch_close(&output->source);
    buffer_free(&output->kept);
}
