/* Reads the tarballs that ADD unpacks. They are hostile, so each is parsed by a child that can do
 * nothing but read it and write to the descriptors that the builder has open. */
#include "base/own_limits.h"
#include "rootfs/image/export.h"
#include "rootfs/image/unpack.h"
#include "sandbox/build/pack.h"

#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * KIB)
#define NO_TARBALL "no_tarball"

struct reading {
    int file;
    const struct packing *packing;
    const char *target;
};

static int keep_only_reading(int file)
{
    static const char *const allowed[] = {"brk",   "mmap",        "mremap", "munmap",    "madvise",
                                          "futex", "sigaltstack", "write",  "exit_group"};
    if (limit_own_memory(UNPACKER_MAX_MEMORY) < 0)
        return -1;
    /* It may hold tokens, which must not find their way into the image. */
    for (char **variable = environ; *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? 0 : -ENOMEM;
    for (size_t i = 0; result == 0 && i < COUNT(allowed); i++)
        result =
            seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(allowed[i]), 0);
    if (result == 0)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(read), 1,
                                  SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)file));
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? -1 : 0;
}

static int lock_down(int file, struct error *error)
{
    if (lseek(file, 0, SEEK_SET) < 0 || keep_only_reading(file) < 0)
        return fail_errno(error, "cannot lock the reader of a tarball down");
    return 0;
}

static int write_bytes(struct archive *tar, const void *data, size_t size, struct error *error)
{
    return archive_write_data(tar, data, size) == (la_ssize_t)size ? 0 : fail_writing(tar, error);
}

/* Holes are written out. The writer itself fills one at the end. */
static int repack_content(struct archive *tar, struct tarball *from, struct error *error)
{
    static const char zeros[4 * KIB];
    const void *data = NULL;
    size_t size = 0;
    int64_t offset = 0;
    int64_t end = 0;
    int more;
    while ((more = tarball_read(from, &data, &size, &offset, error)) > 0) {
        if (offset < end)
            return fail(error, DAMAGED, "its holes overlap");
        for (; end < offset; end += (int64_t)sizeof(zeros))
            if (write_bytes(tar, zeros, MIN((size_t)(offset - end), sizeof(zeros)), error) < 0)
                return -1;
        if (write_bytes(tar, data, size, error) < 0)
            return -1;
        end = offset + (int64_t)size;
    }
    return more;
}

static int repack_entry(struct packing *packing, struct tarball *from, struct archive_entry *entry,
                        const char *folder, struct error *error)
{
    const char *own_name = archive_entry_pathname(entry);
    AUTO_FREE char *name = clean_relative(own_name ? own_name : "");
    if (!*name)
        return 0;
    AUTO_FREE char *target = join_path(folder, name);
    archive_entry_copy_pathname(entry, target);
    if (archive_entry_hardlink(entry)) {
        AUTO_FREE char *other_name = clean_relative(archive_entry_hardlink(entry));
        AUTO_FREE char *other = join_path(folder, other_name);
        archive_entry_copy_hardlink(entry, other);
    }
    archive_entry_sparse_clear(entry);
    if (pack_header(packing, entry, error) < 0 || repack_content(packing->tar, from, error) < 0)
        return -1;
    return archive_write_finish_entry(packing->tar) < ARCHIVE_WARN
               ? fail_writing(packing->tar, error)
               : 0;
}

/* The process ends after this and after sniff, so neither frees anything. */
static int repack(void *argument, struct error *error)
{
    const struct reading *reading = argument;
    struct unpack_job job = {
        .input = reading->file, .limits = {UINT64_MAX, UINT64_MAX}, .is_for_add = true};
    struct tally tally = {0};
    struct tarball *from =
        lock_down(reading->file, error) < 0 ? NULL : tarball_open(&job, &tally, error);
    if (!from)
        return -1;
    struct packing packing = *reading->packing;
    struct archive_entry *entry = NULL;
    int more;
    while ((more = tarball_next(from, &entry, error)) > 0)
        if (repack_entry(&packing, from, entry, reading->target, error) < 0)
            return -1;
    return more;
}

static la_ssize_t read_block(struct archive *archive, void *file, const void **data)
{
    static char block[BLOCK_SIZE];
    *data = block;
    ssize_t size = read(*(int *)file, block, sizeof(block));
    if (size < 0)
        archive_set_error(archive, errno, "reading failed");
    return size;
}

/* Checks no checksum, so that a damaged tarball is refused by repack, and not copied as a file. */
static int sniff(void *file, struct error *error)
{
    if (lock_down(*(int *)file, error) < 0)
        return -1;
    struct archive *from = archive_read_new();
    archive_read_support_format_tar(from);
    archive_read_support_filter_gzip(from);
    archive_read_support_filter_bzip2(from);
    archive_read_support_filter_xz(from);
    archive_read_support_filter_zstd(from);
    struct archive_entry *entry = NULL;
    errno = 0;
    int next = archive_read_open(from, file, NULL, read_block, NULL) == ARCHIVE_OK
                   ? archive_read_next_header(from, &entry)
                   : ARCHIVE_FATAL;
    if (next == ARCHIVE_FATAL && errno == ENOMEM)
        return fail(error, "a tarball takes over 1 GiB to decompress; use a smaller dictionary");
    if (next != ARCHIVE_OK && next != ARCHIVE_WARN)
        return fail_as(error, NO_TARBALL, "it is no tarball");
    return 0;
}

int is_tarball(const struct id_map *ids, int file, struct error *error)
{
    if (id_map_run(ids, sniff, &file, error) == 0)
        return 1;
    return strcmp(error->kind, NO_TARBALL) == 0 ? 0 : -1;
}

/* Between two entries the writer holds nothing back, so a child can write some in our stead. */
int pack_tarball(const struct id_map *ids, const struct packing *packing, int file,
                 const char *target, struct error *error)
{
    if (archive_write_finish_entry(packing->tar) < ARCHIVE_WARN)
        return fail_writing(packing->tar, error);
    return id_map_run(ids, repack, &(struct reading){file, packing, target}, error);
}
