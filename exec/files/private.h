/* What the file workers share. */
#pragma once

#include "base/tree.h"
#include "exec/files/files.h"

#include <limits.h>
#include <linux/openat2.h>
#include <regex.h>

/* ---- worker.c ---- */

const char *option_text(const struct strings *options, const char *name, const char *fallback);
uint64_t option_number(const struct strings *options, const char *name, uint64_t fallback);
bool option_set(const struct strings *options, const char *name);
/* The bits that a file may be given. A worker has no seccomp filter to hold it to the policy. */
mode_t allowed_mode_bits(const struct strings *options);
/* Prints `output`, which may be NULL, and then the summary. */
int print_result(const struct buffer *output, const struct file_summary *summary,
                 struct error *error);

int work_read(const struct strings *options, struct error *error);
int work_write(const struct strings *options, struct error *error);
int work_edit(const struct strings *options, struct error *error);
int work_list(const struct strings *options, struct error *error);
int work_stat(const struct strings *options, struct error *error);
int work_remove(const struct strings *options, struct error *error);
int work_search(const struct strings *options, struct error *error);

/* ---- paths.c ---- */

/* A name in an open folder. */
struct place {
    int folder;
    char name[NAME_MAX + 1];
};

void place_close(struct place *place);
#define AUTO_PLACE __attribute__((cleanup(place_close)))

int open_path(int dir, const char *path, int flags);
int stat_path(const char *path, bool follow, struct stat *status);
/* Opens the folder that holds the last name in `path`. The place must be open or have folder -1. */
int place_find(int dir, const char *path, struct place *place);
/* The same, but where that name is a link, even a dangling one, goes on to where it leads. */
int place_follow(const char *path, struct place *place);
bool ends_with_slash(const char *path);
bool is_dot_or_dots(const char *name);
bool is_mount_point(int folder, const char *name);
/* An errno that no call here gives, for a refused write to procfs. */
#define ERRNO_PROCFS EMEDIUMTYPE
/* Fills in "cannot VERB PATH: why" from errno. */
void error_set_path(struct error *error, const char *verb, const char *path);
#define fail_path(error, verb, path) (error_set_path(error, verb, path), -1)
/* The same, for a file that is not a regular one. */
int fail_type(struct error *error, const char *verb, const char *path, mode_t mode);
int open_for_reading(const char *verb, const char *path, struct stat *status, struct error *error);

/* ---- stream.c ---- */

/* Moves up to `most` bytes, and returns how many there were. A splice saves a copy, but holds the
 * pipe's lock while it waits for the file, so it is not for a pipe of the supervisor's loop. */
int64_t move_bytes(int from, int to, uint64_t most, bool may_splice);
void append_entry(struct buffer *out, const struct stat *status, const char *name, const char *text,
                  size_t text_size);
/* The same, with the target as text if it is a link. */
int append_file_entry(struct buffer *out, int folder, const char *name, const struct stat *status,
                      const char *shown_name);

/* ---- draft.c: new content for a file, which takes effect whole or not at all ---- */

struct draft {
    int fd; /* write the content here */
    int folder;
    const char *name;
    char temporary[32]; /* its name for now, if it has one */
    bool in_place;      /* to be copied into the old file, not renamed over it */
    bool keep_rest;     /* in place: the old content around it stays */
    off_t offset;
};

#define DRAFT_ANY_MODE ((mode_t)-1)
#define AUTO_DRAFT __attribute__((cleanup(draft_discard)))

/* For a file that owes nothing to what has its name now. */
int draft_fresh(struct draft *draft, int folder, const char *name, mode_t mode);
/* For the regular file `old`, whose owner and attributes stay. */
int draft_replace(struct draft *draft, int folder, const char *name, const struct stat *old);
/* For a part of a regular file that exists. */
int draft_part(struct draft *draft, int folder, const char *name, off_t offset);
/* Afterwards `fd` is the file itself. */
int draft_commit(struct draft *draft, mode_t mode);
/* The mode to commit with so that `old`'s stays. */
mode_t draft_kept_mode(const struct draft *draft, const struct stat *old, mode_t allowed);
void draft_discard(struct draft *draft);
void temporary_name(char name[32]);

/* ---- walk.c: visits a tree of any depth in order of name, and follows no link ---- */

struct visit {
    int folder;
    const char *name;
    const char *path; /* from the top of the walk */
    size_t depth;     /* 1 for the top's own entries */
    struct stat status;
};

enum {
    WALK_NEXT,
    WALK_ENTER,
    WALK_STOP
};

struct walk {
    /* Returns one of the above, or -1. */
    int (*visit)(void *owner, const struct visit *visit, struct error *error);
    /* After a folder's content; may be NULL. The visit has no status. */
    int (*leave)(void *owner, const struct visit *visit, struct error *error);
    void *owner;
    const char *top;   /* for messages */
    uint64_t resolve;  /* more RESOLVE_* flags for entering folders */
    uint64_t *skipped; /* counts what cannot be read; if NULL, that is an error */
};

int walk_tree(const struct walk *walk, int top, struct error *error);
int fail_visit(struct error *error, const char *verb, const char *top, const struct visit *visit);

/* ---- pattern.c ---- */

int compile_pattern(regex_t *regex, const char *pattern, bool fixed, bool ignore_case,
                    struct error *error);
/* The result matches a path from the top of the search. */
int compile_glob(regex_t *regex, const char *glob, struct error *error);
