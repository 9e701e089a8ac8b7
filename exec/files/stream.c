/* Bulk bytes and entries on their way into or out of a file worker. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

_Static_assert(sizeof(struct file_entry) == 40 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "the copy stream's format is fixed");

static ssize_t move_by_hand(int from, int to, size_t most)
{
    char chunk[64 * KIB];
    ssize_t got = TEMP_FAILURE_RETRY(read(from, chunk, MIN(most, sizeof(chunk))));
    return got > 0 && write_all(to, chunk, (size_t)got) < 0 ? -1 : got;
}

int64_t move_bytes(int from, int to, uint64_t most, bool may_splice)
{
    uint64_t moved = 0;
    while (moved < most) {
        size_t step = MIN(most - moved, 16 * MIB);
        ssize_t got = may_splice ? TEMP_FAILURE_RETRY(splice(from, NULL, to, NULL, step, 0)) : -1;
        /* Some files of /proc cannot be spliced. */
        if (got < 0 && (!may_splice || errno == EINVAL))
            got = move_by_hand(from, to, step);
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        moved += (uint64_t)got;
    }
    return (int64_t)moved;
}

int copy_pipe(int ends[2], struct error *error)
{
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    fcntl(ends[0], F_SETPIPE_SZ, (int)MIB);
    return 0;
}

void append_entry(struct buffer *out, const struct stat *status, const char *name, const char *text,
                  size_t text_size)
{
    struct file_entry entry = {
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .mtime_nanoseconds = (uint32_t)status->st_mtim.tv_nsec,
        .mtime_seconds = status->st_mtim.tv_sec,
        .size = (uint64_t)status->st_size,
        .name_size = (uint32_t)strlen(name),
        .text_size = (uint32_t)text_size,
    };
    buffer_append(out, &entry, sizeof(entry));
    buffer_append_text(out, name);
    buffer_append(out, text, text_size);
}

int append_file_entry(struct buffer *out, int folder, const char *name, const struct stat *status,
                      const char *shown_name)
{
    char target[PATH_MAX] = "";
    ssize_t size = S_ISLNK(status->st_mode) ? readlinkat(folder, name, target, sizeof(target)) : 0;
    append_entry(out, status, shown_name, target, size < 0 ? 0 : (size_t)size);
    return size < 0 ? -1 : 0;
}
