/* Reads an overlay's layers by overlayfs's own rules, for a mount with "userxattr". That option
 * rules out redirects and metadata-only copies, which leaves whiteouts and opaque folders.
 * Runs in hutch-diff, and in init for a flat copy. */
#include "rootfs/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

/* An overlay does not show what is mounted inside a layer. */
#define ONE_STEP (RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV)

int stack_open(struct stack *stack, const struct strings *paths, struct error *error)
{
    *stack = (struct stack){xcalloc(paths->count, sizeof(struct trail)), paths->count, 1};
    for (size_t i = 0; i < paths->count; i++) {
        /* The paths are stored resolved. A link in one now may be the work of a sandbox that has a
         * folder above it as a writable volume. */
        int top = open_resolved(AT_FDCWD, paths->items[i], O_RDONLY | O_DIRECTORY, 0,
                                RESOLVE_NO_SYMLINKS);
        if (top < 0 && errno == ELOOP)
            return fail_as(
                error, "bad_link",
                "will not read %s: a symbolic link has taken the place of a folder in that path",
                paths->items[i]);
        if (top < 0)
            return fail_errno(error, "cannot read %s", paths->items[i]);
        trail_push(&stack->layers[i], top);
    }
    return 0;
}

void stack_close(struct stack *stack)
{
    for (size_t i = 0; i < stack->count; i++)
        trail_free(&stack->layers[i]);
    free(stack->layers);
    *stack = (struct stack){0};
}

int node_open(const struct node *node, struct stat *status)
{
    return open_regular(node->folder, node->name, RESOLVE_NO_SYMLINKS, status);
}

ssize_t node_link(const struct node *node, char target[PATH_MAX])
{
    ssize_t size = readlinkat(node->folder, node->name, target, PATH_MAX - 1);
    target[size < 0 ? 0 : size] = '\0';
    return size;
}

static bool is_whiteout(const struct node *node, const struct stat *status)
{
    if (S_ISCHR(status->st_mode))
        return status->st_rdev == 0;
    if (!S_ISREG(status->st_mode) || status->st_size != 0)
        return false;
    /* From Linux 6.7, an empty file with this attribute is one too. */
    struct stat again;
    AUTO_CLOSE int file = node_open(node, &again);
    return file >= 0 && fgetxattr(file, WHITEOUT_ATTRIBUTE, NULL, 0) >= 0;
}

/* The other value, "x", only says that the folder holds whiteouts of the newer kind. */
bool folder_is_opaque(int folder)
{
    char value[2];
    return fgetxattr(folder, OPAQUE_ATTRIBUTE, value, sizeof(value)) == 1 && value[0] == 'y';
}

static bool is_present(const struct stack *stack, size_t layer)
{
    return stack->layers[layer].depth == stack->depth;
}

int node_find(int folder, const char *name, struct node *node)
{
    *node = (struct node){.folder = folder, .name = name};
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (!is_whiteout(node, &status)) {
        node->mode = status.st_mode;
        node->size = status.st_size;
    }
    return 1;
}

static int find_in(const struct stack *stack, size_t layer, const char *name, struct node *node)
{
    *node = (struct node){.folder = -1, .name = name};
    return is_present(stack, layer) ? node_find(trail_folder(&stack->layers[layer]), name, node)
                                    : 0;
}

int stack_find_upper(const struct stack *stack, const char *name, struct node *node)
{
    return find_in(stack, 0, name, node);
}

int stack_find_lower(const struct stack *stack, const char *name, struct node *node)
{
    *node = (struct node){.folder = -1, .name = name};
    int found = 0;
    for (size_t i = 1; i < stack->count && found == 0; i++)
        found = find_in(stack, i, name, node);
    return found;
}

/* Returns 1 if what the layer has there hides the layers below; else 0, or -1. */
static int enter_layer(struct stack *stack, size_t layer, const char *name)
{
    if (!is_present(stack, layer))
        return 0;
    struct trail *trail = &stack->layers[layer];
    int folder = open_resolved(trail_folder(trail), name, O_RDONLY | O_DIRECTORY, 0,
                               stack->crosses_mounts ? RESOLVE_NO_SYMLINKS : ONE_STEP);
    if (folder < 0 && errno == ENOENT)
        return 0;
    if (folder < 0)
        return errno == ENOTDIR || errno == ELOOP || errno == EXDEV ? 1 : -1;
    trail_push(trail, folder);
    return folder_is_opaque(folder);
}

int stack_enter(struct stack *stack, const char *name)
{
    int upper_hides = enter_layer(stack, 0, name);
    int hides = 0;
    for (size_t i = 1; i < stack->count && upper_hides >= 0 && hides == 0; i++)
        hides = enter_layer(stack, i, name);
    stack->depth++;
    return hides < 0 ? -1 : upper_hides;
}

int stack_leave(struct stack *stack)
{
    for (size_t i = 0; i < stack->count; i++)
        if (is_present(stack, i) && trail_pop(&stack->layers[i]) < 0)
            return -1;
    stack->depth--;
    return 0;
}

int stack_names(const struct stack *stack, struct strings *names, size_t *spent)
{
    for (size_t i = 0; i < stack->count; i++)
        if (is_present(stack, i) && read_names(trail_folder(&stack->layers[i]), names, spent) < 0 &&
            errno != ENOENT)
            return -1;
    strings_sort(names);
    return 0;
}
