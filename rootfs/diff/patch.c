/* Decides what of each change goes into hutch-diff's patch, and says what is left out. One path
 * that `git apply` refuses would fail the whole patch. */
#include "base/json.h"
#include "rootfs/diff/diff.h"

#include <git2.h>
#include <stdlib.h>
#include <string.h>

#define MOST_NOTES 200
#define LARGEST_FILE (1024 * MIB) /* git apply takes no more */

static const char *patch_scope;
static struct strings notes;
static size_t notes_left_out;
static char *left_out; /* the last path that was, with all below it */

static void note(const char *path, const char *what)
{
    if (notes.count == MOST_NOTES)
        notes_left_out++;
    else
        strings_take(&notes, xasprintf("not in the patch: %.700s: %s", path, what));
}

static void leave_out(const char *path, size_t size, const char *why)
{
    free(left_out);
    left_out = xstrndup(path, size);
    note(left_out, why);
}

/* What the patch calls a path. */
static const char *name_in_patch(const char *path)
{
    const char *rest = path_below(path, patch_scope);
    return (*rest ? rest : strrchr(path, '/')) + 1;
}

/* Git refuses a name that any filesystem may take for `reserved`, as NTFS does with "NAME. ". */
static bool is_spelling_of(const char *name, const char *reserved)
{
    if (strncasecmp(name, reserved, strlen(reserved)) != 0)
        return false;
    name += strlen(reserved);
    return strchr("/\\:", name[strspn(name, ". ")]) != NULL;
}

/* The end of the first name in the path that is one of these, or NULL. */
static const char *find_reserved(const char *path, const char *const *reserved, size_t count)
{
    for (const char *name = path; *name; name += strspn(name, "/\\")) {
        for (size_t i = 0; i < count; i++)
            if (is_spelling_of(name, reserved[i]))
                return name + strcspn(name, "/");
        name += strcspn(name, "/\\");
    }
    return NULL;
}

static bool is_barred(const char *path)
{
    static const char *const names[] = {".git", "git~1"};
    if (left_out && path_below(path, left_out))
        return true;
    const char *end = find_reserved(name_in_patch(path), names, COUNT(names));
    if (end)
        leave_out(path, (size_t)(end - path), "git keeps this name for itself");
    return end != NULL;
}

/* Why git cannot carry a file or link, or NULL. */
static const char *obstacle(const struct node *node, const char *name)
{
    static const char *const modules[] = {".gitmodules", "gitmod~1", "gitmod~2",
                                          "gitmod~3",    "gitmod~4", "gi7eba~1"};
    if (!node->mode || S_ISDIR(node->mode))
        return NULL;
    if (!S_ISREG(node->mode) && !S_ISLNK(node->mode))
        return "a FIFO, socket or device";
    if (strlen(name) >= PATH_MAX)
        return "the path is too long";
    if (S_ISLNK(node->mode) && find_reserved(name, modules, COUNT(modules)))
        return "git refuses a link of this name";
    return (size_t)node->size >= LARGEST_FILE ? "a file of 1 GiB or more; use hutch cp" : NULL;
}

/* Git has one bit for a file, "executable", and none for a folder; the rest follow the umask. */
static void note_lost_mode(const struct change *change)
{
    mode_t mode = change->new.mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode))
        return;
    mode_t usual = S_ISDIR(mode) || (mode & S_IXUSR) ? 0755 : 0644;
    bool is_usual = (mode & ALLPERMS & ~S_IWGRP) == usual;
    bool same_type = (change->old.mode & S_IFMT) == (mode & S_IFMT);
    bool only_executable = S_ISREG(mode) && ((change->old.mode ^ mode) & S_IXUSR);
    if (!is_usual || (same_type && change->old.mode != mode && !only_executable)) {
        AUTO_FREE char *what = xasprintf("its mode, %04o", mode & ALLPERMS);
        note(change->path, what);
    }
}

static int patch_change(const struct change *change, struct error *error)
{
    if (is_barred(change->path))
        return 0;
    const char *name = name_in_patch(change->path);
    const char *why = obstacle(&change->new, name);
    if (!why)
        why = obstacle(&change->old, name);
    if (!why && left_out && path_below(left_out, change->path))
        why = "it takes the place of a folder that the patch cannot empty";
    if (why) {
        leave_out(change->path, strlen(change->path), why);
        return 0;
    }
    note_lost_mode(change);

    const struct node *old = change->old.mode && !S_ISDIR(change->old.mode) ? &change->old : NULL;
    const struct node *new = change->new.mode && !S_ISDIR(change->new.mode) ? &change->new : NULL;
    /* A change of type is a deletion and then an addition. */
    if (old && new &&S_ISLNK(old->mode) != S_ISLNK(new->mode)) {
        if (print_file_patch(old, NULL, name) < 0)
            return fail_reading(error, change->path);
        old = NULL;
    }
    if ((old || new) && print_file_patch(old, new, name) < 0)
        return fail_reading(error, change->path);
    return output_is_full();
}

static void note_empty_folder(const char *path, bool remains)
{
    if (!is_barred(path))
        leave_out(path, strlen(path),
                  remains ? "an empty folder" : "the removal of an empty folder");
}

static void print_notes(struct format format)
{
    if (notes_left_out > 0)
        strings_take(&notes, xasprintf("not in the patch: %zu more", notes_left_out));
    if (format.json) {
        AUTO_JSON cJSON *list = json_from_strings(&notes);
        AUTO_FREE char *text = cJSON_PrintUnformatted(list);
        output_raw("\",\"notes\":");
        output_raw(text);
        output_raw("}\n");
    }
    for (size_t i = 0; i < notes.count && !format.json; i++)
        notice("%s", notes.items[i]);
}

int print_patch(const struct layout *layout, const char *scope, struct format format,
                struct error *error)
{
    if (git_libgit2_init() < 0)
        return fail(error, "cannot start libgit2");
    patch_scope = scope;
    output_raw(format.json ? "{\"patch\":\"" : "");
    int result =
        compare_layout(layout, scope, &(struct report){patch_change, note_empty_folder}, error);
    git_libgit2_shutdown();
    if (result == 0 && format.for_reply && output_is_full())
        return fail_as(error, "too_large",
                       "the patch is over %s; narrow \"path\", or run hutch diff --patch",
                       format_size(REPLY_MOST).text);
    if (result == 0)
        print_notes(format);
    /* The other end of a pipe does not see the exit status. A hunk with no lines makes git apply
     * refuse the lot, where it would have applied the part that came before. */
    if (result < 0 && !format.json)
        output_raw("\n--- a/incomplete\n+++ b/incomplete\n@@ -1 +1 @@ hutch diff failed\n");
    return result;
}
