/* hutch-diff's standard output: plain, inside a JSON string, or on a person's terminal. */
#include "rootfs/diff/diff.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static struct format format;
static bool on_terminal;
static size_t written;

void output_start(struct format chosen)
{
    format = chosen;
    on_terminal = isatty(STDOUT_FILENO);
}

bool output_is_full(void)
{
    return (format.for_reply && written > REPLY_MOST) || ferror(stdout);
}

static void put(const char *data, size_t size)
{
    written += size;
    if (size > 0)
        fwrite(data, 1, size, stdout);
}

void output_raw(const char *text)
{
    put(text, strlen(text));
}

static void put_in_json(const char *data, size_t size)
{
    size_t start = 0;
    for (size_t at = 0; at < size && !output_is_full(); at++) {
        unsigned char byte = (unsigned char)data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        char escape[8];
        snprintf(escape, sizeof(escape), "\\u%04x", byte);
        put(data + start, at - start);
        output_raw(byte == '\n' ? "\\n" : escape);
        start = at + 1;
    }
    if (!output_is_full())
        put(data + start, size - start);
}

static void put_on_terminal(const char *data, size_t size)
{
    AUTO_BUFFER struct buffer shown = {0};
    size_t start = 0;
    for (size_t at = 0; at < size; at++) {
        if (data[at] == '\n' || data[at] == '\t') {
            append_printable(&shown, data + start, at - start);
            buffer_append(&shown, data + at, 1);
            start = at + 1;
        }
    }
    append_printable(&shown, data + start, size - start);
    put(shown.data, shown.size);
}

void output_text(const char *data, size_t size)
{
    if (format.json)
        put_in_json(data, size);
    else if (on_terminal)
        put_on_terminal(data, size);
    else
        put(data, size);
}

void output_format(const char *text_format, ...)
{
    /* Room for two quoted paths. */
    static char text[10 * PATH_MAX];
    va_list arguments;
    va_start(arguments, text_format);
    vsnprintf(text, sizeof(text), text_format, arguments);
    va_end(arguments);
    output_text(text, strlen(text));
}

int output_finish(struct error *error)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail_errno(error, "cannot write the output");
    return 0;
}
