/* hutch run and hutch start: make a new sandbox. In `run`, this process is its supervisor. */
#include "cli/console.h"
#include "cli/results.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In the store, once the hint has been given. */
#define NETWORK_HINT_GIVEN "network-hint"

struct creation {
    struct store store;
    bool has_store;
    struct spec spec;
    struct strings argv;
    struct record record;
    char *name;
    struct supervisor *supervisor;
};

static void creation_free(struct creation *creation)
{
    record_close(&creation->record);
    strings_free(&creation->argv);
    spec_free(&creation->spec);
    if (creation->has_store)
        store_close(&creation->store);
    free(creation->name);
    *creation = (struct creation){0};
}

static void hint_at_network(const struct creation *creation)
{
    if (!creation->spec.network.chosen && isatty(STDIN_FILENO) && isatty(STDERR_FILENO) &&
        create_file(creation->store.fd, NETWORK_HINT_GIVEN, 0600, "") == 0)
        notice("this sandbox has no network; for apt, pip or git, add --net nat");
}

static int create(const struct arguments *arguments, const cJSON *merged, bool keep,
                  struct creation *creation, struct error *error)
{
    AUTO_JSON cJSON *options = cJSON_Duplicate(merged, true);
    options_add_defaults(options);
    if (spec_parse(options, &creation->spec, error) < 0)
        return -1;
    strings_add_all(&creation->argv, &arguments->words);
    pid_t owner;
    if (owner_parse(json_string(arguments->flags, "owner", NULL), &owner, error) < 0)
        return -1;
    enum purpose purpose = FOR_ONE_COMMAND;
    if (keep)
        purpose = json_bool(arguments->flags, "service", false) ? FOR_SERVICE : FOR_STAYING;

    /* What dead processes left in the store is swept later, while the sandbox is starting. */
    if (store_open(&creation->store, error) < 0)
        return -1;
    creation->has_store = true;
    if (record_create(&creation->store, &creation->spec, purpose, owner, &creation->argv,
                      &creation->record, error) < 0) {
        records_sweep_some(&creation->store);
        return -1;
    }
    return 0;
}

/* A sandbox that stays gets a supervisor in the background. For another, this process is that. */
static int try_start(const struct arguments *arguments, const cJSON *options, bool keep,
                     struct creation *creation, struct error *error)
{
    if (create(arguments, options, keep, creation, error) < 0)
        return -1;
    creation->name = xstrdup(creation->record.name);
    if (keep)
        return sandbox_start_detached(&creation->store, &creation->record, -1, error);
    creation->supervisor = supervisor_start(&creation->store, &creation->record, false, error);
    return creation->supervisor ? 0 : -1;
}

/* The file keeps values such as secrets off the command line, which any user can read. */
static cJSON *gather_options(const struct arguments *arguments, struct error *error)
{
    const char *path = json_string(arguments->flags, "options", NULL);
    if (!path)
        return options_merge(arguments->sandbox_flags, error);
    if (arguments->sandbox_flags->child) {
        error_set(error, "invalid_params", 0, "--options takes the place of flags; move %s into it",
                  arguments->sandbox_flags->child->string);
        return NULL;
    }
    AUTO_BUFFER struct buffer text = {.limit = 4 * MIB};
    if ((strcmp(path, "-") == 0 ? buffer_read_all(&text, STDIN_FILENO)
                                : read_file(AT_FDCWD, path, &text)) < 0) {
        error_set_errno(error, "cannot read the options from %s", path);
        return NULL;
    }
    AUTO_JSON cJSON *flags = json_parse(buffer_text(&text), text.size, NULL, error);
    return flags ? options_merge(flags, error) : NULL;
}

/* Most hosts allow the full level, so they are not asked first. */
static int start_at_best_level(const struct arguments *arguments, bool keep,
                               struct creation *creation, struct error *error)
{
    AUTO_JSON cJSON *options = gather_options(arguments, error);
    if (!options) {
        if (strcmp(error->kind, "failed") == 0)
            snprintf(error->kind, sizeof(error->kind), "invalid_params");
        return -1;
    }
    if (try_start(arguments, options, keep, creation, error) < 0) {
        if (!creation->spec.options || !level_fall_back(options, error))
            return -1;
        creation_free(creation);
        if (try_start(arguments, options, keep, creation, error) < 0)
            return -1;
        notice("this host does not allow the full level, so the sandbox is confined; `hutch "
               "doctor` says why, and --level confined hides this notice");
    }
    hint_at_network(creation);
    return 0;
}

/* Docker takes an image, or a container to wake, where hutch takes the command. Returns -1. */
static int explain_docker_habit(const struct creation *creation, struct error *error)
{
    const char *word = creation->argv.count > 0 ? creation->argv.items[0] : NULL;
    __attribute__((cleanup(image_free))) struct image image = {0};
    __attribute__((cleanup(record_close))) struct record record = {0};
    if (!word || error->code != ENOENT)
        return -1;
    if (record_open(&creation->store, word, &record, &(struct error){0}) == 0)
        return fail_hint(error, "to wake that sandbox, use: hutch resume %s", word);
    bool has_tag = strchr(word, ':') && !strchr(word, ' ');
    if (has_tag || image_find(&creation->store, word, &image, &(struct error){0}) == 0)
        return fail_hint(error, "to choose that image, use --image %s", word);
    return -1;
}

struct foreground {
    struct supervisor *supervisor;
    struct relay relay;
};

static void on_signal(void *owner, int signal)
{
    struct foreground *foreground = owner;
    if (signal == SIGWINCH)
        relay_resize(&foreground->relay);
    /* A stopped supervisor enforces no timeout and runs no watchdog, so nothing may run meanwhile.
     */
    else if (signal == SIGTSTP || signal == SIGCONT)
        supervisor_pause(foreground->supervisor, signal == SIGTSTP, &(struct error){0});
    else
        supervisor_signal_command(foreground->supervisor, signal);
}

static int launch(struct foreground *foreground, const struct strings *argv, struct error *error)
{
    struct relay *relay = &foreground->relay;
    AUTO_CLOSE int master = -1;
    AUTO_CLOSE int slave = -1;
    if (relay_open(relay, error) < 0 || console_take_signals(on_signal, foreground, error) < 0)
        return -1;
    if (relay->has_terminal) {
        if (terminal_open(supervisor_channel(foreground->supervisor), &master, &slave, error) < 0)
            return -1;
        terminal_resize(master, console_size());
    }
    int fds[3];
    for (size_t i = 0; i < COUNT(fds); i++)
        fds[i] = relay->inside[i] < 0 ? slave : relay->inside[i];
    const char *term = relay->has_terminal ? console_term() : NULL;
    if (supervisor_run_command(foreground->supervisor, argv, fds, term, error) < 0)
        return -1;
    return relay_start(relay, take_fd(&master), error);
}

static int run_sandbox(const struct arguments *arguments, struct results *results,
                       struct error *error)
{
    __attribute__((cleanup(creation_free))) struct creation creation = {0};
    if (start_at_best_level(arguments, false, &creation, error) < 0)
        return -1;
    if (creation.argv.count == 0) {
        strings_add(&creation.argv, "sh");
        strings_add(&creation.argv, "-c");
        strings_add(&creation.argv, "command -v bash >/dev/null && exec bash; exec sh");
    }
    struct foreground foreground = {creation.supervisor};
    if (launch(&foreground, &creation.argv, error) < 0) {
        supervisor_abort(foreground.supervisor);
        relay_finish(&foreground.relay, &(struct error){0});
        return -1;
    }
    struct error explanation;
    int status = results_serve(results, foreground.supervisor, &explanation);
    if (relay_finish(&foreground.relay, error) < 0)
        return -1;
    explain_docker_habit(&creation, &explanation);
    if (explanation.text[0])
        notice("%s", explanation.text);
    return status;
}

static int run_run(const struct arguments *arguments, struct error *error)
{
    struct results results = {0};
    int status = results_prepare(&results, arguments->flags, error);
    if (status == 0)
        status = run_sandbox(arguments, &results, error);
    return results_finish(&results, status, error);
}

static int run_start(const struct arguments *arguments, struct error *error)
{
    __attribute__((cleanup(creation_free))) struct creation creation = {0};
    if (start_at_best_level(arguments, true, &creation, error) < 0)
        return creation.name ? explain_docker_habit(&creation, error) : -1;
    if (json_bool(arguments->flags, "json", false))
        return print_inspection(creation.name, error);
    puts(creation.name);
    return 0;
}

static const struct flag run_flags[] = {
    RESULT_FLAGS,
    HABIT_FLAGS,
    {"rm", 0, FLAG_SWITCH, NULL, "no effect: the sandbox is always removed"},
    {0},
};

const struct command command_run = {
    .name = "run",
    .usage = "[options] [-- COMMAND...]",
    .summary = "Run one command, or a shell, in a sandbox that is then removed",
    .examples = "hutch run -- python3 -c 'print(6 * 7)'\n"
                "hutch run --net nat\n"
                "hutch run -v .:/work:overlay -w /work --memory 1g --timeout 10m -- ./test.sh\n"
                "tar -c . | hutch run --policy ci -- tar -t\n",
    .flags = run_flags,
    .takes_sandbox_flags = true,
    .max_words = ANY_NUMBER,
    .command_from = 1,
    .run = run_run,
};

static const struct flag start_flags[] = {
    {"service", 0, FLAG_SWITCH, NULL, "with no COMMAND, run the image's"},
    {"owner", 0, FLAG_VALUE, "PID", "remove the sandbox when that process ends"},
    {"options", 0, FLAG_VALUE, "FILE", "read the options below as JSON; - is standard input"},
    {"json", 0, FLAG_SWITCH, NULL, "print what `hutch inspect` would, in place of the name"},
    {0},
};

const struct command command_start = {
    .name = "start",
    .usage = "[options] [-- COMMAND...]",
    .summary = "Start a sandbox that stays, and print its name",
    .details =
        "COMMAND runs in the background, with its output in `hutch logs`. The sandbox stays\n"
        "when it ends.",
    .examples = "hutch start --name box --net nat\n"
                "hutch start -v .:/work -w /work --memory 2g --cpus 1\n"
                "hutch start --name web -- python3 -m http.server\n",
    .flags = start_flags,
    .takes_sandbox_flags = true,
    .max_words = ANY_NUMBER,
    .command_from = 1,
    .run = run_start,
};
