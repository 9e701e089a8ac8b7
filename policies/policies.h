/* What a command may call: capabilities, resource limits, seccomp and Landlock. */
#pragma once

#include "base/base.h"

#include <linux/filter.h>
#include <sys/resource.h>

struct cJSON;

struct ulimit {
    bool set;
    struct rlimit value;
};

struct lockdown_spec {
    uint64_t capabilities; /* bit N is capability N */
    bool no_new_privileges;
    bool nesting;                /* may commands make namespaces, and mount in those? */
    bool setuid_files;           /* may commands set the setuid and setgid bits of a file? */
    const struct cJSON *seccomp; /* a Docker profile; NULL for the shipped allow-list */
    struct ulimit ulimits[RLIM_NLIMITS];
};

/* What the rest of the sandbox needs from seccomp. */
struct lockdown_needs {
    bool single_id;     /* answer every chown, set*id and setgroups; else chown to unmapped ids */
    bool lock_affinity; /* keep commands on the CPUs they were given */
    bool is_confined;   /* the allow-list stays, whatever a profile allows */
};

#define LOCKDOWN_MAX_FILTERS 4

/* Ready for the kernel. Plain data, so that init can inherit it. */
struct lockdown {
    uint64_t capabilities;
    bool no_new_privileges;
    struct ulimit ulimits[RLIM_NLIMITS];
    uint16_t filter_lengths[LOCKDOWN_MAX_FILTERS]; /* 0 ends the list */
    struct sock_filter code[2 * BPF_MAXINSNS];     /* the filters, end to end */
};

/* Supervisor. Compiles nothing unless the spec has a profile of the user's. */
int lockdown_prepare(const struct lockdown_spec *spec, const struct lockdown_needs *needs,
                     struct lockdown *lockdown, struct error *error);

/* Checks the form of a Docker profile; lockdown_prepare also compiles it. */
int lockdown_check_profile(const struct cJSON *profile, struct error *error);
/* The RLIMIT_* number that Docker's --ulimit calls `name`. */
int ulimit_from_name(const char *name, struct error *error);

/* ---- capabilities.c ---- */

/* The number of a capability that a policy may grant, given in any case, with or without CAP_. */
int capability_from_name(const char *name, struct error *error);
/* Adds the names, without CAP_, of the capabilities in `set` that a policy may grant. */
void capability_names(uint64_t set, struct strings *names);

/* ---- enter.c: run inside; links nothing but base and libcap ---- */

/* Init, before its exec. It has no id inside yet, so exec would not take it for root, and would
 * drop its capabilities. */
int lockdown_carry_capabilities(struct error *error);
/* Those of a policy's capabilities that the caller has and that concern files, which Landlock
 * bounds. */
uint64_t confined_capabilities(uint64_t granted);
/* A confined sandbox's first process: keeps only those. No program can gain any afterwards. */
int lockdown_shed_privilege(const struct lockdown *lockdown, struct error *error);

struct identity {
    uid_t uid;
    gid_t gid;
    const gid_t *groups;
    size_t group_count;
    bool switch_ids; /* false with a single id: the process has the right ids already */
};

/* A child of init with all capabilities, last thing before it runs a command: takes the ulimits,
 * ids, filters and all five capability sets. A user other than root keeps no capability, but its
 * bounding set lets sudo regain them. hutch's own file workers go without `filters`. */
int lockdown_enter(const struct lockdown *lockdown, const struct identity *identity, bool filters,
                   struct error *error);
/* The same for a confined command, which has init's ids and capabilities. */
int lockdown_enter_confined(const struct lockdown *lockdown, bool filters, struct error *error);

/* ---- landlock.c ---- */

/* The version of Landlock here; 0 if there is none, with errno set. */
int landlock_abi(void);
/* Whether Landlock can keep signals and abstract unix sockets within a sandbox. */
bool landlock_has_scopes(void);
/* Init, once, so that all commands share one scope and reach each other's sockets. */
int landlock_scope_sockets(struct error *error);

/* ---- confine.c: the confined level. See docs/confined.md. ---- */

enum reach {
    REACH_NOTHING,
    REACH_PROXY,
    REACH_HOST,
};

/* All that a confined sandbox may use. Paths are absolute and hold no symbolic link. */
struct confinement {
    struct strings readable, writable;
    char *shared_memory; /* one of `writable`, which stands in for /dev/shm */
    enum reach reach;
    char *proxy; /* a unix socket, which stands in for 127.0.0.1:`proxy_port` */
    uint16_t proxy_port;
};

/* Fails with kind "unsupported" unless this host can hold the confined level. */
int confine_check(struct error *error);
void confinement_pack(const struct confinement *confinement, struct buffer *packed);
void confinement_unpack(const struct buffer *packed, struct confinement *confinement);
void confinement_free(struct confinement *confinement);
/* Init, once. It gets little more than its commands, since it acts for them. `cgroup` is the folder
 * of theirs, or -1. */
int confine_init(const struct confinement *confinement, int cgroup, struct error *error);
/* A child of init. `terminal` is the one that it may open again, or -1. From here on some of its
 * calls wait for the broker, which is told of it through `broker`. */
int confine_command(const struct confinement *confinement, int terminal, bool is_worker, int broker,
                    struct error *error);

/* ---- broker/: makes or checks the calls that neither Landlock nor a filter can judge ---- */

struct broker {
    const struct confinement *confinement;
    int proc;
    int ready;       /* readable when broker_serve has work */
    int arrivals[2]; /* [1] is for confine_command */
    char abstract_prefix[32];
};

int broker_open(struct broker *broker, const struct confinement *confinement, int proc,
                struct error *error);
/* Answers one call. Waits for no command. */
void broker_serve(const struct broker *broker);
