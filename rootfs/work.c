/* Work folders: each is locked by its maker, so an unlocked one is known to be abandoned. Runs as
 * the caller. */
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

int work_begin(const struct store *store, struct work *work, struct error *error)
{
    /* A sweep may take the folder between its making and its locking; then make another. */
    for (;;) {
        snprintf(work->name, sizeof(work->name), "%012" PRIx64, random_number() >> 16);
        AUTO_FREE char *path = xasprintf(STORE_WORK "/%s", work->name);
        if (mkdirat(store->fd, path, 0700) < 0)
            return fail_errno(error, "cannot make %s/%s", store->path, path);
        work->fd = store_lock(store, path, LOCK_EX, error);
        if (work->fd < 0 && error->code != ENOENT)
            return -1;
        if (work->fd >= 0 && faccessat(store->fd, path, F_OK, 0) == 0)
            return 0;
        close_fd(&work->fd);
    }
}

int work_end(const struct store *store, struct work *work, struct error *error)
{
    AUTO_CLOSE int parent = openat(store->fd, STORE_WORK, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int result = parent < 0 ? fail_errno(error, "cannot open %s/" STORE_WORK, store->path)
                            : store_remove_tree(store, parent, work->name, error);
    close_fd(&work->fd);
    return result;
}

int work_abandon(const struct store *store, int dir, const char *path)
{
    AUTO_FREE char *grave = xasprintf(STORE_WORK "/old-%016" PRIx64, random_number());
    return renameat(dir, path, store->fd, grave);
}

/* Returns the lock on the next entry that nobody held, or -1 after the last. */
static int next_abandoned(DIR *folders, const char **name)
{
    for (const struct dirent *entry; folders && (entry = next_entry(folders));) {
        AUTO_CLOSE int lock = openat(dirfd(folders), entry->d_name, O_RDONLY | O_CLOEXEC);
        *name = entry->d_name;
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
            return take_fd(&lock);
    }
    return -1;
}

int work_clear_abandoned(const struct store *store, struct error *error)
{
    AUTO_DIR DIR *folders = open_dir(store->fd, STORE_WORK);
    int result = 0;
    const char *name = NULL;
    for (int lock; (lock = next_abandoned(folders, &name)) >= 0; close(lock))
        if (store_remove_tree(store, dirfd(folders), name, error) < 0)
            result = -1;
    return result;
}

void store_sweep(const struct store *store)
{
    AUTO_DIR DIR *folders = open_dir(store->fd, STORE_WORK);
    const char *name = NULL;
    int lock = next_abandoned(folders, &name);
    if (lock < 0)
        return;
    close(lock);
    /* Its maker may have died between placing a layer and recording the image. What fails here is
     * tried again by the next command, and must not stop this one. */
    struct error ignored;
    images_collect_layers(store, &ignored);
}
