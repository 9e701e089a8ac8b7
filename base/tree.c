/* Reading trees of any depth that someone else may be changing. */
#include "base/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define OPEN_STEPS 16
#define NAME_OVERHEAD 48 /* the allocator's header and the list's pointer */

struct trail_step {
    int fd;
    dev_t device; /* known once it is closed */
    ino_t inode;
};

void trail_push(struct trail *trail, int folder)
{
    if (trail->depth == trail->capacity) {
        trail->capacity = 2 * trail->capacity + OPEN_STEPS;
        trail->steps = xreallocarray(trail->steps, trail->capacity, sizeof(*trail->steps));
    }
    trail->steps[trail->depth++] = (struct trail_step){.fd = folder};
    if (trail->depth <= OPEN_STEPS)
        return;

    struct trail_step *far = &trail->steps[trail->depth - 1 - OPEN_STEPS];
    struct stat status;
    if (far->fd >= 0 && fstat(far->fd, &status) == 0) {
        far->device = status.st_dev;
        far->inode = status.st_ino;
        close_fd(&far->fd);
    }
}

int trail_pop(struct trail *trail)
{
    close_fd(&trail->steps[--trail->depth].fd);
    if (trail->depth < 2 || trail->steps[trail->depth - 2].fd >= 0)
        return 0;

    /* One step ahead of need: the walk has passed through this folder, so it can be searched. */
    struct trail_step *parent = &trail->steps[trail->depth - 2];
    AUTO_CLOSE int fd = openat(trail_folder(trail), "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    if (status.st_dev != parent->device || status.st_ino != parent->inode) {
        errno = ESTALE;
        return -1;
    }
    parent->fd = take_fd(&fd);
    return 0;
}

int trail_folder(const struct trail *trail)
{
    return trail->steps[trail->depth - 1].fd;
}

void trail_free(struct trail *trail)
{
    while (trail->depth > 0)
        close_fd(&trail->steps[--trail->depth].fd);
    free(trail->steps);
    *trail = (struct trail){0};
}

int read_names(int folder, struct strings *names, size_t *spent)
{
    AUTO_DIR DIR *dir = open_dir(folder, ".");
    if (!dir)
        return -1;
    for (;;) {
        errno = 0;
        const struct dirent *entry = next_entry(dir);
        if (!entry)
            return errno ? -1 : 0;
        *spent += strlen(entry->d_name) + NAME_OVERHEAD;
        if (*spent > TREE_NAME_BUDGET) {
            errno = E2BIG;
            return -1;
        }
        strings_add(names, entry->d_name);
    }
}

static int open_if_regular(int dir, const char *path, int flags, uint64_t resolve,
                           struct stat *status)
{
    AUTO_CLOSE int fd = open_resolved(dir, path, flags, 0, resolve);
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    if (!S_ISREG(status->st_mode)) {
        errno = S_ISDIR(status->st_mode) ? EISDIR : ENXIO;
        return -1;
    }
    return take_fd(&fd);
}

int open_regular(int dir, const char *path, uint64_t resolve, struct stat *status)
{
    AUTO_CLOSE int look = open_if_regular(dir, path, O_PATH, resolve, status);
    if (look < 0)
        return -1;
    /* Checked again, because it may have been swapped since. */
    return open_if_regular(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, resolve, status);
}

const char *file_type_name(mode_t mode)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return "file";
    case S_IFDIR:
        return "directory";
    case S_IFLNK:
        return "symlink";
    case S_IFIFO:
        return "fifo";
    case S_IFSOCK:
        return "socket";
    default:
        return "device";
    }
}
