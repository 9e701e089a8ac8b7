/* Prints a command's help from its record. */
#include "cli/cli.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static void print_subcommands(const struct command *group)
{
    AUTO_STRINGS struct strings cells = {0};
    for (const struct command *const *command = group->subcommands; *command; command++) {
        const char *summary = (*command)->summary;
        strings_take(&cells, xasprintf("  %s", (*command)->name));
        strings_take(&cells, xasprintf("%c%s", tolower((unsigned char)summary[0]), summary + 1));
    }
    puts("\nCommands:");
    print_table(&cells, 2);
}

static void print_flags(const struct command *command)
{
    AUTO_STRINGS struct strings cells = {0};
    const struct flag *flag;
    for (size_t i = 0; (flag = command_flag(command, i)); i++) {
        char letter[] = {'-', flag->letter, ',', '\0'};
        strings_take(&cells, xasprintf("  %3s --%s %s", flag->letter ? letter : "", flag->name,
                                       flag->value ? flag->value : ""));
        strings_add(&cells, flag->help);
    }
    if (cells.count == 0)
        return;
    puts("\nOptions:");
    print_table(&cells, 2);
}

void print_help(const struct command *command, const char *path)
{
    printf("Usage: %s %s\n\n%c%s.\n", path, command->usage,
           toupper((unsigned char)command->summary[0]), command->summary + 1);
    if (command->details)
        puts(command->details);
    if (command->subcommands)
        print_subcommands(command);
    print_flags(command);
    puts("\nExamples:");
    for (const char *line = command->examples, *end; (end = strchr(line, '\n')); line = end + 1)
        printf("  %.*s\n", (int)(end - line), line);
    if (command->subcommands)
        printf("\nEach command has its own help: %s COMMAND --help\n", path);
}
