/* RUN --mount: caches that last from build to build, files of the context, and tmpfs. */
#include "sandbox/build/mounts.h"
#include "rootfs/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define FLAG "--mount="

static bool is_one_of(const char *name, const char *names)
{
    AUTO_FREE char *word = xasprintf(" %s ", name);
    return strstr(names, word) != NULL;
}

static void replace(char **field, char *text)
{
    free(*field);
    *field = text;
}

static int take_option(const struct step *step, struct run_mount *mount, const char *name,
                       const char *value, struct error *error)
{
    bool is_on = strcmp(value, "false") != 0;
    if (is_one_of(name, " target dst destination "))
        replace(&mount->target, stage_path(step->stage, value));
    else if (is_one_of(name, mount->type == MOUNT_CACHE ? " id " : " source src "))
        replace(&mount->source, xstrdup(value));
    else if (is_one_of(name, " ro readonly "))
        mount->is_writable = !is_on;
    else if (is_one_of(name, " rw readwrite "))
        mount->is_writable = is_on;
    else if (mount->type == MOUNT_TMPFS && is_one_of(name, " size "))
        replace(&mount->size, xstrdup(value));
    else if (mount->type == MOUNT_CACHE && is_one_of(name, " sharing "))
        mount->is_exclusive = strcmp(value, "shared") != 0;
    else if (mount->type == MOUNT_CACHE && is_one_of(name, " uid gid mode "))
        mount->is_for_another = true;
    else if (!is_one_of(name, " type "))
        return fail_as(error, "unsupported", "this kind of --mount does not support %.100s=", name);
    return 0;
}

static int parse_mount(const struct step *step, char *text, struct run_mount *mount,
                       struct error *error)
{
    static const char *const types[] = {
        [MOUNT_BIND] = "bind", [MOUNT_CACHE] = "cache", [MOUNT_TMPFS] = "tmpfs"};
    AUTO_STRINGS struct strings options = {0};
    for (char *option; (option = strsep(&text, ","));)
        strings_take(&options,
                     strchr(option, '=') ? xstrdup(option) : xasprintf("%s=true", option));
    const char *type = env_get(&options, "type") ? env_get(&options, "type") : "bind";
    size_t kind = 0;
    while (kind < COUNT(types) && strcmp(types[kind], type) != 0)
        kind++;
    if (kind == COUNT(types))
        return fail_as(error, "unsupported",
                       "--mount supports cache, bind and tmpfs, and not %.100s", type);
    mount->type = kind;
    mount->is_writable = kind != MOUNT_BIND;
    for (size_t i = 0; i < options.count; i++) {
        char *value = options.items[i];
        const char *name = strsep(&value, "=");
        if (take_option(step, mount, name, value, error) < 0)
            return -1;
    }
    if (!mount->target)
        return fail(error, "--mount needs a target=");
    if (!mount->source)
        mount->source = xstrdup(kind == MOUNT_CACHE ? mount->target : "");
    return 0;
}

/* Leaves the source as a real path of the host, which no link has led out of the context. */
static int read_bound_files(const struct build *build, struct run_mount *mount,
                            struct sha256_ctx *key, struct error *error)
{
    AUTO_VIEW struct view view = {0};
    AUTO_FREE char *path = clean_relative(mount->source);
    struct packing packing = {.key = *key, .mode = -1};
    if (view_open_folder(&view, build->context, error) < 0)
        return -1;
    view.ignored = &build->ignored;
    int is_folder = source_is_tree(&view, path, false, error);
    char name[PATH_MAX];
    struct node node;
    if (is_folder < 0 || pack_source(&packing, &view, path, is_folder, "", error) < 0)
        return -1;
    if (view_find(&view, path, name, &node) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    *key = packing.key;
    AUTO_FREE char *real = view_path_of(&view, name);
    replace(&mount->source, xasprintf("%s/%s", build->context, real));
    mount->is_writable &= is_folder;
    return 0;
}

int run_mounts_read(const struct step *step, struct run_mounts *mounts, struct sha256_ctx *key,
                    struct error *error)
{
    const struct strings *flags = &step->instruction->flags;
    mounts->items = xcalloc(flags->count + 1, sizeof(struct run_mount));
    for (size_t i = 0; i < flags->count; i++) {
        if (!starts_with(flags->items[i], FLAG))
            continue;
        struct run_mount *mount = &mounts->items[mounts->count++];
        mount->lock = -1;
        AUTO_FREE char *text = expand_word(flags->items[i] + strlen(FLAG), &step->scope, error);
        if (!text)
            return -1;
        key_add(key, text);
        if (parse_mount(step, text, mount, error) < 0 ||
            (mount->type == MOUNT_BIND && read_bound_files(step->build, mount, key, error) < 0))
            return -1;
    }
    return 0;
}

/* The store is closed to other users, so a cache for any user inside can be open to all. */
static int open_cache(const struct store *store, struct run_mount *mount, struct error *error)
{
    struct digest id = digest_of(mount->source, strlen(mount->source));
    AUTO_FREE char *path = xasprintf(STORE_BUILD_MOUNT "%s", digest_hex(&id));
    if (make_directories(store->fd, path, 0755) < 0 ||
        (mount->is_for_another && fchmodat(store->fd, path, 0777, 0) < 0))
        return fail_errno(error, "cannot make %s/%s", store->path, path);
    mount->lock = store_lock(store, path, mount->is_exclusive ? LOCK_EX : LOCK_SH, error);
    replace(&mount->source, xasprintf("%s/%s", store->path, path));
    return mount->lock < 0 ? -1 : 0;
}

static void add_to_list(cJSON *flags, const char *key, char *text)
{
    cJSON *list = json_get(flags, key);
    cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(flags, key),
                         cJSON_CreateString(text));
    free(text);
}

int run_mounts_prepare(const struct step *step, struct run_mounts *mounts, cJSON *flags,
                       struct error *error)
{
    for (size_t i = 0; i < mounts->count; i++) {
        struct run_mount *mount = &mounts->items[i];
        if (find_destination(step, mount->target, NULL, &mount->place, error) < 0 ||
            (mount->type == MOUNT_CACHE && open_cache(&step->build->store, mount, error) < 0))
            return -1;
        const char *writable = mount->type == MOUNT_BIND ? "overlay" : "rw";
        if (mount->type == MOUNT_TMPFS)
            add_to_list(flags, "tmpfs",
                        xasprintf("%s%s%s", mount->target, mount->size ? ":size=" : "",
                                  mount->size ? mount->size : ""));
        else
            add_to_list(flags, "volume",
                        xasprintf("%s:%s:%s", mount->source, mount->target,
                                  mount->is_writable ? writable : "ro"));
    }
    return 0;
}

struct clearing {
    const struct run_mounts *mounts;
    int layer;
};

/* From the mount point upwards, as far as nothing was there before and nothing else is now. */
static int remove_points(void *argument, struct error *error)
{
    (void)error;
    const struct clearing *clearing = argument;
    for (size_t i = clearing->mounts->count; i-- > 0;) {
        const struct destination *place = &clearing->mounts->items[i].place;
        AUTO_FREE char *path = xasprintf("./%s/%s", place->existing, place->missing);
        size_t kept = strlen(path) - strlen(place->missing);
        for (bool is_point = true; strlen(path) > kept; is_point = false) {
            char *name = strrchr(path, '/');
            *name++ = '\0';
            AUTO_CLOSE int folder = open_resolved(clearing->layer, path, O_PATH | O_DIRECTORY, 0,
                                                  RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
            if (unlinkat(folder, name, AT_REMOVEDIR) < 0 && errno == ENOTDIR && is_point)
                unlinkat(folder, name, 0);
        }
    }
    return 0;
}

int run_mounts_clear(const struct step *step, const struct run_mounts *mounts, const char *tree,
                     struct error *error)
{
    if (mounts->count == 0)
        return 0;
    AUTO_CLOSE int layer = openat(step->build->work.fd, tree, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (layer < 0)
        return fail_errno(error, "cannot open the new layer");
    return id_map_run(&step->build->store.ids, remove_points, &(struct clearing){mounts, layer},
                      error);
}

void run_mounts_free(struct run_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        free(mounts->items[i].target);
        free(mounts->items[i].source);
        free(mounts->items[i].size);
        close_fd(&mounts->items[i].lock);
    }
    free(mounts->items);
}
