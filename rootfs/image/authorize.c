/* Answers a registry's challenge, with a login or with a token from the service that it names. Runs
 * in a thread of the fetcher. */
#include "rootfs/image/registry.h"

#include <stdlib.h>
#include <string.h>

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~+/=:"

/* A parameter of a challenge such as: Bearer realm="https://a/b",service=c */
static char *parameter(const char *challenge, const char *wanted)
{
    const char *at = challenge + strcspn(challenge, " ");
    while (*(at += strspn(at, " \t,"))) {
        size_t length = strcspn(at, "= \t,");
        bool is_wanted = length == strlen(wanted) && strncasecmp(at, wanted, length) == 0;
        at += length;
        at += strspn(at, "= \t");
        bool is_quoted = *at == '"';
        AUTO_BUFFER struct buffer value = {0};
        for (at += is_quoted; *at && !strchr(is_quoted ? "\"" : ", \t", *at); at++) {
            at += is_quoted && at[0] == '\\' && at[1];
            buffer_append(&value, at, 1);
        }
        at += is_quoted && *at;
        if (is_wanted)
            return xstrdup(buffer_text(&value));
    }
    return NULL;
}

static const char *find_challenge(const struct strings *challenges, const char *scheme)
{
    for (size_t i = 0; i < challenges->count; i++)
        if (strncasecmp(challenges->items[i], scheme, strlen(scheme)) == 0)
            return challenges->items[i];
    return NULL;
}

static char *basic_header(const struct credentials *credentials)
{
    if (!credentials->user)
        return NULL;
    AUTO_FREE char *pair = xasprintf("%s:%s", credentials->user, credentials->password);
    AUTO_BUFFER struct buffer encoded = {0};
    append_base64(&encoded, pair, strlen(pair));
    return xasprintf("Authorization: Basic %s", buffer_text(&encoded));
}

static void add_field(CURL *curl, struct buffer *form, const char *key, const char *value)
{
    char *escaped = value ? curl_easy_escape(curl, value, 0) : NULL;
    if (escaped)
        buffer_printf(form, "%s%s=%s", form->size ? "&" : "", key, escaped);
    curl_free(escaped);
}

static int ask_for_token(CURL *curl, const struct endpoint *endpoint, const char *repository,
                         const char *challenge, struct response *response, struct error *error)
{
    AUTO_FREE char *realm = parameter(challenge, "realm");
    AUTO_FREE char *service = parameter(challenge, "service");
    if (!realm)
        return fail(error, "%s asks for a token, but names no service for it", endpoint->host);
    /* A mirror may know the repository by another name. Only reading it is ever asked for. */
    AUTO_FREE char *offered = parameter(challenge, "scope");
    const char *actions = offered ? strrchr(offered, ':') : NULL;
    bool is_modest = actions && strcmp(actions, ":pull") == 0 && !strchr(offered, ' ');
    AUTO_FREE char *scope =
        is_modest ? xstrdup(offered) : xasprintf("repository:%s:pull", repository);

    AUTO_BUFFER struct buffer form = {0};
    add_field(curl, &form, "service", service);
    add_field(curl, &form, "scope", scope);
    const char *identity = endpoint->credentials.identity_token;
    if (identity) {
        add_field(curl, &form, "grant_type", "refresh_token");
        add_field(curl, &form, "client_id", "hutch");
        add_field(curl, &form, "refresh_token", identity);
        struct request post = {.url = realm, .form = buffer_text(&form)};
        return http_request(curl, endpoint, &post, response, error);
    }
    AUTO_FREE char *url =
        xasprintf("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', buffer_text(&form));
    AUTO_FREE char *login = basic_header(&endpoint->credentials);
    struct request get = {.url = url, .authorization = login};
    return http_request(curl, endpoint, &get, response, error);
}

static char *bearer_header(const struct endpoint *endpoint, const struct response *response,
                           struct error *error)
{
    if (response->status != 200) {
        AUTO_FREE char *who = xasprintf("the token service of %s", endpoint->host);
        fail_response(response, who, error);
        if (strcmp(error->kind, "permission_denied") == 0)
            fail_login(endpoint, error);
        return NULL;
    }
    AUTO_JSON cJSON *answer =
        json_parse(buffer_text(&response->body), response->body.size, NULL, error);
    const char *token = json_string(answer, "token", "");
    if (!*token)
        token = json_string(answer, "access_token", "");
    if (*token && token[strspn(token, TOKEN_CHARACTERS)] == '\0')
        return xasprintf("Authorization: Bearer %s", token);
    error_set(error, "failed", 0, "the token service of %s gave no token", endpoint->host);
    return NULL;
}

int fail_login(const struct endpoint *endpoint, struct error *error)
{
    const struct credentials *credentials = &endpoint->credentials;
    if (credentials->user || credentials->identity_token)
        return fail_hint(error, "check the name, and renew the login with `docker login %s`",
                         endpoint->login);
    return fail_hint(error, "check the name; a private image needs `docker login %s`",
                     endpoint->login);
}

int authorize(CURL *curl, struct endpoint *endpoint, const char *repository,
              const struct strings *challenges, struct response *response, struct error *error)
{
    if (!endpoint->has_looked_for_credentials &&
        credentials_find(endpoint->login, &endpoint->credentials, error) < 0)
        return -1;
    endpoint->has_looked_for_credentials = true;
    const char *bearer = find_challenge(challenges, "Bearer");
    char *header = NULL;
    if (bearer) {
        if (ask_for_token(curl, endpoint, repository, bearer, response, error) < 0 ||
            !(header = bearer_header(endpoint, response, error)))
            return -1;
    } else if (find_challenge(challenges, "Basic")) {
        header = basic_header(&endpoint->credentials);
    }
    free(endpoint->authorization);
    endpoint->authorization = header;
    return 0;
}
