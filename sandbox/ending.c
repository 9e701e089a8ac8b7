/* Measures a run, and takes files from it once no command is left to change them. Runs in the
 * supervisor, which opens no path inside: a file worker packs them, as for `hutch cp`. */
#include "sandbox/ending.h"

#include "sandbox/supervisor.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SAMPLE_SECONDS 0.1
/* The time between samples is this many times what one took, or more. */
#define SAMPLE_COST_FACTOR 20
#define CHASE_PASSES 100
#define CLEAR_PAUSE_SECONDS 0.005
/* Freeing a large process's memory can take the kernel many seconds. */
#define CLEAR_PATIENCE_SECONDS 30

/* ---- Figures ---- */

struct sampler {
    struct resources *resources;
    struct usage *usage;
    struct timer timer;
};

/* Where no cgroup keeps the peak of memory, only looking finds it. */
static void take_sample(void *owner)
{
    struct sampler *sampler = owner;
    double start = monotonic_seconds();
    resources_usage(sampler->resources, sampler->usage, &(struct error){0});
    double wait = MAX(SAMPLE_SECONDS, (monotonic_seconds() - start) * SAMPLE_COST_FACTOR);
    timer_start(&sampler->timer, wait, take_sample, sampler);
}

static bool cgroup_holds_memory(const struct resources *resources)
{
    size_t count;
    const struct enforcement *limits = resources_enforcement(resources, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(limits[i].name, "memory") == 0)
            return starts_with(limits[i].by, "cgroup");
    return false;
}

static enum outcome outcome_of(const struct supervisor *supervisor)
{
    const struct job *job = supervisor->foreground;
    if (!job->has_exited)
        return strcmp(supervisor->stop_reason, "timeout") == 0 ? OUTCOME_TIMED_OUT
                                                               : OUTCOME_STOPPED;
    if (!job->child.failed)
        return OUTCOME_EXITED;
    return job->child.exit_code == EXIT_HUTCH_ERROR ? OUTCOME_HUTCH_ERROR : OUTCOME_NOT_RUNNABLE;
}

void supervisor_wait_measuring(struct supervisor *supervisor, struct ending *ending)
{
    struct sampler sampler = {.resources = supervisor->resources, .usage = &ending->usage};
    timer_start(&sampler.timer, SAMPLE_SECONDS, take_sample, &sampler);
    ending->status = supervisor_wait(supervisor, &ending->explanation);
    take_sample(&sampler);
    timer_stop(&sampler.timer);
    timer_stop(&supervisor->deadline);
    /* This catches a peak that came and went between two samples. */
    if (!cgroup_holds_memory(supervisor->resources))
        ending->usage.memory_peak =
            MAX(ending->usage.memory_peak, supervisor->foreground->child.largest_resident);

    ending->outcome = outcome_of(supervisor);
    ending->seconds = monotonic_seconds() - supervisor->started_at;
    strings_add_all(&ending->limits_hit, &supervisor->limits_hit);
    AUTO_JSON cJSON *description = supervisor_describe(supervisor);
    ending->level = xstrdup(json_string(description, "level", ""));
}

void ending_free(struct ending *ending)
{
    strings_free(&ending->limits_hit);
    free(ending->level);
}

/* ---- Files ---- */

static void on_worker_ended(void *owner)
{
    (void)owner; /* finish_worker looks at the job itself */
}

/* `output` is the worker's stdout, or -1. */
static int start_worker(struct supervisor *supervisor, struct job *job, const char *name,
                        const char *path, int output, struct error *error)
{
    AUTO_STRINGS struct strings argv = {0};
    strings_add(&argv, name);
    strings_take(&argv, xasprintf("path=%s", path));
    struct launch launch = default_launch(supervisor);
    launch.argv = &argv;
    launch.directory = "/"; /* the command may have removed its own */
    launch.is_worker = true;
    launch.fds[STDOUT_FILENO] = output;
    *job = (struct job){
        .ended = on_worker_ended, .is_trusted = true, .out.limit = 64 * KIB, .err.limit = 64 * KIB};
    return job_start(job, &supervisor->channel, launch, NULL, error);
}

static int finish_worker(const struct supervisor *supervisor, const struct job *job,
                         struct error *error)
{
    while (!job->has_exited && watch_is_open(&supervisor->channel.socket))
        loop_step();
    if (!job->has_exited)
        return fail_as(error, "stopped", "the sandbox has stopped");
    return worker_check(job, error);
}

/* A list of processes can miss one that keeps forking, but init knows whether it has any child.
 * It says so whenever it reaps one, so it is given a worker to reap. Returns 1 if none is left. */
static int ask_whether_clear(struct supervisor *supervisor, struct error *error)
{
    __attribute__((cleanup(job_close))) struct job job = {0};
    if (start_worker(supervisor, &job, "stat", "/", -1, error) < 0)
        return -1;
    finish_worker(supervisor, &job, &(struct error){0});
    return job.has_exited && job.child.was_last;
}

/* A process that keeps forking and exiting has a new pid before all of /proc is read. But it is
 * always an orphan, and init's own list of children is short enough to be quicker than it. */
static void chase_orphans(int proc)
{
    AUTO_FREE char *path = xasprintf("%d/task/%d/children", proc_init(), proc_init());
    char list[4 * KIB];
    for (int pass = 0; pass < CHASE_PASSES && read_line_file(proc, path, list, sizeof(list)) > 0;
         pass++) {
        /* From the end, where the newest is. proc_signal spares all that is not inside. */
        for (char *word = NULL; word != list; *word = '\0') {
            char *space = strrchr(list, ' ');
            word = space ? space : list;
            uint64_t pid;
            struct proc_entry entry;
            if (parse_unsigned(space ? space + 1 : list, &pid) &&
                proc_read_entry(proc, (pid_t)pid, &entry) == 0 && entry.parent == proc_init())
                proc_signal(proc, &entry, SIGKILL);
        }
    }
}

int supervisor_clear(struct supervisor *supervisor, struct error *error)
{
    /* No new command can come from a client: a stopping sandbox refuses those. */
    double deadline = monotonic_seconds() + CLEAR_PATIENCE_SECONDS;
    for (bool is_first = true; monotonic_seconds() < deadline; is_first = false) {
        /* What escaped the first round is held still, so that it cannot outrun the next. */
        bool is_paused = !is_first && resources_pause(supervisor->resources, error) == 0;
        signal_everything(&supervisor->channel, SIGKILL);
        chase_orphans(supervisor->channel.proc);
        if (is_paused && resources_resume(supervisor->resources, error) < 0)
            return -1;
        int is_clear = ask_whether_clear(supervisor, error);
        if (is_clear != 0)
            return is_clear < 0 ? -1 : 0;
        sleep_seconds(CLEAR_PAUSE_SECONDS);
    }
    return fail_as(error, "busy", "some of the command's processes could not be killed in %d s",
                   CLEAR_PATIENCE_SECONDS);
}

int supervisor_copy_out(struct supervisor *supervisor, const char *source,
                        const struct copy_target *target, struct error *error)
{
    AUTO_FREE char *path = source[0] == '/'
                               ? xstrdup(source)
                               : join_path(default_launch(supervisor).directory, source);
    int ends[2];
    /* Of the usual size, since its content counts towards a memory limit that may be all but full.
     */
    if (open_pipe(ends, error) < 0)
        return -1;
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    __attribute__((cleanup(job_close))) struct job job = {0};
    if (start_worker(supervisor, &job, "pack", path, theirs, error) < 0)
        return -1;
    close_fd(&theirs);

    /* The loop may stand still meanwhile, since nothing but the worker runs inside. */
    int result = copy_unpack(target, ours, error);
    close_fd(&ours);
    /* If the stream was cut off, the worker knows why. */
    bool failed_here = result < 0 && strcmp(error->kind, "cut_off") != 0;
    struct error ignored;
    return finish_worker(supervisor, &job, failed_here ? &ignored : error) < 0 ? -1 : result;
}
