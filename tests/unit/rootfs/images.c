/* Names, configs, and what keeps a layer in the store, as an ordinary user with one id. */
#include "rootfs/images.h"

#include <fcntl.h>
#include <grp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#undef fail
#include <cmocka.h>

#define SOMEONE 65534
#define OK(call) assert_true((call) >= 0)
#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static struct store store;
static struct error error;

static void dockers_spellings_have_one_stored_name(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"docker.io/library/alpine:latest", "alpine"},
        {"index.docker.io/me/app:1", "me/app:1"},
        {"library/alpine:3@sha256:" HEX, "alpine@sha256:" HEX},
        {"localhost/app:latest", "localhost/app"},
        {"localhost:5000", "localhost:5000"},
        {"docker.io/a.b/c", "docker.io/a.b/c"},
        {"debian", "debian"},
        {"library/debian", "debian:latest"},
        {"host:latest", "host:latest"},
        {"Mine:latest", "Mine:latest"},
    };
    for (size_t i = 0; i < COUNT(pairs); i++) {
        AUTO_FREE char *stored = image_stored_name(pairs[i][0]);
        assert_string_equal(stored, pairs[i][1]);
    }
}

static void what_could_bend_an_address_is_no_reference(void **state)
{
    (void)state;
    static const char *const texts[] = {"",         "a/../b",         "a//b",
                                        "a?b",      "a:..",           "a.io:x/b",
                                        "u@a.io/b", "https://a.io/b", "a@sha256:0"};
    for (size_t i = 0; i < COUNT(texts); i++)
        assert_int_equal(reference_parse(texts[i], &(struct reference){0}, &error), -1);
}

static void a_config_keeps_only_what_has_the_promised_shape(void **state)
{
    (void)state;
    AUTO_JSON cJSON *given = cJSON_Parse("{\"Env\":[\"HOME\",\"=a\",\"A=b\"],\"Cmd\":\"x\","
                                         "\"User\":\"\",\"WorkingDir\":\"app\",\"Shell\":null,"
                                         "\"Hostname\":\"h\"}");
    AUTO_JSON cJSON *clean = image_config_check(given, &error);
    AUTO_FREE char *text = cJSON_PrintUnformatted(clean);
    assert_string_equal(text, "{\"WorkingDir\":\"/app\",\"Env\":[\"A=b\"],\"Cmd\":[\"x\"]}");
    AUTO_JSON cJSON *wrong = cJSON_Parse("{\"Entrypoint\":[\"a\",1]}");
    assert_null(image_config_check(wrong, &error));
}

/* With no text, the layer deletes the file. */
static void add_layer(const struct work *work, struct image *image, const char *file,
                      const char *text)
{
    AUTO_FREE char *path = xasprintf("tree/%s", file);
    OK(mkdirat(work->fd, "tree", 0755));
    OK(text ? create_file(work->fd, path, 0644, text) : mknodat(work->fd, path, S_IFCHR, 0));
    OK(fchmodat(work->fd, "tree", 0555, 0));
    OK(layer_add(&store, work, "tree", 1, image, &error));
}

static bool survives(const struct image *image, const char *file)
{
    AUTO_FREE char *path = xasprintf(STORE_LAYERS "/%s/%s", image->layers.items[0], file);
    OK(images_collect_layers(&store, &error));
    return faccessat(store.fd, path, F_OK, 0) == 0;
}

static void work_and_then_the_cache_keep_a_layer_until_a_prune(void **state)
{
    (void)state;
    struct work work;
    AUTO_IMAGE struct image made = {0};
    AUTO_IMAGE struct image found = {0};
    OK(work_begin(&store, &work, &error));
    add_layer(&work, &made, "a", "");
    assert_true(survives(&made, "a"));
    assert_int_equal(cache_find(&store, &work, "key", &found, &error), 0);
    OK(cache_put(&store, &work, "key", &made, &error));
    OK(work_end(&store, &work, &error));
    assert_true(survives(&made, "a"));

    OK(work_begin(&store, &work, &error));
    assert_int_equal(cache_find(&store, &work, "key", &found, &error), 1);
    OK(images_prune(&store, 0, &(struct pruning){0}, &error));
    assert_true(survives(&found, "a"));
    OK(work_end(&store, &work, &error));
    assert_false(survives(&found, "a"));
}

static void an_entry_that_an_earlier_boot_never_synced_is_not_believed(void **state)
{
    (void)state;
    struct work work;
    AUTO_IMAGE struct image image = {0};
    OK(work_begin(&store, &work, &error));
    OK(cache_put(&store, &work, "new", &image, &error));
    OK(create_file(store.fd, STORE_CACHE "/old@another-boot", 0600, "{}"));
    OK(cache_settle(&store, &error));
    assert_int_equal(cache_find(&store, &work, "old", &image, &error), 0);
    OK(faccessat(store.fd, STORE_CACHE "/new", F_OK, 0));
    OK(work_end(&store, &work, &error));
}

static void one_layer_too_many_squashes_the_image(void **state)
{
    (void)state;
    struct work work;
    AUTO_IMAGE struct image image = {0};
    OK(work_begin(&store, &work, &error));
    add_layer(&work, &image, "kept", "four");
    while (image.layers.count < IMAGE_MAX_LAYERS)
        add_layer(&work, &image, "deleted", "text");
    add_layer(&work, &image, "deleted", NULL);
    assert_int_equal(image.layers.count, 1);
    assert_int_equal(image.size, 4);
    assert_true(survives(&image, "kept"));
    assert_false(survives(&image, "deleted"));
    OK(work_end(&store, &work, &error));
}

int main(void)
{
    char folder[] = "/tmp/hutch-unit-XXXXXX";
    bool is_ordinary = geteuid() != 0 || (setgroups(0, NULL) == 0 && setgid(SOMEONE) == 0 &&
                                          setuid(SOMEONE) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    if (!is_ordinary || !mkdtemp(folder) || setenv("HUTCH_HOME", folder, 1) < 0 ||
        setenv("HUTCH_IDS", "single", 1) < 0 || store_open(&store, &error) < 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dockers_spellings_have_one_stored_name),
        cmocka_unit_test(what_could_bend_an_address_is_no_reference),
        cmocka_unit_test(a_config_keeps_only_what_has_the_promised_shape),
        cmocka_unit_test(work_and_then_the_cache_keep_a_layer_until_a_prune),
        cmocka_unit_test(an_entry_that_an_earlier_boot_never_synced_is_not_believed),
        cmocka_unit_test(one_layer_too_many_squashes_the_image),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    store_remove_tree(&store, AT_FDCWD, folder, &error);
    store_close(&store);
    return failed;
}
