/* Finds the image that a sandbox or a build asks for, and has hutch-image fetch it if need be. Runs
 * as the caller. */
#include "rootfs/images.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static const char *const policy_names[] = {
    [PULL_MISSING] = "missing", [PULL_NEVER] = "never", [PULL_ALWAYS] = "always"};

int pull_policy_parse(const char *text, enum pull_policy *policy, struct error *error)
{
    for (size_t i = 0; i < COUNT(policy_names); i++) {
        if (strcmp(text, policy_names[i]) == 0) {
            *policy = (enum pull_policy)i;
            return 0;
        }
    }
    return fail_as(error, "invalid_params", "'%s' is not never, missing or always", text);
}

/* The helper writes a failure to its standard output, as a `struct error`. */
static int run_helper(const char *name, enum pull_policy policy, struct error *error)
{
    AUTO_FREE char *helper = installed_path(IMAGE_HELPER);
    int ends[2];
    if (access(helper, X_OK) < 0 || pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(error, "cannot run %s", helper);
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    pid_t child = fork_tied();
    if (child < 0)
        return fail_errno(error, "cannot start a process");
    if (child == 0) {
        if (dup2(writer, STDOUT_FILENO) >= 0) {
            reset_signals();
            execl(helper, helper, "obtain", name, policy_names[policy], (char *)NULL);
            notice("cannot run %s: %s", helper, strerror(errno));
        }
        _exit(EXIT_HUTCH_ERROR);
    }
    int status = wait_for_child(child);
    if (status == 0)
        return 0;
    if (read(reader, error, sizeof(*error)) != (ssize_t)sizeof(*error))
        return fail(error, "hutch-image ended with status %d", status);
    error_sanitize(error);
    return -1;
}

static int bootstrap_default(const struct store *store, struct error *error)
{
    if (run_helper(IMAGE_DEFAULT, PULL_MISSING, error) == 0)
        return 0;
    error_prepend(error, "cannot make the image '" IMAGE_DEFAULT "' in %s: ", store->path);
    return fail_hint(error, "`--image " IMAGE_HOST "` needs no download");
}

static int find_and_hold(const struct store *store, const char *name, struct image *image,
                         struct error *error)
{
    AUTO_CLOSE int hold = images_hold(store, error);
    return hold < 0 || image_find(store, name, image, error) < 0 ? -1 : take_fd(&hold);
}

int image_obtain(const struct store *store, const char *name, enum pull_policy policy,
                 int (*before_fetching)(struct error *error), struct image *image,
                 struct error *error)
{
    bool is_default = strcmp(name, IMAGE_DEFAULT) == 0;
    struct reference reference;
    bool can_pull = !is_default && strcmp(name, IMAGE_HOST) != 0 &&
                    reference_parse(name, &reference, error) == 0;
    /* A registry's image of that name is another one, and this one could not be got back. */
    if (policy == PULL_ALWAYS && can_pull && image_was_made_here(store, name)) {
        notice("using the local '%s', which was not pulled; `hutch image pull` would replace it",
               name);
        policy = PULL_MISSING;
    }
    if (policy != PULL_ALWAYS || !can_pull) {
        int hold = find_and_hold(store, name, image, error);
        if (hold >= 0 || strcmp(error->kind, "not_found") != 0 || policy == PULL_NEVER ||
            !(can_pull || is_default))
            return hold;
    }
    if ((before_fetching && before_fetching(error) < 0) ||
        (is_default ? bootstrap_default(store, error) : run_helper(name, policy, error)) < 0)
        return -1;
    return find_and_hold(store, name, image, error);
}
