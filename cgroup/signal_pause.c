/* Pauses a sandbox with SIGSTOP, where there is no freezer. Runs in the supervisor, which owns the
 * sandbox's user namespace and so may signal every user in it.
 *
 * A shell that sees its foreground job stop puts it in the background. So a process is stopped
 * only once its parent is, and continues before its parent does. */
#include "cgroup/internal.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>

#define POLL_SECONDS 0.0005
/* Waiting for a parent lets one pass stop a whole chain of descendants. */
#define PARENT_POLLS 4
/* How long a parent that has just been continued may take to deal with its signals. */
#define SETTLE_SECONDS 0.1

static bool is_listed(const struct proc_table *list, const struct proc_entry *process)
{
    for (size_t i = list->count; i-- > 0;)
        if (list->entries[i].pid == process->pid &&
            list->entries[i].start_ticks == process->start_ticks)
            return true;
    return false;
}

static bool is_halted(int proc, const struct proc_table *stopped, const struct proc_entry *process)
{
    /* A thread deep in the kernel (D), as during vfork, takes its signal before it runs again. */
    const char *halted_states = is_listed(stopped, process) ? "TtZXD" : "TtZX";
    AUTO_FREE char *path = xasprintf("%d/task", process->pid);
    AUTO_DIR DIR *threads = open_dir(proc, path);
    for (struct dirent *item; threads && (item = next_entry(threads));) {
        uint64_t id;
        struct proc_entry thread;
        if (parse_unsigned(item->d_name, &id) &&
            proc_read_entry(dirfd(threads), (pid_t)id, &thread) == 0 &&
            !strchr(halted_states, thread.state))
            return false;
    }
    return true;
}

static bool parent_is_halted(int proc, const struct proc_table *stopped,
                             const struct proc_entry *parent, unsigned *patience)
{
    if (!parent || parent->pid == proc_init())
        return true;
    while (!is_halted(proc, stopped, parent)) {
        if (*patience == 0)
            return false;
        --*patience;
        sleep_seconds(POLL_SECONDS);
    }
    *patience = PARENT_POLLS;
    return true;
}

/* Returns how many processes were still running. One that was stopped before is never listed. */
static int stop_pass(int proc, struct proc_table *stopped)
{
    struct proc_table table;
    if (proc_table_read(proc, &table) < 0)
        return -1;
    stopped->entries =
        xreallocarray(stopped->entries, stopped->count + table.count + 1, sizeof(*table.entries));
    int running = 0;
    unsigned patience = PARENT_POLLS;
    for (size_t i = 0; i < table.count; i++) {
        const struct proc_entry *process = &table.entries[i];
        if (process->pid == proc_init() || is_halted(proc, stopped, process))
            continue;
        running++;
        if (parent_is_halted(proc, stopped, proc_table_find(&table, process->parent), &patience) &&
            proc_signal(proc, process, SIGSTOP) == 0 && !is_listed(stopped, process))
            stopped->entries[stopped->count++] = *process;
    }
    proc_table_free(&table);
    return running;
}

int signals_pause(int proc, struct proc_table *stopped, struct error *error)
{
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    /* Twice, because a process may fork between being listed and stopping. */
    for (int quiet_passes = 0; quiet_passes < 2;) {
        int running = stop_pass(proc, stopped);
        if (running < 0 || (running > 0 && monotonic_seconds() > deadline)) {
            if (running < 0)
                error_set_errno(error, "cannot list the sandbox's processes");
            else
                error_set(error, "busy", 0, "cannot pause: processes keep running; try again");
            signals_resume(proc, stopped);
            return -1;
        }
        quiet_passes = running > 0 ? 0 : quiet_passes + 1;
        if (running > 0)
            sleep_seconds(POLL_SECONDS);
    }
    return 0;
}

static bool has_news_of_a_child(int proc, const struct proc_entry *process)
{
    AUTO_BUFFER struct buffer status = {0};
    return read_process_file(proc, process, "status", &status) >= 0 &&
           field_number(buffer_text(&status), "ShdPnd:", 16) & 1U << (SIGCHLD - 1);
}

/* The SIGCHLD that waits for a parent still says "stopped". One that believes it, such as
 * script(1), stops itself in turn, and must be woken again before its own parent can see that. */
static void continue_process(int proc, const struct proc_entry *process, double deadline)
{
    bool may_stop_again = has_news_of_a_child(proc, process);
    if (proc_signal(proc, process, SIGCONT) < 0 || !may_stop_again)
        return;
    deadline = MIN(deadline, monotonic_seconds() + SETTLE_SECONDS);
    struct proc_entry now;
    while (proc_read_entry(proc, process->pid, &now) == 0) {
        if (now.state == 'T')
            proc_signal(proc, process, SIGCONT);
        if (!strchr("RD", now.state) || monotonic_seconds() > deadline)
            return;
        sleep_seconds(POLL_SECONDS);
    }
}

void signals_resume(int proc, struct proc_table *stopped)
{
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    for (size_t i = stopped->count; i-- > 0;)
        continue_process(proc, &stopped->entries[i], deadline);
    proc_table_free(stopped);
}
