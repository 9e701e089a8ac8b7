/* What the files of this folder share with each other, and with their tests. */
#pragma once

#include "cgroup/cgroup.h"

/* How long a pause or a removal waits for processes that the kernel holds up. */
#define PATIENCE_SECONDS 5.0

struct reporter {
    void (*on_limit)(void *owner, const char *limit, const char *detail);
    void *owner;
};

void report_limit(const struct reporter *reporter, const char *limit, const char *format, ...)
    PRINTF(3);

/* ---- fields.c: the text of /proc and of cgroups ---- */

/* Whether `word` is one of the words in `list`, which commas or white space separate. */
bool has_word(const char *list, const char *word);
/* read_line_file, in a folder that is known by its path. */
ssize_t read_in(const char *folder, const char *name, char *text, size_t capacity);
bool file_has_word(const char *folder, const char *name, const char *word);
/* The number on the line that starts with `key` and white space; 0 if there is none. */
uint64_t field_number(const char *text, const char *key, int base);
/* The same for a small file; with no key, the file's first number. 0 if it cannot be read. */
uint64_t read_number(int dir, const char *path, const char *key);
/* A file of /proc/PID, from a thread that is alive: once the first has ended, its files are blank.
 */
int read_process_file(int proc, const struct proc_entry *process, const char *name,
                      struct buffer *content);
/* Whether it is an interactive shell. Used to spare those, never to trust them. */
bool is_interactive_shell(int proc, const struct proc_entry *process);
/* For pacing: unlike the time that passed, it does not grow when a sandbox hogs the machine. */
double thread_cpu_seconds(void);

/* ---- mountinfo.c ---- */

struct mount_entry {
    dev_t device;
    const char *root; /* the folder of the filesystem that is mounted */
    const char *point;
    const char *type;
    const char *options; /* the filesystem's */
};

struct mount_table {
    struct mount_entry *entries;
    size_t count;
    struct buffer text; /* what the entries point into */
};

int mount_table_read(int dir, const char *path, struct mount_table *table);
void mount_table_free(struct mount_table *table);
#define AUTO_MOUNTS __attribute__((cleanup(mount_table_free)))

/* ---- hierarchy.c: where cgroups are ---- */

struct hierarchies {
    struct mount_table mounts;
    struct buffer membership; /* /proc/self/cgroup */
};

/* `self` is the caller's folder in /proc. */
int hierarchies_read(const char *self, struct hierarchies *hierarchies);
void hierarchies_free(struct hierarchies *hierarchies);
/* The folder of the cgroup `name`, or of the caller's if that is NULL, in the v1 hierarchy that has
 * `controller`, or in v2 if that is NULL. NULL if no mount shows it. */
char *hierarchy_folder(const struct hierarchies *hierarchies, const char *controller,
                       const char *name);
/* A cgroup's name, from a name or from its folder in any hierarchy. */
char *hierarchy_name(const struct hierarchies *hierarchies, const char *given, struct error *error);

/* ---- scope.c: cgroups from systemd ---- */

enum cgroup_source scope_find_source(const struct hierarchies *hierarchies, const char *controller,
                                     struct error *error);
/* Moves this process to a new delegated scope, and returns the name of that cgroup, which is empty.
 * Or prints why not, and returns NULL. */
char *scope_enter(struct hierarchies *hierarchies);

/* ---- groups.c: one sandbox's cgroups ---- */

#define MOST_PIDS 4194304 /* the kernel's PID_MAX_LIMIT */

/* In each hierarchy, GROUP_PREFIX and a random number name the cgroup that holds the limits. */
#define GROUP_PREFIX "hutch-"
#define GROUP_INIT "init"
#define GROUP_COMMANDS "commands"
#define LEAF_NAME "all"
#define GROUP_LEAF GROUP_COMMANDS "/" LEAF_NAME
/* In the sandbox's folder: the folders of those cgroups, one a line. */
#define GROUPS_NOTE "cgroups"

enum job {
    JOB_MEMORY,
    JOB_PIDS,
    JOB_CPU_LIMIT,
    JOB_CPU_TIME,
    JOB_FREEZE,
    JOB_COUNT
};

struct group {
    char *path;
    int fd;
    bool v2;
    const char *leaf; /* the cgroup beneath it that commands are in */
};

struct groups {
    struct group all[JOB_COUNT];
    size_t count;
    struct group bounded;                 /* GROUP_COMMANDS, if that holds the memory limit */
    const struct group *doing[JOB_COUNT]; /* NULL for a job that no cgroup does */
    bool swap_escapes;                    /* the host has swap, which the limit does not count */
    unsigned keepers;                     /* in the cgroups, but not counted towards --pids */
    struct door init_door, command_door;
};

#define GROUPS_NONE \
    ((struct groups){.bounded.fd = -1, .init_door = DOOR_NONE, .command_door = DOOR_NONE})

/* Adds to GROUPS_NONE as many as the host allows, which may be none. */
int groups_create(struct groups *groups, const struct resources_options *options,
                  struct error *error);
/* Closes descriptors; resources_clear_stale removes the cgroups. */
void groups_close(struct groups *groups);

/* ---- accounting.c: what cgroups count ---- */

struct counter {
    struct watch watch; /* of the file that holds the count */
    uint64_t seen;
};

struct accounting {
    const struct limits *limits;
    const struct reporter *reporter;
    struct counter oom_kills, refused_forks;
    double last_fork_report;
    struct watch v1_oom;
    struct timer v1_oom_delay;
};

int accounting_start(struct accounting *accounting, const struct groups *groups,
                     struct error *error);
/* Reads the counters, and reports those that grew. */
void accounting_refresh(struct accounting *accounting);
void accounting_stop(struct accounting *accounting);
/* Fills in the figures that a cgroup counts, and leaves the others. */
void accounting_usage(const struct groups *groups, struct usage *usage);

/* ---- freezer.c and signal_pause.c ---- */

int freezer_freeze(const struct group *group, struct error *error);
int freezer_thaw(const struct group *group, struct error *error);

/* `stopped` lists the processes that the pause stopped, parents first. */
int signals_pause(int proc, struct proc_table *stopped, struct error *error);
void signals_resume(int proc, struct proc_table *stopped);

/* ---- cpus.c ---- */

/* Picks `cpus`, rounded up, of those in `allowed`. */
int cpus_choose(double cpus, const cpu_set_t *allowed, cpu_set_t *chosen, struct error *error);

/* ---- memory_usage.c: memory as /proc shows it ---- */

/* In bytes. Files that the kernel can drop and read again are left out. */
struct memory_use {
    uint64_t private_bytes; /* swap and page tables too */
    uint64_t shared_bytes;
};

/* Quick, and never too low: a page that several processes map counts for each of them. */
struct memory_use memory_estimate(int proc, const struct proc_entry *process);
/* Slow: a page is divided among the processes that map it. */
struct memory_use memory_measure(int proc, const struct proc_table *table,
                                 const struct proc_entry *process);
void memory_add(struct memory_use *sum, struct memory_use part);
/* The whole sandbox's memory, from the sum over its processes and the content of its tmpfs. */
uint64_t memory_total(struct memory_use sum, uint64_t tmpfs_bytes);

struct tmpfs_list {
    int *fds;
    size_t count;
    dev_t *seen; /* the devices of those, and of the tmpfs mounts that do not count */
    size_t seen_count;
};

/* The tmpfs mounts that the sandbox has and the caller has not. */
int tmpfs_list_open(int proc, struct tmpfs_list *list);
uint64_t tmpfs_list_bytes(const struct tmpfs_list *list);
/* What is in the tmpfs mounts that commands made for themselves, in namespaces of their own. */
uint64_t tmpfs_nested_bytes(int proc, const struct proc_table *table,
                            const struct tmpfs_list *list);
void tmpfs_list_close(struct tmpfs_list *list);

/* ---- watchdog.c: memory and pids where no cgroup holds them ---- */

struct watchdog {
    uint64_t memory_limit, pids_limit; /* 0 if that is not its job */
    const struct reporter *reporter;
    int proc;
    struct timer timer;
    struct tmpfs_list tmpfs;
    uint64_t memory_ceiling; /* the limit; more while files in tmpfs alone fill that */
    uint64_t memory_peak, oom_kills;
    uint64_t last_pids;
    /* The check in progress. */
    struct proc_table table;
    struct memory_use *uses; /* one for each process in the table */
    size_t next;
    bool measuring;
    double cost;
};

int watchdog_start(struct watchdog *watchdog, int proc, struct error *error);
void watchdog_stop(struct watchdog *watchdog);

/* ---- disk.c, disk_usage.c and disk_writers.c ---- */

struct disk_watch {
    uint64_t limit;
    const struct reporter *reporter;
    struct strings layers;
    dev_t plain_device; /* of layers that are no overlay's; 0 if there are none */
    uint64_t given_bytes;
    int folder, init_pidfd, proc;
    pid_t scanner; /* a child that is not reaped, while `reports` is open */
    struct watch reports;
    struct timer restart;
};

int disk_watch_start(struct disk_watch *disk, struct error *error);
/* Takes the reports that are waiting. */
void disk_watch_refresh(struct disk_watch *disk);
void disk_watch_stop(struct disk_watch *disk);

/* Bytes on disk beneath `name`, at any depth. A file with many names counts once. */
uint64_t disk_tree_bytes(int dir, const char *name);
/* Bytes in files of the writable layers that are deleted, but that a process still has open. */
uint64_t disk_deleted_bytes(const struct disk_watch *disk, const struct proc_table *table);
/* Whether the process has a file of a writable layer open for writing. */
bool disk_is_open_for_writing(const struct disk_watch *disk, pid_t pid);

/* How much each process had written at one moment. */
struct write_counts {
    struct proc_table table;
    uint64_t *bytes;
};

void write_counts_read(int proc, bool store_is_tmpfs, struct write_counts *counts);
void write_counts_free(struct write_counts *counts);
/* Ends what wrote between the two moments, more widely with each `strike` (from 1).
 * Returns how many processes it killed. */
unsigned disk_stop_writers(const struct disk_watch *disk, const struct write_counts *before,
                           const struct write_counts *now, unsigned strike);
