/* Reading /etc/subuid. */
#include "rootfs/store.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

static uint32_t found(const char *text)
{
    uint32_t first = 0;
    return subids_find(text, "ada", 1000, 65535, &first) ? first : 0;
}

static void a_range_is_found_by_name_or_number(void **state)
{
    (void)state;
    assert_int_equal(found("bob:100000:65536\nada:165536:65536\n"), 165536);
    assert_int_equal(found("1000:200000:65535"), 200000);
    assert_int_equal(found("adam:100000:65536\n10000:200000:65536\n"), 0);
}

static void a_narrow_range_is_passed_over(void **state)
{
    (void)state;
    assert_int_equal(found("ada:100000:65534\n"), 0);
    assert_int_equal(found("ada:100000:1000\nada:300000:65536\n"), 300000);
}

static void a_range_that_holds_the_user_or_root_is_passed_over(void **state)
{
    (void)state;
    assert_int_equal(found("ada:1000:65536\nada:1:65536\nada:0:65536\nada:1001:65536\n"), 1001);
}

static void broken_lines_do_not_hide_good_ones(void **state)
{
    (void)state;
    AUTO_FREE char *text = xasprintf("\n#ada:5000:65536\nada\nada:\nada:x:65536\nada:-1:65536\n"
                                     "ada:4294967290:65536\n%0999d\r\n\r\nada:100000:65536\r\n",
                                     0);
    assert_int_equal(found(text), 100000);
}

static void ranges_overlap_when_they_share_one_id(void **state)
{
    (void)state;
    const char *text = "bob:200000:10\n";
    assert_false(subids_overlap(text, 200000 - ID_COUNT));
    assert_true(subids_overlap(text, 200001 - ID_COUNT));
    assert_true(subids_overlap(text, 200009));
    assert_false(subids_overlap(text, 200010));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_range_is_found_by_name_or_number),
        cmocka_unit_test(a_narrow_range_is_passed_over),
        cmocka_unit_test(a_range_that_holds_the_user_or_root_is_passed_over),
        cmocka_unit_test(broken_lines_do_not_hide_good_ones),
        cmocka_unit_test(ranges_overlap_when_they_share_one_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
