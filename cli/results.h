/* What `hutch run` leaves behind when asked: copies of files, and a report. See docs/ci.md. */
#pragma once

#include "cli/cli.h"
#include "sandbox/ending.h"

#define RESULT_FLAGS                                                                            \
    {"copy-out", 0, FLAG_LIST, "SRC:DST", "copy SRC to the host at the end, however it ends"},  \
        {"copy-out-limit", 0, FLAG_VALUE, "SIZE", "the most to copy out in all (default: 1g)"}, \
    {                                                                                           \
        "report", 0, FLAG_VALUE, "FILE", "write how the run ended, and what it used, as JSON"   \
    }

struct artifact {
    char *source, *target;
    struct copy_tally tally;
    struct error failure; /* has no text after a success */
};

/* Starts zeroed. */
struct results {
    const char *report; /* NULL if none is to be written */
    struct artifact *artifacts;
    size_t artifact_count;
    uint64_t most_bytes; /* 0 for no limit */
    bool has_ending;
    struct ending ending;
};

/* ---- results.c ---- */

/* Reads the flags, and checks before anything runs that each place on the host can be used. */
int results_prepare(struct results *results, const cJSON *flags, struct error *error);
/* In place of supervisor_serve. */
int results_serve(struct results *results, struct supervisor *supervisor,
                  struct error *explanation);
/* Takes and returns the status of `hutch run`, which is -1 with `error` for hutch's own failure.
 * Says what was not copied, writes the report, and frees the results. */
int results_finish(struct results *results, int status, struct error *error);

/* ---- report.c ---- */

/* Opens the folder that the last name of `path` is in, making it if need be. */
int open_result_folder(const char *path, struct error *error);
/* Leaves an empty file, so that no earlier report is taken for this run's. */
int report_prepare(const char *path, struct error *error);
/* `failure` is hutch's own, or NULL. */
int report_write(const struct results *results, int status, const struct error *failure,
                 struct error *error);
