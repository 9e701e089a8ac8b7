/* hutch serve, mcp, openhands and tools: commands of the Python package, which this process
 * becomes. */
#include "cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* The package's entry point, which pip puts beside hutch with the right interpreter. */
#define PYTHON_PROGRAM "hutch-python"

static int hand_over(const struct arguments *arguments, struct error *error)
{
    const char *name = arguments->command->name;
    AUTO_FREE char *own = installed_path("bin/hutch");
    AUTO_FREE char *beside = installed_path("bin/" PYTHON_PROGRAM);
    AUTO_STRINGS struct strings argv = {0};
    strings_add(&argv, access(beside, X_OK) == 0 ? beside : PYTHON_PROGRAM);
    strings_add(&argv, name);
    strings_add_all(&argv, &arguments->words);
    if (setenv("HUTCH_PROGRAM", own, 1) == 0)
        execvp(argv.items[0], argv.items);
    if (errno != ENOENT)
        return fail_errno(error, "cannot run %s", argv.items[0]);
    /* Each of the others has an extra of its name. */
    AUTO_FREE char *package =
        arguments->command == &command_tools ? xstrdup(".") : xasprintf("'.[%s]'", name);
    return fail(error,
                "`hutch %s` is in the Python package, which is not installed; in hutch's "
                "checkout, run: pip install %s",
                name, package);
}

const struct command command_serve = {
    .name = "serve",
    .usage = "[options]",
    .summary = "Serve sandboxes over HTTP",
    .examples = "hutch serve --help\n",
    .parses_itself = true,
    .run = hand_over,
};

const struct command command_mcp = {
    .name = "mcp",
    .usage = "[options]",
    .summary = "Give an MCP client a sandboxed shell, files and Python",
    .examples = "hutch mcp --help\n",
    .parses_itself = true,
    .run = hand_over,
};

const struct command command_openhands = {
    .name = "openhands",
    .usage = "install|check",
    .summary = "Register OpenHands' runtime \"native\", or say which runtime will load",
    .examples = "hutch openhands install\n",
    .parses_itself = true,
    .run = hand_over,
};

const struct command command_tools = {
    .name = "tools",
    .usage = "install|ls|clear",
    .summary = "Install the agent's tools ahead of time, or list or clear their cache",
    .examples = "hutch tools install python editor\n",
    .parses_itself = true,
    .run = hand_over,
};
