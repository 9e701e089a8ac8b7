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
#define MAX_ANCESTORS 16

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

static int merge_policy(cJSON *options, const char *name, const char *folder,
                        struct strings *descendants, struct error *error);

/* `parent` is the policy that it extends unless it names another; NULL for none. */
static int merge_file(cJSON *options, const cJSON *policy, const char *path, const char *parent,
                      struct strings *descendants, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(path);
    const char *folder = dirname(copy);
    if (layer_check_keys(policy, folder, error) < 0 ||
        layer_parent(policy, "extends", &parent, error) < 0)
        return -1;
    if (parent && merge_policy(options, parent, folder, descendants, error) < 0) {
        error_prepend(error, "extends: ");
        return -1;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(options, "description");
    return layer_merge(options, policy, folder, error);
}

static int note_descendant(struct strings *descendants, const char *path, struct error *error)
{
    AUTO_FREE char *identity = identity_of(path);
    if (strings_contain(descendants, identity))
        return fail(error, "%s extends itself; remove one \"extends\" of the cycle", path);
    if (descendants->count == MAX_ANCESTORS)
        return fail(error, "over %d policies extend each other; merge some", MAX_ANCESTORS);
    strings_add(descendants, identity);
    return 0;
}

/* `descendants` holds the files that led here. */
static int merge_policy(cJSON *options, const char *name, const char *folder,
                        struct strings *descendants, struct error *error)
{
    bool is_file = names_file(name);
    AUTO_FREE char *shipped = xasprintf(SHIPPED_FOLDER "/%s" SUFFIX, name);
    AUTO_FREE char *path = is_file ? path_from(folder, name) : installed_path(shipped);
    if (is_file && note_descendant(descendants, path, error) < 0)
        return -1;
    AUTO_JSON cJSON *policy = json_read_file(AT_FDCWD, path, error);
    if (!policy)
        return !is_file && access(path, F_OK) < 0 ? fail_not_shipped(name, error) : -1;
    if (merge_file(options, policy, path, is_file ? "default" : NULL, descendants, error) < 0) {
        error_prepend(error, "%s: ", path);
        return -1;
    }
    return 0;
}

static int merge_all(cJSON *options, const cJSON *flags, struct error *error)
{
    const char *policy = "default";
    AUTO_STRINGS struct strings files = {0};
    if (layer_check_keys(flags, NULL, error) < 0 ||
        layer_parent(flags, "policy", &policy, error) < 0 ||
        merge_policy(options, policy, NULL, &files, error) < 0 ||
        layer_merge(options, flags, NULL, error) < 0)
        return -1;
    json_add_text(options, "policy", files.count > 0 ? files.items[0] : policy);

    /* Written down, so that a stored sandbox stays the same if a later hutch has other defaults. */
    for (size_t i = 0; option_at(i); i++) {
        struct option_key key = option_key(option_at(i));
        if (option_at(i)->fallback && !json_get(options, key.text))
            cJSON_AddStringToObject(options, key.text, option_at(i)->fallback);
    }
    return 0;
}

cJSON *options_resolve(const cJSON *flags, struct error *error)
{
    AUTO_JSON cJSON *no_flags = cJSON_CreateObject();
    cJSON *options = cJSON_CreateObject();
    if (merge_all(options, flags ? flags : no_flags, error) < 0)
        json_free(&options);
    return options;
}
