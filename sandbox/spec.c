/* The table of options, and the spec that they fill in. Runs outside the sandbox, as the caller,
 * and looks at no file: a stored sandbox's options come through here again. */
#include "sandbox/spec_options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_NAME 63
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

int option_choose(const char *word, const char *const *choices, const char *what,
                  struct error *error)
{
    AUTO_STRINGS struct strings all = {0};
    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(word, choices[i]) == 0)
            return i;
        strings_add(&all, choices[i]);
    }
    error_set(error, "failed", 0, "'%s' is not %s", word, what);
    return fail_suggest(error, word, &all);
}

static int set_text(char **field, const char *text, struct error *error)
{
    if (!*text)
        return fail(error, "the value is empty; give one, or leave the option out");
    free(*field);
    *field = xstrdup(text);
    return 0;
}

static int set_name(char **field, const char *text, struct error *error)
{
    if (!isalnum((unsigned char)*text) || text[strspn(text, NAME_CHARACTERS)] ||
        strlen(text) > MAX_NAME)
        return fail(error,
                    "'%.100s' is not a name; use up to %d letters, digits, '_', '.' and '-', "
                    "starting with a letter or a digit",
                    text, MAX_NAME);
    return set_text(field, text, error);
}

static int apply_image(struct spec *spec, const char *text, struct error *error)
{
    return set_text(&spec->image, text, error);
}

static int apply_pull(struct spec *spec, const char *text, struct error *error)
{
    return pull_policy_parse(text, &spec->pull, error);
}

static int apply_policy(struct spec *spec, const char *text, struct error *error)
{
    return set_text(&spec->policy, text, error);
}

static int apply_cgroup_parent(struct spec *spec, const char *text, struct error *error)
{
    return set_text(&spec->limits.cgroup_parent, text, error);
}

static int apply_name(struct spec *spec, const char *text, struct error *error)
{
    return set_name(&spec->name, text, error);
}

static int apply_hostname(struct spec *spec, const char *text, struct error *error)
{
    return set_name(&spec->hostname, text, error);
}

/* An empty one clears the image's. */
static int apply_entrypoint(struct spec *spec, const char *text, struct error *error)
{
    (void)error;
    free(spec->entrypoint);
    spec->entrypoint = xstrdup(text);
    return 0;
}

int apply_user(struct spec *spec, const char *text, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    size_t count = 0;
    for (char *rest = copy, *part; (part = strsep(&rest, ":"));)
        if (++count > 2 || !*part || *part == '-' || part[strspn(part, NAME_CHARACTERS "@$")])
            return fail(error, "'%s' is not a user; write it like nobody, 1000 or 1000:staff",
                        text);
    return set_text(&spec->user, text, error);
}

static int choose_level(const char *text, struct error *error)
{
    static const char *const levels[] = {"full", "confined", NULL};
    int index = option_choose(text, levels, "a level", error);
    return index < 0 ? -1 : LEVEL_FULL + index;
}

static int apply_level(struct spec *spec, const char *text, struct error *error)
{
    int level = choose_level(text, error);
    if (level < 0)
        return -1;
    spec->level = (enum level)level;
    return 0;
}

enum level options_level(const cJSON *options)
{
    const char *text = json_string(options, "level", NULL);
    int level = text ? choose_level(text, &(struct error){0}) : -1;
    return level < 0 ? LEVEL_BEST : (enum level)level;
}

static int set_switch(bool *field, const char *text, struct error *error)
{
    static const char *const states[] = {"false", "true", NULL};
    int state = option_choose(text, states, "a switch's value", error);
    *field = state == 1;
    return state < 0 ? -1 : 0;
}

static int apply_read_only(struct spec *spec, const char *text, struct error *error)
{
    return set_switch(&spec->mounts.read_only, text, error);
}

static int apply_tools(struct spec *spec, const char *text, struct error *error)
{
    return set_switch(&spec->mounts.tools, text, error);
}

static int apply_no_new_privileges(struct spec *spec, const char *text, struct error *error)
{
    return set_switch(&spec->lockdown.no_new_privileges, text, error);
}

static int apply_setuid_files(struct spec *spec, const char *text, struct error *error)
{
    return set_switch(&spec->lockdown.setuid_files, text, error);
}

static int apply_nested(struct spec *spec, const char *text, struct error *error)
{
    int result = set_switch(&spec->mounts.nested, text, error);
    spec->lockdown.nesting = spec->mounts.nested;
    return result;
}

static int apply_capability(struct spec *spec, const char *text, struct error *error)
{
    int capability = capability_from_name(text, error);
    if (capability < 0)
        return -1;
    spec->lockdown.capabilities |= UINT64_C(1) << capability;
    return 0;
}

/* Each layer is read in this order, so --env wins over --env-file. */
static const struct sandbox_option table[] = {
    {{"description", 0, FLAG_VALUE, "TEXT", "what the policy is for"}, .place = POLICY_ONLY},
    {{"extends", 0, FLAG_VALUE, "NAME|FILE", "the policy to start from"}, .place = POLICY_ONLY},
    {{"image", 0, FLAG_VALUE, "IMAGE", "the root filesystem (default: debian)"},
     apply_image,
     .fallback = "debian"},
    {{"pull", 0, FLAG_VALUE, "WHEN", "pull the image: missing (the default), never or always"},
     apply_pull},
    {{"volume", 'v', FLAG_LIST, "SRC:DST[:MODE]", "show a host path inside: rw, ro or overlay"},
     apply_volume,
     resolve_volume,
     bind_subject,
     .is_mount = true},
    {{"workdir", 'w', FLAG_VALUE, "DIR", "the folder that commands start in"}, apply_workdir},
    {{"env-file", 0, FLAG_LIST, "FILE", "read variables from a file of NAME=VALUE lines"},
     .resolve = resolve_env_file},
    {{"env", 'e', FLAG_LIST, "NAME[=VALUE]", "set a variable, or pass yours on"},
     apply_env,
     resolve_env,
     name_subject},
    {{"user", 'u', FLAG_VALUE, "USER[:GROUP]", "run commands as this user, by name or number"},
     apply_user,
     .takes_number = true},
    {{"name", 0, FLAG_VALUE, "NAME", "the sandbox's name"}, apply_name},
    {{"hostname", 0, FLAG_VALUE, "NAME", "the host name inside"}, apply_hostname},
    {{"entrypoint", 0, FLAG_VALUE, "PROGRAM", "replace the image's entrypoint"}, apply_entrypoint},
    {{"read-only", 0, FLAG_SWITCH, NULL, "make the root filesystem read-only"}, apply_read_only},
    {{"tools", 0, FLAG_SWITCH, NULL, "show the cache of the Python package's tools"}, apply_tools},
    {{"tmpfs", 0, FLAG_LIST, "DST[:OPTIONS]", "a folder in memory, as in /cache:size=1g,noexec"},
     apply_tmpfs,
     resolve_tmpfs,
     tmpfs_subject,
     .is_mount = true},
    {{"shm-size", 0, FLAG_VALUE, "SIZE", "the size of /dev/shm (default: 64m)"},
     apply_shm_size,
     .fallback = "64m",
     .takes_number = true},
    {{"ulimit", 0, FLAG_LIST, "NAME=SOFT[:HARD]", "a limit on each process, as in nofile=1024"},
     apply_ulimit,
     resolve_ulimit,
     name_subject},
    {{"device", 0, FLAG_LIST, "SRC[:DST]", "show a host device inside"},
     apply_device,
     resolve_device,
     bind_subject,
     .is_mount = true},
    {{"gpus", 0, FLAG_VALUE, "all|COUNT|device=N,...", "show NVIDIA GPUs and their driver inside"},
     apply_gpus,
     .takes_number = true},
    {{"memory", 'm', FLAG_VALUE, "SIZE", "limit memory and swap together, as in 512m or 2g"},
     apply_memory,
     .takes_number = true},
    {{"cpus", 0, FLAG_VALUE, "NUMBER", "limit processor time, as in 2 or 0.5"},
     apply_cpus,
     .takes_number = true},
    {{"pids", 0, FLAG_VALUE, "NUMBER", "limit processes and threads"},
     apply_pids,
     .takes_number = true},
    {{"disk", 0, FLAG_VALUE, "SIZE", "limit what is written over the image"},
     apply_disk,
     .takes_number = true},
    {{"timeout", 0, FLAG_VALUE, "TIME", "end the sandbox after this long, as in 90 or 10m"},
     apply_timeout,
     .takes_number = true},
    {{"cgroup-parent", 0, FLAG_VALUE, "PATH", "a delegated cgroup to make the sandbox's in"},
     apply_cgroup_parent},
    {{"net", 0, FLAG_VALUE, "MODE", "none (the default), nat, host or private:NAME"}, apply_net},
    {{"allow-host", 0, FLAG_LIST, "HOST[:PORT]", "reach only these: NAME, *.NAME or a CIDR block"},
     apply_allow_host,
     .subject = whole_subject},
    {{"add-host", 0, FLAG_LIST, "NAME:IP", "give a name an address; host-gateway opens the host"},
     apply_add_host,
     .subject = added_host_subject},
    {{"publish", 'p', FLAG_LIST, "[ADDR:]HOST:INNER", "lead a port of the host to one inside"},
     apply_publish,
     resolve_publish,
     publish_subject,
     .takes_number = true,
     .is_exclusive = true},
    {{"policy", 0, FLAG_VALUE, "NAME|FILE", "start from a policy: default, ci, nested or a file"},
     apply_policy,
     .fallback = "default",
     .place = FLAG_ONLY},
    {{"level", 0, FLAG_VALUE, "full|confined", "the isolation (default: the best that there is)"},
     apply_level},
    {{"capabilities", 0, FLAG_LIST, "NAME", "what root inside may do"},
     apply_capability,
     .place = POLICY_ONLY},
    {{"no-new-privileges", 0, FLAG_SWITCH, NULL, "setuid programs gain nothing"},
     apply_no_new_privileges,
     .place = POLICY_ONLY},
    {{"setuid-files", 0, FLAG_SWITCH, NULL, "commands may make setuid and setgid files"},
     apply_setuid_files,
     .place = POLICY_ONLY},
    {{"nested", 0, FLAG_SWITCH, NULL, "commands may run hutch"},
     apply_nested,
     .place = POLICY_ONLY},
    {{"seccomp", 0, FLAG_VALUE, "FILE", "a Docker profile in place of the allow-list"},
     .place = POLICY_ONLY},
};

const struct sandbox_option *option_at(size_t index)
{
    return index < COUNT(table) ? &table[index] : NULL;
}

const struct flag *sandbox_flag(size_t index)
{
    for (size_t i = 0; i < COUNT(table); i++)
        if (table[i].place != POLICY_ONLY && index-- == 0)
            return &table[i].flag;
    return NULL;
}

static char key_character(char character)
{
    return (char)(character == '-' ? '_' : tolower((unsigned char)character));
}

struct option_key option_key(const struct sandbox_option *option)
{
    struct option_key key = {{0}};
    for (size_t i = 0; option->flag.name[i] && i + 1 < sizeof(key.text); i++)
        key.text[i] = key_character(option->flag.name[i]);
    return key;
}

bool option_has_key(const struct sandbox_option *option, const char *key)
{
    const char *name = option->flag.name;
    while (*name && key_character(*name) == key_character(*key)) {
        name++;
        key++;
    }
    return !*name && !*key;
}

const struct sandbox_option *option_find(const char *key)
{
    for (size_t i = 0; i < COUNT(table); i++)
        if (option_has_key(&table[i], key))
            return &table[i];
    return NULL;
}

static int apply_value(struct spec *spec, const struct sandbox_option *option, const cJSON *value,
                       struct error *error)
{
    if (option->flag.kind == FLAG_SWITCH && cJSON_IsBool(value))
        return option->apply(spec, cJSON_IsTrue(value) ? "true" : "false", error);
    if (!cJSON_IsString(value))
        return fail(error, "the value has the wrong type");
    return option->apply(spec, value->valuestring, error);
}

static int apply_member(struct spec *spec, const cJSON *member, struct error *error)
{
    const struct sandbox_option *option = option_find(member->string);
    if (strcmp(member->string, "description") == 0)
        return 0;
    if (strcmp(member->string, "seccomp") == 0) {
        spec->lockdown.seccomp = member;
        return lockdown_check_profile(member, error);
    }
    if (!option || !option->apply)
        return fail(error, "this version of hutch does not have that option");
    if (option->flag.kind != FLAG_LIST)
        return apply_value(spec, option, member, error);
    if (!cJSON_IsArray(member) || cJSON_GetArraySize(member) > MAX_LIST_ITEMS)
        return fail(error, "must be a list of at most %d items", MAX_LIST_ITEMS);
    for (const cJSON *item = member->child; item; item = item->next)
        if (apply_value(spec, option, item, error) < 0)
            return -1;
    return 0;
}

static int apply_all(struct spec *spec, struct error *error)
{
    if (!cJSON_IsObject(spec->options))
        return fail(error, "the options must be a JSON object");
    for (size_t i = 0; i < COUNT(table); i++)
        if (table[i].fallback && table[i].apply(spec, table[i].fallback, error) < 0)
            return -1;
    for (const cJSON *member = spec->options->child; member; member = member->next) {
        if (apply_member(spec, member, error) < 0) {
            error_prepend(error, "%s: ", member->string);
            return -1;
        }
    }
    /* In a namespace of its own, a command has ways to such files that seccomp cannot see. */
    if (spec->mounts.nested && !spec->lockdown.setuid_files)
        return fail(error, "nested cannot keep \"setuid_files\": false; drop one of the two");
    return network_spec_check(&spec->network, error);
}

int spec_parse(const cJSON *options, struct spec *spec, struct error *error)
{
    struct spec parsed = {.options = cJSON_Duplicate(options, true)};
    if (apply_all(&parsed, error) < 0) {
        spec_free(&parsed);
        return -1;
    }
    *spec = parsed;
    return 0;
}

void spec_free(struct spec *spec)
{
    cJSON_Delete(spec->options);
    free(spec->name);
    free(spec->policy);
    free(spec->image);
    free(spec->hostname);
    free(spec->workdir);
    free(spec->user);
    free(spec->entrypoint);
    strings_free(&spec->env);
    free(spec->limits.cgroup_parent);
    network_spec_free(&spec->network);
    mounts_spec_free(&spec->mounts);
    *spec = (struct spec){0};
}
