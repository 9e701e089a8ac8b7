/* The options that say what a sandbox can reach, and what can reach it. Runs outside the sandbox,
 * as the caller. */
#include "netns/ports.h"
#include "sandbox/spec_options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int apply_private(struct spec *spec, const char *name, struct error *error)
{
    if (!*name)
        return fail(error, "a private network needs a name; write it like private:backend");
    if (check_name("private network", name, "", error) < 0)
        return -1;
    free(spec->network.private_name);
    spec->network.private_name = xstrdup(name);
    spec->network.mode = NET_PRIVATE;
    spec->network.chosen = true;
    return 0;
}

int apply_net(struct spec *spec, const char *text, struct error *error)
{
    static const char *const modes[] = {[NET_NONE] = "none",
                                        [NET_HOST] = "host",
                                        [NET_NAT] = "nat",
                                        [NET_PRIVATE] = "private:NAME",
                                        NULL};
    size_t length = strcspn(text, ":");
    if (length == strlen("private") && strncasecmp(text, "private", length) == 0)
        return apply_private(spec, text + length + (text[length] == ':'), error);
    int mode = option_choose(text, modes, "a kind of network", error);
    if (mode < 0)
        return -1;
    spec->network.mode = (enum network_mode)mode;
    spec->network.chosen = true;
    return 0;
}

int apply_allow_host(struct spec *spec, const char *text, struct error *error)
{
    struct network_spec *network = &spec->network;
    struct rule rule;
    if (rule_parse(text, &rule, error) < 0)
        return -1;
    network->rules = xreallocarray(network->rules, network->rule_count + 1, sizeof(rule));
    network->rules[network->rule_count++] = rule;
    network->chosen = true;
    return 0;
}

int apply_add_host(struct spec *spec, const char *text, struct error *error)
{
    struct network_spec *network = &spec->network;
    struct added_host host;
    if (added_host_parse(text, &host, error) < 0)
        return -1;
    network->hosts = xreallocarray(network->hosts, network->host_count + 1, sizeof(host));
    network->hosts[network->host_count++] = host;
    return 0;
}

struct span whole_subject(const char *text)
{
    return (struct span){text, strlen(text)};
}

struct span added_host_subject(const char *text)
{
    return (struct span){text, strcspn(text, ":=")};
}

int resolve_publish(const char *text, const char *folder, struct strings *values,
                    struct error *error)
{
    (void)folder;
    AUTO_PORT_RULES struct port_rules rules = {0};
    if (port_rules_parse(text, &rules, error) < 0)
        return -1;
    for (size_t i = 0; i < rules.count; i++)
        strings_add(values, port_rule_text(&rules.items[i]).text);
    return 0;
}

int apply_publish(struct spec *spec, const char *text, struct error *error)
{
    return resolve_publish(text, NULL, &spec->network.ports, error);
}

/* The host's address and port; but rules that pick a port never compete for one. */
struct span publish_subject(const char *text)
{
    const char *last = strrchr(text, ':');
    bool picks = last - text >= 2 && strncmp(last - 2, ":0", 2) == 0;
    return (struct span){text, picks ? strlen(text) : (size_t)(last - text)};
}

void network_override(cJSON *options, const char *mode)
{
    if (strcasecmp(mode, "none") != 0)
        return;
    cJSON_DeleteItemFromObjectCaseSensitive(options, "allow_host");
    cJSON *hosts = json_get(options, "add_host");
    for (cJSON *item = hosts ? hosts->child : NULL, *next; item; item = next) {
        next = item->next;
        struct added_host host;
        if (added_host_parse(item->valuestring, &host, &(struct error){0}) == 0 && host.is_gateway)
            cJSON_Delete(cJSON_DetachItemViaPointer(hosts, item));
    }
}

int network_spec_check(const struct network_spec *network, struct error *error)
{
    if (network->mode == NET_HOST && network->rule_count > 0)
        return fail(error, "--allow-host cannot be enforced under --net host; leave one out");
    if (network->mode != NET_NONE || network->rule_count > 0)
        return 0;
    for (size_t i = 0; i < network->host_count; i++)
        if (network->hosts[i].is_gateway)
            return fail(error,
                        "--add-host %s:host-gateway needs a network; add --allow-host %s:PORT, or "
                        "--net nat",
                        network->hosts[i].name, network->hosts[i].name);
    return 0;
}

void network_spec_free(struct network_spec *network)
{
    free(network->private_name);
    free(network->rules);
    free(network->hosts);
    strings_free(&network->ports);
}
