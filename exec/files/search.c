/* The worker for file.search: inside the sandbox, with a command's rights.
 *
 * The C library's regular expressions have no bound on time or memory and cannot be interrupted,
 * so a timer's signal watches both, and ends the process with what was found by then. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MOST_MEMORY_KIB (384L * 1024)
#define MOST_OUTPUT (8 * MIB)
#define LONGEST_LINE (4 * MIB)
#define CHUNK (128 * KIB)
#define SHOWN_BYTES 1000
#define SHOWN_BEFORE_MATCH 200

struct search {
    regex_t pattern, glob;
    bool has_glob;
    const char *top; /* put before the paths that are printed */
    uint64_t limit;
    size_t printed;
    struct buffer text; /* what is read of the present file and not yet searched */
};

/* Shared with the signal handlers. */
static struct file_summary summary;
static double deadline;
static long memory_limit_kib;

static void stop_as_too_complex(int signal)
{
    (void)signal;
    static const struct error error = {
        .kind = "bad_pattern",
        .text = "the pattern needs too much memory; use smaller counts in {}, or less nesting"};
    write_all(STDERR_FILENO, &error, sizeof(error));
    _exit(1);
}

static long peak_memory_kib(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void check_budget(int signal)
{
    if (peak_memory_kib() > memory_limit_kib)
        stop_as_too_complex(signal);
    if (monotonic_seconds() < deadline)
        return;
    summary.truncated = summary.timed_out = true;
    write_all(STDOUT_FILENO, &summary, sizeof(summary));
    _exit(0);
}

/* The handler must not print in the middle of other output. */
static void hold_timer(bool held)
{
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(held ? SIG_BLOCK : SIG_UNBLOCK, &alarm, NULL);
}

static int start_timer(uint64_t milliseconds)
{
    deadline = monotonic_seconds() + (double)milliseconds / 1000;
    memory_limit_kib = peak_memory_kib() + MOST_MEMORY_KIB;
    struct sigaction action = {.sa_handler = check_budget, .sa_flags = SA_RESTART};
    struct itimerval every = {.it_interval.tv_usec = 10000, .it_value.tv_usec = 10000};
    hold_timer(false);
    return sigaction(SIGALRM, &action, NULL) < 0 ? -1 : setitimer(ITIMER_REAL, &every, NULL);
}

/* regcomp recurses once for each repetition, and so can run out of stack. */
static int compile_guarded(struct search *search, const struct strings *options,
                           struct error *error)
{
    static char spare[64 * KIB];
    stack_t stack = {.ss_sp = spare, .ss_size = sizeof(spare)};
    stack_t old_stack;
    struct sigaction action = {.sa_handler = stop_as_too_complex, .sa_flags = SA_ONSTACK};
    struct sigaction old_action;
    if (sigaltstack(&stack, &old_stack) < 0 || sigaction(SIGSEGV, &action, &old_action) < 0)
        return fail_errno(error, "cannot guard the search");

    const char *glob = option_text(options, "glob", NULL);
    search->has_glob = glob != NULL;
    int result =
        compile_pattern(&search->pattern, option_text(options, "pattern", ""),
                        option_set(options, "fixed"), option_set(options, "ignore_case"), error);
    if (result == 0 && glob)
        result = compile_glob(&search->glob, glob, error);
    sigaction(SIGSEGV, &old_action, NULL);
    sigaltstack(&old_stack, NULL);
    return result;
}

/* Of a long line, prints the whole characters around the match. */
static void print_match(struct search *search, const char *path, uint64_t number, const char *line,
                        size_t size, size_t match)
{
    if (summary.count == search->limit || search->printed > MOST_OUTPUT) {
        summary.truncated = true;
        return;
    }
    if (size > SHOWN_BYTES) {
        size_t start = match - MIN(match, SHOWN_BEFORE_MATCH);
        while (start < match && ((unsigned char)line[start] & 0xc0) == 0x80)
            start++;
        line += start;
        size = MIN(size - start, SHOWN_BYTES);
        size -= utf8_unfinished(line, size);
    }
    AUTO_FREE char *shown_path = join_path(search->top, path);
    AUTO_BUFFER struct buffer entry = {0};
    append_entry(&entry, &(struct stat){.st_size = (off_t)number}, shown_path, line, size);
    hold_timer(true);
    if (write_all(STDOUT_FILENO, entry.data, entry.size) < 0)
        summary.truncated = true;
    hold_timer(false);
    search->printed += entry.size;
    summary.count++;
}

static void search_line(struct search *search, const char *path, uint64_t number, char *line,
                        char *end)
{
    if (end > line && end[-1] == '\r')
        end--;
    *end = '\0';
    if (number == 1 && starts_with(line, BYTE_ORDER_MARK))
        line += strlen(BYTE_ORDER_MARK);
    regmatch_t match;
    if (regexec(&search->pattern, line, 1, &match, 0) == 0)
        print_match(search, path, number, line, (size_t)(end - line), (size_t)match.rm_so);
}

static void search_file(struct search *search, int file, const char *path)
{
    struct buffer *text = &search->text;
    buffer_truncate(text, 0);
    for (uint64_t number = 1; !summary.truncated;) {
        ssize_t got = buffer_read(text, file, CHUNK);
        summary.skipped += got < 0;
        if (got < 0 || memchr(text->data + text->size - got, '\0', (size_t)got))
            return;
        char *line = text->data;
        char *end = text->data + text->size;
        for (char *newline; !summary.truncated && (newline = memchr(line, '\n', end - line));) {
            search_line(search, path, number++, line, newline);
            line = newline + 1;
        }
        if (got == 0) {
            if (line < end)
                search_line(search, path, number, line, end);
            return;
        }
        buffer_drop_front(text, (size_t)(line - text->data));
    }
}

static bool is_kernel_folder(const struct visit *visit)
{
    AUTO_CLOSE int fd = open_path(visit->folder, visit->name, O_PATH | O_NOFOLLOW);
    struct statfs filesystem;
    return fd >= 0 && fstatfs(fd, &filesystem) == 0 &&
           (filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == SYSFS_MAGIC);
}

static int search_entry(void *owner, const struct visit *visit, struct error *error)
{
    (void)error;
    struct search *search = owner;
    if (strcmp(visit->name, ".git") == 0)
        return WALK_NEXT;
    if (S_ISDIR(visit->status.st_mode))
        return is_kernel_folder(visit) ? WALK_NEXT : WALK_ENTER;
    if (!S_ISREG(visit->status.st_mode) ||
        (search->has_glob && regexec(&search->glob, visit->path, 0, NULL, 0) != 0))
        return WALK_NEXT;

    struct stat status;
    AUTO_CLOSE int file = open_regular(visit->folder, visit->name, RESOLVE_NO_SYMLINKS, &status);
    if (file >= 0)
        search_file(search, file, visit->path);
    else if (errno != ENOENT)
        summary.skipped++;
    return summary.truncated ? WALK_STOP : WALK_NEXT;
}

static int search_path(struct search *search, const char *path, struct error *error)
{
    AUTO_CLOSE int folder = open_path(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    if (folder >= 0) {
        search->top = strcmp(path, ".") == 0 ? "" : path;
        struct walk walk = {
            .visit = search_entry, .owner = search, .top = path, .skipped = &summary.skipped};
        return walk_tree(&walk, folder, error);
    }
    struct stat status;
    AUTO_CLOSE int file = open_for_reading("search", path, &status, error);
    if (file < 0)
        return -1;
    search_file(search, file, path);
    return 0;
}

int work_search(const struct strings *options, struct error *error)
{
    struct search search = {.top = "",
                            .limit = option_number(options, "limit", FILE_SEARCH_DEFAULT),
                            .text.limit = LONGEST_LINE};
    if (start_timer(option_number(options, "milliseconds", FILE_SEARCH_SECONDS * 1000UL)) < 0)
        return fail_errno(error, "cannot time the search");
    int result = compile_guarded(&search, options, error);
    if (result == 0)
        result = search_path(&search, option_text(options, "path", "."), error);
    hold_timer(true);
    regfree(&search.pattern);
    regfree(&search.glob);
    buffer_free(&search.text);
    return result < 0 ? -1 : print_result(NULL, &summary, error);
}
