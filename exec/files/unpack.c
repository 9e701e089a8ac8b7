/* The receiving end of a copy: a worker inside the sandbox, or `hutch cp` on the host, with the
 * caller's rights and a hostile stream.
 *
 * The stream holds no paths. Each entry is one name, made in a folder that is already open, so
 * nothing in it can point outside the target. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_REASONS 10

struct unpacker {
    const struct copy_target *target;
    int pipe;
    struct buffer input; /* read ahead */
    size_t used;         /* of the input */
    uint64_t accepted;   /* towards max_bytes */
    struct error *error;
};

struct item {
    struct file_entry entry;
    char name[NAME_MAX + 1];
    char link[PATH_MAX];
};

/* Where an item goes. */
struct slot {
    int folder;
    const char *name;
    const char *path; /* for messages */
    size_t depth;
};

static int fail_cut_off(const struct unpacker *unpacker)
{
    return fail_as(unpacker->error, "cut_off", "the copy to %s was cut off",
                   unpacker->target->path);
}

static int fail_malformed(const struct unpacker *unpacker)
{
    return fail_as(unpacker->error, "bad_stream", "the copy to %s is not a valid stream",
                   unpacker->target->path);
}

static int take(struct unpacker *unpacker, void *data, size_t size)
{
    struct buffer *input = &unpacker->input;
    while (input->size - unpacker->used < size) {
        buffer_drop_front(input, unpacker->used);
        unpacker->used = 0;
        if (buffer_read(input, unpacker->pipe, 64 * KIB) <= 0)
            return fail_cut_off(unpacker);
    }
    memcpy(data, buffer_text(input) + unpacker->used, size);
    unpacker->used += size;
    return 0;
}

static int take_text(struct unpacker *unpacker, char *text, size_t size, size_t capacity)
{
    if (size >= capacity)
        return fail_malformed(unpacker);
    if (take(unpacker, text, size) < 0)
        return -1;
    text[size] = '\0';
    return strlen(text) == size ? 0 : fail_malformed(unpacker);
}

/* Before any of the entry is written. */
static int charge(struct unpacker *unpacker, const struct file_entry *entry)
{
    struct copy_tally *tally = unpacker->target->artifact;
    uint64_t most = unpacker->target->max_bytes;
    uint64_t bytes = S_ISREG(entry->mode) ? entry->size : 0;
    if (most > 0 && COPY_ENTRY_COST + bytes > most - unpacker->accepted) {
        if (tally)
            tally->is_over_limit = true;
        return fail_as(unpacker->error, "too_large", "the copy to %s is over the limit of %s",
                       unpacker->target->path, format_size(most).text);
    }
    unpacker->accepted += COPY_ENTRY_COST + bytes;
    if (tally) {
        tally->entries++;
        tally->bytes += bytes;
    }
    return 0;
}

static int take_item(struct unpacker *unpacker, struct item *item)
{
    const struct file_entry *entry = &item->entry;
    if (take(unpacker, &item->entry, sizeof(item->entry)) < 0 ||
        take_text(unpacker, item->name, entry->name_size, sizeof(item->name)) < 0 ||
        take_text(unpacker, item->link, entry->text_size, sizeof(item->link)) < 0)
        return -1;
    if (entry->mtime_nanoseconds >= 1000000000 || entry->size > INT64_MAX)
        return fail_malformed(unpacker);
    return entry->mode ? charge(unpacker, entry) : 0;
}

static int take_content(struct unpacker *unpacker, int file, uint64_t size, const char *path)
{
    size_t ready = MIN(size, unpacker->input.size - unpacker->used);
    if (write_all(file, unpacker->input.data + unpacker->used, ready) < 0)
        return fail_path(unpacker->error, "write", path);
    unpacker->used += ready;
    int64_t moved = move_bytes(unpacker->pipe, file, size - ready, true);
    if (moved < 0)
        return fail_path(unpacker->error, "write", path);
    return (uint64_t)moved == size - ready ? 0 : fail_cut_off(unpacker);
}

static mode_t mode_of(const struct unpacker *unpacker, const struct item *item)
{
    /* The caller must be able to read and remove an artifact, and nobody else to change it. */
    if (unpacker->target->artifact)
        return (item->entry.mode & 0755) | (S_ISDIR(item->entry.mode) ? 0700 : 0600);
    return item->entry.mode & (unpacker->target->keep_setuid ? ALLPERMS : ACCESSPERMS | S_ISVTX);
}

struct times {
    struct timespec accessed_and_modified[2];
};

static struct times times_of(const struct item *item)
{
    return (struct times){
        {{.tv_nsec = UTIME_OMIT}, {item->entry.mtime_seconds, item->entry.mtime_nanoseconds}}};
}

/* What is merged into or overwritten in place may be another user's; then it stays as it is. */
static int set_mode_and_time(const struct unpacker *unpacker, int fd, const struct item *item,
                             const char *path)
{
    struct times times = times_of(item);
    if ((fchmod(fd, mode_of(unpacker, item)) < 0 ||
         futimens(fd, times.accessed_and_modified) < 0) &&
        errno != EPERM)
        return fail_path(unpacker->error, "set the mode and time of", path);
    return 0;
}

static int replace_file_with(struct unpacker *unpacker, const struct item *item,
                             const struct slot *slot)
{
    struct stat old;
    if (fstatat(slot->folder, slot->name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_path(unpacker->error, "write", slot->path);
    if (!S_ISREG(old.st_mode) && !S_ISLNK(old.st_mode))
        return fail_type(unpacker->error, "overwrite", slot->path, old.st_mode);

    /* On the host the old file is never written to: it may have other names outside the target. */
    bool keep_owner = !unpacker->target->on_host && S_ISREG(old.st_mode) &&
                      faccessat(slot->folder, slot->name, W_OK, AT_EACCESS) == 0;
    AUTO_DRAFT struct draft draft = {.fd = -1};
    if ((keep_owner ? draft_replace(&draft, slot->folder, slot->name, &old)
                    : draft_fresh(&draft, slot->folder, slot->name, 0600)) < 0)
        return fail_path(unpacker->error, "write", slot->path);
    if (take_content(unpacker, draft.fd, item->entry.size, slot->path) < 0)
        return -1;
    if (draft_commit(&draft, draft.in_place ? DRAFT_ANY_MODE : mode_of(unpacker, item)) < 0)
        return fail_path(unpacker->error, "write", slot->path);
    return set_mode_and_time(unpacker, draft.fd, item, slot->path);
}

static int unpack_file(struct unpacker *unpacker, const struct item *item, const struct slot *slot)
{
    AUTO_CLOSE int file =
        openat(slot->folder, slot->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 && errno == EEXIST)
        return replace_file_with(unpacker, item, slot);
    if (file < 0)
        return fail_path(unpacker->error, "write", slot->path);
    if (take_content(unpacker, file, item->entry.size, slot->path) < 0) {
        unlinkat(slot->folder, slot->name, 0);
        return -1;
    }
    return set_mode_and_time(unpacker, file, item, slot->path);
}

static void leave_out(const struct unpacker *unpacker, const char *path, const char *what)
{
    struct copy_tally *tally = unpacker->target->artifact;
    if (tally && ++tally->left_out <= MAX_REASONS)
        strings_take(&tally->reasons, xasprintf("%s: it is a %s", path, what));
    else if (!tally && unpacker->target->on_host)
        notice("left out %s: it is a %s", path, what);
}

/* Whether a link that lies `depth` folders deep in the copy stays in it. A ".." after a name is
 * refused, since that name may be a link itself; so no chain of accepted links can leave either. */
static bool link_stays_inside(const char *link, size_t depth)
{
    bool has_descended = false;
    if (link[0] == '/')
        return false;
    for (const char *rest = link; *rest; rest += strspn(rest, "/")) {
        AUTO_FREE char *name = xstrndup(rest, strcspn(rest, "/"));
        rest += strlen(name);
        if (strcmp(name, "..") == 0 && (has_descended || --depth == 0))
            return false;
        has_descended |= !is_dot_or_dots(name);
    }
    return true;
}

static int unpack_link(struct unpacker *unpacker, const struct item *item, const struct slot *slot)
{
    if (unpacker->target->artifact && slot->depth == 0)
        return fail_as(unpacker->error, "bad_link",
                       "it is a symbolic link; name what it points to instead");
    if (unpacker->target->artifact && !link_stays_inside(item->link, slot->depth)) {
        leave_out(unpacker, slot->path, "link that can lead out of the copy");
        return 0;
    }
    char temporary[32];
    temporary_name(temporary);
    struct times times = times_of(item);
    if (symlinkat(item->link, slot->folder, temporary) == 0 &&
        utimensat(slot->folder, temporary, times.accessed_and_modified, AT_SYMLINK_NOFOLLOW) == 0 &&
        renameat(slot->folder, temporary, slot->folder, slot->name) == 0)
        return 0;
    error_set_path(unpacker->error, "make the link", slot->path);
    unlinkat(slot->folder, temporary, 0);
    return -1;
}

static int unpack_item(struct unpacker *unpacker, const struct item *item, const struct slot *slot);

static int unpack_children(struct unpacker *unpacker, int folder, const char *path, size_t depth)
{
    if (depth > COPY_MAX_DEPTH)
        return fail_as(unpacker->error, "too_large", "the copy to %s nests over %d deep",
                       unpacker->target->path, COPY_MAX_DEPTH);
    AUTO_FREE struct item *item = xcalloc(1, sizeof(*item));
    while (take_item(unpacker, item) == 0) {
        if (item->entry.mode == 0)
            return 0;
        if (!*item->name || strchr(item->name, '/') || is_dot_or_dots(item->name))
            return fail_malformed(unpacker);
        AUTO_FREE char *child = join_path(path, item->name);
        if (unpack_item(unpacker, item, &(struct slot){folder, item->name, child, depth}) < 0)
            return -1;
    }
    return -1;
}

static int fail_link_in_the_way(const struct unpacker *unpacker, const char *path)
{
    return fail_as(unpacker->error, "bad_link",
                   "will not copy through the symbolic link %s; remove it, or name its target",
                   path);
}

static int unpack_folder(struct unpacker *unpacker, const struct item *item,
                         const struct slot *slot)
{
    bool made = mkdirat(slot->folder, slot->name, 0700) == 0;
    if (!made && errno != EEXIST)
        return fail_path(unpacker->error, "make the folder", slot->path);
    /* Inside, a link to a folder is as good as one: /bin and /lib are links. */
    bool on_host = unpacker->target->on_host;
    AUTO_CLOSE int folder = open_resolved(slot->folder, slot->name, O_RDONLY | O_DIRECTORY, 0,
                                          on_host ? RESOLVE_NO_SYMLINKS : RESOLVE_NO_MAGICLINKS);
    if (folder < 0 && errno == ELOOP && on_host)
        return fail_link_in_the_way(unpacker, slot->path);
    struct stat old;
    if (folder < 0 || fstat(folder, &old) < 0)
        return fail_path(unpacker->error, "copy a folder to", slot->path);
    /* An earlier copy may have left it read-only. */
    if (!(old.st_mode & S_IWUSR))
        fchmod(folder, old.st_mode | S_IWUSR);
    if (unpack_children(unpacker, folder, slot->path, slot->depth + 1) < 0)
        return -1;
    return set_mode_and_time(unpacker, folder, item, slot->path);
}

static int unpack_item(struct unpacker *unpacker, const struct item *item, const struct slot *slot)
{
    if (S_ISREG(item->entry.mode))
        return unpack_file(unpacker, item, slot);
    if (S_ISLNK(item->entry.mode))
        return unpack_link(unpacker, item, slot);
    if (S_ISDIR(item->entry.mode))
        return unpack_folder(unpacker, item, slot);
    if (slot->depth == 0)
        return fail_malformed(unpacker);
    leave_out(unpacker, slot->path, file_type_name(item->entry.mode));
    return 0;
}

static int unpack_into_folder(struct unpacker *unpacker, const struct item *item, int folder)
{
    const struct copy_target *target = unpacker->target;
    if (strcmp(target->name, ".") != 0) {
        AUTO_FREE char *path = join_path(target->path, target->name);
        return unpack_item(unpacker, item, &(struct slot){folder, target->name, path, 0});
    }
    if (!S_ISDIR(item->entry.mode))
        return fail_type(unpacker->error, "overwrite", target->path, S_IFDIR);
    return unpack_children(unpacker, folder, target->path, 1);
}

static int unpack_as_target(struct unpacker *unpacker, const struct item *item)
{
    const struct copy_target *target = unpacker->target;
    if (ends_with_slash(target->path) && !S_ISDIR(item->entry.mode))
        return fail_as(unpacker->error, "not_directory",
                       "cannot copy a file to %s: there is no such folder", target->path);
    bool follow = !target->on_host && S_ISREG(item->entry.mode);
    AUTO_PLACE struct place place = {.folder = -1};
    if ((follow ? place_follow(target->path, &place) : place_find(AT_FDCWD, target->path, &place)))
        return fail_path(unpacker->error, "copy to", target->path);

    struct stat old;
    if (target->on_host && !S_ISLNK(item->entry.mode) &&
        fstatat(place.folder, place.name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(old.st_mode))
        return fail_link_in_the_way(unpacker, target->path);
    return unpack_item(unpacker, item, &(struct slot){place.folder, place.name, target->path, 0});
}

static int unpack_top(struct unpacker *unpacker)
{
    const struct copy_target *target = unpacker->target;
    char magic[sizeof(COPY_MAGIC) - 1];
    struct item item;
    if (take(unpacker, magic, sizeof(magic)) < 0)
        return -1;
    if (memcmp(magic, COPY_MAGIC, sizeof(magic)) != 0)
        return fail_malformed(unpacker);
    if (take_item(unpacker, &item) < 0)
        return -1;

    /* On the host, a link at the target itself may be what an earlier copy planted. */
    int flags = O_PATH | O_DIRECTORY | (target->on_host ? O_NOFOLLOW : 0);
    AUTO_CLOSE int folder = open_path(AT_FDCWD, target->path, flags);
    return folder >= 0 ? unpack_into_folder(unpacker, &item, folder)
                       : unpack_as_target(unpacker, &item);
}

int copy_unpack(const struct copy_target *target, int pipe, struct error *error)
{
    if (!*target->name || strchr(target->name, '/') || strcmp(target->name, "..") == 0)
        return fail_as(error, "invalid_params", "\"%s\" is not one file's name", target->name);
    struct unpacker unpacker = {
        .target = target, .pipe = pipe, .accepted = target->bytes_spent, .error = error};
    int result = unpack_top(&unpacker);
    buffer_free(&unpacker.input);
    return result;
}
