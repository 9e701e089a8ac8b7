/* One request to a registry, with its redirects. Runs in a thread of the fetcher.
 *
 * Redirects are followed here and not by libcurl, so that each address is checked, and credentials
 * go only where they were meant to. */
#include "rootfs/image/registry.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_REDIRECTS 10
#define MAX_BODY MIB
#define MAX_CHALLENGES 8
#define MAX_WARNINGS 8
#define WARNING_START "299 - \""
#define CONNECT_SECONDS 15L
#define STALL_SECONDS 30L

struct transfer {
    CURL *curl;
    struct download *download;
    struct response *response;
    bool has_begun;
    struct error *error;
    bool has_failed; /* for a reason of ours, which `error` has */
};

void response_free(struct response *response)
{
    strings_free(&response->challenges);
    buffer_free(&response->body);
    *response = (struct response){0};
}

/* ---- Addresses ---- */

static char *url_part(CURLU *url, CURLUPart part)
{
    char *text = NULL;
    char *copy = xstrdup(curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) == 0 ? text : "");
    curl_free(text);
    return copy;
}

/* Returns "SCHEME://HOST:PORT" if the endpoint may send hutch there. */
static char *check_origin(const struct endpoint *endpoint, const char *address, bool *is_loopback,
                          struct error *error)
{
    CURLU *url = curl_url();
    curl_url_set(url, CURLUPART_URL, address, 0);
    AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT);
    curl_url_cleanup(url);
    *is_loopback = is_loopback_host(host);
    bool may_be_plain = endpoint->plain_was_asked || (endpoint->is_loopback && *is_loopback);
    if (strcmp(scheme, "https") == 0 || (strcmp(scheme, "http") == 0 && may_be_plain))
        return xasprintf("%s://%s:%s", scheme, host, port);
    error_set(error, "permission_denied", 0, "%s refers to '%.*s', which is not HTTPS",
              endpoint->host, (int)strcspn(address, "?"), address);
    return NULL;
}

/* ---- Receiving ---- */

int download_restart(struct download *download)
{
    download->size = 0;
    sha256_init(&download->hash);
    /* ext4 writes a file out when it is closed if it was ever truncated. */
    off_t end = lseek(download->file, 0, SEEK_END);
    return end > 0 && (ftruncate(download->file, 0) < 0 || lseek(download->file, 0, SEEK_SET) < 0)
               ? -1
               : 0;
}

static int write_download(struct transfer *transfer, long status, const char *data, size_t size)
{
    struct download *download = transfer->download;
    /* The server may ignore the range that was asked for. */
    bool from_the_start = !transfer->has_begun && status == 200;
    transfer->has_begun = true;
    if (from_the_start && download_restart(download) < 0)
        return fail_errno(transfer->error, "cannot write to the store");
    if (size > download->most - download->size)
        return fail_as(transfer->error, "bad_digest", "the server sent more than the %ju bytes due",
                       (uintmax_t)download->most);
    if (write_all(download->file, data, size) < 0)
        return fail_errno(transfer->error, "cannot write to the store");
    sha256_update(&download->hash, size, (const uint8_t *)data);
    download->size += size;
    return 0;
}

static size_t on_body(char *data, size_t one, size_t size, void *owner)
{
    (void)one;
    struct transfer *transfer = owner;
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    if (transfer->download && (status == 200 || status == 206)) {
        transfer->has_failed = write_download(transfer, status, data, size) < 0;
    } else {
        buffer_append(&transfer->response->body, data, size);
        transfer->has_failed = transfer->response->body.overflowed;
        if (transfer->has_failed)
            error_set(transfer->error, "failed", 0, "the server's answer is far too long");
    }
    return transfer->has_failed ? 0 : size;
}

/* Such as that an image is deprecated. Every response of a pull may repeat it. */
static void report_warning(const char *quoted)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct strings reported;
    pthread_mutex_lock(&lock);
    if (reported.count < MAX_WARNINGS && !strings_contain(&reported, quoted)) {
        strings_add(&reported, quoted);
        notice("the registry warns: %.500s", quoted);
    }
    pthread_mutex_unlock(&lock);
}

static size_t on_header(char *data, size_t one, size_t size, void *owner)
{
    (void)one;
    struct response *response = owner;
    AUTO_FREE char *line = xstrndup(data, size);
    line[strcspn(line, "\r\n")] = '\0';
    char *value = strchr(line, ':');
    if (!value)
        return size;
    *value++ = '\0';
    value += strspn(value, " \t");
    if (strcasecmp(line, "WWW-Authenticate") == 0 && response->challenges.count < MAX_CHALLENGES)
        strings_add(&response->challenges, value);
    if (strcasecmp(line, "Docker-Content-Digest") == 0 && is_digest(value))
        snprintf(response->claimed_digest, sizeof(response->claimed_digest), "%s", value);
    if (strcasecmp(line, "Warning") == 0 && starts_with(value, WARNING_START))
        report_warning(strchr(value, '"'));
    return size;
}

/* ---- Sending ---- */

static void set_options(struct transfer *transfer, const struct endpoint *endpoint,
                        const struct request *request, bool is_loopback)
{
    CURL *curl = transfer->curl;
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "hutch/" HUTCH_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer->response);
    if (is_loopback)
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (endpoint->authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, endpoint->authorities);
    if (request->form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->form);
}

static int fail_transfer(const struct endpoint *endpoint, CURLcode code, const char *origin,
                         const char *detail, struct error *error)
{
    error_set(error, "failed", 0, "%s: %s", origin, *detail ? detail : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return fail_hint(error,
                         "to trust its authority, save that as "
                         "~/.config/containers/certs.d/%s/ca.crt",
                         endpoint->host);
    if (code == CURLE_SSL_CONNECT_ERROR)
        return fail_hint(error, "if it has no TLS, set HUTCH_PLAIN_HTTP=%s", endpoint->host);
    return -1;
}

static int send_once(struct transfer *transfer, const struct endpoint *endpoint,
                     const struct request *request, const char *origin, bool is_loopback)
{
    CURL *curl = transfer->curl;
    struct response *response = transfer->response;
    char detail[CURL_ERROR_SIZE] = "";
    AUTO_FREE char *range = request->download && request->download->size > 0
                                ? xasprintf("Range: bytes=%ju-", (uintmax_t)request->download->size)
                                : NULL;
    const char *lines[] = {request->authorization, request->accept, range};
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < COUNT(lines); i++)
        headers = lines[i] ? curl_slist_append(headers, lines[i]) : headers;

    response_free(response);
    response->body.limit = MAX_BODY;
    curl_easy_reset(curl);
    set_options(transfer, endpoint, request, is_loopback);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    response->code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);

    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    response->retry_after = (double)retry_after;
    /* libcurl reports a proxy's refusal like a broken connection, which would be tried again. */
    long from_proxy = 0;
    curl_easy_getinfo(curl, CURLINFO_HTTP_CONNECTCODE, &from_proxy);
    if (response->code == CURLE_RECV_ERROR && from_proxy >= 400)
        response->code = CURLE_COULDNT_CONNECT;
    if (response->code == CURLE_OK || transfer->has_failed)
        return transfer->has_failed ? -1 : 0;
    return fail_transfer(endpoint, response->code, origin, detail, transfer->error);
}

int http_request(CURL *curl, const struct endpoint *endpoint, const struct request *request,
                 struct response *response, struct error *error)
{
    AUTO_FREE char *url = xstrdup(request->url);
    AUTO_FREE char *home = NULL;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        bool is_loopback = false;
        AUTO_FREE char *origin = check_origin(endpoint, url, &is_loopback, error);
        if (!origin)
            return -1;
        if (!home)
            home = xstrdup(origin);
        bool is_elsewhere = strcasecmp(origin, home) != 0;
        struct request hop = *request;
        hop.url = url;
        hop.authorization = is_elsewhere ? NULL : request->authorization;
        struct transfer transfer = {curl, request->download, response, .error = error};
        if (send_once(&transfer, endpoint, &hop, origin, is_loopback) < 0)
            return -1;
        response->is_from_elsewhere = is_elsewhere;

        char *next = NULL;
        curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || request->form)
            return 0;
        free(url);
        url = xstrdup(next);
    }
    return fail(error, "%s redirects more than %d times", endpoint->host, MAX_REDIRECTS);
}

bool response_is_transient(const struct response *response)
{
    long status = response->status;
    switch (response->code) {
    case CURLE_OK:
        return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    case CURLE_OPERATION_TIMEDOUT:
        return status != 0; /* a host that never answers is most likely behind a firewall */
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_RECV_ERROR:
        return true;
    default:
        return false;
    }
}

int fail_response(const struct response *response, const char *who, struct error *error)
{
    long status = response->status;
    const char *kind = status == 404                    ? "not_found"
                       : status == 401 || status == 403 ? "permission_denied"
                                                        : "failed";
    AUTO_JSON cJSON *body =
        json_parse(buffer_text(&response->body), response->body.size, NULL, error);
    const cJSON *first = cJSON_GetArrayItem(json_get(body, "errors"), 0);
    const char *message = json_string(first, "message", json_string(body, "details", ""));
    if (!*message)
        message = json_string(first, "code", "");
    error_set(error, kind, 0, "%s answers %ld", who, status);
    if (*message)
        error_append(error, " (%.200s)", message);
    if (status == 404)
        return fail_hint(error, "check the name and the tag");
    if (status == 429 && response->retry_after > 0)
        error_append(error, ", and asks for a wait of %s", format_age(response->retry_after).text);
    if (status == 429)
        return fail_hint(error, "that is its rate limit: log in, or set HUTCH_MIRRORS");
    return -1;
}
