/* A private network's roster. Runs in supervisors, as the caller.
 *
 * A member holds a POSIX lock on the byte with its seat's number. The kernel drops that lock when
 * the member dies, and tells others the holder's pid, so nothing in the file is trusted to be
 * current. Byte 0 is the lock for changes. Closing any descriptor of the file drops all of a
 * process's locks, so a member opens its roster once. */
#include "netns/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHANGE_LOCK 0
#define POLL_INTERVAL 0.002
/* A dying process loses its descriptors a moment before its locks. */
#define DYING_SECONDS 5

static int set_lock(int file, unsigned byte, short type)
{
    return fcntl(file, F_SETLK, &(struct flock){type, SEEK_SET, .l_start = byte, .l_len = 1});
}

static pid_t holder_of(int file, unsigned number)
{
    struct flock lock = {F_WRLCK, SEEK_SET, .l_start = number, .l_len = 1};
    if (fcntl(file, F_GETLK, &lock) < 0)
        return -1;
    if (lock.l_type == F_UNLCK)
        return 0;
    return lock.l_pid > 0 ? lock.l_pid : -1;
}

int roster_lock(int file, double seconds)
{
    double deadline = monotonic_seconds() + seconds;
    while (set_lock(file, CHANGE_LOCK, F_WRLCK) < 0) {
        if (errno != EAGAIN && errno != EACCES)
            return -1;
        if (monotonic_seconds() >= deadline) {
            errno = ETIMEDOUT;
            return -1;
        }
        sleep_seconds(POLL_INTERVAL);
    }
    return 0;
}

void roster_unlock(int file)
{
    set_lock(file, CHANGE_LOCK, F_UNLCK);
}

static bool was_removed(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && status.st_nlink == 0;
}

int roster_open(int folder, const char *name, double seconds)
{
    /* While we wait, the last member may leave and remove the file. */
    for (;;) {
        AUTO_CLOSE int file = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (file < 0 || roster_lock(file, seconds) < 0)
            return -1;
        if (!was_removed(file))
            return take_fd(&file);
    }
}

int roster_read(int file, unsigned own, struct roster *roster)
{
    memset(roster, 0, sizeof(*roster));
    if (pread(file, roster->seats, sizeof(roster->seats), 0) < 0)
        return -1;
    for (unsigned i = FIRST_SEAT; i < SEATS; i++) {
        struct seat *seat = &roster->seats[i];
        seat->name[MAX_MEMBER_NAME] = seat->hostname[MAX_MEMBER_NAME] = '\0';
        if (seat->turn != 0)
            roster->holders[i] = i == own ? getpid() : holder_of(file, i);
    }
    return 0;
}

int roster_take_seat(int file, unsigned number, const struct seat *seat)
{
    if (lseek(file, (off_t)(number * sizeof(*seat)), SEEK_SET) < 0 ||
        write_all(file, seat, sizeof(*seat)) < 0)
        return -1;
    return set_lock(file, number, F_WRLCK);
}

void roster_free_seat(int file, unsigned number)
{
    set_lock(file, number, F_UNLCK);
}

int roster_borrow(int file, const struct roster *roster, unsigned number, int fd, int flags)
{
    pid_t holder = roster->holders[number];
    if (holder < 0) {
        errno = EXDEV;
        return -1;
    }
    AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", holder, fd);
    for (double deadline = monotonic_seconds() + DYING_SECONDS;; sleep_seconds(POLL_INTERVAL)) {
        AUTO_CLOSE int borrowed = open(path, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        /* A seat that is still held now shows that the pid and the descriptor were the member's. */
        if (holder_of(file, number) != holder) {
            errno = ESRCH;
            return -1;
        }
        if (borrowed >= 0)
            return take_fd(&borrowed);
        bool is_dying = lstat(path, &(struct stat){0}) < 0;
        if (!is_dying || monotonic_seconds() >= deadline) {
            errno = EACCES;
            return -1;
        }
    }
}

unsigned roster_find(const struct roster *roster, const char *name)
{
    for (unsigned i = FIRST_SEAT; i < SEATS; i++)
        if (roster->holders[i] && (strcasecmp(roster->seats[i].name, name) == 0 ||
                                   strcasecmp(roster->seats[i].hostname, name) == 0))
            return i;
    return 0;
}

void roster_remove_if_empty(int folder, const char *name, int file)
{
    /* The whole file can be locked only if nobody else holds a seat or is about to take one. */
    if (fcntl(file, F_SETLK, &(struct flock){F_WRLCK, SEEK_SET}) == 0 && !was_removed(file))
        unlinkat(folder, name, 0);
}

void rosters_sweep(int folder)
{
    AUTO_DIR DIR *dir = open_dir(folder, ".");
    for (struct dirent *entry; dir && (entry = next_entry(dir));) {
        AUTO_CLOSE int file = openat(folder, entry->d_name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
        if (file >= 0)
            roster_remove_if_empty(folder, entry->d_name, file);
    }
}
