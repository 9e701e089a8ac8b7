/* Changes a new layer so that an overlay of it shows what unpacking onto the layers below would.
 * Runs in the unpacker.
 *
 * Links are followed here, by name, and never by the kernel. A whiteout is made only where a lower
 * layer has the name, and no folder is made opaque: overlayfs lists a whiteout as if it were a file
 * in any folder that it does not merge with another. */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_LINKS 40

static int open_real(const struct unpacking *unpacking, const char *path)
{
    return open_resolved(unpacking->root, path, O_RDONLY | O_DIRECTORY, 0,
                         RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

/* ---- The layers below ---- */

static int enter_lowers(struct unpacking *unpacking, const char *path)
{
    if (unpacking->lowers_path && strcmp(unpacking->lowers_path, path) == 0)
        return 0;
    char whole = 0;
    if (unpacking->lowers_signal >= 0 && read_full(unpacking->lowers_signal, &whole, 1) != 1)
        return -1;
    unpacking->lowers_signal = -1;

    free(unpacking->lowers_path);
    unpacking->lowers_path = NULL;
    while (unpacking->lowers.depth > 1)
        if (stack_leave(&unpacking->lowers) < 0)
            return -1;
    AUTO_FREE char *names = xstrdup(path);
    for (char *rest = names + 1, *name; (name = strsep(&rest, "/"));)
        if (*name && stack_enter(&unpacking->lowers, name) < 0)
            return -1;
    unpacking->lowers_path = xstrdup(path);
    return 0;
}

static int find_below(struct unpacking *unpacking, const char *folder, const char *name,
                      struct node *node)
{
    if (enter_lowers(unpacking, folder) < 0)
        return -1;
    return stack_find_lower(&unpacking->lowers, name, node) < 0 ? -1 : 0;
}

/* ---- Following links ---- */

struct walk {
    struct buffer real;
    size_t depth;
    size_t missing; /* how many of the last names of `real` do not exist */
};

static void walk_up(struct walk *walk)
{
    if (walk->depth == 0)
        return;
    buffer_truncate(&walk->real, (size_t)(strrchr(walk->real.data, '/') - walk->real.data));
    walk->depth--;
    walk->missing -= walk->missing > 0;
}

/* Returns 1, with `target`, if the name is a link and the walk has not moved. */
static int walk_down(struct unpacking *unpacking, struct walk *walk, const char *name,
                     char target[PATH_MAX])
{
    struct node node = {0};
    AUTO_CLOSE int folder = walk->missing ? -1 : open_real(unpacking, walk->real.data);
    int found = folder < 0 ? 0 : node_find(folder, name, &node);
    if (found == 0 && !walk->missing)
        found = find_below(unpacking, walk->real.data, name, &node);
    if (found < 0)
        return -1;
    if (S_ISLNK(node.mode))
        return node_link(&node, target) < 0 ? -1 : 1;
    buffer_printf(&walk->real, "/%s", name);
    walk->missing += node.mode == 0;
    bool too_long = ++walk->depth > MAX_NAME_DEPTH || walk->real.size >= PATH_MAX;
    errno = too_long ? ENAMETOOLONG : ENOTDIR;
    return too_long || (node.mode != 0 && !S_ISDIR(node.mode)) ? -1 : 0;
}

static int walk_along(struct unpacking *unpacking, struct walk *walk, const char *path, int *links)
{
    while (*path == '/' && walk->depth > 0)
        walk_up(walk);
    AUTO_FREE char *names = xstrdup(path);
    AUTO_FREE char *target = xcalloc(PATH_MAX, 1);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        int is_link = 0;
        if (strcmp(name, "..") == 0)
            walk_up(walk);
        else if (*name && strcmp(name, ".") != 0)
            is_link = walk_down(unpacking, walk, name, target);
        if (is_link > 0 && ++*links > MAX_LINKS) {
            errno = ELOOP;
            return -1;
        }
        if (is_link < 0 || (is_link > 0 && walk_along(unpacking, walk, target, links) < 0))
            return -1;
    }
    return 0;
}

/* Returns the real path, which need not exist. */
static char *resolve(struct unpacking *unpacking, const char *path, bool *exists)
{
    struct walk walk = {0};
    buffer_append_text(&walk.real, ".");
    if (walk_along(unpacking, &walk, path, &(int){0}) < 0)
        buffer_free(&walk.real);
    *exists = walk.missing == 0;
    return walk.real.data;
}

int view_has_folder(struct unpacking *unpacking, const char *path, struct error *error)
{
    AUTO_CLOSE int folder = open_real(unpacking, path);
    bool exists = folder >= 0;
    AUTO_FREE char *real = exists ? NULL : resolve(unpacking, path, &exists);
    if (folder >= 0 || real)
        return exists;
    return errno == ENOTDIR ? 0 : fail_errno(error, "cannot use '%.300s' as a folder", path);
}

/* ---- Copies from below ---- */

static int compare_paths(const void *one, const void *other)
{
    return strcmp(one, other);
}

static bool is_borrowed(const struct unpacking *unpacking, const char *path)
{
    return tfind(path, &unpacking->borrowed, compare_paths) != NULL;
}

void view_claim(struct unpacking *unpacking, const struct place *place, const char *name)
{
    if (!unpacking->borrowed)
        return;
    AUTO_FREE char *path = xasprintf("%s/%s", place->path, name);
    char **found = tfind(path, &unpacking->borrowed, compare_paths);
    AUTO_FREE char *key = found ? *found : NULL;
    if (key)
        tdelete(key, &unpacking->borrowed, compare_paths);
}

static int copy_content(struct unpacking *unpacking, struct archive_entry *entry, int from, int to,
                        struct error *error)
{
    if (check_file_fits(unpacking, entry, error) < 0 ||
        account(unpacking, 0, (uint64_t)archive_entry_size(entry), error) < 0)
        return -1;
    ssize_t sent;
    while ((sent = sendfile(to, from, NULL, 64 * MIB)) > 0)
        continue;
    return sent < 0 ? fail_errno(error, "cannot copy a file from a lower layer") : 0;
}

int view_borrow(struct unpacking *unpacking, const struct place *place, const char *name,
                struct error *error)
{
    struct node node;
    int found = node_find(place->fd, name, &node);
    if (found > 0)
        return node.mode != 0;
    if (found < 0 || find_below(unpacking, place->path, name, &node) < 0)
        return fail_errno(error, "cannot examine '%.300s/%s'", place->path, name);
    if (node.mode == 0)
        return 0;

    AUTO_CLOSE int from = -1;
    AUTO_CLOSE int to = -1;
    AUTO_ENTRY struct archive_entry *entry = entry_from_node(&node, &from);
    if (!entry || entry_create(place->fd, name, entry, &to) < 0)
        return fail_errno(error, "cannot copy '%.300s/%s'", place->path, name);
    if (account(unpacking, 1, 0, error) < 0 ||
        (S_ISREG(node.mode) && copy_content(unpacking, entry, from, to, error) < 0))
        return -1;
    if (entry_apply(unpacking, entry, place->fd, name, to) < 0)
        return fail_errno(error, "cannot copy '%.300s/%s'", place->path, name);
    view_claim(unpacking, place, name);
    if (!tsearch(xasprintf("%s/%s", place->path, name), &unpacking->borrowed, compare_paths))
        return fail(error, "out of memory");
    return 1;
}

/* ---- Places ---- */

void place_leave(struct place *place)
{
    if (!place->path)
        return;
    futimens(place->fd, (struct timespec[]){place->time, place->time});
    close_fd(&place->fd);
    free(place->path);
    place->path = NULL;
}

static int place_open(const struct unpacking *unpacking, const char *real, struct place *place)
{
    AUTO_CLOSE int fd = open_real(unpacking, real);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    *place = (struct place){xstrdup(real), take_fd(&fd), status.st_mtim};
    return 0;
}

/* Opens a real path, making the folders on the way that the tarball left out. */
static int place_make(struct unpacking *unpacking, const char *real, struct place *place,
                      struct error *error)
{
    if (place_open(unpacking, real, place) == 0)
        return 0;
    const char *slash = strrchr(real, '/');
    if (!slash)
        return fail_errno(error, "cannot open the new layer");
    const char *name = slash + 1;
    AUTO_FREE char *above = xstrndup(real, (size_t)(slash - real));
    AUTO_PLACE struct place parent = {0};
    int existed = place_make(unpacking, above, &parent, error) < 0
                      ? -1
                      : view_borrow(unpacking, &parent, name, error);
    if (existed < 0 || (!existed && account(unpacking, 1, 0, error) < 0))
        return -1;
    bool was_deleted = !existed && unlinkat(parent.fd, name, 0) == 0;
    if ((!existed && mkdirat(parent.fd, name, 0755) < 0) || place_open(unpacking, real, place) < 0)
        return fail_errno(error, "cannot use '%.300s' as a folder", real);
    return was_deleted ? view_hide_all(unpacking, place, error) : 0;
}

int place_enter(struct unpacking *unpacking, const char *path, struct place *place,
                struct error *error)
{
    if (place->path && strcmp(place->path, path) == 0)
        return 0;
    place_leave(place);
    if (place_open(unpacking, path, place) == 0)
        return 0;
    AUTO_FREE char *real = resolve(unpacking, path, &(bool){false});
    if (!real)
        return fail_errno(error, "cannot use '%.300s' as a folder", path);
    return place_make(unpacking, real, place, error);
}

/* ---- Deleting ---- */

int view_clear(const struct place *place, const char *name, struct error *error)
{
    return remove_own_tree(place->fd, name, error);
}

static int make_whiteout(const struct unpacking *unpacking, int folder, const char *name)
{
    if (mknodat(folder, name, S_IFCHR, 0) == 0)
        return 0;
    if (errno != EPERM || !unpacking->only_copied)
        return -1;
    /* A store that is itself on an overlay cannot have that device. */
    AUTO_CLOSE int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return file < 0 ? -1 : fsetxattr(file, WHITEOUT_ATTRIBUTE, "y", 1, 0);
}

static bool shows_anything(int folder)
{
    AUTO_DIR DIR *dir = open_dir(folder, ".");
    struct node node;
    for (const struct dirent *entry; dir && (entry = next_entry(dir));)
        if (node_find(folder, entry->d_name, &node) < 0 || node.mode != 0)
            return true;
    return !dir;
}

/* For a name that the new layer has. Returns 1 if it is, or holds, an entry of the tarball's. */
static int hide_beneath(struct unpacking *unpacking, const char *path, mode_t mode,
                        struct error *error)
{
    if (!S_ISDIR(mode))
        return !is_borrowed(unpacking, path);
    AUTO_PLACE struct place inner = {0};
    if (place_open(unpacking, path, &inner) < 0)
        return fail_errno(error, "cannot use '%.300s' as a folder", path);
    if (view_hide_all(unpacking, &inner, error) < 0)
        return -1;
    return !is_borrowed(unpacking, path) || shows_anything(inner.fd);
}

int view_hide(struct unpacking *unpacking, const struct place *place, const char *name,
              struct error *error)
{
    AUTO_FREE char *path = xasprintf("%s/%s", place->path, name);
    struct node node;
    int found = node_find(place->fd, name, &node);
    if (found > 0) {
        int stays = node.mode == 0 ? 1 : hide_beneath(unpacking, path, node.mode, error);
        if (stays != 0)
            return stays < 0 ? -1 : 0;
        if (view_clear(place, name, error) < 0)
            return -1;
    }
    if (found < 0 || find_below(unpacking, place->path, name, &node) < 0 ||
        (node.mode != 0 && make_whiteout(unpacking, place->fd, name) < 0))
        return fail_errno(error, "cannot mark '%.300s' as deleted", path);
    return 0;
}

int view_hide_all(struct unpacking *unpacking, const struct place *place, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (enter_lowers(unpacking, place->path) < 0 ||
        stack_names(&unpacking->lowers, &names, &(size_t){0}) < 0)
        return fail_errno(error, "cannot list '%.300s' in the layers below", place->path);
    for (size_t i = 0; i < names.count; i++) {
        bool is_repeat = i > 0 && strcmp(names.items[i], names.items[i - 1]) == 0;
        if (!is_repeat && (account(unpacking, 1, 0, error) < 0 ||
                           view_hide(unpacking, place, names.items[i], error) < 0))
            return -1;
    }
    return 0;
}
