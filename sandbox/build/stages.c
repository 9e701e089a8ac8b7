/* Checks a Dockerfile's instructions, and builds the stages that a target needs. */
#include "sandbox/build/build.h"
#include "sandbox/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define SHOWN_TEXT 200
#define MAX_STAGES 1000

static step_function step_from;

static const struct keyword {
    const char *name;
    step_function *run;
    const char *flags; /* each followed by a space; those that take a value, with their "=" */
} keywords[] = {
    {"FROM", step_from, "--platform= "},
    {"RUN", step_run, "--mount= --network= "},
    /* --link changes how Docker caches, and not what is copied. */
    {"COPY", step_copy, "--from= --chown= --chmod= --link --link= "},
    {"ADD", step_add, "--chown= --chmod= --checksum= --link --link= "},
    {"ARG", step_arg, ""},
    {"ENV", step_env, ""},
    {"WORKDIR", step_workdir, ""},
    {"USER", step_user, ""},
    {"SHELL", step_shell, ""},
    {"ENTRYPOINT", step_entrypoint, ""},
    {"CMD", step_cmd, ""},
    {"LABEL", step_label, ""},
    {"MAINTAINER", step_maintainer, ""},
    {"EXPOSE", step_expose, ""},
    {"VOLUME", step_volume, ""},
    {"STOPSIGNAL", step_stopsignal, ""},
    {"HEALTHCHECK", step_healthcheck,
     "--interval= --timeout= --start-period= --start-interval= --retries= "},
};

static const struct keyword *find_keyword(const char *name, struct error *error)
{
    AUTO_STRINGS struct strings all = {0};
    for (size_t i = 0; i < COUNT(keywords); i++) {
        if (strcmp(keywords[i].name, name) == 0)
            return &keywords[i];
        strings_add(&all, keywords[i].name);
    }
    error_set(error, "unsupported", 0, "the instruction %.100s is not supported", name);
    fail_suggest(error, name, &all);
    return NULL;
}

static int check_instruction(const struct instruction *instruction, struct error *error)
{
    const struct keyword *keyword = find_keyword(instruction->keyword, error);
    if (!keyword)
        return -1;
    if (!*instruction->text)
        return fail(error, "%s needs an argument", keyword->name);
    bool is_stored =
        keyword->run != step_run && keyword->run != step_copy && keyword->run != step_add;
    if (is_stored && !is_utf8(instruction->text, strlen(instruction->text)))
        return fail(error, "it is not UTF-8 text; save the file as UTF-8");
    for (size_t i = 0; i < instruction->flags.count; i++) {
        const char *flag = instruction->flags.items[i];
        int length = (int)strcspn(flag, "=");
        AUTO_FREE char *listed = xasprintf("%.*s ", length + (flag[length] == '='), flag);
        if (!strstr(keyword->flags, listed))
            return fail_as(error, "unsupported", "%s does not support %.100s; its flags are: %s",
                           keyword->name, flag, *keyword->flags ? keyword->flags : "none");
    }
    return 0;
}

/* Among the stages before `limit`. */
static struct stage *find_stage(const struct build *build, const char *name, size_t limit)
{
    for (size_t i = limit; i-- > 0;)
        if (build->stages[i].name && strcasecmp(build->stages[i].name, name) == 0)
            return &build->stages[i];
    return NULL;
}

static int add_stage(struct build *build, size_t index, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    split_words(build->file.instructions[index].text, build->file.escape, &words);
    bool is_named = words.count == 3 && strcasecmp(words.items[1], "AS") == 0;
    if (words.count != 1 && !is_named)
        return fail(error, "write FROM IMAGE, or FROM IMAGE AS NAME");
    if (is_named && find_stage(build, words.items[2], build->stage_count))
        return fail(error, "two stages are named %.100s; rename one", words.items[2]);
    if (build->stage_count == MAX_STAGES)
        return fail(error, "over %d stages; split the build", MAX_STAGES);
    build->stages = xreallocarray(build->stages, build->stage_count + 1, sizeof(struct stage));
    build->stages[build->stage_count++] =
        (struct stage){.name = is_named ? xstrdup(words.items[2]) : NULL, .first = index};
    return 0;
}

static struct scope global_scope(struct build *build)
{
    return (struct scope){&build->global_arguments, build->file.escape, &build->expanded};
}

static int place_instruction(struct build *build, size_t index, struct error *error)
{
    const struct instruction *instruction = &build->file.instructions[index];
    if (check_instruction(instruction, error) < 0 ||
        (strcmp(instruction->keyword, "FROM") == 0 && add_stage(build, index, error) < 0))
        return -1;
    if (build->stage_count > 0) {
        build->stages[build->stage_count - 1].end = index + 1;
        return 0;
    }
    if (strcmp(instruction->keyword, "ARG") != 0)
        return fail(error, "only ARG may come before the first FROM");
    struct step step = {build, NULL, instruction, .scope = global_scope(build)};
    return step_arg(&step, error);
}

int build_check(struct build *build, struct error *error)
{
    static const char *const given_by_docker[] = {"PLATFORM=linux/" ARCHITECTURE, "OS=linux",
                                                  "ARCH=" ARCHITECTURE, "VARIANT="};
    for (size_t i = 0; i < COUNT(given_by_docker); i++) {
        strings_take(&build->global_arguments, xasprintf("BUILD%s", given_by_docker[i]));
        strings_take(&build->global_arguments, xasprintf("TARGET%s", given_by_docker[i]));
    }
    for (size_t i = 0; i < build->file.count; i++) {
        if (place_instruction(build, i, error) < 0) {
            error_prepend(error, "line %u: ", build->file.instructions[i].line);
            return -1;
        }
    }
    return build->stage_count > 0 ? 0 : fail(error, "it has no FROM line");
}

/* ---- Building ---- */

static void show(const struct build *build, const struct instruction *instruction)
{
    AUTO_BUFFER struct buffer line = {0};
    size_t length = strlen(instruction->text);
    append_printable(&line, instruction->text, length < SHOWN_TEXT ? length : SHOWN_TEXT);
    if (!build->is_quiet)
        fprintf(stderr, "[%zu/%zu] %s %s%s\n", (size_t)(instruction - build->file.instructions) + 1,
                build->file.count, instruction->keyword, buffer_text(&line),
                length > SHOWN_TEXT ? "..." : "");
}

static int check_config(const struct stage *stage, struct error *error)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, stage->image.config)
        if (cJSON_GetArraySize(member) > MAX_SETTINGS)
            return fail(error, "the image's %s has over %d entries", member->string, MAX_SETTINGS);
    AUTO_JSON cJSON *checked = image_config_check(stage->image.config, error);
    return checked ? 0 : -1;
}

static int run_instruction(struct build *build, struct stage *stage, size_t index,
                           struct error *error)
{
    struct step step = {build, stage, &build->file.instructions[index]};
    json_strings(stage->image.config, "Env", &step.variables);
    strings_add_all(&step.variables,
                    index == stage->first ? &build->global_arguments : &stage->arguments);
    step.scope = (struct scope){&step.variables, build->file.escape, &build->expanded};

    show(build, step.instruction);
    int result = find_keyword(step.instruction->keyword, error)->run(&step, error);
    strings_free(&step.variables);
    if (result == 0)
        result = check_config(stage, error);
    /* A failure in a stage that this one needs has its own line already. */
    if (result < 0 && !starts_with(error->text, "line "))
        error_prepend(error, "line %u: %s: ", step.instruction->line, step.instruction->keyword);
    return result;
}

/* A stage before `own`, by its name or its number; or NULL. */
static struct stage *find_earlier(const struct build *build, const char *name, size_t own)
{
    uint64_t number;
    if (parse_unsigned(name, &number))
        return number < own ? &build->stages[number] : NULL;
    return find_stage(build, name, own);
}

/* What a flag names with from=, as it is written; or NULL. */
static char *named_origin(const char *flag)
{
    const char *key = strstr(flag, "from=");
    if (!key)
        return NULL;
    const char *name = key + strlen("from=");
    return xstrndup(name, strcspn(name, ","));
}

static int build_stage(struct build *build, struct stage *stage, struct error *error);

/* So that each stage is shown in one piece. One that a variable of this stage names is built only
 * when its turn comes. */
static int build_needed(struct build *build, const struct stage *stage, struct error *error)
{
    size_t own = (size_t)(stage - build->stages);
    struct step from = {build, NULL, &build->file.instructions[stage->first],
                        .scope = global_scope(build)};
    AUTO_STRINGS struct strings words = {0};
    bool has_base = step_words(&from, &words, error) == 0 && words.count > 0;
    struct stage *base = has_base ? find_stage(build, words.items[0], own) : NULL;
    if (base && build_stage(build, base, error) < 0)
        return -1;
    for (size_t i = stage->first; i < stage->end; i++) {
        const struct strings *flags = &build->file.instructions[i].flags;
        for (size_t j = 0; j < flags->count; j++) {
            AUTO_FREE char *name = named_origin(flags->items[j]);
            struct stage *needed = name ? find_earlier(build, name, own) : NULL;
            if (needed && build_stage(build, needed, error) < 0)
                return -1;
        }
    }
    return 0;
}

static int build_stage(struct build *build, struct stage *stage, struct error *error)
{
    if (stage->is_built)
        return 0;
    if (build_needed(build, stage, error) < 0)
        return -1;
    for (size_t i = stage->first; i < stage->end; i++)
        if (run_instruction(build, stage, i, error) < 0)
            return -1;
    stage->is_built = true;
    return 0;
}

const struct stage *build_target(struct build *build, const char *name, struct error *error)
{
    size_t count = build->stage_count;
    struct stage *stage = name ? find_stage(build, name, count) : &build->stages[count - 1];
    if (!name || stage)
        return build_stage(build, stage, error) < 0 ? NULL : stage;
    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 0; i < count; i++)
        if (build->stages[i].name)
            strings_add(&names, build->stages[i].name);
    error_set(error, "not_found", 0, "no stage is named '%.100s'", name);
    if (names.count > 0)
        fail_suggest(error, name, &names);
    return NULL;
}

static int take_stage(struct build *build, struct stage *stage, struct image *image,
                      struct error *error)
{
    if (build_stage(build, stage, error) < 0)
        return -1;
    *image = (struct image){.config = cJSON_Duplicate(stage->image.config, true),
                            .size = stage->image.size};
    strings_add_all(&image->layers, &stage->image.layers);
    return 0;
}

static int take_image(struct build *build, const char *name, struct image *image,
                      struct error *error)
{
    if (strcmp(name, "scratch") == 0)
        return 0;
    if (strcmp(name, IMAGE_HOST) == 0)
        return fail(error, "nothing can be built from \"" IMAGE_HOST "\", which has no layers");
    enum pull_policy policy = strings_contain(&build->pulled, name) ? PULL_MISSING : build->pull;
    strings_add(&build->pulled, name);
    AUTO_CLOSE int hold = image_obtain(&build->store, name, policy, host_check_full, image, error);
    return hold < 0 ? -1 : layers_hold(&build->store, &build->work, &image->layers, error);
}

int find_source_image(const struct step *step, const char *name, struct image *image,
                      struct error *error)
{
    struct build *build = step->build;
    size_t own = (size_t)(step->stage - build->stages);
    uint64_t number;
    struct stage *stage = find_earlier(build, name, own);
    if (!stage && (parse_unsigned(name, &number) || find_stage(build, name, build->stage_count)))
        return fail(error, "--from=%.100s must name a stage before this one", name);
    return stage ? take_stage(build, stage, image, error) : take_image(build, name, image, error);
}

static int step_from(const struct step *step, struct error *error)
{
    struct build *build = step->build;
    struct stage *stage = step->stage;
    AUTO_FREE char *platform = NULL;
    AUTO_STRINGS struct strings words = {0};
    if (step_flag(step, "platform", &platform, error) < 0 || step_words(step, &words, error) < 0)
        return -1;
    if (platform && *platform && !starts_with(platform, "linux/" ARCHITECTURE))
        return fail_as(error, "unsupported", "this machine builds only for linux/" ARCHITECTURE);
    if (words.count == 0 || !*words.items[0])
        return fail(error, "the image's name is empty; give its ARG a value before the first FROM");

    struct stage *base = find_stage(build, words.items[0], (size_t)(stage - build->stages));
    if ((base ? take_stage(build, base, &stage->image, error)
              : take_image(build, words.items[0], &stage->image, error)) < 0)
        return -1;
    if (base)
        strings_add_all(&stage->arguments, &base->arguments);
    if (!stage->image.config)
        stage->image.config = cJSON_CreateObject();
    if (cJSON_GetArraySize(json_get(stage->image.config, "OnBuild")) > 0)
        return fail_as(error, "unsupported", "%.200s has ONBUILD triggers, which are not supported",
                       words.items[0]);
    AUTO_STRINGS struct strings env = {0};
    json_strings(stage->image.config, "Env", &env);
    if (!env_get(&env, "PATH"))
        strings_add(&env, DEFAULT_PATH);
    stage_set(stage, "Env", json_from_strings(&env));
    return 0;
}
