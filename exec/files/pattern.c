/* Turns file.search's patterns and globs into POSIX extended regular expressions. */
#include "exec/files/private.h"

#include <ctype.h>
#include <string.h>

static void append_literal(struct buffer *out, char c)
{
    if (strchr("\\^$.[|()*+?{", c))
        buffer_append_text(out, "\\");
    buffer_append(out, &c, 1);
}

/* What Perl's escape means between brackets. POSIX would take "\d" for a plain "d", in silence. */
static const char *class_of_escape(char letter)
{
    switch (letter) {
    case 'd':
        return "0-9";
    case 'w':
        return "_[:alnum:]";
    case 's':
        return "[:space:]";
    case 't':
        return "\t";
    default:
        return NULL;
    }
}

static int fail_escape(struct error *error, char letter)
{
    return fail_as(error, "bad_pattern",
                   "\\%c is not supported there: a pattern is a POSIX extended regular expression "
                   "for one line, with no back-references; set \"fixed\" to find plain text",
                   letter);
}

/* Copies a bracket expression from after its "[", and moves *pattern past its "]". */
static int translate_brackets(struct buffer *out, const char **pattern, struct error *error)
{
    const char *at = *pattern;
    buffer_append_text(out, *at == '^' ? "[^" : "[");
    at += *at == '^';
    for (const char *first = at; *at && (*at != ']' || at == first);) {
        const char *class_end = starts_with(at, "[:") ? strstr(at, ":]") : NULL;
        if (at[0] == '\\' && class_of_escape(at[1])) {
            buffer_append_text(out, class_of_escape(at[1]));
            at += 2;
        } else if (at[0] == '\\' && isalnum((unsigned char)at[1])) {
            return fail_escape(error, at[1]);
        } else if (at[0] == '\\' && at[1]) {
            buffer_printf(out, "[.%c.]", at[1]);
            at += 2;
        } else {
            size_t size = class_end ? (size_t)(class_end + 2 - at) : 1;
            buffer_append(out, at, size);
            at += size;
        }
    }
    buffer_append_text(out, *at ? "]" : "");
    *pattern = at + (*at != '\0');
    return 0;
}

static int translate_escape(struct buffer *out, char letter, struct error *error)
{
    if (class_of_escape(letter))
        buffer_printf(out, "[%s]", class_of_escape(letter));
    else if (letter == 'D')
        buffer_append_text(out, "[^0-9]");
    else if (strchr("bBSW<>", letter))
        buffer_printf(out, "\\%c", letter);
    else if (isalnum((unsigned char)letter))
        return fail_escape(error, letter);
    else
        append_literal(out, letter);
    return 0;
}

/* The length of the *, +, ? or {2,3} at `at`; 0 if there is none. */
static size_t repetition_length(const char *at)
{
    size_t inside = *at == '{' ? strspn(at + 1, "0123456789,") : 0;
    if (inside > 0 && at[inside + 1] == '}')
        return inside + 2;
    return strchr("*+?", *at) ? 1 : 0;
}

static int translate_pattern(struct buffer *out, const char *at, struct error *error)
{
    while (*at) {
        if (starts_with(at, "(?:")) {
            buffer_append_text(out, "(");
            at += 3;
        } else if (at[0] == '\\' && at[1]) {
            if (translate_escape(out, at[1], error) < 0)
                return -1;
            at += 2;
        } else if (at[0] == '[') {
            at++;
            if (translate_brackets(out, &at, error) < 0)
                return -1;
        } else if (repetition_length(at) > 0) {
            /* Perl's lazy "+?" finds the same lines as "+". To POSIX it would mean "*". */
            size_t length = repetition_length(at);
            buffer_append(out, at, length);
            at += length + (at[length] == '?');
        } else {
            buffer_append(out, at++, 1);
        }
    }
    return 0;
}

static int compile(regex_t *regex, const struct buffer *expression, int flags, const char *what,
                   struct error *error)
{
    int code = regcomp(regex, buffer_text(expression), REG_EXTENDED | flags);
    if (code == 0)
        return 0;
    char reason[128];
    regerror(code, regex, reason, sizeof(reason));
    return fail_as(error, "bad_pattern", "the %s is not valid: %s", what, reason);
}

int compile_pattern(regex_t *regex, const char *pattern, bool fixed, bool ignore_case,
                    struct error *error)
{
    if (strchr(pattern, '\n'))
        return fail_as(error, "bad_pattern", "a pattern cannot span lines; search for one of them");
    AUTO_BUFFER struct buffer expression = {0};
    if (fixed) {
        for (const char *at = pattern; *at; at++)
            append_literal(&expression, *at);
    } else if (translate_pattern(&expression, pattern, error) < 0) {
        return -1;
    }
    if (compile(regex, &expression, ignore_case ? REG_ICASE : 0, "pattern", error) < 0)
        return fail_hint(error, "set \"fixed\" to find plain text");
    return 0;
}

/* Translates the first token of a glob and returns its length. */
static size_t translate_glob_token(struct buffer *out, const char *at, int *open_braces)
{
    static const struct {
        const char *glob, *expression;
    } wildcards[] = {{"**/", "(.*/)?"}, {"**", ".*"}, {"*", "[^/]*"}, {"?", "[^/]"}};
    for (size_t i = 0; i < COUNT(wildcards); i++) {
        if (starts_with(at, wildcards[i].glob)) {
            buffer_append_text(out, wildcards[i].expression);
            return strlen(wildcards[i].glob);
        }
    }
    const char *set_end = at[0] == '[' && at[1] ? strchr(at + 2, ']') : NULL;
    if (set_end) {
        buffer_printf(out, "[%c%.*s]", at[1] == '!' ? '^' : at[1], (int)(set_end - at - 2), at + 2);
        return (size_t)(set_end + 1 - at);
    }
    if (at[0] == '{' || (*open_braces > 0 && (at[0] == ',' || at[0] == '}'))) {
        *open_braces += (at[0] == '{') - (at[0] == '}');
        buffer_append_text(out, at[0] == '{' ? "(" : at[0] == ',' ? "|" : ")");
        return 1;
    }
    size_t escaped = at[0] == '\\' && at[1];
    append_literal(out, at[escaped]);
    return 1 + escaped;
}

int compile_glob(regex_t *regex, const char *glob, struct error *error)
{
    AUTO_BUFFER struct buffer expression = {0};
    /* With no slash, it is for a file's name in any folder. */
    buffer_append_text(&expression, strchr(glob, '/') ? "^" : "(^|/)");
    int open_braces = 0;
    for (const char *at = glob + (starts_with(glob, "./") ? 2 : 0); *at;)
        at += translate_glob_token(&expression, at, &open_braces);
    buffer_append_text(&expression, "$");
    return compile(regex, &expression, REG_NOSUB, "glob", error);
}
