/* Gives a confined command what Landlock cannot tell from the caller's: a /dev/shm of its own, and
 * the terminals that it makes. Runs in init. Every other call proceeds, and Landlock judges it. */
#include "policies/broker/call.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SHARED_MEMORY "/dev/shm/"
#define TERMINALS "/dev/pts/"
#define DEV_PTMX makedev(5, 2)
#define MAX_FDS 4096 /* looked at in one process */

/* What follows `folder` in the path that is argument `index`; NULL unless that is one name. */
static const char *name_in(const struct call *call, size_t index, const char *folder,
                           char path[PATH_MAX])
{
    if (call_read_path(call, call->arguments[index], path) < 0 || !starts_with(path, folder))
        return NULL;
    const char *name = path + strlen(folder);
    return *name && !strchr(name, '/') ? name : NULL;
}

static int open_shared_memory(const struct call *call)
{
    return open_resolved(AT_FDCWD, call->broker->confinement->shared_memory, O_PATH | O_DIRECTORY,
                         0, RESOLVE_NO_SYMLINKS);
}

static bool holds_master(const struct call *call, uint64_t index, dev_t filesystem)
{
    struct stat terminals;
    if (stat(TERMINALS, &terminals) < 0 || terminals.st_dev != filesystem)
        return false;
    AUTO_DIR DIR *fds = open_dir(call->task, "fd");
    const struct dirent *entry;
    for (int seen = 0; fds && seen < MAX_FDS && (entry = next_entry(fds)); seen++) {
        struct stat status;
        if (fstatat(dirfd(fds), entry->d_name, &status, 0) < 0 || !S_ISCHR(status.st_mode) ||
            status.st_rdev != DEV_PTMX)
            continue;
        AUTO_FREE char *info = xasprintf("fdinfo/%s", entry->d_name);
        if (call_field(call, info, "\ntty-index:", 10) == (long)index)
            return true;
    }
    return false;
}

static int64_t open_terminal(const struct call *call, const char *path, uint64_t index, int flags)
{
    /* Held first: if the number then passes to another terminal, this one cannot be opened. */
    AUTO_CLOSE int node = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (node < 0 || fstat(node, &status) < 0 || !holds_master(call, index, status.st_dev))
        return PROCEED;
    AUTO_CLOSE int terminal =
        open(path_of_fd(node).text, O_RDWR | O_NOCTTY | O_CLOEXEC | (flags & O_NONBLOCK));
    return terminal < 0 ? -errno : call_return_fd(call, terminal, flags & O_CLOEXEC);
}

/* Opens nothing but a regular file: a command can keep the opener of a FIFO asleep for good. */
static int open_or_create(int folder, const char *name, int flags, mode_t mode)
{
    int access = (flags & (O_TRUNC | O_APPEND | O_NONBLOCK)) | O_RDWR | O_CLOEXEC;
    if (flags & O_CREAT) {
        int made = openat(folder, name, access | O_CREAT | O_EXCL, mode);
        if (made >= 0 || errno != EEXIST || (flags & O_EXCL))
            return made;
    }
    AUTO_CLOSE int found = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (found < 0 || fstat(found, &status) < 0)
        return -1;
    errno = EACCES;
    return S_ISREG(status.st_mode) ? open(path_of_fd(found).text, access) : -1;
}

/* The flags and the mode follow the path. */
static int64_t answer_open(const struct call *call, size_t path_index)
{
    char path[PATH_MAX] = "";
    int flags = call_int(call, path_index + 1);
    const char *name = name_in(call, path_index, SHARED_MEMORY, path);
    uint64_t index;
    if (!name)
        return starts_with(path, TERMINALS) && parse_unsigned(path + strlen(TERMINALS), &index)
                   ? open_terminal(call, path, index, flags)
                   : PROCEED;

    AUTO_CLOSE int folder = open_shared_memory(call);
    if (folder < 0 || call_take_umask(call) < 0)
        return -errno;
    AUTO_CLOSE int file =
        open_or_create(folder, name, flags, (mode_t)call->arguments[path_index + 2] & ACCESSPERMS);
    return file < 0 ? -errno : call_return_fd(call, file, flags & O_CLOEXEC);
}

static int64_t answer_unlink(const struct call *call, size_t path_index)
{
    char path[PATH_MAX];
    const char *name = name_in(call, path_index, SHARED_MEMORY, path);
    if (!name)
        return PROCEED;
    AUTO_CLOSE int folder = open_shared_memory(call);
    return outcome(folder < 0 ? -1 : unlinkat(folder, name, 0));
}

/* sem_open(3) makes its file under another name first. */
static int64_t answer_link(const struct call *call, size_t old_index, size_t new_index)
{
    char old_path[PATH_MAX];
    char new_path[PATH_MAX];
    const char *old_name = name_in(call, old_index, SHARED_MEMORY, old_path);
    const char *new_name = old_name ? name_in(call, new_index, SHARED_MEMORY, new_path) : NULL;
    if (!new_name)
        return PROCEED;
    AUTO_CLOSE int folder = open_shared_memory(call);
    return outcome(folder < 0 ? -1 : linkat(folder, old_name, folder, new_name, 0));
}

int64_t answer_device_call(const struct call *call)
{
    switch (call->number) {
#ifdef SYS_open
    case SYS_open:
        return answer_open(call, 0);
    case SYS_unlink:
        return answer_unlink(call, 0);
    case SYS_link:
        return answer_link(call, 0, 1);
#endif
    case SYS_openat:
        return answer_open(call, 1);
    case SYS_unlinkat:
        return answer_unlink(call, 1);
    case SYS_linkat:
        return answer_link(call, 1, 3);
    default:
        return NOT_MINE;
    }
}
