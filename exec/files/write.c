/* The worker for file.write: inside the sandbox, with a command's rights. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static int make_folder(const char *path)
{
    AUTO_PLACE struct place place = {.folder = -1};
    return place_find(AT_FDCWD, path, &place) < 0 ? -1 : mkdirat(place.folder, place.name, 0777);
}

/* Lists the folders that it makes, so that a failed write can take them back. */
static int make_parents(const char *path, struct strings *made, struct error *error)
{
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *parent = xstrndup(path, (size_t)(slash - path));
        struct stat status;
        if (stat_path(parent, false, &status) == 0)
            continue;
        if (make_folder(parent) == 0)
            strings_add(made, parent);
        else if (errno != EEXIST)
            return fail_path(error, "make the folder", parent);
    }
    return 0;
}

static void remove_parents(const struct strings *made)
{
    for (size_t i = made->count; i > 0; i--) {
        AUTO_PLACE struct place place = {.folder = -1};
        if (place_find(AT_FDCWD, made->items[i - 1], &place) == 0)
            unlinkat(place.folder, place.name, AT_REMOVEDIR);
    }
}

/* A pipe ends the same way whether its writer finished or died; only the count tells. */
static int receive_content(int fd, const struct strings *options, const char *path,
                           struct error *error)
{
    uint64_t length = option_number(options, "length", 0);
    int64_t got = move_bytes(STDIN_FILENO, fd, length, option_set(options, "piped"));
    if (got < 0)
        return fail_path(error, "write", path);
    if ((uint64_t)got < length)
        return fail_as(error, "cut_off",
                       "%s is unchanged: the content ended after %" PRId64 " of %" PRIu64 " bytes",
                       path, got, length);
    char extra;
    if (read_full(STDIN_FILENO, &extra, 1) != 0)
        return fail_as(error, "invalid_params",
                       "%s is unchanged: the content is longer than \"length\" says", path);
    return 0;
}

static int open_draft(struct draft *draft, const struct place *place, const struct stat *old,
                      const struct strings *options)
{
    off_t offset = (off_t)option_number(options, "offset", 0);
    if (old && env_get(options, "offset"))
        return draft_part(draft, place->folder, place->name, offset);
    if (old)
        return draft_replace(draft, place->folder, place->name, old);
    if (draft_fresh(draft, place->folder, place->name, env_get(options, "mode") ? 0600 : 0666) < 0)
        return -1;
    return lseek(draft->fd, offset, SEEK_SET) < 0 ? -1 : 0;
}

static int write_file(const char *path, const struct strings *options, struct error *error)
{
    AUTO_PLACE struct place place = {.folder = -1};
    if (place_follow(path, &place) < 0)
        return fail_path(error, "write", path);
    struct stat old;
    bool exists = fstatat(place.folder, place.name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return fail_type(error, "write", path, old.st_mode);

    AUTO_DRAFT struct draft draft = {.fd = -1};
    if (open_draft(&draft, &place, exists ? &old : NULL, options) < 0)
        return fail_path(error, "write", path);
    if (receive_content(draft.fd, options, path, error) < 0)
        return -1;
    mode_t mode =
        exists ? draft_kept_mode(&draft, &old, allowed_mode_bits(options)) : DRAFT_ANY_MODE;
    struct stat written;
    if (draft_commit(&draft, (mode_t)option_number(options, "mode", mode)) < 0 ||
        fstat(draft.fd, &written) < 0)
        return fail_path(error, "write", path);
    return print_result(NULL, &(struct file_summary){.size = (uint64_t)written.st_size}, error);
}

int work_write(const struct strings *options, struct error *error)
{
    const char *path = option_text(options, "path", "");
    if (ends_with_slash(path))
        return fail_as(error, "is_directory", "cannot write %s: a file's path cannot end with /",
                       path);
    if (option_number(options, "mode", 0) & ~allowed_mode_bits(options))
        return fail_as(error, "permission_denied",
                       "cannot write %s: the sandbox's policy forbids setuid and setgid files",
                       path);
    AUTO_STRINGS struct strings made = {0};
    if (make_parents(path, &made, error) == 0 && write_file(path, options, error) == 0)
        return 0;
    remove_parents(&made);
    return -1;
}
