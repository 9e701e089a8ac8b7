/* Private to rootfs/: the layers of one overlay, entered in step. */
#pragma once

#include "base/tree.h"

#include <limits.h>

/* The work folder that overlayfs wants beside a writable layer. */
#define WORK_FOLDER "%s.work"
/* In that folder, once the layer is a whole, flat copy of those below: the bytes that it took. */
#define FLAT_MARK "flat"

#define OPAQUE_ATTRIBUTE "user.overlay.opaque"
#define WHITEOUT_ATTRIBUTE "user.overlay.whiteout"

/* What one side has under a name; the mode is 0 for nothing. */
struct node {
    mode_t mode;
    off_t size;
    int folder; /* valid until the stack moves */
    const char *name;
};

/* Layer 0 is the writable one. The others are entered as if it were not there. */
struct stack {
    struct trail *layers;
    size_t count;
    size_t depth;        /* a layer has the present folder if its trail is this deep */
    bool crosses_mounts; /* it is a plain folder, and no overlay's layer */
};

#define AUTO_STACK __attribute__((cleanup(stack_close)))

int stack_open(struct stack *stack, const struct strings *paths, struct error *error);
void stack_close(struct stack *stack);
/* Returns 1 if the writable layer has the name, even as a whiteout; else 0, or -1. */
int stack_find_upper(const struct stack *stack, const char *name, struct node *node);
int stack_find_lower(const struct stack *stack, const char *name, struct node *node);
/* Returns 1 if the writable layer has a folder there that hides the lower ones; else 0, or -1. */
int stack_enter(struct stack *stack, const char *name);
int stack_leave(struct stack *stack);
/* The names of all layers, sorted, repeats included. */
int stack_names(const struct stack *stack, struct strings *names, size_t *spent);
/* The same for one folder. */
int node_find(int folder, const char *name, struct node *node);
int node_open(const struct node *node, struct stat *status);
ssize_t node_link(const struct node *node, char target[PATH_MAX]);
bool folder_is_opaque(int folder);

/* ---- copy.c ---- */

struct layers_copy {
    const int *sources; /* uppermost first */
    size_t source_count;
    int folder;
    const char *name;    /* in `folder`: the copy, empty so far */
    int work;            /* an empty folder on the same mount */
    bool keeps_marks;    /* of its one source: whiteouts and opaque folders */
    struct stat skipped; /* a folder that is copied as empty */
    uint64_t bytes;      /* the result, as the disk limit counts them */
};

/* Copies what an overlay of the sources would show. */
int layers_copy(struct layers_copy *job, struct error *error);
