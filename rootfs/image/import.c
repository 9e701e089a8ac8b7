/* Makes an image of a root tarball, an archive from `docker save` or an OCI layout. Runs as the
 * caller. A tarball of either kind is first unpacked, which shows what it is. */
#include "rootfs/image/plan.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TREE "input" /* in the work folder */

struct import {
    const struct store *store;
    const struct work *work;
    const char *name, *file;
    const struct limits *limits;
};

static int import_layers(const struct import *import, int folder, struct error *error)
{
    AUTO_PLAN struct plan plan = {0};
    if (plan_from_folder(folder, import->name, &plan, error) < 0)
        return -1;
    json_add_text(plan.facts, "source", basename(import->file));
    return assemble_image(import->store, import->work, import->name,
                          &(struct source){.folder = folder}, &plan, import->limits, error);
}

static int check_top_folder(int root, struct error *error)
{
    AUTO_DIR DIR *top = open_dir(root, ".");
    const struct dirent *first = top ? next_entry(top) : NULL;
    if (!first)
        return fail(error, "it holds no files");
    AUTO_FREE char *name = xstrdup(first->d_name);
    if (next_entry(top))
        return 0;
    static const char *const signs[] = {"usr/bin", "oci-layout"};
    for (size_t i = 0; i < COUNT(signs); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", name, signs[i]);
        AUTO_CLOSE int nested = open_resolved(root, path, O_PATH, 0, RESOLVE_IN_ROOT);
        if (nested >= 0)
            return fail(error,
                        "its root lies inside the folder '%s'; pack it with `tar -C %s -c .`", name,
                        name);
    }
    return 0;
}

static int import_root(const struct import *import, int root, const struct tally *tally,
                       struct error *error)
{
    if (check_top_folder(root, error) < 0)
        return -1;
    /* The same bytes would give another tree as a layer, where names can be whiteouts. */
    AUTO_FREE char *content = xasprintf("root %s", tally->digest.text);
    struct digest layer = digest_of(content, strlen(content));
    AUTO_IMAGE struct image image = {.size = tally->bytes};
    strings_add(&image.layers, digest_hex(&layer));
    AUTO_JSON cJSON *facts = cJSON_CreateObject();
    json_add_text(facts, "source", basename(import->file));
    if (syncfs(root) < 0)
        return fail_errno(error, "cannot write the image to the disk");
    if (layer_place(import->store, import->work, TREE, digest_hex(&layer), error) < 0 ||
        image_record(import->store, import->work, import->name, &image, facts, true, error) < 0)
        return -1;
    tally_report(tally, import->store->ids.mode);
    return 0;
}

static int import_tarball(const struct import *import, struct error *error)
{
    struct unpack_job job = {
        .input = STDIN_FILENO, .tree = TREE, .limits = *import->limits, .may_hold_images = true};
    struct unpacker unpacker;
    if (unpacker_start(import->store, import->work, &job, &unpacker, error) < 0)
        return -1;
    do {
        if (progress_due())
            progress_show("importing %s: %" PRIu64 " files, %s", import->file,
                          unpacker.report->tally.files,
                          format_size(unpacker.report->tally.bytes).text);
    } while (poll(&(struct pollfd){unpacker.socket, POLLIN}, 1, 100) == 0);
    progress_clear();
    struct tally tally;
    if (unpacker_wait(&unpacker, &tally, error) < 0)
        return -1;
    AUTO_CLOSE int tree = openat(import->work->fd, TREE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (tree < 0)
        return fail_errno(error, "cannot open what was unpacked");
    return tally.holds_images ? import_layers(import, tree, error)
                              : import_root(import, tree, &tally, error);
}

int import_image(const struct store *store, const char *name, const char *file,
                 const struct limits *limits, struct error *error)
{
    struct work work;
    if (image_check_name(name, error) < 0 || work_begin(store, &work, error) < 0)
        return -1;
    struct import import = {store, &work, name, file, limits};
    struct stat input;
    bool is_folder = fstat(STDIN_FILENO, &input) == 0 && S_ISDIR(input.st_mode);
    int result =
        is_folder ? import_layers(&import, STDIN_FILENO, error) : import_tarball(&import, error);
    AUTO_IMAGE struct image image = {0};
    if (result < 0)
        error_prepend(error, "cannot import %.200s: ", file);
    else if (image_find(store, name, &image, error) == 0)
        notice("made the image '%s' (%s)", name, format_size(image.size).text);
    return work_finish(store, &work, result < 0 ? -1 : 0);
}
