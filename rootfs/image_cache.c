/* The results of build steps: records like an image's, found by a key. Runs as the caller.
 *
 * A power cut can damage layers that were never synced. So a new entry's name ends in this boot's
 * id, which it loses only once the disk has been waited for. */
#include "rootfs/images.h"

#include "base/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool has_layers(const struct store *store, const struct strings *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        if (!layer_exists(store, layers->items[i]))
            return false;
    return true;
}

int cache_find(const struct store *store, const struct work *work, const char *key,
               struct image *image, struct error *error)
{
    struct boot boot;
    if (check_name("cache key", key, "", error) < 0 || read_boot(&boot, error) < 0)
        return -1;
    AUTO_CLOSE int hold = images_hold(store, error);
    if (hold < 0)
        return -1;
    AUTO_FREE char *settled = xasprintf(STORE_CACHE "/%s", key);
    AUTO_FREE char *fresh = xasprintf("%s@%s", settled, boot.id);
    AUTO_JSON cJSON *record = json_read_file(store->fd, fresh, error);
    if (!record)
        record = json_read_file(store->fd, settled, error);
    /* An entry that is damaged costs only its step. */
    AUTO_IMAGE struct image found = {0};
    if (!record || image_parse(record, &found, error) < 0 || !has_layers(store, &found.layers))
        return 0;
    if (layers_hold(store, work, &found.layers, error) < 0)
        return -1;
    *image = found;
    found = (struct image){0};
    return 1;
}

int cache_put(const struct store *store, const struct work *work, const char *key,
              const struct image *image, struct error *error)
{
    struct boot boot;
    if (check_name("cache key", key, "", error) < 0 || read_boot(&boot, error) < 0)
        return -1;
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    image_to_record(image, record);
    AUTO_CLOSE int hold = images_hold(store, error);
    if (hold < 0 || json_write_file(work->fd, WORK_RECORD, record, false, error) < 0)
        return -1;
    AUTO_FREE char *fresh = xasprintf(STORE_CACHE "/%s@%s", key, boot.id);
    if ((mkdirat(store->fd, STORE_CACHE, 0755) < 0 && errno != EEXIST) ||
        renameat(work->fd, WORK_RECORD, store->fd, fresh) < 0)
        return fail_errno(error, "cannot write %s/%s", store->path, fresh);
    return 0;
}

int cache_settle(const struct store *store, struct error *error)
{
    struct boot boot;
    AUTO_CLOSE int cache = openat(store->fd, STORE_CACHE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (cache < 0 && errno == ENOENT)
        return 0;
    AUTO_STRINGS struct strings names = {0};
    if (cache < 0 || read_names(cache, &names, &(size_t){0}) < 0)
        return fail_errno(error, "cannot list %s/" STORE_CACHE, store->path);
    if (read_boot(&boot, error) < 0)
        return -1;
    AUTO_CLOSE int hold = -1;
    for (size_t i = 0; i < names.count; i++) {
        const char *mark = strchr(names.items[i], '@');
        if (!mark)
            continue;
        if (hold < 0 && syncfs(cache) < 0)
            return fail_errno(error, "cannot write the build cache to the disk");
        if (hold < 0 && (hold = images_hold(store, error)) < 0)
            return -1;
        AUTO_FREE char *key = xstrndup(names.items[i], (size_t)(mark - names.items[i]));
        /* Another build may have been quicker at either. */
        if (strcmp(mark + 1, boot.id) == 0)
            renameat(cache, names.items[i], cache, key);
        else
            unlinkat(cache, names.items[i], 0);
    }
    return 0;
}
