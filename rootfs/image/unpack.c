/* Writes a tarball's entries into a layer. Runs in the child that import.c has confined.
 *
 * An entry's folder is resolved by the kernel as if the layer were "/", and its last name is never
 * followed, so no link leads out. There is no chroot, in which iconv would load the image's code.
 */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_NAME_DEPTH 256

/* ---- Names ---- */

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

static bool belongs_to_layered_archive(const char *path)
{
    bool named_by_digest = strspn(path, "0123456789abcdef") == 64;
    return strcmp(path, "oci-layout") == 0 || starts_with(path, "blobs/sha256/") ||
           (named_by_digest && (fnmatch("*.tar", path + 64, FNM_PATHNAME) == 0 ||
                                strcmp(path + 64, "/layer.tar") == 0));
}

/* ---- Folders ---- */

static int open_in_root(const struct unpacking *unpacking, const char *path)
{
    return open_resolved(unpacking->root, path, O_RDONLY | O_DIRECTORY, 0,
                         RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV);
}

/* Opens a folder, making whatever the archive left out on the way to it. */
static int open_or_make_folder(struct unpacking *unpacking, const char *path, struct error *error)
{
    int folder = open_in_root(unpacking, path);
    const char *slash = strrchr(path, '/');
    if (folder < 0 && errno == ENOENT && slash) {
        AUTO_FREE char *above = xstrndup(path, (size_t)(slash - path));
        AUTO_CLOSE int parent = open_or_make_folder(unpacking, above, error);
        if (parent < 0 || account(unpacking, 1, 0, error) < 0)
            return -1;
        if (mkdirat(parent, slash + 1, 0755) == 0)
            folder = open_in_root(unpacking, path);
        else if (errno == EEXIST)
            return fail(error, "'%.300s' is a link to no folder in the image, yet has entries",
                        path);
    }
    return folder < 0 ? fail_errno(error, "cannot use '%.300s' as a folder", path) : folder;
}

static void leave_folder(struct unpacking *unpacking)
{
    if (unpacking->folder >= 0)
        futimens(unpacking->folder,
                 (struct timespec[]){unpacking->folder_time, unpacking->folder_time});
    close_fd(&unpacking->folder);
    free(unpacking->folder_path);
    unpacking->folder_path = NULL;
}

static int enter_folder(struct unpacking *unpacking, const char *path, struct error *error)
{
    if (unpacking->folder_path && strcmp(unpacking->folder_path, path) == 0)
        return 0;
    leave_folder(unpacking);
    unpacking->folder = open_or_make_folder(unpacking, path, error);
    if (unpacking->folder < 0)
        return -1;
    struct stat status;
    if (fstat(unpacking->folder, &status) < 0)
        return fail_errno(error, "cannot examine '%.300s'", path);
    unpacking->folder_time = status.st_mtim;
    unpacking->folder_path = xstrdup(path);
    return 0;
}

/* ---- Owners, modes and attributes ---- */

/* Overlayfs obeys user.overlay.* and trusted.* in a layer, so only these pass. */
static bool is_harmless_attribute(const char *name)
{
    return strcmp(name, "security.capability") == 0 ||
           (starts_with(name, "user.") && !starts_with(name, "user.overlay.") &&
            !starts_with(name, "user.fuseoverlayfs."));
}

static void set_attributes(struct unpacking *unpacking, struct archive_entry *entry, int fd)
{
    const char *name = NULL;
    const void *value = NULL;
    size_t size = 0;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == 0)
        if (fd < 0 || !is_harmless_attribute(name) || fsetxattr(fd, name, value, size, 0) < 0)
            unpacking->lost_attributes++;
    if (archive_entry_acl_types(entry))
        unpacking->lost_attributes++;
}

/* `name` was just made in the current folder, with the entry's type. `fd` is it, or -1. */
static int set_metadata(struct unpacking *unpacking, struct archive_entry *entry, const char *name,
                        int fd)
{
    bool single = unpacking->import->mode == IDS_SINGLE;
    uint64_t id_count = single ? 1 : ID_COUNT;
    uint64_t uid = (uint64_t)archive_entry_uid(entry);
    uint64_t gid = (uint64_t)archive_entry_gid(entry);
    mode_t mode = archive_entry_perm(entry) & 07777;
    unpacking->squashed += uid >= id_count || gid >= id_count;
    /* A program that gave a user's rights must not come to give root's. */
    if (!single && archive_entry_filetype(entry) == AE_IFREG)
        mode &= ~(mode_t)((uid >= id_count ? S_ISUID : 0) | (gid >= id_count ? S_ISGID : 0));

    /* The owner goes first, because a change of it clears setuid bits and capabilities. */
    int folder = unpacking->folder;
    if (!single && fchownat(folder, name, uid < id_count ? (uid_t)uid : 0,
                            gid < id_count ? (gid_t)gid : 0, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (archive_entry_filetype(entry) != AE_IFLNK && fchmodat(folder, name, mode, 0) < 0)
        return -1;
    set_attributes(unpacking, entry, fd);
    /* A time that the filesystem refuses is not worth failing for. */
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    utimensat(folder, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
    return 0;
}

/* ---- Entries ---- */

/* A later entry replaces an earlier one of its name, but two folders merge. Returns 1 for that. */
static int clear_the_way(int folder, const char *name, bool for_folder)
{
    struct stat old;
    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    if (for_folder && S_ISDIR(old.st_mode))
        return 1;
    return unlinkat(folder, name, S_ISDIR(old.st_mode) ? AT_REMOVEDIR : 0);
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

/* Sets `fd` for a file or a folder. */
static int create_node(int folder, const char *name, struct archive_entry *entry, int *fd)
{
    mode_t type = archive_entry_filetype(entry);
    int merged = clear_the_way(folder, name, type == AE_IFDIR);
    if (merged < 0)
        return -1;
    if (type == AE_IFIFO)
        return mkfifoat(folder, name, 0600);
    if (type == AE_IFLNK) {
        const char *target = archive_entry_symlink(entry);
        return symlinkat(target ? target : "", folder, name);
    }
    if (type == AE_IFDIR && !merged && mkdirat(folder, name, 0700) < 0)
        return -1;
    int flags = type == AE_IFDIR ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL;
    *fd = openat(folder, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
    return *fd < 0 ? -1 : 0;
}

static int unpack_node(struct unpacking *unpacking, struct archive_entry *entry, const char *name,
                       struct error *error)
{
    mode_t type = archive_entry_filetype(entry);
    /* Anyone may make the device 0:0, which overlayfs reads as "deleted". */
    if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFIFO) {
        unpacking->devices++;
        return 0;
    }
    AUTO_CLOSE int fd = -1;
    if (create_node(unpacking->folder, name, entry, &fd) < 0)
        return fail_errno(error, "cannot make '%.300s'", archive_entry_pathname(entry));
    if (type == AE_IFREG && write_content(unpacking, entry, fd, error) < 0)
        return -1;
    if (set_metadata(unpacking, entry, name, fd) < 0)
        return fail_errno(error, "cannot set the owner and mode of '%.300s'",
                          archive_entry_pathname(entry));
    return 0;
}

static int unpack_hard_link(struct unpacking *unpacking, struct archive_entry *entry,
                            const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer target = {0};
    if (clean_name(archive_entry_hardlink(entry), &target, error) < 0)
        return -1;
    char *slash = strrchr(target.data, '/');
    const char *target_name = slash ? slash + 1 : ".";
    if (slash)
        *slash = '\0';
    AUTO_CLOSE int from = open_in_root(unpacking, target.data);

    struct stat wanted;
    struct stat present;
    bool exists = from >= 0 && fstatat(from, target_name, &wanted, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && unpacking->devices > 0 && strcmp(target.data, "./dev") == 0) {
        unpacking->devices++; /* a second name for one that was left out */
        return 0;
    }
    if (!exists)
        return fail(error, "'%.300s' is a hard link to '%.300s', which is not in the archive",
                    archive_entry_pathname(entry), archive_entry_hardlink(entry));
    /* tar stores a file that it was given twice as a link to itself. */
    if (fstatat(unpacking->folder, name, &present, AT_SYMLINK_NOFOLLOW) == 0 &&
        present.st_ino == wanted.st_ino)
        return 0;
    if (clear_the_way(unpacking->folder, name, false) < 0 ||
        linkat(from, target_name, unpacking->folder, name, 0) < 0)
        return fail_errno(error, "cannot link '%.300s' to '%.300s'", archive_entry_pathname(entry),
                          archive_entry_hardlink(entry));
    return 0;
}

static int unpack_entry(struct unpacking *unpacking, struct archive_entry *entry,
                        struct error *error)
{
    AUTO_BUFFER struct buffer path = {0};
    if (clean_name(archive_entry_pathname(entry), &path, error) < 0 ||
        account(unpacking, 1, 0, error) < 0)
        return -1;
    char *slash = strrchr(path.data, '/');
    if (!slash)
        return 0; /* the root stays root's, with mode 755 */
    if (belongs_to_layered_archive(path.data + strlen("./")))
        return fail(error, "it is an image in layers, as from `docker save`, not a root tarball; "
                           "make one with `docker export $(docker create IMAGE)`");
    *slash = '\0';
    if (enter_folder(unpacking, path.data, error) < 0)
        return -1;
    if (archive_entry_hardlink(entry))
        return unpack_hard_link(unpacking, entry, slash + 1, error);
    return unpack_node(unpacking, entry, slash + 1, error);
}

int unpack_all(struct unpacking *unpacking, struct error *error)
{
    struct archive_entry *entry = NULL;
    int result;
    while ((result = tarball_next(unpacking->tarball, &entry, error)) > 0)
        if ((result = unpack_entry(unpacking, entry, error)) < 0)
            break;
    leave_folder(unpacking);
    return result;
}
