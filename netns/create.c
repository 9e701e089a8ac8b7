/* Makes a sandbox's network namespace. That is the slowest step of a start, so the supervisor takes
 * it while init is busy with the mounts. */
#include "netns/netns.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <stdalign.h>
#include <sys/ioctl.h>

/* The kernel gives loopback this index in every namespace. */
#define LOOPBACK_INDEX 1

struct creation {
    int owner;
    int socket;
};

/* In a child that shares our memory and descriptors, since a user namespace cannot be left. */
static int create_inside(void *argument)
{
    struct creation *creation = argument;
    if (setns(creation->owner, CLONE_NEWUSER) == 0 && unshare(CLONE_NEWNET) == 0)
        creation->socket = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    return creation->socket < 0 ? errno : 0;
}

static int raise_loopback(int control)
{
    alignas(struct nlmsghdr) char message[512];
    struct nlmsghdr *header = mnl_nlmsg_put_header(message);
    header->nlmsg_type = RTM_NEWLINK;
    header->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK;
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    if (send(control, header, header->nlmsg_len, 0) < 0)
        return -1;
    ssize_t size = recv(control, message, sizeof(message), 0);
    return size < 0 || mnl_cb_run(message, (size_t)size, 0, 0, NULL, NULL) < 0 ? -1 : 0;
}

int netns_create(int owner, struct error *error)
{
    struct creation creation = {owner, -1};
    pid_t pid = spawn_sharing_memory(create_inside, &creation, CLONE_FILES, NULL);
    int code = pid < 0 ? errno : wait_for_child(pid);
    AUTO_CLOSE int control = creation.socket;
    errno = code;
    if (control < 0)
        return fail_errno(error, "cannot make a network namespace");
    if (raise_loopback(control) < 0)
        return fail_errno(error, "cannot bring up the loopback interface");
    return take_fd(&control);
}

struct call {
    int users, network;
    int (*function)(void *argument);
    void *argument;
};

static int call_inside(void *argument)
{
    const struct call *call = argument;
    bool failed = setns(call->users, CLONE_NEWUSER) < 0 || setns(call->network, CLONE_NEWNET) < 0 ||
                  call->function(call->argument) < 0;
    return failed ? errno : 0;
}

int netns_call(int socket, int (*function)(void *argument), void *argument)
{
    AUTO_CLOSE int network = ioctl(socket, SIOCGSKNS);
    AUTO_CLOSE int users = network < 0 ? -1 : ioctl(network, NS_GET_USERNS);
    if (users < 0)
        return -1;
    struct call call = {users, network, function, argument};
    pid_t pid = spawn_sharing_memory(call_inside, &call, CLONE_FILES, NULL);
    errno = pid < 0 ? errno : wait_for_child(pid);
    return errno ? -1 : 0;
}
