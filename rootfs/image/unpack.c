/* Writes a tarball's entries into a layer. Runs in the unpacker.
 *
 * An entry's folder is resolved as if the image were "/", and its last name is never followed, so
 * no link leads out. */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Gives "./a/b" for "a/b", "/a//b/" or "./a/./b", and "." for the root. */
static int clean_name(const char *name, struct buffer *clean, struct error *error)
{
    if (!name || strlen(name) >= PATH_MAX - 2)
        return fail(error, "an entry's name is missing, or over %d bytes long", PATH_MAX - 3);
    buffer_append_text(clean, ".");
    int depth = 0;
    for (const char *part = name; *(part += strspn(part, "/")); part += strcspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && starts_with(part, ".."))
            return fail(error, "the name '%.200s' has '..' in it, which could lead outside", name);
        if (length == 1 && part[0] == '.')
            continue;
        if (++depth > MAX_NAME_DEPTH)
            return fail(error, "the name '%.100s...' is over %d folders deep", name,
                        MAX_NAME_DEPTH);
        buffer_append_text(clean, "/");
        buffer_append(clean, part, length);
    }
    return 0;
}

/* Cuts a clean path into its folder, which stays, and its last name. The root has none. */
static const char *split_name(struct buffer *path)
{
    char *slash = strrchr(path->data, '/');
    if (slash)
        *slash = '\0';
    return slash ? slash + 1 : NULL;
}

static int write_content(struct unpacking *unpacking, struct archive_entry *entry, int fd,
                         struct error *error)
{
    if (check_file_fits(unpacking, entry, error) < 0)
        return -1;
    const void *data = NULL;
    size_t size = 0;
    int64_t offset = 0;
    int64_t end = 0;
    int more;
    while ((more = tarball_read(unpacking->tarball, &data, &size, &offset, error)) > 0) {
        /* Each piece after a hole takes a block, however small it is. */
        unpacking->unchecked_bytes += offset != end ? DISK_BLOCK : 0;
        if (account(unpacking, 0, size, error) < 0)
            return -1;
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) || write_all(fd, data, size) < 0)
            return fail_errno(error, "cannot write '%.300s'", archive_entry_pathname(entry));
        end = offset + (int64_t)size;
    }
    if (more == 0 && end < archive_entry_size(entry) &&
        ftruncate(fd, archive_entry_size(entry)) < 0)
        return fail_errno(error, "cannot write '%.300s'", archive_entry_pathname(entry));
    return more;
}

/* A later entry replaces an earlier one of its name, but two folders merge. */
static int create_over(struct unpacking *unpacking, struct archive_entry *entry,
                       const struct place *place, const char *name, int *fd, struct error *error)
{
    if (entry_create(place->fd, name, entry, fd) == 0)
        return 0;
    if (errno != EEXIST)
        return fail_errno(error, "cannot make '%.300s'", archive_entry_pathname(entry));
    bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    if (is_folder)
        *fd = openat(place->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*fd >= 0) {
        clear_attributes(*fd);
        return 0;
    }
    if (view_clear(place, name, error) < 0)
        return -1;
    if (entry_create(place->fd, name, entry, fd) < 0)
        return fail_errno(error, "cannot make '%.300s'", archive_entry_pathname(entry));
    if (!is_folder)
        return 0;
    /* What was in its place hid the lower layers' folder, which must stay hidden. */
    AUTO_FREE char *path = xasprintf("%s/%s", place->path, name);
    return view_hide_all(unpacking, &(struct place){.path = path, .fd = *fd}, error);
}

/* Anyone may make the device 0:0, which overlayfs reads as "deleted", so none is made. */
static int leave_out_device(struct unpacking *unpacking, const struct place *place,
                            const char *name, struct error *error)
{
    unpacking->tally->devices++;
    return view_clear(place, name, error) < 0 ? -1 : view_hide(unpacking, place, name, error);
}

static int unpack_node(struct unpacking *unpacking, struct archive_entry *entry,
                       const struct place *place, const char *name, struct error *error)
{
    mode_t type = archive_entry_filetype(entry);
    if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFIFO)
        return leave_out_device(unpacking, place, name, error);
    AUTO_CLOSE int fd = -1;
    if (create_over(unpacking, entry, place, name, &fd, error) < 0 ||
        (type == AE_IFREG && write_content(unpacking, entry, fd, error) < 0))
        return -1;
    if (entry_apply(unpacking, entry, place->fd, name, fd) < 0)
        return fail_errno(error, "cannot set the owner and mode of '%.300s'",
                          archive_entry_pathname(entry));
    return 0;
}

static bool is_same_file(int folder, const char *name, int other_folder, const char *other_name)
{
    struct stat one;
    struct stat other;
    return fstatat(folder, name, &one, AT_SYMLINK_NOFOLLOW) == 0 &&
           fstatat(other_folder, other_name, &other, AT_SYMLINK_NOFOLLOW) == 0 &&
           one.st_ino == other.st_ino;
}

/* A target in a lower layer is copied up, so that the two names are still one file. */
static int unpack_hard_link(struct unpacking *unpacking, struct archive_entry *entry,
                            const struct place *place, const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer path = {0};
    if (clean_name(archive_entry_hardlink(entry), &path, error) < 0)
        return -1;
    const char *target = split_name(&path);
    AUTO_PLACE struct place from = {0};
    int exists = target ? view_has_folder(unpacking, path.data, error) : 0;
    if (exists > 0)
        exists = place_enter(unpacking, path.data, &from, error) < 0
                     ? -1
                     : view_borrow(unpacking, &from, target, error);
    if (exists < 0)
        return -1;
    /* A second name for one that was left out. */
    if (!exists && unpacking->tally->devices > 0 && strcmp(path.data, "./dev") == 0)
        return leave_out_device(unpacking, place, name, error);
    if (!exists)
        return fail(error, "'%.300s' is a hard link to '%.300s', which is not in the archive",
                    archive_entry_pathname(entry), archive_entry_hardlink(entry));
    /* tar stores a file that it was given twice as a link to itself. */
    if (is_same_file(from.fd, target, place->fd, name))
        return 0;
    if (view_clear(place, name, error) < 0)
        return -1;
    if (linkat(from.fd, target, place->fd, name, 0) < 0)
        return fail_errno(error, "cannot link '%.300s' to '%.300s'", archive_entry_pathname(entry),
                          archive_entry_hardlink(entry));
    return 0;
}

static int unpack_whiteout(struct unpacking *unpacking, const char *folder, const char *name,
                           struct place *place, struct error *error)
{
    const char *deleted = name + strlen(WHITEOUT_PREFIX);
    if (!*deleted || strcmp(deleted, ".") == 0 || strcmp(deleted, "..") == 0)
        return fail(error, "the whiteout '%.300s/%s' names no file", folder, name);
    int exists = view_has_folder(unpacking, folder, error);
    if (exists <= 0)
        return exists;
    if (place_enter(unpacking, folder, place, error) < 0)
        return -1;
    return strcmp(name, OPAQUE_MARK) == 0 ? view_hide_all(unpacking, place, error)
                                          : view_hide(unpacking, place, deleted, error);
}

static int unpack_entry(struct unpacking *unpacking, struct archive_entry *entry,
                        struct place *place, struct error *error)
{
    AUTO_BUFFER struct buffer path = {0};
    if (clean_name(archive_entry_pathname(entry), &path, error) < 0 ||
        account(unpacking, 1, 0, error) < 0)
        return -1;
    const char *name = split_name(&path);
    if (!name)
        return 0; /* the root stays root's, with mode 755 */
    if (unpacking->job->diff_id && starts_with(name, WHITEOUT_PREFIX))
        return unpack_whiteout(unpacking, path.data, name, place, error);
    if (place_enter(unpacking, path.data, place, error) < 0)
        return -1;
    int result = archive_entry_hardlink(entry)
                     ? unpack_hard_link(unpacking, entry, place, name, error)
                     : unpack_node(unpacking, entry, place, name, error);
    view_claim(unpacking, place, name);
    return result;
}

int unpack_all(struct unpacking *unpacking, struct error *error)
{
    AUTO_PLACE struct place place = {0};
    struct archive_entry *entry = NULL;
    int more;
    while ((more = tarball_next(unpacking->tarball, &entry, error)) > 0)
        if (unpack_entry(unpacking, entry, &place, error) < 0)
            return -1;
    return more;
}
