/* The form of a Docker seccomp profile. Runs outside the sandbox, as the caller. A mistyped key
 * is an error, as ignoring it would turn a rule with conditions into one without. */
#include "policies/seccomp/seccomp.h"

#include <string.h>

/* cJSON keeps and prints numbers exactly only to 15 digits. */
#define MAX_NUMBER 999999999999999.0
#define MAX_ITEMS 4096

enum type {
    TEXT,
    NUMBER,
    OBJECT,
    IGNORED,
    UNSUPPORTED,
};

struct field {
    const char *key;
    enum type type;
    bool is_list;
    const struct field *members; /* of an object; ended by a zeroed one */
};

static const struct field argument_fields[] = {
    {"index", NUMBER}, {"value", NUMBER}, {"valueTwo", NUMBER}, {"op", TEXT}, {NULL},
};

static const struct field selector_fields[] = {
    {"caps", TEXT, true},
    {"arches", TEXT, true},
    {"minKernel", TEXT},
    {NULL},
};

static const struct field rule_fields[] = {
    {"names", TEXT, true},
    {"name", TEXT},
    {"action", TEXT},
    {"errnoRet", NUMBER},
    {"errno", TEXT},
    {"args", OBJECT, true, argument_fields},
    {"includes", OBJECT, false, selector_fields},
    {"excludes", OBJECT, false, selector_fields},
    {"comment", IGNORED},
    {NULL},
};

/* The lists of architectures add nothing, as only the native one can ever be called. */
static const struct field profile_fields[] = {
    {"defaultAction", TEXT},
    {"defaultErrnoRet", NUMBER},
    {"defaultErrno", TEXT},
    {"syscalls", OBJECT, true, rule_fields},
    {"architectures", IGNORED},
    {"archMap", IGNORED},
    {"comment", IGNORED},
    {"flags", UNSUPPORTED, true},
    {"listenerPath", UNSUPPORTED},
    {"listenerMetadata", UNSUPPORTED},
    {NULL},
};

static int check_object(const cJSON *object, const struct field *fields, struct error *error);

static int check_value(const cJSON *value, const struct field *field, struct error *error)
{
    double number = value->valuedouble;
    switch (field->type) {
    case TEXT:
        return cJSON_IsString(value) ? 0 : fail(error, "must be a string");
    case NUMBER:
        if (cJSON_IsNumber(value) && number >= 0 && number <= MAX_NUMBER &&
            number == (double)(uint64_t)number)
            return 0;
        return fail(error, "must be a whole number of at most 15 digits");
    case OBJECT:
        return check_object(value, field->members, error);
    case UNSUPPORTED:
        return fail(error, "hutch does not support it; remove it");
    case IGNORED:
        break;
    }
    return 0;
}

static int check_member(const cJSON *member, const struct field *field, struct error *error)
{
    /* Programs in Go write null for what is absent. */
    if (cJSON_IsNull(member))
        return 0;
    if (!field->is_list) {
        if (check_value(member, field, error) == 0)
            return 0;
        error_prepend(error, "%s: ", field->key);
        return -1;
    }
    if (!cJSON_IsArray(member) || cJSON_GetArraySize(member) > MAX_ITEMS)
        return fail(error, "%s: must be a list of at most %d items", field->key, MAX_ITEMS);
    size_t index = 0;
    for (const cJSON *item = member->child; item; item = item->next, index++) {
        if (check_value(item, field, error) < 0) {
            error_prepend(error, "%s[%zu]: ", field->key, index);
            return -1;
        }
    }
    return 0;
}

static int fail_unknown_key(const char *key, const struct field *fields, struct error *error)
{
    AUTO_STRINGS struct strings keys = {0};
    for (const struct field *field = fields; field->key; field++)
        if (field->type != UNSUPPORTED)
            strings_add(&keys, field->key);
    error_set(error, "failed", 0, "unknown key '%s'", key);
    return fail_suggest(error, key, &keys);
}

static int check_object(const cJSON *object, const struct field *fields, struct error *error)
{
    if (!cJSON_IsObject(object))
        return fail(error, "must be a JSON object");
    for (const cJSON *member = object->child; member; member = member->next) {
        const struct field *field = fields;
        while (field->key && strcmp(field->key, member->string) != 0)
            field++;
        if (!field->key)
            return fail_unknown_key(member->string, fields, error);
        if (json_get(object, field->key) != member)
            return fail(error, "'%s' is given twice; keep one", field->key);
        if (check_member(member, field, error) < 0)
            return -1;
    }
    return 0;
}

int profile_check_shape(const cJSON *profile, struct error *error)
{
    return check_object(profile, profile_fields, error);
}
