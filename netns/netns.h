/* What a sandbox can reach. */
#pragma once

#include "base/base.h"

/* ---- create.c: run by the supervisor ---- */

/* Makes a network namespace, with loopback up, that belongs to the user namespace of the process
 * `owner` (a pidfd). Returns a netlink socket in it, which keeps it alive. */
int netns_create(int owner, struct error *error);

/* ---- join.c: run by init, once its id map is written ---- */

/* Enters the namespace of that socket. As in Docker, groups 0 to `last_group` may ping there, and
 * every user may listen on low ports. */
int netns_join(int socket, gid_t last_group, struct error *error);
