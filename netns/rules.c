/* Reads the values of --allow-host and --add-host. Runs outside the sandbox, as the caller. */
#include "netns/address.h"

#include <string.h>
#include <strings.h>

#define RULE_FORMS "write NAME, *.NAME, an address or a CIDR block, and :PORT for one port"

static int parse_prefix(const char *text, struct subnet *subnet, struct error *error)
{
    unsigned base = is_ipv4(&subnet->address) ? IPV4_PREFIX_BASE : 0;
    uint64_t length;
    if (!parse_unsigned(text, &length) || length > 128 - base)
        return fail(error, "the prefix length must be 0 to %u", 128 - base);
    subnet->prefix = (uint8_t)(base + length);

    struct in6_addr first = subnet->address;
    for (unsigned bit = subnet->prefix; bit < 128; bit++)
        first.s6_addr[bit / 8] &= (uint8_t) ~(0x80U >> (bit % 8));
    if (!IN6_ARE_ADDR_EQUAL(&first, &subnet->address))
        return fail(error, "write %s/%s for the whole block, or %s for one address",
                    address_format(&first).text, text, address_format(&subnet->address).text);
    return 0;
}

static int parse_name(const char *host, struct rule *rule, struct error *error)
{
    rule->kind = starts_with(host, "*.") ? RULE_SUBDOMAINS : RULE_NAME;
    if (host_name_parse(host + (rule->kind == RULE_SUBDOMAINS ? 2 : 0), rule->name))
        return 0;
    if (strcmp(host, "*") == 0)
        return fail(error, "for every public host, use --net nat, or the rule 0.0.0.0/0");
    if (host[0] == '.' && host_name_parse(host + 1, rule->name))
        return fail(error, "write *.%s for the names below it", rule->name);
    if (strchr(host, '*'))
        return fail(error, "a '*' can only stand for the start of a name, as in *.example.com");
    for (const char *at = host; *at; at++)
        if ((unsigned char)*at >= 0x80)
            return fail(error, "write an international name in its xn-- form");
    return fail(error, RULE_FORMS);
}

static int parse_rule(char *text, struct rule *rule, struct error *error)
{
    const char *scheme_end = strstr(text, "://");
    if (scheme_end)
        return fail(error, "give the host alone, as in %.*s", (int)strcspn(scheme_end + 3, "/?#"),
                    scheme_end + 3);
    if (strpbrk(text, ", \t"))
        return fail(error, "give one host at a time, with no comma or space");

    /* The port follows the prefix length, or else the brackets: fd00::/8:80, [fd00::/8]:80. */
    char *port = NULL;
    char *slash = strchr(text, '/');
    bool ends_with_prefix = slash && !strchr(slash, ']');
    if (ends_with_prefix)
        *slash = '\0';
    char *host = split_host_port(text, &port);
    if (!host || (ends_with_prefix && port))
        return fail(error, RULE_FORMS);
    const char *prefix = slash ? slash + 1 : NULL;
    if (ends_with_prefix)
        prefix = split_host_port(slash + 1, &port);
    else if (slash)
        *slash = '\0';
    if (port && !port_number_parse(port, &rule->port))
        return fail(error, "the port must be one number, from 1 to 65535");

    if (!address_parse(host, &rule->subnet.address)) {
        if (slash && host_name_parse(host, rule->name))
            return fail(error, "a rule cannot hold a path; write %s", rule->name);
        return slash ? fail(error, RULE_FORMS) : parse_name(host, rule, error);
    }
    rule->kind = RULE_SUBNET;
    rule->subnet.prefix = 128;
    return slash ? parse_prefix(prefix ? prefix : "", &rule->subnet, error) : 0;
}

int rule_parse(const char *text, struct rule *rule, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    *rule = (struct rule){0};
    if (parse_rule(copy, rule, error) == 0)
        return 0;
    error_prepend(error, "'%.300s' is not a rule; ", text);
    return -1;
}

int added_host_parse(const char *text, struct added_host *host, struct error *error)
{
    *host = (struct added_host){0};
    size_t length = strcspn(text, ":=");
    AUTO_FREE char *name = xstrndup(text, length);
    if (!text[length] || !host_name_parse(name, host->name))
        return fail(error, "'%.300s' is not NAME:IP or NAME:host-gateway", text);
    const char *given = text + length + 1;
    host->is_gateway = strcasecmp(given, "host-gateway") == 0;
    if (host->is_gateway)
        return 0;
    AUTO_FREE char *copy = xstrdup(given);
    char *port;
    const char *address = split_host_port(copy, &port);
    if (!address || port || !address_parse(address, &host->address))
        return fail(error, "'%.300s' is not an IP address or host-gateway", given);
    return 0;
}
