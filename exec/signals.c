/* Signals processes of the sandbox. Runs in the supervisor, through base/proctable.c, which
 * reaches no process outside. */
#include "exec/exec.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t signal_entry(const struct channel *channel, const struct proc_entry *entry,
                           int signal)
{
    /* A process whose first thread has left looks like a zombie, yet its other threads run. */
    bool is_dead = entry->state == 'Z' && entry->threads <= 1;
    return !is_dead && proc_signal(channel->proc, entry, signal) == 0;
}

/* 0 matches any group or session. */
static size_t signal_matching(const struct channel *channel, pid_t group, pid_t session, int signal)
{
    AUTO_TABLE struct proc_table table = {0};
    proc_table_read(channel->proc, &table);
    size_t count = 0;
    for (size_t i = 0; i < table.count; i++) {
        const struct proc_entry *entry = &table.entries[i];
        if ((!group || entry->group == group) && (!session || entry->session == session))
            count += signal_entry(channel, entry, signal);
    }
    return count;
}

size_t signal_group(const struct channel *channel, pid_t group, int signal)
{
    return group > 0 ? signal_matching(channel, group, 0, signal) : 0;
}

size_t signal_session(const struct channel *channel, pid_t session, int signal)
{
    return session > 0 ? signal_matching(channel, 0, session, signal) : 0;
}

size_t signal_everything(const struct channel *channel, int signal)
{
    return signal_matching(channel, 0, 0, signal);
}

size_t signal_process(const struct channel *channel, pid_t pid, int signal)
{
    struct proc_entry entry;
    return proc_read_entry(channel->proc, pid, &entry) < 0 ? 0
                                                           : signal_entry(channel, &entry, signal);
}

static bool has_tag(int proc, pid_t pid, uint32_t id)
{
    static const char label[] = "Max file locks";
    char path[32];
    char text[2048];
    snprintf(path, sizeof(path), "%d/limits", pid);
    const char *line =
        read_line_file(proc, path, text, sizeof(text)) < 0 ? NULL : strstr(text, label);
    return line && strtoull(line + strlen(label), NULL, 10) == TAG_OF(id);
}

size_t kill_command(const struct channel *channel, uint32_t id, pid_t spared)
{
    AUTO_TABLE struct proc_table table = {0};
    proc_table_read(channel->proc, &table);
    AUTO_FREE bool *doomed = xcalloc(table.count, sizeof(bool));
    for (size_t i = 0; i < table.count; i++)
        doomed[i] =
            table.entries[i].pid != spared && has_tag(channel->proc, table.entries[i].pid, id);

    /* sudo and su reset the limit that holds the tag, so descendants count too. */
    proc_mark_descendants(&table, doomed);
    size_t count = 0;
    for (size_t i = 0; i < table.count; i++)
        if (doomed[i])
            count += signal_entry(channel, &table.entries[i], SIGKILL);
    return count;
}
