/* What is read from a sandbox's folder: the size of its layers, and the note of its cgroups. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static char *path;
static int folder = -1;

static int make_folder(void **state)
{
    (void)state;
    path = xstrdup("/tmp/hutch-unit-XXXXXX");
    folder = mkdtemp(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return mkdirat(folder, "upper", 0700);
}

static int remove_folder(void **state)
{
    (void)state;
    close_fd(&folder);
    pid_t pid = fork();
    if (pid == 0) {
        execlp("rm", "rm", "-rf", path, NULL);
        _exit(127);
    }
    free(path);
    return wait_for_child(pid);
}

/* Random bytes, which no filesystem can compress. */
static void write_mebibyte(int dir, const char *name)
{
    AUTO_FREE char *data = xcalloc(MIB, 1);
    AUTO_CLOSE int random = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    assert_int_equal(read_full(random, data, MIB), MIB);
    assert_int_equal(replace_file(dir, name, data, MIB, true), 0);
}

static void assert_mebibytes(uint64_t count)
{
    assert_in_range(disk_tree_bytes(folder, "upper"), count * MIB, count * MIB + MIB / 2);
}

static void hard_links_count_once(void **state)
{
    (void)state;
    assert_int_equal(make_directories(folder, "upper/a/b", 0700), 0);
    write_mebibyte(folder, "upper/a/b/file");
    assert_int_equal(linkat(folder, "upper/a/b/file", folder, "upper/link", 0), 0);
    assert_mebibytes(1);
    write_mebibyte(folder, "upper/copy");
    assert_mebibytes(2);
}

static void holes_do_not_count(void **state)
{
    (void)state;
    AUTO_CLOSE int file = openat(folder, "upper/sparse", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(ftruncate(file, (off_t)(1000 * MIB)), 0);
    assert_mebibytes(0);
}

static void links_are_not_followed_and_fifos_not_opened(void **state)
{
    (void)state;
    write_mebibyte(folder, "outside");
    assert_int_equal(symlinkat("..", folder, "upper/up"), 0);
    assert_int_equal(symlinkat("../outside", folder, "upper/file"), 0);
    assert_int_equal(mkfifoat(folder, "upper/fifo", 0600), 0);
    assert_mebibytes(0);
    assert_int_equal(disk_tree_bytes(folder, "missing"), 0);
}

static void folders_deeper_than_any_path_are_counted(void **state)
{
    (void)state;
    AUTO_CLOSE int here = openat(folder, "upper", O_PATH | O_CLOEXEC);
    for (int depth = 0; depth < 1500; depth++) {
        assert_int_equal(mkdirat(here, "deeper", 0700), 0);
        int next = openat(here, "deeper", O_PATH | O_CLOEXEC);
        close_fd(&here);
        here = next;
    }
    uint64_t before = disk_tree_bytes(folder, "upper");
    write_mebibyte(here, "file");
    assert_int_equal(make_directories(folder, "upper/deeper/beside", 0700), 0);
    write_mebibyte(folder, "upper/deeper/beside/file");
    assert_in_range(disk_tree_bytes(folder, "upper") - before, 2 * MIB, 2 * MIB + MIB / 2);
}

static void damaged_note_removes_nothing_but_itself(void **state)
{
    (void)state;
    const char *lookalike = GROUP_PREFIX "0123456789abcdef";
    assert_int_equal(mkdirat(folder, lookalike, 0700), 0);
    AUTO_FREE char *note =
        xasprintf("%s/upper\n%s/%s\n\n/gone/%s\nhalf a li", path, path, lookalike, lookalike);
    assert_int_equal(create_file(folder, GROUPS_NOTE, 0600, note), 0);
    struct error error;
    assert_int_equal(resources_clear_stale(folder, &error), 0);
    assert_int_equal(faccessat(folder, "upper", F_OK, 0), 0);
    assert_int_equal(faccessat(folder, lookalike, F_OK, 0), 0);
    assert_int_equal(faccessat(folder, GROUPS_NOTE, F_OK, 0), -1);
    assert_int_equal(resources_clear_stale(folder, &error), 0);
}

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(hard_links_count_once),
        IN_A_FOLDER(holes_do_not_count),
        IN_A_FOLDER(links_are_not_followed_and_fifos_not_opened),
        IN_A_FOLDER(folders_deeper_than_any_path_are_counted),
        IN_A_FOLDER(damaged_note_removes_nothing_but_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
