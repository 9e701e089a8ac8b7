/* hutch logs: prints a sandbox's events. Their text is the sandbox's, and is made harmless. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

static void print_line(const cJSON *event, const char *label, const char *text, size_t size)
{
    time_t when = (time_t)json_number(event, "time", 0);
    struct tm parts;
    char stamp[32];
    strftime(stamp, sizeof(stamp), "%F %T", localtime_r(&when, &parts));
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "%s %-7s ", stamp, label);
    if (json_get(event, "id"))
        buffer_printf(&line, "#%.0f ", json_number(event, "id", 0));
    const char *end = text + size;
    for (const char *nul; (nul = memmem(text, (size_t)(end - text), JSON_NUL, strlen(JSON_NUL)));
         text = nul + strlen(JSON_NUL)) {
        append_printable(&line, text, (size_t)(nul - text));
        append_printable(&line, "", 1);
    }
    append_printable(&line, text, (size_t)(end - text));
    puts(line.data);
}

static void print_lines(const cJSON *event, const char *label, const char *text)
{
    do {
        size_t size = strcspn(text, "\n");
        print_line(event, label, text, size);
        text += size + (text[size] == '\n');
    } while (*text);
}

static void print_event(const cJSON *event)
{
    const char *name = json_string(event, "event", "");
    AUTO_BUFFER struct buffer text = {0};
    if (json_get(event, "shell"))
        buffer_printf(&text, "[%s] ", json_string(event, "shell", ""));
    if (json_get(event, "limit"))
        buffer_printf(&text, "%s: ", json_string(event, "limit", ""));
    if (json_get(event, "exit_code"))
        buffer_printf(&text, "status %.0f", json_number(event, "exit_code", 0));
    static const char *const texts[] = {"command", "detail", "reason", "stdout", "stderr"};
    for (size_t i = 0; i < COUNT(texts); i++)
        buffer_append_text(&text, json_string(event, texts[i], ""));
    static const struct {
        const char *key, *words;
    } remarks[] = {{"timed_out", " (timed out)"},
                   {"oom", " (out of memory)"},
                   {"truncated", " (cut short)"},
                   {"dropped_bytes", "(some output was dropped)"}};
    for (size_t i = 0; i < COUNT(remarks); i++)
        if (json_get(event, remarks[i].key))
            buffer_append_text(&text, remarks[i].words);
    if (strcmp(name, "output") == 0)
        name = json_get(event, "stderr") ? "stderr" : "stdout";
    print_lines(event, name, buffer_text(&text));
}

static void show(const cJSON *event, bool as_json)
{
    AUTO_BUFFER struct buffer line = {0};
    if (as_json) {
        json_append_line(&line, event);
        fputs(line.data, stdout);
    } else {
        print_event(event);
    }
    fflush(stdout);
}

static void on_notification(struct connection *connection, const char *method, const cJSON *params)
{
    (void)method;
    show(json_get(params, "event"), *(const bool *)connection->owner);
}

static int show_stored(const struct record *record, uint64_t tail, bool as_json,
                       struct error *error)
{
    AUTO_STRINGS struct strings lines = {0};
    if (events_read(record->folder, tail, &lines, error) < 0)
        return -1;
    for (size_t i = 0; i < lines.count; i++) {
        AUTO_JSON cJSON *event =
            json_parse(lines.items[i], strlen(lines.items[i]), &(bool){false}, error);
        show(event, as_json);
    }
    return 0;
}

static int run_logs(const struct arguments *arguments, struct error *error)
{
    bool as_json = json_bool(arguments->flags, "json", false);
    const char *tail_text = json_string(arguments->flags, "tail", NULL);
    uint64_t tail = UINT32_MAX;
    if (tail_text && (!parse_unsigned(tail_text, &tail) || tail > UINT32_MAX))
        return fail(error, "--tail takes a number of events, not '%s'", tail_text);
    AUTO_TARGET struct target target = {0};
    if (target_open(&target, arguments->words.items[0], error) < 0 ||
        target_try_connect(&target, error) < 0)
        return -1;
    if (!target.is_connected)
        return show_stored(&target.record, tail, as_json, error);

    cJSON *params = cJSON_CreateObject();
    cJSON_AddTrueToObject(params, "stream");
    cJSON_AddBoolToObject(params, "follow", json_bool(arguments->flags, "follow", false));
    cJSON_AddNumberToObject(params, "tail", (double)tail);
    target.connection.on_notification = on_notification;
    target.connection.owner = &as_json;
    AUTO_JSON cJSON *result = connection_call(&target.connection, "logs", params, error);
    return result ? 0 : -1;
}

static const struct flag flags[] = {
    {"follow", 'f', FLAG_SWITCH, NULL, "print new events until the sandbox stops"},
    {"tail", 'n', FLAG_VALUE, "COUNT", "start with only the last COUNT events"},
    {"json", 0, FLAG_SWITCH, NULL, "print one JSON object a line"},
    {0},
};

const struct command command_logs = {
    .name = "logs",
    .usage = "[options] NAME",
    .summary = "Print a sandbox's events: commands, exits, limit hits and background output",
    .examples = "hutch logs box\n"
                "hutch logs -f --json box\n",
    .flags = flags,
    .min_words = 1,
    .max_words = 1,
    .run = run_logs,
};
