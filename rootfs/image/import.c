/* Makes an image of a root tarball, within limits. The unpacking runs as root of the store's id
 * map, with only the capabilities that deal with files, and every mount but the work folder
 * read-only. */
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* What an import leaves free for the machine's other work. */
#define SPARE_BYTES (256 * MIB)
#define SPARE_INODES 8192
/* Free space is looked at again after this much is written. */
#define CHECK_INTERVAL (8 * MIB)

static int check_free_space(const struct unpacking *unpacking, uint64_t needed, struct error *error)
{
    struct statvfs disk;
    if (fstatvfs(unpacking->root, &disk) < 0)
        return fail_errno(error, "cannot tell how much disk space is free");
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    if ((disk.f_blocks == 0 || free_bytes >= needed + SPARE_BYTES) &&
        (disk.f_files == 0 || disk.f_favail >= SPARE_INODES))
        return 0;
    return fail_as(error, "no_space",
                   "it would leave the store's disk with under %s or %d inodes free; make room, "
                   "or set HUTCH_HOME to a folder on another disk",
                   format_size(SPARE_BYTES).text, SPARE_INODES);
}

int account(struct unpacking *unpacking, uint64_t files, uint64_t bytes, struct error *error)
{
    const struct import *import = unpacking->import;
    unpacking->files += files;
    unpacking->bytes += bytes;
    if (unpacking->files > import->max_files)
        return fail_as(error, "too_large",
                       "it holds more than %" PRIu64 " files; if that is expected, raise "
                       "--max-files",
                       import->max_files);
    if (progress_due())
        progress_show("importing %s: %" PRIu64 " files, %s", import->file, unpacking->files,
                      format_size(unpacking->bytes).text);
    unpacking->unchecked_bytes += files * DISK_BLOCK + bytes;
    if (unpacking->unchecked_bytes < CHECK_INTERVAL)
        return 0;
    unpacking->unchecked_bytes = 0;
    return check_free_space(unpacking, 0, error);
}

int check_file_fits(const struct unpacking *unpacking, struct archive_entry *entry,
                    struct error *error)
{
    uint64_t size = (uint64_t)archive_entry_size(entry);
    if (archive_entry_sparse_count(entry) > 0)
        return 0;
    if (size > unpacking->import->max_bytes - unpacking->bytes)
        return fail_as(error, "too_large", TOO_MANY_BYTES,
                       format_size(unpacking->import->max_bytes).text);
    return size < CHECK_INTERVAL ? 0 : check_free_space(unpacking, size, error);
}

static int check_top_folder(int root, struct error *error)
{
    AUTO_DIR DIR *top = open_dir(root, ".");
    const struct dirent *first = top ? next_entry(top) : NULL;
    if (!first)
        return fail(error, "it holds no files");
    AUTO_FREE char *name = xstrdup(first->d_name);
    AUTO_FREE char *programs = xasprintf("%s/usr/bin", name);
    AUTO_CLOSE int nested = open_resolved(root, programs, O_PATH, 0, RESOLVE_IN_ROOT);
    if (nested >= 0 && !next_entry(top))
        return fail(error, "its root lies inside the folder '%s'; pack it with `tar -C %s -c .`",
                    name, name);
    return 0;
}

static void report_changes(const struct unpacking *unpacking)
{
    progress_clear();
    if (unpacking->squashed > 0)
        notice("owners %s became root; files changed: %" PRIu64,
               unpacking->import->mode == IDS_SINGLE ? "other than the store's single id"
                                                     : "past 65535",
               unpacking->squashed);
    if (unpacking->devices > 0)
        notice("a sandbox has its own /dev; devices left out: %" PRIu64, unpacking->devices);
    if (unpacking->lost_attributes > 0)
        notice("only file capabilities and user attributes are kept; ACLs and extended "
               "attributes left out: %" PRIu64,
               unpacking->lost_attributes);
}

/* Without CAP_SYS_ADMIN, a fault in a parser cannot make the other mounts writable again. */
static int keep_file_capabilities(struct error *error)
{
    cap_t kept = cap_from_text("cap_chown,cap_dac_override,cap_fowner,cap_fsetid,cap_setfcap=ep");
    int result = kept && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ? cap_set_proc(kept) : -1;
    if (result < 0)
        error_set_errno(error, "cannot drop capabilities");
    cap_free(kept);
    return result;
}

static int fill_from_tarball(const void *argument, int scratch, struct layer_facts *facts,
                             struct error *error)
{
    const struct import *import = argument;
    AUTO_CLOSE int root = openat(scratch, LAYER_TREE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(error, "cannot open the new layer");
    if (keep_file_capabilities(error) < 0)
        return -1;
    struct unpacking unpacking = {.import = import, .root = root, .folder = -1};
    unpacking.tarball = tarball_open(STDIN_FILENO, import->max_bytes, error);
    if (!unpacking.tarball)
        return -1;
    int result = unpack_all(&unpacking, error);
    tarball_close(unpacking.tarball);
    if (result < 0 || check_top_folder(root, error) < 0)
        return -1;
    report_changes(&unpacking);
    facts->size = unpacking.bytes;
    snprintf(facts->source, sizeof(facts->source), "%s", basename(import->file));
    return 0;
}

int import_image(struct store *store, const char *name, const struct import *import,
                 struct error *error)
{
    struct recipe recipe = {fill_from_tarball, import};
    if (make_image(store, name, &recipe, error) == 0)
        return 0;
    error_prepend(error, "cannot import %.200s: ", import->file);
    return -1;
}
