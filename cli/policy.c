/* hutch policy: shows and checks policies. Runs as the caller, and starts no sandbox. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define EXIT_INVALID 1

static cJSON *resolve_policy(const char *name, struct error *error)
{
    AUTO_JSON cJSON *flags = cJSON_CreateObject();
    cJSON_AddStringToObject(flags, "policy", name);
    return options_resolve(flags, error);
}

static void add_row(struct strings *cells, const char *key, const char *value)
{
    strings_add(cells, key);
    strings_add(cells, value);
}

static void add_rows(struct strings *cells, const cJSON *member)
{
    const char *key = member->string;
    if (cJSON_IsString(member)) {
        add_row(cells, key, member->valuestring);
    } else if (cJSON_IsBool(member)) {
        add_row(cells, key, cJSON_IsTrue(member) ? "true" : "false");
    } else if (cJSON_IsObject(member)) {
        AUTO_FREE char *summary = xasprintf("a Docker profile (rules: %d; otherwise %s)",
                                            cJSON_GetArraySize(json_get(member, "syscalls")),
                                            json_string(member, "defaultAction", ""));
        add_row(cells, key, summary);
    } else if (!member->child) {
        add_row(cells, key, "none");
    } else {
        for (const cJSON *item = member->child; item; item = item->next)
            add_row(cells, item == member->child ? key : "", item->valuestring);
    }
}

static int run_show(const struct arguments *arguments, struct error *error)
{
    const char *name = arguments->words.count > 0 ? arguments->words.items[0] : "default";
    AUTO_JSON cJSON *options = resolve_policy(name, error);
    if (!options)
        return -1;
    /* What is left is itself a policy, which needs no other file. */
    AUTO_JSON cJSON *source = cJSON_DetachItemFromObjectCaseSensitive(options, "policy");
    if (json_bool(arguments->flags, "json", false)) {
        json_print(options);
        return 0;
    }
    AUTO_STRINGS struct strings cells = {0};
    add_rows(&cells, source);
    for (const cJSON *member = options->child; member; member = member->next)
        add_rows(&cells, member);
    if (!json_get(options, "net"))
        add_row(&cells, "net", "none");
    if (!json_get(options, "seccomp"))
        add_row(&cells, "seccomp", "hutch's allow-list");
    print_table(&cells, 2);
    return 0;
}

/* Does all that a start does with a policy before it touches the store. */
static int check_policy(const char *name, struct error *error)
{
    AUTO_JSON cJSON *options = resolve_policy(name, error);
    if (!options)
        return -1;
    AUTO_FREE struct lockdown *lockdown = xcalloc(1, sizeof(*lockdown));
    struct spec spec = {0};
    int result = spec_parse(options, &spec, error);
    if (result == 0)
        result = lockdown_prepare(&spec.lockdown, &(struct lockdown_needs){0}, lockdown, error);
    spec_free(&spec);
    if (result < 0)
        error_prepend(error, "%s: ", name);
    return result;
}

static int run_check(const struct arguments *arguments, struct error *error)
{
    bool as_json = json_bool(arguments->flags, "json", false);
    AUTO_JSON cJSON *reports = cJSON_CreateArray();
    int status = 0;
    for (size_t i = 0; i < arguments->words.count; i++) {
        const char *name = arguments->words.items[i];
        bool valid = check_policy(name, error) == 0;
        cJSON *report = cJSON_CreateObject();
        json_add_text(report, "policy", name);
        cJSON_AddBoolToObject(report, "valid", valid);
        json_add_text(report, "error", valid ? NULL : error->text);
        cJSON_AddItemToArray(reports, report);
        if (!valid)
            status = EXIT_INVALID;
        if (as_json)
            continue;
        AUTO_BUFFER struct buffer shown = {0};
        append_printable(&shown, name, strlen(name));
        if (valid)
            printf("%s: ok\n", buffer_text(&shown));
        else
            error_report(error);
    }
    if (as_json)
        json_print(reports);
    return status;
}

static const struct flag flags[] = {JSON_FLAG, {0}};

static const struct command command_show = {
    .name = "show",
    .usage = "[options] [NAME|FILE]",
    .summary = "print a policy, with all that it inherits",
    .details = "With --json, the output is itself a policy that needs no other file.",
    .examples = "hutch policy show ci\n"
                "hutch policy show --json ./agent.json\n",
    .flags = flags,
    .max_words = 1,
    .run = run_show,
};

static const struct command command_check = {
    .name = "check",
    .usage = "[options] FILE...",
    .summary = "check policies and compile their seccomp profiles",
    .details = "Exits with 1 if any of them has a fault.",
    .examples = "hutch policy check ./agent.json\n"
                "hutch policy check --json policies/*.json\n",
    .flags = flags,
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_check,
};

static const struct command *const subcommands[] = {&command_show, &command_check, NULL};

const struct command command_policy = {
    .name = "policy",
    .usage = "COMMAND",
    .summary = "show and check policies",
    .examples = "hutch policy show ci\n"
                "hutch policy check ./agent.json\n",
    .subcommands = subcommands,
};
