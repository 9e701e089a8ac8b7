/* Removes images, and the layers that nothing uses any more. Runs as the caller. */
#include "rootfs/images.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define REMOVAL_MARK ".removing" /* after a layer's name */

/* Adds the "layers" of a record. One that has gone lists none, nor does a cache mount. */
static int read_layers(const struct store *store, const char *path, struct strings *layers,
                       struct error *error)
{
    AUTO_JSON cJSON *record = json_read_file(store->fd, path, error);
    if (!record && error->code != ENOENT && error->code != ENOTDIR && error->code != EISDIR) {
        error_prepend(error, "cannot tell which layers are in use: ");
        return fail_hint(error, "remove that image or sandbox");
    }
    json_strings(record, "layers", layers);
    return 0;
}

static int read_sandbox_layers(const struct store *store, const char *name, struct strings *layers,
                               struct error *error)
{
    AUTO_FREE char *path = xasprintf(STORE_SANDBOXES "/%s/" SANDBOX_RECORD, name);
    return read_layers(store, path, layers, error);
}

int sandboxes_list_layers(const struct store *store, struct strings *layers, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (store_list(store, STORE_SANDBOXES, &names, error) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (read_sandbox_layers(store, names.items[i], layers, error) < 0)
            return -1;
    return 0;
}

static int compare_names(const void *name, const void *item)
{
    return strcmp(name, *(char *const *)item);
}

static void drop_all(struct strings *list, struct strings *unwanted)
{
    struct strings kept = {0};
    strings_sort(unwanted);
    for (size_t i = 0; i < list->count; i++)
        if (unwanted->count == 0 || !bsearch(list->items[i], unwanted->items, unwanted->count,
                                             sizeof(char *), compare_names))
            strings_add(&kept, list->items[i]);
    strings_free(list);
    *list = kept;
}

static int read_image_layers(const struct store *store, const char *file, struct strings *layers,
                             struct error *error)
{
    AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
    return read_layers(store, path, layers, error);
}

/* An entry that cannot be read is never used, so it keeps nothing. */
static int read_cached_layers(const struct store *store, const char *file, struct strings *layers,
                              struct error *error)
{
    AUTO_FREE char *path = xasprintf(STORE_CACHE "/%s", file);
    return read_layers(store, path, layers, error) < 0 && strcmp(error->kind, "parse_error") != 0
               ? -1
               : 0;
}

static int read_held_layers(const struct store *store, const char *name, struct strings *layers,
                            struct error *error)
{
    AUTO_FREE char *folder = xasprintf(STORE_WORK "/%s", name);
    AUTO_FREE char *path = xasprintf("%s/" WORK_HELD, folder);
    if (faccessat(store->fd, path, F_OK, 0) < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    AUTO_CLOSE int abandoned = store_lock(store, folder, LOCK_SH | LOCK_NB, error);
    return abandoned >= 0 ? 0 : read_layers(store, path, layers, error);
}

/* Work hands its layers on to a sandbox without a lock, so it is read before the sandboxes. */
static const struct {
    const char *folder;
    int (*read)(const struct store *, const char *name, struct strings *layers, struct error *);
} layer_users[] = {
    {STORE_IMAGES, read_image_layers},
    {STORE_WORK, read_held_layers},
    {STORE_SANDBOXES, read_sandbox_layers},
    {STORE_CACHE, read_cached_layers},
};

static int find_unused_layers(const struct store *store, struct strings *unused,
                              struct error *error)
{
    if (store_list(store, STORE_LAYERS, unused, error) < 0)
        return -1;
    for (size_t kind = 0; kind < COUNT(layer_users) && unused->count > 0; kind++) {
        AUTO_STRINGS struct strings names = {0};
        AUTO_STRINGS struct strings used = {0};
        if (store_list(store, layer_users[kind].folder, &names, error) < 0 && error->code != ENOENT)
            return -1;
        for (size_t i = 0; i < names.count; i++)
            if (layer_users[kind].read(store, names.items[i], &used, error) < 0)
                return -1;
        drop_all(unused, &used);
    }
    return 0;
}

/* overlayfs cannot move a folder that came with a container's image. While such a layer is removed
 * in its place, a mark beside it keeps what is left from passing for the whole. */
static int remove_in_place(const struct store *store, int layers, const char *layer,
                           struct error *error)
{
    AUTO_FREE char *mark = xasprintf("%s" REMOVAL_MARK, layer);
    if ((create_file(layers, mark, 0600, "") < 0 && errno != EEXIST) || fsync(layers) < 0)
        return fail_errno(error, "cannot make %s/" STORE_LAYERS "/%s", store->path, mark);
    if (store_remove_tree(store, layers, layer, error) < 0)
        return -1;
    if (fsync(layers) < 0 || unlinkat(layers, mark, 0) < 0)
        return fail_errno(error, "cannot remove %s/" STORE_LAYERS "/%s", store->path, mark);
    return 0;
}

/* No record lists a mark, so one that was left behind comes here too. */
static int discard(const struct store *store, int layers, const char *name, struct error *error)
{
    const char *mark = strstr(name, REMOVAL_MARK);
    AUTO_FREE char *layer = xstrndup(name, mark ? (size_t)(mark - name) : strlen(name));
    if (!mark && (work_abandon(store, layers, layer) == 0 || errno == ENOENT))
        return 0;
    if (!mark && errno != EXDEV)
        return fail_errno(error, "cannot remove %s/" STORE_LAYERS "/%s", store->path, layer);
    return remove_in_place(store, layers, layer, error);
}

static int discard_unused_layers(const struct store *store, struct error *error)
{
    /* Most often there are none, and finding that out needs no lock. */
    AUTO_STRINGS struct strings unused = {0};
    if (find_unused_layers(store, &unused, error) == 0 && unused.count == 0)
        return 0;
    strings_free(&unused);

    AUTO_CLOSE int lock = store_lock(store, STORE_IMAGES, LOCK_EX, error);
    if (lock < 0 || find_unused_layers(store, &unused, error) < 0)
        return -1;
    AUTO_CLOSE int layers = openat(store->fd, STORE_LAYERS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (layers < 0)
        return fail_errno(error, "cannot open %s/" STORE_LAYERS, store->path);
    int result = 0;
    for (size_t i = 0; i < unused.count; i++)
        if (discard(store, layers, unused.items[i], error) < 0)
            result = -1;
    return result;
}

int images_collect_layers(const struct store *store, struct error *error)
{
    /* In two steps, so that sandboxes can start during the slow one. */
    int result = discard_unused_layers(store, error);
    return work_clear_abandoned(store, error) < 0 ? -1 : result;
}

int layer_clear_remains(const struct store *store, const char *layer, struct error *error)
{
    AUTO_FREE char *mark = xasprintf(STORE_LAYERS "/%s" REMOVAL_MARK, layer);
    if (faccessat(store->fd, mark, F_OK, 0) < 0 && errno == ENOENT)
        return 0;
    if (images_collect_layers(store, error) == 0 ||
        (faccessat(store->fd, mark, F_OK, 0) < 0 && errno == ENOENT))
        return 0;
    error_prepend(error, "one of its layers lies half removed in the store: ");
    return -1;
}

static int check_no_sandbox_uses(const struct store *store, const char *name, const char *top_layer,
                                 struct error *error)
{
    AUTO_STRINGS struct strings sandboxes = {0};
    if (store_list(store, STORE_SANDBOXES, &sandboxes, error) < 0)
        return -1;
    strings_sort(&sandboxes);
    AUTO_BUFFER struct buffer users = {0};
    for (size_t i = 0; i < sandboxes.count; i++) {
        AUTO_STRINGS struct strings layers = {0};
        if (read_sandbox_layers(store, sandboxes.items[i], &layers, error) < 0)
            return -1;
        if (strings_contain(&layers, top_layer))
            buffer_printf(&users, " %s", sandboxes.items[i]);
    }
    if (users.size == 0)
        return 0;
    return fail_as(error, "busy",
                   "the image '%s' is in use; first remove its sandboxes: hutch rm -f%s", name,
                   buffer_text(&users));
}

/* Whether an image other than that of `file` has the layer, and so is what its sandboxes use. */
static bool is_shared(const struct store *store, const char *file, const char *layer)
{
    struct error ignored;
    AUTO_STRINGS struct strings files = {0};
    AUTO_STRINGS struct strings layers = {0};
    store_list(store, STORE_IMAGES, &files, &ignored);
    for (size_t i = 0; i < files.count; i++)
        if (strcmp(files.items[i], file) != 0)
            read_image_layers(store, files.items[i], &layers, &ignored);
    return strings_contain(&layers, layer);
}

static bool has_record(const struct store *store, const char *name)
{
    AUTO_FREE char *file = image_record_file(name);
    AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
    return faccessat(store->fd, path, F_OK, 0) == 0;
}

bool image_was_made_here(const struct store *store, const char *name)
{
    AUTO_JSON cJSON *record = image_read_record(store, name, &(struct error){0});
    return record && !json_get(record, RECORD_PULLED);
}

static int remove_image(const struct store *store, const char *name, bool only_if_pulled,
                        struct error *error)
{
    if (image_check_name(name, error) < 0)
        return -1;
    AUTO_CLOSE int images = store_lock(store, STORE_IMAGES, LOCK_EX, error);
    if (images < 0)
        return -1;
    if (only_if_pulled && image_was_made_here(store, name))
        return fail_as(error, "not_found", "the image '%s' was replaced meanwhile", name);
    /* An image whose record is damaged can be removed too. */
    AUTO_IMAGE struct image image = {0};
    if (image_find(store, name, &image, error) < 0 && error->code == ENOENT)
        return -1;
    AUTO_FREE char *stored = has_record(store, name) ? xstrdup(name) : image_stored_name(name);
    AUTO_FREE char *file = image_record_file(stored);
    const char *top = image.layers.count > 0 ? image.layers.items[image.layers.count - 1] : NULL;
    if (top && !is_shared(store, file, top) && check_no_sandbox_uses(store, name, top, error) < 0)
        return -1;
    if (!has_record(store, stored) && hutch_is_nested())
        return fail_as(error, "permission_denied",
                       "the image '%s' belongs to the outer hutch; remove it there", name);
    /* Not unlinked: after a crash here, the abandoned record makes a sweep collect the layers. */
    if (work_abandon(store, images, file) < 0 || fsync(images) < 0)
        return fail_errno(error, "cannot remove the image '%s'", name);
    close_fd(&images);
    return images_collect_layers(store, error);
}

int image_remove(const struct store *store, const char *name, struct error *error)
{
    return remove_image(store, name, false, error);
}

int image_remove_pulled(const struct store *store, const char *name, struct error *error)
{
    return remove_image(store, name, true, error);
}

int work_finish(const struct store *store, struct work *work, int result)
{
    /* Layers first: while the work folder is there, a sweep would make up for a crash. */
    struct error untidy;
    unlinkat(work->fd, WORK_HELD, 0);
    int collected = images_collect_layers(store, &untidy);
    if ((work_end(store, work, &untidy) < 0 || collected < 0) && result == 0)
        notice("%s", untidy.text);
    return result;
}
