/* The guard against a loop that waits on a file which commands can keep busy. */
#include "exec/exec.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

#define DEADLINE_SECONDS 120

static size_t count_threads(void)
{
    AUTO_DIR DIR *tasks = opendir("/proc/self/task");
    size_t count = 0;
    while (next_entry(tasks))
        count++;
    return count;
}

static void only_a_wait_that_lasts_ends_inits_channel(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    struct channel channel = {.socket.fd = ends[0]};
    struct pollfd init = {ends[1], POLLIN};
    size_t threads = count_threads();

    stall_guard_begin(&channel);
    stall_guard_end();
    for (double deadline = monotonic_seconds() + DEADLINE_SECONDS; count_threads() > threads;) {
        assert_true(monotonic_seconds() < deadline);
        sleep_seconds(STUCK_TICK);
    }
    assert_int_equal(poll(&init, 1, 0), 0);

    stall_guard_begin(&channel);
    assert_int_equal(poll(&init, 1, DEADLINE_SECONDS * 1000), 1);
    stall_guard_end();
    assert_true(init.revents & POLLHUP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_wait_that_lasts_ends_inits_channel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
