/* Parses /proc/PID/mountinfo, as proc(5) describes it. Runs in the supervisor. */
#include "cgroup/internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

/* The kernel writes a space, tab, line break or backslash as a backslash and three octal digits. */
static char *unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return text;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS */
static bool parse_line(char *line, struct mount_entry *entry)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    strsep(&line, " ");
    strsep(&line, " ");
    const char *major = strsep(&line, ":");
    const char *minor = strsep(&line, " ");
    char *root = strsep(&line, " ");
    char *point = strsep(&line, " ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (!major || !minor || !root || !point || !tail)
        return false;
    *entry = (struct mount_entry){
        .device = makedev(strtoul(major, NULL, 10), strtoul(minor, NULL, 10)),
        .root = unescape(root),
        .point = unescape(point),
        .type = type,
        .options = tail,
    };
    return true;
}

int mount_table_read(int dir, const char *path, struct mount_table *table)
{
    *table = (struct mount_table){0};
    if (read_file(dir, path, &table->text) < 0)
        return -1;
    size_t lines = 1;
    for (size_t i = 0; i < table->text.size; i++)
        lines += table->text.data[i] == '\n';
    table->entries = xcalloc(lines, sizeof(*table->entries));
    for (char *rest = table->text.data; rest;)
        if (parse_line(strsep(&rest, "\n"), &table->entries[table->count]))
            table->count++;
    return 0;
}

void mount_table_free(struct mount_table *table)
{
    free(table->entries);
    buffer_free(&table->text);
    *table = (struct mount_table){0};
}
