/* A sandbox's published ports, and their place in its record. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

static cJSON *describe_port(const struct port *port, bool is_open)
{
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "host_address", port->rule.address);
    cJSON_AddNumberToObject(json, "host_port", port->host_port);
    cJSON_AddNumberToObject(json, "port", port->rule.inner_port);
    cJSON_AddStringToObject(json, "protocol", "tcp");
    cJSON_AddStringToObject(json, "rule", port_rule_text(&port->rule).text);
    cJSON_AddBoolToObject(json, "open", is_open);
    return json;
}

static void append_port(cJSON *list, const struct port *port)
{
    cJSON_AddItemToArray(list, describe_port(port, port->listener >= 0));
}

cJSON *ports_describe(const struct supervisor *supervisor)
{
    cJSON *list = cJSON_CreateArray();
    for (size_t i = 0; supervisor->ports && i < supervisor->ports->count; i++)
        append_port(list, &supervisor->ports->items[i]);
    return list;
}

static void log_ports(struct supervisor *supervisor, const char *name, const cJSON *list)
{
    cJSON *event = event_new(name);
    cJSON_AddItemToObject(event, "ports", cJSON_Duplicate(list, true));
    event_log(supervisor, event);
}

/* ---- The record ---- */

cJSON *record_ports(const struct record *record)
{
    const cJSON *saved = json_get(record->json, "ports");
    return cJSON_IsArray(saved) ? cJSON_Duplicate(saved, true) : cJSON_CreateArray();
}

static void put(cJSON *object, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
}

/* The rules go among the options, and the ports that were picked for them into "ports". */
static int save(struct supervisor *supervisor, const struct port *ports, size_t count,
                struct error *error)
{
    struct record *record = &supervisor->record;
    AUTO_JSON cJSON *json = cJSON_Duplicate(record->json, true);
    cJSON *rules = cJSON_CreateArray();
    cJSON *described = cJSON_CreateArray();
    for (size_t i = 0; i < count; i++) {
        cJSON_AddItemToArray(rules, cJSON_CreateString(port_rule_text(&ports[i].rule).text));
        cJSON_AddItemToArray(described, describe_port(&ports[i], false));
    }
    put(json_get(json, "options"), "publish", rules);
    put(json, "ports", described);
    if (supervisor->keep && !cJSON_Compare(json, record->json, true) &&
        json_write_file(record->folder, SANDBOX_RECORD, json, true, error) < 0)
        return -1;
    put(json_get(record->json, "options"), "publish", cJSON_Duplicate(rules, true));
    put(supervisor->spec.options, "publish", cJSON_Duplicate(rules, true));
    put(record->json, "ports", cJSON_Duplicate(described, true));
    return 0;
}

static uint16_t last_host_port(const struct record *record, const struct port_rule *rule)
{
    const cJSON *saved = json_get(record->json, "ports");
    for (const cJSON *port = saved ? saved->child : NULL; port; port = port->next) {
        double number = json_number(port, "host_port", 0);
        if (rule->host_port == 0 && number > 0 && number <= UINT16_MAX &&
            strcmp(json_string(port, "rule", ""), port_rule_text(rule).text) == 0)
            return (uint16_t)number;
    }
    return rule->host_port;
}

/* ---- The helper ---- */

static void on_full(void *owner)
{
    cJSON *event = event_new("limit");
    cJSON_AddStringToObject(event, "limit", "port_connections");
    cJSON_AddStringToObject(event, "detail",
                            "too many connections to published ports are open; new ones wait");
    event_log(owner, event);
}

static void close_all(struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        port_close(&ports->items[i]);
}

static void on_died(void *owner)
{
    struct supervisor *supervisor = owner;
    close_all(supervisor->ports);
    cJSON *event = event_new("ports_closed");
    cJSON_AddStringToObject(event, "detail",
                            "hutch-ports died; `hutch port NAME --add` opens a port again");
    event_log(supervisor, event);
}

static int forward(struct supervisor *supervisor, const struct port *port, struct error *error)
{
    struct forwarder *forwarder = &supervisor->ports->forwarder;
    if (!watch_is_open(&forwarder->channel)) {
        AUTO_CLOSE int namespace =
            openat(supervisor->channel.proc, "1/ns/net", O_RDONLY | O_CLOEXEC);
        if (namespace < 0)
            return fail_errno(error, "cannot open the sandbox's network namespace");
        if (forwarder_start(forwarder, namespace, error) < 0)
            return -1;
    }
    return forwarder_add(forwarder, port, error);
}

/* ---- Adding ---- */

static int check_possible(const struct supervisor *supervisor, struct error *error)
{
    if (supervisor->spec.network.mode == NET_HOST)
        return fail_as(error, "unsupported",
                       "under --net host a server inside already listens on the host's own ports, "
                       "so none can be published; use it as it is, or start with --net nat");
    if (supervisor->spec.level == LEVEL_CONFINED)
        return fail_as(error, "unsupported",
                       "the confined level has no ports of its own to publish; start with --net "
                       "host, where a server listens on the host's");
    return 0;
}

static struct port *find_rule(struct ports *ports, const struct port_rule *rule)
{
    for (size_t i = 0; i < ports->count; i++) {
        const struct port_rule *other = &ports->items[i].rule;
        if (other->host_port == rule->host_port && other->inner_port == rule->inner_port &&
            strcmp(other->address, rule->address) == 0)
            return &ports->items[i];
    }
    return NULL;
}

static struct port *append_rule(struct supervisor *supervisor, const struct port_rule *rule,
                                struct error *error)
{
    struct ports *ports = supervisor->ports;
    for (size_t i = 0; i < ports->count && rule->host_port != 0; i++) {
        const struct port *other = &ports->items[i];
        bool holds_it = other->listener >= 0 || other->rule.host_port != 0;
        if (holds_it && other->host_port == rule->host_port &&
            strcmp(other->rule.address, rule->address) == 0) {
            error_set(error, "port_in_use", 0,
                      "the host's port %s already leads to port %u inside; choose another",
                      port_endpoint(rule->address, rule->host_port).text, other->rule.inner_port);
            return NULL;
        }
    }
    if (ports->count == MAX_PORTS) {
        error_set(error, "too_large", 0, "over %d ports; publish fewer", MAX_PORTS);
        return NULL;
    }
    ports->items[ports->count] =
        (struct port){*rule, last_host_port(&supervisor->record, rule), -1};
    return &ports->items[ports->count++];
}

/* A rule that is there already counts once. Ports with a number go first, so that none of them is
 * picked for another rule. A stopped sandbox that was woken for a moment opens none. */
static int open_rules(struct supervisor *supervisor, const struct port_rules *rules,
                      struct error *error)
{
    if (check_possible(supervisor, error) < 0)
        return -1;
    for (size_t i = 0; i < rules->count; i++)
        if (!find_rule(supervisor->ports, &rules->items[i]) &&
            !append_rule(supervisor, &rules->items[i], error))
            return -1;
    for (int picking = 0; picking < 2 && !supervisor->is_private; picking++) {
        for (size_t i = 0; i < rules->count; i++) {
            struct port *port = find_rule(supervisor->ports, &rules->items[i]);
            if (port->listener < 0 && (port->rule.host_port == 0) == picking &&
                port_open(port, error) < 0)
                return -1;
        }
    }
    return 0;
}

static struct ports *ports_of(struct supervisor *supervisor)
{
    if (!supervisor->ports) {
        supervisor->ports = xcalloc(1, sizeof(struct ports));
        supervisor->ports->forwarder =
            (struct forwarder){.on_full = on_full, .on_died = on_died, .owner = supervisor};
    }
    return supervisor->ports;
}

int ports_prepare(struct supervisor *supervisor, struct error *error)
{
    const struct strings *texts = &supervisor->spec.network.ports;
    AUTO_PORT_RULES struct port_rules rules = {0};
    for (size_t i = 0; i < texts->count; i++)
        if (port_rules_parse(texts->items[i], &rules, error) < 0)
            return -1;
    if (rules.count == 0)
        return 0;
    ports_of(supervisor);
    if (open_rules(supervisor, &rules, error) == 0)
        return 0;
    if (!supervisor->record.is_new)
        error_add_hint(error, "`hutch port %s` can change the ports of a stopped sandbox",
                       supervisor->record.name);
    return -1;
}

int ports_start(struct supervisor *supervisor, struct error *error)
{
    struct ports *ports = supervisor->ports;
    if (!ports || supervisor->is_private)
        return 0;
    for (size_t i = 0; i < ports->count; i++) {
        const struct port *port = &ports->items[i];
        if (forward(supervisor, port, error) < 0)
            return -1;
        if (port->host_port != last_host_port(&supervisor->record, &port->rule))
            notice("port %u is published at %s", port->rule.inner_port,
                   port_endpoint(port->rule.address, port->host_port).text);
    }
    return save(supervisor, ports->items, ports->count, error);
}

static bool is_newly_open(const struct ports *ports, const struct ports *before, size_t index)
{
    return ports->items[index].listener >= 0 &&
           (index >= before->count || before->items[index].listener < 0);
}

int ports_add(struct supervisor *supervisor, const struct port_rules *rules, cJSON *changed,
              struct error *error)
{
    struct ports *ports = ports_of(supervisor);
    AUTO_FREE struct ports *before = xcalloc(1, sizeof(*before));
    *before = *ports;
    int result = open_rules(supervisor, rules, error);
    for (size_t i = 0; i < ports->count && result == 0; i++)
        if (is_newly_open(ports, before, i))
            result = forward(supervisor, &ports->items[i], error);
    if (result == 0 && save(supervisor, ports->items, ports->count, error) == 0) {
        for (size_t i = 0; i < rules->count; i++)
            append_port(changed, find_rule(ports, &rules->items[i]));
        log_ports(supervisor, "ports_added", changed);
        return 0;
    }
    for (size_t i = 0; i < ports->count; i++)
        if (is_newly_open(ports, before, i))
            port_close(&ports->items[i]);
    memcpy(ports->items, before->items, sizeof(ports->items));
    ports->count = before->count;
    return -1;
}

/* ---- Removing ---- */

static bool matches(const struct port_rule *pattern, const struct port *port)
{
    return (pattern->host_port == port->host_port || pattern->host_port == port->rule.host_port) &&
           (!pattern->inner_port || pattern->inner_port == port->rule.inner_port) &&
           (!pattern->address[0] || strcmp(pattern->address, port->rule.address) == 0);
}

static int fail_unpublished(const struct ports *ports, const struct port_rule *pattern,
                            struct error *error)
{
    error_set(error, "not_found", 0, "the host's port %u is not published%s", pattern->host_port,
              pattern->address[0] || pattern->inner_port ? " in that way" : "");
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].rule.inner_port == pattern->host_port)
            return fail_hint(error, "the one that leads to port %u inside is %u",
                             pattern->host_port, ports->items[i].host_port);
    return fail_hint(error, "`hutch port NAME` lists those that are");
}

int ports_remove(struct supervisor *supervisor, const struct port_rules *patterns, cJSON *changed,
                 struct error *error)
{
    struct ports *ports = ports_of(supervisor);
    bool goes[MAX_PORTS] = {0};
    for (size_t p = 0; p < patterns->count; p++) {
        bool found = false;
        for (size_t i = 0; i < ports->count; i++)
            if (matches(&patterns->items[p], &ports->items[i]))
                goes[i] = found = true;
        if (!found)
            return fail_unpublished(ports, &patterns->items[p], error);
    }
    AUTO_FREE struct port *kept = xcalloc(MAX_PORTS, sizeof(*kept));
    size_t count = 0;
    for (size_t i = 0; i < ports->count; i++)
        if (!goes[i])
            kept[count++] = ports->items[i];
    if (save(supervisor, kept, count, error) < 0)
        return -1;
    for (size_t i = 0; i < ports->count; i++) {
        if (goes[i]) {
            port_close(&ports->items[i]);
            append_port(changed, &ports->items[i]);
        }
    }
    memcpy(ports->items, kept, sizeof(ports->items));
    ports->count = count;
    log_ports(supervisor, "ports_removed", changed);
    return 0;
}

/* ---- The rest of its life ---- */

void ports_add_bytes(const struct supervisor *supervisor, uint64_t *in, uint64_t *out)
{
    if (!supervisor->ports)
        return;
    struct port_traffic traffic = forwarder_traffic(&supervisor->ports->forwarder);
    *in += traffic.bytes_in;
    *out += traffic.bytes_out;
}

void ports_stop(struct supervisor *supervisor)
{
    if (!supervisor->ports)
        return;
    forwarder_stop(&supervisor->ports->forwarder);
    close_all(supervisor->ports);
    free(supervisor->ports);
    supervisor->ports = NULL;
}
