/* Shows, makes and undoes one change of `hutch setup`. Runs as root, on paths that only root can
 * write. */
#include "cli/setup.h"
#include "rootfs/store.h"
#include "sandbox/host.h"

#include <errno.h>
#include <fcntl.h>
#include <shadow.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_WORDS 4
#define RANGE_IS_IN_USE "A store that was made with this range cannot be used without it.\n"

/* The programs that start and end a change get its subject as their last word. */
static const struct kind {
    const char *name, *purpose;
    bool is_line; /* in a file that others have lines in; else a whole file */
    const char *start[MAX_WORDS], *end[MAX_WORDS], *reload[MAX_WORDS];
    const char *caution_on_undo;
} kinds[CHANGE_KINDS] = {
    [CHANGE_PROFILE] = {"profile", "An AppArmor profile, so that hutch may make user namespaces",
                        .start = {"apparmor_parser", "--skip-cache", "--replace"},
                        .end = {"apparmor_parser", "--skip-cache", "--remove"}},
    [CHANGE_UIDS] = {"uids", "A range of user ids, so that a sandbox can have several users",
                     .is_line = true, .caution_on_undo = RANGE_IS_IN_USE},
    [CHANGE_GIDS] = {"gids", "A range of group ids, so that a sandbox can have several groups",
                     .is_line = true, .caution_on_undo = RANGE_IS_IN_USE},
    [CHANGE_DELEGATION] = {"delegation", "Cgroup controllers for the user, so that limits are hard",
                           .reload = {"systemctl", "daemon-reload"}},
    [CHANGE_LINGER] = {"linger",
                       "The user's systemd, and so their own services, running without a login",
                       .start = {"loginctl", "enable-linger"},
                       .end = {"loginctl", "disable-linger"}},
};

static const struct kind *kind_of(const cJSON *change)
{
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (strcmp(kinds[i].name, json_string(change, "kind", "")) == 0)
            return &kinds[i];
    return NULL;
}

static const char *subject_of(const cJSON *change)
{
    return json_string(change, "subject", "");
}

bool change_is_known(const cJSON *change)
{
    return kind_of(change) && *subject_of(change) && *json_string(change, "text", "absent");
}

cJSON *change_new(enum change_kind kind, const char *subject, const char *text)
{
    cJSON *change = cJSON_CreateObject();
    cJSON_AddStringToObject(change, "kind", kinds[kind].name);
    cJSON_AddStringToObject(change, "subject", subject);
    if (!text)
        return change;
    cJSON_AddStringToObject(change, "text", text);
    AUTO_FREE char *holder = xstrdup(subject);
    if (!kinds[kind].is_line)
        *strrchr(holder, '/') = '\0';
    if (access(holder, F_OK) < 0)
        cJSON_AddStringToObject(change, "made", holder);
    return change;
}

static void list_words(const char *const *program, const char *last, struct strings *words)
{
    for (; *program; program++)
        strings_add(words, *program);
    if (words->count > 0 && last)
        strings_add(words, last);
}

/* ---- Showing ---- */

void print_lines(const char *indent, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        AUTO_BUFFER struct buffer line = {0};
        append_printable(&line, text, length);
        printf("%s%s\n", length > 0 ? indent : "", buffer_text(&line));
        text += length + (text[length] == '\n');
    }
}

static void show_program(const char *const *program, const char *last)
{
    AUTO_STRINGS struct strings words = {0};
    list_words(program, last, &words);
    AUTO_BUFFER struct buffer line = {0};
    append_command_line(&line, &words);
    print_lines("  run ", buffer_text(&line));
}

void change_show(const cJSON *change, bool undoing)
{
    static const char *const verbs[2][2] = {{"write", "add to"}, {"remove", "remove from"}};
    const struct kind *kind = kind_of(change);
    const char *subject = subject_of(change);
    const char *text = json_string(change, "text", NULL);
    printf("\n%s:\n", kind->purpose);
    if (undoing)
        show_program(kind->end, subject);
    if (text) {
        printf("  %s %s\n", verbs[undoing][kind->is_line], subject);
        print_lines("      ", text);
    }
    if (!undoing)
        show_program(kind->start, subject);
    show_program(kind->reload, NULL);
    if (undoing && kind->caution_on_undo)
        print_lines("  ", kind->caution_on_undo);
    if (!undoing && kind == &kinds[CHANGE_PROFILE]) {
        AUTO_FREE char *prefix = installed_path("");
        AUTO_FREE char *warning = host_profile_warning(prefix);
        print_lines("  ", warning);
    }
}

/* ---- A line of /etc/subuid or /etc/subgid. The file is edited in place, which keeps its mode and
 * its labels. ---- */

static int append_range(int file, const struct buffer *content, const cJSON *change,
                        struct error *error)
{
    const char *line = json_string(change, "text", "");
    const char *numbers = strchr(line, ':');
    if (!numbers || subids_overlap(buffer_text(content), (uint32_t)strtoul(numbers + 1, NULL, 10)))
        return fail(error, "%s has changed meanwhile; run hutch setup again", subject_of(change));
    bool is_ended = content->size == 0 || content->data[content->size - 1] == '\n';
    AUTO_FREE char *addition = xasprintf("%s%s", is_ended ? "" : "\n", line);
    if (write_all(file, addition, strlen(addition)) == 0 && fsync(file) == 0)
        return 0;
    error_set_errno(error, "cannot write %s", subject_of(change));
    /* Part of a line could give away other ids. */
    return ftruncate(file, (off_t)content->size) < 0 ? fail_hint(error, "check its last line") : -1;
}

static int remove_range(int file, const struct buffer *content, const cJSON *change,
                        struct error *error)
{
    AUTO_FREE char *all = xasprintf("\n%s", buffer_text(content));
    AUTO_FREE char *line = xasprintf("\n%s", json_string(change, "text", ""));
    const char *found = strstr(all, line);
    if (!found)
        return 0;
    size_t start = (size_t)(found - all);
    size_t end = start + strlen(line) - 1;
    size_t size = content->size - (end - start);
    if (lseek(file, (off_t)start, SEEK_SET) < 0 ||
        write_all(file, content->data + end, content->size - end) < 0 ||
        ftruncate(file, (off_t)size) < 0 || fsync(file) < 0)
        return fail_errno(error, "cannot write %s", subject_of(change));
    if (size == 0 && json_get(change, "made"))
        unlink(subject_of(change));
    return 0;
}

static int edit_ranges(const cJSON *change, bool adding, struct error *error)
{
    /* useradd and its kin take this lock too. */
    if (lckpwdf() < 0)
        return fail_errno(error, "cannot lock the lists of users");
    AUTO_CLOSE int file =
        open(subject_of(change), O_RDWR | O_CLOEXEC | (adding ? O_CREAT : 0), 0644);
    AUTO_BUFFER struct buffer content = {0};
    int result = 0;
    if (file >= 0 && buffer_read_all(&content, file) == 0)
        result = (adding ? append_range : remove_range)(file, &content, change, error);
    else if (adding || errno != ENOENT)
        result = fail_errno(error, "cannot open %s", subject_of(change));
    ulckpwdf();
    return result;
}

/* ---- A whole file, and programs ---- */

static int remove_file(const cJSON *change, struct error *error)
{
    if (unlink(subject_of(change)) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot remove %s", subject_of(change));
    if (json_get(change, "made"))
        rmdir(json_string(change, "made", "")); /* unless it holds another's file by now */
    return 0;
}

static int write_file(const cJSON *change, const char *text, struct error *error)
{
    const char *folder = json_string(change, "made", NULL);
    if (folder && mkdir(folder, 0755) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot make %s", folder);
    if (create_file(AT_FDCWD, subject_of(change), 0644, text) == 0)
        return 0;
    error_set_errno(error, "cannot write %s", subject_of(change));
    if (error->code != EEXIST)
        remove_file(change, &(struct error){0});
    return -1;
}

static int run(const char *const *program, const char *last, struct error *error)
{
    AUTO_STRINGS struct strings words = {0};
    list_words(program, last, &words);
    return words.count == 0 ? 0 : run_system_program((const char **)words.items, NULL, error);
}

int change_apply(const cJSON *change, struct error *error)
{
    const struct kind *kind = kind_of(change);
    if (kind->is_line)
        return edit_ranges(change, true, error);
    const char *text = json_string(change, "text", NULL);
    if (text && write_file(change, text, error) < 0)
        return -1;
    if (run(kind->start, subject_of(change), error) == 0 && run(kind->reload, NULL, error) == 0)
        return 0;
    if (text)
        remove_file(change, &(struct error){0});
    return -1;
}

int change_undo(const cJSON *change, struct error *error)
{
    const struct kind *kind = kind_of(change);
    if (kind->is_line)
        return edit_ranges(change, false, error);
    const char *text = json_string(change, "text", NULL);
    AUTO_BUFFER struct buffer content = {0};
    if (text && read_file(AT_FDCWD, subject_of(change), &content) == 0 &&
        strcmp(buffer_text(&content), text) != 0) {
        notice("%s was edited after setup wrote it, and stays", subject_of(change));
        return 0;
    }
    /* This fails if someone has ended it by hand, which must not keep the rest from being undone.
     */
    if (run(kind->end, subject_of(change), error) < 0)
        notice("%s", error->text);
    if (text && remove_file(change, error) < 0)
        return -1;
    return run(kind->reload, NULL, error);
}
