/* What this host lets hutch do, and what would let it do more. Nothing here changes the host. */
#pragma once

#include "base/base.h"

/* Tries each step of the full level in a throw-away child; touches no store. If the host forbids
 * one, fails with kind "unsupported" and a text that names every blocker and its fix. A passing
 * shortage, of memory or processes, is no reason to settle for a lower level and returns 0. */
int host_check_full(struct error *error);

/* ---- host_trial.c: what happens when hutch tries ---- */

enum host_step {
    STEP_NAMESPACES, /* user, pid and mount, in one clone */
    STEP_ID_MAP,
    STEP_NETWORK,
    STEP_OTHER_NAMESPACES,
    STEP_HOSTNAME,
    STEP_MOUNT,
    STEP_BIND,
    STEP_PROC,
    STEP_PIVOT,
    STEP_COUNT
};

#define STEP_NOT_REACHED (-1)

struct host_trial {
    int outcome[STEP_COUNT]; /* 0, an errno, or STEP_NOT_REACHED */
    bool clone_is_filtered;  /* seccomp answers a request for a user namespace, not the kernel */
};

void host_try(struct host_trial *trial);

/* ---- host_facts.c: what can be read, even where the first step fails ---- */

/* What hutch runs inside. */
enum outer {
    OUTER_NONE,
    OUTER_DOCKER, /* or a container of no known kind */
    OUTER_PODMAN,
    OUTER_POD,
    OUTER_HUTCH,
    OUTER_COUNT
};

struct host_facts {
    char kernel[65]; /* its release */
    enum outer outer;
    bool has_seccomp_filter;
    bool is_administrator;    /* has CAP_SYS_ADMIN, which lifts the two rules below */
    bool apparmor_restricts;  /* kernel.apparmor_restrict_unprivileged_userns is on */
    bool userns_clone_is_off; /* kernel.unprivileged_userns_clone is 0 */
    bool cannot_map_root;     /* is root, and lacks CAP_SETFCAP */
    bool in_chroot;
    char apparmor_label[128]; /* "docker-default (enforce)"; "" without AppArmor */
    char proc_cover[64];      /* one of the mounts that hide a part of /proc, or "" */
    char zero_quotas[256];    /* "user.max_user_namespaces=N ...": settings that lift each 0 */
};

void host_read_facts(struct host_facts *facts);

/* ---- host_findings.c ---- */

#define NESTED_FLAG "--policy nested"

enum verdict {
    VERDICT_OK,
    VERDICT_UNKNOWN, /* hidden behind a blocker */
    VERDICT_LIMITED, /* sandboxes start, and lack something */
    VERDICT_BLOCKED, /* no sandbox starts at the full level */
};

struct finding {
    const char *check; /* a stable name */
    enum verdict verdict;
    char *detail;
    char *fix;        /* or NULL */
    char *flag;       /* the option for the outer container that is the fix; or NULL */
    bool setup_helps; /* `hutch setup` applies the fix */
};

#define MAX_FINDINGS 16

struct findings {
    struct finding items[MAX_FINDINGS];
    size_t count;
};

struct finding *findings_add(struct findings *findings, const char *check, enum verdict verdict,
                             const char *format, ...) PRINTF(4);
void findings_free(struct findings *findings);
#define AUTO_FINDINGS __attribute__((cleanup(findings_free)))

/* Fails as host_check_full does, if any of the findings is a blocker. */
int host_refusal(const struct findings *findings, struct error *error);
/* The flags that lift every blocker that a flag can lift, as one new string; or NULL. */
char *host_container_flags(const struct findings *findings);
/* "run sudo /PATH/hutch setup", as a new string. */
char *host_setup_command(void);

/* ---- host_blockers.c: the causes and their fixes ---- */

/* Adds a finding for each thing that can keep a host from the full level. */
void host_diagnose(const struct host_facts *facts, const struct host_trial *trial,
                   struct findings *findings);

/* ---- host_survey.c: all that `hutch doctor` reports ---- */

/* Adds every finding, and returns the level that a start gets: "full", "confined" or NULL. */
const char *host_survey(const struct host_facts *facts, struct findings *findings);

/* ---- host_profile.c: the AppArmor profile that lifts Ubuntu's rule ---- */

/* Every such profile's name starts with this. */
#define HOST_PROFILE_PREFIX "hutch"

/* The file for the profile of a hutch installed under `prefix`, which ends in a slash. */
char *host_profile_path(const char *prefix);
char *host_profile_text(const char *prefix);
/* What loading it grants, and to whom, as lines of text. */
char *host_profile_warning(const char *prefix);
