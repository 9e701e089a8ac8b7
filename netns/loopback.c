/* Readies a new network namespace. Runs in the sandbox's first process, as root of that. */
#include "netns/netns.h"

#include <fcntl.h>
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

int netns_raise_loopback(struct error *error)
{
    alignas(struct nlmsghdr) char message[512];
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = RTM_NEWLINK;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};

    __attribute__((cleanup(close_netlink))) struct mnl_socket *netlink =
        mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    ssize_t size = -1;
    if (netlink && mnl_socket_sendto(netlink, header, header->nlmsg_len) >= 0)
        size = mnl_socket_recvfrom(netlink, message, sizeof(message));
    if (size < 0 || mnl_cb_run(message, (size_t)size, 0, 0, NULL, NULL) < 0)
        return fail_errno(error, "cannot bring up the loopback interface");
    return 0;
}

int netns_allow_users(gid_t last_group, struct error *error)
{
    if (write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ping_group_range", "0 %u", last_group) < 0 ||
        write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
        return fail_errno(error, "cannot write to /proc/sys/net/ipv4");
    return 0;
}
