/* The protocol's exec: one process, with its own streams and status. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A background command's output is logged in pieces of this size, and no faster than this. */
#define LOGGED_PIECE (16 * KIB)
#define LOG_INTERVAL 0.02
#define LOGGED_EACH_INTERVAL (256 * KIB)
#define MAX_EXEC_VARIABLES 4096

struct exec {
    struct task task; /* first, so that a task is its exec */
    struct supervisor *supervisor;
    struct job job;
    uint64_t oom_kills_before;

    struct request *request; /* until it is answered */
    struct stream streams[2];

    bool in_background;
    struct timer log_timer;
    void (*done)(void *owner, const struct error *failure); /* until it is called */
    void *owner;
};

void log_job_start(struct supervisor *supervisor, const struct job *job, const struct strings *argv)
{
    AUTO_BUFFER struct buffer line = {0};
    append_command_line(&line, argv);
    cJSON *event = event_new("command");
    cJSON_AddNumberToObject(event, "id", job->child.id);
    event_add_text(event, "command", buffer_text(&line));
    event_log(supervisor, event);
}

static int job_exit_code(const struct job *job)
{
    return job->timed_out ? EXIT_TIMED_OUT : job->child.exit_code;
}

void log_job_end(struct supervisor *supervisor, const struct job *job, bool oom)
{
    cJSON *event = event_new("exit");
    cJSON_AddNumberToObject(event, "id", job->child.id);
    event_add_ending(event, job_exit_code(job), job->timed_out, oom);
    event_log(supervisor, event);
}

/* ---- Output ---- */

static void log_output(struct exec *exec, struct output *output, const char *key)
{
    struct taken_output taken =
        output_take(output, LOGGED_EACH_INTERVAL, watch_is_open(&output->source));
    for (size_t at = 0, size; at < taken.data.size; at += size) {
        size = taken.data.size - at;
        if (size > LOGGED_PIECE)
            size = LOGGED_PIECE - utf8_unfinished(taken.data.data + at, LOGGED_PIECE);
        cJSON *event = event_new("output");
        cJSON_AddNumberToObject(event, "id", exec->job.child.id);
        json_add_bytes(event, key, taken.data.data + at, size);
        if (at == 0 && taken.dropped)
            cJSON_AddNumberToObject(event, "dropped_bytes", (double)taken.dropped);
        event_log(exec->supervisor, event);
    }
    buffer_free(&taken.data);
}

static void log_outputs(void *owner)
{
    struct exec *exec = owner;
    log_output(exec, &exec->job.out, "stdout");
    log_output(exec, &exec->job.err, "stderr");
}

static void on_output(void *owner)
{
    struct exec *exec = owner;
    if (exec->in_background && !exec->log_timer.armed)
        timer_start(&exec->log_timer, LOG_INTERVAL, log_outputs, exec);
    for (size_t i = 0; exec->request && i < COUNT(exec->streams); i++)
        stream_pump(&exec->streams[i]);
}

static void on_client_changed(struct request *request)
{
    on_output(request->owner);
}

/* ---- Life ---- */

static void close_exec(struct task *task)
{
    struct exec *exec = (struct exec *)task;
    if (exec->in_background) {
        output_drain(&exec->job.out);
        output_drain(&exec->job.err);
        log_outputs(exec);
    }
    for (size_t i = 0; i < COUNT(exec->streams); i++)
        stream_close(&exec->streams[i]);
    if (exec->request)
        request_fail_stopped(exec->request);
    if (exec->done)
        exec->done(exec->owner, &(struct error){0, "stopped", "the sandbox has stopped"});
    LIST_REMOVE(task, link);
    timer_stop(&exec->log_timer);
    job_close(&exec->job);
    free(exec);
}

static struct request *take_request(struct exec *exec)
{
    struct request *request = exec->request;
    exec->request = NULL;
    return request;
}

static void on_started(void *owner)
{
    struct exec *exec = owner;
    if (exec->done)
        exec->done(exec->owner, exec->job.child.failed ? &exec->job.child.failure : NULL);
    exec->done = NULL;
    /* One that has ended by now could not be run, and its status is the reply. */
    if (!exec->request || exec->job.has_exited)
        return;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "state", "running");
    cJSON_AddNullToObject(result, "exit_code");
    cJSON_AddStringToObject(result, "stdout", "");
    cJSON_AddStringToObject(result, "stderr", "");
    cJSON_AddNumberToObject(result, "pid", exec->job.child.pid);
    request_reply(take_request(exec), result);
}

static void reply(struct exec *exec, bool oom)
{
    struct job *job = &exec->job;
    /* As in a shell, a program that cannot be run is a status; hutch's own failure is an error. */
    if (job->child.failed && job->child.exit_code == EXIT_HUTCH_ERROR) {
        request_fail(take_request(exec), &job->child.failure);
        return;
    }
    if (job->child.failed)
        buffer_printf(&job->err.kept, "hutch: %s\n", job->child.failure.text);
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "state", job->timed_out ? "timed_out" : "done");
    cJSON_AddNumberToObject(result, "exit_code", job_exit_code(job));
    for (size_t i = 0; i < COUNT(exec->streams); i++)
        stream_finish(&exec->streams[i], result, true);
    if (oom)
        cJSON_AddTrueToObject(result, "oom");
    request_reply(take_request(exec), result);
}

static void on_ended(void *owner)
{
    struct exec *exec = owner;
    bool oom = resources_oom_kills(exec->supervisor->resources) > exec->oom_kills_before;
    on_started(exec);
    if (exec->request)
        reply(exec, oom);
    if (exec->in_background)
        log_outputs(exec);
    log_job_end(exec->supervisor, &exec->job, oom);
    close_exec(&exec->task);
}

static struct exec *start_exec(struct supervisor *supervisor, const struct launch *launch,
                               const struct buffer *input, bool in_background, struct error *error)
{
    struct exec *exec = xcalloc(1, sizeof(*exec));
    struct output output = {.limit = LOGGED_EACH_INTERVAL, .arrived = on_output, .owner = exec};
    *exec = (struct exec){
        .task.close = close_exec,
        .supervisor = supervisor,
        .job = {.started = in_background ? on_started : NULL,
                .ended = on_ended,
                .owner = exec,
                .out = output,
                .err = output},
        .oom_kills_before = resources_oom_kills(supervisor->resources),
        .in_background = in_background,
    };
    LIST_INSERT_HEAD(&supervisor->tasks, &exec->task, link);
    if (job_start(&exec->job, &supervisor->channel, *launch, input, error) < 0) {
        close_exec(&exec->task);
        return NULL;
    }
    log_job_start(supervisor, &exec->job, launch->argv);
    return exec;
}

int start_background(struct supervisor *supervisor, const struct launch *launch,
                     void (*done)(void *owner, const struct error *failure), void *owner,
                     struct error *error)
{
    struct exec *exec = start_exec(supervisor, launch, NULL, true, error);
    if (!exec)
        return -1;
    exec->done = done;
    exec->owner = owner;
    return 0;
}

/* ---- The methods ---- */

static int add_env(const cJSON *variables, struct strings *env, struct error *error)
{
    if (cJSON_GetArraySize(variables) > MAX_EXEC_VARIABLES)
        return fail_as(error, "too_large", "'env' has over %d variables", MAX_EXEC_VARIABLES);
    const cJSON *variable;
    cJSON_ArrayForEach (variable, variables) {
        if (!*variable->string || strchr(variable->string, '='))
            return fail_as(error, "invalid_params", "'%.100s' cannot be the name of a variable",
                           variable->string);
        AUTO_FREE char *assignment = xasprintf("%s=%s", variable->string, variable->valuestring);
        env_put(env, assignment);
    }
    return 0;
}

/* The passed pipes are the streams that "pipes" names, or else stdin, stdout and stderr. */
static int assign_pipes(const struct request *request, struct launch *launch, struct error *error)
{
    static const char *const streams[] = {"stdin", "stdout", "stderr"};
    AUTO_STRINGS struct strings names = {0};
    json_strings(request->params, "pipes", &names);
    size_t assigned = 0;
    for (size_t i = 0; i < request->fd_count; i++) {
        for (size_t stream = 0; stream < COUNT(streams); stream++) {
            bool is_it = names.count
                             ? i < names.count && strcmp(names.items[i], streams[stream]) == 0
                             : i == stream;
            if (is_it && launch->fds[stream] < 0) {
                launch->fds[stream] = request->fds[i];
                assigned++;
            }
        }
    }
    if (assigned != request->fd_count || names.count > assigned)
        return fail_as(error, "invalid_params",
                       "'pipes' must name each passed pipe once, as stdin, stdout or stderr");
    return 0;
}

static int assign_terminal(const struct request *request, struct launch *launch, int *master,
                           int *slave, struct error *error)
{
    if (request->client->fd_to_send >= 0)
        return fail_as(error, "busy",
                       "read the last terminal that was sent before asking for another");
    if (terminal_open(&request->supervisor->channel, master, slave, error) < 0)
        return -1;
    terminal_resize(*master, request_terminal_size(request));
    for (int stream = STDERR_FILENO; stream >= 0; stream--) {
        if (launch->fds[stream] < 0) {
            launch->fds[stream] = *slave;
            launch->terminal = stream;
        }
    }
    return 0;
}

static int handle_exec(struct request *request, struct error *error)
{
    const cJSON *params = request->params;
    AUTO_STRINGS struct strings argv = {0};
    AUTO_STRINGS struct strings env = {0};
    AUTO_BUFFER struct buffer input = {0};
    AUTO_CLOSE int master = -1;
    AUTO_CLOSE int slave = -1;
    struct stream streams[2];
    struct launch launch = default_launch(request->supervisor);
    json_strings(params, "argv", &argv);
    launch.argv = &argv;
    if (argv.count == 0)
        return fail_as(error, "invalid_params", "'argv' must name a program");
    if (session_lend(request, &launch, &env, error) < 0 ||
        add_env(json_get(params, "env"), &env, error) < 0 ||
        request_get_data(request, "stdin", &input, error) < 0 ||
        stream_init(&streams[0], request, "stdout", error) < 0 ||
        stream_init(&streams[1], request, "stderr", error) < 0 ||
        assign_pipes(request, &launch, error) < 0 ||
        (json_bool(params, "tty", false) &&
         assign_terminal(request, &launch, &master, &slave, error) < 0))
        return -1;
    const char *cwd = json_string(params, "cwd", "");
    AUTO_FREE char *directory =
        cwd[0] == '/' ? xstrdup(cwd) : xasprintf("%s/%s", launch.directory, cwd);
    launch.directory = directory;

    bool in_background = json_bool(params, "background", false);
    struct exec *exec = start_exec(request->supervisor, &launch, &input, in_background, error);
    if (!exec)
        return -1;
    for (size_t i = 0; i < request->fd_count; i++)
        job_hold_pipe(&exec->job, take_fd(&request->fds[i]));
    exec->request = request;
    request->owner = exec;
    request->on_drained = request->on_disconnect = on_client_changed;
    for (size_t i = 0; i < COUNT(streams); i++) {
        exec->streams[i] = streams[i];
        exec->streams[i].live &= !in_background;
        stream_connect(&exec->streams[i], i == 0 ? &exec->job.out : &exec->job.err);
    }
    if (json_get(params, "timeout"))
        job_kill_after(&exec->job, json_number(params, "timeout", 0));
    if (master >= 0)
        request_notify(request, "terminal", cJSON_CreateObject(), take_fd(&master));
    return 0;
}

static int handle_signal(struct request *request, struct error *error)
{
    double signal = json_number(request->params, "signal", 0);
    struct request *target = rpc_find_sibling(request, json_number(request->params, "request", 0));
    if (signal < 1 || signal >= NSIG)
        return fail_as(error, "invalid_params", "'signal' must be the number of a signal");
    if (!target || target->on_drained != on_client_changed)
        return fail_as(error, "not_found", "no exec with that id is running on this connection");
    job_signal(&((struct exec *)target->owner)->job, (int)signal);
    request_reply(request, cJSON_CreateObject());
    return 0;
}

static const struct param exec_params[] = {
    {"argv", PARAM_TEXT_LIST, true},
    {"stdin", PARAM_TEXT},
    {"env", PARAM_TEXT_MAP},
    {"cwd", PARAM_TEXT},
    {"user", PARAM_TEXT},
    {"timeout", PARAM_SECONDS},
    {"background", PARAM_BOOL},
    {"pipes", PARAM_TEXT_LIST},
    {"tty", PARAM_BOOL},
    {"rows", PARAM_COUNT},
    {"columns", PARAM_COUNT},
    SHELL_PARAM,
    STREAM_PARAMS,
    {0},
};
static const struct param signal_params[] = {
    {"request", PARAM_COUNT, true}, {"signal", PARAM_COUNT, true}, {0}};

const struct method exec_methods[] = {
    {"exec", exec_params, handle_exec},
    {"exec.signal", signal_params, handle_signal, true},
    {0},
};
