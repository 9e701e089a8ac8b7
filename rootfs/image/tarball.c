/* Reads a tarball that may be hostile, cut short or damaged. Runs in the unpacker, and in
 * the child that reads one for ADD.
 *
 * The bytes pass three readers: input.c for gzip; libarchive for the other compressions; and
 * libarchive again for tar. Keeping the last two apart lets the decompressed bytes be counted, and
 * be read on to the checksum that follows tar's end. */
#include "rootfs/image/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>

#define NOT_A_TARBALL "it is not a tarball (plain, gzip, bzip2, xz or zstd)"

/* libarchive keeps all of an entry's header in memory, with its attributes and map of holes. */
#define MAX_HEADER_BYTES (8 * MIB)
#define TAR_BLOCK ((size_t)512)

struct tarball {
    const struct unpack_job *job;
    struct tally *tally;
    struct input *input;
    struct sha256_ctx hash;
    struct archive *stream, *tar;
    uint64_t bytes;
    uint64_t header_limit; /* on `bytes`, while a header is being read; else 0 */
    bool is_empty, at_end;
    bool failed; /* then `cause` is the first fault, of which the later ones are only echoes */
    struct error cause;
};

static int note_damage(struct tarball *tarball, const char *problem)
{
    if (!tarball->failed)
        error_set(&tarball->cause, "failed", 0, DAMAGED, problem ? problem : "unreadable data");
    tarball->failed = true;
    return -1;
}

static int note_stream_failure(struct tarball *tarball)
{
    if (tarball->failed || archive_errno(tarball->stream) != ENOMEM)
        return note_damage(tarball, archive_error_string(tarball->stream));
    error_set(&tarball->cause, "too_large", 0,
              "decompressing it needs more memory than there is, or over %s; compress it with a "
              "smaller dictionary",
              format_size(UNPACKER_MAX_MEMORY).text);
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
    ssize_t size = tarball->failed ? -1 : input_read(tarball->input, data, &tarball->cause);
    tarball->failed = size < 0;
    return size;
}

/* Some tools end a layer at its last byte of content, and its digest vouches for that. */
static la_ssize_t read_padding(const struct tarball *tarball, const void **data)
{
    static const char zeros[2 * TAR_BLOCK];
    *data = zeros;
    if (!tarball->job->diff_id)
        return 0;
    return (la_ssize_t)(tarball->bytes == 0 ? sizeof(zeros) : -tarball->bytes % TAR_BLOCK);
}

static la_ssize_t read_decompressed(struct archive *reader, void *owner, const void **data)
{
    (void)reader;
    struct tarball *tarball = owner;
    size_t size = 0;
    la_int64_t offset = 0;
    if (tarball->at_end)
        return 0;
    int status = tarball->is_empty ? ARCHIVE_EOF
                                   : archive_read_data_block(tarball->stream, data, &size, &offset);
    tarball->at_end = status == ARCHIVE_EOF;
    if (tarball->at_end)
        return read_padding(tarball, data);
    if (status != ARCHIVE_OK)
        return note_stream_failure(tarball);
    if (tarball->header_limit && tarball->bytes > tarball->header_limit) {
        error_set(&tarball->cause, "too_large", 0, "an entry's header is over %s long",
                  format_size(MAX_HEADER_BYTES).text);
        tarball->failed = true;
        return -1;
    }
    tarball->bytes += size;
    tarball->tally->decompressed += size;
    sha256_update(&tarball->hash, size, *data);
    if (tarball->bytes <= tarball->job->limits.bytes)
        return (la_ssize_t)size;
    error_set(&tarball->cause, "too_large", 0, TOO_MANY_BYTES,
              format_size(tarball->job->limits.bytes).text);
    tarball->failed = true;
    return -1;
}

static int start_readers(struct tarball *tarball, struct error *error)
{
    if (!tarball->stream || !tarball->tar)
        return fail(error, "out of memory");
    if (tarball->job->is_for_add)
        archive_read_support_filter_gzip(tarball->stream);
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
    tarball->is_empty = status == ARCHIVE_EOF && !tarball->failed;
    if (tarball->is_empty && !tarball->job->diff_id)
        return fail(error, "it is empty");
    if (status != ARCHIVE_OK && !tarball->is_empty) {
        note_stream_failure(tarball);
        return fail_reading(tarball, NULL, error);
    }
    if (archive_read_open(tarball->tar, tarball, NULL, read_decompressed, NULL) == ARCHIVE_OK)
        return 0;
    return tarball->failed ? fail_reading(tarball, NULL, error) : fail(error, NOT_A_TARBALL);
}

struct tarball *tarball_open(const struct unpack_job *job, struct tally *tally, struct error *error)
{
    struct tarball *tarball = xcalloc(1, sizeof(*tarball));
    tarball->job = job;
    tarball->tally = tally;
    sha256_init(&tarball->hash);
    tarball->input = input_open(job->input, job->blob_digest);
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
    bool lacks_mark = !tarball->job->diff_id && archive_filter_bytes(tarball->tar, 0) ==
                                                    archive_read_header_position(tarball->tar);
    if (lacks_mark && !tarball->job->is_for_add)
        return fail_reading(tarball, "tar's end mark is missing", error);
    const void *ignored = NULL;
    while (read_decompressed(NULL, tarball, &ignored) >= 0 && !tarball->at_end)
        continue;
    /* A decompressor may stop short of the input's end, where its digest is checked. */
    while (read_input(NULL, tarball, &ignored) > 0)
        continue;
    if (tarball->failed)
        return fail_reading(tarball, NULL, error);
    return lacks_mark ? fail_as(error, NO_END_MARK, "tar's end mark is missing") : 0;
}

struct digest tarball_digest(struct tarball *tarball)
{
    return digest_finish(&tarball->hash);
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
    free(tarball->input);
    free(tarball);
}
