/* Makes an image in a work folder and publishes it once it is whole and on the disk. The parent
 * runs as the caller; a child fills the folder as root of the store's id map. */
#include "rootfs/image/image.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define SCRATCH "scratch"

struct filling {
    const struct recipe *recipe;
    struct store *store;
    struct work *work;
    struct layer_facts *facts; /* in memory that the child shares */
};

/* Leaves the working directory as the only place where files can be changed. Returns its mount. */
static int isolate_working_directory(struct error *error)
{
    if (unshare(CLONE_NEWNS) < 0)
        return fail_errno(error, "cannot make a mount namespace");
    AUTO_CLOSE int scratch = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
    if (scratch < 0 || fchdir(scratch) < 0 ||
        mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof(read_only)) < 0)
        return fail_errno(error, "cannot make the machine's files read-only for the work");
    return take_fd(&scratch);
}

static int fill_in_child(void *argument, struct error *error)
{
    const struct filling *filling = argument;
    if (fchdir(filling->work->fd) < 0 || mkdir(SCRATCH, 0755) < 0 || chdir(SCRATCH) < 0 ||
        mkdir(LAYER_TREE, 0755) < 0)
        return fail_errno(error, "cannot make a folder in %s", filling->store->path);
    /* These lead to the mounts as they were, writable. */
    close_fd(&filling->work->fd);
    close_fd(&filling->store->fd);
    AUTO_CLOSE int scratch = isolate_working_directory(error);
    if (scratch < 0)
        return -1;
    int result = filling->recipe->fill(filling->recipe->argument, scratch, filling->facts, error);
    progress_clear();
    return result;
}

static int fill_and_publish(struct filling *filling, const char *name, struct error *error)
{
    const struct store *store = filling->store;
    if (fchown(filling->work->fd, store->ids.root_uid, store->ids.root_gid) < 0)
        return fail_errno(error, "cannot hand over a work folder in %s", store->path);
    uint64_t size = 0;
    if (id_map_run(&store->ids, fill_in_child, filling, error) < 0 ||
        tree_measure(store, filling->work->fd, SCRATCH "/" LAYER_TREE, &size, error) < 0)
        return -1;

    AUTO_JSON cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "size", (double)size);
    filling->facts->source[sizeof(filling->facts->source) - 1] = '\0';
    json_add_text(record, "source", filling->facts->source);
    if (image_publish(store, name, filling->work, SCRATCH "/" LAYER_TREE, record, error) < 0)
        return -1;
    notice("made the image '%s' (%s)", name, format_size(size).text);
    return 0;
}

int make_image(struct store *store, const char *name, const struct recipe *recipe,
               struct error *error)
{
    struct work work;
    if (image_check_name(name, error) < 0 || work_begin(store, &work, error) < 0)
        return -1;
    struct layer_facts *facts =
        mmap(NULL, sizeof(*facts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct filling filling = {recipe, store, &work, facts};
    int result = facts == MAP_FAILED ? fail_errno(error, "cannot map memory")
                                     : fill_and_publish(&filling, name, error);
    return work_finish(store, &work, result);
}
