/* File workers: they run in a child of init, inside the sandbox, with a command's ids and limits.
 * The two ends of a copy also run on the host. See docs/files.md. */
#pragma once

#include "base/base.h"

/* Runs the worker that argv[0] names, on stdin and stdout. The rest of argv is NAME=VALUE, with the
 * names of the protocol's params; true is "1". */
int file_worker_run(const struct strings *argv, struct error *error);

#define FILE_READ_MOST (16 * MIB)
#define FILE_EDIT_MOST (64 * MIB)
#define FILE_LIST_DEFAULT 10000
#define FILE_LIST_MOST 50000
#define FILE_SEARCH_DEFAULT 1000
#define FILE_SEARCH_MOST 10000
#define FILE_SEARCH_SECONDS 10

/* ---- What workers print ---- */

/* One file, followed by its name and then its text: a link's target, or a line that matched. */
struct file_entry {
    uint32_t mode; /* with the type, as in stat(2) */
    uint32_t uid, gid;
    uint32_t mtime_nanoseconds;
    int64_t mtime_seconds;
    uint64_t size; /* in a match, the line's number */
    uint32_t name_size, text_size;
};

/* Ends a worker's output, unless that goes to a passed pipe. */
struct file_summary {
    uint64_t size;    /* of the file */
    uint64_t count;   /* replacements made, or entries removed */
    uint64_t line;    /* of the first replacement */
    uint64_t skipped; /* what could not be read */
    uint32_t truncated, timed_out;
};

/* ---- pack.c, unpack.c: a copy, as a stream of entries through a pipe ---- */

#define COPY_MAGIC "hutchcp1"
#define COPY_MAX_DEPTH 256

struct copy_source {
    const char *path;
    bool follow;  /* if `path` is a link, copy what it points to */
    bool on_host; /* says on stderr what is left out */
};

/* What became of a copy of untrusted artifacts. */
struct copy_tally {
    uint64_t entries, bytes; /* accepted; the bytes are those in files */
    uint64_t left_out;
    struct strings reasons; /* "PATH: why", for the first few that were left out */
    bool is_over_limit;
};

struct copy_target {
    const char *path;
    /* What the copy is called if `path` is a folder; "." puts a folder's content straight there. */
    const char *name;
    bool on_host;     /* follows no link at or below `path`, and says what is left out */
    bool keep_setuid; /* and setgid */
    /* The most to accept, counting COPY_ENTRY_COST for each entry; 0 for no limit. */
    uint64_t max_bytes;
    uint64_t bytes_spent; /* of max_bytes, by earlier copies */
    /* If set, a link that can lead out of the copy is left out, and modes are made ordinary. */
    struct copy_tally *artifact;
};

/* What a folder or a small file takes on a disk. */
#define COPY_ENTRY_COST 4096

/* The copy_target name for a source path, by the rules of `docker cp`. */
char *copy_name_of(const char *source);
/* `top` and `path` with one slash between them. */
char *join_path(const char *top, const char *path);
/* A pipe as large as is allowed, so that the two ends take turns less often. */
int copy_pipe(int ends[2], struct error *error);
/* If the reader leaves, the error's code is EPIPE; the caller must ignore SIGPIPE. */
int copy_pack(const struct copy_source *source, int pipe, struct error *error);
/* Trusts nothing in the stream. One that ends early is an error of kind "cut_off". */
int copy_unpack(const struct copy_target *target, int pipe, struct error *error);
