/* Keeps a writable volume from changing what later runs on the host: hutch's own files, and the way
 * to them and to the store. guards_find runs in the supervisor, and the rest in init. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After any other failure the path may well be there, and must not go unguarded. A folder that is
 * closed to the caller may have been closed by a command, which can open it again. */
static int unless_missing(const char *path, struct error *error)
{
    return errno == ENOENT || errno == ENOTDIR
               ? 0
               : fail_errno(error, "cannot look up %s, to protect it", path);
}

static int resolve(const char *path, char **real, struct error *error)
{
    *real = realpath(path, NULL);
    return *real ? 0 : unless_missing(path, error);
}

int guard_resolve(const char *path, char **real, struct error *error)
{
    return resolve(path, real, error) < 0 && error->code != EACCES ? -1 : 0;
}

/* Lists every folder and link that a look-up of the absolute `path` passes, by where it really is.
 * Replacing any of them would lead the next look-up elsewhere. */
static int add_way(struct strings *way, const char *path, struct error *error)
{
    for (const char *name = path + strspn(path, "/"); *name; name += strspn(name, "/")) {
        AUTO_FREE char *before = xstrndup(path, (size_t)(name - path));
        AUTO_FREE char *own_name = xstrndup(name, strcspn(name, "/"));
        AUTO_FREE char *folder = NULL;
        int result = resolve(before, &folder, error);
        name += strlen(own_name);
        if (!folder)
            return result;
        if (strcmp(own_name, ".") == 0 || strcmp(own_name, "..") == 0)
            continue;
        AUTO_FREE char *step = xasprintf("%s/%s", folder[1] ? folder : "", own_name);
        char target[PATH_MAX] = "";
        bool is_link = readlink(step, target, sizeof(target) - 1) > 0;
        if (!is_link && errno != EINVAL)
            return unless_missing(step, error);
        if (strings_contain(way, step))
            continue;
        strings_add(way, step);
        if (is_link) {
            AUTO_FREE char *next = xasprintf("%s/%s", *target == '/' ? "" : folder, target);
            if (add_way(way, next, error) < 0)
                return -1;
        }
    }
    return 0;
}

int guards_find(struct mount_plan *plan, struct error *error)
{
    bool any_writable = false;
    for (size_t i = 0; i < plan->spec->volume_count; i++)
        any_writable |= plan->spec->volumes[i].mode == VOLUME_RW;
    if (!any_writable)
        return 0;

    if (add_way(&plan->pinned, plan->store->location, error) < 0)
        return -1;
    static const char *const parts[] = {"bin/hutch", "libexec/hutch", "share/hutch"};
    for (size_t i = 0; i < COUNT(parts); i++) {
        AUTO_FREE char *path = installed_path(parts[i]);
        AUTO_FREE char *real = NULL;
        if (resolve(path, &real, error) < 0 || add_way(&plan->pinned, path, error) < 0)
            return -1;
        if (real)
            strings_add(&plan->own_files, real);
    }
    /* A parent sorts before what is inside it. */
    strings_sort(&plan->pinned);
    return 0;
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
        if (bind_onto_itself(tree, inside, attributes, error) < 0) {
            error_prepend(error, "cannot protect hutch's files in the volume %s: ", volume->source);
            return -1;
        }
    }
    return 0;
}
