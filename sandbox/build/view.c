/* Reads an image's layers, or the build's context, as if it were "/". Links are followed by name
 * and never by the kernel, so none leads out. */
#include "sandbox/build/build.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>

#define MAX_LINKS 40

static int add_layer(struct view *view, const char *path, uint64_t resolve, struct error *error)
{
    int top = open_resolved(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, resolve);
    if (top < 0)
        return fail_errno(error, "cannot read %s", path);
    trail_push(&view->stack.layers[view->stack.count++], top);
    return 0;
}

/* A stack's layer 0 is the writable one, which a view lacks. */
static void begin(struct view *view, size_t layers)
{
    *view = (struct view){.stack = {xcalloc(layers + 1, sizeof(struct trail)), 1, 1}};
}

int view_open_image(struct view *view, const struct store *store, const struct image *image,
                    struct error *error)
{
    begin(view, image->layers.count);
    for (size_t i = image->layers.count; i-- > 0;) {
        AUTO_FREE char *path = layer_path(store, image->layers.items[i]);
        if (add_layer(view, path, 0, error) < 0)
            return -1;
    }
    return 0;
}

int view_open_folder(struct view *view, const char *path, struct error *error)
{
    begin(view, 1);
    view->stack.crosses_mounts = true;
    /* The path was resolved earlier, so a link in it has taken a folder's place since. */
    return add_layer(view, path, RESOLVE_NO_SYMLINKS, error);
}

void view_close(struct view *view)
{
    stack_close(&view->stack);
    buffer_free(&view->path);
}

char *view_path_of(const struct view *view, const char *name)
{
    return xasprintf("%s%s%s", buffer_text(&view->path), view->path.size && *name ? "/" : "", name);
}

int view_enter(struct view *view, const char *name)
{
    errno = ENAMETOOLONG;
    if (view->path.size + strlen(name) + 1 >= PATH_MAX || stack_enter(&view->stack, name) < 0)
        return -1;
    buffer_printf(&view->path, "%s%s", view->path.size > 0 ? "/" : "", name);
    return 0;
}

int view_leave(struct view *view)
{
    if (view->path.size == 0)
        return 0;
    const char *slash = strrchr(view->path.data, '/');
    buffer_truncate(&view->path, slash ? (size_t)(slash - view->path.data) : 0);
    return stack_leave(&view->stack);
}

int view_names(const struct view *view, struct strings *names)
{
    AUTO_STRINGS struct strings all = {0};
    if (stack_names(&view->stack, &all, &(size_t){0}) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (i == 0 || strcmp(all.items[i], all.items[i - 1]) != 0)
            strings_add(names, all.items[i]);
    return 0;
}

static int go_to_top(struct view *view)
{
    while (view->path.size > 0)
        if (view_leave(view) < 0)
            return -1;
    return 0;
}

/* The path has ended in ".", ".." or a slash, so the present folder is what it names. */
static int find_present(struct view *view, char name[PATH_MAX], struct node *node)
{
    const char *slash = strrchr(buffer_text(&view->path), '/');
    snprintf(name, PATH_MAX, "%s", slash ? slash + 1 : buffer_text(&view->path));
    *node = (struct node){.mode = S_IFDIR | 0755, .folder = -1, .name = name};
    if (!*name)
        return 0;
    return view_leave(view) < 0 || stack_find_lower(&view->stack, name, node) < 0 ? -1 : 0;
}

/* Puts the link's target in front of the rest of the path. */
static int follow(struct view *view, const struct node *node, char rest[PATH_MAX])
{
    char target[PATH_MAX];
    if (node_link(node, target) < 0 || (*target == '/' && go_to_top(view) < 0))
        return -1;
    AUTO_FREE char *joined = xasprintf("%s/%s", target, rest);
    errno = ENAMETOOLONG;
    return snprintf(rest, PATH_MAX, "%s", joined) < PATH_MAX ? 0 : -1;
}

int view_find(struct view *view, const char *path, char name[PATH_MAX], struct node *node)
{
    char rest[PATH_MAX];
    errno = ENAMETOOLONG;
    if (snprintf(rest, sizeof(rest), "%s", path) >= PATH_MAX || go_to_top(view) < 0)
        return -1;
    for (int links = 0; *rest;) {
        size_t length = strcspn(rest, "/");
        snprintf(name, PATH_MAX, "%.*s", (int)length, rest);
        length += strspn(rest + length, "/");
        memmove(rest, rest + length, strlen(rest + length) + 1);
        if (!*name || strcmp(name, ".") == 0)
            continue;
        if (strcmp(name, "..") == 0) {
            if (view_leave(view) < 0)
                return -1;
            continue;
        }
        if (stack_find_lower(&view->stack, name, node) < 0)
            return -1;
        if (node->mode == 0 && *rest)
            snprintf(name + strlen(name), PATH_MAX - strlen(name), "/%s", rest);
        if (node->mode == 0 || (!*rest && !S_ISLNK(node->mode)))
            return 0;
        errno = S_ISLNK(node->mode) ? ELOOP : ENOTDIR;
        if (S_ISLNK(node->mode) ? ++links > MAX_LINKS || follow(view, node, rest) < 0
                                : !S_ISDIR(node->mode) || view_enter(view, name) < 0)
            return -1;
    }
    return find_present(view, name, node);
}
