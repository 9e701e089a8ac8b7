/* What a confined sandbox is given: its folders, its view of the machine and its variables. Runs in
 * the supervisor. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* In the sandbox's folder. */
#define OWN_HOME "home"
#define OWN_TEMP "tmp"
#define OWN_SHARED_MEMORY "shm"

/* Beyond the image "host", whose /etc is partly generated and whose /sys is its own. */
static const char *const also_shown[] = {
    "/etc/passwd",
    "/etc/group",
    "/etc/nsswitch.conf",
    "/etc/hosts",
    "/etc/host.conf",
    "/etc/gai.conf",
    "/etc/resolv.conf",
    "/etc/crypto-policies",
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
};

void confined_own_folders(struct strings *names)
{
    strings_add(names, OWN_HOME);
    strings_add(names, OWN_TEMP);
    strings_add(names, OWN_SHARED_MEMORY);
}

char *confined_home(const struct supervisor *supervisor)
{
    return xasprintf("%s/" OWN_HOME, supervisor->record.path);
}

void confined_add_environment(const struct supervisor *supervisor, struct strings *env)
{
    AUTO_FREE char *home = confined_home(supervisor);
    AUTO_FREE char *path = xasprintf("PATH=%s/.local/bin:%s", home, env_get(env, "PATH"));
    env_put(env, path);
    strings_take(env, xasprintf("HOME=%s", home));
    strings_take(env, xasprintf("TMPDIR=%s/" OWN_TEMP, supervisor->record.path));
    strings_take(env, xasprintf("NPM_CONFIG_PREFIX=%s/.local", home));
    /* pip installs into the home, as it cannot write to the system, let alone break it. */
    strings_add(env, "PIP_BREAK_SYSTEM_PACKAGES=1");
    /* These fail on a file in /etc that exists and cannot be read. */
    strings_add(env, "GIT_CONFIG_NOSYSTEM=1");
    strings_add(env, "GIT_ATTR_NOSYSTEM=1");
    strings_add(env, "UV_NO_SYSTEM_CONFIG=1");
}

static bool lies_in_any(const char *path, const struct strings *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_within(path, folders->items[i]))
            return true;
    return false;
}

/* Whether any of the paths lies beneath the folder. */
static bool holds_any(const char *folder, const struct strings *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *rest = path_within(paths->items[i], folder);
        if (rest && *rest)
            return true;
    }
    return false;
}

/* Landlock has no rule that takes away, so a folder with something hidden in it is shown by parts.
 */
static void show(struct strings *readable, const char *path, const struct strings *hidden)
{
    if (lies_in_any(path, readable) || lies_in_any(path, hidden))
        return;
    if (!holds_any(path, hidden)) {
        strings_add(readable, path);
        return;
    }
    AUTO_DIR DIR *folder = open_dir(AT_FDCWD, path);
    for (const struct dirent *entry; folder && (entry = next_entry(folder));) {
        AUTO_FREE char *part = xasprintf("%s/%s", path, entry->d_name);
        show(readable, part, hidden);
    }
}

static int show_system(const struct store *store, struct strings *readable, struct error *error)
{
    AUTO_STRINGS struct strings paths = {0};
    host_image_paths(&paths);
    for (size_t i = 0; i < COUNT(also_shown); i++)
        strings_add(&paths, also_shown[i]);
    AUTO_STRINGS struct strings shown = {0};
    for (size_t i = 0; i < paths.count; i++) {
        char *real = realpath(paths.items[i], NULL);
        if (real)
            strings_take(&shown, real);
    }

    AUTO_STRINGS struct strings hidden = {0};
    strings_add(&hidden, store->path);
    /* A service's HOME is often "/", or a folder of programs that is not its own. */
    const char *variable = getenv("HOME");
    AUTO_FREE char *home = NULL;
    if (variable && guard_resolve(variable, &home, error) < 0)
        return -1;
    struct stat status;
    if (home && !holds_any(home, &shown) && !strings_contain(&shown, home) &&
        (stat(home, &status) < 0 || status.st_uid == geteuid()))
        strings_add(&hidden, home);
    for (size_t i = 0; i < shown.count; i++)
        show(readable, shown.items[i], &hidden);
    return 0;
}

/* At the full level, mounts cover the store in a volume and pin the way to it and to hutch. */
static int check_volume(const struct volume *volume, const struct mount_plan *guards,
                        struct error *error)
{
    const char *source = volume->source;
    AUTO_FREE char *real = realpath(source, NULL);
    if (!real)
        return fail_errno(error, "cannot use the volume %s", source);
    if (strcmp(real, source) != 0)
        return fail(error, "the volume %s now leads through a symbolic link; put it back", source);
    if (path_within(guards->store->path, source))
        error_set(error, "failed", 0, "hide the store in the volume %.200s (move HUTCH_HOME)",
                  source);
    else if (volume->mode == VOLUME_RW &&
             (lies_in_any(source, &guards->own_files) || holds_any(source, &guards->own_files)))
        error_set(error, "failed", 0, "protect hutch's own files in the volume %.200s (add :ro)",
                  source);
    else if (volume->mode == VOLUME_RW && holds_any(source, &guards->pinned))
        error_set(error, "failed", 0,
                  "protect the way to hutch or its store in the volume %.200s (add :ro)", source);
    else
        return 0;
    return level_fail_confined(error);
}

static int add_volumes(const struct supervisor *supervisor, struct confinement *confinement,
                       struct error *error)
{
    const struct mounts_spec *mounts = &supervisor->spec.mounts;
    __attribute__((cleanup(mounts_release))) struct mount_plan guards = {.store = supervisor->store,
                                                                         .spec = mounts};
    if (guards_find(&guards, error) < 0)
        return -1;
    for (size_t i = 0; i < mounts->volume_count; i++) {
        const struct volume *volume = &mounts->volumes[i];
        if (check_volume(volume, &guards, error) < 0)
            return -1;
        strings_add(volume->mode == VOLUME_RW ? &confinement->writable : &confinement->readable,
                    volume->source);
    }
    return 0;
}

static int add_tools(const struct supervisor *supervisor, struct confinement *confinement,
                     struct error *error)
{
    const struct mounts_spec *mounts = &supervisor->spec.mounts;
    if (!mounts->tools)
        return 0;
    AUTO_FREE char *cache = tools_find(supervisor->store, error);
    if (!cache || tools_check(cache, supervisor->store, mounts, error) < 0)
        return -1;
    strings_add(&confinement->readable, cache);
    return 0;
}

static int add_own_folders(const struct supervisor *supervisor, struct confinement *confinement,
                           struct error *error)
{
    const struct record *record = &supervisor->record;
    for (size_t i = 0; i < supervisor->writable_layers.count; i++) {
        const char *name = supervisor->writable_layers.items[i];
        if (mkdirat(record->folder, name, 0700) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot make %s/%s", record->path, name);
        strings_take(&confinement->writable, xasprintf("%s/%s", record->path, name));
    }
    confinement->shared_memory = xasprintf("%s/" OWN_SHARED_MEMORY, record->path);
    return 0;
}

static int check_workdir(const char *workdir, const struct confinement *confinement,
                         struct error *error)
{
    AUTO_FREE char *real = workdir ? realpath(workdir, NULL) : NULL;
    if (!workdir || (real && (strcmp(real, "/") == 0 || lies_in_any(real, &confinement->writable) ||
                              lies_in_any(real, &confinement->readable))))
        return 0;
    return fail(error,
                "a confined sandbox starts only in a folder that exists and that it can "
                "read; leave --workdir out for its home, or add -v %.300s:%.300s",
                workdir, workdir);
}

int confined_plan(const struct supervisor *supervisor, struct buffer *packed, struct error *error)
{
    const struct network_spec *network = &supervisor->spec.network;
    __attribute__((cleanup(confinement_free))) struct confinement confinement = {0};
    if (network->rule_count > 0) {
        confinement.reach = REACH_PROXY;
        confinement.proxy = xasprintf("%s/" SANDBOX_PROXY, supervisor->record.path);
        confinement.proxy_port = PROXY_PORT;
    } else if (network->mode == NET_HOST) {
        confinement.reach = REACH_HOST;
    }
    if (show_system(supervisor->store, &confinement.readable, error) < 0 ||
        add_own_folders(supervisor, &confinement, error) < 0 ||
        add_volumes(supervisor, &confinement, error) < 0 ||
        add_tools(supervisor, &confinement, error) < 0 ||
        check_workdir(supervisor->spec.workdir, &confinement, error) < 0)
        return -1;
    confinement_pack(&confinement, packed);
    return 0;
}
