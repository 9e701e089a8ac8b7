/* Changes a file's mode, owner, times or length for a confined command, if the file lies in one of
 * its writable folders. Landlock does not see these calls. Runs in init. */
#include "policies/broker/call.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#define FCHMODAT2 452 /* on every architecture; later than the headers */
#define NONE (-1)

/* Each is given the file, and the call's arguments from the first after the path. */
typedef int change(const struct call *call, int file, const uint64_t *values);

static int set_mode(const struct call *call, int file, const uint64_t *values)
{
    (void)call;
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISLNK(status.st_mode)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return chmod(path_of_fd(file).text, (mode_t)values[0]);
}

static int set_owner(const struct call *call, int file, const uint64_t *values)
{
    (void)call;
    return fchownat(file, "", (uid_t)values[0], (gid_t)values[1], AT_EMPTY_PATH);
}

static int set_length(const struct call *call, int file, const uint64_t *values)
{
    (void)call;
    return truncate(path_of_fd(file).text, (off_t)values[0]);
}

/* `times` is NULL for now. */
static int set_times(int file, const struct timespec *times)
{
    return utimensat(AT_FDCWD, path_of_fd(file).text, times, 0);
}

static int set_nanoseconds(const struct call *call, int file, const uint64_t *values)
{
    struct timespec times[2];
    if (values[0] && call_read(call, values[0], times, sizeof(times)) < 0)
        return -1;
    return set_times(file, values[0] ? times : NULL);
}

#ifdef SYS_utime
static int set_microseconds(const struct call *call, int file, const uint64_t *values)
{
    struct timeval times[2];
    if (values[0] && call_read(call, values[0], times, sizeof(times)) < 0)
        return -1;
    return (int)syscall(SYS_utimes, path_of_fd(file).text, values[0] ? times : NULL);
}

static int set_seconds(const struct call *call, int file, const uint64_t *values)
{
    struct utimbuf times;
    if (values[0] && call_read(call, values[0], &times, sizeof(times)) < 0)
        return -1;
    return utime(path_of_fd(file).text, values[0] ? &times : NULL);
}
#endif

/* Where each call has its descriptor, path and AT_* flags. With no `change`, it is a question. */
static const struct shape {
    int number;
    change *change;
    int fd, path, flags;
    int fixed_flags;
} shapes[] = {
    {SYS_fchmod, set_mode, 0, NONE, NONE},
    {SYS_fchmodat, set_mode, 0, 1, NONE},
    {FCHMODAT2, set_mode, 0, 1, 3},
    {SYS_fchown, set_owner, 0, NONE, NONE},
    {SYS_fchownat, set_owner, 0, 1, 4},
    {SYS_truncate, set_length, NONE, 0, NONE},
    {SYS_utimensat, set_nanoseconds, 0, 1, 3},
    {SYS_faccessat, NULL, 0, 1, NONE},
    {SYS_faccessat2, NULL, 0, 1, 3},
#ifdef SYS_utime
    {SYS_chmod, set_mode, NONE, 0, NONE},
    {SYS_chown, set_owner, NONE, 0, NONE},
    {SYS_lchown, set_owner, NONE, 0, NONE, AT_SYMLINK_NOFOLLOW},
    {SYS_utime, set_seconds, NONE, 0, NONE},
    {SYS_utimes, set_microseconds, NONE, 0, NONE},
    {SYS_futimesat, set_microseconds, 0, 1, NONE},
    {SYS_access, NULL, NONE, 0, NONE},
#endif
};

static int open_subject(const struct call *call, const struct shape *shape)
{
    int fd = shape->fd == NONE ? AT_FDCWD : call_int(call, (size_t)shape->fd);
    /* futimens(3) passes no path. */
    if (shape->path == NONE || (fd != AT_FDCWD && !call->arguments[shape->path]))
        return call_open_fd(call, fd);
    char path[PATH_MAX];
    if (call_read_path(call, call->arguments[shape->path], path) < 0)
        return -1;
    int flags = shape->flags == NONE ? shape->fixed_flags : call_int(call, (size_t)shape->flags);
    return call_open_path(call, fd, path, flags);
}

/* A pipe, socket or memory file is nobody's but its holders'. */
static bool has_no_name(int file)
{
    char link[16] = "";
    return readlink(path_of_fd(file).text, link, sizeof(link) - 1) > 0 &&
           (starts_with(link, "pipe:") || starts_with(link, "socket:") ||
            starts_with(link, "/memfd:"));
}

static int64_t answer_as(const struct call *call, const struct shape *shape)
{
    AUTO_CLOSE int file = open_subject(call, shape);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return shape->change ? -errno : PROCEED;
    bool is_own = lies_in(file, &call->broker->confinement->writable) || has_no_name(file);
    /* Landlock leaves access(2) as it is, and pip would install where it cannot write. */
    if (!shape->change)
        return is_own || S_ISCHR(status.st_mode) ? PROCEED : -EACCES;
    /* Scripts do `touch /dev/null`, and nothing depends on the times of a device. */
    if (!is_own)
        return shape->change == set_nanoseconds && S_ISCHR(status.st_mode) ? 0 : -EACCES;
    size_t first_value = (size_t)(shape->path == NONE ? shape->fd : shape->path) + 1;
    return outcome(shape->change(call, file, &call->arguments[first_value]));
}

int64_t answer_file_call(const struct call *call)
{
    for (size_t i = 0; i < COUNT(shapes); i++)
        if (shapes[i].number == call->number)
            return answer_as(call, &shapes[i]);
    return NOT_MINE;
}
