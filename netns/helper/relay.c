/* Carries bytes between a connection from the sandbox and one to a server. A side is read only
 * while the other has nothing unsent, so each holds one read's worth at most. Runs in hutch-net. */
#include "netns/helper/net.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define READ_SIZE (128 * KIB)
#define CONNECT_SECONDS 10
/* Closing a socket with unread input resets it, and the client could lose the end of its answer. */
#define LINGER_SECONDS 5
#define ACCEPT_RETRY_SECONDS 0.1
/* Clients past the cap are told so, this many at a time; the rest wait to be accepted. */
#define MAX_TURNED_AWAY 64

static int relay_count;

/* ---- Bytes ---- */

/* Returns how much is done with. What a side will not take is dropped. */
static size_t send_some(struct relay *relay, struct side *side, const char *data, size_t size)
{
    ssize_t sent = side->is_shut ? (ssize_t)size : send(side->watch.fd, data, size, MSG_DONTWAIT);
    if (sent < 0 && errno == EAGAIN)
        return 0;
    if (sent < 0) {
        /* A server may have answered before it closed. */
        side->is_shut = relay->ends_with_server = true;
        relay->is_broken |= side == &relay->client;
        return size;
    }
    if (side == &relay->client)
        plan->counters.bytes_in += (size_t)sent;
    return (size_t)sent;
}

static void send_to(struct relay *relay, struct side *side, const char *data, size_t size)
{
    size_t done = size > 0 && side->unsent.size == 0 ? send_some(relay, side, data, size) : 0;
    if (done < size)
        buffer_append(&side->unsent, data + done, size - done);
}

void relay_to_server(struct relay *relay, const char *data, size_t size)
{
    send_to(relay, &relay->server, data, size);
}

void relay_to_client(struct relay *relay, const char *data, size_t size)
{
    send_to(relay, &relay->client, data, size);
}

static void receive(struct relay *relay, struct side *side)
{
    static char data[READ_SIZE];
    ssize_t size = recv(side->watch.fd, data, sizeof(data), MSG_DONTWAIT);
    if (size > 0 && side == &relay->client)
        plan->counters.bytes_out += (size_t)size;
    if (size > 0)
        side->received(relay, data, (size_t)size);
    else if (size == 0)
        side->has_ended = true;
    else if (errno != EAGAIN)
        relay->is_broken = true;
}

static void serve_side(struct relay *relay, struct side *side, uint32_t events)
{
    struct buffer *unsent = &side->unsent;
    if (unsent->size > 0)
        buffer_drop_front(unsent, send_some(relay, side, unsent->data, unsent->size));
    if (unsent->size == 0)
        buffer_free(unsent);
    if ((side->watch.events & EPOLLIN) && (events & ~(uint32_t)EPOLLOUT))
        receive(relay, side);
    relay_settle(relay);
}

static void on_client_ready(void *owner, uint32_t events)
{
    struct relay *relay = owner;
    serve_side(relay, &relay->client, events);
}

static void on_server_ready(void *owner, uint32_t events)
{
    struct relay *relay = owner;
    serve_side(relay, &relay->server, events);
}

/* ---- The end ---- */

static void close_side(struct side *side, bool resets)
{
    /* A transfer that was cut short must not look complete. */
    if (resets && watch_is_open(&side->watch))
        setsockopt(side->watch.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    watch_close(&side->watch);
    buffer_free(&side->unsent);
}

static void close_relay(void *owner)
{
    struct relay *relay = owner;
    if (relay->closing)
        relay->closing(relay);
    timer_stop(&relay->timer);
    close_side(&relay->client, relay->is_broken);
    close_side(&relay->server, relay->is_broken);
    free(relay);
    relay_count--;
}

static void discard(struct relay *relay, const char *data, size_t size)
{
    (void)relay, (void)data, (void)size;
}

void relay_drop_server(struct relay *relay)
{
    timer_stop(&relay->timer);
    close_side(&relay->server, true);
    relay->server.has_ended = relay->server.is_shut = relay->ends_with_server = true;
    relay->client.received = discard;
    relay->connected = NULL;
}

static void settle_side(struct side *side, const struct side *other)
{
    bool has_unsent = side->unsent.size > 0;
    if (other->has_ended && !has_unsent && !side->is_shut) {
        if (watch_is_open(&side->watch))
            shutdown(side->watch.fd, SHUT_WR);
        side->is_shut = true;
    }
    bool reads = side->received && !side->has_ended && other->unsent.size == 0;
    watch_set(&side->watch, (reads ? EPOLLIN : 0) | (has_unsent ? EPOLLOUT : 0));
}

void relay_settle(struct relay *relay)
{
    struct side *client = &relay->client;
    struct side *server = &relay->server;
    settle_side(client, server);
    if (!relay->connected)
        settle_side(server, client);
    bool is_done = client->has_ended && server->is_shut &&
                   (client->is_shut || !watch_is_open(&server->watch)) && client->unsent.size == 0;
    if (relay->is_broken || is_done)
        close_relay(relay);
    else if (client->is_shut && relay->ends_with_server && !relay->timer.armed)
        timer_start(&relay->timer, LINGER_SECONDS, close_relay, relay);
}

/* ---- Connecting ---- */

static void send_at_once(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void finish_connecting(struct relay *relay, int code)
{
    void (*connected)(struct relay * relay, int code) = relay->connected;
    relay->connected = NULL;
    connected(relay, code);
}

/* `code` is why the last one failed. */
static void try_next(struct relay *relay, int code)
{
    watch_close(&relay->server.watch);
    while (relay->tried < relay->candidates.count) {
        const union endpoint *endpoint = &relay->candidates.items[relay->tried++];
        AUTO_CLOSE int fd =
            socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd >= 0 &&
            (connect(fd, &endpoint->any, sizeof(*endpoint)) == 0 || errno == EINPROGRESS)) {
            relay_adopt(relay, take_fd(&fd), relay->connected);
            return;
        }
        /* That a host has no IPv6 says less than why IPv4 failed. */
        code = code ? code : errno;
    }
    finish_connecting(relay, code ? code : EHOSTUNREACH);
}

static void on_connect_late(void *owner)
{
    try_next(owner, ETIMEDOUT);
    relay_settle(owner);
}

static void on_connect_ended(void *owner, uint32_t events)
{
    (void)events;
    struct relay *relay = owner;
    int code = EIO;
    getsockopt(relay->server.watch.fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof(code)});
    timer_stop(&relay->timer);
    if (code) {
        try_next(relay, code);
    } else {
        relay->server.watch.ready = on_server_ready;
        finish_connecting(relay, 0);
    }
    relay_settle(relay);
}

void relay_adopt(struct relay *relay, int socket, void (*connected)(struct relay *relay, int code))
{
    relay->connected = connected;
    send_at_once(socket);
    watch_start(&relay->server.watch, socket, EPOLLOUT, on_connect_ended, relay);
    timer_start(&relay->timer, CONNECT_SECONDS, on_connect_late, relay);
}

void relay_connect(struct relay *relay, void (*connected)(struct relay *relay, int code))
{
    relay->connected = connected;
    try_next(relay, 0);
}

/* ---- Accepting ---- */

bool relay_start(struct relay *relay, int socket)
{
    send_at_once(socket);
    watch_start(&relay->client.watch, socket, 0, on_client_ready, relay);
    if (++relay_count <= MAX_RELAYS)
        return true;
    report_limit(MAX_RELAYS, "connections through the proxy");
    relay_drop_server(relay);
    return false;
}

static void accept_again(void *owner)
{
    struct listener *listener = owner;
    watch_set(&listener->watch, EPOLLIN);
}

static void on_client(void *owner, uint32_t events)
{
    (void)events;
    struct listener *listener = owner;
    bool has_room = relay_count < MAX_RELAYS + MAX_TURNED_AWAY;
    int socket = has_room ? accept4(listener->watch.fd, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (socket >= 0) {
        relay_settle(listener->new_relay(socket));
    } else if (!has_room || errno != EAGAIN) {
        watch_set(&listener->watch, 0);
        timer_start(&listener->retry, ACCEPT_RETRY_SECONDS, accept_again, listener);
    }
}

void listener_start(struct listener *listener, int socket, struct relay *(*new_relay)(int socket))
{
    listener->new_relay = new_relay;
    set_nonblocking(socket);
    watch_start(&listener->watch, socket, EPOLLIN, on_client, listener);
}
