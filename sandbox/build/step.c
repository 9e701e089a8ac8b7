/* What the steps of a build share: their arguments, the stage's config, and the cache. */
#include "sandbox/build/build.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Raise it when the same step would give other files. */
#define KEY_VERSION "2"

int step_flag(const struct step *step, const char *name, char **value, struct error *error)
{
    AUTO_FREE char *prefix = xasprintf("--%s=", name);
    const struct strings *flags = &step->instruction->flags;
    for (size_t i = flags->count; i-- > 0;) {
        if (starts_with(flags->items[i], prefix)) {
            *value = expand_word(flags->items[i] + strlen(prefix), &step->scope, error);
            return *value ? 0 : -1;
        }
    }
    return 0;
}

bool parse_json_form(const char *text, struct strings *words)
{
    AUTO_JSON cJSON *list =
        *text == '[' ? json_parse(text, strlen(text), NULL, &(struct error){0}) : NULL;
    const cJSON *item;
    cJSON_ArrayForEach (item, list)
        if (!cJSON_IsString(item))
            return false;
    cJSON_ArrayForEach (item, list)
        strings_add(words, item->valuestring);
    return list != NULL;
}

int step_words(const struct step *step, struct strings *words, struct error *error)
{
    AUTO_STRINGS struct strings raw = {0};
    if (!parse_json_form(step->instruction->text, &raw))
        split_words(step->instruction->text, step->scope.escape, &raw);
    for (size_t i = 0; i < raw.count; i++) {
        char *word = expand_word(raw.items[i], &step->scope, error);
        if (!word)
            return -1;
        strings_take(words, word);
    }
    return 0;
}

void stage_command(const struct stage *stage, const char *text, struct strings *argv)
{
    if (parse_json_form(text, argv))
        return;
    size_t before = argv->count;
    json_strings(stage->image.config, "Shell", argv);
    if (argv->count == before) {
        strings_add(argv, "/bin/sh");
        strings_add(argv, "-c");
    }
    strings_add(argv, text);
}

void stage_set(struct stage *stage, const char *key, cJSON *value)
{
    set_member(stage->image.config, key, value);
}

char *stage_path(const struct stage *stage, const char *path)
{
    const char *start = *path == '/' ? "" : json_string(stage->image.config, "WorkingDir", "");
    AUTO_FREE char *joined = xasprintf("%s/%s", start, path);
    AUTO_FREE char *clean = clean_relative(joined);
    return xasprintf("/%s", clean);
}

struct short_text new_name(struct build *build)
{
    struct short_text name;
    snprintf(name.text, sizeof(name.text), "step-%u", ++build->names_made);
    return name;
}

void key_add(struct sha256_ctx *key, const char *text)
{
    sha256_update(key, strlen(text) + 1, (const uint8_t *)text);
}

void key_add_all(struct sha256_ctx *key, const struct strings *texts)
{
    AUTO_FREE char *count = xasprintf("%zu", texts->count);
    key_add(key, count);
    for (size_t i = 0; i < texts->count; i++)
        key_add(key, texts->items[i]);
}

void key_begin(const struct step *step, struct sha256_ctx *key)
{
    sha256_init(key);
    key_add(key, KEY_VERSION);
    key_add(key, step->instruction->keyword);
    key_add_all(key, &step->stage->image.layers);
}

int step_reuse(const struct step *step, struct sha256_ctx key, struct error *error)
{
    struct build *build = step->build;
    struct digest name = digest_finish(&key);
    AUTO_IMAGE struct image cached = {0};
    int found = build->no_cache
                    ? 0
                    : cache_find(&build->store, &build->work, digest_hex(&name), &cached, error);
    if (found <= 0)
        return found;
    struct image *image = &step->stage->image;
    strings_free(&image->layers);
    strings_add_all(&image->layers, &cached.layers);
    image->size = cached.size;
    if (!build->is_quiet)
        fputs("  cached\n", stderr);
    return 1;
}

int step_finish(const struct step *step, struct sha256_ctx key, const char *tree, uint64_t bytes,
                struct error *error)
{
    struct build *build = step->build;
    struct image *image = &step->stage->image;
    struct digest name = digest_finish(&key);
    if (tree && layer_add(&build->store, &build->work, tree, bytes, image, error) < 0)
        return -1;
    return cache_put(&build->store, &build->work, digest_hex(&name),
                     &(struct image){image->layers, NULL, image->size}, error);
}
