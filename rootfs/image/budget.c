/* Keeps an unpacker within its limits and the disk, and sums up what it counted. */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <inttypes.h>
#include <sys/statvfs.h>

/* What a new image leaves free for the machine's other work. */
#define SPARE_BYTES (256 * MIB)
#define SPARE_INODES 8192
/* Free space is looked at again after this much is written. */
#define CHECK_INTERVAL (8 * MIB)

int check_free_space(int folder, uint64_t needed, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(folder, &disk) < 0)
        return fail_errno(error, "cannot tell how much disk space is free");
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    if ((disk.f_blocks == 0 || free_bytes >= needed + SPARE_BYTES) &&
        (disk.f_files == 0 || disk.f_favail >= SPARE_INODES))
        return 0;
    return fail_as(error, "no_space",
                   "it would leave the store's disk with under %s or %d inodes free; make room, "
                   "as with `hutch image prune`, or set HUTCH_HOME to a folder on another disk",
                   format_size(SPARE_BYTES).text, SPARE_INODES);
}

int account(struct unpacking *unpacking, uint64_t files, uint64_t bytes, struct error *error)
{
    uint64_t most = unpacking->job->limits.files;
    unpacking->tally->files += files;
    unpacking->tally->bytes += bytes;
    if (unpacking->tally->files > most)
        return fail_as(error, "too_large", TOO_MANY_FILES, (uintmax_t)most);
    unpacking->unchecked_bytes += files * DISK_BLOCK + bytes;
    if (unpacking->unchecked_bytes < CHECK_INTERVAL)
        return 0;
    unpacking->unchecked_bytes = 0;
    return check_free_space(unpacking->root, 0, error);
}

int check_file_fits(const struct unpacking *unpacking, struct archive_entry *entry,
                    struct error *error)
{
    uint64_t size = (uint64_t)archive_entry_size(entry);
    uint64_t most = unpacking->job->limits.bytes;
    if (archive_entry_sparse_count(entry) > 0)
        return 0;
    if (size > most || unpacking->tally->bytes > most - size)
        return fail_as(error, "too_large", TOO_MANY_BYTES, format_size(most).text);
    return size < CHECK_INTERVAL ? 0 : check_free_space(unpacking->root, size, error);
}

void tally_add(struct tally *sum, const struct tally *more)
{
    sum->files += more->files;
    sum->bytes += more->bytes;
    sum->decompressed += more->decompressed;
    sum->squashed += more->squashed;
    sum->devices += more->devices;
    sum->lost_attributes += more->lost_attributes;
}

void tally_report(const struct tally *tally, enum id_mode mode)
{
    if (tally->squashed > 0)
        notice("owners %s became root; files changed: %" PRIu64,
               mode == IDS_SINGLE ? "other than the store's single id" : "past 65535",
               tally->squashed);
    if (tally->devices > 0)
        notice("a sandbox has its own /dev; devices left out: %" PRIu64, tally->devices);
    if (tally->lost_attributes > 0)
        notice("only file capabilities and user attributes are kept; ACLs and extended "
               "attributes left out: %" PRIu64,
               tally->lost_attributes);
}
