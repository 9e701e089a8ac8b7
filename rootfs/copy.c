/* Copies layers, as root of a sandbox's user namespace: in init for a flat copy, or in a child of
 * hutch for a snapshot.
 *
 * A volume may be changed while it is copied, so no link is followed and only folders and regular
 * files are opened. The walk keeps its own stack, so a tree may be of any depth. */
#include "rootfs/layers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define BLOCK_BYTES 512

struct level {
    struct level *parent;
    struct strings names;
    size_t next;
    size_t spent; /* on names, by this level and those above */
    struct stat source;
};

struct copy {
    struct stack stack; /* layer 0 is the copy */
    struct level *level;
    int work; /* holds a name for each copied file that has several */
    struct stat skipped;
    bool keeps_marks;
    uint64_t bytes; /* as the disk limit counts them */
};

static int destination(const struct copy *copy)
{
    return trail_folder(&copy->stack.layers[0]);
}

/* overlayfs stores a sandbox's own attribute "user.overlay.X" as "user.overlay.overlay.X". */
static bool belongs_to_overlayfs(const char *name)
{
    return starts_with(name, "user.overlay.") && !starts_with(name, "user.overlay.overlay.");
}

/* One that the store's filesystem or this namespace cannot hold is left out. A layer that keeps its
 * marks comes from that same filesystem, so there a lack of space is a full disk. */
static int copy_attributes(const struct copy *copy, int from, int to)
{
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    ssize_t total = flistxattr(from, names, sizeof(names));
    for (const char *name = names; name < names + MAX(total, 0); name += strlen(name) + 1) {
        if (belongs_to_overlayfs(name))
            continue;
        ssize_t size = fgetxattr(from, name, value, sizeof(value));
        if ((size < 0 || fsetxattr(to, name, value, (size_t)size, 0) < 0) &&
            (errno == EIO || errno == EDQUOT || (errno == ENOSPC && copy->keeps_marks)))
            return -1;
    }
    return 0;
}

/* An owner that has no id here becomes root, who must not inherit a setuid bit. */
static int copy_status(struct copy *copy, const char *name, const struct stat *source)
{
    int folder = destination(copy);
    mode_t mode = source->st_mode & ALLPERMS;
    if (fchownat(folder, name, source->st_uid, source->st_gid, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != EINVAL)
            return -1;
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
    }
    const struct timespec times[] = {source->st_atim, source->st_mtim};
    struct stat made;
    if ((!S_ISLNK(source->st_mode) && fchmodat(folder, name, mode, 0) < 0) ||
        utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0 ||
        fstatat(folder, name, &made, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    copy->bytes += (uint64_t)MAX(made.st_blocks, 1) * BLOCK_BYTES;
    return 0;
}

/* Holes stay holes: a small image can hold a sparse file that no disk could. */
static int copy_content(int from, int to, off_t size)
{
    for (off_t at = 0; at < size;) {
        at = lseek(from, at, SEEK_DATA);
        if (at < 0 && errno == ENXIO)
            break;
        off_t end = at < 0 ? -1 : lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return -1;
        /* The first shares blocks where the filesystem can, but works only within one. */
        ssize_t sent = copy_file_range(from, &at, to, NULL, (size_t)(end - at), 0);
        if (sent < 0)
            sent = sendfile(to, from, &at, (size_t)(end - at));
        if (sent < 0)
            return -1;
        if (sent == 0)
            break;
    }
    return ftruncate(to, size);
}

static int copy_file(struct copy *copy, const struct node *node)
{
    struct stat source;
    AUTO_CLOSE int from = node_open(node, &source);
    if (from < 0)
        return -1;
    int folder = destination(copy);
    AUTO_FREE char *identity =
        xasprintf("%jx-%jx", (uintmax_t)source.st_dev, (uintmax_t)source.st_ino);
    if (source.st_nlink > 1 && linkat(copy->work, identity, folder, node->name, 0) == 0)
        return 0;
    AUTO_CLOSE int to = openat(folder, node->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    /* Attributes come after the owner, whose change clears capabilities. */
    if (to < 0 || copy_content(from, to, source.st_size) < 0 ||
        copy_status(copy, node->name, &source) < 0 || copy_attributes(copy, from, to) < 0)
        return -1;
    return source.st_nlink > 1 ? linkat(folder, node->name, copy->work, identity, 0) : 0;
}

static int push_level(struct copy *copy, const struct stat *source)
{
    struct level *level = xcalloc(1, sizeof(*level));
    *level = (struct level){.parent = copy->level, .source = *source};
    level->spent = level->parent ? level->parent->spent : 0;
    copy->level = level;
    /* A volume that contains the store contains this very copy. */
    if (level->parent && source->st_dev == copy->skipped.st_dev &&
        source->st_ino == copy->skipped.st_ino)
        return 0;
    return stack_names(&copy->stack, &level->names, &level->spent);
}

static void drop_level(struct copy *copy)
{
    struct level *level = copy->level;
    copy->level = level->parent;
    strings_free(&level->names);
    free(level);
}

static const char *present_name(const struct level *level)
{
    return level->names.items[level->next - 1];
}

static int enter_folder(struct copy *copy, const struct node *node, const struct stat *source)
{
    if (mkdirat(destination(copy), node->name, 0700) < 0 ||
        stack_enter(&copy->stack, node->name) < 0)
        return -1;
    return push_level(copy, source);
}

/* A folder is finished last, since filling it changes its times, and a default ACL would spread. */
static int leave_folder(struct copy *copy)
{
    struct stat source = copy->level->source;
    drop_level(copy);
    if (!copy->level)
        return 0;
    for (size_t i = 1; i < copy->stack.count; i++) {
        if (copy->stack.layers[i].depth == copy->stack.depth) {
            int from = trail_folder(&copy->stack.layers[i]);
            if (copy_attributes(copy, from, destination(copy)) < 0 ||
                (copy->keeps_marks && folder_is_opaque(from) &&
                 fsetxattr(destination(copy), OPAQUE_ATTRIBUTE, "y", 1, 0) < 0))
                return -1;
            break;
        }
    }
    return stack_leave(&copy->stack) < 0 ? -1
                                         : copy_status(copy, present_name(copy->level), &source);
}

static int copy_entry(struct copy *copy, const char *name)
{
    struct node node;
    struct stat source;
    char target[PATH_MAX];
    int found = stack_find_lower(&copy->stack, name, &node);
    if (found < 0)
        return -1;
    if (found && !node.mode && copy->keeps_marks)
        return mknodat(destination(copy), name, S_IFCHR, 0);
    if (S_ISREG(node.mode))
        return copy_file(copy, &node);
    /* Devices and sockets would not work in a copy, and a deleted name has no mode. */
    if (!S_ISDIR(node.mode) && !S_ISLNK(node.mode) && !S_ISFIFO(node.mode))
        return 0;
    if (fstatat(node.folder, name, &source, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    source.st_mode = node.mode; /* one look decides what is made */
    if (S_ISDIR(node.mode))
        return enter_folder(copy, &node, &source);
    if (S_ISFIFO(node.mode)
            ? mkfifoat(destination(copy), name, 0600) < 0
            : node_link(&node, target) < 0 || symlinkat(target, destination(copy), name) < 0)
        return -1;
    return copy_status(copy, name, &source);
}

static int step(struct copy *copy)
{
    struct level *level = copy->level;
    if (level->next == level->names.count)
        return leave_folder(copy);
    const char *name = level->names.items[level->next++];
    bool is_repeat = level->next > 1 && strcmp(name, level->names.items[level->next - 2]) == 0;
    return is_repeat ? 0 : copy_entry(copy, name);
}

static int fail_copying(struct copy *copy, struct error *error)
{
    error_set_errno(error, "%s", "");
    for (; copy->level; drop_level(copy))
        if (copy->level->next > 0 && strlen(error->text) < sizeof(error->text) / 2)
            error_prepend(error, "/%s", present_name(copy->level));
    error_prepend(error, "cannot copy ");
    return -1;
}

static int add_layer(struct stack *stack, int dir, const char *name)
{
    int top = openat(dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (top >= 0)
        trail_push(&stack->layers[stack->count++], top);
    return top < 0 ? -1 : 0;
}

static int copy_layers(struct copy *copy, const int *lowers, size_t lower_count, int folder,
                       const char *upper)
{
    copy->stack =
        (struct stack){.layers = xcalloc(lower_count + 1, sizeof(struct trail)), .depth = 1};
    int result = add_layer(&copy->stack, folder, upper);
    for (size_t i = 0; i < lower_count && result == 0; i++)
        result = add_layer(&copy->stack, lowers[i], ".");
    if (result == 0)
        result = push_level(copy, &(struct stat){0});
    while (result == 0 && copy->level)
        result = step(copy);
    return result;
}

int layers_copy(struct layers_copy *job, struct error *error)
{
    struct copy copy = {
        .work = job->work, .skipped = job->skipped, .keeps_marks = job->keeps_marks};
    int result = copy_layers(&copy, job->sources, job->source_count, job->folder, job->name);
    if (result < 0)
        fail_copying(&copy, error);
    stack_close(&copy.stack);
    AUTO_DIR DIR *work = open_dir(job->work, ".");
    for (const struct dirent *entry; work && (entry = next_entry(work));)
        unlinkat(job->work, entry->d_name, 0);
    job->bytes = copy.bytes;
    return result;
}
