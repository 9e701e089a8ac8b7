/* Locks down a helper that handles a sandbox's traffic. Needs no namespace and no privilege. */
#pragma once

#include "base/base.h"

struct allowed_call {
    int number; /* SYS_* */
    /* With `checks`, only when that argument has that value. */
    bool checks;
    unsigned argument;
    uint64_t value;
};

/* Drops every capability for good. Capabilities belong to a thread, so a helper with threads calls
 * this before it makes them. */
int helper_drop_privileges(struct error *error);
/* Does that too, then leaves every thread only these calls and those that any event loop needs:
 * memory, clocks, epoll, and reading, writing and closing what is open. The rest fail with EPERM.
 */
int helper_lock_down(const struct allowed_call *calls, size_t count, struct error *error);
