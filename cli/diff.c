/* hutch diff: becomes hutch-diff, with the caller's rights, so that output of any size streams. */
#include "sandbox/diff.h"
#include "cli/cli.h"

#include <unistd.h>

static int build_command(const struct arguments *arguments, struct strings *argv,
                         struct error *error)
{
    const struct strings *words = &arguments->words;
    struct diff_request request = {.path = words->count > 1 ? words->items[1] : "/",
                                   .patch = json_bool(arguments->flags, "patch", false),
                                   .json = json_bool(arguments->flags, "json", false)};
    struct store store;
    if (open_store_for(words->items[0], &store, error) < 0)
        return -1;
    struct record record;
    int result = record_open(&store, words->items[0], &record, error);
    if (result == 0) {
        result = diff_command(&store, &record, &request, argv, error);
        record_close(&record);
    }
    store_close(&store);
    return result;
}

static int run_diff(const struct arguments *arguments, struct error *error)
{
    AUTO_STRINGS struct strings argv = {0};
    if (build_command(arguments, &argv, error) != 0)
        return -1;
    execv(argv.items[0], argv.items);
    return fail_errno(error, "cannot run %s", argv.items[0]);
}

static const struct flag flags[] = {
    {"patch", 0, FLAG_SWITCH, NULL, "print a patch for git apply, with paths relative to PATH"},
    JSON_FLAG,
    {0},
};

const struct command command_diff = {
    .name = "diff",
    .usage = "[options] NAME [PATH]",
    .summary = "List what a sandbox changed in its image and overlay volumes",
    .details = "A is added, C is changed and D is deleted. The sandbox may be stopped.",
    .examples = "hutch diff box\n"
                "hutch diff box /etc --json\n"
                "hutch diff box /work --patch | git apply\n",
    .flags = flags,
    .min_words = 1,
    .max_words = 2,
    .run = run_diff,
};
