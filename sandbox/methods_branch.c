/* The protocol's snapshot, fork and restore. Runs in the supervisor, which leaves the copying to
 * the commands of the same names. */
#include "sandbox/branch.h"
#include "sandbox/supervisor.h"

#include <stdlib.h>

static int run_command(struct request *request, struct strings *argv, struct error *error)
{
    /* The supervisor has left the directory that a relative HUTCH_HOME began in. */
    if (setenv("HUTCH_HOME", request_store(request)->location, 1) < 0)
        return fail_errno(error, "cannot pass the store on");
    struct worker_call call = {.argv = argv, .outside = true, .finish = worker_pass_json};
    return worker_start(request, &call, error);
}

static void begin_command(const char *name, struct strings *argv)
{
    strings_take(argv, installed_path("bin/hutch"));
    strings_add(argv, name);
    strings_add(argv, "--reply");
}

static int handle_snapshot(struct request *request, struct error *error)
{
    const char *image = json_string(request->params, "image", "");
    /* A name that is checked cannot be taken for a flag. */
    if (image_check_name(image, error) < 0)
        return -1;
    AUTO_STRINGS struct strings argv = {0};
    begin_command("snapshot", &argv);
    strings_add(&argv, request_record(request)->name);
    strings_add(&argv, image);
    return run_command(request, &argv, error);
}

static int handle_fork(struct request *request, struct error *error)
{
    const cJSON *params = request->params;
    AUTO_STRINGS struct strings argv = {0};
    begin_command("fork", &argv);
    strings_take(&argv, xasprintf("--count=%.0f", json_number(params, "count", 1)));
    if (json_get(params, "name"))
        strings_take(&argv, xasprintf("--name=%s", json_string(params, "name", "")));
    if (json_get(params, "owner"))
        strings_take(&argv, xasprintf("--owner=%.0f", json_number(params, "owner", 0)));
    if (json_bool(params, "share_volumes", false))
        strings_add(&argv, "--share-volumes");
    strings_add(&argv, request_record(request)->name);
    return run_command(request, &argv, error);
}

static void on_restored(void *owner, const struct error *failure)
{
    struct request *request = owner;
    if (failure) {
        struct error error = *failure;
        error_prepend(&error, "the files were restored, but the sandbox's command failed: ");
        request_fail(request, &error);
        return;
    }
    cJSON *result = cJSON_CreateObject();
    json_add_text(result, "image", json_string(request_record(request)->json, "image", ""));
    cJSON_AddStringToObject(result, "state", "running");
    request_reply(request, result);
}

static int handle_restore(struct request *request, struct error *error)
{
    struct supervisor *supervisor = request->supervisor;
    struct record *record = &supervisor->record;
    cJSON *shells = NULL;
    if (supervisor->stop_reason)
        return fail_as(error, "stopped", "the sandbox is stopping");
    if (record_restore(supervisor->store, record, json_string(request->params, "image", ""),
                       &shells, error) < 0)
        return -1;
    if (shells)
        cJSON_AddItemToObject(record->json, "shells", shells);
    if (supervisor_restart(supervisor, error) < 0) {
        error_prepend(error, "the files were restored, but the sandbox has stopped: ");
        return -1;
    }
    cJSON *event = event_new("restore");
    json_add_text(event, "image", json_string(record->json, "image", ""));
    event_log(supervisor, event);
    return start_recorded_command(supervisor, on_restored, request, error);
}

static const struct param image_params[] = {{"image", PARAM_TEXT, true}, {0}};
static const struct param fork_params[] = {{"name", PARAM_TEXT},
                                           {"count", PARAM_COUNT},
                                           {"share_volumes", PARAM_BOOL},
                                           {"owner", PARAM_COUNT},
                                           {0}};

const struct method branch_methods[] = {
    {"snapshot", image_params, handle_snapshot, true},
    {"fork", fork_params, handle_fork, true},
    {"restore", image_params, handle_restore, true},
    {"hold", NULL, hold_begin, true},
    {"release", NULL, hold_end, true},
    {0},
};
