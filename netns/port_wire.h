/* Between the supervisor and hutch-ports, and between that program's files. */
#pragma once

#include "netns/address.h"
#include "netns/companion.h"
#include "netns/ports.h"

#include <sys/queue.h>

#define PORTS_HELPER "libexec/hutch/hutch-ports"

/* The helper's descriptors. On the channel it sends a struct error once, with no text if it is
 * ready, and later a byte now and then while it is full. It receives inner ports (uint16_t), each
 * with a listening socket; it drops a port when the supervisor shuts that socket down. */
enum {
    PORTS_CHANNEL = COMPANION_FIRST_FD,
    PORTS_NAMESPACE,
    PORTS_COUNTERS, /* a memory file that holds a struct port_traffic */
};

/* How long clients get to take the sandbox's last bytes. */
#define PORTS_LINGER_SECONDS 2

static inline in_port_t *port_of(union endpoint *address)
{
    return address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port;
}

/* ---- port_listen.c ---- */

/* None is held back to fill a packet, and none is set aside as urgent. */
int pass_bytes_as_they_come(int socket, bool is_loopback);

/* ---- port_relay.c ---- */

/* Call it before the process is locked down, and inside the sandbox's network namespace. */
int relays_prepare(struct port_traffic *counters, void (*on_closed)(void), struct error *error);
/* Takes `client`, and joins it to the port inside. `source` tells relays_cut which are whose. */
void relay_start(int client, uint16_t inner_port, const void *source);
size_t relays_count(void);
/* NULL cuts all. */
void relays_cut(const void *source);
/* The sandbox is gone: from now on a connection ends once its client has been sent everything. */
void relays_finish(void);
