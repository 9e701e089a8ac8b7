/* The options that name paths inside the sandbox. Runs outside it, as the caller.
 *
 * A resolved volume or device is always SOURCE:TARGET:MODE. It is split from the right, as a
 * source may hold colons, if only from the folder that it was relative to. */
#include "sandbox/spec_options.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MIN_TMPFS_SIZE (4 * KIB)

static const char *const volume_modes[] = {
    [VOLUME_RW] = "rw", [VOLUME_RO] = "ro", [VOLUME_OVERLAY] = "overlay", NULL};

/* Points into the text that was split. Target and mode are NULL when not given. */
struct bind_parts {
    const char *source, *target, *mode;
};

static struct bind_parts split_bind(char *text)
{
    struct bind_parts parts = {.source = text};
    char *colon = strrchr(text, ':');
    if (colon && colon[1] != '/') {
        *colon = '\0';
        parts.mode = colon + 1;
        colon = strrchr(text, ':');
    }
    if (colon) {
        *colon = '\0';
        parts.target = colon + 1;
    }
    return parts;
}

struct span bind_subject(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    struct bind_parts parts = split_bind(copy);
    const char *target = parts.target ? parts.target : parts.source;
    return (struct span){text + (target - copy), strlen(target)};
}

struct span tmpfs_subject(const char *text)
{
    return (struct span){text, strcspn(text, ":")};
}

/* Drops "." and spare slashes. What ".." means would depend on links in the image. */
static int clean_path(const char *path, char **clean, struct error *error)
{
    if (*path != '/')
        return fail(error, "'%s' is a path inside the sandbox; start it with /", path);
    if (strlen(path) >= PATH_MAX)
        return fail(error, "a path is over %d bytes long; shorten it", PATH_MAX - 1);
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_BUFFER struct buffer joined = {0};
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (strcmp(name, "..") == 0)
            return fail(error, "'%s' has '..' in it; write the path without", path);
        if (*name && strcmp(name, ".") != 0)
            buffer_printf(&joined, "/%s", name);
    }
    free(*clean);
    *clean = xstrdup(joined.size ? joined.data : "/");
    return 0;
}

static int clean_target(const char *path, char **clean, struct error *error)
{
    if (clean_path(path, clean, error) < 0)
        return -1;
    if (strcmp(*clean, "/") == 0)
        return fail(error, "nothing can be mounted on /; choose a folder below it, or use --image");
    return 0;
}

/* Returns a clean target that no mount has yet. */
static char *claim_target(const struct mounts_spec *mounts, const char *path, struct error *error)
{
    AUTO_FREE char *target = NULL;
    if (clean_target(path, &target, error) < 0)
        return NULL;
    bool taken = false;
    for (size_t i = 0; i < mounts->volume_count; i++)
        taken |= strcmp(mounts->volumes[i].target, target) == 0;
    for (size_t i = 0; i < mounts->tmpfs_count; i++)
        taken |= strcmp(mounts->tmpfs[i].target, target) == 0;
    for (size_t i = 0; i < mounts->device_count; i++)
        taken |= strcmp(mounts->devices[i].target, target) == 0;
    if (taken)
        error_set(error, "failed", 0, "two kinds of mount are given for %s; keep one", target);
    else if (mounts->volume_count + mounts->tmpfs_count + mounts->device_count == MAX_VOLUMES)
        error_set(error, "failed", 0, "over %d mounts; mount a folder that holds several of them",
                  MAX_VOLUMES);
    else
        return xstrdup(target);
    return NULL;
}

int apply_workdir(struct spec *spec, const char *text, struct error *error)
{
    return clean_path(text, &spec->workdir, error);
}

int apply_shm_size(struct spec *spec, const char *text, struct error *error)
{
    return parse_size_from(text, MIN_TMPFS_SIZE, &spec->mounts.shm_size, error);
}

/* The real path of something on the host. */
static char *find_source(const char *folder, const char *source, struct stat *status,
                         struct error *error)
{
    AUTO_FREE char *path = path_from(folder, source);
    char *real = stat(path, status) == 0 ? realpath(path, NULL) : NULL;
    if (!real) {
        error_set_errno(error, "cannot use %s", path);
        if (strcmp(error->kind, "not_found") == 0)
            error_append(error, "; create it first, or correct the path");
    }
    return real;
}

/* Returns the mode. */
static int check_volume(const char *text, const struct bind_parts *parts, struct error *error)
{
    if (!*parts->source || !parts->target)
        return fail(error,
                    "'%s' is not a volume; write SRC:DST or SRC:DST:MODE, "
                    "with a DST that starts with /",
                    text);
    return option_choose(parts->mode ? parts->mode : "rw", volume_modes, "a volume's mode", error);
}

int resolve_volume(const char *text, const char *folder, struct strings *values,
                   struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    AUTO_FREE char *target = NULL;
    struct bind_parts parts = split_bind(copy);
    int mode = check_volume(text, &parts, error);
    if (mode < 0 || clean_target(parts.target, &target, error) < 0)
        return -1;
    struct stat status;
    AUTO_FREE char *source = find_source(folder, parts.source, &status, error);
    if (!source)
        return -1;
    if (mode == VOLUME_OVERLAY && !S_ISDIR(status.st_mode))
        return fail(error, "%s is not a folder, so it cannot be an overlay; use ro or rw", source);
    strings_take(values, xasprintf("%s:%s:%s", source, target, volume_modes[mode]));
    return 0;
}

int apply_volume(struct spec *spec, const char *text, struct error *error)
{
    struct mounts_spec *mounts = &spec->mounts;
    AUTO_FREE char *copy = xstrdup(text);
    struct bind_parts parts = split_bind(copy);
    int mode = check_volume(text, &parts, error);
    if (mode < 0)
        return -1;
    if (*parts.source != '/')
        return fail(error, "the source of '%s' is not absolute", text);
    char *target = claim_target(mounts, parts.target, error);
    if (!target)
        return -1;
    mounts->volumes =
        xreallocarray(mounts->volumes, mounts->volume_count + 1, sizeof(struct volume));
    mounts->volumes[mounts->volume_count++] =
        (struct volume){xstrdup(parts.source), target, (enum volume_mode)mode};
    return 0;
}

/* Only a device cgroup could allow less than the file's own mode, and that takes the host's root.
 * "m" changes nothing: no sandbox can make a device. */
static int check_device(const char *text, const struct bind_parts *parts, struct error *error)
{
    const char *mode = parts->mode ? parts->mode : "rw";
    if (!*parts->source || !*mode || mode[strspn(mode, "rwm")])
        return fail(error, "'%s' is not a device; write it like /dev/kvm or /dev/ttyS1:/dev/modem",
                    text);
    if (!strchr(mode, 'r') || !strchr(mode, 'w'))
        return fail(error,
                    "cannot enforce '%s' on a device: the sandbox gets the access that you have; "
                    "use rw, or leave the device out",
                    mode);
    return 0;
}

int resolve_device(const char *text, const char *folder, struct strings *values,
                   struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    AUTO_FREE char *target = NULL;
    struct bind_parts parts = split_bind(copy);
    if (check_device(text, &parts, error) < 0 ||
        clean_target(parts.target ? parts.target : parts.source, &target, error) < 0)
        return -1;
    struct stat status;
    AUTO_FREE char *source = find_source(folder, parts.source, &status, error);
    if (!source)
        return -1;
    if (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode))
        return fail(error, "%s is not a device; name one, or use --volume for files and folders",
                    source);
    strings_take(values, xasprintf("%s:%s:rw", source, target));
    return 0;
}

int apply_device(struct spec *spec, const char *text, struct error *error)
{
    struct mounts_spec *mounts = &spec->mounts;
    AUTO_FREE char *copy = xstrdup(text);
    struct bind_parts parts = split_bind(copy);
    if (check_device(text, &parts, error) < 0)
        return -1;
    if (*parts.source != '/')
        return fail(error, "the source of '%s' is not absolute", text);
    char *target = claim_target(mounts, parts.target ? parts.target : parts.source, error);
    if (!target)
        return -1;
    mounts->devices =
        xreallocarray(mounts->devices, mounts->device_count + 1, sizeof(struct device));
    mounts->devices[mounts->device_count++] = (struct device){xstrdup(parts.source), target};
    return 0;
}

int resolve_tmpfs(const char *text, const char *folder, struct strings *values, struct error *error)
{
    (void)folder;
    AUTO_FREE char *path = xstrndup(text, tmpfs_subject(text).length);
    AUTO_FREE char *target = NULL;
    if (clean_target(path, &target, error) < 0)
        return -1;
    strings_take(values, xasprintf("%s%s", target, text + strlen(path)));
    return 0;
}

static int parse_mode(const char *text, mode_t *mode, struct error *error)
{
    unsigned long value = strtoul(text, NULL, 8);
    if (!*text || text[strspn(text, "01234567")] || value > ALLPERMS)
        return fail(error, "'%s' is not a mode; write it in octal, like mode=1777", text);
    *mode = (mode_t)value;
    return 0;
}

static int apply_tmpfs_option(struct tmpfs *tmpfs, char *text, struct error *error)
{
    enum {
        SIZE,
        MODE,
        RO,
        RW,
        NOEXEC,
        EXEC,
        NOSUID,
        NODEV
    };
    static const char *const names[] = {"size", "mode",   "ro",    "rw", "noexec",
                                        "exec", "nosuid", "nodev", NULL};
    char *value = text;
    const char *name = strsep(&value, "=");
    int choice = option_choose(name, names, "an option of a tmpfs", error);
    if (choice < 0)
        return -1;
    if (choice == SIZE)
        return parse_size_from(value ? value : "", MIN_TMPFS_SIZE, &tmpfs->size, error);
    if (choice == MODE)
        return parse_mode(value ? value : "", &tmpfs->mode, error);
    if (value)
        return fail(error, "%s takes no value; write it alone", name);
    if (choice == RO || choice == RW)
        tmpfs->read_only = choice == RO;
    if (choice == NOEXEC || choice == EXEC)
        tmpfs->noexec = choice == NOEXEC;
    /* Every tmpfs is nosuid and nodev already. */
    return 0;
}

int apply_tmpfs(struct spec *spec, const char *text, struct error *error)
{
    struct mounts_spec *mounts = &spec->mounts;
    struct tmpfs tmpfs = {.mode = S_ISVTX | ACCESSPERMS};
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    const char *path = strsep(&rest, ":");
    for (char *option; (option = strsep(&rest, ","));)
        if (*option && apply_tmpfs_option(&tmpfs, option, error) < 0)
            return -1;
    tmpfs.target = claim_target(mounts, path, error);
    if (!tmpfs.target)
        return -1;
    mounts->tmpfs = xreallocarray(mounts->tmpfs, mounts->tmpfs_count + 1, sizeof(struct tmpfs));
    mounts->tmpfs[mounts->tmpfs_count++] = tmpfs;
    return 0;
}

void mounts_spec_free(struct mounts_spec *mounts)
{
    for (size_t i = 0; i < mounts->volume_count; i++) {
        free(mounts->volumes[i].source);
        free(mounts->volumes[i].target);
    }
    for (size_t i = 0; i < mounts->tmpfs_count; i++)
        free(mounts->tmpfs[i].target);
    for (size_t i = 0; i < mounts->device_count; i++) {
        free(mounts->devices[i].source);
        free(mounts->devices[i].target);
    }
    free(mounts->volumes);
    free(mounts->tmpfs);
    free(mounts->devices);
}
