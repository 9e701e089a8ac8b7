/* Where mounts and paths are in the sandbox's tree. Links are followed here by hand, within the
 * layers, and only those of the lower ones: a sandbox cannot steer what is compared. */
#include "rootfs/diff/diff.h"

#include <stdlib.h>
#include <string.h>

#define MAX_LINKS 40

const char *path_below(const char *path, const char *folder)
{
    const char *rest = starts_with(path, folder) ? path + strlen(folder) : NULL;
    return rest && (*rest == '\0' || *rest == '/') ? rest : NULL;
}

const struct mount *layout_mount_of(const struct layout *layout, const char *path)
{
    const struct mount *innermost = &layout->mounts[0];
    for (const struct mount *mount = innermost; mount < layout->mounts + layout->count; mount++)
        if (path_below(path, mount->target) && strlen(mount->target) >= strlen(innermost->target))
            innermost = mount;
    return innermost;
}

bool layout_needs(const struct layout *layout, const struct mount *mount, const char *path)
{
    for (const struct mount *other = layout->mounts; other < layout->mounts + layout->count;
         other++)
        if (other != mount && path_below(other->target, path))
            return true;
    return layout->workdir && path_below(layout->workdir, path);
}

/* Sets `target` to where a lower layer's link at `path` leads, or to "". A link that is the end of
 * the whole path and that the sandbox changed is itself what was asked for. */
static int read_lower_link(const struct layout *layout, const char *path, bool is_end,
                           char target[PATH_MAX], struct error *error)
{
    *target = '\0';
    const struct mount *mount = layout_mount_of(layout, path);
    AUTO_FREE char *rest = xstrdup(path_below(path, mount->target));
    AUTO_STACK struct stack stack = {0};
    if (mount->layers.count == 0 || !*rest)
        return 0;
    if (stack_open(&stack, &mount->layers, error) < 0)
        return -1;

    char *name = rest + 1;
    for (char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        *slash = '\0';
        if (stack_enter(&stack, name) < 0)
            return fail_reading(error, path);
    }
    struct node node;
    if (is_end && stack_find_upper(&stack, name, &node) > 0)
        return 0;
    if (stack_find_lower(&stack, name, &node) < 0 ||
        (S_ISLNK(node.mode) && node_link(&node, target) < 0))
        return fail_reading(error, path);
    return 0;
}

static void drop_last_name(struct buffer *path)
{
    const char *slash = strrchr(buffer_text(path), '/');
    buffer_truncate(path, slash ? (size_t)(slash - path->data) : 0);
}

char *layout_resolve(const struct layout *layout, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer done = {0};
    AUTO_FREE char *pending = xstrdup(path);
    int links = 0;
    for (const char *at = pending; *(at += strspn(at, "/"));) {
        AUTO_FREE char *name = xstrndup(at, strcspn(at, "/"));
        at += strlen(name);
        if (strcmp(name, "..") == 0)
            drop_last_name(&done);
        if (strcmp(name, "..") == 0 || strcmp(name, ".") == 0)
            continue;

        char target[PATH_MAX];
        buffer_printf(&done, "/%s", name);
        if (read_lower_link(layout, done.data, !*at, target, error) < 0)
            return NULL;
        if (!*target)
            continue;
        if (++links > MAX_LINKS || strlen(target) + strlen(at) + done.size > PATH_MAX) {
            error_set(error, "bad_link", 0, "%s leads through too many links", path);
            return NULL;
        }
        drop_last_name(&done);
        if (*target == '/')
            buffer_truncate(&done, 0);
        char *longer = xasprintf("%s%s", target, at);
        free(pending);
        at = pending = longer;
    }
    return xstrdup(buffer_text(&done));
}

/* The slash makes a link at the end count as the folder that it leads to. */
static int resolve_in_place(const struct layout *layout, char **path, struct error *error)
{
    AUTO_FREE char *folder = xasprintf("%s/", *path);
    char *resolved = layout_resolve(layout, folder, error);
    if (!resolved)
        return -1;
    free(*path);
    *path = resolved;
    return 0;
}

static int compare_targets(const void *left, const void *right)
{
    return strcmp(((const struct mount *)left)->target, ((const struct mount *)right)->target);
}

int layout_settle(struct layout *layout, struct error *error)
{
    /* As when they were mounted: in this order, each among those before it. The root is first. */
    qsort(layout->mounts, layout->count, sizeof(*layout->mounts), compare_targets);
    layout->mounts[0].target[0] = '\0';
    for (size_t i = 1; i < layout->count; i++)
        if (resolve_in_place(&(struct layout){layout->mounts, i}, &layout->mounts[i].target, error))
            return -1;
    return layout->workdir ? resolve_in_place(layout, &layout->workdir, error) : 0;
}

void layout_free(struct layout *layout)
{
    for (size_t i = 0; i < layout->count; i++) {
        free(layout->mounts[i].target);
        strings_free(&layout->mounts[i].layers);
    }
    free(layout->mounts);
    free(layout->workdir);
}
