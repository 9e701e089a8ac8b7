/* Prints the man page from the records of the commands. The build runs this. */
#include "cli/cli.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

/* So that roff neither obeys the text nor prettifies it: what is copied from the page must run. */
static void put_escaped(const char *text)
{
    static const char plain[] = "\\-'`~^\"";
    static const char *const escapes[] = {"\\e",   "\\-",   "\\(aq", "\\(ga",
                                          "\\(ti", "\\(ha", "\\(dq"};
    for (const char *at = text; *at; at++) {
        const char *special = strchr(plain, *at);
        if (*at == '.' && (at == text || at[-1] == '\n'))
            fputs("\\&", stdout);
        if (special)
            fputs(escapes[special - plain], stdout);
        else
            putchar(*at);
    }
}

static void put_line(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    put_escaped(text);
    puts(after);
}

static void put_flag(const struct flag *flag)
{
    puts(".TP");
    if (flag->letter)
        printf("\\fB\\-%c\\fR, ", flag->letter);
    fputs("\\fB\\-\\-", stdout);
    put_escaped(flag->name);
    put_line(flag->value ? "\\fR \\fI" : "", flag->value ? flag->value : "", "\\fR");
    put_line("", flag->help, "");
}

static void put_examples(const struct command *command)
{
    fputs(".EX\n", stdout);
    put_escaped(command->examples);
    puts(".EE");
}

static void put_command(const struct command *command, const char *path)
{
    if (command->subcommands) {
        for (const struct command *const *inner = command->subcommands; *inner; inner++) {
            AUTO_FREE char *longer = xasprintf("%s %s", path, (*inner)->name);
            put_command(*inner, longer);
        }
        return;
    }
    AUTO_FREE char *usage = xasprintf("%s %s", path, command->usage);
    put_line(".SS \"", usage, "\"");
    putchar(toupper((unsigned char)command->summary[0]));
    put_line("", command->summary + 1, ".");
    if (command->details)
        put_line("", command->details, "");
    if (command->takes_sandbox_flags)
        puts("It also takes the\n.BR \"SANDBOX OPTIONS\" .");
    for (const struct flag *flag = command->flags; flag && flag->name; flag++)
        put_flag(flag);
    puts(".PP\n.RS 4");
    put_examples(command);
    puts(".RE");
}

int print_manual(const struct command *top)
{
    puts(".TH HUTCH 1 \"\" \"hutch " HUTCH_VERSION "\" \"User Commands\"\n.nh\n.ad l\n.SH NAME");
    put_line("hutch \\- ", top->summary, "");
    put_line(".SH SYNOPSIS\n.B hutch\n", top->usage, "");
    put_line(".SH DESCRIPTION\n", top->details, "");
    puts(".SH COMMANDS");
    put_command(top, top->name);
    puts(".SH SANDBOX OPTIONS");
    for (size_t i = 0; sandbox_flag(i); i++)
        put_flag(sandbox_flag(i));
    puts(".SH EXAMPLES");
    put_examples(top);
    puts(".SH SEE ALSO\nThe full manual is in\n.IR share/doc/hutch ,\nbeside the\n.I bin\n"
         "that holds hutch.");
    return fflush(stdout) != 0 || ferror(stdout) ? EXIT_HUTCH_ERROR : 0;
}
