/* Looks names up for the proxy: in the host's /etc/hosts, then with c-ares. The host's files are
 * read once, before the lockdown. Runs in hutch-net. */
#include "netns/helper/net.h"

#include <ares.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_HOSTS_FILE (32 * MIB)
#define BLANKS " \t\r"

struct lookup {
    void (*done)(void *owner, const struct addresses *found, const char *failure);
    void *owner;
    struct addresses found;
    const char *failure;
    struct timer delivery;
};

static ares_channel channel;
static struct buffer hosts_file = {.limit = MAX_HOSTS_FILE};
static struct endpoints servers;
static struct watch watches[MAX_SOCKETS]; /* by descriptor */
static struct timer retry;

/* ---- c-ares on the event loop ---- */

static void on_retry_due(void *owner);

static void plan_retry(void)
{
    struct timeval left;
    if (ares_timeout(channel, NULL, &left))
        timer_start(&retry, (double)left.tv_sec + (double)left.tv_usec / 1e6, on_retry_due, NULL);
}

static void on_retry_due(void *owner)
{
    (void)owner;
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    plan_retry();
}

static void on_socket_ready(void *owner, uint32_t events)
{
    int fd = ((const struct watch *)owner)->fd;
    ares_process_fd(channel, events & ~(uint32_t)EPOLLOUT ? fd : ARES_SOCKET_BAD,
                    events & EPOLLOUT ? fd : ARES_SOCKET_BAD);
    plan_retry();
}

static void on_socket_state(void *data, ares_socket_t fd, int readable, int writable)
{
    (void)data;
    struct watch *watch = &watches[fd];
    if (!watch_is_open(watch))
        watch_start(watch, fd, 0, on_socket_ready, watch);
    watch_set(watch, (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0));
}

/* When a name server is down, the kernel hands the error for one query to the send of the next, and
 * c-ares would leave the first to time out. Sending again earns an error that it reads. That is all
 * that these five change. */
static ares_ssize_t send_query(ares_socket_t fd, const struct iovec *parts, int count, void *data)
{
    (void)data;
    ssize_t sent = writev(fd, parts, count);
    return sent < 0 && errno == ECONNREFUSED ? writev(fd, parts, count) : sent;
}

static ares_socket_t open_socket(int domain, int type, int protocol, void *data)
{
    (void)data;
    return socket(domain, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
}

static int close_socket(ares_socket_t fd, void *data)
{
    (void)data;
    return close(fd);
}

static int connect_socket(ares_socket_t fd, const struct sockaddr *address, ares_socklen_t size,
                          void *data)
{
    (void)data;
    return connect(fd, address, size);
}

static ares_ssize_t receive_answer(ares_socket_t fd, void *answer, size_t room, int flags,
                                   struct sockaddr *from, ares_socklen_t *from_size, void *data)
{
    (void)data;
    return recvfrom(fd, answer, room, flags, from, from_size);
}

int resolver_start(struct error *error)
{
    if (read_file(AT_FDCWD, "/etc/hosts", &hosts_file) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read /etc/hosts");
    char dns_only[] = "b";
    struct ares_options options = {
        .timeout = 2000, .tries = 2, .lookups = dns_only, .sock_state_cb = on_socket_state};
    struct ares_addr_node *list = NULL;
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                       ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS)
        status = ares_get_servers(channel, &list);
    if (status != ARES_SUCCESS)
        return fail(error, "cannot read /etc/resolv.conf: %s", ares_strerror(status));
    for (const struct ares_addr_node *node = list; node && servers.count < MAX_ADDRESSES;
         node = node->next) {
        struct in6_addr address = address_from(node->family, &node->addr);
        servers.items[servers.count++] = endpoint_of(&address, DNS_PORT);
    }
    ares_free_data(list);
    static const struct ares_socket_functions functions = {
        open_socket, close_socket, connect_socket, receive_answer, send_query};
    ares_set_socket_functions(channel, &functions, NULL);
    return 0;
}

const struct endpoints *resolver_servers(void)
{
    return &servers;
}

/* ---- Lookups ---- */

static void add_address(struct addresses *list, struct in6_addr address)
{
    if (list->count < MAX_ADDRESSES)
        list->items[list->count++] = address;
}

static void search_hosts_line(char *line, const char *name, struct addresses *found)
{
    struct in6_addr address;
    const char *first = strtok_r(line, BLANKS, &line);
    for (const char *word; first && (word = strtok_r(NULL, BLANKS, &line));)
        if (strcasecmp(word, name) == 0 && address_parse(first, &address))
            add_address(found, address);
}

static void search_hosts_file(const char *name, struct addresses *found)
{
    const char *text = buffer_text(&hosts_file);
    for (const char *hit; (hit = strcasestr(text, name)); text = strchrnul(hit, '\n')) {
        const char *line_end = memrchr(text, '\n', (size_t)(hit - text));
        const char *start = line_end ? line_end + 1 : text;
        AUTO_FREE char *line = xstrndup(start, strcspn(start, "#\n"));
        search_hosts_line(line, name, found);
    }
}

static void deliver(void *owner)
{
    AUTO_FREE struct lookup *lookup = owner;
    if (lookup->done)
        lookup->done(lookup->owner, &lookup->found, lookup->failure);
}

static void on_answer(void *argument, int status, int timeouts, struct ares_addrinfo *answer)
{
    (void)timeouts;
    struct lookup *lookup = argument;
    /* IPv4 comes first, since a broken IPv6 route is the commoner fault. Neither crowds the other
     * out. */
    for (int pass = 0; answer && pass < 2; pass++) {
        for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next) {
            union endpoint endpoint;
            memcpy(&endpoint, node->ai_addr, node->ai_addrlen);
            if (pass == 0 && node->ai_family == AF_INET && lookup->found.count < MAX_ADDRESSES / 2)
                add_address(&lookup->found, address_from(AF_INET, &endpoint.v4.sin_addr));
            if (pass == 1 && node->ai_family == AF_INET6)
                add_address(&lookup->found, endpoint.v6.sin6_addr);
        }
    }
    if (answer)
        ares_freeaddrinfo(answer);
    lookup->failure = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    timer_start(&lookup->delivery, 0, deliver, lookup);
}

struct lookup *lookup_start(const char *host,
                            void (*done)(void *owner, const struct addresses *found,
                                         const char *failure),
                            void *owner)
{
    struct lookup *lookup = xcalloc(1, sizeof(*lookup));
    *lookup = (struct lookup){.done = done, .owner = owner};
    struct in6_addr address;
    if (address_parse(host, &address)) {
        add_address(&lookup->found, address);
    } else if (strcmp(host, "localhost") == 0 || is_subdomain(host, "localhost")) {
        add_address(&lookup->found, address_from(AF_INET, (uint8_t[]){127, 0, 0, 1}));
        add_address(&lookup->found, in6addr_loopback);
    } else {
        search_hosts_file(host, &lookup->found);
    }
    if (lookup->found.count > 0) {
        timer_start(&lookup->delivery, 0, deliver, lookup);
    } else {
        struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};
        ares_getaddrinfo(channel, host, NULL, &hints, on_answer, lookup);
        plan_retry();
    }
    return lookup;
}

void lookup_abandon(struct lookup *lookup)
{
    lookup->done = NULL;
}
