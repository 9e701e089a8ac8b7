/* What rules mean, and what the host's proxy variables do. */
#include "netns/helper.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#undef fail
#include <cmocka.h>

static struct rule rules[8];

static struct network_spec spec_of(const char *list)
{
    struct network_spec spec = {.rules = rules};
    AUTO_FREE char *copy = xstrdup(list);
    struct error error;
    for (char *rest = copy, *text; *list && (text = strsep(&rest, " "));)
        if (rule_parse(text, &rules[spec.rule_count++], &error) < 0)
            fail_msg("%s", error.text);
    return spec;
}

static void expect_text(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("'%s' lacks '%s'", text, part);
}

static void a_bad_rule_names_the_cause_and_the_fix(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "write NAME"},
        {"https://pkg.example/simple", "as in pkg.example"},
        {"pkg.example/simple", "write pkg.example"},
        {"a.org,b.org", "one host at a time"},
        {"*", "--net nat"},
        {"*.", "'*' can only"},
        {"a.*.org", "'*' can only"},
        {"*pkg.example", "'*' can only"},
        {".pkg.example", "write *.pkg.example"},
        {"b\xc3\xbc"
         "cher.de",
         "xn--"},
        {"a..org", "write NAME"},
        {"a.org:0", "1 to 65535"},
        {"a.org:65536", "1 to 65535"},
        {"a.org:", "1 to 65535"},
        {"a.org:80-90", "one number"},
        {"10.0.0.0/33", "0 to 32"},
        {"10.0.0.0/", "0 to 32"},
        {"fd00::/129", "0 to 128"},
        {"10.1.2.3/8", "write 10.0.0.0/8 for the whole block, or 10.1.2.3 for one"},
        {"10.0.0.1:80/32", "write NAME"},
        {"10.0.0.256", "write NAME"},
        {"0x7f.1", "write NAME"},
        {"010.0.0.1", "write NAME"},
        {"[fd00::1", "write NAME"},
        {"[a.org]:80", "write NAME"},
        {"fe80::1%eth0", "write NAME"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct error error;
        assert_int_equal(rule_parse(cases[i][0], &rules[0], &error), -1);
        expect_text(error.text, cases[i][0]);
        expect_text(error.text, cases[i][1]);
    }
}

static void names_match_whole_labels_in_any_case(void **state)
{
    (void)state;
    struct network_spec spec = spec_of("PKG.example. *.cdn.example:443");
    assert_true(reach_allows_name(&spec, "pkg.example", 1));
    assert_true(reach_allows_name(&spec, "a.b.cdn.example", 443));
    assert_false(reach_allows_name(&spec, "a.cdn.example", 80));
    static const char *const others[] = {"a.pkg.example", "pkg.example.test", "cdn.example",
                                         "xcdn.example"};
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(reach_allows_name(&spec, others[i], 443));
}

static void guarded_blocks_open_only_from_within(void **state)
{
    (void)state;
    static const struct {
        const char *rules, *address;
        bool is_allowed, is_hosts_own;
    } cases[] = {
        {"", "172.15.255.255", true},
        {"", "172.16.0.0", false},
        {"", "172.31.255.255", false},
        {"", "172.32.0.0", true},
        {"", "100.127.255.255", false},
        {"", "100.128.0.0", true},
        {"", "168.63.129.16", false},
        {"", "203.0.113.1", false, true},
        {"", "2606:4700::1", true},
        {"", "::127.0.0.1", false},
        {"", "fec0::1", false},
        {"", "2001:1::1", false},
        {"", "2001:2::1", false},
        {"", "2001:200::1", true},
        {"", "192.88.99.2", false},
        {"", "64:ff9b::203.0.113.1", true},
        {"", "64:ff9b::127.0.0.1", false},
        {"", "64:ff9b:1::a00:1", false},
        {"0.0.0.0/0", "203.0.113.1", true},
        {"0.0.0.0/0", "10.0.0.1", false},
        {"0.0.0.0/0", "2001:db8::1", false},
        {"::/0", "203.0.113.1", false},
        {"::/0", "fd00::1", false},
        {"8.0.0.0/6", "10.0.0.1", false},
        {"10.0.0.0/8", "10.0.0.1", true},
        {"10.0.0.0/8", "10.0.0.1", false, true},
        {"10.0.0.1", "10.0.0.1", true, true},
        {"10.0.0.0/9:80", "10.127.0.1", true},
        {"10.0.0.0/9:80", "10.128.0.1", false},
        {"10.0.0.0/9:81", "10.0.0.1", false},
        {"::ffff:10.0.0.0/8", "10.0.0.1", true},
        {"127.0.0.0/8", "127.0.0.1", true, true},
        {"169.254.0.0/16", "169.254.169.254", false},
        {"169.254.169.254", "169.254.169.254", true},
        {"169.254.0.0/16", "169.254.170.2", false},
        {"169.254.0.0/16", "169.254.170.23", false},
        {"169.254.0.0/16", "169.254.170.3", true},
        {"192.0.0.0/24", "192.0.0.192", false},
        {"fc00::/7", "fd00:ec2::254", false},
        {"fc00::/7", "fd00:ec2::23", false},
        {"fd00::/8:80", "fd00::1", true},
        {"[fd00::/8]:80", "fd00::1", true},
        {"[fd00::]/8:81", "fd00::1", false},
        {"[fd00::1]:80", "fd00::1", true},
        {"0.0.0.0", "0.0.0.0", false},
        {"255.255.255.255", "255.255.255.255", false},
        {"ff02::1", "ff02::1", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct network_spec spec = spec_of(cases[i].rules);
        struct destination destination = {.port = 80, .is_hosts_own = cases[i].is_hosts_own};
        assert_true(address_parse(cases[i].address, &destination.address));
        if ((reach_refusal(&spec, &destination) == NULL) != cases[i].is_allowed)
            fail_msg("rules '%s' misjudge %s", cases[i].rules, cases[i].address);
    }
}

static void only_a_rule_for_everything_gives_dns(void **state)
{
    (void)state;
    struct network_spec spec = spec_of("0.0.0.0/1 128.0.0.0/2 0.0.0.0/0:443");
    assert_true(reach_is_open(&spec, 443));
    assert_false(reach_is_open(&spec, 0));
    spec = spec_of("0.0.0.0/0");
    assert_true(reach_is_open(&spec, 0));
}

static void an_added_host_is_a_name_and_one_address(void **state)
{
    (void)state;
    struct added_host host;
    struct error error;
    assert_int_equal(added_host_parse("DB:fd00::1", &host, &error), 0);
    assert_string_equal(host.name, "db");
    assert_string_equal(address_format(&host.address).text, "fd00::1");
    static const char *const bad[] = {"db",       ":10.0.0.1",     "db:",        "db:10.0.0.1:80",
                                      "db:other", "a\nb:10.0.0.1", "10.0.0.1:db"};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_int_equal(added_host_parse(bad[i], &host, &error), -1);
}

static void the_hosts_proxy_is_read_as_curl_reads_it(void **state)
{
    (void)state;
    static struct upstreams upstreams;
    struct error error;
    clearenv();
    setenv("http_proxy", "", 1);
    setenv("ALL_PROXY", "Proxy.test:3128", 1);
    setenv("https_proxy", "HTTP://me:a%40b@[::1]:8080/", 1);
    setenv("NO_PROXY", "a.test, .b.test,10.0.0.0/8,c.test:81,<local>", 1);
    assert_int_equal(upstreams_read(&upstreams, &error), 0);

    assert_string_equal(upstream_for(&upstreams, false, "xa.test", 80)->host, "proxy.test");
    const struct upstream *tunnels = upstream_for(&upstreams, true, "c.test", 80);
    assert_string_equal(tunnels->host, "::1");
    assert_int_equal(tunnels->port, 8080);
    assert_string_equal(tunnels->credentials, "bWU6YUBi");
    static const char *const direct[] = {"a.test", "x.a.test", "b.test", "10.1.1.1", "c.test"};
    for (size_t i = 0; i < COUNT(direct); i++)
        assert_null(upstream_for(&upstreams, true, direct[i], 81));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_rule_names_the_cause_and_the_fix),
        cmocka_unit_test(names_match_whole_labels_in_any_case),
        cmocka_unit_test(guarded_blocks_open_only_from_within),
        cmocka_unit_test(only_a_rule_for_everything_gives_dns),
        cmocka_unit_test(an_added_host_is_a_name_and_one_address),
        cmocka_unit_test(the_hosts_proxy_is_read_as_curl_reads_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
