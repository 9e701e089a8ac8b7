/* The one value that describes a sandbox, and the options that produce it.
 *
 * Flags and policy files both give a JSON object of options. options_resolve merges them into one
 * that stands alone; that is what a sandbox stores, and what spec_parse reads. */
#pragma once

#include "base/json.h"
#include "cgroup/cgroup.h"
#include "netns/netns.h"
#include "policies/policies.h"
#include "rootfs/images.h"
#include "rootfs/mounts.h"

enum flag_kind {
    FLAG_SWITCH, /* takes no value; becomes true (or false, given as --name=false) */
    FLAG_VALUE,  /* becomes a string; the last one wins */
    FLAG_LIST,   /* may be repeated; becomes an array of strings */
};

/* A command-line flag. Its key in JSON is its name with "_" for "-". */
struct flag {
    const char *name;
    char letter; /* or 0 */
    enum flag_kind kind;
    const char *value; /* for the help: "SIZE" */
    const char *help;
};

/* The flags that describe a sandbox; NULL past the last. */
const struct flag *sandbox_flag(size_t index);

enum level {
    LEVEL_BEST, /* full, unless the host forbids that */
    LEVEL_FULL,
    LEVEL_CONFINED,
};

struct gpus {
    bool all;
    uint64_t count;  /* the first so many */
    uint64_t chosen; /* a bit for each /dev/nvidiaN */
};

/* Strings are NULL when not given, but for image and policy. */
struct spec {
    cJSON *options; /* what it was parsed from */
    char *name;
    char *policy;
    char *image;
    char *hostname;
    char *workdir; /* absolute */
    char *user;    /* NAME|UID[:GROUP|GID], looked up inside */
    char *entrypoint;
    struct strings env; /* NAME=VALUE */
    enum level level;
    enum pull_policy pull;
    double timeout; /* seconds for the whole sandbox; 0 for none */
    struct network_spec network;
    struct limits limits;
    struct mounts_spec mounts;
    struct gpus gpus;
    struct lockdown_spec lockdown;
};

/* Lays the flags over their policy and its parents. The result depends on no file, directory or
 * variable of the caller: paths are absolute, and env files and seccomp profiles are read in. */
cJSON *options_resolve(const cJSON *flags, struct error *error);
/* Its two steps. The second adds the defaults, which depend on the level. */
cJSON *options_merge(const cJSON *flags, struct error *error);
void options_add_defaults(cJSON *options);
/* The level that resolved options ask for. */
enum level options_level(const cJSON *options);
/* Checks every option. The spec keeps its own copy of them. */
int spec_parse(const cJSON *options, struct spec *spec, struct error *error);
/* Takes a zeroed spec too. */
void spec_free(struct spec *spec);

/* ---- spec_gpus.c ---- */

bool spec_has_gpus(const struct spec *spec);
/* For a start: adds this host's devices and driver to the mounts, and their folders to `env`. */
int spec_add_gpus(struct spec *spec, struct strings *env, struct error *error);

/* ---- spec_image.c: what an image's config adds ---- */

enum purpose {
    FOR_ONE_COMMAND,
    FOR_SERVICE, /* it stays, and runs the image's command if it is given none */
    FOR_STAYING,
};

/* Takes the image's user and working directory, where no option gave one. */
int spec_take_defaults(struct spec *spec, const cJSON *config, struct error *error);
/* Turns the words that the user gave into the whole command, by Docker's rules. */
int spec_command(const struct spec *spec, const cJSON *config, enum purpose purpose,
                 struct strings *command, struct error *error);
