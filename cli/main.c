/* hutch: finds the command that the words name, and runs it. Runs as the caller. */
#include "cli/cli.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct command *const commands[] = {
    &command_run,     &command_start,     &command_exec,  &command_sh,
    &command_ls,      &command_inspect,   &command_stats, &command_logs,
    &command_cp,      &command_diff,      &command_port,  &command_pause,
    &command_resume,  &command_stop,      &command_rm,    &command_snapshot,
    &command_restore, &command_fork,      &command_image, &command_policy,
    &command_doctor,  &command_setup,     &command_serve, &command_mcp,
    &command_tools,   &command_openhands, NULL,
};

static const struct command hutch = {
    .name = "hutch",
    .usage = "COMMAND",
    .summary = "A Linux sandbox for coding agents and CI: no Docker, no daemon, no root",
    .details =
        "State lives in $HUTCH_HOME, by default ~/.local/share/hutch. The exit status is the\n"
        "command's; 124 is a timeout, and 125 is hutch's own error. Before COMMAND, --json-errors\n"
        "prints that error as a line of JSON, with its kind and message.",
    .examples = "hutch run -- python3 -c 'print(6 * 7)'\n"
                "hutch run --net nat -v .:/work -w /work\n"
                "hutch start --name box --memory 1g\n"
                "hutch sh box 'cd /tmp; x=41'; hutch sh box 'echo $PWD $((x + 1))'\n"
                "hutch rm -f box\n",
    .subcommands = commands,
};

static bool errors_are_json;

int report_failure(const struct error *error)
{
    if (!errors_are_json)
        return error_report(error);
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    AUTO_BUFFER struct buffer line = {0};
    cJSON_AddStringToObject(json, "kind", error->kind);
    json_add_text(json, "message", error->text);
    json_append_line(&line, json);
    write_all(STDERR_FILENO, line.data, line.size);
    return EXIT_HUTCH_ERROR;
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* Docker has at the top what hutch has under `image`, such as pull and build. */
static const struct command *group_that_has(const struct command *top, const char *word)
{
    for (const struct command *const *group = top->subcommands; *group; group++)
        for (const struct command *const *inner = (*group)->subcommands; inner && *inner; inner++)
            if (strcmp((*inner)->name, word) == 0)
                return *group;
    return NULL;
}

static const struct command *find_subcommand(const struct command *group, const char *path,
                                             const char *word, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    for (const struct command *const *command = group->subcommands; *command; command++) {
        if (strcmp((*command)->name, word) == 0)
            return *command;
        strings_add(&names, (*command)->name);
    }
    error_set(error, "failed", 0, "`%s` has no command '%s'", path, word);
    const struct command *inner = group_that_has(group, word);
    if (inner)
        error_append(error, "; did you mean `%s %s %s`?", path, inner->name, word);
    else
        fail_suggest(error, word, &names);
    return NULL;
}

static int run_command(const struct command *command, const char *path, char **words,
                       bool only_help, struct error *error)
{
    while (command->subcommands && *words && asks_for_help(*words)) {
        only_help = true;
        words++;
    }
    if (command->subcommands && *words) {
        const struct command *chosen = find_subcommand(command, path, *words, error);
        AUTO_FREE char *longer = xasprintf("%s %s", path, *words);
        return chosen ? run_command(chosen, longer, words + 1, only_help, error) : -1;
    }

    __attribute__((cleanup(arguments_free))) struct arguments arguments = {0};
    int parsed =
        !command->run || only_help ? 1 : parse_arguments(command, words, &arguments, error);
    if (parsed < 0)
        return fail_hint(error, "see: %s --help", path);
    if (parsed == 0)
        return command->run(&arguments, error);
    print_help(command, path);
    return 0;
}

int main(int argc, char **argv)
{
    /* Were one of them closed, the next file that hutch opens would take its place. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return EXIT_HUTCH_ERROR;
    /* A caller that ignores it would have the kernel discard our children's statuses. */
    signal(SIGCHLD, SIG_DFL);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts("hutch " HUTCH_VERSION) < 0 ? EXIT_HUTCH_ERROR : 0;
    if (argc > 1 && strcmp(argv[1], "--complete") == 0)
        return print_completions(&hutch, argv + 2);
    if (argc == 2 && strcmp(argv[1], "--manual") == 0)
        return print_manual(&hutch);

    struct error error = {0};
    errors_are_json = argc > 1 && strcmp(argv[1], "--json-errors") == 0;
    char **words = argv + (argc > 0) + errors_are_json;
    int status = run_command(&hutch, hutch.name, words, false, &error);
    if (status >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        status = fail_errno(&error, "cannot write the output");
    return status < 0 ? report_failure(&error) : status;
}
