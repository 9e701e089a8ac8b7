/* The protocol's methods for a person at a stateful shell. Runs in the supervisor.
 *
 * Bash takes its orders from hutch and not from the terminal, so the prompt is itself a command:
 * it reads a line with bash's own editor, and hutch then runs that line like any other. */
#include "sandbox/supervisor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int run_for_person(struct session *session, const char *text, struct error *error)
{
    struct shell_command command = {.text = text,
                                    .echo = true,
                                    .keeps_typed_ahead = session->person != NULL,
                                    .term = session->term,
                                    .is_prompt = !text};
    return session_run(session, &command, error);
}

/* A plain `exit` leaves the shell as it is, for whoever comes next. */
static bool asks_to_leave(const char *typed)
{
    typed += strspn(typed, " \t");
    return starts_with(typed, "exit") &&
           typed[strlen("exit") + strspn(typed + strlen("exit"), " \t")] == '\0';
}

bool attach_continue(struct session *session)
{
    struct shell *shell = &session->shell;
    if (!session->prompts || shell->failed)
        return false;
    AUTO_FREE char *typed = shell->run.is_prompt && shell->typed ? xstrdup(shell->typed) : NULL;
    bool hit_end_of_input = shell->run.is_prompt && !typed && shell->exit_code != 128 + SIGINT;
    if (hit_end_of_input || (typed && asks_to_leave(typed))) {
        shell->exit_code = shell->last_status;
        return false;
    }
    /* The newline that bash prints after Ctrl-C went to the null device. */
    if (shell->run.is_prompt && !typed)
        buffer_append_text(&shell->output.kept, "\r\n");
    return run_for_person(session, typed && *typed ? typed : NULL, &(struct error){0}) == 0;
}

static int handle_attach(struct request *request, struct error *error)
{
    const char *command = json_string(request->params, "command", NULL);
    AUTO_FREE struct waiter *waiter = waiter_new(request, error);
    struct session *session = waiter ? session_of(request, true, error) : NULL;
    if (!session)
        return -1;
    if (!TAILQ_EMPTY(&session->waiters))
        return fail_as(error, "busy",
                       "another client is using the shell '%s'; wait, or choose "
                       "another with --shell",
                       session->name);
    free(session->term);
    session->term = xstrndup(json_string(request->params, "term", "xterm"), 64);
    session->prompts = !command;
    /* With no command of their own, a person joins the one that is running. */
    if ((command || !session->shell.busy) && run_for_person(session, command, error) < 0)
        return -1;
    shell_show_to_person(&session->shell, request_terminal_size(request));

    waiter->until_done = waiter->stream.live = waiter->stream.lossless = true;
    session->person = waiter;
    session_wait(session, waiter);
    waiter = NULL;
    return 0;
}

static int handle_type(struct request *request, struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    struct session *session = session_of(request, false, error);
    if (!session || request_get_data(request, "text", &text, error) < 0 ||
        shell_input(&session->shell, text.data, text.size, false, error) < 0)
        return -1;
    request_reply(request, cJSON_CreateObject());
    return 0;
}

static const struct param attach_params[] = {
    SHELL_PARAM,
    {"command", PARAM_TEXT},
    {"term", PARAM_TEXT},
    {"rows", PARAM_COUNT},
    {"columns", PARAM_COUNT},
    ENCODING_PARAM,
    {0},
};
static const struct param type_params[] = {
    SHELL_PARAM, {"text", PARAM_TEXT, true}, ENCODING_PARAM, {0}};

const struct method attach_methods[] = {
    {"shell.attach", attach_params, handle_attach},
    {"shell.type", type_params, handle_type},
    {0},
};
