/* Walks each overlay and finds what differs. "Old" is the lower layers alone; "new" is what the
 * sandbox sees. The walk keeps its own stack, so a tree may be of any depth. */
#include "rootfs/diff/diff.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct level {
    struct level *parent;
    struct strings names;
    size_t next;
    size_t path_size;
    size_t spent;          /* on names, by this level and those above */
    bool shows_lower;      /* what the writable layer lacks here is unchanged, not deleted */
    bool in_old, in_new;   /* whether each side has this folder */
    bool had_any, has_any; /* and anything in it */
    bool replaced;         /* by a file, which is reported after the folder's content */
};

struct comparison {
    const struct layout *layout;
    const struct mount *mount;
    const char *scope;
    const struct report *report;
    struct stack stack;
    struct level *level;
    struct buffer path;
    bool scope_exists;
};

int fail_reading(struct error *error, const char *path)
{
    const char *more = strlen(path) > 700 ? "..." : "";
    /* What an entry gives when it was replaced between two looks. */
    if (errno == ESTALE || errno == ENOENT || errno == ELOOP || errno == ENXIO || errno == EISDIR ||
        errno == EINVAL)
        return fail_as(error, "changed",
                       "%.700s%s changed while it was read; try again, or pause the sandbox first",
                       path, more);
    if (errno == E2BIG)
        return fail_as(error, "too_large", "%.700s%s holds over %s of names", path, more,
                       format_size(TREE_NAME_BUDGET).text);
    return fail_errno(error, "cannot read %.700s%s", *path ? path : "/", more);
}

/* These return 1 if the two differ; else 0, or -1. */
static int links_differ(const struct node *old, const struct node *new)
{
    char targets[2][PATH_MAX];
    if (node_link(old, targets[0]) < 0 || node_link(new, targets[1]) < 0)
        return -1;
    return strcmp(targets[0], targets[1]) != 0;
}

/* Where the next data lies; the end, if only a hole is left. */
static off_t next_data(int file, off_t at, off_t size)
{
    off_t data = lseek(file, at, SEEK_DATA);
    return data >= 0 ? data : errno == ENXIO ? MAX(at, size) : at;
}

static int files_differ(const struct node *old, const struct node *new)
{
    struct stat status;
    AUTO_CLOSE int old_file = node_open(old, &status);
    if (old_file < 0)
        return -1;
    AUTO_CLOSE int new_file = node_open(new, &status);
    if (new_file < 0)
        return errno == EACCES ? -1 : 1; /* else it is being changed this moment */
    static char chunks[2][128 * KIB];
    for (off_t at = 0;; at += (off_t)sizeof(chunks[0])) {
        /* A small image can hold a sparse file that would take hours to read. */
        off_t old_data = next_data(old_file, at, old->size);
        off_t new_data = next_data(new_file, at, new->size);
        at = MIN(old_data, new_data);
        if (lseek(old_file, at, SEEK_SET) < 0 || lseek(new_file, at, SEEK_SET) < 0)
            return -1;
        ssize_t old_size = read_full(old_file, chunks[0], sizeof(chunks[0]));
        ssize_t new_size = read_full(new_file, chunks[1], sizeof(chunks[1]));
        if (old_size < 0 || new_size < 0)
            return -1;
        if (old_size != new_size || memcmp(chunks[0], chunks[1], (size_t)old_size) != 0)
            return 1;
        if ((size_t)old_size < sizeof(chunks[0]))
            return 0;
    }
}

static int nodes_differ(const struct node *old, const struct node *new)
{
    if (old->mode != new->mode)
        return 1;
    if (S_ISLNK(old->mode))
        return links_differ(old, new);
    if (S_ISREG(old->mode))
        return old->size != new->size ? 1 : files_differ(old, new);
    return 0;
}

static const char *present_path(const struct comparison *comparison)
{
    return buffer_text(&comparison->path);
}

static bool in_scope(const struct comparison *comparison)
{
    return path_below(present_path(comparison), comparison->scope) != NULL;
}

static bool needed_by_hutch(const struct comparison *comparison)
{
    return layout_needs(comparison->layout, comparison->mount, present_path(comparison));
}

/* Starts on the folder that the stack has just entered. */
static int push_level(struct comparison *comparison, struct level model)
{
    struct level *level = xcalloc(1, sizeof(*level));
    *level = model;
    level->parent = comparison->level;
    level->path_size = comparison->path.size;
    level->spent = level->parent ? level->parent->spent : 0;
    comparison->level = level;
    if (in_scope(comparison))
        return stack_names(&comparison->stack, &level->names, &level->spent);

    /* Still on the way down to the scope. */
    const char *name = comparison->scope + comparison->path.size + 1;
    strings_take(&level->names, xstrndup(name, strcspn(name, "/")));
    return 0;
}

static void drop_level(struct comparison *comparison)
{
    struct level *level = comparison->level;
    comparison->level = level->parent;
    strings_free(&level->names);
    free(level);
}

static bool reported_last(const struct comparison *comparison, const struct change *change)
{
    return comparison->report->empty_folder && S_ISDIR(change->old.mode) && change->new.mode &&
           !S_ISDIR(change->new.mode) && in_scope(comparison);
}

static int report_replacement(struct comparison *comparison, struct error *error)
{
    const char *name = comparison->level->names.items[comparison->level->next - 1];
    struct change change = {.path = present_path(comparison), .old.mode = S_IFDIR};
    if (stack_find_upper(&comparison->stack, name, &change.new) < 0)
        return fail_reading(error, change.path);
    return comparison->report->change(&change, error);
}

static int enter(struct comparison *comparison, const struct change *change)
{
    int hides = stack_enter(&comparison->stack, change->new.name);
    struct level level = {.in_old = S_ISDIR(change->old.mode), .in_new = S_ISDIR(change->new.mode)};
    level.shows_lower = comparison->level->shows_lower && hides == 0;
    level.replaced = reported_last(comparison, change);
    return hides < 0 ? -1 : push_level(comparison, level);
}

static int leave(struct comparison *comparison, struct error *error)
{
    const struct level *level = comparison->level;
    buffer_truncate(&comparison->path, level->path_size);
    bool became_empty = level->in_new && !level->has_any && (level->had_any || !level->in_old);
    bool replaced = level->replaced;
    bool was_empty = !level->in_new && !level->had_any && !replaced;
    if (comparison->report->empty_folder && (became_empty || was_empty) &&
        comparison->path.size > strlen(comparison->scope) && !needed_by_hutch(comparison))
        comparison->report->empty_folder(present_path(comparison), became_empty);
    drop_level(comparison);
    if (stack_leave(&comparison->stack) < 0)
        return fail_reading(error, present_path(comparison));
    return replaced ? report_replacement(comparison, error) : 0;
}

static int report_if_changed(struct comparison *comparison, const struct change *change,
                             struct error *error)
{
    const struct node *new = &change->new;
    bool is_blank = S_ISDIR(new->mode) || (S_ISREG(new->mode) && new->size == 0);
    if ((!change->old.mode && is_blank && needed_by_hutch(comparison)) ||
        reported_last(comparison, change))
        return 0;
    int differ = nodes_differ(&change->old, new);
    if (differ < 0)
        return fail_reading(error, change->path);
    return differ ? comparison->report->change(change, error) : 0;
}

static int compare_name(struct comparison *comparison, const char *name, struct error *error)
{
    struct level *level = comparison->level;
    buffer_truncate(&comparison->path, level->path_size);
    buffer_printf(&comparison->path, "/%s", name);
    struct change change = {.path = present_path(comparison)};
    int in_upper = stack_find_upper(&comparison->stack, name, &change.new);
    bool untouched = in_upper == 0 && level->shows_lower;
    if (untouched && level->has_any)
        return 0;
    if (in_upper < 0 || stack_find_lower(&comparison->stack, name, &change.old) < 0)
        return fail_reading(error, change.path);
    if (untouched)
        change.new = change.old;
    level->had_any |= change.old.mode != 0;
    level->has_any |= change.new.mode != 0;

    bool wanted = S_ISDIR(change.old.mode) || S_ISDIR(change.new.mode);
    if (in_scope(comparison)) {
        comparison->scope_exists |= change.old.mode || change.new.mode;
        int result = untouched ? 0 : report_if_changed(comparison, &change, error);
        if (untouched || result != 0)
            return result;
        wanted &= S_ISDIR(change.new.mode) || comparison->report->empty_folder != NULL;
    }
    if (wanted && enter(comparison, &change) < 0)
        return fail_reading(error, change.path);
    return 0;
}

static int step(struct comparison *comparison, struct error *error)
{
    struct level *level = comparison->level;
    if (level->next == level->names.count)
        return leave(comparison, error);
    const char *name = level->names.items[level->next++];
    if (level->next > 1 && strcmp(name, level->names.items[level->next - 2]) == 0)
        return 0;
    return compare_name(comparison, name, error);
}

static bool is_flat(const struct mount *mount)
{
    AUTO_FREE char *mark = xasprintf(WORK_FOLDER "/" FLAT_MARK, mount->layers.items[0]);
    return access(mark, F_OK) == 0;
}

static int compare_mount(struct comparison *comparison, struct error *error)
{
    buffer_append_text(&comparison->path, comparison->mount->target);
    comparison->scope_exists |= in_scope(comparison);
    struct level top = {.shows_lower = !is_flat(comparison->mount), .in_old = true, .in_new = true};
    int result = stack_open(&comparison->stack, &comparison->mount->layers, error);
    if (result == 0 && push_level(comparison, top) < 0)
        result = fail_reading(error, comparison->mount->target);
    while (result == 0 && comparison->level)
        result = step(comparison, error);
    while (comparison->level)
        drop_level(comparison);
    stack_close(&comparison->stack);
    buffer_free(&comparison->path);
    return result;
}

int compare_layout(const struct layout *layout, const char *scope, const struct report *report,
                   struct error *error)
{
    const struct mount *holder = layout_mount_of(layout, scope);
    struct comparison comparison = {.layout = layout, .scope = scope, .report = report};
    int result = 0;
    for (size_t i = 0; i < layout->count && result == 0; i++) {
        const struct mount *mount = comparison.mount = &layout->mounts[i];
        if (mount->layers.count > 0 && (mount == holder || path_below(mount->target, scope)))
            result = compare_mount(&comparison, error);
    }
    if (result < 0 || comparison.scope_exists)
        return result < 0 ? -1 : 0;
    if (holder->layers.count == 0)
        return fail_as(error, "not_tracked",
                       "the mount at %s keeps no record of changes; mount a volume with :overlay "
                       "to compare it",
                       holder->target);
    return fail_as(error, "not_found", "neither the sandbox nor its image has %s", scope);
}
