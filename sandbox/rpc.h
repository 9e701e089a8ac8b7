/* Inside the supervisor: the protocol's methods, and the requests that they answer. */
#pragma once

#include "sandbox/sandbox.h"

#define MAX_REQUEST_SIZE (64 * MIB)
#define DEFAULT_MAX_OUTPUT MIB
#define MOST_MAX_OUTPUT (32 * MIB)

enum param_type {
    PARAM_TEXT,
    PARAM_BOOL,
    PARAM_SECONDS, /* a number, not negative */
    PARAM_COUNT,   /* a whole number, not negative */
    PARAM_CHOICE,  /* one of `choices` */
    PARAM_TEXT_LIST,
    PARAM_TEXT_MAP,
};

struct param {
    const char *name; /* NULL ends a list */
    enum param_type type;
    bool required;
    const char *choices; /* "keep kill" */
};

struct supervisor;
struct client;

struct request {
    struct supervisor *supervisor;
    cJSON *params; /* an object that fits the method's list; null members are left out */
    /* As many descriptors as the "fds" param says; all are pipes. Take one with take_fd. */
    int fds[MAX_PASSED_FDS];
    size_t fd_count;

    /* Set by a method that wants to know. The request still has to be answered. */
    void (*on_disconnect)(struct request *request);
    void (*on_drained)(struct request *request);
    void *owner;

    /* The rest is rpc.c's. */
    struct client *client;
    cJSON *id;
    struct request *next;
};

struct method {
    const char *name; /* NULL ends a list */
    const struct param *params;
    /* Returns -1, or else answers the request exactly once, now or later. */
    int (*handle)(struct request *request, struct error *error);
    bool while_paused; /* may be called while the sandbox is paused */
};

extern const struct method attach_methods[], branch_methods[], diff_methods[], exec_methods[],
    file_methods[], port_methods[], sandbox_methods[], shell_methods[];

/* Both free the request. request_reply frees the result too. */
void request_reply(struct request *request, cJSON *result);
void request_fail(struct request *request, const struct error *error);
void request_fail_stopped(struct request *request);
/* Frees a request whose client has left. */
void request_discard(struct request *request);

/* Sends a notification that carries the request's id, and frees `params`. `fd` is passed along and
 * taken, unless it is -1. */
void request_notify(struct request *request, const char *method, cJSON *params, int fd);
/* How many bytes wait for the client to read them. */
size_t request_backlog(const struct request *request);
bool request_has_client(const struct request *request);

/* ---- params.c ---- */

/* Checks `params` against the list, and removes its null members. */
int params_check(const struct param *list, cJSON *params, struct error *error);
bool request_wants_base64(const struct request *request);
/* The "rows" and "columns" params. */
struct terminal_size request_terminal_size(const struct request *request);
/* The "max_output" param, within bounds. */
int request_max_output(const struct request *request, size_t *bytes, struct error *error);

#define ENCODING_PARAM                                  \
    {                                                   \
        "encoding", PARAM_CHOICE, false, "utf-8 base64" \
    }
/* Adds bytes to a result, or reads them from a param, as the request's "encoding" says. */
void request_add_data(const struct request *request, cJSON *result, const char *key,
                      const char *data, size_t size);
int request_get_data(const struct request *request, const char *key, struct buffer *data,
                     struct error *error);

const struct store *request_store(const struct request *request);
const struct record *request_record(const struct request *request);

/* ---- worker.c: answers a request with the output of a short-lived process ---- */

struct worker_call {
    /* A file worker inside the sandbox (exec/files/), or with `outside` a helper on the host. */
    const struct strings *argv;
    bool outside;
    const struct buffer *input; /* its stdin; may be NULL */
    /* Makes the result from its stdout, which is hostile and at most MOST_MAX_OUTPUT bytes. */
    cJSON *(*finish)(const struct request *request, const struct buffer *output,
                     struct error *error);
    /* Pipes to use in place of `input` and the collected output; NULL for none. They are taken. */
    int *stdin_fd, *stdout_fd;
};

/* A `finish` for a helper, which is hutch's own: its one line of JSON passes as it is. */
cJSON *worker_pass_json(const struct request *request, const struct buffer *output,
                        struct error *error);
/* A worker fails by writing one `struct error` to stderr and exiting with status 1; that becomes
 * the reply. Inside, it runs as the request's "user", in the directory of the request's "shell",
 * where those params are given; else as the sandbox's user in its working directory. */
int worker_start(struct request *request, const struct worker_call *call, struct error *error);
