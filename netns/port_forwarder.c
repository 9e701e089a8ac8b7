/* Starts, feeds and stops hutch-ports. Runs in the supervisor. */
#include "netns/port_wire.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

struct port_traffic forwarder_traffic(const struct forwarder *forwarder)
{
    struct port_traffic now = {0};
    if (!watch_is_open(&forwarder->channel) || pread(forwarder->counters, &now, sizeof(now), 0) < 0)
        return forwarder->earlier;
    return (struct port_traffic){forwarder->earlier.bytes_in + now.bytes_in,
                                 forwarder->earlier.bytes_out + now.bytes_out};
}

static void end_helper(struct forwarder *forwarder)
{
    kill_child(forwarder->pid);
    forwarder->earlier = forwarder_traffic(forwarder);
    watch_close(&forwarder->channel);
    close_fd(&forwarder->counters);
}

static void on_message(void *owner, uint32_t events)
{
    (void)events;
    struct forwarder *forwarder = owner;
    char byte;
    ssize_t size = recv(forwarder->channel.fd, &byte, 1, MSG_DONTWAIT);
    if (size > 0) {
        forwarder->on_full(forwarder->owner);
    } else if (size == 0 || errno != EAGAIN) {
        end_helper(forwarder);
        forwarder->on_died(forwarder->owner);
    }
}

int forwarder_start(struct forwarder *forwarder, int namespace, struct error *error)
{
    AUTO_CLOSE int counters = memfd_create("ports", MFD_CLOEXEC);
    int ends[2];
    if (counters < 0 || ftruncate(counters, sizeof(struct port_traffic)) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make the channel to hutch-ports");
    AUTO_CLOSE int channel = ends[0];
    int fds[] = {ends[1], namespace, counters};
    forwarder->pid = companion_spawn(PORTS_HELPER, NULL, fds, COUNT(fds), error);
    close_fd(&ends[1]);
    if (forwarder->pid < 0)
        return -1;
    /* A helper that has been stopped must not hold up the supervisor for long. */
    setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 5},
               sizeof(struct timeval));
    forwarder->counters = take_fd(&counters);
    watch_start(&forwarder->channel, take_fd(&channel), EPOLLIN, on_message, forwarder);
    if (companion_await(forwarder->channel.fd, PORTS_HELPER, error) == 0)
        return 0;
    end_helper(forwarder);
    return -1;
}

int forwarder_add(struct forwarder *forwarder, const struct port *port, struct error *error)
{
    uint16_t inner_port = port->rule.inner_port;
    return send_with_fds(forwarder->channel.fd, &inner_port, sizeof(inner_port), &port->listener,
                         1) < 0
               ? fail_errno(error, "cannot reach hutch-ports")
               : 0;
}

void forwarder_stop(struct forwarder *forwarder)
{
    if (!watch_is_open(&forwarder->channel))
        return;
    shutdown(forwarder->channel.fd, SHUT_WR);
    poll(&(struct pollfd){forwarder->channel.fd, POLLRDHUP}, 1, (PORTS_LINGER_SECONDS + 1) * 1000);
    end_helper(forwarder);
}
