/* Progress on standard error, in whichever process of hutch-image is at work. */
#include "rootfs/image/image.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define LIVE_INTERVAL 0.1
#define PLAIN_INTERVAL 5.0

static double next_due;
static int shown_length;

/* 0 when standard error is no terminal. */
static int terminal_width(void)
{
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0)
        return 0;
    return size.ws_col ? size.ws_col : 80;
}

bool progress_due(void)
{
    if (next_due == 0)
        next_due = monotonic_seconds() + (terminal_width() ? 0 : PLAIN_INTERVAL);
    return monotonic_seconds() >= next_due;
}

void progress_show(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    int width = terminal_width();
    next_due = monotonic_seconds() + (width ? LIVE_INTERVAL : PLAIN_INTERVAL);
    if (!width) {
        notice("%s", text);
        return;
    }
    AUTO_BUFFER struct buffer line = {0};
    buffer_append_text(&line, "hutch: ");
    append_printable(&line, text, strlen(text));
    /* Spaces cover the old text, so that no terminal needs to know an escape code. */
    int length = MIN((int)line.size, width - 1);
    dprintf(STDERR_FILENO, "\r%-*.*s", MIN(shown_length, width - 1), length, line.data);
    shown_length = length;
}

void progress_clear(void)
{
    if (shown_length > 0)
        dprintf(STDERR_FILENO, "\r%*s\r", shown_length, "");
    shown_length = 0;
}
