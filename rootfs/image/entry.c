/* Between a tarball's entry and a file in a layer: type, owner, mode, attributes and time. Runs as
 * root of the store's id map. */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/param.h>
#include <sys/xattr.h>
#include <unistd.h>

/* Overlayfs obeys user.overlay.* and trusted.* in a layer, so only these pass. */
static bool is_harmless_attribute(const char *name)
{
    return strcmp(name, "security.capability") == 0 ||
           (starts_with(name, "user.") && !starts_with(name, "user.overlay.") &&
            !starts_with(name, "user.fuseoverlayfs."));
}

static void list_attributes(int fd, struct strings *kept)
{
    static char names[XATTR_LIST_MAX];
    ssize_t total = flistxattr(fd, names, sizeof(names));
    for (const char *name = names; name < names + MAX(total, 0); name += strlen(name) + 1)
        if (is_harmless_attribute(name))
            strings_add(kept, name);
}

void clear_attributes(int fd)
{
    AUTO_STRINGS struct strings names = {0};
    list_attributes(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        fremovexattr(fd, names.items[i]);
}

static void read_attributes(int fd, struct archive_entry *entry)
{
    static char value[XATTR_SIZE_MAX];
    AUTO_STRINGS struct strings names = {0};
    list_attributes(fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        ssize_t size = fgetxattr(fd, names.items[i], value, sizeof(value));
        if (size >= 0)
            archive_entry_xattr_add_entry(entry, names.items[i], value, (size_t)size);
    }
}

void entry_free(struct archive_entry **entry)
{
    archive_entry_free(*entry);
}

struct archive_entry *entry_from_node(const struct node *node, int *fd)
{
    struct stat status;
    char target[PATH_MAX];
    if (fstatat(node->folder, node->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return NULL;
    /* A build's context can change while it is read, and the caller has judged the node's type. */
    errno = ESTALE;
    if ((status.st_mode & S_IFMT) != (node->mode & S_IFMT) ||
        (S_ISLNK(status.st_mode) && node_link(node, target) < 0))
        return NULL;
    if (S_ISREG(status.st_mode))
        *fd = node_open(node, &status);
    else if (S_ISDIR(status.st_mode))
        *fd =
            open_resolved(node->folder, node->name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    bool has_content = S_ISREG(node->mode) || S_ISDIR(node->mode);
    if (has_content && *fd < 0)
        return NULL;
    struct archive_entry *entry = archive_entry_new();
    if (!entry)
        return NULL;
    archive_entry_copy_stat(entry, &status);
    archive_entry_unset_atime(entry);
    archive_entry_unset_ctime(entry);
    if (S_ISLNK(status.st_mode))
        archive_entry_copy_symlink(entry, target);
    if (has_content)
        read_attributes(*fd, entry);
    return entry;
}

int entry_create(int folder, const char *name, struct archive_entry *entry, int *fd)
{
    mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFIFO)
        return mkfifoat(folder, name, 0600);
    if (type == AE_IFLNK) {
        const char *target = archive_entry_symlink(entry);
        return symlinkat(target ? target : "", folder, name);
    }
    if (type == AE_IFDIR && mkdirat(folder, name, 0700) < 0)
        return -1;
    int flags = type == AE_IFDIR ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL;
    *fd = openat(folder, name, flags | O_NOFOLLOW | O_CLOEXEC, archive_entry_perm(entry) & 0777);
    return *fd < 0 ? -1 : 0;
}

static void set_attributes(struct tally *tally, struct archive_entry *entry, int fd)
{
    const char *name = NULL;
    const void *value = NULL;
    size_t size = 0;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == 0)
        if (fd < 0 || !is_harmless_attribute(name) || fsetxattr(fd, name, value, size, 0) < 0)
            tally->lost_attributes++;
    if (archive_entry_acl_types(entry))
        tally->lost_attributes++;
}

int entry_apply(struct unpacking *unpacking, struct archive_entry *entry, int folder,
                const char *name, int fd)
{
    uint64_t id_count = unpacking->single_id ? 1 : ID_COUNT;
    bool keeps_user = (uint64_t)archive_entry_uid(entry) < id_count;
    bool keeps_group = (uint64_t)archive_entry_gid(entry) < id_count;
    uid_t uid = keeps_user ? (uid_t)archive_entry_uid(entry) : 0;
    gid_t gid = keeps_group ? (gid_t)archive_entry_gid(entry) : 0;
    mode_t mode = archive_entry_perm(entry) & ALLPERMS;
    unpacking->tally->squashed += !keeps_user || !keeps_group;
    /* A program that gave a user's rights must not come to give root's. */
    if (!unpacking->single_id && archive_entry_filetype(entry) == AE_IFREG)
        mode &= ~(mode_t)((keeps_user ? 0 : S_ISUID) | (keeps_group ? 0 : S_ISGID));

    /* Most files are made as they should be, and a look costs less than a change. */
    struct stat made;
    if ((fd >= 0 ? fstat(fd, &made) : fstatat(folder, name, &made, AT_SYMLINK_NOFOLLOW)) < 0)
        return -1;
    /* The owner goes first, because a change of it clears setuid bits and capabilities. */
    if ((made.st_uid != uid || made.st_gid != gid) &&
        fchownat(folder, name, uid, gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!S_ISLNK(made.st_mode) && (made.st_mode & ALLPERMS) != mode &&
        fchmodat(folder, name, mode, 0) < 0)
        return -1;
    set_attributes(unpacking->tally, entry, fd);
    /* A time that the filesystem refuses is not worth failing for. */
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (fd >= 0)
        futimens(fd, (struct timespec[]){time, time});
    else
        utimensat(folder, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW);
    return 0;
}
