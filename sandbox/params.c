/* Checks a request's params against its method's list, and reads those that many methods share.
 * Runs in the supervisor. */
#include "sandbox/rpc.h"

#include <string.h>
#include <sys/param.h>

#define MOST_SECONDS 1e9
#define MOST_COUNT 0x1p53

static bool holds_only_text(const cJSON *container)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, container)
        if (!cJSON_IsString(item))
            return false;
    return true;
}

static bool is_choice(const char *choices, const char *text)
{
    size_t length = strlen(text);
    for (const char *at = choices; *at; at += strspn(at, " ")) {
        size_t word = strcspn(at, " ");
        if (word == length && strncmp(at, text, length) == 0)
            return true;
        at += word;
    }
    return false;
}

static bool is_number_up_to(const cJSON *value, double most)
{
    return cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble <= most;
}

/* NULL if the value fits; else what it should have been. */
static const char *misfit(const struct param *param, const cJSON *value)
{
    switch (param->type) {
    case PARAM_TEXT:
        return cJSON_IsString(value) ? NULL : "a string";
    case PARAM_BOOL:
        return cJSON_IsBool(value) ? NULL : "true or false";
    case PARAM_SECONDS:
        return is_number_up_to(value, MOST_SECONDS) ? NULL : "a number of seconds, 0 or more";
    case PARAM_COUNT:
        if (is_number_up_to(value, MOST_COUNT) &&
            value->valuedouble == (double)(uint64_t)value->valuedouble)
            return NULL;
        return "a whole number, 0 or more";
    case PARAM_CHOICE:
        return cJSON_IsString(value) && is_choice(param->choices, value->valuestring) ? NULL
                                                                                      : "one of: ";
    case PARAM_TEXT_LIST:
        return cJSON_IsArray(value) && holds_only_text(value) ? NULL : "an array of strings";
    case PARAM_TEXT_MAP:
        return cJSON_IsObject(value) && holds_only_text(value) ? NULL : "an object of strings";
    }
    return "left out";
}

static int check_member(const struct param *list, const cJSON *member, struct error *error)
{
    for (const struct param *param = list; param && param->name; param++) {
        if (strcmp(param->name, member->string) != 0)
            continue;
        const char *wanted = cJSON_IsNull(member) ? NULL : misfit(param, member);
        if (!wanted)
            return 0;
        return fail_as(error, "invalid_params", "'%s' must be %s%s", param->name, wanted,
                       param->type == PARAM_CHOICE ? param->choices : "");
    }
    AUTO_STRINGS struct strings names = {0};
    for (const struct param *param = list; param && param->name; param++)
        strings_add(&names, param->name);
    error_set(error, "invalid_params", 0, "this method has no param '%.100s'", member->string);
    return fail_suggest(error, member->string, &names);
}

int params_check(const struct param *list, cJSON *params, struct error *error)
{
    for (cJSON *member = params->child, *next; member; member = next) {
        next = member->next;
        if (check_member(list, member, error) < 0)
            return -1;
        if (cJSON_IsNull(member))
            cJSON_Delete(cJSON_DetachItemViaPointer(params, member));
    }
    for (const struct param *param = list; param && param->name; param++)
        if (param->required && !json_get(params, param->name))
            return fail_as(error, "invalid_params", "the param '%s' is required", param->name);
    return 0;
}

bool request_wants_base64(const struct request *request)
{
    return strcmp(json_string(request->params, "encoding", ""), "base64") == 0;
}

struct terminal_size request_terminal_size(const struct request *request)
{
    return (struct terminal_size){
        (unsigned)MIN(json_number(request->params, "rows", 24), UINT16_MAX),
        (unsigned)MIN(json_number(request->params, "columns", 80), UINT16_MAX)};
}

int request_max_output(const struct request *request, size_t *bytes, struct error *error)
{
    *bytes = (size_t)json_number(request->params, "max_output", DEFAULT_MAX_OUTPUT);
    if (*bytes <= MOST_MAX_OUTPUT)
        return 0;
    return fail_as(error, "invalid_params", "'max_output' is at most %zu; use \"stream\" for more",
                   MOST_MAX_OUTPUT);
}

void request_add_data(const struct request *request, cJSON *result, const char *key,
                      const char *data, size_t size)
{
    (request_wants_base64(request) ? json_add_base64 : json_add_bytes)(result, key, data, size);
}

int request_get_data(const struct request *request, const char *key, struct buffer *data,
                     struct error *error)
{
    const char *text = json_string(request->params, key, "");
    if (!request_wants_base64(request))
        buffer_append_text(data, text);
    else if (decode_base64(data, text) < 0)
        return fail_as(error, "invalid_params", "'%s' is not valid base64", key);
    return data->overflowed ? fail_as(error, "too_large", "'%s' is too large", key) : 0;
}
