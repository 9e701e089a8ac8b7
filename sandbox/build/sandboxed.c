/* Runs one command of a build in a sandbox. Its supervisor is a child of the builder, which only
 * reads the output. */
#include "rootfs/mounts.h"
#include "sandbox/build/build.h"
#include "sandbox/ending.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

/* Written by the supervisor, in memory that the builder shares. */
struct verdict {
    bool is_flat;
    struct error error;
};

void flags_add(cJSON *flags, const char *key, char *item)
{
    cJSON *list = json_get(flags, key);
    cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(flags, key),
                         cJSON_CreateString(item));
    free(item);
}

/* As in Docker, these need no ARG, and are no part of a key. */
void add_proxies(const struct build *build, struct strings *env)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "ftp_proxy", "no_proxy",
                                        "all_proxy"};
    for (size_t i = 0; i < build->given_arguments.count; i++) {
        const char *given = build->given_arguments.items[i];
        AUTO_FREE char *name = xstrndup(given, strcspn(given, "="));
        for (size_t j = 0; j < COUNT(names); j++)
            if (strcasecmp(name, names[j]) == 0 && !env_get(env, name))
                strings_add(env, given);
    }
}

/* ---- In the supervisor ---- */

static int make_record(const struct build *build, const struct sandboxed *job,
                       struct record *record, struct error *error)
{
    AUTO_JSON cJSON *options = options_resolve(job->flags, error);
    if (!options || record_begin(&build->store, NULL, options, false, record, error) < 0)
        return -1;
    AUTO_JSON cJSON *config =
        job->image ? cJSON_Duplicate(job->image->config, true) : cJSON_CreateObject();
    set_member(config, "Env", json_from_strings(job->env));
    struct image image = job->image ? *job->image : (struct image){0};
    image.config = config;
    image_to_record(&image, record->json);
    return 0;
}

/* Once no process is left to write, the layer can be taken from under its mount. */
static int take_layer(const struct build *build, int folder, const char *tree, struct error *error)
{
    if (layer_reset_top(&build->store, folder, SANDBOX_UPPER, error) < 0)
        return -1;
    if (renameat(folder, SANDBOX_UPPER, build->work.fd, tree) < 0)
        return fail_errno(error, "cannot keep what the command wrote");
    return 0;
}

static int await_command(const struct build *build, const char *tree, struct supervisor *supervisor,
                         int folder, struct verdict *verdict)
{
    struct error *error = &verdict->error;
    int status = supervisor_wait(supervisor, error);
    if (status != 0) {
        error_prepend(error, "the command ended with status %d%s", status,
                      error->text[0] ? ": " : "");
        return -1;
    }
    if (!tree)
        return 0;
    if (supervisor_clear(supervisor, error) < 0)
        return -1;
    AUTO_FREE char *mark = xasprintf(WORK_FOLDER "/" FLAT_MARK, SANDBOX_UPPER);
    verdict->is_flat = faccessat(folder, mark, F_OK, 0) == 0;
    return take_layer(build, folder, tree, error);
}

static int supervise(const struct build *build, const struct sandboxed *job, int output,
                     struct verdict *verdict)
{
    struct error *error = &verdict->error;
    struct record record = {0};
    int input[2];
    if (open_pipe(input, error) < 0 || make_record(build, job, &record, error) < 0)
        return -1;
    close_fd(&input[1]);
    int folder = record.folder;
    struct supervisor *supervisor = supervisor_start(&build->store, &record, true, error);
    if (!supervisor)
        return -1;
    int fds[] = {input[0], output, job->errors < 0 ? output : job->errors};
    int result = supervisor_run_command(supervisor, job->argv, fds, NULL, error);
    close_fd(&output);
    if (result < 0) {
        supervisor_abort(supervisor);
        return -1;
    }
    result = await_command(build, job->tree, supervisor, folder, verdict);
    supervisor_end(supervisor);
    return result;
}

/* ---- In the builder ---- */

static int run_supervisor(const struct build *build, struct sandboxed *job, struct verdict *verdict,
                          struct error *error)
{
    int ends[2];
    if (open_pipe(ends, error) < 0)
        return -1;
    AUTO_CLOSE int output = ends[0];
    pid_t pid = fork_tied();
    if (pid == 0) {
        close_fd(&output);
        raise_file_limit(false);
        _exit(supervise(build, job, ends[1], verdict) < 0 ? EXIT_HUTCH_ERROR : 0);
    }
    close_fd(&ends[1]);
    if (pid < 0)
        return fail_errno(error, "cannot start a supervisor");
    int result = job->consume(output, job->owner, error);
    close_fd(&output);
    int status = wait_for_child(pid);
    job->is_flat = verdict->is_flat;
    if (result < 0 || status == 0)
        return result;
    *error = verdict->error;
    return error->text[0] ? -1 : fail(error, "its supervisor ended with status %d", status);
}

int run_sandboxed(const struct build *build, struct sandboxed *job, struct error *error)
{
    struct verdict *verdict =
        mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (verdict == MAP_FAILED)
        return fail_errno(error, "cannot map memory");
    int result = run_supervisor(build, job, verdict, error);
    munmap(verdict, sizeof(*verdict));
    return result;
}
