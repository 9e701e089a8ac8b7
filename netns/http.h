/* The proxy's HTTP/1: strict, and written out afresh, so that a server or an upstream proxy cannot
 * read a request differently from the rules. */
#pragma once

#include "netns/address.h"

#define HTTP_MAX_HEAD (64 * KIB)

/* Follows a request's body, to find its end. */
struct http_body {
    enum {
        BODY_DONE,
        BODY_PLAIN,
        CHUNK_START,
        CHUNK_SIZE,
        CHUNK_DATA,
        CHUNK_LAST,
    } stage;
    uint64_t left;
    const char *expected; /* line ends that must come first; NULL for none */
};

struct http_request {
    bool is_tunnel;
    char host[MAX_HOST_NAME + 1]; /* a name in lower case, or an address in its standard form */
    uint16_t port;
    /* The rest is empty for a tunnel. */
    char method[32];
    bool is_old; /* HTTP/1.0 */
    struct buffer path, fields;
    struct http_body body;
};

/* The size of the head at the start of `data` with its empty line, or 0 if that has not come yet.
 * The first `seen` bytes are known not to hold it all. */
size_t http_head_size(const char *data, size_t size, size_t seen);
/* Returns NULL, or what is wrong. The request starts zeroed, and is to be freed either way. */
const char *http_parse_request(const char *head, size_t size, struct http_request *request);
void http_request_free(struct http_request *request);
/* "HOST:PORT" or "[ADDRESS]:PORT"; with no port if that is 0. */
void append_authority(struct buffer *out, const char *host, uint16_t port);
/* The head to send on. `credentials` is NULL for the server itself; for a proxy it may be empty. */
void http_write_request(const struct http_request *request, const char *credentials,
                        struct buffer *out);
/* How many of these bytes belong to the body; -1 if it is malformed. */
ssize_t http_body_take(struct http_body *body, const char *data, size_t size);
/* Returns a reply's status, or -1. Appends its head, changed to say that the connection closes. */
int http_rewrite_reply(const char *head, size_t size, struct buffer *out);
