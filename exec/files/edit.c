/* The worker for file.edit: inside the sandbox, with a command's rights. Its input is the old text
 * and then the new. */
#include "exec/files/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define LOCK_SECONDS 10
#define LINES_NAMED 20

struct edit {
    const char *path;
    struct buffer content, old, new;
};

static void edit_free(struct edit *edit)
{
    buffer_free(&edit->content);
    buffer_free(&edit->old);
    buffer_free(&edit->new);
}

static const char *find_old(const struct edit *edit, const char *from)
{
    size_t left = edit->content.size - (size_t)(from - edit->content.data);
    return memmem(from, left, edit->old.data, edit->old.size);
}

static size_t count_newlines(const char *from, const char *to)
{
    size_t count = 0;
    for (; from < to; from++)
        count += *from == '\n';
    return count;
}

static bool has_byte(const struct buffer *text, char byte)
{
    return memchr(buffer_text(text), byte, text->size) != NULL;
}

static bool is_all_crlf(const struct buffer *text)
{
    for (size_t i = 0; i < text->size; i++)
        if (text->data[i] == '\n' && (i == 0 || text->data[i - 1] != '\r'))
            return false;
    return has_byte(text, '\n');
}

static void convert_to_crlf(struct buffer *text)
{
    struct buffer converted = {0};
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == '\n')
            buffer_append_text(&converted, "\r");
        buffer_append(&converted, text->data + i, 1);
    }
    buffer_free(text);
    *text = converted;
}

/* Texts written with plain newlines take on the line ends of a file that has CRLF. */
static void adopt_line_ends(struct edit *edit)
{
    if (has_byte(&edit->old, '\r') || has_byte(&edit->new, '\r'))
        return;
    if (is_all_crlf(&edit->content) || !find_old(edit, edit->content.data)) {
        convert_to_crlf(&edit->old);
        convert_to_crlf(&edit->new);
    }
}

static int check_unique(const struct edit *edit, const char *first, struct error *error)
{
    const char *second = find_old(edit, first + 1);
    if (!second)
        return 0;
    /* Matches that overlap are ambiguous too, but counting them all would take quadratic time. */
    size_t step = find_old(edit, first + edit->old.size) ? edit->old.size : 1;
    AUTO_BUFFER struct buffer lines = {0};
    size_t count = 0;
    size_t line = 1;
    const char *counted = edit->content.data;
    for (const char *at = first; at && (step == edit->old.size || count < 2);
         at = find_old(edit, at + step)) {
        if (++count > LINES_NAMED)
            continue;
        line += count_newlines(counted, at);
        counted = at;
        buffer_printf(&lines, "%s%zu", count > 1 ? ", " : "", line);
    }
    return fail_as(error, "ambiguous",
                   "the old text matches %zu times in %.500s, on lines %s%s; include more of the "
                   "text around it, or set \"all\"",
                   count, edit->path, buffer_text(&lines), count > LINES_NAMED ? ", ..." : "");
}

static int replace(const struct edit *edit, bool all, struct buffer *result,
                   struct file_summary *summary, struct error *error)
{
    const char *rest = edit->content.data;
    const char *match = find_old(edit, rest);
    if (!match)
        return fail_as(error, "no_match",
                       "the old text matches 0 times in %s; it must be exact, white space included",
                       edit->path);
    if (!all && check_unique(edit, match, error) < 0)
        return -1;

    summary->line = 1 + count_newlines(rest, match);
    for (; match && !result->overflowed; match = find_old(edit, rest)) {
        buffer_append(result, rest, (size_t)(match - rest));
        buffer_append(result, edit->new.data, edit->new.size);
        rest = match + edit->old.size;
        summary->count++;
    }
    buffer_append(result, rest, edit->content.size - (size_t)(rest - edit->content.data));
    summary->size = result->size;
    if (result->overflowed)
        return fail_as(error, "too_large", "cannot edit %s: the result would be over %s",
                       edit->path, format_size(FILE_EDIT_MOST).text);
    return 0;
}

/* Edits of one file take turns, or one would undo another. Whoever held the lock has replaced the
 * file, so the name is looked up afresh. */
static int open_locked(const char *path, struct stat *status, struct error *error)
{
    double deadline = monotonic_seconds() + LOCK_SECONDS;
    do {
        AUTO_CLOSE int file = open_for_reading("edit", path, status, error);
        if (file < 0)
            return -1;
        struct stat now;
        if (flock(file, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
            usleep(2000);
        else if (stat_path(path, true, &now) == 0 && now.st_ino == status->st_ino)
            return take_fd(&file);
    } while (monotonic_seconds() < deadline);
    return fail_as(error, "busy", "cannot edit %s: another process has held its lock for %d s",
                   path, LOCK_SECONDS);
}

static int save(const char *path, const struct stat *old, mode_t allowed_bits,
                const struct buffer *content)
{
    AUTO_PLACE struct place place = {.folder = -1};
    AUTO_DRAFT struct draft draft = {.fd = -1};
    if (place_follow(path, &place) < 0 ||
        draft_replace(&draft, place.folder, place.name, old) < 0 ||
        write_all(draft.fd, content->data, content->size) < 0)
        return -1;
    return draft_commit(&draft, draft_kept_mode(&draft, old, allowed_bits));
}

static int receive_texts(struct edit *edit, const struct strings *options, struct error *error)
{
    uint64_t old_size = option_number(options, "old_size", 0);
    if (buffer_read_all(&edit->new, STDIN_FILENO) < 0 || old_size == 0 ||
        edit->new.size != old_size + option_number(options, "new_size", 0))
        return fail_as(error, "cut_off", "%s is unchanged: the texts did not arrive", edit->path);
    buffer_append(&edit->old, edit->new.data, old_size);
    buffer_drop_front(&edit->new, old_size);
    return 0;
}

int work_edit(const struct strings *options, struct error *error)
{
    __attribute__((cleanup(edit_free))) struct edit edit = {
        .path = option_text(options, "path", ""), .content.limit = FILE_EDIT_MOST};
    if (receive_texts(&edit, options, error) < 0)
        return -1;
    struct stat status;
    AUTO_CLOSE int file = open_locked(edit.path, &status, error);
    if (file < 0)
        return -1;
    if ((uint64_t)status.st_size > FILE_EDIT_MOST)
        return fail_as(error, "too_large", "cannot edit %s: it is over %s; use a command instead",
                       edit.path, format_size(FILE_EDIT_MOST).text);
    if (buffer_read_all(&edit.content, file) < 0)
        return fail_path(error, "read", edit.path);
    if (!option_set(options, "exact"))
        adopt_line_ends(&edit);

    AUTO_BUFFER struct buffer result = {.limit = FILE_EDIT_MOST};
    struct file_summary summary = {0};
    if (replace(&edit, option_set(options, "all"), &result, &summary, error) < 0)
        return -1;
    if (save(edit.path, &status, allowed_mode_bits(options), &result) < 0)
        return fail_path(error, "write", edit.path);
    return print_result(NULL, &summary, error);
}
