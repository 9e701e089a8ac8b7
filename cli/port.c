/* hutch port: lists, adds and removes a sandbox's published ports. */
#include "cli/cli.h"
#include "netns/ports.h"

#include <stdio.h>
#include <string.h>

static struct port_text host_side(const cJSON *port)
{
    return port_endpoint(json_string(port, "host_address", ""),
                         (uint16_t)json_number(port, "host_port", 0));
}

static void print_ports(const cJSON *ports)
{
    AUTO_STRINGS struct strings cells = {0};
    strings_add(&cells, "HOST");
    strings_add(&cells, "INSIDE");
    strings_add(&cells, "STATE");
    for (const cJSON *port = ports->child; port; port = port->next) {
        strings_add(&cells, host_side(port).text);
        strings_take(&cells, xasprintf("%.0f", json_number(port, "port", 0)));
        strings_add(&cells, json_bool(port, "open", false) ? "open" : "closed");
    }
    print_table(&cells, 3);
}

static int keep_only(cJSON *ports, const char *name, const char *inner, struct error *error)
{
    AUTO_PORT_RULES struct port_rules asked = {0};
    if (strpbrk(inner, ":-") || port_rules_parse(inner, &asked, error) < 0)
        return fail(error,
                    "'%s' is not a port inside; to publish one, use: hutch port %s --add RULE",
                    inner, name);
    for (cJSON *port = ports->child, *next; port; port = next) {
        next = port->next;
        if (json_number(port, "port", 0) != asked.items[0].inner_port)
            cJSON_Delete(cJSON_DetachItemViaPointer(ports, port));
    }
    if (!ports->child)
        return fail(error,
                    "port %s of %s is not published; to do that, use: hutch port %s --add %s",
                    inner, name, name, inner);
    return 0;
}

/* The ports that were changed, or else all. `change` is "add", "remove" or NULL. */
static cJSON *fetch_ports(const struct arguments *arguments, const char *change,
                          struct error *error)
{
    AUTO_TARGET struct target target = {0};
    if (target_open(&target, arguments->words.items[0], error) < 0 ||
        target_try_connect(&target, error) < 0)
        return NULL;
    if (!target.is_connected && !change)
        return record_ports(&target.record);
    if (target_wake(&target, error) < 0)
        return NULL;

    cJSON *params = cJSON_CreateObject();
    if (change)
        cJSON_AddItemToObject(params, change,
                              cJSON_Duplicate(json_get(arguments->flags, change), true));
    AUTO_JSON cJSON *result = connection_call(&target.connection, "port", params, error);
    const char *key = !change ? "ports" : strcmp(change, "add") == 0 ? "added" : "removed";
    return result ? cJSON_DetachItemFromObject(result, key) : NULL;
}

static int run_port(const struct arguments *arguments, struct error *error)
{
    bool adds = json_get(arguments->flags, "add");
    bool removes = json_get(arguments->flags, "remove");
    const char *inner = arguments->words.items[1];
    if (adds + removes + (inner != NULL) > 1)
        return fail(error, "give only one of PORT, --add and --remove; both flags may be repeated");
    const char *change = adds ? "add" : removes ? "remove" : NULL;
    AUTO_JSON cJSON *ports = fetch_ports(arguments, change, error);
    if (!ports || (inner && keep_only(ports, arguments->words.items[0], inner, error) < 0))
        return -1;
    if (json_bool(arguments->flags, "json", false))
        json_print(ports);
    else if (!change && !inner)
        print_ports(ports);
    else
        for (const cJSON *port = ports->child; port; port = port->next)
            puts(host_side(port).text);
    return 0;
}

static const struct flag port_flags[] = {
    {"add", 0, FLAG_LIST, "[ADDR:]HOST:INNER", "publish a port, as -p does"},
    {"remove", 0, FLAG_LIST, "[ADDR:]HOST", "close a port of the host, and cut its connections"},
    JSON_FLAG,
    {0},
};

const struct command command_port = {
    .name = "port",
    .usage = "[options] NAME [PORT]",
    .summary = "List, add or remove a sandbox's published ports",
    .details = "With PORT, a port inside, it prints the host's address and port that lead there.\n"
               "So do --add and --remove. Changes last over stop and resume.",
    .examples = "hutch port box\n"
                "hutch port box --add 8080:80\n"
                "curl http://$(hutch port box --add 0:3000)/\n"
                "hutch port box --remove 8080\n",
    .flags = port_flags,
    .min_words = 1,
    .max_words = 2,
    .run = run_port,
};
