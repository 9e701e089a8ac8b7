/* Pauses a sandbox's commands with a cgroup's freezer, which they cannot notice or undo. Runs in
 * the supervisor. */
#include "cgroup/internal.h"

#include <string.h>

static int set_frozen(const struct group *group, bool frozen, struct error *error)
{
    int result = group->v2
                     ? write_line_file(group->fd, GROUP_COMMANDS "/cgroup.freeze", "%d", frozen)
                     : write_line_file(group->fd, GROUP_COMMANDS "/freezer.state", "%s",
                                       frozen ? "FROZEN" : "THAWED");
    if (result < 0)
        return fail_errno(error, "cannot %s the cgroup %s", frozen ? "freeze" : "thaw",
                          group->path);
    return 0;
}

static bool is_frozen(const struct group *group)
{
    if (group->v2)
        return read_number(group->fd, GROUP_COMMANDS "/cgroup.events", "frozen") == 1;
    char state[16];
    read_line_file(group->fd, GROUP_COMMANDS "/freezer.state", state, sizeof(state));
    return strcmp(state, "FROZEN\n") == 0;
}

int freezer_freeze(const struct group *group, struct error *error)
{
    double deadline = monotonic_seconds() + PATIENCE_SECONDS;
    do {
        /* Each time, because v1 can miss a process that was on its way to sleep. */
        if (set_frozen(group, true, error) < 0)
            return -1;
        if (is_frozen(group))
            return 0;
        sleep_seconds(0.001);
    } while (monotonic_seconds() < deadline);
    set_frozen(group, false, error);
    return fail_as(
        error, "busy",
        "cannot pause: a process is held up in the kernel, as by a slow disk; try again");
}

int freezer_thaw(const struct group *group, struct error *error)
{
    return set_frozen(group, false, error);
}
