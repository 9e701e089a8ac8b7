/* Running hutch-diff on a sandbox, for the protocol and the command line. */
#pragma once

#include "sandbox/sandbox.h"

struct diff_request {
    const char *path; /* in the sandbox */
    bool patch, json;
    bool for_reply; /* capped, and fails as a worker does */
};

/* Fills in the helper's command line, starting with its path. */
int diff_command(const struct store *store, const struct record *record,
                 const struct diff_request *request, struct strings *argv, struct error *error);
