/* Chooses the suite and asks the mirrors which of them serves it. Runs in the child that fills a
 * layer. Nothing is trusted here: apt verifies whatever is chosen. */
#include "rootfs/image/image.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define PROBE_FILE SCRATCH_MOUNT "/InRelease"

/* Newest first. The last is tried with any keyring; apt refuses it if that is too old. */
static const char *const releases[] = {"duke", "forky", "trixie", "bookworm"};

bool is_debian_suite(const char *suite)
{
    static const char *const others[] = {"bullseye", "oldstable", "stable",
                                         "testing",  "unstable",  "sid"};
    AUTO_FREE char *base = xstrndup(suite, strcspn(suite, "-"));
    for (size_t i = 0; i < COUNT(releases) + COUNT(others); i++)
        if (strcmp(base, i < COUNT(releases) ? releases[i] : others[i - COUNT(releases)]) == 0)
            return true;
    return false;
}

/* Debian adds a release's key to the keyring as that release becomes stable. */
static bool has_release_key(const char *release)
{
    AUTO_FREE char *old_name = xasprintf(KEYRINGS "/debian-archive-%s-stable.gpg", release);
    AUTO_FREE char *new_name = xasprintf(KEYRINGS "/debian-archive-%s-stable.pgp", release);
    return access(old_name, F_OK) == 0 || access(new_name, F_OK) == 0;
}

struct prober {
    const struct apt_setup *setup;
    enum id_mode mode;
};

static void ignore_line(void *owner, char *line)
{
    (void)owner;
    (void)line;
}

static bool serves(const struct prober *prober, const char *mirror, const char *suite)
{
    AUTO_FREE char *url = xasprintf("%s/dists/%s/InRelease", mirror, suite);
    const char *const argv[] = {"/usr/lib/apt/apt-helper",
                                ("--config-file=" SCRATCH_SETTINGS),
                                "-oAcquire::Retries=1",
                                "-oAcquire::http::Timeout=10",
                                "download-file",
                                url,
                                (PROBE_FILE),
                                NULL};
    struct program download = {argv, &prober->setup->environment, .contained = true,
                               .mode = prober->mode, .on_line = ignore_line};
    struct error ignored;
    char start[1024];
    unlink(PROBE_FILE);
    return program_run(&download, &ignored) == 0 &&
           read_line_file(AT_FDCWD, PROBE_FILE, start, sizeof(start)) > 0 &&
           strstr(start, "\nOrigin: Debian\n");
}

static const char *find_mirror(const struct prober *prober, const struct strings *mirrors,
                               const char *suite)
{
    for (size_t i = 0; i < mirrors->count; i++)
        if (serves(prober, mirrors->items[i], suite))
            return mirrors->items[i];
    return NULL;
}

/* Without --suite: the newest release that the keyring knows, or the newest that a mirror has. */
static void choose_suite_and_mirror(struct sources *sources, const struct prober *prober)
{
    const struct strings *mirrors = &prober->setup->mirrors;
    if (sources->suite) {
        sources->mirror = find_mirror(prober, mirrors, sources->suite);
        return;
    }
    size_t newest = 0;
    while (newest + 1 < COUNT(releases) && !has_release_key(releases[newest]))
        newest++;
    sources->suite = releases[newest];
    for (size_t i = newest; i < COUNT(releases) && !sources->mirror; i++) {
        sources->mirror = find_mirror(prober, mirrors, releases[i]);
        if (sources->mirror)
            sources->suite = releases[i];
    }
}

static void add_line(struct sources *sources, const char *mirror, const char *suite)
{
    strings_take(&sources->lines,
                 xasprintf("deb [signed-by=" DEBIAN_KEYRING "] %s %s main", mirror, suite));
}

static void add_updates(struct sources *sources, const struct prober *prober)
{
    if (strcmp(sources->suite, "sid") == 0 || strcmp(sources->suite, "unstable") == 0)
        return;
    AUTO_FREE char *updates = xasprintf("%s-updates", sources->suite);
    if (serves(prober, sources->mirror, updates))
        add_line(sources, sources->mirror, updates);

    /* Security updates are an archive of their own, which mirrors keep beside the main one. */
    AUTO_FREE char *security = xasprintf("%s-security", sources->suite);
    AUTO_STRINGS struct strings places = {0};
    const char *last_part = strrchr(sources->mirror, '/');
    if (last_part && last_part[-1] != '/')
        strings_take(&places, xasprintf("%s-security", sources->mirror));
    strings_add_all(&places, &prober->setup->mirrors);
    const char *place = find_mirror(prober, &places, security);
    if (place)
        add_line(sources, place, security);
    else
        notice("no mirror has %s, so the image will lack the latest security updates", security);
}

void sources_choose(struct sources *sources, const struct bootstrap *request,
                    const struct apt_setup *setup, enum id_mode mode)
{
    struct prober prober = {setup, mode};
    *sources = (struct sources){.suite = request->suite};
    choose_suite_and_mirror(sources, &prober);
    if (sources->mirror) {
        add_line(sources, sources->mirror, sources->suite);
        add_updates(sources, &prober);
    } else if (request->mirror) {
        /* apt will say best what is wrong with it. */
        sources->mirror = setup->mirrors.items[0];
        add_line(sources, sources->mirror, sources->suite);
    }
}
