/* Configures a sandbox's network links. Runs in the supervisor, which owns the sandbox's user
 * namespace and so has every right in its network namespace. */
#include "netns/netns.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdalign.h>

/* The kernel gives loopback this index in every namespace. */
#define LOOPBACK_INDEX 1

static void close_netlink(struct mnl_socket **netlink)
{
    if (*netlink)
        mnl_socket_close(*netlink);
}

int netns_raise_loopback(int control, struct error *error)
{
    alignas(struct nlmsghdr) char message[512];
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = RTM_NEWLINK;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};

    __attribute__((cleanup(close_netlink))) struct mnl_socket *netlink = mnl_socket_fdopen(control);
    if (!netlink)
        close_fd(&control);
    ssize_t size = -1;
    if (netlink && mnl_socket_sendto(netlink, header, header->nlmsg_len) >= 0)
        size = mnl_socket_recvfrom(netlink, message, sizeof(message));
    if (size < 0 || mnl_cb_run(message, (size_t)size, 0, 0, NULL, NULL) < 0)
        return fail_errno(error, "cannot bring up the loopback interface");
    return 0;
}
