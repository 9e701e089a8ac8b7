/* Reads and writes the text of a published port. Runs as the caller. */
#include "netns/address.h"
#include "netns/ports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_ADDRESS "127.0.0.1"
#define DIGITS "0123456789"

struct range {
    uint16_t first;
    size_t count;
};

/* The parts of a text, each NULL if it is left out. */
struct parts {
    const char *address, *first_port, *second_port;
};

static int cut_protocol(char *text, struct error *error)
{
    char *slash = strrchr(text, '/');
    if (slash && strcasecmp(slash, "/tcp") != 0)
        return fail(error, "only TCP ports can be published; leave out '%.20s'", slash);
    if (slash)
        *slash = '\0';
    return 0;
}

static int split(char *text, struct parts *parts, struct error *error)
{
    *parts = (struct parts){0};
    if (cut_protocol(text, error) < 0)
        return -1;
    char *bracket = text[0] == '[' ? strstr(text, "]:") : NULL;
    char *colon = strchr(text, ':');
    if (bracket) {
        *bracket = '\0';
        parts->address = text + 1;
        text = bracket + 2;
    } else if (colon && text + strspn(text, DIGITS "-") < colon) {
        parts->address = strsep(&text, ":");
    }
    parts->first_port = strsep(&text, ":");
    parts->second_port = strsep(&text, ":");
    if (text)
        return fail(error, "too many colons; write it like 8080:80, 0.0.0.0:8080:80 or, with "
                           "brackets around an IPv6 address, [::1]:8080:80");
    return 0;
}

static int parse_address(const char *text, struct port_rule *rule, struct error *error)
{
    if (strcasecmp(text, "localhost") == 0)
        text = DEFAULT_ADDRESS;
    struct in6_addr address;
    if (!address_parse(text, &address))
        return fail(error,
                    "'%.60s' is not an IP address; use one of the host's, such as 127.0.0.1 or "
                    "[::1], or 0.0.0.0 for all",
                    text);
    snprintf(rule->address, sizeof(rule->address), "%s", address_format(&address).text);
    return 0;
}

static int parse_range(const char *text, uint64_t least, struct range *range, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    const char *first_text = strsep(&rest, "-");
    uint64_t first;
    uint64_t last;
    if (!parse_unsigned(first_text, &first) || !parse_unsigned(rest ? rest : first_text, &last) ||
        first < (rest ? 1 : least) || last < first || last > UINT16_MAX)
        return fail(error,
                    "'%.40s' is not a port; use a number from 1 to 65535, or a range such as "
                    "8000-8005",
                    text);
    *range = (struct range){(uint16_t)first, last - first + 1};
    return 0;
}

static uint16_t port_at(struct range range, size_t index)
{
    return range.first == 0 ? 0 : (uint16_t)(range.first + index);
}

/* A range that starts at 0 stays 0 throughout. */
static int add_ranges(struct port_rule rule, struct range host, struct range inner,
                      struct port_rules *rules, struct error *error)
{
    size_t count = host.first != 0 ? host.count : inner.count;
    if (inner.first != 0 && inner.count != count)
        return fail(error, "the two ranges differ in length; make them equal, or let the host's "
                           "port be 0 to pick free ones");
    if (rules->count + count > MAX_PORTS)
        return fail(error, "over %d ports; publish fewer", MAX_PORTS);
    rules->items = xreallocarray(rules->items, rules->count + count, sizeof(rule));
    for (size_t i = 0; i < count; i++) {
        rule.host_port = port_at(host, i);
        rule.inner_port = port_at(inner, i);
        rules->items[rules->count++] = rule;
    }
    return 0;
}

static int add_rules(const struct parts *parts, struct port_rules *rules, struct error *error)
{
    if (parts->address && !parts->second_port)
        return fail(error, "an address needs both ports; write it like 127.0.0.1:8080:80");
    const char *host_text = parts->second_port && *parts->first_port ? parts->first_port : "0";
    const char *inner_text = parts->second_port ? parts->second_port : parts->first_port;
    struct port_rule rule = {0};
    struct range host;
    struct range inner;
    if (parse_address(parts->address ? parts->address : DEFAULT_ADDRESS, &rule, error) < 0 ||
        parse_range(host_text, 0, &host, error) < 0 ||
        parse_range(inner_text, 1, &inner, error) < 0)
        return -1;
    return add_ranges(rule, host, inner, rules, error);
}

static int add_patterns(const struct parts *parts, struct port_rules *patterns, struct error *error)
{
    struct port_rule pattern = {0};
    struct range host;
    struct range inner = {0};
    if ((parts->address && parse_address(parts->address, &pattern, error) < 0) ||
        parse_range(parts->first_port, parts->second_port ? 0 : 1, &host, error) < 0 ||
        (parts->second_port && parse_range(parts->second_port, 1, &inner, error) < 0))
        return -1;
    return add_ranges(pattern, host, inner, patterns, error);
}

static int parse_with(int (*add)(const struct parts *, struct port_rules *, struct error *),
                      const char *text, struct port_rules *rules, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    struct parts parts;
    if (split(copy, &parts, error) == 0 && add(&parts, rules, error) == 0)
        return 0;
    error_prepend(error, "'%.100s': ", text);
    return -1;
}

int port_rules_parse(const char *text, struct port_rules *rules, struct error *error)
{
    return parse_with(add_rules, text, rules, error);
}

int port_patterns_parse(const char *text, struct port_rules *patterns, struct error *error)
{
    return parse_with(add_patterns, text, patterns, error);
}

void port_rules_free(struct port_rules *rules)
{
    free(rules->items);
    *rules = (struct port_rules){0};
}

struct port_text port_endpoint(const char *address, uint16_t port)
{
    struct port_text endpoint;
    snprintf(endpoint.text, sizeof(endpoint.text), strchr(address, ':') ? "[%s]:%u" : "%s:%u",
             address, port);
    return endpoint;
}

struct port_text port_rule_text(const struct port_rule *rule)
{
    struct port_text whole = port_endpoint(rule->address, rule->host_port);
    size_t used = strlen(whole.text);
    snprintf(whole.text + used, sizeof(whole.text) - used, ":%u", rule->inner_port);
    return whole;
}
