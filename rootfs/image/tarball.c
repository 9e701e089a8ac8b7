/* Reads a tarball that may be hostile, cut short or damaged. Runs in the child that fills a layer.
 *
 * The bytes pass three readers: zlib, which checks gzip's CRC as libarchive does not; libarchive
 * for the other compressions; and libarchive again for tar. Keeping the last two apart lets the
 * decompressed bytes be counted, and be read on to the checksum that follows tar's end. */
#include "rootfs/image/image.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>
#include <zlib.h>

#define NOT_A_TARBALL "it is not a tarball (plain, gzip, bzip2, xz or zstd)"
#define DAMAGED "it is damaged or cut short (%s); fetch or make it again"

/* libarchive keeps all of an entry's header in memory, with its attributes and map of holes. */
#define MAX_HEADER_BYTES (8 * MIB)

struct tarball {
    gzFile gzip;
    struct archive *stream, *tar;
    uint64_t bytes, max_bytes;
    uint64_t header_limit; /* on `bytes`, while a header is being read; else 0 */
    bool at_end;
    bool failed; /* then `cause` is the first fault, of which the later ones are only echoes */
    struct error cause;
    char block[128 * KIB];
};

static int note_damage(struct tarball *tarball, const char *problem)
{
    if (!tarball->failed)
        error_set(&tarball->cause, "failed", 0, DAMAGED, problem ? problem : "unreadable data");
    tarball->failed = true;
    return -1;
}

static int fail_reading(struct tarball *tarball, const char *problem, struct error *error)
{
    note_damage(tarball, problem);
    *error = tarball->cause;
    return -1;
}

static la_ssize_t read_input(struct archive *reader, void *owner, const void **data)
{
    (void)reader;
    struct tarball *tarball = owner;
    *data = tarball->block;
    int size = gzread(tarball->gzip, tarball->block, sizeof(tarball->block));
    int code = Z_OK;
    gzerror(tarball->gzip, &code);
    if (size > 0 || code == Z_OK)
        return size;
    if (code != Z_ERRNO)
        return note_damage(tarball, code == Z_BUF_ERROR ? "gzip data ends early" : "bad gzip data");
    error_set_errno(&tarball->cause, "reading failed");
    tarball->failed = true;
    return -1;
}

static la_ssize_t read_decompressed(struct archive *reader, void *owner, const void **data)
{
    (void)reader;
    struct tarball *tarball = owner;
    size_t size = 0;
    la_int64_t offset = 0;
    int status = ARCHIVE_EOF;
    if (!tarball->at_end)
        status = archive_read_data_block(tarball->stream, data, &size, &offset);
    tarball->at_end = status == ARCHIVE_EOF;
    if (tarball->at_end)
        return 0;
    if (status != ARCHIVE_OK)
        return note_damage(tarball, archive_error_string(tarball->stream));
    if (tarball->header_limit && tarball->bytes > tarball->header_limit) {
        error_set(&tarball->cause, "too_large", 0, "an entry's header is over %s long",
                  format_size(MAX_HEADER_BYTES).text);
        tarball->failed = true;
        return -1;
    }
    tarball->bytes += size;
    if (tarball->bytes <= tarball->max_bytes)
        return (la_ssize_t)size;
    error_set(&tarball->cause, "too_large", 0, TOO_MANY_BYTES,
              format_size(tarball->max_bytes).text);
    tarball->failed = true;
    return -1;
}

static int start_readers(struct tarball *tarball, struct error *error)
{
    if (!tarball->gzip || !tarball->stream || !tarball->tar)
        return fail(error, "out of memory");
    gzbuffer(tarball->gzip, sizeof(tarball->block) / 2);
    archive_read_support_filter_bzip2(tarball->stream);
    archive_read_support_filter_xz(tarball->stream);
    archive_read_support_filter_zstd(tarball->stream);
    archive_read_support_format_empty(tarball->stream);
    archive_read_support_format_raw(tarball->stream);
    archive_read_support_format_tar(tarball->tar);

    struct archive_entry *whole = NULL;
    int status = archive_read_open(tarball->stream, tarball, NULL, read_input, NULL);
    if (status == ARCHIVE_OK)
        status = archive_read_next_header(tarball->stream, &whole);
    if (status == ARCHIVE_EOF && !tarball->failed)
        return fail(error, "it is empty");
    if (status != ARCHIVE_OK)
        return fail_reading(tarball, archive_error_string(tarball->stream), error);
    if (archive_read_open(tarball->tar, tarball, NULL, read_decompressed, NULL) == ARCHIVE_OK)
        return 0;
    return tarball->failed ? fail_reading(tarball, NULL, error) : fail(error, NOT_A_TARBALL);
}

struct tarball *tarball_open(int fd, uint64_t max_bytes, struct error *error)
{
    struct tarball *tarball = xcalloc(1, sizeof(*tarball));
    tarball->max_bytes = max_bytes;
    tarball->gzip = gzdopen(fd, "rb");
    tarball->stream = archive_read_new();
    tarball->tar = archive_read_new();
    if (start_readers(tarball, error) == 0)
        return tarball;
    tarball_close(tarball);
    return NULL;
}

static int check_end(struct tarball *tarball, struct error *error)
{
    /* libarchive takes input that stops between two entries for a whole archive. */
    if (archive_filter_bytes(tarball->tar, 0) == archive_read_header_position(tarball->tar))
        return fail_reading(tarball, "tar's end mark is missing", error);
    const void *ignored = NULL;
    while (read_decompressed(NULL, tarball, &ignored) >= 0 && !tarball->at_end)
        continue;
    return tarball->failed ? fail_reading(tarball, NULL, error) : 0;
}

int tarball_next(struct tarball *tarball, struct archive_entry **entry, struct error *error)
{
    tarball->header_limit = tarball->bytes + MAX_HEADER_BYTES;
    int status = archive_read_next_header(tarball->tar, entry);
    tarball->header_limit = 0;
    if (status == ARCHIVE_EOF)
        return check_end(tarball, error);
    /* In the C locale a name beyond ASCII draws this warning and keeps its bytes, as is wanted.
     * In a UTF-8 locale libarchive would normalise it. */
    bool name_kept = status == ARCHIVE_WARN && archive_errno(tarball->tar) == EILSEQ;
    if (tarball->failed || (status != ARCHIVE_OK && !name_kept))
        return fail_reading(tarball, archive_error_string(tarball->tar), error);
    return 1;
}

int tarball_read(struct tarball *tarball, const void **data, size_t *size, int64_t *offset,
                 struct error *error)
{
    int status = archive_read_data_block(tarball->tar, data, size, offset);
    if (status != ARCHIVE_OK && status != ARCHIVE_EOF)
        return fail_reading(tarball, archive_error_string(tarball->tar), error);
    return status == ARCHIVE_OK;
}

void tarball_close(struct tarball *tarball)
{
    archive_read_free(tarball->tar);
    archive_read_free(tarball->stream);
    if (tarball->gzip)
        gzclose(tarball->gzip);
    free(tarball);
}
