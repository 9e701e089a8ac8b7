/* Reads the output of bash's `export -p`. The text comes from the sandbox, and what is made of it
 * only goes back there. */
#include "exec/exec.h"

#include <string.h>

/* The inside of "...": a backslash quotes the next character. */
static const char *read_double_quoted(const char *at, struct buffer *value)
{
    for (; *at && *at != '"'; at++) {
        if (*at == '\\' && at[1])
            at++;
        buffer_append(value, at, 1);
    }
    return at;
}

/* The inside of $'...', which bash 5.2 uses for control characters. */
static const char *read_escaped(const char *at, struct buffer *value)
{
    static const char letters[] = "abEefnrtv";
    static const char meanings[] = "\a\b\033\033\f\n\r\t\v";
    while (*at && *at != '\'') {
        char byte = *at++;
        if (byte == '\\' && *at >= '0' && *at <= '7') {
            unsigned number = 0;
            for (int digits = 0; digits < 3 && *at >= '0' && *at <= '7'; digits++)
                number = 8 * number + (unsigned)(*at++ - '0');
            byte = (char)number;
        } else if (byte == '\\' && *at) {
            const char *letter = strchr(letters, *at);
            byte = *(letter ? &meanings[letter - letters] : at);
            at++;
        }
        buffer_append(value, &byte, 1);
    }
    return at;
}

/* Each entry is `declare -x NAME=VALUE`, or `export NAME=VALUE` in POSIX mode. An entry with no
 * value, or with an array, is in no program's environment. */
void parse_exports(const char *text, struct strings *env)
{
    while (*text) {
        const char *end = text + strcspn(text, "=\n");
        const char *name = end;
        while (name > text && name[-1] != ' ')
            name--;
        AUTO_BUFFER struct buffer entry = {0};
        bool is_plain = starts_with(end, "=\"");
        if (name < end && (is_plain || starts_with(end, "=$'"))) {
            buffer_append(&entry, name, (size_t)(end - name) + 1);
            end = is_plain ? read_double_quoted(end + 2, &entry) : read_escaped(end + 3, &entry);
            strings_add(env, entry.data);
        }
        text = end + strcspn(end, "\n");
        text += *text == '\n';
    }
}
