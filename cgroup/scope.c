/* Gets cgroups from systemd, for a caller whose own cgroup can give out none. Runs in the
 * supervisor, as the caller, and moves no other process.
 *
 *   hutch-RANDOM.scope       delegated by systemd, which removes it once it is empty
 *     supervisor             this process
 *     hutch-RANDOM           the sandbox (groups.c)
 *
 * busctl makes the request, so that a start with no limit loads no D-Bus library. */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SUPERVISOR_LEAF "supervisor"
/* How long to wait for the move before asking whether systemd has given up on it. */
#define QUIET_SECONDS 0.1
#define CALL_MANAGER(address)                                                         \
    "busctl", address, "--timeout=5", "--allow-interactive-authorization=no", "call", \
        "org.freedesktop.systemd1", "/org/freedesktop/systemd1",                      \
        "org.freedesktop.systemd1.Manager"

static char *bus_path(void)
{
    return geteuid() == 0 ? xstrdup("/run/dbus/system_bus_socket")
                          : xasprintf("/run/user/%u/bus", geteuid());
}

static int check_bus(struct error *error)
{
    AUTO_FREE char *path = bus_path();
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    AUTO_CLOSE int bus = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (bus < 0 || connect(bus, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        getsockopt(bus, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail_as(error, SCOPE_NO_MANAGER, "systemd does not answer at %s: %s", path,
                       strerror(errno));
    /* A manager outside our pid namespace would take our number for another process's. */
    return peer.pid > 0 ? 0 : fail(error, "the systemd at %s is outside this container", path);
}

static bool is_capped(const char *folder, const char *file)
{
    char text[64];
    return read_in(folder, file, text, sizeof(text)) > 1 && !starts_with(text, "max");
}

/* A scope lies outside the caller's service or session. Whoever limited that meant to limit what it
 * starts too. Every service has a limit on processes, and so has the scope. */
static int check_no_limit_is_left(const char *own, const char *manager, struct error *error)
{
    static const char *const caps[] = {"memory.max", "memory.high", "cpu.max", "cpuset.cpus",
                                       "io.max"};
    AUTO_FREE char *folder = xstrdup(own);
    for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0') {
        if (path_within(manager, folder))
            break;
        for (size_t i = 0; i < COUNT(caps); i++)
            if (is_capped(folder, caps[i]))
                return fail_as(error, SCOPE_WOULD_ESCAPE, "a systemd scope would escape %s/%s",
                               folder, caps[i]);
    }
    return 0;
}

/* A system service's address filter hangs on its cgroup too, and no file shows it. */
static int check_no_filter_is_left(const char *own, struct error *error)
{
    if (!strstr(own, ".service") || strstr(own, "/user@"))
        return 0;
    const char *const ask[] = {"busctl",
                               "--timeout=5",
                               "get-property",
                               "org.freedesktop.systemd1",
                               "/org/freedesktop/systemd1/unit/self",
                               "org.freedesktop.systemd1.Service",
                               "IPAddressDeny",
                               NULL};
    AUTO_BUFFER struct buffer answer = {0};
    if (run_system_program(ask, &answer, error) < 0)
        return -1;
    if (strcmp(buffer_text(&answer), "a(iayu) 0\n") == 0)
        return 0;
    return fail_as(error, SCOPE_WOULD_ESCAPE, "a systemd scope would escape IPAddressDeny= of %s",
                   own);
}

static bool offers(const char *folder, const char *controller)
{
    return file_has_word(folder, "cgroup.controllers", controller);
}

static int check_scope(const struct hierarchies *hierarchies, const char *controller,
                       struct error *error)
{
    AUTO_FREE char *top = hierarchy_folder(hierarchies, NULL, "/");
    AUTO_FREE char *own = hierarchy_folder(hierarchies, NULL, NULL);
    if (access("/run/systemd/system", F_OK) < 0)
        return fail(error, "no cgroup is delegated to you, and systemd is not running");
    if (!top || !own || !offers(top, controller))
        return fail(error, "no cgroup is delegated to you, and systemd delegates only cgroup v2");
    AUTO_FREE char *manager =
        geteuid() == 0
            ? xstrdup(top)
            : xasprintf("%s/user.slice/user-%u.slice/user@%u.service", top, geteuid(), geteuid());
    if (check_no_limit_is_left(own, manager, error) < 0 || check_bus(error) < 0)
        return -1;
    if (!offers(manager, controller))
        return fail_as(error, SCOPE_NOT_DELEGATED, "systemd does not delegate %s to you",
                       controller);
    return check_no_filter_is_left(own, error);
}

static bool is_writable(const char *folder)
{
    return folder && faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0;
}

/* Of the v2 cgroups that hold a process, only the machine's top one, which has no type, can. */
static bool gives_out(const char *folder, const char *controller)
{
    AUTO_FREE char *type = xasprintf("%s/cgroup.type", folder);
    return access(type, F_OK) < 0 && offers(folder, controller);
}

enum cgroup_source scope_find_source(const struct hierarchies *hierarchies, const char *controller,
                                     struct error *error)
{
    AUTO_FREE char *v2 = hierarchy_folder(hierarchies, NULL, NULL);
    AUTO_FREE char *v1 = hierarchy_folder(hierarchies, controller, NULL);
    if (is_writable(v1))
        return SOURCE_OWN_V1;
    if (is_writable(v2) && gives_out(v2, controller))
        return SOURCE_OWN_V2;
    return check_scope(hierarchies, controller, error) == 0 ? SOURCE_SCOPE : SOURCE_NONE;
}

enum cgroup_source cgroup_source(const char *controller, struct error *error)
{
    __attribute__((cleanup(hierarchies_free))) struct hierarchies hierarchies;
    if (hierarchies_read("/proc/self", &hierarchies) == 0)
        return scope_find_source(&hierarchies, controller, error);
    error_set_errno(error, "cannot find this host's cgroups");
    return SOURCE_NONE;
}

/* The name of our cgroup, if that is the unit's by now. */
static char *arrival(const char *unit)
{
    AUTO_BUFFER struct buffer membership = {0};
    AUTO_FREE char *ending = xasprintf("/%s\n", unit);
    read_file(AT_FDCWD, "/proc/self/cgroup", &membership);
    const char *line = strstr(buffer_text(&membership), "0::/"); /* v2's, and the last */
    if (!line || !strstr(line, ending))
        return NULL;
    line += strlen("0::");
    return xstrndup(line, strcspn(line, "\n"));
}

/* The request only queues a job. A scope whose job fails is forgotten at once. */
static char *await_arrival(const char *address, const char *unit, struct error *error)
{
    const char *const ask[] = {CALL_MANAGER(address), "GetUnit", "s", unit, NULL};
    double start = monotonic_seconds();
    for (double asked = start; asked < start + PATIENCE_SECONDS; sleep_seconds(0.001)) {
        char *name = arrival(unit);
        if (name)
            return name;
        if (monotonic_seconds() < asked + QUIET_SECONDS)
            continue;
        if (run_system_program(ask, NULL, error) < 0)
            break;
        asked = monotonic_seconds();
    }
    error_set(error, "failed", 0, "systemd did not start %s; its journal says why", unit);
    return NULL;
}

static char *start_scope(struct error *error)
{
    AUTO_FREE char *path = bus_path();
    AUTO_FREE char *address = xasprintf("--address=unix:path=%s", path);
    AUTO_FREE char *unit = xasprintf(GROUP_PREFIX "%016" PRIx64 ".scope", random_number());
    AUTO_FREE char *pid = xasprintf("%d", getpid());
    /* clang-format off */
    const char *const request[] = {
        CALL_MANAGER(address), "StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "4",
        "Description", "s", "hutch sandbox",
        "PIDs", "au", "1", pid,
        "Delegate", "b", "true",
        "CollectMode", "s", "inactive-or-failed",
        "0", NULL};
    /* clang-format on */
    return run_system_program(request, NULL, error) < 0 ? NULL
                                                        : await_arrival(address, unit, error);
}

/* Only a cgroup with no process of its own can give out controllers. */
static int step_aside(struct hierarchies *hierarchies, const char *name, struct error *error)
{
    AUTO_FREE char *folder = hierarchy_folder(hierarchies, NULL, name);
    AUTO_CLOSE int scope = folder ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    bool moved = scope >= 0 && mkdirat(scope, SUPERVISOR_LEAF, 0755) == 0 &&
                 write_line_file(scope, SUPERVISOR_LEAF "/cgroup.procs", "0") == 0;
    int result = moved ? 0 : fail_errno(error, "cannot use the systemd scope %s", name);
    buffer_free(&hierarchies->membership);
    read_file(AT_FDCWD, "/proc/self/cgroup", &hierarchies->membership);
    return result;
}

char *scope_enter(struct hierarchies *hierarchies)
{
    struct error error;
    AUTO_FREE char *name = start_scope(&error);
    if (name && step_aside(hierarchies, name, &error) == 0)
        return xstrdup(name);
    notice("cannot get cgroups from systemd: %s", error.text);
    return NULL;
}
