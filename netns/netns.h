/* What a sandbox can reach. */
#pragma once

#include "base/base.h"

#include <netinet/in.h>

/* Commands find the allow-list's proxy at 127.0.0.1 on this port, which is above the range that
 * Linux picks from. Where there is no network namespace, the proxy listens on the unix socket
 * SANDBOX_PROXY in the sandbox's folder instead. */
#define PROXY_PORT 61080
#define SANDBOX_PROXY "proxy"

#define MAX_HOST_NAME 253

/* ---- The network's part of a spec ---- */

enum network_mode {
    NET_NONE, /* but for what the rules allow */
    NET_HOST,
    NET_NAT,
    NET_PRIVATE,
};

/* An IPv4 address is kept as ::ffff:A.B.C.D, and its prefix counts those first 96 bits too. */
struct subnet {
    struct in6_addr address;
    uint8_t prefix;
};

enum rule_kind {
    RULE_NAME,
    RULE_SUBDOMAINS,
    RULE_SUBNET,
};

/* One --allow-host. */
struct rule {
    enum rule_kind kind;
    char name[MAX_HOST_NAME + 1]; /* in lower case, with no "*." and no dot at the end */
    struct subnet subnet;
    uint16_t port; /* 0: every port */
};

/* One --add-host. */
struct added_host {
    char name[MAX_HOST_NAME + 1];
    bool is_gateway; /* it stands for the host's loopback, and has no address */
    struct in6_addr address;
};

struct network_spec {
    enum network_mode mode;
    bool chosen;        /* by a flag or a policy, not by default */
    char *private_name; /* for NET_PRIVATE */
    struct rule *rules; /* with any, nothing else is reachable */
    size_t rule_count;
    struct added_host *hosts;
    size_t host_count;
    struct strings ports; /* each -p, checked */
};

/* ---- rules.c ---- */

int rule_parse(const char *text, struct rule *rule, struct error *error);
int added_host_parse(const char *text, struct added_host *host, struct error *error);

/* ---- create.c: run by the supervisor ---- */

/* Makes a network namespace, with loopback up, that belongs to the user namespace of the process
 * `owner` (a pidfd). Returns a netlink socket in it, which keeps it alive. */
int netns_create(int owner, struct error *error);
/* Calls `function` in the namespace of that socket, with every capability there. It runs in a child
 * that shares our memory and descriptors, and returns 0, or -1 with errno set; so does this. */
int netns_call(int socket, int (*function)(void *argument), void *argument);

/* ---- join.c: run by init, once its id map is written ---- */

/* Enters the namespace of that socket. As in Docker, groups 0 to `last_group` may ping there, and
 * every user may listen on low ports. */
int netns_join(int socket, gid_t last_group, struct error *error);
