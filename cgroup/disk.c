/* Holds --disk. A walk of the writable layers can take seconds, and must pass folders of any owner
 * and mode, so it runs in a child of the supervisor: the scanner. That joins the sandbox's user
 * namespace and no other, so the sandbox cannot see it. It sends the supervisor a report each time
 * the limit is passed. */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#define TICK_SECONDS 0.05
/* The time between scans, at the least and as a multiple of what the last one cost. */
#define ROUTINE_SECONDS 2.0
#define ROUTINE_COST_FACTOR 50
#define URGENT_COST_FACTOR 3
/* What a sandbox past its limit may still write, so that it can tidy up. */
#define TIDYING_ROOM MIB
#define RESTART_SECONDS 0.5

struct disk_report {
    int failure; /* an errno, from a scanner that cannot start */
    uint64_t bytes;
};

struct scanner {
    const struct disk_watch *disk;
    int reports;
    bool store_is_tmpfs;
    uint64_t ceiling; /* the limit; more while the sandbox is past that */
    unsigned strikes; /* since it was last within the limit */
    struct write_counts counts;
    /* Of the last scan. */
    uint64_t bytes, free_before;
    double cost;
};

static uint64_t free_bytes(int folder)
{
    struct statfs info;
    return fstatfs(folder, &info) < 0 ? 0 : info.f_bfree * (uint64_t)info.f_bsize;
}

static void scan(struct scanner *scanner)
{
    const struct disk_watch *disk = scanner->disk;
    double cost_before = thread_cpu_seconds();
    scanner->free_before = free_bytes(disk->folder);
    struct proc_table table = {0};
    proc_table_read(disk->proc, &table);
    scanner->bytes = disk_deleted_bytes(disk, &table);
    proc_table_free(&table);
    for (size_t i = 0; i < disk->layers.count; i++)
        scanner->bytes += disk_tree_bytes(disk->folder, disk->layers.items[i]);
    scanner->bytes -= MIN(scanner->bytes, disk->given_bytes);
    scanner->cost = thread_cpu_seconds() - cost_before;
}

/* Ends the scanner if the supervisor's end of the pipe is closed. */
static void tick(const struct scanner *scanner)
{
    struct pollfd supervisor = {.fd = scanner->reports};
    if (poll(&supervisor, 1, (int)(TICK_SECONDS * 1000)) > 0)
        _exit(0);
}

/* The filesystem's free space is a quick hint that the sandbox has passed its ceiling, or has made
 * room so that the ceiling must come down. Only a hint: others write there, and delete. */
static void wait_for_next_scan(const struct scanner *scanner)
{
    double start = monotonic_seconds();
    uint64_t last_free = scanner->free_before, taken = 0, freed = 0;
    for (;;) {
        tick(scanner);
        uint64_t free_now = free_bytes(scanner->disk->folder);
        taken += last_free - MIN(free_now, last_free);
        freed += free_now - MIN(free_now, last_free);
        last_free = free_now;
        bool urgent = scanner->bytes + taken > scanner->ceiling ||
                      (scanner->strikes > 0 && freed > TIDYING_ROOM);
        double wait = urgent ? scanner->cost * URGENT_COST_FACTOR
                             : MAX(ROUTINE_SECONDS, scanner->cost * ROUTINE_COST_FACTOR);
        if (monotonic_seconds() >= start + wait)
            return;
    }
}

static void strike(struct scanner *scanner, const struct write_counts *now)
{
    struct disk_report report = {.bytes = scanner->bytes};
    /* First, so that it is there for whoever learns that a writer has died. */
    write_all(scanner->reports, &report, sizeof(report));
    unsigned kills = disk_stop_writers(scanner->disk, &scanner->counts, now, ++scanner->strikes);
    /* What the killed wrote during the scan must not count as growing again. */
    if (kills > 0) {
        tick(scanner);
        scan(scanner);
    }
    scanner->ceiling = MAX(scanner->disk->limit, scanner->bytes + TIDYING_ROOM);
}

static void check(struct scanner *scanner)
{
    const struct disk_watch *disk = scanner->disk;
    /* Before the scan, so that whatever that misses is blamed on its writer next time. */
    struct write_counts counts;
    write_counts_read(disk->proc, scanner->store_is_tmpfs, &counts);
    scan(scanner);
    if (scanner->bytes <= disk->limit) {
        scanner->strikes = 0;
        scanner->ceiling = disk->limit;
    } else if (scanner->bytes <= scanner->ceiling) {
        /* The old counts stay, so that a slow writer's bytes add up. */
        scanner->ceiling = MIN(scanner->ceiling, scanner->bytes + TIDYING_ROOM);
        write_counts_free(&counts);
        return;
    } else {
        write_counts_free(&counts);
        write_counts_read(disk->proc, scanner->store_is_tmpfs, &counts);
        strike(scanner, &counts);
    }
    write_counts_free(&scanner->counts);
    scanner->counts = counts;
}

_Noreturn static void run_scanner(const struct disk_watch *disk, int reports)
{
    /* It must hold no lock, socket or pipe of the supervisor's. The pipe ends it between scans,
     * and the signal during one; joining a namespace would cancel that signal, so it comes last. */
    const int keep[] = {reports, disk->folder, disk->proc};
    struct statfs store = {0};
    struct disk_report first = {0};
    if ((!proc_shares_namespaces() && setns(disk->init_pidfd, CLONE_NEWUSER) < 0) ||
        close_other_fds(keep, COUNT(keep)) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fstatfs(disk->folder, &store) < 0)
        first.failure = errno;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fd != reports && fd != disk->folder && fd != disk->proc)
            close(fd);
    if (write_all(reports, &first, sizeof(first)) < 0 || first.failure)
        _exit(EXIT_HUTCH_ERROR);

    struct scanner scanner = {.disk = disk,
                              .reports = reports,
                              .store_is_tmpfs = store.f_type == TMPFS_MAGIC,
                              .ceiling = disk->limit};
    for (;;) {
        check(&scanner);
        wait_for_next_scan(&scanner);
    }
}

void disk_watch_stop(struct disk_watch *disk)
{
    timer_stop(&disk->restart);
    if (watch_is_open(&disk->reports))
        kill_child(disk->scanner);
    watch_close(&disk->reports);
}

static void restart_scanner(void *owner)
{
    struct disk_watch *disk = owner;
    struct error error;
    if (disk_watch_start(disk, &error) == 0)
        return;
    /* Nothing holds the limit now, so the sandbox may not go on. */
    if (pidfd_signal(disk->init_pidfd, SIGKILL) == 0)
        report_limit(disk->reporter, "disk", "%s; ended the sandbox", error.text);
}

static void on_report(void *owner, uint32_t events)
{
    (void)events;
    struct disk_watch *disk = owner;
    struct disk_report report;
    if (read_full(disk->reports.fd, &report, sizeof(report)) != sizeof(report)) {
        disk_watch_stop(disk);
        timer_start(&disk->restart, RESTART_SECONDS, restart_scanner, disk);
        return;
    }
    report_limit(disk->reporter, "disk",
                 "%s written (the limit is %s): killed the writers; delete files to write more",
                 format_size(report.bytes).text, format_size(disk->limit).text);
}

void disk_watch_refresh(struct disk_watch *disk)
{
    while (watch_is_open(&disk->reports) &&
           poll(&(struct pollfd){disk->reports.fd, POLLIN}, 1, 0) > 0)
        on_report(disk, 0);
}

int disk_watch_start(struct disk_watch *disk, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot enforce --disk: cannot make a pipe");
    AUTO_CLOSE int reports = ends[0];
    /* Only libc's own fork leaves the child no lock of malloc that another thread held. */
    pid_t pid = fork();
    if (pid == 0)
        run_scanner(disk, ends[1]);
    close_fd(&ends[1]);
    if (pid < 0)
        return fail_errno(error, "cannot enforce --disk: cannot start a process");
    disk->scanner = pid;

    struct disk_report first;
    if (read_full(reports, &first, sizeof(first)) != sizeof(first))
        first.failure = ESRCH;
    if (first.failure) {
        kill_child(disk->scanner);
        errno = first.failure;
        return fail_errno(error, "cannot enforce --disk: cannot join the sandbox's user namespace");
    }
    watch_start(&disk->reports, take_fd(&reports), EPOLLIN, on_report, disk);
    return 0;
}
