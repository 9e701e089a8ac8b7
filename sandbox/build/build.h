/* hutch-build: builds an image from a Dockerfile. Private to it. It runs as the caller; a RUN is a
 * sandbox, and what COPY and ADD bring goes through the locked-down unpacker. */
#pragma once

#include "rootfs/image/digest.h"
#include "rootfs/images.h"
#include "rootfs/layers.h"
#include "sandbox/build/dockerfile.h"

/* On a stage's variables, and on its labels, ports and volumes each. */
#define MAX_SETTINGS 4096

struct stage {
    char *name;         /* or NULL */
    size_t first, end;  /* its instructions, FROM first */
    struct image image; /* its config is always an object */
    struct strings arguments;
    bool has_own_command;
    bool is_built;
};

struct build {
    struct store store;
    struct work work;
    struct dockerfile file;
    char *context; /* a real path */
    struct ignore_list ignored;
    struct strings given_arguments, used_arguments, global_arguments;
    const cJSON *sandbox_flags; /* for each RUN */
    enum pull_policy pull;
    bool no_cache, is_quiet;
    struct stage *stages;
    size_t stage_count;
    struct strings pulled;
    unsigned names_made;
    size_t expanded; /* bytes so far */
};

/* One instruction, as it is carried out. */
struct step {
    struct build *build;
    struct stage *stage;
    const struct instruction *instruction;
    struct strings variables; /* the stage's ENV, then its ARG: the first of a name counts */
    struct scope scope;
};

/* ---- context.c: the two files that describe a build ---- */

/* `given` is NULL to look for one in the folder. */
char *find_dockerfile(const char *folder, const char *given);
int read_dockerfile(const struct build *build, const char *path, struct buffer *text,
                    struct error *error);
/* Needs the store, which it leaves out of a context that holds it. */
int read_ignored(struct build *build, const char *dockerfile, struct error *error);

/* ---- stages.c ---- */

/* Finds the stages, and refuses what is not supported, before any work is done. */
int build_check(struct build *build, struct error *error);
/* Builds a stage, and first those that it needs. With a NULL `name`, the last. */
const struct stage *build_target(struct build *build, const char *name, struct error *error);
/* What --from names: an earlier stage, or else an image. */
int find_source_image(const struct step *step, const char *name, struct image *image,
                      struct error *error);

/* ---- step.c: what the steps share ---- */

/* The expanded value of the last --NAME=VALUE, or NULL. */
int step_flag(const struct step *step, const char *name, char **value, struct error *error);
/* False unless the text is a JSON list of strings. */
bool parse_json_form(const char *text, struct strings *words);
/* The arguments as a JSON list or as words, expanded. */
int step_words(const struct step *step, struct strings *words, struct error *error);
/* `text` as a command: a JSON list as it is, and anything else through the stage's SHELL. */
void stage_command(const struct stage *stage, const char *text, struct strings *argv);
void stage_set(struct stage *stage, const char *key, cJSON *value);
/* An absolute and clean path, for one that may be relative to the stage's WORKDIR. */
char *stage_path(const struct stage *stage, const char *path);
/* A name that the build's work folder does not have yet. */
struct short_text new_name(struct build *build);

/* A step's key covers the layers that it begins with, and all that is added here. */
void key_begin(const struct step *step, struct sha256_ctx *key);
void key_add(struct sha256_ctx *key, const char *text);
void key_add_all(struct sha256_ctx *key, const struct strings *texts);
/* Returns 1 if the stage now has the cached result. */
int step_reuse(const struct step *step, struct sha256_ctx key, struct error *error);
/* Puts `tree` of the work folder, unless that is NULL, on the stage, and caches the result. */
int step_finish(const struct step *step, struct sha256_ctx key, const char *tree, uint64_t bytes,
                struct error *error);

/* ---- The steps: settings.c, run.c and copy.c ---- */

typedef int step_function(const struct step *step, struct error *error);
step_function step_arg, step_env, step_label, step_maintainer, step_user, step_shell, step_cmd,
    step_entrypoint, step_expose, step_volume, step_stopsignal, step_healthcheck, step_run,
    step_copy, step_add, step_workdir;

/* ---- view.c: an image or a folder, read as if it were "/" ---- */

struct view {
    struct stack stack;
    const struct ignore_list *ignored; /* or NULL */
    struct buffer path;                /* of the present folder; relative, with no link in it */
};

#define AUTO_VIEW __attribute__((cleanup(view_close)))

/* Only root of the store's id map can read all of an image; but only the caller can open one. */
int view_open_image(struct view *view, const struct store *store, const struct image *image,
                    struct error *error);
int view_open_folder(struct view *view, const char *path, struct error *error);
void view_close(struct view *view);
int view_enter(struct view *view, const char *name);
int view_leave(struct view *view);
/* Goes to the folder that holds what `path` leads to, following every link. `name` is its name
 * there: "" for the top, and the rest of the path if the node's mode is 0 because it is missing. */
int view_find(struct view *view, const char *path, char name[PATH_MAX], struct node *node);
/* The present folder's names, sorted, each once. */
int view_names(const struct view *view, struct strings *names);
/* The path of a name in the present folder. */
char *view_path_of(const struct view *view, const char *name);

/* ---- place.c: where something goes in a stage ---- */

struct destination {
    char existing[PATH_MAX]; /* the part of the path that exists, without links; relative */
    char missing[PATH_MAX];  /* the rest */
    bool is_folder;          /* all of it exists, as a folder */
    uint32_t uid, gid;
};

/* `owner` is NAME|UID[:GROUP|GID], looked up in the stage; or NULL for root. */
int find_destination(const struct step *step, const char *path, const char *owner,
                     struct destination *destination, struct error *error);

/* ---- sandboxed.c: one command in a sandbox of its own ---- */

struct sandboxed {
    const cJSON *flags;
    const struct image *image; /* NULL for IMAGE_HOST */
    const struct strings *argv, *env;
    int errors; /* a memory file for its standard error; or -1 to join that to its output */
    /* Runs in the builder, and reads the command's output to the end. */
    int (*consume)(int output, void *owner, struct error *error);
    void *owner;
    const char *tree; /* where its writable layer goes, in the work folder; or NULL */
    bool is_flat;     /* a result: that layer is a whole copy of the image */
};

/* Fails unless the command ends with status 0. */
int run_sandboxed(const struct build *build, struct sandboxed *job, struct error *error);
/* Adds an item, which it takes, to a list in a sandbox's flags. */
void flags_add(cJSON *flags, const char *key, char *item);
/* Adds the proxies that were given with --build-arg. */
void add_proxies(const struct build *build, struct strings *env);

/* ---- download.c ---- */

#define FETCH_VERB "fetch"

int download(const struct build *build, const char *url, int file, struct digest *digest,
             struct error *error);
/* What `hutch-build fetch URL` does, in the sandbox of a download. Returns its exit status. */
int fetch_to_output(const char *url);
