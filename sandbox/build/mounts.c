/* Makes what a RUN mounts: caches that last from build to build, and copies of bound files. A copy
 * has what COPY would bring, so neither ignored files nor the context's sockets get inside. */
#include "sandbox/build/mounts.h"
#include "rootfs/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* What is mounted lies one level down, as the command may change its owner and mode. */
#define CONTENT "content"

/* Returns the lock, which keeps `hutch image prune` away. */
static int claim_folder(const struct store *store, const char *path, int operation,
                        struct error *error)
{
    for (;;) {
        if (make_directories(store->fd, path, 0755) < 0)
            return fail_errno(error, "cannot make %s/%s", store->path, path);
        AUTO_CLOSE int lock = store_lock(store, path, operation, error);
        if (lock < 0 && error->code != ENOENT)
            return -1;
        /* A prune may have taken the folder before it was locked. */
        struct stat held;
        struct stat named;
        if (lock >= 0 && fstat(lock, &held) == 0 && fstatat(store->fd, path, &named, 0) == 0 &&
            held.st_ino == named.st_ino)
            return take_fd(&lock);
    }
}

static void add_volume(cJSON *flags, const struct store *store, const char *folder,
                       const char *target, bool is_writable)
{
    flags_add(flags, "volume",
              xasprintf("%s/%s/" CONTENT ":%s:%s", store->path, folder, target,
                        is_writable ? "rw" : "ro"));
}

/* ---- Caches ---- */

/* The store is closed to other users, so a cache for any user inside can be open to all. */
static int mount_cache(const struct store *store, struct run_mount *mount, bool is_locked,
                       cJSON *flags, struct error *error)
{
    struct digest id = digest_of(mount->source, strlen(mount->source));
    AUTO_FREE char *folder = xasprintf(STORE_BUILD_MOUNT "%s", digest_hex(&id));
    AUTO_FREE char *content = xasprintf("%s/" CONTENT, folder);
    int operation = mount->is_exclusive ? LOCK_EX : LOCK_SH;
    if (!is_locked && (mount->lock = claim_folder(store, folder, operation, error)) < 0)
        return -1;
    bool is_new = mkdirat(store->fd, content, 0755) == 0;
    if (!is_new && errno != EEXIST)
        return fail_errno(error, "cannot make %s/%s", store->path, content);
    /* A folder that a command has given to its user stays as that left it. */
    if ((is_new || mount->is_for_another) &&
        fchmodat(store->fd, content, mount->is_for_another ? 0777 : 0755, 0) < 0 && errno != EPERM)
        return fail_errno(error, "cannot open up %s/%s", store->path, content);
    add_volume(flags, store, folder, mount->target, mount->is_writable);
    return 0;
}

/* All builds take their locks in this order, so that no two wait for each other. */
static int compare_mounts(const void *left, const void *right)
{
    const struct run_mount *one = left;
    const struct run_mount *other = right;
    if (one->type != other->type)
        return (int)one->type - (int)other->type;
    int order = strcmp(one->source, other->source);
    return order != 0 ? order : other->is_exclusive - one->is_exclusive;
}

/* ---- Copies ---- */

static int make_scratch(struct run_mounts *mounts, struct error *error)
{
    const struct build *build = mounts->step->build;
    if (mounts->scratch)
        return 0;
    AUTO_FREE char *path = xasprintf(STORE_BUILD_MOUNT "of-%s", build->work.name);
    mounts->scratch_lock = claim_folder(&build->store, path, LOCK_EX, error);
    mounts->scratch = mounts->scratch_lock < 0 ? NULL : xstrdup(path);
    return mounts->scratch ? 0 : -1;
}

static int pack_bind(void *owner, struct error *error)
{
    struct run_mount *mount = owner;
    char name[PATH_MAX];
    struct node node;
    if (find_source(&mount->origin.view, mount->source, name, &node, error) < 0 ||
        (S_ISDIR(node.mode) && pack_new_folder(&mount->packing, CONTENT, error) < 0))
        return -1;
    return pack_source(&mount->packing, &mount->origin.view, mount->source, CONTENT, error);
}

static int mount_bind(struct run_mounts *mounts, struct run_mount *mount, cJSON *flags,
                      struct error *error)
{
    struct build *build = mounts->step->build;
    const struct store *store = &build->store;
    /* Root's volumes are idmapped, so their files must not be shifted already. */
    static const struct id_map unshifted = {IDS_SAME_ROOT, 0, 0, 1, 1};
    struct short_text tree = new_name(build);
    mount->packing = (struct packing){.keeps_owners = mount->origin.is_image, .mode = -1};
    sha256_init(&mount->packing.key);
    struct transfer transfer = {.packing = &mount->packing,
                                .pack = pack_bind,
                                .owner = mount,
                                .reads_image = mount->origin.is_image,
                                .owners = store->ids.mode == IDS_SHIFTED ? &unshifted : &store->ids,
                                .layers = &(struct strings){0},
                                .tree = tree.text};
    if (make_scratch(mounts, error) < 0 ||
        transfer_run(build, &transfer, &(uint64_t){0}, error) < 0)
        return -1;
    /* The unpacker is not trusted, and a link as a volume's source would be followed on the host.
     */
    AUTO_FREE char *content = xasprintf("%s/" CONTENT, tree.text);
    struct stat made;
    if (fstatat(build->work.fd, content, &made, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(made.st_mode))
        return fail(error, "%.300s cannot be mounted: it is no file or folder", mount->source);
    AUTO_FREE char *folder = xasprintf("%s/%s", mounts->scratch, tree.text);
    if (renameat(build->work.fd, tree.text, store->fd, folder) < 0)
        return fail_errno(error, "cannot make %s/%s", store->path, folder);
    add_volume(flags, store, folder, mount->target, mount->is_writable);
    return 0;
}

int run_mounts_add_script(struct run_mounts *mounts, const char *script, cJSON *flags,
                          struct error *error)
{
    if (make_scratch(mounts, error) < 0)
        return -1;
    if (create_file(mounts->scratch_lock, CONTENT, 0700, script) < 0 ||
        fchmodat(mounts->scratch_lock, CONTENT, 0755, 0) < 0)
        return fail_errno(error, "cannot write the script to the store");
    add_volume(flags, &mounts->step->build->store, mounts->scratch, SCRIPT_PATH, false);
    return 0;
}

/* ---- Before and after the command ---- */

static void mount_tmpfs(const struct run_mount *mount, cJSON *flags)
{
    flags_add(flags, "tmpfs",
              xasprintf("%s:exec%s%s", mount->target, mount->size ? ",size=" : "",
                        mount->size ? mount->size : ""));
}

int run_mounts_prepare(struct run_mounts *mounts, cJSON *flags, struct error *error)
{
    qsort(mounts->items, mounts->count, sizeof(struct run_mount), compare_mounts);
    const char *last_cache = NULL;
    for (struct run_mount *mount = mounts->items; mount < mounts->items + mounts->count; mount++) {
        if (find_destination(mounts->step, mount->target, NULL, &mount->place, error) < 0 ||
            (mount->type == MOUNT_BIND && mount_bind(mounts, mount, flags, error) < 0))
            return -1;
        if (mount->type == MOUNT_TMPFS)
            mount_tmpfs(mount, flags);
        if (mount->type != MOUNT_CACHE)
            continue;
        bool is_locked = last_cache && strcmp(last_cache, mount->source) == 0;
        if (mount_cache(&mounts->step->build->store, mount, is_locked, flags, error) < 0)
            return -1;
        last_cache = mount->source;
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

int run_mounts_clear(const struct run_mounts *mounts, int layer, struct error *error)
{
    if (mounts->count == 0)
        return 0;
    return id_map_run(&mounts->step->build->store.ids, remove_points,
                      &(struct clearing){mounts, layer}, error);
}

void run_mounts_free(struct run_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        struct run_mount *mount = &mounts->items[i];
        free(mount->target);
        free(mount->source);
        free(mount->from);
        free(mount->size);
        close_fd(&mount->lock);
        origin_close(&mount->origin);
    }
    free(mounts->items);
    if (!mounts->scratch)
        return;
    struct build *build = mounts->step->build;
    /* What cannot be removed now goes with the work folder. */
    struct short_text name = new_name(build);
    renameat(build->store.fd, mounts->scratch, build->work.fd, name.text);
    store_remove_tree(&build->store, build->work.fd, name.text, &(struct error){0});
    close_fd(&mounts->scratch_lock);
    free(mounts->scratch);
}
