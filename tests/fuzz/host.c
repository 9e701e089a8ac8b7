/* What hutch reads of its host: mountinfo, /proc/self/cgroup, a process's stat, /etc/subuid and
 * the proxy variables. */
#include "cgroup/internal.h"
#include "netns/helper.h"
#include "rootfs/store.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>
#include <unistd.h>

static void check_proc(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int proc = fresh_folder("proc");
    AUTO_CLOSE int self = fresh_folder("proc/7");
    static const char *const names[] = {"mountinfo", "cgroup", "stat"};
    for (size_t i = 0; i < COUNT(names); i++)
        require(replace_file(self, names[i], data, size, false) == 0);
    struct proc_entry entry;
    require(proc_read_entry(proc, 7, &entry) < 0 || entry.pid == 7);

    __attribute__((cleanup(hierarchies_free))) struct hierarchies hierarchies = {0};
    if (hierarchies_read(path_of(self).text, &hierarchies) < 0)
        return;
    free(hierarchy_folder(&hierarchies, NULL, NULL));
    free(hierarchy_folder(&hierarchies, "memory", NULL));
    free(hierarchy_folder(&hierarchies, "memory", "/a/b"));
}

static void check_ids(const char *text)
{
    uint32_t first;
    if (subids_find(text, "ci", 1000, ID_COUNT, &first))
        require(first <= UINT32_MAX - ID_COUNT && subids_overlap(text, first));
}

static void check_proxies(const char *text)
{
    AUTO_FREE char *proxy = xasprintf("all_proxy=%.*s", (int)strcspn(text, "\n"), text);
    AUTO_FREE char *exceptions = xasprintf("no_proxy=%s", text + strcspn(text, "\n"));
    char **own_variables = environ;
    environ = (char *[]){proxy, exceptions, NULL};
    struct upstreams upstreams = {0};
    int result = upstreams_read(&upstreams, &(struct error){0});
    environ = own_variables;
    if (result < 0)
        return;
    /* Both go into a request's head. */
    require(!strpbrk(upstreams.plain.host, " \r\n") &&
            !strpbrk(upstreams.plain.credentials, " \r\n"));
    upstream_for(&upstreams, true, "a.example.org", 443);
    upstream_for(&upstreams, false, "192.0.2.1", 80);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of(data, size);
    check_proc(data, size);
    check_ids(text);
    check_proxies(text);
    field_number(text, "anon", 10);
    has_word(text, "memory");
    return 0;
}
