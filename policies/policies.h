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
    bool setuid_files;           /* may commands set the setuid and setgid bits of a file? */
    const struct cJSON *seccomp; /* a Docker profile; NULL for the shipped allow-list */
    struct ulimit ulimits[RLIM_NLIMITS];
};

/* What the rest of the sandbox needs from seccomp. */
struct lockdown_needs {
    bool single_id;     /* answer every chown, set*id and setgroups; else chown to unmapped ids */
    bool lock_affinity; /* keep commands on the CPUs they were given */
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
/* Whether this kernel can keep a sandbox from the host's abstract unix sockets. */
bool lockdown_can_scope_sockets(void);
/* Init, once, so that all commands share one scope and reach each other's sockets. */
int lockdown_scope_sockets(struct error *error);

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
