/* Makes an image of a sandbox, and takes a sandbox back to an image. Runs as the caller. */
#include "rootfs/layers.h"
#include "sandbox/branch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void note_volumes(const struct mounts_spec *mounts, struct strings *notes)
{
    for (size_t i = 0; i < mounts->volume_count; i++)
        if (mounts->volumes[i].mode != VOLUME_RO)
            strings_take(notes, xasprintf("the volume at %s is not in the snapshot, and a restore "
                                          "leaves it as it is",
                                          mounts->volumes[i].target));
}

cJSON *sandbox_snapshot(const struct store *store, const struct record *record, const char *image,
                        struct error *error)
{
    AUTO_FREE char *name = image_stored_name(image);
    if (capture_check(record, "be snapshotted", error) < 0 || image_check_name(name, error) < 0)
        return NULL;
    if (cJSON_GetArraySize(json_get(record->json, "layers")) == 0) {
        error_set(error, "unsupported", 0,
                  "an image cannot be made from \"" IMAGE_HOST
                  "\", whose files are this machine's; "
                  "use hutch fork, or start the sandbox on another image");
        return NULL;
    }
    AUTO_CAPTURE struct capture capture = {0};
    if (capture_take(&capture, store, record, false, error) < 0)
        return NULL;
    AUTO_JSON cJSON *facts = cJSON_CreateObject();
    AUTO_FREE char *source = xasprintf("snapshot of %s", record->name);
    cJSON_AddStringToObject(facts, "source", source);
    if (capture.shells)
        cJSON_AddItemToObject(facts, "shells", cJSON_Duplicate(capture.shells, true));
    if (image_save(store, &capture.work, name, &capture.image, facts, true, error) < 0)
        return NULL;

    AUTO_STRINGS struct strings notes = {0};
    capture_note_losses(&capture, &notes);
    note_volumes(&capture.spec.mounts, &notes);
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "image", name);
    cJSON_AddNumberToObject(result, "bytes", (double)capture.bytes);
    cJSON_AddItemToObject(result, "notes", json_from_strings(&notes));
    return result;
}

/* One write changes the layers and dooms the old changes: a crash leaves one state or the other. */
int record_restore(const struct store *store, struct record *record, const char *image,
                   cJSON **shells, struct error *error)
{
    if (capture_check(record, "be restored", error) < 0)
        return -1;
    if (!json_bool(record->json, "keep", true))
        return fail_as(error, "unsupported",
                       "the sandbox of a `hutch run` ends with its command, so it cannot be "
                       "restored; use `hutch start`");
    AUTO_FREE char *name = image_stored_name(image);
    AUTO_IMAGE struct image found = {0};
    AUTO_CLOSE int hold = images_hold(store, error);
    if (hold < 0 || image_find(store, name, &found, error) < 0)
        return -1;
    AUTO_JSON cJSON *json = cJSON_Duplicate(record->json, true);
    image_to_record(&found, json);
    set_member(json, "image", cJSON_CreateString(name));
    set_member(json_get(json, "options"), "image", cJSON_CreateString(name));
    set_member(json, RECORD_RESTORING, cJSON_CreateTrue());
    /* Before anything is lost. */
    __attribute__((cleanup(spec_free))) struct spec spec = {0};
    if (spec_parse(json_get(json, "options"), &spec, error) < 0 ||
        spec_take_defaults(&spec, found.config, error) < 0)
        return fail_hint(error, "for that, start a new sandbox: this one is unchanged");
    if (json_write_file(record->folder, SANDBOX_RECORD, json, true, error) < 0)
        return -1;
    cJSON_Delete(record->json);
    record->json = json;
    json = NULL;

    AUTO_JSON cJSON *facts = shells ? image_read_record(store, name, &(struct error){0}) : NULL;
    if (shells)
        *shells = cJSON_DetachItemFromObjectCaseSensitive(facts, "shells");
    return 0;
}

int record_finish_restore(const struct store *store, struct record *record, struct error *error)
{
    if (!json_bool(record->json, RECORD_RESTORING, false))
        return 0;
    AUTO_FREE char *work = xasprintf(WORK_FOLDER, SANDBOX_UPPER);
    if (store_remove_tree(store, record->folder, SANDBOX_UPPER, error) < 0 ||
        store_remove_tree(store, record->folder, work, error) < 0)
        return -1;
    set_member(record->json, RECORD_RESTORING, NULL);
    if (json_write_file(record->folder, SANDBOX_RECORD, record->json, true, error) < 0)
        return -1;
    /* What stays of the old image is no reason to keep the sandbox from starting. */
    images_collect_layers(store, &(struct error){0});
    return 0;
}
