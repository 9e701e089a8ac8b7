/* Finds policy files and stacks them under the flags. Runs outside the sandbox, as the caller. */
#include "sandbox/spec_options.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define SHIPPED_FOLDER "share/hutch/policies"
#define SUFFIX ".json"
#define MAX_POLICIES 16

static bool has_suffix(const char *name)
{
    size_t length = strlen(name);
    return length >= strlen(SUFFIX) && strcasecmp(name + length - strlen(SUFFIX), SUFFIX) == 0;
}

/* A bare name is never a file, so that a checkout cannot bring its own "ci". */
static bool names_file(const char *name)
{
    return strchr(name, '/') || has_suffix(name);
}

static void shipped_policies(struct strings *names)
{
    AUTO_FREE char *path = installed_path(SHIPPED_FOLDER);
    AUTO_DIR DIR *folder = open_dir(AT_FDCWD, path);
    for (struct dirent *entry; folder && (entry = next_entry(folder));)
        if (has_suffix(entry->d_name))
            strings_take(names, xstrndup(entry->d_name, strlen(entry->d_name) - strlen(SUFFIX)));
    strings_sort(names);
}

static int fail_not_shipped(const char *name, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    shipped_policies(&names);
    if (names.count == 0)
        return fail_hint(error, "hutch's own policies are missing; install it again");
    error_set(error, "not_found", 0, "no policy is named '%.100s'", name);
    fail_suggest(error, name, &names);
    error_append(error, " (for a file, write ./%.100s)", name);
    return -1;
}

/* One spelling for each file. A pipe has no real path, and keeps the one it was given by. */
static char *identity_of(const char *path)
{
    char *real = realpath(path, NULL);
    return real ? real : xstrdup(path);
}

/* A policy and its ancestors, in that order. */
struct lineage {
    struct {
        char *path, *folder, *identity;
        cJSON *json;
    } files[MAX_POLICIES];
    size_t count;
};

static void lineage_free(struct lineage *lineage)
{
    for (size_t i = 0; i < lineage->count; i++) {
        free(lineage->files[i].path);
        free(lineage->files[i].folder);
        free(lineage->files[i].identity);
        cJSON_Delete(lineage->files[i].json);
    }
}

static int add_ancestor(struct lineage *lineage, const char *name, struct error *error)
{
    size_t count = lineage->count;
    bool is_file = names_file(name);
    AUTO_FREE char *shipped = xasprintf(SHIPPED_FOLDER "/%s" SUFFIX, name);
    AUTO_FREE char *path = is_file
                               ? path_from(count ? lineage->files[count - 1].folder : NULL, name)
                               : installed_path(shipped);
    AUTO_FREE char *identity = is_file ? identity_of(path) : xstrdup(name);
    for (size_t i = 0; i < count; i++)
        if (strcmp(lineage->files[i].identity, identity) == 0)
            return fail(error, "%s extends itself; remove one \"extends\" of the cycle", identity);
    if (count == MAX_POLICIES)
        return fail(error, "over %d policies extend each other; merge some", MAX_POLICIES);

    cJSON *json = read_users_json(path, error);
    if (!json)
        return !is_file && access(path, F_OK) < 0 ? fail_not_shipped(name, error) : -1;
    lineage->files[count].json = json;
    lineage->files[count].identity = xstrdup(identity);
    lineage->files[count].path = xstrdup(path);
    lineage->files[count].folder = xstrdup(dirname(path));
    lineage->count++;
    return 0;
}

static int read_lineage(struct lineage *lineage, const char *name, struct error *error)
{
    for (size_t i = 0; name; i++) {
        if (add_ancestor(lineage, name, error) < 0) {
            if (i > 0)
                error_prepend(error, "%s: extends: ", lineage->files[i - 1].path);
            return -1;
        }
        /* A shipped policy starts from nothing. */
        name = names_file(name) ? "default" : NULL;
        if (layer_check_keys(lineage->files[i].json, lineage->files[i].folder, error) < 0 ||
            layer_parent(lineage->files[i].json, "extends", &name, error) < 0) {
            error_prepend(error, "%s: ", lineage->files[i].path);
            return -1;
        }
    }
    return 0;
}

static int merge_policy(cJSON *options, const char *name, struct error *error)
{
    __attribute__((cleanup(lineage_free))) struct lineage lineage = {0};
    if (read_lineage(&lineage, name, error) < 0)
        return -1;
    json_add_text(options, "policy", lineage.files[0].identity);
    for (size_t i = lineage.count; i-- > 0;) {
        /* A description is not inherited. */
        cJSON_DeleteItemFromObjectCaseSensitive(options, "description");
        if (layer_merge(options, lineage.files[i].json, lineage.files[i].folder, error) < 0) {
            error_prepend(error, "%s: ", lineage.files[i].path);
            return -1;
        }
    }
    return 0;
}

cJSON *options_merge(const cJSON *flags, struct error *error)
{
    AUTO_JSON cJSON *no_flags = cJSON_CreateObject();
    flags = flags ? flags : no_flags;
    cJSON *options = cJSON_CreateObject();
    const char *policy = "default";
    if (layer_check_keys(flags, NULL, error) < 0 ||
        layer_parent(flags, "policy", &policy, error) < 0 ||
        merge_policy(options, policy, error) < 0 || layer_merge(options, flags, NULL, error) < 0)
        json_free(&options);
    return options;
}

/* Written down, so that a stored sandbox stays the same if a later hutch has other defaults. */
void options_add_defaults(cJSON *options)
{
    if (options_level(options) == LEVEL_CONFINED && !json_get(options, "image"))
        cJSON_AddStringToObject(options, "image", IMAGE_HOST);
    for (size_t i = 0; option_at(i); i++) {
        struct option_key key = option_key(option_at(i));
        if (option_at(i)->fallback && !json_get(options, key.text))
            cJSON_AddStringToObject(options, key.text, option_at(i)->fallback);
    }
}

cJSON *options_resolve(const cJSON *flags, struct error *error)
{
    cJSON *options = options_merge(flags, error);
    if (options)
        options_add_defaults(options);
    return options;
}
