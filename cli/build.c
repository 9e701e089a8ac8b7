/* hutch image build: becomes hutch-build, which links what is too heavy for every start. */
#include "cli/cli.h"

#include <unistd.h>

static const struct flag flags[] = {
    {"tag", 't', FLAG_LIST, "IMAGE", "the image's name; required"},
    {"file", 'f', FLAG_VALUE, "FILE", "the Dockerfile, or - for stdin (default: DIR/Dockerfile)"},
    {"build-arg", 0, FLAG_LIST, "NAME[=VALUE]", "set an ARG, or pass your variable on"},
    {"target", 0, FLAG_VALUE, "STAGE", "the stage to build (default: the last)"},
    {"no-cache", 0, FLAG_SWITCH, NULL, "run every step again"},
    {"pull", 0, FLAG_VALUE, "WHEN", "pull images: missing (the default), never or always"},
    {"quiet", 'q', FLAG_SWITCH, NULL, "show only what a failing step printed"},
    /* From here on, they describe the sandbox of each RUN. */
    {"net", 0, FLAG_VALUE, "MODE",
     "the network of each RUN and ADD: nat, none or host (default: outbound)"},
    {"allow-host", 0, FLAG_LIST, "HOST[:PORT]", "let each RUN reach only these"},
    {"add-host", 0, FLAG_LIST, "NAME:IP", "give a name an address in each RUN"},
    {"memory", 'm', FLAG_VALUE, "SIZE", "limit the memory of each RUN"},
    {"cpus", 0, FLAG_VALUE, "NUMBER", "limit its processor time"},
    {"pids", 0, FLAG_VALUE, "NUMBER", "limit its processes and threads"},
    {"disk", 0, FLAG_VALUE, "SIZE", "limit what it writes"},
    {"timeout", 0, FLAG_VALUE, "TIME", "limit how long it takes"},
    {0},
};

static int run_build(const struct arguments *arguments, struct error *error)
{
    static const char *const for_sandbox[] = {"net",  "allow_host", "add_host", "memory",
                                              "cpus", "pids",       "disk",     "timeout"};
    cJSON *sandbox = cJSON_AddObjectToObject(arguments->flags, "sandbox");
    for (size_t i = 0; i < COUNT(for_sandbox); i++) {
        cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(arguments->flags, for_sandbox[i]);
        if (value)
            cJSON_AddItemToObject(sandbox, for_sandbox[i], value);
    }
    AUTO_BUFFER struct buffer text = {0};
    json_append_line(&text, arguments->flags);
    if (!is_utf8(text.data, text.size))
        return fail(error, "an option is not UTF-8 text");
    AUTO_FREE char *program = installed_path("libexec/hutch/hutch-build");
    execv(program, (char *[]){program, text.data, arguments->words.items[0], NULL});
    return fail_errno(error, "cannot run %s", program);
}

const struct command subcommand_build = {
    .name = "build",
    .usage = "[options] -t IMAGE DIR",
    .summary = "Build an image from a Dockerfile",
    .details =
        "Each RUN is a sandbox. A step whose inputs have not changed is taken from the cache.",
    .examples =
        "hutch image build -t app .\n"
        "hutch image build -t app --target test --build-arg VERSION=3.12 -f ci/Dockerfile .\n",
    .flags = flags,
    .min_words = 1,
    .max_words = 1,
    .run = run_build,
};
