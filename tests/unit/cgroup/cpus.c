/* Choosing CPUs, on a machine larger than the one that runs the tests. */
#include "cgroup/internal.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* CPUs 3, 6, ... 48 */
static cpu_set_t sixteen_scattered(void)
{
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (int cpu = 3; cpu <= 48; cpu += 3)
        CPU_SET(cpu, &allowed);
    return allowed;
}

static void count_is_rounded_up(void **state)
{
    (void)state;
    const struct {
        double cpus;
        int count;
    } cases[] = {{0.01, 1}, {1, 1}, {1.001, 2}, {7.5, 8}, {16, 16}};
    cpu_set_t allowed = sixteen_scattered(), chosen;
    struct error error;
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(cpus_choose(cases[i].cpus, &allowed, &chosen, &error), 0);
        assert_int_equal(CPU_COUNT(&chosen), cases[i].count);
    }
}

static void many_sandboxes_use_every_allowed_cpu_and_no_other(void **state)
{
    (void)state;
    cpu_set_t allowed = sixteen_scattered(), used, chosen;
    struct error error;
    CPU_ZERO(&used);
    /* A CPU is left out by chance once in 10^56 runs. */
    for (int i = 0; i < 1000; i++) {
        assert_int_equal(cpus_choose(2, &allowed, &chosen, &error), 0);
        CPU_OR(&used, &used, &chosen);
    }
    assert_true(CPU_EQUAL(&used, &allowed));
}

static void too_many_or_too_few_is_an_error(void **state)
{
    (void)state;
    cpu_set_t allowed = sixteen_scattered(), chosen;
    struct error error;
    assert_int_equal(cpus_choose(16.5, &allowed, &chosen, &error), -1);
    assert_non_null(strstr(error.text, "more than the 16"));
    assert_int_equal(cpus_choose(0.001, &allowed, &chosen, &error), -1);
    assert_non_null(strstr(error.text, "the least is 0.01"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(count_is_rounded_up),
        cmocka_unit_test(many_sandboxes_use_every_allowed_cpu_and_no_other),
        cmocka_unit_test(too_many_or_too_few_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
