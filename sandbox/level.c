/* Chooses between the levels of isolation, and says what the lower one cannot give. Runs as the
 * caller, before a sandbox exists or after its start has failed. */
#include "sandbox/host.h"
#include "sandbox/sandbox.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_SHM_SIZE (64 * MIB)

static bool is_in_place(const struct volume *volume)
{
    AUTO_FREE char *target = realpath(volume->target, NULL);
    return target && strcmp(target, volume->source) == 0;
}

static int check_volume(const struct mounts_spec *mounts, const struct volume *volume,
                        struct error *error)
{
    if (volume->mode == VOLUME_OVERLAY)
        return fail(error, "lay an overlay on %.200s", volume->source);
    if (!is_in_place(volume))
        return fail(error, "show %.150s at %.100s, but only in its place (-v %.150s:%.150s)",
                    volume->source, volume->target, volume->source, volume->source);
    /* Landlock's rights add up on the way down. */
    for (size_t i = 0; volume->mode == VOLUME_RO && i < mounts->volume_count; i++)
        if (mounts->volumes[i].mode == VOLUME_RW &&
            path_within(volume->source, mounts->volumes[i].source))
            return fail(error, "keep %.200s read-only inside a writable volume", volume->source);
    return 0;
}

/* The error completes "a confined sandbox cannot". */
static int check_confined(const struct spec *spec, struct error *error)
{
    const struct mounts_spec *mounts = &spec->mounts;
    if (mounts->nested)
        return fail(error, "have sandboxes inside it (nested)");
    if (strcmp(spec->image, IMAGE_HOST) != 0)
        return fail(error, "use the image %.200s, but only this machine's programs", spec->image);
    if (spec->user)
        return fail(error, "run as another user (--user)");
    if (spec->hostname)
        return fail(error, "have a host name of its own (--hostname)");
    if (mounts->tmpfs_count > 0 || mounts->shm_size != DEFAULT_SHM_SIZE)
        return fail(error, "mount a tmpfs (--tmpfs, --shm-size)");
    if (mounts->device_count > 0 || spec_has_gpus(spec))
        return fail(error, "be given a device (--device, --gpus)");
    if (spec->network.mode == NET_NAT || spec->network.mode == NET_PRIVATE)
        return fail(error, "have a network of its own, but only --allow-host or --net host");
    if (spec->network.ports.count > 0)
        return fail(error, "publish a port (-p), but under --net host it listens on the host's");
    for (size_t i = 0; i < mounts->volume_count; i++)
        if (check_volume(mounts, &mounts->volumes[i], error) < 0)
            return -1;
    return 0;
}

int level_fail_confined(struct error *error)
{
    struct error host;
    struct error asked = *error;
    bool has_full = host_check_full(&host) == 0;
    return fail_as(error, "unsupported", "a confined sandbox cannot %s; %s%s", asked.text,
                   has_full ? "use --level full" : "the full level can, and here ",
                   has_full ? "" : host.text);
}

int level_check(const struct spec *spec, struct error *error)
{
    if (spec->level != LEVEL_CONFINED)
        return 0;
    if (check_confined(spec, error) < 0)
        return level_fail_confined(error);
    if (confine_check(error) == 0)
        return 0;
    error_prepend(error, "cannot run at the confined level: ");
    return fail_hint(error, "see `hutch doctor`");
}

bool level_fall_back(cJSON *options, struct error *error)
{
    struct error full;
    struct error confined;
    enum level level = options_level(options);
    if (level == LEVEL_CONFINED || host_check_full(&full) == 0)
        return false;
    if (level == LEVEL_BEST && confine_check(&confined) == 0) {
        cJSON_AddStringToObject(options, "level", "confined");
        return true;
    }
    *error = full;
    if (level == LEVEL_FULL)
        error_prepend(error, "cannot run at the full level: ");
    else
        error_prepend(error,
                      "cannot isolate anything here. Not confined: %s. Not full: ", confined.text);
    return false;
}
