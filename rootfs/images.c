/* The set of images: one record each, naming its layers. Runs as the caller.
 *
 * Whoever adds a use of a layer holds a shared lock on STORE_IMAGES; whoever decides that a layer
 * has no use holds it exclusively. */
#include "rootfs/images.h"

#include "base/tree.h"
#include "rootfs/nested.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD_SUFFIX ".json"
#define OUTER_IMAGES NESTED_PREFIX "/" STORE_IMAGES
/* Stands for "/" in a record's file name; no image's name has it. */
#define SLASH_IN_FILE '+'
/* Leaves room for the rest of a record, which could otherwise not be read again. */
#define MAX_CONFIG_VALUES (JSON_MAX_VALUES - 10000)

static char *replace_all(char *text, char from, char to)
{
    for (char *c = text; (c = strchr(c, from));)
        *c = to;
    return text;
}

char *image_record_file(const char *name)
{
    return replace_all(xasprintf("%s" RECORD_SUFFIX, name), '/', SLASH_IN_FILE);
}

int store_list(const struct store *store, const char *path, struct strings *names,
               struct error *error)
{
    /* A list that was cut short would have the layers of all the others taken for unused. */
    AUTO_CLOSE int folder = openat(store->fd, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || read_names(folder, names, &(size_t){0}) < 0)
        return fail_errno(error, "cannot list %s/%s", store->path, path);
    return 0;
}

bool hutch_is_nested(void)
{
    AUTO_FREE char *prefix = installed_path("");
    return strcmp(prefix, NESTED_PREFIX "/") == 0;
}

char *layer_path(const struct store *store, const char *layer)
{
    AUTO_FREE char *path = xasprintf(STORE_LAYERS "/%s", layer);
    bool is_outer = faccessat(store->fd, path, F_OK, 0) < 0 && hutch_is_nested();
    return xasprintf("%s/%s", is_outer ? NESTED_PREFIX : store->path, path);
}

bool layer_exists(const struct store *store, const char *layer)
{
    AUTO_FREE char *path = layer_path(store, layer);
    return access(path, F_OK) == 0;
}

int images_hold(const struct store *store, struct error *error)
{
    return store_lock(store, STORE_IMAGES, LOCK_SH, error);
}

int images_list(const struct store *store, struct strings *names, struct error *error)
{
    AUTO_STRINGS struct strings files = {0};
    if (store_list(store, STORE_IMAGES, &files, error) < 0 ||
        (hutch_is_nested() && store_list(store, OUTER_IMAGES, &files, error) < 0))
        return -1;
    strings_sort(&files);
    for (size_t i = 0; i < files.count; i++) {
        char *suffix = strrchr(files.items[i], '.');
        if (!suffix || strcmp(suffix, RECORD_SUFFIX) != 0)
            continue;
        *suffix = '\0';
        const char *name = replace_all(files.items[i], SLASH_IN_FILE, '/');
        if (names->count == 0 || strcmp(name, names->items[names->count - 1]) != 0)
            strings_add(names, name);
    }
    strings_sort(names);
    return 0;
}

int image_check_name(const char *name, struct error *error)
{
    if (strcmp(name, IMAGE_HOST) == 0)
        return fail(error, "the image '" IMAGE_HOST "' is built in, and cannot be replaced or "
                           "removed");
    return check_name("image", name, IMAGE_NAME_EXTRAS, error);
}

char *image_closest_names(const struct store *store, const char *name)
{
    AUTO_STRINGS struct strings names = {0};
    images_list(store, &names, &(struct error){0});
    strings_add(&names, IMAGE_HOST);
    if (strcmp(name, IMAGE_DEFAULT) != 0)
        strings_add(&names, IMAGE_DEFAULT);
    return closest_words(name, &names);
}

static void explain_missing(const struct store *store, const char *name, struct error *error)
{
    AUTO_FREE char *near = image_closest_names(store, name);
    error_set(error, "not_found", ENOENT, "there is no image '%s'; ", name);
    if (near)
        error_append(error, "did you mean %s?", near);
    else
        error_append(error, "see `hutch image ls`, or get it with `hutch image pull` or "
                            "`hutch image import`");
}

static cJSON *read_exactly(const struct store *store, const char *name, struct error *error)
{
    AUTO_FREE char *file = image_record_file(name);
    AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
    AUTO_FREE char *outer = xasprintf(OUTER_IMAGES "/%s", file);
    cJSON *record = json_read_file(store->fd, path, error);
    if (!record && error->code == ENOENT && hutch_is_nested())
        record = json_read_file(AT_FDCWD, outer, error);
    return record;
}

cJSON *image_read_record(const struct store *store, const char *name, struct error *error)
{
    if (check_name("image", name, IMAGE_NAME_EXTRAS, error) < 0)
        return NULL;
    cJSON *record = read_exactly(store, name, error);
    if (!record && error->code == ENOENT) {
        AUTO_FREE char *stored = image_stored_name(name);
        record = read_exactly(store, stored, error);
    }
    if (!record && error->code == ENOENT)
        explain_missing(store, name, error);
    else if (!record)
        error_append(error, "; remove the image with `hutch image rm %s`", name);
    return record;
}

int image_find(const struct store *store, const char *name, struct image *image,
               struct error *error)
{
    *image = (struct image){0};
    if (strcmp(name, IMAGE_HOST) == 0)
        return 0;
    AUTO_JSON cJSON *record = image_read_record(store, name, error);
    if (!record)
        return -1;
    if (json_get(record, RECORD_PULLED)) {
        /* The record's time is that of the last use, by which `prune --max-size` goes. */
        AUTO_FREE char *stored = image_stored_name(name);
        AUTO_FREE char *file = image_record_file(stored);
        AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
        utimensat(store->fd, path, NULL, 0);
    }
    return image_from_record(record, name, image, error);
}

int image_parse(const cJSON *record, struct image *image, struct error *error)
{
    double size = json_number(record, "size", 0);
    *image = (struct image){.size = size > 0 && size < (double)INT64_MAX ? (uint64_t)size : 0};
    json_strings(record, "layers", &image->layers);
    image->config = image_config_check(json_get(record, "config"), error);
    /* Layers' names go into paths and mount options. */
    bool sound = image->config != NULL;
    for (size_t i = 0; sound && i < image->layers.count; i++)
        sound = check_name("layer", image->layers.items[i], "", error) == 0;
    if (!sound)
        image_free(image);
    return sound ? 0 : -1;
}

int image_from_record(const cJSON *record, const char *name, struct image *image,
                      struct error *error)
{
    if (image_parse(record, image, error) == 0 && image->layers.count > 0)
        return 0;
    image_free(image);
    return fail(error,
                "the record of the image '%s' is damaged; remove it with `hutch image rm %s`", name,
                name);
}

void image_free(struct image *image)
{
    strings_free(&image->layers);
    json_free(&image->config);
    image->size = 0;
}

static int put_record(const struct store *store, const struct work *work, const char *name,
                      const cJSON *record, bool durable, struct error *error)
{
    /* The names of its layers must be on the disk before the record is. */
    AUTO_CLOSE int layers = openat(store->fd, STORE_LAYERS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (layers < 0 || (durable && fsync(layers) < 0))
        return fail_errno(error, "cannot write the image to the disk");
    /* Written in the work folder, so that a crash leaves nothing that a sweep would miss. */
    if (json_write_file(work->fd, WORK_RECORD, record, durable, error) < 0)
        return -1;
    AUTO_CLOSE int images = images_hold(store, error);
    if (images < 0)
        return -1;
    AUTO_FREE char *stored = image_stored_name(name);
    AUTO_FREE char *file = image_record_file(stored);
    AUTO_FREE char *as_given = image_record_file(name);
    if (renameat(work->fd, WORK_RECORD, images, file) < 0)
        return fail_errno(error, "cannot record the image '%s'", name);
    /* A record under the longer name would hide this one. */
    if (strcmp(as_given, file) != 0)
        unlinkat(images, as_given, 0);
    return durable && fsync(images) < 0 ? fail_errno(error, "cannot record the image '%s'", name)
                                        : 0;
}

/* As json_parse counts them: an empty list or object has one too. */
static size_t count_values(const cJSON *json)
{
    size_t count = !json->child && (cJSON_IsArray(json) || cJSON_IsObject(json));
    for (const cJSON *item = json->child; item; item = item->next)
        count += 1 + count_values(item);
    return count;
}

int image_record(const struct store *store, const struct work *work, const char *name,
                 const struct image *image, const cJSON *facts, bool durable, struct error *error)
{
    AUTO_JSON cJSON *config = image_config_check(image->config, error);
    if (!config || image_check_name(name, error) < 0)
        return -1;
    if (count_values(config) > MAX_CONFIG_VALUES)
        return fail_as(error, "too_large", "the image's config has over %d values",
                       MAX_CONFIG_VALUES);
    if (image->layers.count == 0)
        return fail(error, "the image '%s' would have no files", name);
    AUTO_JSON cJSON *record = facts ? cJSON_Duplicate(facts, true) : cJSON_CreateObject();
    if (!json_get(record, "created"))
        cJSON_AddNumberToObject(record, "created", (double)(int64_t)epoch_seconds());
    image_to_record(&(struct image){image->layers, config, image->size}, record);
    return put_record(store, work, name, record, durable, error);
}

int image_save(const struct store *store, const struct work *work, const char *name,
               const struct image *image, const cJSON *facts, bool durable, struct error *error)
{
    /* One sync for all costs far less than one for each file. */
    if (durable && syncfs(work->fd) < 0)
        return fail_errno(error, "cannot write the image to the disk");
    return image_record(store, work, name, image, facts, durable, error);
}

cJSON *image_take(const struct store *store, const struct work *work, const char *name,
                  struct image *image, struct error *error)
{
    if (strcmp(name, IMAGE_HOST) == 0) {
        error_set(error, "failed", 0,
                  "the image '" IMAGE_HOST "' is this machine, and has no files of its own");
        return NULL;
    }
    AUTO_CLOSE int hold = images_hold(store, error);
    cJSON *record = hold < 0 ? NULL : image_read_record(store, name, error);
    if (record && (image_from_record(record, name, image, error) < 0 ||
                   layers_hold(store, work, &image->layers, error) < 0))
        json_free(&record);
    return record;
}

int image_tag(const struct store *store, const char *name, const char *new_name,
              struct error *error)
{
    struct work work;
    if (work_begin(store, &work, error) < 0)
        return -1;
    AUTO_IMAGE struct image image = {0};
    AUTO_JSON cJSON *record = image_take(store, &work, name, &image, error);
    /* No registry has it by the new name, so `prune` must leave it. */
    cJSON_DeleteItemFromObjectCaseSensitive(record, RECORD_PULLED);
    int result = record ? image_record(store, &work, new_name, &image, record, true, error) : -1;
    return work_finish(store, &work, result);
}

int image_publish(const struct store *store, const char *name, const struct work *work,
                  const char *tree, cJSON *record, struct error *error)
{
    AUTO_IMAGE struct image image = {0};
    if (layer_add(store, work, tree, (uint64_t)json_number(record, "size", 0), &image, error) < 0)
        return -1;
    return image_save(store, work, name, &image, record, true, error);
}
