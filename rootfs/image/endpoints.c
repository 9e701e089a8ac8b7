/* Where a registry's images can be had, and on what terms. Runs in the fetcher. */
#include "rootfs/image/registry.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DOCKER_HUB_HOST "registry-1.docker.io"
#define DOCKER_SETTINGS "/etc/docker/daemon.json"

/* With or without a port. */
bool is_loopback_host(const char *host)
{
    AUTO_FREE char *name = xstrndup(host, strcspn(host, ":"));
    struct in_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(name, "localhost") == 0 || starts_with(host, "[::1]");
}

static void read_list(const char *variable, struct strings *list)
{
    const char *value = getenv(variable);
    AUTO_FREE char *words = xstrdup(value ? value : "");
    for (char *rest = words, *word; (word = strsep(&rest, ", \t\r\n"));)
        if (*word)
            strings_add(list, word);
}

static char *find_authorities(const char *host)
{
    const char *home = getenv("HOME");
    AUTO_FREE char *own = xasprintf("%s/.config/containers", home ? home : "/nonexistent");
    const char *folders[] = {own, "/etc/containers", "/etc/docker"};
    for (size_t i = 0; i < COUNT(folders); i++) {
        AUTO_FREE char *path = xasprintf("%s/certs.d/%s/ca.crt", folders[i], host);
        if (access(path, R_OK) == 0)
            return xstrdup(path);
    }
    const char *file = getenv("SSL_CERT_FILE");
    return file && *file ? xstrdup(file) : NULL;
}

/* `address` is HOST[:PORT][/PATH], perhaps after a scheme. */
static int endpoint_set(struct endpoint *endpoint, const char *address, struct error *error)
{
    bool is_plain = starts_with(address, "http://");
    const char *rest =
        is_plain || starts_with(address, "https://") ? strstr(address, "//") + 2 : address;
    size_t host_length = strcspn(rest, "/");
    size_t length = strlen(rest);
    while (length > host_length && rest[length - 1] == '/')
        length--;
    /* Not quoted, since it may hold a password. */
    if (host_length == 0 || strstr(rest, "://") || strpbrk(rest, "@?#"))
        return fail(error, "a mirror must be given as https://HOST or http://HOST, with no login; "
                           "logins come from Docker's config.json");

    AUTO_STRINGS struct strings plain_hosts = {0};
    read_list("HUTCH_PLAIN_HTTP", &plain_hosts);
    endpoint->host = xstrndup(rest, host_length);
    endpoint->prefix = xstrndup(rest + host_length, length - host_length);
    endpoint->login = endpoint->host;
    endpoint->authorities = find_authorities(endpoint->host);
    endpoint->is_loopback = is_loopback_host(endpoint->host);
    endpoint->plain_was_asked = is_plain || strings_contain(&plain_hosts, endpoint->host);
    endpoint->scheme = endpoint->plain_was_asked ? "http" : "https";
    pthread_mutex_init(&endpoint->lock, NULL);
    return 0;
}

static void find_mirrors(const char *registry, struct strings *addresses)
{
    bool is_hub = strcmp(registry, DOCKER_HUB) == 0;
    if (is_hub && !getenv("HUTCH_MIRRORS")) {
        AUTO_JSON cJSON *docker = json_read_file(AT_FDCWD, DOCKER_SETTINGS, &(struct error){0});
        json_strings(docker, "registry-mirrors", addresses);
    }
    AUTO_STRINGS struct strings words = {0};
    AUTO_FREE char *label = xasprintf("%s=", registry);
    read_list("HUTCH_MIRRORS", &words);
    for (size_t i = 0; i < words.count; i++) {
        if (starts_with(words.items[i], label))
            strings_add(addresses, words.items[i] + strlen(label));
        else if (is_hub && !strchr(words.items[i], '='))
            strings_add(addresses, words.items[i]);
    }
}

int endpoints_find(const char *registry, struct endpoint **endpoints, struct error *error)
{
    bool is_hub = strcmp(registry, DOCKER_HUB) == 0;
    AUTO_STRINGS struct strings addresses = {0};
    find_mirrors(registry, &addresses);
    strings_add(&addresses, is_hub ? DOCKER_HUB_HOST : registry);
    *endpoints = xcalloc(addresses.count, sizeof(**endpoints));
    for (size_t i = 0; i < addresses.count; i++)
        if (endpoint_set(&(*endpoints)[i], addresses.items[i], error) < 0)
            return -1;
    (*endpoints)[addresses.count - 1].login = xstrdup(registry);
    return (int)addresses.count;
}
