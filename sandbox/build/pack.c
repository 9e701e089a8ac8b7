/* Turns the sources of a COPY or an ADD into a tarball for the unpacker, and into a key for the
 * cache. The context is read as the caller, and a stage by a child that is root of the id map. */
#include "sandbox/build/pack.h"
#include "rootfs/image/export.h"
#include "rootfs/image/unpack.h"

#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BLOCK_SIZE (128 * KIB)

int pack_header(struct packing *packing, struct archive_entry *entry, struct error *error)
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

int pack_new_folder(const struct packing *packing, const char *target, struct error *error)
{
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, target);
    archive_entry_set_mode(entry, AE_IFDIR | 0755);
    archive_entry_set_mtime(entry, time(NULL), 0);
    struct packing plain = {
        .tar = packing->tar, .uid = packing->uid, .gid = packing->gid, .mode = -1};
    return pack_header(&plain, entry, error);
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

int pack_open_file(const struct packing *packing, int file, const char *target, struct error *error)
{
    struct stat status;
    if (fstat(file, &status) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail_errno(error, "reading failed");
    AUTO_ENTRY struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, target);
    archive_entry_set_mode(entry, status.st_mode);
    archive_entry_set_size(entry, status.st_size);
    archive_entry_set_mtime(entry, status.st_mtime, 0);
    struct packing keyless = *packing;
    return pack_header(&keyless, entry, error) < 0
               ? -1
               : add_content(&keyless, packing->tar, file, status.st_size, error);
}

/* Times and owners are no part of it, so that a fresh checkout finds the cache. */
static void add_to_key(struct packing *packing, const char *path, struct archive_entry *entry)
{
    bool is_file = archive_entry_filetype(entry) == AE_IFREG;
    const char *link = archive_entry_symlink(entry);
    AUTO_FREE char *facts =
        xasprintf("%o %d %jd %s", archive_entry_mode(entry), archive_entry_xattr_count(entry),
                  is_file ? (intmax_t)archive_entry_size(entry) : 0, link ? link : "");
    key_add(&packing->key, path);
    key_add(&packing->key, facts);
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
        key_add(&packing->key, name);
        key_add(&packing->key, digest_of(value, size).text);
    }
}

static int pack_entry(struct packing *packing, const struct view *view, const struct node *node,
                      const char *target, struct error *error)
{
    AUTO_FREE char *path = view_path_of(view, node->name);
    AUTO_CLOSE int file = -1;
    AUTO_ENTRY struct archive_entry *entry = entry_from_node(node, &file);
    if (!entry && errno == ESTALE)
        return fail(error, "%.300s: it changed meanwhile", path);
    if (!entry)
        return fail_errno(error, "cannot read %.300s", path);
    int64_t size = archive_entry_filetype(entry) == AE_IFREG ? archive_entry_size(entry) : 0;
    add_to_key(packing, path, entry);
    archive_entry_copy_pathname(entry, target);
    struct archive_entry *unused = NULL;
    if (packing->tar)
        archive_entry_linkify(packing->links, &entry, &unused);
    struct archive *tar = archive_entry_hardlink(entry) ? NULL : packing->tar;
    if (pack_header(packing, entry, error) == 0 &&
        add_content(packing, tar, file, size, error) == 0)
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
    AUTO_FREE char *target = join_path(folder, name);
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

static int pack_found(struct packing *packing, struct view *view, const char *path,
                      const char *target, struct error *error)
{
    char name[PATH_MAX];
    struct node node;
    if (find_source(view, path, name, &node, error) < 0)
        return -1;
    key_add(&packing->key, path);
    if (!S_ISDIR(node.mode))
        return pack_entry(packing, view, &node, target, error);
    if (*name && view_enter(view, name) < 0)
        return fail_errno(error, "cannot read %.300s", path);
    return pack_folder(packing, view, target, error) < 0 ? -1 : 0;
}

/* Hard links are kept only within one source, as a later one may replace the name that they use. */
int pack_source(struct packing *packing, struct view *view, const char *path, const char *target,
                struct error *error)
{
    packing->links = archive_entry_linkresolver_new();
    if (!packing->links)
        return fail(error, "out of memory");
    archive_entry_linkresolver_set_strategy(packing->links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    int result = pack_found(packing, view, path, target, error);
    archive_entry_linkresolver_free(packing->links);
    packing->links = NULL;
    return result;
}
