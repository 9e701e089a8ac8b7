/* JSON, base64, sizes, times and search patterns: what is written reads back as it was. */
#include "exec/files/private.h"
#include "tests/fuzz/fuzz.h"

#include <math.h>
#include <string.h>

/* Only our translation is fuzzed. libc's compiler can take any time, which the worker bounds. */
FAKE(int, regcomp, regex_t *regex, const char *pattern, int flags)
{
    (void)regex, (void)flags;
    require(strlen(pattern) < MIB);
    return 0;
}

static void check_json(const char *text, size_t size)
{
    AUTO_JSON cJSON *parsed = json_parse(text, size, NULL, &(struct error){0});
    if (parsed)
        require_printable_as_json(parsed);

    AUTO_JSON cJSON *object = cJSON_CreateObject();
    AUTO_BUFFER struct buffer line = {0};
    json_add_bytes(object, "key", text, size);
    json_append_line(&line, object);
    AUTO_JSON cJSON *again = require_json(line.data, line.size - 1);
    require(!is_utf8(text, size) || strcmp(json_string(again, "key", NULL), text) == 0);
}

static void check_encodings(const char *text, size_t size)
{
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO_BUFFER struct buffer decoded = {0};
    append_base64(&encoded, text, size);
    require(decode_base64(&decoded, buffer_text(&encoded)) == 0);
    require(decoded.size == size && memcmp(buffer_text(&decoded), text, size) == 0);
    decode_base64(&decoded, text);

    AUTO_BUFFER struct buffer shown = {0};
    append_printable(&shown, text, size);
    require(is_utf8(shown.data, shown.size) && !strpbrk(buffer_text(&shown), "\033\a\b\177"));
    require(utf8_unfinished(text, size) < 4);
}

static void check_units(const char *text)
{
    struct error error;
    uint64_t number;
    double seconds;
    if (parse_size(text, &number, &error) == 0)
        require(*format_size(number).text);
    if (parse_duration(text, &seconds, &error) == 0)
        require(isfinite(seconds) && seconds >= 0 && *format_age(seconds).text);
    if (parse_unsigned(text, &number))
        require(number == strtoull(text, NULL, 10));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of(data, size);
    check_json(text, size);
    check_encodings(text, size);
    check_units(text);
    regex_t regex;
    struct error error;
    compile_pattern(&regex, text, false, false, &error);
    require(compile_pattern(&regex, text, true, false, &error) == 0 || strchr(text, '\n'));
    compile_glob(&regex, text, &error);
    return 0;
}
