/* The command line: each command is one constant record beside its code. */
#pragma once

#include "sandbox/sandbox.h"

#define ANY_NUMBER SIZE_MAX

struct arguments {
    cJSON *flags;         /* the command's own, by key: "--dry-run" is "dry_run" */
    cJSON *sandbox_flags; /* those that describe a sandbox, for options_resolve */
    struct strings words; /* everything else */
};

struct command {
    const char *name;
    const char *usage;        /* what follows the name: "[options] NAME" */
    const char *summary;      /* one line */
    const char *details;      /* more for --help; may be NULL */
    const char *examples;     /* lines, each ended by a newline */
    const struct flag *flags; /* ended by a zeroed one; may be NULL */
    bool takes_sandbox_flags;
    size_t min_words, max_words;
    /* From this word on (1 is the first), the rest is a command and holds no flags; 0 for never. */
    size_t command_from;
    /* Returns the exit status, or -1 to print the error and exit with 125. */
    int (*run)(const struct arguments *arguments, struct error *error);
    const struct command *const *subcommands; /* ended by NULL; in place of `run` */
};

#define JSON_FLAG                                  \
    {                                              \
        "json", 0, FLAG_SWITCH, NULL, "print JSON" \
    }

extern const struct command command_run, command_start, command_exec, command_sh, command_ls,
    command_inspect, command_stats, command_logs, command_cp, command_diff, command_pause,
    command_resume, command_stop, command_rm, command_image, command_policy;

/* Opens the store and clears what dead hutch processes left in it. */
int open_store(struct store *store, struct error *error);

/* Prints `cells` as rows of `columns` aligned columns, with control characters made harmless. */
void print_table(const struct strings *cells, size_t columns);
