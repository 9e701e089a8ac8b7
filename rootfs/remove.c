/* Removes trees that a sandbox or an archive has filled. Runs as the caller, and for files of
 * subordinate ids in a child that is root of the store's id map.
 *
 * The walk only ever goes down, one name at a time. A folder deeper than MAX_DEPTH is moved up
 * into the top folder and removed from there, so descriptors and memory stay bounded. */
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DEPTH 16
/* overlayfs cannot move a folder that came with a container's image. */
#define MAX_UNMOVABLE_DEPTH 512

struct removal {
    int top;
    uint64_t salt; /* keeps the names of lifted folders apart from any that the tree has */
    uint64_t lifted;
};

static int remove_entry(struct removal *removal, int dir, const char *name, bool is_folder,
                        int depth);

static struct short_text lifted_name(const struct removal *removal, uint64_t index)
{
    struct short_text name;
    snprintf(name.text, sizeof(name.text), "%016" PRIx64, removal->salt + index);
    return name;
}

static int lift(struct removal *removal, int dir, const char *name, int folder)
{
    if (removal->lifted == 0)
        removal->salt = random_number();
    /* Moving a folder writes to it and to both its parents. */
    if (fchmod(folder, 0700) < 0 || fchmod(dir, 0700) < 0 || fchmod(removal->top, 0700) < 0)
        return -1;
    return renameat(dir, name, removal->top, lifted_name(removal, removal->lifted++).text);
}

static int open_folder(int dir, const char *name)
{
    uint64_t resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV;
    int folder = open_resolved(dir, name, O_RDONLY | O_DIRECTORY, 0, resolve);
    if (folder < 0 && errno == EACCES && fchmodat(dir, name, 0700, AT_SYMLINK_NOFOLLOW) == 0)
        folder = open_resolved(dir, name, O_RDONLY | O_DIRECTORY, 0, resolve);
    return folder;
}

static int empty_folder(struct removal *removal, int folder, int depth)
{
    _Alignas(struct dirent64) char entries[2048];
    ssize_t size;
    while ((size = getdents64(folder, entries, sizeof(entries))) > 0) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            at += entry->d_reclen;
            if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
                remove_entry(removal, folder, name, entry->d_type == DT_DIR, depth + 1) < 0)
                return -1;
        }
    }
    return size < 0 && errno != ENOENT ? -1 : 0;
}

static int unlink_entry(int dir, const char *name, int flags, int depth)
{
    int result = unlinkat(dir, name, flags);
    /* The folder above the top is not ours to change. */
    if (result < 0 && errno == EACCES && depth > 0 && fchmod(dir, 0700) == 0)
        result = unlinkat(dir, name, flags);
    return result < 0 && errno != ENOENT ? -1 : 0;
}

/* `is_folder` is a guess, which saves a call when it is right. */
static int remove_entry(struct removal *removal, int dir, const char *name, bool is_folder,
                        int depth)
{
    if (unlink_entry(dir, name, is_folder ? AT_REMOVEDIR : 0, depth) == 0)
        return 0;
    if (errno == ENOTDIR)
        return unlink_entry(dir, name, 0, depth);
    if (errno != ENOTEMPTY && errno != EEXIST && errno != EISDIR)
        return -1;

    AUTO_CLOSE int folder = open_folder(dir, name);
    if (folder < 0)
        return errno == ENOENT ? 0 : -1;
    if (depth >= MAX_DEPTH && lift(removal, dir, name, folder) == 0)
        return 0;
    if (depth >= MAX_DEPTH && (errno != EXDEV || depth == MAX_UNMOVABLE_DEPTH))
        return -1;
    if (depth == 0)
        removal->top = folder;
    if (empty_folder(removal, folder, depth) < 0)
        return -1;
    for (uint64_t next = 0; depth == 0 && next < removal->lifted; next++)
        if (remove_entry(removal, folder, lifted_name(removal, next).text, true, 1) < 0)
            return -1;
    return unlink_entry(dir, name, AT_REMOVEDIR, depth);
}

struct tree {
    int dir;
    const char *name;
};

static int remove_tree(void *argument, struct error *error)
{
    const struct tree *tree = argument;
    struct removal removal = {.top = -1};
    if (remove_entry(&removal, tree->dir, tree->name, true, 0) == 0)
        return 0;
    error_set_errno(error, "cannot remove %s", tree->name);
    if (error->code == EBUSY || error->code == EXDEV)
        return fail_hint(error, "something is mounted in it: unmount that first");
    return -1;
}

int remove_own_tree(int dir, const char *name, struct error *error)
{
    return remove_tree(&(struct tree){dir, name}, error);
}

static int tree_abandon(const struct store *store, int dir, const char *name)
{
    struct stat work;
    struct stat here;
    if (fstatat(store->fd, STORE_WORK, &work, 0) < 0 || fstat(dir, &here) < 0 ||
        (work.st_dev == here.st_dev && work.st_ino == here.st_ino))
        return -1;
    return work_abandon(store, dir, name);
}

int store_remove_tree(const struct store *store, int dir, const char *name, struct error *error)
{
    struct tree tree = {dir, name};
    if (remove_tree(&tree, error) == 0)
        return 0;
    /* In the other modes the caller owns every file, or is root. */
    if (store->ids.mode != IDS_RANGE || (error->code != EACCES && error->code != EPERM))
        return -1;
    if (id_map_run(&store->ids, remove_tree, &tree, error) == 0)
        return 0;
    /* The name is freed all the same, and a later command that has the rights does the rest. */
    return tree_abandon(store, dir, name) < 0 ? -1 : 0;
}
