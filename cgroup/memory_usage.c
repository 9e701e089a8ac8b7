/* Works out a sandbox's memory from its /proc and its tmpfs mounts, where no cgroup counts it. Runs
 * in the supervisor, which owns the sandbox's user namespace and so may read those files. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define MAX_TMPFS 256 /* for one process */
#define NESTED_SECONDS 0.05

static uint64_t bytes_of(const struct buffer *text, const char *key)
{
    return field_number(buffer_text(text), key, 10) * KIB;
}

/* Fails for a process that was killed already: its memory is as good as free. */
static int read_status(int proc, const struct proc_entry *process, struct buffer *status)
{
    if (read_process_file(proc, process, "status", status) < 0)
        return -1;
    return field_number(buffer_text(status), "ShdPnd:", 16) & 1U << (SIGKILL - 1) ? -1 : 0;
}

struct memory_use memory_estimate(int proc, const struct proc_entry *process)
{
    AUTO_BUFFER struct buffer status = {0};
    if (read_status(proc, process, &status) < 0)
        return (struct memory_use){0};
    return (struct memory_use){
        .private_bytes = bytes_of(&status, "RssAnon:") + bytes_of(&status, "VmSwap:") +
                         bytes_of(&status, "VmPTE:"),
        .shared_bytes = bytes_of(&status, "RssShmem:"),
    };
}

/* Between vfork and exec, a child shows all of its parent's memory as its own. */
static bool borrows_memory(const struct proc_table *table, const struct proc_entry *child)
{
    /* Nearly equal, because the parent's other threads run on. */
    const struct proc_entry *parent = proc_table_find(table, child->parent);
    return parent && child->cpu_ticks <= 1 &&
           child->resident_pages * 64 >= parent->resident_pages * 63 &&
           child->resident_pages * 63 <= parent->resident_pages * 64;
}

struct memory_use memory_measure(int proc, const struct proc_table *table,
                                 const struct proc_entry *process)
{
    AUTO_BUFFER struct buffer status = {0};
    AUTO_BUFFER struct buffer shares = {0};
    if (read_status(proc, process, &status) < 0)
        return (struct memory_use){0};
    if (read_process_file(proc, process, "smaps_rollup", &shares) < 0)
        return memory_estimate(proc, process);
    /* After a true fork, parent and child have at most half of each page that neither wrote. */
    bool claims_all = bytes_of(&shares, "Pss_Anon:") * 4 > bytes_of(&shares, "Anonymous:") * 3;
    if (claims_all && borrows_memory(table, process))
        return (struct memory_use){0};
    return (struct memory_use){
        .private_bytes = bytes_of(&shares, "Pss_Anon:") + bytes_of(&shares, "SwapPss:") +
                         bytes_of(&status, "VmPTE:"),
        .shared_bytes = bytes_of(&shares, "Pss_Shmem:"),
    };
}

void memory_add(struct memory_use *sum, struct memory_use part)
{
    sum->private_bytes += part.private_bytes;
    sum->shared_bytes += part.shared_bytes;
}

uint64_t memory_total(struct memory_use sum, uint64_t tmpfs_bytes)
{
    /* A mapped file of a tmpfs is in both figures, and counting it twice would kill unjustly. */
    return sum.private_bytes + MAX(sum.shared_bytes, tmpfs_bytes);
}

/* Whether it is a tmpfs that the list has not met; it has afterwards. */
static bool is_new_tmpfs(struct tmpfs_list *list, const struct mount_entry *mount)
{
    if (strcmp(mount->type, "tmpfs") != 0)
        return false;
    for (size_t i = 0; i < list->seen_count; i++)
        if (list->seen[i] == mount->device)
            return false;
    list->seen = xreallocarray(list->seen, list->seen_count + 1, sizeof(dev_t));
    list->seen[list->seen_count++] = mount->device;
    return true;
}

static int add_tmpfs_of(int proc, pid_t pid, struct tmpfs_list *list)
{
    AUTO_MOUNTS struct mount_table mounts = {0};
    AUTO_FREE char *root_path = xasprintf("%d/root", pid);
    AUTO_FREE char *table_path = xasprintf("%d/mountinfo", pid);
    AUTO_CLOSE int root = openat(proc, root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || mount_table_read(proc, table_path, &mounts) < 0)
        return -1;
    size_t most = list->seen_count + MAX_TMPFS;
    for (size_t i = 0; i < mounts.count && list->seen_count < most; i++) {
        const struct mount_entry *mount = &mounts.entries[i];
        if (!is_new_tmpfs(list, mount))
            continue;
        /* O_PATH opens nothing, and the device shows whether the path led to that mount. */
        AUTO_CLOSE int fd =
            open_resolved(root, mount->point, O_PATH, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
        struct stat info;
        if (fd < 0 || fstat(fd, &info) < 0 || info.st_dev != mount->device)
            continue;
        list->fds = xreallocarray(list->fds, list->count + 1, sizeof(int));
        list->fds[list->count++] = take_fd(&fd);
    }
    return 0;
}

int tmpfs_list_open(int proc, struct tmpfs_list *list)
{
    if (proc_shares_namespaces())
        return 0; /* a confined sandbox has no mounts */
    AUTO_MOUNTS struct mount_table outside = {0};
    if (mount_table_read(AT_FDCWD, "/proc/self/mountinfo", &outside) < 0)
        return -1;
    for (size_t i = 0; i < outside.count; i++)
        is_new_tmpfs(list, &outside.entries[i]);
    return add_tmpfs_of(proc, 1, list);
}

static ino_t mount_namespace_of(int proc, pid_t pid)
{
    AUTO_FREE char *path = xasprintf("%d/ns/mnt", pid);
    struct stat info;
    return fstatat(proc, path, &info, 0) < 0 ? 0 : info.st_ino;
}

uint64_t tmpfs_nested_bytes(int proc, const struct proc_table *table, const struct tmpfs_list *list)
{
    if (list->seen_count == 0)
        return 0;
    struct tmpfs_list nested = {.seen = xcalloc(list->seen_count, sizeof(dev_t)),
                                .seen_count = list->seen_count};
    memcpy(nested.seen, list->seen, list->seen_count * sizeof(dev_t));
    ino_t outer = mount_namespace_of(proc, 1), last = outer;
    /* A sandbox can have any number of mounts, and must not hold the supervisor up with them. */
    double enough = thread_cpu_seconds() + NESTED_SECONDS;
    for (size_t i = 0; i < table->count && nested.count < MAX_TMPFS; i++) {
        ino_t namespace = mount_namespace_of(proc, table->entries[i].pid);
        if (namespace == 0 || namespace == outer || namespace == last)
            continue;
        last = namespace;
        add_tmpfs_of(proc, table->entries[i].pid, &nested);
        if (thread_cpu_seconds() > enough)
            break;
    }
    uint64_t bytes = tmpfs_list_bytes(&nested);
    tmpfs_list_close(&nested);
    return bytes;
}

uint64_t tmpfs_list_bytes(const struct tmpfs_list *list)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < list->count; i++) {
        struct statfs info;
        if (fstatfs(list->fds[i], &info) == 0)
            bytes += (info.f_blocks - info.f_bfree) * (uint64_t)info.f_bsize;
    }
    return bytes;
}

void tmpfs_list_close(struct tmpfs_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        close_fd(&list->fds[i]);
    free(list->fds);
    free(list->seen);
    *list = (struct tmpfs_list){0};
}
