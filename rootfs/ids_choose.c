/* Chooses the id map of a new store. Runs once per store, as the caller. */
#include "rootfs/store.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Above what useradd and systemd hand out, and below 2^31, where programs begin to break. */
#define HIGH_IDS_FIRST 0x78000000U
#define HIGH_IDS_END 0x7f000000U
/* The kernel's fixed inode number for the initial user namespace. */
#define INITIAL_USER_NAMESPACE 0xeffffffdU

struct subid_line {
    char owner[256];
    uint64_t first, count;
};

/* Parses the next well-formed OWNER:FIRST:COUNT and moves `text` past it. */
static bool next_subid_line(const char **text, struct subid_line *line)
{
    while (**text) {
        size_t length = strcspn(*text, "\r\n");
        bool fits = length < sizeof(line->owner);
        memcpy(line->owner, *text, fits ? length : 0);
        line->owner[fits ? length : 0] = '\0';
        *text += length + strspn(*text + length, "\r\n");

        char *rest = line->owner;
        strsep(&rest, ":");
        const char *first = strsep(&rest, ":");
        if (rest && line->owner[0] != '#' && parse_unsigned(first, &line->first) &&
            parse_unsigned(rest, &line->count) && line->first < UINT32_MAX &&
            line->count <= UINT32_MAX - line->first)
            return true;
    }
    return false;
}

bool subids_find(const char *text, const char *name, uid_t uid, uint32_t count, uint32_t *first)
{
    for (struct subid_line line; next_subid_line(&text, &line);) {
        uint64_t number = 0;
        bool owned = (name && strcmp(line.owner, name) == 0) ||
                     (parse_unsigned(line.owner, &number) && number == uid);
        /* A range that holds the host's root or the user would map that id twice. */
        bool apart = line.first > uid || (line.first > 0 && line.first + count <= uid);
        if (owned && apart && line.count >= count) {
            *first = (uint32_t)line.first;
            return true;
        }
    }
    return false;
}

bool subids_overlap(const char *text, uint32_t first)
{
    for (struct subid_line line; next_subid_line(&text, &line);)
        if (line.first < (uint64_t)first + ID_COUNT && first < line.first + line.count)
            return true;
    return false;
}

static bool find_own_range(const char *file, uint32_t count, uint32_t *first)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct passwd *user = getpwuid(geteuid());
    return user && read_file(AT_FDCWD, file, &text) == 0 &&
           subids_find(buffer_text(&text), user->pw_name, user->pw_uid, count, first);
}

static bool find_range_for_root(const char *file, uint32_t *first)
{
    if (find_own_range(file, ID_COUNT, first) && *first >= ID_COUNT)
        return true;
    AUTO_BUFFER struct buffer text = {0};
    read_file(AT_FDCWD, file, &text); /* with no file, nothing is taken */
    for (*first = HIGH_IDS_FIRST; *first < HIGH_IDS_END; *first += ID_COUNT)
        if (!subids_overlap(buffer_text(&text), *first))
            return true;
    return false;
}

/* What the kernel asks of whoever idmaps a mount of one of the host's filesystems. */
static bool is_host_administrator(void)
{
    struct stat user_namespace;
    return stat("/proc/self/ns/user", &user_namespace) == 0 &&
           user_namespace.st_ino == INITIAL_USER_NAMESPACE && has_capability(CAP_SYS_ADMIN);
}

static int do_nothing(void *argument, struct error *error)
{
    (void)argument;
    (void)error;
    return 0;
}

static struct id_map single_map(void)
{
    return (struct id_map){.mode = IDS_SINGLE, .root_uid = geteuid(), .root_gid = getegid()};
}

/* A container or no_new_privs can forbid a map that the files allow, so it is tried. Where no user
 * namespace can be made at all, the trial says nothing against the map. */
static bool only_one_id_works(const struct id_map *map, struct error *why)
{
    struct id_map single = single_map();
    struct error ignored;
    return id_map_run(map, do_nothing, NULL, why) < 0 &&
           id_map_run(&single, do_nothing, NULL, &ignored) == 0;
}

static int choose_for_root(struct id_map *map, struct error *error)
{
    if (!is_host_administrator()) {
        *map = (struct id_map){.mode = IDS_SAME_ROOT, .other_uids = 1, .other_gids = 1};
        if (!has_capability(CAP_SETUID) || !has_capability(CAP_SETGID) ||
            only_one_id_works(map, error))
            *map = single_map();
        return 0;
    }
    uint32_t uids = 0;
    uint32_t gids = 0;
    if (!find_range_for_root("/etc/subuid", &uids) || !find_range_for_root("/etc/subgid", &gids))
        return fail(error,
                    "no range of ids is free for root's sandboxes; give root %d ids in "
                    "/etc/subuid and /etc/subgid",
                    ID_COUNT);
    *map = (struct id_map){IDS_SHIFTED, uids, gids, uids + 1, gids + 1};
    return 0;
}

int id_map_choose_range(struct id_map *map, struct error *error)
{
    *map = single_map();
    map->mode = IDS_RANGE;
    if (!find_own_range("/etc/subuid", ID_COUNT - 1, &map->other_uids) ||
        !find_own_range("/etc/subgid", ID_COUNT - 1, &map->other_gids))
        return fail_as(error, "not_found",
                       "you have no range of %d ids in /etc/subuid and /etc/subgid", ID_COUNT - 1);
    AUTO_FREE char *users = find_system_program("newuidmap");
    AUTO_FREE char *groups = find_system_program("newgidmap");
    if (!users || !groups)
        return fail(error, "newuidmap or newgidmap is missing; install the package uidmap");
    /* A container that forbids namespaces today would forbid those two their work tomorrow. */
    bool is_restricted =
        prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L) > 0 || prctl(PR_GET_SECCOMP) > 0;
    if (is_restricted ? id_map_run(map, do_nothing, NULL, error) == 0
                      : !only_one_id_works(map, error))
        return 0;
    return fail(error, "newuidmap or newgidmap cannot map your range here, as happens in a "
                       "container or under no_new_privs");
}

int id_map_choose(struct id_map *map, struct error *error)
{
    const char *forced = getenv("HUTCH_IDS");
    bool force_single = forced && strcasecmp(forced, "single") == 0;
    bool force_range = forced && strcasecmp(forced, "range") == 0;
    if (forced && *forced && !force_single && !force_range)
        return fail(error, "HUTCH_IDS is '%s'; set it to single or range, or unset it", forced);
    if (geteuid() == 0)
        return choose_for_root(map, error);
    if (!force_single && id_map_choose_range(map, error) == 0)
        return 0;
    if (force_range) {
        error_prepend(error, "HUTCH_IDS is range, but ");
        return -1;
    }
    *map = single_map();
    return 0;
}
