/* Writes one file's part of hutch-diff's patch, in git's format. libgit2 finds the hunks and the
 * object ids. */
#include "rootfs/diff/diff.h"

#include <errno.h>
#include <git2.h>
#include <string.h>

/* Finding hunks takes memory by the byte and by the line. Larger files go whole, as binary. */
#define LARGEST_TEXT (16 * MIB)
#define MOST_LINES 500000

struct side {
    unsigned mode; /* git's; 0 if the file is absent */
    size_t size;
    struct buffer content; /* all of it, unless `fd` is open */
    int fd;
    struct timespec changed;
    char id[GIT_OID_HEXSZ + 1];
};

static void side_free(struct side *side)
{
    buffer_free(&side->content);
    close_fd(&side->fd);
}

#define AUTO_SIDE __attribute__((cleanup(side_free)))

static int load_content(struct side *side, const struct node *node)
{
    if (S_ISLNK(node->mode)) {
        char target[PATH_MAX];
        ssize_t size = node_link(node, target);
        buffer_append_text(&side->content, target);
        side->size = side->content.size;
        return size < 0 ? -1 : 0;
    }
    struct stat status;
    side->fd = node_open(node, &status);
    if (side->fd < 0)
        return -1;
    side->size = (size_t)status.st_size;
    side->changed = status.st_ctim;
    if (side->size > LARGEST_TEXT) {
        errno = ESTALE;
        return status.st_size == node->size ? 0 : -1;
    }
    /* A file that is still growing is taken as far as it went when it was opened. */
    for (ssize_t got = 1; got > 0 && side->content.size < side->size;)
        if ((got = buffer_read(&side->content, side->fd, side->size - side->content.size)) < 0)
            return -1;
    side->size = side->content.size;
    close_fd(&side->fd);
    return 0;
}

static int load_side(struct side *side, const struct node *node)
{
    git_oid id = {0};
    if (node) {
        side->mode = S_ISLNK(node->mode) ? S_IFLNK : S_IFREG | (node->mode & S_IXUSR ? 0755 : 0644);
        if (load_content(side, node) < 0)
            return -1;
        AUTO_FREE char *open_file = xasprintf("/proc/self/fd/%d", side->fd);
        if (side->fd >= 0
                ? git_odb_hashfile(&id, open_file, GIT_OBJECT_BLOB)
                : git_odb_hash(&id, buffer_text(&side->content), side->size, GIT_OBJECT_BLOB)) {
            errno = ESTALE;
            return -1;
        }
    }
    git_oid_tostr(side->id, sizeof(side->id), &id);
    return 0;
}

/* Anything but UTF-8 counts as binary, so that a patch is valid text wherever it travels. */
static bool is_text(const struct side *side)
{
    const char *data = side->content.data;
    size_t lines = 0;
    for (size_t at = 0; at < side->content.size;) {
        int length = utf8_length(data + at, side->content.size - at);
        if (length <= 0 || data[at] == '\0' || (lines += data[at] == '\n') > MOST_LINES)
            return false;
        at += (size_t)length;
    }
    return side->fd < 0;
}

/* A space is quoted too: then no reader has to guess where the first name ends. */
static char *quote_name(const char *prefix, const char *name)
{
    AUTO_BUFFER struct buffer escaped = {0};
    for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_printf(&escaped, "\\%c", *at);
        else if (*at < ' ' || *at > '~')
            buffer_printf(&escaped, "\\%03o", *at);
        else
            buffer_append(&escaped, at, 1);
    }
    const char *quote = escaped.size != strlen(name) || strchr(name, ' ') ? "\"" : "";
    return xasprintf("%s%s%s%s", quote, prefix, buffer_text(&escaped), quote);
}

static int print_hunk_header(const git_diff_delta *delta, const git_diff_hunk *hunk, void *unused)
{
    (void)delta;
    (void)unused;
    output_format("@@ -%d,%d +%d,%d @@\n", hunk->old_start, hunk->old_lines, hunk->new_start,
                  hunk->new_lines);
    return 0;
}

static int print_hunk_line(const git_diff_delta *delta, const git_diff_hunk *hunk,
                           const git_diff_line *line, void *unused)
{
    (void)delta;
    (void)hunk;
    (void)unused;
    if (line->origin != GIT_DIFF_LINE_CONTEXT && line->origin != GIT_DIFF_LINE_ADDITION &&
        line->origin != GIT_DIFF_LINE_DELETION)
        return 0;
    output_text(&line->origin, 1);
    output_text(line->content, line->content_len);
    if (line->content_len == 0 || line->content[line->content_len - 1] != '\n')
        output_format("\n\\ No newline at end of file\n");
    return 0;
}

static int print_hunks(const struct side *old, const struct side *new)
{
    git_diff_options options;
    git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
    options.flags = GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC;
    if (git_diff_buffers(buffer_text(&old->content), old->size, NULL, buffer_text(&new->content),
                         new->size, NULL, &options, NULL, NULL, print_hunk_header, print_hunk_line,
                         NULL) == 0)
        return 0;
    errno = ENOMEM;
    return -1;
}

static int print_whole(const struct side *side)
{
    if (side->fd < 0)
        return print_literal(buffer_text(&side->content), -1, side->size);
    /* A large file is read twice, and its id must be that of what is printed. */
    struct stat status;
    if (print_literal(NULL, side->fd, side->size) < 0 || fstat(side->fd, &status) < 0)
        return -1;
    errno = ESTALE;
    return status.st_ctim.tv_sec == side->changed.tv_sec &&
                   status.st_ctim.tv_nsec == side->changed.tv_nsec
               ? 0
               : -1;
}

static void print_modes(const struct side *old, const struct side *new)
{
    if (!old->mode)
        output_format("new file mode %o\n", new->mode);
    else if (!new->mode)
        output_format("deleted file mode %o\n", old->mode);
    else if (old->mode != new->mode)
        output_format("old mode %o\nnew mode %o\n", old->mode, new->mode);
}

int print_file_patch(const struct node *old, const struct node *new, const char *name)
{
    AUTO_SIDE struct side before = {.fd = -1};
    AUTO_SIDE struct side after = {.fd = -1};
    if (load_side(&before, old) < 0 || load_side(&after, new) < 0)
        return -1;
    bool same_content = strcmp(before.id, after.id) == 0;
    if (same_content && before.mode == after.mode)
        return 0;

    AUTO_FREE char *old_name = quote_name("a/", name);
    AUTO_FREE char *new_name = quote_name("b/", name);
    output_format("diff --git %s %s\n", old_name, new_name);
    print_modes(&before, &after);
    if (same_content)
        return 0;
    output_format("index %s..%s", before.id, after.id);
    if (before.mode == after.mode)
        output_format(" %o", after.mode);
    output_format("\n");
    if (before.size == 0 && after.size == 0)
        return 0;

    if (is_text(&before) && is_text(&after)) {
        output_format("--- %s\n+++ %s\n", old ? old_name : "/dev/null",
                      new ? new_name : "/dev/null");
        return print_hunks(&before, &after);
    }
    /* The second hunk is for git apply --reverse. */
    output_format("GIT binary patch\n");
    return print_whole(&after) < 0 ? -1 : print_whole(&before);
}
