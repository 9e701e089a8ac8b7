/* Reads what a sandbox's cgroups count, and reports when the kernel enforces a limit. Runs in the
 * supervisor, which the kernel wakes: an idle sandbox costs nothing. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#define FORK_REPORT_SECONDS 1.0
#define V1_OOM_DELAY_SECONDS 0.25

/* By how much the count grew. Reading also tells the kernel that its notice was seen. */
static uint64_t counter_advance(struct counter *counter, const char *key)
{
    char text[512];
    ssize_t got =
        watch_is_open(&counter->watch) ? pread(counter->watch.fd, text, sizeof(text) - 1, 0) : 0;
    if (got < 0)
        watch_close(&counter->watch); /* a removed cgroup's file is always ready */
    if (got <= 0)
        return 0;
    text[got] = '\0';
    uint64_t before = counter->seen;
    counter->seen = field_number(text, key, 10);
    return counter->seen - before;
}

void accounting_refresh(struct accounting *accounting)
{
    const struct limits *limits = accounting->limits;
    uint64_t kills = counter_advance(&accounting->oom_kills, "oom_kill");
    if (kills > 0)
        report_limit(accounting->reporter, "memory",
                     "out of memory (the limit is %s): killed %" PRIu64 " process%s",
                     limits->memory ? format_size(limits->memory).text : "the host's", kills,
                     kills == 1 ? "" : "es");

    /* A fork bomb is refused thousands of times a second. */
    if (counter_advance(&accounting->refused_forks, "max") > 0 &&
        monotonic_seconds() >= accounting->last_fork_report + FORK_REPORT_SECONDS) {
        accounting->last_fork_report = monotonic_seconds();
        report_limit(accounting->reporter, "pids",
                     "refused a new process or thread (the limit is %" PRIu64 ")", limits->pids);
    }
}

static void on_count_changed(void *accounting, uint32_t events)
{
    (void)events;
    accounting_refresh(accounting);
}

static void on_v1_oom_over(void *accounting)
{
    accounting_refresh(accounting);
}

/* v1 gives notice before it picks a victim, and none after. */
static void on_v1_oom(void *owner, uint32_t events)
{
    (void)events;
    struct accounting *accounting = owner;
    eventfd_t count;
    eventfd_read(accounting->v1_oom.fd, &count);
    accounting_refresh(accounting);
    timer_start(&accounting->v1_oom_delay, V1_OOM_DELAY_SECONDS, on_v1_oom_over, accounting);
}

static int counter_open(struct accounting *accounting, struct counter *counter,
                        const struct group *group, const char *file, struct error *error)
{
    /* v1 counts an event only in the cgroup of the process that it befell. */
    AUTO_FREE char *path = xasprintf("%s/%s", group->v2 ? "." : group->leaf, file);
    int fd = openat(group->fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open %s in %s", file, group->path);
    watch_start(&counter->watch, fd, EPOLLPRI, on_count_changed, accounting);
    return 0;
}

/* A real-time kernel refuses this. Kills are then reported when a command starts or ends. */
static void subscribe_to_v1_oom(struct accounting *accounting, const struct group *group)
{
    AUTO_CLOSE int notices = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    AUTO_FREE char *control = xasprintf("%s/cgroup.event_control", group->leaf);
    if (notices >= 0 &&
        write_line_file(group->fd, control, "%d %d", notices, accounting->oom_kills.watch.fd) == 0)
        watch_start(&accounting->v1_oom, take_fd(&notices), EPOLLIN, on_v1_oom, accounting);
}

int accounting_start(struct accounting *accounting, const struct groups *groups,
                     struct error *error)
{
    const struct group *memory = groups->doing[JOB_MEMORY];
    const struct group *pids = groups->doing[JOB_PIDS];
    if (memory && counter_open(accounting, &accounting->oom_kills, memory,
                               memory->v2 ? "memory.events" : "memory.oom_control", error) < 0)
        return -1;
    if (memory && !memory->v2 && accounting->limits->memory)
        subscribe_to_v1_oom(accounting, memory);
    if (pids && accounting->limits->pids)
        return counter_open(accounting, &accounting->refused_forks, pids, "pids.events", error);
    return 0;
}

void accounting_stop(struct accounting *accounting)
{
    watch_close(&accounting->oom_kills.watch);
    watch_close(&accounting->refused_forks.watch);
    watch_close(&accounting->v1_oom);
    timer_stop(&accounting->v1_oom_delay);
}

static void read_memory(const struct group *group, struct usage *usage)
{
    int dir = group->fd;
    uint64_t charged, cache;
    if (group->v2) {
        charged = read_number(dir, "memory.current", NULL) +
                  read_number(dir, "memory.swap.current", NULL);
        cache = read_number(dir, "memory.stat", "active_file") +
                read_number(dir, "memory.stat", "inactive_file");
        usage->memory_peak = read_number(dir, "memory.peak", NULL); /* from Linux 5.19 */
    } else {
        charged = read_number(dir, "memory.usage_in_bytes", NULL) +
                  read_number(dir, "memory.stat", "total_swap");
        cache = read_number(dir, "memory.stat", "total_active_file") +
                read_number(dir, "memory.stat", "total_inactive_file");
        usage->memory_peak = read_number(dir, "memory.max_usage_in_bytes", NULL);
    }
    usage->memory = charged - MIN(cache, charged);
}

void accounting_usage(const struct groups *groups, struct usage *usage)
{
    if (groups->doing[JOB_MEMORY])
        read_memory(groups->doing[JOB_MEMORY], usage);
    if (groups->doing[JOB_PIDS]) {
        usage->pids = read_number(groups->doing[JOB_PIDS]->fd, "pids.current", NULL);
        usage->pids -= MIN(usage->pids, groups->keepers);
    }
    const struct group *cpu = groups->doing[JOB_CPU_TIME];
    if (cpu && cpu->v2)
        usage->cpu_seconds = (double)read_number(cpu->fd, "cpu.stat", "usage_usec") / 1e6;
    else if (cpu)
        usage->cpu_seconds = (double)read_number(cpu->fd, "cpuacct.usage", NULL) / 1e9;
}
