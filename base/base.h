/* Plumbing for every hutch program. Knows nothing of sandboxes.
 *
 * Conventions: a function that takes a `struct error *` returns -1 (or NULL) after filling it in.
 * One that takes none returns -1 with errno set. Descriptors are close-on-exec from birth. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

/* The exit status of a hutch program that failed itself. */
#define EXIT_HUTCH_ERROR 125

/* ---- error.c ---- */

/* Holds no pointer, so a failing child can write it to its parent as it is. */
struct error {
    int code;       /* errno, or 0 */
    char kind[28];  /* the protocol's stable `data.kind` */
    char text[992]; /* "what failed on what: why; the fix" */
};

void error_set(struct error *error, const char *kind, int code, const char *format, ...) PRINTF(4);
void error_append(struct error *error, const char *format, ...) PRINTF(2);
/* Appends after a semicolon, or after a space if the text so far ends with a question. */
void error_add_hint(struct error *error, const char *format, ...) PRINTF(2);
void error_prepend(struct error *error, const char *format, ...) PRINTF(2);
void error_set_errno(struct error *error, const char *format, ...) PRINTF(2);
/* Makes an error that another process wrote safe to use. */
void error_sanitize(struct error *error);

/* Each is an expression of value -1, in a form that static analysis can see through.
 * fail_errno adds ": " and errno's text, and derives the kind from errno. */
#define fail(error, ...) (error_set(error, "failed", 0, __VA_ARGS__), -1)
#define fail_as(error, kind, ...) (error_set(error, kind, 0, __VA_ARGS__), -1)
#define fail_errno(error, ...) (error_set_errno(error, __VA_ARGS__), -1)
#define fail_hint(error, ...) (error_add_hint(error, __VA_ARGS__), -1)

/* Prints "hutch: TEXT" to stderr, with control characters made harmless. */
void notice(const char *format, ...) PRINTF(1);
/* Prints the error and returns EXIT_HUTCH_ERROR. */
int error_report(const struct error *error);

/* ---- memory.c: allocation that exits when memory runs out, and lists of strings ---- */

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *old, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrndup(const char *text, size_t size) __attribute__((returns_nonnull));
/* Frees `*text`, and puts a copy of `value`, or NULL, in its place. */
void replace_text(char **text, const char *value);
char *xasprintf(const char *format, ...) PRINTF(1) __attribute__((returns_nonnull));
void free_pointer(void *pointer_to_pointer);
#define AUTO_FREE __attribute__((cleanup(free_pointer)))

struct strings {
    char **items; /* owned; NULL when empty, else ended by NULL as argv is */
    size_t count;
};

void strings_add(struct strings *list, const char *text);
void strings_take(struct strings *list, char *text);
void strings_add_all(struct strings *list, const struct strings *more);
bool strings_contain(const struct strings *list, const char *text);
void strings_sort(struct strings *list);
void strings_free(struct strings *list);
#define AUTO_STRINGS __attribute__((cleanup(strings_free)))

/* For lists of NAME=VALUE. */
const char *env_get(const struct strings *env, const char *name);
void env_put(struct strings *env, const char *assignment);

/* ---- buffer.c ---- */

#define BUFFER_DEFAULT_LIMIT (512 * MIB)

/* Growing bytes with a cap. An append past the cap is dropped and sets `overflowed`. */
struct buffer {
    char *data; /* followed by a NUL, once anything was appended */
    size_t size;
    size_t capacity;
    size_t limit; /* 0 means BUFFER_DEFAULT_LIMIT */
    bool overflowed;
};

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF(2);
/* One read(2) of at most `most` bytes. Fails with EFBIG when the buffer is full. */
ssize_t buffer_read(struct buffer *buffer, int fd, size_t most);
/* Reads to the end of the file. Fails with EFBIG if that is past the cap. */
int buffer_read_all(struct buffer *buffer, int fd);
void buffer_drop_front(struct buffer *buffer, size_t size);
void buffer_truncate(struct buffer *buffer, size_t size);
/* The content as a string; never NULL. */
const char *buffer_text(const struct buffer *buffer);
/* Leaves an empty buffer with the same cap. */
void buffer_free(struct buffer *buffer);
#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

/* ---- file.c: descriptors and small files ---- */

#define MAX_PASSED_FDS 16

/* Closes *fd unless it is -1, and sets it to -1. Keeps errno. */
void close_fd(int *fd);
void close_dir(DIR **dir);
int take_fd(int *fd);
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
#define AUTO_DIR __attribute__((cleanup(close_dir)))

/* openat2(2) with O_CLOEXEC; `resolve` holds RESOLVE_* flags. */
int open_resolved(int dir, const char *path, int flags, mode_t mode, uint64_t resolve);
DIR *open_dir(int dir, const char *path);
/* The next entry other than "." and "..". */
struct dirent *next_entry(DIR *dir);
int set_nonblocking(int fd);
int write_all(int fd, const void *data, size_t size);
/* Returns how much was read: less than `size` only at the end of the file. */
ssize_t read_full(int fd, void *data, size_t size);
int read_file(int dir, const char *path, struct buffer *content);
/* One read into `text`, ended by NUL: for the small files of /proc and cgroups. */
ssize_t read_line_file(int dir, const char *path, char *text, size_t capacity);
/* One write to a file that exists: for the same. */
int write_line_file(int dir, const char *path, const char *format, ...) PRINTF(3);
int create_file(int dir, const char *path, mode_t mode, const char *text);
/* Replaces `name` in `dir` in one step. `durable` also waits for the disk. */
int replace_file(int dir, const char *name, const void *data, size_t size, bool durable);
/* mkdir -p */
int make_directories(int dir, const char *path, mode_t mode);
ssize_t send_with_fds(int socket, const void *data, size_t size, const int *fds, size_t count);
/* `fds` has room for MAX_PASSED_FDS. */
ssize_t receive_with_fds(int socket, void *data, size_t size, int *fds, size_t *count);

/* ---- process.c ---- */

/* The path of a file installed with this program, such as "libexec/hutch/hutch-image". */
char *installed_path(const char *relative);
/* Closes every descriptor above 2 that is not listed. Negative entries are ignored. */
int close_other_fds(const int *keep, size_t count);
/* Raises the soft limit on open files to the hard one, or puts it back. */
void raise_file_limit(bool raised);
/* Unblocks every signal and restores every default action. */
void reset_signals(void);
/* Blocks all that can be, also the two that libc keeps for its threads. */
void block_signals(void);
/* A wait status as a shell reports it: the exit code, or 128 plus the signal. */
int exit_code_of(int wait_status);
/* Like vfork(2), with extra CLONE_* flags: returns once the child has left `start`, by exec or with
 * an exit status. `pidfd` may be NULL. */
pid_t spawn_sharing_memory(int (*start)(void *), void *argument, int flags, int *pidfd);
/* fork(2), but the child is killed when the calling thread ends, unless it has changed its ids. */
pid_t fork_tied(void);
/* Waits for a child and returns its exit_code_of. */
int wait_for_child(pid_t pid);
/* The same after a SIGKILL. It does not wait for a child that it could not signal. */
int kill_child(pid_t pid);
int pidfd_of(pid_t pid);
/* Takes a pidfd or a descriptor of /proc/PID. */
int pidfd_signal(int pidfd, int signal);
/* The calling process's effective set, as a bit for each capability. */
int read_capabilities(uint64_t *held);
/* False if the kernel does not say, so no protection may depend on it. */
bool has_capability(int capability);
uint64_t random_number(void);

/* ---- thread.c ---- */

/* It has a stack of 256 KiB, and takes no signals. */
int start_detached_thread(void *(*run)(void *), void *argument);

/* ---- program.c ---- */

/* The path of a program in the system's own folders, whatever PATH says; or NULL. An absolute
 * path stands for itself. */
char *find_system_program(const char *name);
/* Runs one with no environment and no input, and waits. What it prints goes to `output`, which may
 * be NULL, and into the error if its status is not 0. */
int run_system_program(const char *const *argv, struct buffer *output, struct error *error);

/* ---- proctable.c: a process's init and its descendants, as one mount of /proc shows them ---- */

struct proc_entry {
    pid_t pid, parent, group, session;
    pid_t terminal_group; /* the foreground group of its controlling terminal */
    dev_t terminal;
    char state;
    uint64_t threads;
    uint64_t cpu_ticks;   /* its own and its reaped children's */
    uint64_t start_ticks; /* with the pid, identifies the process */
    uint64_t resident_pages;
};

struct proc_table {
    struct proc_entry *entries; /* in order of pid */
    size_t count;
};

/* Names the one init that this process deals with. Until then it is pid 1, and all that a /proc
 * shows is its family. Once another init has ended, its family is empty. */
int proc_set_init(int proc, pid_t pid);
pid_t proc_init(void);
/* Whether init is an ordinary process, in its caller's namespaces, and not a pid 1. */
bool proc_shares_namespaces(void);
/* Whether a process or thread is a descendant of init. */
bool proc_is_inside(int proc, pid_t pid);

int proc_read_entry(int proc, pid_t pid, struct proc_entry *entry);
/* Init and its descendants. */
int proc_table_read(int proc, struct proc_table *table);
const struct proc_entry *proc_table_find(const struct proc_table *table, pid_t pid);
/* `marks` has a place for each entry. Marks the descendants of all that are marked. */
void proc_mark_descendants(const struct proc_table *table, bool *marks);
void proc_table_free(struct proc_table *table);
#define AUTO_TABLE __attribute__((cleanup(proc_table_free)))
/* Signals exactly that process; ESRCH if another has taken its pid, or if it is not inside. */
int proc_signal(int proc, const struct proc_entry *entry, int signal);
/* Kills a process. Where pids inside are the caller's own, its whole group goes in the same step,
 * which no fork can outrun. */
int proc_kill_group(int proc, const struct proc_entry *entry);
/* The kernel can hold a killed process for good, as it does two that trace each other's exit. */
#define KILL_PATIENCE_SECONDS 60
/* For a subreaper that is its own init: returns once it has no descendant, or after that long. It
 * can be outrun only by processes that may still change their group. */
void proc_kill_descendants(int proc);

/* Differs after each start of the machine. */
struct boot {
    char id[40];
};

int read_boot(struct boot *boot, struct error *error);

/* ---- loop.c: the process's one event loop ---- */

/* A callback may remove or free any watch or timer, its own too. Both start zeroed. */
struct watch {
    int fd;
    uint32_t events; /* EPOLLIN, EPOLLOUT; 0 while not watched */
    void (*ready)(void *owner, uint32_t events);
    void *owner;
};

struct timer {
    struct timer *next;
    bool armed;
    double due;
    void (*expired)(void *owner);
    void *owner;
};

void watch_start(struct watch *watch, int fd, uint32_t events,
                 void (*ready)(void *owner, uint32_t events), void *owner);
/* Changes what is waited for; 0 suspends the watch. */
void watch_set(struct watch *watch, uint32_t events);
/* Ends the watch and closes its descriptor. Does nothing to a zeroed or closed watch. */
void watch_close(struct watch *watch);
bool watch_is_open(const struct watch *watch);
void timer_start(struct timer *timer, double seconds, void (*expired)(void *owner), void *owner);
void timer_stop(struct timer *timer);
/* Waits for one event or timer and runs its callback. */
void loop_step(void);
double monotonic_seconds(void);
double epoch_seconds(void);
void sleep_seconds(double seconds);

/* ---- text.c ---- */

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool starts_with(const char *text, const char *prefix);
/* The rest of `path` after `folder`: "" if they are the same, and NULL if it lies elsewhere. */
const char *path_within(const char *path, const char *folder);
/* The length of the UTF-8 character at `data`; 0 if it is invalid; -1 if `size` cuts it short. */
int utf8_length(const char *data, size_t size);
bool is_utf8(const char *data, size_t size);
/* How many bytes at the end of `data` begin a character that is not complete yet. */
size_t utf8_unfinished(const char *data, size_t size);
/* Appends text for a person's terminal: control characters and invalid bytes become \xNN. */
void append_printable(struct buffer *out, const char *data, size_t size);
void append_base64(struct buffer *out, const void *data, size_t size);
int decode_base64(struct buffer *out, const char *text);
/* Appends `text` as one word for a POSIX shell. */
void append_shell_word(struct buffer *out, const char *text);
/* Appends words as a person would type them: quoted only where that is needed. */
void append_command_line(struct buffer *out, const struct strings *words);
/* The choices that `word` is most likely a typing mistake for, as a new "A, B or C"; or NULL. */
char *closest_words(const char *word, const struct strings *choices);
/* Adds "; did you mean X?" or else the list of choices. Returns -1. */
int fail_suggest(struct error *error, const char *word, const struct strings *choices);

/* ---- units.c ---- */

/* "512m", "2G", "1.5GiB" or plain bytes; units are powers of 1024. */
int parse_size(const char *text, uint64_t *bytes, struct error *error);
/* "90", "1.5s", "500ms", "10m", "2h" or "1d". */
int parse_duration(const char *text, double *seconds, struct error *error);
/* Decimal digits and nothing else. */
bool parse_unsigned(const char *text, uint64_t *value);

struct short_text {
    char text[32];
};

/* "1.5 GiB" */
struct short_text format_size(uint64_t bytes);
/* "3 minutes" */
struct short_text format_age(double seconds);
