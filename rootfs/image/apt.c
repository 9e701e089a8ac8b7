/* Learns from this machine's apt how to reach Debian: mirrors, proxies and logins. Runs as the
 * caller. apt's own programs read its files, in whichever format they are. */
#include "rootfs/image/image.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_MIRRORS 8

/* ---- Addresses ---- */

/* The "USER:PASSWORD@" in a URL; its length is 0 if there is none. */
static const char *find_login(const char *url, size_t *length)
{
    const char *scheme_end = strstr(url, "://");
    const char *start = scheme_end ? scheme_end + strlen("://") : url;
    const char *at = memrchr(start, '@', strcspn(start, "/"));
    *length = at ? (size_t)(at + 1 - start) : 0;
    return start;
}

static bool has_login(const char *url)
{
    size_t length = 0;
    find_login(url, &length);
    return length > 0;
}

static bool is_web_address(const char *url)
{
    for (const char *c = url; *c; c++)
        if (!isgraph((unsigned char)*c) || strchr("\"#", *c))
            return false;
    return starts_with(url, "http://") || starts_with(url, "https://");
}

static void append_decoded(struct buffer *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char byte = text[i];
        if (byte == '%' && i + 2 < length && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            byte = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buffer_append(out, &byte, 1);
    }
}

/* A login in the address moves to auth.conf, which stays out of the image. */
static void add_mirror(struct apt_setup *setup, const char *url)
{
    size_t length = 0;
    const char *login = find_login(url, &length);
    AUTO_FREE char *bare = xasprintf("%.*s%s", (int)(login - url), url, login + length);
    for (size_t end = strlen(bare); end > 0 && bare[end - 1] == '/'; end--)
        bare[end - 1] = '\0';
    if (strings_contain(&setup->mirrors, bare) || setup->mirrors.count == MAX_MIRRORS)
        return;
    strings_add(&setup->mirrors, bare);
    if (length == 0)
        return;
    size_t user_length = strcspn(login, ":");
    user_length = user_length < length ? user_length : length - 1;
    buffer_printf(&setup->logins, "machine %s login ", bare);
    append_decoded(&setup->logins, login, user_length);
    if (user_length + 2 < length) {
        buffer_append_text(&setup->logins, " password ");
        append_decoded(&setup->logins, login + user_length + 1, length - user_length - 2);
    }
    buffer_append_text(&setup->logins, "\n");
}

/* Debian's cloud images name a file that lists the mirrors. */
static void add_listed_mirrors(struct apt_setup *setup, char *path)
{
    if (*path && path[strlen(path) - 1] == '/')
        path[strlen(path) - 1] = '\0';
    AUTO_BUFFER struct buffer list = {.limit = MIB};
    if (read_file(AT_FDCWD, path, &list) < 0)
        return;
    for (char *rest = list.data, *line; (line = strsep(&rest, "\r\n"));) {
        line[strcspn(line, " \t")] = '\0';
        if (is_web_address(line))
            add_mirror(setup, line);
    }
}

static void on_source(void *owner, char *line)
{
    const char *suite = strsep(&line, " ");
    if (!line || !is_debian_suite(suite))
        return;
    if (starts_with(line, "mirror+file:"))
        add_listed_mirrors(owner, line + strlen("mirror+file:"));
    else if (is_web_address(line))
        add_mirror(owner, line);
}

/* ---- Settings ---- */

struct shared_setting {
    const char *pattern;
    bool kept; /* in the image too; not so for one that names a file on this machine */
};

/* Only how to reach a mirror. Nothing that turns off the check of signatures is listed. */
static const struct shared_setting shared_settings[] = {
    {"Acquire::http*::Proxy", true},         {"Acquire::http*::Proxy::*", true},
    {"Acquire::http*::Timeout", true},       {"Acquire::http*::Pipeline-Depth", true},
    {"Acquire::ForceIPv[46]", true},         {"Acquire::Retries", true},
    {"Acquire::Check-Valid-Until", true},    {"Acquire::Check-Date", true},
    {"Acquire::http*::Proxy*Detect", false}, {"Acquire::https::*CaInfo", false},
    {"Acquire::https::*SslCert", false},     {"Acquire::https::*SslKey", false},
};

static void keep_setting(struct apt_setup *setup, const char *key, const char *value)
{
    if (has_login(value))
        notice("the proxy in %s has a login, so the image will not have it; give it to a sandbox "
               "with -e http_proxy",
               key);
    else
        buffer_printf(&setup->kept_settings, "%s \"%s\";\n", key, value);
}

static void on_setting(void *owner, char *line)
{
    struct apt_setup *setup = owner;
    const char *key = strsep(&line, " ");
    for (size_t i = 0; line && !strchr(line, '"') && i < COUNT(shared_settings); i++) {
        if (fnmatch(shared_settings[i].pattern, key, FNM_CASEFOLD) != 0)
            continue;
        buffer_printf(&setup->settings, "%s \"%s\";\n", key, line);
        if (shared_settings[i].kept)
            keep_setting(setup, key, line);
        return;
    }
}

static void pass_variable(struct apt_setup *setup, const char *name)
{
    const char *value = getenv(name);
    if (value && *value)
        strings_take(&setup->environment, xasprintf("%s=%s", name, value));
}

/* apt reads no_proxy as a list of endings of host names. */
static bool goes_direct(const char *host, const char *no_proxy)
{
    AUTO_FREE char *list = xstrdup(no_proxy ? no_proxy : "");
    for (char *rest = list, *ending; (ending = strsep(&rest, ", "));)
        if (*ending && strlen(ending) <= strlen(host) &&
            strcasecmp(host + strlen(host) - strlen(ending), ending) == 0)
            return true;
    return false;
}

/* A sandbox does not get the caller's variables, so the image's apt needs them as settings. */
static void keep_proxy_variable(struct apt_setup *setup, const char *scheme)
{
    AUTO_FREE char *name = xasprintf("%s_proxy", scheme);
    AUTO_FREE char *key = xasprintf("Acquire::%s::Proxy", scheme);
    AUTO_FREE char *already_set = xasprintf("%s \"", key);
    const char *proxy = env_get(&setup->environment, name);
    if (!proxy || strpbrk(proxy, "\"\n") || strcasestr(buffer_text(&setup->settings), already_set))
        return;
    keep_setting(setup, key, proxy);
    for (size_t i = 0; i < setup->mirrors.count; i++) {
        size_t none = 0;
        const char *start = find_login(setup->mirrors.items[i], &none);
        AUTO_FREE char *host = xstrndup(start, strcspn(start, ":/"));
        if (goes_direct(host, env_get(&setup->environment, "no_proxy")))
            buffer_printf(&setup->kept_settings, "%s::%s \"DIRECT\";\n", key, host);
    }
}

/* Those that the caller may read, as apt would. */
static void read_logins(struct apt_setup *setup)
{
    glob_t files = {0};
    glob("/etc/apt/{auth.conf,auth.conf.d/*.conf}", GLOB_BRACE, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (read_file(AT_FDCWD, files.gl_pathv[i], &setup->logins) == 0)
            buffer_append_text(&setup->logins, "\n");
    globfree(&files);
}

/* A machine whose apt is broken has nothing to offer, but may still reach the default mirror. */
static int ask_apt(struct apt_setup *setup, const char *const *argv,
                   void (*on_line)(void *owner, char *line), struct error *error)
{
    if (access(argv[0], X_OK) < 0)
        return 0;
    AUTO_STRINGS struct strings environment = {0};
    strings_add_all(&environment, &setup->environment);
    const char *own_settings = getenv("APT_CONFIG");
    if (own_settings)
        strings_take(&environment, xasprintf("APT_CONFIG=%s", own_settings));
    struct program apt = {argv, &environment, .on_line = on_line, .owner = setup};
    int status = program_run(&apt, error);
    if (status > 0)
        notice("`%s %s` fails, so some of this machine's apt settings are not used", argv[0],
               argv[1]);
    return status < 0 ? -1 : 0;
}

int apt_setup_read(struct apt_setup *setup, const char *mirror, struct error *error)
{
    if (mirror && !is_web_address(mirror))
        return fail(error, "the mirror is not an address of the form http://HOST/debian or "
                           "https://HOST/debian");
    strings_add(&setup->environment, "PATH=" SYSTEM_PATH);
    strings_add(&setup->environment, "LC_ALL=C.UTF-8");
    strings_add(&setup->environment, "HOME=/nonexistent");
    pass_variable(setup, "http_proxy");
    pass_variable(setup, "https_proxy");
    pass_variable(setup, "no_proxy");

    static const char *const list_settings[] = {"/usr/bin/apt-config", "dump",    "--no-empty",
                                                "--format=%f %v%n",    "Acquire", NULL};
    static const char *const list_sources[] = {"/usr/bin/apt-get",
                                               "indextargets",
                                               "--no-release-info",
                                               "--format=$(RELEASE) $(REPO_URI)",
                                               "Identifier: Packages",
                                               "Component: main",
                                               NULL};
    if (mirror)
        add_mirror(setup, mirror);
    else if (ask_apt(setup, list_sources, on_source, error) < 0)
        return -1;
    if (ask_apt(setup, list_settings, on_setting, error) < 0)
        return -1;
    keep_proxy_variable(setup, "http");
    keep_proxy_variable(setup, "https");
    read_logins(setup);
    return 0;
}

void apt_setup_free(struct apt_setup *setup)
{
    strings_free(&setup->mirrors);
    strings_free(&setup->environment);
    buffer_free(&setup->settings);
    buffer_free(&setup->logins);
    buffer_free(&setup->kept_settings);
}
