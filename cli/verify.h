/* hutch doctor --verify, and what it shares with its helper program (cli/verify/). */
#pragma once

#include "base/base.h"

/* `hutch-verify trial LEVEL FOLDER` prints a line for each check, of these fields between tabs. The
 * last three are 1 or 0. */
#define VERIFY_HELPER "libexec/hutch/hutch-verify"
enum verify_field {
    VERIFY_GROUP,
    VERIFY_NAME,
    VERIFY_DESCRIPTION,
    VERIFY_PROMISED,
    VERIFY_WORKS_INSIDE,
    VERIFY_WORKS_OUTSIDE,
    VERIFY_FIELDS
};
/* Or it exits with this status, having printed why no sandbox starts at that level. */
#define VERIFY_EXIT_UNAVAILABLE 3

/* Prints the results. Returns 0 if every guard held, 1 if one failed or no level starts, or -1. */
int verify_host(bool json, struct error *error);
