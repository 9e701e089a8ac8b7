/* Opens a published port on the host. Runs in the supervisor, so that a port that cannot be had is
 * known before the sandbox starts, and hutch-ports needs no way to the host's network. */
#include "netns/port_wire.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>

static int turn_on(int socket, int level, int option)
{
    return setsockopt(socket, level, option, &(int){1}, sizeof(int));
}

int pass_bytes_as_they_come(int socket, bool is_loopback)
{
    /* Only for speed: the host's default may pace, as BBR does. Anyone may use Reno. */
    if (is_loopback)
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
    return turn_on(socket, IPPROTO_TCP, TCP_NODELAY) < 0
               ? -1
               : turn_on(socket, SOL_SOCKET, SO_OOBINLINE);
}

static int listen_at(struct port *port, uint16_t number)
{
    const char *text = port->rule.address;
    struct in6_addr own;
    address_parse(text, &own);
    union endpoint address = endpoint_of(&own, number);
    int family = address.any.sa_family;
    socklen_t size = sizeof(address);
    bool is_loopback = starts_with(text, "127.") || strcmp(text, "::1") == 0;

    /* Accepted sockets inherit the options. Keep-alives free the place of a lost client. */
    AUTO_CLOSE int listener = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || turn_on(listener, SOL_SOCKET, SO_REUSEADDR) < 0 ||
        turn_on(listener, SOL_SOCKET, SO_KEEPALIVE) < 0 ||
        pass_bytes_as_they_come(listener, is_loopback) < 0 ||
        (family == AF_INET6 && turn_on(listener, IPPROTO_IPV6, IPV6_V6ONLY) < 0) ||
        bind(listener, &address.any, size) < 0 || listen(listener, SOMAXCONN) < 0 ||
        getsockname(listener, &address.any, &size) < 0)
        return -1;
    port->host_port = ntohs(*port_of(&address));
    port->listener = take_fd(&listener);
    return 0;
}

int port_open(struct port *port, struct error *error)
{
    const struct port_rule *rule = &port->rule;
    if (listen_at(port, port->host_port) == 0 || (rule->host_port == 0 && listen_at(port, 0) == 0))
        return 0;
    struct port_text endpoint = port_endpoint(rule->address, rule->host_port);
    if (errno == EADDRINUSE)
        return fail_as(error, "port_in_use",
                       "the host's port %s is in use; choose another, or let hutch pick one with "
                       "0:%u",
                       endpoint.text, rule->inner_port);
    error_set_errno(error, "cannot publish on the host's port %s", endpoint.text);
    if (error->code == EACCES)
        return fail_hint(error, "low ports need privilege on the host: choose one from 1024 up");
    if (error->code == EADDRNOTAVAIL || error->code == EAFNOSUPPORT)
        return fail_hint(error, "the host has no such address: use one that `ip address` lists");
    return -1;
}

void port_close(struct port *port)
{
    /* Unlike a close, this acts at once on the helper's copy too. */
    if (port->listener >= 0)
        shutdown(port->listener, SHUT_RDWR);
    close_fd(&port->listener);
}
