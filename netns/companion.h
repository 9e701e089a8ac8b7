/* For programs and sockets that have to be in a sandbox's network namespace. A `namespace` is a
 * descriptor of one. The caller made the user namespace that owns it, and so may enter both. */
#pragma once

#include "base/base.h"

#define COMPANION_FIRST_FD 3

/* Starts an installed program in a session of its own, with no variables, and with `fds` as its
 * descriptors from COMPANION_FIRST_FD on. `argument` may be NULL. */
pid_t companion_spawn(const char *program, const char *argument, const int *fds, size_t count,
                      struct error *error);
/* Reads the one struct error that a companion sends, which has no text if all went well. */
int companion_await(int channel, const char *program, struct error *error);
/* Moves this process there for good. */
int namespace_enter(int namespace);
/* socket(2), there. */
int namespace_socket(int namespace, int domain, int type, int protocol);
