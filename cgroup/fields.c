/* Reads the small text files of /proc and of cgroups. Runs in the supervisor and its disk scanner.
 */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SEPARATORS ", \n"

bool has_word(const char *list, const char *word)
{
    while (*list) {
        size_t length = strcspn(list, SEPARATORS);
        if (length == strlen(word) && starts_with(list, word))
            return true;
        list += length;
        list += strspn(list, SEPARATORS);
    }
    return false;
}

ssize_t read_in(const char *folder, const char *name, char *text, size_t capacity)
{
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    return read_line_file(AT_FDCWD, path, text, capacity);
}

bool file_has_word(const char *folder, const char *name, const char *word)
{
    char text[256];
    return read_in(folder, name, text, sizeof(text)) > 0 && has_word(text, word);
}

uint64_t field_number(const char *text, const char *key, int base)
{
    size_t length = strlen(key);
    /* Only at the start of a line: a process chooses its own name, though not a line break in it.
     */
    for (const char *line = text; *line; line += strspn(line, "\n")) {
        if (starts_with(line, key) && (line[length] == ' ' || line[length] == '\t'))
            return strtoull(line + length, NULL, base);
        line += strcspn(line, "\n");
    }
    return 0;
}

uint64_t read_number(int dir, const char *path, const char *key)
{
    char text[4096];
    if (read_line_file(dir, path, text, sizeof(text)) < 0)
        return 0;
    return key ? field_number(text, key, 10) : strtoull(text, NULL, 10);
}

int read_process_file(int proc, const struct proc_entry *process, const char *name,
                      struct buffer *content)
{
    uint64_t thread = (uint64_t)process->pid;
    if (process->state == 'Z' && process->threads > 1) {
        AUTO_FREE char *tasks = xasprintf("%d/task", process->pid);
        AUTO_DIR DIR *dir = open_dir(proc, tasks);
        for (struct dirent *item; dir && (item = next_entry(dir));)
            if (parse_unsigned(item->d_name, &thread) && thread != (uint64_t)process->pid)
                break;
    }
    AUTO_FREE char *path = xasprintf("%d/%s", (pid_t)thread, name);
    return read_file(proc, path, content);
}

bool is_interactive_shell(int proc, const struct proc_entry *process)
{
    /* Job control makes a shell lead a process group, and ignore the terminal's stop signals. */
    const uint64_t stop_signals = 1U << (SIGTSTP - 1) | 1U << (SIGTTOU - 1);
    AUTO_BUFFER struct buffer status = {0};
    return process->terminal != 0 && process->group == process->pid &&
           read_process_file(proc, process, "status", &status) >= 0 &&
           (field_number(buffer_text(&status), "SigIgn:", 16) & stop_signals) == stop_signals;
}

double thread_cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}
