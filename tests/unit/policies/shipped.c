/* What the shipped filters decide, on x86-64 and arm64. */
#include "verdict.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/socket.h>

#define HIGH_BITS (UINT64_C(0xdead) << 32)
#define X32_BIT 0x40000000
#define FLOOR 0

static uint32_t architecture;
static struct sock_filter code[BPF_MAXINSNS];
static size_t length;

static void use_variant(unsigned variant)
{
    struct error error;
    int result = assemble_filter(architecture, variant, code, &error);
    assert_in_range(result, 1, BPF_MAXINSNS);
    length = (size_t)result;
}

static uint32_t verdict_of(const char *name, struct seccomp_data call)
{
    call.arch = architecture;
    call.nr = call_number(architecture, name);
    assert_true(call.nr >= 0);
    return run_filter(code, length, call);
}

#define verdict(name, ...) verdict_of(name, (struct seccomp_data){.args = {__VA_ARGS__}})

static void terminal_injection_is_denied_whatever_the_high_bits(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
        use_variant(variant);
        assert_int_equal(verdict("ioctl", 0, TIOCSTI), FAILS(EPERM));
        assert_int_equal(verdict("ioctl", 0, TIOCSTI | HIGH_BITS), FAILS(EPERM));
        assert_int_equal(verdict("ioctl", 0, TIOCLINUX | HIGH_BITS), FAILS(EPERM));
        assert_int_equal(verdict("ioctl", 0, TIOCGWINSZ), ALLOWED);
    }
}

static void foreign_abis_are_denied(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
        use_variant(variant);
        struct seccomp_data call = {.arch = SCMP_ARCH_X86};
        assert_int_equal(run_filter(code, length, call), SECCOMP_RET_KILL_PROCESS);
        call.arch = SCMP_ARCH_ARM;
        assert_int_equal(run_filter(code, length, call), SECCOMP_RET_KILL_PROCESS);
        call = (struct seccomp_data){.arch = architecture, .nr = X32_BIT | 1};
        assert_int_equal(run_filter(code, length, call), FAILS(ENOSYS));
    }
}

static void the_allow_list_denies_what_the_floor_leaves_to_a_profile(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        uint64_t argument;
        int code;
    } denied[] = {
        {"mount", 0, EPERM},
        {"fsopen", 0, EPERM},
        {"open_tree_attr", 0, EPERM},
        {"setns", 0, EPERM},
        {"bpf", 0, EPERM},
        {"userfaultfd", 0, EPERM},
        {"perf_event_open", 0, EPERM},
        {"open_by_handle_at", 0, EPERM},
        {"clone", CLONE_NEWUSER | SIGCHLD, EPERM},
        {"unshare", CLONE_NEWUSER, EPERM},
        {"unshare", CLONE_NEWTIME, EPERM},
        {"personality", READ_IMPLIES_EXEC, EPERM},
        {"clone3", 0, ENOSYS},
        {"io_uring_setup", 0, ENOSYS},
        {"lsm_set_self_attr", 0, ENOSYS},
        {"socket", AF_VSOCK, EAFNOSUPPORT},
        {"socket", AF_VSOCK | HIGH_BITS, EAFNOSUPPORT},
        {"socket", AF_PACKET, EAFNOSUPPORT},
        {"socket", AF_ALG, EAFNOSUPPORT},
        {"socketpair", AF_TIPC, EAFNOSUPPORT},
    };
    use_variant(WITH_ALLOW_LIST);
    for (size_t i = 0; i < COUNT(denied); i++)
        assert_int_equal(verdict(denied[i].name, denied[i].argument), FAILS(denied[i].code));
    use_variant(FLOOR);
    for (size_t i = 0; i < COUNT(denied); i++)
        assert_int_equal(verdict(denied[i].name, denied[i].argument), ALLOWED);
}

static void threads_debuggers_and_new_calls_are_allowed(void **state)
{
    (void)state;
    use_variant(WITH_ALLOW_LIST);
    assert_int_equal(verdict("clone", CLONE_VM | CLONE_THREAD | CLONE_SIGHAND), ALLOWED);
    assert_int_equal(verdict("unshare", CLONE_FS | CLONE_FILES), ALLOWED);
    assert_int_equal(verdict("personality", ADDR_NO_RANDOMIZE), ALLOWED);
    assert_int_equal(verdict("personality", UINT32_MAX), ALLOWED);
    assert_int_equal(verdict("personality", UINT64_MAX), ALLOWED);
    assert_int_equal(verdict("socket", AF_INET6 | HIGH_BITS), ALLOWED);
    for (uint64_t type = SOCK_STREAM; type <= SOCK_DCCP; type++)
        assert_int_equal(verdict("socket", AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK), ALLOWED);
    assert_int_equal(verdict("ptrace", 0), ALLOWED);
    assert_int_equal(verdict("fchmodat2", 0, 0, 04755), ALLOWED);
    assert_int_equal(verdict("mseal", 0), ALLOWED);
}

static void nesting_allows_every_namespace_that_hutch_needs_but_no_cgroup_one(void **state)
{
    (void)state;
    for (unsigned list = 0; list <= WITH_ALLOW_LIST; list++) {
        use_variant(list | WITH_NESTING);
        assert_int_equal(verdict("clone", CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID), ALLOWED);
        assert_int_equal(verdict("mount", 0), ALLOWED);
        assert_int_equal(verdict("clone", CLONE_NEWUSER | CLONE_NEWCGROUP), FAILS(EPERM));
        assert_int_equal(verdict("unshare", CLONE_NEWCGROUP | HIGH_BITS), FAILS(EPERM));
        assert_int_equal(verdict("clone3", 0), FAILS(ENOSYS));
    }
}

static void only_a_chown_to_an_unmapped_id_is_pretended(void **state)
{
    (void)state;
    use_variant(WITH_ALLOW_LIST);
    assert_int_equal(verdict("fchown", 3, 65535, 65535), ALLOWED);
    assert_int_equal(verdict("fchown", 3, UINT32_MAX, UINT64_MAX), ALLOWED);
    assert_int_equal(verdict("fchown", 3, 33 | HIGH_BITS, 33), ALLOWED);
    assert_int_equal(verdict("fchown", 3, 65536, 0), PRETENDED);
    assert_int_equal(verdict("fchown", 3, UINT32_MAX, UINT32_MAX - 1), PRETENDED);
    assert_int_equal(verdict("fchownat", 3, 0x7fff0000, 0, 0), ALLOWED);
    assert_int_equal(verdict("fchownat", 3, 0, 300000, 0), PRETENDED);
    assert_int_equal(verdict("fchownat", 3, 0, 0, 300000), PRETENDED);
    assert_int_equal(verdict("setresuid", 300000), ALLOWED);
    use_variant(WITH_ALLOW_LIST | WITH_SINGLE_ID);
    assert_int_equal(verdict("fchown", 3, 33, 33), PRETENDED);
    assert_int_equal(verdict("setresuid", 33), PRETENDED);
    assert_int_equal(verdict("setgroups", 0), PRETENDED);
}

static void setid_bits_are_denied_on_every_route(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        size_t mode_index;
    } routes[] = {{"chmod", 1},   {"fchmod", 1}, {"fchmodat", 2}, {"fchmodat2", 2}, {"mknod", 1},
                  {"mknodat", 2}, {"creat", 1},  {"open", 2},     {"openat", 3}};
    for (size_t i = 0; i < COUNT(routes); i++) {
        const char *name = routes[i].name;
        if (call_number(architecture, name) == CALL_ELSEWHERE)
            continue;
        struct seccomp_data call = {0};
        call.args[routes[i].mode_index - 1] = O_CREAT;
        for (uint64_t bits = 0; bits <= 07000; bits += 01000) {
            call.args[routes[i].mode_index] = bits | 0755;
            use_variant(WITH_ALLOW_LIST);
            assert_int_equal(verdict_of(name, call), ALLOWED);
            use_variant(FLOOR | WITH_NO_SETUID_FILES);
            assert_int_equal(verdict_of(name, call), bits & 06000 ? FAILS(EPERM) : ALLOWED);
        }
    }
    assert_int_equal(verdict("openat", 0, 0, O_TMPFILE | O_RDWR, 04755), FAILS(EPERM));
    assert_int_equal(verdict("openat", 0, 0, O_DIRECTORY, 04755), ALLOWED);
    assert_int_equal(verdict("openat2", 0), FAILS(ENOSYS));
    assert_int_equal(verdict("io_uring_setup", 0), FAILS(ENOSYS));
}

static void locked_affinity_cannot_be_set(void **state)
{
    (void)state;
    use_variant(WITH_ALLOW_LIST);
    assert_int_equal(verdict("sched_setaffinity", 0), ALLOWED);
    use_variant(WITH_ALLOW_LIST | WITH_LOCKED_AFFINITY);
    assert_int_equal(verdict("sched_setaffinity", 0), PRETENDED);
}

static bool holds(struct condition condition, const struct seccomp_data *call)
{
    uint32_t value = (uint32_t)call->args[condition.argument];
    const bool results[] = {[ALWAYS] = true,
                            [IS] = value == condition.value,
                            [IS_NOT] = value != condition.value,
                            [AT_LEAST] = value >= condition.value,
                            [HAS_ANY_BIT] = value & condition.value};
    return results[condition.comparison];
}

#define NUMBERS 600
#define MAX_RULES 64

static uint32_t first_match(unsigned variant, const bool *is_named, const struct seccomp_data *call)
{
    for (size_t i = 0; i < shipped_rule_count; i++) {
        const struct rule *rule = &shipped_rules[i];
        if (is_named[i] && (!rule->variants || rule->variants & variant) &&
            holds(rule->conditions[0], call) && holds(rule->conditions[1], call))
            return rule->action;
    }
    return variant & WITH_ALLOW_LIST ? FAILS(ENOSYS) : ALLOWED;
}

/* Arguments are drawn from the edges of the rules' own values, with a fixed seed. */
static void every_variant_decides_as_its_first_matching_rule(void **state)
{
    (void)state;
    bool is_named[NUMBERS][MAX_RULES] = {{false}};
    assert_in_range(shipped_rule_count, 1, MAX_RULES);
    for (size_t i = 0; i < shipped_rule_count; i++) {
        AUTO_FREE char *names = xstrdup(shipped_rules[i].calls);
        for (char *rest = names, *name; (name = strsep(&rest, " "));)
            if (call_number(architecture, name) >= 0)
                is_named[call_number(architecture, name)][i] = true;
    }
    uint64_t seed = 1;
    for (unsigned variant = 0; variant < VARIANT_COUNT; variant++) {
        use_variant(variant);
        for (int round = 0; round < 100 * NUMBERS; round++) {
            struct seccomp_data call = {.arch = architecture, .nr = round % NUMBERS};
            for (size_t i = 0; i < COUNT(call.args); i++) {
                seed = seed * 6364136223846793005U + 1442695040888963407U;
                const struct rule *rule = &shipped_rules[(seed >> 40) * shipped_rule_count >> 24];
                call.args[i] = rule->conditions[seed >> 63].value + (seed >> 32) % 3 - 1;
            }
            assert_int_equal(run_filter(code, length, call),
                             first_match(variant, is_named[call.nr], &call));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(terminal_injection_is_denied_whatever_the_high_bits),
        cmocka_unit_test(foreign_abis_are_denied),
        cmocka_unit_test(the_allow_list_denies_what_the_floor_leaves_to_a_profile),
        cmocka_unit_test(threads_debuggers_and_new_calls_are_allowed),
        cmocka_unit_test(nesting_allows_every_namespace_that_hutch_needs_but_no_cgroup_one),
        cmocka_unit_test(only_a_chown_to_an_unmapped_id_is_pretended),
        cmocka_unit_test(setid_bits_are_denied_on_every_route),
        cmocka_unit_test(locked_affinity_cannot_be_set),
        cmocka_unit_test(every_variant_decides_as_its_first_matching_rule),
    };
    architecture = SCMP_ARCH_X86_64;
    int failures = cmocka_run_group_tests_name("x86-64", tests, NULL, NULL);
    architecture = SCMP_ARCH_AARCH64;
    return failures + cmocka_run_group_tests_name("arm64", tests, NULL, NULL);
}
