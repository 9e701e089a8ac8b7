/* The end of `hutch run`, for a caller who wants files or figures from it. These go between
 * supervisor_run_command and supervisor_end, in this order. */
#pragma once

#include "exec/files/files.h"
#include "sandbox/sandbox.h"

enum outcome {
    OUTCOME_HUTCH_ERROR,
    OUTCOME_EXITED,
    OUTCOME_NOT_RUNNABLE, /* the program is missing, or cannot be executed */
    OUTCOME_TIMED_OUT,
    OUTCOME_STOPPED, /* the sandbox ended under the command */
};

struct ending {
    enum outcome outcome;
    int status;               /* for `hutch run` */
    struct error explanation; /* has text if that status needs any */
    double seconds;
    struct usage usage;
    struct strings limits_hit;
    char *level;
};

/* Like supervisor_wait, but also measures the sandbox. */
void supervisor_wait_measuring(struct supervisor *supervisor, struct ending *ending);
void ending_free(struct ending *ending);
/* Kills every command, and succeeds only once init has seen that none is left. */
int supervisor_clear(struct supervisor *supervisor, struct error *error);
/* Copies from a cleared sandbox to the host. A relative `source` starts at the working directory.
 */
int supervisor_copy_out(struct supervisor *supervisor, const char *source,
                        const struct copy_target *target, struct error *error);
