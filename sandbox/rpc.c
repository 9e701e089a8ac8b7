/* JSON-RPC 2.0: turns a client's lines into requests, and results into lines. Runs in the
 * supervisor. Bad input is answered with an error, and never ends the connection. */
#include "sandbox/supervisor.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/statfs.h>

enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_SERVER_ERROR = -32000,
};

static const struct method *const method_lists[] = {
    shell_methods, attach_methods, exec_methods,   file_methods,
    diff_methods,  port_methods,   branch_methods, sandbox_methods,
};

static cJSON *new_message(void)
{
    cJSON *message = cJSON_CreateObject();
    cJSON_AddStringToObject(message, "jsonrpc", "2.0");
    return message;
}

static void send_answer(struct client *client, const cJSON *id, const char *key, cJSON *value)
{
    AUTO_JSON cJSON *message = new_message();
    cJSON_AddItemToObject(message, "id", id ? cJSON_Duplicate(id, false) : cJSON_CreateNull());
    cJSON_AddItemToObject(message, key, value);
    client_send(client, message);
}

static cJSON *error_object(const struct error *error, int other_code)
{
    static const struct {
        const char *kind;
        int code;
    } codes[] = {{"parse_error", RPC_PARSE_ERROR},
                 {"unknown_method", RPC_METHOD_NOT_FOUND},
                 {"invalid_params", RPC_INVALID_PARAMS}};
    int code = other_code;
    for (size_t i = 0; i < COUNT(codes); i++)
        if (strcmp(error->kind, codes[i].kind) == 0)
            code = codes[i].code;
    cJSON *object = cJSON_CreateObject();
    cJSON_AddNumberToObject(object, "code", code);
    json_add_text(object, "message", error->text);
    cJSON_AddStringToObject(cJSON_AddObjectToObject(object, "data"), "kind", error->kind);
    return object;
}

void rpc_refuse(struct client *client, const struct error *error)
{
    send_answer(client, NULL, "error", error_object(error, RPC_INVALID_REQUEST));
}

/* ---- Requests ---- */

static void answer(struct request *request, const char *key, cJSON *value)
{
    struct client *client = request->client;
    if (client && request->id)
        send_answer(client, request->id, key, value);
    else
        cJSON_Delete(value);

    if (client) {
        struct request **link = &client->requests;
        while (*link != request)
            link = &(*link)->next;
        *link = request->next;
        client->request_count--;
        if (client->input_ended || client->input.size > 0 || !(client->socket.events & EPOLLIN))
            client_wake(client);
    }
    close_pipes(request->fds, request->fd_count);
    cJSON_Delete(request->params);
    cJSON_Delete(request->id);
    free(request);
}

void request_reply(struct request *request, cJSON *result)
{
    answer(request, "result", result);
}

void request_fail(struct request *request, const struct error *error)
{
    answer(request, "error", error_object(error, RPC_SERVER_ERROR));
}

void request_discard(struct request *request)
{
    request_reply(request, NULL);
}

void request_fail_stopped(struct request *request)
{
    struct error error;
    error_set(&error, "stopped", 0, "the sandbox was stopped (%s)",
              request->supervisor->stop_reason);
    request_fail(request, &error);
}

void request_notify(struct request *request, const char *method, cJSON *params, int fd)
{
    AUTO_JSON cJSON *message = new_message();
    cJSON_AddStringToObject(message, "method", method);
    cJSON_AddItemToObject(message, "params", params);
    if (!request->client || !request->id) {
        close_fd(&fd);
        return;
    }
    cJSON_AddItemToObject(params, "id", cJSON_Duplicate(request->id, false));
    if (fd >= 0)
        request->client->fd_to_send = fd;
    client_send(request->client, message);
}

size_t request_backlog(const struct request *request)
{
    return request->client ? request->client->output.size - request->client->sent : 0;
}

bool request_has_client(const struct request *request)
{
    return request->client && !request->client->is_deaf && request->id;
}

const struct store *request_store(const struct request *request)
{
    return request->supervisor->store;
}

const struct record *request_record(const struct request *request)
{
    return &request->supervisor->record;
}

struct request *rpc_find_sibling(const struct request *request, double id)
{
    struct request *other = request->client->requests;
    while (other &&
           !((cJSON_IsNumber(other->id) || cJSON_IsRaw(other->id)) && other->id->valuedouble == id))
        other = other->next;
    return other;
}

void rpc_release_requests(struct client *client, bool stopped)
{
    for (struct request *request; (request = client->requests);) {
        /* All that waits for a process was answered when that was ended. What is still open waits
         * for the end of the sandbox itself. */
        if (stopped) {
            cJSON *result = cJSON_CreateObject();
            cJSON_AddStringToObject(result, "state", "stopped");
            request_reply(request, result);
            continue;
        }
        client->requests = request->next;
        request->client = NULL;
        if (request->on_disconnect)
            request->on_disconnect(request);
    }
}

/* ---- Dispatch ---- */

static const struct method *find_method(const char *name, struct error *error)
{
    for (size_t i = 0; i < COUNT(method_lists); i++)
        for (const struct method *method = method_lists[i]; method->name; method++)
            if (strcmp(method->name, name) == 0)
                return method;

    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 0; i < COUNT(method_lists); i++)
        for (const struct method *method = method_lists[i]; method->name; method++)
            strings_add(&names, method->name);
    error_set(error, "unknown_method", 0, "there is no method '%.100s'", name);
    fail_suggest(error, name, &names);
    return NULL;
}

/* Anything but a pipe would give the sandbox a way to a file or socket of the host. */
static int take_passed_pipes(struct request *request, struct error *error)
{
    struct client *client = request->client;
    AUTO_JSON cJSON *param = cJSON_DetachItemFromObjectCaseSensitive(request->params, "fds");
    if (!param || cJSON_IsNull(param))
        return 0;
    double count = cJSON_IsNumber(param) ? param->valuedouble : -1;
    if (count < 0 || count > (double)client->fd_count || count != (double)(size_t)count)
        return fail_as(error, "invalid_params",
                       "'fds' must be the number of descriptors that were "
                       "passed with the request; %zu arrived",
                       client->fd_count);
    while (request->fd_count < (size_t)count)
        request->fds[request->fd_count++] = client_take_fd(client);

    for (size_t i = 0; i < request->fd_count; i++) {
        struct statfs filesystem;
        if (fstatfs(request->fds[i], &filesystem) < 0 || filesystem.f_type != PIPEFS_MAGIC)
            return fail_as(error, "invalid_params",
                           "only pipes can be passed; make one with "
                           "pipe(2), and copy through it");
    }
    return 0;
}

static int dispatch(struct request *request, const char *name, bool has_nul, struct error *error)
{
    const struct supervisor *supervisor = request->supervisor;
    if (!cJSON_IsObject(request->params))
        return fail_as(error, "invalid_params", "'params' must be an object");
    const struct method *method =
        take_passed_pipes(request, error) < 0 ? NULL : find_method(name, error);
    if (!method)
        return -1;
    if (has_nul)
        return fail_as(error, "invalid_params",
                       "a string holds a NUL character; send such data "
                       "with \"encoding\":\"base64\"");
    if (params_check(method->params, request->params, error) < 0)
        return -1;
    /* A restart that failed has left nothing to report on. */
    if (supervisor->stop_reason && (!method->while_paused || !supervisor->resources))
        return fail_as(error, "stopped", "the sandbox is stopping");
    if (supervisor->channel.paused && !method->while_paused)
        return fail_as(error, "paused", "the sandbox is paused; wake it with: hutch resume %s",
                       supervisor->record.name);
    return method->handle(request, error);
}

/* cJSON holds numbers as doubles, which would round an id such as a time in nanoseconds. */
static void keep_long_id(cJSON *message, const char *line, size_t size)
{
    static const char key[] = "\"id\"";
    double id = json_number(message, "id", 0);
    if (id > -1e15 && id < 1e15)
        return;
    for (const char *at = line; (at = memmem(at, size - (size_t)(at - line), key, strlen(key)));) {
        at += strlen(key);
        const char *number = at + strspn(at, ": \t");
        size_t digits = (*number == '-') + strspn(number + (*number == '-'), "0123456789");
        AUTO_FREE char *text = xstrndup(number, digits);
        if (strtod(text, NULL) == id && text[*text == '-'] != '0') {
            cJSON *exact = cJSON_CreateRaw(text);
            cJSON_SetNumberValue(exact, id);
            cJSON_ReplaceItemInObjectCaseSensitive(message, "id", exact);
            return;
        }
    }
}

void rpc_handle_line(struct client *client, const char *line, size_t size)
{
    if (strspn(line, " \t\r") >= size)
        return;
    struct error error;
    bool has_nul = false;
    AUTO_JSON cJSON *message = json_parse(line, size, &has_nul, &error);
    if (!message) {
        rpc_refuse(client, &error);
        return;
    }
    const cJSON *id = json_get(message, "id");
    const char *name = json_string(message, "method", NULL);
    bool id_is_valid = !id || cJSON_IsNumber(id) || cJSON_IsString(id) || cJSON_IsNull(id);
    if (!name || !id_is_valid || strcmp(json_string(message, "jsonrpc", ""), "2.0") != 0) {
        error_set(&error, "invalid_request", 0,
                  "a request is one object a line, like "
                  "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"inspect\"}");
        send_answer(client, id_is_valid ? id : NULL, "error",
                    error_object(&error, RPC_INVALID_REQUEST));
        return;
    }

    keep_long_id(message, line, size);
    struct request *request = xcalloc(1, sizeof(*request));
    *request =
        (struct request){.supervisor = client->supervisor,
                         .params = cJSON_DetachItemFromObjectCaseSensitive(message, "params"),
                         .client = client,
                         .id = cJSON_DetachItemFromObjectCaseSensitive(message, "id"),
                         .next = client->requests};
    client->requests = request;
    client->request_count++;
    if (!request->params || cJSON_IsNull(request->params)) {
        cJSON_Delete(request->params);
        request->params = cJSON_CreateObject();
    }
    if (dispatch(request, name, has_nul, &error) < 0)
        request_fail(request, &error);
}
