/* RUN: a sandbox on the stage's layers, whose writable layer becomes the next. */
#include "sandbox/build/mounts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUIET_TAIL (16 * KIB)

struct run {
    const struct step *step;
    struct strings argv, env;
    char *script; /* of a heredoc that names its interpreter; or NULL */
    cJSON *flags;
    struct run_mounts mounts;
    struct buffer tail; /* of its output, in a quiet build */
};

static void run_free(struct run *run)
{
    strings_free(&run->argv);
    strings_free(&run->env);
    free(run->script);
    cJSON_Delete(run->flags);
    run_mounts_free(&run->mounts);
    buffer_free(&run->tail);
}

static void read_command(struct run *run)
{
    const struct instruction *instruction = run->step->instruction;
    AUTO_FREE char *alone = heredoc_name(instruction->text);
    AUTO_BUFFER struct buffer text = {0};
    if (alone && instruction->heredoc_count == 1 && !strpbrk(instruction->text, " \t")) {
        AUTO_FREE char *content = heredoc_content(&instruction->heredocs[0]);
        if (starts_with(content, "#!")) {
            run->script = xstrdup(content);
            strings_add(&run->argv, SCRIPT_PATH);
            return;
        }
        buffer_append_text(&text, content);
    } else {
        buffer_append_text(&text, instruction->text);
        for (size_t i = 0; i < instruction->heredoc_count; i++)
            buffer_printf(&text, "\n%s%s", instruction->heredocs[i].body,
                          instruction->heredocs[i].name);
    }
    stage_command(run->step->stage, buffer_text(&text), &run->argv);
}

/* A Dockerfile may ask for less than the build was given, and never for more. */
static int choose_network(struct run *run, struct sha256_ctx *key, struct error *error)
{
    AUTO_FREE char *network = NULL;
    if (step_flag(run->step, "network", &network, error) < 0)
        return -1;
    key_add(key, network ? network : "");
    bool has_host = strcmp(json_string(run->flags, "net", ""), "host") == 0;
    if (!network || strcmp(network, "default") == 0 || (has_host && strcmp(network, "host") == 0))
        return 0;
    if (strcmp(network, "none") != 0)
        return fail(error, "--network takes none or default; or host, in a build with --net host");
    cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "net");
    cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "allow_host");
    cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "add_host");
    cJSON_AddStringToObject(run->flags, "net", "none");
    return 0;
}

/* A quiet build keeps the end, which is shown if the command fails. */
static int pass_output(int output, void *owner, struct error *error)
{
    (void)error;
    struct run *run = owner;
    struct buffer *tail = &run->tail;
    size_t kept = run->step->build->is_quiet ? QUIET_TAIL : 0;
    while (buffer_read(tail, output, QUIET_TAIL) > 0) {
        if (kept == 0)
            write_all(STDERR_FILENO, tail->data, tail->size);
        buffer_drop_front(tail, tail->size > kept ? tail->size - kept : 0);
    }
    return 0;
}

static int make_layer(struct run *run, struct sha256_ctx key, struct error *error)
{
    const struct step *step = run->step;
    struct build *build = step->build;
    struct image *image = &step->stage->image;
    struct short_text tree = new_name(build);
    for (size_t i = step->variables.count; i-- > 0;)
        env_put(&run->env, step->variables.items[i]);
    add_proxies(build, &run->env);
    struct sandboxed job = {run->flags, image,       &run->argv, &run->env,
                            -1,         pass_output, run,        tree.text};
    if (run_mounts_prepare(&run->mounts, run->flags, error) < 0 ||
        (run->script && run_mounts_add_script(&run->mounts, run->script, run->flags, error) < 0))
        return -1;
    if (run_sandboxed(build, &job, error) < 0) {
        write_all(STDERR_FILENO, run->tail.data, run->tail.size);
        return -1;
    }
    /* Root of the id map may be unable to pass the work folder. */
    AUTO_CLOSE int layer = openat(build->work.fd, tree.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (layer < 0)
        return fail_errno(error, "cannot open the new layer");
    uint64_t bytes;
    if (run_mounts_clear(&run->mounts, layer, error) < 0 ||
        tree_measure(&build->store, layer, ".", &bytes, error) < 0)
        return -1;
    if (job.is_flat) {
        strings_free(&image->layers);
        image->size = 0;
    }
    return step_finish(step, key, tree.text, bytes, error);
}

int step_run(const struct step *step, struct error *error)
{
    const struct image *image = &step->stage->image;
    __attribute__((cleanup(run_free))) struct run run = {
        .step = step, .flags = cJSON_Duplicate(step->build->sandbox_flags, true)};
    if (image->layers.count == 0)
        return fail(error, "the stage has no files yet, so there is no program to run");
    read_command(&run);
    if (run.argv.count == 0)
        return fail(error, "the command is empty");

    struct sha256_ctx key;
    key_begin(step, &key);
    key_add_all(&key, &run.argv);
    key_add_all(&key, &step->variables);
    key_add(&key, run.script ? run.script : "");
    key_add(&key, json_string(image->config, "User", ""));
    key_add(&key, json_string(image->config, "WorkingDir", ""));
    if (choose_network(&run, &key, error) < 0 ||
        run_mounts_read(step, &run.mounts, &key, error) < 0)
        return -1;
    int reused = step_reuse(step, key, error);
    if (reused != 0)
        return reused < 0 ? -1 : 0;
    return make_layer(&run, key, error);
}
