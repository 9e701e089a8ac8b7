/* Shared by the two files of hutch-init's set-up. */
#pragma once

#include "exec/channel.h"

/* Returns in a child that is confined and ready to serve. The calling process stays as its keeper.
 */
int become_confined_init(const struct init_config *config, const struct confinement *confinement,
                         struct error *error);
