/* hutch-image, which `hutch` runs to make an image. It is a program of its own so that `hutch`
 * need not load libarchive. Starts as the caller. Its arguments are no public interface:
 *
 *   import NAME FILE MAX_BYTES MAX_FILES <TARBALL
 *   bootstrap NAME SUITE MIRROR PACKAGE...      an empty SUITE or MIRROR is chosen here
 *   default                                     bootstraps the default image if it is missing */
#include "rootfs/image/image.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

static int run(struct store *store, int count, char **words, struct error *error)
{
    if (count == 3 && strcmp(words[0], "obtain") == 0 && strcmp(words[1], IMAGE_DEFAULT) != 0)
        return image_find(store, words[1], &(struct image){0}, error);
    if (count == 3 && strcmp(words[0], "obtain") == 0)
        return bootstrap_image(store, IMAGE_DEFAULT, &(struct bootstrap){.only_if_missing = true},
                               error);
    if (count >= 4 && strcmp(words[0], "bootstrap") == 0) {
        struct bootstrap request = {.suite = *words[2] ? words[2] : NULL,
                                    .mirror = *words[3] ? words[3] : NULL,
                                    .packages = {words + 4, (size_t)count - 4}};
        return bootstrap_image(store, words[1], &request, error);
    }
    struct import import = {.mode = store->ids.mode};
    if (count == 5 && strcmp(words[0], "import") == 0 &&
        parse_unsigned(words[3], &import.max_bytes) &&
        parse_unsigned(words[4], &import.max_files)) {
        import.file = words[2];
        return import_image(store, words[1], &import, error);
    }
    return fail(error, "hutch-image is run by hutch; see `hutch image --help`");
}

int main(int argc, char **argv)
{
    signal(SIGCHLD, SIG_DFL);
    umask(022);
    struct error error;
    struct store store;
    int result = close_other_fds(NULL, 0) < 0 ? fail_errno(&error, "cannot close descriptors")
                                              : store_open(&store, &error);
    if (result == 0) {
        store_sweep(&store);
        result = run(&store, argc - 1, argv + 1, &error);
        store_close(&store);
    }
    if (result < 0 && argc > 1 && strcmp(argv[1], "obtain") == 0)
        return write_all(1, &error, sizeof(error)) < 0 ? error_report(&error) : EXIT_HUTCH_ERROR;
    return result < 0 ? error_report(&error) : 0;
}
