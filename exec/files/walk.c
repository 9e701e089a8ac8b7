/* Visits a tree in order of name, to any depth, and through no link. Runs in a file worker, and as
 * the caller for a copy from the host. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

struct level {
    struct level *parent;
    struct strings names;
    size_t next;
    size_t path_size; /* of the folder's own path */
    size_t spent;     /* on names, by this level and those above */
};

struct walker {
    const struct walk *walk;
    struct trail trail;
    struct level *level;
    struct buffer path;
};

char *join_path(const char *top, const char *path)
{
    return xasprintf("%s%s%s", top, ends_with_slash(top) || !*top || !*path ? "" : "/", path);
}

int fail_visit(struct error *error, const char *verb, const char *top, const struct visit *visit)
{
    AUTO_FREE char *path = join_path(top, visit->path);
    return fail_path(error, verb, path);
}

static int enter(struct walker *walker, int parent, const char *name)
{
    AUTO_CLOSE int folder = open_resolved(parent, name, O_RDONLY | O_DIRECTORY, 0,
                                          RESOLVE_NO_SYMLINKS | walker->walk->resolve);
    AUTO_STRINGS struct strings names = {0};
    size_t spent = walker->level ? walker->level->spent : 0;
    if (folder < 0 || read_names(folder, &names, &spent) < 0)
        return -1;
    strings_sort(&names);

    struct level *level = xcalloc(1, sizeof(*level));
    *level = (struct level){
        .parent = walker->level, .names = names, .path_size = walker->path.size, .spent = spent};
    names = (struct strings){0};
    walker->level = level;
    trail_push(&walker->trail, take_fd(&folder));
    return 0;
}

static void drop_level(struct walker *walker)
{
    struct level *level = walker->level;
    walker->level = level->parent;
    strings_free(&level->names);
    free(level);
}

static struct visit present_visit(const struct walker *walker)
{
    return (struct visit){.folder = trail_folder(&walker->trail),
                          .name = walker->level->names.items[walker->level->next - 1],
                          .path = buffer_text(&walker->path),
                          .depth = walker->trail.depth};
}

static int leave(struct walker *walker, struct error *error)
{
    const struct walk *walk = walker->walk;
    buffer_truncate(&walker->path, walker->level->path_size);
    drop_level(walker);
    if (!walker->level)
        return WALK_STOP;
    int popped = trail_pop(&walker->trail);
    struct visit visit = present_visit(walker);
    if (popped < 0)
        return fail_visit(error, "leave", walk->top, &visit);
    return walk->leave ? walk->leave(walk->owner, &visit, error) : WALK_NEXT;
}

static int skip_or_fail(const struct walk *walk, const struct visit *visit, struct error *error)
{
    if (!walk->skipped)
        return fail_visit(error, "read", walk->top, visit);
    ++*walk->skipped;
    return WALK_NEXT;
}

static int visit_next(struct walker *walker, struct error *error)
{
    const struct walk *walk = walker->walk;
    struct level *level = walker->level;
    buffer_truncate(&walker->path, level->path_size);
    buffer_append_text(&walker->path, level->parent ? "/" : "");
    buffer_append_text(&walker->path, level->names.items[level->next++]);

    struct visit visit = present_visit(walker);
    if (fstatat(visit.folder, visit.name, &visit.status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? WALK_NEXT : skip_or_fail(walk, &visit, error);
    int step = walk->visit(walk->owner, &visit, error);
    if (step == WALK_ENTER && enter(walker, visit.folder, visit.name) < 0)
        return skip_or_fail(walk, &visit, error);
    return step;
}

int walk_tree(const struct walk *walk, int top, struct error *error)
{
    struct walker walker = {.walk = walk};
    int step = enter(&walker, top, ".") < 0 ? fail_path(error, "read", walk->top) : WALK_NEXT;
    while (step >= 0 && step != WALK_STOP) {
        bool has_more = walker.level->next < walker.level->names.count;
        step = has_more ? visit_next(&walker, error) : leave(&walker, error);
    }
    while (walker.level)
        drop_level(&walker);
    trail_free(&walker.trail);
    buffer_free(&walker.path);
    return step < 0 ? -1 : 0;
}
