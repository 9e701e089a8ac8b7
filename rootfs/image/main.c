/* hutch-image, which `hutch` runs to make an image. It is a program of its own so that `hutch`
 * need not load libarchive and libcurl. Starts as the caller. Its arguments are no public
 * interface:
 *
 *   import NAME MAX_BYTES MAX_FILES FILE <TARBALL
 *   pull NAME MAX_BYTES MAX_FILES
 *   export NAME >TARBALL
 *   bootstrap NAME SUITE MIRROR PACKAGE...    an empty SUITE or MIRROR is chosen here
 *   obtain NAME POLICY >ERROR                 for image_obtain */
#include "rootfs/image/image.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int obtain(struct store *store, const char *name, const char *policy_name,
                  struct error *error)
{
    enum pull_policy policy;
    if (strcmp(name, IMAGE_DEFAULT) == 0)
        return bootstrap_image(store, name, &(struct bootstrap){.only_if_missing = true}, error);
    if (pull_policy_parse(policy_name, &policy, error) < 0)
        return -1;
    return pull_image(store, name, policy, &(struct limits){IMAGE_MAX_BYTES, IMAGE_MAX_FILES},
                      error);
}

static int run(struct store *store, int count, char **words, struct error *error)
{
    const char *verb = count >= 2 ? words[0] : "";
    struct limits limits;
    bool has_limits = count >= 4 && parse_unsigned(words[2], &limits.bytes) &&
                      parse_unsigned(words[3], &limits.files);
    if (count == 5 && strcmp(verb, "import") == 0 && has_limits)
        return import_image(store, words[1], words[4], &limits, error);
    if (count == 4 && strcmp(verb, "pull") == 0 && has_limits)
        return pull_image(store, words[1], PULL_ALWAYS, &limits, error);
    if (count == 2 && strcmp(verb, "export") == 0)
        return export_image(store, words[1], error);
    if (count == 3 && strcmp(verb, "obtain") == 0)
        return obtain(store, words[1], words[2], error);
    if (count >= 4 && strcmp(verb, "bootstrap") == 0) {
        struct bootstrap request = {.suite = *words[2] ? words[2] : NULL,
                                    .mirror = *words[3] ? words[3] : NULL,
                                    .packages = {words + 4, (size_t)count - 4}};
        return bootstrap_image(store, words[1], &request, error);
    }
    return fail(error, "hutch-image is run by hutch; see `hutch image --help`");
}

int main(int argc, char **argv)
{
    signal(SIGCHLD, SIG_DFL);
    umask(022);
    struct error error = {0};
    struct store store;
    int result = close_other_fds(NULL, 0) < 0 ? fail_errno(&error, "cannot close descriptors")
                                              : store_open(&store, &error);
    if (result == 0) {
        store_sweep(&store);
        result = run(&store, argc - 1, argv + 1, &error);
        store_close(&store);
    }
    if (result >= 0)
        return 0;
    bool is_asked_for = argc > 1 && strcmp(argv[1], "obtain") == 0;
    return is_asked_for && write_all(STDOUT_FILENO, &error, sizeof(error)) == 0
               ? EXIT_HUTCH_ERROR
               : error_report(&error);
}
