/* Frees space in the store: the build cache, and pulled images that were not used of late. Runs as
 * the caller. */
#include "rootfs/images.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

cJSON *layer_sizes_known(const struct store *store)
{
    struct error ignored;
    cJSON *known = cJSON_CreateObject();
    AUTO_STRINGS struct strings names = {0};
    images_list(store, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_JSON cJSON *record = image_read_record(store, names.items[i], &ignored);
        const cJSON *size;
        cJSON_ArrayForEach (size, json_get(record, RECORD_LAYER_SIZES))
            if (size->string)
                cJSON_AddNumberToObject(known, size->string, size->valuedouble);
    }
    return known;
}

uint64_t layer_size(const struct store *store, cJSON *known, const char *layer)
{
    double noted = json_number(known, layer, -1);
    if (noted >= 0 && noted < (double)INT64_MAX)
        return (uint64_t)noted;
    AUTO_FREE char *path = layer_path(store, layer);
    AUTO_CLOSE int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    uint64_t bytes = 0;
    /* A layer that cannot be read to its end counts for as much as could be. */
    if (folder >= 0)
        tree_measure(store, folder, ".", &bytes, &(struct error){0});
    cJSON_AddNumberToObject(known, layer, (double)bytes);
    return bytes;
}

static int measure_layers(const struct store *store, cJSON *known, uint64_t *total,
                          struct error *error)
{
    AUTO_STRINGS struct strings layers = {0};
    if (store_list(store, STORE_LAYERS, &layers, error) < 0)
        return -1;
    *total = 0;
    for (size_t i = 0; i < layers.count; i++)
        *total += layer_size(store, known, layers.items[i]);
    return 0;
}

/* An entry that is locked is in use by a build. */
static int empty_cache(const struct store *store, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (store_list(store, STORE_CACHE, &names, error) < 0)
        return error->code == ENOENT ? 0 : -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = xasprintf(STORE_CACHE "/%s", names.items[i]);
        AUTO_CLOSE int entry = openat(store->fd, path, O_RDONLY | O_CLOEXEC);
        if (entry < 0 || flock(entry, LOCK_EX | LOCK_NB) < 0 ||
            work_abandon(store, store->fd, path) == 0 || errno == ENOENT)
            continue;
        /* overlayfs cannot move a cache mount that came with a container's image. */
        if (errno != EXDEV)
            return fail_errno(error, "cannot remove %s/%s", store->path, path);
        if (store_remove_tree(store, store->fd, path, error) < 0)
            return -1;
    }
    return 0;
}

/* Pulled images, the least recently used first, each as "TIME NAME" so that they sort. One whose
 * top layer is part of a sandbox or of an image that stays would free nothing, and is left out. */
static int list_candidates(const struct store *store, struct strings *lines, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_STRINGS struct strings staying = {0};
    if (images_list(store, &names, error) < 0 || sandboxes_list_layers(store, &staying, error) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_JSON cJSON *record = image_read_record(store, names.items[i], error);
        if (!json_get(record, RECORD_PULLED))
            json_strings(record, "layers", &staying);
    }
    for (size_t i = 0; i < names.count; i++) {
        AUTO_JSON cJSON *record = image_read_record(store, names.items[i], error);
        AUTO_FREE char *file = image_record_file(names.items[i]);
        AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
        AUTO_STRINGS struct strings layers = {0};
        json_strings(record, "layers", &layers);
        struct stat status;
        if (layers.count > 0 && !strings_contain(&staying, layers.items[layers.count - 1]) &&
            fstatat(store->fd, path, &status, 0) == 0)
            strings_take(lines, xasprintf("%020jd.%09ld %s", (intmax_t)status.st_mtim.tv_sec,
                                          status.st_mtim.tv_nsec, names.items[i]));
    }
    strings_sort(lines);
    return 0;
}

int images_prune(const struct store *store, uint64_t max_bytes, struct pruning *pruning,
                 struct error *error)
{
    AUTO_JSON cJSON *known = layer_sizes_known(store);
    AUTO_STRINGS struct strings candidates = {0};
    if (measure_layers(store, known, &pruning->before, error) < 0 ||
        empty_cache(store, error) < 0 || images_collect_layers(store, error) < 0 ||
        measure_layers(store, known, &pruning->after, error) < 0 ||
        list_candidates(store, &candidates, error) < 0)
        return -1;
    for (size_t i = 0; i < candidates.count && pruning->after > max_bytes; i++) {
        const char *name = strchr(candidates.items[i], ' ') + 1;
        if (image_remove_pulled(store, name, error) == 0)
            strings_add(&pruning->removed, name);
        else if (strcmp(error->kind, "busy") != 0 && strcmp(error->kind, "not_found") != 0)
            return -1;
        if (measure_layers(store, known, &pruning->after, error) < 0)
            return -1;
    }
    return 0;
}
