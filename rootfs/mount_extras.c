/* Mounts the volumes, tmpfs and devices that the user asked for. Runs in init, as root of its
 * namespaces; detach_volume also runs in the supervisor. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* A source had its links resolved when the sandbox was made. One on its path now could be the work
 * of a sandbox that has a folder above it as a volume. */
static int detach_source(const char *kind, const char *path, uint64_t attributes,
                         struct error *error)
{
    AUTO_CLOSE int source = open_resolved(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (source < 0 && errno == ELOOP)
        return fail(error, "the %s %s now leads through a link; put the real one back", kind, path);
    if (source < 0)
        return fail_errno(error, "cannot use the %s %s", kind, path);
    int tree = detach_tree(source, "", attributes, error);
    return tree < 0 ? fail_errno(error, "cannot mount the %s %s", kind, path) : tree;
}

int detach_volume(const struct mount_plan *plan, const struct volume *volume, struct error *error)
{
    bool writable = volume->mode == VOLUME_RW && !is_own_file(plan, volume->source);
    uint64_t attributes = MOUNT_ATTR_NODEV | (writable ? 0 : MOUNT_ATTR_RDONLY);
    return detach_source("volume", volume->source, attributes, error);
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
        *tree = detach_source("device", spec->devices[i].source, MOUNT_ATTR_RDONLY, error);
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
    int tree; /* -1 for a tmpfs, and for NESTED_PREFIX; an overlay takes the place of its volume */
    const struct tmpfs *tmpfs;
    bool is_volume;
    size_t index;
};

/* The volume's own mount is the lower layer, and stays beneath. */
static int overlay_volume(const struct mount_plan *plan, const struct extra *extra, int folder,
                          struct error *error)
{
    const char *source = plan->spec->volumes[extra->index].source;
    AUTO_FREE char *upper = xasprintf(SANDBOX_VOLUME_UPPER, extra->index);
    AUTO_CLOSE int top = mount_writable(plan, &extra->tree, 1, folder, upper, error);
    if (top >= 0)
        return move_tree(top, extra->tree, extra->target, error) < 0 ? -1 : take_fd(&top);
    if (plan->flat) {
        error_prepend(error, "the overlay volume %s: ", source);
        return -1;
    }
    return fail_hint(error,
                     "the overlay volume %s must be a folder with no mount beneath it, on a local "
                     "filesystem%s",
                     source,
                     plan->idmapped_count > 0 ? ", and for root it needs Linux 5.19 or later" : "");
}

/* The guards go by the mount's descriptor, since its path is the image's to bend. */
static int finish_volume(const struct mount_plan *plan, struct extra *extra, int folder, int root,
                         struct error *error)
{
    const struct volume *volume = &plan->spec->volumes[extra->index];
    if (volume->mode == VOLUME_OVERLAY &&
        (extra->tree = overlay_volume(plan, extra, folder, error)) < 0)
        return -1;
    if ((volume->mode == VOLUME_RW && guard_volume(plan, volume, extra->tree, error) < 0) ||
        cover_store(plan->store, extra->tree, volume->source, error) < 0)
        return -1;
    return check_leads_to(root, volume->target, extra->tree, error);
}

/* Any mount since a volume's own may have turned a link on the way to it. One that is meant to
 * guard a part of the volume would then land elsewhere. */
static int check_volumes_above(const struct extra *extras, size_t index, int root,
                               struct error *error)
{
    for (const struct extra *above = extras; above < extras + index; above++)
        if (above->is_volume && path_within(extras[index].target, above->target) &&
            check_leads_to(root, above->target, above->tree, error) < 0)
            return -1;
    return 0;
}

static int mount_tmpfs(const struct tmpfs *tmpfs, int target, struct error *error)
{
    AUTO_BUFFER struct buffer options = {0};
    buffer_printf(&options, "mode=%o", (unsigned)tmpfs->mode);
    if (tmpfs->size)
        buffer_printf(&options, ",size=%" PRIu64, tmpfs->size);
    unsigned long flags =
        MS_NOSUID | MS_NODEV | (tmpfs->noexec ? MS_NOEXEC : 0) | (tmpfs->read_only ? MS_RDONLY : 0);
    return mount_at(target, tmpfs->target, "tmpfs", flags, options.data, error);
}

/* The target is looked up once: it may lie in a volume that another sandbox is changing. */
static int mount_extra(const struct mount_plan *plan, struct extra *extra, const int *trees,
                       int folder, int root, struct error *error)
{
    const struct mounts_spec *spec = plan->spec;
    const char *path = extra->target;
    AUTO_CLOSE int target = extra->tree < 0 ? open_target(root, path, true, error)
                                            : open_target_for(extra->tree, root, path, error);
    bool is_writable = extra->is_volume && spec->volumes[extra->index].mode == VOLUME_RW;
    if (target < 0 ||
        (spec->nested && !is_writable && check_mount_stays(plan, trees, target, path, error) < 0))
        return -1;
    if (extra->tmpfs)
        return mount_tmpfs(extra->tmpfs, target, error);
    if (extra->tree < 0)
        return mount_nested(plan, trees + spec->volume_count + spec->device_count, folder, target,
                            root, error);
    if (move_tree(extra->tree, target, path, error) < 0)
        return -1;
    return extra->is_volume ? finish_volume(plan, extra, folder, root, error) : 0;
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
    for (size_t i = 0; i < count; i++)
        if (check_volumes_above(extras, i, root, error) < 0 ||
            mount_extra(plan, &extras[i], trees, folder, root, error) < 0)
            return -1;
    return 0;
}
