/* The store, as an ordinary user with one id: removing trees, and keeping layers while in use. */
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#undef fail
#include <cmocka.h>

#define NOBODY 65534
#define OK(call) assert_true((call) >= 0)

static struct store store;
static struct error error;

static int make_store(void **state)
{
    (void)state;
    char path[] = "/tmp/hutch-unit-XXXXXX";
    return mkdtemp(path) && setenv("HUTCH_HOME", path, 1) == 0 ? store_open(&store, &error) : -1;
}

static int remove_store(void **state)
{
    (void)state;
    int result = store_remove_tree(&store, AT_FDCWD, store.path, &error);
    store_close(&store);
    return result;
}

static bool exists(const char *path)
{
    struct stat status;
    return fstatat(store.fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static void add_file(const char *folder, const char *name, const char *text)
{
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    OK(make_directories(store.fd, folder, 0755));
    OK(create_file(store.fd, path, 0644, text));
}

static void assert_removed(const char *name)
{
    if (store_remove_tree(&store, store.fd, name, &error) < 0)
        fail_msg("%s", error.text);
    assert_false(exists(name));
}

static void a_missing_tree_or_a_file_is_removed_without_error(void **state)
{
    (void)state;
    assert_removed("missing");
    add_file(".", "file", "");
    assert_removed("file");
}

static void folders_of_any_mode_are_removed(void **state)
{
    (void)state;
    for (mode_t mode = 0; mode <= 0700; mode += 0100) {
        add_file("tree/a/b", "file", "");
        OK(fchmodat(store.fd, "tree/a/b", mode, 0));
        OK(fchmodat(store.fd, "tree/a", mode, 0));
        OK(fchmodat(store.fd, "tree", mode, 0));
        assert_removed("tree");
    }
}

static void links_are_removed_and_not_followed(void **state)
{
    (void)state;
    add_file("outside", "file", "");
    add_file("tree", "file", "");
    OK(fchmodat(store.fd, "outside", 0500, 0));
    OK(symlinkat("../outside", store.fd, "tree/link"));
    OK(symlinkat("outside", store.fd, "link"));
    assert_true(exists("tree/link/file"));
    assert_removed("tree");
    assert_removed("link");
    struct stat status;
    OK(fstatat(store.fd, "outside", &status, 0));
    assert_int_equal(status.st_mode & 0777, 0500);
    assert_true(exists("outside/file"));
}

static void a_deep_and_wide_tree_is_removed_with_few_descriptors(void **state)
{
    (void)state;
    OK(mkdirat(store.fd, "tree", 0755));
    int folder = openat(store.fd, "tree", O_RDONLY | O_CLOEXEC);
    for (unsigned depth = 0; depth < 3000; depth++) {
        for (unsigned i = 0; i < (depth % 1000 == 0 ? 300 : depth % 2); i++) {
            AUTO_FREE char *name = xasprintf("side-%u/below", i);
            OK(make_directories(folder, name, 0755));
        }
        OK(mkdirat(folder, "down", 0755));
        AUTO_CLOSE int above = folder;
        folder = openat(above, "down", O_RDONLY | O_CLOEXEC);
        OK(fchmod(above, (depth % 7) * 0100));
    }
    close(folder);
    struct rlimit usual;
    OK(getrlimit(RLIMIT_NOFILE, &usual));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, usual.rlim_max}));
    assert_removed("tree");
    OK(setrlimit(RLIMIT_NOFILE, &usual));
}

static int remove_around_a_mount(void *argument, struct error *failure)
{
    (void)argument;
    if (unshare(CLONE_NEWNS) < 0 || chdir(store.path) < 0 ||
        mount("outside", "tree/mount", NULL, MS_BIND, NULL) < 0)
        return fail_errno(failure, "cannot mount");
    return store_remove_tree(&store, AT_FDCWD, "tree", failure);
}

static void a_mount_is_not_entered(void **state)
{
    (void)state;
    add_file("outside", "file", "");
    add_file("tree/mount", "covered", "");
    assert_int_equal(id_map_run(&store.ids, remove_around_a_mount, NULL, &error), -1);
    assert_non_null(strstr(error.text, "something is mounted"));
    assert_true(exists("outside/file"));
    assert_removed("tree");
}

/* Returns the path of the image's layer. */
static char *publish(const char *name)
{
    struct work work;
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    OK(work_begin(&store, &work, &error));
    OK(mkdirat(work.fd, "tree", 0755));
    OK(image_publish(&store, name, &work, "tree", record, &error));
    OK(work_end(&store, &work, &error));
    struct image image;
    OK(image_find(&store, name, &image, &error));
    assert_int_equal(image.layers.count, 1);
    char *path = xasprintf(STORE_LAYERS "/%s", image.layers.items[0]);
    image_free(&image);
    return path;
}

static void a_layer_stays_while_an_image_or_a_sandbox_lists_it(void **state)
{
    (void)state;
    AUTO_FREE char *old_layer = publish("a/b:1");
    AUTO_FREE char *record = xasprintf("{\"layers\":[\"%s\"]}", basename(old_layer));
    add_file(STORE_SANDBOXES "/box", SANDBOX_RECORD, record);
    assert_int_equal(image_remove(&store, "a/b:1", &error), -1);
    assert_string_equal(error.kind, "busy");

    AUTO_FREE char *new_layer = publish("a/b:1");
    OK(images_collect_layers(&store, &error));
    assert_true(exists(old_layer));
    assert_removed(STORE_SANDBOXES "/box");
    OK(images_collect_layers(&store, &error));
    assert_false(exists(old_layer));
    assert_true(exists(new_layer));
    OK(image_remove(&store, "a/b:1", &error));
    assert_false(exists(new_layer));
}

static void an_unreadable_record_keeps_every_layer(void **state)
{
    (void)state;
    add_file(STORE_LAYERS "/perhaps-used", "file", "");
    add_file(STORE_SANDBOXES "/box", SANDBOX_RECORD, "{\"lay");
    assert_int_equal(images_collect_layers(&store, &error), -1);
    assert_non_null(strstr(error.text, "box"));
    assert_true(exists(STORE_LAYERS "/perhaps-used"));
}

static void a_sweep_takes_only_abandoned_work_and_its_layer(void **state)
{
    (void)state;
    struct work live;
    OK(work_begin(&store, &live, &error));
    AUTO_FREE char *live_path = xasprintf(STORE_WORK "/%s", live.name);
    add_file(STORE_WORK "/dead", "file", "");
    add_file(STORE_LAYERS "/dead", "file", "");
    store_sweep(&store);
    assert_true(exists(live_path));
    assert_false(exists(STORE_WORK "/dead"));
    assert_false(exists(STORE_LAYERS "/dead"));
    close_fd(&live.fd);
    store_sweep(&store);
    assert_false(exists(live_path));
}

static void a_layer_name_that_could_break_a_mount_is_refused(void **state)
{
    (void)state;
    add_file(STORE_IMAGES, "odd.json", "{\"layers\":[\"a,upperdir=/\"]}");
    struct image image;
    assert_int_equal(image_find(&store, "odd", &image, &error), -1);
    OK(image_remove(&store, "odd", &error));
}

static void names_are_plain_words(void **state)
{
    (void)state;
    OK(check_name("sandbox", "A1_b.c-d", "", &error));
    OK(check_name("image", "example.org/a/b:1@sha256:00", IMAGE_NAME_EXTRAS, &error));
    AUTO_FREE char *too_long = xasprintf("%0201d", 0);
    const char *const bad[] = {"",    ".",   "..",  "-a",       "a/b",
                               "a b", "a\n", "a,b", "\xc3\xa9", too_long};
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_int_equal(check_name("sandbox", bad[i], "", &error), -1);
}

#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, make_store, remove_store)

int main(void)
{
    /* Root would pass every permission check. */
    if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0 ||
                           prctl(PR_SET_DUMPABLE, 1) < 0))
        return 1;
    setenv("HUTCH_IDS", "single", 1);
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_missing_tree_or_a_file_is_removed_without_error),
        STORE_TEST(folders_of_any_mode_are_removed),
        STORE_TEST(links_are_removed_and_not_followed),
        STORE_TEST(a_deep_and_wide_tree_is_removed_with_few_descriptors),
        STORE_TEST(a_mount_is_not_entered),
        STORE_TEST(a_layer_stays_while_an_image_or_a_sandbox_lists_it),
        STORE_TEST(an_unreadable_record_keeps_every_layer),
        STORE_TEST(a_sweep_takes_only_abandoned_work_and_its_layer),
        STORE_TEST(a_layer_name_that_could_break_a_mount_is_refused),
        cmocka_unit_test(names_are_plain_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
