/* The protocol's method `port`. Runs in the supervisor. */
#include "sandbox/supervisor.h"

struct change {
    const char *param, *result;
    int (*parse)(const char *text, struct port_rules *rules, struct error *error);
    int (*apply)(struct supervisor *supervisor, const struct port_rules *rules, cJSON *changed,
                 struct error *error);
};

static const struct change adding = {"add", "added", port_rules_parse, ports_add};
static const struct change removing = {"remove", "removed", port_patterns_parse, ports_remove};

static int make_change(struct request *request, const struct change *change, cJSON *result,
                       struct error *error)
{
    const cJSON *texts = json_get(request->params, change->param);
    if (!texts)
        return 0;
    AUTO_PORT_RULES struct port_rules rules = {0};
    for (const cJSON *text = texts->child; text; text = text->next) {
        struct error why;
        if (change->parse(text->valuestring, &rules, &why) < 0)
            return fail_as(error, "invalid_params", "%s", why.text);
    }
    cJSON *changed = cJSON_AddArrayToObject(result, change->result);
    return rules.count == 0 ? 0 : change->apply(request->supervisor, &rules, changed, error);
}

static int handle_port(struct request *request, struct error *error)
{
    if (cJSON_GetArraySize(json_get(request->params, "add")) > 0 &&
        cJSON_GetArraySize(json_get(request->params, "remove")) > 0)
        return fail_as(error, "invalid_params", "add or remove ports, but not both at once");
    cJSON *result = cJSON_CreateObject();
    if (make_change(request, &adding, result, error) < 0 ||
        make_change(request, &removing, result, error) < 0) {
        cJSON_Delete(result);
        return -1;
    }
    cJSON_AddItemToObject(result, "ports", ports_describe(request->supervisor));
    request_reply(request, result);
    return 0;
}

static const struct param port_params[] = {
    {"add", PARAM_TEXT_LIST},
    {"remove", PARAM_TEXT_LIST},
    {0},
};

const struct method port_methods[] = {{"port", port_params, handle_port, true}, {0}};
