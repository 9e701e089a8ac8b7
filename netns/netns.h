/* What a sandbox can reach. */
#pragma once

#include "base/base.h"

/* ---- inside.c: run by init, in its new network namespace ---- */

/* A netlink socket, through which the supervisor configures the namespace from outside. */
int netns_open_control(struct error *error);
/* Lets groups 0 to `last_group` ping, and every user listen on low ports, as in Docker. Needs the
 * id map to be written. */
int netns_allow_users(gid_t last_group, struct error *error);

/* ---- link.c: run by the supervisor ---- */

/* Takes `control`. */
int netns_raise_loopback(int control, struct error *error);
