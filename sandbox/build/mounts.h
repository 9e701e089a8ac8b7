/* The --mount flags of a RUN. */
#pragma once

#include "sandbox/build/build.h"

struct run_mount {
    enum {
        MOUNT_BIND,
        MOUNT_CACHE,
        MOUNT_TMPFS
    } type;
    char *target;        /* absolute */
    char *source;        /* in the context; or the id of a cache */
    char *size;          /* of a tmpfs; or NULL */
    bool is_writable;    /* for a bind, into a copy that is dropped */
    bool is_exclusive;   /* no other build may use the cache meanwhile */
    bool is_for_another; /* the cache names an owner */
    int lock;
    struct destination place;
};

struct run_mounts {
    struct run_mount *items;
    size_t count;
};

/* Adds to the key all that the mounts bring to the command, but the content of caches. */
int run_mounts_read(const struct step *step, struct run_mounts *mounts, struct sha256_ctx *key,
                    struct error *error);
/* Adds them to a sandbox's flags. */
int run_mounts_prepare(const struct step *step, struct run_mounts *mounts, cJSON *flags,
                       struct error *error);
/* Removes the mount points that the sandbox had to make, from its layer in the work folder. */
int run_mounts_clear(const struct step *step, const struct run_mounts *mounts, const char *tree,
                     struct error *error);
void run_mounts_free(struct run_mounts *mounts);
