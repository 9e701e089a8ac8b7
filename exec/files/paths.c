/* Looks paths up for the file workers, and words their errors. No look-up passes a magic link of
 * /proc: through those, a worker could reach init's program and descriptors. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

int open_path(int dir, const char *path, int flags)
{
    return open_resolved(dir, path, flags, 0, RESOLVE_NO_MAGICLINKS);
}

int stat_path(const char *path, bool follow, struct stat *status)
{
    AUTO_CLOSE int fd = open_path(AT_FDCWD, path, O_PATH | (follow ? 0 : O_NOFOLLOW));
    return fd < 0 ? -1 : fstat(fd, status);
}

void place_close(struct place *place)
{
    close_fd(&place->folder);
}

int place_find(int dir, const char *path, struct place *place)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    if (end - start > NAME_MAX || !*path) {
        errno = *path ? ENAMETOOLONG : ENOENT;
        return -1;
    }

    AUTO_FREE char *parent = start > 0 ? xstrndup(path, start) : xstrdup(end > 0 ? "." : "/");
    int folder = open_path(dir, parent, O_PATH | O_DIRECTORY);
    if (folder < 0)
        return -1;
    place_close(place);
    *place = (struct place){.folder = folder, .name = "."};
    memcpy(place->name, path + start, end - start);
    return 0;
}

int place_follow(const char *path, struct place *place)
{
    /* The kernel goes first, as only it can tell a magic link or a protected one. */
    struct stat status;
    if ((stat_path(path, true, &status) < 0 && errno != ENOENT) ||
        place_find(AT_FDCWD, path, place) < 0)
        return -1;
    for (int links = 0; links < MAX_LINKS; links++) {
        char target[PATH_MAX];
        ssize_t size = readlinkat(place->folder, place->name, target, sizeof(target) - 1);
        if (size < 0)
            return errno == EINVAL || errno == ENOENT ? 0 : -1;
        target[size] = '\0';
        if (place_find(place->folder, target, place) < 0)
            return -1;
    }
    errno = ELOOP;
    return -1;
}

bool ends_with_slash(const char *path)
{
    return *path && path[strlen(path) - 1] == '/';
}

bool is_dot_or_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

bool is_mount_point(int folder, const char *name)
{
    AUTO_CLOSE int fd = open_resolved(folder, name, O_PATH | O_NOFOLLOW, 0, RESOLVE_NO_XDEV);
    return fd < 0 && errno == EXDEV;
}

void error_set_path(struct error *error, const char *verb, const char *path)
{
    static const struct {
        int code;
        const char *kind, *reason;
    } reasons[] = {
        {ELOOP, "bad_link", "it leads through a loop of links, or a magic link of /proc"},
        {ENXIO, "not_regular", "it is not a regular file"},
        {ERRNO_PROCFS, "permission_denied", "it is a file of /proc; use a command instead"},
        {EXDEV, "mount_point", "it is a mount point"},
        {EBUSY, "mount_point", "it is a mount point"},
        {ENAMETOOLONG, "too_large", "the path is over 4095 bytes, or a name in it is over 255"},
        {E2BIG, "too_large", "it holds too many names"},
        {ESTALE, "changed", "it changed meanwhile; try again"},
    };
    /* A long path must leave room for the reason. */
    const char *more = strlen(path) > 700 ? "..." : "";
    for (size_t i = 0; i < COUNT(reasons); i++) {
        if (reasons[i].code == errno) {
            error_set(error, reasons[i].kind, errno, "cannot %s %.700s%s: %s", verb, path, more,
                      reasons[i].reason);
            return;
        }
    }
    error_set_errno(error, "cannot %s %.700s%s", verb, path, more);
}

int fail_type(struct error *error, const char *verb, const char *path, mode_t mode)
{
    return fail_as(error, S_ISDIR(mode) ? "is_directory" : "not_regular",
                   "cannot %s %s: it is a %s, not a regular file", verb, path,
                   file_type_name(mode));
}

int open_for_reading(const char *verb, const char *path, struct stat *status, struct error *error)
{
    int fd = open_regular(AT_FDCWD, path, RESOLVE_NO_MAGICLINKS, status);
    if (fd < 0 && (errno == EISDIR || errno == ENXIO))
        return fail_type(error, verb, path, status->st_mode);
    return fd < 0 ? fail_path(error, verb, path) : fd;
}
