/* One process in the sandbox, with its streams and its deadline. Runs in the supervisor. */
#include "exec/exec.h"

#include <limits.h>
#include <signal.h>
#include <unistd.h>

#define KILL_INTERVAL 0.01
#define KILL_ROUNDS 200

static void end(struct job *job)
{
    timer_stop(&job->finish_timer);
    output_drain(&job->out);
    output_drain(&job->err);
    watch_close(&job->out.source);
    watch_close(&job->err.source);
    job->ended(job->owner);
}

static bool has_open_output(const struct job *job)
{
    return watch_is_open(&job->out.source) || watch_is_open(&job->err.source);
}

static void on_output_finished(void *owner)
{
    if (!has_open_output(owner))
        end(owner);
}

/* A child that the process left behind can keep a pipe locked for good. */
static void on_finish_tick(void *owner)
{
    struct job *job = owner;
    if (++job->finish_ticks < STUCK_TICKS)
        timer_start(&job->finish_timer, STUCK_TICK, on_finish_tick, job);
    else
        end(job);
}

static void finish(struct job *job)
{
    timer_stop(&job->kill_timer);
    if (job->is_trusted || !has_open_output(job)) {
        end(job);
        return;
    }
    output_finish(&job->out, on_output_finished, job);
    output_finish(&job->err, on_output_finished, job);
    timer_start(&job->finish_timer, STUCK_TICK, on_finish_tick, job);
}

/* Repeats until nothing is left, since a process can fork between being listed and being killed. */
static void kill_round(void *owner)
{
    struct job *job = owner;
    if (job->channel->paused) {
        timer_start(&job->kill_timer, 10 * KILL_INTERVAL, kill_round, job);
        return;
    }
    job->timed_out = true;
    size_t left = kill_command(job->channel, job->child.id, 0) +
                  signal_session(job->channel, job->child.pid, SIGKILL);
    if (job->has_exited && (left == 0 || ++job->kill_rounds > KILL_ROUNDS))
        finish(job);
    else
        timer_start(&job->kill_timer, KILL_INTERVAL, kill_round, job);
}

void job_release_pipes(struct job *job)
{
    if (!job->is_trusted)
        close_pipes(job->held, job->held_count);
    while (job->held_count > 0)
        close_fd(&job->held[--job->held_count]);
}

/* Init closes the report after the streams, so by now the last close cannot fall to it. */
static void on_started(void *owner)
{
    struct job *job = owner;
    job_release_pipes(job);
    if (job->started)
        job->started(job->owner);
}

void job_hold_pipe(struct job *job, int fd)
{
    job->held[job->held_count++] = fd;
    job->child.started = on_started;
}

static void on_ended(void *owner)
{
    struct job *job = owner;
    job->has_exited = true;
    job_release_pipes(job);
    if (job->timed_out)
        kill_round(job);
    else
        finish(job);
}

/* Returns the command's end of a new pipe for one standard stream. */
static int connect_stream(struct job *job, int stream, const struct buffer *input,
                          struct error *error)
{
    int ends[2];
    if (open_pipe(ends, error) < 0)
        return -1;
    bool is_input = stream == STDIN_FILENO;
    int ours = ends[is_input];
    int theirs = ends[!is_input];
    job_hold_pipe(job, theirs);

    /* An input that is sure to fit is written and closed before anyone else has the pipe. */
    bool is_small_input = is_input && (!input || input->size <= PIPE_BUF);
    if (!job->is_trusted && !is_small_input && (ours = pipe_bridge(ours, is_input, error)) < 0)
        return -1;
    if (!is_input) {
        output_start(stream == STDOUT_FILENO ? &job->out : &job->err, ours);
        return theirs;
    }
    feed_start(&job->input, ours);
    if (input)
        feed_write(&job->input, input->data, input->size);
    feed_close_when_sent(&job->input);
    return theirs;
}

int job_connect(struct job *job, struct launch *launch, const struct buffer *input,
                struct error *error)
{
    launch->fd_count = 3;
    for (int i = 0; i < 3; i++)
        if (launch->fds[i] < 0 && (launch->fds[i] = connect_stream(job, i, input, error)) < 0)
            return -1;
    return 0;
}

int job_start(struct job *job, struct channel *channel, struct launch launch,
              const struct buffer *input, struct error *error)
{
    job->channel = channel;
    job->child = (struct child){
        .started = job->started ? on_started : NULL, .ended = on_ended, .owner = job};
    if (job_connect(job, &launch, input, error) < 0)
        return -1;
    return child_start(channel, &job->child, &launch, error);
}

void job_kill_after(struct job *job, double seconds)
{
    timer_start(&job->kill_timer, seconds, kill_round, job);
}

static void deliver_signal(void *owner)
{
    struct job *job = owner;
    /* A process that is still being set up has no group of its own yet. */
    if (!job->has_exited && signal_group(job->channel, job->child.pid, job->pending_signal) == 0)
        timer_start(&job->signal_timer, KILL_INTERVAL, deliver_signal, job);
}

void job_signal(struct job *job, int signal)
{
    job->pending_signal = signal;
    deliver_signal(job);
}

void job_close(struct job *job)
{
    timer_stop(&job->signal_timer);
    timer_stop(&job->kill_timer);
    timer_stop(&job->finish_timer);
    child_forget(job->channel, &job->child);
    feed_close(&job->input);
    job_release_pipes(job);
    output_close(&job->out);
    output_close(&job->err);
}
