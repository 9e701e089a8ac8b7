/* JSON on cJSON, guarded in both directions. */
#include "base/json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define JSON_MAX_FILE (4 * MIB)
#define ESCAPED_NUL "\\u0000"

void json_free(cJSON **json)
{
    cJSON_Delete(*json);
    *json = NULL;
}

static int fail_at(struct error *error, const char *text, size_t offset, const char *problem)
{
    size_t line = 1;
    size_t line_start = 0;
    for (size_t i = 0; i < offset; i++) {
        if (text[i] == '\n') {
            line++;
            line_start = i + 1;
        }
    }
    return fail_as(error, "parse_error", "%s at line %zu, column %zu", problem, line,
                   offset - line_start + 1);
}

/* cJSON takes \u with anything but four digits for a NUL, and so cuts the string there. */
static bool is_broken_escape(const char *escape, size_t size)
{
    size_t end = 2;
    while (end < size && end < strlen(ESCAPED_NUL) && isxdigit((unsigned char)escape[end]))
        end++;
    return size > 1 && escape[1] == 'u' && end < strlen(ESCAPED_NUL);
}

static bool is_escaped_nul(const char *text, size_t size)
{
    return size >= strlen(ESCAPED_NUL) && memcmp(text, ESCAPED_NUL, strlen(ESCAPED_NUL)) == 0;
}

/* One pass before cJSON, which would recurse and allocate for whatever it is given. */
static int check_text(const char *text, size_t size, bool *has_nul, struct error *error)
{
    bool in_string = false;
    long depth = 0;
    long values = 0;
    for (size_t at = 0; at < size;) {
        char c = text[at];
        int length = (unsigned char)c < 0x80 ? 1 : utf8_length(text + at, size - at);
        if (length <= 0 || c == '\0')
            return fail_at(error, text, at, "not UTF-8 text");
        if (in_string && c == '\\' && at + 1 < size && strchr("\\\"", text[at + 1])) {
            length = 2;
        } else if (in_string && c == '\\' && is_broken_escape(text + at, size - at)) {
            return fail_at(error, text, at, "\\u without four hexadecimal digits");
        } else if (in_string && c == '\\' && is_escaped_nul(text + at, size - at)) {
            if (!has_nul)
                return fail_at(error, text, at, "a NUL character in a string");
            *has_nul = true;
        } else if (c == '"') {
            in_string = !in_string;
        } else if (!in_string) {
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
            values += c == ',' || c == '[' || c == '{';
            if (depth > JSON_MAX_DEPTH)
                return fail_as(error, "too_large", "JSON nested over %d deep", JSON_MAX_DEPTH);
            if (values > JSON_MAX_VALUES)
                return fail_as(error, "too_large", "JSON with over %d values", JSON_MAX_VALUES);
        }
        at += (size_t)length;
    }
    return 0;
}

static void disguise_nuls(struct buffer *out, const char *text, size_t size)
{
    size_t copied = 0;
    for (size_t at = 0; at < size; at += text[at] == '\\' ? 2 : 1) {
        if (is_escaped_nul(text + at, size - at)) {
            buffer_append(out, text + copied, at - copied);
            buffer_append_text(out, JSON_NUL);
            copied = at + strlen(ESCAPED_NUL);
        }
    }
    buffer_append(out, text + copied, size - copied);
}

cJSON *json_parse(const char *text, size_t size, bool *has_nul, struct error *error)
{
    AUTO_BUFFER struct buffer disguised = {0};
    if (check_text(text, size, has_nul, error) < 0)
        return NULL;
    if (has_nul && *has_nul) {
        disguise_nuls(&disguised, text, size);
        text = disguised.data;
        size = disguised.size;
    }
    const char *end = text;
    cJSON *json = cJSON_ParseWithLengthOpts(text, size, &end, false);
    while (json && end < text + size && strchr(" \t\r\n", *end))
        end++;
    if (json && end == text + size)
        return json;
    cJSON_Delete(json);
    fail_at(error, text, (size_t)(end - text), "invalid JSON");
    return NULL;
}

cJSON *json_read_file(int dir, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer content = {.limit = JSON_MAX_FILE};
    if (read_file(dir, path, &content) < 0) {
        error_set_errno(error, "cannot read %s", path);
        return NULL;
    }
    cJSON *json = json_parse(buffer_text(&content), content.size, NULL, error);
    if (!json)
        error_prepend(error, "%s: ", path);
    return json;
}

/* Escapes what cJSON left raw: JSON_NUL, and U+0080 to U+009F, which some terminals obey. */
static void append_printed(struct buffer *out, const char *text)
{
    for (size_t step; *text; text += step) {
        unsigned char second = (unsigned char)text[1];
        step = 2;
        if (starts_with(text, JSON_NUL)) {
            buffer_append_text(out, ESCAPED_NUL);
        } else if (*text == '\xc2' && second >= 0x80 && second < 0xa0) {
            buffer_printf(out, "\\u%04x", second);
        } else {
            step = 1 + strcspn(text + 1, "\xc0\xc2");
            buffer_append(out, text, step);
        }
    }
    buffer_append_text(out, "\n");
}

void json_append_line(struct buffer *out, const cJSON *json)
{
    AUTO_FREE char *text = cJSON_PrintUnformatted(json);
    append_printed(out, text ? text : "null");
}

int json_write_file(int dir, const char *name, const cJSON *json, bool durable, struct error *error)
{
    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, json);
    if (line.size > JSON_MAX_FILE)
        return fail_as(error, "too_large", "%s would be over %zu MiB", name, JSON_MAX_FILE / MIB);
    if (replace_file(dir, name, line.data, line.size, durable) < 0)
        return fail_errno(error, "cannot write %s", name);
    return 0;
}

void json_print(const cJSON *json)
{
    AUTO_FREE char *text = cJSON_Print(json);
    AUTO_BUFFER struct buffer lines = {0};
    append_printed(&lines, text ? text : "null");
    fputs(buffer_text(&lines), stdout);
}

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

static void append_escape(struct buffer *out, unsigned char byte)
{
    static const char plain[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    static const char hex[] = "0123456789abcdef";
    const char *found = byte ? strchr(plain, byte) : NULL;
    if (found)
        buffer_append(out, (char[]){'\\', letters[found - plain]}, 2);
    else
        buffer_append(out, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
}

/* True if the eight bytes hold no control, quote, backslash or non-ASCII. */
static bool are_plain(const char *data)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t bytes;
    memcpy(&bytes, data, sizeof(bytes));
    /* A subtraction sets the top bit of a byte that is below what is taken away. */
    uint64_t marks = bytes | (bytes - each * ' ') | ((bytes ^ each * '"') - each) |
                     ((bytes ^ each * '\\') - each);
    return (marks & each * 0x80) == 0;
}

void json_add_bytes(cJSON *object, const char *key, const char *data, size_t size)
{
    AUTO_BUFFER struct buffer quoted = {0};
    buffer_append_text(&quoted, "\"");
    size_t copied = 0;
    for (size_t at = 0; at < size;) {
        while (size - at > sizeof(uint64_t) && are_plain(data + at))
            at += sizeof(uint64_t);
        unsigned char byte = (unsigned char)data[at];
        int length = byte < 0x80 ? 1 : utf8_length(data + at, size - at);
        if (length > 0 && byte >= ' ' && byte != '"' && byte != '\\') {
            at += (size_t)length;
            continue;
        }
        buffer_append(&quoted, data + copied, at - copied);
        if (length > 0)
            append_escape(&quoted, byte);
        else
            buffer_append_text(&quoted, REPLACEMENT_CHARACTER);
        copied = ++at;
    }
    if (copied < size)
        buffer_append(&quoted, data + copied, size - copied);
    buffer_append_text(&quoted, "\"");
    cJSON_AddRawToObject(object, key, quoted.data);
}

void json_add_base64(cJSON *object, const char *key, const char *data, size_t size)
{
    AUTO_BUFFER struct buffer encoded = {0};
    append_base64(&encoded, data, size);
    cJSON_AddStringToObject(object, key, buffer_text(&encoded));
}

void json_add_integer(cJSON *object, const char *key, long long value)
{
    char text[32];
    snprintf(text, sizeof(text), "%lld", value);
    cJSON_AddRawToObject(object, key, text);
}

static cJSON *json_from_text(const char *text)
{
    AUTO_BUFFER struct buffer valid = {0};
    for (size_t left = strlen(text); left > 0;) {
        int length = utf8_length(text, left);
        size_t step = length > 0 ? (size_t)length : 1;
        if (length > 0)
            buffer_append(&valid, text, step);
        else
            buffer_append_text(&valid, REPLACEMENT_CHARACTER);
        text += step;
        left -= step;
    }
    return cJSON_CreateString(buffer_text(&valid));
}

void json_add_text(cJSON *object, const char *key, const char *text)
{
    cJSON_AddItemToObject(object, key, text ? json_from_text(text) : cJSON_CreateNull());
}

cJSON *json_from_strings(const struct strings *list)
{
    cJSON *array = cJSON_CreateArray();
    for (size_t i = 0; i < list->count; i++)
        cJSON_AddItemToArray(array, json_from_text(list->items[i]));
    return array;
}

cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : NULL;
}

const char *json_string(const cJSON *object, const char *key, const char *fallback)
{
    const char *text = cJSON_GetStringValue(json_get(object, key));
    return text ? text : fallback;
}

double json_number(const cJSON *object, const char *key, double fallback)
{
    const cJSON *member = json_get(object, key);
    return member && cJSON_IsNumber(member) ? member->valuedouble : fallback;
}

bool json_bool(const cJSON *object, const char *key, bool fallback)
{
    const cJSON *member = json_get(object, key);
    return cJSON_IsBool(member) ? cJSON_IsTrue(member) : fallback;
}

void json_strings(const cJSON *object, const char *key, struct strings *list)
{
    const cJSON *array = json_get(object, key);
    const cJSON *item;
    cJSON_ArrayForEach (item, array)
        if (cJSON_IsString(item))
            strings_add(list, item->valuestring);
}
