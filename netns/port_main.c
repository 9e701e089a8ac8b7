/* hutch-ports: accepts the connections to a sandbox's published ports. It lives in the sandbox's
 * network namespace, but outside its processes and limits, with no capability and few system calls.
 * The only sockets of the host that it holds are the listeners that it is given, and their clients.
 */
#include "netns/lockdown.h"
#include "netns/port_wire.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FULL_REPORT_INTERVAL 60
#define RETRY_INTERVAL 0.1
#define OWN_FDS 16

struct listener {
    struct watch socket;
    uint16_t inner_port;
    LIST_ENTRY(listener) link;
};

static struct {
    struct watch channel;
    LIST_HEAD(, listener) listeners;
    size_t most_relays;
    bool is_holding_back, is_finishing;
    struct timer retry, quiet, linger;
} self;

/* A listener that takes no clients is still watched for its shutdown. */
static uint32_t listener_events(void)
{
    return self.is_holding_back ? EPOLLHUP : EPOLLIN;
}

static void hold_back(bool holds)
{
    if (self.is_holding_back == holds)
        return;
    self.is_holding_back = holds;
    struct listener *listener;
    LIST_FOREACH (listener, &self.listeners, link)
        watch_set(&listener->socket, listener_events());
}

static void on_relay_closed(void)
{
    hold_back(false);
}

static void on_retry(void *owner)
{
    (void)owner;
    hold_back(false);
}

static void do_nothing(void *owner)
{
    (void)owner;
}

static void report_full(void)
{
    if (self.quiet.armed)
        return;
    send(PORTS_CHANNEL, "", 1, MSG_DONTWAIT);
    timer_start(&self.quiet, FULL_REPORT_INTERVAL, do_nothing, NULL);
}

static void drop_listener(struct listener *listener)
{
    watch_close(&listener->socket);
    LIST_REMOVE(listener, link);
    free(listener);
}

static void on_client(void *owner, uint32_t events)
{
    struct listener *listener = owner;
    if (events & EPOLLHUP) {
        relays_cut(listener);
        drop_listener(listener);
        return;
    }
    if (relays_count() >= self.most_relays) {
        hold_back(true);
        report_full();
        return;
    }
    int client = accept4(listener->socket.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client >= 0) {
        relay_start(client, listener->inner_port, listener);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        hold_back(true);
        timer_start(&self.retry, RETRY_INTERVAL, on_retry, NULL);
    }
}

static void finish(void)
{
    /* The channel stays open: its close tells the supervisor that all is sent. */
    watch_set(&self.channel, 0);
    while (!LIST_EMPTY(&self.listeners))
        drop_listener(LIST_FIRST(&self.listeners));
    self.is_finishing = true;
    relays_finish();
    timer_start(&self.linger, PORTS_LINGER_SECONDS, do_nothing, NULL);
}

static void on_message(void *owner, uint32_t events)
{
    (void)owner;
    (void)events;
    uint16_t inner_port;
    int fds[MAX_PASSED_FDS];
    size_t count = 0;
    if (receive_with_fds(PORTS_CHANNEL, &inner_port, sizeof(inner_port), fds, &count) <= 0 ||
        count != 1) {
        finish();
        return;
    }
    struct listener *listener = xcalloc(1, sizeof(*listener));
    listener->inner_port = inner_port;
    LIST_INSERT_HEAD(&self.listeners, listener, link);
    watch_start(&listener->socket, fds[0], listener_events(), on_client, listener);
}

static int make_room(struct error *error)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0)
        return fail_errno(error, "cannot raise the limit on open files");
    if (files.rlim_max <= MAX_PORTS + OWN_FDS + 1)
        return fail(error, "too few open files are allowed for ports; raise `ulimit -Hn`");
    self.most_relays = MIN(MAX_PORT_CONNECTIONS, (files.rlim_max - MAX_PORTS - OWN_FDS) / 2);
    return 0;
}

static const struct allowed_call calls[] = {
    {SYS_socket, true, 0, AF_INET},
    {SYS_socket, true, 0, AF_INET6},
    {SYS_accept4},
    {SYS_connect},
    {SYS_shutdown},
    {SYS_splice},
    {SYS_recvfrom},
    {SYS_recvmsg},
    {SYS_sendto},
    {SYS_getsockname},
    {SYS_getpeername},
    {SYS_getsockopt},
    {SYS_setsockopt},
};

static int set_up(struct error *error)
{
    signal(SIGPIPE, SIG_IGN);
    struct port_traffic *counters =
        mmap(NULL, sizeof(*counters), PROT_READ | PROT_WRITE, MAP_SHARED, PORTS_COUNTERS, 0);
    if (counters == MAP_FAILED || namespace_enter(PORTS_NAMESPACE) < 0)
        return fail_errno(error, "hutch-ports cannot enter the sandbox's network");
    close(PORTS_COUNTERS);
    close(PORTS_NAMESPACE);
    if (make_room(error) < 0 || relays_prepare(counters, on_relay_closed, error) < 0)
        return -1;
    watch_start(&self.channel, PORTS_CHANNEL, EPOLLIN, on_message, NULL);
    return helper_lock_down(calls, COUNT(calls), error);
}

int main(void)
{
    struct error error = {0};
    int result = set_up(&error);
    if (send(PORTS_CHANNEL, &error, sizeof(error), 0) < 0) {
        notice("hutch-ports is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    while (result == 0 && (!self.is_finishing || (relays_count() > 0 && self.linger.armed)))
        loop_step();
    relays_cut(NULL);
    _exit(result < 0 ? EXIT_HUTCH_ERROR : 0);
}
