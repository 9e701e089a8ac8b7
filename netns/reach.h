/* Decides what a sandbox may reach. The frame filter and the proxy both ask here. */
#pragma once

#include "netns/address.h"

/* The link between a sandbox and hutch-net. Its far end stands for the host's loopback. */
#define LINK_NAME "nat0"
#define LINK_MTU 65520

struct link_addresses {
    struct subnet subnet;
    struct in6_addr gateway, sandbox;
};

extern const struct link_addresses link_ipv4, link_ipv6;

struct destination {
    struct in6_addr address;
    uint16_t port;        /* 0 for a ping, which only a rule with no port allows */
    bool is_hosts_own;    /* one of the host's interfaces has that address */
    bool by_allowed_name; /* it is what a name resolved to, and a rule allows that name */
};

/* NULL if it may be reached, else why not. */
const char *reach_refusal(const struct network_spec *spec, const struct destination *destination);
bool reach_allows_name(const struct network_spec *spec, const char *name, uint16_t port);
/* Whether every public address is open on that port (0: on every port). A sandbox that has that can
 * send data anywhere, so looking names up for it gives nothing away. */
bool reach_is_open(const struct network_spec *spec, uint16_t port);
bool reach_allows_gateway(const struct network_spec *spec, uint16_t port);
/* False for multicast and the like, which no rule can allow. */
bool is_unicast(const struct in6_addr *address);
/* The IPv4 address that a NAT64 address stands for; any other address as it is. */
struct in6_addr address_behind(const struct in6_addr *address);
/* The first name of the host's gateway, or NULL. */
const char *gateway_name(const struct network_spec *spec);
