/* Turns the sources of a COPY or an ADD into a tarball for the unpacker, and into a key for the
 * cache. The context is read as the caller, and a stage by a child that is root of the id map. */
#include "rootfs/image/export.h"
#include "rootfs/image/unpack.h"
#include "sandbox/build/build.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * KIB)

static char *join(const char *folder, const char *name)
{
    return xasprintf("%s%s%s", folder, *folder && *name ? "/" : "", name);
}

/* ---- Finding ---- */

static bool is_left_out(const struct view *view, const char *name, mode_t mode)
{
    AUTO_FREE char *path = view_path_of(view, name);
    return view->ignored && is_ignored(view->ignored, path) &&
           !(S_ISDIR(mode) && may_spare_within(view->ignored, path));
}

static int find_source(struct view *view, const char *path, char name[PATH_MAX], struct node *node,
                       struct error *error)
{
    if (view_find(view, path, name, node) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    if (node->mode == 0)
        return fail_as(error, "not_found", "%.300s is not in %s", path,
                       view->ignored ? "the build's folder" : "that stage or image");
    if (is_left_out(view, name, node->mode))
        return fail_as(error, "not_found", "%.300s is left out by .dockerignore", path);
    return 0;
}

/* Adds each name in the folder that matches. What is no folder has none. */
static void match_in(struct view *view, const char *folder, const char *pattern,
                     struct strings *matches)
{
    char own_name[PATH_MAX];
    struct node node;
    AUTO_STRINGS struct strings names = {0};
    if (view_find(view, folder, own_name, &node) < 0 || !S_ISDIR(node.mode) ||
        (*own_name && view_enter(view, own_name) < 0) || view_names(view, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (fnmatch(pattern, name, 0) == 0 && stack_find_lower(&view->stack, name, &node) > 0 &&
            node.mode != 0 && !is_left_out(view, name, node.mode))
            strings_take(matches, join(folder, name));
    }
}

void find_sources(struct view *view, const char *pattern, struct strings *paths)
{
    AUTO_FREE char *clean = clean_relative(pattern);
    if (!strpbrk(clean, "*?[")) {
        strings_add(paths, clean);
        return;
    }
    AUTO_STRINGS struct strings matches = {0};
    strings_add(&matches, "");
    for (char *rest = clean, *part; (part = strsep(&rest, "/"));) {
        struct strings next = {0};
        for (size_t i = 0; i < matches.count; i++)
            match_in(view, matches.items[i], part, &next);
        strings_free(&matches);
        matches = next;
    }
    strings_add_all(paths, &matches);
}

/* ---- Writing ---- */

static int add_header(struct packing *packing, struct archive_entry *entry, struct error *error)
{
    if (!packing->keeps_owners) {
        archive_entry_set_uid(entry, packing->uid);
        archive_entry_set_gid(entry, packing->gid);
    }
    if (packing->mode >= 0 && archive_entry_filetype(entry) != AE_IFLNK)
        archive_entry_set_perm(entry, (mode_t)packing->mode);
    if (packing->tar && archive_write_header(packing->tar, entry) < ARCHIVE_WARN)
        return fail_writing(packing->tar, error);
    return 0;
}

int pack_new_folder(struct packing *packing, const char *target, struct error *error)
{
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, target);
    archive_entry_set_mode(entry, AE_IFDIR | 0755);
    archive_entry_set_mtime(entry, time(NULL), 0);
    struct packing plain = {
        .tar = packing->tar, .uid = packing->uid, .gid = packing->gid, .mode = -1};
    return add_header(&plain, entry, error);
}

/* `tar` is NULL to add to the key alone. */
static int add_content(struct packing *packing, struct archive *tar, int file, int64_t size,
                       struct error *error)
{
    static uint8_t block[BLOCK_SIZE];
    for (ssize_t got; size > 0; size -= got) {
        got = read(file, block, size < (int64_t)sizeof(block) ? (size_t)size : sizeof(block));
        if (got <= 0)
            return got < 0 ? fail_errno(error, "reading failed")
                           : fail(error, "it changed meanwhile");
        sha256_update(&packing->key, (size_t)got, block);
        if (tar && archive_write_data(tar, block, (size_t)got) != got)
            return fail_writing(tar, error);
    }
    return 0;
}

/* Times and owners are no part of it, so that a fresh checkout finds the cache. */
static void add_to_key(struct packing *packing, const char *path, struct archive_entry *entry)
{
    bool is_file = archive_entry_filetype(entry) == AE_IFREG;
    const char *link = archive_entry_symlink(entry);
    AUTO_FREE char *facts =
        xasprintf("%o %jd %s", archive_entry_mode(entry),
                  is_file ? (intmax_t)archive_entry_size(entry) : 0, link ? link : "");
    key_add(&packing->key, path);
    key_add(&packing->key, facts);
}

static int pack_entry(struct packing *packing, const struct view *view, const struct node *node,
                      const char *target, struct error *error)
{
    AUTO_FREE char *path = view_path_of(view, node->name);
    AUTO_CLOSE int file = -1;
    AUTO_ENTRY struct archive_entry *entry = entry_from_node(node, &file);
    if (!entry)
        return fail_errno(error, "cannot read %.300s", path);
    int64_t size = archive_entry_filetype(entry) == AE_IFREG ? archive_entry_size(entry) : 0;
    add_to_key(packing, path, entry);
    archive_entry_copy_pathname(entry, target);
    struct archive_entry *unused = NULL;
    if (packing->tar)
        archive_entry_linkify(packing->links, &entry, &unused);
    struct archive *tar = archive_entry_hardlink(entry) ? NULL : packing->tar;
    if (add_header(packing, entry, error) == 0 && add_content(packing, tar, file, size, error) == 0)
        return 0;
    error_prepend(error, "%.300s: ", path);
    return -1;
}

static int pack_folder(struct packing *packing, struct view *view, const char *target,
                       struct error *error);

/* Returns 1 if it packed anything. */
static int pack_name(struct packing *packing, struct view *view, const char *name,
                     const char *folder, struct error *error)
{
    AUTO_FREE char *path = view_path_of(view, name);
    AUTO_FREE char *target = join(folder, name);
    struct node node;
    if (stack_find_lower(&view->stack, name, &node) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    if (node.mode == 0 || S_ISSOCK(node.mode) || is_left_out(view, name, node.mode))
        return 0;
    if (!S_ISDIR(node.mode))
        return pack_entry(packing, view, &node, target, error) < 0 ? -1 : 1;

    bool is_kept = !view->ignored || !is_ignored(view->ignored, path);
    if (is_kept && pack_entry(packing, view, &node, target, error) < 0)
        return -1;
    int any = view_enter(view, name) < 0 ? fail_errno(error, "cannot read %.300s", path)
                                         : pack_folder(packing, view, target, error);
    if (any < 0)
        return -1;
    if (view_leave(view) < 0 || stack_find_lower(&view->stack, name, &node) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    /* An ignored folder is there only for what an exception keeps in it. */
    if (!is_kept && any && pack_entry(packing, view, &node, target, error) < 0)
        return -1;
    return is_kept || any;
}

/* Returns 1 if it packed anything. */
static int pack_folder(struct packing *packing, struct view *view, const char *target,
                       struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (view_names(view, &names) < 0)
        return fail_errno(error, "cannot list %.300s", buffer_text(&view->path));
    int any = 0;
    for (size_t i = 0; i < names.count && any >= 0; i++) {
        int packed = pack_name(packing, view, names.items[i], target, error);
        any = packed != 0 ? packed : any;
    }
    return any;
}

/* ---- Archives, which ADD unpacks ---- */

static void archive_close(struct archive **archive)
{
    archive_read_free(*archive);
}

/* NULL unless the file is a tarball; then `first` is its first entry. */
static struct archive *open_archive(int file, struct archive_entry **first)
{
    struct archive *archive = archive_read_new();
    archive_read_support_format_tar(archive);
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    int status = archive_read_open_fd(archive, file, BLOCK_SIZE) == ARCHIVE_OK
                     ? archive_read_next_header(archive, first)
                     : ARCHIVE_FATAL;
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN)
        return archive;
    archive_read_free(archive);
    return NULL;
}

static int repack_entry(struct packing *packing, struct archive *from, struct archive_entry *entry,
                        const char *folder, struct error *error)
{
    const char *own_name = archive_entry_pathname(entry);
    AUTO_FREE char *name = clean_relative(own_name ? own_name : "");
    if (!*name)
        return 0;
    AUTO_FREE char *target = join(folder, name);
    archive_entry_copy_pathname(entry, target);
    if (archive_entry_hardlink(entry)) {
        AUTO_FREE char *other_name = clean_relative(archive_entry_hardlink(entry));
        AUTO_FREE char *other = join(folder, other_name);
        archive_entry_copy_hardlink(entry, other);
    }
    archive_entry_sparse_clear(entry);
    if (add_header(packing, entry, error) < 0)
        return -1;
    static char block[BLOCK_SIZE];
    la_ssize_t size;
    while ((size = archive_read_data(from, block, sizeof(block))) > 0)
        if (archive_write_data(packing->tar, block, (size_t)size) != size)
            return fail_writing(packing->tar, error);
    return size < 0 ? fail(error, DAMAGED, archive_error_string(from)) : 0;
}

static int pack_archive(struct packing *packing, const struct node *node, const char *target,
                        struct error *error)
{
    struct stat status;
    AUTO_CLOSE int file = node_open(node, &status);
    if (file < 0)
        return fail_errno(error, "reading failed");
    if (add_content(packing, NULL, file, status.st_size, error) < 0)
        return -1;
    if (!packing->tar)
        return 0;
    struct packing repacking = *packing;
    repacking.keeps_owners = !packing->has_owner;
    struct archive_entry *entry = NULL;
    lseek(file, 0, SEEK_SET);
    __attribute__((cleanup(archive_close))) struct archive *from = open_archive(file, &entry);
    int next = from ? ARCHIVE_OK : ARCHIVE_FATAL;
    for (; next == ARCHIVE_OK || next == ARCHIVE_WARN;
         next = archive_read_next_header(from, &entry))
        if (repack_entry(&repacking, from, entry, target, error) < 0)
            return -1;
    return next == ARCHIVE_EOF
               ? 0
               : fail(error, DAMAGED, from ? archive_error_string(from) : "it changed");
}

static bool is_archive(const struct node *node)
{
    struct stat status;
    struct archive_entry *entry;
    AUTO_CLOSE int file = S_ISREG(node->mode) ? node_open(node, &status) : -1;
    __attribute__((cleanup(archive_close))) struct archive *archive =
        file < 0 ? NULL : open_archive(file, &entry);
    return archive != NULL;
}

/* ---- Sources ---- */

int source_is_tree(struct view *view, const char *path, bool unpacks_archives, struct error *error)
{
    char name[PATH_MAX];
    struct node node;
    if (find_source(view, path, name, &node, error) < 0)
        return -1;
    return S_ISDIR(node.mode) || (unpacks_archives && is_archive(&node));
}

int pack_source(struct packing *packing, struct view *view, const char *path, bool is_tree,
                const char *target, struct error *error)
{
    char name[PATH_MAX];
    struct node node;
    if (find_source(view, path, name, &node, error) < 0)
        return -1;
    key_add(&packing->key, path);
    if (!is_tree)
        return pack_entry(packing, view, &node, target, error);
    if (S_ISDIR(node.mode)) {
        if (*name && view_enter(view, name) < 0)
            return fail_errno(error, "cannot read %.300s", path);
        return pack_folder(packing, view, target, error) < 0 ? -1 : 0;
    }
    if (pack_archive(packing, &node, target, error) == 0)
        return 0;
    error_prepend(error, "%.300s: ", path);
    return -1;
}
