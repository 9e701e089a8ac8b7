/* Tells whether a shell's command is waiting for someone to type. Runs in init, because reading
 * what system call a process sleeps in takes the right to trace it. All that is read here is the
 * commands' to forge, and decides nothing but the word in a reply. In doubt, the answer is no. */
#include "exec/init/init.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define MAX_FDS 1024 /* looked at in one process */
#define MAX_RELAYS 4
#define MAX_DEPTH 16
#define PTY_MAJOR 136
#define DEV_TTY makedev(5, 0)
#define DEV_PTMX makedev(5, 2)

/* One sleeping thread, and the terminal in question. */
struct sleeper {
    int task; /* its folder in /proc */
    dev_t terminal;
};

static dev_t device_of(int task, unsigned long fd)
{
    char path[32];
    struct stat status;
    snprintf(path, sizeof(path), "fd/%d", (int)fd);
    return fstatat(task, path, &status, 0) == 0 && S_ISCHR(status.st_mode) ? status.st_rdev : 0;
}

static bool is_terminal(const struct sleeper *sleeper, unsigned long fd)
{
    dev_t device = device_of(sleeper->task, fd);
    return device == sleeper->terminal || device == DEV_TTY;
}

static bool read_memory(int task, unsigned long address, void *data, size_t size)
{
    AUTO_CLOSE int memory = openat(task, "mem", O_RDONLY | O_CLOEXEC);
    return memory >= 0 && pread(memory, data, size, (off_t)address) == (ssize_t)size;
}

static bool selects_terminal(const struct sleeper *sleeper, unsigned long count, unsigned long set)
{
    unsigned char bits[MAX_FDS / 8];
    count = MIN((unsigned)count, MAX_FDS);
    if (!set || !read_memory(sleeper->task, set, bits, (count + 7) / 8))
        return false;
    for (unsigned long fd = 0; fd < count; fd++)
        if ((bits[fd / 8] >> (fd % 8) & 1) && is_terminal(sleeper, fd))
            return true;
    return false;
}

static bool polls_terminal(const struct sleeper *sleeper, unsigned long list, unsigned long count)
{
    struct pollfd entries[MAX_FDS];
    count = MIN((unsigned)count, MAX_FDS);
    if (!read_memory(sleeper->task, list, entries, count * sizeof(*entries)))
        return false;
    for (size_t i = 0; i < count; i++)
        if ((entries[i].events & (POLLIN | POLLRDNORM)) && entries[i].fd >= 0 &&
            is_terminal(sleeper, (unsigned long)entries[i].fd))
            return true;
    return false;
}

static int read_fd_info(int task, unsigned long fd, char *text, size_t capacity)
{
    char path[32];
    snprintf(path, sizeof(path), "fdinfo/%d", (int)fd);
    return read_line_file(task, path, text, capacity) < 0 ? -1 : 0;
}

static bool epolls_terminal(const struct sleeper *sleeper, unsigned long epoll)
{
    char text[16 * KIB];
    if (read_fd_info(sleeper->task, epoll, text, sizeof(text)) < 0)
        return false;
    /* Each member is a line "tfd: FD events: HEX ...". */
    for (char *line = text; (line = strstr(line, "tfd:"));) {
        unsigned long fd = strtoul(line + strlen("tfd:"), &line, 10);
        const char *events = strstr(line, "events:");
        if (events && (strtoul(events + strlen("events:"), NULL, 16) & EPOLLIN) &&
            is_terminal(sleeper, fd))
            return true;
    }
    return false;
}

enum activity {
    ASLEEP,
    READING,
    WORKING
};

static enum activity thread_activity(const struct sleeper *sleeper)
{
    /* "NUMBER ARGUMENT ARGUMENT ...", or "running". */
    char text[256];
    if (read_line_file(sleeper->task, "syscall", text, sizeof(text)) <= 0)
        return ASLEEP;
    if (starts_with(text, "running"))
        return WORKING;
    char *cursor = text;
    long number = strtol(cursor, &cursor, 10);
    unsigned long first = strtoul(cursor, &cursor, 16);
    unsigned long second = strtoul(cursor, &cursor, 16);

    switch (number) {
    case SYS_read:
    case SYS_readv:
    case SYS_preadv2:
    case SYS_splice:
        return is_terminal(sleeper, first) ? READING : ASLEEP;
    case SYS_sendfile:
        return is_terminal(sleeper, second) ? READING : ASLEEP;
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return selects_terminal(sleeper, first, second) ? READING : ASLEEP;
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll:
        return polls_terminal(sleeper, first, second) ? READING : ASLEEP;
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
    case SYS_epoll_pwait2:
        return epolls_terminal(sleeper, first) ? READING : ASLEEP;
    default:
        return ASLEEP;
    }
}

static enum activity process_activity(int process, dev_t terminal)
{
    enum activity busiest = ASLEEP;
    AUTO_DIR DIR *tasks = open_dir(process, "task");
    for (struct dirent *entry; tasks && busiest != WORKING && (entry = next_entry(tasks));) {
        AUTO_CLOSE int task = openat(dirfd(tasks), entry->d_name, O_PATH | O_CLOEXEC);
        enum activity activity = thread_activity(&(struct sleeper){task, terminal});
        busiest = MAX(busiest, activity);
    }
    return busiest;
}

/* The foreground group of a terminal; 0 if it is no session's terminal. */
static pid_t foreground_of(const struct proc_table *table, dev_t terminal)
{
    for (size_t i = 0; i < table->count; i++)
        if (table->entries[i].terminal == terminal)
            return MAX(table->entries[i].terminal_group, 0);
    return 0;
}

/* The terminal whose master the process holds, as sudo, su and script do; or 0. One that is in use
 * goes before one whose program has not begun, or has ended. */
static dev_t relayed_terminal(int process, const struct proc_table *table)
{
    AUTO_DIR DIR *fds = open_dir(process, "fd");
    struct dirent *entry;
    dev_t unused = 0;
    for (int seen = 0; fds && seen < MAX_FDS && (entry = next_entry(fds)); seen++) {
        char text[512];
        unsigned long fd = strtoul(entry->d_name, NULL, 10);
        if (device_of(process, fd) != DEV_PTMX || read_fd_info(process, fd, text, sizeof(text)) < 0)
            continue;
        const char *index = strstr(text, "tty-index:");
        dev_t terminal =
            index ? makedev(PTY_MAJOR, strtoul(index + strlen("tty-index:"), NULL, 10)) : 0;
        if (terminal && foreground_of(table, terminal))
            return terminal;
        unused = terminal;
    }
    return unused;
}

/* `su -c` and `setsid` take a command out of the group and off the terminal, but leave it stdin. */
static bool is_in_foreground(const struct proc_table *table, const struct proc_entry *entry,
                             pid_t group)
{
    for (int depth = 0; entry && !entry->terminal && depth < MAX_DEPTH; depth++)
        entry = proc_table_find(table, entry->parent);
    return entry && entry->group == group;
}

static bool terminal_is_awaited(int proc, const struct proc_table *table, dev_t terminal,
                                int relays)
{
    pid_t group = foreground_of(table, terminal);
    bool awaited = false;
    for (size_t i = 0; group && i < table->count; i++) {
        const struct proc_entry *entry = &table->entries[i];
        if (entry->state == 'Z' || !is_in_foreground(table, entry, group))
            continue;
        if (entry->state != 'S')
            return false;
        char name[16];
        snprintf(name, sizeof(name), "%d", entry->pid);
        AUTO_CLOSE int process = openat(proc, name, O_PATH | O_CLOEXEC);
        enum activity activity = process_activity(process, terminal);
        if (activity == WORKING)
            return false;
        if (activity != READING)
            continue;
        /* A relay always reads; what counts is the program at its far end. */
        dev_t inner = relayed_terminal(process, table);
        awaited |=
            !inner || (relays < MAX_RELAYS && terminal_is_awaited(proc, table, inner, relays + 1));
    }
    return awaited;
}

bool waits_for_input(int proc, pid_t shell)
{
    struct proc_entry entry;
    if (proc_read_entry(proc, shell, &entry) < 0 || !entry.terminal)
        return false;
    /* Most commands are busy, and that shows without reading every process. */
    struct proc_entry leader;
    if (proc_read_entry(proc, entry.terminal_group, &leader) == 0 && leader.state == 'R')
        return false;
    AUTO_TABLE struct proc_table table = {0};
    return proc_table_read(proc, &table) == 0 &&
           terminal_is_awaited(proc, &table, entry.terminal, 0);
}
