/* Finds the sources of a COPY, an ADD or a bind mount: in the context, a stage or an image. */
#include "sandbox/build/pack.h"

#include <fnmatch.h>
#include <string.h>

/* Links that lead in a circle multiply the matches at each part of a pattern. */
#define MAX_MATCHES 100000

int origin_open(const struct step *step, const char *from, struct origin *origin,
                struct error *error)
{
    struct build *build = step->build;
    origin->is_image = from != NULL;
    if (from && find_source_image(step, from, &origin->image, error) < 0)
        return -1;
    if (from)
        return view_open_image(&origin->view, &build->store, &origin->image, error);
    if (view_open_folder(&origin->view, build->context, error) < 0)
        return -1;
    origin->view.ignored = &build->ignored;
    return 0;
}

void origin_close(struct origin *origin)
{
    view_close(&origin->view);
    image_free(&origin->image);
}

char *join_path(const char *folder, const char *name)
{
    return xasprintf("%s%s%s", folder, *folder && *name ? "/" : "", name);
}

bool is_left_out(const struct view *view, const char *name, mode_t mode)
{
    AUTO_FREE char *path = view_path_of(view, name);
    return view->ignored && is_ignored(view->ignored, path) &&
           !(S_ISDIR(mode) && may_spare_within(view->ignored, path));
}

int find_source(struct view *view, const char *path, char name[PATH_MAX], struct node *node,
                struct error *error)
{
    if (view_find(view, path, name, node) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    if (node->mode == 0)
        return fail_as(error, "not_found", "%.300s is not in %s", path,
                       view->ignored ? "the build's folder" : "that stage or image");
    if (is_left_out(view, name, node->mode))
        return fail_as(error, "not_found", "%.300s is left out by .dockerignore", path);
    return 0;
}

/* Adds each name in the folder that matches. What is no folder has none. */
static void match_in(struct view *view, const char *folder, const char *pattern,
                     struct strings *matches)
{
    char own_name[PATH_MAX];
    struct node node;
    AUTO_STRINGS struct strings names = {0};
    if (view_find(view, folder, own_name, &node) < 0 || !S_ISDIR(node.mode) ||
        (*own_name && view_enter(view, own_name) < 0) || view_names(view, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (fnmatch(pattern, name, 0) == 0 && stack_find_lower(&view->stack, name, &node) > 0 &&
            node.mode != 0 && !is_left_out(view, name, node.mode))
            strings_take(matches, join_path(folder, name));
    }
}

int match_sources(struct view *view, const char *pattern, struct strings *paths,
                  struct error *error)
{
    AUTO_FREE char *clean = clean_relative(pattern);
    if (!strpbrk(clean, "*?[")) {
        strings_add(paths, clean);
        return 0;
    }
    AUTO_STRINGS struct strings matches = {0};
    strings_add(&matches, "");
    for (char *rest = clean, *part; (part = strsep(&rest, "/"));) {
        struct strings next = {0};
        for (size_t i = 0; i < matches.count && next.count <= MAX_MATCHES; i++)
            match_in(view, matches.items[i], part, &next);
        strings_free(&matches);
        matches = next;
        if (matches.count > MAX_MATCHES)
            return fail(error, "%.300s matches over %d paths; name their folder", pattern,
                        MAX_MATCHES);
    }
    strings_add_all(paths, &matches);
    return 0;
}
