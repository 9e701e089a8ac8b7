/* Telling a process's descendants from the rest, where one /proc shows both. */
#include "base/base.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define DEPTH 200

static unsigned long reads_so_far(int proc)
{
    char text[512];
    assert_true(read_line_file(proc, "self/io", text, sizeof(text)) > 0);
    return strtoul(strstr(text, "syscr:") + strlen("syscr:"), NULL, 10);
}

/* Returns once there are DEPTH descendants, each the child of the last. They end with `*gate`. */
static pid_t start_line(int *gate)
{
    int ready[2];
    int ends[2];
    char byte;
    assert_int_equal(pipe(ready) | pipe(ends), 0);
    pid_t first = fork();
    if (first == 0) {
        close(ends[1]);
        for (int depth = 1; depth < DEPTH && fork() == 0; depth++)
            continue;
        close(ready[1]);
        read_full(ends[0], &byte, 1);
        _exit(wait_for_child(-1) > 0);
    }
    close(ready[1]);
    assert_int_equal(read_full(ready[0], &byte, 1), 0);
    close(ready[0]);
    close(ends[0]);
    *gate = ends[1];
    return first;
}

static void signalling_a_long_line_of_descendants_takes_linear_time(void **state)
{
    (void)state;
    AUTO_CLOSE int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    assert_int_equal(proc_set_init(proc, getpid()), 0);
    int gate;
    pid_t first = start_line(&gate);
    AUTO_TABLE struct proc_table table = {0};
    assert_int_equal(proc_table_read(proc, &table), 0);

    unsigned long before = reads_so_far(proc);
    int reached = 0;
    for (size_t i = table.count; i-- > 0;)
        reached += proc_signal(proc, &table.entries[i], 0) == 0;
    assert_int_equal(reached, DEPTH);
    assert_in_range(reads_so_far(proc) - before, DEPTH, 20 * DEPTH);
    assert_false(proc_is_inside(proc, getpid()));
    assert_false(proc_is_inside(proc, getppid()));

    close(gate);
    assert_int_equal(wait_for_child(first), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signalling_a_long_line_of_descendants_takes_linear_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
