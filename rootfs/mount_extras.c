/* Mounts the volumes, tmpfs and devices that the user asked for. Runs in init, as root of its
 * namespaces; detach_volume also runs in the supervisor. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

/* A source had its links resolved when the sandbox was made. One on its path now could be the work
 * of a sandbox that has a folder above it as a volume. */
int detach_volume(const struct mount_plan *plan, const struct volume *volume, struct error *error)
{
    AUTO_CLOSE int source = open_resolved(AT_FDCWD, volume->source, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (source < 0 && errno == ELOOP)
        return fail(error, "the volume %s now leads through a link; put the real folder back",
                    volume->source);
    if (source < 0)
        return fail_errno(error, "cannot use the volume %s", volume->source);
    bool writable = volume->mode == VOLUME_RW && !is_own_file(plan, volume->source);
    uint64_t attributes = MOUNT_ATTR_NODEV | (writable ? 0 : MOUNT_ATTR_RDONLY);
    int tree = detach_tree(source, "", attributes, error);
    if (tree < 0)
        return fail_errno(error, "cannot mount the volume %s", volume->source);
    return tree;
}

int detach_extras(const struct mount_plan *plan, int *trees, struct error *error)
{
    const struct mounts_spec *spec = plan->spec;
    for (size_t i = 0; i < spec->volume_count; i++) {
        trees[i] = i < plan->idmapped_count ? plan->idmapped[i]
                                            : detach_volume(plan, &spec->volumes[i], error);
        if (trees[i] < 0)
            return -1;
    }
    for (size_t i = 0; i < spec->device_count; i++) {
        int *tree = &trees[spec->volume_count + i];
        struct stat status;
        *tree = detach_tree(AT_FDCWD, spec->devices[i].source, MOUNT_ATTR_RDONLY, error);
        if (*tree < 0)
            return -1;
        if (fstat(*tree, &status) < 0 || !(S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)))
            return fail(error, "%s is not a device; use -v for files and folders",
                        spec->devices[i].source);
    }
    return detach_nested(plan, trees + spec->volume_count + spec->device_count, error);
}

struct extra {
    const char *target;
    int tree; /* -1 for a tmpfs, and for NESTED_PREFIX */
    const struct tmpfs *tmpfs;
    bool is_volume;
    size_t index;
};

/* A link in the image can lead a harmless-looking target to the root or into /proc, where a mount
 * would forge what init and the supervisor rely on. */
static int check_target(const struct mount_plan *plan, const int *trees, int root,
                        const struct extra *extra, struct error *error)
{
    const char *path = extra->target;
    struct stat source = {.st_mode = S_IFDIR};
    if (extra->tree >= 0 && fstat(extra->tree, &source) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    AUTO_CLOSE int target = open_target(root, path, S_ISDIR(source.st_mode), error);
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
                    "cannot mount at %s: it leads to /, /proc or /dev/pts; choose another "
                    "path",
                    path);
    bool is_writable = extra->is_volume && plan->spec->volumes[extra->index].mode == VOLUME_RW;
    return plan->spec->nested && !is_writable ? check_mount_stays(plan, trees, target, path, error)
                                              : 0;
}

static int mount_volume(const struct mount_plan *plan, size_t index, int tree, int folder, int root,
                        struct error *error)
{
    const struct volume *volume = &plan->spec->volumes[index];
    if (attach_tree(tree, root, volume->target, error) < 0 ||
        (volume->mode == VOLUME_RW && guard_volume(plan, volume, tree, error) < 0))
        return -1;
    if (volume->mode == VOLUME_OVERLAY) {
        char upper[32];
        snprintf(upper, sizeof(upper), SANDBOX_VOLUME_UPPER, index);
        if (plan->flat && mount_flat(plan, tree, &tree, 1, folder, upper, error) < 0) {
            error_prepend(error, "the overlay volume %s: ", volume->source);
            return -1;
        }
        if (!plan->flat && mount_overlay(tree, &tree, 1, folder, upper, plan->throwaway, error) < 0)
            return fail_hint(
                error,
                "the overlay volume %s must be a folder with no mount beneath "
                "it, on a local filesystem%s",
                volume->source,
                plan->idmapped_count > 0 ? ", and for root it needs Linux 5.19 or later" : "");
    }
    return cover_store(plan->store, root, volume->source, volume->target, error);
}

static int mount_tmpfs(const struct tmpfs *tmpfs, int root, struct error *error)
{
    AUTO_BUFFER struct buffer options = {0};
    buffer_printf(&options, "mode=%o", (unsigned)tmpfs->mode);
    if (tmpfs->size)
        buffer_printf(&options, ",size=%" PRIu64, tmpfs->size);
    unsigned long flags =
        MS_NOSUID | MS_NODEV | (tmpfs->noexec ? MS_NOEXEC : 0) | (tmpfs->read_only ? MS_RDONLY : 0);
    return mount_new(root, tmpfs->target, "tmpfs", flags, options.data, error);
}

static int compare_targets(const void *left, const void *right)
{
    return strcmp(((const struct extra *)left)->target, ((const struct extra *)right)->target);
}

int mount_extras(const struct mount_plan *plan, const int *trees, int folder, int root,
                 struct error *error)
{
    const struct mounts_spec *spec = plan->spec;
    AUTO_FREE struct extra *extras =
        xcalloc(spec->volume_count + spec->device_count + spec->tmpfs_count + 2, sizeof(*extras));
    size_t count = 0;
    for (size_t i = 0; i < spec->volume_count; i++)
        extras[count++] = (struct extra){spec->volumes[i].target, trees[i], NULL, true, i};
    for (size_t i = 0; i < spec->device_count; i++)
        extras[count++] = (struct extra){spec->devices[i].target, trees[spec->volume_count + i]};
    for (size_t i = 0; i < spec->tmpfs_count; i++)
        extras[count++] = (struct extra){spec->tmpfs[i].target, -1, &spec->tmpfs[i]};
    if (spec->nested)
        extras[count++] = (struct extra){NESTED_PREFIX, -1};

    /* Too many programs need /tmp for it to be read-only with the rest. */
    bool has_tmp = false;
    for (size_t i = 0; i < count; i++)
        has_tmp |= strcmp(extras[i].target, "/tmp") == 0;
    if (spec->read_only && !has_tmp) {
        static const struct tmpfs tmp = {.target = (char *)"/tmp", .mode = 01777};
        extras[count++] = (struct extra){tmp.target, -1, &tmp};
    }

    /* A parent sorts before what is mounted inside it. */
    qsort(extras, count, sizeof(*extras), compare_targets);
    for (const struct extra *extra = extras; extra < extras + count; extra++) {
        int result = check_target(plan, trees, root, extra, error);
        if (result == 0 && extra->is_volume)
            result = mount_volume(plan, extra->index, extra->tree, folder, root, error);
        else if (result == 0 && extra->tmpfs)
            result = mount_tmpfs(extra->tmpfs, root, error);
        else if (result == 0 && extra->tree < 0)
            result = mount_nested(plan, trees + spec->volume_count + spec->device_count, folder,
                                  root, error);
        else if (result == 0)
            result = attach_tree(extra->tree, root, extra->target, error);
        if (result < 0)
            return -1;
    }
    return 0;
}
