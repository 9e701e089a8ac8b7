/* hutch serve, mcp, openhands and tools: commands of the Python package, which this process
 * becomes. */
#include "cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* The package's entry point, which pip puts beside hutch with the right interpreter. */
#define PYTHON_PROGRAM "hutch-python"

static int hand_over(const char *name, const struct arguments *arguments, struct error *error)
{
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
    return fail(error,
                "`hutch %s` is in the Python package, which is not installed; in hutch's "
                "checkout, run: pip install '.[%s]'",
                name, name);
}

static int run_serve(const struct arguments *arguments, struct error *error)
{
    return hand_over("serve", arguments, error);
}

static int run_mcp(const struct arguments *arguments, struct error *error)
{
    return hand_over("mcp", arguments, error);
}

static int run_openhands(const struct arguments *arguments, struct error *error)
{
    return hand_over("openhands", arguments, error);
}

static int run_tools(const struct arguments *arguments, struct error *error)
{
    return hand_over("tools", arguments, error);
}

const struct command command_serve = {
    .name = "serve",
    .usage = "[options]",
    .summary = "Serve sandboxes over HTTP",
    .examples = "hutch serve --help\n",
    .parses_itself = true,
    .run = run_serve,
};

const struct command command_mcp = {
    .name = "mcp",
    .usage = "[options]",
    .summary = "Give an MCP client a sandboxed shell, files and Python",
    .examples = "hutch mcp --help\n",
    .parses_itself = true,
    .run = run_mcp,
};

const struct command command_openhands = {
    .name = "openhands",
    .usage = "install|check",
    .summary = "Register OpenHands' runtime \"native\", or say which runtime will load",
    .examples = "hutch openhands install\n",
    .parses_itself = true,
    .run = run_openhands,
};

const struct command command_tools = {
    .name = "tools",
    .usage = "install|ls|clear",
    .summary = "Install the agent's tools ahead of time, or list or clear their cache",
    .examples = "hutch tools install python editor\n",
    .parses_itself = true,
    .run = run_tools,
};
