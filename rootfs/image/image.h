/* hutch-image: the helper that makes images. Private to it. */
#pragma once

#include "rootfs/images.h"

/* ---- layer.c ---- */

/* The layer's root, in the working directory of a `fill`. */
#define LAYER_TREE "root"

struct layer_facts {
    char source[256]; /* for people: where it came from */
};

struct recipe {
    /* Runs as root of the store's id map, with every mount read-only but `scratch`: a detached
     * one that is also the working directory. */
    int (*fill)(const void *argument, int scratch, struct layer_facts *facts, struct error *error);
    const void *argument;
};

/* Makes a one-layer image, whole or not at all. */
int make_image(struct store *store, const char *name, const struct recipe *recipe,
               struct error *error);

/* ---- import.c, pull.c and export.c ---- */

/* On what one image may unpack to. */
struct limits {
    uint64_t bytes, files;
};

/* The tarball, or the folder of an OCI layout, is standard input; `file` is for messages. */
int import_image(const struct store *store, const char *name, const char *file,
                 const struct limits *limits, struct error *error);
/* Under PULL_MISSING, does nothing if the image is there by the time that its turn comes. */
int pull_image(const struct store *store, const char *name, enum pull_policy policy,
               const struct limits *limits, struct error *error);
/* Writes to standard output. */
int export_image(const struct store *store, const char *name, struct error *error);

/* ---- progress.c: on a terminal one live line, elsewhere a line now and then ---- */

/* Whether it is time for another progress_show. */
bool progress_due(void);
void progress_show(const char *format, ...) PRINTF(1);
/* Clears the live line, as is needed before printing anything else. */
void progress_clear(void);

/* ---- bootstrap.c ---- */

#define DEFAULT_PACKAGES \
    "ca-certificates curl git passwd python3 python3-pip python3-venv procps sudo"
#define NETWORK_SETTINGS "etc/apt/apt.conf.d/80hutch-network"

struct image_file {
    const char *path;
    mode_t mode;
    const char *text;
};

/* What hutch adds to Debian; ended by a zeroed one. */
extern const struct image_file image_files[];

struct bootstrap {
    const char *suite, *mirror; /* NULL to choose one */
    struct strings packages;    /* beyond the default ones */
    bool only_if_missing;
};

int bootstrap_image(struct store *store, const char *name, const struct bootstrap *request,
                    struct error *error);

/* ---- program.c: other programs, none of which outlives this one ---- */

#define SYSTEM_PATH "/usr/sbin:/usr/bin:/sbin:/bin"

struct program {
    const char *const *argv; /* begins with an absolute path */
    const struct strings *environment;
    /* For a `fill` alone: run as pid 1 of a new namespace, so that what it starts ends with it. */
    bool contained;
    enum id_mode mode; /* if contained */
    /* Gets its output and error messages, without line ends; a long line comes in pieces. */
    void (*on_line)(void *owner, char *line);
    void *owner;
};

/* Returns the exit status. */
int program_run(const struct program *program, struct error *error);

/* ---- apt.c: how this machine's apt reaches Debian. Read as the caller. ---- */

struct apt_setup {
    struct strings mirrors;      /* those that may serve Debian, best first; hold no password */
    struct strings environment;  /* for every program that is run */
    struct buffer settings;      /* apt.conf for the bootstrap; may hold passwords */
    struct buffer logins;        /* auth.conf for the bootstrap */
    struct buffer kept_settings; /* apt.conf for the image */
};

/* A `mirror` that is not NULL takes the place of the machine's. */
int apt_setup_read(struct apt_setup *setup, const char *mirror, struct error *error);
void apt_setup_free(struct apt_setup *setup);

/* ---- bootstrap_pulled.c ---- */

int bootstrap_on_pulled(const struct store *store, const char *name,
                        const struct bootstrap *request, const struct apt_setup *setup,
                        struct error *error);

/* ---- sources.c: the suite and its mirrors. Chosen in a `fill`. ---- */

#define KEYRINGS "/usr/share/keyrings"
#define DEBIAN_KEYRING KEYRINGS "/debian-archive-keyring.gpg"
/* The work folder as a bootstrap's programs see it, and the settings that it holds for them. */
#define SCRATCH_MOUNT "/tmp"
#define SCRATCH_SETTINGS SCRATCH_MOUNT "/apt.conf"
#define SCRATCH_LOGINS SCRATCH_MOUNT "/auth.conf"

struct sources {
    const char *suite;
    const char *mirror;   /* NULL for mmdebstrap's default */
    struct strings lines; /* of sources.list; none for mmdebstrap's default */
};

/* Whether it is a name that Debian gives its suites, as "trixie" or "stable-security". */
bool is_debian_suite(const char *suite);
void sources_choose(struct sources *sources, const struct bootstrap *request,
                    const struct apt_setup *setup, enum id_mode mode);

/* ---- transcript.c: what mmdebstrap prints ---- */

#define TRANSCRIPT_LINES 10

struct transcript {
    char last[TRANSCRIPT_LINES][256]; /* before the first error */
    size_t count;
    char first_error[256];
    unsigned fetched, unpacked, configured;
};

/* A program's `on_line`: shows progress, and keeps what would explain a failure. */
void transcript_add(void *owner, char *line);
/* Prints the last lines and returns -1. */
int transcript_fail(const struct transcript *transcript, int status, struct error *error);
