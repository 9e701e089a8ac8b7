/* How files get from the context, or from a stage, into a new tree: as a tarball that is packed
 * here and unpacked by the locked-down unpacker. */
#pragma once

#include "rootfs/image/unpacker.h"
#include "sandbox/build/build.h"

#include <archive.h>
#include <archive_entry.h>

/* ---- origin.c: where sources are found ---- */

struct origin {
    bool is_image; /* or a stage; else it is the context */
    struct image image;
    struct view view;
};

/* `from` is NULL for the context. */
int origin_open(const struct step *step, const char *from, struct origin *origin,
                struct error *error);
void origin_close(struct origin *origin);
bool is_left_out(const struct view *view, const char *name, mode_t mode);
/* Like view_find, for something that must be there and not be ignored. */
int find_source(struct view *view, const char *path, char name[PATH_MAX], struct node *node,
                struct error *error);
/* Adds the paths that a pattern with wildcards matches; or else the path itself. */
int match_sources(struct view *view, const char *pattern, struct strings *paths,
                  struct error *error);
/* Either may be empty. */
char *join_path(const char *folder, const char *name);

/* ---- pack.c: every target is relative ---- */

struct packing {
    struct archive *tar; /* NULL to do nothing but add to `key` */
    struct archive_entry_linkresolver *links;
    struct sha256_ctx key;
    bool keeps_owners; /* else all is `uid` and `gid`'s */
    uint32_t uid, gid;
    int mode; /* -1 keeps each file's own */
};

int pack_header(struct packing *packing, struct archive_entry *entry, struct error *error);
/* A file becomes `target`, and a folder's content goes into it. */
int pack_source(struct packing *packing, struct view *view, const char *path, const char *target,
                struct error *error);
/* These two add nothing to the key. */
int pack_open_file(const struct packing *packing, int file, const char *target,
                   struct error *error);
int pack_new_folder(const struct packing *packing, const char *target, struct error *error);

/* ---- tarballs.c: the archives that ADD unpacks ---- */

/* Returns 1 or 0. */
int is_tarball(const struct id_map *ids, int file, struct error *error);
/* Packs its entries, beneath `target`. Adds nothing to the key. After an error of the kind
 * NO_END_MARK, all are packed. */
int pack_tarball(const struct id_map *ids, const struct packing *packing, int file,
                 const char *target, struct error *error);

/* ---- transfer.c ---- */

struct transfer {
    struct packing *packing;
    int (*pack)(void *owner, struct error *error);
    void *owner;
    bool reads_image;             /* so `pack` runs in a child that is root of the store's id map */
    const struct id_map *owners;  /* of the new tree */
    const struct strings *layers; /* that it will lie on */
    const char *tree;             /* in the work folder; is made */
    int output;
};

int transfer_run(const struct build *build, struct transfer *transfer, uint64_t *bytes,
                 struct error *error);
