/* An image's settings, which come from whoever made it. What passes here has the promised shape. */
#include "rootfs/images.h"

#include <string.h>

static bool all_are(const cJSON *container, cJSON_bool (*is_wanted)(const cJSON *))
{
    const cJSON *item;
    cJSON_ArrayForEach (item, container)
        if (!is_wanted(item))
            return false;
    return true;
}

/* Each of these returns a clean copy of a member, or NULL if it has the wrong shape. */

static cJSON *copy_text(const cJSON *value)
{
    return cJSON_IsString(value) ? cJSON_CreateString(value->valuestring) : NULL;
}

static cJSON *copy_folder(const cJSON *value)
{
    if (!cJSON_IsString(value))
        return NULL;
    const char *path = value->valuestring;
    AUTO_FREE char *absolute = xasprintf("%s%s", *path == '/' ? "" : "/", path);
    return cJSON_CreateString(absolute);
}

/* Docker takes one string for a list of one. */
static cJSON *copy_words(const cJSON *value)
{
    if (cJSON_IsString(value))
        return cJSON_CreateStringArray((const char *[]){value->valuestring}, 1);
    return cJSON_IsArray(value) && all_are(value, cJSON_IsString) ? cJSON_Duplicate(value, true)
                                                                  : NULL;
}

/* A bare name means "unset" to Docker, and must never fetch a value from the caller's own. */
static cJSON *copy_environment(const cJSON *value)
{
    if (!cJSON_IsArray(value) || !all_are(value, cJSON_IsString))
        return NULL;
    cJSON *copy = cJSON_CreateArray();
    const cJSON *item;
    cJSON_ArrayForEach (item, value)
        if (item->valuestring[0] != '=' && strchr(item->valuestring, '='))
            cJSON_AddItemToArray(copy, cJSON_CreateString(item->valuestring));
    return copy;
}

static cJSON *copy_labels(const cJSON *value)
{
    return cJSON_IsObject(value) && all_are(value, cJSON_IsString) ? cJSON_Duplicate(value, true)
                                                                   : NULL;
}

static cJSON *copy_set(const cJSON *value)
{
    if (!cJSON_IsObject(value))
        return NULL;
    cJSON *copy = cJSON_CreateObject();
    const cJSON *item;
    cJSON_ArrayForEach (item, value)
        cJSON_AddObjectToObject(copy, item->string);
    return copy;
}

static cJSON *copy_object(const cJSON *value)
{
    return cJSON_IsObject(value) ? cJSON_Duplicate(value, true) : NULL;
}

static const struct member {
    const char *key;
    cJSON *(*copy)(const cJSON *value);
    const char *shape;
} members[] = {
    {"User", copy_text, "a string"},
    {"WorkingDir", copy_folder, "a string"},
    {"StopSignal", copy_text, "a string"},
    {"Env", copy_environment, "a list of strings"},
    {"Entrypoint", copy_words, "a list of strings"},
    {"Cmd", copy_words, "a list of strings"},
    {"Shell", copy_words, "a list of strings"},
    {"OnBuild", copy_words, "a list of strings"},
    {"Labels", copy_labels, "an object of strings"},
    {"ExposedPorts", copy_set, "an object"},
    {"Volumes", copy_set, "an object"},
    {"Healthcheck", copy_object, "an object"},
};

static int copy_members(const cJSON *config, cJSON *clean, struct error *error)
{
    if (config && !cJSON_IsNull(config) && !cJSON_IsObject(config))
        return fail(error, "the image's config is not an object");
    for (const struct member *member = members; member < members + COUNT(members); member++) {
        const cJSON *value = json_get(config, member->key);
        if (!value || cJSON_IsNull(value) || (cJSON_IsString(value) && !*value->valuestring))
            continue;
        cJSON *copy = member->copy(value);
        if (!copy)
            return fail(error, "%s in the image's config is not %s", member->key, member->shape);
        cJSON_AddItemToObject(clean, member->key, copy);
    }
    AUTO_BUFFER struct buffer text = {0};
    json_append_line(&text, clean);
    if (text.size > IMAGE_MAX_CONFIG)
        return fail_as(error, "too_large", "the image's config is over %s",
                       format_size(IMAGE_MAX_CONFIG).text);
    if (!is_utf8(text.data, text.size))
        return fail(error, "the image's config is not UTF-8 text");
    return 0;
}

cJSON *image_config_check(const cJSON *config, struct error *error)
{
    cJSON *clean = cJSON_CreateObject();
    if (copy_members(config, clean, error) < 0)
        json_free(&clean);
    return clean;
}

void set_member(cJSON *object, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    if (value)
        cJSON_AddItemToObject(object, key, value);
}

void image_to_record(const struct image *image, cJSON *record)
{
    set_member(record, "size", cJSON_CreateNumber((double)image->size));
    set_member(record, "layers", json_from_strings(&image->layers));
    set_member(record, "config", cJSON_Duplicate(image->config, true));
}
