/* The options that set variables, and Docker's env files. Runs outside the sandbox, as the caller.
 * A value may be a secret, so no message repeats one. */
#include "sandbox/spec_options.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ENV_FILE MIB
#define MAX_ASSIGNMENT (128 * KIB - 1) /* execve refuses a longer string */

struct span name_subject(const char *text)
{
    return (struct span){text, (size_t)(strchrnul(text, '=') - text)};
}

static int check_variable(const char *text, struct error *error)
{
    AUTO_FREE char *name = xstrndup(text, name_subject(text).length);
    size_t word = 0;
    while ((unsigned char)name[word] > ' ')
        word++;
    if (!*name)
        return fail(error, "a variable has no name; write NAME=VALUE");
    if (name[word])
        return fail(error, "there is a space after '%.*s'; write NAME=VALUE, with none before '='",
                    (int)word, name);
    if (!is_utf8(text, strlen(text)))
        return fail(error, "%.100s is not UTF-8 text; convert it, or encode it as base64", name);
    if (strlen(text) > MAX_ASSIGNMENT)
        return fail(error, "%.100s is over Linux's limit of 128 KiB; pass it as a file", name);
    return 0;
}

int apply_env(struct spec *spec, const char *text, struct error *error)
{
    if (check_variable(text, error) < 0)
        return -1;
    if (!strchr(text, '='))
        return fail(error, "%.100s has no value; write NAME=VALUE", text);
    env_put(&spec->env, text);
    return 0;
}

int resolve_env(const char *text, const char *folder, struct strings *values, struct error *error)
{
    (void)folder;
    if (check_variable(text, error) < 0)
        return -1;
    if (strchr(text, '=')) {
        strings_add(values, text);
        return 0;
    }
    /* As in Docker, a name that the caller has not set is passed over. */
    const char *own = getenv(text);
    if (!own)
        return 0;
    strings_take(values, xasprintf("%s=%s", text, own));
    return check_variable(values->items[values->count - 1], error);
}

/* Docker takes a value as it stands; shells and dotenv libraries take quotes off. The file does
 * not say which it was written for. */
static bool is_quoted(const char *value)
{
    if (*value != '"' && *value != '\'')
        return false;
    const char *closing = strrchr(value + 1, *value);
    const char *after = closing ? closing + 1 + strspn(closing + 1, " \t") : "";
    return *after == '\0' || *after == '#';
}

/* Docker keeps these too, and they may be meant. Returns NULL for a value with neither. */
static const char *surprise_in(const char *line)
{
    const char *value = strchr(line, '=');
    if (!value || line[strspn(line, " \t")] == '#')
        return NULL;
    if (strstr(value, " #") || strstr(value, "\t#"))
        return "the '#' and what follows it";
    return isblank((unsigned char)value[strlen(value) - 1]) ? "the space at its end" : NULL;
}

static int read_env_line(const char *line, struct strings *values, struct error *error)
{
    line += strspn(line, " \t");
    if (*line == '\0' || *line == '#')
        return 0;
    if (starts_with(line, "export "))
        return fail(error, "an env file is not a shell script; remove 'export'");
    int name_length = (int)strcspn(line, "=");
    bool has_value = line[name_length] == '=';
    if (has_value && is_quoted(line + name_length + 1))
        return fail(error,
                    "the value of %.*s is in quotes, which Docker keeps and a shell removes; "
                    "remove them, or use --env to keep them",
                    name_length, line);
    if (values->count == MAX_LIST_ITEMS)
        return fail(error, "over %d variables; use fewer", MAX_LIST_ITEMS);
    if (has_value)
        return resolve_env(line, NULL, values, error);

    size_t word = 0;
    while (isalnum((unsigned char)line[word]) || line[word] == '_')
        word++;
    if (line[word + strspn(line + word, " \t")] != '\0')
        return fail(error, "there is no '='; write NAME=VALUE, or NAME alone to pass yours on");
    AUTO_FREE char *name = xstrndup(line, word);
    return resolve_env(name, NULL, values, error);
}

int resolve_env_file(const char *text, const char *folder, struct strings *values,
                     struct error *error)
{
    AUTO_FREE char *path = path_from(folder, text);
    AUTO_BUFFER struct buffer content = {.limit = MAX_ENV_FILE};
    if (read_file(AT_FDCWD, path, &content) < 0)
        return errno == EFBIG ? fail(error, "%s is over 1 MiB; pass large values as files", path)
                              : fail_errno(error, "cannot read %s", path);
    const char *rest = buffer_text(&content);
    if (strlen(rest) != content.size)
        return fail(error, "%s is not UTF-8 text; save it as UTF-8", path);
    if (starts_with(rest, BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);

    for (size_t number = 1; *rest; number++) {
        size_t length = strcspn(rest, "\r\n");
        AUTO_FREE char *line = xstrndup(rest, length);
        if (read_env_line(line, values, error) < 0) {
            error_prepend(error, "%s, line %zu: ", path, number);
            return -1;
        }
        if (surprise_in(line))
            notice("%s, line %zu: as in Docker, the value keeps %s; remove that if it is not meant",
                   path, number, surprise_in(line));
        rest += length;
        rest += *rest == '\r';
        rest += *rest == '\n';
    }
    return 0;
}
