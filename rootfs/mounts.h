/* What a sandbox sees on disk. */
#pragma once

#include "rootfs/nested.h"
#include "rootfs/store.h"

#define MAX_VOLUMES 128

/* In a sandbox's folder: the writable layer of its root, and of the overlay volume with index N. */
#define SANDBOX_UPPER "upper"
#define SANDBOX_VOLUME_UPPER "upper-%zu"
/* In the same folder: the only layer of the image "host". */
#define SANDBOX_HOST_LAYER "host"
/* In the same folder: the volume for the store of a hutch inside. */
#define SANDBOX_NESTED "nested"
/* In the store: mount points and small files, laid over every image. */
#define STORE_SKELETON "skeleton-1"

#define HOSTS_HANDLE ".hosts"

/* In the store: how the name of a cache mount of `hutch image build` begins. */
#define STORE_BUILD_MOUNT "cache/mount-"

/* Where --tools shows the cache. On /dev, its mount point leaves no trace in a layer, and is in the
 * way of no volume. */
#define TOOLS_TARGET "/dev/hutch"

enum volume_mode {
    VOLUME_RW,
    VOLUME_RO,
    VOLUME_OVERLAY
};

/* Every target is absolute and clean: no ".", ".." or doubled or trailing slash, and not "/". */
struct volume {
    char *source; /* absolute, with no symbolic link */
    char *target;
    enum volume_mode mode;
};

struct tmpfs {
    char *target;
    uint64_t size; /* 0: the kernel's default */
    mode_t mode;
    bool noexec, read_only;
};

struct device {
    char *source; /* absolute */
    char *target;
};

struct mounts_spec {
    struct volume *volumes;
    size_t volume_count;
    struct tmpfs *tmpfs;
    size_t tmpfs_count;
    struct device *devices;
    size_t device_count;
    uint64_t shm_size;
    bool read_only;
    bool nested; /* provide hutch and the images */
    bool tools;  /* show the cache of tools */
};

/* Everything that one start's mounts are made from. */
struct mount_plan {
    const struct store *store;
    const struct mounts_spec *spec;
    const char *folder;           /* the sandbox's, absolute */
    const struct strings *layers; /* lowest first; empty for the image "host" */
    const char *hostname;
    const char *workdir;     /* made if it is missing; may be NULL */
    const char *added_hosts; /* lines for /etc/hosts; may be NULL */
    const char *resolver;    /* /etc/resolv.conf, unless the host's is used; may be NULL */
    /* For a member of a private network: /etc/hosts gets no line for the host name, and has a
     * second link, /dev/HOSTS_HANDLE, which the supervisor opens and removes before any command
     * runs. */
    bool shares_hosts;
    bool hides_apt_proxy; /* the one that a bootstrap wrote into the image */
    bool host_network;
    bool throwaway;
    bool has_host_root;        /* see id_map_has_host_root */
    bool flat;                 /* copies take the place of overlays */
    int idmapped[MAX_VOLUMES]; /* under IDS_SHIFTED, each volume as a detached mount */
    size_t idmapped_count;
    /* Host paths that a writable volume must not rename, and those of them that it must not write.
     * Both are empty if there is no such volume. */
    struct strings pinned, own_files;
    /* For a sandbox that may nest. In pairs: a path inside, then its source, or its text. */
    struct strings nested_mounts, nested_files;
    char *tools; /* the cache, if it is shown */
};

/* The steps of a start, in order. All but unpacking and building run in the supervisor. */

/* Before init exists, so that it inherits them: detaches the volumes to idmap. Also finds what to
 * guard in volumes, and whether overlays can be had. */
int mounts_detach(struct mount_plan *plan, struct error *error);
/* Once the id map of `pid` is written: idmaps those volumes, and makes the writable layers. */
int mounts_prepare(const struct mount_plan *plan, int folder, pid_t pid, struct error *error);
void mount_plan_pack(const struct mount_plan *plan, struct buffer *packed);
/* The result is never freed. */
const struct mount_plan *mount_plan_unpack(const struct buffer *packed);
/* Init, in its new namespaces: becomes their root, builds the tree, and makes it the
 * working directory, ready for pivot_root. It calls `join_network` as late as it can, which is just
 * before /sys is mounted, since that shows the namespace of whoever mounts it. */
int mounts_build(const struct mount_plan *plan,
                 int (*join_network)(const struct mount_plan *, struct error *),
                 struct error *error);
void mounts_release(struct mount_plan *plan);

/* The real path of what is shown of the cache of tools, which is made if it is missing. */
char *tools_find(const struct store *store, struct error *error);
/* Refuses a cache that would show the store, or that a volume would make writable. */
int tools_check(const char *cache, const struct store *store, const struct mounts_spec *spec,
                struct error *error);

/* For a sandbox with no mounts. Fills in `pinned` and `own_files` from the plan's store and spec.
 */
int guards_find(struct mount_plan *plan, struct error *error);
/* realpath(3) for a path that is to be protected. Leaves `*real` NULL if it is missing or closed.
 */
int guard_resolve(const char *path, char **real, struct error *error);
/* The machine's files and folders that the image "host" shows. */
void host_image_paths(struct strings *found);

/* After the user's own variables, as it adds to PATH. */
void mounts_add_environment(const struct mounts_spec *spec, struct strings *env);
/* The names of the writable layers in the sandbox's folder. */
void mounts_writable_layers(const struct mounts_spec *spec, struct strings *names);

/* Once init is ready: what the writable layers took on disk before any command ran. */
uint64_t mounts_copied_bytes(const struct mount_plan *plan, int folder);

/* In a new mount namespace: opens a host file through a read-only mount of its own. */
int open_read_only_copy(const char *path, struct error *error);
