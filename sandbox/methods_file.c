/* The protocol's file.* methods. Runs in the supervisor, which opens none of the paths: a worker
 * inside does, and this turns the worker's output, which is hostile, into JSON. */
#include "base/tree.h"
#include "exec/files/files.h"
#include "sandbox/rpc.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SEARCH_SECONDS 600

/* ---- From a worker's output to a result ---- */

struct reader {
    const char *data;
    size_t size;
    struct file_summary summary;
};

struct parsed_entry {
    struct file_entry entry;
    const char *name, *text;
};

static cJSON *fail_garbled(struct error *error)
{
    error_set(error, "failed", 0, "the file worker's answer makes no sense");
    return NULL;
}

static bool reader_start(struct reader *reader, const struct buffer *output)
{
    if (output->size < sizeof(reader->summary))
        return false;
    reader->data = output->data;
    reader->size = output->size - sizeof(reader->summary);
    memcpy(&reader->summary, reader->data + reader->size, sizeof(reader->summary));
    return true;
}

static bool read_entry(struct reader *reader, struct parsed_entry *parsed)
{
    struct file_entry *entry = &parsed->entry;
    if (reader->size < sizeof(*entry))
        return false;
    memcpy(entry, reader->data, sizeof(*entry));
    uint64_t size = sizeof(*entry) + (uint64_t)entry->name_size + entry->text_size;
    if (size > reader->size)
        return false;
    parsed->name = reader->data + sizeof(*entry);
    parsed->text = parsed->name + entry->name_size;
    reader->data += size;
    reader->size -= size;
    return true;
}

static void add_count(cJSON *object, const char *key, uint64_t count)
{
    cJSON_AddNumberToObject(object, key, (double)count);
}

static void describe_file(cJSON *object, const struct parsed_entry *parsed)
{
    const struct file_entry *entry = &parsed->entry;
    char mode[8];
    snprintf(mode, sizeof(mode), "%04o", entry->mode & ALLPERMS);
    cJSON_AddStringToObject(object, "type", file_type_name(entry->mode));
    add_count(object, "size", entry->size);
    cJSON_AddStringToObject(object, "mode", mode);
    add_count(object, "uid", entry->uid);
    add_count(object, "gid", entry->gid);
    cJSON_AddNumberToObject(object, "mtime",
                            (double)entry->mtime_seconds + entry->mtime_nanoseconds / 1e9);
    if (S_ISLNK(entry->mode))
        json_add_bytes(object, "target", parsed->text, entry->text_size);
}

static void describe_match(cJSON *object, const struct parsed_entry *parsed)
{
    add_count(object, "line", parsed->entry.size);
    json_add_bytes(object, "text", parsed->text, parsed->entry.text_size);
}

static cJSON *collect_entries(struct reader *reader, const char *key, size_t most,
                              void (*describe)(cJSON *object, const struct parsed_entry *parsed),
                              struct error *error)
{
    cJSON *result = cJSON_CreateObject();
    cJSON *array = cJSON_AddArrayToObject(result, key);
    struct parsed_entry parsed;
    for (size_t count = 0; count < most && read_entry(reader, &parsed); count++) {
        cJSON *object = cJSON_CreateObject();
        json_add_bytes(object, "path", parsed.name, parsed.entry.name_size);
        describe(object, &parsed);
        cJSON_AddItemToArray(array, object);
    }
    if (reader->size > 0) {
        cJSON_Delete(result);
        return fail_garbled(error);
    }
    cJSON_AddBoolToObject(result, "truncated", reader->summary.truncated != 0);
    add_count(result, "skipped", reader->summary.skipped);
    return result;
}

static bool wants_exact_bytes(const struct request *request)
{
    return strcmp(json_string(request->params, "encoding", ""), "base64") == 0;
}

static bool is_utf8(const char *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        int length = utf8_length(data + at, size - at);
        if (length <= 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

static cJSON *finish_read(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    struct reader reader;
    if (!reader_start(&reader, output) || reader.size > FILE_READ_MOST)
        return fail_garbled(error);
    bool as_text = !wants_exact_bytes(request);
    /* A character that the cut would split is left for the next read. */
    size_t split = utf8_unfinished(reader.data, reader.size);
    if (as_text && reader.summary.truncated && split < reader.size)
        reader.size -= split;

    cJSON *result = cJSON_CreateObject();
    request_add_data(request, result, "content", reader.data, reader.size);
    add_count(result, "size", reader.summary.size);
    add_count(result, "length", reader.size);
    cJSON_AddBoolToObject(result, "truncated", reader.summary.truncated != 0);
    if (as_text && !is_utf8(reader.data, reader.size))
        cJSON_AddTrueToObject(result, "lossy");
    return result;
}

static cJSON *finish_empty(const struct request *request, const struct buffer *output,
                           struct error *error)
{
    (void)request;
    (void)output;
    (void)error;
    return cJSON_CreateObject();
}

static cJSON *finish_write(const struct request *request, const struct buffer *output,
                           struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    add_count(result, "size", reader.summary.size);
    return result;
}

static cJSON *finish_edit(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    add_count(result, "replacements", reader.summary.count);
    add_count(result, "line", reader.summary.line);
    add_count(result, "size", reader.summary.size);
    return result;
}

static cJSON *finish_remove(const struct request *request, const struct buffer *output,
                            struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    add_count(result, "removed", reader.summary.count);
    return result;
}

static cJSON *finish_stat(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    (void)request;
    struct reader reader;
    struct parsed_entry parsed;
    if (!reader_start(&reader, output) || !read_entry(&reader, &parsed))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    describe_file(result, &parsed);
    return result;
}

static cJSON *finish_list(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    return collect_entries(&reader, "entries", FILE_LIST_MOST, describe_file, error);
}

static cJSON *finish_search(const struct request *request, const struct buffer *output,
                            struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = collect_entries(&reader, "matches", FILE_SEARCH_MOST, describe_match, error);
    if (result)
        cJSON_AddBoolToObject(result, "timed_out", reader.summary.timed_out != 0);
    return result;
}

/* ---- From a request to a worker ---- */

/* The params that reach a worker as they are. */
static int add_options(const struct request *request, struct strings *argv, struct error *error)
{
    static const char *const keys[] = {"path",  "offset",  "length",     "depth", "limit",
                                       "all",   "follow",  "recursive",  "name",  "glob",
                                       "fixed", "pattern", "ignore_case"};
    for (size_t i = 0; i < COUNT(keys); i++) {
        const cJSON *value = json_get(request->params, keys[i]);
        const char *text = cJSON_GetStringValue(value);
        if (text && !*text)
            return fail_as(error, "invalid_params", "\"%s\" is empty", keys[i]);
        if (text && strlen(text) >= PATH_MAX)
            return fail_as(error, "too_large", "\"%s\" is over %d bytes", keys[i], PATH_MAX - 1);
        if (text)
            strings_take(argv, xasprintf("%s=%s", keys[i], text));
        else if (cJSON_IsNumber(value))
            strings_take(argv, xasprintf("%s=%.0f", keys[i], cJSON_GetNumberValue(value)));
        else if (cJSON_IsTrue(value))
            strings_take(argv, xasprintf("%s=1", keys[i]));
    }
    return 0;
}

/* `call.argv` holds only what the method adds to the params, and may be NULL. */
static int start(struct request *request, const char *worker, struct worker_call call,
                 struct error *error)
{
    size_t pipes = (call.stdin_fd != NULL) + (call.stdout_fd != NULL);
    if (request->fd_count != pipes)
        return fail_as(error, "invalid_params", "file.%s takes %s", worker,
                       pipes ? "one pipe: pass it with \"fds\": 1" : "no pipe");
    AUTO_STRINGS struct strings argv = {0};
    strings_add(&argv, worker);
    if (add_options(request, &argv, error) < 0)
        return -1;
    if (json_bool(json_get(request_record(request)->json, "options"), "setuid_files", false))
        strings_add(&argv, "setuid_files=1");
    if (call.argv)
        strings_add_all(&argv, call.argv);
    call.argv = &argv;
    return worker_start(request, &call, error);
}

static int check_range(const struct request *request, const char *key, double most,
                       struct error *error)
{
    double value = json_number(request->params, key, 1);
    if (value <= 0 || value > most)
        return fail_as(error, "invalid_params", "\"%s\" must be above 0 and at most %.0f", key,
                       most);
    return 0;
}

static int handle_read(struct request *request, struct error *error)
{
    if (request->fd_count == 0)
        return start(request, "read", (struct worker_call){.finish = finish_read}, error);
    AUTO_STRINGS struct strings more = {0};
    strings_add(&more, "piped=1");
    struct worker_call call = {
        .argv = &more, .finish = finish_empty, .stdout_fd = &request->fds[0]};
    return start(request, "read", call, error);
}

static int add_mode(const struct request *request, struct strings *argv, struct error *error)
{
    const char *mode = json_string(request->params, "mode", NULL);
    if (!mode)
        return 0;
    unsigned long bits = strtoul(mode, NULL, 8);
    if (!*mode || mode[strspn(mode, "01234567")] || bits > ALLPERMS)
        return fail_as(error, "invalid_params", "\"mode\" must be octal, such as \"0755\"");
    strings_take(argv, xasprintf("mode=%lu", bits));
    return 0;
}

static int handle_write(struct request *request, struct error *error)
{
    bool piped = request->fd_count > 0;
    bool has_content = json_get(request->params, "content") != NULL;
    bool has_length = json_get(request->params, "length") != NULL;
    if (has_content == piped || has_length != piped)
        return fail_as(error, "invalid_params",
                       "file.write takes either \"content\", or a pipe (\"fds\": 1) and the "
                       "\"length\" that will come through it");
    AUTO_STRINGS struct strings more = {0};
    AUTO_BUFFER struct buffer content = {0};
    struct worker_call call = {.argv = &more, .finish = finish_write};
    if (add_mode(request, &more, error) < 0)
        return -1;
    if (piped) {
        call.stdin_fd = &request->fds[0];
    } else {
        if (request_get_data(request, "content", &content, error) < 0)
            return -1;
        strings_take(&more, xasprintf("length=%zu", content.size));
        call.input = &content;
    }
    return start(request, "write", call, error);
}

static int handle_edit(struct request *request, struct error *error)
{
    AUTO_BUFFER struct buffer texts = {0};
    AUTO_BUFFER struct buffer new = {0};
    if (request_get_data(request, "old", &texts, error) < 0 ||
        request_get_data(request, "new", &new, error) < 0)
        return -1;
    if (texts.size == 0)
        return fail_as(error, "invalid_params", "\"old\" is empty; to make a file, use file.write");
    AUTO_STRINGS struct strings more = {0};
    strings_take(&more, xasprintf("old_size=%zu", texts.size));
    strings_take(&more, xasprintf("new_size=%zu", new.size));
    strings_take(&more, xasprintf("exact=%d", wants_exact_bytes(request)));
    buffer_append(&texts, new.data, new.size);
    struct worker_call call = {.argv = &more, .input = &texts, .finish = finish_edit};
    return start(request, "edit", call, error);
}

static int handle_list(struct request *request, struct error *error)
{
    if (check_range(request, "limit", FILE_LIST_MOST, error) < 0 ||
        check_range(request, "depth", INT_MAX, error) < 0)
        return -1;
    return start(request, "list", (struct worker_call){.finish = finish_list}, error);
}

static int handle_stat(struct request *request, struct error *error)
{
    return start(request, "stat", (struct worker_call){.finish = finish_stat}, error);
}

static int handle_remove(struct request *request, struct error *error)
{
    return start(request, "remove", (struct worker_call){.finish = finish_remove}, error);
}

static int handle_search(struct request *request, struct error *error)
{
    if (check_range(request, "limit", FILE_SEARCH_MOST, error) < 0 ||
        check_range(request, "timeout", MOST_SEARCH_SECONDS, error) < 0)
        return -1;
    AUTO_STRINGS struct strings more = {0};
    double seconds = json_number(request->params, "timeout", FILE_SEARCH_SECONDS);
    strings_take(&more, xasprintf("milliseconds=%.0f", seconds * 1000));
    return start(request, "search", (struct worker_call){&more, .finish = finish_search}, error);
}

static int handle_pack(struct request *request, struct error *error)
{
    struct worker_call call = {.finish = finish_empty, .stdout_fd = &request->fds[0]};
    return start(request, "pack", call, error);
}

static int handle_unpack(struct request *request, struct error *error)
{
    struct worker_call call = {.finish = finish_empty, .stdin_fd = &request->fds[0]};
    return start(request, "unpack", call, error);
}

/* A method's own params, then those that worker_start reads. */
#define PARAMS(...) \
    ((const struct param[]){__VA_ARGS__, {"user", PARAM_TEXT}, {"shell", PARAM_TEXT}, {0}})

const struct method file_methods[] = {
    {"file.read",
     PARAMS({"path", PARAM_TEXT, true}, {"offset", PARAM_COUNT}, {"length", PARAM_COUNT},
            ENCODING_PARAM),
     handle_read},
    {"file.write",
     PARAMS({"path", PARAM_TEXT, true}, {"content", PARAM_TEXT}, {"offset", PARAM_COUNT},
            {"length", PARAM_COUNT}, {"mode", PARAM_TEXT}, ENCODING_PARAM),
     handle_write},
    {"file.edit",
     PARAMS({"path", PARAM_TEXT, true}, {"old", PARAM_TEXT, true}, {"new", PARAM_TEXT, true},
            {"all", PARAM_BOOL}, ENCODING_PARAM),
     handle_edit},
    {"file.list", PARAMS({"path", PARAM_TEXT}, {"depth", PARAM_COUNT}, {"limit", PARAM_COUNT}),
     handle_list},
    {"file.stat", PARAMS({"path", PARAM_TEXT, true}, {"follow", PARAM_BOOL}), handle_stat},
    {"file.remove", PARAMS({"path", PARAM_TEXT, true}, {"recursive", PARAM_BOOL}), handle_remove},
    {"file.search",
     PARAMS({"pattern", PARAM_TEXT, true}, {"path", PARAM_TEXT}, {"glob", PARAM_TEXT},
            {"fixed", PARAM_BOOL}, {"ignore_case", PARAM_BOOL}, {"limit", PARAM_COUNT},
            {"timeout", PARAM_SECONDS}),
     handle_search},
    {"file.pack", PARAMS({"path", PARAM_TEXT, true}, {"follow", PARAM_BOOL}), handle_pack},
    {"file.unpack", PARAMS({"path", PARAM_TEXT, true}, {"name", PARAM_TEXT, true}), handle_unpack},
    {0},
};
