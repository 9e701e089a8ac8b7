/* The supervisor's side of a sandbox's network (network.c), in the order of a sandbox's life. */
#pragma once

#include "base/json.h"

struct mount_plan;
struct network;
struct supervisor;

/* The variables that lead commands to the proxy. */
void network_add_environment(const struct supervisor *supervisor, struct strings *env);
/* Before anything else is made: finds what can be found wrong without a sandbox. */
int network_prepare(struct supervisor *supervisor, struct error *error);
void network_plan_mounts(const struct supervisor *supervisor, struct mount_plan *plan);
/* Before any command runs. `socket` is the one from netns_create, and stays the caller's. At the
 * confined level it is -1: then an allow-list's proxy listens on SANDBOX_PROXY. A mode that needs
 * a namespace has been refused by then. */
int network_start(struct supervisor *supervisor, int socket, struct error *error);
/* The entry "network" of `enforced`, for a sandbox with namespaces or an allow-list. */
cJSON *network_describe(const struct supervisor *supervisor);
void network_add_stats(const struct supervisor *supervisor, cJSON *stats);
/* Takes a sandbox at any stage of its start. */
void network_stop(struct supervisor *supervisor);
