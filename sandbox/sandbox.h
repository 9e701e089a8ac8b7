/* A sandbox's life, as the command line uses it. */
#pragma once

#include "sandbox/spec.h"

/* ---- record.c: a sandbox's folder in the store ---- */

#define SANDBOX_SOCKET "socket"
#define SANDBOX_EVENTS "events.jsonl"
#define SANDBOX_OLD_EVENTS "events.old.jsonl"

struct record {
    char *name;
    char *path; /* of the folder; absolute */
    int folder;
    cJSON *json; /* SANDBOX_RECORD: "options" (for spec_parse), "layers", "command", ... */
};

/* A missing sandbox is an error of kind "not_found" that suggests a near name. */
int record_open(const struct store *store, const char *name, struct record *record,
                struct error *error);
void record_close(struct record *record);

/* ---- connection.c: a client of the protocol ---- */

struct connection {
    int socket;
    struct buffer input;
    int fds[MAX_PASSED_FDS]; /* received and not yet taken */
    size_t fd_count;
    /* Called for each notification that arrives while a reply is awaited; may be NULL. */
    void (*on_notification)(struct connection *connection, const char *method, const cJSON *params);
    void *owner;
};

/* A sandbox that is not running is an error of kind "stopped". */
int connection_open(const struct record *record, struct connection *connection,
                    struct error *error);
/* The same, but a stopped sandbox is woken, without its command, for as long as the connection
 * lasts. */
int connection_open_waking(const struct store *store, const struct record *record,
                           struct connection *connection, struct error *error);
void connection_close(struct connection *connection);
/* Frees `params`, which may be NULL. The descriptors stay the caller's. */
int connection_send(struct connection *connection, const char *method, cJSON *params,
                    const int *fds, size_t fd_count, struct error *error);
/* Waits for the next reply and returns its result. */
cJSON *connection_receive(struct connection *connection, struct error *error);
cJSON *connection_call(struct connection *connection, const char *method, cJSON *params,
                       struct error *error);
