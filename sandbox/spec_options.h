/* Private to the spec*.c files: the one table of options. */
#pragma once

#include "sandbox/spec.h"

#define MAX_LIST_ITEMS 4096

enum option_place {
    ANYWHERE,
    FLAG_ONLY,
    POLICY_ONLY,
};

/* A part of a string. */
struct span {
    const char *start;
    size_t length;
};

/* Every value is handled as text; a switch's is "true" or "false". */
struct sandbox_option {
    struct flag flag;
    /* Checks a resolved value and stores it; looks at nothing else. NULL for an option that
     * options_resolve uses up, or whose value is not text. */
    int (*apply)(struct spec *spec, const char *text, struct error *error);
    /* Adds what a value stands for, free of the caller's files and variables. `folder` is where
     * relative paths start. NULL if the value stands for itself. */
    int (*resolve)(const char *text, const char *folder, struct strings *values,
                   struct error *error);
    /* What an item of a list is about. A later item about the same thing replaces it. */
    struct span (*subject)(const char *text);
    const char *fallback; /* the value when nothing gives one */
    enum option_place place;
    bool takes_number;
    bool is_exclusive; /* only an item of a later layer may replace one */
    bool is_mount;     /* these lists share their subjects */
};

struct option_key {
    char text[32];
};

/* ---- spec.c ---- */

/* NULL past the last. */
const struct sandbox_option *option_at(size_t index);
struct option_key option_key(const struct sandbox_option *option);
/* Takes "-" for "_", and any letter case. */
bool option_has_key(const struct sandbox_option *option, const char *key);
/* NULL if none has that key. */
const struct sandbox_option *option_find(const char *key);
/* The index of `word` among `choices`, which end with NULL, in any letter case. */
int option_choose(const char *word, const char *const *choices, const char *what,
                  struct error *error);

int apply_user(struct spec *spec, const char *text, struct error *error);

/* ---- spec_layer.c ---- */

/* Checks that `layer` is an object of known options, each given once. `folder` is that of its
 * policy file, or NULL for the flags. */
int layer_check_keys(const cJSON *layer, const char *folder, struct error *error);
/* Reads "policy" or "extends". Leaves *name alone if the layer has none. */
int layer_parent(const cJSON *layer, const char *key, const char **name, struct error *error);
/* Checks and resolves each value of a layer, and lays it over `options`. */
int layer_merge(cJSON *options, const cJSON *layer, const char *folder, struct error *error);
/* A path as seen from `folder` (NULL for the working directory), with "~/" for the home. */
char *path_from(const char *folder, const char *path);
/* json_read_file, with advice for a file that a person wrote. */
cJSON *read_users_json(const char *path, struct error *error);

/* ---- spec_mounts.c ---- */

int apply_workdir(struct spec *spec, const char *text, struct error *error);
int apply_volume(struct spec *spec, const char *text, struct error *error);
int apply_tmpfs(struct spec *spec, const char *text, struct error *error);
int apply_device(struct spec *spec, const char *text, struct error *error);
int apply_shm_size(struct spec *spec, const char *text, struct error *error);
int resolve_volume(const char *text, const char *folder, struct strings *values,
                   struct error *error);
int resolve_tmpfs(const char *text, const char *folder, struct strings *values,
                  struct error *error);
int resolve_device(const char *text, const char *folder, struct strings *values,
                   struct error *error);
struct span bind_subject(const char *text);
struct span tmpfs_subject(const char *text);
void mounts_spec_free(struct mounts_spec *mounts);

/* ---- spec_limits.c ---- */

/* A size that is too small to be meant, as its unit was forgotten, is an error. */
int parse_size_from(const char *text, uint64_t least, uint64_t *bytes, struct error *error);
int apply_memory(struct spec *spec, const char *text, struct error *error);
int apply_cpus(struct spec *spec, const char *text, struct error *error);
int apply_pids(struct spec *spec, const char *text, struct error *error);
int apply_disk(struct spec *spec, const char *text, struct error *error);
int apply_timeout(struct spec *spec, const char *text, struct error *error);
int apply_ulimit(struct spec *spec, const char *text, struct error *error);
int resolve_ulimit(const char *text, const char *folder, struct strings *values,
                   struct error *error);

/* ---- spec_network.c ---- */

int apply_net(struct spec *spec, const char *text, struct error *error);
int apply_allow_host(struct spec *spec, const char *text, struct error *error);
int apply_add_host(struct spec *spec, const char *text, struct error *error);
int apply_publish(struct spec *spec, const char *text, struct error *error);
int resolve_publish(const char *text, const char *folder, struct strings *values,
                    struct error *error);
struct span publish_subject(const char *text);
struct span whole_subject(const char *text);
struct span added_host_subject(const char *text);
/* A layer that says "none" takes back what the layers below it opened. */
void network_override(cJSON *options, const char *mode);
/* Checks the options against each other. */
int network_spec_check(const struct network_spec *network, struct error *error);
void network_spec_free(struct network_spec *network);

/* ---- spec_gpus.c ---- */

int apply_gpus(struct spec *spec, const char *text, struct error *error);

/* ---- spec_env.c ---- */

int apply_env(struct spec *spec, const char *text, struct error *error);
int resolve_env(const char *text, const char *folder, struct strings *values, struct error *error);
int resolve_env_file(const char *text, const char *folder, struct strings *values,
                     struct error *error);
/* What comes before the "=". */
struct span name_subject(const char *text);
