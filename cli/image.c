/* `hutch image`, and its commands that list, name and remove images. Runs as the caller. */
#include "cli/cli.h"
#include "rootfs/images.h"

#include <errno.h>
#include <stdio.h>

int read_max_size(const struct arguments *arguments, uint64_t *bytes, struct error *error)
{
    const char *text = json_string(arguments->flags, "max_size", NULL);
    if (!text || parse_size(text, bytes, error) == 0)
        return 0;
    error_prepend(error, "--max-size: ");
    return -1;
}

static int run_tag(const struct arguments *arguments, struct error *error)
{
    struct store store;
    if (open_store(&store, error) < 0)
        return -1;
    int result = image_tag(&store, arguments->words.items[0], arguments->words.items[1], error);
    store_close(&store);
    return result;
}

static void print_pruning(const struct pruning *pruning, bool as_json)
{
    uint64_t freed = pruning->before > pruning->after ? pruning->before - pruning->after : 0;
    if (as_json) {
        AUTO_JSON cJSON *json = cJSON_CreateObject();
        cJSON_AddItemToObject(json, "removed", json_from_strings(&pruning->removed));
        json_add_integer(json, "freed", (long long)freed);
        json_add_integer(json, "size", (long long)pruning->after);
        json_print(json);
        return;
    }
    for (size_t i = 0; i < pruning->removed.count; i++)
        printf("removed %s\n", pruning->removed.items[i]);
    printf("freed %s; layers now take %s\n", format_size(freed).text,
           format_size(pruning->after).text);
}

static int run_prune(const struct arguments *arguments, struct error *error)
{
    uint64_t most = UINT64_MAX;
    struct store store;
    if (read_max_size(arguments, &most, error) < 0 || open_store(&store, error) < 0)
        return -1;
    struct pruning pruning = {0};
    int result = images_prune(&store, most, &pruning, error);
    store_close(&store);
    if (result == 0)
        print_pruning(&pruning, json_bool(arguments->flags, "json", false));
    if (result == 0 && pruning.after > most)
        notice("that is still over %s: the rest is in use or was not pulled; see `hutch image rm`",
               format_size(most).text);
    strings_free(&pruning.removed);
    return result;
}

static void describe_image(cJSON *list, const char *name, const char *source, const cJSON *record)
{
    cJSON *image = cJSON_CreateObject();
    cJSON_AddItemToArray(list, image);
    json_add_text(image, "name", name);
    json_add_text(image, "source", source);
    json_add_text(image, "digest", json_string(record, "digest", NULL));
    static const char *const numbers[] = {"size", "created"};
    for (size_t i = 0; i < COUNT(numbers); i++) {
        double value = json_number(record, numbers[i], -1);
        bool known = value >= 0 && value < (double)INT64_MAX;
        cJSON_AddItemToObject(image, numbers[i],
                              known ? cJSON_CreateNumber(value) : cJSON_CreateNull());
    }
    AUTO_STRINGS struct strings layers = {0};
    json_strings(record, "layers", &layers);
    cJSON_AddItemToObject(image, "layers", json_from_strings(&layers));
}

static int describe_images(const struct store *store, cJSON *list, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (images_list(store, &names, error) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_JSON cJSON *record = image_read_record(store, names.items[i], error);
        if (record || error->code != ENOENT)
            describe_image(list, names.items[i], json_string(record, "source", "(damaged)"),
                           record);
    }
    describe_image(list, IMAGE_HOST, "this machine", NULL);
    return 0;
}

static void print_images(const cJSON *list)
{
    static const char *const headings[] = {"NAME", "SIZE", "AGE", "SOURCE"};
    AUTO_STRINGS struct strings cells = {0};
    for (size_t i = 0; i < COUNT(headings); i++)
        strings_add(&cells, headings[i]);
    const cJSON *image;
    cJSON_ArrayForEach (image, list) {
        double size = json_number(image, "size", -1);
        double created = json_number(image, "created", -1);
        strings_add(&cells, json_string(image, "name", ""));
        strings_add(&cells, size < 0 ? "-" : format_size((uint64_t)size).text);
        strings_add(&cells, created < 0 ? "-" : format_age(epoch_seconds() - created).text);
        strings_add(&cells, json_string(image, "source", ""));
    }
    print_table(&cells, COUNT(headings));
}

static int run_ls(const struct arguments *arguments, struct error *error)
{
    struct store store;
    if (open_store(&store, error) < 0)
        return -1;
    AUTO_JSON cJSON *list = cJSON_CreateArray();
    int result = describe_images(&store, list, error);
    store_close(&store);
    if (result < 0)
        return -1;
    if (json_bool(arguments->flags, "json", false))
        json_print(list);
    else
        print_images(list);
    return 0;
}

static int run_rm(const struct arguments *arguments, struct error *error)
{
    struct store store;
    if (open_store(&store, error) < 0)
        return -1;
    int status = 0;
    for (size_t i = 0; i < arguments->words.count; i++)
        if (image_remove(&store, arguments->words.items[i], error) < 0)
            status = report_failure(error);
    store_close(&store);
    return status;
}

static const struct command subcommand_tag = {
    .name = "tag",
    .usage = "IMAGE NEW",
    .summary = "Give an image another name",
    .details = "NEW replaces any image of that name. Nothing is copied.",
    .examples = "hutch image tag python:3.12-slim python\n",
    .min_words = 2,
    .max_words = 2,
    .run = run_tag,
};

static const struct command subcommand_prune = {
    .name = "prune",
    .usage = "[options]",
    .summary = "Empty the build cache, and remove layers that nothing uses",
    .details = "With --max-size it also removes pulled images, the least recently used first. No "
               "other image goes,\nand no layer that a sandbox uses.",
    .examples = "hutch image prune\n"
                "hutch image prune --max-size 50G\n",
    .flags =
        (const struct flag[]){
            {"max-size", 0, FLAG_VALUE, "SIZE", "what all layers together may take"},
            JSON_FLAG,
            {0},
        },
    .run = run_prune,
};

static const struct command subcommand_ls = {
    .name = "ls",
    .usage = "[options]",
    .summary = "List images",
    .examples = "hutch image ls\n"
                "hutch image ls --json\n",
    .flags = (const struct flag[]){JSON_FLAG, {0}},
    .run = run_ls,
};

static const struct command subcommand_rm = {
    .name = "rm",
    .usage = "IMAGE...",
    .summary = "Remove images that no sandbox uses",
    .examples = "hutch image rm alpine\n",
    .min_words = 1,
    .max_words = ANY_NUMBER,
    .run = run_rm,
};

const struct command command_image = {
    .name = "image",
    .usage = "COMMAND",
    .summary = "Pull, make, list and remove images",
    .examples = "hutch image bootstrap --include build-essential builder\n"
                "hutch image import rootfs.tar.xz mine\n"
                "hutch run --image mine -- cat /etc/os-release\n",
    .subcommands =
        (const struct command *const[]){&subcommand_pull, &subcommand_build, &subcommand_bootstrap,
                                        &subcommand_import, &subcommand_export, &subcommand_tag,
                                        &subcommand_ls, &subcommand_rm, &subcommand_prune, NULL},
};
