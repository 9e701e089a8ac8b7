/* The host's own proxy, from the usual variables. The supervisor reads them, and hutch-net asks
 * which proxy serves a host. A value may hold a password, so no message repeats one. */
#include "netns/helper.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define HTTP_PORT 80

struct variable {
    const char *name, *value;
};

/* The first of `names`, which end with NULL, that is set and not empty. */
static struct variable first_set(const char *const *names)
{
    for (; *names; names++) {
        const char *value = getenv(*names);
        if (value && *value)
            return (struct variable){*names, value};
    }
    return (struct variable){0};
}

static int set_credentials(struct upstream *upstream, const char *text, struct error *error)
{
    AUTO_BUFFER struct buffer plain = {0};
    for (const char *at = text; *at; at++) {
        char byte = *at;
        if (byte == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            byte = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
            at += 2;
        }
        buffer_append(&plain, &byte, 1);
    }
    if (!strchr(text, ':'))
        buffer_append_text(&plain, ":");
    AUTO_BUFFER struct buffer encoded = {0};
    append_base64(&encoded, plain.data, plain.size);
    if (encoded.size >= sizeof(upstream->credentials))
        return fail(error, "its user and password are too long");
    memcpy(upstream->credentials, buffer_text(&encoded), encoded.size + 1);
    return 0;
}

static int parse_url(const char *url, struct upstream *upstream, struct error *error)
{
    const char *scheme_end = strstr(url, "://");
    if (scheme_end && strncasecmp(url, "http://", strlen("http://")) != 0)
        return fail(error, "only an http:// proxy can be used");
    AUTO_FREE char *copy = xstrdup(scheme_end ? scheme_end + strlen("://") : url);
    char *authority = copy;
    char *at = strrchr(copy, '@');
    if (at) {
        *at = '\0';
        authority = at + 1;
        if (set_credentials(upstream, copy, error) < 0)
            return -1;
    }
    authority[strcspn(authority, "/ \r\n")] = '\0';

    char *port;
    const char *host = split_host_port(authority, &port);
    struct in6_addr address;
    upstream->port = HTTP_PORT;
    if (!host || (port && !port_number_parse(port, &upstream->port)))
        return fail(error, "it is not like http://HOST:PORT");
    if (address_parse(host, &address))
        snprintf(upstream->host, sizeof(upstream->host), "%s", host);
    else if (!host_name_parse(host, upstream->host))
        return fail(error, "it is not like http://HOST:PORT");
    return 0;
}

static int read_upstream(const char *lower, const char *upper, struct upstream *upstream,
                         struct error *error)
{
    struct variable url = first_set((const char *[]){lower, upper, "all_proxy", "ALL_PROXY", NULL});
    if (!url.value || parse_url(url.value, upstream, error) == 0)
        return 0;
    error_prepend(error, "--allow-host cannot use the proxy in $%s: ", url.name);
    return fail_hint(error, "correct it, or unset it to connect directly");
}

int upstreams_read(struct upstreams *upstreams, struct error *error)
{
    if (read_upstream("http_proxy", "HTTP_PROXY", &upstreams->plain, error) < 0 ||
        read_upstream("https_proxy", "HTTPS_PROXY", &upstreams->tunnels, error) < 0)
        return -1;
    struct variable list = first_set((const char *[]){"no_proxy", "NO_PROXY", NULL});
    size_t room = sizeof(upstreams->exceptions);
    if (list.value && (size_t)snprintf(upstreams->exceptions, room, "%s", list.value) >= room)
        return fail(error, "$%s is over %s; shorten it", list.name, format_size(room).text);
    return 0;
}

/* Unlike a rule, a name here covers the names below it too. */
static bool is_exception(const char *entry, const char *host, uint16_t port)
{
    struct rule rule;
    struct in6_addr address;
    if (strcmp(entry, "*") == 0)
        return true;
    if (rule_parse(entry + (*entry == '.'), &rule, &(struct error){0}) < 0 ||
        (rule.port && rule.port != port))
        return false;
    if (rule.kind == RULE_SUBNET)
        return address_parse(host, &address) && subnet_contains(&rule.subnet, &address);
    return strcmp(host, rule.name) == 0 || is_subdomain(host, rule.name);
}

const struct upstream *upstream_for(const struct upstreams *upstreams, bool is_tunnel,
                                    const char *host, uint16_t port)
{
    const struct upstream *upstream = is_tunnel ? &upstreams->tunnels : &upstreams->plain;
    if (!upstream->host[0])
        return NULL;
    AUTO_FREE char *list = xstrdup(upstreams->exceptions);
    for (char *rest = list, *entry; (entry = strsep(&rest, ", \t\r\n"));)
        if (*entry && is_exception(entry, host, port))
            return NULL;
    return upstream;
}
