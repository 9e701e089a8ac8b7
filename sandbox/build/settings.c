/* The instructions that change a stage's config, and no file. */
#include "sandbox/build/build.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static int split_few_words(const char *text, char escape, struct strings *words,
                           struct error *error)
{
    split_words(text, escape, words);
    return words->count > MAX_SETTINGS ? fail(error, "it has over %d words", MAX_SETTINGS) : 0;
}

/* NAME=VALUE ..., or the older NAME VALUE. All values see the variables from before the line. */
static int read_pairs(const struct step *step, struct strings *names, struct strings *values,
                      struct error *error)
{
    const char *text = step->instruction->text;
    AUTO_STRINGS struct strings words = {0};
    if (split_few_words(text, step->scope.escape, &words, error) < 0)
        return -1;
    bool is_old_form = words.count > 1 && !strchr(words.items[0], '=');
    for (size_t i = 0; i < (is_old_form ? 1 : words.count); i++) {
        const char *word = words.items[i];
        const char *end = is_old_form ? word + strlen(word) : strchr(word, '=');
        if (!end || end == word)
            return fail(error, "'%.100s' is not NAME=VALUE; put a value with spaces in quotes",
                        word);
        AUTO_FREE char *raw_name = xstrndup(word, (size_t)(end - word));
        const char *rest = text + strlen(word);
        AUTO_FREE char *name = expand_word(raw_name, &step->scope, error);
        char *value = name ? expand_word(is_old_form ? rest + strspn(rest, " \t") : end + 1,
                                         &step->scope, error)
                           : NULL;
        if (!value)
            return -1;
        strings_add(names, name);
        strings_take(values, value);
    }
    return 0;
}

int step_env(const struct step *step, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_STRINGS struct strings values = {0};
    AUTO_STRINGS struct strings env = {0};
    if (read_pairs(step, &names, &values, error) < 0)
        return -1;
    json_strings(step->stage->image.config, "Env", &env);
    for (size_t i = 0; i < names.count; i++) {
        if (!*names.items[i] || strchr(names.items[i], '='))
            return fail(error, "'%.100s' cannot be the name of a variable", names.items[i]);
        AUTO_FREE char *assignment = xasprintf("%s=%s", names.items[i], values.items[i]);
        env_put(&env, assignment);
    }
    stage_set(step->stage, "Env", json_from_strings(&env));
    return 0;
}

/* Takes `value`. */
static void put_in_map(struct stage *stage, const char *map, const char *key, cJSON *value)
{
    if (!json_get(stage->image.config, map))
        stage_set(stage, map, cJSON_CreateObject());
    set_member(json_get(stage->image.config, map), key, value);
}

int step_label(const struct step *step, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_STRINGS struct strings values = {0};
    if (read_pairs(step, &names, &values, error) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        put_in_map(step->stage, "Labels", names.items[i], cJSON_CreateString(values.items[i]));
    return 0;
}

int step_maintainer(const struct step *step, struct error *error)
{
    (void)error;
    put_in_map(step->stage, "Labels", "maintainer", cJSON_CreateString(step->instruction->text));
    return 0;
}

/* Before the first FROM there is no stage, and the arguments are the global ones. */
int step_arg(const struct step *step, struct error *error)
{
    struct build *build = step->build;
    AUTO_STRINGS struct strings words = {0};
    if (split_few_words(step->instruction->text, step->scope.escape, &words, error) < 0)
        return -1;
    for (size_t i = 0; i < words.count; i++) {
        const char *equals = strchr(words.items[i], '=');
        AUTO_FREE char *name = xstrndup(words.items[i], strcspn(words.items[i], "="));
        if (!*name)
            return fail(error, "an argument has no name; write NAME or NAME=DEFAULT");
        const char *value = env_get(&build->given_arguments, name);
        AUTO_FREE char *fallback = NULL;
        if (!value && equals && !(value = fallback = expand_word(equals + 1, &step->scope, error)))
            return -1;
        value = value ? value : env_get(&build->global_arguments, name);
        if (env_get(&build->given_arguments, name))
            strings_add(&build->used_arguments, name);
        AUTO_FREE char *assignment = value ? xasprintf("%s=%s", name, value) : NULL;
        if (assignment)
            env_put(step->stage ? &step->stage->arguments : &build->global_arguments, assignment);
    }
    size_t count = (step->stage ? step->stage->arguments : build->global_arguments).count;
    return count > MAX_SETTINGS ? fail(error, "that makes over %d arguments", MAX_SETTINGS) : 0;
}

static int set_word(const struct step *step, const char *key, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    if (step_words(step, &words, error) < 0)
        return -1;
    if (words.count != 1)
        return fail(error, "it takes one word");
    stage_set(step->stage, key, cJSON_CreateString(words.items[0]));
    return 0;
}

int step_user(const struct step *step, struct error *error)
{
    return set_word(step, "User", error);
}

int step_stopsignal(const struct step *step, struct error *error)
{
    return set_word(step, "StopSignal", error);
}

int step_shell(const struct step *step, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    if (!parse_json_form(step->instruction->text, &words) || words.count == 0)
        return fail(error, "it takes a JSON list, such as [\"/bin/bash\", \"-c\"]");
    stage_set(step->stage, "Shell", json_from_strings(&words));
    return 0;
}

static void set_command(const struct step *step, const char *key)
{
    AUTO_STRINGS struct strings argv = {0};
    stage_command(step->stage, step->instruction->text, &argv);
    stage_set(step->stage, key, argv.count > 0 ? json_from_strings(&argv) : NULL);
}

int step_cmd(const struct step *step, struct error *error)
{
    (void)error;
    set_command(step, "Cmd");
    step->stage->has_own_command = true;
    return 0;
}

int step_entrypoint(const struct step *step, struct error *error)
{
    (void)error;
    set_command(step, "Entrypoint");
    /* The base's arguments were meant for another program. */
    if (!step->stage->has_own_command)
        stage_set(step->stage, "Cmd", NULL);
    return 0;
}

static int expose(struct stage *stage, const char *word, struct error *error)
{
    char *end;
    unsigned long first = strtoul(word, &end, 10);
    unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
    const char *protocols[] = {"/tcp", "/udp", "/sctp"};
    size_t kind = 0;
    while (*end && kind < COUNT(protocols) && strcasecmp(end, protocols[kind]) != 0)
        kind++;
    if (!isdigit((unsigned char)*word) || kind == COUNT(protocols) || last > UINT16_MAX ||
        last < first)
        return fail(error, "'%.100s' is not a port; write it like 80, 53/udp or 8000-8010", word);
    size_t count = (size_t)cJSON_GetArraySize(json_get(stage->image.config, "ExposedPorts"));
    if (count + last - first >= MAX_SETTINGS)
        return fail(error, "that makes over %d ports; leave it out, as -p needs no EXPOSE",
                    MAX_SETTINGS);
    for (unsigned long port = first; port <= last; port++) {
        AUTO_FREE char *key = xasprintf("%lu%s", port, protocols[kind]);
        put_in_map(stage, "ExposedPorts", key, cJSON_CreateObject());
    }
    return 0;
}

int step_expose(const struct step *step, struct error *error)
{
    /* Here alone, one variable may hold several words. */
    AUTO_FREE char *text = expand_word(step->instruction->text, &step->scope, error);
    AUTO_STRINGS struct strings words = {0};
    if (!text)
        return -1;
    if (split_few_words(text, step->scope.escape, &words, error) < 0)
        return -1;
    for (size_t i = 0; i < words.count; i++)
        if (expose(step->stage, words.items[i], error) < 0)
            return -1;
    return 0;
}

int step_volume(const struct step *step, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    if (step_words(step, &words, error) < 0)
        return -1;
    if (words.count > MAX_SETTINGS)
        return fail(error, "it has over %d words", MAX_SETTINGS);
    for (size_t i = 0; i < words.count; i++)
        put_in_map(step->stage, "Volumes", words.items[i], cJSON_CreateObject());
    return 0;
}

/* Go's form, as in 1m30s. */
static int read_nanoseconds(const char *text, double *nanoseconds, struct error *error)
{
    *nanoseconds = 0;
    do {
        size_t length = strspn(text, "0123456789.");
        length += strcspn(text + length, "0123456789");
        AUTO_FREE char *part = xstrndup(text, length);
        double seconds;
        if (parse_duration(part, &seconds, error) < 0)
            return -1;
        *nanoseconds += seconds * 1e9;
        text += length;
    } while (*text);
    return 0;
}

static int add_timings(const struct step *step, cJSON *check, struct error *error)
{
    static const char *const timings[][2] = {{"interval", "Interval"},
                                             {"timeout", "Timeout"},
                                             {"start-period", "StartPeriod"},
                                             {"start-interval", "StartInterval"}};
    for (size_t i = 0; i < COUNT(timings); i++) {
        AUTO_FREE char *text = NULL;
        double nanoseconds = 0;
        if (step_flag(step, timings[i][0], &text, error) < 0 ||
            (text && read_nanoseconds(text, &nanoseconds, error) < 0))
            return -1;
        if (text)
            cJSON_AddNumberToObject(check, timings[i][1], nanoseconds);
    }
    AUTO_FREE char *text = NULL;
    uint64_t retries;
    if (step_flag(step, "retries", &text, error) < 0)
        return -1;
    if (text && !parse_unsigned(text, &retries))
        return fail(error, "--retries takes a whole number");
    if (text)
        cJSON_AddNumberToObject(check, "Retries", (double)retries);
    return 0;
}

int step_healthcheck(const struct step *step, struct error *error)
{
    const char *text = step->instruction->text;
    size_t length = strcspn(text, " \t");
    const char *command = text + length + strspn(text + length, " \t");
    AUTO_STRINGS struct strings test = {0};
    if (strcasecmp(text, "NONE") == 0) {
        strings_add(&test, "NONE");
    } else if (length != strlen("CMD") || strncasecmp(text, "CMD", length) != 0 || !*command) {
        return fail(error, "it takes NONE, or CMD and a command");
    } else {
        strings_add(&test, "CMD");
        if (!parse_json_form(command, &test)) {
            strings_free(&test);
            strings_add(&test, "CMD-SHELL");
            strings_add(&test, command);
        }
    }
    cJSON *check = cJSON_CreateObject();
    cJSON_AddItemToObject(check, "Test", json_from_strings(&test));
    stage_set(step->stage, "Healthcheck", check);
    return add_timings(step, check, error);
}
