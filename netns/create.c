/* Makes a sandbox's network namespace. That is the slowest step of a start, so the supervisor takes
 * it while init is busy with the mounts. */
#include "netns/companion.h"
#include "netns/route.h"

#include <errno.h>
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
    alignas(struct nlmsghdr) char message[ROUTE_MESSAGE_SIZE];
    struct nlmsghdr *header = route_message(message, RTM_NEWLINK, 0);
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof(*link));
    *link =
        (struct ifinfomsg){.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    return route_request(control, header);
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
    int namespace;
    int (*function)(void *argument);
    void *argument;
};

static int call_inside(void *argument)
{
    const struct call *call = argument;
    bool failed = namespace_enter(call->namespace) < 0 || call->function(call->argument) < 0;
    return failed ? errno : 0;
}

int netns_call(int socket, int (*function)(void *argument), void *argument)
{
    AUTO_CLOSE int namespace = ioctl(socket, SIOCGSKNS);
    if (namespace < 0)
        return -1;
    struct call call = {namespace, function, argument};
    pid_t pid = spawn_sharing_memory(call_inside, &call, CLONE_FILES, NULL);
    errno = pid < 0 ? errno : wait_for_child(pid);
    return errno ? -1 : 0;
}
