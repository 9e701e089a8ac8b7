/* What a sandbox can reach. These run in its first process, in its new network namespace. */
#pragma once

#include "base/base.h"

int netns_raise_loopback(struct error *error);
/* Lets groups 0 to `last_group` ping, and every user listen on low ports, as in Docker. Needs the
 * id map to be written. */
int netns_allow_users(gid_t last_group, struct error *error);
