/* The quotes and variables of a Dockerfile: a small part of a shell's, which runs nothing. */
#include "sandbox/build/dockerfile.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NESTING 32
/* Comparisons of two characters that count as one byte of expansion. */
#define COMPARISONS_PER_BYTE 64

void split_words(const char *text, char escape, struct strings *words)
{
    while (*(text += strspn(text, " \t"))) {
        const char *start = text;
        for (char quote = 0; *text && (quote || !strchr(" \t", *text)); text++) {
            if (*text == escape && quote != '\'' && text[1])
                text++;
            else if (*text == quote)
                quote = 0;
            else if (!quote && strchr("'\"", *text))
                quote = *text;
        }
        strings_take(words, xstrndup(start, (size_t)(text - start)));
    }
}

struct lexer {
    const char *next;
    const struct scope *scope;
    bool has_quotes;
    int depth;
    struct error *error;
};

static int read_until(struct lexer *lexer, char stop, struct buffer *out);

static char *read_name(struct lexer *lexer)
{
    const char *start = lexer->next;
    while (isalnum((unsigned char)*lexer->next) || *lexer->next == '_')
        lexer->next++;
    return xstrndup(start, (size_t)(lexer->next - start));
}

/* Each end of the value is tried, and each try may compare the pattern at each place. */
static bool may_trim(const struct scope *scope, uint64_t length, uint64_t pattern_size)
{
    if (length > MAX_EXPANDED_SIZE)
        return false;
    *scope->expanded += length * length * (pattern_size + 1) / COMPARISONS_PER_BYTE;
    return *scope->expanded <= MAX_EXPANDED_TOTAL;
}

/* ${NAME#PATTERN} and its three kin. */
static void append_trimmed(struct buffer *out, const char *value, char side, bool longest,
                           const char *pattern)
{
    size_t length = strlen(value);
    for (size_t step = 0; step <= length; step++) {
        size_t size = longest ? length - step : step;
        AUTO_FREE char *part = xstrndup(side == '#' ? value : value + length - size, size);
        if (fnmatch(pattern, part, 0) == 0) {
            buffer_append(out, side == '#' ? value + size : value, length - size);
            return;
        }
    }
    buffer_append_text(out, value);
}

/* From after the name to after the closing brace. */
static int apply_modifier(struct lexer *lexer, const char *name, const char *value,
                          struct buffer *out)
{
    bool minds_empty = *lexer->next == ':';
    lexer->next += minds_empty;
    char sign = *lexer->next;
    if (!sign || !strchr(minds_empty ? "-+?" : "-+?#%", sign))
        return fail(lexer->error,
                    "${%.100s...} can go on only with }, :-, :+, :?, -, +, ?, # or %%", name);
    bool trims = sign == '#' || sign == '%';
    bool is_doubled = trims && lexer->next[1] == sign;
    lexer->next += 1 + is_doubled;
    AUTO_BUFFER struct buffer word = {.limit = MAX_EXPANDED_SIZE};
    if (read_until(lexer, '}', &word) < 0)
        return -1;

    bool is_set = value && (*value || !minds_empty);
    if (trims && is_set && !may_trim(lexer->scope, strlen(value), word.size))
        return fail(lexer->error, "%.100s is too long to trim; do that in a RUN", name);
    if (sign == '?' && !is_set)
        return fail(lexer->error, "%.100s: %.300s", name,
                    word.size > 0 ? word.data : "it is not set; give it with --build-arg");
    if (trims)
        append_trimmed(out, is_set ? value : "", sign, is_doubled, buffer_text(&word));
    else if (sign == '+')
        buffer_append_text(out, is_set ? buffer_text(&word) : "");
    else
        buffer_append_text(out, is_set ? value : buffer_text(&word));
    return 0;
}

/* From after the dollar sign. */
static int read_variable(struct lexer *lexer, struct buffer *out)
{
    bool has_braces = *lexer->next == '{';
    lexer->next += has_braces;
    AUTO_FREE char *name = read_name(lexer);
    if (!*name && has_braces)
        return fail(lexer->error, "${ must be followed by the name of a variable");
    const char *value = *name ? env_get(lexer->scope->variables, name) : "$";
    *lexer->scope->expanded += value ? strlen(value) : 0;
    if (*lexer->scope->expanded > MAX_EXPANDED_TOTAL)
        return fail(lexer->error, "variables expand to over %zu MiB in all",
                    MAX_EXPANDED_TOTAL / MIB);
    if (has_braces && *lexer->next != '}')
        return apply_modifier(lexer, name, value, out);
    lexer->next += has_braces;
    buffer_append_text(out, value ? value : "");
    return 0;
}

static int read_character(struct lexer *lexer, char stop, struct buffer *out)
{
    char escape = lexer->scope->escape;
    char character = *lexer->next++;
    bool is_bare = lexer->has_quotes && stop != '"';
    if (character == '$')
        return read_variable(lexer, out);
    if (is_bare && (character == '"' || character == '\''))
        return read_until(lexer, character, out);
    char after = *lexer->next;
    if (character == escape && after &&
        (is_bare || after == '$' || after == escape || (after == '"' && stop == '"')))
        character = *lexer->next++;
    buffer_append(out, &character, 1);
    return 0;
}

static int read_until(struct lexer *lexer, char stop, struct buffer *out)
{
    if (++lexer->depth > MAX_NESTING)
        return fail(lexer->error, "variables are nested over %d deep", MAX_NESTING);
    while (*lexer->next != stop) {
        if (!*lexer->next)
            return fail(lexer->error, "a closing %c is missing", stop);
        if (stop == '\'')
            buffer_append(out, lexer->next++, 1);
        else if (read_character(lexer, stop, out) < 0)
            return -1;
        if (out->overflowed)
            return fail(lexer->error, "it expands to over %zu MiB", MAX_EXPANDED_SIZE / MIB);
    }
    lexer->next += stop != '\0';
    lexer->depth--;
    return 0;
}

static char *expand(struct lexer lexer)
{
    AUTO_BUFFER struct buffer out = {.limit = MAX_EXPANDED_SIZE};
    return read_until(&lexer, '\0', &out) < 0 ? NULL : xstrdup(buffer_text(&out));
}

char *expand_word(const char *word, const struct scope *scope, struct error *error)
{
    return expand((struct lexer){word, scope, true, 0, error});
}

char *expand_document(const char *text, const struct scope *scope, struct error *error)
{
    return expand((struct lexer){text, scope, false, 0, error});
}
