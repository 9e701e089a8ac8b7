/* Getting and making images: names, configs, layers and the build cache. See docs/store.md.
 *
 * To make an image: work_begin; layers_hold on what it builds on; layer_add for each new layer;
 * image_save, cache_put or a sandbox's record; work_end. */
#pragma once

#include "rootfs/store.h"

/* The kernel stacks 500, but each costs a descriptor, and time at a start and at a look-up. */
#define IMAGE_MAX_LAYERS 250
/* In a work folder: the list of the layers that it holds, and a record on its way out. */
#define WORK_HELD "held.json"
#define WORK_RECORD "record.json"
#define AUTO_IMAGE __attribute__((cleanup(image_free)))

/* ---- reference.c: names of images, as Docker reads them ---- */

#define DOCKER_HUB "docker.io"

struct reference {
    char registry[256];   /* DOCKER_HUB for a short name */
    char repository[256]; /* with the "library/" that a short name leaves out */
    char tag[129];        /* "latest" if there is neither a tag nor a digest */
    char digest[72];      /* "sha256:..." or empty; it wins over the tag */
};

int reference_parse(const char *text, struct reference *reference, struct error *error);
/* "sha256:" and 64 lower-case hexadecimal digits. */
bool is_digest(const char *text);
/* The one name that an image is stored under: "alpine" for "docker.io/library/alpine:latest".
 * Text that is no reference stays as it is, and so do IMAGE_DEFAULT and IMAGE_HOST. */
char *image_stored_name(const char *name);

/* ---- image_config.c ---- */

#define IMAGE_MAX_CONFIG MIB

/* Returns a copy of an OCI `config` object (which may be NULL) with only these members, none null:
 *   strings           User, WorkingDir (absolute, if there), StopSignal
 *   lists of strings  Env (each NAME=VALUE), Entrypoint, Cmd, Shell, OnBuild
 *   objects           Labels (of strings), ExposedPorts and Volumes (of objects), Healthcheck
 * A member of another type is an error. */
cJSON *image_config_check(const cJSON *config, struct error *error);
/* Sets "layers", "config" and "size" in a record, as image_from_record reads them. */
void image_to_record(const struct image *image, cJSON *record);

/* ---- layer_store.c ---- */

/* Keeps the layers in the store until the work ends. They must be safe for the moment, through
 * images_hold or a sandbox's record. */
int layers_hold(const struct store *store, const struct work *work, const struct strings *layers,
                struct error *error);
/* Moves `tree`, a folder in `work` with the form of an overlay's upper layer and no longer mounted,
 * into the store, and puts it on top of `image`, whose size grows by `bytes`. It stays until the
 * work ends, and then while a record lists it. Does not wait for the disk. An image that would pass
 * IMAGE_MAX_LAYERS is squashed. A flat copy is no upper layer: add it to an image with no layers.
 */
int layer_add(const struct store *store, const struct work *work, const char *tree, uint64_t bytes,
              struct image *image, struct error *error);
/* The same move, under a name that says what the layer holds. If the store has one of that name
 * already, `tree` is left where it is. */
int layer_place(const struct store *store, const struct work *work, const char *tree,
                const char *layer, struct error *error);
/* Replaces the image's layers with one copy of what they show, held like one from layer_add. */
int image_squash(const struct store *store, const struct work *work, struct image *image,
                 struct error *error);
/* The size of the files in `tree`, a folder in `dir`. Walks it, as root of the store's id map. */
int tree_measure(const struct store *store, int dir, const char *tree, uint64_t *bytes,
                 struct error *error);

/* ---- images.c ---- */

int store_list(const struct store *store, const char *path, struct strings *names,
               struct error *error);
/* Like image_from_record, but the image may have no layers. */
int image_parse(const cJSON *record, struct image *image, struct error *error);
/* Records an image in place of any of that name; images_collect_layers then frees the old one.
 * `facts` may be NULL; its members, such as "source", go into the record. `durable` first waits
 * until the store's whole filesystem is on the disk. */
int image_save(const struct store *store, const struct work *work, const char *name,
               const struct image *image, const cJSON *facts, bool durable, struct error *error);

/* ---- image_cache.c: results of build steps, which stay until `hutch image prune` ---- */

#define STORE_CACHE "cache"

/* A key is a name of letters and digits, such as a hash. Returns 1, with the layers held by `work`;
 * or 0 if there is no such entry. */
int cache_find(const struct store *store, const struct work *work, const char *key,
               struct image *image, struct error *error);
/* Does not wait for the disk, so the entry counts only until the machine next boots. The image may
 * have no layers. */
int cache_put(const struct store *store, const struct work *work, const char *key,
              const struct image *image, struct error *error);
/* Waits for the disk, after which all entries so far outlast a boot. Free if none is new. */
int cache_settle(const struct store *store, struct error *error);

/* ---- image_obtain.c ---- */

enum pull_policy {
    PULL_MISSING,
    PULL_NEVER,
    PULL_ALWAYS
};

int pull_policy_parse(const char *text, enum pull_policy *policy, struct error *error);
/* Finds an image, after pulling it or bootstrapping IMAGE_DEFAULT if the policy says so. Progress
 * goes to stderr. `before_fetching`, unless NULL, may refuse that slow work. Returns a descriptor
 * from images_hold. IMAGE_HOST has no layers. IMAGE_DEFAULT is made only if it is missing, under
 * every policy but PULL_NEVER. */
int image_obtain(const struct store *store, const char *name, enum pull_policy policy,
                 int (*before_fetching)(struct error *error), struct image *image,
                 struct error *error);
