/* Writes the AppArmor profile that lets one copy of hutch make user namespaces where Ubuntu's rule
 * restricts them. Runs as the caller of `hutch doctor` or `hutch setup`. */
#include "sandbox/host.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

/* Each copy has a profile of its own, named by the FNV-1a hash of its path. */
static char *profile_name(const char *prefix)
{
    uint32_t hash = 2166136261U;
    for (const char *c = prefix; *c; c++)
        hash = (hash ^ (unsigned char)*c) * 16777619U;
    return xasprintf(HOST_PROFILE_PREFIX "-%08" PRIx32, hash);
}

char *host_profile_path(const char *prefix)
{
    AUTO_FREE char *name = profile_name(prefix);
    return xasprintf("/etc/apparmor.d/%s", name);
}

/* The parser would read much punctuation as a pattern, a variable or the end of the name. */
static void append_literal(struct buffer *out, const char *path)
{
    for (const unsigned char *c = (const unsigned char *)path; *c; c++) {
        if (isalnum(*c) || strchr("/._- ", *c))
            buffer_append(out, c, 1);
        else
            buffer_printf(out, "\\x%02x", *c);
    }
}

char *host_profile_text(const char *prefix)
{
    AUTO_FREE char *name = profile_name(prefix);
    AUTO_BUFFER struct buffer literal = {0};
    append_literal(&literal, prefix);
    /* hutch-init is run from a mount that has no path, and so inherits the profile. */
    return xasprintf("# Lets hutch, and what it starts, make user namespaces. Confines nothing.\n"
                     "abi <abi/4.0>,\n"
                     "profile %s \"%s{bin/hutch,libexec/hutch/*}\" flags=(unconfined) {\n"
                     "  userns,\n"
                     "}\n",
                     name, buffer_text(&literal));
}

/* The topmost part of the path that someone other than root can change; or NULL. A sticky
 * folder counts too, since a profile outlives the clearing of /tmp. */
static char *find_writable_part(const char *prefix, const char *relative)
{
    AUTO_FREE char *path = xasprintf("%s%s/", prefix, relative);
    for (const char *end = path; (end = strchr(end + 1, '/'));) {
        AUTO_FREE char *part = xstrndup(path, (size_t)(end - path));
        struct stat status;
        if (stat(part, &status) < 0)
            return NULL;
        bool is_shared =
            (status.st_mode & S_IWOTH) || ((status.st_mode & S_IWGRP) && status.st_gid);
        if (status.st_uid != 0 || is_shared)
            return xstrdup(part);
    }
    return NULL;
}

char *host_profile_warning(const char *prefix)
{
    static const char grant[] =
        "Every user who can run this copy of hutch can then make user namespaces, and with them\n"
        "reach the parts of the kernel that Ubuntu's rule shields. It grants no other right.\n";
    AUTO_FREE char *part = find_writable_part(prefix, "bin/hutch");
    if (!part)
        part = find_writable_part(prefix, "libexec/hutch");
    if (!part)
        return xstrdup(grant);
    return xasprintf(
        "%s%s can be changed without root. Whoever can write there can put any\n"
        "program in hutch's place, even after hutch is gone, and it gets the same right.\n"
        "To avoid that, install hutch where only root can write, and set up that copy.\n",
        grant, part);
}
