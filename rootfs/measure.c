/* Adds up the files of a layer, of any depth, in a child that is root of the store's id map. */
#include "rootfs/images.h"
#include "rootfs/layers.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>

/* In the list of what is to come: the way back out of a folder. No name is empty. */
#define LEAVE ""

static int enter(struct trail *trail, int dir, const char *name, struct strings *to_come)
{
    int folder =
        open_resolved(dir, name, O_RDONLY | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    if (folder < 0)
        return -1;
    trail_push(trail, folder);
    strings_add(to_come, LEAVE);
    return read_names(folder, to_come, &(size_t){0});
}

static int visit(struct trail *trail, struct strings *to_come, uint64_t *bytes)
{
    AUTO_FREE char *name = to_come->items[--to_come->count];
    to_come->items[to_come->count] = NULL;
    if (!*name)
        return trail_pop(trail);
    struct stat status;
    if (fstatat(trail_folder(trail), name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISREG(status.st_mode) && status.st_nlink > 0)
        *bytes += (uint64_t)status.st_size / status.st_nlink;
    return S_ISDIR(status.st_mode) ? enter(trail, trail_folder(trail), name, to_come) : 0;
}

struct measuring {
    int dir;
    const char *tree;
    uint64_t *bytes; /* shared with the parent */
};

static int measure(void *argument, struct error *error)
{
    const struct measuring *job = argument;
    __attribute__((cleanup(trail_free))) struct trail trail = {0};
    AUTO_STRINGS struct strings to_come = {0};
    int result = enter(&trail, job->dir, job->tree, &to_come);
    while (result == 0 && to_come.count > 0)
        result = visit(&trail, &to_come, job->bytes);
    return result < 0 ? fail_errno(error, "cannot measure the layer") : 0;
}

int tree_measure(const struct store *store, int dir, const char *tree, uint64_t *bytes,
                 struct error *error)
{
    uint64_t *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_errno(error, "cannot map memory");
    int result = id_map_run(&store->ids, measure, &(struct measuring){dir, tree, shared}, error);
    *bytes = *shared;
    munmap(shared, sizeof(*shared));
    return result;
}
