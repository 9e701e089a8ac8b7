/* Splits a Dockerfile into instructions. What each means is for its step to say. */
#include "sandbox/build/dockerfile.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define MAX_HEREDOCS 100

struct reader {
    const char *next, *end;
    unsigned line;
};

/* Without its line end; NULL after the last. */
static char *read_line(struct reader *reader)
{
    if (reader->next == reader->end)
        return NULL;
    const char *start = reader->next;
    const char *newline = memchr(start, '\n', (size_t)(reader->end - start));
    size_t length = (size_t)((newline ? newline : reader->end) - start);
    reader->next = newline ? newline + 1 : reader->end;
    reader->line++;
    return xstrndup(start, length - (length > 0 && start[length - 1] == '\r'));
}

static void trim_end(char *text)
{
    for (size_t length = strlen(text); length > 0 && strchr(BLANKS, text[length - 1]); length--)
        text[length - 1] = '\0';
}

/* The value in "# NAME = VALUE", or NULL. */
static const char *directive_value(const char *line, const char *name)
{
    line += strspn(line, BLANKS);
    if (*line++ != '#')
        return NULL;
    line += strspn(line, BLANKS);
    if (strncasecmp(line, name, strlen(name)) != 0)
        return NULL;
    line += strlen(name) + strspn(line + strlen(name), BLANKS);
    return *line == '=' ? line + 1 + strspn(line + 1, BLANKS) : NULL;
}

/* They stand before all else. To the rest of the parser they are comments. */
static int read_directives(struct reader reader, char *escape, struct error *error)
{
    for (;;) {
        AUTO_FREE char *line = read_line(&reader);
        if (!line)
            return 0;
        trim_end(line);
        const char *value = directive_value(line, "escape");
        if (value && strcmp(value, "\\") != 0 && strcmp(value, "`") != 0)
            return fail(error, "line %u: the escape character must be \\ or `", reader.line);
        if (value)
            *escape = *value;
        else if (!directive_value(line, "syntax") && !directive_value(line, "check"))
            return 0;
    }
}

/* Joins continued lines, among which comments and blank lines count for nothing. Returns the number
 * of the first, or 0 at the end. */
static unsigned read_joined(struct reader *reader, char escape, struct buffer *joined)
{
    unsigned first = 0;
    for (bool continues = true; continues;) {
        AUTO_FREE char *line = read_line(reader);
        if (!line)
            break;
        trim_end(line);
        const char *start = line + strspn(line, BLANKS);
        if (!*start || *start == '#')
            continue;
        size_t length = strlen(line);
        continues = line[length - 1] == escape && (length < 2 || line[length - 2] != escape);
        if (continues)
            line[length - 1] = '\0';
        buffer_append_text(joined, first ? line : start);
        first = first ? first : reader->line;
    }
    return first;
}

char *heredoc_name(const char *word)
{
    word += strspn(word, "0123456789");
    if (!starts_with(word, "<<"))
        return NULL;
    word += 2 + (word[2] == '-');
    size_t length = strlen(word);
    bool is_quoted = length >= 2 && strchr("'\"", word[0]) && word[length - 1] == word[0];
    AUTO_FREE char *name = xstrndup(word + is_quoted, length - (is_quoted ? 2 : 0));
    /* In $((1 <<2)) it is a shift. */
    return *name && !strpbrk(name, is_quoted ? "" : "<>()'\";|&") ? xstrdup(name) : NULL;
}

char *heredoc_content(const struct heredoc *heredoc)
{
    AUTO_BUFFER struct buffer content = {0};
    for (const char *line = heredoc->body; *line; line += strcspn(line, "\n") + 1) {
        line += heredoc->strips_tabs ? strspn(line, "\t") : 0;
        buffer_append(&content, line, strcspn(line, "\n") + 1);
    }
    return xstrdup(buffer_text(&content));
}

static int read_body(struct reader *reader, struct heredoc *heredoc)
{
    AUTO_BUFFER struct buffer body = {0};
    for (;;) {
        AUTO_FREE char *line = read_line(reader);
        if (!line)
            return -1;
        if (strcmp(line + (heredoc->strips_tabs ? strspn(line, "\t") : 0), heredoc->name) == 0)
            break;
        buffer_printf(&body, "%s\n", line);
    }
    heredoc->body = xstrdup(buffer_text(&body));
    return 0;
}

/* Turns << EOF into <<EOF. In a line with arithmetic, as $(( 1 << n )), it is taken for a shift. */
static void join_heredoc_words(char *text)
{
    if (strstr(text, "(("))
        return;
    AUTO_STRINGS struct strings words = {0};
    split_words(text, '\\', &words);
    const char *from = text;
    for (size_t i = 0; i < words.count; i++) {
        const char *sign = words.items[i] + strspn(words.items[i], "0123456789");
        size_t length = strlen(words.items[i]);
        size_t blanks = strspn(from + length, BLANKS);
        size_t kept = length + (strcmp(sign, "<<") == 0 || strcmp(sign, "<<-") == 0 ? 0 : blanks);
        memmove(text, from, kept);
        text += kept;
        from += length + blanks;
    }
    *text = '\0';
}

static int read_heredocs(struct reader *reader, struct instruction *instruction,
                         struct error *error)
{
    const char *keyword = instruction->keyword;
    if (*instruction->text == '[' &&
        strchr("\"]", instruction->text[1 + strspn(instruction->text + 1, BLANKS)]))
        return 0;
    if (strcmp(keyword, "RUN") != 0 && strcmp(keyword, "COPY") != 0 && strcmp(keyword, "ADD") != 0)
        return 0;
    join_heredoc_words(instruction->text);
    AUTO_STRINGS struct strings words = {0};
    split_words(instruction->text, '\\', &words);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        AUTO_FREE char *name = heredoc_name(word);
        if (!name)
            continue;
        if (instruction->heredoc_count == MAX_HEREDOCS)
            return fail(error, "over %d heredocs; split the instruction", MAX_HEREDOCS);
        instruction->heredocs = xreallocarray(instruction->heredocs, instruction->heredoc_count + 1,
                                              sizeof(struct heredoc));
        struct heredoc *heredoc = &instruction->heredocs[instruction->heredoc_count++];
        *heredoc = (struct heredoc){.name = xstrdup(name),
                                    .is_quoted = strchr("'\"", word[strlen(word) - 1]) != NULL,
                                    .strips_tabs = strstr(word, "<<")[2] == '-'};
        if (read_body(reader, heredoc) < 0)
            return fail(error, "the heredoc never ends; close it with a line that is just %.100s",
                        name);
    }
    return 0;
}

static void split_instruction(const char *line, char escape, struct instruction *instruction)
{
    line += strspn(line, BLANKS);
    size_t length = strcspn(line, BLANKS);
    instruction->keyword = xstrndup(line, length);
    for (char *letter = instruction->keyword; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    line += length + strspn(line + length, BLANKS);
    AUTO_STRINGS struct strings words = {0};
    if (starts_with(line, "--"))
        split_words(line, escape, &words);
    for (size_t i = 0; i < words.count && starts_with(words.items[i], "--"); i++) {
        line += strlen(words.items[i]);
        line += strspn(line, BLANKS);
        if (!words.items[i][2])
            break;
        strings_add(&instruction->flags, words.items[i]);
    }
    instruction->text = xstrdup(line);
    trim_end(instruction->text);
}

static int check_text(const char *text, size_t size, struct error *error)
{
    if (size > MAX_DOCKERFILE_SIZE)
        return fail(error, "it is over %zu MiB; keep data in files, and COPY them",
                    MAX_DOCKERFILE_SIZE / MIB);
    if (memchr(text, '\0', size))
        return fail(error, "it holds a NUL byte, as UTF-16 does; save it as UTF-8");
    return 0;
}

int dockerfile_parse(const char *text, size_t size, struct dockerfile *file, struct error *error)
{
    *file = (struct dockerfile){.escape = '\\'};
    struct reader reader = {text, text + size};
    if (size >= strlen(BYTE_ORDER_MARK) && !memcmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        reader.next += strlen(BYTE_ORDER_MARK);
    if (check_text(text, size, error) < 0 || read_directives(reader, &file->escape, error) < 0)
        return -1;
    for (size_t capacity = 0;;) {
        AUTO_BUFFER struct buffer joined = {0};
        unsigned line = read_joined(&reader, file->escape, &joined);
        if (line == 0)
            return 0;
        if (file->count == MAX_INSTRUCTIONS)
            return fail(error, "line %u: over %d instructions; join some", line, MAX_INSTRUCTIONS);
        if (file->count == capacity) {
            capacity = 2 * capacity + 16;
            file->instructions =
                xreallocarray(file->instructions, capacity, sizeof(struct instruction));
        }
        struct instruction *instruction = &file->instructions[file->count++];
        *instruction = (struct instruction){.line = line};
        split_instruction(buffer_text(&joined), file->escape, instruction);
        if (read_heredocs(&reader, instruction, error) < 0) {
            error_prepend(error, "line %u: ", line);
            return -1;
        }
    }
}

void dockerfile_free(struct dockerfile *file)
{
    for (size_t i = 0; i < file->count; i++) {
        struct instruction *instruction = &file->instructions[i];
        for (size_t j = 0; j < instruction->heredoc_count; j++) {
            free(instruction->heredocs[j].name);
            free(instruction->heredocs[j].body);
        }
        free(instruction->heredocs);
        free(instruction->keyword);
        free(instruction->text);
        strings_free(&instruction->flags);
    }
    free(file->instructions);
    *file = (struct dockerfile){0};
}
