/* hutch sh: text, or a person, at a stateful shell. */
#include "cli/console.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ttydefaults.h>
#include <unistd.h>

#define MAX_TEXT (32 * MIB)
#define INTERRUPT_SECONDS 2
#define INPUT_POLL_SECONDS 0.1

struct visit {
    struct connection *connection;
    const char *shell;
    bool is_attached;
    int output_failure; /* errno of the write after which no more is printed */
    struct watch keys;
};

static cJSON *new_params(const struct visit *visit)
{
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "shell", visit->shell);
    return params;
}

static cJSON *new_data_params(const struct visit *visit)
{
    cJSON *params = new_params(visit);
    cJSON_AddStringToObject(params, "encoding", "base64");
    return params;
}

static cJSON *new_stream_params(const struct visit *visit)
{
    cJSON *params = new_data_params(visit);
    cJSON_AddTrueToObject(params, "stream");
    cJSON_AddStringToObject(params, "on_slow_client", "wait");
    return params;
}

/* Ends hutch as the signal would have. The command, if it still runs, stays with the shell. */
static _Noreturn void leave(int signal)
{
    console_restore();
    _exit(128 + signal);
}

/* Through a handler, since hutch may be waiting for its output's reader and not in its loop. */
static void leave_on_signals(void)
{
    static const int endings[] = {SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < COUNT(endings); i++)
        console_handle_at_once(endings[i], leave);
}

/* The caller's stdout may be one that does not block. */
static int write_waiting(const char *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, data + done, size - done));
        if (written >= 0)
            done += (size_t)written;
        else if (errno != EAGAIN ||
                 TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDOUT_FILENO, POLLOUT}, 1, -1)) < 0)
            return -1;
    }
    return 0;
}

static void print_output(struct visit *visit, const cJSON *holder)
{
    AUTO_BUFFER struct buffer output = {0};
    decode_base64(&output, json_string(holder, "output", ""));
    if (visit->output_failure || write_waiting(output.data, output.size) == 0)
        return;
    /* As in a pipeline, the command ends. Its output is still taken, or the next would get it. */
    visit->output_failure = errno;
    cJSON *params = new_params(visit);
    cJSON_AddNumberToObject(params, "timeout", 0);
    cJSON_AddStringToObject(params, "on_timeout", "kill");
    connection_notify(visit->connection, "shell.wait", params, &(struct error){0});
}

static void on_notification(struct connection *connection, const char *method, const cJSON *params)
{
    if (strcmp(method, "output") == 0)
        print_output(connection->owner, params);
}

static void on_signal(void *owner, int signal)
{
    struct visit *visit = owner;
    if (signal == SIGINT) {
        connection_notify(visit->connection, "shell.interrupt", new_params(visit),
                          &(struct error){0});
    } else if (signal != SIGWINCH && signal != SIGTSTP && signal != SIGCONT) {
        leave(signal); /* it was read just before its handler could run */
    } else if (visit->is_attached) {
        cJSON *params = new_params(visit);
        console_add_size(params);
        connection_notify(visit->connection, "shell.resize", params, &(struct error){0});
    }
}

static void on_keys(void *owner, uint32_t events)
{
    (void)events;
    struct visit *visit = owner;
    char keys[4 * KIB];
    ssize_t size = read(STDIN_FILENO, keys, sizeof(keys));
    if (size <= 0)
        leave(SIGHUP);
    cJSON *params = new_data_params(visit);
    json_add_base64(params, "text", keys, (size_t)size);
    connection_notify(visit->connection, "shell.type", params, &(struct error){0});
}

static cJSON *ask(const struct visit *visit, const char *method, cJSON *params, struct error *error)
{
    if (connection_send(visit->connection, method, params, NULL, 0, error) < 0)
        return NULL;
    return await_reply(visit->connection, error);
}

/* `text` is NULL for a prompt. */
static cJSON *attach(struct visit *visit, const char *text, struct error *error)
{
    cJSON *params = new_data_params(visit);
    if (text)
        cJSON_AddStringToObject(params, "command", text);
    json_add_text(params, "term", console_term());
    console_add_size(params);
    visit->is_attached = true;
    console_make_raw();
    watch_start(&visit->keys, STDIN_FILENO, EPOLLIN, on_keys, visit);
    cJSON *result = ask(visit, "shell.attach", params, error);
    watch_set(&visit->keys, 0);
    console_restore();
    return result;
}

/* Stdin is read only once the command waits for it, so that a loop around hutch keeps its own. */
static cJSON *answer_wait(const struct visit *visit, bool wants_input, struct error *error)
{
    cJSON *params = new_stream_params(visit);
    if (wants_input && poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) > 0) {
        char data[64 * KIB] = {CEOF};
        ssize_t size = read(STDIN_FILENO, data, sizeof(data));
        json_add_base64(params, "text", data, size > 0 ? (size_t)size : 1);
        cJSON_AddBoolToObject(params, "literal", size > 0);
        return ask(visit, "shell.input", params, error);
    }
    if (wants_input) {
        cJSON_AddTrueToObject(params, "until_done");
        cJSON_AddNumberToObject(params, "timeout", INPUT_POLL_SECONDS);
    }
    return ask(visit, "shell.wait", params, error);
}

static cJSON *run_text(struct visit *visit, const struct arguments *arguments, const char *text,
                       bool as_json, struct error *error)
{
    cJSON *params = as_json ? new_params(visit) : new_stream_params(visit);
    cJSON_AddStringToObject(params, "command", text);
    cJSON_AddFalseToObject(params, "echo");
    cJSON_AddStringToObject(params, "on_timeout", "kill");
    if (as_json) {
        cJSON_AddStringToObject(params, "stdin", "null");
        cJSON_AddTrueToObject(params, "until_done");
    }
    if (add_timeout(arguments, params, error) < 0) {
        cJSON_Delete(params);
        return NULL;
    }
    cJSON *result = ask(visit, "shell.run", params, error);
    while (result && !cJSON_IsNumber(json_get(result, "exit_code"))) {
        bool wants_input = strcmp(json_string(result, "state", ""), "waiting_input") == 0;
        print_output(visit, result);
        cJSON_Delete(result);
        result = answer_wait(visit, wants_input, error);
    }
    return result;
}

static cJSON *end_command(const struct visit *visit, struct error *error)
{
    cJSON *params = new_stream_params(visit);
    cJSON_AddNumberToObject(params, "timeout", INTERRUPT_SECONDS);
    cJSON_AddStringToObject(params, "on_timeout", "kill");
    cJSON_AddTrueToObject(params, "until_done");
    return ask(visit, "shell.interrupt", params, error);
}

static int read_text(const struct strings *words, struct buffer *text, struct error *error)
{
    if (words->count > 1)
        buffer_append_text(text, words->items[1]);
    else if (buffer_read_all(text, STDIN_FILENO) < 0)
        return fail_errno(error, "cannot read the text from stdin");
    if (strlen(buffer_text(text)) != text->size)
        return fail(error, "the text holds a NUL byte, which no shell command can");
    return 0;
}

static cJSON *pay_visit(struct visit *visit, const struct arguments *arguments, struct error *error)
{
    bool as_json = json_bool(arguments->flags, "json", false);
    bool has_text = arguments->words.count > 1;
    bool interrupts = json_bool(arguments->flags, "interrupt", false);
    bool is_person = console_is_interactive() && !as_json && !json_get(arguments->flags, "timeout");
    AUTO_BUFFER struct buffer text = {.limit = MAX_TEXT};
    if (interrupts && (has_text || as_json)) {
        error_set(error, "failed", 0, "--interrupt takes no TEXT and no --json");
        return NULL;
    }
    if ((!interrupts && (has_text || !is_person) &&
         read_text(&arguments->words, &text, error) < 0) ||
        console_take_signals(on_signal, visit, error) < 0)
        return NULL;
    leave_on_signals();
    if (interrupts)
        return end_command(visit, error);
    if (is_person)
        return attach(visit, has_text ? buffer_text(&text) : NULL, error);
    return run_text(visit, arguments, buffer_text(&text), as_json, error);
}

static int run_sh(const struct arguments *arguments, struct error *error)
{
    const char *name = arguments->words.items[0];
    AUTO_TARGET struct target target = {0};
    struct visit visit = {&target.connection, json_string(arguments->flags, "shell", "main")};
    if (target_connect(&target, name, error) < 0)
        return -1;
    target.connection.on_notification = on_notification;
    target.connection.owner = &visit;

    AUTO_JSON cJSON *result = pay_visit(&visit, arguments, error);
    if (!result && strcmp(error->kind, "busy") == 0)
        return fail_hint(error, "`hutch sh --help` shows how");
    if (!result)
        return -1;
    if (json_bool(arguments->flags, "json", false)) {
        json_print(result);
        return (int)json_number(result, "exit_code", 0);
    }
    print_output(&visit, result);
    if (visit.is_attached && arguments->words.count == 1)
        write_all(STDOUT_FILENO, "\n", 1);
    if (json_bool(arguments->flags, "interrupt", false))
        return 0;
    errno = visit.output_failure;
    if (errno == EPIPE)
        return 128 + SIGPIPE;
    return errno ? fail_errno(error, "cannot write the command's output") : report_ending(result);
}

static const struct flag flags[] = {
    {"shell", 0, FLAG_VALUE, "NAME", "which shell; each has its own state (default: main)"},
    {"timeout", 0, FLAG_VALUE, "TIME", "kill the command, and all it started, after this long"},
    {"interrupt", 0, FLAG_SWITCH, NULL, "press Ctrl-C on the running command; kill it after 2 s"},
    {"json", 0, FLAG_SWITCH, NULL, "print the protocol's reply; the command gets no input"},
    {0},
};

const struct command command_sh = {
    .name = "sh",
    .usage = "[options] NAME ['TEXT']",
    .summary = "Run text in a sandbox's stateful shell, or attach a terminal to it",
    .details =
        "The directory, variables, functions and jobs carry over from call to call. With no\n"
        "TEXT, a terminal gets a prompt (Ctrl-D or `exit` leaves the shell as it is), and a\n"
        "pipe gives the text. A terminal can also join a command that is running.",
    .examples = "hutch sh box 'cd /tmp; x=41'\n"
                "hutch sh box 'echo $PWD $((x + 1))'\n"
                "hutch sh --shell server box 'python3 -m http.server &'\n"
                "hutch sh --interrupt box\n"
                "hutch sh box\n",
    .flags = flags,
    .min_words = 1,
    .max_words = 2,
    .run = run_sh,
};
