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

int open_target(int root, const char *path, bool is_directory, struct error *error)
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

int mount_new(int root, const char *path, const char *type, unsigned long flags,
              const char *options, struct error *error)
{
    AUTO_CLOSE int target = open_target(root, path, true, error);
    if (target < 0)
        return -1;
    char name[16];
    snprintf(name, sizeof(name), "%d", target);
    if (mount(type, name, type, flags, options) < 0)
        return fail_errno(error, "cannot mount %s", path);
    return 0;
}

/* The kernel refuses a layer that was mounted volatile before, in case the machine has crashed
 * since. No throwaway sandbox is resumed in a later boot. */
static void clear_volatile_mark(int folder, const char *upper)
{
    AUTO_FREE char *path = xasprintf(WORK_FOLDER "/work/incompat/volatile/dirty", upper);
    for (int level = 0; level < 3 && unlinkat(folder, path, level ? AT_REMOVEDIR : 0) == 0; level++)
        *strrchr(path, '/') = '\0';
}

int mount_overlay(int target, const int *lowers, size_t lower_count, int folder, const char *upper,
                  bool throwaway, struct error *error)
{
    /* Descriptor numbers as names need no escaping, show no host path inside, and let many layers
     * fit the one page that the options may fill. */
    AUTO_BUFFER struct buffer options = {.limit = 4095};
    buffer_printf(&options, "userxattr,upperdir=%d/%s,workdir=%d/" WORK_FOLDER, folder, upper,
                  folder, upper);
    /* Without this, unmounting syncs the whole filesystem that the store is on. */
    if (throwaway) {
        clear_volatile_mark(folder, upper);
        buffer_append_text(&options, ",volatile");
    }
    for (size_t i = 0; i < lower_count; i++)
        buffer_printf(&options, "%s%d", i == 0 ? ",lowerdir=" : ":", lowers[i]);
    if (options.overflowed)
        return fail(error, "the image has too many layers (%zu)", lower_count);

    char name[16];
    snprintf(name, sizeof(name), "%d", target);
    if (mount("overlay", name, "overlay", MS_NODEV, options.data) < 0)
        return fail_errno(error, "cannot mount an overlay");
    return 0;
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

int attach_tree(int tree, int root, const char *path, struct error *error)
{
    struct stat source;
    if (fstat(tree, &source) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    AUTO_CLOSE int target = open_target(root, path, S_ISDIR(source.st_mode), error);
    return target < 0 ? -1 : move_tree(tree, target, path, error);
}

int bind_tree(int dir, const char *source, uint64_t attributes, int root, const char *path,
              struct error *error)
{
    AUTO_CLOSE int tree = detach_tree(dir, source, attributes, error);
    return tree < 0 ? -1 : attach_tree(tree, root, path, error);
}

int bind_onto_itself(int dir, const char *path, uint64_t attributes, struct error *error)
{
    AUTO_CLOSE int place = open_resolved(dir, path, O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_SYMLINKS);
    AUTO_CLOSE int tree = place < 0 ? -1 : detach_tree(place, "", attributes, error);
    if (tree < 0)
        return fail_errno(error, "cannot mount %s", path);
    return move_tree(tree, place, path, error);
}

int bind_file(int dir, const char *name, bool read_only, int root, const char *path,
              struct error *error)
{
    if (read_only)
        return bind_tree(dir, name, MOUNT_ATTR_RDONLY, root, path, error);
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

int cover_folder(int root, const char *path, struct error *error)
{
    AUTO_CLOSE int existing = open_in_root(root, path);
    /* What this process cannot reach, no command can: they all have fewer rights. */
    if (existing < 0 && (errno == ENOENT || errno == EACCES))
        return 0;
    return mount_new(root, path, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=555",
                     error);
}

int cover_store(const struct store *store, int root, const char *source, const char *target,
                struct error *error)
{
    const char *rest = path_within(store->path, source);
    if (!rest)
        return 0;
    AUTO_FREE char *inside = xasprintf("%s/%s", target, rest);
    return cover_folder(root, inside, error);
}

int open_read_only_copy(const char *path, struct error *error)
{
    return detach_tree(AT_FDCWD, path, MOUNT_ATTR_RDONLY, error);
}
