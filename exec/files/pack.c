/* The sending end of a copy: a worker inside the sandbox, or `hutch cp` on the host. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

/* Smaller files share a write with their neighbours; larger ones are spliced. */
#define BATCH_SIZE (64 * KIB)

struct packer {
    const struct copy_source *source;
    int pipe;
    struct buffer batch;
};

char *copy_name_of(const char *source)
{
    size_t end = strlen(source);
    while (end > 0 && source[end - 1] == '/')
        end--;
    const char *slash = memrchr(source, '/', end);
    const char *start = slash ? slash + 1 : source;
    AUTO_FREE char *name = xstrndup(start, end - (size_t)(start - source));
    return xstrdup(!*name || is_dot_or_dots(name) ? "." : name);
}

static int flush(struct packer *packer)
{
    int result = write_all(packer->pipe, packer->batch.data, packer->batch.size);
    buffer_truncate(&packer->batch, 0);
    return result;
}

static int pack_content(struct packer *packer, int file, struct stat *status, const char *name)
{
    if (status->st_size < (off_t)BATCH_SIZE) {
        /* What is read counts: the files of /proc and /sys misstate their size. */
        AUTO_BUFFER struct buffer content = {.limit = 16 * MIB};
        if (buffer_read_all(&content, file) < 0)
            return -1;
        status->st_size = (off_t)content.size;
        append_entry(&packer->batch, status, name, NULL, 0);
        buffer_append(&packer->batch, content.data, content.size);
        return 0;
    }
    append_entry(&packer->batch, status, name, NULL, 0);
    int64_t sent = flush(packer) < 0 ? -1 : move_bytes(file, packer->pipe, status->st_size, true);
    if (sent >= 0 && sent < status->st_size)
        errno = ESTALE;
    return sent == status->st_size ? 0 : -1;
}

static int pack_file(struct packer *packer, const struct visit *visit)
{
    struct stat status;
    AUTO_CLOSE int file = open_regular(visit->folder, visit->name, RESOLVE_NO_SYMLINKS, &status);
    if (file < 0)
        return errno == ENOENT ? 0 : -1;
    return pack_content(packer, file, &status, visit->name);
}

static int pack_entry(void *owner, const struct visit *visit, struct error *error)
{
    struct packer *packer = owner;
    const char *top = packer->source->path;
    mode_t mode = visit->status.st_mode;
    if (S_ISDIR(mode) && visit->depth >= COPY_MAX_DEPTH)
        return fail_as(error, "too_large", "cannot copy %s: its folders nest over %d deep", top,
                       COPY_MAX_DEPTH);
    if (packer->source->on_host && !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) {
        AUTO_FREE char *path = join_path(top, visit->path);
        notice("left out %s: it is a %s", path, file_type_name(mode));
        return WALK_NEXT;
    }
    int result = S_ISREG(mode) ? pack_file(packer, visit)
                               : append_file_entry(&packer->batch, visit->folder, visit->name,
                                                   &visit->status, visit->name);
    if (result < 0 || (packer->batch.size >= BATCH_SIZE && flush(packer) < 0))
        return fail_visit(error, "copy", top, visit);
    return S_ISDIR(mode) ? WALK_ENTER : WALK_NEXT;
}

static int end_folder(void *owner, const struct visit *visit, struct error *error)
{
    (void)visit;
    (void)error;
    struct packer *packer = owner;
    append_entry(&packer->batch, &(struct stat){0}, "", NULL, 0);
    return WALK_NEXT;
}

/* The first entry has no name: the receiver chooses that. */
static int pack_top(struct packer *packer, struct error *error)
{
    const char *path = packer->source->path;
    AUTO_CLOSE int top =
        open_path(AT_FDCWD, path, O_PATH | (packer->source->follow ? 0 : O_NOFOLLOW));
    struct stat status;
    if (top < 0 || fstat(top, &status) < 0)
        return fail_path(error, "copy", path);
    if (!S_ISDIR(status.st_mode) && !S_ISLNK(status.st_mode)) {
        AUTO_CLOSE int file = open_for_reading("copy", path, &status, error);
        if (file < 0)
            return -1;
        return pack_content(packer, file, &status, "") < 0 ? fail_path(error, "copy", path) : 0;
    }
    if (append_file_entry(&packer->batch, top, "", &status, "") < 0)
        return fail_path(error, "copy", path);
    if (S_ISLNK(status.st_mode))
        return 0;
    struct walk walk = {.visit = pack_entry, .leave = end_folder, .owner = packer, .top = path};
    return walk_tree(&walk, top, error) < 0 ? -1 : end_folder(packer, NULL, error);
}

int copy_pack(const struct copy_source *source, int pipe, struct error *error)
{
    struct packer packer = {.source = source, .pipe = pipe};
    buffer_append_text(&packer.batch, COPY_MAGIC);
    int result = pack_top(&packer, error);
    if (result == 0 && flush(&packer) < 0)
        result = fail_path(error, "copy", source->path);
    buffer_free(&packer.batch);
    return result;
}
