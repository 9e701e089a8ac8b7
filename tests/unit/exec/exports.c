/* Reading bash's `export -p`. */
#include "exec/exec.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static const char listing[] = "declare -x A=\"x \\\"y\\\" \\$z \\\\\"\n"
                              "declare -x OLDPWD\n"
                              "declare -ax LIST=([0]=\"1\")\n"
                              "declare -rx B=$'a\\nb\\E\\001\\'\\\\'\n"
                              "export C=\"two\nlines=\\\"\"\n"
                              "declare -x EMPTY=\"\"\n";

static void each_form_of_every_bash_is_read(void **state)
{
    (void)state;
    static const char *const expected[] = {"A=x \"y\" $z \\", "B=a\nb\033\001'\\",
                                           "C=two\nlines=\"", "EMPTY="};
    AUTO_STRINGS struct strings env = {0};
    parse_exports(listing, &env);
    assert_int_equal(env.count, COUNT(expected));
    for (size_t i = 0; i < COUNT(expected); i++)
        assert_string_equal(env.items[i], expected[i]);
}

static void a_listing_cut_anywhere_gives_only_assignments(void **state)
{
    (void)state;
    for (size_t size = 0; size < sizeof(listing); size++) {
        AUTO_FREE char *cut = xstrndup(listing, size);
        AUTO_STRINGS struct strings env = {0};
        parse_exports(cut, &env);
        for (size_t i = 0; i < env.count; i++)
            assert_true(strchr(env.items[i], '=') > env.items[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_of_every_bash_is_read),
        cmocka_unit_test(a_listing_cut_anywhere_gives_only_assignments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
