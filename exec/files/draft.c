/* Gathers a file's new content aside, so that a failure or a cut-off stream leaves the old.
 * Runs in a file worker, and as the caller for a copy to the host. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

void temporary_name(char name[32])
{
    snprintf(name, 32, ".hutch-%016" PRIx64, random_number());
}

int draft_fresh(struct draft *draft, int folder, const char *name, mode_t mode)
{
    *draft = (struct draft){.folder = folder, .name = name};
    /* A file with no name vanishes even if this process is killed. Overlayfs has them from 6.10. */
    draft->fd = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (draft->fd < 0 && errno == EOPNOTSUPP) {
        temporary_name(draft->temporary);
        draft->fd = openat(folder, draft->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    }
    return draft->fd < 0 ? -1 : 0;
}

static int draft_in_place(struct draft *draft, int folder, const char *name)
{
    *draft = (struct draft){.folder = folder, .name = name, .in_place = true};
    draft->fd = memfd_create("draft", MFD_CLOEXEC);
    return draft->fd < 0 ? -1 : 0;
}

/* Access lists and user attributes. File capabilities go, as they do on any write. */
static void copy_attributes(int folder, const char *name, int to)
{
    struct stat status;
    AUTO_CLOSE int from = open_regular(folder, name, RESOLVE_NO_SYMLINKS, &status);
    AUTO_FREE char *keys = xcalloc(XATTR_LIST_MAX + 1, 1);
    AUTO_FREE char *value = xcalloc(XATTR_SIZE_MAX, 1);
    ssize_t keys_size = from < 0 ? 0 : flistxattr(from, keys, XATTR_LIST_MAX);
    for (ssize_t at = 0; at < keys_size; at += (ssize_t)strlen(keys + at) + 1) {
        ssize_t size = fgetxattr(from, keys + at, value, XATTR_SIZE_MAX);
        if (size >= 0 && !starts_with(keys + at, "security."))
            fsetxattr(to, keys + at, value, (size_t)size, 0);
    }
}

static bool has_owner(int fd, const struct stat *old)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_uid == old->st_uid && status.st_gid == old->st_gid;
}

/* The result is looked at, because in a sandbox with one id chown only pretends. */
static bool take_owner(int fd, const struct stat *old)
{
    return has_owner(fd, old) || (fchown(fd, old->st_uid, old->st_gid) == 0 && has_owner(fd, old));
}

int draft_replace(struct draft *draft, int folder, const char *name, const struct stat *old)
{
    /* A rename would not ask. */
    if (faccessat(folder, name, W_OK, AT_EACCESS) < 0)
        return -1;
    if (is_mount_point(folder, name))
        return draft_in_place(draft, folder, name);
    if (draft_fresh(draft, folder, name, 0600) < 0) {
        bool folder_is_closed = errno == EACCES || errno == EPERM || errno == ENOENT;
        return folder_is_closed ? draft_in_place(draft, folder, name) : -1;
    }
    copy_attributes(folder, name, draft->fd);
    if (take_owner(draft->fd, old))
        return 0;
    draft_discard(draft);
    return draft_in_place(draft, folder, name);
}

int draft_part(struct draft *draft, int folder, const char *name, off_t offset)
{
    if (faccessat(folder, name, W_OK, AT_EACCESS) < 0 || draft_in_place(draft, folder, name) < 0)
        return -1;
    draft->keep_rest = true;
    draft->offset = offset;
    return 0;
}

/* The only way in which a worker writes to a file that it did not make. */
static int commit_in_place(struct draft *draft)
{
    AUTO_CLOSE int file = open_resolved(draft->folder, draft->name,
                                        O_WRONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_SYMLINKS);
    struct stat status;
    struct statfs filesystem;
    off_t size = lseek(draft->fd, 0, SEEK_END);
    if (file < 0 || size < 0 || fstat(file, &status) < 0 || fstatfs(file, &filesystem) < 0)
        return -1;
    /* A worker has no seccomp filter, and /proc/self/mem is its own code. */
    if (filesystem.f_type == PROC_SUPER_MAGIC) {
        errno = ERRNO_PROCFS;
        return -1;
    }
    if (!S_ISREG(status.st_mode)) {
        errno = ENXIO;
        return -1;
    }
    /* A full disk should show before the first byte is overwritten. */
    if (size > 0 && fallocate(file, FALLOC_FL_KEEP_SIZE, draft->offset, size) < 0 &&
        errno != EOPNOTSUPP)
        return -1;
    if (lseek(draft->fd, 0, SEEK_SET) < 0 || lseek(file, draft->offset, SEEK_SET) < 0 ||
        move_bytes(draft->fd, file, (uint64_t)size, false) < 0)
        return -1;
    if (!draft->keep_rest && status.st_size > size && ftruncate(file, size) < 0)
        return -1;
    close_fd(&draft->fd);
    draft->fd = take_fd(&file);
    return 0;
}

static int set_mode(int fd, mode_t mode)
{
    /* Only an owner may call chmod, even to change nothing. */
    struct stat status;
    if (mode == DRAFT_ANY_MODE || (fstat(fd, &status) == 0 && (status.st_mode & ALLPERMS) == mode))
        return 0;
    return fchmod(fd, mode);
}

int draft_commit(struct draft *draft, mode_t mode)
{
    if (draft->in_place)
        return commit_in_place(draft) < 0 ? -1 : set_mode(draft->fd, mode);
    /* Only now, because a write clears the setuid bit. */
    if (set_mode(draft->fd, mode) < 0)
        return -1;
    if (!draft->temporary[0]) {
        AUTO_FREE char *self = xasprintf("/proc/self/fd/%d", draft->fd);
        temporary_name(draft->temporary);
        if (linkat(AT_FDCWD, self, draft->folder, draft->temporary, AT_SYMLINK_FOLLOW) < 0)
            return -1;
    }
    if (renameat(draft->folder, draft->temporary, draft->folder, draft->name) < 0)
        return -1;
    draft->temporary[0] = '\0';
    return 0;
}

void draft_discard(struct draft *draft)
{
    int saved = errno;
    if (draft->temporary[0])
        unlinkat(draft->folder, draft->temporary, 0);
    draft->temporary[0] = '\0';
    close_fd(&draft->fd);
    errno = saved;
}

mode_t draft_kept_mode(const struct draft *draft, const struct stat *old, mode_t allowed)
{
    return draft->in_place ? DRAFT_ANY_MODE : old->st_mode & allowed;
}
