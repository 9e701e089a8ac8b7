/* Makes a Debian image. The request is checked as the caller. mmdebstrap runs in its "root" mode as
 * root of the store's id map, and runs the packages' scripts in a chroot of the new tree. */
#include "rootfs/image/image.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"

struct job {
    const char *name;
    const char *program;
    const struct bootstrap *request;
    const struct apt_setup *setup;
    enum id_mode mode;
};

const struct image_file image_files[] = {
    {"etc/hostname", 0644, "localhost\n"},
    {"etc/resolv.conf", 0644, ""},
    {"usr/sbin/policy-rc.d", 0755,
     "#!/bin/sh\n# A sandbox has no init, so installing a package starts no service.\nexit 101\n"},
    {"etc/sudoers.d/hutch", 0440,
     "# Under an allow-list, these are the only way out.\n"
     "Defaults env_keep += \"http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY\"\n"},
    {"etc/dpkg/dpkg.cfg.d/hutch", 0644,
     "# Waiting for the disk after each file only slows a sandbox down.\nforce-unsafe-io\n"},
    {"etc/apt/apt.conf.d/80hutch", 0644,
     "// Keep what an install adds to a sandbox small.\n"
     "Acquire::Languages \"none\";\n"
     "Acquire::GzipIndexes \"true\";\n"
     "APT::Keep-Downloaded-Packages \"false\";\n"
     "Dir::Cache::pkgcache \"\";\n"
     "// Ask no questions about changed configuration files.\n"
     "DPkg::Options { \"--force-confdef\"; \"--force-confold\"; };\n"},
    {"etc/pip.conf", 0644,
     "# The whole machine is disposable, so pip may install beside Debian's packages.\n"
     "[global]\n"
     "break-system-packages = true\n"
     "root-user-action = ignore\n"
     "disable-pip-version-check = true\n"},
    {0},
};

/* A private mirror, or a proxy that inspects TLS, is signed by an authority that the machine's
 * administrator has added. The package ca-certificates, installed later, picks these up. */
static const char authorities_hook[] =
    "--essential-hook="
    "folder=/usr/local/share/ca-certificates; [ ! -d $folder ] || "
    "find -L $folder -name '*.crt' -type f -readable -exec "
    "sh -c 'install -D -m 644 \"$1\" \"$0$1\"' \"$1\" {} ';' || true";

/* Run in the new tree once its packages are in. The settings used so far may hold passwords. */
static const char finishing_hook[] =
    "--customize-hook="
    "rm \"$1/etc/apt/apt.conf.d/99mmdebstrap\" \"$1/etc/dpkg/dpkg.cfg.d/99mmdebstrap\" && "
    "echo 'debconf debconf/frontend select Noninteractive' | "
    "chroot \"$1\" debconf-set-selections && "
    "rm -f \"$1\"/var/cache/apt/*.bin \"$1\"/var/cache/apt/archives/*.deb && "
    "chroot \"$1\" apt-cache -o Dir::Cache::pkgcache= gencaches";

/* mmdebstrap asks for terminals that belong to id 5, which a single id cannot give. */
static const char mount_wrapper[] =
    "#!/bin/sh\n"
    "for word; do\n"
    "    shift\n"
    "    set -- \"$@\" \"$(printf %s \"$word\" | sed 's/[ug]id=5,//g')\"\n"
    "done\n"
    "PATH=" SYSTEM_PATH " exec mount \"$@\"\n";

static const char *const fixed_arguments[] = {
    "--mode=root",
    "--format=directory",
    "--variant=apt",
    "--verbose",
    /* As a file and as a folder, so that neither of the machine's own sets of keys counts. */
    ("--keyring=" DEBIAN_KEYRING),
    ("--keyring=" SCRATCH_MOUNT "/keys"),
    "--skip=check/signed-by",
    /* With the lists kept, `apt-get install` needs no `apt-get update` first. */
    "--skip=cleanup/apt/lists",
    "--skip=cleanup/apt/cache",
    ("--aptopt=" SCRATCH_SETTINGS),
    "--aptopt=Acquire::GzipIndexes \"true\"",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*/*",
    ("--include=" DEFAULT_PACKAGES),
    authorities_hook,
    finishing_hook,
};

static int write_image_file(int root, const struct image_file *file, struct error *error)
{
    AUTO_CLOSE int fd = open_resolved(root, file->path, O_WRONLY | O_CREAT | O_TRUNC, file->mode,
                                      RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
    /* A package may have made it a link to what exists only on a running machine. */
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || write_all(fd, file->text, strlen(file->text)) < 0)
        return fail_errno(error, "cannot write /%s in the image", file->path);
    return 0;
}

static int write_image_files(int scratch, const struct apt_setup *setup, struct error *error)
{
    AUTO_CLOSE int root = openat(scratch, LAYER_TREE, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(error, "cannot open the new layer");
    for (const struct image_file *file = image_files; file->path; file++)
        if (write_image_file(root, file, error) < 0)
            return -1;
    struct image_file network = {NETWORK_SETTINGS, 0644, buffer_text(&setup->kept_settings)};
    return *network.text ? write_image_file(root, &network, error) : 0;
}

/* As /tmp, the work folder gets every temporary file, and has a path that any user can pass and
 * that needs no quoting. */
static int furnish_scratch(const struct job *job, int scratch, struct error *error)
{
    if (move_mount(scratch, "", AT_FDCWD, SCRATCH_MOUNT, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(error, "cannot mount the work folder");
    bool single = job->mode == IDS_SINGLE;
    AUTO_FREE char *settings = xasprintf("%sDir::Etc::netrc \"" SCRATCH_LOGINS "\";\n%s",
                                         buffer_text(&job->setup->settings),
                                         single ? "APT::Sandbox::User \"root\";\n" : "");
    if (create_file(AT_FDCWD, SCRATCH_SETTINGS, 0600, settings) < 0 ||
        create_file(AT_FDCWD, SCRATCH_LOGINS, 0600, buffer_text(&job->setup->logins)) < 0 ||
        mkdirat(scratch, "keys", 0755) < 0 || mkdirat(scratch, "bin", 0755) < 0 ||
        symlinkat(DEBIAN_KEYRING, scratch, "keys/debian.gpg") < 0 ||
        (single && create_file(scratch, "bin/mount", 0755, mount_wrapper) < 0))
        return fail_errno(error, "cannot write to the work folder");
    return 0;
}

static void add_packages(struct strings *argv, const struct strings *packages)
{
    if (packages->count == 0)
        return;
    /* mmdebstrap would notice a mistyped name only when half the work is done. */
    AUTO_BUFFER struct buffer trial = {0};
    buffer_append_text(&trial, "--extract-hook=APT_CONFIG=$MMDEBSTRAP_APT_CONFIG "
                               "apt-get --simulate --quiet=2 install >/dev/null");
    for (size_t i = 0; i < packages->count; i++) {
        strings_take(argv, xasprintf("--include=%s", packages->items[i]));
        buffer_append_text(&trial, " ");
        append_shell_word(&trial, packages->items[i]);
    }
    strings_add(argv, buffer_text(&trial));
}

static int run_mmdebstrap(const struct job *job, const struct sources *sources, struct error *error)
{
    AUTO_STRINGS struct strings argv = {0};
    strings_add(&argv, job->program);
    for (size_t i = 0; i < COUNT(fixed_arguments); i++)
        strings_add(&argv, fixed_arguments[i]);
    add_packages(&argv, &job->request->packages);
    strings_add(&argv, sources->suite);
    strings_add(&argv, SCRATCH_MOUNT "/" LAYER_TREE);
    strings_add_all(&argv, &sources->lines);

    AUTO_STRINGS struct strings environment = {0};
    strings_add_all(&environment, &job->setup->environment);
    env_put(&environment, "PATH=" SCRATCH_MOUNT "/bin:" SYSTEM_PATH);

    struct transcript transcript = {0};
    struct program mmdebstrap = {.argv = (const char *const *)argv.items,
                                 .environment = &environment,
                                 .contained = true,
                                 .mode = job->mode,
                                 .on_line = transcript_add,
                                 .owner = &transcript};
    int status = program_run(&mmdebstrap, error);
    return status > 0 ? transcript_fail(&transcript, status, error) : status;
}

static int fill_with_debian(const void *argument, int scratch, struct layer_facts *facts,
                            struct error *error)
{
    const struct job *job = argument;
    if (furnish_scratch(job, scratch, error) < 0)
        return -1;
    struct sources sources;
    sources_choose(&sources, job->request, job->setup, job->mode);
    snprintf(facts->source, sizeof(facts->source), "Debian %s", sources.suite);
    notice("making the image '%s' from %s at %s; this takes a minute or two", job->name,
           facts->source, sources.mirror ? sources.mirror : "its default mirror");
    int result = run_mmdebstrap(job, &sources, error);
    strings_free(&sources.lines);
    return result < 0 ? -1 : write_image_files(scratch, job->setup, error);
}

static bool is_word(const char *text, const char *allowed)
{
    return strspn(text, LOWER_AND_DIGITS) > 0 && text[strspn(text, allowed)] == '\0';
}

/* These go into apt's arguments and files, where other characters have meanings. */
static int check_request(const struct bootstrap *request, struct error *error)
{
    if (request->suite && !is_word(request->suite, LOWER_AND_DIGITS "-"))
        return fail(error, "'%s' is not a suite; give a name such as trixie or stable",
                    request->suite);
    for (size_t i = 0; i < request->packages.count; i++)
        if (!is_word(request->packages.items[i], LOWER_AND_DIGITS "+-."))
            return fail(error, "'%s' is not a package name; those are lower case, as in libssl-dev",
                        request->packages.items[i]);
    return 0;
}

static int bootstrap_now(struct store *store, const char *name, const struct bootstrap *request,
                         struct error *error)
{
    AUTO_FREE char *program = find_system_program("mmdebstrap");
    const char *missing = program ? NULL : "mmdebstrap";
    if (!missing && access(DEBIAN_KEYRING, R_OK) < 0)
        missing = "debian-archive-keyring";

    struct apt_setup setup = {0};
    struct job job = {name, program, request, &setup, store->ids.mode};
    int result = apt_setup_read(&setup, request->mirror, error);
    if (result == 0 && !missing) {
        result = make_image(store, name, &(struct recipe){fill_with_debian, &job}, error);
    } else if (result == 0) {
        notice("%s is missing, so the image '%s' is built on Docker Hub's Debian", missing, name);
        result = bootstrap_on_pulled(store, name, request, &setup, error);
        if (result < 0)
            error_add_hint(error, "to do without Docker Hub, install the package %s", missing);
    }
    apt_setup_free(&setup);
    return result;
}

int bootstrap_image(struct store *store, const char *name, const struct bootstrap *request,
                    struct error *error)
{
    if (image_check_name(name, error) < 0 || check_request(request, error) < 0)
        return -1;
    if (strcmp(name, IMAGE_DEFAULT) != 0)
        return bootstrap_now(store, name, request, error);

    /* Many first runs at once make the default image once. */
    AUTO_CLOSE int turn = store_lock(store, STORE_WORK, LOCK_EX | LOCK_NB, error);
    if (turn < 0 && error->code == EWOULDBLOCK) {
        notice("waiting for another hutch, which is making the image '%s'", name);
        turn = store_lock(store, STORE_WORK, LOCK_EX, error);
    }
    if (turn < 0)
        return -1;
    AUTO_JSON cJSON *made = request->only_if_missing ? image_read_record(store, name, error) : NULL;
    return made ? 0 : bootstrap_now(store, name, request, error);
}
