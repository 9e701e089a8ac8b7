/* Answers a request with the output of a short-lived process: a file worker inside the sandbox, or
 * a helper on the host. Runs in the supervisor, which so opens no path that a sandbox chose. */
#include "sandbox/supervisor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

struct worker {
    struct task task; /* first, so that a task is its worker */
    struct request *request;
    cJSON *(*finish)(const struct request *request, const struct buffer *output,
                     struct error *error);
    struct job job;
    pid_t helper;
    struct watch helper_ended;
};

static void close_worker(struct task *task)
{
    struct worker *worker = (struct worker *)task;
    if (worker->helper > 0)
        kill_child(worker->helper);
    watch_close(&worker->helper_ended);
    if (worker->request)
        request_fail_stopped(worker->request);
    LIST_REMOVE(task, link);
    job_close(&worker->job);
    free(worker);
}

int worker_check(const struct job *job, struct error *error)
{
    if (job->child.failed) {
        *error = job->child.failure;
    } else if (job->child.exit_code == 1 && job->err.kept.size >= sizeof(*error)) {
        memcpy(error, job->err.kept.data + job->err.kept.size - sizeof(*error), sizeof(*error));
        error_sanitize(error);
    } else if (job->child.exit_code != 0) {
        error_set(error, "failed", 0,
                  "the process that served the request ended with status %d; a "
                  "limit or a command may have killed it",
                  job->child.exit_code);
    } else if (job->out.total > MOST_MAX_OUTPUT) {
        error_set(error, "too_large", 0, "the result is over %zu MiB; ask for a part of it",
                  MOST_MAX_OUTPUT / MIB);
    } else {
        return 0;
    }
    return -1;
}

static cJSON *make_result(const struct worker *worker, struct error *error)
{
    if (worker_check(&worker->job, error) < 0)
        return NULL;
    return worker->finish(worker->request, &worker->job.out.kept, error);
}

cJSON *worker_pass_json(const struct request *request, const struct buffer *output,
                        struct error *error)
{
    (void)request;
    const char *text = buffer_text(output);
    if (output->size == 0 || strcspn(text, "\n") != output->size - 1) {
        error_set(error, "failed", 0, "hutch's helper gave no whole answer");
        return NULL;
    }
    AUTO_FREE char *line = xstrndup(text, output->size - 1);
    return cJSON_CreateRaw(line);
}

static void on_ended(void *owner)
{
    struct worker *worker = owner;
    struct error error;
    cJSON *result = make_result(worker, &error);
    if (result)
        request_reply(worker->request, result);
    else
        request_fail(worker->request, &error);
    worker->request = NULL;
    close_worker(&worker->task);
}

static void on_helper_ended(void *owner, uint32_t events)
{
    (void)events;
    struct worker *worker = owner;
    worker->job.child.exit_code = wait_for_child(worker->helper);
    worker->helper = 0;
    output_drain(&worker->job.out);
    output_drain(&worker->job.err);
    on_ended(worker);
}

static int start_helper(struct worker *worker, struct launch *launch, const struct buffer *input,
                        struct error *error)
{
    if (job_connect(&worker->job, launch, input, error) < 0)
        return -1;
    pid_t pid = fork_tied();
    if (pid == 0) {
        reset_signals();
        raise_file_limit(false);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(launch->fds[fd], fd);
        execv(launch->argv->items[0], launch->argv->items);
        error_set_errno(error, "cannot run %s", launch->argv->items[0]);
        write_all(STDERR_FILENO, error, sizeof(*error));
        _exit(1);
    }
    job_release_pipes(&worker->job);
    worker->helper = pid;
    int pidfd = pid < 0 ? -1 : pidfd_of(pid);
    if (pidfd < 0)
        return fail_errno(error, "cannot start %s", launch->argv->items[0]);
    watch_start(&worker->helper_ended, pidfd, EPOLLIN, on_helper_ended, worker);
    return 0;
}

int worker_start(struct request *request, const struct worker_call *call, struct error *error)
{
    struct supervisor *supervisor = request->supervisor;
    AUTO_STRINGS struct strings env = {0};
    struct launch launch = default_launch(supervisor);
    launch.argv = call->argv;
    launch.is_worker = true;
    launch.fds[STDIN_FILENO] = call->stdin_fd ? *call->stdin_fd : -1;
    launch.fds[STDOUT_FILENO] = call->stdout_fd ? *call->stdout_fd : -1;
    if (session_lend(request, &launch, &env, error) < 0)
        return -1;
    /* An absolute path must work though the directory is gone, or is closed to the user. */
    if (json_string(request->params, "path", "")[0] == '/')
        launch.directory = "/";

    struct worker *worker = xcalloc(1, sizeof(*worker));
    *worker = (struct worker){
        .task.close = close_worker,
        .finish = call->finish,
        .job = {.ended = on_ended,
                .owner = worker,
                .is_trusted = true,
                .out.limit = MOST_MAX_OUTPUT,
                .err.limit = 64 * KIB},
    };
    LIST_INSERT_HEAD(&supervisor->tasks, &worker->task, link);
    if ((call->outside
             ? start_helper(worker, &launch, call->input, error)
             : job_start(&worker->job, &supervisor->channel, launch, call->input, error)) < 0) {
        close_worker(&worker->task);
        return -1;
    }
    /* A command may hold the other end of a client's pipe. */
    close_pipes(request->fds, request->fd_count);
    worker->request = request;
    return 0;
}
