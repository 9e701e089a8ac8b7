/* Gives each limit to a cgroup or to a watchdog, and says which. Runs in the supervisor. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEAST_PIDS 2 /* init and one command */
#define ROOM_TO_GROW 4096
#define CGROUP_FIX \
    "for a hard limit, see `hutch doctor`, or give --cgroup-parent a delegated cgroup"

struct resources {
    struct limits limits;
    struct reporter reporter;
    int folder; /* a copy, while there are cgroups or a disk limit */
    int proc;
    struct groups groups;
    struct accounting accounting;
    struct watchdog watchdog;
    struct disk_watch disk;
    struct command_limits commands;
    struct enforcement enforcement[5];
    size_t enforcement_count;
    struct proc_table stopped; /* by a pause with signals */
    uint64_t memory_peak;
    double cpu_seconds;
};

void report_limit(const struct reporter *reporter, const char *limit, const char *format, ...)
{
    char detail[sizeof(struct error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);
    if (reporter->on_limit)
        reporter->on_limit(reporter->owner, limit, detail);
}

static int check_limits(const struct limits *limits, struct error *error)
{
    if (limits->pids && (limits->pids < LEAST_PIDS || limits->pids > MOST_PIDS))
        return fail(error, "--pids %" PRIu64 " is not from %d (init and one command) to %d",
                    limits->pids, LEAST_PIDS, MOST_PIDS);
    return 0;
}

static int choose_affinity(struct resources *resources, struct error *error)
{
    if (resources->limits.cpus <= 0)
        return 0;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return fail_errno(error, "cannot enforce --cpus: cannot list this machine's CPUs");
    resources->commands.has_affinity = true;
    if (cpus_choose(resources->limits.cpus, &allowed, &resources->commands.affinity, error) < 0)
        return -1;
    /* The kernel refuses an empty set. An outer hutch that holds --cpus by affinity only pretends.
     */
    cpu_set_t none;
    CPU_ZERO(&none);
    if (!CPU_EQUAL(&allowed, &resources->commands.affinity) &&
        sched_setaffinity(0, sizeof(none), &none) == 0)
        return fail(
            error,
            "cannot enforce --cpus: the outer sandbox has fixed its %d CPUs; leave the limit to it",
            CPU_COUNT(&allowed));
    return 0;
}

/* Lists the job as its cgroup's, or else as done `otherwise`, with that gap. */
static struct enforcement *describe(struct resources *resources, const char *name,
                                    const struct group *group, const char *otherwise,
                                    const char *gap)
{
    struct enforcement *entry = &resources->enforcement[resources->enforcement_count++];
    if (group)
        *entry = (struct enforcement){name, group->v2 ? "cgroup v2" : "cgroup v1", NULL};
    else
        *entry = (struct enforcement){name, otherwise, gap};
    return entry;
}

static void describe_all(struct resources *resources, bool is_confined)
{
    const struct limits *limits = &resources->limits;
    const struct group *const *doing = resources->groups.doing;
    if (limits->memory) {
        struct enforcement *memory = describe(resources, "memory", doing[JOB_MEMORY], "watchdog",
                                              "a command can overshoot; " CGROUP_FIX);
        if (resources->groups.swap_escapes)
            memory->gap = "this kernel does not count swap; boot it with swapaccount=1";
    }
    if (limits->cpus > 0)
        describe(resources, "cpus", doing[JOB_CPU_LIMIT], "affinity",
                 "it is rounded up to whole CPUs; " CGROUP_FIX);
    if (limits->pids)
        describe(
            resources, "pids", doing[JOB_PIDS], "watchdog",
            is_confined
                ? "the excess is killed and can overshoot, and commands run at idle priority; " CGROUP_FIX
                : "the total over several users, or for the host's root, can overshoot; " CGROUP_FIX);
    if (limits->disk)
        describe(
            resources, "disk", NULL, "watchdog",
            is_confined
                ? "a fast writer can overshoot, and a folder that you cannot list is not counted; for a hard limit, keep HUTCH_HOME on a filesystem of that size"
                : "a fast writer can overshoot; for a hard limit, keep HUTCH_HOME on a "
                  "filesystem of that size");
    describe(resources, "pause", doing[JOB_FREEZE], "signals",
             "programs can notice SIGCONT, or arrange to be sent it; for a freezer, give "
             "--cgroup-parent a cgroup delegated to you");
}

/* Outside a user namespace, RLIMIT_NPROC counts all of the caller's threads, in every container. It
 * can still stop a fork bomb that outruns the watchdog, if it leaves room for all that the machine
 * has now, and for many more sandboxes. */
static uint64_t room_for_others(void)
{
    char load[128] = "";
    read_line_file(AT_FDCWD, "/proc/loadavg", load, sizeof(load));
    const char *threads = strchr(load, '/');
    return threads ? 2 * strtoull(threads + 1, NULL, 10) + ROOM_TO_GROW : MOST_PIDS;
}

static int set_up(struct resources *resources, const struct resources_options *options,
                  struct error *error)
{
    const struct limits *limits = &resources->limits;
    const struct group *const *doing = resources->groups.doing;
    if (check_limits(limits, error) < 0 || choose_affinity(resources, error) < 0 ||
        groups_create(&resources->groups, options, error) < 0)
        return -1;
    if (resources->groups.count > 0 || limits->disk) {
        resources->folder = fcntl(options->folder, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        if (resources->folder < 0)
            return fail_errno(error, "cannot keep the sandbox's folder open");
    }
    resources->commands.door = resources->groups.command_door;
    resources->commands.lock_affinity = limits->cpus > 0 && !doing[JOB_CPU_LIMIT];
    uint64_t watched_pids = doing[JOB_PIDS] ? 0 : limits->pids;
    /* The disk scanner joins the sandbox's user namespace, where it counts as one of root's. */
    bool scanner_counts = limits->disk && options->root_uid == geteuid();
    resources->commands.yields = watched_pids && options->is_confined;
    struct rlimit own; /* an outer sandbox's lower limit stays */
    if (watched_pids && getrlimit(RLIMIT_NPROC, &own) == 0) {
        uint64_t others = options->is_confined ? room_for_others() : scanner_counts;
        resources->commands.max_processes = MIN(watched_pids + others, own.rlim_max);
    }
    resources->accounting = (struct accounting){.limits = limits, .reporter = &resources->reporter};
    resources->watchdog = (struct watchdog){.memory_limit = doing[JOB_MEMORY] ? 0 : limits->memory,
                                            .pids_limit = watched_pids,
                                            .reporter = &resources->reporter};
    resources->disk = (struct disk_watch){
        .limit = limits->disk, .reporter = &resources->reporter, .folder = resources->folder};
    if (limits->disk && options->writable_layers)
        strings_add_all(&resources->disk.layers, options->writable_layers);
    describe_all(resources, options->is_confined);
    return 0;
}

struct resources *resources_create(const struct resources_options *options, struct error *error)
{
    struct resources *resources = xcalloc(1, sizeof(*resources));
    resources->limits = *options->limits;
    resources->limits.cgroup_parent = NULL;
    resources->reporter = (struct reporter){options->on_limit, options->owner};
    resources->folder = resources->proc = -1;
    resources->groups = GROUPS_NONE;
    if (set_up(resources, options, error) == 0)
        return resources;
    struct error ignored;
    if (resources_use_cgroups(resources))
        resources_clear_stale(options->folder, &ignored);
    resources_destroy(resources);
    return NULL;
}

const struct door *resources_init_door(const struct resources *resources)
{
    return &resources->groups.init_door;
}

const struct command_limits *resources_command_limits(const struct resources *resources)
{
    return &resources->commands;
}

void resources_expect_plain_layers(struct resources *resources, uint64_t given_bytes)
{
    struct stat folder;
    if (resources->limits.disk && fstat(resources->folder, &folder) == 0)
        resources->disk.plain_device = folder.st_dev;
    resources->disk.given_bytes = given_bytes;
}

int resources_watch(struct resources *resources, int init_pidfd, int proc, struct error *error)
{
    resources->proc = resources->disk.proc = proc;
    resources->disk.init_pidfd = init_pidfd;
    if (accounting_start(&resources->accounting, &resources->groups, error) < 0 ||
        watchdog_start(&resources->watchdog, proc, error) < 0)
        return -1;
    return resources->limits.disk ? disk_watch_start(&resources->disk, error) : 0;
}

const struct enforcement *resources_enforcement(const struct resources *resources, size_t *count)
{
    *count = resources->enforcement_count;
    return resources->enforcement;
}

/* Init reaps every orphan, so the time of ended processes is some live process's children's. */
static int usage_from_proc(int proc, bool with_memory, struct usage *usage)
{
    struct proc_table table;
    if (proc_table_read(proc, &table) < 0)
        return -1;
    uint64_t ticks = 0;
    struct memory_use sum = {0};
    for (size_t i = 0; i < table.count; i++) {
        ticks += table.entries[i].cpu_ticks;
        usage->pids += table.entries[i].threads;
        if (with_memory)
            memory_add(&sum, memory_measure(proc, &table, &table.entries[i]));
    }
    proc_table_free(&table);
    usage->cpu_seconds = (double)ticks / (double)sysconf(_SC_CLK_TCK);

    struct tmpfs_list tmpfs = {0};
    if (with_memory)
        tmpfs_list_open(proc, &tmpfs); /* fails once init has ended, and its mounts with it */
    usage->memory = memory_total(sum, tmpfs_list_bytes(&tmpfs));
    tmpfs_list_close(&tmpfs);
    return 0;
}

int resources_usage(struct resources *resources, struct usage *usage, struct error *error)
{
    const struct group *const *doing = resources->groups.doing;
    struct usage now = {.oom_kills = resources_oom_kills(resources)};
    if ((!doing[JOB_MEMORY] || !doing[JOB_PIDS] || !doing[JOB_CPU_TIME]) &&
        usage_from_proc(resources->proc, !doing[JOB_MEMORY], &now) < 0)
        return fail_errno(error, "cannot list the sandbox's processes");
    accounting_usage(&resources->groups, &now);

    now.memory_peak = MAX(now.memory_peak, MAX(now.memory, resources->watchdog.memory_peak));
    now.memory_peak = resources->memory_peak = MAX(resources->memory_peak, now.memory_peak);
    /* A process that is reaped while /proc is being read is missed once. */
    now.cpu_seconds = resources->cpu_seconds = MAX(resources->cpu_seconds, now.cpu_seconds);
    *usage = now;
    return 0;
}

uint64_t resources_oom_kills(struct resources *resources)
{
    accounting_refresh(&resources->accounting);
    disk_watch_refresh(&resources->disk);
    return resources->accounting.oom_kills.seen + resources->watchdog.oom_kills;
}

int resources_pause(struct resources *resources, struct error *error)
{
    const struct group *freezer = resources->groups.doing[JOB_FREEZE];
    return freezer ? freezer_freeze(freezer, error)
                   : signals_pause(resources->proc, &resources->stopped, error);
}

int resources_resume(struct resources *resources, struct error *error)
{
    const struct group *freezer = resources->groups.doing[JOB_FREEZE];
    if (freezer)
        return freezer_thaw(freezer, error);
    signals_resume(resources->proc, &resources->stopped);
    return 0;
}

bool resources_use_cgroups(const struct resources *resources)
{
    return resources->groups.count > 0;
}

void resources_destroy(struct resources *resources)
{
    if (!resources)
        return;
    disk_watch_stop(&resources->disk);
    watchdog_stop(&resources->watchdog);
    accounting_stop(&resources->accounting);
    struct error error;
    if (resources_use_cgroups(resources) && resources->folder >= 0 &&
        resources_clear_stale(resources->folder, &error) < 0)
        notice("%s; the next hutch command will try again", error.text);
    groups_close(&resources->groups);
    close_fd(&resources->folder);
    strings_free(&resources->disk.layers);
    proc_table_free(&resources->stopped);
    free(resources);
}
