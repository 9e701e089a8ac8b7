/* The size-capped byte buffer that all input passes through. */
#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static size_t room_left(const struct buffer *buffer)
{
    size_t limit = buffer->limit ? buffer->limit : BUFFER_DEFAULT_LIMIT;
    return limit > buffer->size ? limit - buffer->size : 0;
}

static bool reserve(struct buffer *buffer, size_t more)
{
    if (more > room_left(buffer)) {
        buffer->overflowed = true;
        return false;
    }
    size_t needed = buffer->size + more + 1;
    if (!buffer->data || needed > buffer->capacity) {
        buffer->capacity = MAX(MAX(needed, 128), buffer->capacity + buffer->capacity / 2);
        buffer->data = xreallocarray(buffer->data, buffer->capacity, 1);
    }
    return true;
}

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (!reserve(buffer, size))
        return;
    if (size > 0)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !reserve(buffer, (size_t)length))
        return;

    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
}

ssize_t buffer_read(struct buffer *buffer, int fd, size_t most)
{
    most = MIN(most, room_left(buffer));
    if (most == 0 || !reserve(buffer, most)) {
        errno = EFBIG;
        return -1;
    }
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer->data + buffer->size, most));
    if (got > 0)
        buffer->size += (size_t)got;
    buffer->data[buffer->size] = '\0';
    return got;
}

int buffer_read_all(struct buffer *buffer, int fd)
{
    while (room_left(buffer) > 0) {
        ssize_t got = buffer_read(buffer, fd, MAX(4 * KIB, buffer->size / 2));
        if (got <= 0)
            return (int)got;
    }
    char extra;
    ssize_t got = read_full(fd, &extra, 1);
    if (got <= 0)
        return (int)got;
    buffer->overflowed = true;
    errno = EFBIG;
    return -1;
}

void buffer_drop_front(struct buffer *buffer, size_t size)
{
    size = MIN(size, buffer->size);
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    if (size >= buffer->size)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){.limit = buffer->limit};
}
