/* Turns bytes into text that is safe where it is going: JSON, a terminal or a shell. */
#include "base/base.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

const char *path_within(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    if (strncmp(path, folder, length) != 0 || !strchr("/", path[length]))
        return NULL;
    return path + length + (path[length] == '/');
}

int utf8_length(const char *data, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)data;
    unsigned char lead = bytes[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    size_t length = 2 + (lead >= 0xe0) + (lead >= 0xf0);

    /* The range of the second byte rules out overlong forms, surrogates and more than U+10FFFF. */
    unsigned char low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned char high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf) {
        if (i == size)
            return -1;
        if (bytes[i] < low || bytes[i] > high)
            return 0;
    }
    return (int)length;
}

bool is_utf8(const char *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        int length = utf8_length(data + at, size - at);
        if (length <= 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

size_t utf8_unfinished(const char *data, size_t size)
{
    for (size_t back = 1; back <= MIN(size, 3); back++)
        if (utf8_length(data + size - back, back) < 0)
            return back;
    return 0;
}

void append_printable(struct buffer *out, const char *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        unsigned char byte = (unsigned char)data[at];
        int length = utf8_length(data + at, size - at);
        bool is_c1_control = length == 2 && byte == 0xc2 && (unsigned char)data[at + 1] < 0xa0;
        if (length <= 0 || byte < ' ' || byte == 0x7f || is_c1_control) {
            buffer_printf(out, "\\x%02x", byte);
            at++;
        } else {
            buffer_append(out, data + at, (size_t)length);
            at += (size_t)length;
        }
    }
}

static const char base64_digits[] =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void append_base64(struct buffer *out, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    for (size_t at = 0; at < size; at += 3) {
        size_t count = MIN(3, size - at);
        uint32_t bits = 0;
        for (size_t i = 0; i < count; i++)
            bits |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        char group[4] = {'=', '=', '=', '='};
        for (size_t i = 0; i <= count; i++)
            group[i] = base64_digits[(bits >> (18 - 6 * i)) & 63];
        buffer_append(out, group, sizeof(group));
    }
}

int decode_base64(struct buffer *out, const char *text)
{
    uint32_t bits = 0;
    int bit_count = 0;
    for (; *text && *text != '='; text++) {
        const char *digit = strchr(base64_digits, *text);
        if (!digit && (*text == '\n' || *text == '\r'))
            continue;
        if (!digit)
            break;
        bits = (bits & 0xff) << 6 | (uint32_t)(digit - base64_digits);
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            unsigned char byte = (unsigned char)(bits >> bit_count);
            buffer_append(out, &byte, 1);
        }
    }
    if (bit_count == 6 || text[strspn(text, "=\r\n")] != '\0') {
        errno = EINVAL;
        return -1;
    }
    return 0;
}

void append_shell_word(struct buffer *out, const char *text)
{
    buffer_append_text(out, "'");
    for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1) {
        buffer_append(out, text, (size_t)(quote - text));
        buffer_append_text(out, "'\\''");
    }
    buffer_append_text(out, text);
    buffer_append_text(out, "'");
}

void append_command_line(struct buffer *out, const struct strings *words)
{
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        const char *end = word;
        while (*end && (isalnum((unsigned char)*end) || strchr("%+,-./:=@_", *end)))
            end++;
        buffer_append_text(out, i > 0 ? " " : "");
        if (*word && !*end)
            buffer_append_text(out, word);
        else
            append_shell_word(out, word);
    }
}

#define MAX_COMPARED_WORD 63

/* Edits (insert, delete, change, swap of neighbours) between two words, ignoring case. */
static size_t edit_distance(const char *left, const char *right)
{
    size_t rows = strnlen(left, MAX_COMPARED_WORD);
    size_t columns = strnlen(right, MAX_COMPARED_WORD);
    size_t cost[MAX_COMPARED_WORD + 1][MAX_COMPARED_WORD + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool same = tolower((unsigned char)left[i - 1]) == tolower((unsigned char)right[j - 1]);
            cost[i][j] = MIN(cost[i - 1][j - 1] + !same, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[rows][columns];
}

char *closest_words(const char *word, const struct strings *choices)
{
    AUTO_STRINGS struct strings closest = {0};
    size_t best = strlen(word) < 6 ? 1 : 2;
    for (size_t i = 0; i < choices->count; i++) {
        size_t distance = edit_distance(word, choices->items[i]);
        if (distance < best) {
            best = distance;
            strings_free(&closest);
        }
        if (distance == best && !strings_contain(&closest, choices->items[i]))
            strings_add(&closest, choices->items[i]);
    }
    struct buffer text = {0};
    for (size_t i = 0; i < closest.count; i++) {
        if (i > 0)
            buffer_append_text(&text, i + 1 < closest.count ? ", " : " or ");
        buffer_append_text(&text, closest.items[i]);
    }
    return text.data;
}

int fail_suggest(struct error *error, const char *word, const struct strings *choices)
{
    AUTO_FREE char *closest = closest_words(word, choices);
    if (closest)
        return fail_hint(error, "did you mean %s?", closest);
    for (size_t i = 0; i < choices->count; i++)
        error_append(error, "%s%s", i == 0 ? "; choose from: " : ", ", choices->items[i]);
    return -1;
}
