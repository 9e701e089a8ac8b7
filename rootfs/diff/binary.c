/* The "literal" hunk of git's binary patches, for hutch-diff: the file deflated, in lines of base
 * 85. libgit2 would want the whole file in memory for this. */
#include "rootfs/diff/diff.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#define ZLIB_CONST
#include <zlib.h>

#define LINE_BYTES 52

static void print_line(const unsigned char *bytes, size_t size)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "!#$%&()*+-;<=>?@^_`{|}~";
    char line[1 + LINE_BYTES / 4 * 5 + 1];
    size_t length = 0;
    line[length++] = (char)(size <= 26 ? 'A' + size - 1 : 'a' + size - 27);
    for (size_t at = 0; at < size; at += 4, length += 5) {
        uint32_t group = 0;
        for (size_t i = at; i < at + 4; i++)
            group = group << 8 | (i < size ? bytes[i] : 0);
        for (size_t i = 5; i-- > 0; group /= 85)
            line[length + i] = digits[group % 85];
    }
    line[length++] = '\n';
    output_text(line, length);
}

static void print_deflated(z_stream *stream, const char *data, size_t size, bool is_last)
{
    stream->next_in = (const unsigned char *)data;
    stream->avail_in = (unsigned)size;
    do {
        /* Each line states its own length, so a short one may come anywhere. */
        unsigned char deflated[1024 * LINE_BYTES];
        stream->next_out = deflated;
        stream->avail_out = sizeof(deflated);
        deflate(stream, is_last ? Z_FINISH : Z_NO_FLUSH);
        size_t made = sizeof(deflated) - stream->avail_out;
        for (size_t at = 0; at < made; at += LINE_BYTES)
            print_line(deflated + at, MIN(LINE_BYTES, made - at));
    } while (stream->avail_out == 0);
}

static int print_file(z_stream *stream, int fd, size_t size)
{
    static char chunk[MIB];
    while (size > 0 && !output_is_full()) {
        size_t step = MIN(size, sizeof(chunk));
        errno = ESTALE;
        if (read_full(fd, chunk, step) != (ssize_t)step)
            return -1;
        size -= step;
        print_deflated(stream, chunk, step, size == 0);
    }
    return 0;
}

int print_literal(const char *data, int fd, size_t size)
{
    z_stream stream = {0};
    if (deflateInit(&stream, Z_BEST_SPEED) != Z_OK) {
        errno = ENOMEM;
        return -1;
    }
    output_format("literal %zu\n", size);
    int result = 0;
    if (data)
        print_deflated(&stream, data, size, true);
    else
        result = print_file(&stream, fd, size);
    deflateEnd(&stream);
    output_format("\n");
    return result;
}
