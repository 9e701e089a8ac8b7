/* Says what protects a running sandbox, and where that falls short. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <string.h>
#include <unistd.h>

static cJSON *add_entry(cJSON *enforced, const char *name, const char *by, const char *gap)
{
    cJSON *entry = cJSON_AddObjectToObject(enforced, name);
    cJSON_AddStringToObject(entry, "by", by);
    if (gap)
        cJSON_AddStringToObject(entry, "gap", gap);
    return entry;
}

static const char *users_gap(const struct id_map *ids)
{
    if (id_map_has_host_root(ids))
        return "root inside is root outside, with no capability there; parts of /proc and /sys are "
               "covered instead";
    if (ids->mode == IDS_SINGLE)
        return "there is one id, so users inside are not separated; with a range in /etc/subuid, a "
               "new store has 65536";
    return NULL;
}

static void add_capabilities(cJSON *enforced, const char *by, uint64_t set, bool no_new_privileges)
{
    AUTO_STRINGS struct strings granted = {0};
    capability_names(set, &granted);
    cJSON *capabilities = add_entry(enforced, "capabilities", by, NULL);
    cJSON_AddItemToObject(capabilities, "granted", json_from_strings(&granted));
    cJSON_AddBoolToObject(capabilities, "no_new_privileges", no_new_privileges);
}

static const char *system_calls_gap(const struct lockdown_spec *lockdown)
{
    if (lockdown->seccomp)
        return "all that the profile allows is allowed, new namespaces too";
    return lockdown->nesting
               ? "commands may make namespaces, which puts more of the kernel in reach"
               : NULL;
}

static void describe_full(const struct supervisor *supervisor, cJSON *enforced)
{
    const struct spec *spec = &supervisor->spec;
    const struct id_map *ids = &supervisor->store->ids;
    cJSON *users = add_entry(enforced, "users", "user namespace", users_gap(ids));
    cJSON_AddStringToObject(users, "ids", id_mode_name(ids->mode));
    cJSON *files = add_entry(enforced, "files", "mount namespace", NULL);
    cJSON_AddBoolToObject(files, "read_only", spec->mounts.read_only);
    add_entry(enforced, "processes", "pid, ipc, uts and cgroup namespaces", NULL);
    cJSON_AddItemToObject(enforced, "network", network_describe(supervisor));
    add_entry(enforced, "system_calls",
              spec->lockdown.seccomp ? "seccomp, with the policy's profile" : "seccomp allow-list",
              system_calls_gap(&spec->lockdown));
    add_capabilities(enforced, "bounding set", spec->lockdown.capabilities,
                     spec->lockdown.no_new_privileges);
}

static void describe_confined(const struct supervisor *supervisor, cJSON *enforced)
{
    const struct spec *spec = &supervisor->spec;
    add_entry(enforced, "users", "nothing", "commands run as the caller");
    cJSON *files = add_entry(
        enforced, "files", "Landlock and the broker",
        "the names, sizes, times and link targets of outside files can be "
        "learned and watched; readable files can be locked; a server whose socket is in a "
        "writable volume can be sent an empty connection");
    cJSON_AddBoolToObject(files, "read_only", true);
    cJSON_AddNumberToObject(files, "landlock_abi", landlock_abi());
    AUTO_FREE char *gap = xasprintf(
        "/proc shows the command lines of outside processes, and the machine's mounts and "
        "sockets; a process that is born outside just "
        "as one inside ends, and gets its pid, can be %s; if init and its keeper are both killed "
        "at once, commands live on, still confined",
        landlock_has_scopes() ? "given a limit or a priority"
                              : "given a signal, limit or priority");
    add_entry(enforced, "processes", "Landlock, the broker and a subreaper", gap);
    if (spec->network.rule_count > 0)
        cJSON_AddItemToObject(enforced, "network", network_describe(supervisor));
    else
        add_entry(enforced, "network",
                  spec->network.mode == NET_HOST ? "the broker, for unix sockets only"
                                                 : "the broker",
                  spec->network.mode == NET_HOST
                      ? "--net host reaches all that the host reaches, its loopback too"
                      : NULL);
    add_entry(enforced, "system_calls",
              spec->lockdown.seccomp ? "seccomp allow-list and the policy's profile"
                                     : "seccomp allow-list",
              NULL);
    add_capabilities(enforced, "no new privileges",
                     confined_capabilities(spec->lockdown.capabilities), true);
}

static cJSON *describe_enforcement(const struct supervisor *supervisor)
{
    const struct spec *spec = &supervisor->spec;
    cJSON *enforced = cJSON_CreateObject();
    if (spec->level == LEVEL_CONFINED)
        describe_confined(supervisor, enforced);
    else
        describe_full(supervisor, enforced);

    size_t count;
    const struct enforcement *limits = resources_enforcement(supervisor->resources, &count);
    for (size_t i = 0; i < count; i++)
        add_entry(enforced, limits[i].name, limits[i].by, limits[i].gap);
    if (spec->timeout > 0)
        add_entry(enforced, "timeout", "supervisor", NULL);
    return enforced;
}

static void describe_tools(const struct supervisor *supervisor, cJSON *json)
{
    const struct spec *spec = &supervisor->spec;
    AUTO_FREE char *cache =
        spec->mounts.tools ? tools_find(supervisor->store, &(struct error){0}) : NULL;
    if (!cache)
        return;
    cJSON *tools = cJSON_AddObjectToObject(json, "tools");
    json_add_text(tools, "source", cache);
    json_add_text(tools, "target", spec->level == LEVEL_CONFINED ? cache : TOOLS_TARGET);
}

cJSON *supervisor_describe(struct supervisor *supervisor)
{
    const struct record *record = &supervisor->record;
    /* An address holds about a hundred bytes. Past that, the way leads through our open folder. */
    AUTO_FREE char *direct = xasprintf("%s/" SANDBOX_SOCKET, record->path);
    AUTO_FREE char *indirect =
        xasprintf("/proc/%d/fd/%d/" SANDBOX_SOCKET, getpid(), record->folder);
    bool fits = strlen(direct) < sizeof(((struct sockaddr_un *)NULL)->sun_path);

    cJSON *json = record_describe(record);
    json_add_text(json, "socket", fits ? direct : indirect);
    cJSON_AddNumberToObject(json, "supervisor_pid", getpid());
    cJSON_AddItemToObject(json, "enforced", describe_enforcement(supervisor));
    cJSON_AddItemToObject(json, "ports", ports_describe(supervisor));
    membership_describe(supervisor, json);
    describe_tools(supervisor, json);
    cJSON_AddItemToObject(json, "options", cJSON_Duplicate(supervisor->spec.options, true));
    return json;
}

void notice_gaps(const struct supervisor *supervisor)
{
    size_t count;
    const struct enforcement *limits = resources_enforcement(supervisor->resources, &count);
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < count; i++) {
        /* Nobody has asked for a pause yet; and the disk limit is the same on every host. */
        if (limits[i].gap && strcmp(limits[i].name, "pause") != 0 &&
            strcmp(limits[i].name, "disk") != 0)
            buffer_printf(&names, "%s--%s", names.size > 0 ? ", " : "", limits[i].name);
    }
    if (names.size > 0)
        notice("not a hard limit here: %s; see --cgroup-parent and `hutch inspect`", names.data);
}
