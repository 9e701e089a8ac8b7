/* A sandbox's name server. With an open network it passes queries to the host's name servers, and
 * those may well be on the host's loopback. Under an allow-list it refuses them all, and is there
 * to say so in the log. Runs in hutch-net. */
#include "netns/helper/net.h"

#include <errno.h>
#include <resolv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define MAX_QUERIES 256
#define MAX_QUERY_SIZE (4 * KIB)
/* After this a server is passed over; the last is given the rest of a client's patience. */
#define SERVER_SECONDS 2
#define LAST_SERVER_SECONDS 10

struct query {
    struct sockaddr_in client;
    struct watch server;
    struct timer timer;
    size_t tried;
    size_t size;
    uint8_t data[];
};

static struct watch datagrams;
static int query_count;

/* An update or a notification would come from the host's address, which a server may trust. */
static bool is_query(const void *message, size_t size)
{
    HEADER header;
    if (size < sizeof(header))
        return false;
    memcpy(&header, message, sizeof(header));
    return !header.qr && header.opcode == ns_o_query;
}

static void reply(const struct sockaddr_in *client, const uint8_t *data, size_t size)
{
    if (sendto(datagrams.fd, data, size, 0, client, sizeof(*client)) > 0)
        plan->counters.bytes_in += size;
}

/* Sends the query back, marked as its own answer. */
static void reply_with_code(const struct sockaddr_in *client, uint8_t *data, size_t size,
                            unsigned code)
{
    HEADER header;
    memcpy(&header, data, sizeof(header));
    header.qr = header.ra = 1;
    header.ad = 0;
    header.rcode = code & 0xf;
    memcpy(data, &header, sizeof(header));
    reply(client, data, size);
}

static void end_query(struct query *query)
{
    watch_close(&query->server);
    timer_stop(&query->timer);
    free(query);
    query_count--;
}

static void ask_next_server(void *owner);

static void on_answer(void *owner, uint32_t events)
{
    (void)events;
    static uint8_t answer[NS_MAXMSG];
    struct query *query = owner;
    ssize_t size = recv(query->server.fd, answer, sizeof(answer), 0);
    if (size < 0 && errno == EAGAIN)
        return;
    /* As the C library does, try the next server if this one fails or will not serve. */
    int code = size < NS_HFIXEDSZ ? ns_r_servfail : answer[3] & 0xf;
    if (code == ns_r_servfail || code == ns_r_refused) {
        ask_next_server(query);
        return;
    }
    reply(&query->client, answer, (size_t)size);
    end_query(query);
}

static void ask_next_server(void *owner)
{
    struct query *query = owner;
    const struct endpoints *servers = resolver_servers();
    watch_close(&query->server);
    while (query->tried < servers->count) {
        const union endpoint *server = &servers->items[query->tried++];
        AUTO_CLOSE int fd =
            socket(server->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0 || connect(fd, &server->any, sizeof(*server)) < 0 ||
            send(fd, query->data, query->size, 0) < 0)
            continue;
        watch_start(&query->server, take_fd(&fd), EPOLLIN, on_answer, query);
        timer_start(&query->timer,
                    query->tried < servers->count ? SERVER_SECONDS : LAST_SERVER_SECONDS,
                    ask_next_server, query);
        return;
    }
    reply_with_code(&query->client, query->data, query->size, ns_r_servfail);
    end_query(query);
}

static void report_query(const uint8_t *data, size_t size)
{
    static char last_name[MAX_HOST_NAME + 1];
    static double last_at;
    char asked[NS_MAXDNAME];
    char name[MAX_HOST_NAME + 1];
    if (dn_expand(data, data + size, data + NS_HFIXEDSZ, asked, sizeof(asked)) < 0 ||
        !host_name_parse(asked, name))
        snprintf(name, sizeof(name), "?");
    /* One lookup is several queries: for each family, and again when they are refused. */
    bool is_repeat = strcmp(name, last_name) == 0 && monotonic_seconds() < last_at + 1;
    if (is_repeat)
        return;
    memcpy(last_name, name, sizeof(name));
    last_at = monotonic_seconds();
    bool needs_rule = *name != '?' && !reach_allows_name(&allowed, name, 0);
    report_refusal("dns", name, 0, needs_rule ? name : NULL,
                   "under an allow-list, names work only through $https_proxy");
}

static void on_query(void *owner, uint32_t events)
{
    (void)owner, (void)events;
    uint8_t data[MAX_QUERY_SIZE];
    struct sockaddr_in client;
    ssize_t got =
        recvfrom(datagrams.fd, data, sizeof(data), 0, &client, &(socklen_t){sizeof(client)});
    /* Answering an answer could go on for ever. */
    if (got < NS_HFIXEDSZ || data[2] & 0x80)
        return;
    size_t size = (size_t)got;
    plan->counters.bytes_out += size;
    if (!reach_is_open(&allowed, 0)) {
        report_query(data, size);
        reply_with_code(&client, data, size, ns_r_refused);
    } else if (!is_query(data, size)) {
        reply_with_code(&client, data, size, ns_r_notimpl);
    } else if (query_count == MAX_QUERIES) {
        report_limit(MAX_QUERIES, "DNS queries");
    } else {
        struct query *query = xcalloc(1, sizeof(*query) + size);
        *query = (struct query){.client = client, .size = size};
        memcpy(query->data, data, size);
        query_count++;
        ask_next_server(query);
    }
}

/* ---- Over TCP, for long answers ---- */

struct stream {
    struct relay relay;
    struct buffer pending; /* the start of a message */
};

/* Passes on whole queries. Each has its size before it. */
static void on_stream_data(struct relay *relay, const char *data, size_t size)
{
    struct buffer *pending = &((struct stream *)relay)->pending;
    buffer_append(pending, data, size);
    size_t whole = 0;
    while (pending->size - whole >= NS_INT16SZ) {
        const uint8_t *next = (const uint8_t *)pending->data + whole;
        size_t length = (size_t)next[0] << 8 | next[1];
        if (pending->size - whole < NS_INT16SZ + length)
            break;
        if (!is_query(next + NS_INT16SZ, length)) {
            relay->is_broken = true;
            return;
        }
        whole += NS_INT16SZ + length;
    }
    relay_to_server(relay, pending->data, whole);
    buffer_drop_front(pending, whole);
}

static void on_closing(struct relay *relay)
{
    buffer_free(&((struct stream *)relay)->pending);
}

static void on_connected(struct relay *relay, int code)
{
    relay->client.received = on_stream_data;
    relay->server.received = relay_to_client;
    if (code)
        relay_drop_server(relay);
}

static struct relay *new_stream(int socket)
{
    struct stream *stream = xcalloc(1, sizeof(*stream));
    struct relay *relay = &stream->relay;
    relay->closing = on_closing;
    if (reach_is_open(&allowed, 0))
        relay->candidates = *resolver_servers();
    if (relay_start(relay, socket))
        relay_connect(relay, on_connected);
    return relay;
}

void dns_start(int datagram_socket, int stream_socket)
{
    static struct listener listener;
    watch_start(&datagrams, datagram_socket, EPOLLIN, on_query, NULL);
    listener_start(&listener, stream_socket, new_stream);
}
