/* Published ports: TCP ports of the host that lead to ports of a sandbox. */
#pragma once

#include "base/base.h"

#include <netinet/in.h>

#define MAX_PORTS 256
/* Of one sandbox, over all its ports. Further clients wait in the listener's backlog. */
#define MAX_PORT_CONNECTIONS 1024

/* ---- port_rule.c ---- */

struct port_rule {
    char address[INET6_ADDRSTRLEN]; /* on the host, as inet_ntop writes it */
    uint16_t host_port;             /* 0 picks a free one */
    uint16_t inner_port;
};

struct port_rules {
    struct port_rule *items;
    size_t count;
};

struct port_text {
    char text[INET6_ADDRSTRLEN + 16];
};

/* Adds the rule for [[ADDR:]HOST:]INNER[/tcp], or one for each port of a range. */
int port_rules_parse(const char *text, struct port_rules *rules, struct error *error);
/* Adds patterns for [ADDR:]HOST[:INNER][/tcp]. What is left out is empty or 0. */
int port_patterns_parse(const char *text, struct port_rules *patterns, struct error *error);
void port_rules_free(struct port_rules *rules);
#define AUTO_PORT_RULES __attribute__((cleanup(port_rules_free)))
/* "127.0.0.1:8080" or "[::1]:8080" */
struct port_text port_endpoint(const char *address, uint16_t port);
/* "127.0.0.1:8080:80", which parses to the same rule. */
struct port_text port_rule_text(const struct port_rule *rule);

/* ---- port_listen.c: run by the supervisor ---- */

struct port {
    struct port_rule rule;
    uint16_t host_port; /* the rule's, or else the one that was picked last; 0 if none yet */
    int listener;       /* -1 while it is closed */
};

/* A port that was picked before is taken again if it is still free. */
int port_open(struct port *port, struct error *error);
/* Also has hutch-ports cut its connections. */
void port_close(struct port *port);

/* ---- port_forwarder.c: the supervisor's end of hutch-ports ---- */

struct port_traffic {
    uint64_t bytes_in, bytes_out; /* as the sandbox sees them */
};

struct forwarder {
    struct watch channel; /* open while the helper runs */
    pid_t pid;
    int counters;
    struct port_traffic earlier; /* of helpers that have died */
    void (*on_full)(void *owner);
    void (*on_died)(void *owner);
    void *owner;
};

/* `namespace` is the sandbox's network namespace. */
int forwarder_start(struct forwarder *forwarder, int namespace, struct error *error);
int forwarder_add(struct forwarder *forwarder, const struct port *port, struct error *error);
struct port_traffic forwarder_traffic(const struct forwarder *forwarder);
/* Lets what the sandbox has sent reach its clients, and waits for the helper to end. */
void forwarder_stop(struct forwarder *forwarder);
