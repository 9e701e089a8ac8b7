/* Finds the folders of cgroups, from the caller's mounts and its /proc/self/cgroup. Runs in the
 * supervisor. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <string.h>

int hierarchies_read(const char *self, struct hierarchies *hierarchies)
{
    *hierarchies = (struct hierarchies){0};
    AUTO_CLOSE int dir = open(self, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || read_file(dir, "cgroup", &hierarchies->membership) < 0)
        return -1;
    return mount_table_read(dir, "mountinfo", &hierarchies->mounts);
}

void hierarchies_free(struct hierarchies *hierarchies)
{
    mount_table_free(&hierarchies->mounts);
    buffer_free(&hierarchies->membership);
}

static bool climbs(const char *path)
{
    AUTO_FREE char *closed = xasprintf("/%s/", path);
    return strstr(closed, "/../") != NULL;
}

/* Each line is ID:CONTROLLERS:NAME, and that of v2 lists no controller. */
static char *own_cgroup(const struct hierarchies *hierarchies, const char *controller)
{
    AUTO_FREE char *text = xstrdup(buffer_text(&hierarchies->membership));
    for (char *rest = text; rest;) {
        char *line = strsep(&rest, "\n");
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (controller ? has_word(controllers, controller) : *controllers == '\0'))
            return xstrdup(line);
    }
    return NULL;
}

static bool mounts_hierarchy(const struct mount_entry *mount, const char *controller)
{
    if (!controller)
        return strcmp(mount->type, "cgroup2") == 0;
    return strcmp(mount->type, "cgroup") == 0 && has_word(mount->options, controller);
}

char *hierarchy_folder(const struct hierarchies *hierarchies, const char *controller,
                       const char *name)
{
    AUTO_FREE char *cgroup = name ? xstrdup(name) : own_cgroup(hierarchies, controller);
    /* Backwards, because a later mount may cover an earlier one. */
    for (size_t i = hierarchies->mounts.count; cgroup && i-- > 0;) {
        const struct mount_entry *mount = &hierarchies->mounts.entries[i];
        if (!mounts_hierarchy(mount, controller) || strchr(mount->point, '\n'))
            continue;
        /* A container may mount only its own part. A cgroup outside that is named with "..". */
        const char *rest = path_within(cgroup, mount->root);
        if (rest && !climbs(rest))
            return xasprintf("%s%s%s", mount->point, *rest ? "/" : "", rest);
    }
    return NULL;
}

/* With one slash before each part, and none after the last. */
static char *clean_name(const char *first, const char *second)
{
    AUTO_FREE char *joined = xasprintf("%s/%s", first, second);
    AUTO_BUFFER struct buffer name = {0};
    for (char *rest = joined; rest;) {
        const char *part = strsep(&rest, "/");
        if (*part && strcmp(part, ".") != 0)
            buffer_printf(&name, "/%s", part);
    }
    return xstrdup(name.size ? name.data : "/");
}

char *hierarchy_name(const struct hierarchies *hierarchies, const char *given, struct error *error)
{
    if (!*given || climbs(given) || strchr(given, '\n')) {
        error_set(error, "failed", 0,
                  "'%s' is not a cgroup; give its folder, or its name as in /proc/self/cgroup, "
                  "without '..'",
                  given);
        return NULL;
    }
    for (size_t i = hierarchies->mounts.count; i-- > 0;) {
        const struct mount_entry *mount = &hierarchies->mounts.entries[i];
        const char *rest = path_within(given, mount->point);
        if (rest && starts_with(mount->type, "cgroup"))
            return clean_name(mount->root, rest);
    }
    return clean_name("", given);
}
