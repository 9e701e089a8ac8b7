/* Reads the --mount flags of a RUN. */
#include "rootfs/mounts.h"
#include "sandbox/build/mounts.h"

#include <stdlib.h>
#include <string.h>

static bool is_one_of(const char *name, const char *names)
{
    AUTO_FREE char *word = xasprintf(" %s ", name);
    return !strchr(name, ' ') && strstr(names, word);
}

static void replace(char **field, char *text)
{
    free(*field);
    *field = text;
}

static int take_option(const struct step *step, struct run_mount *mount, const char *name,
                       const char *value, struct error *error)
{
    bool is_on = strcmp(value, "false") != 0;
    if (is_one_of(name, " target dst destination "))
        replace(&mount->target, stage_path(step->stage, value));
    else if (is_one_of(name, mount->type == MOUNT_CACHE ? " id " : " source src "))
        replace(&mount->source, xstrdup(value));
    else if (mount->type == MOUNT_BIND && is_one_of(name, " from "))
        replace(&mount->from, xstrdup(value));
    else if (is_one_of(name, " ro readonly "))
        mount->is_writable = !is_on;
    else if (is_one_of(name, " rw readwrite "))
        mount->is_writable = is_on;
    else if (mount->type == MOUNT_TMPFS && is_one_of(name, " size "))
        replace(&mount->size, xstrdup(value));
    else if (mount->type == MOUNT_CACHE && is_one_of(name, " sharing "))
        mount->is_exclusive = strcmp(value, "shared") != 0;
    else if (mount->type == MOUNT_CACHE && is_one_of(name, " uid gid mode "))
        mount->is_for_another = true;
    else if (!is_one_of(name, " type "))
        return fail_as(error, "unsupported", "this kind of --mount does not support %.100s=", name);
    return 0;
}

static int parse_mount(const struct step *step, char *text, struct run_mount *mount,
                       struct error *error)
{
    static const char *const types[] = {
        [MOUNT_BIND] = "bind", [MOUNT_CACHE] = "cache", [MOUNT_TMPFS] = "tmpfs"};
    AUTO_STRINGS struct strings options = {0};
    for (char *option; (option = strsep(&text, ","));)
        strings_take(&options,
                     strchr(option, '=') ? xstrdup(option) : xasprintf("%s=true", option));
    const char *type = env_get(&options, "type") ? env_get(&options, "type") : "bind";
    size_t kind = 0;
    while (kind < COUNT(types) && strcmp(types[kind], type) != 0)
        kind++;
    if (kind == COUNT(types))
        return fail_as(error, "unsupported",
                       "--mount supports cache, bind and tmpfs, and not %.100s", type);
    mount->type = kind;
    mount->is_writable = kind != MOUNT_BIND;
    for (size_t i = 0; i < options.count; i++) {
        char *value = options.items[i];
        const char *name = strsep(&value, "=");
        if (take_option(step, mount, name, value, error) < 0)
            return -1;
    }
    if (!mount->target)
        return fail(error, "--mount needs a target=");
    /* It would split the volume's text in another place. */
    if (strchr(mount->target, ':'))
        return fail(error, "a mount's target cannot have a ':' in it");
    if (!mount->source)
        mount->source = xstrdup(kind == MOUNT_CACHE ? mount->target : "");
    return 0;
}

static int read_bind(const struct step *step, struct run_mount *mount, struct sha256_ctx *key,
                     struct error *error)
{
    replace(&mount->source, clean_relative(mount->source));
    if (origin_open(step, mount->from, &mount->origin, error) < 0)
        return -1;
    key_add_all(key, &mount->origin.image.layers);
    struct packing keying = {.key = *key, .mode = -1};
    if (!mount->from && pack_source(&keying, &mount->origin.view, mount->source, "", error) < 0)
        return -1;
    *key = keying.key;
    return 0;
}

int run_mounts_read(const struct step *step, struct run_mounts *mounts, struct sha256_ctx *key,
                    struct error *error)
{
    const struct strings *flags = &step->instruction->flags;
    if (flags->count >= MAX_VOLUMES)
        return fail(error, "it has %d flags or more; split the instruction", MAX_VOLUMES);
    mounts->step = step;
    mounts->items = xcalloc(flags->count + 1, sizeof(struct run_mount));
    for (size_t i = 0; i < flags->count; i++) {
        if (!starts_with(flags->items[i], MOUNT_FLAG))
            continue;
        struct run_mount *mount = &mounts->items[mounts->count++];
        mount->lock = -1;
        AUTO_FREE char *text =
            expand_word(flags->items[i] + strlen(MOUNT_FLAG), &step->scope, error);
        if (!text)
            return -1;
        key_add(key, text);
        if (parse_mount(step, text, mount, error) < 0 ||
            (mount->type == MOUNT_BIND && read_bind(step, mount, key, error) < 0))
            return -1;
    }
    return 0;
}
