/* Reads the processes that one mount of /proc shows. They choose their own names, so a name is
 * skipped and never parsed. */
#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Field numbers of /proc/PID/stat, from proc(5). */
enum {
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_SESSION = 6,
    STAT_TERMINAL = 7,
    STAT_TERMINAL_GROUP = 8,
    STAT_USER_TIME = 14,
    STAT_CHILDREN_SYSTEM_TIME = 17,
    STAT_THREADS = 20,
    STAT_START_TIME = 22,
    STAT_RESIDENT = 24,
};

static int read_stat(int dir, const char *path, pid_t pid, struct proc_entry *entry)
{
    char text[1024];
    if (read_line_file(dir, path, text, sizeof(text)) < 0)
        return -1;
    char *cursor = strrchr(text, ')');
    if (!cursor || strlen(cursor) < strlen(") S ")) {
        errno = ESRCH;
        return -1;
    }
    char state = cursor[2];
    cursor += strlen(") S");
    long long fields[STAT_RESIDENT + 1] = {0};
    for (int i = STAT_PARENT; i <= STAT_RESIDENT; i++)
        fields[i] = strtoll(cursor, &cursor, 10);

    *entry = (struct proc_entry){
        .pid = pid,
        .parent = (pid_t)fields[STAT_PARENT],
        .group = (pid_t)fields[STAT_GROUP],
        .session = (pid_t)fields[STAT_SESSION],
        .terminal_group = (pid_t)fields[STAT_TERMINAL_GROUP],
        .terminal = (uint32_t)fields[STAT_TERMINAL],
        .state = state,
        .threads = (uint64_t)fields[STAT_THREADS],
        .start_ticks = (uint64_t)fields[STAT_START_TIME],
        .resident_pages = (uint64_t)fields[STAT_RESIDENT],
    };
    for (int i = STAT_USER_TIME; i <= STAT_CHILDREN_SYSTEM_TIME; i++)
        entry->cpu_ticks += (uint64_t)fields[i];
    return 0;
}

int proc_read_entry(int proc, pid_t pid, struct proc_entry *entry)
{
    char path[32];
    snprintf(path, sizeof(path), "%d/stat", pid);
    return read_stat(proc, path, pid, entry);
}

int proc_table_read(int proc, struct proc_table *table)
{
    AUTO_DIR DIR *dir = open_dir(proc, ".");
    if (!dir)
        return -1;
    *table = (struct proc_table){0};
    size_t capacity = 0;
    for (struct dirent *item; (item = next_entry(dir));) {
        uint64_t pid;
        struct proc_entry entry;
        if (!parse_unsigned(item->d_name, &pid) || proc_read_entry(proc, (pid_t)pid, &entry) < 0)
            continue;
        if (table->count == capacity) {
            capacity = 2 * capacity + 16;
            table->entries = xreallocarray(table->entries, capacity, sizeof(entry));
        }
        table->entries[table->count++] = entry;
    }
    return 0;
}

static int compare_pid(const void *pid, const void *entry)
{
    return *(const pid_t *)pid - ((const struct proc_entry *)entry)->pid;
}

const struct proc_entry *proc_table_find(const struct proc_table *table, pid_t pid)
{
    if (table->count == 0)
        return NULL;
    return bsearch(&pid, table->entries, table->count, sizeof(*table->entries), compare_pid);
}

void proc_table_free(struct proc_table *table)
{
    free(table->entries);
    *table = (struct proc_table){0};
}

int proc_signal(int proc, const struct proc_entry *entry, int signal)
{
    char name[16];
    snprintf(name, sizeof(name), "%d", entry->pid);
    /* The open folder pins one process, so what is checked is what is signalled. */
    AUTO_CLOSE int process = openat(proc, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct proc_entry now;
    if (process < 0 || read_stat(process, "stat", entry->pid, &now) < 0 ||
        now.start_ticks != entry->start_ticks) {
        errno = ESRCH;
        return -1;
    }
    return pidfd_signal(process, signal);
}
