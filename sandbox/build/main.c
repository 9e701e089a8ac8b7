/* hutch-build: what `hutch image build` becomes. Its arguments are that command's flags, as JSON,
 * and the build's folder. */
#include "sandbox/build/build.h"
#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void build_free(struct build *build)
{
    for (size_t i = 0; i < build->stage_count; i++) {
        free(build->stages[i].name);
        image_free(&build->stages[i].image);
        strings_free(&build->stages[i].arguments);
    }
    free(build->stages);
    free(build->context);
    dockerfile_free(&build->file);
    strings_free(&build->ignored.patterns);
    strings_free(&build->given_arguments);
    strings_free(&build->used_arguments);
    strings_free(&build->global_arguments);
    strings_free(&build->pulled);
}

/* The caller's own proxy is reached only through an allow-list's, which needs no tun device. */
static void choose_default_network(cJSON *flags)
{
    static const char *const proxies[] = {"http_proxy",  "HTTP_PROXY", "https_proxy",
                                          "HTTPS_PROXY", "all_proxy",  "ALL_PROXY"};
    if (json_get(flags, "net") || json_get(flags, "allow_host"))
        return;
    AUTO_CLOSE int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    bool is_direct = tun >= 0;
    for (size_t i = 0; i < COUNT(proxies); i++) {
        const char *proxy = getenv(proxies[i]);
        is_direct &= !proxy || !*proxy;
    }
    if (is_direct) {
        cJSON_AddStringToObject(flags, "net", "nat");
        return;
    }
    flags_add(flags, "allow_host", xstrdup("0.0.0.0/0"));
    flags_add(flags, "allow_host", xstrdup("::/0"));
}

static int read_options(struct build *build, cJSON *flags, const char *folder, struct error *error)
{
    AUTO_FREE char *as_folder = xasprintf("%s/", folder);
    build->context = realpath(*folder ? as_folder : folder, NULL);
    if (!build->context)
        return fail_errno(error, "cannot use the folder %s", folder);
    build->no_cache = json_bool(flags, "no_cache", false);
    build->is_quiet = json_bool(flags, "quiet", false);
    AUTO_STRINGS struct strings given = {0};
    json_strings(flags, "build_arg", &given);
    for (size_t i = 0; i < given.count; i++) {
        const char *word = given.items[i];
        const char *own = strchr(word, '=') ? NULL : getenv(word);
        AUTO_FREE char *assignment = own ? xasprintf("%s=%s", word, own) : xstrdup(word);
        if (strchr(assignment, '='))
            env_put(&build->given_arguments, assignment);
    }
    cJSON *sandbox = json_get(flags, "sandbox");
    cJSON_AddStringToObject(sandbox, "level", "full");
    cJSON_AddStringToObject(sandbox, "hostname", "hutch-build");
    choose_default_network(sandbox);
    build->sandbox_flags = sandbox;
    AUTO_JSON cJSON *checked = options_resolve(sandbox, error);
    return checked ? pull_policy_parse(json_string(flags, "pull", "missing"), &build->pull, error)
                   : -1;
}

/* Saving waits for the disk, which a build that changed nothing need not. */
static bool is_stored(const struct store *store, const char *name, const struct image *image)
{
    AUTO_IMAGE struct image stored = {0};
    AUTO_JSON cJSON *old = cJSON_CreateObject();
    AUTO_JSON cJSON *new = cJSON_CreateObject();
    if (image_find(store, name, &stored, &(struct error){0}) < 0)
        return false;
    image_to_record(&stored, old);
    image_to_record(image, new);
    return cJSON_Compare(old, new, true);
}

static int save(struct build *build, const struct strings *tags, const struct image *image,
                struct error *error)
{
    AUTO_JSON cJSON *facts = cJSON_CreateObject();
    AUTO_FREE char *source = xasprintf("built from %s", build->context);
    json_add_text(facts, "source", source);
    if (cache_settle(&build->store, error) < 0)
        return -1;
    for (size_t i = 0; i < tags->count; i++) {
        AUTO_FREE char *name = image_stored_name(tags->items[i]);
        if (!is_stored(&build->store, name, image) &&
            image_save(&build->store, &build->work, name, image, facts, true, error) < 0)
            return -1;
    }
    return 0;
}

static void note_unused_arguments(const struct build *build)
{
    for (size_t i = 0; i < build->given_arguments.count; i++) {
        const char *given = build->given_arguments.items[i];
        AUTO_FREE char *name = xstrndup(given, strcspn(given, "="));
        if (!strings_contain(&build->used_arguments, name) && !strcasestr(name, "_proxy"))
            notice("--build-arg %s was not used: no ARG that was built names it", name);
    }
}

static int build_in_store(struct build *build, const cJSON *flags, const struct strings *tags,
                          const char *dockerfile, struct error *error)
{
    if (read_ignored(build, dockerfile, error) < 0 ||
        work_begin(&build->store, &build->work, error) < 0)
        return -1;
    const struct stage *stage = build_target(build, json_string(flags, "target", NULL), error);
    if (!stage)
        error_prepend(error, "%s: ", dockerfile);
    int result = stage ? save(build, tags, &stage->image, error) : -1;
    if (result == 0)
        note_unused_arguments(build);
    return work_finish(&build->store, &build->work, result);
}

static int run(cJSON *flags, const char *folder, struct error *error)
{
    __attribute__((cleanup(build_free))) struct build build = {0};
    AUTO_STRINGS struct strings tags = {0};
    json_strings(flags, "tag", &tags);
    if (tags.count == 0)
        return fail(error, "the image needs a name; give it with -t IMAGE");
    for (size_t i = 0; i < tags.count; i++)
        if (image_check_name(tags.items[i], error) < 0)
            return -1;
    AUTO_FREE char *dockerfile = find_dockerfile(folder, json_string(flags, "file", NULL));
    AUTO_BUFFER struct buffer text = {.limit = 2 * MAX_DOCKERFILE_SIZE};
    if (read_options(&build, flags, folder, error) < 0 ||
        read_dockerfile(&build, dockerfile, &text, error) < 0)
        return -1;
    if (dockerfile_parse(buffer_text(&text), text.size, &build.file, error) < 0 ||
        build_check(&build, error) < 0) {
        error_prepend(error, "%s: ", dockerfile);
        return -1;
    }
    /* Only now, as the Dockerfile may have been one. The reader of a tarball could write to them.
     */
    if (close_other_fds(NULL, 0) < 0)
        return fail_errno(error, "cannot close descriptors");
    if (store_open(&build.store, error) < 0)
        return -1;
    records_sweep(&build.store);
    store_sweep(&build.store);
    int result = build_in_store(&build, flags, &tags, dockerfile, error);
    store_close(&build.store);
    return result;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], FETCH_VERB) == 0)
        return fetch_to_output(argv[2]);
    struct error error;
    AUTO_JSON cJSON *flags = argc == 3 ? json_parse(argv[1], strlen(argv[1]), NULL, &error) : NULL;
    if (!json_get(flags, "sandbox")) {
        notice("hutch-build is a part of hutch; use `hutch image build`");
        return EXIT_HUTCH_ERROR;
    }
    signal(SIGPIPE, SIG_IGN);
    /* A view holds several folders of each layer open. */
    raise_file_limit(true);
    return run(flags, argv[2], &error) < 0 ? error_report(&error) : 0;
}
