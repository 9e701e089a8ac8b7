/* COPY, ADD and WORKDIR: the steps that add files without running anything. */
#include "rootfs/image/export.h"
#include "rootfs/image/unpacker.h"
#include "sandbox/build/build.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct copy {
    const struct step *step;
    char *from, *owner, *mode, *checksum; /* the flags; each may be NULL */
    bool is_add;
    struct strings sources; /* patterns in `view` */
    struct strings made;    /* names in `made_view`, of heredocs and downloads */
    char *target;           /* absolute */
    bool wants_folder;
    struct image source_image;
    struct view view, made_view;
    struct destination destination;
    struct packing packing;
    int output; /* the unpacker's input; -1 while only the key is made */
};

static void copy_free(struct copy *copy)
{
    free(copy->from);
    free(copy->owner);
    free(copy->mode);
    free(copy->checksum);
    free(copy->target);
    strings_free(&copy->sources);
    strings_free(&copy->made);
    image_free(&copy->source_image);
    view_close(&copy->view);
    view_close(&copy->made_view);
}

/* ---- Sources that are not files yet ---- */

/* Each has a folder of its own, as two may have one name. */
static int make_source(struct copy *copy, const char *name, mode_t mode, struct error *error)
{
    struct build *build = copy->step->build;
    struct short_text folder = new_name(build);
    AUTO_FREE char *path = xasprintf("%s/%s", folder.text, name);
    if (strchr(name, '/') || !*name || strspn(name, ".") == strlen(name))
        return fail(error, "'%.100s' cannot be the name of a file", name);
    AUTO_CLOSE int file = mkdirat(build->work.fd, folder.text, 0700) < 0
                              ? -1
                              : openat(build->work.fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || fchmod(file, mode) < 0)
        return fail_errno(error, "cannot make a file in the store");
    strings_add(&copy->made, path);
    return take_fd(&file);
}

static int add_heredoc(struct copy *copy, const struct heredoc *heredoc, struct error *error)
{
    AUTO_FREE char *raw = heredoc_content(heredoc);
    AUTO_FREE char *text =
        heredoc->is_quoted ? xstrdup(raw) : expand_document(raw, &copy->step->scope, error);
    AUTO_CLOSE int file = text ? make_source(copy, heredoc->name, 0644, error) : -1;
    if (file >= 0 && write_all(file, text, strlen(text)) < 0)
        return fail_errno(error, "cannot write to the store");
    return file < 0 ? -1 : 0;
}

static int add_url(struct copy *copy, const char *url, struct error *error)
{
    AUTO_FREE char *path = xstrndup(url, strcspn(url, "?#"));
    size_t length = strlen(path);
    if (!starts_with(url, "http") || (length > 4 && strcmp(path + length - 4, ".git") == 0))
        return fail_as(error, "unsupported", "a git repository is not supported; RUN git clone");
    if (!copy->is_add)
        return fail(error, "it cannot fetch a URL; use ADD");
    const char *name = strrchr(strstr(path, "//") + 2, '/');
    AUTO_CLOSE int file = make_source(copy, name && name[1] ? name + 1 : "download", 0600, error);
    return file < 0 ? -1 : download(url, copy->checksum, file, error);
}

static bool is_remote(const char *source)
{
    return starts_with(source, "http://") || starts_with(source, "https://") ||
           starts_with(source, "git@") || starts_with(source, "git://");
}

/* ---- Arguments ---- */

static int read_flags(struct copy *copy, struct error *error)
{
    const struct step *step = copy->step;
    if (step_flag(step, "from", &copy->from, error) < 0 ||
        step_flag(step, "chown", &copy->owner, error) < 0 ||
        step_flag(step, "chmod", &copy->mode, error) < 0 ||
        step_flag(step, "checksum", &copy->checksum, error) < 0)
        return -1;
    const char *mode = copy->mode;
    if (mode && (!*mode || mode[strspn(mode, "01234567")] || strtoul(mode, NULL, 8) > ALLPERMS))
        return fail(error, "--chmod takes an octal mode, such as 755");
    if (copy->checksum && !is_digest(copy->checksum))
        return fail(error, "--checksum takes sha256: and 64 hexadecimal digits");
    return 0;
}

static int read_paths(struct copy *copy, struct error *error)
{
    const struct instruction *instruction = copy->step->instruction;
    AUTO_STRINGS struct strings words = {0};
    if (step_words(copy->step, &words, error) < 0)
        return -1;
    if (words.count < 2)
        return fail(error, "it takes one source or more, and then a destination");
    const char *target = words.items[words.count - 1];
    const char *last_name = strrchr(target, '/') ? strrchr(target, '/') + 1 : target;
    copy->wants_folder = strspn(last_name, ".") == strlen(last_name) && strlen(last_name) <= 2;
    copy->target = stage_path(copy->step->stage, target);

    size_t heredocs = 0;
    for (size_t i = 0; i + 1 < words.count; i++) {
        const char *word = words.items[i];
        int result = 0;
        if (starts_with(word, "<<") && heredocs < instruction->heredoc_count)
            result = add_heredoc(copy, &instruction->heredocs[heredocs++], error);
        else if (is_remote(word))
            result = add_url(copy, word, error);
        else if (copy->checksum)
            result = fail(error, "--checksum is only for a URL");
        else
            strings_add(&copy->sources, word);
        if (result < 0)
            return -1;
    }
    return 0;
}

static int open_views(struct copy *copy, struct error *error)
{
    struct build *build = copy->step->build;
    AUTO_FREE char *work = xasprintf("%s/" STORE_WORK "/%s", build->store.path, build->work.name);
    if (copy->from && copy->made.count > 0)
        return fail(error, "a heredoc cannot come --from anywhere; give it a COPY of its own");
    if (copy->from)
        return find_source_image(copy->step, copy->from, &copy->source_image, error) < 0
                   ? -1
                   : view_open_image(&copy->view, &build->store, &copy->source_image, error);
    if (view_open_folder(&copy->view, build->context, error) < 0)
        return -1;
    copy->view.ignored = &build->ignored;
    return view_open_folder(&copy->made_view, work, error);
}

/* ---- Packing ---- */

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

static int pack_one(struct copy *copy, struct view *view, const char *path, bool is_first,
                    struct error *error)
{
    const struct destination *destination = &copy->destination;
    int is_tree = source_is_tree(view, path, copy->is_add && view == &copy->view, error);
    if (is_tree < 0)
        return -1;
    bool goes_inside = is_tree || copy->wants_folder || destination->is_folder;
    if (!goes_inside && !is_first && copy->packing.tar)
        return fail(error, "there are several sources, so end the destination with a /");
    if (goes_inside && copy->packing.tar && !destination->is_folder && !*destination->missing)
        return fail(error, "%.300s is a file, and cannot be copied into", copy->target);
    if (is_first && copy->packing.tar && pack_missing(copy, goes_inside, error) < 0)
        return -1;
    copy->wants_folder |= goes_inside;
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    AUTO_FREE char *spelled = xasprintf("%s/%s/%s", destination->existing, destination->missing,
                                        goes_inside && !is_tree ? name : "");
    AUTO_FREE char *target = clean_relative(spelled);
    return pack_source(&copy->packing, view, path, is_tree, target, error);
}

static int pack_sources(struct copy *copy, struct error *error)
{
    AUTO_STRINGS struct strings paths = {0};
    for (size_t i = 0; i < copy->sources.count; i++)
        find_sources(&copy->view, copy->sources.items[i], &paths);
    /* As in Docker, a pattern may match nothing. */
    if (paths.count + copy->made.count == 0 && copy->packing.tar)
        return pack_missing(copy, copy->wants_folder, error);
    for (size_t i = 0; i < paths.count; i++)
        if (pack_one(copy, &copy->view, paths.items[i], i == 0, error) < 0)
            return -1;
    for (size_t i = 0; i < copy->made.count; i++)
        if (pack_one(copy, &copy->made_view, copy->made.items[i], paths.count + i == 0, error) < 0)
            return -1;
    return 0;
}

static int write_tarball(void *argument, struct error *error)
{
    struct copy *copy = argument;
    struct packing *packing = &copy->packing;
    packing->tar = tar_begin(copy->output, error);
    if (!packing->tar)
        return -1;
    packing->links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(packing->links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    int result = pack_sources(copy, error);
    archive_entry_linkresolver_free(packing->links);
    return tar_end(packing->tar, result, error);
}

/* ---- The layer ---- */

static int unpack_into(struct copy *copy, const char *tree, struct tally *tally,
                       struct error *error)
{
    struct build *build = copy->step->build;
    const struct strings *layers = &copy->step->stage->image.layers;
    AUTO_STRINGS struct strings lowers = {0};
    for (size_t i = 0; i < layers->count; i++)
        strings_take(&lowers, layer_path(&build->store, layers->items[i]));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int input = ends[0];
    AUTO_CLOSE int output = copy->output = ends[1];
    struct unpack_job job = {.input = input,
                             .tree = tree,
                             .lowers = lowers.items,
                             .lower_count = lowers.count,
                             .limits = {UINT64_MAX, UINT64_MAX}};
    struct unpacker unpacker;
    if (unpacker_start(&build->store, &build->work, &job, &unpacker, error) < 0)
        return -1;
    close_fd(&input);
    unpacker_lowers_are_whole(&unpacker);
    int result = copy->from ? id_map_run(&build->store.ids, write_tarball, copy, error)
                            : write_tarball(copy, error);
    close_fd(&output);
    /* If the unpacker gave up first, its reason is the cause of ours. */
    bool failed_here = result < 0 && error->code != EPIPE;
    struct error ignored;
    return unpacker_wait(&unpacker, tally, failed_here ? &ignored : error) < 0 ? -1 : result;
}

static void begin_key(struct copy *copy)
{
    struct sha256_ctx *key = &copy->packing.key;
    key_begin(copy->step, key);
    const char *facts[] = {copy->owner, copy->mode, copy->target, copy->wants_folder ? "/" : ""};
    for (size_t i = 0; i < COUNT(facts); i++)
        key_add(key, facts[i] ? facts[i] : "");
    key_add_all(key, &copy->sources);
    key_add_all(key, &copy->source_image.layers);
}

static int add_layer(struct copy *copy, struct error *error)
{
    const struct step *step = copy->step;
    bool wants_folder = copy->wants_folder;
    copy->packing = (struct packing){.keeps_owners = copy->from && !copy->owner,
                                     .has_owner = copy->owner != NULL,
                                     .mode = copy->mode ? (int)strtoul(copy->mode, NULL, 8) : -1};
    /* A stage's files are known by its layers. The context's have to be read. */
    begin_key(copy);
    int reused = !copy->from && pack_sources(copy, error) < 0
                     ? -1
                     : step_reuse(step, copy->packing.key, error);
    if (reused != 0)
        return reused < 0 ? -1 : 0;

    copy->wants_folder = wants_folder;
    if (find_destination(step, copy->target, copy->owner, &copy->destination, error) < 0)
        return -1;
    if (copy->sources.count + copy->made.count == 0 && copy->destination.is_folder)
        return step_finish(step, copy->packing.key, NULL, 0, error);
    if (wants_folder && !copy->destination.is_folder && !*copy->destination.missing)
        return fail(error, "%.300s is a file, and not a folder", copy->target);
    copy->packing.uid = copy->destination.uid;
    copy->packing.gid = copy->destination.gid;
    /* Anew, so that the key is that of what is packed, even if a file has changed since. */
    begin_key(copy);
    struct short_text tree = new_name(step->build);
    struct tally tally;
    if (unpack_into(copy, tree.text, &tally, error) < 0)
        return -1;
    tally_report(&tally, step->build->store.ids.mode);
    return step_finish(step, copy->packing.key, tree.text, tally.bytes, error);
}

static int copy_or_add(const struct step *step, bool is_add, struct error *error)
{
    __attribute__((cleanup(copy_free))) struct copy copy = {.step = step, .is_add = is_add};
    if (read_flags(&copy, error) < 0 || read_paths(&copy, error) < 0 ||
        open_views(&copy, error) < 0)
        return -1;
    return add_layer(&copy, error);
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
    __attribute__((cleanup(copy_free))) struct copy copy = {.step = step, .wants_folder = true};
    AUTO_FREE char *path = expand_word(step->instruction->text, &step->scope, error);
    if (!path)
        return -1;
    copy.target = stage_path(step->stage, path);
    copy.owner = xstrdup(json_string(step->stage->image.config, "User", ""));
    stage_set(step->stage, "WorkingDir", cJSON_CreateString(copy.target));
    return add_layer(&copy, error);
}
