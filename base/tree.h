/* Reading trees of any depth that someone else may be changing. */
#pragma once

#include "base/base.h"

#include <sys/stat.h>

/* The folders from the top of a walk down to the present one. Only the last few are held open;
 * the others are found again through ".." on the way up. Starts zeroed. */
struct trail {
    struct trail_step *steps;
    size_t depth, capacity;
};

/* Takes the descriptor, which is of a folder in the present one. */
void trail_push(struct trail *trail, int folder);
/* Fails with ESTALE if a folder was moved, so that ".." is no longer the way back. */
int trail_pop(struct trail *trail);
int trail_folder(const struct trail *trail);
void trail_free(struct trail *trail);

/* What the names held by one walk may add up to. */
#define TREE_NAME_BUDGET (256 * MIB)

/* Adds a folder's names to the list, and their cost to *spent. Fails with E2BIG past the budget. */
int read_names(int folder, struct strings *names, size_t *spent);
/* Opens a regular file for reading, without waiting on a FIFO or waking a device. Fails with EISDIR
 * for a folder and ENXIO for another type; then `status` says which. */
int open_regular(int dir, const char *path, uint64_t resolve, struct stat *status);
/* "file", "directory", "symlink", "fifo", "socket" or "device" */
const char *file_type_name(mode_t mode);
