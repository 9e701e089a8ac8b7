/* Getting and making images: names, configs, layers and the build cache. See docs/store.md.
 *
 * To make an image: work_begin; layers_hold on what it builds on; layer_add for each new layer;
 * image_save, cache_put or a sandbox's record; work_end. */
#pragma once

#include "rootfs/store.h"

/* The kernel stacks 500, but each costs a descriptor, and time at a start and at a look-up. */
#define IMAGE_MAX_LAYERS 250
/* What a pull or an import may unpack to, unless told otherwise. */
#define IMAGE_MAX_BYTES (UINT64_C(32) << 30)
#define IMAGE_MAX_FILES 2000000
/* Keys of an image's record. */
#define RECORD_PULLED "pulled"
#define RECORD_LAYER_SIZES "layer_sizes"
/* In a work folder: the list of the layers that it holds, and a record on its way out. */
#define WORK_HELD "held.json"
#define WORK_RECORD "record.json"
#ifdef __aarch64__
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE "amd64"
#endif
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
/* Takes `value`, and puts it in place of any member of that key. NULL only removes. */
void set_member(cJSON *object, const char *key, cJSON *value);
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
/* Gives `tree`, a folder in `dir`, an owner and a mode with which the caller can move it. */
int layer_reset_top(const struct store *store, int dir, const char *tree, struct error *error);

/* ---- measure.c ---- */

/* The size of the files in `tree`, a folder in `dir`. Walks it, as root of the store's id map. */
int tree_measure(const struct store *store, int dir, const char *tree, uint64_t *bytes,
                 struct error *error);

/* ---- images.c ---- */

int store_list(const struct store *store, const char *path, struct strings *names,
               struct error *error);
/* In the store, or among those that an outer hutch provides. */
bool layer_exists(const struct store *store, const char *layer);
/* Like image_from_record, but the image may have no layers. */
int image_parse(const cJSON *record, struct image *image, struct error *error);
/* Records an image in place of any of that name; images_collect_layers then frees the old one.
 * `facts` may be NULL; its members, such as "source", go into the record. `durable` first waits
 * until the store's whole filesystem is on the disk. */
int image_save(const struct store *store, const struct work *work, const char *name,
               const struct image *image, const cJSON *facts, bool durable, struct error *error);
/* The same, for layers that are on the disk already: `durable` waits only for the record. */
int image_record(const struct store *store, const struct work *work, const char *name,
                 const struct image *image, const cJSON *facts, bool durable, struct error *error);
/* Finds a stored image, and has the work hold its layers. Returns its record. */
cJSON *image_take(const struct store *store, const struct work *work, const char *name,
                  struct image *image, struct error *error);
/* Gives an image a second name. */
int image_tag(const struct store *store, const char *name, const char *new_name,
              struct error *error);
/* The names that `name` may be a typing mistake for, as closest_words gives them. */
char *image_closest_names(const struct store *store, const char *name);

/* ---- image_remove.c ---- */

/* Adds the layers of every sandbox. */
int sandboxes_list_layers(const struct store *store, struct strings *layers, struct error *error);
/* Finishes a removal of the layer that was cut short. Call it with the layer held, and before
 * taking a folder of its name for the layer. May wait for an images_hold. */
int layer_clear_remains(const struct store *store, const char *layer, struct error *error);
/* Whether there is such an image, which no pull would bring back. */
bool image_was_made_here(const struct store *store, const char *name);
/* Like image_remove, but one that was made here is "not_found". */
int image_remove_pulled(const struct store *store, const char *name, struct error *error);
/* Ends the work, and frees the layers of an image that it replaced or failed to make. Returns
 * `result`. */
int work_finish(const struct store *store, struct work *work, int result);

/* ---- image_prune.c ---- */

struct pruning {
    struct strings removed; /* images */
    uint64_t before, after; /* the size of all layers */
};

/* Empties the build cache, then removes pulled images, the least recently used first, until the
 * layers take at most `max_bytes` or no more can go. */
int images_prune(const struct store *store, uint64_t max_bytes, struct pruning *pruning,
                 struct error *error);
/* The sizes that records give, by layer. layer_size measures any other, and adds it. */
cJSON *layer_sizes_known(const struct store *store);
uint64_t layer_size(const struct store *store, cJSON *known, const char *layer);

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
