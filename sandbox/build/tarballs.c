/* Reads the tarballs that ADD unpacks. They are hostile, so each is parsed by a child that can do
 * nothing but read it and write to the descriptors that the builder has open. */
#include "rootfs/image/export.h"
#include "rootfs/image/unpack.h"
#include "sandbox/build/pack.h"

#include <errno.h>
#include <seccomp.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * KIB)
#define MAX_MEMORY (1024 * MIB)
#define NO_TARBALL "no_tarball"

struct reading {
    int file;
    const struct packing *packing; /* NULL to read only the first entry */
    const char *target;
};

static int lock_down(int file)
{
    static const char *const allowed[] = {"brk",   "mmap",        "mremap", "munmap",    "madvise",
                                          "futex", "sigaltstack", "write",  "exit_group"};
#ifndef HUTCH_SANITIZE
    /* An xz header may ask for a dictionary of 4 GiB. ASan's shadow would count too. */
    if (setrlimit(RLIMIT_DATA, &(struct rlimit){MAX_MEMORY, MAX_MEMORY}) < 0 && errno != EPERM)
        return -1;
#endif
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

static int repack_entry(struct packing *packing, struct archive *from, struct archive_entry *entry,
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
    if (pack_header(packing, entry, error) < 0)
        return -1;
    static char block[BLOCK_SIZE];
    la_ssize_t size;
    while ((size = archive_read_data(from, block, sizeof(block))) > 0)
        if (archive_write_data(packing->tar, block, (size_t)size) != size)
            return fail_writing(packing->tar, error);
    return size < 0 ? fail(error, DAMAGED, archive_error_string(from)) : 0;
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

/* The process ends next, so nothing is freed. */
static int read_tarball(void *argument, struct error *error)
{
    struct reading *reading = argument;
    if (lseek(reading->file, 0, SEEK_SET) < 0 || lock_down(reading->file) < 0)
        return fail_errno(error, "cannot lock the reader of a tarball down");
    struct archive *from = archive_read_new();
    archive_read_support_format_tar(from);
    archive_read_support_filter_gzip(from);
    archive_read_support_filter_bzip2(from);
    archive_read_support_filter_xz(from);
    archive_read_support_filter_zstd(from);
    struct archive_entry *entry = NULL;
    errno = 0;
    int next = archive_read_open(from, &reading->file, NULL, read_block, NULL) == ARCHIVE_OK
                   ? archive_read_next_header(from, &entry)
                   : ARCHIVE_FATAL;
    if (next == ARCHIVE_FATAL && errno == ENOMEM)
        return fail(error, "a tarball takes over 1 GiB to decompress; use a smaller dictionary");
    if (next != ARCHIVE_OK && next != ARCHIVE_WARN)
        return fail_as(error, NO_TARBALL, "it is no tarball");
    if (!reading->packing)
        return 0;
    struct packing packing = *reading->packing;
    for (; next == ARCHIVE_OK || next == ARCHIVE_WARN;
         next = archive_read_next_header(from, &entry))
        if (repack_entry(&packing, from, entry, reading->target, error) < 0)
            return -1;
    if (next != ARCHIVE_EOF)
        return fail(error, DAMAGED, archive_error_string(from));
    return archive_write_finish_entry(packing.tar) < ARCHIVE_WARN ? fail_writing(packing.tar, error)
                                                                  : 0;
}

int is_tarball(const struct id_map *ids, int file, struct error *error)
{
    if (id_map_run(ids, read_tarball, &(struct reading){file}, error) == 0)
        return 1;
    return strcmp(error->kind, NO_TARBALL) == 0 ? 0 : -1;
}

/* Between two entries the writer holds nothing back, so a child can write some in our stead. */
int pack_tarball(const struct id_map *ids, const struct packing *packing, int file,
                 const char *target, struct error *error)
{
    if (archive_write_finish_entry(packing->tar) < ARCHIVE_WARN)
        return fail_writing(packing->tar, error);
    return id_map_run(ids, read_tarball, &(struct reading){file, packing, target}, error);
}
