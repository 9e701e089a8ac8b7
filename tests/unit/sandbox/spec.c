/* From flags and policy files to a spec. Runs in a scratch folder; JSON is written with ' for ". */
#include "sandbox/spec.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/capability.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#undef fail
#include <cmocka.h>

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)
#define BIT(capability) (UINT64_C(1) << (capability))

static char *scratch;
static struct spec spec;
static struct error error;

static int enter_scratch(void **state)
{
    (void)state;
    char template[] = "/tmp/hutch-spec-XXXXXX";
    scratch = mkdtemp(template) ? realpath(template, NULL) : NULL;
    return scratch ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int leave_scratch(void **state)
{
    (void)state;
    AUTO_FREE char *path = scratch;
    spec_free(&spec);
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static char *with_quotes(const char *text)
{
    char *copy = xstrdup(text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    return copy;
}

static void save(const char *path, const char *text)
{
    AUTO_FREE char *content = with_quotes(text);
    unlink(path);
    assert_int_equal(create_file(AT_FDCWD, path, 0644, content), 0);
}

/* Goes through text between the two steps, as a stored sandbox's options do. */
static int try_flags(const char *flags)
{
    AUTO_FREE char *text = with_quotes(flags);
    AUTO_JSON cJSON *json = cJSON_Parse(text);
    assert_non_null(json);
    spec_free(&spec);
    AUTO_JSON cJSON *options = options_resolve(json, &error);
    if (!options)
        return -1;
    AUTO_FREE char *stored = cJSON_Print(options);
    AUTO_JSON cJSON *read_back = json_parse(stored, strlen(stored), NULL, &error);
    assert_non_null(read_back);
    return spec_parse(read_back, &spec, &error);
}

static void use_flags(const char *flags)
{
    if (try_flags(flags) < 0)
        fail_msg("%s: %s", flags, error.text);
}

static void use_policy(const char *policy)
{
    save("p.json", policy);
    use_flags("{'policy':'p.json'}");
}

static void assert_refused(const char *flags, const char *message)
{
    if (try_flags(flags) == 0)
        fail_msg("%s was accepted, in place of \"%s\"", flags, message);
    if (!strstr(error.text, message))
        fail_msg("wanted \"%s\" in \"%s\"", message, error.text);
}

static void assert_in_scratch(const char *path, const char *relative)
{
    AUTO_FREE char *expected = xasprintf("%s/%s", scratch, relative);
    assert_string_equal(path, expected);
}

static void no_flags_give_the_default_policy(void **state)
{
    (void)state;
    use_flags("{}");
    assert_string_equal(spec.image, "debian");
    assert_string_equal(spec.policy, "default");
    assert_int_equal(spec.network.mode, NET_NONE);
    assert_false(spec.network.chosen);
    assert_int_equal(spec.mounts.shm_size, 64 * MIB);
    assert_true(spec.lockdown.capabilities & BIT(CAP_SETUID));
    assert_true(spec.lockdown.setuid_files && !spec.lockdown.no_new_privileges);
    assert_true(!spec.limits.memory && !spec.mounts.read_only && !spec.name);
}

static void ci_has_no_privilege_and_stated_limits(void **state)
{
    (void)state;
    use_flags("{'policy':'ci'}");
    assert_int_equal(spec.lockdown.capabilities, 0);
    assert_true(spec.lockdown.no_new_privileges && !spec.lockdown.setuid_files);
    assert_true(spec.mounts.read_only && spec.network.mode == NET_NONE && spec.network.chosen);
    assert_int_equal(spec.limits.memory, 2048 * MIB);
    assert_true(spec.limits.cpus == 1 && spec.limits.pids == 1024 && spec.timeout == 3600);
}

static void each_flag_reaches_its_field(void **state)
{
    (void)state;
    use_flags("{'image':'host','workdir':'/a//b/./','user':'7:staff','name':'n','hostname':'h',"
              "'entrypoint':'','read_only':true,'shm_size':'1m','memory':'1.5GiB','cpus':'.5',"
              "'pids':'9','disk':'2G','timeout':'2m','cgroup_parent':'/c','net':'Host',"
              "'level':'full','ulimit':['nofile=5','NOFILE=10:20','core=-1'],"
              "'tmpfs':['/t/','/u:ro,noexec,size=8k,mode=700'],"
              "'device':['/dev/null','/dev/zero:/dev/z:rwm']}");
    assert_string_equal(spec.image, "host");
    assert_string_equal(spec.workdir, "/a/b");
    assert_string_equal(spec.user, "7:staff");
    assert_string_equal(spec.name, "n");
    assert_string_equal(spec.hostname, "h");
    assert_string_equal(spec.entrypoint, "");
    assert_string_equal(spec.limits.cgroup_parent, "/c");
    assert_true(spec.mounts.read_only && spec.mounts.shm_size == MIB);
    assert_true(spec.limits.memory == 1536 * MIB && spec.limits.disk == 2048 * MIB);
    assert_true(spec.limits.cpus == 0.5 && spec.limits.pids == 9 && spec.timeout == 120);
    assert_true(spec.network.mode == NET_HOST && spec.network.chosen);
    const struct ulimit *ulimits = spec.lockdown.ulimits;
    assert_int_equal(ulimits[RLIMIT_NOFILE].value.rlim_cur, 10);
    assert_int_equal(ulimits[RLIMIT_NOFILE].value.rlim_max, 20);
    assert_int_equal(ulimits[RLIMIT_CORE].value.rlim_max, RLIM_INFINITY);
    const struct tmpfs *tmpfs = spec.mounts.tmpfs;
    assert_string_equal(tmpfs[0].target, "/t");
    assert_true(tmpfs[0].mode == 01777 && !tmpfs[0].noexec && !tmpfs[0].size);
    assert_true(tmpfs[1].mode == 0700 && tmpfs[1].noexec && tmpfs[1].read_only);
    assert_int_equal(tmpfs[1].size, 8 * KIB);
    assert_string_equal(spec.mounts.devices[0].target, "/dev/null");
    assert_string_equal(spec.mounts.devices[1].source, "/dev/zero");
    assert_string_equal(spec.mounts.devices[1].target, "/dev/z");
}

static void a_bad_flag_names_the_cause_and_the_fix(void **state)
{
    (void)state;
    save("file", "");
    save("bad-\xff", "");
    static const char *const cases[][2] = {
        {"{'memory':'1 gig'}", "--memory: '1 gig' is not a size; write it like 512m"},
        {"{'memory':'512'}", "is only 512 B, and the least is 4 MiB; give a unit"},
        {"{'memory':'2m'}", "'2m' is too little; the least is 4 MiB"},
        {"{'volume':['.:/a:r0']}", "did you mean rw or ro?"},
        {"{'shm_size':'0'}", "--shm-size: '0' is only 0 B"},
        {"{'cpus':'1,5'}", "write it like 2 or 0.5"},
        {"{'cpus':'nan'}", "not a number of CPUs"},
        {"{'pids':'-1'}", "give 1 to 4194304, or none"},
        {"{'timeout':'soon'}", "not a length of time"},
        {"{'net':'hots'}", "did you mean host?"},
        {"{'level':'confined','policy':'ci'}", "a flag cannot lower that"},
        {"{'name':'../x'}", "is not a name"},
        {"{'user':'a:b:c'}", "is not a user"},
        {"{'user':'-1'}", "is not a user"},
        {"{'image':''}", "the value is empty"},
        {"{'workdir':'src'}", "start it with /"},
        {"{'volume':['absent:/a']}", "create it first"},
        {"{'volume':['.']}", "write SRC:DST"},
        {"{'volume':['.:a']}", "with a DST that starts with /"},
        {"{'volume':['.:/a:overlya']}", "did you mean overlay?"},
        {"{'volume':['.:/a/../b']}", "has '..' in it"},
        {"{'volume':['.://']}", "nothing can be mounted on /"},
        {"{'volume':['file:/a:overlay']}", "is not a folder"},
        {"{'volume':['bad-\xff:/a']}", "is not UTF-8"},
        {"{'volume':['.:/a'],'tmpfs':['/a/']}", "two kinds of mount are given for /a"},
        {"{'tmpfs':['/a:sise=1m']}", "did you mean size?"},
        {"{'tmpfs':['/a:mode=999']}", "write it in octal"},
        {"{'tmpfs':['/a:suid']}", "'suid' is not an option of a tmpfs"},
        {"{'device':['/dev/null:/dev/n:r']}", "cannot enforce 'r'"},
        {"{'device':['file:/dev/f']}", "is not a device"},
        {"{'ulimit':['nofiles=1']}", "did you mean nofile?"},
        {"{'ulimit':['nofile']}", "write it like nofile=1024:4096"},
        {"{'ulimit':['nofile=2:1']}", "the soft limit is above the hard one"},
        {"{'ulimit':['as=1']}", "use --memory"},
        {"{'env':['=x']}", "has no name"},
        {"{'policy':'defualt'}", "did you mean default?"},
        {"{'capabilities':[]}", "belongs in a policy file"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void a_bad_policy_names_the_file_the_cause_and_the_fix(void **state)
{
    (void)state;
    save("loop.json", "{'extends':'./p.json'}");
    save("profile.json", "{'defaultAction':'SCMP_ACT_ALOW'}");
    static const char *const cases[][2] = {
        {"{'memroy':'1g'}", "p.json: unknown key 'memroy'; did you mean memory?"},
        {"{'read_only':true,'read-only':false}", "p.json: 'read-only' is given twice"},
        {"{'read_only':'yes'}", "p.json: read_only: must be true or false"},
        {"{'memory':['1g']}", "p.json: memory: must be a string"},
        {"{'memory':-1}", "'-1' is not a size"},
        {"{'env':{'V':3.10}}", "the value of V must be a string; put it in quotes"},
        {"{'env':{'V':'1','V':'2'}}", "'V' is given twice"},
        {"{'policy':'ci'}", "use \"extends\""},
        {"{'extends':'loop.json'}", "extends itself"},
        {"{'extends':['ci']}", "must be one string"},
        {"{'extends':'cl'}", "p.json: extends: no policy is named 'cl'; did you mean ci?"},
        {"{'capabilities':'cap_sys_admin'}", "no policy may grant sys_admin"},
        {"{'capabilities':['+NET_ADMIN']}", "no policy may grant NET_ADMIN"},
        {"{'capabilities':['SYS_PTRACE']}", "no policy may grant SYS_PTRACE"},
        {"{'capabilities':['SYS_RESOURCE']}", "no policy may grant SYS_RESOURCE"},
        {"{'capabilities':['CHWON']}", "did you mean CHOWN?"},
        {"{'capabilities':['CHOWN','-KILL']}", "either the whole list, or only changes"},
        {"{'seccomp':'profile.json'}", "profile.json: the defaultAction 'SCMP_ACT_ALOW'"},
        {"{'defaultAction':'SCMP_ACT_ALLOW'}", "this is a seccomp profile"},
        {"{\n'memory':'1g',\n}", "p.json: invalid JSON at line 3"},
        {"[]", "p.json: the options must be a JSON object"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        save("p.json", cases[i][0]);
        assert_refused("{'policy':'p.json'}", cases[i][1]);
    }
}

static void a_policy_may_be_written_loosely(void **state)
{
    (void)state;
    setenv("HUTCH_TEST_OWN", "mine", true);
    use_policy("\xef\xbb\xbf{\r\n'Read-Only':true,\r\n'memory':1073741824,'cpus':0.25,'user':1000,"
               "'tmpfs':'/t','env':{'A':'1','HUTCH_TEST_OWN':null}}\r\n\r\n");
    assert_true(spec.mounts.read_only && spec.limits.memory == 1024 * MIB);
    assert_true(spec.limits.cpus == 0.25 && spec.mounts.tmpfs_count == 1);
    assert_string_equal(spec.user, "1000");
    assert_string_equal(env_get(&spec.env, "A"), "1");
    assert_string_equal(env_get(&spec.env, "HUTCH_TEST_OWN"), "mine");
    assert_in_scratch(spec.policy, "p.json");
}

static void later_layers_win_and_lists_add_up(void **state)
{
    (void)state;
    save("p.json", "{'extends':'ci','memory':'1g','pids':50,'env':['A=policy','B=policy']}");
    use_flags("{'policy':'./p.json','memory':'none','read_only':false,'env':['B=flag'],"
              "'volume':['.:/root/:ro','/:/v','.:/v']}");
    assert_true(spec.limits.memory == 0 && spec.limits.pids == 50 && spec.limits.cpus == 1);
    assert_true(!spec.mounts.read_only && spec.lockdown.no_new_privileges);
    assert_int_equal(spec.env.count, 3);
    assert_string_equal(env_get(&spec.env, "A"), "policy");
    assert_string_equal(env_get(&spec.env, "B"), "flag");
    assert_int_equal(spec.mounts.tmpfs_count, 1);
    assert_string_equal(spec.mounts.tmpfs[0].target, "/tmp");
    assert_int_equal(spec.mounts.volume_count, 2);
    assert_int_equal(spec.mounts.volumes[0].mode, VOLUME_RO);
    assert_string_equal(spec.mounts.volumes[1].source, scratch);
}

static void capabilities_replace_or_change_the_parents(void **state)
{
    (void)state;
    use_policy("{}");
    uint64_t inherited = spec.lockdown.capabilities;
    assert_true(inherited & BIT(CAP_NET_RAW));
    use_policy("{'capabilities':['kill','CAP_CHOWN']}");
    assert_int_equal(spec.lockdown.capabilities, BIT(CAP_KILL) | BIT(CAP_CHOWN));
    use_policy("{'capabilities':['-NET_RAW','+SYS_NICE']}");
    assert_int_equal(spec.lockdown.capabilities,
                     (inherited & ~BIT(CAP_NET_RAW)) | BIT(CAP_SYS_NICE));
}

static void paths_start_at_the_policy_that_names_them(void **state)
{
    (void)state;
    assert_int_equal(make_directories(AT_FDCWD, "a:b/data", 0755), 0);
    save("a:b/vars", "A=1");
    save("a:b/profile.json", "{'defaultAction':'SCMP_ACT_LOG'}");
    save("a:b/base.json", "{'volume':'data:/d','env_file':'vars','seccomp':'profile.json'}");
    setenv("HOME", scratch, true);
    use_policy("{'extends':'a:b/base.json','volume':'~/a:b:/e:overlay'}");
    assert_in_scratch(spec.mounts.volumes[0].source, "a:b/data");
    assert_in_scratch(spec.mounts.volumes[1].source, "a:b");
    assert_string_equal(env_get(&spec.env, "A"), "1");
    assert_string_equal(json_string(spec.lockdown.seccomp, "defaultAction", ""), "SCMP_ACT_LOG");
}

static void resolved_options_need_no_file(void **state)
{
    (void)state;
    save("vars", "A=1");
    use_policy("{'volume':'vars:/v','env_file':'vars'}");
    assert_int_equal(unlink("vars") | unlink("p.json"), 0);
    struct spec again;
    assert_int_equal(spec_parse(spec.options, &again, &error), 0);
    assert_in_scratch(again.mounts.volumes[0].source, "vars");
    assert_string_equal(env_get(&again.env, "A"), "1");
    spec_free(&again);
}

static void a_bare_name_is_never_a_file(void **state)
{
    (void)state;
    save("ci", "{'net':'host'}");
    save("ci.json", "{'net':'host'}");
    save("mine", "{}");
    use_flags("{'policy':'ci'}");
    assert_int_equal(spec.network.mode, NET_NONE);
    use_flags("{'policy':'ci.json'}");
    assert_int_equal(spec.network.mode, NET_HOST);
    assert_refused("{'policy':'mine'}", "for a file, write ./mine");
}

static void an_env_file_is_read_as_people_save_it(void **state)
{
    (void)state;
    setenv("HUTCH_TEST_OWN", "mine", true);
    save("vars", "\xef\xbb\xbf"
                 "A=1\r\n\r\n  # note\r\n\tB=x=y # z\rC=\nD=file\nE='a' and b\n"
                 "HUTCH_TEST_OWN \r\nHUTCH_TEST_UNSET");
    use_flags("{'env':['D=flag'],'env_file':['vars']}");
    static const char *const expected[] = {
        "A=1", "B=x=y # z", "C=", "E=\"a\" and b", "HUTCH_TEST_OWN=mine", "D=flag"};
    assert_int_equal(spec.env.count, COUNT(expected));
    for (size_t i = 0; i < COUNT(expected); i++)
        assert_string_equal(spec.env.items[i], expected[i]);
}

static void an_ambiguous_env_file_is_refused_without_showing_values(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"A=1\r\nB='secret'\r\n", "vars, line 2: the value of B is in quotes"},
        {"B='secret\nmore'", "line 1: the value of B is in quotes"},
        {"export A=secret", "remove 'export'"},
        {"A = secret", "there is a space after 'A'"},
        {"A: secret", "there is no '='"},
        {"A=secret\xe9", "A is not UTF-8"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        save("vars", cases[i][0]);
        assert_refused("{'env_file':['vars']}", cases[i][1]);
        assert_null(strstr(error.text, "secret"));
    }
    assert_int_equal(replace_file(AT_FDCWD, "vars",
                                  "\xff\xfe"
                                  "A\0=\0",
                                  6, false),
                     0);
    assert_refused("{'env_file':['vars']}", "save it as UTF-8");
}

static void input_past_a_limit_is_refused(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer variables = {0};
    AUTO_BUFFER struct buffer mounts = {0};
    for (int i = 0; i < 5000; i++)
        buffer_printf(&variables, "V%d=1\n", i);
    save("vars", variables.data);
    assert_refused("{'env_file':['vars']}", "line 4097: over 4096 variables");
    assert_refused("{'env_file':['/dev/zero']}", "is over 1 MiB");
    for (int i = 0; i <= MAX_VOLUMES; i++)
        buffer_printf(&mounts, "%s'.:/%d'", i ? "," : "{'volume':[", i);
    buffer_append_text(&mounts, "]}");
    assert_refused(mounts.data, "over 128 mounts");
    for (int i = 0; i < 20; i++) {
        AUTO_FREE char *name = xasprintf("%d.json", i);
        AUTO_FREE char *policy = xasprintf("{'extends':'%d.json'}", i + 1);
        save(name, policy);
    }
    assert_refused("{'policy':'0.json'}", "over 16 policies extend each other");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_flags_give_the_default_policy),
        TEST(ci_has_no_privilege_and_stated_limits),
        TEST(each_flag_reaches_its_field),
        TEST(a_bad_flag_names_the_cause_and_the_fix),
        TEST(a_bad_policy_names_the_file_the_cause_and_the_fix),
        TEST(a_policy_may_be_written_loosely),
        TEST(later_layers_win_and_lists_add_up),
        TEST(capabilities_replace_or_change_the_parents),
        TEST(paths_start_at_the_policy_that_names_them),
        TEST(resolved_options_need_no_file),
        TEST(a_bare_name_is_never_a_file),
        TEST(an_env_file_is_read_as_people_save_it),
        TEST(an_ambiguous_env_file_is_refused_without_showing_values),
        TEST(input_past_a_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
