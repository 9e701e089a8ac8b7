/* The text of a Dockerfile and of a .dockerignore. Touches no file, and uses nothing but base. */
#pragma once

#include "base/base.h"

#define MAX_DOCKERFILE_SIZE (4 * MIB)
#define MAX_INSTRUCTIONS 10000
#define MAX_EXPANDED_SIZE MIB
#define MAX_EXPANDED_TOTAL (64 * MIB)

/* ---- dockerfile.c ---- */

struct heredoc {
    char *name;
    char *body;     /* as it was written, but for line ends */
    bool is_quoted; /* so variables in it stay as they are */
    bool strips_tabs;
};

struct instruction {
    unsigned line;
    char *keyword;        /* in upper case */
    struct strings flags; /* each "--NAME=VALUE" or "--NAME", still with its quotes */
    char *text;           /* the rest, as one line */
    struct heredoc *heredocs;
    size_t heredoc_count;
};

struct dockerfile {
    char escape;
    struct instruction *instructions;
    size_t count;
};

/* An error begins with "line N: ". Call dockerfile_free either way. */
int dockerfile_parse(const char *text, size_t size, struct dockerfile *file, struct error *error);
void dockerfile_free(struct dockerfile *file);
/* The name in a word such as <<-"EOF", as a new string; NULL for any other word. */
char *heredoc_name(const char *word);
/* Its body as a program would read it. */
char *heredoc_content(const struct heredoc *heredoc);

/* ---- words.c ---- */

/* Splits at spaces that are neither quoted nor escaped. The words keep their quotes. */
void split_words(const char *text, char escape, struct strings *words);

struct scope {
    const struct strings *variables; /* NAME=VALUE */
    char escape;
    size_t *expanded; /* counts the bytes that variables bring, over a whole build */
};

/* Replaces variables and removes quotes. */
char *expand_word(const char *word, const struct scope *scope, struct error *error);
/* The same, where quotes are plain text. */
char *expand_document(const char *text, const struct scope *scope, struct error *error);

/* ---- ignore.c ---- */

struct ignore_list {
    struct strings patterns; /* clean and relative; one that begins with "!" is an exception */
};

int ignore_parse(const char *text, size_t size, struct ignore_list *list, struct error *error);
/* `path` is clean and relative. */
bool is_ignored(const struct ignore_list *list, const char *path);
/* Whether an exception might name something in an ignored folder. */
bool may_spare_within(const struct ignore_list *list, const char *folder);
/* Drops "." and spare slashes, and resolves ".." by name. The result is relative; "" is the top. */
char *clean_relative(const char *path);
