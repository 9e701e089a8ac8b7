/* What import.c and unpack.c share. */
#pragma once

#include "rootfs/image/image.h"

#include <time.h>

/* What even the smallest file takes on the disk. */
#define DISK_BLOCK (4 * KIB)

struct unpacking {
    const struct import *import;
    struct tarball *tarball;
    int root;
    /* The folder that entries are going into, and the time to give back to it afterwards. */
    char *folder_path;
    int folder;
    struct timespec folder_time;
    uint64_t files, bytes, unchecked_bytes;
    uint64_t squashed, devices, lost_attributes;
};

/* ---- import.c ---- */

/* Counts what is about to be written against the limits and the disk, and shows progress. */
int account(struct unpacking *unpacking, uint64_t files, uint64_t bytes, struct error *error);
/* Refuses a file from its header, before any of it is written. */
int check_file_fits(const struct unpacking *unpacking, struct archive_entry *entry,
                    struct error *error);

/* ---- unpack.c ---- */

int unpack_all(struct unpacking *unpacking, struct error *error);
