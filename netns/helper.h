/* What the supervisor makes for hutch-net, and what the two say to each other. */
#pragma once

#include "netns/reach.h"

#include <stdatomic.h>

#define HELPER_PROGRAM "libexec/hutch/hutch-net"
/* How long the NAT may go on delivering what a sandbox sent before it ended. */
#define DRAIN_SECONDS 2
/* Where a sandbox finds its name server. */
#define DNS_ADDRESS "127.0.0.53"
#define DNS_PORT 53

/* ---- upstream.c: the host's own proxy ---- */

struct upstream {
    char host[MAX_HOST_NAME + 1]; /* a name or an address; empty if there is no proxy */
    uint16_t port;
    char credentials[2 * KIB]; /* in base64, or empty */
};

struct upstreams {
    struct upstream plain, tunnels;
    char exceptions[32 * KIB]; /* no_proxy */
};

/* From the caller's variables. */
int upstreams_read(struct upstreams *upstreams, struct error *error);
/* NULL if that host, a name or an address, is reached directly. */
const struct upstream *upstream_for(const struct upstreams *upstreams, bool is_tunnel,
                                    const char *host, uint16_t port);

/* ---- The plan: a memory file that both map, and the first descriptor that hutch-net gets ---- */

/* A descriptor is -1 where there is no such service. */
enum helper_fd {
    HELPER_REPORTS, /* hutch-net ends when the other end is shut */
    HELPER_LINK,
    HELPER_PROXY, /* any listening stream socket */
    HELPER_DNS_UDP,
    HELPER_DNS_TCP,
    HELPER_MEMBERS, /* for private_dial */
    HELPER_FD_COUNT
};

/* These are all that the supervisor looks at again. */
struct helper_counters {
    atomic_ullong bytes_in, bytes_out;
    atomic_ullong refusals;
    atomic_ullong unreported; /* refusals; the supervisor resets it */
};

/* The rules follow it, and then the added hosts. */
struct helper_plan {
    struct helper_counters counters;
    int fds[HELPER_FD_COUNT];
    struct upstreams upstreams;
    size_t rule_count, host_count;
};

static inline struct network_spec helper_plan_rules(struct helper_plan *plan)
{
    struct rule *rules = (struct rule *)(plan + 1);
    return (struct network_spec){.rules = rules,
                                 .rule_count = plan->rule_count,
                                 .hosts = (struct added_host *)(rules + plan->rule_count),
                                 .host_count = plan->host_count};
}

enum report_kind {
    REPORT_REFUSAL,
    REPORT_LIMIT,
    REPORT_FAILURE,
};

struct report {
    uint32_t kind;
    char protocol[8];
    char destination[MAX_HOST_NAME + 16];
    char rule[MAX_HOST_NAME + 16]; /* that would allow it; may be empty */
    char reason[512];
};

/* ---- link.c: run by the supervisor ---- */

/* Opens the proxy's socket if `with_proxy`, the name server's, and the link, in the namespace of
 * the socket from netns_create. If the host gives no tun device, that is left at -1, and
 * `*tun_error` says why. */
int link_open_all(int socket, bool with_proxy, int fds[HELPER_FD_COUNT], int *tun_error,
                  struct error *error);
/* Takes the link out of its namespace. Merely closing it leaves that to the namespace's end. */
void link_remove(int *link);
