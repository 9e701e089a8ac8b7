/* A sandbox's life, from its start to its clean-up. The supervisor runs as the caller, outside the
 * sandbox's namespaces and limits. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STOP_POLL_INTERVAL 0.005

static void on_limit(void *owner, const char *limit, const char *detail)
{
    struct supervisor *supervisor = owner;
    cJSON *event = event_new("limit");
    cJSON_AddStringToObject(event, "limit", limit);
    json_add_text(event, "detail", detail);
    event_log(supervisor, event);
    error_set(&supervisor->last_limit, "limit", 0, "the --%s limit was hit: %s", limit, detail);
    if (!strings_contain(&supervisor->limits_hit, limit))
        strings_add(&supervisor->limits_hit, limit);
}

static void on_deadline(void *owner)
{
    on_limit(owner, "timeout", "the sandbox was stopped");
    supervisor_stop(owner, "timeout", 0);
}

static int create_resources(struct supervisor *supervisor, struct error *error)
{
    bool is_confined = supervisor->spec.level == LEVEL_CONFINED;
    const struct id_map *ids = &supervisor->store->ids;
    if (is_confined)
        confined_own_folders(&supervisor->writable_layers);
    else
        mounts_writable_layers(&supervisor->spec.mounts, &supervisor->writable_layers);
    struct resources_options options = {.limits = &supervisor->spec.limits,
                                        .folder = supervisor->record.folder,
                                        .stays = supervisor->keep,
                                        .is_confined = is_confined,
                                        .root_uid = is_confined ? geteuid() : ids->root_uid,
                                        .root_gid = is_confined ? getegid() : ids->root_gid,
                                        .writable_layers = &supervisor->writable_layers,
                                        .on_limit = on_limit,
                                        .owner = supervisor};
    supervisor->resources = resources_create(&options, error);
    return supervisor->resources ? 0 : -1;
}

/* After init was made, which inherits none of this. */
static void tune_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    /* A fixed threshold makes malloc give large buffers back to the kernel when they are freed.
     * Those of one message of a stream it keeps, or each message would fault them in anew. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_TRIM_THRESHOLD, 512 * KIB);
    raise_file_limit(true);
}

static int bring_up(struct supervisor *supervisor, struct error *error)
{
    struct record *record = &supervisor->record;
    AUTO_JSON cJSON *shells = cJSON_DetachItemFromObjectCaseSensitive(record->json, "shells");
    if (record_finish_restore(supervisor->store, record, error) < 0 ||
        supervisor_read_spec(supervisor, error) < 0 || network_prepare(supervisor, error) < 0 ||
        ports_prepare(supervisor, error) < 0 || create_resources(supervisor, error) < 0 ||
        start_sandbox(supervisor, error) < 0 || membership_start(supervisor, error) < 0 ||
        ports_start(supervisor, error) < 0)
        return -1;
    tune_process();
    return shells_inherit(supervisor, shells, error);
}

struct supervisor *supervisor_start(const struct store *store, struct record *record,
                                    bool is_private, struct error *error)
{
    struct supervisor *supervisor = xcalloc(1, sizeof(*supervisor));
    *supervisor = (struct supervisor){.store = store,
                                      .record = *record,
                                      .keep = json_bool(record->json, "keep", true),
                                      .is_private = is_private,
                                      .started_at = monotonic_seconds(),
                                      .init_pidfd = -1};
    *record = (struct record){.folder = -1};
    TAILQ_INIT(&supervisor->sessions);
    record = &supervisor->record;
    if ((!record->is_new && record_mark_running(record, error) < 0) ||
        bring_up(supervisor, error) < 0) {
        supervisor_abort(supervisor);
        return NULL;
    }
    if (supervisor->spec.timeout > 0)
        timer_start(&supervisor->deadline, supervisor->spec.timeout, on_deadline, supervisor);
    event_log(supervisor, event_new("start"));
    notice_gaps(supervisor);
    return supervisor;
}

struct channel *supervisor_channel(struct supervisor *supervisor)
{
    return &supervisor->channel;
}

int supervisor_pause(struct supervisor *supervisor, bool paused, struct error *error)
{
    hold_release(supervisor, NULL);
    if (supervisor->channel.paused == paused)
        return 0;
    if ((paused ? resources_pause : resources_resume)(supervisor->resources, error) < 0)
        return -1;
    supervisor->channel.paused = paused;
    if (paused)
        create_file(supervisor->record.folder, SANDBOX_PAUSED, 0600, "");
    else
        unlinkat(supervisor->record.folder, SANDBOX_PAUSED, 0);
    event_log(supervisor, event_new(paused ? "pause" : "resume"));
    return 0;
}

/* ---- The command of `hutch run` ---- */

static void on_foreground_ended(void *owner)
{
    struct supervisor *supervisor = owner;
    log_job_end(supervisor, supervisor->foreground, resources_oom_kills(supervisor->resources) > 0);
    if (!supervisor->stop_reason)
        supervisor_stop(supervisor, "command_ended", 0);
}

int supervisor_run_command(struct supervisor *supervisor, const struct strings *argv,
                           const int fds[3], const char *term, struct error *error)
{
    AUTO_STRINGS struct strings env = {0};
    if (term)
        strings_take(&env, xasprintf("TERM=%s", term));
    for (size_t i = 0; i < supervisor->env.count; i++)
        env_put(&env, supervisor->env.items[i]);
    struct launch launch = default_launch(supervisor);
    launch.argv = argv;
    launch.env = &env;
    launch.terminal = term ? STDOUT_FILENO : -1;
    memcpy(launch.fds, fds, 3 * sizeof(int));

    supervisor->foreground = xcalloc(1, sizeof(struct job));
    *supervisor->foreground = (struct job){.ended = on_foreground_ended, .owner = supervisor};
    if (job_start(supervisor->foreground, &supervisor->channel, launch, NULL, error) < 0)
        return -1;
    log_job_start(supervisor, supervisor->foreground, argv);
    return 0;
}

void supervisor_signal_command(struct supervisor *supervisor, int signal)
{
    /* Whoever signals `hutch run` wants something to happen. */
    supervisor_pause(supervisor, false, &(struct error){0});
    job_signal(supervisor->foreground, signal);
}

static int foreground_status(const struct supervisor *supervisor, struct error *explanation)
{
    const struct job *job = supervisor->foreground;
    if (!job)
        return 0;
    if (job->has_exited && job->child.failed)
        *explanation = job->child.failure;
    else if (!job->has_exited || job->child.exit_code != 0)
        *explanation = supervisor->last_limit;
    if (job->has_exited)
        return job->child.exit_code;
    if (strcmp(supervisor->stop_reason, "timeout") == 0)
        return EXIT_TIMED_OUT;
    if (!explanation->text[0])
        error_set(explanation, "stopped", 0, "the sandbox was stopped (%s)",
                  supervisor->stop_reason);
    return 128 + SIGKILL;
}

/* ---- The end ---- */

static void await_processes(void *owner)
{
    struct supervisor *supervisor = owner;
    const struct job *job = supervisor->foreground;
    /* An interactive bash ignores SIGTERM, so the shells are not waited for. */
    size_t shells = 0;
    const struct session *session;
    TAILQ_FOREACH (session, &supervisor->sessions, link)
        shells += session->shell.bash.pid > 0;
    bool is_empty = signal_everything(&supervisor->channel, 0) <= shells &&
                    (!job || job->has_exited) && LIST_EMPTY(&supervisor->tasks);
    if (is_empty || monotonic_seconds() >= supervisor->grace_ends)
        supervisor->is_over = true;
    else
        timer_start(&supervisor->stop_timer, STOP_POLL_INTERVAL, await_processes, supervisor);
}

static void close_sessions(struct supervisor *supervisor)
{
    while (!TAILQ_EMPTY(&supervisor->sessions))
        session_close(TAILQ_FIRST(&supervisor->sessions));
}

void supervisor_stop(struct supervisor *supervisor, const char *reason, double grace)
{
    bool is_first = !supervisor->stop_reason;
    if (is_first)
        supervisor->stop_reason = reason;
    /* Frozen processes cannot act on SIGTERM, and on cgroup v1 not even on SIGKILL. */
    supervisor_pause(supervisor, false, &(struct error){0});
    if (grace == 0) {
        supervisor->is_over = true;
    } else if (is_first) {
        supervisor->grace_ends = monotonic_seconds() + grace;
        signal_everything(&supervisor->channel, SIGTERM);
        await_processes(supervisor);
    }
}

void supervisor_on_init_lost(void *owner)
{
    struct supervisor *supervisor = owner;
    resources_oom_kills(supervisor->resources);
    supervisor_stop(supervisor, "init_died", 0);
}

/* The kernel kills the rest of the sandbox with init, and lets init be reaped only after them. A
 * keeper does the same when it is asked to. */
static void kill_init(struct supervisor *supervisor)
{
    int signal = supervisor->spec.level == LEVEL_CONFINED ? SIGTERM : SIGKILL;
    if (supervisor->init_pid <= 0 || pidfd_signal(supervisor->init_pidfd, signal) < 0)
        return;
    struct pollfd ended = {supervisor->init_pidfd, POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ended, 1, KILL_PATIENCE_SECONDS * 1000)) > 0)
        wait_for_child(supervisor->init_pid);
    else
        notice("some killed processes of %s will not end; they run no more",
               supervisor->record.name);
}

/* True if init is all that is left. It writes nothing, and ends when its channel closes, so nobody
 * need wait while the kernel unmounts. The machine's first process reaps it then; but that of a
 * container may never, and a cgroup can be removed only once it is empty. */
static bool can_leave_init(const struct supervisor *supervisor)
{
    static const ino_t first_pid_namespace = 0xEFFFFFFCU; /* the kernel's PROC_PID_INIT_INO */
    const struct job *job = supervisor->foreground;
    struct stat namespace;
    return job && job->has_exited && job->child.was_last && supervisor->channel.last_id == 1 &&
           supervisor->spec.level != LEVEL_CONFINED &&
           !resources_use_cgroups(supervisor->resources) &&
           stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino == first_pid_namespace;
}

static void bring_down(struct supervisor *supervisor)
{
    if (!can_leave_init(supervisor))
        kill_init(supervisor);
    network_stop(supervisor);
    ports_stop(supervisor);
    membership_stop(supervisor);
    close_sessions(supervisor);
    while (!LIST_EMPTY(&supervisor->tasks))
        LIST_FIRST(&supervisor->tasks)->close(LIST_FIRST(&supervisor->tasks));
    resources_destroy(supervisor->resources);
}

static void tear_down(struct supervisor *supervisor)
{
    struct record *record = &supervisor->record;
    watch_close(&supervisor->server.listener);
    bring_down(supervisor);

    cJSON *event = event_new("stop");
    cJSON_AddStringToObject(event, "reason", supervisor->stop_reason);
    event_log(supervisor, event);
    events_close(supervisor);

    struct error error;
    if ((supervisor->keep
             ? record_mark_stopped(record, supervisor->stop_reason, &error)
             : record_discard(supervisor->store, record, &supervisor->writable_layers, &error)) < 0)
        error_report(&error);
    channel_close(&supervisor->channel);
    /* Only now may a client learn that it is over, since its next step may need the lock. */
    record_close(record);
    server_close(supervisor);
}

/* All that bring_up made, and bring_down has no more use for. */
static void forget_start(struct supervisor *supervisor)
{
    close_fd(&supervisor->init_pidfd);
    strings_free(&supervisor->env);
    strings_free(&supervisor->writable_layers);
    spec_free(&supervisor->spec);
    free(supervisor->hostname);
    free(supervisor->directory);
    supervisor->hostname = supervisor->directory = NULL;
    supervisor->resources = NULL;
    supervisor->init_pid = 0;
}

int supervisor_restart(struct supervisor *supervisor, struct error *error)
{
    /* Whoever waits for a command is told that the sandbox has stopped. */
    supervisor->stop_reason = "restore";
    supervisor_pause(supervisor, false, &(struct error){0});
    bring_down(supervisor);
    channel_close(&supervisor->channel);
    supervisor->channel = (struct channel){0};
    forget_start(supervisor);
    raise_file_limit(false);
    supervisor->stop_reason = NULL;
    if (bring_up(supervisor, error) == 0)
        return 0;
    supervisor_stop(supervisor, "start_failed", 0);
    return -1;
}

static void free_supervisor(struct supervisor *supervisor)
{
    if (supervisor->foreground)
        job_close(supervisor->foreground);
    free(supervisor->foreground);
    timer_stop(&supervisor->deadline);
    timer_stop(&supervisor->stop_timer);
    strings_free(&supervisor->limits_hit);
    forget_start(supervisor);
    free(supervisor);
}

int supervisor_wait(struct supervisor *supervisor, struct error *explanation)
{
    while (!supervisor->is_over)
        loop_step();
    *explanation = (struct error){0};
    return foreground_status(supervisor, explanation);
}

void supervisor_end(struct supervisor *supervisor)
{
    tear_down(supervisor);
    free_supervisor(supervisor);
}

int supervisor_serve(struct supervisor *supervisor, struct error *explanation)
{
    int status = supervisor_wait(supervisor, explanation);
    supervisor_end(supervisor);
    return status;
}

void supervisor_abort(struct supervisor *supervisor)
{
    /* A sandbox that never ran holds nothing of the user's. */
    supervisor->keep &= !supervisor->record.is_new;
    supervisor->stop_reason = "start_failed";
    tear_down(supervisor);
    free_supervisor(supervisor);
}
