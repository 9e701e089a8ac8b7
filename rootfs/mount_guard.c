/* Keeps a writable volume from changing what later runs on the host: hutch's own files, and the way
 * to them and to the store. guards_find runs in the supervisor, and the rest in init. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Lists every folder and link that a look-up of the absolute `path` passes, by where it really is.
 * Replacing any of them would lead the next look-up elsewhere. */
static void add_way(struct strings *way, const char *path)
{
    for (const char *name = path + strspn(path, "/"); *name; name += strspn(name, "/")) {
        AUTO_FREE char *before = xstrndup(path, (size_t)(name - path));
        AUTO_FREE char *own_name = xstrndup(name, strcspn(name, "/"));
        AUTO_FREE char *folder = realpath(before, NULL);
        name += strlen(own_name);
        if (!folder)
            return;
        if (strcmp(own_name, ".") == 0 || strcmp(own_name, "..") == 0)
            continue;
        AUTO_FREE char *step = xasprintf("%s/%s", folder[1] ? folder : "", own_name);
        char target[PATH_MAX] = "";
        bool is_link = readlink(step, target, sizeof(target) - 1) > 0;
        if ((!is_link && errno != EINVAL) || strings_contain(way, step))
            continue;
        strings_add(way, step);
        if (is_link) {
            AUTO_FREE char *next = xasprintf("%s/%s", *target == '/' ? "" : folder, target);
            add_way(way, next);
        }
    }
}

void guards_find(struct mount_plan *plan)
{
    bool any_writable = false;
    for (size_t i = 0; i < plan->spec->volume_count; i++)
        any_writable |= plan->spec->volumes[i].mode == VOLUME_RW;
    if (!any_writable)
        return;

    add_way(&plan->pinned, plan->store->location);
    static const char *const parts[] = {"bin/hutch", "libexec/hutch", "share/hutch"};
    for (size_t i = 0; i < COUNT(parts); i++) {
        AUTO_FREE char *path = installed_path(parts[i]);
        AUTO_FREE char *real = realpath(path, NULL);
        add_way(&plan->pinned, path);
        if (real)
            strings_add(&plan->own_files, real);
    }
    /* A parent sorts before what is inside it. */
    strings_sort(&plan->pinned);
}

bool is_own_file(const struct mount_plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->own_files.count; i++)
        if (path_within(path, plan->own_files.items[i]))
            return true;
    return false;
}

/* A mount point can be neither renamed nor removed. */
int guard_volume(const struct mount_plan *plan, const struct volume *volume, int tree,
                 struct error *error)
{
    for (size_t i = 0; i < plan->pinned.count; i++) {
        const char *path = plan->pinned.items[i];
        const char *inside = path_within(path, volume->source);
        if (!inside || !*inside)
            continue;
        uint64_t attributes = is_own_file(plan, path) ? MOUNT_ATTR_RDONLY : 0;
        /* What this process cannot reach, no command can: they all have fewer rights. */
        if (bind_onto_itself(tree, inside, attributes, error) < 0 && error->code != EACCES) {
            error_prepend(error, "cannot protect hutch's files in the volume %s: ", volume->source);
            return -1;
        }
    }
    return 0;
}
