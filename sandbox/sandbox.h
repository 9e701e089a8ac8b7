/* A sandbox's life, as the command line uses it. */
#pragma once

#include "exec/exec.h"
#include "sandbox/spec.h"

/* ---- record.c: a sandbox's folder in the store ---- */

#define SANDBOX_SOCKET "socket"
#define SANDBOX_EVENTS "events.jsonl"
#define SANDBOX_OLD_EVENTS "events.old.jsonl"
/* Each exists while the sandbox is in that state. */
#define SANDBOX_PAUSED "paused"
#define SANDBOX_STOPPED "stopped"
#define SANDBOX_OWNER "owner"

struct record {
    char *name;
    char *path; /* of the folder; absolute */
    int folder;
    bool is_unsaved;
    int images_hold; /* while it is unsaved */
    bool is_new;     /* made by this process, and not yet run */
    cJSON *json;     /* SANDBOX_RECORD: "options" (for spec_parse), "layers", "command", ... */
};

/* A missing sandbox is an error of kind "not_found" that suggests a near name. */
int record_open(const struct store *store, const char *name, struct record *record,
                struct error *error);
void record_close(struct record *record);
/* Makes the folder and locks it. The record still needs its image, and record_save. Without `keep`,
 * the sandbox is removed when it ends. `name` may be NULL. */
int record_begin(const struct store *store, const char *name, const cJSON *options, bool keep,
                 struct record *record, struct error *error);
/* The same with the spec's image, which is pulled or bootstrapped if need be. `command` is
 * completed as by spec_command. For one command, the record is left for record_save. `owner` is
 * for owner_note. */
int record_create(const struct store *store, const struct spec *spec, enum purpose purpose,
                  pid_t owner, struct strings *command, struct record *record, struct error *error);
/* False for a sandbox that cannot outlast this boot, so that nothing of it need be synced. */
bool record_is_durable(const struct record *record);
/* Writes the record if that is still to do, and lets go of the images. */
int record_save(struct record *record, struct error *error);
/* Whoever holds the lock owns the folder: the supervisor, for all its life. Fails with kind "busy"
 * if it is not free within `seconds`. */
int record_lock(const struct record *record, double seconds, struct error *error);
bool record_is_locked(const struct record *record);
/* Needs the lock. */
int record_remove(const struct store *store, const struct record *record, struct error *error);
/* Needs the lock. Removes the sandbox and all that it wrote, but leaves its few empty folders to
 * the next sweep: freeing one can wait on the disk, and a start has time to spare for that. */
int record_discard(const struct store *store, const struct record *record,
                   const struct strings *writable_layers, struct error *error);
/* Needs the lock. Removes all that belongs to a running sandbox, and notes why it ended. */
int record_mark_stopped(const struct record *record, const char *reason, struct error *error);
/* Needs the lock. Readies a sandbox that has run before. */
int record_mark_running(const struct record *record, struct error *error);
/* "running", "paused" or "stopped" */
const char *record_state(const struct record *record);
/* What `inspect` says of any sandbox, running or not. */
cJSON *record_describe(const struct record *record);
/* Every sandbox's name, sorted. */
int records_list(const struct store *store, struct strings *names, struct error *error);
/* Clears what its supervisor left, if that is dead. `name` is an entry of the folder, or has passed
 * check_name. */
void record_sweep(const struct store *store, const char *name);

/* ---- sweep.c ---- */

/* record_sweep on all, and on all up to a few dozen. */
void records_sweep(const struct store *store);
void records_sweep_some(const struct store *store);
/* Clear what record_discard left. Freeing a folder can wait for the disk, so the second leaves that
 * to a thread. */
void records_sweep_spent(const struct store *store);
void records_sweep_spent_aside(const struct store *store);

/* ---- owner.c: a process with whose end a sandbox is removed ---- */

/* No text gives 0, which stands for no owner. */
int owner_parse(const char *text, pid_t *owner, struct error *error);
/* For a record that is not saved yet. */
int owner_note(const struct record *record, pid_t owner, struct error *error);
/* `*pidfd` is -1 if the sandbox has no owner. One that has ended is an error with ESRCH. */
int owner_open(const struct record *record, int *pidfd, struct error *error);
/* One in another container cannot be seen. It counts as ended if the supervisor has died there,
 * as both do with their container. */
bool owner_has_ended(const struct record *record, bool supervisor_died);

/* ---- snapshot.c ---- */

/* True in a record whose writable layer belongs to an earlier image. */
#define RECORD_RESTORING "restoring"

/* Needs the lock, and no process in the sandbox. Drops that layer. */
int record_finish_restore(const struct store *store, struct record *record, struct error *error);

/* ---- level.c ---- */

/* Fails if the spec asks for what its level cannot give. */
int level_check(const struct spec *spec, struct error *error);
/* Takes an error whose text completes "a confined sandbox cannot", and adds the way to the full
 * level on this host. Returns -1. */
int level_fail_confined(struct error *error);
/* After a start with these merged options has failed with `error`. If the host forbids the full
 * level and the options allow another, changes them and returns true. Otherwise `error` may be
 * replaced with the deeper cause. */
bool level_fall_back(cJSON *options, struct error *error);

/* ---- ports.c and private.c ---- */

/* The published ports of a stopped sandbox, as `inspect` lists them. */
cJSON *record_ports(const struct record *record);
/* Clears what is left of private networks whose members were all killed. Not for a supervisor. */
void networks_sweep(const struct store *store);

/* ---- events.c ---- */

/* The last `tail` stored events, oldest first; each is the text of a JSON object. */
int events_read(int folder, uint64_t tail, struct strings *lines, struct error *error);

/* ---- supervisor.c: makes the calling process a sandbox's supervisor ---- */

struct supervisor;

/* Takes the record, which must be locked, even when it fails. A private sandbox has no socket. */
struct supervisor *supervisor_start(const struct store *store, struct record *record,
                                    bool is_private, struct error *error);
struct channel *supervisor_channel(struct supervisor *supervisor);
/* Starts a command in the foreground, on three descriptors that hutch made. The sandbox ends with
 * it. `term` is NULL unless stdout is a terminal. */
int supervisor_run_command(struct supervisor *supervisor, const struct strings *argv,
                           const int fds[3], const char *term, struct error *error);
int supervisor_pause(struct supervisor *supervisor, bool paused, struct error *error);
void supervisor_signal_command(struct supervisor *supervisor, int signal);
/* Serves clients until the sandbox is over, and cleans up. Returns the status for `hutch run`;
 * `explanation` gets text if that status needs any. */
int supervisor_serve(struct supervisor *supervisor, struct error *explanation);
/* The two halves of supervisor_serve. Between them, init and the files are still there. */
int supervisor_wait(struct supervisor *supervisor, struct error *explanation);
void supervisor_end(struct supervisor *supervisor);
/* Ends a sandbox that has not been served yet. */
void supervisor_abort(struct supervisor *supervisor);

/* ---- daemon.c ---- */

/* Starts a supervisor in the background for a locked record, and returns once it serves. The lock
 * goes with it. `waker` is -1, or a socket that becomes a client: then the record's command is not
 * started, no other client is served, and the sandbox stops when that one leaves. */
int sandbox_start_detached(const struct store *store, struct record *record, int waker,
                           struct error *error);

/* ---- connection.c: a client of the protocol ---- */

struct connection {
    int socket;
    bool woke_sandbox;
    int last_id;
    struct buffer input;
    size_t parsed;           /* of `input` */
    int fds[MAX_PASSED_FDS]; /* received and not yet taken */
    size_t fd_count;
    /* Called for each notification that arrives while a reply is awaited; may be NULL. */
    void (*on_notification)(struct connection *connection, const char *method, const cJSON *params);
    void *owner;
};

/* A sandbox that is not running is an error of kind "stopped". */
int connection_open(const struct record *record, struct connection *connection,
                    struct error *error);
/* Returns 1 once it is connected, or 0 once the sandbox is stopped and the record locked. */
int connect_or_lock(const struct record *record, struct connection *connection,
                    struct error *error);
/* Like connection_open, but a stopped sandbox is woken, without its command, for as long as the
 * connection lasts. */
int connection_open_waking(const struct store *store, const struct record *record,
                           struct connection *connection, struct error *error);
void connection_close(struct connection *connection);
/* Frees `params`, which may be NULL. The descriptors stay the caller's. */
int connection_send(struct connection *connection, const char *method, cJSON *params,
                    const int *fds, size_t fd_count, struct error *error);
/* Waits for the next reply and returns its result. */
cJSON *connection_receive(struct connection *connection, struct error *error);
/* Takes in what has arrived, without waiting. Returns 1 with a reply's result in `*result`, or 0 if
 * there is none yet. */
int connection_poll(struct connection *connection, cJSON **result, struct error *error);
/* Sends a request that gets no reply. */
int connection_notify(struct connection *connection, const char *method, cJSON *params,
                      struct error *error);
cJSON *connection_call(struct connection *connection, const char *method, cJSON *params,
                       struct error *error);
