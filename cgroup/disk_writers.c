/* Finds and ends the processes that fill a sandbox's disk. Runs in the disk scanner.
 *
 * The first strike kills those that are writing. If the disk grows again, something keeps starting
 * writers: the kernel adds a reaped child's writes to its parent's, which shows what. In the end
 * every process goes, so that no way of writing can go on for ever. */
#include "cgroup/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#define LAST_STRIKE 8
/* A process that only keeps a log is not to blame. */
#define LEAST_BYTES (64 * KIB)
#define LEAST_SHARE 16

void write_counts_read(int proc, bool store_is_tmpfs, struct write_counts *counts)
{
    *counts = (struct write_counts){0};
    proc_table_read(proc, &counts->table);
    counts->bytes = xcalloc(counts->table.count + 1, sizeof(*counts->bytes));
    for (size_t i = 0; i < counts->table.count; i++) {
        AUTO_FREE char *path = xasprintf("%d/io", counts->table.entries[i].pid);
        /* write_bytes leaves out pipes and sockets, but tmpfs too. */
        counts->bytes[i] = read_number(proc, path, store_is_tmpfs ? "wchar:" : "write_bytes:");
    }
}

void write_counts_free(struct write_counts *counts)
{
    proc_table_free(&counts->table);
    free(counts->bytes);
    counts->bytes = NULL;
}

static uint64_t written_since(const struct write_counts *before, const struct write_counts *now,
                              size_t index)
{
    const struct proc_entry *process = &now->table.entries[index];
    const struct proc_entry *earlier = proc_table_find(&before->table, process->pid);
    if (!earlier || earlier->start_ticks != process->start_ticks)
        return now->bytes[index];
    return now->bytes[index] -
           MIN(now->bytes[index], before->bytes[earlier - before->table.entries]);
}

unsigned disk_stop_writers(const struct disk_watch *disk, const struct write_counts *before,
                           const struct write_counts *now, unsigned strike)
{
    uint64_t least = LEAST_BYTES;
    for (size_t i = 0; i < now->table.count; i++)
        least = MAX(least, written_since(before, now, i) / LEAST_SHARE);

    unsigned kills = 0;
    for (size_t i = 0; i < now->table.count; i++) {
        const struct proc_entry *process = &now->table.entries[i];
        if (process->pid == proc_init())
            continue;
        int signal = SIGKILL;
        if (strike < LAST_STRIKE) {
            if (written_since(before, now, i) < least ||
                (strike == 1 && !disk_is_open_for_writing(disk, process->pid)))
                continue;
            /* As after Ctrl-C, it drops the command line and lives on. */
            if (is_interactive_shell(disk->proc, process))
                signal = SIGINT;
        }
        if (proc_signal(disk->proc, process, signal) == 0 && signal == SIGKILL)
            kills++;
    }
    return kills;
}
