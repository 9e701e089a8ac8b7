/* Starts copies of a sandbox. Runs in the command line, as the caller. */
#include "sandbox/branch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define LOCK_SECONDS 30

/* A child that wrote to its parent's volume would be seen by the others. */
static void separate_volumes(const struct mounts_spec *mounts, cJSON *options,
                             struct strings *notes)
{
    cJSON *texts = json_get(options, "volume");
    for (size_t i = 0; i < mounts->volume_count; i++) {
        const struct volume *volume = &mounts->volumes[i];
        /* One that cannot be looked at is taken for a folder, and not left shared. */
        struct stat status;
        if (stat(volume->source, &status) < 0)
            status.st_mode = S_IFDIR;
        if (volume->mode != VOLUME_RW || !(S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)))
            continue;
        bool is_folder = S_ISDIR(status.st_mode);
        AUTO_FREE char *text =
            xasprintf("%s:%s:%s", volume->source, volume->target, is_folder ? "overlay" : "ro");
        cJSON_ReplaceItemInArray(texts, (int)i, cJSON_CreateString(text));
        strings_take(notes, xasprintf("a child has the volume at %s %s; --share-volumes lets it "
                                      "write to the host",
                                      volume->target, is_folder ? "as an overlay" : "read-only"));
    }
}

/* ADDRESS:HOST:INNER becomes ADDRESS:0:INNER, since the parent has that port of the host. */
static void free_ports(cJSON *options)
{
    cJSON *texts = json_get(options, "publish");
    for (int i = 0; i < cJSON_GetArraySize(texts); i++) {
        const char *old = cJSON_GetArrayItem(texts, i)->valuestring;
        const char *inner = strrchr(old, ':');
        const char *host = memrchr(old, ':', (size_t)(inner - old));
        AUTO_FREE char *text = xasprintf("%.*s0%s", host ? (int)(host + 1 - old) : 0, old, inner);
        cJSON_ReplaceItemInArray(texts, i, cJSON_CreateString(text));
    }
}

static cJSON *options_of_children(const struct capture *capture, bool share_volumes,
                                  struct strings *notes)
{
    cJSON *options = cJSON_Duplicate(capture->spec.options, true);
    cJSON_DeleteItemFromObjectCaseSensitive(options, "name");
    /* There it is an address, which two cannot share. */
    if (capture->spec.network.mode == NET_PRIVATE)
        cJSON_DeleteItemFromObjectCaseSensitive(options, "hostname");
    if (!share_volumes)
        separate_volumes(&capture->spec.mounts, options, notes);
    free_ports(options);
    return options;
}

static char *name_of_child(const struct fork_options *options, uint64_t index)
{
    if (!options->name)
        return NULL;
    return options->count == 1 ? xstrdup(options->name)
                               : xasprintf("%s-%" PRIu64, options->name, index + 1);
}

static int start_child(const struct capture *capture, const cJSON *options, const char *name,
                       pid_t owner, bool is_last, struct strings *started, struct error *error)
{
    const struct store *store = capture->store;
    __attribute__((cleanup(record_close))) struct record child = {0};
    if (record_begin(store, name, options, true, &child, error) < 0)
        return -1;
    image_to_record(&capture->image, child.json);
    cJSON_AddStringToObject(child.json, "parent", capture->record->name);
    if (owner_note(&child, owner, error) < 0 ||
        capture_hand_on(capture, &child, is_last, error) < 0 || record_save(&child, error) < 0) {
        record_remove(store, &child, &(struct error){0});
        return -1;
    }
    /* After the record was saved: a sandbox that is resumed has new shells. */
    if (capture->shells)
        cJSON_AddItemToObject(child.json, "shells", cJSON_Duplicate(capture->shells, true));
    AUTO_FREE char *own_name = xstrdup(child.name);
    if (sandbox_start_detached(store, &child, -1, error) < 0)
        return -1;
    strings_add(started, own_name);
    return 0;
}

static void remove_child(const struct store *store, const char *name)
{
    struct error ignored;
    __attribute__((cleanup(record_close))) struct record child = {0};
    __attribute__((cleanup(connection_close))) struct connection connection = {.socket = -1};
    if (record_open(store, name, &child, &ignored) < 0)
        return;
    if (connection_open(&child, &connection, &ignored) == 0)
        cJSON_Delete(connection_call(&connection, "stop", NULL, &ignored));
    if (record_lock(&child, LOCK_SECONDS, &ignored) == 0)
        record_remove(store, &child, &ignored);
}

static int check_options(const struct store *store, const struct fork_options *options,
                         struct error *error)
{
    if (options->count < 1 || options->count > MAX_FORKS)
        return fail_as(error, "invalid_params", "a fork makes 1 to %d children", MAX_FORKS);
    for (uint64_t i = 0; options->name && i < options->count; i++) {
        AUTO_FREE char *name = name_of_child(options, i);
        __attribute__((cleanup(record_close))) struct record other = {0};
        if (check_name("sandbox", name, "", error) < 0)
            return -1;
        if (record_open(store, name, &other, &(struct error){0}) == 0)
            return fail_as(error, "exists", "a sandbox named %s exists; choose another name", name);
    }
    return 0;
}

cJSON *sandbox_fork(const struct store *store, const struct record *record,
                    const struct fork_options *options, struct error *error)
{
    AUTO_CAPTURE struct capture capture = {0};
    if (capture_check(record, "be forked", error) < 0 || check_options(store, options, error) < 0 ||
        capture_take(&capture, store, record, true, error) < 0)
        return NULL;
    AUTO_STRINGS struct strings notes = {0};
    AUTO_STRINGS struct strings started = {0};
    capture_note_losses(&capture, &notes);
    AUTO_JSON cJSON *child_options = options_of_children(&capture, options->share_volumes, &notes);
    for (uint64_t i = 0; i < options->count; i++) {
        AUTO_FREE char *name = name_of_child(options, i);
        if (start_child(&capture, child_options, name, options->owner, i + 1 == options->count,
                        &started, error) < 0) {
            for (size_t j = 0; j < started.count; j++)
                remove_child(store, started.items[j]);
            return NULL;
        }
    }
    capture.has_heirs = true;
    cJSON *result = cJSON_CreateObject();
    cJSON *children = cJSON_AddArrayToObject(result, "children");
    for (size_t i = 0; i < started.count; i++) {
        cJSON *child = cJSON_CreateObject();
        AUTO_FREE char *socket =
            xasprintf("%s/" STORE_SANDBOXES "/%s/" SANDBOX_SOCKET, store->path, started.items[i]);
        cJSON_AddStringToObject(child, "name", started.items[i]);
        json_add_text(child, "socket", socket);
        cJSON_AddItemToArray(children, child);
    }
    cJSON_AddItemToObject(result, "notes", json_from_strings(&notes));
    return result;
}
