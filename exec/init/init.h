/* Shared by the parts of hutch-init. */
#pragma once

#include "exec/channel.h"

/* ---- serve.c ---- */

/* Reports that it is ready, and serves the supervisor for good. Returns only if it cannot begin.
 * `confinement` is NULL at the full level. */
int init_serve(const struct init_config *config, const struct confinement *confinement,
               struct error *error);

/* ---- spawn.c ---- */

/* In a new child of init: becomes the command that the message describes. `broker` is NULL at the
 * full level. */
_Noreturn void become_command(const struct init_config *config, const struct broker *broker,
                              const struct message *message, const int *fds, size_t fd_count);

/* ---- user.c ---- */

#define MAX_GROUPS 64

struct user {
    uid_t uid;
    gid_t gid;
    gid_t groups[MAX_GROUPS];
    size_t group_count;
    char *name; /* NULL for a number that /etc/passwd does not list */
    char *home;
};

/* Looks up NAME|UID[:GROUP|GID] in the sandbox's own files. "" is root. */
int find_user(const char *text, uint32_t id_count, struct user *user, struct error *error);

/* ---- probe.c ---- */

/* Whether the foreground of the shell's terminal can do nothing until something is typed. */
bool waits_for_input(int proc, pid_t shell);
