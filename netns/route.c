/* Talks to the kernel about links and routes. Runs in the supervisor and in hutch-net. */
#include "netns/route.h"

#include <errno.h>
#include <stdalign.h>

struct nlmsghdr *route_message(char message[ROUTE_MESSAGE_SIZE], uint16_t type, uint16_t flags)
{
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    return header;
}

void route_put_address(struct nlmsghdr *header, uint16_t attribute, const struct in6_addr *address)
{
    if (is_ipv4(address))
        mnl_attr_put_u32(header, attribute, address->s6_addr32[3]);
    else
        mnl_attr_put(header, attribute, sizeof(*address), address);
}

/* The answer takes the place of the request. */
static ssize_t exchange(int socket, struct nlmsghdr *header)
{
    return send(socket, header, header->nlmsg_len, 0) < 0
               ? -1
               : recv(socket, header, ROUTE_MESSAGE_SIZE, 0);
}

int route_request(int socket, struct nlmsghdr *header)
{
    header->nlmsg_flags |= NLM_F_ACK;
    ssize_t size = exchange(socket, header);
    return size < 0 || mnl_cb_run(header, (size_t)size, 0, 0, NULL, NULL) < 0 ? -1 : 0;
}

bool route_is_local(int socket, const struct in6_addr *address)
{
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_GETROUTE, 0);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof(*route));
    route->rtm_family = is_ipv4(address) ? AF_INET : AF_INET6;
    route->rtm_dst_len = is_ipv4(address) ? 32 : 128;
    route_put_address(header, RTA_DST, address);
    if (exchange(socket, header) < (ssize_t)NLMSG_LENGTH(sizeof(*route)))
        return true;
    if (header->nlmsg_type != NLMSG_ERROR)
        return route->rtm_type != RTN_UNICAST;
    /* Each of these means that there is no way there, or no IPv6. */
    int code = -((const struct nlmsgerr *)mnl_nlmsg_get_payload(header))->error;
    return code != ENETUNREACH && code != EHOSTUNREACH && code != EACCES && code != EINVAL &&
           code != EOPNOTSUPP;
}
