/* hutch snapshot, fork and restore. */
#include "sandbox/branch.h"
#include "cli/cli.h"

#include <stdio.h>
#include <unistd.h>

/* For a supervisor that runs the command to answer a request: see worker_start. */
#define REPLY_FLAG                                           \
    {                                                        \
        "reply", 0, FLAG_SWITCH, NULL, "for hutch's own use" \
    }

/* Frees the result, which is NULL after a failure. */
static int conclude(const struct arguments *arguments, cJSON *given, struct error *error)
{
    AUTO_JSON cJSON *result = given;
    if (json_bool(arguments->flags, "reply", false)) {
        AUTO_BUFFER struct buffer line = {0};
        if (!result)
            return write_all(STDERR_FILENO, error, sizeof(*error)) < 0 ? -1 : 1;
        json_append_line(&line, result);
        return write_all(STDOUT_FILENO, line.data, line.size);
    }
    if (!result)
        return -1;
    if (json_bool(arguments->flags, "json", false)) {
        json_print(result);
        return 0;
    }
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(result, "notes"))
        notice("%s", item->valuestring);
    cJSON_ArrayForEach (item, json_get(result, "children"))
        puts(json_string(item, "name", ""));
    return 0;
}

static int run_snapshot(const struct arguments *arguments, struct error *error)
{
    AUTO_TARGET struct target target = {0};
    cJSON *result = NULL;
    if (target_open(&target, arguments->words.items[0], error) == 0)
        result = sandbox_snapshot(&target.store, &target.record, arguments->words.items[1], error);
    return conclude(arguments, result, error);
}

static int run_fork(const struct arguments *arguments, struct error *error)
{
    const cJSON *flags = arguments->flags;
    struct fork_options options = {.name = json_string(flags, "name", NULL),
                                   .share_volumes = json_bool(flags, "share_volumes", false)};
    if (!parse_unsigned(json_string(flags, "count", "1"), &options.count))
        options.count = 0;
    AUTO_TARGET struct target target = {0};
    cJSON *result = NULL;
    if (owner_parse(json_string(flags, "owner", NULL), &options.owner, error) == 0 &&
        target_open(&target, arguments->words.items[0], error) == 0)
        result = sandbox_fork(&target.store, &target.record, &options, error);
    return conclude(arguments, result, error);
}

static cJSON *restore_stopped(struct target *target, const char *image, struct error *error)
{
    if (record_restore(&target->store, &target->record, image, NULL, error) < 0 ||
        record_finish_restore(&target->store, &target->record, error) < 0)
        return NULL;
    cJSON *result = cJSON_CreateObject();
    json_add_text(result, "image", json_string(target->record.json, "image", ""));
    cJSON_AddStringToObject(result, "state", "stopped");
    return result;
}

static int run_restore(const struct arguments *arguments, struct error *error)
{
    const char *image = arguments->words.items[1];
    AUTO_TARGET struct target target = {0};
    if (target_open(&target, arguments->words.items[0], error) < 0)
        return -1;
    int is_running = connect_or_lock(&target.record, &target.connection, error);
    if (is_running <= 0)
        return is_running < 0 ? -1
                              : conclude(arguments, restore_stopped(&target, image, error), error);
    target.is_connected = true;
    cJSON *params = cJSON_CreateObject();
    json_add_text(params, "image", image);
    return conclude(arguments, connection_call(&target.connection, "restore", params, error),
                    error);
}

static const struct flag snapshot_flags[] = {JSON_FLAG, REPLY_FLAG, {0}};

const struct command command_snapshot = {
    .name = "snapshot",
    .usage = "[options] NAME IMAGE",
    .summary = "Make an image of a sandbox's files, as they are at one moment",
    .details = "A running sandbox is frozen while its changes are copied. Volumes are left out.",
    .examples = "hutch snapshot box before-upgrade\n",
    .flags = snapshot_flags,
    .min_words = 2,
    .max_words = 2,
    .run = run_snapshot,
};

static const struct flag restore_flags[] = {JSON_FLAG, {0}};

const struct command command_restore = {
    .name = "restore",
    .usage = "[options] NAME IMAGE",
    .summary = "Take a sandbox back to a snapshot",
    .details = "Its processes end, and its changes since are lost. Volumes stay as they are.",
    .examples = "hutch restore box before-upgrade\n",
    .flags = restore_flags,
    .min_words = 2,
    .max_words = 2,
    .run = run_restore,
};

static const struct flag fork_flags[] = {
    {"name", 0, FLAG_VALUE, "NEW", "the child's name; several are NEW-1, NEW-2 and so on"},
    {"count", 'n', FLAG_VALUE, "NUMBER", "how many children (default: 1)"},
    {"share-volumes", 0, FLAG_SWITCH, NULL, "let children write to the parent's rw volumes"},
    {"owner", 0, FLAG_VALUE, "PID", "remove the children when that process ends"},
    JSON_FLAG,
    REPLY_FLAG,
    {0},
};

const struct command command_fork = {
    .name = "fork",
    .usage = "[options] NAME",
    .summary = "Start copies of a sandbox, and print their names",
    .details = "Each has the parent's files, and its shells' directory, variables and functions,\n"
               "but not its processes. A writable volume becomes an overlay in each.",
    .examples = "hutch fork box --name try\n"
                "hutch fork box --count 8\n",
    .flags = fork_flags,
    .min_words = 1,
    .max_words = 1,
    .run = run_fork,
};
