/* Finds what a user lacks of the things that only root can give. Changes nothing; runs as root, or
 * as that user for --dry-run. */
#include "cli/setup.h"
#include "rootfs/store.h"
#include "sandbox/host.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The span from which useradd hands out ranges. */
#define FIRST_SUBORDINATE_ID 100000
#define LAST_SUBORDINATE_ID 600100000

static void plan_profile(cJSON *plan)
{
    struct host_facts facts;
    host_read_facts(&facts);
    /* This process is hutch too, so its label tells whether a profile is in force. */
    if (!facts.apparmor_restricts || starts_with(facts.apparmor_label, HOST_PROFILE_PREFIX))
        return;
    AUTO_FREE char *prefix = installed_path("");
    AUTO_FREE char *path = host_profile_path(prefix);
    AUTO_FREE char *text = host_profile_text(prefix);
    cJSON_AddItemToArray(plan, change_new(CHANGE_PROFILE, path, access(path, F_OK) ? text : NULL));
}

/* A range must hold no real user's or group's id either, so those are listed as ranges of one. */
static void list_real_ids(enum change_kind kind, struct buffer *taken)
{
    if (kind == CHANGE_UIDS) {
        for (const struct passwd *user; (user = getpwent());)
            buffer_printf(taken, "\nuser:%u:1", user->pw_uid);
        endpwent();
    } else {
        for (const struct group *group; (group = getgrent());)
            buffer_printf(taken, "\ngroup:%u:1", group->gr_gid);
        endgrent();
    }
}

static int plan_range(cJSON *plan, enum change_kind kind, const struct setup_user *user,
                      struct error *error)
{
    const char *path = kind == CHANGE_UIDS ? "/etc/subuid" : "/etc/subgid";
    AUTO_BUFFER struct buffer taken = {0};
    if (read_file(AT_FDCWD, path, &taken) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read %s", path);
    uint32_t first;
    if (subids_find(buffer_text(&taken), user->name, user->uid, ID_COUNT - 1, &first))
        return 0;
    /* A directory service may list nobody. */
    buffer_printf(&taken, "\nown:%u:1", kind == CHANGE_UIDS ? user->uid : user->gid);
    list_real_ids(kind, &taken);
    for (first = FIRST_SUBORDINATE_ID; subids_overlap(taken.data, first); first += ID_COUNT)
        if (first + 2 * ID_COUNT > LAST_SUBORDINATE_ID)
            return fail(error, "no range of %d ids is free in %s", ID_COUNT, path);
    AUTO_FREE char *line = xasprintf("%s:%u:%d\n", user->name, first, ID_COUNT);
    cJSON_AddItemToArray(plan, change_new(kind, path, line));
    return 0;
}

static int show_unit(const char *unit, const char *property, struct buffer *value,
                     struct error *error)
{
    return run_system_program(
        (const char *[]){"systemctl", "show", "--value", "--property", property, unit, NULL}, value,
        error);
}

static bool lists(const char *words, const char *word)
{
    AUTO_FREE char *copy = xstrdup(words);
    for (char *rest = copy; rest;)
        if (strcmp(strsep(&rest, " \n"), word) == 0)
            return true;
    return false;
}

static int plan_systemd(cJSON *plan, const struct setup_user *user, struct error *error)
{
    AUTO_FREE char *unit = xasprintf("user@%u.service", user->uid);
    AUTO_BUFFER struct buffer delegated = {0};
    AUTO_BUFFER struct buffer state = {0};
    if (show_unit(unit, "DelegateControllers", &delegated, error) < 0 ||
        show_unit(unit, "ActiveState", &state, error) < 0)
        return -1;
    const char *controllers = buffer_text(&delegated);
    AUTO_FREE char *path = xasprintf("/etc/systemd/system/%s.d/hutch.conf", unit);
    if (!lists(controllers, "cpu") || !lists(controllers, "memory") || !lists(controllers, "pids"))
        cJSON_AddItemToArray(
            plan, change_new(CHANGE_DELEGATION, path,
                             access(path, F_OK) ? "[Service]\nDelegate=cpu memory pids\n" : NULL));

    AUTO_FREE char *lingering = xasprintf("/var/lib/systemd/linger/%s", user->name);
    AUTO_FREE char *uid = xasprintf("%u", user->uid);
    if (!lists(buffer_text(&state), "active") && access(lingering, F_OK) < 0)
        cJSON_AddItemToArray(plan, change_new(CHANGE_LINGER, uid, NULL));
    return 0;
}

cJSON *setup_plan(const struct setup_user *user, struct strings *notes, struct error *error)
{
    AUTO_JSON cJSON *plan = cJSON_CreateArray();
    plan_profile(plan);
    if (plan_range(plan, CHANGE_UIDS, user, error) < 0 ||
        plan_range(plan, CHANGE_GIDS, user, error) < 0)
        return NULL;
    AUTO_FREE char *mapper = find_system_program("newuidmap");
    if (!mapper)
        strings_add(notes, "To use a range of ids, install the package uidmap.");

    /* systemd gives a user controllers only where all of them are in cgroup v2. */
    if (access("/run/systemd/system", F_OK) < 0 ||
        access("/sys/fs/cgroup/cgroup.controllers", F_OK) < 0)
        strings_add(notes, "Without systemd on cgroup v2, setup can delegate no cgroup.");
    else if (plan_systemd(plan, user, error) < 0)
        return NULL;
    return cJSON_Duplicate(plan, true);
}
