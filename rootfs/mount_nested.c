/* Mounts what nested_plan.c listed for a sandbox that may run hutch. Runs in init, as root of its
 * namespaces. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int detach_nested(const struct mount_plan *plan, int *trees, struct error *error)
{
    const struct strings *pairs = &plan->nested_mounts;
    uint64_t attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
    for (size_t i = 0; i < pairs->count / 2; i++) {
        const char *source = pairs->items[2 * i + 1];
        trees[i] = detach_tree(AT_FDCWD, source, attributes, error);
        /* An image may be removed at any time. */
        bool is_layer = starts_with(pairs->items[2 * i], NESTED_PREFIX "/" STORE_LAYERS "/");
        if (trees[i] < 0 && !(is_layer && error->code == ENOENT))
            return -1;
    }
    return 0;
}

/* `top` is a tmpfs that was just mounted, so names in it can be trusted. */
static int write_files(const struct strings *pairs, int top, struct error *error)
{
    if (mkdirat(top, STORE_IMAGES, 0755) < 0)
        return fail_errno(error, "cannot write in " NESTED_PREFIX);
    for (size_t i = 0; i < pairs->count; i += 2)
        if (create_file(top, path_within(pairs->items[i], NESTED_PREFIX), 0644,
                        pairs->items[i + 1]) < 0)
            return fail_errno(error, "cannot write %s", pairs->items[i]);
    return 0;
}

int mount_nested(const struct mount_plan *plan, const int *trees, int folder, int target, int root,
                 struct error *error)
{
    const struct strings *pairs = &plan->nested_mounts;
    if (mount_at(target, NESTED_PREFIX, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755", error) < 0)
        return -1;
    AUTO_CLOSE int top = open_target(root, NESTED_PREFIX, true, error);
    if (top < 0 || write_files(&plan->nested_files, top, error) < 0)
        return -1;
    for (size_t i = 0; i < pairs->count / 2; i++)
        if (trees[i] >= 0 && attach_tree(trees[i], root, pairs->items[2 * i], error) < 0)
            return -1;
    AUTO_CLOSE int volume =
        bind_tree(folder, SANDBOX_NESTED, MOUNT_ATTR_NODEV, root, NESTED_VOLUME, error);
    if (volume < 0)
        return -1;
    return make_read_only(top) < 0 ? fail_errno(error, "cannot make " NESTED_PREFIX " read-only")
                                   : 0;
}

/* The working directory is /proc/self/fd. */
static int find_place(int fd, char place[PATH_MAX])
{
    char name[16];
    snprintf(name, sizeof(name), "%d", fd);
    ssize_t size = readlink(name, place, PATH_MAX - 1);
    place[size < 0 ? 0 : size] = '\0';
    return size < 0 ? -1 : 0;
}

/* In a namespace that lacks a mount, its mount point is a file like any other; and a command that
 * may nest can make such a namespace. */
int check_mount_stays(const struct mount_plan *plan, const int *volumes, int target,
                      const char *path, struct error *error)
{
    char place[PATH_MAX];
    char volume_place[PATH_MAX];
    for (size_t i = 0; i < plan->spec->volume_count; i++) {
        const struct volume *volume = &plan->spec->volumes[i];
        if (volume->mode != VOLUME_RW)
            continue;
        if (find_place(target, place) < 0 || find_place(volumes[i], volume_place) < 0)
            return fail_errno(error, "cannot mount at %s", path);
        /* One that is not attached yet shows as "/", and no attached one can be there. */
        if (strcmp(volume_place, "/") != 0 && path_within(place, volume_place))
            return fail(error,
                        "a sandbox that may nest could remove the mount at %s from the writable "
                        "volume at %s; mount it elsewhere, or make that volume :overlay",
                        path, volume->target);
    }
    return 0;
}
