/* The diagnosis of hosts that the tests cannot be run on, from what a trial meets there. */
#include "sandbox/host.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#undef fail
#include <cmocka.h>

#define PLAIN .kernel = "6.8.0-31-generic"
#define UBUNTU PLAIN, .apparmor_restricts = true, .apparmor_label = "unconfined"
#define DOCKER PLAIN, .outer = OUTER_DOCKER, .has_seccomp_filter = true, .proc_cover = "/proc/bus"

static struct error refusal;

static struct host_trial stopped_at(enum host_step failed, int code)
{
    struct host_trial trial = {0};
    for (enum host_step step = failed; step < STEP_COUNT; step++)
        trial.outcome[step] = step == failed ? code : STEP_NOT_REACHED;
    return trial;
}

static struct host_trial filtered(void)
{
    struct host_trial trial = stopped_at(STEP_NAMESPACES, EPERM);
    trial.clone_is_filtered = true;
    return trial;
}

static void assert_blockers(struct host_facts facts, struct host_trial trial, const char *expected)
{
    AUTO_FINDINGS struct findings findings = {0};
    host_diagnose(&facts, &trial, &findings);
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < findings.count; i++)
        if (findings.items[i].verdict == VERDICT_BLOCKED)
            buffer_printf(&names, "%s%s", names.size ? " " : "", findings.items[i].check);
    assert_string_equal(buffer_text(&names), expected);
    assert_int_equal(host_refusal(&findings, &refusal), *expected ? -1 : 0);
}

static void assert_advice(const char *text)
{
    if (!strstr(refusal.text, text))
        fail_msg("'%s' lacks '%s'", refusal.text, text);
}

static void ubuntus_rule_is_blamed_whichever_step_it_denies(void **state)
{
    (void)state;
    for (enum host_step step = 0; step < STEP_COUNT; step++) {
        assert_blockers((struct host_facts){UBUNTU}, stopped_at(step, EPERM), "apparmor");
        assert_blockers((struct host_facts){UBUNTU}, stopped_at(step, EACCES), "apparmor");
        assert_advice("/bin/hutch setup");
    }
    assert_blockers((struct host_facts){UBUNTU}, (struct host_trial){0}, "");
}

static void ubuntus_rule_is_blamed_under_another_programs_empty_profile(void **state)
{
    (void)state;
    struct host_facts facts = {PLAIN, .apparmor_restricts = true,
                               .apparmor_label = "editor (unconfined)"};
    assert_blockers(facts, stopped_at(STEP_ID_MAP, EPERM), "apparmor");
    assert_advice("/bin/hutch setup");
}

static void ubuntus_rule_is_foretold_only_for_those_that_it_binds(void **state)
{
    (void)state;
    struct host_facts facts = {UBUNTU, .zero_quotas = "user.max_user_namespaces=9"};
    assert_blockers(facts, stopped_at(STEP_NAMESPACES, ENOSPC), "apparmor quota");
    facts.is_administrator = true;
    assert_blockers(facts, stopped_at(STEP_NAMESPACES, ENOSPC), "quota");
}

static void blockers_behind_seccomp_are_listed_with_it(void **state)
{
    (void)state;
    struct host_facts facts = {DOCKER, .apparmor_label = "docker-default (enforce)"};
    assert_blockers(facts, filtered(), "seccomp apparmor proc");
    assert_string_equal(refusal.kind, "unsupported");
    assert_advice("--security-opt seccomp=seccomp.json --security-opt apparmor=hutch-container "
                  "--security-opt systempaths=unconfined; see `hutch doctor`");
    assert_blockers(facts, stopped_at(STEP_MOUNT, EACCES), "apparmor proc");
    facts.outer = OUTER_POD;
    assert_blockers(facts, filtered(), "seccomp apparmor proc");
    assert_advice("procMount: Unmasked");
}

static void what_was_tried_outweighs_what_was_read(void **state)
{
    (void)state;
    struct host_facts facts = {DOCKER, .apparmor_label = "docker-default (enforce)",
                               .cannot_map_root = true, .userns_clone_is_off = true};
    assert_blockers(facts, (struct host_trial){0}, "");
}

static void a_filter_that_let_the_call_through_is_not_blamed(void **state)
{
    (void)state;
    struct host_facts facts = {PLAIN, .has_seccomp_filter = true, .userns_clone_is_off = true};
    assert_blockers(facts, stopped_at(STEP_NAMESPACES, EPERM), "quota");
    assert_advice("kernel.unprivileged_userns_clone=1");
}

static void a_shortage_is_no_blocker_but_an_unknown_denial_is(void **state)
{
    (void)state;
    assert_blockers((struct host_facts){PLAIN}, stopped_at(STEP_NAMESPACES, EAGAIN), "");
    assert_blockers((struct host_facts){PLAIN}, stopped_at(STEP_NETWORK, ENOMEM), "");
    assert_blockers((struct host_facts){PLAIN}, stopped_at(STEP_MOUNT, EACCES), "trial");
    assert_advice("cannot mount: Permission denied");
}

static void kernels_are_compared_by_number(void **state)
{
    (void)state;
    assert_blockers((struct host_facts){.kernel = "5.4.0-42"}, (struct host_trial){0}, "kernel");
    assert_blockers((struct host_facts){.kernel = "5.14.0-70.el9"}, (struct host_trial){0}, "");
    assert_blockers((struct host_facts){.kernel = "10.0"}, (struct host_trial){0}, "");
}

static void a_path_in_the_profile_is_never_a_pattern_or_a_rule(void **state)
{
    (void)state;
    AUTO_FREE char *text = host_profile_text("/a b/*\"\n@{x},\\/");
    assert_non_null(strstr(text, " \"/a b/\\x2a\\x22\\x0a\\x40\\x7bx\\x7d\\x2c\\x5c/"
                                 "{bin/hutch,libexec/hutch/*}\" flags=(unconfined) {\n"));
}

static void each_copy_has_a_profile_of_its_own(void **state)
{
    (void)state;
    AUTO_FREE char *installed = host_profile_path("/usr/local/");
    AUTO_FREE char *built = host_profile_path("/home/ada/hutch/build/");
    assert_string_equal(installed, "/etc/apparmor.d/hutch-0530c429");
    assert_string_not_equal(installed, built);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ubuntus_rule_is_blamed_whichever_step_it_denies),
        cmocka_unit_test(ubuntus_rule_is_blamed_under_another_programs_empty_profile),
        cmocka_unit_test(ubuntus_rule_is_foretold_only_for_those_that_it_binds),
        cmocka_unit_test(blockers_behind_seccomp_are_listed_with_it),
        cmocka_unit_test(what_was_tried_outweighs_what_was_read),
        cmocka_unit_test(a_filter_that_let_the_call_through_is_not_blamed),
        cmocka_unit_test(a_shortage_is_no_blocker_but_an_unknown_denial_is),
        cmocka_unit_test(kernels_are_compared_by_number),
        cmocka_unit_test(a_path_in_the_profile_is_never_a_pattern_or_a_rule),
        cmocka_unit_test(each_copy_has_a_profile_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
