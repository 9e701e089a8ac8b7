/* Reads what a sandbox sends to the proxy, in which every byte is hostile. Runs in hutch-net. */
#include "netns/http.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define HTTP_PORT 80
#define SCHEME "http://"
#define TOKEN_CHARACTERS \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"
/* Far below what a server's own arithmetic could overflow on. */
#define MAX_BODY (UINT64_C(1) << 48)

size_t http_head_size(const char *data, size_t size, size_t seen)
{
    for (size_t i = MAX(seen, 1); i < size; i++)
        if (data[i] == '\n' &&
            (data[i - 1] == '\n' || (i >= 2 && data[i - 1] == '\r' && data[i - 2] == '\n')))
            return i + 1;
    return 0;
}

/* Cuts the next line off; an empty one at the end. */
static char *next_line(char **rest)
{
    char *line = *rest;
    char *end = strchrnul(line, '\n');
    *rest = *end ? end + 1 : end;
    *(end > line && end[-1] == '\r' ? end - 1 : end) = '\0';
    return line;
}

static bool has_control_character(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bool ends_line =
            head[i] == '\n' || (head[i] == '\r' && i + 1 < size && head[i + 1] == '\n');
        if (iscntrl((unsigned char)head[i]) && head[i] != '\t' && !ends_line)
            return true;
    }
    return false;
}

static bool is_field(const char *line, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(line, name, length) == 0 && line[length] == ':';
}

/* These speak of one connection, and end at the proxy. */
static bool is_hop_field(const char *line)
{
    static const char *const names[] = {"Connection",          "Proxy-Connection", "Keep-Alive",
                                        "Proxy-Authorization", "Upgrade",          "TE"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (is_field(line, names[i]))
            return true;
    return false;
}

/* ---- Requests ---- */

static const char *parse_authority(char *text, struct http_request *request)
{
    char *port;
    const char *host = split_host_port(text, &port);
    request->port = HTTP_PORT;
    if (!host || (port ? !port_number_parse(port, &request->port) : request->is_tunnel))
        return "the target is not HOST:PORT";
    if (host_name_parse(host, request->host))
        return NULL;

    /* 0x7f.1 and 2130706433 are judged, and sent on, as 127.0.0.1. */
    struct in6_addr address;
    struct in_addr loose;
    if (!address_parse(host, &address)) {
        if (inet_aton(host, &loose) == 0)
            return "the target's host is neither a name nor an address";
        address = address_from(AF_INET, &loose);
    }
    snprintf(request->host, sizeof(request->host), "%s", address_format(&address).text);
    return NULL;
}

static const char *parse_url(char *url, struct http_request *request)
{
    if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0)
        return "this is a proxy: ask for a whole http:// URL, or use CONNECT";
    char *authority = url + strlen(SCHEME);
    char *path = authority + strcspn(authority, "/?#");
    buffer_printf(&request->path, "%s%.*s", *path == '/' ? "" : "/", (int)strcspn(path, "#"), path);
    *path = '\0';
    return parse_authority(authority, request);
}

static const char *parse_request_line(char *line, struct http_request *request)
{
    const char *method = strsep(&line, " ");
    char *target = strsep(&line, " ");
    if (!line || (strcmp(line, "HTTP/1.1") != 0 && strcmp(line, "HTTP/1.0") != 0) || !*method ||
        method[strspn(method, TOKEN_CHARACTERS)] || strlen(method) >= sizeof(request->method) ||
        strchr(target, '\t'))
        return "this is not an HTTP/1 request";
    /* Its answer is the request, with the login that was added for an upstream proxy. */
    if (strcasecmp(method, "TRACE") == 0)
        return "TRACE is not passed on";
    /* In any letter case, since an upstream proxy may take it so. */
    request->is_tunnel = strcasecmp(method, "CONNECT") == 0;
    if (request->is_tunnel)
        return parse_authority(target, request);
    request->is_old = strcmp(line, "HTTP/1.0") == 0;
    snprintf(request->method, sizeof(request->method), "%s", method);
    return parse_url(target, request);
}

static const char *field_value(char *line)
{
    char *value = strchr(line, ':') + 1;
    for (char *end = value + strlen(value); end > value && isblank((unsigned char)end[-1]);)
        *--end = '\0';
    return value + strspn(value, " \t");
}

static const char *parse_framing(char *line, struct http_request *request)
{
    struct http_body *body = &request->body;
    const char *value = field_value(line);
    if (body->stage != BODY_DONE)
        return "the body's length is given twice";
    if (is_field(line, "Content-Length")) {
        if (!parse_unsigned(value, &body->left) || body->left > MAX_BODY)
            return "Content-Length is not a length";
        body->stage = BODY_PLAIN;
        buffer_printf(&request->fields, "Content-Length: %ju\r\n", (uintmax_t)body->left);
        return NULL;
    }
    if (strcasecmp(value, "chunked") != 0 || request->is_old)
        return "the only Transfer-Encoding is HTTP/1.1's chunked";
    body->stage = CHUNK_START;
    buffer_append_text(&request->fields, "Transfer-Encoding: chunked\r\n");
    return NULL;
}

static const char *parse_field(char *line, struct http_request *request)
{
    size_t name_length = strspn(line, TOKEN_CHARACTERS);
    if (name_length == 0 || line[name_length] != ':')
        return "a header is malformed";
    if (is_field(line, "Content-Length") || is_field(line, "Transfer-Encoding"))
        return parse_framing(line, request);
    /* Host is made from the URL, or it could ask an allowed server for another site. */
    if (!is_hop_field(line) && !is_field(line, "Host"))
        buffer_printf(&request->fields, "%s\r\n", line);
    return NULL;
}

const char *http_parse_request(const char *head, size_t size, struct http_request *request)
{
    if (has_control_character(head, size))
        return "this is not an HTTP/1 request";
    AUTO_FREE char *copy = xstrndup(head, size);
    char *rest = copy;
    const char *fault = parse_request_line(next_line(&rest), request);
    for (char *line; !fault && !request->is_tunnel && *(line = next_line(&rest));)
        fault = parse_field(line, request);
    return fault;
}

void http_request_free(struct http_request *request)
{
    buffer_free(&request->path);
    buffer_free(&request->fields);
}

void append_authority(struct buffer *out, const char *host, uint16_t port)
{
    buffer_printf(out, strchr(host, ':') ? "[%s]" : "%s", host);
    if (port)
        buffer_printf(out, ":%u", port);
}

void http_write_request(const struct http_request *request, const char *credentials,
                        struct buffer *out)
{
    AUTO_BUFFER struct buffer authority = {0};
    bool needs_port = request->is_tunnel || request->port != HTTP_PORT;
    append_authority(&authority, request->host, needs_port ? request->port : 0);
    if (request->is_tunnel)
        buffer_printf(out, "CONNECT %s", authority.data);
    else if (credentials)
        buffer_printf(out, "%s " SCHEME "%s%s", request->method, authority.data,
                      request->path.data);
    else
        buffer_printf(out, "%s %s", request->method, request->path.data);
    buffer_printf(out, " HTTP/1.%d\r\nHost: %s\r\n", request->is_old ? 0 : 1, authority.data);
    if (credentials && *credentials)
        buffer_printf(out, "Proxy-Authorization: Basic %s\r\n", credentials);
    if (!request->is_tunnel)
        buffer_printf(out, "%sConnection: close\r\n", buffer_text(&request->fields));
    buffer_append_text(out, "\r\n");
}

/* ---- Bodies. Chunks pass as they are, so they may have no extensions and no trailer. ---- */

static bool take_size_character(struct http_body *body, char character)
{
    if (isxdigit((unsigned char)character)) {
        body->left = body->left * 16 + strtoul((char[]){character, '\0'}, NULL, 16);
        body->stage = CHUNK_SIZE;
        return body->left <= MAX_BODY;
    }
    if (character != '\r' || body->stage != CHUNK_SIZE)
        return false;
    body->stage = body->left ? CHUNK_DATA : CHUNK_LAST;
    body->expected = body->left ? "\n" : "\n\r\n";
    return true;
}

ssize_t http_body_take(struct http_body *body, const char *data, size_t size)
{
    size_t taken = 0;
    while (taken < size && body->stage != BODY_DONE) {
        if (body->expected && *body->expected) {
            if (data[taken++] != *body->expected++)
                return -1;
        } else if (body->stage == CHUNK_START || body->stage == CHUNK_SIZE) {
            if (!take_size_character(body, data[taken++]))
                return -1;
        } else if (body->left > 0) {
            size_t part = (size_t)MIN(body->left, size - taken);
            taken += part;
            body->left -= part;
        } else if (body->stage == CHUNK_DATA) {
            *body = (struct http_body){CHUNK_START, 0, "\r\n"};
        } else {
            body->stage = BODY_DONE;
        }
    }
    return (ssize_t)taken;
}

/* ---- Replies ---- */

int http_rewrite_reply(const char *head, size_t size, struct buffer *out)
{
    AUTO_FREE char *copy = xstrndup(head, size);
    char *rest = copy;
    const char *line = next_line(&rest);
    const char *code = strchr(line, ' ');
    if (!starts_with(line, "HTTP/1.") || !code || strspn(code + 1, "0123456789") != 3)
        return -1;
    int status = (int)strtol(code + 1, NULL, 10);
    for (; *line; line = next_line(&rest))
        if (!is_hop_field(line))
            buffer_printf(out, "%s\r\n", line);
    buffer_append_text(out, status >= 200 ? "Connection: close\r\n\r\n" : "\r\n");
    return status;
}
