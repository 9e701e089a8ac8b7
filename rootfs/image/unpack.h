/* What the files that run in the unpacker share.
 *
 * A path here is clean: "." for the root, else "./a/b". A real path has no symbolic link in it. */
#pragma once

#include "rootfs/image/unpacker.h"
#include "rootfs/layers.h"

#include <time.h>

/* What even the smallest file takes on the disk. */
#define DISK_BLOCK (4 * KIB)
#define MAX_NAME_DEPTH 256
#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARK ".wh..wh..opq"
#define DAMAGED "it is damaged or cut short (%s); fetch or make it again"

struct archive_entry;

struct unpacking {
    const struct unpack_job *job;
    struct tally *tally;
    bool single_id;
    bool only_copied; /* the store cannot hold overlays, so no kernel will read the layer */
    struct tarball *tarball;
    int root;
    uint64_t unchecked_bytes;

    struct stack lowers; /* without a layer 0 */
    char *lowers_path;   /* the folder that the stack is in */
    int lowers_signal;   /* gives a byte once they are whole; then -1 */
    void *borrowed;      /* tsearch(3): the paths that are copies from below, and not entries */
};

/* ---- input.c ---- */

/* To be freed with free(3). `digest` may be NULL. */
struct input *input_open(int fd, const char *digest);
/* Returns the size of the next piece, or 0 after the last. */
ssize_t input_read(struct input *input, const void **data, struct error *error);

/* ---- tarball.c ---- */

/* For ADD, the kind of tarball_next's error if all is sound but that tar's end mark is missing. */
#define NO_END_MARK "no_end_mark"

struct tarball *tarball_open(const struct unpack_job *job, struct tally *tally,
                             struct error *error);
/* Returns 1, or 0 once the whole input has been read and found sound. */
int tarball_next(struct tarball *tarball, struct archive_entry **entry, struct error *error);
/* The next piece of the entry's content. Returns 1, or 0 after the last. */
int tarball_read(struct tarball *tarball, const void **data, size_t *size, int64_t *offset,
                 struct error *error);
struct digest tarball_digest(struct tarball *tarball);
void tarball_close(struct tarball *tarball);

/* ---- budget.c ---- */

/* Counts what is about to be written against the limits and the disk. */
int account(struct unpacking *unpacking, uint64_t files, uint64_t bytes, struct error *error);
/* Refuses a file from its header, before any of it is written. */
int check_file_fits(const struct unpacking *unpacking, struct archive_entry *entry,
                    struct error *error);

/* ---- entry.c ---- */

void entry_free(struct archive_entry **entry);
#define AUTO_ENTRY __attribute__((cleanup(entry_free)))
/* Describes a file of a layer, with no name. Sets `fd` for a regular file or a folder. */
struct archive_entry *entry_from_node(const struct node *node, int *fd);
/* Fails with EEXIST if the name is taken. Sets `fd` for a regular file or a folder. */
int entry_create(int folder, const char *name, struct archive_entry *entry, int *fd);
/* `name` in `folder` has the entry's type. `fd` is it, or -1. */
int entry_apply(struct unpacking *unpacking, struct archive_entry *entry, int folder,
                const char *name, int fd);
void clear_attributes(int fd);

/* ---- view.c: the new layer as it looks over those below ---- */

/* A folder of the new layer, open for changes that leave its time as it was. */
struct place {
    char *path; /* real */
    int fd;
    struct timespec time;
};

void place_leave(struct place *place);
#define AUTO_PLACE __attribute__((cleanup(place_leave)))
/* Follows links as if the image were "/", and makes what is missing. */
int place_enter(struct unpacking *unpacking, const char *path, struct place *place,
                struct error *error);
/* Whether a path leads to a folder: 1 or 0. */
int view_has_folder(struct unpacking *unpacking, const char *path, struct error *error);
/* Makes sure that the new layer has the name, by a copy from below if need be. Returns 1, or 0 if
 * there is no such name. */
int view_borrow(struct unpacking *unpacking, const struct place *place, const char *name,
                struct error *error);
/* Notes that the name is now one of the tarball's own. */
void view_claim(struct unpacking *unpacking, const struct place *place, const char *name);
/* Removes what the new layer has under the name. */
int view_clear(const struct place *place, const char *name, struct error *error);
/* Deletes what the layers below have under the name; the tarball's own entries stay. */
int view_hide(struct unpacking *unpacking, const struct place *place, const char *name,
              struct error *error);
/* The same for every name in the place. */
int view_hide_all(struct unpacking *unpacking, const struct place *place, struct error *error);

/* ---- unpack.c ---- */

int unpack_all(struct unpacking *unpacking, struct error *error);
