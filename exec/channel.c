/* The supervisor's end of the channel to init. Nothing that init sends is trusted: a message is
 * checked for size, names a child only by an id of ours, and a bad one ends the sandbox. */
#include "exec/exec.h"

#include <errno.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <unistd.h>

void child_forget(struct channel *channel, struct child *child)
{
    if (!child->is_listed)
        return;
    LIST_REMOVE(child, link);
    child->is_listed = false;
    child->pid = 0;
    channel->child_count--;
    watch_close(&child->report);
}

static void read_report(struct child *child)
{
    if (!watch_is_open(&child->report))
        return;
    child->failed = read(child->report.fd, &child->failure, sizeof(child->failure)) ==
                    (ssize_t)sizeof(child->failure);
    error_sanitize(&child->failure);
    watch_close(&child->report);
}

static void on_report(void *owner, uint32_t events)
{
    (void)events;
    struct child *child = owner;
    read_report(child);
    if (!child->failed)
        child->started(child->owner);
}

static void dispatch(struct channel *channel, const struct message *message)
{
    struct child *child;
    LIST_FOREACH (child, &channel->children, link)
        if (child->id == message->id)
            break;
    if (!child)
        return;

    if (message->type == MESSAGE_STARTED && message->value > 1) {
        child->pid = message->value;
        if (child->started)
            watch_set(&child->report, EPOLLIN);
    } else if (message->type == MESSAGE_PROBED && child->probed) {
        child->probed(child->owner, message->value == 1);
    } else if (message->type == MESSAGE_EXITED) {
        /* Its start is told first, however soon it ended. */
        if (child->report.events)
            on_report(child, 0);
        child->exit_code = message->value & 0xff;
        child->was_last = message->was_last == 1;
        child->largest_resident = message->largest_resident_kib * KIB;
        read_report(child);
        child_forget(channel, child);
        child->ended(child->owner);
    }
}

static void on_message(void *owner, uint32_t events)
{
    (void)events;
    struct channel *channel = owner;
    struct message message;
    /* With no room for descriptors, the kernel closes any that come along. */
    ssize_t size = recv(channel->socket.fd, &message, sizeof(message), MSG_TRUNC);
    if (size == sizeof(message)) {
        dispatch(channel, &message);
    } else if (size >= 0 || errno != EAGAIN) {
        watch_close(&channel->socket);
        channel->lost(channel->owner);
    }
}

static bool is_filesystem(int fd, long type)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == type;
}

int channel_expect(int socket, enum message_type type, int *fds, size_t fd_count,
                   struct error *error)
{
    struct failure_message received = {0};
    int arrived[MAX_PASSED_FDS];
    size_t count;
    ssize_t size = receive_with_fds(socket, &received, sizeof(received), arrived, &count);
    /* A peer that left a message unread is reported once, ahead of what it sent. */
    if (size < 0 && errno == ECONNRESET)
        size = receive_with_fds(socket, &received, sizeof(received), arrived, &count);
    if (received.header.type == type && received.header.value >= 0 && count == fd_count) {
        for (size_t i = 0; i < count; i++)
            fds[i] = arrived[i];
        return received.header.value;
    }
    while (count > 0)
        close_fd(&arrived[--count]);
    if (size != sizeof(received) || received.header.type != MESSAGE_FAILED)
        return fail(error, "the sandbox ended while it was starting; if it has a --memory limit, "
                           "raise that");
    *error = received.error;
    error_sanitize(error);
    return -1;
}

int channel_open(struct channel *channel, int socket, void (*lost)(void *owner), void *owner,
                 struct error *error)
{
    *channel = (struct channel){.proc = -1, .terminals = -1, .lost = lost, .owner = owner};
    watch_start(&channel->socket, socket, 0, on_message, channel);
    int fds[2];
    pid_t init = channel_expect(socket, MESSAGE_READY, fds, COUNT(fds), error);
    if (init < 0)
        return -1;
    AUTO_CLOSE int proc = fds[0];
    channel->terminals = fds[1];
    /* A confined sandbox's /proc is the caller's, and must not be used without this. */
    if (proc_set_init(proc, init) < 0)
        return fail_errno(error, "cannot find init");
    channel->proc = take_fd(&proc);
    if (!is_filesystem(channel->proc, PROC_SUPER_MAGIC) ||
        !is_filesystem(channel->terminals, DEVPTS_SUPER_MAGIC) || set_nonblocking(socket) < 0)
        return fail(error, "init handed over something other than its /proc and /dev/pts");
    /* Room for a message about every child at once. The kernel may grant less. */
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){MAX_CHILDREN * 1024}, sizeof(int));
    watch_set(&channel->socket, EPOLLIN);
    return 0;
}

void channel_close(struct channel *channel)
{
    if (!channel->lost)
        return;
    close_fd(&channel->proc);
    close_fd(&channel->terminals);
    watch_close(&channel->socket);
}

static void append_string(struct buffer *out, const char *text)
{
    buffer_append(out, text, strlen(text) + 1);
}

static int write_strings(const struct launch *launch, struct error *error)
{
    AUTO_BUFFER struct buffer text = {.limit = MAX_LAUNCH_SIZE};
    append_string(&text, launch->user ? launch->user : "");
    append_string(&text, launch->directory);
    for (size_t i = 0; i < launch->argv->count; i++)
        append_string(&text, launch->argv->items[i]);
    for (size_t i = 0; i < launch->env->count; i++)
        append_string(&text, launch->env->items[i]);
    if (text.overflowed)
        return fail_as(error, "too_large",
                       "the arguments and environment are over %zu MiB; pass "
                       "the data on stdin or in a file",
                       MAX_LAUNCH_SIZE / MIB);

    AUTO_CLOSE int fd = memfd_create("launch", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, text.data, text.size) < 0)
        return fail_errno(error, "cannot hand over the command");
    return take_fd(&fd);
}

static int fail_crowded(struct error *error)
{
    return fail_as(error, "busy",
                   "the sandbox is running or starting too many commands (the most "
                   "is %d); wait for some to end",
                   MAX_CHILDREN);
}

int child_start(struct channel *channel, struct child *child, const struct launch *launch,
                struct error *error)
{
    if (!watch_is_open(&channel->socket))
        return fail_as(error, "stopped", "the sandbox has stopped");
    if (channel->child_count >= MAX_CHILDREN)
        return fail_crowded(error);
    AUTO_CLOSE int strings = write_strings(launch, error);
    int ends[2];
    if (strings < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    AUTO_CLOSE int report = ends[0];
    AUTO_CLOSE int far_end = ends[1];

    int fds[SPAWN_FIRST_FD + MAX_CHILD_FDS] = {[SPAWN_STRINGS] = strings, [SPAWN_REPORT] = far_end};
    memcpy(fds + SPAWN_FIRST_FD, launch->fds, launch->fd_count * sizeof(int));
    struct message message = {.type = MESSAGE_SPAWN,
                              .id = ++channel->last_id,
                              .argument_count = (uint32_t)launch->argv->count,
                              .terminal = launch->terminal,
                              .is_worker = launch->is_worker};
    if (send_with_fds(channel->socket.fd, &message, sizeof(message), fds,
                      SPAWN_FIRST_FD + launch->fd_count) < 0)
        return errno == EAGAIN ? fail_crowded(error) : fail_errno(error, "cannot reach init");

    child->id = message.id;
    child->failed = false;
    child->is_listed = true;
    watch_start(&child->report, take_fd(&report), 0, on_report, child);
    LIST_INSERT_HEAD(&channel->children, child, link);
    channel->child_count++;
    return 0;
}

int child_probe(struct channel *channel, const struct child *child)
{
    struct message message = {.type = MESSAGE_PROBE, .id = child->id};
    return send_with_fds(channel->socket.fd, &message, sizeof(message), NULL, 0) < 0 ? -1 : 0;
}
