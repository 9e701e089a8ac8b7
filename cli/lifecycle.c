/* hutch pause, resume, stop and rm: move sandboxes between their states. */
#include "cli/cli.h"

#include <string.h>

/* For a supervisor that is still clearing up, or another hutch that is looking. */
#define LOCK_SECONDS 30

/* `target` is open, and connected unless it is stopped. */
typedef int action(struct target *target, const struct arguments *arguments, struct error *error);

/* One name's failure does not spare the others. */
static int for_each_target(action *act, const struct arguments *arguments, struct error *error)
{
    int status = 0;
    for (size_t i = 0; i < arguments->words.count; i++) {
        AUTO_TARGET struct target target = {0};
        if (target_open(&target, arguments->words.items[i], error) < 0 ||
            target_try_connect(&target, error) < 0 || act(&target, arguments, error) < 0)
            status = report_failure(error);
    }
    return status;
}

static int call(struct target *target, const char *method, cJSON *params, struct error *error)
{
    AUTO_JSON cJSON *result = connection_call(&target->connection, method, params, error);
    return result ? 0 : -1;
}

/* A sandbox that ends by itself meanwhile has done what was asked. */
static int stop_running(struct target *target, cJSON *params, struct error *error)
{
    return call(target, "stop", params, error) < 0 && strcmp(error->kind, "stopped") != 0 ? -1 : 0;
}

static int pause_one(struct target *target, const struct arguments *arguments, struct error *error)
{
    (void)arguments;
    return target->is_connected ? call(target, "pause", NULL, error) : -1;
}

static int resume_one(struct target *target, const struct arguments *arguments, struct error *error)
{
    (void)arguments;
    int connected =
        target->is_connected ? 1 : connect_or_lock(&target->record, &target->connection, error);
    if (connected <= 0)
        return connected < 0 ? -1
                             : sandbox_start_detached(&target->store, &target->record, -1, error);
    target->is_connected = true;
    return call(target, "resume", NULL, error);
}

static int stop_one(struct target *target, const struct arguments *arguments, struct error *error)
{
    cJSON *params = cJSON_CreateObject();
    int result = add_timeout(arguments, params, error);
    if (result == 0 && target->is_connected)
        return stop_running(target, params, error);
    cJSON_Delete(params);
    return result;
}

static int remove_one(struct target *target, const struct arguments *arguments, struct error *error)
{
    const char *name = target->record.name;
    if (target->is_connected) {
        if (!json_bool(arguments->flags, "force", false))
            return fail(error, "the sandbox %s is %s; stop it first, or use: hutch rm -f %s", name,
                        record_state(&target->record), name);
        cJSON *params = cJSON_CreateObject();
        cJSON_AddNumberToObject(params, "timeout", 0);
        if (stop_running(target, params, error) < 0)
            return -1;
    }
    /* The sandbox of a `hutch run` removes itself. */
    if (record_lock(&target->record, LOCK_SECONDS, error) < 0)
        return strcmp(error->kind, "not_found") == 0 ? 0 : -1;
    if (record_remove(&target->store, &target->record, error) < 0)
        return -1;
    return images_collect_layers(&target->store, error);
}

static int run_pause(const struct arguments *arguments, struct error *error)
{
    return for_each_target(pause_one, arguments, error);
}

static int run_resume(const struct arguments *arguments, struct error *error)
{
    return for_each_target(resume_one, arguments, error);
}

static int run_stop(const struct arguments *arguments, struct error *error)
{
    return for_each_target(stop_one, arguments, error);
}

static int run_rm(const struct arguments *arguments, struct error *error)
{
    return for_each_target(remove_one, arguments, error);
}

const struct command command_pause = {
    .name = "pause",
    .usage = "NAME...",
    .summary = "Freeze every process of a sandbox",
    .examples = "hutch pause box\n",
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_pause,
};

const struct command command_resume = {
    .name = "resume",
    .usage = "NAME...",
    .summary = "Wake a paused or stopped sandbox",
    .details =
        "A stopped sandbox comes back with its files, runs its command again, and has new shells.",
    .examples = "hutch resume box\n",
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_resume,
};

static const struct flag stop_flags[] = {
    {"timeout", 't', FLAG_VALUE, "TIME",
     "how long processes get between SIGTERM and SIGKILL (default: 2s)"},
    {0},
};

const struct command command_stop = {
    .name = "stop",
    .usage = "[options] NAME...",
    .summary = "End a sandbox's processes and keep its files",
    .examples = "hutch stop box\n"
                "hutch stop --timeout 30s database\n",
    .flags = stop_flags,
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_stop,
};

static const struct flag rm_flags[] = {
    {"force", 'f', FLAG_SWITCH, NULL, "kill it first if it is running"}, {0}};

const struct command command_rm = {
    .name = "rm",
    .usage = "[options] NAME...",
    .summary = "Remove a sandbox and its files",
    .examples = "hutch rm box\n"
                "hutch rm -f box other\n",
    .flags = rm_flags,
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_rm,
};
