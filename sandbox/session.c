/* A named shell, and the requests that wait on it. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* ---- Waiters ---- */

static void watch_input_if_wanted(struct session *session)
{
    bool wanted = false;
    const struct waiter *waiter;
    TAILQ_FOREACH (waiter, &session->waiters, link)
        wanted |= !waiter->until_done;
    shell_watch_input(&session->shell, wanted && session->shell.busy);
}

static struct request *remove_waiter(struct waiter *waiter)
{
    struct session *session = waiter->session;
    struct request *request = waiter->stream.request;
    if (session->person == waiter)
        session->person = NULL;
    TAILQ_REMOVE(&session->waiters, waiter, link);
    timer_stop(&waiter->timeout);
    timer_stop(&waiter->idle);
    stream_close(&waiter->stream);
    free(waiter);
    return request;
}

static void add_ending(struct session *session, cJSON *result)
{
    struct shell *shell = &session->shell;
    cJSON_AddStringToObject(result, "state", shell->timed_out ? "timed_out" : "done");
    json_add_integer(result, "exit_code", shell->exit_code);
    if (session->oom)
        cJSON_AddTrueToObject(result, "oom");
    if (shell->restarted)
        cJSON_AddTrueToObject(result, "shell_restarted");
    shell->restarted = session->unreported = false;
}

/* `state` is for a command that has not ended; `expired` names the param whose time ran out. */
static void settle(struct waiter *waiter, const char *state, const char *expired)
{
    struct session *session = waiter->session;
    struct shell *shell = &session->shell;
    /* With nobody to tell, the output and the ending are kept for whoever asks next. */
    if (!request_has_client(waiter->stream.request)) {
        request_discard(remove_waiter(waiter));
        return;
    }
    if (!shell->busy && shell->failed) {
        struct error error = shell->bash.failure;
        error_prepend(&error, "cannot start the shell: ");
        if (error.code == ENOENT)
            error_append(&error, "; install bash in the image, or use exec, which needs none");
        request_fail(remove_waiter(waiter), &error);
        return;
    }
    cJSON *result = cJSON_CreateObject();
    if (shell->busy) {
        cJSON_AddStringToObject(result, "state", state);
        cJSON_AddNullToObject(result, "exit_code");
    } else {
        add_ending(session, result);
    }
    stream_finish(&waiter->stream, result, !shell->busy);
    json_add_text(result, "cwd", shell->directory);
    if (expired)
        cJSON_AddStringToObject(result, "expired", expired);
    request_reply(remove_waiter(waiter), result);
}

static void expire(struct waiter *waiter, const char *param)
{
    struct session *session = waiter->session;
    output_drain(&session->shell.output);
    settle(waiter, "running", param);
    watch_input_if_wanted(session);
}

static void on_timeout(void *owner)
{
    expire(owner, "timeout");
}

static void on_idle(void *owner)
{
    struct waiter *waiter = owner;
    struct session *session = waiter->session;
    /* Output that is held back for a slow client, or by a pause, is not the command's silence. */
    if (session->shell.output.source.events == 0 || session->supervisor->channel.paused)
        session->output_at = monotonic_seconds() + 0.1;
    double left = session->output_at + waiter->idle_seconds - monotonic_seconds();
    if (left > 0)
        timer_start(&waiter->idle, left, on_idle, waiter);
    else if (waiter->kills)
        shell_kill_after(&session->shell, 0);
    else
        expire(waiter, "idle_timeout");
}

static void on_drained(struct request *request)
{
    stream_pump(&((struct waiter *)request->owner)->stream);
}

static void on_disconnect(struct request *request)
{
    struct waiter *waiter = request->owner;
    struct session *session = waiter->session;
    if (session->person == waiter && session->shell.run.is_prompt)
        shell_interrupt(&session->shell);
    /* The promise to kill a silent command outlasts the client, as the command does. */
    if (waiter->kills && waiter->idle.armed) {
        stream_pump(&waiter->stream);
        return;
    }
    request_discard(remove_waiter(waiter));
    watch_input_if_wanted(session);
}

struct waiter *waiter_new(struct request *request, struct error *error)
{
    struct stream stream;
    if (stream_init(&stream, request, "output", error) < 0)
        return NULL;
    struct waiter *waiter = xcalloc(1, sizeof(*waiter));
    *waiter = (struct waiter){
        .stream = stream,
        .idle_seconds = json_number(request->params, "idle_timeout", -1),
        .kills = strcmp(json_string(request->params, "on_timeout", ""), "kill") == 0,
        .until_done = json_bool(request->params, "until_done", false),
    };
    return waiter;
}

void session_wait(struct session *session, struct waiter *waiter)
{
    struct request *request = waiter->stream.request;
    struct shell *shell = &session->shell;
    waiter->session = session;
    request->owner = waiter;
    request->on_disconnect = on_disconnect;
    request->on_drained = on_drained;
    /* A second waiter must not narrow what the first has asked to be kept. */
    size_t limit = TAILQ_EMPTY(&session->waiters) ? 0 : shell->output.limit;
    TAILQ_INSERT_TAIL(&session->waiters, waiter, link);
    stream_connect(&waiter->stream, &shell->output);
    if (shell->output.limit < limit)
        shell->output.limit = limit;
    if (!shell->busy) {
        output_drain(&shell->output);
        settle(waiter, NULL, NULL);
        return;
    }

    double timeout = json_number(request->params, "timeout", -1);
    if (timeout >= 0 && waiter->kills)
        shell_kill_after(shell, timeout);
    else if (timeout >= 0)
        timer_start(&waiter->timeout, timeout, on_timeout, waiter);
    if (waiter->idle_seconds >= 0)
        timer_start(&waiter->idle, waiter->idle_seconds, on_idle, waiter);
    stream_pump(&waiter->stream);
    watch_input_if_wanted(session);
}

bool session_kill_for(const struct request *request)
{
    if (!request || request->on_drained != on_drained)
        return false;
    struct shell *shell = &((struct waiter *)request->owner)->session->shell;
    if (shell->busy)
        shell_kill_after(shell, 0);
    return true;
}

/* ---- What the shell tells ---- */

static void on_output(void *owner)
{
    struct session *session = owner;
    session->output_at = monotonic_seconds();
    struct waiter *waiter;
    TAILQ_FOREACH (waiter, &session->waiters, link)
        stream_pump(&waiter->stream);
}

static void on_waits(void *owner)
{
    struct session *session = owner;
    for (struct waiter *waiter = TAILQ_FIRST(&session->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (!waiter->until_done)
            settle(waiter, "waiting_input", NULL);
    }
}

static void log_ending(struct session *session)
{
    const struct shell *shell = &session->shell;
    cJSON *event = event_new("exit");
    json_add_integer(event, "id", shell->run.id);
    cJSON_AddStringToObject(event, "shell", session->name);
    event_add_ending(event, shell->exit_code, shell->timed_out, session->oom);
    event_log(session->supervisor, event);
}

static void on_finished(void *owner)
{
    struct session *session = owner;
    struct supervisor *supervisor = session->supervisor;
    if (session->shell.run.saves_state) {
        hold_on_saved(session);
        return;
    }
    session->oom = resources_oom_kills(supervisor->resources) > session->oom_kills_before;
    session->unreported = true;
    /* A command that ends because the sandbox is stopping has not ended by itself. */
    if (supervisor->stop_reason)
        return;
    /* What the line editor drew for a person who has left is of no use to anyone else. */
    if (session->shell.run.is_prompt && !session->person) {
        struct taken_output drawn = output_take(&session->shell.output, 0, false);
        buffer_free(&drawn.data);
    }
    on_output(session);
    for (struct waiter *waiter = TAILQ_FIRST(&session->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (waiter != session->person)
            settle(waiter, NULL, NULL);
    }
    if (!session->shell.run.is_prompt)
        log_ending(session);
    if (session->person && !attach_continue(session))
        settle(session->person, NULL, NULL);
}

/* ---- Sessions ---- */

int session_run(struct session *session, const struct shell_command *command, struct error *error)
{
    struct supervisor *supervisor = session->supervisor;
    if (session->person && !command->term)
        return fail_as(error, "busy", "a person is attached to the shell '%s'; use another shell",
                       session->name);
    if (session->shell.busy)
        return fail_as(error, "busy",
                       "the shell '%s' is still running a command; wait for it, send "
                       "it input, interrupt it, or use another shell",
                       session->name);
    session->oom_kills_before = resources_oom_kills(supervisor->resources);
    if (shell_run(&session->shell, command, error) < 0)
        return -1;
    if (command->is_prompt)
        return 0;
    cJSON *event = event_new("command");
    json_add_integer(event, "id", session->shell.run.id);
    cJSON_AddStringToObject(event, "shell", session->name);
    event_add_text(event, "command", command->text);
    event_log(supervisor, event);
    return 0;
}

static struct session *session_find(const struct supervisor *supervisor, const char *name)
{
    struct session *session;
    TAILQ_FOREACH (session, &supervisor->sessions, link)
        if (strcmp(session->name, name) == 0)
            break;
    return session;
}

struct session *session_open(struct supervisor *supervisor, const char *name, struct error *error)
{
    size_t count = 0;
    struct session *session;
    TAILQ_FOREACH (session, &supervisor->sessions, link)
        count++;
    if (count >= MAX_SESSIONS || !*name || strlen(name) > MAX_SESSION_NAME) {
        error_set(error, count >= MAX_SESSIONS ? "busy" : "invalid_params", 0,
                  "a sandbox has at most %d shells, with names of 1 to %d bytes", MAX_SESSIONS,
                  MAX_SESSION_NAME);
        return NULL;
    }
    session = xcalloc(1, sizeof(*session));
    session->supervisor = supervisor;
    session->name = xstrdup(name);
    session->shell = (struct shell){
        .finished = on_finished,
        .waits = on_waits,
        .owner = session,
        .output = {.limit = DEFAULT_MAX_OUTPUT, .arrived = on_output, .owner = session},
    };
    TAILQ_INIT(&session->waiters);
    TAILQ_INSERT_TAIL(&supervisor->sessions, session, link);
    struct launch defaults = default_launch(supervisor);
    if (shell_open(&session->shell, &supervisor->channel, &defaults, error) == 0)
        return session;
    session_close(session);
    return NULL;
}

struct session *session_of(const struct request *request, bool create, struct error *error)
{
    const char *name = json_string(request->params, "shell", DEFAULT_SHELL);
    struct session *session = session_find(request->supervisor, name);
    if (!session && create)
        return session_open(request->supervisor, name, error);
    if (!session)
        error_set(error, "unknown_shell", 0, "there is no shell '%.100s'; shell.run makes one",
                  name);
    return session;
}

void session_close(struct session *session)
{
    struct supervisor *supervisor = session->supervisor;
    struct error closed;
    error_set(&closed, "closed", 0, "the shell '%s' was closed", session->name);
    while (!TAILQ_EMPTY(&session->waiters)) {
        struct request *request = remove_waiter(TAILQ_FIRST(&session->waiters));
        if (supervisor->stop_reason)
            request_fail_stopped(request);
        else
            request_fail(request, &closed);
    }
    TAILQ_REMOVE(&supervisor->sessions, session, link);
    shell_close(&session->shell);
    free(session->name);
    free(session->term);
    free(session);
}

int session_lend(const struct request *request, struct launch *launch, struct strings *env,
                 struct error *error)
{
    const char *name = json_string(request->params, "shell", NULL);
    const struct session *session = name ? session_find(request->supervisor, name) : NULL;
    /* The default shell is there before its first command, with the sandbox's own settings. */
    if (name && !session && strcmp(name, DEFAULT_SHELL) != 0)
        return session_of(request, false, error) ? 0 : -1;
    if (session)
        launch->directory = session->shell.directory;
    if (session && session->shell.exports.size > 0)
        parse_exports(session->shell.exports.data, env);
    else
        strings_add_all(env, launch->env);
    launch->env = env;
    launch->user = json_string(request->params, "user", launch->user);
    return 0;
}
