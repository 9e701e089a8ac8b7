/* Makes the Debian image on a machine that cannot bootstrap one: has `hutch image build` add the
 * same packages and files to Docker Hub's Debian. Runs as the caller. */
#include "rootfs/image/image.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int write_context(int folder, const struct bootstrap *request, const struct apt_setup *setup)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "FROM debian:%s-slim\n", request->suite ? request->suite : "stable");
    for (const struct image_file *file = image_files; file->path; file++) {
        const char *name = basename(file->path);
        AUTO_FREE char *copy = xasprintf("%td-%s", file - image_files, name);
        if (create_file(folder, copy, 0600, file->text) < 0)
            return -1;
        buffer_printf(&text, "COPY --chmod=%o %s /%s\n", file->mode, copy, file->path);
    }
    if (create_file(folder, "network", 0600, buffer_text(&setup->kept_settings)) < 0)
        return -1;
    buffer_append_text(&text, "COPY --chmod=644 network /" NETWORK_SETTINGS "\n");
    if (request->mirror) {
        AUTO_FREE char *line = xasprintf("deb %s %s main\n", setup->mirrors.items[0],
                                         request->suite ? request->suite : "stable");
        if (create_file(folder, "sources", 0600, line) < 0)
            return -1;
        buffer_append_text(&text, "COPY --chmod=644 sources /etc/apt/sources.list\n"
                                  "RUN rm -f /etc/apt/sources.list.d/debian.sources\n");
    }

    buffer_append_text(&text, "RUN echo debconf debconf/frontend select Noninteractive | "
                              "debconf-set-selections && apt-get update --error-on=any && "
                              "apt-get install --yes --no-install-recommends " DEFAULT_PACKAGES);
    for (size_t i = 0; i < request->packages.count; i++)
        buffer_printf(&text, " %s", request->packages.items[i]);
    buffer_append_text(&text, "\nCMD []\n");
    return create_file(folder, "Dockerfile", 0600, buffer_text(&text));
}

static int run_build(const char *name, const char *context, struct error *error)
{
    AUTO_FREE char *hutch = installed_path("bin/hutch");
    pid_t child = fork_tied();
    if (child < 0)
        return fail_errno(error, "cannot start a process");
    if (child == 0) {
        /* Standard output is for an error alone. The network is the machine's, as for a bootstrap:
         * NAT needs a device that containers lack. */
        if (dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
            execl(hutch, hutch, "image", "build", "--no-cache", "--net", "host", "-t", name,
                  context, (char *)NULL);
        _exit(EXIT_HUTCH_ERROR);
    }
    return wait_for_child(child) == 0 ? 0 : fail(error, "building on Docker Hub's Debian failed");
}

int bootstrap_on_pulled(const struct store *store, const char *name,
                        const struct bootstrap *request, const struct apt_setup *setup,
                        struct error *error)
{
    struct work work;
    if (work_begin(store, &work, error) < 0)
        return -1;
    AUTO_FREE char *context = xasprintf("%s/" STORE_WORK "/%s", store->path, work.name);
    int result = write_context(work.fd, request, setup) < 0
                     ? fail_errno(error, "cannot write in %s", context)
                     : run_build(name, context, error);
    return work_finish(store, &work, result);
}
