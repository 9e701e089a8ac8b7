/* `hutch image`: makes, lists and removes images. Runs as the caller; to make one, it becomes the
 * helper hutch-image. */
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_MAX_SIZE "32G"
#define DEFAULT_MAX_FILES "2000000"

/* Returns only if it fails. */
static int become_helper(const struct strings *words, struct error *error)
{
    AUTO_STRINGS struct strings argv = {0};
    strings_take(&argv, installed_path(IMAGE_HELPER));
    strings_add_all(&argv, words);
    /* The helper opens the store for itself; this clears what dead sandboxes left in it. */
    struct store store;
    if (open_store(&store, error) < 0)
        return -1;
    store_close(&store);
    execv(argv.items[0], argv.items);
    return fail_errno(error, "cannot run %s", argv.items[0]);
}

static int run_bootstrap(const struct arguments *arguments, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, "bootstrap");
    strings_add(&words, arguments->words.count ? arguments->words.items[0] : IMAGE_DEFAULT);
    strings_add(&words, json_string(arguments->flags, "suite", ""));
    strings_add(&words, json_string(arguments->flags, "mirror", ""));

    AUTO_STRINGS struct strings lists = {0};
    json_strings(arguments->flags, "include", &lists);
    for (size_t i = 0; i < lists.count; i++)
        for (char *rest = lists.items[i], *package; (package = strsep(&rest, ", \t\r\n"));)
            if (*package)
                strings_add(&words, package);
    return become_helper(&words, error);
}

static int make_standard_input(const char *file, struct error *error)
{
    if (strcmp(file, "-") == 0)
        return isatty(STDIN_FILENO) ? fail(error, "`-` reads a tarball from a pipe, not a terminal")
                                    : 0;
    AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || dup2(fd, STDIN_FILENO) < 0)
        return fail_errno(error, "cannot read %s", file);
    if (S_ISDIR(status.st_mode))
        return fail(error, "%s is a folder; use `tar -C FOLDER -c . | hutch image import - IMAGE`",
                    file);
    return 0;
}

static int run_import(const struct arguments *arguments, struct error *error)
{
    const char *file = arguments->words.items[0];
    const char *name = arguments->words.items[1];
    const char *max_files = json_string(arguments->flags, "max_files", DEFAULT_MAX_FILES);
    uint64_t number = 0;
    if (!parse_unsigned(max_files, &number))
        return fail(error, "--max-files: '%s' is not a whole number", max_files);
    if (parse_size(json_string(arguments->flags, "max_size", DEFAULT_MAX_SIZE), &number, error) <
        0) {
        error_prepend(error, "--max-size: ");
        return -1;
    }
    if (make_standard_input(file, error) < 0 || image_check_name(name, error) < 0)
        return -1;

    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, "import");
    strings_add(&words, name);
    strings_add(&words, strcmp(file, "-") == 0 ? "standard input" : file);
    strings_take(&words, xasprintf("%" PRIu64, number));
    strings_add(&words, max_files);
    return become_helper(&words, error);
}

static void describe_image(cJSON *list, const char *name, const char *source, const cJSON *record)
{
    cJSON *image = cJSON_CreateObject();
    cJSON_AddItemToArray(list, image);
    json_add_text(image, "name", name);
    json_add_text(image, "source", source);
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
            status = error_report(error);
    store_close(&store);
    return status;
}

static const struct command subcommand_bootstrap = {
    .name = "bootstrap",
    .usage = "[options] [IMAGE]",
    .summary = "Make a Debian image",
    .details =
        "IMAGE is \"" IMAGE_DEFAULT "\" unless given, and replaces any image of that name. It "
        "has apt, ca-certificates,\ncurl, git, python3, pip, venv, procps and sudo, verified with "
        "Debian's keyring.",
    .examples = "hutch image bootstrap\n"
                "hutch image bootstrap --include build-essential,cmake builder\n"
                "hutch image bootstrap --suite bookworm debian12\n",
    .flags =
        (const struct flag[]){
            {"suite", 0, FLAG_VALUE, "NAME", "Debian release (default: the newest stable one)"},
            {"mirror", 0, FLAG_VALUE, "URL", "Debian mirror (default: this machine's own)"},
            {"include", 0, FLAG_LIST, "PACKAGES", "more packages, with commas between them"},
            {0},
        },
    .max_words = 1,
    .run = run_bootstrap,
};

static const struct command subcommand_import = {
    .name = "import",
    .usage = "[options] FILE IMAGE",
    .summary = "Make an image from a root tarball",
    .details =
        "FILE may be plain, gzip, bzip2, xz or zstd; - is standard input. IMAGE replaces any "
        "image of that\nname, and sandboxes on the old one keep it.",
    .examples = "hutch image import alpine-minirootfs.tar.gz alpine\n"
                "docker export $(docker create ruby) | hutch image import - ruby\n",
    .flags =
        (const struct flag[]){
            {"max-size", 0, FLAG_VALUE, "SIZE",
             "refuse to unpack more than this (default " DEFAULT_MAX_SIZE ")"},
            {"max-files", 0, FLAG_VALUE, "COUNT",
             "refuse more files than this (default " DEFAULT_MAX_FILES ")"},
            {0},
        },
    .min_words = 2,
    .max_words = 2,
    .run = run_import,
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
    .summary = "Make, list and remove images",
    .examples = "hutch image bootstrap --include build-essential builder\n"
                "hutch image import rootfs.tar.xz mine\n"
                "hutch run --image mine -- cat /etc/os-release\n",
    .subcommands = (const struct command *const[]){&subcommand_bootstrap, &subcommand_import,
                                                   &subcommand_ls, &subcommand_rm, NULL},
};
