/* Carries the connections of published ports, without looking at their bytes. Runs in hutch-ports,
 * in the sandbox's network namespace. */
#include "netns/port_wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Large chunks are quick, but most of one can end up as backlog; so they last only while there is
 * little of that. In all it stays under 50 MiB. */
#define LARGE_CHUNK MIB
#define SMALL_CHUNK (16 * KIB)
#define LITTLE_BACKLOG (16 * MIB)
#define MAX_TARGETS 8

struct end {
    struct watch socket;
    struct relay *relay;
    struct end *peer;
    uint64_t *counter; /* of the bytes that come from it */
    bool has_ended;    /* no more is taken from it */
    /* What it had no room for. Its peer is not read until that is sent. */
    char *backlog;
    size_t backlog_size, backlog_sent;
};

struct relay {
    struct end client, server;
    const void *source;
    uint16_t inner_port;
    size_t target; /* that is being tried */
    bool is_broken;
    LIST_ENTRY(relay) link;
};

static struct {
    LIST_HEAD(, relay) all;
    size_t count, backlog_size;
    /* Empty between any two events. A pipe for each connection would use up the user's allowance
     * of pipe buffers, and the kernel would then shrink the new pipes of all their programs. */
    int pipe[2];
    /* The addresses that a server inside can listen on, likeliest first. */
    union endpoint targets[MAX_TARGETS];
    size_t target_count;
    struct port_traffic *counters;
    void (*on_closed)(void);
    bool is_finishing;
} relays;

/* ---- Carrying ---- */

static void drop_backlog(struct end *end)
{
    relays.backlog_size -= end->backlog_size;
    free(end->backlog);
    end->backlog = NULL;
    end->backlog_size = end->backlog_sent = 0;
}

static void close_end(struct end *end, bool with_reset)
{
    /* A client must be able to tell an answer that was cut short from a whole one. */
    if (with_reset && watch_is_open(&end->socket))
        setsockopt(end->socket.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    watch_close(&end->socket);
    drop_backlog(end);
}

static void close_relay(struct relay *relay, bool with_reset)
{
    close_end(&relay->client, with_reset);
    close_end(&relay->server, with_reset);
    LIST_REMOVE(relay, link);
    free(relay);
    relays.count--;
    relays.on_closed();
}

/* An end that takes no more may still have sent something that its peer should get. */
static void give_up_on(struct end *to)
{
    drop_backlog(to);
    to->peer->has_ended = to->relay->is_broken = true;
}

static void send_backlog(struct end *to)
{
    ssize_t sent =
        send(to->socket.fd, to->backlog + to->backlog_sent, to->backlog_size - to->backlog_sent, 0);
    if (sent < 0 && errno != EAGAIN)
        give_up_on(to);
    if (sent > 0 && (to->backlog_sent += (size_t)sent) == to->backlog_size)
        drop_backlog(to);
}

static void empty_pipe(struct end *to, size_t size)
{
    ssize_t sent = splice(relays.pipe[0], NULL, to->socket.fd, NULL, size, SPLICE_F_NONBLOCK);
    if (sent == (ssize_t)size)
        return;
    bool is_refused = sent < 0 && errno != EAGAIN;
    to->backlog_size = sent > 0 ? size - (size_t)sent : size;
    relays.backlog_size += to->backlog_size;
    to->backlog = xreallocarray(NULL, to->backlog_size, 1);
    /* Bytes left in the pipe would go to another connection. */
    if (read_full(relays.pipe[0], to->backlog, to->backlog_size) != (ssize_t)to->backlog_size)
        _exit(EXIT_HUTCH_ERROR);
    if (is_refused)
        give_up_on(to);
}

static ssize_t fill_pipe(int socket)
{
    size_t most = relays.backlog_size < LITTLE_BACKLOG ? LARGE_CHUNK : SMALL_CHUNK;
    ssize_t size = splice(socket, NULL, relays.pipe[1], NULL, most, SPLICE_F_NONBLOCK);
    if (size > 0 || (size < 0 && errno != EAGAIN))
        return size;
    /* splice stops for good at TCP's urgent mark; only recv steps over it. */
    char byte;
    size = recv(socket, &byte, 1, 0);
    return size <= 0 ? size : write(relays.pipe[1], &byte, 1);
}

static int carry_from(struct end *from)
{
    ssize_t size = fill_pipe(from->socket.fd);
    if (size < 0)
        return errno == EAGAIN ? 0 : -1;
    if (size > 0) {
        *from->counter += (size_t)size;
        empty_pipe(from->peer, (size_t)size);
        return 0;
    }
    /* After a failed send, which took the error, a reset reads as an ordinary end. */
    if (from->relay->is_broken)
        return -1;
    from->has_ended = true;
    shutdown(from->peer->socket.fd, SHUT_WR);
    return 0;
}

static bool wants_input(const struct end *end)
{
    return !end->has_ended && !end->peer->backlog;
}

static void await_end(struct end *end)
{
    uint32_t events = (wants_input(end) ? EPOLLIN : 0) | (end->backlog ? EPOLLOUT : 0);
    /* A half-closed end can still be reset. */
    bool is_half_closed = end->has_ended && !end->relay->is_broken;
    watch_set(&end->socket, events | (is_half_closed ? EPOLLERR : 0));
}

static void await_or_close(struct relay *relay)
{
    if (relay->server.has_ended && (relay->client.has_ended || relays.is_finishing)) {
        close_relay(relay, relay->is_broken);
    } else {
        await_end(&relay->client);
        await_end(&relay->server);
    }
}

static void on_ready(void *owner, uint32_t events)
{
    struct end *end = owner;
    bool has_failed = events & (EPOLLERR | EPOLLHUP);
    if (end->backlog && (has_failed || events & EPOLLOUT))
        send_backlog(end);
    if ((end->has_ended && has_failed) ||
        (wants_input(end) && (has_failed || events & EPOLLIN) && carry_from(end) < 0))
        close_relay(end->relay, true);
    else
        await_or_close(end->relay);
}

/* ---- Connecting ---- */

static void connect_inside(struct relay *relay);

/* With no server on a port that the kernel also hands out to clients, a socket can meet itself. */
static bool has_met_itself(int socket)
{
    union endpoint own = {0};
    union endpoint peer = {0};
    socklen_t size = sizeof(own);
    return getsockname(socket, &own.any, &size) == 0 &&
           getpeername(socket, &peer.any, &size) == 0 && *port_of(&own) == *port_of(&peer);
}

static bool has_found_server(int socket)
{
    int failure = 0;
    return getsockopt(socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(int)}) == 0 &&
           failure != ECONNREFUSED && !has_met_itself(socket);
}

static void on_connected(void *owner, uint32_t events)
{
    struct relay *relay = ((struct end *)owner)->relay;
    if (!has_found_server(relay->server.socket.fd)) {
        close_end(&relay->server, true);
        relay->target++;
        connect_inside(relay);
        return;
    }
    /* A server may have answered and reset the connection already; reading its error hid that. */
    relay->is_broken = relay->client.has_ended = events & EPOLLERR;
    relay->server.socket.ready = on_ready;
    await_or_close(relay);
}

static void connect_inside(struct relay *relay)
{
    for (; relay->target < relays.target_count; relay->target++) {
        union endpoint address = relays.targets[relay->target];
        *port_of(&address) = htons(relay->inner_port);
        AUTO_CLOSE int server =
            socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (server >= 0 && pass_bytes_as_they_come(server, true) == 0 &&
            (connect(server, &address.any, sizeof(address)) == 0 || errno == EINPROGRESS)) {
            watch_start(&relay->server.socket, take_fd(&server), EPOLLOUT, on_connected,
                        &relay->server);
            return;
        }
    }
    close_relay(relay, true);
}

void relay_start(int client, uint16_t inner_port, const void *source)
{
    struct relay *relay = xcalloc(1, sizeof(*relay));
    *relay = (struct relay){
        .client = {.relay = relay, .peer = &relay->server, .counter = &relays.counters->bytes_in},
        .server = {.relay = relay, .peer = &relay->client, .counter = &relays.counters->bytes_out},
        .source = source,
        .inner_port = inner_port,
    };
    LIST_INSERT_HEAD(&relays.all, relay, link);
    relays.count++;
    watch_start(&relay->client.socket, client, 0, on_ready, &relay->client);
    connect_inside(relay);
}

/* ---- All of them ---- */

size_t relays_count(void)
{
    return relays.count;
}

void relays_cut(const void *source)
{
    for (struct relay *relay = LIST_FIRST(&relays.all), *next; relay; relay = next) {
        next = LIST_NEXT(relay, link);
        if (!source || relay->source == source)
            close_relay(relay, true);
    }
}

void relays_finish(void)
{
    relays.is_finishing = true;
    for (struct relay *relay = LIST_FIRST(&relays.all), *next; relay; relay = next) {
        next = LIST_NEXT(relay, link);
        if (relay->server.has_ended)
            await_or_close(relay);
    }
}

static int find_targets(void)
{
    /* The last is what the sandbox's host name stands for. */
    relays.targets[0].v4 = (struct sockaddr_in){AF_INET, .sin_addr = {inet_addr("127.0.0.1")}};
    relays.targets[1].v6 = (struct sockaddr_in6){AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    relays.targets[2].v4 = (struct sockaddr_in){AF_INET, .sin_addr = {inet_addr("127.0.1.1")}};
    relays.target_count = 3;
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return -1;
    for (struct ifaddrs *own = all; own && relays.target_count < MAX_TARGETS; own = own->ifa_next)
        if (own->ifa_addr && own->ifa_addr->sa_family == AF_INET &&
            !(own->ifa_flags & IFF_LOOPBACK))
            memcpy(&relays.targets[relays.target_count++], own->ifa_addr,
                   sizeof(struct sockaddr_in));
    freeifaddrs(all);
    return 0;
}

int relays_prepare(struct port_traffic *counters, void (*on_closed)(void), struct error *error)
{
    relays.counters = counters;
    relays.on_closed = on_closed;
    if (pipe2(relays.pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make a pipe");
    /* Only for speed. The kernel refuses it to a user who has many pipes. */
    fcntl(relays.pipe[0], F_SETPIPE_SZ, (int)LARGE_CHUNK);
    return find_targets() < 0 ? fail_errno(error, "cannot list the sandbox's addresses") : 0;
}
