/* The patterns of a .dockerignore. The last that matches a path, or a folder above it, decides. */
#include "sandbox/build/dockerfile.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PATTERNS 10000
#define MAX_PATTERN_PARTS 63

char *clean_relative(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_BUFFER struct buffer clean = {0};
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        const char *slash = clean.size > 0 ? memrchr(clean.data, '/', clean.size) : NULL;
        if (strcmp(name, "..") == 0)
            buffer_truncate(&clean, slash ? (size_t)(slash - clean.data) : 0);
        else if (*name && strcmp(name, ".") != 0)
            buffer_printf(&clean, "%s%s", clean.size > 0 ? "/" : "", name);
    }
    return xstrdup(buffer_text(&clean));
}

static char *trim(char *line)
{
    line += strspn(line, " \t");
    for (size_t length = strlen(line); length > 0 && strchr(" \t\r", line[length - 1]); length--)
        line[length - 1] = '\0';
    return line;
}

/* "**.go" matches at any depth, like "**" and then "*.go". */
static char *spell_out(const char *pattern)
{
    AUTO_FREE char *copy = clean_relative(pattern);
    AUTO_BUFFER struct buffer out = {0};
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        bool begins_deep = starts_with(part, "**") && part[2];
        buffer_printf(&out, "%s%s%s", out.size > 0 ? "/" : "", begins_deep ? "**/" : "", part);
    }
    return xstrdup(buffer_text(&out));
}

int ignore_parse(const char *text, size_t size, struct ignore_list *list, struct error *error)
{
    if (memchr(text, '\0', size))
        return fail(error, "it holds a NUL byte, as UTF-16 does; save it as UTF-8");
    AUTO_FREE char *copy = xstrndup(text, size);
    char *rest = copy + (starts_with(copy, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (*line == '#' || !*(line = trim(line)))
            continue;
        bool is_exception = *line == '!';
        AUTO_FREE char *pattern = spell_out(trim(line + is_exception));
        size_t parts = 1;
        for (const char *slash = pattern; (slash = strchr(slash, '/')); slash++)
            parts++;
        if (list->patterns.count == MAX_PATTERNS || parts > MAX_PATTERN_PARTS)
            return fail(error, "it has over %d patterns, or one with over %d parts", MAX_PATTERNS,
                        MAX_PATTERN_PARTS);
        if (*pattern)
            strings_take(&list->patterns, xasprintf("%s%s", is_exception ? "!" : "", pattern));
    }
    return 0;
}

enum match {
    NO_MATCH,
    MAY_MATCH_WITHIN,
    MATCHES
};

/* Bit N of `states` says that the first N parts of the pattern match the path so far. */
static enum match match(const char *pattern, const char *path)
{
    AUTO_FREE char *pattern_copy = xstrdup(pattern);
    AUTO_FREE char *path_copy = xstrdup(path);
    const char *parts[MAX_PATTERN_PARTS];
    size_t count = 0;
    for (char *rest = pattern_copy; rest && count < COUNT(parts);)
        parts[count++] = strsep(&rest, "/");

    uint64_t states = 1;
    for (char *rest = path_copy, *name; states && (name = strsep(&rest, "/"));) {
        uint64_t next = 0;
        for (size_t i = 0; i < count; i++) {
            if (!(states >> i & 1))
                continue;
            bool is_deep = strcmp(parts[i], "**") == 0;
            if (is_deep && i + 1 < count)
                states |= UINT64_C(2) << i;
            if (is_deep)
                next |= UINT64_C(3) << i;
            else if (fnmatch(parts[i], name, 0) == 0)
                next |= UINT64_C(2) << i;
        }
        if (next >> count & 1)
            return MATCHES;
        states = next;
    }
    return states ? MAY_MATCH_WITHIN : NO_MATCH;
}

bool is_ignored(const struct ignore_list *list, const char *path)
{
    for (size_t i = list->patterns.count; *path && i-- > 0;) {
        const char *pattern = list->patterns.items[i];
        if (match(pattern + (*pattern == '!'), path) == MATCHES)
            return *pattern != '!';
    }
    return false;
}

bool may_spare_within(const struct ignore_list *list, const char *folder)
{
    for (size_t i = 0; i < list->patterns.count; i++)
        if (*list->patterns.items[i] == '!' &&
            match(list->patterns.items[i] + 1, folder) != NO_MATCH)
            return true;
    return false;
}
