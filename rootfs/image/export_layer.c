/* Writes a layer as the tarball that other tools expect. Runs as root of the store's id map. */
#include "rootfs/image/export.h"
#include "rootfs/image/unpack.h"

#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

struct packing {
    struct archive *tar;
    struct archive_entry_linkresolver *links;
    int output;
};

int fail_writing(struct archive *tar, struct error *error)
{
    errno = archive_errno(tar);
    return errno > 0 ? fail_errno(error, "writing failed")
                     : fail(error, "writing failed: %s", archive_error_string(tar));
}

struct archive *tar_begin(int output, bool is_buffered, struct error *error)
{
    struct archive *tar = archive_write_new();
    /* Names keep their bytes, whatever the encoding. */
    if (tar && archive_write_set_format_pax_restricted(tar) == ARCHIVE_OK &&
        archive_write_set_options(tar, "hdrcharset=BINARY,xattrheader=SCHILY") == ARCHIVE_OK &&
        archive_write_set_bytes_per_block(tar, is_buffered ? (int)(128 * KIB) : 0) == ARCHIVE_OK &&
        archive_write_set_bytes_in_last_block(tar, 1) == ARCHIVE_OK &&
        archive_write_open_fd(tar, output) == ARCHIVE_OK)
        return tar;
    error_set(error, "failed", 0, "cannot begin a tarball");
    archive_write_free(tar);
    return NULL;
}

int tar_end(struct archive *tar, int result, struct error *error)
{
    if (result == 0 && archive_write_close(tar) != ARCHIVE_OK)
        result = fail_writing(tar, error);
    archive_write_free(tar);
    return result;
}

int tar_add_header(struct archive *tar, const char *name, uint64_t size, struct error *error)
{
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)size);
    return archive_write_header(tar, entry) < ARCHIVE_WARN ? fail_writing(tar, error) : 0;
}

int tar_add_content(struct archive *tar, int file, struct error *error)
{
    static char block[128 * KIB];
    ssize_t size;
    while ((size = read(file, block, sizeof(block))) > 0)
        if (archive_write_data(tar, block, (size_t)size) != size)
            return fail_writing(tar, error);
    return size < 0 ? fail_errno(error, "reading failed") : 0;
}

static int pack_folder(struct packing *packing, int folder, const char *prefix, int depth,
                       struct error *error);

static int pack_node(struct packing *packing, const struct node *node, const char *path, int depth,
                     struct error *error)
{
    AUTO_CLOSE int fd = -1;
    AUTO_ENTRY struct archive_entry *entry = entry_from_node(node, &fd);
    if (!entry)
        return fail_errno(error, "cannot read /%.300s", path);
    archive_entry_copy_pathname(entry, path);
    struct archive_entry *unused = NULL;
    archive_entry_linkify(packing->links, &entry, &unused);
    bool has_content = S_ISREG(node->mode) && !archive_entry_hardlink(entry);
    /* Holes are written out. */
    if (has_content && (size_t)node->size > MIB &&
        check_free_space(packing->output, (uint64_t)node->size, error) < 0)
        return -1;
    if (archive_write_header(packing->tar, entry) < ARCHIVE_WARN)
        return fail_writing(packing->tar, error);
    if (has_content)
        return tar_add_content(packing->tar, fd, error);
    if (!S_ISDIR(node->mode))
        return 0;
    AUTO_FREE char *prefix = xasprintf("%s/", path);
    AUTO_FREE char *mark = xasprintf("%s" OPAQUE_MARK, prefix);
    if (folder_is_opaque(fd) && tar_add_header(packing->tar, mark, 0, error) < 0)
        return -1;
    return pack_folder(packing, fd, prefix, depth + 1, error);
}

static int pack_name(struct packing *packing, int folder, const char *prefix, const char *name,
                     int depth, struct error *error)
{
    struct node node;
    AUTO_FREE char *path = xasprintf("%s%s", prefix, name);
    if (starts_with(name, WHITEOUT_PREFIX))
        return fail(error, "other tools would take the file /%.300s for a deletion", path);
    if (depth > MAX_NAME_DEPTH || strlen(path) >= PATH_MAX - 8)
        return fail(error, "the name /%.100s... is too long, or too many folders deep", path);
    if (node_find(folder, name, &node) <= 0)
        return fail_errno(error, "cannot read /%.300s", path);
    /* tar has no form for a socket, which is dead without its process anyway. */
    if (node.mode != 0 && !S_ISSOCK(node.mode))
        return pack_node(packing, &node, path, depth, error);
    AUTO_FREE char *whiteout = xasprintf("%s" WHITEOUT_PREFIX "%s", prefix, name);
    return tar_add_header(packing->tar, whiteout, 0, error);
}

/* In order of name, so that one layer always gives the same bytes. */
static int pack_folder(struct packing *packing, int folder, const char *prefix, int depth,
                       struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (read_names(folder, &names, &(size_t){0}) < 0)
        return fail_errno(error, "cannot list /%.300s", prefix);
    strings_sort(&names);
    for (size_t i = 0; i < names.count; i++)
        if (pack_name(packing, folder, prefix, names.items[i], depth, error) < 0)
            return -1;
    return 0;
}

int pack_layer(int layer, int output, struct error *error)
{
    struct packing packing = {.tar = tar_begin(output, true, error), .output = output};
    if (!packing.tar)
        return -1;
    packing.links = archive_entry_linkresolver_new();
    archive_entry_linkresolver_set_strategy(packing.links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    int result = pack_folder(&packing, layer, "", 1, error);
    archive_entry_linkresolver_free(packing.links);
    return tar_end(packing.tar, result, error);
}
