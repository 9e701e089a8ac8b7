/* Reads an image's index, manifest and config, all of which may be hostile. Runs as the caller. */
#include "rootfs/image/plan.h"

#include "base/tree.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_INDEX_DEPTH 4

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free(plan->layers[i].path);
    free(plan->layers);
    json_free(&plan->config);
    json_free(&plan->facts);
}

/* ---- Documents ---- */

int source_open(int folder, const char *path, struct error *error)
{
    struct stat status;
    int file = open_regular(folder, path, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS, &status);
    return file < 0 ? fail_errno(error, "cannot read its file %.200s", path) : file;
}

static char *blob_path(const struct blob *blob)
{
    return xasprintf("blobs/sha256/%s", blob->name + strlen(DIGEST_PREFIX));
}

static cJSON *read_json(int file, const char *what, struct digest *digest, struct error *error)
{
    AUTO_BUFFER struct buffer text = {.limit = MAX_DOCUMENT};
    if (lseek(file, 0, SEEK_SET) < 0 || buffer_read_all(&text, file) < 0) {
        error_set_errno(error, "cannot read %.200s", what);
        return NULL;
    }
    *digest = digest_of(buffer_text(&text), text.size);
    cJSON *json = is_digest(what) && digest_check(digest, what, error) < 0
                      ? NULL
                      : json_parse(buffer_text(&text), text.size, NULL, error);
    if (!json)
        error_prepend(error, "%.200s: ", what);
    return json;
}

static cJSON *read_from_folder(int folder, const char *path, const char *what, struct error *error)
{
    AUTO_CLOSE int file = source_open(folder, path, error);
    return file < 0 ? NULL : read_json(file, what, &(struct digest){0}, error);
}

static int open_blob(const struct source *source, const struct blob *blob, struct error *error)
{
    if (!source->fetcher) {
        AUTO_FREE char *path = blob_path(blob);
        return source_open(source->folder, path, error);
    }
    AUTO_CLOSE int file = open_spool(source->fetcher->work, error);
    if (file < 0 || fetcher_ask(source->fetcher, blob, 0, file, error) < 0 ||
        fetcher_answer(source->fetcher, &(size_t){0}, error) < 0)
        return -1;
    return take_fd(&file);
}

static cJSON *read_blob(const struct source *source, const struct blob *blob, struct digest *digest,
                        struct error *error)
{
    if (blob->size > MAX_DOCUMENT) {
        error_set(error, "too_large", 0, "a manifest or config is over %s",
                  format_size(MAX_DOCUMENT).text);
        return NULL;
    }
    AUTO_CLOSE int file = open_blob(source, blob, error);
    return file < 0 ? NULL : read_json(file, blob->name, digest, error);
}

static int parse_descriptor(const cJSON *descriptor, struct blob *blob, struct error *error)
{
    const char *digest = json_string(descriptor, "digest", "");
    double size = json_number(descriptor, "size", -1);
    if (!is_digest(digest))
        return fail(error, "its manifest names '%.80s', which is no SHA-256 digest", digest);
    if (!(size >= 0 && size < 0x1p53))
        return fail(error, "its manifest gives no size for %s", digest);
    *blob = (struct blob){.size = (uint64_t)size};
    snprintf(blob->name, sizeof(blob->name), "%s", digest);
    return 0;
}

/* ---- The config ---- */

static int plan_layers(const cJSON *layers, struct plan *plan, struct error *error)
{
    int count = cJSON_IsArray(layers) ? cJSON_GetArraySize(layers) : 0;
    if (count == 0)
        return fail(error, "it has no layers");
    if (count > IMAGE_MAX_LAYERS)
        return fail_as(error, "too_large", "it has %d layers, and the most is %d", count,
                       IMAGE_MAX_LAYERS);
    plan->count = (size_t)count;
    plan->layers = xcalloc(plan->count, sizeof(*plan->layers));
    return 0;
}

/* What a layer unpacks to depends on those below it, so its name is made of them all. */
static int name_layers(const cJSON *config, struct plan *plan, struct error *error)
{
    const char *type = json_string(json_get(config, "rootfs"), "type", "layers");
    if (strcmp(type, "layers") != 0)
        return fail(error, "its root has the type '%.40s', which hutch cannot read", type);
    AUTO_STRINGS struct strings ids = {0};
    json_strings(json_get(config, "rootfs"), "diff_ids", &ids);
    if (ids.count != plan->count)
        return fail(error, "its manifest has %zu layers, and its config %zu", plan->count,
                    ids.count);
    for (size_t i = 0; i < ids.count; i++) {
        struct planned_layer *layer = &plan->layers[i];
        if (!is_digest(ids.items[i]))
            return fail(error, "its config names '%.80s', which is no SHA-256 digest",
                        ids.items[i]);
        snprintf(layer->diff_id.text, sizeof(layer->diff_id.text), "%s", ids.items[i]);
        /* Not OCI's chain id, which the digest of a lowest layer could be made to equal. */
        AUTO_FREE char *pair =
            xasprintf("%s %s", i == 0 ? "nothing" : layer[-1].chain.text, ids.items[i]);
        layer->chain = digest_of(pair, strlen(pair));
    }
    return 0;
}

static int apply_config(const cJSON *config, struct plan *plan, struct error *error)
{
    const char *system = json_string(config, "os", "");
    const char *architecture = json_string(config, "architecture", "");
    if (*system && strcmp(system, "linux") != 0)
        return fail(error, "it is an image for %.40s, not for Linux", system);
    plan->config = image_config_check(json_get(config, "config"), error);
    if (!plan->config || name_layers(config, plan, error) < 0)
        return -1;
    if (*architecture && strcmp(architecture, ARCHITECTURE) != 0) {
        notice("the image is for %.40s and this machine is " ARCHITECTURE
               ", so its programs need an emulator",
               architecture);
        cJSON_AddStringToObject(plan->facts, "architecture", architecture);
    }
    return 0;
}

/* ---- Manifests and indexes ---- */

static int read_manifest(const struct source *source, const cJSON *manifest, struct plan *plan,
                         struct error *error)
{
    if (json_number(manifest, "schemaVersion", 0) == 1)
        return fail(error, "its manifest has Docker's retired schema 1; push it again with a "
                           "current tool");
    const cJSON *descriptor = json_get(manifest, "config");
    const char *type = json_string(descriptor, "mediaType", "nothing");
    if (strcmp(type, TYPE_CONFIG) != 0 && strcmp(type, TYPE_DOCKER_CONFIG) != 0)
        return fail(error, "it is no container image: its config has the type %.100s", type);
    struct blob blob;
    if (parse_descriptor(descriptor, &blob, error) < 0 ||
        plan_layers(json_get(manifest, "layers"), plan, error) < 0)
        return -1;

    struct planned_layer *layer = plan->layers;
    cJSON_ArrayForEach (descriptor, json_get(manifest, "layers")) {
        type = json_string(descriptor, "mediaType", "nothing");
        if (!strstr(type, ".tar") || strstr(type, "+encrypted"))
            return fail(error, "it has a layer of the type %.100s, which hutch cannot read", type);
        if (parse_descriptor(descriptor, &layer->blob, error) < 0)
            return -1;
        layer->path = blob_path(&layer->blob);
        layer++;
    }
    AUTO_JSON cJSON *config = read_blob(source, &blob, &(struct digest){0}, error);
    return config ? apply_config(config, plan, error) : -1;
}

/* An index may list anything, and what is neither an image nor an index must be passed over. */
static const cJSON *known_entries(cJSON *index)
{
    static const char *const types[] = {TYPE_MANIFEST, TYPE_INDEX, TYPE_DOCKER_MANIFEST,
                                        TYPE_DOCKER_INDEX};
    cJSON *entries = json_get(index, "manifests");
    for (cJSON *entry = entries ? entries->child : NULL, *next; entry; entry = next) {
        next = entry->next;
        const char *type = json_string(entry, "mediaType", TYPE_MANIFEST);
        bool is_known = !*type;
        for (size_t i = 0; i < COUNT(types); i++)
            is_known |= strcmp(type, types[i]) == 0;
        if (!is_known)
            cJSON_Delete(cJSON_DetachItemViaPointer(entries, entry));
    }
    return entries;
}

/* 0 if this machine cannot run it. Later variants need more of the CPU, so the first is best. */
static int fitness(const cJSON *platform)
{
    if (!platform)
        return 1;
    if (strcmp(json_string(platform, "os", ""), "linux") != 0 ||
        strcmp(json_string(platform, "architecture", ""), ARCHITECTURE) != 0)
        return 0;
    const char *variant = json_string(platform, "variant", "");
    return !*variant || strcmp(variant, "v1") == 0 || strcmp(variant, "v8") == 0 ? 3 : 2;
}

static const cJSON *choose_platform(const cJSON *manifests, struct error *error)
{
    const cJSON *best = NULL;
    int best_fitness = 0;
    const cJSON *descriptor;
    error_set(error, "not_found", 0, "it has nothing for linux/" ARCHITECTURE ", only for:");
    cJSON_ArrayForEach (descriptor, manifests) {
        const cJSON *platform = json_get(descriptor, "platform");
        if (fitness(platform) > best_fitness) {
            best = descriptor;
            best_fitness = fitness(platform);
        }
        error_append(error, " %.20s/%.20s", json_string(platform, "os", ""),
                     json_string(platform, "architecture", ""));
    }
    return best;
}

int plan_from_manifest(const struct source *source, const struct blob *manifest, struct plan *plan,
                       struct error *error)
{
    struct blob blob = *manifest;
    plan->facts = cJSON_CreateObject();
    for (int depth = 0; depth <= MAX_INDEX_DEPTH; depth++) {
        struct digest digest;
        blob.is_manifest = true;
        AUTO_JSON cJSON *document = read_blob(source, &blob, &digest, error);
        if (!document)
            return -1;
        if (depth == 0)
            cJSON_AddStringToObject(plan->facts, "digest", digest.text);
        if (!json_get(document, "manifests"))
            return read_manifest(source, document, plan, error);
        /* One digest would stand for two images, and a scanner might see the other. */
        if (cJSON_GetArraySize(json_get(document, "layers")) > 0)
            return fail(error, "%s is both an index and a manifest", digest.text);
        const cJSON *chosen = choose_platform(known_entries(document), error);
        if (!chosen || parse_descriptor(chosen, &blob, error) < 0)
            return -1;
    }
    return fail(error, "its indexes are nested over %d deep", MAX_INDEX_DEPTH);
}

/* ---- Folders ---- */

static void add_names(const cJSON *image, struct strings *names)
{
    static const char *const keys[] = {FULL_NAME_ANNOTATION, NAME_ANNOTATION};
    json_strings(image, "RepoTags", names);
    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *name = json_string(json_get(image, "annotations"), keys[i], NULL);
        if (name)
            strings_add(names, name);
    }
}

/* A layout often names its images by their tags alone. */
static bool answers_to(const struct strings *names, const char *name)
{
    AUTO_FREE char *wanted = image_stored_name(name);
    struct reference reference = {0};
    reference_parse(name, &reference, &(struct error){0});
    for (size_t i = 0; i < names->count; i++) {
        AUTO_FREE char *stored = image_stored_name(names->items[i]);
        if (strcmp(stored, wanted) == 0 || strcmp(names->items[i], reference.tag) == 0)
            return true;
    }
    return false;
}

/* Returns a list of the images with that name; or of all, if there is one or none has a name. */
static cJSON *choose_by_name(const cJSON *images, const char *name, struct error *error)
{
    AUTO_JSON cJSON *chosen = cJSON_CreateArray();
    bool has_names = false;
    const cJSON *image;
    error_set(error, "not_found", 0,
              "it holds several images, none named '%s'; import one under its own name:", name);
    cJSON_ArrayForEach (image, images) {
        AUTO_STRINGS struct strings names = {0};
        add_names(image, &names);
        if (answers_to(&names, name))
            cJSON_AddItemToArray(chosen, cJSON_Duplicate(image, true));
        if (names.count > 0)
            error_append(error, " %.200s", names.items[0]);
        has_names |= names.count > 0;
    }
    if (!cJSON_IsArray(images) || !images->child) {
        error_set(error, "failed", 0, "it lists no image");
        return NULL;
    }
    if (chosen->child)
        return cJSON_Duplicate(chosen, true);
    bool are_platforms = !has_names && json_get(images->child, "platform");
    return !images->child->next || are_platforms ? cJSON_Duplicate(images, true) : NULL;
}

/* `docker save` names a config by its digest, in one way or another. */
static cJSON *read_saved_config(int folder, const char *path, struct error *error)
{
    AUTO_FREE char *digest = xasprintf(DIGEST_PREFIX "%.64s", basename(path));
    return read_from_folder(folder, path, is_digest(digest) ? digest : path, error);
}

static int plan_from_saved(int folder, const cJSON *image, struct plan *plan, struct error *error)
{
    if (plan_layers(json_get(image, "Layers"), plan, error) < 0)
        return -1;
    struct planned_layer *layer = plan->layers;
    const cJSON *path;
    cJSON_ArrayForEach (path, json_get(image, "Layers"))
        (layer++)->path = xstrdup(cJSON_IsString(path) ? path->valuestring : "");
    plan->facts = cJSON_CreateObject();
    AUTO_JSON cJSON *config = read_saved_config(folder, json_string(image, "Config", ""), error);
    return config ? apply_config(config, plan, error) : -1;
}

int plan_from_folder(int folder, const char *name, struct plan *plan, struct error *error)
{
    /* Docker writes both, and its index may list platforms that it left out. */
    bool is_saved = faccessat(folder, "manifest.json", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    const char *file = is_saved ? "manifest.json" : "index.json";
    AUTO_JSON cJSON *list = read_from_folder(folder, file, file, error);
    AUTO_JSON cJSON *images =
        list ? choose_by_name(is_saved ? list : known_entries(list), name, error) : NULL;
    if (!images)
        return -1;
    if (is_saved)
        return plan_from_saved(folder, images->child, plan, error);
    struct blob manifest;
    const cJSON *chosen = images->child->next ? choose_platform(images, error) : images->child;
    if (!chosen || parse_descriptor(chosen, &manifest, error) < 0)
        return -1;
    return plan_from_manifest(&(struct source){.folder = folder}, &manifest, plan, error);
}
