/* Holds --memory and --pids where no cgroup does: looks at the sandbox's /proc on a timer, and
 * kills. Runs in the supervisor's loop, so a long check is done in slices. */
#include "cgroup/internal.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#define SHORTEST_WAIT 0.02
#define LONGEST_WAIT 0.25
#define SLICE_SECONDS 0.002
/* The wait is this many times what the check cost, or more. */
#define COST_FACTOR 8
/* About as many bytes as a process can touch in a second. */
#define GROWTH_RATE 4e9
/* Room for a shell and an `rm`: no kill frees the files in a tmpfs. */
#define SHELL_ROOM (8 * MIB)

struct candidate {
    const struct proc_entry *process;
    uint64_t rank; /* the highest goes first */
    uint64_t bytes;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? 1 : -1;
    return b->process->pid - a->process->pid;
}

/* Kills the newest processes. */
static void shed_processes(struct watchdog *watchdog, uint64_t excess)
{
    const struct proc_table *table = &watchdog->table;
    AUTO_FREE struct candidate *candidates = xcalloc(table->count, sizeof(*candidates));
    for (size_t i = 0; i < table->count; i++)
        candidates[i] = (struct candidate){&table->entries[i], table->entries[i].start_ticks, 0};
    qsort(candidates, table->count, sizeof(*candidates), compare_ranks);

    bool was_over = watchdog->last_pids > watchdog->pids_limit;
    bool runs_away = was_over || excess > watchdog->pids_limit;
    for (size_t i = 0; i < table->count && excess > 0; i++) {
        const struct proc_entry *victim = candidates[i].process;
        excess -= MIN(excess, victim->threads);
        /* A zombie keeps its pid until its parent reaps it or dies. */
        if (victim->state == 'Z' && victim->threads <= 1)
            victim = was_over ? proc_table_find(table, victim->parent) : NULL;
        if (!victim || victim->pid == proc_init() ||
            (victim != candidates[i].process && is_interactive_shell(watchdog->proc, victim)))
            continue;
        /* What forks as fast as it is killed can only be stopped whole. */
        if (runs_away)
            proc_kill_group(watchdog->proc, victim);
        else
            proc_signal(watchdog->proc, victim, SIGKILL);
    }
}

/* In a user namespace RLIMIT_NPROC does most of this job, but for each user apart, and not for the
 * host's root. */
static void check_pids(struct watchdog *watchdog)
{
    uint64_t limit = watchdog->pids_limit, total = 0;
    for (size_t i = 0; i < watchdog->table.count; i++)
        total += watchdog->table.entries[i].threads;
    if (total > limit)
        shed_processes(watchdog, total - limit);
    if (total > limit && watchdog->last_pids <= limit)
        report_limit(watchdog->reporter, "pids",
                     "%" PRIu64 " processes and threads (the limit is %" PRIu64
                     "): killed the newest",
                     total, limit);
    else if (total == limit && watchdog->last_pids < limit)
        report_limit(watchdog->reporter, "pids",
                     "no room for a new process or thread (the limit is %" PRIu64 ")", limit);
    watchdog->last_pids = total;
}

/* Kills the largest processes. A shell of ordinary size goes only if nothing else is left, and
 * the sandbox has already been given room once. */
static uint64_t shed_memory(struct watchdog *watchdog, uint64_t excess)
{
    const struct proc_table *table = &watchdog->table;
    AUTO_FREE struct candidate *candidates = xcalloc(table->count + 1, sizeof(*candidates));
    for (size_t i = 0; i < table->count; i++) {
        uint64_t bytes = watchdog->uses[i].private_bytes + watchdog->uses[i].shared_bytes;
        bool spare = bytes < SHELL_ROOM && is_interactive_shell(watchdog->proc, &table->entries[i]);
        candidates[i] = (struct candidate){&table->entries[i], spare ? 0 : bytes, bytes};
    }
    qsort(candidates, table->count, sizeof(*candidates), compare_ranks);

    bool had_room = watchdog->memory_ceiling > watchdog->memory_limit;
    uint64_t kills = 0;
    for (size_t i = 0; i < table->count && excess > 0; i++) {
        const struct candidate *victim = &candidates[i];
        if (victim->rank == 0 && (kills > 0 || !had_room))
            break;
        if (victim->process->pid == proc_init() || victim->bytes == 0 ||
            proc_signal(watchdog->proc, victim->process, SIGKILL) < 0)
            continue;
        kills++;
        excess -= MIN(excess, victim->bytes);
    }
    return kills;
}

static void end_check(struct watchdog *watchdog)
{
    proc_table_free(&watchdog->table);
    free(watchdog->uses);
    watchdog->uses = NULL;
}

static void begin_check(void *owner);

static void schedule_check(struct watchdog *watchdog, double wait)
{
    end_check(watchdog);
    bool holds_pids_alone = watchdog->pids_limit && proc_shares_namespaces();
    wait = holds_pids_alone ? SHORTEST_WAIT : MIN(MAX(wait, SHORTEST_WAIT), LONGEST_WAIT);
    timer_start(
        &watchdog->timer,
        watchdog->last_pids > watchdog->pids_limit ? wait : MAX(wait, watchdog->cost * COST_FACTOR),
        begin_check, watchdog);
}

static void read_slice(void *owner);

static void judge_memory(struct watchdog *watchdog)
{
    struct memory_use sum = {0};
    for (size_t i = 0; i < watchdog->table.count; i++)
        memory_add(&sum, watchdog->uses[i]);
    double cost_before = thread_cpu_seconds();
    uint64_t nested_bytes = tmpfs_nested_bytes(watchdog->proc, &watchdog->table, &watchdog->tmpfs);
    watchdog->cost += thread_cpu_seconds() - cost_before;
    uint64_t tmpfs_bytes = tmpfs_list_bytes(&watchdog->tmpfs) + nested_bytes;
    uint64_t total = memory_total(sum, tmpfs_bytes);
    uint64_t next_ceiling = MAX(watchdog->memory_limit, tmpfs_bytes + SHELL_ROOM);
    uint64_t ceiling = watchdog->memory_ceiling = MIN(watchdog->memory_ceiling, next_ceiling);

    if (total > ceiling && !watchdog->measuring) {
        watchdog->measuring = true;
        watchdog->next = 0;
        timer_start(&watchdog->timer, 0, read_slice, watchdog);
        return;
    }
    watchdog->memory_peak = MAX(watchdog->memory_peak, total);
    if (total > ceiling) {
        uint64_t kills = shed_memory(watchdog, total - ceiling);
        watchdog->oom_kills += kills;
        /* The killed may have written more since the sum was taken. */
        next_ceiling =
            MAX(next_ceiling, tmpfs_list_bytes(&watchdog->tmpfs) + nested_bytes + SHELL_ROOM);
        watchdog->memory_ceiling = next_ceiling;
        if (kills > 0 || next_ceiling > ceiling)
            report_limit(
                watchdog->reporter, "memory",
                "out of memory (%s, of which %s in tmpfs; the limit is %s): killed %" PRIu64
                " process%s",
                format_size(total).text, format_size(tmpfs_bytes).text,
                format_size(watchdog->memory_limit).text, kills, kills == 1 ? "" : "es");
    }
    schedule_check(watchdog, (double)(ceiling - MIN(total, ceiling)) / GROWTH_RATE);
}

/* First estimates every process; if that sum is past the limit, measures them. */
static void read_slice(void *owner)
{
    struct watchdog *watchdog = owner;
    const struct proc_table *table = &watchdog->table;
    double start = monotonic_seconds(), cost_before = thread_cpu_seconds();
    while (watchdog->next < table->count && monotonic_seconds() < start + SLICE_SECONDS) {
        const struct proc_entry *process = &table->entries[watchdog->next];
        watchdog->uses[watchdog->next++] = watchdog->measuring
                                               ? memory_measure(watchdog->proc, table, process)
                                               : memory_estimate(watchdog->proc, process);
    }
    watchdog->cost += thread_cpu_seconds() - cost_before;
    if (watchdog->next < table->count)
        timer_start(&watchdog->timer, 0, read_slice, watchdog);
    else
        judge_memory(watchdog);
}

static void begin_check(void *owner)
{
    struct watchdog *watchdog = owner;
    double cost_before = thread_cpu_seconds();
    bool listed = proc_table_read(watchdog->proc, &watchdog->table) == 0;
    if (listed && watchdog->pids_limit)
        check_pids(watchdog);
    watchdog->cost = thread_cpu_seconds() - cost_before;
    if (!listed || !watchdog->memory_limit) {
        schedule_check(watchdog, LONGEST_WAIT / 2);
        return;
    }
    watchdog->uses = xcalloc(watchdog->table.count + 1, sizeof(*watchdog->uses));
    watchdog->next = 0;
    watchdog->measuring = false;
    read_slice(watchdog);
}

int watchdog_start(struct watchdog *watchdog, int proc, struct error *error)
{
    watchdog->proc = proc;
    watchdog->memory_ceiling = watchdog->memory_limit;
    if (watchdog->memory_limit && tmpfs_list_open(proc, &watchdog->tmpfs) < 0)
        return fail_errno(error, "cannot enforce --memory: cannot list the sandbox's mounts");
    if (watchdog->memory_limit || watchdog->pids_limit)
        schedule_check(watchdog, SHORTEST_WAIT);
    return 0;
}

void watchdog_stop(struct watchdog *watchdog)
{
    timer_stop(&watchdog->timer);
    end_check(watchdog);
    tmpfs_list_close(&watchdog->tmpfs);
}
