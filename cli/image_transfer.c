/* `hutch image bootstrap`, `pull`, `import` and `export`. Runs as the caller, and becomes the
 * helper hutch-image. */
#include "cli/cli.h"
#include "rootfs/images.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIMIT_FLAGS                                                                          \
    {"max-size", 0, FLAG_VALUE, "SIZE", "refuse to unpack more than this (default 32G)"},    \
    {                                                                                        \
        "max-files", 0, FLAG_VALUE, "COUNT", "refuse more files than this (default 2000000)" \
    }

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
    if (S_ISDIR(status.st_mode) && faccessat(fd, "oci-layout", F_OK, 0) < 0)
        return fail(error,
                    "%s is a folder, and no OCI layout; use `tar -C FOLDER -c . | hutch image "
                    "import - IMAGE`",
                    file);
    return 0;
}

static int add_limits(const struct arguments *arguments, struct strings *words, struct error *error)
{
    uint64_t bytes = IMAGE_MAX_BYTES;
    uint64_t files = IMAGE_MAX_FILES;
    const char *max_files = json_string(arguments->flags, "max_files", NULL);
    if (max_files && !parse_unsigned(max_files, &files))
        return fail(error, "--max-files: '%s' is not a whole number", max_files);
    if (read_max_size(arguments, &bytes, error) < 0)
        return -1;
    strings_take(words, xasprintf("%" PRIu64, bytes));
    strings_take(words, xasprintf("%" PRIu64, files));
    return 0;
}

static int run_import(const struct arguments *arguments, struct error *error)
{
    const char *file = arguments->words.items[0];
    const char *name = arguments->words.items[1];
    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, "import");
    strings_add(&words, name);
    if (add_limits(arguments, &words, error) < 0 || make_standard_input(file, error) < 0 ||
        image_check_name(name, error) < 0)
        return -1;
    strings_add(&words, strcmp(file, "-") == 0 ? "standard input" : file);
    return become_helper(&words, error);
}

static int run_pull(const struct arguments *arguments, struct error *error)
{
    const char *name = arguments->words.items[0];
    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, "pull");
    strings_add(&words, name);
    if (add_limits(arguments, &words, error) < 0)
        return -1;
    if (strcmp(name, IMAGE_DEFAULT) == 0)
        notice("'" IMAGE_DEFAULT "' is hutch's own image; use Docker Hub's as " IMAGE_DEFAULT
               ":latest");
    return become_helper(&words, error);
}

static int export_to(const char *name, int output, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    strings_add(&words, "export");
    strings_add(&words, name);
    if (isatty(output))
        return fail(error, "an archive is not for a terminal; name a file, or use a pipe");
    if (dup2(output, STDOUT_FILENO) < 0)
        return fail_errno(error, "cannot write the archive");
    return become_helper(&words, error);
}

/* The archive takes the file's name only once it is whole. */
static int export_over(const char *name, const char *file, mode_t mode, struct error *error)
{
    AUTO_FREE char *real = realpath(file, NULL);
    AUTO_FREE char *draft = xasprintf("%s.%08" PRIx64, real ? real : file, random_number() >> 32);
    AUTO_CLOSE int output = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (output < 0)
        return fail_errno(error, "cannot write %s", file);
    pid_t child = fork_tied();
    if (child == 0) {
        export_to(name, output, error);
        _exit(error_report(error));
    }
    /* Ctrl-C ends the child, and this process then removes the draft. */
    signal(SIGINT, SIG_IGN);
    int status = child < 0 ? fail_errno(error, "cannot start a process") : wait_for_child(child);
    if (status == 0 && (fsync(output) < 0 || rename(draft, real ? real : file) < 0))
        status = fail_errno(error, "cannot write %s", file);
    if (status != 0)
        unlink(draft);
    return status;
}

static int run_export(const struct arguments *arguments, struct error *error)
{
    const char *name = arguments->words.items[0];
    const char *file = arguments->words.count > 1 ? arguments->words.items[1] : "-";
    struct stat status;
    if (strcmp(file, "-") == 0)
        return export_to(name, STDOUT_FILENO, error);
    if (stat(file, &status) < 0)
        return export_over(name, file, DEFFILEMODE, error);
    if (S_ISREG(status.st_mode))
        return export_over(name, file, status.st_mode & DEFFILEMODE, error);
    AUTO_CLOSE int output = open(file, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return output < 0 ? fail_errno(error, "cannot write %s", file) : export_to(name, output, error);
}

const struct command subcommand_bootstrap = {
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

const struct command subcommand_pull = {
    .name = "pull",
    .usage = "[options] IMAGE",
    .summary = "Download an image from a registry",
    .details = "IMAGE is named as for Docker, and Docker's logins apply. Only the layers that the "
               "store lacks are\ndownloaded. `hutch run --image IMAGE` pulls a missing image by "
               "itself.",
    .examples = "hutch image pull python:3.12-slim\n"
                "hutch image pull ghcr.io/astral-sh/uv:alpine\n",
    .flags = (const struct flag[]){LIMIT_FLAGS, {0}},
    .min_words = 1,
    .max_words = 1,
    .run = run_pull,
};

const struct command subcommand_import = {
    .name = "import",
    .usage = "[options] FILE IMAGE",
    .summary = "Make an image from `docker save`, an OCI layout or a root tarball",
    .details =
        "FILE may be plain, gzip, bzip2, xz or zstd, or the folder of an OCI layout; - is standard "
        "input.\nIMAGE replaces any image of that name, and sandboxes on the old one keep it.",
    .examples = "hutch image import alpine-minirootfs.tar.gz alpine\n"
                "docker save ruby | hutch image import - ruby\n",
    .flags = (const struct flag[]){LIMIT_FLAGS, {0}},
    .min_words = 2,
    .max_words = 2,
    .run = run_import,
};

const struct command subcommand_export = {
    .name = "export",
    .usage = "IMAGE [FILE]",
    .summary = "Write an image as an archive for Docker, podman or skopeo",
    .details = "Without FILE, or with -, it goes to standard output.",
    .examples = "hutch image export mine mine.tar\n"
                "hutch image export mine | podman load\n",
    .min_words = 1,
    .max_words = 2,
    .run = run_export,
};
