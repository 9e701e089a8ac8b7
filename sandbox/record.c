/* A sandbox's folder in the store: its record, its lock and its state. Runs as the caller. */
#include "sandbox/host.h"
#include "sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define RECORD_FORMAT 1

static int open_folder(const struct store *store, const char *name, struct record *record)
{
    AUTO_FREE char *relative = xasprintf(STORE_SANDBOXES "/%s", name);
    int folder = openat(store->fd, relative, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return -1;
    *record = (struct record){
        .name = xstrdup(name), .path = xasprintf("%s/%s", store->path, relative), .folder = folder};
    return 0;
}

static bool has(const struct record *record, const char *name)
{
    return faccessat(record->folder, name, F_OK, 0) == 0;
}

static bool was_removed(const struct record *record)
{
    struct stat open_one;
    struct stat named;
    return fstat(record->folder, &open_one) < 0 || lstat(record->path, &named) < 0 ||
           open_one.st_ino != named.st_ino;
}

void record_close(struct record *record)
{
    if (!record->name)
        return;
    free(record->name);
    free(record->path);
    close_fd(&record->folder);
    if (record->is_unsaved)
        close_fd(&record->images_hold);
    cJSON_Delete(record->json);
    *record = (struct record){.folder = -1};
}

int records_list(const struct store *store, struct strings *names, struct error *error)
{
    AUTO_DIR DIR *dir = open_dir(store->fd, STORE_SANDBOXES);
    if (!dir)
        return fail_errno(error, "cannot read %s/" STORE_SANDBOXES, store->path);
    for (struct dirent *entry; (entry = next_entry(dir));)
        strings_add(names, entry->d_name);
    strings_sort(names);
    return 0;
}

static int fail_missing(const struct store *store, const char *name, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    records_list(store, &names, error);
    AUTO_FREE char *closest = closest_words(name, &names);
    error_set(error, "not_found", ENOENT, "there is no sandbox '%s'", name);
    return closest ? fail_hint(error, "did you mean %s?", closest)
                   : fail_hint(error, "`hutch ls` lists them, and `hutch start` makes one");
}

int record_open(const struct store *store, const char *name, struct record *record,
                struct error *error)
{
    struct record opened;
    if (check_name("sandbox", name, "", error) < 0)
        return -1;
    if (open_folder(store, name, &opened) < 0)
        return errno == ENOENT ? fail_missing(store, name, error)
                               : fail_errno(error, "cannot open the sandbox %s", name);
    opened.json = json_read_file(opened.folder, SANDBOX_RECORD, error);
    if (opened.json && json_number(opened.json, "format", 0) == RECORD_FORMAT) {
        *record = opened;
        return 0;
    }
    if (opened.json)
        error_set(error, "failed", 0, "the sandbox %s is of a newer format; upgrade hutch", name);
    else if (error->code == ENOENT)
        fail_missing(store, name, error);
    else
        error_prepend(error, "the record in %s is damaged: ", opened.path);
    record_close(&opened);
    return -1;
}

int record_lock(const struct record *record, double seconds, struct error *error)
{
    double deadline = monotonic_seconds() + seconds;
    while (flock(record->folder, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return fail_errno(error, "cannot lock %s", record->path);
        if (monotonic_seconds() >= deadline)
            return fail_as(error, "busy", "the sandbox %s is in use", record->name);
        sleep_seconds(0.002);
    }
    if (was_removed(record))
        return fail_as(error, "not_found", "the sandbox %s was removed", record->name);
    return 0;
}

bool record_is_locked(const struct record *record)
{
    AUTO_CLOSE int other = openat(record->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return other >= 0 && flock(other, LOCK_SH | LOCK_NB) < 0;
}

static int claim_folder(const struct store *store, const char *name, struct record *record,
                        struct error *error)
{
    AUTO_FREE char *relative = xasprintf(STORE_SANDBOXES "/%s", name);
    /* Until it is locked, a new folder looks abandoned, and another hutch may sweep it away. */
    for (bool swept = false;;) {
        if (mkdirat(store->fd, relative, 0711) < 0) {
            if (errno != EEXIST)
                return fail_errno(error, "cannot make %s/%s", store->path, relative);
            if (swept)
                return fail_as(error, "exists",
                               "a sandbox named %s exists; choose another name, or "
                               "remove it with: hutch rm -f %s",
                               name, name);
            record_sweep(store, name);
            swept = true;
        } else if (open_folder(store, name, record) == 0) {
            /* The sandbox's root may be another user of the host, who has to pass through. */
            if (record_lock(record, 5, error) == 0 && !has(record, SANDBOX_RECORD))
                return fchmod(record->folder, 0711) < 0
                           ? fail_errno(error, "cannot set up %s", name)
                           : 0;
            record_close(record);
        } else if (errno != ENOENT) {
            return fail_errno(error, "cannot open %s/%s", store->path, relative);
        }
    }
}

bool record_is_durable(const struct record *record)
{
    return json_bool(record->json, "keep", true) && !has(record, SANDBOX_OWNER);
}

int record_save(struct record *record, struct error *error)
{
    if (!record->is_unsaved)
        return 0;
    bool durable = record_is_durable(record);
    int result = json_write_file(record->folder, SANDBOX_RECORD, record->json, durable, error);
    record->is_unsaved = false;
    close_fd(&record->images_hold);
    return result;
}

int record_begin(const struct store *store, const char *name, const cJSON *options, bool keep,
                 struct record *record, struct error *error)
{
    AUTO_FREE char *random_name = xasprintf("box-%08" PRIx64, random_number() >> 32);
    if (claim_folder(store, name ? name : random_name, record, error) < 0)
        return -1;
    record->is_new = record->is_unsaved = true;
    record->images_hold = -1;
    record->json = cJSON_CreateObject();
    cJSON_AddNumberToObject(record->json, "format", RECORD_FORMAT);
    cJSON_AddNumberToObject(record->json, "created", (double)time(NULL));
    cJSON_AddBoolToObject(record->json, "keep", keep);
    cJSON_AddStringToObject(record->json, "image", json_string(options, "image", IMAGE_DEFAULT));
    cJSON_AddItemToObject(record->json, "options", cJSON_Duplicate(options, true));
    cJSON_AddArrayToObject(record->json, "command");
    return 0;
}

int record_create(const struct store *store, const struct spec *spec, enum purpose purpose,
                  pid_t owner, struct strings *command, struct record *record, struct error *error)
{
    bool keep = purpose != FOR_ONE_COMMAND;
    if (level_check(spec, error) < 0 ||
        record_begin(store, spec->name, spec->options, keep, record, error) < 0)
        return -1;
    AUTO_IMAGE struct image image = {0};
    record->images_hold =
        image_obtain(store, spec->image, spec->pull, host_check_full, &image, error);
    if (record->images_hold >= 0 && owner_note(record, owner, error) == 0 &&
        spec_command(spec, image.config, purpose, command, error) == 0) {
        image_to_record(&image, record->json);
        cJSON_ReplaceItemInObject(record->json, "command", json_from_strings(command));
        if (!keep || record_save(record, error) == 0)
            return 0;
    }
    record_remove(store, record, &(struct error){0});
    record_close(record);
    return -1;
}

int record_remove(const struct store *store, const struct record *record, struct error *error)
{
    /* With no record, what a crash leaves of the rest is swept away and not taken for a sandbox. */
    unlinkat(record->folder, SANDBOX_STOPPED, 0);
    if (resources_clear_stale(record->folder, error) < 0)
        return -1;
    unlinkat(record->folder, SANDBOX_RECORD, 0);
    AUTO_CLOSE int all = openat(store->fd, STORE_SANDBOXES, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (all < 0)
        return fail_errno(error, "cannot open %s/" STORE_SANDBOXES, store->path);
    return store_remove_tree(store, all, record->name, error);
}

static bool is_empty_folder(int dir, const char *name)
{
    AUTO_DIR DIR *folder = open_dir(dir, name);
    return folder && !next_entry(folder);
}

int record_discard(const struct store *store, const struct record *record,
                   const struct strings *writable_layers, struct error *error)
{
    static const char *const files[] = {SANDBOX_RECORD, SANDBOX_SOCKET, SANDBOX_EVENTS,
                                        SANDBOX_OLD_EVENTS};
    if (resources_clear_stale(record->folder, error) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(files); i++)
        unlinkat(record->folder, files[i], 0);
    for (size_t i = 0; i < writable_layers->count; i++)
        if (!is_empty_folder(record->folder, writable_layers->items[i]) &&
            store_remove_tree(store, record->folder, writable_layers->items[i], error) < 0)
            return -1;
    AUTO_FREE char *spent = xasprintf(STORE_SPENT "/%016" PRIx64, random_number());
    if (renameat(AT_FDCWD, record->path, store->fd, spent) == 0)
        return 0;
    /* A store of the same format may lack that folder; the next run then has it. */
    mkdirat(store->fd, STORE_SPENT, 0755);
    return record_remove(store, record, error);
}

int record_mark_stopped(const struct record *record, const char *reason, struct error *error)
{
    unlinkat(record->folder, SANDBOX_SOCKET, 0);
    unlinkat(record->folder, SANDBOX_PAUSED, 0);
    if (resources_clear_stale(record->folder, error) < 0)
        return -1;
    if (create_file(record->folder, SANDBOX_STOPPED, 0600, reason) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot write %s/" SANDBOX_STOPPED, record->path);
    return 0;
}

int record_mark_running(const struct record *record, struct error *error)
{
    /* Its last supervisor may have died since anyone swept. */
    if (record_mark_stopped(record, "supervisor_died", error) < 0)
        return -1;
    if (unlinkat(record->folder, SANDBOX_STOPPED, 0) < 0)
        return fail_errno(error, "cannot remove %s/" SANDBOX_STOPPED, record->path);
    return 0;
}

const char *record_state(const struct record *record)
{
    if (has(record, SANDBOX_STOPPED))
        return "stopped";
    return has(record, SANDBOX_PAUSED) ? "paused" : "running";
}

cJSON *record_describe(const struct record *record)
{
    const cJSON *options = json_get(record->json, "options");
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "name", record->name);
    cJSON_AddStringToObject(json, "state", record_state(record));
    char reason[32];
    if (read_line_file(record->folder, SANDBOX_STOPPED, reason, sizeof(reason)) > 0)
        json_add_text(json, "stop_reason", reason);
    cJSON_AddStringToObject(json, "level",
                            options_level(options) == LEVEL_CONFINED ? "confined" : "full");
    json_add_text(json, "image", json_string(record->json, "image", NULL));
    json_add_text(json, "policy", json_string(options, "policy", "default"));
    if (json_get(record->json, "parent"))
        json_add_text(json, "parent", json_string(record->json, "parent", NULL));
    cJSON_AddNumberToObject(json, "created", json_number(record->json, "created", 0));
    cJSON_AddItemToObject(json, "command",
                          cJSON_Duplicate(json_get(record->json, "command"), true));
    return json;
}

static bool may_be_left_over(const struct record *record)
{
    return !has(record, SANDBOX_STOPPED) || owner_has_ended(record, false);
}

void record_sweep(const struct store *store, const char *name)
{
    struct record record;
    struct error error;
    if (open_folder(store, name, &record) < 0)
        return;
    if (may_be_left_over(&record) && record_lock(&record, 0, &error) == 0 &&
        may_be_left_over(&record)) {
        record.json = json_read_file(record.folder, SANDBOX_RECORD, &error);
        /* A record that cannot be read may be of a sandbox that someone wants: it stays. But only
         * one that was never synced can come out of a power cut with no bytes. */
        struct stat file;
        bool is_empty = fstatat(record.folder, SANDBOX_RECORD, &file, 0) < 0 ? errno == ENOENT
                                                                             : file.st_size == 0;
        int result =
            is_empty || !json_bool(record.json, "keep", true) || owner_has_ended(&record, true)
                ? record_remove(store, &record, &error)
                : record_mark_stopped(&record, "supervisor_died", &error);
        if (result < 0)
            notice("cannot clear up after the sandbox %s: %s", name, error.text);
    }
    record_close(&record);
}
