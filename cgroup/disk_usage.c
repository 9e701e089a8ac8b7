/* Counts what a sandbox holds on disk. Runs in the disk scanner, which has every capability in the
 * sandbox's user namespace. The sandbox may change the tree meanwhile, so no link is followed and
 * nothing but folders is opened. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define BLOCK_BYTES 512

struct file_size {
    dev_t device;
    ino_t inode;
    uint64_t bytes;
};

/* Files may be met twice: by hard links, by several descriptors, or moved during the walk. */
struct tally {
    struct file_size *files;
    size_t count, capacity;
};

static void tally_add(struct tally *tally, const struct stat *info)
{
    if (tally->count == tally->capacity) {
        tally->capacity = 2 * tally->capacity + 64;
        tally->files = xreallocarray(tally->files, tally->capacity, sizeof(*tally->files));
    }
    /* Even an empty file uses up an inode. */
    uint64_t bytes = (uint64_t)MAX(info->st_blocks, 1) * BLOCK_BYTES;
    tally->files[tally->count++] = (struct file_size){info->st_dev, info->st_ino, bytes};
}

static int compare_files(const void *left, const void *right)
{
    const struct file_size *a = left, *b = right;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

static uint64_t tally_finish(struct tally *tally)
{
    if (tally->count > 0)
        qsort(tally->files, tally->count, sizeof(*tally->files), compare_files);
    uint64_t bytes = 0;
    for (size_t i = 0; i < tally->count; i++)
        if (i == 0 || compare_files(&tally->files[i - 1], &tally->files[i]) != 0)
            bytes += tally->files[i].bytes;
    free(tally->files);
    return bytes;
}

/* One folder on the way from the top to where the walk is. */
struct level {
    ino_t inode;
    struct strings subfolders;
    size_t visited; /* the last of these is the way down */
};

/* Holds one descriptor however deep it goes, and no path. */
struct walk {
    int top, here;
    struct level *levels;
    size_t depth, capacity;
    struct tally tally;
};

static int open_folder(int dir, const char *name)
{
    return open_resolved(dir, name, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static void move_to(struct walk *walk, int folder)
{
    close_fd(&walk->here);
    walk->here = folder;
}

static void descend(struct walk *walk, int from, const char *name)
{
    AUTO_CLOSE int folder = open_folder(from, name);
    AUTO_DIR DIR *dir = folder < 0 ? NULL : open_dir(folder, ".");
    struct stat info;
    if (!dir || fstat(folder, &info) < 0)
        return;
    if (walk->depth == walk->capacity) {
        walk->capacity = 2 * walk->capacity + 16;
        walk->levels = xreallocarray(walk->levels, walk->capacity, sizeof(*walk->levels));
    }
    struct level *level = &walk->levels[walk->depth++];
    *level = (struct level){.inode = info.st_ino};
    for (struct dirent *item; (item = next_entry(dir));) {
        if (fstatat(folder, item->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        tally_add(&walk->tally, &info);
        if (S_ISDIR(info.st_mode))
            strings_add(&level->subfolders, item->d_name);
    }
    move_to(walk, take_fd(&folder));
}

/* Goes down from the top again by name, as far as the names still lead. */
static void retrace(struct walk *walk)
{
    move_to(walk, open_folder(walk->top, "."));
    size_t reached = 1;
    for (; reached < walk->depth; reached++) {
        const struct level *above = &walk->levels[reached - 1];
        int folder = open_folder(walk->here, above->subfolders.items[above->visited - 1]);
        if (folder < 0)
            break;
        move_to(walk, folder);
    }
    while (walk->depth > reached)
        strings_free(&walk->levels[--walk->depth].subfolders);
}

static void ascend(struct walk *walk)
{
    strings_free(&walk->levels[--walk->depth].subfolders);
    if (walk->depth == 0)
        return;
    move_to(walk, open_folder(walk->here, ".."));
    /* If the folder was moved, ".." is somewhere else, and climbing on could leave the tree. */
    struct stat info;
    if (walk->here < 0 || fstat(walk->here, &info) < 0 ||
        info.st_ino != walk->levels[walk->depth - 1].inode)
        retrace(walk);
}

uint64_t disk_tree_bytes(int dir, const char *name)
{
    AUTO_CLOSE int top = open_folder(dir, name);
    struct walk walk = {.top = top, .here = -1};
    if (top >= 0)
        descend(&walk, top, ".");
    while (walk.depth > 0) {
        struct level *level = &walk.levels[walk.depth - 1];
        if (level->visited < level->subfolders.count)
            descend(&walk, walk.here, level->subfolders.items[level->visited++]);
        else
            ascend(&walk);
    }
    close_fd(&walk.here);
    free(walk.levels);
    return tally_finish(&walk.tally);
}

/* Whether an entry of /proc/PID/fd is a regular file on the filesystem of a writable layer. */
static bool is_layer_file(const struct disk_watch *disk, DIR *descriptors, const char *name,
                          struct stat *info)
{
    AUTO_CLOSE int file = openat(dirfd(descriptors), name, O_PATH | O_CLOEXEC);
    struct statfs filesystem;
    return file >= 0 && fstat(file, info) == 0 && S_ISREG(info->st_mode) &&
           (info->st_dev == disk->plain_device ||
            (fstatfs(file, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC));
}

static DIR *open_descriptors(int proc, pid_t pid)
{
    AUTO_FREE char *path = xasprintf("%d/fd", pid);
    return open_dir(proc, path);
}

uint64_t disk_deleted_bytes(const struct disk_watch *disk, const struct proc_table *table)
{
    struct tally tally = {0};
    for (size_t i = 0; i < table->count; i++) {
        AUTO_DIR DIR *descriptors = open_descriptors(disk->proc, table->entries[i].pid);
        struct stat info;
        for (struct dirent *item; descriptors && (item = next_entry(descriptors));)
            if (is_layer_file(disk, descriptors, item->d_name, &info) && info.st_nlink == 0)
                tally_add(&tally, &info);
    }
    return tally_finish(&tally);
}

bool disk_is_open_for_writing(const struct disk_watch *disk, pid_t pid)
{
    AUTO_DIR DIR *descriptors = open_descriptors(disk->proc, pid);
    for (struct dirent *item; descriptors && (item = next_entry(descriptors));) {
        /* The link's own mode tells how the file was opened. */
        struct stat link, info;
        if (fstatat(dirfd(descriptors), item->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0 &&
            (link.st_mode & S_IWUSR) && is_layer_file(disk, descriptors, item->d_name, &info))
            return true;
    }
    return false;
}
