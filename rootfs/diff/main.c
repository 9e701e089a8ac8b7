/* hutch-diff: started by `hutch diff` or a supervisor, on the host, with the caller's rights.
 *
 *   hutch-diff [--patch] [--json] [--reply] [--store=DIR] [--path=PATH] [--workdir=PATH]
 *              --mount=/ --layer=UPPER --layer=LOWER... [--mount=PATH [--layer=DIR...]]...
 */
#include "rootfs/diff/diff.h"
#include "rootfs/store.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct job {
    struct layout layout;
    struct format format;
    bool patch;
    const char *store, *path;
};

static void add_mount(struct layout *layout, const char *target)
{
    layout->mounts = xreallocarray(layout->mounts, layout->count + 1, sizeof(*layout->mounts));
    layout->mounts[layout->count++] = (struct mount){.target = xstrdup(target)};
}

static int parse_arguments(int argc, char **argv, struct job *job, struct error *error)
{
    static const struct option options[] = {
        {"patch", no_argument, NULL, 'p'},
        {"json", no_argument, NULL, 'j'},
        {"reply", no_argument, NULL, 'r'},
        {"store", required_argument, NULL, 's'},
        {"path", required_argument, NULL, 'P'},
        {"workdir", required_argument, NULL, 'w'},
        {"mount", required_argument, NULL, 'm'},
        {"layer", required_argument, NULL, 'l'},
        {0},
    };
    struct layout *layout = &job->layout;
    int letter;
    while ((letter = getopt_long(argc, argv, "", options, NULL)) != -1 && letter != '?') {
        job->patch |= letter == 'p';
        job->format.json |= letter == 'j';
        job->format.for_reply |= letter == 'r';
        if (letter == 's')
            job->store = optarg;
        else if (letter == 'P')
            job->path = optarg;
        else if (letter == 'w' && !layout->workdir)
            layout->workdir = xstrdup(optarg);
        else if (letter == 'm')
            add_mount(layout, optarg);
        else if (letter == 'l' && layout->count > 0)
            strings_add(&layout->mounts[layout->count - 1].layers, optarg);
    }
    if (letter == '?' || layout->count == 0 || strcmp(layout->mounts[0].target, "/") != 0)
        return fail(error, "hutch-diff is a part of hutch: run hutch diff");
    return 0;
}

/* An ordinary user reads files of any mode and subordinate owner as root of the store's user
 * namespace. Root can already, and would lose its way to the volumes' sources there. */
static int gain_read_rights(const char *store_path, struct error *error)
{
    if (setenv("HUTCH_HOME", store_path, true) < 0)
        return fail_errno(error, "cannot name the store");
    struct store store;
    if (store_open(&store, error) < 0)
        return -1;
    struct id_map ids = store.ids;
    store_close(&store);
    return ids.mode == IDS_SINGLE || ids.mode == IDS_RANGE ? id_map_enter(&ids, error) : 0;
}

static int run(struct job *job, struct error *error)
{
    /* Each layer of a large image holds some folders open. */
    raise_file_limit(true);
    if ((job->store && gain_read_rights(job->store, error) < 0) ||
        layout_settle(&job->layout, error) < 0)
        return -1;
    AUTO_FREE char *scope = layout_resolve(&job->layout, job->path, error);
    if (!scope)
        return -1;
    output_start(job->format);
    if ((job->patch ? print_patch : print_listing)(&job->layout, scope, job->format, error) < 0)
        return -1;
    return output_finish(error);
}

int main(int argc, char **argv)
{
    struct job job = {.path = "/"};
    struct error error;
    int result = parse_arguments(argc, argv, &job, &error) < 0 ? -1 : run(&job, &error);
    layout_free(&job.layout);
    if (result == 0)
        return 0;
    if (!job.format.for_reply)
        return error_report(&error);
    write_all(STDERR_FILENO, &error, sizeof(error));
    return 1;
}
