/* Copies between the host and a sandbox, for the commands that need it. */
#pragma once

#include "cli/cli.h"

struct copy {
    const char *source, *target;
    const char *user;   /* inside; NULL for the sandbox's own */
    bool follow;        /* if the source is a link, copy what it points to */
    uint64_t max_bytes; /* for copy_out; 0 for no limit */
};

/* After a failure the connection may still owe a reply: close it. */
int copy_in(struct connection *connection, const struct copy *copy, struct error *error);
int copy_out(struct connection *connection, const struct copy *copy, struct error *error);
