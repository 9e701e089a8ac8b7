/* Opens, in a sandbox's network namespace, the descriptors through which hutch-net serves it. Runs
 * in the supervisor, which as the owner of the sandbox's user namespace may configure that. */
#include "netns/helper.h"
#include "netns/route.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <stdalign.h>
#include <sys/ioctl.h>

struct opening {
    bool with_proxy;
    int *fds;
    int tun_error;
};

static int listen_at(const char *address_text, uint16_t port, int type)
{
    struct in6_addr address;
    address_parse(address_text, &address);
    union endpoint endpoint = endpoint_of(&address, port);
    AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &endpoint.any, sizeof(endpoint)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return -1;
    return take_fd(&fd);
}

/* A tun descriptor, like a socket, belongs to the namespace that it was opened in. */
static int open_inside(void *argument)
{
    struct opening *opening = argument;
    int *fds = opening->fds;
    fds[HELPER_LINK] = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    opening->tun_error = fds[HELPER_LINK] < 0 ? errno : 0;
    fds[HELPER_DNS_UDP] = listen_at(DNS_ADDRESS, DNS_PORT, SOCK_DGRAM);
    if (fds[HELPER_DNS_UDP] < 0)
        return -1;
    fds[HELPER_DNS_TCP] = listen_at(DNS_ADDRESS, DNS_PORT, SOCK_STREAM);
    if (fds[HELPER_DNS_TCP] < 0)
        return -1;
    if (opening->with_proxy)
        fds[HELPER_PROXY] = listen_at("127.0.0.1", PROXY_PORT, SOCK_STREAM);
    return opening->with_proxy && fds[HELPER_PROXY] < 0 ? -1 : 0;
}

/* With no link-local address, the kernel sends nothing of its own accord. */
static void quieten_link(int control, int index)
{
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_NEWLINK, 0);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link = (struct ifinfomsg){.ifi_index = index, .ifi_change = IFF_MULTICAST};
    struct nlattr *families = mnl_attr_nest_start(header, IFLA_AF_SPEC);
    struct nlattr *ipv6 = mnl_attr_nest_start(header, AF_INET6);
    mnl_attr_put_u8(header, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(header, ipv6);
    mnl_attr_nest_end(header, families);
    route_request(control, header);
}

static int raise_link(int control, int index)
{
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_NEWLINK, 0);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link = (struct ifinfomsg){.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    mnl_attr_put_u32(header, IFLA_MTU, LINK_MTU);
    return route_request(control, header);
}

static int add_address(int control, int index, const struct link_addresses *link)
{
    bool is_v4 = is_ipv4(&link->sandbox);
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_NEWADDR, NLM_F_CREATE);
    struct ifaddrmsg *address = mnl_nlmsg_put_extra_header(header, sizeof(*address));
    *address = (struct ifaddrmsg){
        .ifa_family = is_v4 ? AF_INET : AF_INET6,
        .ifa_prefixlen = (uint8_t)(link->subnet.prefix - (is_v4 ? IPV4_PREFIX_BASE : 0)),
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = (uint32_t)index};
    route_put_address(header, IFA_LOCAL, &link->sandbox);
    return route_request(control, header);
}

static int add_default_route(int control, int index, const struct link_addresses *link)
{
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_NEWROUTE, NLM_F_CREATE);
    struct rtmsg *route = mnl_nlmsg_put_extra_header(header, sizeof(*route));
    *route = (struct rtmsg){.rtm_family = is_ipv4(&link->gateway) ? AF_INET : AF_INET6,
                            .rtm_table = RT_TABLE_MAIN,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_type = RTN_UNICAST};
    mnl_attr_put_u32(header, RTA_OIF, (uint32_t)index);
    route_put_address(header, RTA_GATEWAY, &link->gateway);
    /* The link ends at hutch-net, and the host's own connection finds the real path's pace. An
     * algorithm that paces, such as BBR, would only leave it idle. Reno is in every kernel. */
    struct nlattr *metrics = mnl_attr_nest_start(header, RTA_METRICS);
    mnl_attr_put_strz(header, RTAX_CC_ALGO, "reno");
    /* One segment fills the window, so a delayed acknowledgement would hold up the next. */
    mnl_attr_put_u32(header, RTAX_QUICKACK, 1);
    mnl_attr_nest_end(header, metrics);
    return route_request(control, header);
}

static int set_up_link(int control, int tun)
{
    /* The kernel takes milliseconds to remove a link. A persistent one goes with its namespace,
     * which nobody waits for. */
    struct ifreq request = {.ifr_name = LINK_NAME, .ifr_flags = IFF_TUN | IFF_NO_PI};
    if (ioctl(tun, TUNSETIFF, &request) < 0 || ioctl(tun, TUNSETPERSIST, 1) < 0 ||
        ioctl(control, SIOCGIFINDEX, &request) < 0)
        return -1;
    int index = request.ifr_ifindex;
    quieten_link(control, index);
    if (raise_link(control, index) < 0 || add_address(control, index, &link_ipv4) < 0 ||
        add_default_route(control, index, &link_ipv4) < 0)
        return -1;
    /* A kernel with IPv6 left out, or turned off, has none to offer. */
    if (add_address(control, index, &link_ipv6) < 0)
        return errno == EOPNOTSUPP || errno == EACCES ? 0 : -1;
    return add_default_route(control, index, &link_ipv6);
}

int link_open_all(int socket, bool with_proxy, int fds[HELPER_FD_COUNT], int *tun_error,
                  struct error *error)
{
    struct opening opening = {with_proxy, fds, 0};
    if (netns_call(socket, open_inside, &opening) < 0)
        return fail_errno(error, "cannot listen in the sandbox's network namespace");
    *tun_error = opening.tun_error;
    if (fds[HELPER_LINK] >= 0 && set_up_link(socket, fds[HELPER_LINK]) < 0) {
        *tun_error = errno;
        link_remove(&fds[HELPER_LINK]);
    }
    return 0;
}

void link_remove(int *link)
{
    ioctl(*link, TUNSETPERSIST, 0);
    close_fd(link);
}
