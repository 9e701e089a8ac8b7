/* Shared by the files that build a sandbox's mounts. */
#pragma once

#include "rootfs/layers.h"
#include "rootfs/mounts.h"

#include <sys/mount.h>

/* Before glibc 2.36 these come from the kernel's header, which clashes with later versions. */
#ifndef MOUNT_ATTR_RDONLY
#include <linux/mount.h>
#endif

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* ---- mount_ops.c. Every target is resolved once, under `root`, and used by descriptor. The
 * working directory must be /proc/self/fd, which makes a descriptor's number a path. ---- */

/* Opens `path` as if `root` were "/", making what is missing of it. */
int open_inside(int root, const char *path, bool is_directory, struct error *error);
/* The same for a mount point, which some places must not be. */
int open_target(int root, const char *path, bool is_directory, struct error *error);
int open_target_for(int tree, int root, const char *path, struct error *error);
/* Each mounts a new filesystem. Beside a `target`, `path` is only for messages. */
int mount_at(int target, const char *path, const char *type, unsigned long flags,
             const char *options, struct error *error);
int mount_new(int root, const char *path, const char *type, unsigned long flags,
              const char *options, struct error *error);
/* A detached, private copy of the mounts at and below `path`, with MOUNT_ATTR_* bits added. */
int detach_tree(int dir, const char *path, uint64_t attributes, struct error *error);
int move_tree(int tree, int target, const char *path, struct error *error);
int attach_tree(int tree, int root, const char *path, struct error *error);
/* Detaches and attaches, and returns the tree. */
int bind_tree(int dir, const char *source, uint64_t attributes, int root, const char *path,
              struct error *error);
/* Quicker than bind_tree, for a file of a filesystem that init has just mounted. */
int bind_file(int dir, const char *name, bool read_only, int root, const char *path,
              struct error *error);
/* A link on the way to a mount point may pass through a folder that a mount then hides. */
int check_leads_to(int root, const char *path, int tree, struct error *error);
int idmap_tree(int tree, int user_namespace);
int make_read_only(int mount);

/* These take a clean path relative to `tree`, follow no link, and do nothing where no command can
 * get. If the last name is a link, the first mounts the link itself. */
int bind_onto_itself(int tree, const char *path, uint64_t attributes, struct error *error);
/* Hides a folder, if it exists, under an empty one. */
int cover_folder(int tree, const char *path, struct error *error);
/* Hides the store if `tree`, which was mounted from `source`, contains it. */
int cover_store(const struct store *store, int tree, const char *source, struct error *error);

/* ---- mount_writable.c ---- */

/* Mounts the writable layer `upper`, a folder in `folder`, onto itself with `lowers` beneath, and
 * returns that mount. `lowers` has the top layer first. */
int mount_writable(const struct mount_plan *plan, const int *lowers, size_t lower_count, int folder,
                   const char *upper, struct error *error);

/* ---- mount_system.c ---- */

/* The host's network files, read while the caller's rights last. */
struct host_files {
    struct buffer hosts, resolver;
};

int mount_proc_and_dev(const struct mount_plan *plan, const struct host_files *host, int root,
                       struct error *error);

int mount_sys(const struct mount_plan *plan, int root, struct error *error);

/* ---- mount_extras.c: the volumes, tmpfs and devices that the user asked for ---- */

int detach_volume(const struct mount_plan *plan, const struct volume *volume, struct error *error);
/* `trees` gets a detached mount for each volume, then each device, then each nested mount. */
int detach_extras(const struct mount_plan *plan, int *trees, struct error *error);
int mount_extras(const struct mount_plan *plan, const int *trees, int folder, int root,
                 struct error *error);

/* ---- nested_plan.c and mount_nested.c: hutch inside ---- */

/* After guards_find. */
int nested_plan(struct mount_plan *plan, struct error *error);
int detach_nested(const struct mount_plan *plan, int *trees, struct error *error);
/* `target` is NESTED_PREFIX. */
int mount_nested(const struct mount_plan *plan, const int *trees, int folder, int target, int root,
                 struct error *error);
/* Refuses a target in a writable volume. `volumes` are their mounts. */
int check_mount_stays(const struct mount_plan *plan, const int *volumes, int target,
                      const char *path, struct error *error);

/* ---- mount_guard.c ---- */

bool is_own_file(const struct mount_plan *plan, const char *path);
/* `tree` is the writable volume's mount, once it is attached. */
int guard_volume(const struct mount_plan *plan, const struct volume *volume, int tree,
                 struct error *error);

/* ---- host_image.c ---- */

int host_image_fill(int layer, struct error *error);
int host_image_mount(const struct store *store, int root, struct error *error);
