/* The supervisor's state, shared by the files that make it up. */
#pragma once

#include "exec/shell.h"
#include "sandbox/network.h"
#include "sandbox/ports.h"
#include "sandbox/private.h"
#include "sandbox/rpc.h"

#include <sys/un.h>

/* Past this backlog a client's new requests wait, and so does the output streamed to it. */
#define CLIENT_CONGESTED MIB
#define DEFAULT_GRACE_SECONDS 2

struct server {
    struct watch listener;
    struct timer retry;
    LIST_HEAD(, client) clients;
};

struct events {
    struct buffer unwritten;
    struct timer flush;
    LIST_HEAD(, follower) followers;
};

struct supervisor {
    const struct store *store;
    struct record record;
    struct spec spec;
    struct strings env; /* what every command starts with */
    struct strings writable_layers;
    char *hostname;
    char *directory; /* where commands start */
    bool keep;
    bool is_private; /* it has no socket, and serves only the client that woke it */
    double started_at;

    struct resources *resources;
    struct network *network;
    struct ports *ports;
    struct membership *membership;
    bool sockets_scoped;
    pid_t init_pid; /* at the confined level, that of its keeper */
    int init_pidfd;
    struct channel channel;

    struct hold *hold;
    struct server server;
    struct events events;
    TAILQ_HEAD(, session) sessions;
    LIST_HEAD(, task) tasks;

    struct job *foreground;
    struct error last_limit; /* the last that was hit, in words */
    struct strings limits_hit;
    struct timer deadline, stop_timer;
    double grace_ends;
    const char *stop_reason; /* set once it is stopping */
    bool is_over;
};

/* ---- start.c ---- */

/* Makes the namespaces and init, and returns when the channel is open. */
int start_sandbox(struct supervisor *supervisor, struct error *error);

/* ---- confined.c ---- */

/* The names, in the sandbox's folder, of those that it may write to. */
void confined_own_folders(struct strings *names);
char *confined_home(const struct supervisor *supervisor);
void confined_add_environment(const struct supervisor *supervisor, struct strings *env);
/* Makes those folders, and packs the confinement for init. */
int confined_plan(const struct supervisor *supervisor, struct buffer *packed, struct error *error);

/* ---- supervisor.c ---- */

/* Asks every process to end, and kills them after `grace` seconds. */
void supervisor_stop(struct supervisor *supervisor, const char *reason, double grace);
/* Ends every process, and starts again from the record. The clients stay. If that fails, the
 * sandbox stops. */
int supervisor_restart(struct supervisor *supervisor, struct error *error);
void supervisor_on_init_lost(void *owner);

/* ---- defaults.c ---- */

/* Fills in the spec, host name, directory and environment from the record. */
int supervisor_read_spec(struct supervisor *supervisor, struct error *error);
/* The user, directory and environment that commands have unless told otherwise. */
struct launch default_launch(const struct supervisor *supervisor);

/* ---- daemon.c ---- */

/* Starts the record's command, if it has one, as start_background does. */
int start_recorded_command(struct supervisor *supervisor,
                           void (*done)(void *owner, const struct error *failure), void *owner,
                           struct error *error);

/* ---- inspect.c ---- */

cJSON *supervisor_describe(struct supervisor *supervisor);
/* Prints each way in which a limit that was asked for falls short. */
void notice_gaps(const struct supervisor *supervisor);

/* ---- connection.c ---- */

/* Names the socket through an open folder, so that the store's path may have any length. */
struct sockaddr_un socket_address(int folder);

/* ---- server.c and rpc.c ---- */

struct client {
    struct supervisor *supervisor;
    struct watch socket;
    struct buffer input, output;
    size_t scanned; /* of `input`, for a newline */
    size_t sent;    /* of `output` */
    int fds[MAX_PASSED_FDS];
    uint64_t fds_came_by[MAX_PASSED_FDS]; /* `received`, just after each */
    size_t fd_count;
    uint64_t received;
    int fd_to_send;
    bool skips_long_line, input_ended, is_deaf, is_broken, owns_sandbox;
    struct request *requests;
    size_t request_count;
    struct timer work;
    LIST_ENTRY(client) link;
};

int server_listen(struct supervisor *supervisor, struct error *error);
/* Takes `socket`. */
struct client *server_add_client(struct supervisor *supervisor, int socket);
/* Answers every open request, and hangs up. */
void server_close(struct supervisor *supervisor);
/* The oldest passed descriptor. There must be one. */
int client_take_fd(struct client *client);
void client_send(struct client *client, const cJSON *message);
/* Has the client's state looked at again, soon but not from within the caller. */
void client_wake(struct client *client);

void rpc_handle_line(struct client *client, const char *line, size_t size);
void rpc_refuse(struct client *client, const struct error *error);
/* Cuts a client's requests loose from it. With `stopped`, they are answered first. */
void rpc_release_requests(struct client *client, bool stopped);
/* The request with this id on the same connection. */
struct request *rpc_find_sibling(const struct request *request, double id);

/* ---- events.c ---- */

/* A new event, for the caller to add to and then log. */
cJSON *event_new(const char *name);
/* Adds at most a few KiB of `text`. */
void event_add_text(cJSON *event, const char *key, const char *text);
void event_add_ending(cJSON *event, int exit_code, bool timed_out, bool oom);
/* Frees the event. */
void event_log(struct supervisor *supervisor, cJSON *event);
int events_answer(struct request *request, struct error *error);
void events_close(struct supervisor *supervisor);

/* ---- stream.c: gives an output to a request, as it comes or with the reply ---- */

struct stream {
    struct request *request;
    struct output *output;
    const char *key;
    size_t max_output;
    bool live, lossless, stalled;
    struct timer stall;
};

#define STREAM_PARAMS                                    \
    {"max_output", PARAM_COUNT}, {"stream", PARAM_BOOL}, \
        {"on_slow_client", PARAM_CHOICE, false, "drop wait"}, ENCODING_PARAM

int stream_init(struct stream *stream, struct request *request, const char *key,
                struct error *error);
void stream_connect(struct stream *stream, struct output *output);
/* Sends what has arrived, if the stream is live and its client keeps up. */
void stream_pump(struct stream *stream);
/* Adds the rest to `result`. Unless the command has `ended`, half a character is held back. */
void stream_finish(struct stream *stream, cJSON *result, bool ended);
void stream_close(struct stream *stream);

/* ---- session.c: a named shell, and the requests that wait on it ---- */

#define MAX_SESSIONS 256
#define MAX_SESSION_NAME 128
#define DEFAULT_SHELL "main"
#define SHELL_PARAM         \
    {                       \
        "shell", PARAM_TEXT \
    }

struct session {
    struct supervisor *supervisor;
    char *name;
    struct shell shell;
    TAILQ_HEAD(, waiter) waiters;
    uint64_t oom_kills_before;
    bool oom, unreported;
    double output_at;
    /* While a person is attached. */
    struct waiter *person;
    char *term;
    bool prompts;
    TAILQ_ENTRY(session) link;
};

struct waiter {
    struct session *session;
    struct stream stream;
    struct timer timeout, idle;
    double idle_seconds;
    bool kills, until_done;
    TAILQ_ENTRY(waiter) link;
};

/* The session that the request's "shell" param names. */
struct session *session_of(const struct request *request, bool create, struct error *error);
struct session *session_open(struct supervisor *supervisor, const char *name, struct error *error);
void session_close(struct session *session);
int session_run(struct session *session, const struct shell_command *command, struct error *error);
/* Checks the request's params, so that nothing can fail after the command was started. */
struct waiter *waiter_new(struct request *request, struct error *error);
/* Takes the waiter. The request is answered when the command ends, waits for input, or is late. */
void session_wait(struct session *session, struct waiter *waiter);
/* Kills the command that a request waits for. False if it is NULL, or waits on no shell. */
bool session_kill_for(const struct request *request);
/* Gives the launch the request's "user", and the directory and exports of its "shell", where it
 * has those params. `env` holds the launch's environment afterwards. */
int session_lend(const struct request *request, struct launch *launch, struct strings *env,
                 struct error *error);

/* ---- hold.c ---- */

/* The methods "hold" and "release". */
int hold_begin(struct request *request, struct error *error);
int hold_end(struct request *request, struct error *error);
/* Whether the client's requests must wait for another's hold. */
bool hold_blocks(const struct client *client);
void hold_on_saved(struct session *session);
/* Ends the hold of that client, or with NULL of any. */
void hold_release(struct supervisor *supervisor, const struct client *leaving);
/* Opens the shells that a hold described. Their bash starts with their first command. */
int shells_inherit(struct supervisor *supervisor, const cJSON *shells, struct error *error);

/* ---- methods_attach.c ---- */

/* Runs the attached person's next prompt or command. False if they are done. */
bool attach_continue(struct session *session);

/* ---- methods_exec.c and worker.c ---- */

/* Something that runs for a request, and has to be freed when the sandbox ends. */
struct task {
    void (*close)(struct task *task);
    LIST_ENTRY(task) link;
};

/* Starts a command whose output goes to the event log; `done` is called once it runs or fails. */
int start_background(struct supervisor *supervisor, const struct launch *launch,
                     void (*done)(void *owner, const struct error *failure), void *owner,
                     struct error *error);
/* Fails with the worker's own error, unless it ended well. */
int worker_check(const struct job *job, struct error *error);
/* Logs that a job was started, and how it ended. */
void log_job_start(struct supervisor *supervisor, const struct job *job,
                   const struct strings *argv);
void log_job_end(struct supervisor *supervisor, const struct job *job, bool oom);
