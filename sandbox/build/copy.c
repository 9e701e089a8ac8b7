/* COPY, ADD and WORKDIR: the steps that add files without running anything. */
#include "sandbox/build/copy.h"
#include "rootfs/image/unpack.h"

#include <stdlib.h>
#include <string.h>

/* Makes the missing part of the destination: all of it, or all but its last name. */
static int pack_missing(struct copy *copy, bool all, struct error *error)
{
    const struct destination *destination = &copy->destination;
    const char *missing = destination->missing;
    for (size_t length = 1; *missing && length <= strlen(missing); length++) {
        if (missing[length] != '/' && (missing[length] || !all))
            continue;
        AUTO_FREE char *folder = xasprintf("%s/%.*s", destination->existing, (int)length, missing);
        if (pack_new_folder(&copy->packing, folder, error) < 0)
            return -1;
    }
    return 0;
}

/* Where the next source goes. Of a tree, which is a folder or a tarball, only the content does. */
static char *place_source(struct copy *copy, const char *path, bool is_tree, struct error *error)
{
    const struct destination *destination = &copy->destination;
    bool is_first = copy->packed++ == 0;
    copy->wants_folder |= destination->is_folder || (is_tree && is_first);
    if (!copy->wants_folder && !is_first) {
        error_set(error, "failed", 0, "there are several sources, so end the destination with a /");
        return NULL;
    }
    if (copy->wants_folder && !destination->is_folder && !*destination->missing) {
        error_set(error, "failed", 0, "%.300s is a file, and not a folder", copy->target);
        return NULL;
    }
    if (is_first && pack_missing(copy, copy->wants_folder, error) < 0)
        return NULL;
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    AUTO_FREE char *spelled = xasprintf("%s/%s/%s", destination->existing, destination->missing,
                                        copy->wants_folder && !is_tree ? name : "");
    return clean_relative(spelled);
}

static int pack_path(struct copy *copy, const char *path, struct error *error)
{
    const struct id_map *ids = &copy->step->build->store.ids;
    struct view *view = &copy->origin.view;
    char name[PATH_MAX];
    struct node node;
    struct stat status;
    if (find_source(view, path, name, &node, error) < 0)
        return -1;
    AUTO_CLOSE int file = copy->is_add && S_ISREG(node.mode) ? node_open(&node, &status) : -1;
    int unpacks = file < 0 ? 0 : is_tarball(ids, file, error);
    AUTO_FREE char *target =
        unpacks < 0 ? NULL : place_source(copy, path, unpacks || S_ISDIR(node.mode), error);
    if (!target)
        return -1;
    if (!unpacks)
        return pack_source(&copy->packing, view, path, target, error);

    struct packing keying = {.key = copy->packing.key, .mode = -1};
    struct packing repacking = copy->packing;
    repacking.keeps_owners = !copy->owner;
    if (pack_source(&keying, view, path, "", error) < 0)
        return -1;
    copy->packing.key = keying.key;
    if (pack_tarball(ids, &repacking, file, target, error) == 0)
        return 0;
    /* Some tools write none, and Docker and tar do not mind. */
    if (strcmp(error->kind, NO_END_MARK) == 0) {
        notice("%.300s lacks tar's end mark; if it was cut short, files are missing", path);
        return 0;
    }
    error_prepend(error, "%.300s: ", path);
    return -1;
}

/* While only the key is made, the destination is not known yet. */
static int pack_matches(struct copy *copy, const char *pattern, struct error *error)
{
    AUTO_STRINGS struct strings paths = {0};
    int result = match_sources(&copy->origin.view, pattern, &paths, error);
    for (size_t i = 0; result == 0 && i < paths.count; i++)
        result = copy->packing.tar
                     ? pack_path(copy, paths.items[i], error)
                     : pack_source(&copy->packing, &copy->origin.view, paths.items[i], "", error);
    return result;
}

static int pack_sources(void *owner, struct error *error)
{
    struct copy *copy = owner;
    for (size_t i = 0; i < copy->source_count; i++) {
        const struct source *source = &copy->sources[i];
        if (!*source->digest.text && pack_matches(copy, source->name, error) < 0)
            return -1;
        if (!*source->digest.text || !copy->packing.tar)
            continue;
        AUTO_FREE char *target = place_source(copy, source->name, false, error);
        if (!target || pack_open_file(&copy->packing, source->file, target, error) < 0)
            return -1;
    }
    /* As in Docker, a pattern may match nothing. */
    return copy->packing.tar && copy->packed == 0 ? pack_missing(copy, copy->wants_folder, error)
                                                  : 0;
}

/* All of the key but the context's files. Those of a stage are known by its layers. */
static struct sha256_ctx key_of_line(const struct copy *copy)
{
    struct sha256_ctx key;
    key_begin(copy->step, &key);
    const char *facts[] = {copy->owner, copy->mode, copy->target, copy->wants_folder ? "/" : "",
                           copy->from ? "from" : ""};
    for (size_t i = 0; i < COUNT(facts); i++)
        key_add(&key, facts[i] ? facts[i] : "");
    key_add_all(&key, &copy->origin.image.layers);
    for (size_t i = 0; i < copy->source_count; i++) {
        key_add(&key, copy->sources[i].name);
        key_add(&key, copy->sources[i].digest.text);
    }
    return key;
}

static int add_layer(struct copy *copy, struct error *error)
{
    const struct step *step = copy->step;
    struct packing *packing = &copy->packing;
    *packing = (struct packing){.key = key_of_line(copy),
                                .keeps_owners = copy->from && !copy->owner,
                                .mode = copy->mode ? (int)strtoul(copy->mode, NULL, 8) : -1};
    int reused =
        !copy->from && pack_sources(copy, error) < 0 ? -1 : step_reuse(step, packing->key, error);
    if (reused != 0)
        return reused < 0 ? -1 : 0;

    struct destination *destination = &copy->destination;
    if (find_destination(step, copy->target, copy->owner, destination, error) < 0 ||
        copy_fetch(copy, error) < 0)
        return -1;
    if (copy->source_count == 0 && destination->is_folder)
        return step_finish(step, packing->key, NULL, 0, error);
    if (copy->wants_folder && !destination->is_folder && !*destination->missing)
        return fail(error, "%.300s is a file, and not a folder", copy->target);
    packing->uid = destination->uid;
    packing->gid = destination->gid;
    /* Anew, so that the key is that of what is packed, even if a file has changed since. */
    packing->key = key_of_line(copy);
    struct short_text tree = new_name(step->build);
    struct transfer transfer = {.packing = packing,
                                .pack = pack_sources,
                                .owner = copy,
                                .reads_image = copy->origin.is_image,
                                .owners = &step->build->store.ids,
                                .layers = &step->stage->image.layers,
                                .tree = tree.text};
    uint64_t bytes;
    if (transfer_run(step->build, &transfer, &bytes, error) < 0)
        return -1;
    return step_finish(step, packing->key, tree.text, bytes, error);
}

static int copy_or_add(const struct step *step, bool is_add, struct error *error)
{
    /* Off the stack, since --from may build a stage that builds another, a thousand deep. */
    AUTO_FREE struct copy *copy = xcalloc(1, sizeof(*copy));
    copy->step = step;
    copy->is_add = is_add;
    int result = -1;
    if (copy_read(copy, error) == 0 && origin_open(step, copy->from, &copy->origin, error) == 0)
        result = add_layer(copy, error);
    copy_free(copy);
    return result;
}

int step_copy(const struct step *step, struct error *error)
{
    return copy_or_add(step, false, error);
}

int step_add(const struct step *step, struct error *error)
{
    return copy_or_add(step, true, error);
}

/* It is a COPY of nothing, into a folder of the stage's user. */
int step_workdir(const struct step *step, struct error *error)
{
    AUTO_COPY struct copy copy = {.step = step, .wants_folder = true};
    AUTO_FREE char *path = expand_word(step->instruction->text, &step->scope, error);
    if (!path)
        return -1;
    copy.target = stage_path(step->stage, path);
    copy.owner = xstrdup(json_string(step->stage->image.config, "User", ""));
    stage_set(step->stage, "WorkingDir", cJSON_CreateString(copy.target));
    return add_layer(&copy, error);
}
