/* The protocol's diff method, and the description of a sandbox's layers that hutch-diff works from.
 * Runs in the supervisor and the command line, with the caller's rights. */
#include "sandbox/diff.h"
#include "sandbox/rpc.h"

#include <limits.h>
#include <string.h>

static void add_option(struct strings *argv, const char *name, const char *value)
{
    strings_take(argv, xasprintf("--%s=%s", name, value));
}

static void describe_root(const struct store *store, const struct record *record,
                          struct strings *argv)
{
    AUTO_STRINGS struct strings layers = {0};
    json_strings(record->json, "layers", &layers);
    add_option(argv, "mount", "/");
    strings_take(argv, xasprintf("--layer=%s/" SANDBOX_UPPER, record->path));
    strings_take(argv, xasprintf("--layer=%s/" STORE_SKELETON, store->path));
    if (layers.count == 0)
        strings_take(argv, xasprintf("--layer=%s/" SANDBOX_HOST_LAYER, record->path));
    for (size_t i = layers.count; i-- > 0;) {
        AUTO_FREE char *path = layer_path(store, layers.items[i]);
        add_option(argv, "layer", path);
    }
}

static void describe_mounts(const struct record *record, const struct mounts_spec *mounts,
                            struct strings *argv)
{
    for (size_t i = 0; i < mounts->volume_count; i++) {
        const struct volume *volume = &mounts->volumes[i];
        add_option(argv, "mount", volume->target);
        if (volume->mode == VOLUME_OVERLAY) {
            strings_take(argv, xasprintf("--layer=%s/" SANDBOX_VOLUME_UPPER, record->path, i));
            add_option(argv, "layer", volume->source);
        }
    }
    for (size_t i = 0; i < mounts->tmpfs_count; i++)
        add_option(argv, "mount", mounts->tmpfs[i].target);
    for (size_t i = 0; i < mounts->device_count; i++)
        add_option(argv, "mount", mounts->devices[i].target);
    if (mounts->nested)
        add_option(argv, "mount", NESTED_PREFIX);
}

int diff_command(const struct store *store, const struct record *record,
                 const struct diff_request *request, struct strings *argv, struct error *error)
{
    if (strlen(request->path) >= PATH_MAX)
        return fail_as(error, "too_large", "the path is over %d bytes", PATH_MAX - 1);
    if (request->path[0] != '/')
        return fail_as(error, "invalid_params",
                       "the path \"%s\" must be absolute, as the sandbox sees it", request->path);
    __attribute__((cleanup(spec_free))) struct spec spec = {0};
    if (spec_parse(json_get(record->json, "options"), &spec, error) < 0)
        return -1;
    if (spec.level == LEVEL_CONFINED)
        return fail_as(error, "unsupported",
                       "a confined sandbox has no layers to compare: it writes straight to its "
                       "home and volumes; use git diff there, or hutch cp");

    strings_take(argv, installed_path("libexec/hutch/hutch-diff"));
    if (request->for_reply)
        strings_add(argv, "--reply");
    if (request->patch)
        strings_add(argv, "--patch");
    if (request->json)
        strings_add(argv, "--json");
    add_option(argv, "store", store->path);
    add_option(argv, "path", request->path);
    if (spec.workdir)
        add_option(argv, "workdir", spec.workdir);
    describe_root(store, record, argv);
    describe_mounts(record, &spec.mounts, argv);
    return 0;
}

static int handle_diff(struct request *request, struct error *error)
{
    struct diff_request diff = {.path = json_string(request->params, "path", "/"),
                                .patch = json_bool(request->params, "patch", false),
                                .json = true,
                                .for_reply = true};
    AUTO_STRINGS struct strings argv = {0};
    if (diff_command(request_store(request), request_record(request), &diff, &argv, error) < 0)
        return -1;
    struct worker_call call = {.argv = &argv, .outside = true, .finish = worker_pass_json};
    return worker_start(request, &call, error);
}

static const struct param diff_params[] = {{"path", PARAM_TEXT}, {"patch", PARAM_BOOL}, {0}};

const struct method diff_methods[] = {
    {"diff", diff_params, handle_diff, .while_paused = true},
    {0},
};
