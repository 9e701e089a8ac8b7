/* The unpacker, without its lockdown: nothing is made beside the layer, or changed below it.
 *
 * An input that begins with "+" is a list of entries, since no mutation keeps a tar header's
 * checksum right: on each line a type, a path and a link's target or a file's content. It is
 * unpacked, and then its second half over that. Any other input is a tarball as it is. */
#include "rootfs/image/unpack.h"
#include "tests/fuzz/fuzz.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The free space of /dev/shm is no part of the input. */
FAKE(int, fstatvfs, int fd, struct statvfs *disk)
{
    (void)fd;
    *disk = (struct statvfs){0};
    return 0;
}

static void add_entry(struct archive *archive, char *line)
{
    static const char letters[] = "dlpcfh";
    static const unsigned types[] = {AE_IFDIR, AE_IFLNK, AE_IFIFO, AE_IFCHR, AE_IFREG, AE_IFREG};
    const char *letter = *line ? strchr(letters, *line++) : NULL;
    const char *path = strsep(&line, " ");
    const char *rest = line ? line : "";
    if (!letter)
        return;
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    archive_entry_set_mode(entry, (mode_t)(types[letter - letters] | 0755));
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_size(entry, *letter == 'f' ? (la_int64_t)strlen(rest) : 0);
    if (*letter == 'l')
        archive_entry_copy_symlink(entry, rest);
    else if (*letter == 'h')
        archive_entry_copy_hardlink(entry, rest);
    else if (*letter == 'd' && *rest)
        archive_entry_xattr_add_entry(entry, rest, "y", 1);
    if (archive_write_header(archive, entry) >= ARCHIVE_WARN && *letter == 'f')
        archive_write_data(archive, rest, strlen(rest));
}

static int pack(const uint8_t *data, size_t size)
{
    int file = file_of("", 0);
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax_restricted(archive);
    archive_write_open_fd(archive, file);
    AUTO_STRINGS struct strings lines = {0};
    split_input(data, size, '\n', &lines);
    for (size_t i = 0; i < lines.count; i++)
        add_entry(archive, lines.items[i]);
    archive_write_free(archive);
    return file;
}

static void unpack(int input, int tree, int lower, bool is_layer)
{
    struct unpack_job job = {input, .diff_id = is_layer ? "" : NULL, .lower_count = lower >= 0,
                             .limits = {MIB, 200}};
    struct tally tally = {0};
    struct unpacking unpacking = {&job, &tally, .single_id = true, .root = tree,
                                  .lowers_signal = -1};
    size_t count = 1 + job.lower_count;
    unpacking.lowers = (struct stack){xcalloc(count, sizeof(struct trail)), count, 1};
    if (lower >= 0)
        trail_push(&unpacking.lowers.layers[1], openat(lower, ".", O_RDONLY | O_CLOEXEC));
    struct error error;
    require(lseek(input, 0, SEEK_SET) == 0);
    if ((unpacking.tarball = tarball_open(&job, &tally, &error))) {
        unpack_all(&unpacking, &error);
        tarball_close(unpacking.tarball);
    }
    stack_close(&unpacking.lowers);
    free(unpacking.lowers_path);
    tdestroy(unpacking.borrowed, free);
}

static bool is_unchanged(int folder, const struct stat *before)
{
    struct stat now;
    return fstat(folder, &now) == 0 && now.st_size == before->st_size &&
           memcmp(&now.st_ctim, &before->st_ctim, sizeof(now.st_ctim)) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool is_list = size > 0 && data[0] == '+';
    AUTO_CLOSE int input = is_list ? pack(data + 1, size - 1) : file_of(data, size);
    AUTO_CLOSE int around = fresh_folder("layers");
    AUTO_CLOSE int lower = fresh_folder("layers/lower");
    AUTO_CLOSE int upper = fresh_folder("layers/upper");
    struct stat around_before;
    struct stat lower_before;
    require(fstat(around, &around_before) == 0);
    unpack(input, lower, -1, size % 2);
    require(fstat(lower, &lower_before) == 0);
    if (is_list) {
        AUTO_CLOSE int second_half = pack(data + size / 2, size - size / 2);
        unpack(second_half, upper, lower, true);
    }
    require(is_unchanged(around, &around_before) && is_unchanged(lower, &lower_before));
    return 0;
}
