/* Adds layers to the store, and keeps them there for work in progress. Runs as the caller; what
 * reads a layer's files runs in a child that is root of the store's id map. */
#include "rootfs/images.h"
#include "rootfs/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static int add_to_held(const struct work *work, const struct strings *layers, struct error *error)
{
    AUTO_JSON cJSON *old = json_read_file(work->fd, WORK_HELD, error);
    if (!old && error->code != ENOENT)
        return -1;
    AUTO_STRINGS struct strings held = {0};
    json_strings(old, "layers", &held);
    size_t before = held.count;
    for (size_t i = 0; i < layers->count; i++)
        if (!strings_contain(&held, layers->items[i]))
            strings_add(&held, layers->items[i]);
    if (held.count == before)
        return 0;
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    cJSON_AddItemToObject(record, "layers", json_from_strings(&held));
    /* Renaming over a file would make ext4 write it out at once. */
    unlinkat(work->fd, WORK_HELD, 0);
    return json_write_file(work->fd, WORK_HELD, record, false, error);
}

int layers_hold(const struct store *store, const struct work *work, const struct strings *layers,
                struct error *error)
{
    AUTO_CLOSE int hold = images_hold(store, error);
    return hold < 0 ? -1 : add_to_held(work, layers, error);
}

static int reset_top(void *layer, struct error *error)
{
    if (fchdir(*(int *)layer) < 0 || chown(".", 0, 0) < 0 || chmod(".", 0755) < 0)
        return fail_errno(error, "cannot reset the owner and mode of a layer's root");
    return 0;
}

/* Moving a folder writes to it, and a sandbox may have changed the mode or owner of its root. No
 * overlay shows those of a lower layer. */
int layer_reset_top(const struct store *store, int dir, const char *tree, struct error *error)
{
    struct stat top;
    AUTO_CLOSE int layer = openat(dir, tree, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (layer < 0 || fstat(layer, &top) < 0)
        return fail_errno(error, "cannot open the new layer %s", tree);
    if (store->ids.mode == IDS_SHIFTED || /* the host's root can move anything */
        (top.st_uid == store->ids.root_uid && top.st_mode == (S_IFDIR | 0755)))
        return 0;
    return id_map_run(&store->ids, reset_top, &layer, error);
}

int layer_place(const struct store *store, const struct work *work, const char *tree,
                const char *layer, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    strings_add(&names, layer);
    if (layers_hold(store, work, &names, error) < 0 ||
        layer_clear_remains(store, layer, error) < 0 ||
        layer_reset_top(store, work->fd, tree, error) < 0)
        return -1;
    AUTO_FREE char *path = xasprintf(STORE_LAYERS "/%s", layer);
    if (faccessat(store->fd, path, F_OK, 0) == 0 ||
        renameat(work->fd, tree, store->fd, path) == 0 || errno == ENOTEMPTY || errno == EEXIST)
        return 0;
    return fail_errno(error, "cannot add a layer to %s", store->path);
}

static int place_on_top(const struct store *store, const struct work *work, const char *tree,
                        struct strings *layers, struct error *error)
{
    AUTO_FREE char *layer = xasprintf("%016" PRIx64, random_number());
    if (layer_place(store, work, tree, layer, error) < 0)
        return -1;
    strings_add(layers, layer);
    return 0;
}

static int copy_as_root(void *argument, struct error *error)
{
    struct layers_copy *job = argument;
    /* The walk holds several folders of each layer open. */
    raise_file_limit(true);
    if (mkdirat(job->folder, job->name, 0755) < 0 || fchmodat(job->folder, job->name, 0755, 0) < 0)
        return fail_errno(error, "cannot make a folder in the store");
    job->work = job->folder;
    return layers_copy(job, error);
}

static int copy_stack(const struct store *store, const struct strings *layers, int folder,
                      struct error *error)
{
    AUTO_FREE int *sources = xcalloc(layers->count, sizeof(int));
    struct layers_copy job = {.sources = sources, .folder = folder, .name = "tree"};
    int result = 0;
    for (size_t i = layers->count; result == 0 && i-- > 0;) {
        AUTO_FREE char *path = layer_path(store, layers->items[i]);
        int source = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (source < 0)
            result = fail_errno(error, "cannot open %s", path);
        else
            sources[job.source_count++] = source;
    }
    if (result == 0)
        result = id_map_run(&store->ids, copy_as_root, &job, error);
    while (job.source_count > 0)
        close(sources[--job.source_count]);
    return result;
}

/* Replaces the image's layers with one copy of what they show. */
static int squash(const struct store *store, const struct work *work, struct image *image,
                  struct error *error)
{
    AUTO_FREE char *name = xasprintf("squash-%016" PRIx64, random_number());
    AUTO_FREE char *tree = xasprintf("%s/tree", name);
    AUTO_CLOSE int folder = mkdirat(work->fd, name, 0700) < 0
                                ? -1
                                : openat(work->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fchown(folder, store->ids.root_uid, store->ids.root_gid) < 0)
        return fail_errno(error, "cannot make a folder in %s", store->path);
    struct strings one = {0};
    uint64_t size = 0;
    if (copy_stack(store, &image->layers, folder, error) < 0 ||
        tree_measure(store, folder, "tree", &size, error) < 0 ||
        place_on_top(store, work, tree, &one, error) < 0) {
        error_prepend(error, "cannot squash %zu layers: ", image->layers.count);
        return -1;
    }
    strings_free(&image->layers);
    image->layers = one;
    image->size = size;
    return 0;
}

int layer_add(const struct store *store, const struct work *work, const char *tree, uint64_t bytes,
              struct image *image, struct error *error)
{
    if (place_on_top(store, work, tree, &image->layers, error) < 0)
        return -1;
    image->size += bytes;
    return image->layers.count > IMAGE_MAX_LAYERS ? squash(store, work, image, error) : 0;
}
