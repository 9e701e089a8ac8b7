/* Prepares what a sandbox's mounts are made from. Runs in the supervisor, with the caller's
 * rights. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define WARNED_OF_COPIES "warned-of-copies" /* in the store */
#define UNFINISHED_LAYER "unfinished"       /* in a sandbox's folder */

/* Gives a new entry to `owner` (ids as the sandbox sees them), with a mode that ignores umask. */
static int adopt(const struct id_map *ids, int dir, const char *name, const struct stat *owner)
{
    if (ids->mode == IDS_SHIFTED &&
        fchownat(dir, name, ids->root_uid + (owner->st_uid < ID_COUNT ? owner->st_uid : 0),
                 ids->root_gid + (owner->st_gid < ID_COUNT ? owner->st_gid : 0),
                 AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return fchmodat(dir, name, owner->st_mode & 07777, 0);
}

/* It gets its name last, or a kill would leave a layer that the sandbox cannot enter. */
static int make_layer(const struct id_map *ids, int dir, const char *name, const struct stat *like,
                      struct error *error)
{
    if (faccessat(dir, name, F_OK, 0) == 0)
        return 0;
    if (errno != ENOENT || (mkdirat(dir, UNFINISHED_LAYER, 0700) < 0 && errno != EEXIST) ||
        adopt(ids, dir, UNFINISHED_LAYER, like) < 0 ||
        renameat(dir, UNFINISHED_LAYER, dir, name) < 0)
        return fail_errno(error, "cannot make the layer %s in the store", name);
    return 0;
}

static int make_writable_layer(const struct mount_plan *plan, int folder, const char *name,
                               const struct stat *like, struct error *error)
{
    const struct store *store = plan->store;
    AUTO_FREE char *work = xasprintf(WORK_FOLDER, name);
    AUTO_FREE char *mark = xasprintf("%s/" FLAT_MARK, work);
    /* A copy that was cut short begins again. */
    if (plan->flat && faccessat(folder, mark, F_OK, 0) < 0 && errno == ENOENT &&
        (store_remove_tree(store, folder, name, error) < 0 ||
         store_remove_tree(store, folder, work, error) < 0))
        return -1;
    if (make_layer(&store->ids, folder, name, like, error) < 0)
        return -1;
    return make_layer(&store->ids, folder, work, &(struct stat){.st_mode = 0700}, error);
}

static void warn_once_of_copies(const struct store *store)
{
    const char *filesystem = unfit_for_overlays(store->fd);
    if (filesystem && create_file(store->fd, WARNED_OF_COPIES, 0600, "") == 0)
        notice("the store %s is on %s, so each sandbox copies its image and overlay volumes, "
               "which is slow; put HUTCH_HOME on ext4, xfs or btrfs, such as a container's volume",
               store->path, filesystem);
}

/* These hide whatever the image has in their place, such as a resolv.conf that is a link. */
static const struct skeleton_entry {
    const char *path;
    mode_t mode;
    const char *text; /* NULL for a folder */
    bool for_single_id;
} skeleton[] = {
    {"dev", 0755},
    {"proc", 0555},
    {"sys", 0555},
    {"tmp", 01777},
    {"etc", 0755},
    {"etc/hostname", 0644, ""},
    {"etc/hosts", 0644, ""},
    {"etc/resolv.conf", 0644, ""},
    {"etc/apt", 0755, NULL, true},
    {"etc/apt/apt.conf.d", 0755, NULL, true},
    {"etc/apt/apt.conf.d/00hutch-single-id", 0644,
     "// This sandbox has one user id, so apt cannot switch to another.\n"
     "APT::Sandbox::User \"root\";\n",
     true},
};

static int fill_skeleton(const struct id_map *ids, int store, const char *name)
{
    AUTO_CLOSE int dir = openat(store, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return -1;
    for (const struct skeleton_entry *entry = skeleton; entry < skeleton + COUNT(skeleton);
         entry++) {
        if (entry->for_single_id && ids->mode != IDS_SINGLE)
            continue;
        int made = entry->text ? create_file(dir, entry->path, 0600, entry->text)
                               : mkdirat(dir, entry->path, 0700);
        if (made < 0 || adopt(ids, dir, entry->path, &(struct stat){.st_mode = entry->mode}) < 0)
            return -1;
    }
    return 0;
}

static int ensure_skeleton(const struct store *store, int folder, struct error *error)
{
    if (faccessat(store->fd, STORE_SKELETON, F_OK, 0) == 0)
        return 0;
    /* Built in the sandbox's folder, which is cleared after a crash; the first rename wins. */
    if (store_remove_tree(store, folder, STORE_SKELETON, error) < 0 ||
        make_layer(&store->ids, folder, STORE_SKELETON, &(struct stat){.st_mode = 0755}, error) < 0)
        return -1;
    if (fill_skeleton(&store->ids, folder, STORE_SKELETON) < 0 ||
        (renameat(folder, STORE_SKELETON, store->fd, STORE_SKELETON) < 0 && errno != ENOTEMPTY &&
         errno != EEXIST))
        return fail_errno(error, "cannot make %s/" STORE_SKELETON, store->path);
    return 0;
}

static bool has_in_work_folder(const struct mount_plan *plan, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/" WORK_FOLDER "/%s", plan->folder, SANDBOX_UPPER, name);
    return access(path, F_OK) == 0;
}

/* A sandbox keeps the form that it began with, even if the store was moved since. */
static bool needs_flat_copies(const struct mount_plan *plan)
{
    if (unfit_for_overlays(plan->store->fd))
        return !has_in_work_folder(plan, "work"); /* overlayfs makes that */
    return has_in_work_folder(plan, FLAT_MARK);
}

/* A build writes to its cache mounts, and a tool's installer to one folder among the tools. */
static bool is_private_to_store(const struct mount_plan *plan, const char *path)
{
    const char *in_store = path_within(path, plan->store->path);
    const char *in_tools = plan->tools ? path_within(path, plan->tools) : NULL;
    return in_store && !starts_with(in_store, STORE_BUILD_MOUNT) && !(in_tools && *in_tools);
}

int mounts_detach(struct mount_plan *plan, struct error *error)
{
    const struct store *store = plan->store;
    if (guards_find(plan, error) < 0)
        return -1;
    plan->has_host_root = id_map_has_host_root(&store->ids);
    plan->flat = needs_flat_copies(plan);
    if (plan->spec->nested && nested_plan(plan, error) < 0)
        return -1;
    if (plan->spec->tools && (!(plan->tools = tools_find(store, error)) ||
                              tools_check(plan->tools, store, plan->spec, error) < 0))
        return -1;
    for (size_t i = 0; i < plan->spec->volume_count; i++) {
        const struct volume *volume = &plan->spec->volumes[i];
        if (is_private_to_store(plan, volume->source))
            return fail(error,
                        "the volume %s is part of hutch's store, which holds the control "
                        "sockets; keep the files elsewhere",
                        volume->source);
        if (store->ids.mode != IDS_SHIFTED)
            continue;
        int tree = detach_volume(plan, volume, error);
        if (tree < 0)
            return -1;
        plan->idmapped[plan->idmapped_count++] = tree;
    }
    return 0;
}

void mounts_release(struct mount_plan *plan)
{
    while (plan->idmapped_count > 0)
        close_fd(&plan->idmapped[--plan->idmapped_count]);
    free(plan->tools);
    plan->tools = NULL;
    strings_free(&plan->pinned);
    strings_free(&plan->own_files);
    strings_free(&plan->nested_mounts);
    strings_free(&plan->nested_files);
}

static int idmap_volumes(const struct mount_plan *plan, pid_t pid, struct error *error)
{
    if (plan->idmapped_count == 0)
        return 0;
    char path[48];
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    AUTO_CLOSE int user_namespace = open(path, O_RDONLY | O_CLOEXEC);
    if (user_namespace < 0)
        return fail_errno(error, "cannot open %s", path);
    for (size_t i = 0; i < plan->idmapped_count; i++) {
        const struct volume *volume = &plan->spec->volumes[i];
        if (idmap_tree(plan->idmapped[i], user_namespace) == 0)
            continue;
        if (volume->mode != VOLUME_RO) {
            error_set_errno(error, "cannot map the owners of the volume %s", volume->source);
            return fail_hint(error, "for a root caller, it and every mount beneath it must support "
                                    "idmapping: mount it :ro, or run hutch as an ordinary user");
        }
        notice("%s does not support idmapping, so its files belong to nobody in the sandbox",
               volume->source);
    }
    return 0;
}

int mounts_prepare(const struct mount_plan *plan, int folder, pid_t pid, struct error *error)
{
    const struct id_map *ids = &plan->store->ids;
    const struct stat top = {.st_mode = 0755};
    if (ensure_skeleton(plan->store, folder, error) < 0 || idmap_volumes(plan, pid, error) < 0 ||
        make_writable_layer(plan, folder, SANDBOX_UPPER, &top, error) < 0)
        return -1;
    if (plan->layers->count == 0 && make_layer(ids, folder, SANDBOX_HOST_LAYER, &top, error) < 0)
        return -1;
    /* Whichever user runs hutch first makes the store in it. */
    if (plan->spec->nested &&
        make_layer(ids, folder, SANDBOX_NESTED, &(struct stat){.st_mode = 01777}, error) < 0)
        return -1;

    bool copies_much = plan->layers->count > 0;
    for (size_t i = 0; i < plan->spec->volume_count; i++) {
        const struct volume *volume = &plan->spec->volumes[i];
        if (volume->mode != VOLUME_OVERLAY)
            continue;
        /* The top folder of an overlay shows the mode and owner of its upper layer. */
        struct stat source;
        char name[32];
        snprintf(name, sizeof(name), SANDBOX_VOLUME_UPPER, i);
        if (lstat(volume->source, &source) < 0)
            return fail_errno(error, "cannot use the volume %s", volume->source);
        if (make_writable_layer(plan, folder, name, &source, error) < 0)
            return -1;
        copies_much = true;
    }
    if (plan->flat && copies_much)
        warn_once_of_copies(plan->store);
    return 0;
}

void mounts_writable_layers(const struct mounts_spec *spec, struct strings *names)
{
    strings_add(names, SANDBOX_UPPER);
    if (spec->nested)
        strings_add(names, SANDBOX_NESTED);
    for (size_t i = 0; i < spec->volume_count; i++)
        if (spec->volumes[i].mode == VOLUME_OVERLAY)
            strings_take(names, xasprintf(SANDBOX_VOLUME_UPPER, i));
}

uint64_t mounts_copied_bytes(const struct mount_plan *plan, int folder)
{
    AUTO_STRINGS struct strings layers = {0};
    if (plan->flat)
        mounts_writable_layers(plan->spec, &layers);
    uint64_t sum = 0;
    for (size_t i = 0; i < layers.count; i++) {
        AUTO_FREE char *mark = xasprintf(WORK_FOLDER "/" FLAT_MARK, layers.items[i]);
        char text[32];
        uint64_t bytes = 0;
        if (read_line_file(folder, mark, text, sizeof(text)) > 0 && parse_unsigned(text, &bytes))
            sum += bytes;
    }
    return sum;
}
