/* Readies a new network namespace. Runs in init, before any command does. */
#include "netns/netns.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>

int netns_open_control(struct error *error)
{
    int control = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    return control < 0 ? fail_errno(error, "cannot open a netlink socket") : control;
}

int netns_allow_users(gid_t last_group, struct error *error)
{
    if (write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ping_group_range", "0 %u", last_group) < 0 ||
        write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
        return fail_errno(error, "cannot write to /proc/sys/net/ipv4");
    return 0;
}
