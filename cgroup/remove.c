/* Removes the cgroups that a sandbox's folder lists, with any process still in them. Runs in the
 * supervisor as it ends, or in a later hutch command if the supervisor was killed. */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

static void kill_members(int cgroup)
{
    if (write_line_file(cgroup, "cgroup.kill", "1") == 0)
        return;
    /* That was v1, where a frozen process does not die until it is thawed. */
    AUTO_BUFFER struct buffer members = {0};
    read_file(cgroup, "cgroup.procs", &members);
    for (char *rest = members.data; rest;) {
        uint64_t pid;
        if (parse_unsigned(strsep(&rest, "\n"), &pid) && pid > 0)
            kill((pid_t)pid, SIGKILL);
    }
    write_line_file(cgroup, "freezer.state", "THAWED");
}

/* One attempt, which fails with EBUSY while the processes that it killed are dying. */
static int remove_cgroup(int parent, const char *name)
{
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;
    AUTO_DIR DIR *dir = errno == EBUSY ? open_dir(parent, name) : NULL;
    if (!dir)
        return errno == ENOENT ? 0 : -1;
    for (struct dirent *item; (item = next_entry(dir));)
        if (item->d_type == DT_DIR)
            remove_cgroup(dirfd(dir), item->d_name);
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;
    int cause = errno;
    kill_members(dirfd(dir));
    errno = cause;
    return -1;
}

/* The ones that hutch makes, which saves listing the hundreds of files around them. */
static void remove_known_children(const char *path)
{
    static const char *const children[] = {GROUP_INIT, GROUP_LEAF, GROUP_COMMANDS};
    AUTO_CLOSE int cgroup = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; cgroup >= 0 && i < COUNT(children); i++)
        unlinkat(cgroup, children[i], AT_REMOVEDIR);
}

/* A damaged note must not turn this on anything but a cgroup of hutch's. */
static int remove_if_ours(const char *path)
{
    const char *name = strrchr(path, '/');
    if (!name || !starts_with(name + 1, GROUP_PREFIX) ||
        strlen(name + 1) != strlen(GROUP_PREFIX) + 16)
        return 0;
    struct statfs info;
    if (statfs(path, &info) < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES ? 0 : -1;
    if (info.f_type != CGROUP2_SUPER_MAGIC && info.f_type != CGROUP_SUPER_MAGIC)
        return 0;
    remove_known_children(path);
    return remove_cgroup(AT_FDCWD, path);
}

/* Goes on past a failure: a process frozen in one hierarchy keeps all the others busy. */
static int remove_all(const char *note, struct error *error)
{
    int result = 0;
    AUTO_FREE char *lines = xstrdup(note);
    for (char *rest = lines; rest;) {
        const char *path = strsep(&rest, "\n");
        if (remove_if_ours(path) < 0)
            result = fail_errno(error, "cannot remove the cgroup %s", path);
    }
    return result;
}

int resources_clear_stale(int folder, struct error *error)
{
    AUTO_BUFFER struct buffer note = {0};
    if (read_file(folder, GROUPS_NOTE, &note) < 0)
        return errno == ENOENT ? 0
                               : fail_errno(error, "cannot read the list of a sandbox's cgroups");
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    while (remove_all(buffer_text(&note), error) < 0) {
        if (error->code != EBUSY || monotonic_seconds() > deadline)
            return -1;
        sleep_seconds(0.002);
    }
    unlinkat(folder, GROUPS_NOTE, 0);
    return 0;
}
