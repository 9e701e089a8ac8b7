/* The store: the folder that holds a user's images and sandboxes. See docs/store.md. */
#pragma once

#include "base/json.h"

/* ---- ids.c: who the sandbox's users are on the host ---- */

/* Every mode but IDS_SINGLE maps exactly the ids below this. */
#define ID_COUNT 65536
/* What stat shows for a user or group that has no id in the namespace. */
#define UNMAPPED_ID 65534

enum id_mode {
    IDS_SINGLE,    /* root is the caller, and there is no other id */
    IDS_RANGE,     /* root is the caller; 1 and up come from the caller's subordinate range */
    IDS_SHIFTED,   /* the caller is the host's root; all ids come from an unprivileged range */
    IDS_SAME_ROOT, /* the caller is a root that cannot idmap mounts; ids map to themselves */
};

struct id_map {
    enum id_mode mode;
    uid_t root_uid; /* the host's ids for id 0 inside */
    gid_t root_gid;
    uid_t other_uids; /* the host's ids for id 1 inside; the rest follow */
    gid_t other_gids;
};

/* "single", "range", "shifted" or "same-root" */
const char *id_mode_name(enum id_mode mode);
/* Whether the sandbox's root is the host's own, whom parts of /proc and /sys obey with no
 * capability. The root of a rootless container, or of another sandbox, is not. */
bool id_map_has_host_root(const struct id_map *map);
/* Run by the parent of `pid`, which waits in a new user namespace. */
int id_map_write(const struct id_map *map, pid_t pid, struct error *error);
/* Run by that child afterwards: takes id 0, and drops the caller's groups where it may. */
int id_map_become_root(const struct id_map *map, struct error *error);
/* Moves the calling process (one thread) to a new user namespace with the map, as its root.
 * Under IDS_SHIFTED it then cannot pass the store's top folder: open descriptors first. */
int id_map_enter(const struct id_map *map, struct error *error);
/* Runs `job` in a child that has done id_map_enter, and waits. The child dies with the caller. */
int id_map_run(const struct id_map *map, int (*job)(void *argument, struct error *error),
               void *argument, struct error *error);

/* ---- ids_choose.c ---- */

/* The best map that the caller can have, for a new store. */
int id_map_choose(struct id_map *map, struct error *error);
/* The map of an ordinary user's subordinate range, or why there can be none. */
int id_map_choose_range(struct id_map *map, struct error *error);
/* `text` has the form of /etc/subuid. Finds the first range of at least `count` ids that belongs
 * to the user, by `name` (which may be NULL) or by number. */
bool subids_find(const char *text, const char *name, uid_t uid, uint32_t count, uint32_t *first);
/* Whether anyone's range has an id among the ID_COUNT from `first`. */
bool subids_overlap(const char *text, uint32_t first);

/* ---- store.c ---- */

#define STORE_IMAGES "images"
#define STORE_LAYERS "layers"
#define STORE_SANDBOXES "sandboxes"
#define STORE_WORK "work"
#define STORE_SPENT "spent"

struct store {
    char *path;     /* absolute, with no symbolic link */
    char *location; /* absolute, as the caller named it */
    int fd;
    struct id_map ids;
};

/* Opens $HUTCH_HOME, making it on first use. */
int store_open(struct store *store, struct error *error);
/* The same, but makes and changes nothing. Returns 1 if there is a store, and 0, with `location`
 * set, if its first use is still to come. Call store_close in any case. */
int store_peek(struct store *store, struct error *error);
void store_close(struct store *store);
/* Whether an entry of share/hutch is part of the install, and not of a store. */
bool is_installed_data(const char *name);
/* Opens a folder of the store and waits for a flock(2) on it. */
int store_lock(const struct store *store, const char *folder, int operation, struct error *error);
/* The kind of filesystem that `folder` is on, such as "overlayfs", if it cannot hold the upper
 * layer of an overlay; else NULL. Sandboxes in such a store get flat copies. */
const char *unfit_for_overlays(int folder);
/* Images and sandboxes have names of letters, digits and "_.-"; images may also use ":/@". */
int check_name(const char *what, const char *name, const char *also_allowed, struct error *error);

/* ---- work.c: folders for what is half made or half removed ---- */

struct work {
    char name[16]; /* in STORE_WORK; random */
    int fd;        /* holds the lock that keeps store_sweep away */
};

int work_begin(const struct store *store, struct work *work, struct error *error);
/* Removes the folder with all that is still in it. */
int work_end(const struct store *store, struct work *work, struct error *error);
/* Moves a file or folder of the store among the abandoned work, which needs no free space. */
int work_abandon(const struct store *store, int dir, const char *path);
int work_clear_abandoned(const struct store *store, struct error *error);
/* Removes what dead processes left of their work. Cheap when there is none. */
void store_sweep(const struct store *store);

/* ---- remove.c ---- */

/* Removes a tree that a sandbox may have filled: any depth, owner or mode. It follows no link and
 * enters no mount. A missing tree is no error. It needs a user namespace only for the files of
 * subordinate ids; where none can be made, those are left among the abandoned work. */
int store_remove_tree(const struct store *store, int dir, const char *name, struct error *error);
/* The same, but it starts no child, and so fails on the files of subordinate ids. */
int remove_own_tree(int dir, const char *name, struct error *error);

/* ---- images.c ---- */

#define IMAGE_DEFAULT "debian"
#define IMAGE_HOST "host" /* made up at each start; has no layer in the store */
#define IMAGE_NAME_EXTRAS ":/@"
#define IMAGE_HELPER "libexec/hutch/hutch-image"

/* A sandbox keeps the layers that its record, sandboxes/NAME/sandbox.json, lists in "layers". */
#define SANDBOX_RECORD "sandbox.json"

struct image {
    struct strings layers; /* names of folders in STORE_LAYERS, lowest first */
    cJSON *config;         /* as image_config_check in images.h leaves it; NULL is like {} */
    uint64_t size;         /* of the files in its layers */
};

/* Takes a shared lock on the set of images, which keeps every layer in place until the returned
 * descriptor is closed. Hold it from image_find until the sandbox's record is written, and not
 * across store_sweep, image_obtain or images_collect_layers, which may wait for it. */
int images_hold(const struct store *store, struct error *error);
/* A missing image is an error of kind "not_found" that names the fix. */
int image_find(const struct store *store, const char *name, struct image *image,
               struct error *error);
/* The same, for a record that was read already. */
int image_from_record(const cJSON *record, const char *name, struct image *image,
                      struct error *error);
/* The name of an image's record in STORE_IMAGES. */
char *image_record_file(const char *name);
/* Where a layer is: in the store, or among those that an outer hutch provides. */
char *layer_path(const struct store *store, const char *layer);
/* Whether this program is the one that an outer hutch provides. Its store then also shows the outer
 * images, but for names that it has itself. */
bool hutch_is_nested(void);
void image_free(struct image *image);
/* Fails unless an image may be stored under this name. */
int image_check_name(const char *name, struct error *error);
/* Every stored image's name, sorted. */
int images_list(const struct store *store, struct strings *names, struct error *error);
/* An image's record, as docs/store.md describes it. */
cJSON *image_read_record(const struct store *store, const char *name, struct error *error);
/* Makes `tree`, a folder in `work`, the only layer of the image `name`: see image_save. */
int image_publish(const struct store *store, const char *name, const struct work *work,
                  const char *tree, cJSON *record, struct error *error);
/* Fails with kind "busy" while a sandbox uses the image. */
int image_remove(const struct store *store, const char *name, struct error *error);
/* Removes the layers that no image, sandbox, work or cache entry uses.
 * Cheap when images use them all. */
int images_collect_layers(const struct store *store, struct error *error);
