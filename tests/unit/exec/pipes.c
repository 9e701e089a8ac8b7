/* Asking whether a command's pipe still holds output. */
#include "exec/exec.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmocka.h>

static void a_pipe_has_unread_output_only_once_it_is_written(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(open_pipe(ends, &(struct error){0}), 0);
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    assert_false(has_unread(reader));
    assert_int_equal(write(writer, "x", 1), 1);
    assert_true(has_unread(reader));
}

static void output_is_not_given_up_when_poll_fails(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(open_pipe(ends, &(struct error){0}), 0);
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    assert_int_equal(write(writer, "x", 1), 1);

    /* poll refuses more descriptors than a process may open. */
    struct rlimit given;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &given), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, given.rlim_max}), 0);
    bool answer = has_unread(reader);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &given), 0);
    assert_true(answer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pipe_has_unread_output_only_once_it_is_written),
        cmocka_unit_test(output_is_not_given_up_when_poll_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
