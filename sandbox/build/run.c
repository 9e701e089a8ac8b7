/* RUN: a sandbox on the stage's layers, whose writable layer becomes the next. Its supervisor is a
 * child of this process, which only passes the output on. */
#include "sandbox/build/build.h"
#include "sandbox/build/mounts.h"
#include "sandbox/ending.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define QUIET_TAIL (16 * KIB)

struct run {
    const struct step *step;
    struct strings argv;
    char *script; /* of a heredoc that names its interpreter; or NULL */
    cJSON *flags;
    struct run_mounts mounts;
    struct short_text tree;
    /* Shared with the supervisor. */
    struct run_result {
        bool is_flat;
        struct error error;
    } * result;
};

static void run_free(struct run *run)
{
    strings_free(&run->argv);
    free(run->script);
    cJSON_Delete(run->flags);
    run_mounts_free(&run->mounts);
    if (run->result)
        munmap(run->result, sizeof(*run->result));
}

/* ---- The command ---- */

/* The script is standard input, at its end. Opened by name, it is read from its start. */
static void read_interpreter(struct run *run)
{
    AUTO_FREE char *line = xstrndup(run->script + 2, strcspn(run->script + 2, "\n"));
    char *rest = line + strspn(line, " \t");
    strings_add(&run->argv, strsep(&rest, " \t"));
    if (rest && *(rest += strspn(rest, " \t")))
        strings_add(&run->argv, rest);
    strings_add(&run->argv, "/dev/stdin");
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
            read_interpreter(run);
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

static int choose_network(struct run *run, struct error *error)
{
    AUTO_FREE char *network = NULL;
    if (step_flag(run->step, "network", &network, error) < 0)
        return -1;
    if (network && strcmp(network, "none") == 0) {
        cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "net");
        cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "allow_host");
        cJSON_DeleteItemFromObjectCaseSensitive(run->flags, "add_host");
        cJSON_AddStringToObject(run->flags, "net", "none");
    }
    if (!json_get(run->flags, "net") && !json_get(run->flags, "allow_host"))
        cJSON_AddStringToObject(run->flags, "net", "nat");
    /* A Dockerfile may ask for less than the build was given, and never for more. */
    if (network && strcmp(network, "default") != 0 &&
        strcasecmp(network, json_string(run->flags, "net", "")) != 0)
        return fail(error, "--network takes none or default; or host, in a build with --net host");
    return 0;
}

/* As in Docker, these need no ARG, and are no part of a key. */
static void add_proxies(const struct build *build, struct strings *env)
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

static int make_record(const struct run *run, struct record *record, struct error *error)
{
    const struct step *step = run->step;
    AUTO_JSON cJSON *options = options_resolve(run->flags, error);
    if (!options || record_begin(&step->build->store, NULL, options, false, record, error) < 0)
        return -1;
    AUTO_STRINGS struct strings env = {0};
    strings_add_all(&env, &step->variables);
    add_proxies(step->build, &env);
    image_to_record(&step->stage->image, record->json);
    cJSON_ReplaceItemInObject(json_get(record->json, "config"), "Env", json_from_strings(&env));
    return 0;
}

static int open_input(const struct run *run, struct error *error)
{
    const char *text = run->script ? run->script : "";
    AUTO_CLOSE int input = memfd_create("script", MFD_CLOEXEC);
    if (input < 0 || write_all(input, text, strlen(text)) < 0)
        return fail_errno(error, "cannot hand over the script");
    return take_fd(&input);
}

/* Once no process is left to write, the layer can be taken from under its mount. */
static int take_layer(const struct run *run, struct supervisor *supervisor, int folder,
                      struct error *error)
{
    int status = supervisor_wait(supervisor, error);
    if (status != 0) {
        error_prepend(error, "the command ended with status %d%s", status,
                      error->text[0] ? ": " : "");
        return -1;
    }
    if (supervisor_clear(supervisor, error) < 0)
        return -1;
    AUTO_FREE char *mark = xasprintf(WORK_FOLDER "/" FLAT_MARK, SANDBOX_UPPER);
    run->result->is_flat = faccessat(folder, mark, F_OK, 0) == 0;
    if (renameat(folder, SANDBOX_UPPER, run->step->build->work.fd, run->tree.text) < 0)
        return fail_errno(error, "cannot keep what the command wrote");
    return 0;
}

static int supervise(const struct run *run, int output, struct error *error)
{
    struct record record = {0};
    AUTO_CLOSE int input = open_input(run, error);
    if (input < 0 || make_record(run, &record, error) < 0)
        return -1;
    int folder = record.folder;
    struct supervisor *supervisor =
        supervisor_start(&run->step->build->store, &record, true, error);
    if (!supervisor)
        return -1;
    int result =
        supervisor_run_command(supervisor, &run->argv, (int[]){input, output, output}, NULL, error);
    close_fd(&output);
    if (result < 0) {
        supervisor_abort(supervisor);
        return -1;
    }
    result = take_layer(run, supervisor, folder, error);
    supervisor_end(supervisor);
    return result;
}

/* ---- In the builder ---- */

/* A quiet build keeps the end, which is shown if the command fails. */
static void pass_output(int output, bool is_quiet, struct buffer *tail)
{
    while (buffer_read(tail, output, QUIET_TAIL) > 0) {
        if (!is_quiet)
            write_all(STDERR_FILENO, tail->data, tail->size);
        size_t kept = is_quiet ? QUIET_TAIL : 0;
        buffer_drop_front(tail, tail->size > kept ? tail->size - kept : 0);
    }
}

static int run_sandbox(struct run *run, struct error *error)
{
    void *shared =
        mmap(NULL, sizeof(*run->result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2];
    if (shared == MAP_FAILED)
        return fail_errno(error, "cannot map memory");
    run->result = shared;
    if (open_pipe(ends, error) < 0)
        return -1;
    AUTO_CLOSE int output = ends[0];
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        close_fd(&output);
        raise_file_limit(false);
        bool failed = prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
                      supervise(run, ends[1], &run->result->error) < 0;
        _exit(failed ? EXIT_HUTCH_ERROR : 0);
    }
    close_fd(&ends[1]);
    if (pid < 0)
        return fail_errno(error, "cannot start a supervisor");
    AUTO_BUFFER struct buffer tail = {0};
    pass_output(output, run->step->build->is_quiet, &tail);
    int status = wait_for_child(pid);
    if (status == 0)
        return 0;
    write_all(STDERR_FILENO, tail.data, tail.size);
    *error = run->result->error;
    return error->text[0] ? -1 : fail(error, "its supervisor ended with status %d", status);
}

int step_run(const struct step *step, struct error *error)
{
    struct build *build = step->build;
    struct image *image = &step->stage->image;
    __attribute__((cleanup(run_free))) struct run run = {
        .step = step,
        .flags = cJSON_Duplicate(build->sandbox_flags, true),
        .tree = new_name(build)};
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
    if (choose_network(&run, error) < 0 || run_mounts_read(step, &run.mounts, &key, error) < 0)
        return -1;
    int reused = step_reuse(step, key, error);
    if (reused != 0)
        return reused < 0 ? -1 : 0;

    uint64_t bytes;
    if (run_mounts_prepare(step, &run.mounts, run.flags, error) < 0 ||
        run_sandbox(&run, error) < 0 ||
        run_mounts_clear(step, &run.mounts, run.tree.text, error) < 0 ||
        tree_measure(&build->store, build->work.fd, run.tree.text, &bytes, error) < 0)
        return -1;
    if (run.result->is_flat) {
        strings_free(&image->layers);
        image->size = 0;
    }
    return step_finish(step, key, run.tree.text, bytes, error);
}
