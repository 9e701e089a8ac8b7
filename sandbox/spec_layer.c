/* Lays one layer of options, a policy file's or the flags', over those below it. Runs outside the
 * sandbox, as the caller, and reads the files and variables that the layer names. */
#include "sandbox/spec_options.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

char *path_from(const char *folder, const char *path)
{
    const char *home = getenv("HOME");
    if (home && (starts_with(path, "~/") || strcmp(path, "~") == 0))
        return xasprintf("%s%s", home, path + 1);
    return folder && *path != '/' ? xasprintf("%s/%s", folder, path) : xstrdup(path);
}

cJSON *read_users_json(const char *path, struct error *error)
{
    cJSON *json = json_read_file(AT_FDCWD, path, error);
    if (!json && strcmp(error->kind, "parse_error") == 0)
        error_append(error, "; write one JSON object in UTF-8, with double quotes, no comments "
                            "and no comma before } or ]");
    return json;
}

static bool is_named(const struct sandbox_option *option, const char *name)
{
    return strcmp(option->flag.name, name) == 0;
}

static const cJSON *member_for(const cJSON *layer, const struct sandbox_option *option)
{
    for (const cJSON *member = layer->child; member; member = member->next)
        if (option_has_key(option, member->string))
            return member;
    return NULL;
}

static int fail_unknown_key(const char *key, enum option_place foreign, struct error *error)
{
    AUTO_STRINGS struct strings keys = {0};
    for (size_t i = 0; option_at(i); i++)
        if (option_at(i)->place != foreign)
            strings_add(&keys, option_key(option_at(i)).text);
    error_set(error, "failed", 0, "unknown key '%.100s'", key);
    if (strcmp(key, "defaultAction") == 0)
        return fail_hint(error, "this is a seccomp profile: name it as \"seccomp\" in a policy");
    return fail_suggest(error, key, &keys);
}

int layer_check_keys(const cJSON *layer, const char *folder, struct error *error)
{
    enum option_place foreign = folder ? FLAG_ONLY : POLICY_ONLY;
    if (!cJSON_IsObject(layer))
        return fail(error, "the options must be a JSON object, such as {\"memory\": \"1g\"}");
    for (const cJSON *member = layer->child; member; member = member->next) {
        const struct sandbox_option *option = option_find(member->string);
        if (!option)
            return fail_unknown_key(member->string, foreign, error);
        if (option->place == foreign)
            return fail(error, "'%s' %s", member->string,
                        folder ? "is only a flag; use \"extends\"" : "belongs in a policy file");
        if (member_for(layer, option) != member)
            return fail(error, "'%s' is given twice; keep one", member->string);
    }
    return 0;
}

int layer_parent(const cJSON *layer, const char *key, const char **name, struct error *error)
{
    const cJSON *member = member_for(layer, option_find(key));
    if (member && !cJSON_IsString(member))
        return fail(error, "%s: must be one string, a policy's name or file", key);
    if (member)
        *name = member->valuestring;
    return 0;
}

/* ---- From JSON to text ---- */

static int read_scalar(const struct sandbox_option *option, const cJSON *value,
                       struct strings *texts, struct error *error)
{
    if (option->flag.kind == FLAG_SWITCH && !cJSON_IsBool(value))
        return fail(error, "must be true or false, without quotes");
    if (option->flag.kind == FLAG_SWITCH)
        strings_add(texts, cJSON_IsTrue(value) ? "true" : "false");
    else if (cJSON_IsString(value))
        strings_add(texts, value->valuestring);
    else if (cJSON_IsNumber(value) && option->takes_number)
        strings_take(texts, xasprintf("%.15g", value->valuedouble));
    else if (option->flag.kind == FLAG_LIST)
        return fail(error, "must be a string or a list of them, each %s", option->flag.value);
    else
        return fail(error, "must be a string%s", option->takes_number ? " or a number" : "");
    return 0;
}

/* One member of {"NAME": "value"}. A number would not come out as it was written: 3.10 is 3.1. */
static int read_variable(const cJSON *object, const cJSON *member, struct strings *texts,
                         struct error *error)
{
    const char *name = member->string;
    if (json_get(object, name) != member)
        return fail(error, "'%.100s' is given twice; keep one", name);
    if (strchr(name, '='))
        return fail(error, "a variable's name cannot hold '='; write \"NAME\": \"VALUE\"");
    if (cJSON_IsNull(member))
        strings_add(texts, name);
    else if (cJSON_IsString(member))
        strings_take(texts, xasprintf("%s=%s", name, member->valuestring));
    else
        return fail(error, "the value of %.100s must be a string; put it in quotes", name);
    return 0;
}

static int read_texts(const struct sandbox_option *option, const cJSON *value,
                      struct strings *texts, struct error *error)
{
    bool is_list = option->flag.kind == FLAG_LIST && cJSON_IsArray(value);
    bool is_variables = is_named(option, "env") && cJSON_IsObject(value);
    if (!is_list && !is_variables)
        return read_scalar(option, value, texts, error);
    if (cJSON_GetArraySize(value) > MAX_LIST_ITEMS)
        return fail(error, "over %d items; use fewer", MAX_LIST_ITEMS);
    for (const cJSON *item = value->child; item; item = item->next)
        if ((is_list ? read_scalar(option, item, texts, error)
                     : read_variable(value, item, texts, error)) < 0)
            return -1;
    return 0;
}

/* ---- Merging ---- */

static void put(cJSON *options, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(options, key);
    cJSON_AddItemToObject(options, key, value);
}

/* The work on one layer. */
struct merge {
    cJSON *options;
    const char *folder;
    size_t items_left;
    /* The targets of the layer's mounts: of the option being read, and of those before it. */
    struct strings targets, earlier_targets;
    struct strings exclusive; /* the items so far of the option being read, if it is such */
};

static bool is_about(const struct sandbox_option *option, const char *text, struct span subject)
{
    struct span own = option->subject(text);
    return own.length == subject.length && !memcmp(own.start, subject.start, own.length);
}

/* Removes the item of a list that is about `subject`. */
static void remove_item(cJSON *options, const struct sandbox_option *option, struct span subject)
{
    cJSON *list = json_get(options, option_key(option).text);
    for (cJSON *item = list ? list->child : NULL; item; item = item->next) {
        if (is_about(option, item->valuestring, subject)) {
            cJSON_Delete(cJSON_DetachItemViaPointer(list, item));
            return;
        }
    }
}

static int check_exclusive(struct merge *merge, const struct sandbox_option *option,
                           const char *text, struct error *error)
{
    struct span subject = option->subject(text);
    for (size_t i = 0; i < merge->exclusive.count; i++) {
        const char *other = merge->exclusive.items[i];
        if (is_about(option, other, subject) && strcmp(other, text) != 0)
            return fail(error, "%s and %s both take %.*s; keep one", other, text,
                        (int)subject.length, subject.start);
    }
    strings_add(&merge->exclusive, text);
    return 0;
}

static int add_item(struct merge *merge, const struct sandbox_option *option, const char *text,
                    struct error *error)
{
    struct span subject = option->subject(text);
    if (option->is_exclusive && check_exclusive(merge, option, text, error) < 0)
        return -1;
    if (option->is_mount) {
        AUTO_FREE char *target = xstrndup(subject.start, subject.length);
        /* A layer keeps the order within a list, but not between two. */
        if (strings_contain(&merge->earlier_targets, target))
            return fail(error, "two kinds of mount are given for %s; keep one", target);
        strings_add(&merge->targets, target);
    }
    for (size_t i = 0; option_at(i); i++)
        if (option_at(i) == option || (option->is_mount && option_at(i)->is_mount))
            remove_item(merge->options, option_at(i), subject);

    struct option_key key = option_key(option);
    cJSON *list = json_get(merge->options, key.text);
    if (merge->items_left-- == 0 || cJSON_GetArraySize(list) == MAX_LIST_ITEMS)
        return fail(error, "over %d items in all; use fewer", MAX_LIST_ITEMS);
    cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(merge->options, key.text),
                         cJSON_CreateString(text));
    return 0;
}

/* Checks a value here, while the file or flag that it came from can still be named. */
static int add_value(struct merge *merge, const struct sandbox_option *option, const char *text,
                     struct error *error)
{
    struct spec scratch = {0};
    int result = option->apply ? option->apply(&scratch, text, error) : 0;
    bool lowers = scratch.level == LEVEL_CONFINED && options_level(merge->options) == LEVEL_FULL;
    spec_free(&scratch);
    if (result < 0)
        return -1;
    if (lowers && !merge->folder)
        return fail(error, "the policy requires the full level, and a flag cannot lower that; "
                           "write a policy that extends it and sets \"level\"");
    if (!is_utf8(text, strlen(text)))
        return fail(error, "'%s' is not UTF-8 text; rename it", text);
    if (option->flag.kind == FLAG_LIST)
        return add_item(merge, option, text, error);
    if (is_named(option, "net"))
        network_override(merge->options, text);
    put(merge->options, option_key(option).text,
        option->flag.kind == FLAG_SWITCH ? cJSON_CreateBool(strcmp(text, "true") == 0)
                                         : cJSON_CreateString(text));
    return 0;
}

/* Unlike other lists, this one replaces the parent's, so that it says all that is granted. A list
 * of +NAME and -NAME changes the parent's instead. */
static int merge_capabilities(cJSON *options, const struct strings *texts, struct error *error)
{
    AUTO_STRINGS struct strings changes = {0};
    bool is_relative = texts->count > 0 && strspn(texts->items[0], "+-") > 0;
    if (is_relative)
        json_strings(options, "capabilities", &changes);
    for (size_t i = 0; i < texts->count; i++)
        if (strspn(texts->items[i], "+-") != is_relative)
            return fail(error, "give either the whole list, or only changes as +NAME and -NAME");
    strings_add_all(&changes, texts);

    uint64_t set = 0;
    for (size_t i = 0; i < changes.count; i++) {
        const char *change = changes.items[i];
        int capability = capability_from_name(change + strspn(change, "+-"), error);
        if (capability < 0)
            return -1;
        uint64_t bit = UINT64_C(1) << capability;
        set = *change == '-' ? set & ~bit : set | bit;
    }
    AUTO_STRINGS struct strings names = {0};
    capability_names(set, &names);
    put(options, "capabilities", json_from_strings(&names));
    return 0;
}

static int merge_profile(cJSON *options, const cJSON *value, const char *folder,
                         struct error *error)
{
    if (!cJSON_IsString(value) && !cJSON_IsObject(value))
        return fail(error, "must be the path of a Docker seccomp profile, or the profile itself");
    AUTO_FREE char *path = cJSON_IsString(value) ? path_from(folder, value->valuestring) : NULL;
    cJSON *profile = path ? read_users_json(path, error) : cJSON_Duplicate(value, true);
    if (!profile)
        return -1;
    put(options, "seccomp", profile);
    if (lockdown_check_profile(profile, error) == 0)
        return 0;
    if (path)
        error_prepend(error, "%s: ", path);
    return -1;
}

static int merge_option(struct merge *merge, const struct sandbox_option *option,
                        const cJSON *value, struct error *error)
{
    if (is_named(option, "extends") || is_named(option, "policy"))
        return 0;
    if (is_named(option, "seccomp"))
        return merge_profile(merge->options, value, merge->folder, error);
    AUTO_STRINGS struct strings texts = {0};
    if (read_texts(option, value, &texts, error) < 0)
        return -1;
    if (is_named(option, "capabilities"))
        return merge_capabilities(merge->options, &texts, error);

    const struct sandbox_option *into = is_named(option, "env-file") ? option_find("env") : option;
    for (size_t i = 0; i < texts.count; i++) {
        AUTO_STRINGS struct strings values = {0};
        if (!option->resolve)
            strings_add(&values, texts.items[i]);
        else if (option->resolve(texts.items[i], merge->folder, &values, error) < 0)
            return -1;
        for (size_t j = 0; j < values.count; j++)
            if (add_value(merge, into, values.items[j], error) < 0)
                return -1;
    }
    return 0;
}

int layer_merge(cJSON *options, const cJSON *layer, const char *folder, struct error *error)
{
    struct merge merge = {.options = options, .folder = folder, .items_left = MAX_LIST_ITEMS};
    int result = 0;
    for (size_t i = 0; option_at(i) && result == 0; i++) {
        const struct sandbox_option *option = option_at(i);
        const cJSON *value = member_for(layer, option);
        if (!value)
            continue;
        result = merge_option(&merge, option, value, error);
        if (result < 0)
            error_prepend(error, "%s%s: ", folder ? "" : "--",
                          folder ? value->string : option->flag.name);
        strings_add_all(&merge.earlier_targets, &merge.targets);
        strings_free(&merge.targets);
        strings_free(&merge.exclusive);
    }
    strings_free(&merge.earlier_targets);
    return result;
}
