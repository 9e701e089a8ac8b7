/* One process in the sandbox, with its standard streams and its deadline. Runs in the supervisor.
 */
#include "exec/exec.h"

#include <signal.h>
#include <unistd.h>

#define KILL_INTERVAL 0.01
#define KILL_ROUNDS 200

static void finish(struct job *job)
{
    timer_stop(&job->kill_timer);
    output_drain(&job->out);
    output_drain(&job->err);
    job->ended(job->owner);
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

static void on_started(void *owner)
{
    struct job *job = owner;
    job->started(job->owner);
}

static void on_ended(void *owner)
{
    struct job *job = owner;
    job->has_exited = true;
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
    if (stream != STDIN_FILENO) {
        output_start(stream == STDOUT_FILENO ? &job->out : &job->err, ends[0]);
        return ends[1];
    }
    feed_start(&job->input, ends[1]);
    if (input)
        feed_write(&job->input, input->data, input->size);
    feed_close_when_sent(&job->input);
    return ends[0];
}

int job_connect(struct job *job, struct launch *launch, const struct buffer *input, int made[3],
                struct error *error)
{
    launch->fd_count = 3;
    for (int i = 0; i < 3; i++) {
        made[i] = -1;
        if (launch->fds[i] < 0)
            launch->fds[i] = made[i] = connect_stream(job, i, input, error);
        if (launch->fds[i] < 0) {
            while (i > 0)
                close_fd(&made[--i]);
            return -1;
        }
    }
    return 0;
}

int job_start(struct job *job, struct channel *channel, struct launch launch,
              const struct buffer *input, struct error *error)
{
    job->channel = channel;
    job->child = (struct child){
        .started = job->started ? on_started : NULL, .ended = on_ended, .owner = job};
    int made[3];
    if (job_connect(job, &launch, input, made, error) < 0)
        return -1;
    int result = child_start(channel, &job->child, &launch, error);
    for (size_t i = 0; i < COUNT(made); i++)
        close_fd(&made[i]);
    return result;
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
    child_forget(job->channel, &job->child);
    feed_close(&job->input);
    output_abandon(&job->out);
    output_abandon(&job->err);
}
