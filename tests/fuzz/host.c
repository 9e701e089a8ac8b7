/* What hutch reads of its host: mountinfo, /proc/self/cgroup, the files that show what a process
 * waits for, /etc/subuid, /etc/hosts and the proxy variables. */
#include "cgroup/internal.h"
#include "exec/init/init.h"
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

/* A shell, 1, is in front on a terminal and holds it as descriptor 0, and a master as 3. The input
 * is the call that it sleeps in, what the kernel says of those two, and its memory. */
static void check_probe(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int proc = fresh_folder("proc");
    AUTO_CLOSE int shell = fresh_folder("proc/1");
    static const char *const folders[] = {"task", "fd", "fdinfo"};
    for (size_t i = 0; i < COUNT(folders); i++)
        require(make_directories(shell, folders[i], 0700) == 0);
    require(symlinkat("..", shell, "task/1") == 0 && symlinkat("/dev/tty", shell, "fd/0") == 0 &&
            symlinkat("/dev/ptmx", shell, "fd/3") == 0 &&
            create_file(shell, "stat", 0600, "1 (bash) S 0 1 1 34816 1") == 0 &&
            replace_file(shell, "syscall", data, size, false) == 0);
    static const char *const copies[] = {"mem", "fdinfo/0", "fdinfo/3"};
    for (size_t i = 0; i < COUNT(copies); i++)
        require(linkat(shell, "syscall", shell, copies[i], 0) == 0);
    bool is_running = size >= strlen("running") && memcmp(data, "running", strlen("running")) == 0;
    require(!waits_for_input(proc, 1) || !is_running);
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
    check_probe(data, size);
    check_names(text);
    check_ids(text);
    check_proxies(text);
    field_number(text, "anon", 10);
    has_word(text, "memory");
    return 0;
}
