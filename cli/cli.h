/* The command line: each command is one constant record beside its code. */
#pragma once

#include "sandbox/sandbox.h"

#define ANY_NUMBER SIZE_MAX

struct arguments {
    const struct command *command;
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
    bool parses_itself; /* gets every word as it was typed, --help too */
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
    command_inspect, command_stats, command_logs, command_cp, command_diff, command_port,
    command_pause, command_resume, command_stop, command_rm, command_snapshot, command_restore,
    command_fork, command_image, command_policy, command_doctor, command_setup, command_serve,
    command_mcp, command_tools, command_openhands;

/* ---- main.c ---- */

/* Like error_report, but under --json-errors as a line of JSON. */
int report_failure(const struct error *error);

/* ---- arguments.c and help.c ---- */

/* Returns 1 if the words ask for help. */
int parse_arguments(const struct command *command, char **words, struct arguments *arguments,
                    struct error *error);
void arguments_free(struct arguments *arguments);
/* The command's own flags, then the sandbox's if it takes them; NULL past the last. */
const struct flag *command_flag(const struct command *command, size_t index);
/* `path` is how the command is called: "hutch image". */
void print_help(const struct command *command, const char *path);

/* ---- manual.c and complete.c: for the build and the shells' scripts, not for people ---- */

/* Both return the exit status. */
int print_manual(const struct command *top);
/* The last of the words is the one that is being typed. */
int print_completions(const struct command *top, char **words);

/* ---- target.c ---- */

/* Opens the store and clears what dead hutch processes left in it. */
int open_store(struct store *store, struct error *error);
/* The same for a command on one sandbox, which among many sweeps only that and some others. */
int open_store_for(const char *name, struct store *store, struct error *error);

/* A sandbox that a command acts on. */
struct target {
    struct store store;
    struct record record;
    struct connection connection;
    bool is_open, is_connected;
};

int target_open(struct target *target, const char *name, struct error *error);
/* Returns 0 with `is_connected` false if the sandbox is stopped; `error` then says so. */
int target_try_connect(struct target *target, struct error *error);
/* Opens a sandbox that must be running. */
int target_connect(struct target *target, const char *name, struct error *error);
/* Connects, and wakes a stopped sandbox for as long as that lasts. */
int target_wake(struct target *target, struct error *error);
void target_close(struct target *target);
#define AUTO_TARGET __attribute__((cleanup(target_close)))
/* Like connection_receive, but serves the event loop meanwhile. */
cJSON *await_reply(struct connection *connection, struct error *error);
/* Says what a status alone does not tell, and returns the status. */
int report_ending(const cJSON *result);
/* The "timeout" flag, added to `params` in seconds if it was given. */
int add_timeout(const struct arguments *arguments, cJSON *params, struct error *error);

/* ---- image.c, image_transfer.c and build.c ---- */

extern const struct command subcommand_bootstrap, subcommand_pull, subcommand_import,
    subcommand_export, subcommand_build;

/* Leaves `bytes` as it is if --max-size was not given. */
int read_max_size(const struct arguments *arguments, uint64_t *bytes, struct error *error);

/* ---- status.c ---- */

int print_inspection(const char *name, struct error *error);

/* ---- table.c ---- */

/* Prints `cells` as rows of `columns` aligned columns, with control characters made harmless. */
void print_table(const struct strings *cells, size_t columns);
