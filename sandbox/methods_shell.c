/* The protocol's shell.* methods for programs. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <stdlib.h>
#include <string.h>

static int handle_run(struct request *request, struct error *error)
{
    const cJSON *params = request->params;
    struct shell_command command = {
        .text = json_string(params, "command", ""),
        .null_stdin = strcmp(json_string(params, "stdin", ""), "null") == 0,
        .echo = json_bool(params, "echo", true),
    };
    AUTO_FREE struct waiter *waiter = waiter_new(request, error);
    struct session *session = waiter ? session_of(request, true, error) : NULL;
    if (!session || session_run(session, &command, error) < 0)
        return -1;
    session_wait(session, waiter);
    waiter = NULL;
    return 0;
}

/* Does `act` to the shell, and then waits on it. */
static int act_and_wait(struct request *request,
                        int (*act)(struct session *, const struct request *, struct error *),
                        struct error *error)
{
    AUTO_FREE struct waiter *waiter = waiter_new(request, error);
    struct session *session = waiter ? session_of(request, false, error) : NULL;
    if (!session || (act && act(session, request, error) < 0))
        return -1;
    session_wait(session, waiter);
    waiter = NULL;
    return 0;
}

static int send_input(struct session *session, const struct request *request, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    if (request_get_data(request, "text", &text, error) < 0)
        return -1;
    if (session->shell.busy)
        return shell_input(&session->shell, text.data, text.size,
                           json_bool(request->params, "literal", false), error);
    /* The command ended before its input came; the reply says how. */
    if (session->unreported)
        return 0;
    return fail_as(error, "idle",
                   "no command is running in the shell '%s'; start one with shell.run",
                   session->name);
}

static int interrupt(struct session *session, const struct request *request, struct error *error)
{
    (void)request;
    (void)error;
    shell_interrupt(&session->shell);
    return 0;
}

static int handle_input(struct request *request, struct error *error)
{
    return act_and_wait(request, send_input, error);
}

static int handle_interrupt(struct request *request, struct error *error)
{
    return act_and_wait(request, interrupt, error);
}

static int handle_wait(struct request *request, struct error *error)
{
    return act_and_wait(request, NULL, error);
}

static int handle_resize(struct request *request, struct error *error)
{
    struct session *session = session_of(request, true, error);
    if (!session)
        return -1;
    shell_resize(&session->shell, request_terminal_size(request));
    request_reply(request, cJSON_CreateObject());
    return 0;
}

static int handle_list(struct request *request, struct error *error)
{
    (void)error;
    cJSON *result = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(result, "shells");
    const struct session *session;
    TAILQ_FOREACH (session, &request->supervisor->sessions, link) {
        cJSON *item = cJSON_CreateObject();
        cJSON_AddStringToObject(item, "name", session->name);
        cJSON_AddStringToObject(item, "state", session->shell.busy ? "running" : "idle");
        json_add_text(item, "cwd", session->shell.directory);
        cJSON_AddItemToArray(list, item);
    }
    request_reply(request, result);
    return 0;
}

static int handle_close(struct request *request, struct error *error)
{
    struct session *session = session_of(request, false, error);
    if (!session)
        return -1;
    session_close(session);
    request_reply(request, cJSON_CreateObject());
    return 0;
}

static int handle_kill(struct request *request, struct error *error)
{
    if (!session_kill_for(rpc_find_sibling(request, json_number(request->params, "request", 0))))
        return fail_as(error, "not_found", "no request with that id waits on this connection");
    request_reply(request, cJSON_CreateObject());
    return 0;
}

#define WAIT_PARAMS                                                                   \
    SHELL_PARAM, {"timeout", PARAM_SECONDS}, {"idle_timeout", PARAM_SECONDS},         \
        {"on_timeout", PARAM_CHOICE, false, "keep kill"}, {"until_done", PARAM_BOOL}, \
        STREAM_PARAMS

static const struct param run_params[] = {
    {"command", PARAM_TEXT, true},
    {"stdin", PARAM_CHOICE, false, "terminal null"},
    {"echo", PARAM_BOOL},
    WAIT_PARAMS,
    {0},
};
static const struct param input_params[] = {
    {"text", PARAM_TEXT, true}, {"literal", PARAM_BOOL}, WAIT_PARAMS, {0}};
static const struct param wait_params[] = {WAIT_PARAMS, {0}};
static const struct param resize_params[] = {
    SHELL_PARAM,
    {"rows", PARAM_COUNT, true},
    {"columns", PARAM_COUNT, true},
    {0},
};
static const struct param kill_params[] = {{"request", PARAM_COUNT, true}, {0}};
static const struct param close_params[] = {SHELL_PARAM, {0}};

const struct method shell_methods[] = {
    {"shell.run", run_params, handle_run},
    {"shell.input", input_params, handle_input},
    {"shell.wait", wait_params, handle_wait, true},
    {"shell.interrupt", wait_params, handle_interrupt},
    {"shell.kill", kill_params, handle_kill, true},
    {"shell.resize", resize_params, handle_resize, true},
    {"shell.list", NULL, handle_list, true},
    {"shell.close", close_params, handle_close},
    {0},
};
