/* Under an allow-list, clients send every request to the proxy, since no_proxy cannot name members
 * that join later. The proxy lives outside, so it asks the supervisor for each connection to a
 * member. That gives it no more than a command inside could have by itself. */
#include "netns/companion.h"
#include "netns/private.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

struct dial {
    char host[MAX_MEMBER_NAME + 1];
    uint16_t port;
};

/* The answer is an errno, or 0 with a socket. */
int private_dial(int channel, const char *host, uint16_t port)
{
    struct dial dial;
    memset(&dial, 0, sizeof(dial));
    dial.port = port;
    int code = ENOENT;
    int fds[MAX_PASSED_FDS];
    size_t count = 0;
    if (snprintf(dial.host, sizeof(dial.host), "%s", host) < (int)sizeof(dial.host) &&
        (send_with_fds(channel, &dial, sizeof(dial), NULL, 0) < 0 ||
         receive_with_fds(channel, &code, sizeof(code), fds, &count) <= 0))
        code = EPIPE;
    errno = code ? code : EMFILE;
    return count == 1 ? fds[0] : -1;
}

static unsigned find_seat(const struct member *member, const char *host)
{
    AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
    if (!member->seat || roster_read(member->roster, member->seat, roster) < 0)
        return 0;
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) != 1)
        return roster_find(roster, host);
    unsigned number = ntohl(address.s_addr) - PRIVATE_SUBNET;
    return number < SEATS && roster->holders[number] ? number : 0;
}

static int connect_to(const struct member *member, const struct dial *dial)
{
    unsigned seat = find_seat(member, dial->host);
    errno = ENOENT;
    if (!seat)
        return -1;
    struct sockaddr_in address = {AF_INET, htons(dial->port), seat_address(seat)};
    AUTO_CLOSE int socket =
        namespace_socket(member->namespace, AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (socket < 0 ||
        (connect(socket, (struct sockaddr *)&address, sizeof(address)) < 0 && errno != EINPROGRESS))
        return -1;
    return take_fd(&socket);
}

int private_answer_dial(int channel, const struct member *member)
{
    struct dial dial;
    ssize_t size = recv(channel, &dial, sizeof(dial), MSG_DONTWAIT);
    if (size != (ssize_t)sizeof(dial))
        return size < 0 && errno == EAGAIN ? 0 : -1;
    dial.host[MAX_MEMBER_NAME] = '\0';
    AUTO_CLOSE int socket = connect_to(member, &dial);
    int code = socket < 0 ? errno : 0;
    return send_with_fds(channel, &code, sizeof(code), &socket, socket < 0 ? 0 : 1) < 0 ? -1 : 0;
}
