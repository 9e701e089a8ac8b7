/* What a sandbox may use: limits, accounting and pause. Runs in the supervisor, but for the
 * functions on doors. Uses cgroups where the host gives any, and a watchdog for the rest. */
#pragma once

#include "base/base.h"

#include <sched.h>

#define LEAST_MEMORY (4 * MIB) /* with less, no command starts */

/* 0 or NULL means none. */
struct limits {
    uint64_t memory; /* bytes, swap included */
    double cpus;
    uint64_t pids;
    uint64_t disk; /* bytes in the writable layers */
    char *cgroup_parent;
};

/* ---- door.c: makes a child that is in a cgroup from its first instruction ---- */

#define DOOR_FDS 6

/* Plain data, so that init can inherit one. Unused descriptors are -1. */
struct door {
    int fds[DOOR_FDS];  /* [0] is a v2 folder; the others are v1 `tasks` files */
    bool new_namespace; /* whoever passes sees its cgroups as the top ones */
};

#define DOOR_NONE ((struct door){{-1, -1, -1, -1, -1, -1}})

/* Like fork(2), with extra CLONE_NEW* flags. `pidfd` may be NULL. The child must call door_pass
 * first, and give up if that fails. */
pid_t door_clone(const struct door *door, uint64_t flags, int *pidfd);
/* The same for a child that only runs `start`, which ends in exec or returns an exit status. Where
 * it can, the child borrows the caller's memory until then, as with vfork(2), which is quicker. */
pid_t door_spawn(const struct door *door, int flags, int *pidfd, int (*start)(void *),
                 void *argument);
int door_pass(const struct door *door, struct error *error);
/* Init, on the commands' door, in its new mount namespace and with the caller's ids. Until then,
 * ".." leads from that door to all of the host's files. Descriptors keep their numbers. Also sees
 * to it that every command has a cgroup namespace. */
int door_seal(struct door *door, struct error *error);

/* Keeps the calling process from seeing the names of the cgroups above its own. */
int cgroup_namespace_make(void);

/* ---- scope.c ---- */

enum cgroup_source {
    SOURCE_NONE,
    SOURCE_OWN_V1,
    SOURCE_OWN_V2,
    SOURCE_SCOPE
};

/* Kinds of error for SOURCE_NONE that have a fix of their own. */
#define SCOPE_NO_MANAGER "no_manager"
#define SCOPE_NOT_DELEGATED "not_delegated"
#define SCOPE_WOULD_ESCAPE "would_escape"

/* Where a limit on "memory", "cpu" or "pids" would get its cgroup, with no --cgroup-parent; or why
 * nowhere. Changes nothing. */
enum cgroup_source cgroup_source(const char *controller, struct error *error);

/* ---- resources.c ---- */

struct resources;

struct resources_options {
    const struct limits *limits;
    int folder;       /* the sandbox's; what a crash would leave behind is noted there first */
    bool stays;       /* worth cgroups for stats and pause even with no limit */
    bool is_confined; /* it has no namespaces */
    uid_t root_uid;   /* the host's ids for root inside */
    gid_t root_gid;
    const struct strings *writable_layers; /* in `folder`; what the disk limit counts */
    /* A limit ("memory", "pids" or "disk") was hit. */
    void (*on_limit)(void *owner, const char *limit, const char *detail);
    void *owner;
};

/* What each command takes on itself before it runs. Plain data. */
struct command_limits {
    struct door door;
    bool has_affinity;
    bool lock_affinity; /* affinity is all that holds --cpus, so seccomp must keep it */
    bool yields; /* at idle priority, so that no number of commands can starve the watchdog */
    cpu_set_t affinity;
    uint64_t max_processes; /* RLIMIT_NPROC, where no cgroup holds --pids; else 0 */
};

struct usage {
    uint64_t memory, memory_peak; /* bytes */
    double cpu_seconds;
    uint64_t pids;
    uint64_t oom_kills;
};

/* What enforces one limit, for `inspect`. */
struct enforcement {
    const char *name; /* "memory", "cpus", "pids", "disk" or "pause" */
    const char *by;   /* "cgroup v2", "cgroup v1", "watchdog", ... */
    const char *gap;  /* how that falls short of a hard limit, and the fix; or NULL */
};

/* Before init exists. A limit that nothing can enforce is an error. */
struct resources *resources_create(const struct resources_options *options, struct error *error);
const struct door *resources_init_door(const struct resources *resources);
const struct command_limits *resources_command_limits(const struct resources *resources);
/* Before resources_watch, if some writable layer is mounted as it is and not through an overlay.
 * The disk limit leaves out `given_bytes`, which hutch itself put there. */
void resources_expect_plain_layers(struct resources *resources, uint64_t given_bytes);
/* Once init is ready. `proc` is the sandbox's /proc; both descriptors stay the caller's. */
int resources_watch(struct resources *resources, int init_pidfd, int proc, struct error *error);
/* One entry for each limit that is set, and one for pause. */
const struct enforcement *resources_enforcement(const struct resources *resources, size_t *count);
int resources_usage(struct resources *resources, struct usage *usage, struct error *error);
/* How many processes were killed for memory so far. Fresh, so that a command that has just died is
 * counted; and cheap, as it is asked around every command. Any limit's hit is reported by then. */
uint64_t resources_oom_kills(struct resources *resources);
/* Both return once every command has stopped or may run again. Init always runs. */
int resources_pause(struct resources *resources, struct error *error);
int resources_resume(struct resources *resources, struct error *error);
/* True if resources_destroy has cgroups to remove, and so must wait until init is gone. */
bool resources_use_cgroups(const struct resources *resources);
/* Takes NULL too. */
void resources_destroy(struct resources *resources);
/* Ends and removes whatever a dead supervisor noted in `folder`, frozen processes too. */
int resources_clear_stale(int folder, struct error *error);
