/* Text, sizes and JSON: what base accepts, and what it makes of it. */
#include "base/json.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static uint32_t next_random(uint32_t *state)
{
    *state = *state * 1664525U + 1013904223U;
    return *state >> 24;
}

static void sizes_are_read_as_people_write_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"7", 7},
                {"512m", 512 * MIB},
                {"2G", 2048 * MIB},
                {"1.5GiB", 1536 * MIB},
                {"3 kb", 3 * KIB}};
    static const char *const bad[] = {"",    "m",     "-1",   "1e3",    "0x10",
                                      "inf", "1.2.3", "1gig", "99999t", "0.5"};
    struct error error;
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT(good); i++) {
        assert_int_equal(parse_size(good[i].text, &bytes, &error), 0);
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_int_equal(parse_size(bad[i], &bytes, &error), -1);
    assert_string_equal(format_size(1536 * MIB).text, "1.5 GiB");
}

static void only_well_formed_utf8_passes(void **state)
{
    (void)state;
    static const char *const bad[] = {"\x80",         "\xc0\xaf",         "\xe0\x80\xaf",
                                      "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(is_utf8(bad[i], strlen(bad[i])));
    assert_true(is_utf8("a\xc2\xa9\xe2\x82\xac\xf4\x8f\xbf\xbf", 10));
    assert_int_equal(utf8_unfinished("a\xf0\x9f\x98", 4), 3);
    assert_int_equal(utf8_unfinished("a\xe2\x82\xac", 4), 0);
}

static void control_characters_are_spelled_out(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer shown = {0};
    append_printable(&shown, "\xe2\x82\xac\x1b\n\xc2\x9b\xff", 8);
    assert_string_equal(shown.data, "\xe2\x82\xac\\x1b\\x0a\\xc2\\x9b\\xff");
}

static void any_bytes_survive_base64_and_make_valid_json(void **state)
{
    (void)state;
    uint32_t seed = 1;
    for (size_t size = 0; size < 300; size++) {
        char data[300];
        for (size_t i = 0; i < size; i++)
            data[i] = (char)next_random(&seed);
        AUTO_JSON cJSON *object = cJSON_CreateObject();
        json_add_bytes(object, "text", data, size);
        json_add_base64(object, "exact", data, size);
        AUTO_BUFFER struct buffer line = {0};
        json_append_line(&line, object);

        AUTO_JSON cJSON *parsed =
            json_parse(line.data, line.size, &(bool){false}, &(struct error){0});
        assert_non_null(parsed);
        AUTO_BUFFER struct buffer decoded = {0};
        assert_int_equal(decode_base64(&decoded, json_string(parsed, "exact", "!")), 0);
        assert_int_equal(decoded.size, size);
        assert_memory_equal(buffer_text(&decoded), data, size);
    }
}

/* Plain text is passed over several bytes at a time. */
static void every_byte_is_quoted_alike_at_every_place_in_plain_text(void **state)
{
    (void)state;
    for (int byte = 0; byte <= UCHAR_MAX; byte++) {
        AUTO_JSON cJSON *object = cJSON_CreateObject();
        json_add_bytes(object, "alone", &(char){(char)byte}, 1);
        const char *alone = object->child->valuestring;
        for (int place = 0; place < 24; place++) {
            static const char plain[] = "abcdefghijklmnopqrstuvwx";
            char data[sizeof(plain)];
            memcpy(data, plain, sizeof(plain));
            data[place] = (char)byte;
            json_add_bytes(object, "within", data, strlen(plain));
            AUTO_JSON cJSON *within = cJSON_DetachItemFromObject(object, "within");
            AUTO_FREE char *wanted =
                xasprintf("\"%.*s%.*s%s\"", place, plain, (int)strlen(alone) - 2, alone + 1,
                          plain + place + 1);
            assert_string_equal(within->valuestring, wanted);
        }
    }
}

static void broken_base64_is_refused(void **state)
{
    (void)state;
    static const char *const bad[] = {"a", "ab!d", "ab=d", "ab cd"};
    for (size_t i = 0; i < COUNT(bad); i++) {
        AUTO_BUFFER struct buffer decoded = {0};
        assert_int_equal(decode_base64(&decoded, bad[i]), -1);
    }
}

static void an_escaped_nul_is_noticed_and_an_escaped_backslash_is_not_one(void **state)
{
    (void)state;
    static const char nul[] = "\n[\"a\\u0000\"]";
    static const char backslash[] = "[\"a\\\\u0000\"]";
    struct error error;
    assert_null(json_parse(nul, strlen(nul), NULL, &error));
    assert_non_null(strstr(error.text, "line 2, column 4"));
    AUTO_JSON cJSON *parsed = json_parse(backslash, strlen(backslash), NULL, &error);
    assert_string_equal(cJSON_GetStringValue(cJSON_GetArrayItem(parsed, 0)), "a\\u0000");
}

static void a_buffer_never_passes_its_cap(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer buffer = {.limit = 4};
    buffer_append_text(&buffer, "abc");
    buffer_printf(&buffer, "%d", 42);
    assert_true(buffer.overflowed);
    assert_string_equal(buffer.data, "abc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        cmocka_unit_test(only_well_formed_utf8_passes),
        cmocka_unit_test(control_characters_are_spelled_out),
        cmocka_unit_test(any_bytes_survive_base64_and_make_valid_json),
        cmocka_unit_test(every_byte_is_quoted_alike_at_every_place_in_plain_text),
        cmocka_unit_test(broken_base64_is_refused),
        cmocka_unit_test(an_escaped_nul_is_noticed_and_an_escaped_backslash_is_not_one),
        cmocka_unit_test(a_buffer_never_passes_its_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
