/* Copies what a sandbox has written, while nothing can write more. Runs in the command line, as the
 * caller; the files are read by a child that is root of the store's id map. */
#include "rootfs/layers.h"
#include "sandbox/branch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* In the work folder. */
#define COPIES "copies"

int capture_check(const struct record *record, const char *verb, struct error *error)
{
    if (options_level(json_get(record->json, "options")) != LEVEL_CONFINED)
        return 0;
    error_set(error, "failed", 0, "%s, as it has no layers", verb);
    return level_fail_confined(error);
}

/* ---- Copying one layer ---- */

static int copy_as_root(void *argument, struct error *error)
{
    struct layers_copy *job = argument;
    /* Until it is in its place, the top is the caller's to rename. */
    if (mkdirat(job->folder, job->name, 0700) < 0)
        return fail_errno(error, "cannot make a folder in the store");
    return job->sources[0] < 0 ? 0 : layers_copy(job, error);
}

/* A `source` of -1 gives an empty copy. */
static int copy_layer(const struct capture *capture, int source, const char *copy,
                      struct error *error)
{
    struct layers_copy job = {&source, 1, capture->copies, copy, capture->copies, true};
    return id_map_run(&capture->store->ids, copy_as_root, &job, error);
}

static int open_layer(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* The top folder of an overlay shows the mode of its upper layer. */
static int copy_top(const struct capture *capture, const char *name, int to, const char *copy)
{
    struct stat top;
    if (fstatat(capture->record->folder, name, &top, AT_SYMLINK_NOFOLLOW) < 0 ||
        (capture->store->ids.mode == IDS_SHIFTED &&
         fchownat(to, copy, top.st_uid, top.st_gid, 0) < 0))
        return -1;
    return fchmodat(to, copy, top.st_mode & ALLPERMS, 0);
}

static bool work_folder_has(const struct record *record, const char *layer, const char *name)
{
    AUTO_FREE char *path = xasprintf(WORK_FOLDER "/%s", layer, name);
    return faccessat(record->folder, path, F_OK, 0) == 0;
}

/* A flat copy that was cut short holds none of the sandbox's changes, and may end in half a file.
 * It has neither the mark of a whole one, nor the folder that overlayfs makes. */
static bool is_cut_short(const struct record *record, const char *layer)
{
    return unfit_for_overlays(record->folder) && work_folder_has(record, layer, ".") &&
           !work_folder_has(record, layer, FLAT_MARK) && !work_folder_has(record, layer, "work");
}

/* ---- Taking ---- */

static int copy_all(struct capture *capture, bool all, struct error *error)
{
    const struct record *record = capture->record;
    if (all)
        mounts_writable_layers(&capture->spec.mounts, &capture->layers);
    else
        strings_add(&capture->layers, SANDBOX_UPPER);
    for (size_t i = 0; i < capture->layers.count; i++) {
        const char *name = capture->layers.items[i];
        AUTO_CLOSE int source = open_layer(record->folder, name);
        /* A stopped sandbox that was restored has none yet. */
        if (source < 0 && errno != ENOENT)
            return fail_errno(error, "cannot open the layer %s", name);
        if (copy_layer(capture, is_cut_short(record, name) ? -1 : source, name, error) < 0)
            return -1;
    }
    return 0;
}

/* The record is read only now, since a restore may have come first. */
static int hold_layers(struct capture *capture, struct error *error)
{
    const struct record *record = capture->record;
    AUTO_JSON cJSON *json = json_read_file(record->folder, SANDBOX_RECORD, error);
    if (!json || spec_parse(json_get(json, "options"), &capture->spec, error) < 0 ||
        image_parse(json, &capture->image, error) < 0)
        return -1;
    if (json_bool(json, RECORD_RESTORING, false))
        return fail(error, "a restore of %s was cut short; finish it with: hutch resume %s",
                    record->name, record->name);
    return layers_hold(capture->store, &capture->work, &capture->image.layers, error);
}

static int copy_while_still(struct capture *capture, bool all, struct error *error)
{
    __attribute__((cleanup(connection_close))) struct connection connection = {.socket = -1};
    int is_running = connect_or_lock(capture->record, &connection, error);
    AUTO_JSON cJSON *held =
        is_running > 0 ? connection_call(&connection, "hold", NULL, error) : NULL;
    if (is_running < 0 || (is_running && !held) || hold_layers(capture, error) < 0 ||
        copy_all(capture, all, error) < 0)
        return -1;
    if (!is_running)
        return flock(capture->record->folder, LOCK_UN);
    capture->shells = cJSON_DetachItemFromObjectCaseSensitive(held, "shells");
    AUTO_JSON cJSON *released = connection_call(&connection, "release", NULL, error);
    return released ? 0 : -1;
}

/* From here on the root's changes are a layer like any other, which all copies share. */
static int add_root_to_image(struct capture *capture, struct error *error)
{
    struct image *image = &capture->image;
    if (work_folder_has(capture->record, SANDBOX_UPPER, FLAT_MARK)) {
        strings_free(&image->layers);
        image->size = 0;
    }
    struct strings others = {0};
    for (size_t i = 0; i < capture->layers.count; i++)
        if (strcmp(capture->layers.items[i], SANDBOX_UPPER) != 0)
            strings_add(&others, capture->layers.items[i]);
    strings_free(&capture->layers);
    capture->layers = others;
    if (fchmodat(capture->copies, SANDBOX_UPPER, 0755, 0) < 0)
        return fail_errno(error, "cannot finish the copy");
    /* A fork has no use for the size. */
    if (capture->measures &&
        tree_measure(capture->store, capture->copies, SANDBOX_UPPER, &capture->bytes, error) < 0)
        return -1;
    return layer_add(capture->store, &capture->work, COPIES "/" SANDBOX_UPPER, capture->bytes,
                     image, error);
}

int capture_take(struct capture *capture, const struct store *store, const struct record *record,
                 bool all, struct error *error)
{
    *capture = (struct capture){.record = record, .copies = -1, .measures = !all};
    if (work_begin(store, &capture->work, error) < 0)
        return -1;
    capture->store = store;
    if (mkdirat(capture->work.fd, COPIES, 0700) < 0 ||
        (capture->copies = openat(capture->work.fd, COPIES, O_RDONLY | O_CLOEXEC)) < 0 ||
        fchown(capture->copies, store->ids.root_uid, store->ids.root_gid) < 0)
        return fail_errno(error, "cannot make a folder in %s", store->path);
    if (copy_while_still(capture, all, error) < 0)
        return -1;
    return capture->image.layers.count > 0 ? add_root_to_image(capture, error) : 0;
}

/* ---- Handing on ---- */

static int copy_flat_mark(const struct capture *capture, const char *layer, int to)
{
    const struct id_map *ids = &capture->store->ids;
    AUTO_FREE char *work = xasprintf(WORK_FOLDER, layer);
    AUTO_FREE char *mark = xasprintf("%s/" FLAT_MARK, work);
    char bytes[32];
    if (read_line_file(capture->record->folder, mark, bytes, sizeof(bytes)) < 0)
        return errno == ENOENT ? 0 : -1;
    if (mkdirat(to, work, 0700) < 0 || create_file(to, mark, 0644, bytes) < 0)
        return -1;
    return fchownat(to, work, ids->root_uid, ids->root_gid, 0);
}

int capture_hand_on(const struct capture *capture, const struct record *child, bool is_last,
                    struct error *error)
{
    for (size_t i = 0; i < capture->layers.count; i++) {
        const char *name = capture->layers.items[i];
        const char *copy = is_last ? name : "next";
        AUTO_CLOSE int source = open_layer(capture->copies, name);
        if (source < 0)
            return fail_errno(error, "cannot open the layer %s", name);
        if (!is_last && copy_layer(capture, source, copy, error) < 0)
            return -1;
        if (renameat(capture->copies, copy, child->folder, name) < 0 ||
            copy_top(capture, name, child->folder, name) < 0 ||
            copy_flat_mark(capture, name, child->folder) < 0)
            return fail_errno(error, "cannot give %s its layer %s", child->name, name);
    }
    return 0;
}

void capture_note_losses(const struct capture *capture, struct strings *notes)
{
    for (const cJSON *shell = capture->shells ? capture->shells->child : NULL; shell;
         shell = shell->next)
        if (json_bool(shell, "partial", false))
            strings_take(notes,
                         xasprintf("the shell '%s' was busy, paused or very large, so only its "
                                   "directory and exported variables were kept",
                                   shell->string));
    if (capture->spec.mounts.tmpfs_count > 0)
        strings_add(notes, "files in a --tmpfs are in memory, and were not copied");
}

void capture_close(struct capture *capture)
{
    if (!capture->store)
        return;
    close_fd(&capture->copies);
    /* Looking for unused layers reads every sandbox's record. -1 keeps a failure off stderr. */
    if (capture->has_heirs)
        work_end(capture->store, &capture->work, &(struct error){0});
    else
        work_finish(capture->store, &capture->work, -1);
    spec_free(&capture->spec);
    image_free(&capture->image);
    strings_free(&capture->layers);
    cJSON_Delete(capture->shells);
}
