/* hutch-private: plugs one sandbox into a private network, and ends. Runs as the caller, before the
 * sandbox has any command, and hears only from the kernel. */
#include "netns/companion.h"
#include "netns/private.h"
#include "netns/private_filter.h"

#include <fcntl.h>
#include <linux/if.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <netlink/route/addr.h>
#include <netlink/route/classifier.h>
#include <netlink/route/link.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/qdisc.h>
#include <unistd.h>

enum {
    REPORT = COMPANION_FIRST_FD,
    HUB,
    SANDBOX
};

#define BRIDGE "bridge"
/* The kernel may take a second to notice the carrier of a veth whose two ends have one index. */
#define FIRST_PORT_INDEX 1000
#define CARRIER_SECONDS 10

static void put_link(struct rtnl_link **link)
{
    rtnl_link_put(*link);
}
#define AUTO_LINK __attribute__((cleanup(put_link)))

/* Takes a result of libnl. `option` is what a kernel needs for this step, or NULL. */
static int check(int result, const char *step, const char *option, struct error *error)
{
    if (result >= 0)
        return 0;
    error_set(error, "failed", 0, "cannot %s: %s", step, nl_geterror(result));
    if (option && (result == -NLE_OPNOTSUPP || result == -NLE_OBJ_NOTFOUND))
        error_add_hint(error, "the kernel needs the module %s: load it with modprobe", option);
    return -1;
}

static struct nl_sock *open_netlink(int namespace, struct error *error)
{
    AUTO_CLOSE int fd = namespace_socket(namespace, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    struct sockaddr_nl any = {.nl_family = AF_NETLINK};
    if (fd < 0 || bind(fd, (struct sockaddr *)&any, sizeof(any)) < 0) {
        error_set_errno(error, "cannot open a netlink socket");
        return NULL;
    }
    struct nl_sock *socket = nl_socket_alloc();
    int result = socket ? nl_socket_set_fd(socket, NETLINK_ROUTE, take_fd(&fd)) : -NLE_NOMEM;
    return check(result, "use a netlink socket", NULL, error) < 0 ? NULL : socket;
}

/* Returns its index. */
static int find_link(struct nl_sock *socket, const char *name)
{
    AUTO_LINK struct rtnl_link *link = NULL;
    int result = rtnl_link_get_kernel(socket, 0, name, &link);
    return result < 0 ? result : rtnl_link_get_ifindex(link);
}

static int make_bridge(struct nl_sock *hub)
{
    int index = find_link(hub, BRIDGE);
    if (index > 0)
        return index;
    AUTO_LINK struct rtnl_link *bridge = rtnl_link_alloc();
    rtnl_link_set_name(bridge, BRIDGE);
    rtnl_link_set_type(bridge, "bridge");
    rtnl_link_set_flags(bridge, IFF_UP);
    int result = rtnl_link_add(hub, bridge, NLM_F_CREATE | NLM_F_EXCL);
    return result < 0 ? result : find_link(hub, BRIDGE);
}

/* The pair of the seat's last member lasts until the kernel has cleared that member's namespace. */
static void remove_old_pair(struct nl_sock *hub, int port)
{
    AUTO_LINK struct rtnl_link *old = rtnl_link_alloc();
    rtnl_link_set_ifindex(old, port);
    rtnl_link_delete(hub, old);
}

/* Both ends are down. */
static int make_pair(struct nl_sock *hub, int port, int bridge, unsigned seat)
{
    struct ether_addr hardware = seat_hardware_address(seat);
    struct nl_addr *address = nl_addr_build(AF_LLC, &hardware, sizeof(hardware));
    struct rtnl_link *outer = rtnl_link_veth_alloc();
    struct rtnl_link *inner = rtnl_link_veth_get_peer(outer);
    rtnl_link_set_ifindex(outer, port);
    rtnl_link_set_master(outer, bridge);
    rtnl_link_set_name(inner, PRIVATE_LINK);
    rtnl_link_set_addr(inner, address);
    rtnl_link_set_ns_fd(inner, SANDBOX);
    int result = rtnl_link_add(hub, outer, NLM_F_CREATE | NLM_F_EXCL);
    nl_addr_put(address);
    rtnl_link_put(inner);
    rtnl_link_put(outer);
    return result;
}

static int add_hooks(struct nl_sock *hub, int port)
{
    struct rtnl_qdisc *hooks = rtnl_qdisc_alloc();
    rtnl_tc_set_ifindex(TC_CAST(hooks), port);
    rtnl_tc_set_parent(TC_CAST(hooks), TC_H_CLSACT);
    rtnl_tc_set_kind(TC_CAST(hooks), "clsact");
    int result = rtnl_qdisc_add(hub, hooks, NLM_F_CREATE | NLM_F_EXCL);
    rtnl_qdisc_put(hooks);
    return result;
}

static int add_filter(struct nl_sock *hub, int port, uint32_t hook, struct link_filter filter)
{
    struct rtnl_cls *classifier = rtnl_cls_alloc();
    rtnl_tc_set_ifindex(TC_CAST(classifier), port);
    rtnl_tc_set_parent(TC_CAST(classifier), TC_H_MAKE(TC_H_CLSACT, hook));
    rtnl_tc_set_kind(TC_CAST(classifier), "bpf");
    rtnl_cls_set_protocol(classifier, ETH_P_ALL);
    rtnl_cls_set_prio(classifier, 1);
    struct nl_msg *request;
    int result = rtnl_cls_build_add_request(classifier, NLM_F_CREATE | NLM_F_EXCL, &request);
    rtnl_cls_put(classifier);
    if (result < 0)
        return result;

    /* libnl does not know this classifier's options. */
    struct nlattr *options = nla_nest_start(request, TCA_OPTIONS);
    if (!options || nla_put_u16(request, TCA_BPF_OPS_LEN, (uint16_t)filter.length) < 0 ||
        nla_put(request, TCA_BPF_OPS, (int)(filter.length * sizeof(*filter.code)), filter.code) <
            0 ||
        nla_put_u32(request, TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT) < 0 ||
        nla_nest_end(request, options) < 0) {
        nlmsg_free(request);
        return -NLE_MSGSIZE;
    }
    return nl_send_sync(hub, request);
}

static int add_address(struct nl_sock *sandbox, int link, unsigned seat)
{
    struct in_addr own = seat_address(seat);
    struct nl_addr *local = nl_addr_build(AF_INET, &own, sizeof(own));
    nl_addr_set_prefixlen(local, PRIVATE_PREFIX);
    struct rtnl_addr *address = rtnl_addr_alloc();
    rtnl_addr_set_ifindex(address, link);
    rtnl_addr_set_local(address, local);
    int result = rtnl_addr_add(sandbox, address, 0);
    rtnl_addr_put(address);
    nl_addr_put(local);
    return result;
}

static int raise_link(struct nl_sock *socket, int index)
{
    AUTO_LINK struct rtnl_link *link = rtnl_link_alloc();
    rtnl_link_set_ifindex(link, index);
    rtnl_link_set_flags(link, IFF_UP);
    return rtnl_link_add(socket, link, 0);
}

/* Until the kernel has noticed the carrier, a link drops what is sent. */
static int await_carrier(struct nl_sock *socket, int index)
{
    for (double deadline = monotonic_seconds() + CARRIER_SECONDS; monotonic_seconds() < deadline;
         sleep_seconds(0.0002)) {
        AUTO_LINK struct rtnl_link *link = NULL;
        int result = rtnl_link_get_kernel(socket, index, NULL, &link);
        if (result < 0 || rtnl_link_get_operstate(link) == IF_OPER_UP)
            return result;
    }
    return -NLE_AGAIN;
}

static int plug_in(unsigned seat, struct error *error)
{
    struct nl_sock *hub = open_netlink(HUB, error);
    struct nl_sock *sandbox = hub ? open_netlink(SANDBOX, error) : NULL;
    if (!sandbox)
        return -1;
    int bridge = make_bridge(hub);
    int port = FIRST_PORT_INDEX + (int)seat;
    remove_old_pair(hub, port);
    if (check(bridge, "make a bridge", "bridge", error) < 0 ||
        check(make_pair(hub, port, bridge, seat), "make a veth pair", "veth", error) < 0)
        return -1;

    /* The filters come before the link is up. */
    if (check(add_hooks(hub, port), "filter a link", "sch_ingress", error) < 0 ||
        check(add_filter(hub, port, TC_H_MIN_INGRESS, filter_from_member(seat)), "filter a link",
              "cls_bpf", error) < 0 ||
        check(add_filter(hub, port, TC_H_MIN_EGRESS, filter_to_member(seat)), "filter a link",
              "cls_bpf", error) < 0)
        return -1;

    int link = find_link(sandbox, PRIVATE_LINK);
    if (check(link, "find " PRIVATE_LINK, NULL, error) < 0 ||
        check(add_address(sandbox, link, seat), "set an address", NULL, error) < 0 ||
        check(raise_link(sandbox, link), "bring up " PRIVATE_LINK, NULL, error) < 0 ||
        check(raise_link(hub, port), "bring up the bridge's port", NULL, error) < 0 ||
        check(await_carrier(hub, port), "start the bridge's port", NULL, error) < 0)
        return -1;
    return check(await_carrier(sandbox, link), "start " PRIVATE_LINK, NULL, error);
}

int main(int argc, char **argv)
{
    uint64_t seat;
    if (argc != 2 || !parse_unsigned(argv[1], &seat) || seat >= SEATS ||
        fcntl(SANDBOX, F_GETFD) < 0) {
        notice("hutch-private is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    struct error error = {0};
    plug_in((unsigned)seat, &error);
    _exit(write_all(REPORT, &error, sizeof(error)) < 0 ? EXIT_HUTCH_ERROR : 0);
}
