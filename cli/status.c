/* hutch ls, inspect and stats: report on sandboxes. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

static const struct flag json_flag[] = {JSON_FLAG, {0}};

static void add_cells(struct strings *cells, const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        strings_add(cells, texts[i]);
}

/* Every sandbox, as record_describe gives it. */
static cJSON *describe_all(struct error *error)
{
    struct store store;
    AUTO_STRINGS struct strings names = {0};
    if (open_store(&store, error) < 0)
        return NULL;
    cJSON *list = records_list(&store, &names, error) < 0 ? NULL : cJSON_CreateArray();
    for (size_t i = 0; i < names.count; i++) {
        struct record record;
        if (record_open(&store, names.items[i], &record, error) == 0) {
            cJSON_AddItemToArray(list, record_describe(&record));
            record_close(&record);
        } else if (strcmp(error->kind, "not_found") != 0) {
            error_report(error);
        }
    }
    store_close(&store);
    return list;
}

static int run_ls(const struct arguments *arguments, struct error *error)
{
    static const char *const headings[] = {"NAME", "STATE", "IMAGE", "POLICY", "AGE", "COMMAND"};
    AUTO_JSON cJSON *list = describe_all(error);
    if (!list)
        return -1;
    if (json_bool(arguments->flags, "json", false)) {
        json_print(list);
        return 0;
    }
    bool quiet = json_bool(arguments->flags, "quiet", false);
    AUTO_STRINGS struct strings cells = {0};
    add_cells(&cells, headings, quiet ? 0 : COUNT(headings));
    const cJSON *item;
    cJSON_ArrayForEach (item, list) {
        AUTO_STRINGS struct strings argv = {0};
        AUTO_BUFFER struct buffer command = {0};
        json_strings(item, "command", &argv);
        append_command_line(&command, &argv);
        buffer_truncate(&command, 60);
        buffer_truncate(&command, command.size - utf8_unfinished(command.data, command.size));
        struct short_text age = format_age(epoch_seconds() - json_number(item, "created", 0));
        const char *const row[] = {json_string(item, "name", ""),
                                   json_string(item, "state", ""),
                                   json_string(item, "image", ""),
                                   json_string(item, "policy", ""),
                                   age.text,
                                   buffer_text(&command)};
        add_cells(&cells, row, quiet ? 1 : COUNT(row));
    }
    print_table(&cells, quiet ? 1 : COUNT(headings));
    return 0;
}

int print_inspection(const char *name, struct error *error)
{
    AUTO_TARGET struct target target = {0};
    if (target_open(&target, name, error) < 0 || target_try_connect(&target, error) < 0)
        return -1;
    AUTO_JSON cJSON *json =
        target.is_connected ? connection_call(&target.connection, "inspect", NULL, error) : NULL;
    /* One that ends while it is asked is described like any that has stopped. */
    if (!json && strcmp(error->kind, "stopped") != 0)
        return -1;
    if (!json) {
        json = record_describe(&target.record);
        cJSON_AddNullToObject(json, "socket");
        cJSON_AddNullToObject(json, "supervisor_pid");
        cJSON_AddObjectToObject(json, "enforced");
        cJSON_AddItemToObject(json, "ports", record_ports(&target.record));
        cJSON_AddItemToObject(json, "options",
                              cJSON_Duplicate(json_get(target.record.json, "options"), true));
    }
    json_print(json);
    return 0;
}

static int run_inspect(const struct arguments *arguments, struct error *error)
{
    return print_inspection(arguments->words.items[0], error);
}

static cJSON *fetch_stats(const struct store *store, const char *name, struct error *error)
{
    __attribute__((cleanup(record_close))) struct record record = {0};
    struct connection connection;
    if (record_open(store, name, &record, error) < 0 ||
        connection_open(&record, &connection, error) < 0)
        return NULL;
    cJSON *stats = connection_call(&connection, "stats", NULL, error);
    connection_close(&connection);
    cJSON_AddStringToObject(stats, "name", name);
    return stats;
}

static void add_bytes(struct strings *cells, const cJSON *network, const char *key)
{
    strings_add(cells, network ? format_size((uint64_t)json_number(network, key, 0)).text : "-");
}

static void print_stats(const cJSON *list)
{
    static const char *const headings[] = {"NAME", "MEMORY",    "PEAK",   "LIMIT",  "CPU TIME",
                                           "PIDS", "OOM KILLS", "NET IN", "NET OUT"};
    AUTO_STRINGS struct strings cells = {0};
    add_cells(&cells, headings, COUNT(headings));
    const cJSON *stats;
    cJSON_ArrayForEach (stats, list) {
        uint64_t limit = (uint64_t)json_number(json_get(stats, "limits"), "memory", 0);
        strings_add(&cells, json_string(stats, "name", ""));
        strings_add(&cells, format_size((uint64_t)json_number(stats, "memory", 0)).text);
        strings_add(&cells, format_size((uint64_t)json_number(stats, "memory_peak", 0)).text);
        strings_add(&cells, limit ? format_size(limit).text : "none");
        strings_take(&cells, xasprintf("%.2f s", json_number(stats, "cpu_seconds", 0)));
        strings_take(&cells, xasprintf("%.0f", json_number(stats, "pids", 0)));
        strings_take(&cells, xasprintf("%.0f", json_number(stats, "oom_kills", 0)));
        add_bytes(&cells, json_get(stats, "network"), "bytes_in");
        add_bytes(&cells, json_get(stats, "network"), "bytes_out");
    }
    print_table(&cells, COUNT(headings));
}

static int run_stats(const struct arguments *arguments, struct error *error)
{
    bool wants_all = arguments->words.count == 0;
    struct store store;
    if (open_store(&store, error) < 0)
        return -1;
    AUTO_STRINGS struct strings names = {0};
    strings_add_all(&names, &arguments->words);
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    int result = wants_all ? records_list(&store, &names, error) : 0;
    for (size_t i = 0; result == 0 && i < names.count; i++) {
        cJSON *stats = fetch_stats(&store, names.items[i], error);
        if (stats)
            cJSON_AddItemToArray(list, stats);
        else if (!wants_all ||
                 (strcmp(error->kind, "stopped") != 0 && strcmp(error->kind, "not_found") != 0))
            result = -1;
    }
    store_close(&store);
    if (result == 0 && json_bool(arguments->flags, "json", false))
        json_print(wants_all ? list : list->child);
    else if (result == 0)
        print_stats(list);
    return result;
}

static const struct flag ls_flags[] = {
    {"quiet", 'q', FLAG_SWITCH, NULL, "print only the names"}, JSON_FLAG, {0}};

const struct command command_ls = {
    .name = "ls",
    .usage = "[options]",
    .summary = "List sandboxes",
    .examples = "hutch ls\n"
                "hutch ls -q | xargs -r hutch rm -f\n",
    .flags = ls_flags,
    .run = run_ls,
};

const struct command command_inspect = {
    .name = "inspect",
    .usage = "[options] NAME",
    .summary = "Print a sandbox's state, socket and protections, as JSON",
    .examples = "hutch inspect box\n"
                "hutch inspect box | jq -r .socket\n",
    .flags = json_flag,
    .min_words = 1,
    .max_words = 1,
    .run = run_inspect,
};

const struct command command_stats = {
    .name = "stats",
    .usage = "[options] [NAME]",
    .summary = "Show the memory, CPU time and traffic of one sandbox, or of all that run",
    .examples = "hutch stats\n"
                "hutch stats box --json\n",
    .flags = json_flag,
    .max_words = 1,
    .run = run_stats,
};
