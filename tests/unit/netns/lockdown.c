/* What a locked-down helper can still do. Each act runs in a child, with the lockdown and without.
 */
#include "netns/lockdown.h"

#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

static bool opens_a_file(void)
{
    return open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0;
}

static bool makes_a_unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0;
}

static bool makes_an_inet_socket(void)
{
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) >= 0;
}

static pid_t parent;

static bool may_signal(void)
{
    return kill(parent, 0) == 0;
}

static bool maps_code(void)
{
    return mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

static bool succeeds(bool (*act)(void), bool is_locked)
{
    static const struct allowed_call calls[] = {{SYS_socket, true, 0, AF_INET}};
    parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        if (is_locked && helper_lock_down(calls, COUNT(calls), &(struct error){0}) < 0)
            _exit(EXIT_HUTCH_ERROR);
        syscall(SYS_exit_group, act() ? 0 : 1);
    }
    int status = wait_for_child(pid);
    assert_in_range(status, 0, 1);
    return status == 0;
}

static void only_the_listed_calls_are_left(void **state)
{
    (void)state;
    bool (*const acts[])(void) = {opens_a_file, makes_a_unix_socket, may_signal, maps_code};
    for (size_t i = 0; i < COUNT(acts); i++) {
        assert_true(succeeds(acts[i], false));
        assert_false(succeeds(acts[i], true));
    }
    assert_true(succeeds(makes_an_inet_socket, true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_listed_calls_are_left)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
