/* The workers for file.list and file.stat: inside the sandbox, with a command's rights. */
#include "exec/files/private.h"

#include <fcntl.h>

#define LISTING_MOST_BYTES (8 * MIB)

struct listing {
    uint64_t depth, limit;
    struct buffer output;
    struct file_summary summary;
};

static int list_entry(void *owner, const struct visit *visit, struct error *error)
{
    (void)error;
    struct listing *listing = owner;
    if (listing->summary.count == listing->limit || listing->output.size > LISTING_MOST_BYTES) {
        listing->summary.truncated = true;
        return WALK_STOP;
    }
    /* A link that cannot be read, as in /proc, is listed with no target. */
    append_file_entry(&listing->output, visit->folder, visit->name, &visit->status, visit->path);
    listing->summary.count++;
    return S_ISDIR(visit->status.st_mode) && visit->depth < listing->depth ? WALK_ENTER : WALK_NEXT;
}

int work_list(const struct strings *options, struct error *error)
{
    const char *path = option_text(options, "path", ".");
    AUTO_CLOSE int folder = open_path(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    if (folder < 0)
        return fail_path(error, "list", path);

    struct listing listing = {.depth = option_number(options, "depth", 1),
                              .limit = option_number(options, "limit", FILE_LIST_DEFAULT)};
    struct walk walk = {
        .visit = list_entry, .owner = &listing, .top = path, .skipped = &listing.summary.skipped};
    int result = walk_tree(&walk, folder, error);
    if (result == 0)
        result = print_result(&listing.output, &listing.summary, error);
    buffer_free(&listing.output);
    return result;
}

int work_stat(const struct strings *options, struct error *error)
{
    const char *path = option_text(options, "path", "");
    int flags = O_PATH | (option_set(options, "follow") ? 0 : O_NOFOLLOW);
    AUTO_CLOSE int fd = open_path(AT_FDCWD, path, flags);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_path(error, "look at", path);
    AUTO_BUFFER struct buffer output = {0};
    append_file_entry(&output, fd, "", &status, "");
    return print_result(&output, &(struct file_summary){0}, error);
}
