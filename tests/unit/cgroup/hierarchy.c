/* Finding cgroups on hosts of each layout, from what their /proc/self would show. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define AUTO_HOST __attribute__((cleanup(hierarchies_free)))
#define V2_MOUNT "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static struct hierarchies host_with(const char *membership, const char *mounts)
{
    char self[] = "/tmp/hutch-unit-XXXXXX";
    assert_non_null(mkdtemp(self));
    AUTO_CLOSE int dir = open(self, O_PATH | O_CLOEXEC);
    assert_int_equal(create_file(dir, "cgroup", 0600, membership), 0);
    assert_int_equal(create_file(dir, "mountinfo", 0600, mounts), 0);
    struct hierarchies host;
    assert_int_equal(hierarchies_read(self, &host), 0);
    unlinkat(dir, "cgroup", 0);
    unlinkat(dir, "mountinfo", 0);
    rmdir(self);
    return host;
}

static void assert_own(const struct hierarchies *host, const char *controller, const char *expected)
{
    AUTO_FREE char *folder = hierarchy_folder(host, controller, NULL);
    assert_string_equal(folder ? folder : "none", expected);
}

static void v2_host_has_no_v1_controller(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host = host_with("0::/user.slice/a:b.scope\n", V2_MOUNT);
    assert_own(&host, NULL, "/sys/fs/cgroup/user.slice/a:b.scope");
    assert_own(&host, "memory", "none");
}

static void joined_controllers_share_a_folder_and_cpuset_is_not_cpu(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host =
        host_with("3:cpuset:/pinned\n2:cpu,cpuacct:/job\n0::/\n",
                  "31 30 0:27 / /cg/unified rw - cgroup2 none rw\n"
                  "32 30 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
                  "33 30 0:29 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n");
    assert_own(&host, "cpu", "/cg/cpu,cpuacct/job");
    assert_own(&host, "cpuacct", "/cg/cpu,cpuacct/job");
    assert_own(&host, NULL, "/cg/unified");
}

static void container_that_mounts_only_its_own_part(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host =
        host_with("4:memory:/docker/abc/job\n3:pids:/docker/abcd\n",
                  "32 30 0:28 /docker/abc /my\\040cgroups rw - cgroup  rw,memory\n"
                  "33 30 0:29 /docker/abc /pids rw - cgroup cgroup rw,pids\n");
    assert_own(&host, "memory", "/my cgroups/job");
    assert_own(&host, "pids", "none");
}

static void cgroup_outside_the_namespace_has_no_folder(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host = host_with("0::/../other\n", V2_MOUNT);
    assert_own(&host, NULL, "none");
}

static void broken_lines_are_passed_over(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host =
        host_with("\njunk\n1:\n0::/a\n", V2_MOUNT " - \n1 2 - cgroup2\n\n1 2 3:4 / /x\\ - cgroup2");
    assert_own(&host, NULL, "/sys/fs/cgroup/a");
}

static void parent_is_given_by_name_or_by_folder(void **state)
{
    (void)state;
    AUTO_HOST struct hierarchies host = host_with("0::/\n", V2_MOUNT);
    struct error error;
    const char *same[] = {"/ci/jobs", "ci/jobs", "//ci/./jobs/", "/sys/fs/cgroup/ci/jobs"};
    for (size_t i = 0; i < COUNT(same); i++) {
        AUTO_FREE char *name = hierarchy_name(&host, same[i], &error);
        assert_string_equal(name, "/ci/jobs");
    }
    const char *refused[] = {"", "..", "/ci/../..", "/sys/fs/cgroup/../../../tmp", "a\nb"};
    for (size_t i = 0; i < COUNT(refused); i++) {
        assert_null(hierarchy_name(&host, refused[i], &error));
        assert_non_null(strstr(error.text, "is not a cgroup"));
    }
}

static void process_name_cannot_forge_a_field(void **state)
{
    (void)state;
    assert_int_equal(field_number("Name:\tRssAnon: 1\nRssAnon:\t  640 kB\n", "RssAnon:", 10), 640);
    assert_int_equal(field_number("oom_kill_disable 1\noom_kill 7\n", "oom_kill", 10), 7);
    assert_int_equal(field_number("oom_kill", "oom_kill", 10), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(v2_host_has_no_v1_controller),
        cmocka_unit_test(joined_controllers_share_a_folder_and_cpuset_is_not_cpu),
        cmocka_unit_test(container_that_mounts_only_its_own_part),
        cmocka_unit_test(cgroup_outside_the_namespace_has_no_folder),
        cmocka_unit_test(broken_lines_are_passed_over),
        cmocka_unit_test(parent_is_given_by_name_or_by_folder),
        cmocka_unit_test(process_name_cannot_forge_a_field),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
