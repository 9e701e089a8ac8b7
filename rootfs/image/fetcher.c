/* The fetcher: a child that downloads blobs into the files that it is given, and checks their
 * digests. Runs as the caller. Credentials are read only here, so no unpacker inherits any. Its
 * threads take requests from one socket, and it lives until it is killed. */
#include "rootfs/image/registry.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ACCEPT_MANIFESTS \
    "Accept: " TYPE_INDEX ", " TYPE_MANIFEST ", " TYPE_DOCKER_INDEX ", " TYPE_DOCKER_MANIFEST
#define MAX_ATTEMPTS 5
#define FIRST_PAUSE 0.1 /* each later one is three times as long */
#define MAX_PAUSE 60

struct question {
    size_t ticket;
    struct blob blob;
};

struct answer {
    size_t ticket;
    int result;
    struct error error;
};

struct service {
    int socket;
    const char *repository;
    struct endpoint *endpoints;
    int endpoint_count;
    atomic_int first; /* those before it have failed */
};

/* One blob, from one endpoint. */
struct fetch {
    CURL *curl;
    const char *repository;
    struct endpoint *endpoint;
    const struct blob *blob;
    struct download download;
    struct response response;
    char *authorization; /* as last sent */
};

/* ---- In the child ---- */

static int send_request(struct fetch *fetch, struct error *error)
{
    struct endpoint *endpoint = fetch->endpoint;
    const struct blob *blob = fetch->blob;
    pthread_mutex_lock(&endpoint->lock);
    AUTO_FREE char *url =
        xasprintf("%s://%s/v2%s/%s/%s/%s", endpoint->scheme, endpoint->host, endpoint->prefix,
                  fetch->repository, blob->is_manifest ? "manifests" : "blobs", blob->name);
    free(fetch->authorization);
    fetch->authorization = endpoint->authorization ? xstrdup(endpoint->authorization) : NULL;
    pthread_mutex_unlock(&endpoint->lock);
    struct request request = {.url = url,
                              .authorization = fetch->authorization,
                              .accept = blob->is_manifest ? ACCEPT_MANIFESTS : NULL,
                              .download = &fetch->download};
    return http_request(fetch->curl, endpoint, &request, &fetch->response, error);
}

/* A registry on loopback may have no TLS. One with a bad certificate gets no second chance. */
static bool falls_back_to_plain(struct endpoint *endpoint, const struct response *response)
{
    pthread_mutex_lock(&endpoint->lock);
    bool falls = endpoint->is_loopback && !endpoint->has_answered &&
                 response->code == CURLE_SSL_CONNECT_ERROR;
    if (falls)
        endpoint->scheme = "http";
    endpoint->has_answered |= response->status != 0;
    pthread_mutex_unlock(&endpoint->lock);
    return falls;
}

static int answer_challenge(struct fetch *fetch, struct error *error)
{
    struct endpoint *endpoint = fetch->endpoint;
    AUTO_STRINGS struct strings challenges = {0};
    strings_add_all(&challenges, &fetch->response.challenges);
    pthread_mutex_lock(&endpoint->lock);
    /* When a token runs out, one thread renews it for all. */
    bool is_renewed =
        endpoint->authorization &&
        (!fetch->authorization || strcmp(endpoint->authorization, fetch->authorization) != 0);
    int result = is_renewed ? 0
                            : authorize(fetch->curl, endpoint, fetch->repository, &challenges,
                                        &fetch->response, error);
    pthread_mutex_unlock(&endpoint->lock);
    return result;
}

static int attempt(struct fetch *fetch, struct error *error)
{
    const struct response *response = &fetch->response;
    int result = send_request(fetch, error);
    if (falls_back_to_plain(fetch->endpoint, response))
        result = send_request(fetch, error);
    /* A challenge from where a redirect led would get the registry's login for a stranger. */
    if (result == 0 && response->status == 401 && !response->is_from_elsewhere)
        result = answer_challenge(fetch, error) < 0 ? -1 : send_request(fetch, error);
    if (result < 0 || response->status == 200 || response->status == 206)
        return result;
    fail_response(response, fetch->endpoint->host, error);
    return strcmp(error->kind, "permission_denied") == 0 ? fail_login(fetch->endpoint, error) : -1;
}

static int attempt_patiently(struct fetch *fetch, struct error *error)
{
    const struct response *response = &fetch->response;
    uint64_t furthest = 0;
    double pause = FIRST_PAUSE;
    for (int attempts = 1; attempt(fetch, error) < 0; attempts++) {
        /* A download that gets further each time is worth going on with. */
        if (fetch->download.size > furthest) {
            furthest = fetch->download.size;
            attempts = 1;
            pause = FIRST_PAUSE;
        }
        if (!response_is_transient(response) || attempts == MAX_ATTEMPTS ||
            response->retry_after > MAX_PAUSE)
            return -1;
        if (response->retry_after > pause)
            notice("%s asks for a wait of %g s", fetch->endpoint->host, response->retry_after);
        sleep_seconds(response->retry_after > pause ? response->retry_after : pause);
        pause *= 3;
        /* There is no range left to ask for. */
        if (fetch->download.size == fetch->download.most && download_restart(&fetch->download) < 0)
            return fail_errno(error, "cannot write to the store");
    }
    return 0;
}

static int fetch_checked(struct fetch *fetch, struct error *error)
{
    if (download_restart(&fetch->download) < 0)
        return fail_errno(error, "cannot write to the store");
    if (attempt_patiently(fetch, error) < 0)
        return -1;
    /* Only the registry's own word can be had for a tag. */
    const char *name = fetch->blob->name;
    const char *expected = is_digest(name) ? name : fetch->response.claimed_digest;
    struct digest found = digest_finish(&fetch->download.hash);
    if (!*expected || digest_check(&found, expected, error) == 0)
        return 0;
    error_prepend(error, "from %s: ", fetch->endpoint->host);
    return -1;
}

static int fetch_from_any(struct service *service, CURL *curl, const struct blob *blob, int file,
                          struct error *error)
{
    for (int i = service->first;; i++) {
        struct fetch fetch = {curl, service->repository, &service->endpoints[i], blob,
                              .download = {.file = file, .most = blob->size}};
        int result = fetch_checked(&fetch, error);
        response_free(&fetch.response);
        free(fetch.authorization);
        if (result == 0 || i + 1 == service->endpoint_count)
            return result;
        int failed = i;
        if (atomic_compare_exchange_strong(&service->first, &failed, i + 1))
            notice("passing over the mirror %s: %s", service->endpoints[i].host, error->text);
    }
}

static void *serve(void *argument)
{
    struct service *service = argument;
    CURL *curl = curl_easy_init();
    for (;;) {
        struct question question;
        int files[MAX_PASSED_FDS];
        size_t count = 0;
        ssize_t size =
            receive_with_fds(service->socket, &question, sizeof(question), files, &count);
        if (!curl || size != (ssize_t)sizeof(question) || count != 1)
            _exit(EXIT_HUTCH_ERROR);
        struct answer answer = {.ticket = question.ticket};
        answer.result = fetch_from_any(service, curl, &question.blob, files[0], &answer.error);
        close(files[0]);
        send(service->socket, &answer, sizeof(answer), MSG_NOSIGNAL);
    }
    return NULL;
}

static _Noreturn void become_fetcher(const struct reference *reference, int socket)
{
    struct service service = {.socket = socket, .repository = reference->repository};
    struct answer refusal = {.result = -1};
    signal(SIGPIPE, SIG_IGN);
    if (close_other_fds(&socket, 1) < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != 0)
        _exit(EXIT_HUTCH_ERROR);
    service.endpoint_count =
        endpoints_find(reference->registry, &service.endpoints, &refusal.error);
    while (service.endpoint_count < 0) {
        if (recv(socket, &(char){0}, 1, 0) <= 0)
            _exit(EXIT_HUTCH_ERROR);
        send(socket, &refusal, sizeof(refusal), MSG_NOSIGNAL);
    }
    /* With fewer threads it is only slower. */
    for (int i = 1; i < FETCHER_THREADS; i++)
        pthread_create(&(pthread_t){0}, NULL, serve, &service);
    serve(&service);
    _exit(EXIT_HUTCH_ERROR);
}

/* ---- In the parent ---- */

int fetcher_start(struct fetcher *fetcher, const struct reference *reference, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    fetcher->socket = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    fetcher->pid = fork_tied();
    if (fetcher->pid < 0)
        return fail_errno(error, "cannot start a process");
    if (fetcher->pid > 0)
        return 0;
    become_fetcher(reference, theirs);
}

int fetcher_ask(const struct fetcher *fetcher, const struct blob *blob, size_t ticket, int file,
                struct error *error)
{
    struct question question = {ticket, *blob};
    if (send_with_fds(fetcher->socket, &question, sizeof(question), &file, 1) < 0)
        return fail_errno(error, "the process that downloads has ended");
    return 0;
}

int fetcher_answer(const struct fetcher *fetcher, size_t *ticket, struct error *error)
{
    struct answer answer;
    if (TEMP_FAILURE_RETRY(recv(fetcher->socket, &answer, sizeof(answer), 0)) != sizeof(answer))
        return fail(error, "the process that downloads has ended");
    *ticket = answer.ticket;
    if (answer.result == 0)
        return 0;
    *error = answer.error;
    error_sanitize(error);
    return -1;
}

void fetcher_stop(struct fetcher *fetcher)
{
    if (fetcher->pid > 0)
        kill_child(fetcher->pid);
    close_fd(&fetcher->socket);
}
