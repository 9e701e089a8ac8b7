/* Turns what mmdebstrap prints into progress and an explanation. Runs in the child that fills a
 * layer. */
#include "rootfs/image/image.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *symptom, *fix;
} fixes[] = {
    {"is not signed", "check --mirror, or update the package debian-archive-keyring"},
    {"does not have a Release file", "check --suite and --mirror"},
    {"Failed to fetch", "check the network, --mirror and http_proxy"},
    {"Unable to locate package", "check the names after --include"},
};

static void show_line(struct transcript *transcript, const char *line)
{
    bool fetching = starts_with(line, "Get:");
    bool unpacking = starts_with(line, "Unpacking ");
    bool configuring = starts_with(line, "Setting up ");
    transcript->fetched += fetching;
    transcript->unpacked += unpacking;
    transcript->configured += configuring;
    if (!progress_due())
        return;
    if (fetching)
        progress_show("downloading (file %u)", transcript->fetched);
    else if (unpacking)
        progress_show("unpacking (package %u)", transcript->unpacked);
    else if (configuring)
        progress_show("setting up (package %u of %u)", transcript->configured,
                      transcript->unpacked);
    else if (starts_with(line, "I: extracting"))
        progress_show("extracting the essential packages");
}

void transcript_add(void *owner, char *line)
{
    struct transcript *transcript = owner;
    show_line(transcript, line);
    /* What follows the first error is only tidying up. */
    if (transcript->first_error[0] || !line[0])
        return;
    if (!starts_with(line, "E: ")) {
        snprintf(transcript->last[transcript->count++ % TRANSCRIPT_LINES],
                 sizeof(transcript->last[0]), "%s", line);
        return;
    }
    if (line[strlen(line) - 1] == '.')
        line[strlen(line) - 1] = '\0';
    snprintf(transcript->first_error, sizeof(transcript->first_error), "%s", line + strlen("E: "));
}

int transcript_fail(const struct transcript *transcript, int status, struct error *error)
{
    progress_clear();
    size_t first = transcript->count > TRANSCRIPT_LINES ? transcript->count - TRANSCRIPT_LINES : 0;
    for (size_t i = first; i < transcript->count; i++)
        notice("| %s", transcript->last[i % TRANSCRIPT_LINES]);
    if (!transcript->first_error[0])
        return fail(error, "mmdebstrap ended with status %d", status);
    error_set(error, "failed", 0, "mmdebstrap failed: %s", transcript->first_error);
    for (size_t i = 0; i < COUNT(fixes); i++)
        if (strstr(transcript->first_error, fixes[i].symptom))
            return fail_hint(error, "%s", fixes[i].fix);
    return -1;
}
