/* Finds the cache of tools, which --tools shows inside. Runs in the supervisor, with the caller's
 * rights. The Python package fills the cache: see docs/tools.md. */
#include "rootfs/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The cache's locks lie beside this folder, since whoever can read a file can lock it. */
#define SHOWN "parts"

char *tools_find(const struct store *store, struct error *error)
{
    const char *chosen = getenv("HUTCH_TOOLS");
    if (chosen && *chosen && *chosen != '/') {
        error_set(error, "failed", 0, "HUTCH_TOOLS is '%s'; give an absolute path", chosen);
        return NULL;
    }
    AUTO_FREE char *path = chosen && *chosen ? xasprintf("%s/" SHOWN, chosen)
                                             : xasprintf("%s/tools/" SHOWN, store->path);
    char *real = realpath(path, NULL);
    /* Every user inside must be able to read it, whatever the caller's umask. */
    if (!real && errno == ENOENT && make_directories(AT_FDCWD, path, 0755) == 0 &&
        chmod(path, 0755) == 0)
        real = realpath(path, NULL);
    if (!real) {
        error_set_errno(error, "cannot use %s for tools", path);
        error_append(error, "; set HUTCH_TOOLS to another folder");
    }
    return real;
}

int tools_check(const char *cache, const struct store *store, const struct mounts_spec *spec,
                struct error *error)
{
    if (path_within(store->path, cache))
        return fail(error,
                    "the cache of tools, %s, holds the store; give HUTCH_TOOLS a folder of "
                    "its own",
                    cache);
    /* The store is hidden in any volume. */
    for (size_t i = 0; !path_within(cache, store->path) && i < spec->volume_count; i++)
        if (spec->volumes[i].mode == VOLUME_RW && path_within(cache, spec->volumes[i].source))
            return fail(error,
                        "the writable volume %s holds the tools that other sandboxes run; add :ro, "
                        "or move HUTCH_TOOLS",
                        spec->volumes[i].source);
    return 0;
}
