/* Reads the Dockerfile and the .dockerignore. Where they lie in the context they are as hostile as
 * the rest of it, and their text shows in messages: so no link there may lead out. */
#include "sandbox/build/build.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STANDARD_INPUT "standard input"

char *find_dockerfile(const char *folder, const char *given)
{
    if (given)
        return xstrdup(strcmp(given, "-") == 0 ? STANDARD_INPUT : given);
    static const char *const names[] = {"Dockerfile", "dockerfile", "Containerfile"};
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, names[i]);
        if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return xstrdup(path);
    }
    return xasprintf("%s/%s", folder, names[0]);
}

/* The path from the context on, if it passes through that; else NULL. */
static char *path_in_context(const struct build *build, const char *path)
{
    AUTO_FREE char *whole = xasprintf("%s%s", *path == '/' ? "/." : "./", path);
    for (char *slash = strchr(whole + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *folder = xstrndup(whole, (size_t)(slash - whole));
        AUTO_FREE char *real = realpath(folder, NULL);
        const char *inside = real ? path_within(real, build->context) : NULL;
        /* With ".." still to come, the caller is on the way somewhere else. */
        if (inside && !strstr(slash, "/../"))
            return xasprintf("./%s%s", inside, slash);
    }
    return NULL;
}

static int read_text(const struct build *build, const char *path, struct buffer *text)
{
    if (strcmp(path, STANDARD_INPUT) == 0)
        return buffer_read_all(text, STDIN_FILENO);
    AUTO_FREE char *inside = path_in_context(build, path);
    if (!inside)
        return read_file(AT_FDCWD, path, text);
    struct stat status;
    AUTO_CLOSE int context =
        open_resolved(AT_FDCWD, build->context, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    AUTO_CLOSE int file =
        context < 0 ? -1 : open_regular(context, inside, RESOLVE_BENEATH, &status);
    return file < 0 ? -1 : buffer_read_all(text, file);
}

static int fail_reading(const char *path, struct error *error)
{
    if (errno == EXDEV)
        return fail_as(error, "bad_link",
                       "will not read %s: a link leads out of the build's folder; copy the file in",
                       path);
    if (errno == ENXIO)
        return fail(error, "%s is not a plain file", path);
    return fail_errno(error, "cannot read %s", path);
}

int read_dockerfile(const struct build *build, const char *path, struct buffer *text,
                    struct error *error)
{
    /* The parser refuses one that is too long. */
    if (read_text(build, path, text) == 0 || errno == EFBIG)
        return 0;
    fail_reading(path, error);
    return fail_hint(error, "name the Dockerfile with -f");
}

/* The store holds what other sandboxes wrote, and the very layer that a COPY is making. */
static int ignore_store(struct build *build, struct error *error)
{
    const char *inside = path_within(build->store.path, build->context);
    if (!inside)
        return 0;
    if (!*inside)
        return fail(error, "%s is hutch's store; build in another folder", build->context);
    AUTO_BUFFER struct buffer pattern = {0};
    for (inside += *inside == '/'; *inside; inside++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\!", *inside) ? "\\" : "", *inside);
    strings_add(&build->ignored.patterns, buffer_text(&pattern));
    return 0;
}

/* One beside the Dockerfile, and named after it, goes before the folder's. */
int read_ignored(struct build *build, const char *dockerfile, struct error *error)
{
    AUTO_FREE char *own = xasprintf("%s.dockerignore", dockerfile);
    AUTO_FREE char *common = xasprintf("%s/.dockerignore", build->context);
    const char *path = access(own, F_OK) == 0 ? own : common;
    AUTO_BUFFER struct buffer text = {.limit = MAX_DOCKERFILE_SIZE};
    if (read_text(build, path, &text) < 0 && errno != ENOENT)
        return fail_reading(path, error);
    if (ignore_parse(buffer_text(&text), text.size, &build->ignored, error) < 0) {
        error_prepend(error, "%s: ", path);
        return -1;
    }
    return ignore_store(build, error);
}
