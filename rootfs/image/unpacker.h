/* The unpacker: a locked-down process that writes one tarball into one folder. */
#pragma once

#include "rootfs/image/digest.h"
#include "rootfs/image/image.h"

#define TOO_MANY_BYTES "it unpacks to more than %s; if that is expected, raise --max-size"
#define TOO_MANY_FILES "it holds more than %ju files; if that is expected, raise --max-files"

/* An xz stream says how much memory it gets, and may say 4 GiB. */
#define UNPACKER_MAX_MEMORY (1024 * MIB)

struct unpack_job {
    int input;
    const char *blob_digest; /* of the input as it is; NULL if that needs no check */
    const char *diff_id;     /* of a layer, decompressed; NULL for a tarball without whiteouts */
    const char *tree;        /* in the work folder; is made */
    char *const *lowers;     /* absolute paths of the layers below, lowest first */
    size_t lower_count;
    struct limits limits;
    bool may_hold_images; /* if it does, its files are made readable for the caller */
    bool is_for_add;      /* see NO_END_MARK; and gzip may have been applied twice */
};

/* Written by the unpacker as it goes, in memory that its parent shares. */
struct tally {
    uint64_t files, bytes;
    uint64_t decompressed; /* also headers, padding and all else that is not written */
    uint64_t squashed, devices, lost_attributes;
    struct digest digest; /* of the decompressed tarball */
    bool holds_images;    /* it is an OCI layout, or comes from `docker save` */
};

struct unpacker {
    pid_t pid;  /* 0 unless it was started and not yet waited for */
    int socket; /* becomes readable when it ends */
    struct unpacker_report {
        struct tally tally;
        struct error error;
    } * report;
};

/* The lower layers must exist, but may still be filling: the unpacker waits if it needs them. */
int unpacker_start(const struct store *store, const struct work *work, const struct unpack_job *job,
                   struct unpacker *unpacker, struct error *error);
void unpacker_lowers_are_whole(const struct unpacker *unpacker);
int unpacker_wait(struct unpacker *unpacker, struct tally *tally, struct error *error);
/* Does nothing to one that is not running. */
void unpacker_kill(struct unpacker *unpacker);

/* ---- budget.c ---- */

/* Fails unless `needed` bytes fit on the folder's disk, with room to spare. */
int check_free_space(int folder, uint64_t needed, struct error *error);
void tally_add(struct tally *sum, const struct tally *more);
/* Gives a notice for each kind of thing that could not be kept. */
void tally_report(const struct tally *tally, enum id_mode mode);
