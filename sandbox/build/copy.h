/* A COPY or an ADD, as its line describes it. */
#pragma once

#include "sandbox/build/pack.h"

struct source {
    char *name; /* a pattern in the origin; or the file name of a heredoc or a download */
    char *url;  /* or NULL */
    /* A heredoc or a download has a digest, and a file once that has been written. */
    struct digest digest;
    int file;
};

struct copy {
    const struct step *step;
    bool is_add;
    char *from, *owner, *mode, *checksum; /* the flags; each may be NULL */
    struct source *sources;
    size_t source_count;
    char *target; /* absolute */
    bool wants_folder;

    struct origin origin;
    struct destination destination;
    struct packing packing;
    size_t packed; /* sources so far */
};

#define AUTO_COPY __attribute__((cleanup(copy_free)))

/* Downloads at once what has no --checksum, as its content is part of the key. */
int copy_read(struct copy *copy, struct error *error);
/* Downloads the rest. */
int copy_fetch(struct copy *copy, struct error *error);
void copy_free(struct copy *copy);
