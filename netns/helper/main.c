/* hutch-net: carries one sandbox's traffic. It runs outside the sandbox, as the caller, in the
 * host's network namespace. It reads the host's settings, then gives up its capabilities and every
 * call that opens a file, and only then looks at what the sandbox sent. */
#include "base/own_limits.h"
#include "netns/companion.h"
#include "netns/helper/net.h"
#include "netns/lockdown.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_MEMORY (1024 * MIB)

struct helper_plan *plan;
struct network_spec allowed;

static const struct allowed_call calls[] = {
    /* No unix socket, which could reach the host's services. */
    {SYS_socket, true, 0, AF_INET},
    {SYS_socket, true, 0, AF_INET6},
    {SYS_connect},
    {SYS_bind},
    {SYS_accept4},
    {SYS_shutdown},
    {SYS_sendto},
    {SYS_recvfrom},
    {SYS_sendmsg},
    {SYS_recvmsg},
    {SYS_writev},
    {SYS_getsockname},
    {SYS_getpeername},
    {SYS_getsockopt},
    {SYS_setsockopt},
    {SYS_ppoll},
    {SYS_fcntl, true, 1, F_GETFL},
    {SYS_fcntl, true, 1, F_SETFL},
    {SYS_fcntl, true, 1, F_SETFD},
    {SYS_ioctl, true, 1, FIONREAD},
};

static int map_plan(void)
{
    int file = COMPANION_FIRST_FD;
    struct stat status;
    if (fcntl(file, F_GET_SEALS) < 0 || fstat(file, &status) < 0 ||
        (size_t)status.st_size < sizeof(*plan))
        return -1;
    plan = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        return -1;
    allowed = helper_plan_rules(plan);
    return 0;
}

/* This process is outside the sandbox's limits, so it has its own. */
static int limit_self(struct error *error)
{
    /* libslirp takes 256 KiB for each connection, which malloc should not get from the kernel and
     * give back each time. */
    mallopt(M_MMAP_THRESHOLD, MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
    mallopt(M_ARENA_MAX, 1);
    write_line_file(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    if (lower_own_limit(RLIMIT_NOFILE, MAX_SOCKETS) < 0 || limit_own_memory(MAX_MEMORY) < 0)
        return fail_errno(error, "cannot set its own limits");
    return 0;
}

/* Passed twice: when the thread needs no more calls to start, and when the filter is on. */
static pthread_barrier_t gate;

static void *run_nat(void *unused)
{
    (void)unused;
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
    nat_serve();
}

static int start_nat_thread(struct error *error)
{
    pthread_t thread;
    pthread_barrier_init(&gate, NULL, 2);
    errno = pthread_create(&thread, NULL, run_nat, NULL);
    if (errno)
        return fail_errno(error, "cannot start a thread");
    pthread_barrier_wait(&gate);
    return 0;
}

static void on_supervisor_gone(void *owner, uint32_t events)
{
    (void)owner;
    (void)events;
    _exit(0);
}

static int set_up(struct error *error)
{
    const int *fds = plan->fds;
    bool has_link = fds[HELPER_LINK] >= 0;
    signal(SIGPIPE, SIG_IGN);
    if (resolver_start(error) < 0 || limit_self(error) < 0 || helper_drop_privileges(error) < 0 ||
        judge_start(error) < 0 ||
        (has_link && (nat_start(fds[HELPER_LINK], error) < 0 || start_nat_thread(error) < 0)) ||
        helper_lock_down(calls, COUNT(calls), error) < 0)
        return -1;
    /* Where there is a NAT, its thread sees to the end. */
    static struct watch supervisor;
    if (has_link)
        pthread_barrier_wait(&gate);
    else
        watch_start(&supervisor, fds[HELPER_REPORTS], EPOLLIN, on_supervisor_gone, NULL);
    if (fds[HELPER_PROXY] >= 0)
        proxy_start(fds[HELPER_PROXY]);
    if (fds[HELPER_DNS_UDP] >= 0)
        dns_start(fds[HELPER_DNS_UDP], fds[HELPER_DNS_TCP]);
    return 0;
}

int main(void)
{
    if (map_plan() < 0) {
        notice("hutch-net is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    struct error error;
    if (set_up(&error) < 0) {
        report_failure(&error);
        _exit(EXIT_HUTCH_ERROR);
    }
    for (;;)
        loop_step();
}
