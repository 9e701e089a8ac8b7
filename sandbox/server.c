/* The control socket and its clients' bytes. Runs in the supervisor. No client can make it wait:
 * one that does not read only delays its own requests. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_REQUESTS_IN_FLIGHT 256
#define READ_SIZE (64 * KIB)

static void free_client(struct client *client, bool stopped)
{
    rpc_release_requests(client, stopped);
    hold_release(client->supervisor, client);
    if (client->owns_sandbox && !stopped)
        supervisor_stop(client->supervisor, "stop", 0);
    LIST_REMOVE(client, link);
    timer_stop(&client->work);
    watch_close(&client->socket);
    buffer_free(&client->input);
    buffer_free(&client->output);
    close_fd(&client->fd_to_send);
    close_pipes(client->fds, client->fd_count);
    free(client);
}

static size_t backlog(const struct client *client)
{
    return client->output.size - client->sent;
}

static bool takes_requests(const struct client *client)
{
    return !client->is_broken && backlog(client) < CLIENT_CONGESTED &&
           client->request_count < MAX_REQUESTS_IN_FLIGHT && !hold_blocks(client);
}

static void flush(struct client *client)
{
    if (backlog(client) == 0 || client->is_broken)
        return;
    ssize_t size = send_with_fds(client->socket.fd, client->output.data + client->sent,
                                 backlog(client), &client->fd_to_send, client->fd_to_send >= 0);
    if (size < 0) {
        /* It has left, but what it sent before is still to be read and carried out. */
        client->is_deaf = errno == EPIPE || errno == ECONNRESET;
        client->is_broken = errno != EAGAIN && !client->is_deaf;
        if (client->is_deaf)
            client->sent = client->output.size;
        return;
    }
    close_fd(&client->fd_to_send);
    client->sent += (size_t)size;
    if (client->sent < client->output.size / 2)
        return;
    buffer_drop_front(&client->output, client->sent);
    client->sent = 0;
    if (client->output.size == 0 && client->output.capacity > READ_SIZE)
        buffer_free(&client->output);
}

void client_send(struct client *client, const cJSON *message)
{
    if (client->is_deaf)
        return;
    bool was_idle = backlog(client) == 0;
    json_append_line(&client->output, message);
    client->is_broken |= client->output.overflowed;
    if (was_idle)
        flush(client);
    if (backlog(client) > 0 || client->is_broken || client->is_deaf)
        client_wake(client);
}

static void receive(struct client *client)
{
    char data[READ_SIZE];
    int fds[MAX_PASSED_FDS];
    size_t count;
    ssize_t size = receive_with_fds(client->socket.fd, data, sizeof(data), fds, &count);
    if (size <= 0) {
        client->is_broken |= size < 0 && errno != EAGAIN;
        client->input_ended = size == 0;
        /* The last line may lack its newline. */
        if (size == 0 && client->input.size > 0)
            buffer_append_text(&client->input, "\n");
        return;
    }
    client->received += (uint64_t)size;
    for (size_t i = 0; i < count; i++) {
        if (client->fd_count == MAX_PASSED_FDS) {
            close_pipes(&fds[i], 1);
            continue;
        }
        client->fds_came_by[client->fd_count] = client->received;
        client->fds[client->fd_count++] = fds[i];
    }
    buffer_append(&client->input, data, (size_t)size);
}

int client_take_fd(struct client *client)
{
    int fd = client->fds[0];
    size_t left = --client->fd_count;
    memmove(client->fds, client->fds + 1, left * sizeof(client->fds[0]));
    memmove(client->fds_came_by, client->fds_came_by + 1, left * sizeof(client->fds_came_by[0]));
    return fd;
}

/* Descriptors that came with a line and were not claimed by it must not go to the next. */
static void close_unclaimed_fds(struct client *client)
{
    uint64_t unhandled = client->input.size - client->scanned;
    while (client->fd_count > 0 && client->fds_came_by[0] + unhandled <= client->received)
        close_pipes(&(int){client_take_fd(client)}, 1);
}

static void refuse_long_line(struct client *client)
{
    struct error error;
    error_set(&error, "too_large", 0,
              "the request is over %zu MiB; send large data in parts, or "
              "through a passed pipe",
              MAX_REQUEST_SIZE / MIB);
    if (!client->skips_long_line)
        rpc_refuse(client, &error);
    client->skips_long_line = true;
}

static void handle_lines(struct client *client)
{
    struct buffer *input = &client->input;
    size_t start = 0;
    while (takes_requests(client) && client->scanned < input->size) {
        const char *end =
            memchr(input->data + client->scanned, '\n', input->size - client->scanned);
        client->scanned = end ? (size_t)(end - input->data) + 1 : input->size;
        if (client->scanned - start > MAX_REQUEST_SIZE)
            refuse_long_line(client);
        if (end && !client->skips_long_line)
            rpc_handle_line(client, input->data + start, client->scanned - start - 1);
        if (end)
            close_unclaimed_fds(client);
        if (end || client->skips_long_line)
            start = client->scanned;
        client->skips_long_line &= !end;
    }
    buffer_drop_front(input, start);
    client->scanned -= start;
    if (input->size == 0 && input->capacity > READ_SIZE)
        buffer_free(input);
}

/* While the sandbox runs, a served client is freed only here, so no caller is surprised by it. */
static void advance(void *owner)
{
    struct client *client = owner;
    handle_lines(client);
    bool is_served =
        client->input_ended && client->input.size == 0 && !client->requests && backlog(client) == 0;
    /* An owner stays connected, so that it sees the end of the sandbox as the end of the stream. */
    if (is_served && client->owns_sandbox) {
        supervisor_stop(client->supervisor, "stop", 0);
    } else if (is_served || client->is_broken) {
        free_client(client, false);
    } else if (hold_blocks(client)) {
        watch_set(&client->socket, 0);
    } else {
        bool reads = takes_requests(client) && !client->input_ended;
        watch_set(&client->socket,
                  EPOLLHUP | (reads ? EPOLLIN : 0) | (backlog(client) ? EPOLLOUT : 0));
    }
}

void client_wake(struct client *client)
{
    timer_start(&client->work, 0, advance, client);
}

static void on_client_ready(void *owner, uint32_t events)
{
    struct client *client = owner;
    if (events & EPOLLOUT) {
        flush(client);
        for (struct request *request = client->requests; request; request = request->next)
            if (request->on_drained)
                request->on_drained(request);
    }
    /* What a client sent before it left is still carried out. */
    if (events & EPOLLIN)
        receive(client);
    else if (events & (EPOLLHUP | EPOLLERR))
        client->is_broken = true;
    advance(client);
}

struct client *server_add_client(struct supervisor *supervisor, int socket)
{
    struct client *client = xcalloc(1, sizeof(*client));
    client->supervisor = supervisor;
    client->fd_to_send = -1;
    set_nonblocking(socket);
    watch_start(&client->socket, socket, EPOLLHUP | EPOLLIN, on_client_ready, client);
    LIST_INSERT_HEAD(&supervisor->server.clients, client, link);
    return client;
}

/* In how many pid namespaces the process has a number; 0 if that cannot be told. */
static int namespace_depth(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    AUTO_BUFFER struct buffer status = {.limit = MIB};
    const char *at =
        read_file(AT_FDCWD, path, &status) < 0 ? NULL : strstr(status.data, "\nNSpid:");
    int depth = 0;
    while (at && *++at && *at != '\n')
        depth += *at == '\t';
    return depth;
}

/* A sandbox's root has the caller's uid, so the uid alone proves nothing. What sets it apart is
 * that it lives in a pid namespace below ours. A peer with no pid here is above or beside us. */
static bool is_allowed(int socket)
{
    struct ucred peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
        (peer.uid != geteuid() && peer.uid != 0))
        return false;
    int depth = peer.pid == 0 ? 0 : namespace_depth(peer.pid);
    return peer.pid == 0 || (depth > 0 && depth == namespace_depth(getpid()));
}

static void accept_again(void *owner)
{
    watch_set(&((struct supervisor *)owner)->server.listener, EPOLLIN);
}

static void on_connection(void *owner, uint32_t events)
{
    (void)events;
    struct supervisor *supervisor = owner;
    struct server *server = &supervisor->server;
    int socket = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && errno != EAGAIN) {
        /* Out of descriptors, most likely: the newcomer waits until some are closed. */
        watch_set(&server->listener, 0);
        timer_start(&server->retry, 0.1, accept_again, supervisor);
    }
    if (socket < 0)
        return;
    struct client *client = server_add_client(supervisor, socket);
    if (!is_allowed(socket)) {
        struct error error;
        error_set(&error, "permission_denied", 0,
                  "this socket serves only its owner, and not from "
                  "inside a sandbox or container");
        rpc_refuse(client, &error);
        free_client(client, false);
    }
}

int server_listen(struct supervisor *supervisor, struct error *error)
{
    int folder = supervisor->record.folder;
    struct sockaddr_un address = socket_address(folder);
    AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 || fchmod(listener, 0600) < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on %s/" SANDBOX_SOCKET, supervisor->record.path);
    watch_start(&supervisor->server.listener, take_fd(&listener), EPOLLIN, on_connection,
                supervisor);
    return 0;
}

void server_close(struct supervisor *supervisor)
{
    timer_stop(&supervisor->server.retry);
    for (struct client *client; (client = LIST_FIRST(&supervisor->server.clients));) {
        rpc_release_requests(client, true);
        flush(client);
        free_client(client, true);
    }
}
