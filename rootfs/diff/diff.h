/* hutch-diff: compares a sandbox's writable layers with what lies below them. It runs on the host
 * with the caller's rights, while the sandbox may be changing those layers. So it looks up one name
 * at a time in a folder that is already open, lets the kernel follow no link, and opens only
 * folders and regular files. */
#pragma once

#include "rootfs/layers.h"

/* ---- places.c: where things are in the sandbox's tree ---- */

/* Paths in the sandbox have no trailing slash, so the root is "". */
struct mount {
    char *target;
    struct strings layers; /* on the host, top first; none unless it is an overlay */
};

struct layout {
    struct mount *mounts;
    size_t count;
    char *workdir;
};

/* What follows `folder` in `path` ("" or "/..."), or NULL if it is not at or below it. */
const char *path_below(const char *path, const char *folder);
/* Sorts the mounts and resolves their targets. */
int layout_settle(struct layout *layout, struct error *error);
void layout_free(struct layout *layout);
/* Follows the links of the image and the volumes' sources, not those that the sandbox made. */
char *layout_resolve(const struct layout *layout, const char *path, struct error *error);
const struct mount *layout_mount_of(const struct layout *layout, const char *path);
/* Whether hutch has to make this path in the mount, to mount something or to start there. */
bool layout_needs(const struct layout *layout, const struct mount *mount, const char *path);

/* ---- compare.c ---- */

struct change {
    const char *path;
    struct node old, new;
};

struct report {
    /* Returns -1, 0, or 1 if it wants no more. */
    int (*change)(const struct change *change, struct error *error);
    /* If given, a deleted folder is reported file by file, before a file that took its place.
     * Told of a folder that is newly empty (`remains`), and of an empty one that was deleted. */
    void (*empty_folder)(const char *path, bool remains);
};

int compare_layout(const struct layout *layout, const char *scope, const struct report *report,
                   struct error *error);
/* Fills in the error from errno. Returns -1. */
int fail_reading(struct error *error, const char *path);

/* ---- output.c: standard output ---- */

#define REPLY_MOST (16 * MIB)

struct format {
    bool json;
    bool for_reply; /* at most REPLY_MOST bytes */
};

void output_start(struct format chosen);
void output_raw(const char *text);
/* Part of a patch: whole UTF-8 characters, escaped for JSON or a terminal where need be. */
void output_text(const char *data, size_t size);
void output_format(const char *text_format, ...) PRINTF(1);
/* Whether a reply has reached its cap, or a write has failed. */
bool output_is_full(void);
int output_finish(struct error *error);

/* ---- listing.c, patch.c ---- */

int print_listing(const struct layout *layout, const char *scope, struct format format,
                  struct error *error);
int print_patch(const struct layout *layout, const char *scope, struct format format,
                struct error *error);

/* ---- patch_file.c, binary.c ---- */

/* One file's or link's part of a patch. Either side may be NULL; if neither is, they have the same
 * type. `name` is what the patch calls it. */
int print_file_patch(const struct node *old, const struct node *new, const char *name);
/* A "literal" hunk of `size` bytes: `data`, or if that is NULL, the start of the file `fd`. */
int print_literal(const char *data, int fd, size_t size);
