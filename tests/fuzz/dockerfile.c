/* Dockerfiles, their words and .dockerignore: line ends and a byte order mark change nothing, a
 * quoted word comes back as it was, and no path that was cleaned leads upwards. */
#include "sandbox/build/dockerfile.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

#define AUTO_DOCKERFILE __attribute__((cleanup(dockerfile_free)))

static void check_words(const char *text, char escape)
{
    AUTO_STRINGS struct strings variables = {0};
    strings_add(&variables, "A=a/b.c d");
    strings_add(&variables, "EMPTY=");
    struct scope scope = {&variables, escape, &(size_t){0}};
    struct error error;
    AUTO_STRINGS struct strings words = {0};
    split_words(text, escape, &words);
    for (size_t i = 0; i < words.count; i++) {
        require(*words.items[i]);
        free(expand_word(words.items[i], &scope, &error));
    }
    free(expand_document(text, &scope, &error));
    AUTO_FREE char *quoted = xasprintf("'%s'", text);
    AUTO_FREE char *again = expand_word(quoted, &scope, &error);
    require(strchr(text, '\'') || (again && strcmp(again, text) == 0));
}

static void check_same(const struct instruction *one, const struct instruction *other)
{
    require(one->line == other->line && strcmp(one->keyword, other->keyword) == 0);
    require(one->flags.count == other->flags.count && strcmp(one->text, other->text) == 0);
    require(one->heredoc_count == other->heredoc_count);
    for (size_t i = 0; i < one->heredoc_count; i++) {
        AUTO_FREE char *content = heredoc_content(&one->heredocs[i]);
        AUTO_FREE char *other_content = heredoc_content(&other->heredocs[i]);
        require(strcmp(content, other_content) == 0);
    }
}

static void check_dockerfile(const char *text, size_t size)
{
    struct error error;
    AUTO_DOCKERFILE struct dockerfile file = {0};
    if (dockerfile_parse(text, size, &file, &error) < 0) {
        require(starts_with(error.text, "line ") || memchr(text, '\0', size));
        return;
    }
    for (size_t i = 0; i < file.count; i++)
        check_words(file.instructions[i].text, file.escape);
    if (strchr(text, '\r') || starts_with(text, "\xef\xbb\xbf"))
        return;
    AUTO_BUFFER struct buffer windows = {0};
    buffer_append_text(&windows, "\xef\xbb\xbf");
    for (size_t i = 0; i < size; i++)
        buffer_append(&windows, text[i] == '\n' ? "\r\n" : text + i, text[i] == '\n' ? 2 : 1);
    AUTO_DOCKERFILE struct dockerfile same = {0};
    require(dockerfile_parse(windows.data, windows.size, &same, &error) == 0);
    require(same.count == file.count && same.escape == file.escape);
    for (size_t i = 0; i < file.count; i++)
        check_same(&file.instructions[i], &same.instructions[i]);
}

/* The first line is a path, and the others are patterns. */
static void check_ignore(const char *text, size_t size)
{
    size_t length = strcspn(text, "\n");
    AUTO_FREE char *line = xstrndup(text, length);
    AUTO_FREE char *path = clean_relative(line);
    AUTO_FREE char *framed = xasprintf("/%s/", path);
    require(!strstr(framed, "/../") && (!*path || !strstr(framed, "//")));
    struct ignore_list list = {0};
    if (ignore_parse(text + length, size - length, &list, &(struct error){0}) == 0 && *path) {
        AUTO_FREE char *below = xasprintf("%s/a.c", path);
        require(!is_ignored(&list, path) || may_spare_within(&list, path) ||
                is_ignored(&list, below));
    }
    strings_free(&list.patterns);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xcalloc(size + 1, 1);
    memcpy(text, data, size);
    check_dockerfile(text, size);
    check_ignore(text, size);
    return 0;
}
