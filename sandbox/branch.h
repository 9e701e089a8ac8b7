/* Snapshots, forks and restores, as the command line uses them. See docs/snapshots.md. */
#pragma once

#include "rootfs/images.h"
#include "sandbox/sandbox.h"

#define MAX_FORKS 1000

/* ---- capture.c: a copy of what a sandbox has written, at one moment ---- */

struct capture {
    const struct store *store;
    const struct record *record;
    struct spec spec;
    struct work work;
    struct image image;    /* with the root's changes on top, unless the image is "host" */
    struct strings layers; /* other writable layers, copied to folders of those names in `copies` */
    int copies;
    cJSON *shells;
    bool measures;
    uint64_t bytes; /* of the root's changes, if it measures */
    bool has_heirs; /* a fork's children use all its layers */
};

#define AUTO_CAPTURE __attribute__((cleanup(capture_close)))

/* Fails unless the sandbox has layers. `verb` is for the message. */
int capture_check(const struct record *record, const char *verb, struct error *error);
/* A running sandbox is frozen meanwhile, and a stopped one locked. Without `all`, only the root is
 * copied. */
int capture_take(struct capture *capture, const struct store *store, const struct record *record,
                 bool all, struct error *error);
/* Gives a new sandbox a copy of `layers`. The last to ask may have the captured ones themselves. */
int capture_hand_on(const struct capture *capture, const struct record *child, bool is_last,
                    struct error *error);
/* Adds a sentence for each thing that a copy of the sandbox lacks, of those that it has. */
void capture_note_losses(const struct capture *capture, struct strings *notes);
void capture_close(struct capture *capture);

/* ---- snapshot.c and fork.c. Each returns the result of its method. ---- */

cJSON *sandbox_snapshot(const struct store *store, const struct record *record, const char *image,
                        struct error *error);
/* Needs the lock. Makes the image that of the sandbox, whose root starts afresh at its next start.
 * Unless `shells` is NULL, it gets those of the snapshot, or NULL. */
int record_restore(const struct store *store, struct record *record, const char *image,
                   cJSON **shells, struct error *error);

struct fork_options {
    const char *name; /* may be NULL; several children get "-1" and so on after it */
    uint64_t count;
    bool share_volumes;
    pid_t owner; /* or 0 */
};

/* Starts all the children, or none. */
cJSON *sandbox_fork(const struct store *store, const struct record *record,
                    const struct fork_options *options, struct error *error);
