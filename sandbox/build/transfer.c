/* Joins a packer to the locked-down unpacker, which alone writes the new tree. */
#include "rootfs/image/export.h"
#include "sandbox/build/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static int write_tarball(void *argument, struct error *error)
{
    const struct transfer *transfer = argument;
    struct packing *packing = transfer->packing;
    /* With no buffer: see pack_tarball. */
    packing->tar = tar_begin(transfer->output, false, error);
    if (!packing->tar)
        return -1;
    return tar_end(packing->tar, transfer->pack(transfer->owner, error), error);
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
