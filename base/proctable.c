/* Reads the processes that one mount of /proc shows. They choose their own names, so a name is
 * skipped and never parsed. */
#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* A longer line of ancestors is taken for a loop, which reused pids can make. */
#define MAX_ANCESTORS 32768
#define LANDMARK_STRIDE 16
#define LANDMARK_SLOTS 4093
#define PID_BITS 22
#define KILL_ROUND_SECONDS 0.001

static struct proc_entry init = {.pid = 1};
/* Processes that a long walk up to init has passed, one for each stride. A later walk ends at the
 * first that it meets: otherwise, to signal a line of descendants would take quadratic time. */
static uint64_t landmarks[LANDMARK_SLOTS];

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

int proc_set_init(int proc, pid_t pid)
{
    return pid == 1 ? 0 : proc_read_entry(proc, pid, &init);
}

pid_t proc_init(void)
{
    return init.pid;
}

bool proc_shares_namespaces(void)
{
    return init.pid != 1;
}

static bool is_init(const struct proc_entry *entry)
{
    return entry->pid == init.pid && entry->start_ticks == init.start_ticks;
}

static uint64_t identity_of(const struct proc_entry *entry)
{
    return entry->start_ticks << PID_BITS | (uint64_t)entry->pid;
}

bool proc_is_inside(int proc, pid_t pid)
{
    if (!proc_shares_namespaces() || pid == init.pid)
        return pid != init.pid;
    struct proc_entry child;
    if (proc_read_entry(proc, pid, &child) < 0)
        return false;
    uint64_t passed[MAX_ANCESTORS / LANDMARK_STRIDE];
    size_t depth = 0;
    for (int steps = 0; steps < MAX_ANCESTORS && child.parent > 0; steps++) {
        struct proc_entry parent;
        /* If a parent has just ended, its child has another by now: begin again. */
        if (proc_read_entry(proc, child.parent, &parent) < 0 ||
            parent.start_ticks > child.start_ticks) {
            pid_t lost = child.parent;
            if ((proc_read_entry(proc, child.pid, &child) == 0 && child.parent == lost) ||
                proc_read_entry(proc, pid, &child) < 0)
                return false;
            depth = 0;
            continue;
        }
        uint64_t identity = identity_of(&parent);
        if (is_init(&parent) || landmarks[identity % LANDMARK_SLOTS] == identity) {
            for (size_t i = 0; i < depth / LANDMARK_STRIDE; i++)
                landmarks[passed[i] % LANDMARK_SLOTS] = passed[i];
            return true;
        }
        passed[depth++ / LANDMARK_STRIDE] = identity;
        child = parent;
    }
    return false;
}

static void keep_family(struct proc_table *table)
{
    AUTO_FREE bool *kept = xcalloc(table->count + 1, sizeof(bool));
    for (size_t i = 0; i < table->count; i++)
        kept[i] = is_init(&table->entries[i]);
    proc_mark_descendants(table, kept);
    size_t count = 0;
    for (size_t i = 0; i < table->count; i++)
        if (kept[i])
            table->entries[count++] = table->entries[i];
    table->count = count;
}

void proc_mark_descendants(const struct proc_table *table, bool *marks)
{
    /* Parents mostly come first; further passes are for pids that have wrapped around. */
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < table->count; i++) {
            const struct proc_entry *parent = proc_table_find(table, table->entries[i].parent);
            if (!marks[i] && parent && marks[parent - table->entries])
                marks[i] = grew = true;
        }
    }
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
    if (proc_shares_namespaces())
        keep_family(table);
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
        now.start_ticks != entry->start_ticks || !proc_is_inside(proc, entry->pid)) {
        errno = ESRCH;
        return -1;
    }
    return pidfd_signal(process, signal);
}

/* A group lies within a session, and one that a descendant began holds descendants alone. */
static void kill_group(pid_t group, pid_t session)
{
    if (proc_shares_namespaces() && session > 0 && session != init.session && group > 1)
        killpg(group, SIGKILL);
}

int proc_kill_group(int proc, const struct proc_entry *entry)
{
    if (proc_signal(proc, entry, SIGKILL) < 0)
        return -1;
    kill_group(entry->group, entry->session);
    return 0;
}

/* A /proc with hidepid leaves out a process that is not dumpable, but not from this list. */
static void kill_own_children(int proc)
{
    AUTO_BUFFER struct buffer list = {0};
    read_file(proc, "thread-self/children", &list);
    for (char *rest = list.data; rest;) {
        uint64_t child;
        if (!parse_unsigned(strsep(&rest, " "), &child) || child == 0)
            continue;
        /* In this order: a child that is seen to have left our session is in no group of it. */
        pid_t session = getsid((pid_t)child);
        kill((pid_t)child, SIGKILL);
        kill_group(getpgid((pid_t)child), session);
    }
}

void proc_kill_descendants(int proc)
{
    double deadline = monotonic_seconds() + KILL_PATIENCE_SECONDS;
    for (siginfo_t any; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
                        monotonic_seconds() < deadline;) {
        /* Until a child is reaped, nobody outside can have its number or its group's. */
        kill_own_children(proc);
        AUTO_TABLE struct proc_table table = {0};
        proc_table_read(proc, &table);
        for (size_t i = 0; i < table.count; i++) {
            if (table.entries[i].parent == init.pid)
                proc_kill_group(proc, &table.entries[i]);
            else
                proc_signal(proc, &table.entries[i], SIGKILL);
        }
        sleep_seconds(KILL_ROUND_SECONDS);
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
    }
}

int read_boot(struct boot *boot, struct error *error)
{
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    if (read_line_file(AT_FDCWD, path, boot->id, sizeof(boot->id)) <= 0)
        return fail_errno(error, "cannot read %s", path);
    boot->id[strcspn(boot->id, "\n")] = '\0';
    return 0;
}
