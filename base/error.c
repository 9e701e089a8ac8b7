/* The one error type, and messages for the user. */
#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *kind_of_errno(int code)
{
    switch (code) {
    case ENOENT:
        return "not_found";
    case EEXIST:
    case ENOTEMPTY:
        return "exists";
    case EACCES:
    case EPERM:
        return "permission_denied";
    case EROFS:
        return "read_only";
    case EISDIR:
        return "is_directory";
    case ENOTDIR:
        return "not_directory";
    case ENOSPC:
    case EDQUOT:
        return "no_space";
    case EFBIG:
    case E2BIG:
        return "too_large";
    default:
        return "failed";
    }
}

__attribute__((format(printf, 4, 0))) static void
error_format(struct error *error, const char *kind, int code, const char *format, va_list arguments)
{
    /* Built aside, because an argument may be the old text. */
    struct error fresh = {.code = code};
    snprintf(fresh.kind, sizeof(fresh.kind), "%s", kind);
    vsnprintf(fresh.text, sizeof(fresh.text), format, arguments);
    *error = fresh;
}

void error_set(struct error *error, const char *kind, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_format(error, kind, code, format, arguments);
    va_end(arguments);
}

void error_set_errno(struct error *error, const char *format, ...)
{
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    error_format(error, kind_of_errno(code), code, format, arguments);
    va_end(arguments);
    error_append(error, ": %s", strerror(code));
    errno = code;
}

__attribute__((format(printf, 2, 0))) static void
append_format(struct error *error, const char *format, va_list arguments)
{
    size_t used = strlen(error->text);
    vsnprintf(error->text + used, sizeof(error->text) - used, format, arguments);
}

void error_append(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_format(error, format, arguments);
    va_end(arguments);
}

void error_add_hint(struct error *error, const char *format, ...)
{
    size_t used = strlen(error->text);
    error_append(error, "%s", used > 0 && error->text[used - 1] == '?' ? " " : "; ");
    va_list arguments;
    va_start(arguments, format);
    append_format(error, format, arguments);
    va_end(arguments);
}

void error_prepend(struct error *error, const char *format, ...)
{
    struct error old = *error;
    va_list arguments;
    va_start(arguments, format);
    error_format(error, old.kind, old.code, format, arguments);
    va_end(arguments);
    error_append(error, "%s", old.text);
}

void error_sanitize(struct error *error)
{
    error->text[sizeof(error->text) - 1] = '\0';
    error->kind[sizeof(error->kind) - 1] = '\0';
    size_t length = strspn(error->kind, "abcdefghijklmnopqrstuvwxyz_");
    if (length == 0 || error->kind[length] != '\0')
        snprintf(error->kind, sizeof(error->kind), "failed");
}

void notice(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    AUTO_BUFFER struct buffer line = {0};
    buffer_append_text(&line, "hutch: ");
    append_printable(&line, text, strlen(text));
    buffer_append_text(&line, "\n");
    write_all(STDERR_FILENO, line.data, line.size);
}

int error_report(const struct error *error)
{
    notice("%s", error->text);
    return EXIT_HUTCH_ERROR;
}
