/* The supervisor's side of published ports (ports.c, methods_port.c), in the order of a sandbox's
 * life. A sandbox that never has a port gets nothing but a null pointer. */
#pragma once

#include "base/json.h"
#include "netns/ports.h"

struct supervisor;

struct ports {
    struct port items[MAX_PORTS];
    size_t count;
    struct forwarder forwarder;
};

/* Before anything else is made: opens the host's ports. */
int ports_prepare(struct supervisor *supervisor, struct error *error);
/* Once init is ready, and the sandbox has all its addresses. */
int ports_start(struct supervisor *supervisor, struct error *error);
/* Both do all or nothing, and add what they changed to the array `changed`. */
int ports_add(struct supervisor *supervisor, const struct port_rules *rules, cJSON *changed,
              struct error *error);
int ports_remove(struct supervisor *supervisor, const struct port_rules *patterns, cJSON *changed,
                 struct error *error);
cJSON *ports_describe(const struct supervisor *supervisor);
void ports_add_bytes(const struct supervisor *supervisor, uint64_t *in, uint64_t *out);
/* Once the sandbox's processes are gone. Takes a sandbox at any stage of its start. */
void ports_stop(struct supervisor *supervisor);
