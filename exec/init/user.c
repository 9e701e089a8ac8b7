/* Finds a user in the sandbox's /etc/passwd and /etc/group. Runs in a child of init that still has
 * its capabilities, so it reads the files itself: NSS would load the image's code. */
#include "exec/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define MAX_DATABASE_SIZE (16 * MIB)

static void close_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

/* Leaves `*file` NULL if it is missing, closed to us, or not a plain file of a sane size. Any other
 * failure is an error, or a user's group would become root's. */
static int open_database(const char *path, FILE **file)
{
    AUTO_CLOSE int fd =
        open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_MAGICLINKS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == ELOOP ||
                       errno == ENXIO
                   ? 0
                   : -1;
    if (!S_ISREG(status.st_mode) || (size_t)status.st_size > MAX_DATABASE_SIZE)
        return 0;
    return (*file = fdopen(take_fd(&fd), "r")) ? 0 : -1;
}

static int read_user(const char *name, struct user *user, struct error *error)
{
    uint64_t number = 0;
    bool is_number = parse_unsigned(name, &number);
    __attribute__((cleanup(close_stream))) FILE *file = NULL;
    int opened = open_database("/etc/passwd", &file);
    for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
        if (is_number ? entry->pw_uid == number : strcmp(entry->pw_name, name) == 0) {
            *user = (struct user){.uid = entry->pw_uid,
                                  .gid = entry->pw_gid,
                                  .name = xstrdup(entry->pw_name),
                                  .home = xstrdup(entry->pw_dir ? entry->pw_dir : "/")};
            return 0;
        }
    }
    if (opened < 0 || (file && ferror(file)))
        return fail_errno(error, "cannot read the sandbox's /etc/passwd");
    if (!is_number && strcmp(name, "root") != 0)
        return fail_as(error, "unknown_user",
                       "the sandbox's /etc/passwd has no user '%s'; add it, or give a number",
                       name);
    *user = (struct user){.uid = (uid_t)MIN(number, UINT32_MAX), .home = xstrdup("/")};
    return 0;
}

static bool is_member(const struct group *group, const char *name)
{
    for (char **member = group->gr_mem; name && member && *member; member++)
        if (strcmp(*member, name) == 0)
            return true;
    return false;
}

/* As in Docker, a group that is named replaces all of the user's own. */
static int read_groups(const char *named, uint32_t id_count, struct user *user, struct error *error)
{
    uint64_t number;
    if (named && parse_unsigned(named, &number)) {
        user->gid = (gid_t)MIN(number, UINT32_MAX);
        return 0;
    }
    __attribute__((cleanup(close_stream))) FILE *file = NULL;
    int opened = open_database("/etc/group", &file);
    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (named && strcmp(entry->gr_name, named) == 0) {
            user->gid = entry->gr_gid;
            return 0;
        }
        if (!named && is_member(entry, user->name) && entry->gr_gid < id_count &&
            user->group_count < MAX_GROUPS - 1)
            user->groups[user->group_count++] = entry->gr_gid;
    }
    if (opened < 0 || (file && ferror(file)))
        return fail_errno(error, "cannot read the sandbox's /etc/group");
    if (named)
        return fail_as(error, "unknown_user",
                       "the sandbox's /etc/group has no group '%s'; add it, or give a number",
                       named);
    return 0;
}

int find_user(const char *text, uint32_t id_count, struct user *user, struct error *error)
{
    if (!*text) {
        *user = (struct user){.name = xstrdup("root"), .home = xstrdup("/root"), .group_count = 1};
        return 0;
    }
    const char *colon = strchr(text, ':');
    AUTO_FREE char *name = xstrndup(text, strcspn(text, ":"));
    if (read_user(name, user, error) < 0 ||
        read_groups(colon ? colon + 1 : NULL, id_count, user, error) < 0)
        return -1;
    if (user->uid >= id_count || user->gid >= id_count)
        return fail_as(error, "unknown_user", "cannot run as '%s': ids in a sandbox end at %u",
                       text, id_count - 1);
    user->groups[user->group_count++] = user->gid;
    return 0;
}
