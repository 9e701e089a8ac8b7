/* hutch exec: one process in a running sandbox, on the caller's streams. */
#include "cli/console.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct execution {
    struct target target;
    struct relay relay;
    struct error failure; /* of the relay */
};

static void on_signal(void *owner, int signal)
{
    struct execution *execution = owner;
    struct connection *connection = &execution->target.connection;
    if (signal == SIGWINCH) {
        relay_resize(&execution->relay);
        return;
    }
    cJSON *params = cJSON_CreateObject();
    cJSON_AddNumberToObject(params, "request", connection->last_id);
    cJSON_AddNumberToObject(params, "signal", signal);
    connection_notify(connection, "exec.signal", params, &(struct error){0});
}

static void on_notification(struct connection *connection, const char *method, const cJSON *params)
{
    (void)params;
    struct execution *execution = connection->owner;
    if (strcmp(method, "terminal") == 0 && connection->fd_count > 0)
        relay_start_apart(&execution->relay, connection->fds[--connection->fd_count],
                          &execution->failure);
}

static void add_env(const struct arguments *arguments, bool has_terminal, cJSON *params)
{
    cJSON *env = cJSON_AddObjectToObject(params, "env");
    if (has_terminal)
        json_add_text(env, "TERM", console_term());
    AUTO_STRINGS struct strings given = {0};
    json_strings(arguments->flags, "env", &given);
    for (size_t i = 0; i < given.count; i++) {
        char *name = given.items[i];
        char *equals = strchr(name, '=');
        const char *value = equals ? equals + 1 : getenv(name);
        if (equals)
            *equals = '\0';
        if (value)
            cJSON_AddStringToObject(env, name, value);
    }
}

static cJSON *make_params(const struct arguments *arguments, bool has_terminal, struct error *error)
{
    static const struct {
        const char *flag, *param;
    } passed_on[] = {{"workdir", "cwd"}, {"user", "user"}, {"shell", "shell"}};
    cJSON *params = cJSON_CreateObject();
    cJSON *argv = cJSON_AddArrayToObject(params, "argv");
    for (size_t i = 1; i < arguments->words.count; i++)
        cJSON_AddItemToArray(argv, cJSON_CreateString(arguments->words.items[i]));
    for (size_t i = 0; i < COUNT(passed_on); i++)
        if (json_get(arguments->flags, passed_on[i].flag))
            cJSON_AddStringToObject(params, passed_on[i].param,
                                    json_string(arguments->flags, passed_on[i].flag, ""));
    add_env(arguments, has_terminal, params);
    if (has_terminal) {
        cJSON_AddTrueToObject(params, "tty");
        console_add_size(params);
    }
    if (add_timeout(arguments, params, error) < 0)
        json_free(&params);
    return params;
}

static int report(const cJSON *result)
{
    /* With the streams passed as pipes, only hutch's own words come in the reply. */
    const char *complaint = json_string(result, "stderr", "");
    AUTO_FREE char *line = xstrndup(complaint, strcspn(complaint, "\n"));
    if (starts_with(line, "hutch: "))
        notice("%s", line + strlen("hutch: "));
    return report_ending(result);
}

static cJSON *run_in_foreground(struct execution *execution, const struct arguments *arguments,
                                struct error *error)
{
    static const char *const streams[] = {"stdin", "stdout", "stderr"};
    struct connection *connection = &execution->target.connection;
    struct relay *relay = &execution->relay;
    if (relay_open(relay, error) < 0 || console_take_signals(on_signal, execution, error) < 0)
        return NULL;
    cJSON *params = make_params(arguments, relay->has_terminal, error);
    if (!params)
        return NULL;
    cJSON *names = cJSON_AddArrayToObject(params, "pipes");
    int pipes[3];
    size_t count = 0;
    for (size_t i = 0; i < COUNT(streams); i++) {
        if (relay->inside[i] >= 0) {
            pipes[count++] = relay->inside[i];
            cJSON_AddItemToArray(names, cJSON_CreateString(streams[i]));
        }
    }
    connection->on_notification = on_notification;
    connection->owner = execution;
    if (connection_send(connection, "exec", params, pipes, count, error) < 0 ||
        (!relay->has_terminal && relay_start_apart(relay, -1, error) < 0))
        return NULL;
    return await_reply(connection, error);
}

static int run_exec(const struct arguments *arguments, struct error *error)
{
    struct execution execution = {0};
    AUTO_JSON cJSON *result = NULL;
    if (target_connect(&execution.target, arguments->words.items[0], error) < 0) {
        target_close(&execution.target);
        return -1;
    }
    if (json_bool(arguments->flags, "detach", false)) {
        cJSON *params = make_params(arguments, false, error);
        cJSON_AddTrueToObject(params, "background");
        result =
            params ? connection_call(&execution.target.connection, "exec", params, error) : NULL;
    } else {
        result = run_in_foreground(&execution, arguments, error);
        relay_finish(&execution.relay, &execution.failure);
    }
    target_close(&execution.target);
    if (result && execution.failure.text[0]) {
        *error = execution.failure;
        return -1;
    }
    return result ? report(result) : -1;
}

static const struct flag flags[] = {
    {"env", 'e', FLAG_LIST, "NAME[=VALUE]", "set a variable, or pass on the caller's"},
    {"workdir", 'w', FLAG_VALUE, "DIR", "the working directory"},
    {"user", 'u', FLAG_VALUE, "USER[:GROUP]", "run as this user"},
    {"shell", 0, FLAG_VALUE, "NAME", "borrow a stateful shell's directory and exported variables"},
    {"timeout", 0, FLAG_VALUE, "TIME", "kill it, and all it started, after this long"},
    {"detach", 'd', FLAG_SWITCH, NULL, "run it in the background, with its output in `hutch logs`"},
    HABIT_FLAGS,
    {0},
};

const struct command command_exec = {
    .name = "exec",
    .usage = "[options] NAME -- COMMAND...",
    .summary = "Run one process in a sandbox, with its own streams and status",
    .examples = "hutch exec box -- ls -l /tmp\n"
                "hutch exec box -- tar -C /etc -c . > etc.tar\n"
                "hutch exec -u nobody -e LEVEL=2 --timeout 30 box -- ./test.sh\n",
    .flags = flags,
    .min_words = 2,
    .max_words = ANY_NUMBER,
    .command_from = 2,
    .run = run_exec,
};
