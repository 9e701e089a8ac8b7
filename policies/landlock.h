/* Private to policies/: Landlock's interface, some of it newer than the headers that hutch builds
 * with. */
#pragma once

#include "policies/policies.h"

#include <linux/landlock.h>

#define ACCESS_TRUNCATE (UINT64_C(1) << 14) /* ABI 3 */
#define ACCESS_ALL ((ACCESS_TRUNCATE << 1) - 1)
#define ACCESS_READ \
    (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_USE (ACCESS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_OWN (ACCESS_ALL & ~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK))

struct ruleset {
    int fd;
    uint64_t handled;
};

/* Denies as much of ACCESS_ALL as this kernel knows. Later rights, to a device's ioctl and to a
 * socket's path, are left to the filter and the broker, which hold those on every kernel. With
 * `scoped`, it also keeps signals and abstract sockets inside, where the kernel can. */
int ruleset_open(struct ruleset *ruleset, bool scoped, struct error *error);
void ruleset_close(struct ruleset *ruleset);
/* Allows as much of `access` as applies to that file or folder. */
int ruleset_allow(const struct ruleset *ruleset, int fd, uint64_t access);
int ruleset_enforce(const struct ruleset *ruleset, struct error *error);
