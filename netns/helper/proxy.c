/* The allow-list's proxy, for CONNECT and for plain HTTP. Runs in hutch-net.
 *
 * A name is checked before it is looked up, so that DNS carries nothing out. Its addresses are
 * checked next, and the connection goes to one of those very addresses. A connection carries one
 * request: whatever follows its body is dropped. */
#include "netns/helper/net.h"
#include "netns/http.h"
#include "netns/private.h"

#include <errno.h>
#include <string.h>

#define HEAD_SECONDS 60

struct exchange {
    struct relay relay;
    struct http_request request;
    /* What has come and is not passed on yet: a head, or what followed the request's. */
    struct buffer from_client, from_server;
    const struct upstream *upstream;
    struct lookup *lookup;
    bool is_named; /* the request's host is not an address */
    bool is_name_allowed;
};

static struct exchange *exchange_of(struct relay *relay)
{
    return (struct exchange *)relay;
}

/* The text is in the status line too, since that is all that pip, npm and apt show. */
static void answer(struct exchange *exchange, int status, const char *text)
{
    AUTO_FREE char *reply = xasprintf("HTTP/1.1 %d hutch: %s\r\nContent-Type: text/plain\r\n"
                                      "Content-Length: %zu\r\nConnection: close\r\n\r\nhutch: %s\n",
                                      status, text, strlen("hutch: \n") + strlen(text), text);
    relay_drop_server(&exchange->relay);
    relay_to_client(&exchange->relay, reply, strlen(reply));
}

static void answer_refusal(struct exchange *exchange, struct report report)
{
    AUTO_FREE char *text = xasprintf("%s is refused: %s%s%s", report.destination, report.reason,
                                     report.rule[0] ? "; add --allow-host " : "", report.rule);
    answer(exchange, 403, text);
}

static void answer_failure(struct exchange *exchange, const char *why)
{
    AUTO_FREE char *text = xasprintf("cannot reach %s%s: %s", exchange->request.host,
                                     exchange->upstream ? " through the host's proxy" : "", why);
    answer(exchange, 502, text);
}

/* ---- Once connected ---- */

/* Adds to a head that is coming, and returns its size once it is whole, else 0. */
static size_t gather_head(struct buffer *head, const char *data, size_t size)
{
    size_t seen = head->size;
    buffer_append(head, data, size);
    size_t head_size = http_head_size(head->data, head->size, seen);
    return head_size <= HTTP_MAX_HEAD ? head_size : 0;
}

static void on_body(struct relay *relay, const char *data, size_t size)
{
    ssize_t taken = http_body_take(&exchange_of(relay)->request.body, data, size);
    if (taken < 0)
        relay->is_broken = true;
    else
        relay_to_server(relay, data, (size_t)taken);
}

/* Passes on what has waited in `early`, and all that comes from now on. */
static void start_passing(struct relay *relay, struct side *side, relay_filter *filter,
                          struct buffer *early)
{
    side->received = filter;
    filter(relay, early->data, early->size);
    buffer_free(early);
}

static void open_tunnel(struct exchange *exchange)
{
    static const char reply[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct relay *relay = &exchange->relay;
    relay->ends_with_server = false;
    relay_to_client(relay, reply, strlen(reply));
    start_passing(relay, &relay->server, relay_to_client, &exchange->from_server);
    start_passing(relay, &relay->client, relay_to_server, &exchange->from_client);
}

/* A proxy's own error page may quote the request, and Squid's does. */
static bool may_quote_login(const struct exchange *exchange, int status, const char *head)
{
    const char *login = exchange->upstream ? exchange->upstream->credentials : "";
    return *login && (status == 407 || strcasestr(head, "\nX-Squid-Error:"));
}

/* Returns whether another head is to come. */
static bool take_reply_head(struct exchange *exchange, size_t size)
{
    struct relay *relay = &exchange->relay;
    AUTO_BUFFER struct buffer head = {0};
    int status = http_rewrite_reply(exchange->from_server.data, size, &head);
    buffer_drop_front(&exchange->from_server, size);
    if (status < 0) {
        answer_failure(exchange, "the answer is not HTTP");
    } else if (!exchange->request.is_tunnel && !may_quote_login(exchange, status, head.data)) {
        relay_to_client(relay, head.data, head.size);
        if (status < 200)
            return true;
        start_passing(relay, &relay->server, relay_to_client, &exchange->from_server);
    } else if (exchange->request.is_tunnel && status / 100 == 2) {
        open_tunnel(exchange);
    } else {
        /* Passing this on would show the login, or leave a tunnel open to the upstream proxy. */
        AUTO_FREE char *why = xasprintf("it answered %d", status);
        answer_failure(exchange, why);
    }
    return false;
}

static void on_reply_head(struct relay *relay, const char *data, size_t size)
{
    struct exchange *exchange = exchange_of(relay);
    struct buffer *pending = &exchange->from_server;
    size_t head_size = gather_head(pending, data, size);
    for (; head_size > 0; head_size = http_head_size(pending->data, pending->size, 0))
        if (!take_reply_head(exchange, head_size))
            return;
    if (pending->size > HTTP_MAX_HEAD)
        answer_failure(exchange, "the answer's head is too long");
}

static void on_connected(struct relay *relay, int code)
{
    struct exchange *exchange = exchange_of(relay);
    const struct http_request *request = &exchange->request;
    if (code) {
        answer_failure(exchange, strerrordesc_np(code));
        return;
    }
    if (request->is_tunnel && !exchange->upstream) {
        open_tunnel(exchange);
        return;
    }
    AUTO_BUFFER struct buffer head = {0};
    http_write_request(request, exchange->upstream ? exchange->upstream->credentials : NULL, &head);
    relay_to_server(relay, head.data, head.size);
    relay->server.received = on_reply_head;
    relay->ends_with_server = true;
    if (!request->is_tunnel)
        start_passing(relay, &relay->client, on_body, &exchange->from_client);
}

/* ---- Finding the way ---- */

static void add_candidate(struct exchange *exchange, const struct in6_addr *address, uint16_t port)
{
    struct endpoints *candidates = &exchange->relay.candidates;
    candidates->items[candidates->count++] = endpoint_of(address, port);
}

/* For the host's proxy and the host's gateway, which the caller chose. */
static void on_trusted_found(void *owner, const struct addresses *found, const char *failure)
{
    struct exchange *exchange = owner;
    exchange->lookup = NULL;
    for (size_t i = 0; i < found->count; i++)
        add_candidate(exchange, &found->items[i],
                      exchange->upstream ? exchange->upstream->port : exchange->request.port);
    if (found->count > 0)
        relay_connect(&exchange->relay, on_connected);
    else
        answer_failure(exchange, failure);
    relay_settle(&exchange->relay);
}

/* Also for a name that could not be looked up: behind a proxy, a host often knows no outside name.
 */
static void go_upstream(struct exchange *exchange)
{
    exchange->relay.candidates.count = 0;
    exchange->lookup = lookup_start(exchange->upstream->host, on_trusted_found, exchange);
}

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (is_ipv4(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

static void on_host_found(void *owner, const struct addresses *found, const char *failure)
{
    struct exchange *exchange = owner;
    const struct http_request *request = &exchange->request;
    exchange->lookup = NULL;
    const struct in6_addr *refused = NULL;
    const char *reason = NULL;
    for (size_t i = 0; i < found->count; i++) {
        const struct in6_addr *address = &found->items[i];
        const char *refusal = judge_address(address, request->port, exchange->is_name_allowed);
        if (is_loopback(address))
            exchange->upstream = NULL;
        if (!refusal) {
            add_candidate(exchange, address, request->port);
        } else if (!refused) {
            refused = address;
            reason = refusal;
        }
    }
    /* An upstream proxy is given the name, and might pick any of its addresses. */
    if (refused && (exchange->upstream || exchange->relay.candidates.count == 0))
        answer_refusal(exchange, report_address("proxy", exchange->is_named ? request->host : NULL,
                                                refused, request->port, reason));
    else if (exchange->upstream)
        go_upstream(exchange);
    else if (found->count == 0)
        answer_failure(exchange, failure);
    else
        relay_connect(&exchange->relay, on_connected);
    relay_settle(&exchange->relay);
}

static const struct added_host *find_added_host(const char *name)
{
    for (size_t i = 0; i < allowed.host_count; i++)
        if (strcmp(allowed.hosts[i].name, name) == 0)
            return &allowed.hosts[i];
    return NULL;
}

/* The other members of a private network need no rule. False if the host is not one of them. */
static bool route_to_member(struct exchange *exchange)
{
    if (plan->fds[HELPER_MEMBERS] < 0)
        return false;
    int socket =
        private_dial(plan->fds[HELPER_MEMBERS], exchange->request.host, exchange->request.port);
    if (socket < 0 && errno == ENOENT)
        return false;
    if (socket < 0)
        answer_failure(exchange, strerrordesc_np(errno));
    else
        relay_adopt(&exchange->relay, socket, on_connected);
    return true;
}

static void route_by_rules(struct exchange *exchange)
{
    const char *host = exchange->request.host;
    uint16_t port = exchange->request.port;
    const struct added_host *added = find_added_host(host);
    exchange->is_named = !address_parse(host, &(struct in6_addr){0});
    exchange->is_name_allowed = exchange->is_named && (reach_allows_name(&allowed, host, port) ||
                                                       (!added && reach_is_open(&allowed, port)));
    if (added && !added->is_gateway) {
        exchange->lookup =
            lookup_start(address_format(&added->address).text, on_host_found, exchange);
    } else if (exchange->is_named && !exchange->is_name_allowed) {
        answer_refusal(exchange,
                       report_refusal("proxy", host, port, host, "not on the allow-list"));
    } else if (added) {
        exchange->lookup = lookup_start("localhost", on_trusted_found, exchange);
    } else {
        exchange->upstream =
            upstream_for(&plan->upstreams, exchange->request.is_tunnel, host, port);
        exchange->lookup = lookup_start(host, on_host_found, exchange);
    }
}

/* ---- A new client ---- */

static void on_request_head(struct relay *relay, const char *data, size_t size)
{
    struct exchange *exchange = exchange_of(relay);
    size_t head_size = gather_head(&exchange->from_client, data, size);
    if (head_size == 0) {
        if (exchange->from_client.size > HTTP_MAX_HEAD)
            answer(exchange, 431, "the request's head is over 64 KiB");
        return;
    }
    timer_stop(&relay->timer);
    relay->client.received = NULL;
    const char *fault =
        http_parse_request(exchange->from_client.data, head_size, &exchange->request);
    buffer_drop_front(&exchange->from_client, head_size);
    if (fault)
        answer(exchange, 400, fault);
    else if (!route_to_member(exchange))
        route_by_rules(exchange);
}

static void on_head_late(void *owner)
{
    answer(owner, 408, "no request came");
    relay_settle(owner);
}

static void on_closing(struct relay *relay)
{
    struct exchange *exchange = exchange_of(relay);
    if (exchange->lookup)
        lookup_abandon(exchange->lookup);
    http_request_free(&exchange->request);
    buffer_free(&exchange->from_client);
    buffer_free(&exchange->from_server);
}

static struct relay *new_exchange(int socket)
{
    struct exchange *exchange = xcalloc(1, sizeof(*exchange));
    struct relay *relay = &exchange->relay;
    relay->closing = on_closing;
    relay->client.received = on_request_head;
    if (relay_start(relay, socket))
        timer_start(&relay->timer, HEAD_SECONDS, on_head_late, exchange);
    else
        answer(exchange, 503, "too many connections");
    return relay;
}

void proxy_start(int socket)
{
    static struct listener listener;
    listener_start(&listener, socket, new_exchange);
}
