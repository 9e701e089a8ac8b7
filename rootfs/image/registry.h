/* What the files that run in the fetcher share. */
#pragma once

#include "rootfs/image/plan.h"

#include <curl/curl.h>
#include <pthread.h>

/* ---- credentials.c ---- */

struct credentials {
    char *user, *password; /* both or neither */
    char *identity_token;
};

/* From Docker's or podman's file, or the helper that it names. Finding none is no error. */
int credentials_find(const char *host, struct credentials *credentials, struct error *error);

/* ---- endpoints.c ---- */

/* A registry, or a mirror of it. */
struct endpoint {
    char *host;        /* with its port */
    char *prefix;      /* of paths; most often empty */
    char *login;       /* the name that its credentials are stored under */
    char *authorities; /* a file of certificates, or NULL */
    bool is_loopback;
    bool plain_was_asked;

    pthread_mutex_t lock; /* for the rest */
    const char *scheme;
    bool has_answered;
    char *authorization; /* a whole header, or NULL */
    bool has_looked_for_credentials;
    struct credentials credentials;
};

/* Mirrors first, and the registry itself last. Returns the count. */
int endpoints_find(const char *registry, struct endpoint **endpoints, struct error *error);
bool is_loopback_host(const char *host);

/* ---- http.c ---- */

/* Where a blob goes. It outlasts a request, so that the next can go on from there. */
struct download {
    int file;
    uint64_t size, most;
    struct sha256_ctx hash;
};

struct request {
    const char *url;
    const char *authorization; /* goes only to the origin of `url` */
    const char *accept;
    const char *form;          /* makes it a POST, which is not redirected */
    struct download *download; /* NULL keeps the body in the response */
};

struct response {
    CURLcode code;
    long status;
    bool is_from_elsewhere; /* a redirect led to another origin */
    double retry_after;
    struct strings challenges;
    char claimed_digest[sizeof(struct digest)];
    struct buffer body;
};

void response_free(struct response *response);
int download_restart(struct download *download);
/* A GET or POST on behalf of the endpoint. Any status is a success. */
int http_request(CURL *curl, const struct endpoint *endpoint, const struct request *request,
                 struct response *response, struct error *error);
/* Whether the same request may well succeed after a while. */
bool response_is_transient(const struct response *response);
/* Describes a status that is not 200. Returns -1. */
int fail_response(const struct response *response, const char *who, struct error *error);

/* ---- authorize.c ---- */

/* Answers one of the challenges, and sets the endpoint's authorization. Hold its lock. `response`
 * gets that of the token service, if one was asked. */
int authorize(CURL *curl, struct endpoint *endpoint, const char *repository,
              const struct strings *challenges, struct response *response, struct error *error);
/* Adds what to do about a refusal. Returns -1. */
int fail_login(const struct endpoint *endpoint, struct error *error);
