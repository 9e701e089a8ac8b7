/* lockdown_prepare: Docker profiles, ulimits and capabilities. */
#include "policies/policies.h"
#include "verdict.h"

#include <errno.h>
#include <linux/capability.h>
#include <seccomp.h>

#define ALLOW_ALL "'defaultAction':'SCMP_ACT_ALLOW'"
#define DENY "'action':'SCMP_ACT_ERRNO'"
#define RULE(text) "{" ALLOW_ALL ",'syscalls':[{" text "}]}"

static struct lockdown lockdown;
static struct error error;

/* The profile is written with ' for ". */
static int prepare(const char *profile)
{
    AUTO_FREE char *text = xstrdup(profile);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    AUTO_JSON cJSON *json = cJSON_Parse(text);
    assert_non_null(json);
    struct lockdown_spec spec = {.seccomp = json, .capabilities = 1U << CAP_CHOWN};
    return lockdown_prepare(&spec, &(struct lockdown_needs){0}, &lockdown, &error);
}

static uint32_t verdict(const char *name, uint64_t first, uint64_t second)
{
    uint32_t native = seccomp_arch_native();
    struct seccomp_data call = {call_number(native, name), native, .args = {first, second}};
    return run_filter(lockdown.code + lockdown.filter_lengths[0], lockdown.filter_lengths[1], call);
}

static void without_a_profile_there_is_one_ready_filter(void **state)
{
    (void)state;
    struct lockdown_spec spec = {.setuid_files = true};
    struct lockdown_needs needs = {.single_id = true};
    assert_int_equal(lockdown_prepare(&spec, &needs, &lockdown, &error), 0);
    struct sock_filter code[BPF_MAXINSNS];
    int length =
        assemble_filter(seccomp_arch_native(), WITH_ALLOW_LIST | WITH_SINGLE_ID, code, &error);
    assert_int_equal(lockdown.filter_lengths[0], length);
    assert_int_equal(lockdown.filter_lengths[1], 0);
    assert_memory_equal(lockdown.code, code, (size_t)length * sizeof(*code));
}

static void an_allow_list_has_its_errnos_and_enosys_for_newer_calls(void **state)
{
    (void)state;
    assert_int_equal(prepare("{'defaultAction':'SCMP_ACT_ERRNO','defaultErrnoRet':13,'syscalls':["
                             "{'names':['read','mmap2','not_yet_invented','fchmodat2'],"
                             " 'action':'SCMP_ACT_ALLOW','args':null,'includes':{},'comment':''},"
                             "{'name':'kill'," DENY "},"
                             "{'names':['dup']," DENY ",'errnoRet':5},"
                             "{'names':['uname']," DENY ",'errno':'EROFS'}]}"),
                     0);
    assert_int_equal(verdict("read", 0, 0), ALLOWED);
    assert_int_equal(verdict("fchmodat2", 0, 0), ALLOWED);
    assert_int_equal(verdict("write", 0, 0), FAILS(EACCES));
    assert_int_equal(verdict("kill", 0, 0), FAILS(EPERM));
    assert_int_equal(verdict("dup", 0, 0), FAILS(EIO));
    assert_int_equal(verdict("uname", 0, 0), FAILS(EROFS));
    assert_int_equal(verdict("mseal", 0, 0), FAILS(ENOSYS));
}

static void arguments_must_all_match_unless_one_is_named_twice(void **state)
{
    (void)state;
    assert_int_equal(
        prepare(RULE("'names':['kill']," DENY ",'args':["
                     "{'index':0,'value':7,'op':'SCMP_CMP_GT'},"
                     "{'index':1,'value':12,'valueTwo':4,'op':'SCMP_CMP_MASKED_EQ'}]")),
        0);
    assert_int_equal(verdict("kill", 8, 5), FAILS(EPERM));
    assert_int_equal(verdict("kill", 7, 5), ALLOWED);
    assert_int_equal(verdict("kill", 8, 13), ALLOWED);
    assert_int_equal(prepare(RULE("'names':['kill']," DENY ",'args':["
                                  "{'index':1,'value':2,'op':'SCMP_CMP_EQ'},"
                                  "{'index':1,'value':9,'op':'SCMP_CMP_EQ'}]")),
                     0);
    assert_int_equal(verdict("kill", 0, 2), FAILS(EPERM));
    assert_int_equal(verdict("kill", 0, 9), FAILS(EPERM));
    assert_int_equal(verdict("kill", 0, 3), ALLOWED);
}

static void includes_need_every_demand_and_excludes_any(void **state)
{
    (void)state;
    static const struct {
        const char *selector;
        bool applies;
    } cases[] = {
        {"'includes':{'caps':['CAP_CHOWN']}", true},
        {"'includes':{'caps':['CAP_CHOWN','CAP_SYS_ADMIN']}", false},
        {"'excludes':{'caps':['CAP_SYS_ADMIN']}", true},
        {"'excludes':{'caps':['CAP_CHOWN','CAP_SYS_ADMIN']}", false},
        {"'includes':{'arches':['amd64','arm64']}", true},
        {"'includes':{'arches':['s390x']}", false},
        {"'excludes':{'arches':['amd64','arm64']}", false},
        {"'includes':{'minKernel':'5.9'}", true},
        {"'includes':{'minKernel':'100.0'}", false},
        {"'excludes':{'minKernel':'4.8'}", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO_FREE char *profile =
            xasprintf(RULE("'names':['kill']," DENY ",%s"), cases[i].selector);
        assert_int_equal(prepare(profile), 0);
        assert_int_equal(verdict("kill", 0, 0), cases[i].applies ? FAILS(EPERM) : ALLOWED);
    }
}

static void a_faulty_profile_names_the_place_and_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "must be a JSON object"},
        {"{}", "'defaultAction' is missing"},
        {"{" ALLOW_ALL "," ALLOW_ALL "}", "given twice"},
        {"{" ALLOW_ALL ",'syscall':[]}", "did you mean syscalls?"},
        {"{" ALLOW_ALL ",'listenerPath':'/x'}", "listenerPath: hutch does not support it"},
        {RULE("'names':['kill'],'action':'SCMP_ACT_NOTIFY'"), "'SCMP_ACT_NOTIFY' is not supported"},
        {RULE("'names':['kill'],'action':'SCMP_ACT_TRACE'"), "'SCMP_ACT_TRACE' is not supported"},
        {RULE("'names':['mkdri']," DENY), "syscalls[0]: cannot deny the unknown call 'mkdri'"},
        {RULE("'names':'kill'," DENY), "syscalls[0]: names: must be a list"},
        {RULE(DENY), "'names' is missing"},
        {RULE("'name':'kill'," DENY ",'errnoRet':70000"), "an errno is a number up to 4095"},
        {RULE("'name':'kill'," DENY ",'arg':[]"), "did you mean args?"},
        {RULE("'name':'kill'," DENY ",'args':[{'index':6,'op':'SCMP_CMP_EQ'}]"), "from 0 to 5"},
        {RULE("'name':'kill'," DENY ",'args':[{'value':18446744073709551615}]"), "15 digits"},
        {RULE("'name':'kill'," DENY ",'includes':{'caps':['CAP_NONE']}"), "not a capability"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(prepare(cases[i][0]), -1);
        if (!strstr(error.text, cases[i][1]))
            fail_msg("wanted \"%s\" in \"%s\"", cases[i][1], error.text);
    }
}

static void a_profile_with_too_many_comparisons_is_refused(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer profile = {0};
    buffer_append_text(&profile, "{" ALLOW_ALL ",'syscalls':[");
    for (int i = 0; i < 4000; i++)
        buffer_printf(&profile,
                      "%s{'name':'kill'," DENY ",'args':[{'value':%d,'op':'SCMP_CMP_EQ'}]}",
                      i ? "," : "", i);
    buffer_append_text(&profile, "]}");
    assert_int_equal(prepare(profile.data), -1);
    assert_non_null(strstr(error.text, "over 512 comparisons"));
}

/* libseccomp 2.5.4 loops for ever on these rules. One that compiles them must get them right. */
static void overlapping_ranges_do_not_hang_the_compiler(void **state)
{
    (void)state;
    static const char *const operators[] = {"GT", "LT", "NE"};
    AUTO_BUFFER struct buffer profile = {0};
    buffer_append_text(&profile, "{" ALLOW_ALL ",'syscalls':[");
    for (unsigned long i = 0; i < 256; i++) {
        unsigned long value = i * 7919 + (i << 33);
        buffer_printf(&profile,
                      "%s{'name':'kill'," DENY ",'args':[{'value':%lu,'op':'SCMP_CMP_%s'},"
                      "{'index':1,'value':%lu,'op':'SCMP_CMP_%s'}]}",
                      i ? "," : "", value, operators[i % 3], value, operators[(i + 1) % 3]);
    }
    buffer_append_text(&profile, "]}");
    if (prepare(profile.data) == 0)
        assert_int_equal(verdict("kill", 1, 1), FAILS(EPERM));
    else
        assert_non_null(strstr(error.text, "the seccomp profile: "));
}

static void a_ulimit_above_the_callers_hard_limit_is_refused(void **state)
{
    (void)state;
    struct lockdown_spec spec = {.ulimits[RLIMIT_NOFILE].set = true};
    struct lockdown_needs needs = {0};
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &spec.ulimits[RLIMIT_NOFILE].value), 0);
    assert_int_equal(lockdown_prepare(&spec, &needs, &lockdown, &error), 0);
    spec.ulimits[RLIMIT_NOFILE].value.rlim_max++;
    assert_int_equal(lockdown_prepare(&spec, &needs, &lockdown, &error), -1);
    assert_non_null(strstr(error.text, "nofile cannot be above your own hard limit"));
}

static void no_setuid_files_also_means_no_file_capabilities(void **state)
{
    (void)state;
    struct lockdown_spec spec = {.capabilities = UINT64_C(1) << CAP_SETFCAP, .setuid_files = true};
    struct lockdown_needs needs = {0};
    assert_int_equal(lockdown_prepare(&spec, &needs, &lockdown, &error), 0);
    assert_int_equal(lockdown.capabilities, spec.capabilities);
    spec.setuid_files = false;
    assert_int_equal(lockdown_prepare(&spec, &needs, &lockdown, &error), 0);
    assert_int_equal(lockdown.capabilities, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_profile_there_is_one_ready_filter),
        cmocka_unit_test(an_allow_list_has_its_errnos_and_enosys_for_newer_calls),
        cmocka_unit_test(arguments_must_all_match_unless_one_is_named_twice),
        cmocka_unit_test(includes_need_every_demand_and_excludes_any),
        cmocka_unit_test(a_faulty_profile_names_the_place_and_the_cause),
        cmocka_unit_test(a_profile_with_too_many_comparisons_is_refused),
        cmocka_unit_test(overlapping_ranges_do_not_hang_the_compiler),
        cmocka_unit_test(a_ulimit_above_the_callers_hard_limit_is_refused),
        cmocka_unit_test(no_setuid_files_also_means_no_file_capabilities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
