/* What the files of `hutch setup` share. */
#pragma once

#include "base/json.h"

struct setup_user {
    char name[256];
    uid_t uid;
    gid_t gid;
};

enum change_kind {
    CHANGE_PROFILE,
    CHANGE_UIDS,
    CHANGE_GIDS,
    CHANGE_DELEGATION,
    CHANGE_LINGER,
    CHANGE_KINDS
};

/* A change is a JSON object, the same in a plan and in the record of what was done:
 *   kind      "profile", "uids", "gids", "delegation" or "linger"
 *   subject   the file; for linger, the user's id
 *   text      the file's content, or the line to add; absent if the change only runs a program
 *   made      the file for a line, or the folder for a file, if the change has to make that too */

/* ---- setup_plan.c ---- */

/* The changes that the user lacks, as an array. `notes` gets what setup leaves to a person. */
cJSON *setup_plan(const struct setup_user *user, struct strings *notes, struct error *error);

/* ---- setup_changes.c ---- */

cJSON *change_new(enum change_kind kind, const char *subject, const char *text);
/* False for what a damaged record or a later hutch may hold. */
bool change_is_known(const cJSON *change);
void change_show(const cJSON *change, bool undoing);
/* Leaves nothing of the change behind if it fails. */
int change_apply(const cJSON *change, struct error *error);
/* Leaves a file that someone has edited since, and says so. */
int change_undo(const cJSON *change, struct error *error);

/* Prints each line after `indent`, with control characters made harmless. */
void print_lines(const char *indent, const char *text);
