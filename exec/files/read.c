/* The worker for file.read: inside the sandbox, with a command's rights. */
#include "exec/files/private.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

int work_read(const struct strings *options, struct error *error)
{
    const char *path = option_text(options, "path", "");
    uint64_t offset = option_number(options, "offset", 0);
    uint64_t length = option_number(options, "length", UINT64_MAX);
    bool piped = option_set(options, "piped");

    struct stat status;
    AUTO_CLOSE int file = open_for_reading("read", path, &status, error);
    if (file < 0)
        return -1;
    if (offset > 0 && lseek(file, (off_t)offset, SEEK_SET) < 0)
        return fail_as(error, "invalid_params", "cannot read %s: the offset is too large", path);
    int64_t sent =
        move_bytes(file, STDOUT_FILENO, piped ? length : MIN(length, FILE_READ_MOST), piped);
    if (sent < 0)
        return fail_path(error, "read", path);
    if (piped)
        return 0;

    /* The files of /proc and /sys misstate their size, so only a read tells where they end. */
    char next;
    struct file_summary summary = {.size = (uint64_t)status.st_size,
                                   .truncated = read_full(file, &next, 1) > 0};
    uint64_t end = offset + (uint64_t)sent;
    if (sent > 0)
        summary.size = summary.truncated ? MAX(summary.size, end + 1) : end;
    return print_result(NULL, &summary, error);
}
