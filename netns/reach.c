/* The rules, applied. Runs in hutch-net on what a sandbox asks for, and makes no system call. */
#include "netns/reach.h"

#include <string.h>

#define V4(a, b, c, d)                               \
    {                                                \
        .s6_addr = { [10] = 0xff, 0xff, a, b, c, d } \
    }
#define V4_BLOCK(a, b, c, d, prefix)                \
    {                                               \
        V4(a, b, c, d), IPV4_PREFIX_BASE + (prefix) \
    }
#define V6(...)                    \
    {                              \
        .s6_addr = { __VA_ARGS__ } \
    }
#define LINK_V6(last) V6(0xfd, 'h', 'u', 't', 'c', 'h', [15] = (last))

const struct link_addresses link_ipv4 = {V4_BLOCK(10, 0, 2, 0, 24), V4(10, 0, 2, 2),
                                         V4(10, 0, 2, 100)};
const struct link_addresses link_ipv6 = {{LINK_V6(0), 64}, LINK_V6(2), LINK_V6(100)};

#define PRIVATE "a private address"
#define LOOPBACK "the host's loopback"
#define LINK_LOCAL "a link-local address"
#define METADATA "a cloud's metadata service"
#define RESERVED "a reserved address"

struct guarded_block {
    struct subnet subnet;
    const char *what;
};

/* A block comes before any that contains it. The blocks for documentation count as public. */
static const struct guarded_block guarded_blocks[] = {
    {V4_BLOCK(169, 254, 169, 254, 32), METADATA},
    {V4_BLOCK(169, 254, 170, 2, 32), METADATA},   /* Amazon's ECS */
    {V4_BLOCK(169, 254, 170, 23, 32), METADATA},  /* Amazon's EKS */
    {V4_BLOCK(100, 100, 100, 200, 32), METADATA}, /* Alibaba */
    {V4_BLOCK(192, 0, 0, 192, 32), METADATA},     /* Oracle */
    {V4_BLOCK(168, 63, 129, 16, 32), METADATA},   /* Azure */
    {V4_BLOCK(127, 0, 0, 0, 8), LOOPBACK},
    {V4_BLOCK(10, 0, 0, 0, 8), PRIVATE},
    {V4_BLOCK(172, 16, 0, 0, 12), PRIVATE},
    {V4_BLOCK(192, 168, 0, 0, 16), PRIVATE},
    {V4_BLOCK(100, 64, 0, 0, 10), PRIVATE},
    {V4_BLOCK(169, 254, 0, 0, 16), LINK_LOCAL},
    {V4_BLOCK(192, 0, 0, 0, 24), RESERVED},
    {V4_BLOCK(192, 88, 99, 0, 24), RESERVED},
    {V4_BLOCK(198, 18, 0, 0, 15), RESERVED},
    {V4_BLOCK(240, 0, 0, 0, 4), RESERVED},
    {{V6(0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), 128}, METADATA}, /* Amazon */
    {{V6(0xfd, 0x00, 0x0e, 0xc2, [15] = 0x23), 128}, METADATA},       /* Amazon's EKS */
    {{V6(0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), 128}, METADATA}, /* Google */
    {{V6([15] = 1), 128}, LOOPBACK},
    {{V6(0xfc), 7}, PRIVATE},
    {{V6(0xfe, 0x80), 10}, LINK_LOCAL},
    /* The IETF's block has anycast addresses of the nearest router. Teredo in it, and 6to4, carry
     * an IPv4 address, which may be any. */
    {{V6(0x20, 0x01), 23}, RESERVED},
    {{V6(0x20, 0x02), 16}, RESERVED},
};

static struct guarded_block guard_of(const struct in6_addr *address, bool is_hosts_own)
{
    static const struct subnet global_ipv6 = {V6(0x20), 3};
    struct guarded_block guard = {0};
    for (size_t i = 0; i < COUNT(guarded_blocks) && !guard.what; i++)
        if (subnet_contains(&guarded_blocks[i].subnet, address))
            guard = guarded_blocks[i];
    if (!guard.what && !is_ipv4(address) && !subnet_contains(&global_ipv6, address))
        guard = (struct guarded_block){{*address, 8}, RESERVED};
    if (is_hosts_own && !(guard.what && strcmp(guard.what, LOOPBACK) == 0))
        guard = (struct guarded_block){{*address, 128}, "the host's own address"};
    return guard;
}

struct in6_addr address_behind(const struct in6_addr *address)
{
    static const struct subnet nat64 = {V6(0, 0x64, 0xff, 0x9b), 96};
    return subnet_contains(&nat64, address) ? address_from(AF_INET, &address->s6_addr32[3])
                                            : *address;
}

bool is_unicast(const struct in6_addr *address)
{
    /* Linux takes 0.0.0.0 and :: for its loopback, and libslirp the broadcast address too. */
    static const struct subnet others[] = {
        V4_BLOCK(0, 0, 0, 0, 8),
        V4_BLOCK(224, 0, 0, 0, 4),
        V4_BLOCK(255, 255, 255, 255, 32),
        {V6(0), 128},
        {V6(0xff), 8},
    };
    for (size_t i = 0; i < COUNT(others); i++)
        if (subnet_contains(&others[i], address))
            return false;
    return true;
}

static bool covers_port(const struct rule *rule, uint16_t port)
{
    return rule->port == 0 || rule->port == port;
}

const char *reach_refusal(const struct network_spec *spec, const struct destination *destination)
{
    struct in6_addr address = address_behind(&destination->address);
    if (!is_unicast(&address))
        return "not the address of one host";
    struct guarded_block guard = guard_of(&address, destination->is_hosts_own);
    if (!guard.what && (spec->rule_count == 0 || destination->by_allowed_name))
        return NULL;
    /* A rule opens a guarded block only from within: 0.0.0.0/0 does not open 10.0.0.0/8, nor does
     * that open the host's own address in it. */
    for (size_t i = 0; i < spec->rule_count; i++) {
        const struct rule *rule = &spec->rules[i];
        if (rule->kind == RULE_SUBNET && covers_port(rule, destination->port) &&
            rule->subnet.prefix >= guard.subnet.prefix && subnet_contains(&rule->subnet, &address))
            return NULL;
    }
    return guard.what ? guard.what : "not on the allow-list";
}

bool reach_allows_name(const struct network_spec *spec, const char *name, uint16_t port)
{
    for (size_t i = 0; i < spec->rule_count; i++) {
        const struct rule *rule = &spec->rules[i];
        if (covers_port(rule, port) &&
            ((rule->kind == RULE_NAME && strcmp(rule->name, name) == 0) ||
             (rule->kind == RULE_SUBDOMAINS && is_subdomain(name, rule->name))))
            return true;
    }
    return false;
}

bool reach_is_open(const struct network_spec *spec, uint16_t port)
{
    for (size_t i = 0; i < spec->rule_count; i++) {
        const struct rule *rule = &spec->rules[i];
        if (rule->kind == RULE_SUBNET && covers_port(rule, port) &&
            rule->subnet.prefix == (is_ipv4(&rule->subnet.address) ? IPV4_PREFIX_BASE : 0))
            return true;
    }
    return spec->rule_count == 0;
}

bool reach_allows_gateway(const struct network_spec *spec, uint16_t port)
{
    for (size_t i = 0; i < spec->host_count; i++)
        if (spec->hosts[i].is_gateway &&
            (spec->rule_count == 0 || reach_allows_name(spec, spec->hosts[i].name, port)))
            return true;
    return false;
}

const char *gateway_name(const struct network_spec *spec)
{
    for (size_t i = 0; i < spec->host_count; i++)
        if (spec->hosts[i].is_gateway)
            return spec->hosts[i].name;
    return NULL;
}
