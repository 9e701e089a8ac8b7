/* The supervisor's side of a private network (private.c). Each does nothing for other networks. */
#pragma once

#include "base/json.h"

struct membership;
struct supervisor;

/* Returns a socket for the proxy's private_dial. */
int membership_open_dialler(struct supervisor *supervisor, struct error *error);
/* Once init is ready, and before any command runs. */
int membership_start(struct supervisor *supervisor, struct error *error);
/* Adds "private_network" to what `inspect` says. */
void membership_describe(const struct supervisor *supervisor, cJSON *json);
void membership_add_bytes(const struct supervisor *supervisor, uint64_t *in, uint64_t *out);
/* Takes a sandbox at any stage of its start. */
void membership_stop(struct supervisor *supervisor);
