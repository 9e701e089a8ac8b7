/* The --mount flags of a RUN. Nothing of the host's is mounted: only folders in the store's cache.
 */
#pragma once

#include "sandbox/build/pack.h"

#define MOUNT_FLAG "--mount="
/* Where a RUN finds a heredoc that names its interpreter. */
#define SCRIPT_PATH "/dev/pipes/script"

struct run_mount {
    enum {
        MOUNT_BIND,
        MOUNT_CACHE,
        MOUNT_TMPFS
    } type;
    char *target;        /* absolute */
    char *source;        /* in the origin; or the id of a cache */
    char *from;          /* of a bind; or NULL */
    char *size;          /* of a tmpfs; or NULL */
    bool is_writable;    /* for a bind, into a copy that is dropped */
    bool is_exclusive;   /* no other build may use the cache meanwhile */
    bool is_for_another; /* the cache names an owner */
    int lock;
    struct origin origin;
    struct packing packing;
    struct destination place;
};

struct run_mounts {
    const struct step *step;
    struct run_mount *items;
    size_t count;
    char *scratch; /* in the store, once it is made: holds the binds' copies and the script */
    int scratch_lock;
};

/* ---- mount_flags.c ---- */

/* Adds to the key all that the mounts bring to the command, but the content of caches. */
int run_mounts_read(const struct step *step, struct run_mounts *mounts, struct sha256_ctx *key,
                    struct error *error);

/* ---- mounts.c ---- */

/* These two add to a sandbox's flags. */
int run_mounts_prepare(struct run_mounts *mounts, cJSON *flags, struct error *error);
int run_mounts_add_script(struct run_mounts *mounts, const char *script, cJSON *flags,
                          struct error *error);
/* Removes the mount points that the sandbox had to make, from its layer. */
int run_mounts_clear(const struct run_mounts *mounts, int layer, struct error *error);
void run_mounts_free(struct run_mounts *mounts);
