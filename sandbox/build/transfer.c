/* Joins a packer to the locked-down unpacker, which alone writes the new tree. */
#include "rootfs/image/export.h"
#include "sandbox/build/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Unlike tar_begin's, it has no buffer: see pack_tarball. */
static struct archive *begin_tarball(int output, struct error *error)
{
    struct archive *tar = archive_write_new();
    if (tar && archive_write_set_format_pax_restricted(tar) == ARCHIVE_OK &&
        archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=SCHILY") == ARCHIVE_OK &&
        archive_write_set_bytes_per_block(tar, 0) == ARCHIVE_OK &&
        archive_write_open_fd(tar, output) == ARCHIVE_OK)
        return tar;
    error_set(error, "failed", 0, "cannot begin a tarball");
    archive_write_free(tar);
    return NULL;
}

static int write_tarball(void *argument, struct error *error)
{
    const struct transfer *transfer = argument;
    struct packing *packing = transfer->packing;
    packing->tar = begin_tarball(transfer->output, error);
    if (!packing->tar)
        return -1;
    packing->links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(packing->links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    int result = transfer->pack(transfer->owner, error);
    archive_entry_linkresolver_free(packing->links);
    return tar_end(packing->tar, result, error);
}

int transfer_run(const struct build *build, struct transfer *transfer, uint64_t *bytes,
                 struct error *error)
{
    AUTO_STRINGS struct strings lowers = {0};
    for (size_t i = 0; i < transfer->layers->count; i++)
        strings_take(&lowers, layer_path(&build->store, transfer->layers->items[i]));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int input = ends[0];
    AUTO_CLOSE int output = transfer->output = ends[1];
    /* The unpacker stops before the disk is full, and that is the only limit. */
    struct unpack_job job = {.input = input,
                             .tree = transfer->tree,
                             .lowers = lowers.items,
                             .lower_count = lowers.count,
                             .limits = {UINT64_MAX, UINT64_MAX}};
    struct store store = build->store;
    store.ids = *transfer->owners;
    struct unpacker unpacker;
    if (unpacker_start(&store, &build->work, &job, &unpacker, error) < 0)
        return -1;
    close_fd(&input);
    unpacker_lowers_are_whole(&unpacker);
    int result = transfer->reads_image
                     ? id_map_run(&build->store.ids, write_tarball, transfer, error)
                     : write_tarball(transfer, error);
    close_fd(&output);
    /* If the unpacker gave up first, its reason is the cause of ours. */
    bool failed_here = result < 0 && error->code != EPIPE;
    struct error ignored;
    struct tally tally;
    if (unpacker_wait(&unpacker, &tally, failed_here ? &ignored : error) < 0 || result < 0)
        return -1;
    tally_report(&tally, store.ids.mode);
    *bytes = tally.bytes;
    return 0;
}
