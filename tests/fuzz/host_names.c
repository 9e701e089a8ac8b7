/* The part of the fuzzer `host` for /etc/hosts. hutch-net's names clash with those of cgroup/. */
#include "netns/helper/net.h"
#include "tests/fuzz/fuzz.h"

#include <ares.h>
#include <string.h>

static struct buffer *hosts_file;

int __real_read_file(int dir, const char *path, struct buffer *content);

FAKE(int, read_file, int dir, const char *path, struct buffer *content)
{
    if (strcmp(path, "/etc/hosts") != 0)
        return __real_read_file(dir, path, content);
    hosts_file = content;
    return 0;
}

FAKE(void, ares_getaddrinfo, ares_channel channel, const char *name, const char *service,
     const struct ares_addrinfo_hints *hints, ares_addrinfo_callback answer, void *lookup)
{
    (void)channel, (void)name, (void)service, (void)hints;
    answer(lookup, ARES_ENOTFOUND, 0, NULL);
}

static void on_found(void *text, const struct addresses *found, const char *failure)
{
    require(found->count == 0 ? failure != NULL : strcasestr(text, "pkg.example") != NULL);
}

void check_names(char *text)
{
    require(hosts_file || resolver_start(&(struct error){0}) == 0);
    buffer_truncate(hosts_file, 0);
    buffer_append_text(hosts_file, text);
    lookup_start("pkg.example", on_found, text);
    loop_step();
}
