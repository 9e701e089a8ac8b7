/* From an image's manifest to its layers in the store, whether it lies in a registry or a folder.
 */
#pragma once

#include "rootfs/image/unpacker.h"

#define MAX_DOCUMENT (4 * MIB) /* a manifest, an index or a config */

#define TYPE_INDEX "application/vnd.oci.image.index.v1+json"
#define TYPE_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define TYPE_CONFIG "application/vnd.oci.image.config.v1+json"
#define TYPE_LAYER "application/vnd.oci.image.layer.v1.tar"
#define TYPE_DOCKER_INDEX "application/vnd.docker.distribution.manifest.list.v2+json"
#define TYPE_DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"
#define TYPE_DOCKER_CONFIG "application/vnd.docker.container.image.v1+json"
#define NAME_ANNOTATION "org.opencontainers.image.ref.name"
#define FULL_NAME_ANNOTATION "io.containerd.image.name"

/* One of the two: a folder of files that nothing has checked, or a fetcher. */
struct source {
    int folder;
    struct fetcher *fetcher;
};

struct blob {
    char name[136]; /* a digest; for a manifest also a tag; empty for a file of `docker save` */
    uint64_t size;  /* at most */
    bool is_manifest;
};

struct planned_layer {
    struct blob blob;
    char *path; /* in a folder */
    struct digest diff_id;
    struct digest chain; /* of it and all below; its name in the store */
};

struct plan {
    struct planned_layer *layers; /* lowest first */
    size_t count;
    cJSON *config;
    cJSON *facts; /* for the image's record */
};

/* ---- manifest.c ---- */

void plan_free(struct plan *plan);
#define AUTO_PLAN __attribute__((cleanup(plan_free)))
int plan_from_manifest(const struct source *source, const struct blob *manifest, struct plan *plan,
                       struct error *error);
/* For an OCI layout, or what `docker save` wrote. Of several images, takes the one of that name. */
int plan_from_folder(int folder, const char *name, struct plan *plan, struct error *error);
int source_open(int folder, const char *path, struct error *error);

/* ---- assemble.c ---- */

/* Gets the layers that the store lacks, and records the image. Returns how many those were. */
int assemble_image(const struct store *store, const struct work *work, const char *name,
                   const struct source *source, const struct plan *plan,
                   const struct limits *limits, struct error *error);
/* A descriptor for take_turn, whose turns end when it is closed. */
int turns_open(const struct store *store, struct error *error);
/* Waits until no other hutch has the turn for `key`. `what` is for a notice of the wait. */
int take_turn(int turns, const struct digest *key, const char *what, struct error *error);
/* A file with no name, in the work folder. */
int open_spool(const struct work *work, struct error *error);

/* ---- fetcher.c ---- */

#define FETCHER_THREADS 4

/* The one process that has the network and the credentials. */
struct fetcher {
    pid_t pid;
    int socket; /* readable when an answer is there */
    const struct work *work;
};

int fetcher_start(struct fetcher *fetcher, const struct reference *reference, struct error *error);
/* Has the blob written to `file`, and checked against its digest. */
int fetcher_ask(const struct fetcher *fetcher, const struct blob *blob, size_t ticket, int file,
                struct error *error);
/* Waits for any of the blobs that were asked for. */
int fetcher_answer(const struct fetcher *fetcher, size_t *ticket, struct error *error);
void fetcher_stop(struct fetcher *fetcher);
