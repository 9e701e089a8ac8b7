/* hutch-diff's list of changes, as lines or JSON. Each is printed as it is found. */
#include "base/json.h"
#include "rootfs/diff/diff.h"

#include <ctype.h>
#include <string.h>

static size_t printed;
static bool truncated;

static const char *name_of(const struct change *change)
{
    return !change->old.mode ? "added" : !change->new.mode ? "deleted" : "changed";
}

static int print_line(const struct change *change, struct error *error)
{
    (void)error;
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "%c ", toupper(name_of(change)[0]));
    append_printable(&line, change->path, strlen(change->path));
    buffer_append_text(&line, "\n");
    output_raw(line.data);
    return output_is_full();
}

static int print_object(const struct change *change, struct error *error)
{
    (void)error;
    truncated = output_is_full();
    if (truncated)
        return 1;
    AUTO_JSON cJSON *object = cJSON_CreateObject();
    json_add_text(object, "path", change->path);
    json_add_text(object, "change", name_of(change));
    json_add_text(object, "type",
                  file_type_name(change->new.mode ? change->new.mode : change->old.mode));
    AUTO_FREE char *text = cJSON_PrintUnformatted(object);
    output_raw(printed++ ? "," : "");
    output_raw(text);
    return 0;
}

int print_listing(const struct layout *layout, const char *scope, struct format format,
                  struct error *error)
{
    if (!format.json)
        return compare_layout(layout, scope, &(struct report){print_line}, error);
    output_raw("{\"changes\":[");
    if (compare_layout(layout, scope, &(struct report){print_object}, error) < 0)
        return -1;
    output_raw(truncated ? "],\"truncated\":true}\n" : "],\"truncated\":false}\n");
    return 0;
}
