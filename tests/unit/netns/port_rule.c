/* The text of published ports. */
#include "netns/ports.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static void rules_are_read_as_docker_writes_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"8080:80", "127.0.0.1:8080:80 "},
        {"80", "127.0.0.1:0:80 "},
        {":80", "127.0.0.1:0:80 "},
        {"0:65535/TCP", "127.0.0.1:0:65535 "},
        {"0.0.0.0::80/tcp", "0.0.0.0:0:80 "},
        {"LocalHost:1:2", "127.0.0.1:1:2 "},
        {"[0:0::1]:8080:80", "[::1]:8080:80 "},
        {"[::]::80", "[::]:0:80 "},
        {"[::ffff:10.0.0.1]:8:9", "10.0.0.1:8:9 "},
        {"10-11:20-21", "127.0.0.1:10:20 127.0.0.1:11:21 "},
        {"20-21", "127.0.0.1:0:20 127.0.0.1:0:21 "},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_PORT_RULES struct port_rules rules = {0};
        AUTO_BUFFER struct buffer texts = {0};
        assert_int_equal(port_rules_parse(cases[i][0], &rules, &(struct error){0}), 0);
        for (size_t j = 0; j < rules.count; j++)
            buffer_printf(&texts, "%s ", port_rule_text(&rules.items[j]).text);
        assert_string_equal(buffer_text(&texts), cases[i][1]);
    }
}

static void a_bad_rule_is_named_with_its_fault(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "is not a port"},
        {"0", "is not a port"},
        {"8080:", "is not a port"},
        {"8080:0", "'0' is not a port"},
        {"65536:80", "'65536' is not a port"},
        {"18446744073709551696:80", "is not a port"},
        {"-1:80", "'-1' is not a port"},
        {"9-8:9-8", "'9-8' is not a port"},
        {"0-1:1-2", "'0-1' is not a port"},
        {"1-3:1-2", "differ in length"},
        {"1-65535", "over 256 ports"},
        {"53:53/udp", "only TCP"},
        {"127.0.0.1:80", "needs both ports"},
        {"::1:8080:80", "brackets"},
        {"fe80::1:8080:80", "brackets"},
        {"127.1:8080:80", "not an IP address"},
        {"example.com:8080:80", "not an IP address"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_PORT_RULES struct port_rules rules = {0};
        struct error error = {0};
        if (port_rules_parse(cases[i][0], &rules, &error) == 0 ||
            !strstr(error.text, cases[i][0]) || !strstr(error.text, cases[i][1]))
            fail_msg("%s gave: %s", cases[i][0], error.text);
    }
}

static void a_pattern_starts_from_the_hosts_port(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"8080", ":8080:0"},
        {"8080:80/tcp", ":8080:80"},
        {"0:80", ":0:80"},
        {"[::1]:8080", "[::1]:8080:0"},
        {"127.0.0.1:8080:80", "127.0.0.1:8080:80"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_PORT_RULES struct port_rules patterns = {0};
        assert_int_equal(port_patterns_parse(cases[i][0], &patterns, &(struct error){0}), 0);
        assert_string_equal(port_rule_text(&patterns.items[0]).text, cases[i][1]);
    }
}

static void whatever_is_accepted_reads_back_the_same(void **state)
{
    (void)state;
    static const char *const pieces[] = {":", ":", ":", "-", "0", "1",    "80",        "65535",
                                         "[", "]", "/", ".", " ", "/tcp", "127.0.0.1", "[::1]"};
    unsigned seed = 1;
    size_t accepted = 0;
    for (int round = 0; round < 50000; round++) {
        AUTO_BUFFER struct buffer text = {0};
        for (int left = rand_r(&seed) % 7; left >= 0; left--)
            buffer_append_text(&text, pieces[(size_t)rand_r(&seed) % COUNT(pieces)]);
        AUTO_PORT_RULES struct port_rules first = {0};
        AUTO_PORT_RULES struct port_rules again = {0};
        if (port_rules_parse(text.data, &first, &(struct error){0}) < 0)
            continue;
        struct port_text written = port_rule_text(&first.items[first.count - 1]);
        assert_int_equal(port_rules_parse(written.text, &again, &(struct error){0}), 0);
        assert_string_equal(port_rule_text(&again.items[0]).text, written.text);
        accepted++;
    }
    assert_true(accepted > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_are_read_as_docker_writes_them),
        cmocka_unit_test(a_bad_rule_is_named_with_its_fault),
        cmocka_unit_test(a_pattern_starts_from_the_hosts_port),
        cmocka_unit_test(whatever_is_accepted_reads_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
