/* hutch cp: one end of the copy runs here with the caller's rights, the other in a worker inside,
 * and a pipe joins them. */
#include "cli/cli.h"
#include "exec/files/files.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

struct copy {
    const char *source, *target;
    const char *user; /* inside; NULL for the sandbox's own */
    bool follow;      /* if the source is a link, copy what it points to */
};

/* Starts the worker, and returns this side's end of the pipe. Frees `params`. */
static int start_worker(struct connection *connection, const char *method, cJSON *params,
                        const struct copy *copy, bool worker_writes, struct error *error)
{
    int ends[2];
    if (copy_pipe(ends, error) < 0) {
        cJSON_Delete(params);
        return -1;
    }
    AUTO_CLOSE int theirs = ends[worker_writes];
    AUTO_CLOSE int ours = ends[!worker_writes];
    if (copy->user)
        cJSON_AddStringToObject(params, "user", copy->user);
    if (connection_send(connection, method, params, &theirs, 1, error) < 0)
        return -1;
    return take_fd(&ours);
}

static int await_worker(struct connection *connection, struct error *error)
{
    AUTO_JSON cJSON *result = connection_receive(connection, error);
    if (!result)
        error_prepend(error, "in the sandbox: ");
    return result ? 0 : -1;
}

static int copy_in(struct connection *connection, const struct copy *copy, struct error *error)
{
    AUTO_FREE char *name = copy_name_of(copy->source);
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "path", copy->target);
    cJSON_AddStringToObject(params, "name", name);
    int pipe = start_worker(connection, "file.unpack", params, copy, false, error);
    if (pipe < 0)
        return -1;

    sighandler_t old_action = signal(SIGPIPE, SIG_IGN);
    struct copy_source source = {.path = copy->source, .follow = copy->follow, .on_host = true};
    int result = copy_pack(&source, pipe, error);
    signal(SIGPIPE, old_action);
    close_fd(&pipe);

    /* If the worker stopped reading, it knows why. If this side failed, the worker still needs the
     * time to remove a half-written file. */
    struct error ignored;
    bool failed_here = result < 0 && error->code != EPIPE;
    return await_worker(connection, failed_here ? &ignored : error) < 0 ? -1 : result;
}

static int copy_out(struct connection *connection, const struct copy *copy, struct error *error)
{
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "path", copy->source);
    cJSON_AddBoolToObject(params, "follow", copy->follow);
    int pipe = start_worker(connection, "file.pack", params, copy, true, error);
    if (pipe < 0)
        return -1;

    AUTO_FREE char *name = copy_name_of(copy->source);
    struct copy_target target = {.path = copy->target, .name = name, .on_host = true};
    int result = copy_unpack(&target, pipe, error);
    close_fd(&pipe);
    /* If the stream was cut off, the worker knows why. */
    if (result < 0 && strcmp(error->kind, "cut_off") != 0)
        return -1;
    return await_worker(connection, error) < 0 ? -1 : result;
}

/* The colon of NAME:PATH. One after a slash belongs to a path on the host. */
static const char *sandbox_colon(const char *word)
{
    const char *mark = word + strcspn(word, ":/");
    return *mark == ':' && mark > word && word[0] != '.' ? mark : NULL;
}

static int check_words(const char *source, const char *target, struct error *error)
{
    if (sandbox_colon(source) && sandbox_colon(target))
        return fail(error, "cannot copy from one sandbox to another: go through the host; if one "
                           "of these is a path on the host, start it with ./");
    if (!sandbox_colon(source) && !sandbox_colon(target))
        return fail(error, "neither path is in a sandbox: write one of them as NAME:PATH");
    const char *inside = sandbox_colon(source) ? source : target;
    const char *outside = sandbox_colon(source) ? target : source;
    if (!sandbox_colon(inside)[1])
        return fail(error, "%s has no path after the colon; the working directory is %s.", inside,
                    inside);
    if (strcmp(outside, "-") == 0)
        return fail(error, "cp does not read or write tar streams: use hutch exec NAME -- tar; a "
                           "file named - is ./-");
    return 0;
}

static int run_cp(const struct arguments *arguments, struct error *error)
{
    struct copy copy = {.source = arguments->words.items[0],
                        .target = arguments->words.items[1],
                        .user = json_string(arguments->flags, "user", NULL),
                        .follow = json_bool(arguments->flags, "follow_link", false)};
    if (check_words(copy.source, copy.target, error) < 0)
        return -1;
    bool outward = sandbox_colon(copy.source) != NULL;
    const char **inside = outward ? &copy.source : &copy.target;
    AUTO_FREE char *name = xstrndup(*inside, strcspn(*inside, ":"));
    *inside += strlen(name) + 1;

    AUTO_TARGET struct target target = {0};
    if (target_open(&target, name, error) < 0 || target_wake(&target, error) < 0)
        return -1;
    return (outward ? copy_out : copy_in)(&target.connection, &copy, error);
}

static const struct flag flags[] = {
    {"follow-link", 'L', FLAG_SWITCH, NULL, "if SRC is a symbolic link, copy what it points to"},
    {"user", 'u', FLAG_VALUE, "USER", "read or write inside as this user"},
    {0},
};

const struct command command_cp = {
    .name = "cp",
    .usage = "[options] SRC NAME:DST | NAME:SRC DST",
    .summary = "Copy files or folders into or out of a sandbox",
    .details = "If DST is a folder, SRC is copied into it; SRC/. copies a folder's content.\n"
               "Modes, times and symbolic links are kept. The sandbox may be stopped.",
    .examples = "hutch cp report.csv box:/tmp\n"
                "hutch cp src/. box:/work\n"
                "hutch cp box:/work/dist .\n",
    .flags = flags,
    .min_words = 2,
    .max_words = 2,
    .run = run_cp,
};
