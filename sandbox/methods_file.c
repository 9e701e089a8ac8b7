/* The protocol's file.* methods. Runs in the supervisor, which opens none of the paths: it checks
 * the params and starts a worker inside. */
#include "exec/files/files.h"
#include "sandbox/file_results.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MOST_SEARCH_SECONDS 600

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
    size_t pipes = call.stdin_fd == request->fds || call.stdout_fd == request->fds;
    if (request->fd_count != pipes)
        return fail_as(error, "invalid_params", "file.%s takes %s", worker,
                       pipes ? "one pipe: pass it with \"fds\": 1" : "no pipe");
    const char *path = json_string(request->params, "path", "");
    if (strcmp(path, "~") == 0 || starts_with(path, "~/"))
        return fail_as(error, "invalid_params",
                       "\"~\" is not expanded in a path; name the home folder, as in /root%.300s, "
                       "or write ./%.300s if \"~\" is really its name",
                       path + 1, path);
    AUTO_STRINGS struct strings argv = {0};
    strings_add(&argv, worker);
    if (add_options(request, &argv, error) < 0)
        return -1;
    if (json_bool(json_get(request_record(request)->json, "options"), "setuid_files", false))
        strings_add(&argv, "setuid_files=1");
    if (pipes)
        strings_add(&argv, "piped=1");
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
    struct worker_call call = {.finish = file_result_read};
    if (request->fd_count > 0)
        call = (struct worker_call){.finish = file_result_empty, .stdout_fd = request->fds};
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
    struct worker_call call = {.argv = &more, .finish = file_result_write};
    if (add_mode(request, &more, error) < 0)
        return -1;
    if (piped) {
        call.stdin_fd = request->fds;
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
    strings_take(&more, xasprintf("exact=%d", request_wants_base64(request)));
    buffer_append(&texts, new.data, new.size);
    struct worker_call call = {.argv = &more, .input = &texts, .finish = file_result_edit};
    return start(request, "edit", call, error);
}

static int handle_list(struct request *request, struct error *error)
{
    if (check_range(request, "limit", FILE_LIST_MOST, error) < 0 ||
        check_range(request, "depth", INT_MAX, error) < 0)
        return -1;
    return start(request, "list", (struct worker_call){.finish = file_result_list}, error);
}

static int handle_stat(struct request *request, struct error *error)
{
    return start(request, "stat", (struct worker_call){.finish = file_result_stat}, error);
}

static int handle_remove(struct request *request, struct error *error)
{
    return start(request, "remove", (struct worker_call){.finish = file_result_remove}, error);
}

static int handle_search(struct request *request, struct error *error)
{
    if (check_range(request, "limit", FILE_SEARCH_MOST, error) < 0 ||
        check_range(request, "timeout", MOST_SEARCH_SECONDS, error) < 0)
        return -1;
    AUTO_STRINGS struct strings more = {0};
    double seconds = json_number(request->params, "timeout", FILE_SEARCH_SECONDS);
    strings_take(&more, xasprintf("milliseconds=%.0f", seconds * 1000));
    return start(request, "search", (struct worker_call){&more, .finish = file_result_search},
                 error);
}

static int handle_pack(struct request *request, struct error *error)
{
    struct worker_call call = {.finish = file_result_empty, .stdout_fd = request->fds};
    return start(request, "pack", call, error);
}

static int handle_unpack(struct request *request, struct error *error)
{
    struct worker_call call = {.finish = file_result_empty, .stdin_fd = request->fds};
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
