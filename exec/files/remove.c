/* The worker for file.remove: inside the sandbox, with a command's rights. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

struct removal {
    const char *top;
    struct file_summary summary;
};

static int refuse_mounts(void *owner, const struct visit *visit, struct error *error)
{
    const struct removal *removal = owner;
    if (is_mount_point(visit->folder, visit->name))
        return fail_as(error, "mount_point", "nothing was removed: %s holds the mount point %s",
                       removal->top, visit->path);
    return S_ISDIR(visit->status.st_mode) ? WALK_ENTER : WALK_NEXT;
}

static int unlink_entry(struct removal *removal, const struct visit *visit, int flags,
                        struct error *error)
{
    if (unlinkat(visit->folder, visit->name, flags) == 0)
        removal->summary.count++;
    else if (errno != ENOENT)
        return fail_visit(error, "remove", removal->top, visit);
    return WALK_NEXT;
}

static int remove_file(void *owner, const struct visit *visit, struct error *error)
{
    return S_ISDIR(visit->status.st_mode) ? WALK_ENTER : unlink_entry(owner, visit, 0, error);
}

static int remove_folder(void *owner, const struct visit *visit, struct error *error)
{
    return unlink_entry(owner, visit, AT_REMOVEDIR, error);
}

/* Looks the whole tree over first, so that a refusal comes before anything is gone. */
static int empty_folder(struct removal *removal, const struct place *place, struct error *error)
{
    AUTO_CLOSE int folder = open_resolved(place->folder, place->name, O_PATH | O_DIRECTORY, 0,
                                          RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (folder < 0)
        return fail_path(error, "remove", removal->top);
    struct walk walk = {
        .visit = refuse_mounts, .owner = removal, .top = removal->top, .resolve = RESOLVE_NO_XDEV};
    if (walk_tree(&walk, folder, error) < 0)
        return -1;
    walk.visit = remove_file;
    walk.leave = remove_folder;
    return walk_tree(&walk, folder, error);
}

int work_remove(const struct strings *options, struct error *error)
{
    const char *path = option_text(options, "path", "");
    bool recursive = option_set(options, "recursive");
    AUTO_PLACE struct place place = {.folder = -1};
    struct stat status;
    if (place_find(AT_FDCWD, path, &place) < 0 ||
        fstatat(place.folder, place.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_path(error, "remove", path);
    if (is_dot_or_dots(place.name))
        return fail_as(error, "invalid_params",
                       "will not remove %s: the path must end with a name, not with /, . or ..",
                       path);

    struct removal removal = {.top = path, .summary.count = 1};
    bool is_folder = S_ISDIR(status.st_mode);
    if (is_folder && recursive && empty_folder(&removal, &place, error) < 0)
        return -1;
    if (unlinkat(place.folder, place.name, is_folder ? AT_REMOVEDIR : 0) == 0)
        return print_result(NULL, &removal.summary, error);
    if (errno == ENOTEMPTY)
        return fail_as(error, "not_empty", "cannot remove %s: the folder is not empty; %s", path,
                       recursive ? "something is writing to it" : "set \"recursive\"");
    return fail_path(error, "remove", path);
}
