/* Writes an image as one archive that is both an OCI layout and what `docker save` makes. Runs as
 * the caller. */
#include "rootfs/image/export.h"

#include "rootfs/image/plan.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct export
{
    const struct store *store;
    const struct work *work;
    struct archive *tar;
    cJSON *descriptors;            /* of the layers */
    struct strings digests, paths; /* of the same */
};

struct layer_job {
    int layer, output;
};

static char *path_of(const char *digest)
{
    return xasprintf("blobs/sha256/%s", digest + strlen(DIGEST_PREFIX));
}

static cJSON *describe(const char *type, const struct digest *digest, uint64_t size)
{
    cJSON *descriptor = cJSON_CreateObject();
    cJSON_AddStringToObject(descriptor, "mediaType", type);
    cJSON_AddStringToObject(descriptor, "digest", digest->text);
    json_add_integer(descriptor, "size", (long long)size);
    return descriptor;
}

static int pack_as_root(void *argument, struct error *error)
{
    const struct layer_job *job = argument;
    return pack_layer(job->layer, job->output, error);
}

static int hash_file(int file, struct digest *digest, uint64_t *total)
{
    static uint8_t block[128 * KIB];
    struct sha256_ctx hash;
    sha256_init(&hash);
    ssize_t size;
    for (*total = 0; (size = pread(file, block, sizeof(block), (off_t)*total)) > 0;
         *total += (uint64_t)size)
        sha256_update(&hash, (size_t)size, block);
    *digest = digest_finish(&hash);
    return size < 0 || lseek(file, 0, SEEK_SET) < 0 ? -1 : 0;
}

/* By way of a file, since a blob's digest and size come before it. */
static int add_layer(struct export *export, const char *name, struct error *error)
{
    AUTO_FREE char *folder = layer_path(export->store, name);
    AUTO_CLOSE int layer = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (layer < 0)
        return fail_errno(error, "cannot open %s", folder);
    AUTO_CLOSE int spool = open_spool(export->work, error);
    if (spool < 0 ||
        id_map_run(&export->store->ids, pack_as_root, &(struct layer_job){layer, spool}, error) < 0)
        return -1;
    struct digest digest;
    uint64_t size = 0;
    if (hash_file(spool, &digest, &size) < 0)
        return fail_errno(error, "cannot read a file in the store");
    AUTO_FREE char *path = path_of(digest.text);
    if (!strings_contain(&export->paths, path) &&
        (tar_add_header(export->tar, path, size, error) < 0 ||
         tar_add_content(export->tar, spool, error) < 0))
        return -1;
    cJSON_AddItemToArray(export->descriptors, describe(TYPE_LAYER, &digest, size));
    strings_add(&export->digests, digest.text);
    strings_add(&export->paths, path);
    return 0;
}

/* Takes `json`. Returns its descriptor; with no `name`, it becomes a blob. */
static cJSON *add_json(struct archive *tar, const char *name, const char *type, cJSON *json,
                       struct error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_line(&text, json);
    cJSON_Delete(json);
    struct digest digest = digest_of(text.data, text.size);
    AUTO_FREE char *path = name ? xstrdup(name) : path_of(digest.text);
    if (tar_add_header(tar, path, text.size, error) < 0 ||
        (archive_write_data(tar, text.data, text.size) < 0 && fail_writing(tar, error) < 0))
        return NULL;
    return describe(type, &digest, text.size);
}

static int add_file(struct archive *tar, const char *name, cJSON *json, struct error *error)
{
    AUTO_JSON cJSON *descriptor = add_json(tar, name, "", json, error);
    return descriptor ? 0 : -1;
}

static cJSON *make_config(const struct export *export, const cJSON *record,
                          const struct image *image)
{
    cJSON *config = cJSON_CreateObject();
    double seconds = json_number(record, "created", 0);
    time_t created = seconds > 0 && seconds < 1e11 ? (time_t)seconds : 0;
    char date[32];
    strftime(date, sizeof(date), "%FT%TZ", gmtime_r(&created, &(struct tm){0}));
    cJSON_AddStringToObject(config, "created", date);
    cJSON_AddStringToObject(config, "architecture",
                            json_string(record, "architecture", ARCHITECTURE));
    cJSON_AddStringToObject(config, "os", "linux");
    cJSON_AddItemToObject(config, "config", cJSON_Duplicate(image->config, true));
    cJSON *rootfs = cJSON_AddObjectToObject(config, "rootfs");
    cJSON_AddStringToObject(rootfs, "type", "layers");
    cJSON_AddItemToObject(rootfs, "diff_ids", json_from_strings(&export->digests));
    cJSON *history = cJSON_AddArrayToObject(config, "history");
    for (size_t i = 0; i < image->layers.count; i++) {
        cJSON *step = cJSON_CreateObject();
        cJSON_AddStringToObject(step, "created", date);
        cJSON_AddItemToArray(history, step);
    }
    return config;
}

static cJSON *make_document(const char *type)
{
    cJSON *document = cJSON_CreateObject();
    cJSON_AddNumberToObject(document, "schemaVersion", 2);
    cJSON_AddStringToObject(document, "mediaType", type);
    return document;
}

/* Other tools refuse a name that is no reference with a tag, so such an image goes without one. */
static void add_names(const char *name, cJSON *descriptor, cJSON *saved)
{
    struct reference reference;
    cJSON *tags = cJSON_AddArrayToObject(saved, "RepoTags");
    if (reference_parse(name, &reference, &(struct error){0}) < 0 || *reference.digest)
        return;
    AUTO_FREE char *full =
        xasprintf("%s/%s:%s", reference.registry, reference.repository, reference.tag);
    cJSON_AddItemToArray(tags, cJSON_CreateString(full));
    cJSON *annotations = cJSON_AddObjectToObject(descriptor, "annotations");
    cJSON_AddStringToObject(annotations, FULL_NAME_ANNOTATION, full);
    cJSON_AddStringToObject(annotations, NAME_ANNOTATION, full);
}

static int add_documents(const struct export *export, const char *name, cJSON *config,
                         struct error *error)
{
    AUTO_JSON cJSON *of_config = add_json(export->tar, NULL, TYPE_CONFIG, config, error);
    if (!of_config)
        return -1;
    cJSON *manifest = make_document(TYPE_MANIFEST);
    cJSON_AddItemToObject(manifest, "config", cJSON_Duplicate(of_config, true));
    cJSON_AddItemToObject(manifest, "layers", cJSON_Duplicate(export->descriptors, true));
    cJSON *of_manifest = add_json(export->tar, NULL, TYPE_MANIFEST, manifest, error);
    if (!of_manifest)
        return -1;

    cJSON *index = make_document(TYPE_INDEX);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(index, "manifests"), of_manifest);
    AUTO_FREE char *config_path = path_of(json_string(of_config, "digest", DIGEST_PREFIX));
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    cJSON *saved = cJSON_CreateObject();
    cJSON_AddItemToArray(list, saved);
    cJSON_AddStringToObject(saved, "Config", config_path);
    add_names(name, of_manifest, saved);
    cJSON_AddItemToObject(saved, "Layers", json_from_strings(&export->paths));
    if (add_file(export->tar, "index.json", index, error) < 0)
        return -1;
    return add_file(export->tar, "manifest.json", cJSON_Duplicate(list, true), error);
}

static int write_archive(struct export *export, const char *name, struct error *error)
{
    AUTO_IMAGE struct image image = {0};
    AUTO_JSON cJSON *record = image_take(export->store, export->work, name, &image, error);
    if (!record || !(export->tar = tar_begin(STDOUT_FILENO, true, error)))
        return -1;
    /* First, so that what a failure leaves cannot pass for a root tarball. */
    int result = add_file(export->tar, "oci-layout",
                          cJSON_Parse("{\"imageLayoutVersion\":\"1.0.0\"}"), error);
    for (size_t i = 0; result == 0 && i < image.layers.count; i++) {
        if (progress_due())
            progress_show("exporting %s: layer %zu of %zu", name, i + 1, image.layers.count);
        result = add_layer(export, image.layers.items[i], error);
    }
    progress_clear();
    if (result == 0)
        result = add_documents(export, name, make_config(export, record, &image), error);
    return tar_end(export->tar, result, error);
}

int export_image(const struct store *store, const char *name, struct error *error)
{
    struct work work;
    if (work_begin(store, &work, error) < 0)
        return -1;
    struct export export = {store, &work, .descriptors = cJSON_CreateArray()};
    int result = write_archive(&export, name, error);
    if (result < 0)
        error_prepend(error, "cannot export '%s': ", name);
    cJSON_Delete(export.descriptors);
    strings_free(&export.digests);
    strings_free(&export.paths);
    return work_finish(store, &work, result);
}
