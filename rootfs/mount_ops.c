/* The few ways in which hutch mounts anything. Runs in init, as root of its namespaces; detach_tree
 * and idmap_tree also run in a supervisor that is the host's root. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_in_root(int root, const char *path)
{
    return open_resolved(root, path, O_PATH, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

static int open_or_make(int root, const char *path, bool is_directory)
{
    int fd = open_in_root(root, path);
    const char *slash = strrchr(path, '/');
    if (fd >= 0 || errno != ENOENT || !slash)
        return fd;

    AUTO_FREE char *parent_path = xstrndup(path, slash == path ? 1 : (size_t)(slash - path));
    AUTO_CLOSE int parent = open_or_make(root, parent_path, true);
    if (parent < 0)
        return -1;
    /* Neither call follows a link in the last place. */
    int made = is_directory ? mkdirat(parent, slash + 1, 0755)
                            : mknodat(parent, slash + 1, S_IFREG | 0644, 0);
    return made < 0 && errno != EEXIST ? -1 : open_in_root(root, path);
}

int open_inside(int root, const char *path, bool is_directory, struct error *error)
{
    AUTO_CLOSE int target = open_or_make(root, path, is_directory);
    struct stat status;
    if (target < 0 || fstat(target, &status) < 0)
        return fail_errno(error, "cannot make %s in the sandbox", path);
    if (S_ISDIR(status.st_mode) != is_directory)
        return fail(error, "%s is %s in the sandbox; choose another path", path,
                    is_directory ? "a file, not a folder," : "a folder, not a file,");
    return take_fd(&target);
}

/* A link that the image or an earlier command left can lead any path to the root or into /proc,
 * where a mount would forge what init and the supervisor rely on. */
int open_target(int root, const char *path, bool is_directory, struct error *error)
{
    AUTO_CLOSE int target = open_inside(root, path, is_directory, error);
    if (target < 0)
        return -1;
    struct stat top;
    struct stat status;
    struct statfs filesystem;
    if (fstat(root, &top) < 0 || fstat(target, &status) < 0 || fstatfs(target, &filesystem) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    if ((status.st_dev == top.st_dev && status.st_ino == top.st_ino) ||
        filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == DEVPTS_SUPER_MAGIC)
        return fail(error,
                    "cannot mount at %s: it leads to /, /proc or /dev/pts; choose another path",
                    path);
    return take_fd(&target);
}

/* Init's capabilities do not open a folder whose owner or group has no id here. But a command can
 * take on whichever of the two has one, and as the owner change the mode. */
static bool is_foreign(int folder)
{
    struct stat status;
    return fstat(folder, &status) == 0 && status.st_uid == UNMAPPED_ID &&
           status.st_gid == UNMAPPED_ID;
}

/* Follows no link. Leaves `*place` at -1 if the way is closed to every command. */
static int open_below(int tree, const char *path, int *place, struct error *error)
{
    AUTO_FREE char *names = xstrdup(path);
    AUTO_CLOSE int reached = -1;
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        AUTO_CLOSE int previous = take_fd(&reached);
        int folder = previous < 0 ? tree : previous;
        reached = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (reached < 0) {
            error_set_errno(error, "cannot look up %s", path);
            return error->code == EACCES && is_foreign(folder) ? 0 : -1;
        }
    }
    *place = take_fd(&reached);
    return 0;
}

int mount_at(int target, const char *path, const char *type, unsigned long flags,
             const char *options, struct error *error)
{
    char name[16];
    snprintf(name, sizeof(name), "%d", target);
    if (mount(type, name, type, flags, options) < 0)
        return fail_errno(error, "cannot mount %s", path);
    return 0;
}

int mount_new(int root, const char *path, const char *type, unsigned long flags,
              const char *options, struct error *error)
{
    AUTO_CLOSE int target = open_target(root, path, true, error);
    return target < 0 ? -1 : mount_at(target, path, type, flags, options, error);
}

static int set_attributes(int mount, unsigned flags, struct mount_attr attributes)
{
    return (int)syscall(SYS_mount_setattr, mount, "", AT_EMPTY_PATH | flags, &attributes,
                        sizeof(attributes));
}

int detach_tree(int dir, const char *path, uint64_t attributes, struct error *error)
{
    AUTO_CLOSE int tree =
        (int)syscall(SYS_open_tree, dir, path,
                     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_EMPTY_PATH);
    /* Only adding flags, and to every mount below, is what works on mounts whose own flags are
     * locked. Private, or a mount made on the copy would appear on the host too. */
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};
    if (tree < 0 || set_attributes(tree, AT_RECURSIVE, change) < 0)
        return fail_errno(error, "cannot mount %s", path);
    return take_fd(&tree);
}

int move_tree(int tree, int target, const char *path, struct error *error)
{
    if (syscall(SYS_move_mount, tree, "", target, "",
                MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    return 0;
}

int open_target_for(int tree, int root, const char *path, struct error *error)
{
    struct stat source;
    if (fstat(tree, &source) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    return open_target(root, path, S_ISDIR(source.st_mode), error);
}

int attach_tree(int tree, int root, const char *path, struct error *error)
{
    AUTO_CLOSE int target = open_target_for(tree, root, path, error);
    return target < 0 ? -1 : move_tree(tree, target, path, error);
}

int bind_tree(int dir, const char *source, uint64_t attributes, int root, const char *path,
              struct error *error)
{
    AUTO_CLOSE int tree = detach_tree(dir, source, attributes, error);
    return tree < 0 || attach_tree(tree, root, path, error) < 0 ? -1 : take_fd(&tree);
}

int bind_onto_itself(int tree, const char *path, uint64_t attributes, struct error *error)
{
    AUTO_CLOSE int place = -1;
    int result = open_below(tree, path, &place, error);
    if (place < 0)
        return result;
    AUTO_CLOSE int copy = detach_tree(place, "", attributes, error);
    return copy < 0 ? fail_errno(error, "cannot mount %s", path)
                    : move_tree(copy, place, path, error);
}

int check_leads_to(int root, const char *path, int tree, struct error *error)
{
    AUTO_CLOSE int found = open_in_root(root, path);
    struct statx there;
    struct statx wanted;
    if (found < 0 || statx(found, "", AT_EMPTY_PATH, STATX_MNT_ID, &there) < 0 ||
        statx(tree, "", AT_EMPTY_PATH, STATX_MNT_ID, &wanted) < 0 ||
        there.stx_mnt_id != wanted.stx_mnt_id)
        return fail(error,
                    "a link in the sandbox makes %s a path that leads elsewhere once the "
                    "mounts are made; choose another path",
                    path);
    return 0;
}

int bind_file(int dir, const char *name, bool read_only, int root, const char *path,
              struct error *error)
{
    if (read_only) {
        AUTO_CLOSE int tree = bind_tree(dir, name, MOUNT_ATTR_RDONLY, root, path, error);
        return tree < 0 ? -1 : 0;
    }
    AUTO_CLOSE int target = open_target(root, path, false, error);
    if (target < 0)
        return -1;
    AUTO_FREE char *from = xasprintf("%d/%s", dir, name);
    AUTO_FREE char *to = xasprintf("%d", target);
    return mount(from, to, NULL, MS_BIND, NULL) < 0 ? fail_errno(error, "cannot mount %s", path)
                                                    : 0;
}

int idmap_tree(int tree, int user_namespace)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP,
                                .userns_fd = (uint64_t)user_namespace};
    return set_attributes(tree, AT_RECURSIVE, change);
}

int make_read_only(int mount)
{
    return set_attributes(mount, 0, (struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY});
}

int cover_folder(int tree, const char *path, struct error *error)
{
    AUTO_CLOSE int place = -1;
    if (open_below(tree, path, &place, error) < 0)
        return error->code == ENOENT ? 0 : -1;
    return place < 0 ? 0 : mount_at(place, path, "tmpfs", MS_RDONLY | INERT, "mode=555", error);
}

int cover_store(const struct store *store, int tree, const char *source, struct error *error)
{
    const char *rest = path_within(store->path, source);
    /* In a flat copy, which leaves the store out, a file may have taken a folder's place. */
    if (!rest || cover_folder(tree, rest, error) == 0 || error->code == ENOTDIR)
        return 0;
    error_prepend(error, "cannot hide the store in %s: ", source);
    return -1;
}

int open_read_only_copy(const char *path, struct error *error)
{
    return detach_tree(AT_FDCWD, path, MOUNT_ATTR_RDONLY, error);
}
