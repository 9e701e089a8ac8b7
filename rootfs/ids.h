/* Private to rootfs/: what the sources that deal with ids share. */
#pragma once

#include "rootfs/store.h"

/* The path of a program in the system's own folders, whatever PATH says; or NULL. */
char *find_system_program(const char *name);

/* `text` has the form of /etc/subuid. Finds the first range of at least `count` ids that belongs
 * to the user, by `name` (which may be NULL) or by number. */
bool subids_find(const char *text, const char *name, uid_t uid, uint32_t count, uint32_t *first);
/* Whether anyone's range has an id among the ID_COUNT from `first`. */
bool subids_overlap(const char *text, uint32_t first);
