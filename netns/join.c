/* Enters the sandbox's network namespace. Runs in init, before any command exists. */
#include "netns/netns.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>

int netns_join(int socket, gid_t last_group, struct error *error)
{
    AUTO_CLOSE int namespace = ioctl(socket, SIOCGSKNS);
    if (namespace < 0 || setns(namespace, CLONE_NEWNET) < 0)
        return fail_errno(error, "cannot enter the sandbox's network namespace");
    if (write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ping_group_range", "0 %u", last_group) < 0 ||
        write_line_file(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0") < 0)
        return fail_errno(error, "cannot write to /proc/sys/net/ipv4");
    return 0;
}
