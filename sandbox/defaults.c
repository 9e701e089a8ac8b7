/* What a sandbox's commands start with: their user, directory and variables, from the options and
 * the image. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <limits.h>

struct launch default_launch(const struct supervisor *supervisor)
{
    return (struct launch){.env = &supervisor->env,
                           .directory = supervisor->directory,
                           .user = supervisor->spec.user,
                           .fds = {-1, -1, -1},
                           .terminal = -1};
}

static void put_all(struct strings *env, const struct strings *assignments)
{
    for (size_t i = 0; i < assignments->count; i++)
        env_put(env, assignments->items[i]);
}

/* Each wins over those before it: the defaults, the image's, the sandbox's own, the user's. */
static void make_environment(struct supervisor *supervisor)
{
    struct strings *env = &supervisor->env;
    AUTO_STRINGS struct strings later = {0};
    strings_add(env, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    strings_add(env, "LANG=C.UTF-8");
    json_strings(json_get(supervisor->record.json, "config"), "Env", &later);
    if (supervisor->spec.level == LEVEL_CONFINED)
        confined_add_environment(supervisor, env);
    else
        strings_take(&later, xasprintf("HOSTNAME=%s", supervisor->hostname));
    /* A volume's owner inside need not be the command's user, and git would refuse to work in it.
     * Its check protects users from each other, which is not at stake in a sandbox. */
    if (supervisor->spec.mounts.volume_count > 0)
        strings_add(env, "GIT_CONFIG_PARAMETERS='safe.directory=*'");
    network_add_environment(supervisor, &later);
    put_all(env, &later);
    put_all(env, &supervisor->spec.env);
    mounts_add_environment(&supervisor->spec.mounts, env);
}

/* The image's user and directory stand in for options that were not given. */
int supervisor_read_spec(struct supervisor *supervisor, struct error *error)
{
    const struct record *record = &supervisor->record;
    struct spec *spec = &supervisor->spec;
    if (spec_parse(json_get(record->json, "options"), spec, error) < 0 ||
        spec_take_defaults(spec, json_get(record->json, "config"), error) < 0)
        return -1;
    supervisor->hostname = xstrndup(spec->hostname ? spec->hostname : record->name, HOST_NAME_MAX);
    if (spec->workdir)
        supervisor->directory = xstrdup(spec->workdir);
    else
        supervisor->directory =
            spec->level == LEVEL_CONFINED ? confined_home(supervisor) : xstrdup("/");
    make_environment(supervisor);
    return spec_add_gpus(spec, &supervisor->env, error);
}
