/* The set of images: one record each, naming its layers. Runs as the caller.
 *
 * Whoever adds a use of a layer holds a shared lock on STORE_IMAGES; whoever decides that a layer
 * has no use holds it exclusively. */
#include "rootfs/nested.h"
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

#define RECORD_SUFFIX ".json"
#define OUTER_IMAGES NESTED_PREFIX "/" STORE_IMAGES
/* Stands for "/" in a record's file name; no image's name has it. */
#define SLASH_IN_FILE '+'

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

static int list_folder(const struct store *store, const char *path, struct strings *names,
                       struct error *error)
{
    AUTO_DIR DIR *folder = open_dir(store->fd, path);
    if (!folder)
        return fail_errno(error, "cannot list %s/%s", store->path, path);
    for (const struct dirent *entry; (entry = next_entry(folder));)
        strings_add(names, entry->d_name);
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

int images_hold(const struct store *store, struct error *error)
{
    return store_lock(store, STORE_IMAGES, LOCK_SH, error);
}

int images_list(const struct store *store, struct strings *names, struct error *error)
{
    AUTO_STRINGS struct strings files = {0};
    if (list_folder(store, STORE_IMAGES, &files, error) < 0 ||
        (hutch_is_nested() && list_folder(store, OUTER_IMAGES, &files, error) < 0))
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

static void explain_missing(const struct store *store, const char *name, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    images_list(store, &names, error);
    strings_add(&names, IMAGE_HOST);
    if (strcmp(name, IMAGE_DEFAULT) != 0)
        strings_add(&names, IMAGE_DEFAULT);
    AUTO_FREE char *near = closest_words(name, &names);
    error_set(error, "not_found", ENOENT, "there is no image '%s'; ", name);
    if (near)
        error_append(error, "did you mean %s?", near);
    else
        error_append(error, "see `hutch image ls`, or make it with `hutch image import` or "
                            "`hutch image bootstrap`");
}

cJSON *image_read_record(const struct store *store, const char *name, struct error *error)
{
    if (check_name("image", name, IMAGE_NAME_EXTRAS, error) < 0)
        return NULL;
    AUTO_FREE char *file = image_record_file(name);
    AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
    AUTO_FREE char *outer = xasprintf(OUTER_IMAGES "/%s", file);
    cJSON *record = json_read_file(store->fd, path, error);
    if (!record && error->code == ENOENT && hutch_is_nested())
        record = json_read_file(AT_FDCWD, outer, error);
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
    return record ? image_from_record(record, name, image, error) : -1;
}

int image_from_record(const cJSON *record, const char *name, struct image *image,
                      struct error *error)
{
    json_strings(record, "layers", &image->layers);
    /* Layers' names go into paths and mount options. */
    bool sound = image->layers.count > 0;
    for (size_t i = 0; sound && i < image->layers.count; i++)
        sound = check_name("layer", image->layers.items[i], "", error) == 0;
    if (sound)
        return 0;
    image_free(image);
    return fail(error,
                "the record of the image '%s' is damaged; remove it with `hutch image rm %s`", name,
                name);
}

void image_free(struct image *image)
{
    strings_free(&image->layers);
}

int image_publish(const struct store *store, const char *name, const struct work *work,
                  const char *tree, cJSON *record, struct error *error)
{
    AUTO_CLOSE int images = images_hold(store, error);
    if (images < 0)
        return -1;
    AUTO_CLOSE int layers = openat(store->fd, STORE_LAYERS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (layers < 0 || renameat(work->fd, tree, layers, work->name) < 0 || fsync(layers) < 0)
        return fail_errno(error, "cannot add a layer to %s", store->path);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(record, "layers"), cJSON_CreateString(work->name));

    /* Written in the work folder, so that a crash leaves nothing that a sweep would miss. */
    AUTO_FREE char *file = image_record_file(name);
    if (json_write_file(work->fd, file, record, true, error) < 0)
        return -1;
    if (renameat(work->fd, file, images, file) < 0 || fsync(images) < 0)
        return fail_errno(error, "cannot record the image '%s'", name);
    return 0;
}

int image_bootstrap_default(const struct store *store, struct error *error)
{
    AUTO_FREE char *helper = installed_path(IMAGE_HELPER);
    if (access(helper, X_OK) < 0)
        return fail_errno(error, "cannot run %s", helper);
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0)
        return fail_errno(error, "cannot start a process");
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent) {
            reset_signals();
            execl(helper, helper, "default", (char *)NULL);
            notice("cannot run %s: %s", helper, strerror(errno));
        }
        _exit(EXIT_HUTCH_ERROR);
    }
    if (wait_for_child(child) != 0)
        return fail(error,
                    "cannot make the image '" IMAGE_DEFAULT "' in %s; `--image " IMAGE_HOST
                    "` needs no download",
                    store->path);
    return 0;
}

/* Adds the "layers" of a record. One that has gone lists none. */
static int read_layers(const struct store *store, const char *path, struct strings *layers,
                       struct error *error)
{
    AUTO_JSON cJSON *record = json_read_file(store->fd, path, error);
    if (!record && error->code != ENOENT && error->code != ENOTDIR) {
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

static void drop_all(struct strings *list, const struct strings *unwanted)
{
    struct strings kept = {0};
    for (size_t i = 0; i < list->count; i++)
        if (!strings_contain(unwanted, list->items[i]))
            strings_add(&kept, list->items[i]);
    strings_free(list);
    *list = kept;
}

static int find_unused_layers(const struct store *store, struct strings *unused,
                              struct error *error)
{
    AUTO_STRINGS struct strings images = {0};
    AUTO_STRINGS struct strings sandboxes = {0};
    AUTO_STRINGS struct strings used = {0};
    if (list_folder(store, STORE_LAYERS, unused, error) < 0 ||
        list_folder(store, STORE_IMAGES, &images, error) < 0)
        return -1;
    for (size_t i = 0; i < images.count; i++) {
        AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", images.items[i]);
        if (read_layers(store, path, &used, error) < 0)
            return -1;
    }
    drop_all(unused, &used);
    if (unused->count == 0)
        return 0;

    if (list_folder(store, STORE_SANDBOXES, &sandboxes, error) < 0)
        return -1;
    for (size_t i = 0; i < sandboxes.count; i++)
        if (read_sandbox_layers(store, sandboxes.items[i], &used, error) < 0)
            return -1;
    drop_all(unused, &used);
    return 0;
}

static int abandon_unused_layers(const struct store *store, struct error *error)
{
    /* Most often there are none, and finding that out needs no lock. */
    AUTO_STRINGS struct strings unused = {0};
    if (find_unused_layers(store, &unused, error) == 0 && unused.count == 0)
        return 0;
    strings_free(&unused);

    AUTO_CLOSE int lock = store_lock(store, STORE_IMAGES, LOCK_EX, error);
    if (lock < 0 || find_unused_layers(store, &unused, error) < 0)
        return -1;
    for (size_t i = 0; i < unused.count; i++) {
        AUTO_FREE char *path = xasprintf(STORE_LAYERS "/%s", unused.items[i]);
        if (work_abandon(store, store->fd, path) == 0)
            continue;
        /* overlayfs cannot move a folder that came with a container's image. */
        if (errno != EXDEV)
            return fail_errno(error, "cannot remove %s/%s", store->path, path);
        if (store_remove_tree(store, store->fd, path, error) < 0)
            return -1;
    }
    return 0;
}

int images_collect_layers(const struct store *store, struct error *error)
{
    /* In two steps, so that sandboxes can start during the slow one. */
    int result = abandon_unused_layers(store, error);
    return work_clear_abandoned(store, error) < 0 ? -1 : result;
}

static int check_no_sandbox_uses(const struct store *store, const char *name, const char *top_layer,
                                 struct error *error)
{
    AUTO_STRINGS struct strings sandboxes = {0};
    if (list_folder(store, STORE_SANDBOXES, &sandboxes, error) < 0)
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

int image_remove(const struct store *store, const char *name, struct error *error)
{
    if (image_check_name(name, error) < 0)
        return -1;
    AUTO_CLOSE int images = store_lock(store, STORE_IMAGES, LOCK_EX, error);
    if (images < 0)
        return -1;
    /* An image whose record is damaged can be removed too. */
    struct image image;
    if (image_find(store, name, &image, error) < 0 && error->code == ENOENT)
        return -1;
    const struct strings *layers = &image.layers;
    bool in_use = layers->count > 0 &&
                  check_no_sandbox_uses(store, name, layers->items[layers->count - 1], error) < 0;
    image_free(&image);
    if (in_use)
        return -1;
    AUTO_FREE char *file = image_record_file(name);
    AUTO_FREE char *path = xasprintf(STORE_IMAGES "/%s", file);
    if (faccessat(store->fd, path, F_OK, 0) < 0 && hutch_is_nested())
        return fail_as(error, "permission_denied",
                       "the image '%s' belongs to the outer hutch; remove it there", name);
    /* Not unlinked: after a crash here, the abandoned record makes a sweep collect the layers. */
    if (work_abandon(store, store->fd, path) < 0 || fsync(images) < 0)
        return fail_errno(error, "cannot remove the image '%s'", name);
    close_fd(&images);
    return images_collect_layers(store, error);
}
