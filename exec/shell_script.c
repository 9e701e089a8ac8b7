/* All the bash that hutch writes. docs/shell.md explains the scheme.
 *
 * Bash reads orders from a socket and has its own output on the null device, so prompts go nowhere.
 * A command's text lies in a file, which its order sources. */
#include "exec/shell.h"

#include <string.h>

/* Where bash keeps hutch's descriptors: above the numbers that scripts use, and below 64, a common
 * limit. The terminal is the highest, since bash saves 0 to 2 just above their replacement. */
#define DUMP "53"
#define REPORTS "54"
#define SCRIPT "55"
#define TERMINAL "56"
#define SCRIPT_PATH "/proc/self/fd/" SCRIPT
#define TO_TERMINAL " >&" TERMINAL " 2>&" TERMINAL

#define MAX_INLINE_TEXT 256

/* Bash has no way to mark a descriptor close-on-exec, but it marks the copy that it saves (as 10)
 * during a redirection, and a copy of that inherits the mark. So no command ever sees these. */
static const char hide_descriptors[] = "{ exec " DUMP ">&10; } 3>&-; "
                                       "{ exec " REPORTS ">&10; } 4>&-; "
                                       "{ exec " SCRIPT "<&10; } 5<&-; "
                                       "{ exec " TERMINAL "<&10; } 6<&-; "
                                       "exec 3>&- 4>&- 5<&- 6<&- >/dev/null 2>&1\n";
_Static_assert(BASH_DUMP == 3 && BASH_FDS == 7, "hide_descriptors names them by number");

/* Defined before any alias can be, and read-only, so that no command can break them. */
static const char functions[] =
    /* STATUS: brings back $?. */
    "_hutch_status() { builtin return \"$1\"; }\n"
    /* STATUS ID */
    "_hutch_report() { builtin printf 'S%s %s %s\\0' \"$2\" \"$1\" \"${PWD-}\" >&" REPORTS "; }\n"
    /* A bash whose descriptors were closed cannot go on, and makes way for another. */
    "_hutch_end() {\n"
    "    [[ -t " TERMINAL " && -f " SCRIPT_PATH " ]] && builtin export -p >&" DUMP " &&\n"
    "        _hutch_report \"$@\" || builtin exit \"$1\"\n"
    "}\n"
    /* TERM, or nothing when no person is there. */
    "_hutch_reader() {\n"
    "    builtin local name\n"
    "    builtin export \"TERM=${1-dumb}\"\n"
    "    for name in PAGER GIT_PAGER MANPAGER; do\n"
    "        if (($# == 0)); then builtin export \"$name=${!name-cat}\"\n"
    "        elif [[ ${!name-} == cat ]]; then builtin unset \"$name\"; fi\n"
    "    done\n"
    "}\n"
    /* Reads lines until bash would call them a whole command. Reports nothing on Ctrl-D. */
    "_hutch_prompt() {\n"
    "    builtin local - line text= prompt=\"${PS1-}\"\n"
    "    builtin set +eux\n"
    "    while prompt=$(builtin set -o emacs; builtin printf %s \"${prompt@P}\")\n"
    "        IFS= builtin read -erp \"$prompt\" line\n"
    "    do\n"
    "        text+=$line prompt=${PS2-}\n"
    "        line=$(LC_ALL=C \"$BASH\" -O extglob -n 2>&1 <<<\"$text\")\n"
    "        if [[ $line =~ end.of.file|unexpected.EOF || $text == *'\\' ]]; then\n"
    "            text+=$'\\n'\n"
    "        else\n"
    "            [[ $text ]] && builtin history -s -- \"$text\"\n"
    "            builtin printf 'T%s\\0' \"$text\" >&" REPORTS "\n"
    "            builtin break\n"
    "        fi\n"
    "    done\n"
    "}\n"
    "readonly -f _hutch_status _hutch_report _hutch_end _hutch_reader _hutch_prompt\n"
    /* A command that ends bash leaves its last directory and variables for the next bash. */
    "trap '{ \\builtin export -p >&" DUMP "; _hutch_report 0 0; } 2>/dev/null ||:' EXIT\n";

/* Prints the shell's state as a script. Bash's own variables belong to one process, and hutch's
 * functions are there already. Options come last, since `set -e` would apply to the rest; but a
 * function's text may need extglob to be read at all. */
static const char save_state[] =
    "( \\builtin set +eux; \\builtin unset IFS; \\builtin shopt -u nocasematch\n"
    "  \\builtin echo '\\builtin shopt -s extglob; \\builtin shopt -u expand_aliases'\n"
    "  for _hutch_name in $(\\builtin compgen -v); do case $_hutch_name in\n"
    "    BASH|BASH_*|BASHOPTS|BASHPID|COMP_WORDBREAKS|DIRSTACK|EUID|FUNCNAME|GROUPS|HISTCMD) ;;\n"
    "    HOSTNAME|IFS|LINENO|PIPESTATUS|PPID|PWD|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID|_) ;;\n"
    "    EPOCHREALTIME|EPOCHSECONDS|_hutch_*) ;;\n"
    "    *) \\builtin declare -p \"$_hutch_name\" ;;\n"
    "  esac; done\n"
    /* compgen leaves out those that have attributes and no value yet. */
    "  \\builtin declare -p | while \\builtin read -r _hutch_name; do\n"
    "    [[ $_hutch_name =~ ^declare\\ -[-a-zA-Z]+\\ [a-zA-Z0-9_]+$ && $_hutch_name != *BASH* ]] &&\n"
    "      \\builtin echo \"$_hutch_name\"\n"
    "  done\n"
    "  \\builtin set -f\n"
    "  for _hutch_name in $(\\builtin compgen -A function -X '_hutch_*'); do\n"
    "    \\builtin declare -f -- \"$_hutch_name\"\n"
    "  done\n"
    "  \\builtin declare -Fx; \\builtin alias -p; \\builtin umask -p\n"
    ") >&" DUMP " ||:\n"
    "{ [[ -v IFS ]] && \\builtin declare -p IFS; \\builtin shopt -p; \\builtin set +o; } >&" DUMP
    " ||:\n";

/* What an interactive shell reads, and the part of a login shell's files that sets up tools.
 * /etc/profile itself would replace PATH. */
static const char startup_files[] =
    "for _hutch_file in /etc/bash.bashrc /etc/profile.d/*.sh ~/.bashrc; do\n"
    "    if [[ -r $_hutch_file ]]; then . \"$_hutch_file\"; fi\n"
    "done\n"
    "\\builtin unset _hutch_file\n";

static const char settings[] = "\\builtin set +H +o history +o emacs +o vi +o ignoreeof\n"
                               "\\builtin unset TMOUT MAILCHECK HISTFILE\n";

/* Always a line of its own: an interrupt abandons the line that it meets, and not the next. */
static void append_report(struct buffer *orders, const char *function, uint32_t id)
{
    buffer_printf(orders, "\\%s \"$?\" %u &&:\n", function, id);
}

void script_startup(const struct shell *shell, uint32_t id, struct buffer *orders,
                    struct buffer *script)
{
    buffer_append_text(orders, hide_descriptors);
    buffer_append_text(orders, ". " SCRIPT_PATH " </dev/null\n");
    append_report(orders, "_hutch_end", id);

    buffer_append_text(script, functions);
    /* The last bash's exports come both before the start-up files, so that what was unset stays so,
     * and after, so that they win. What the files have gained since then is new. */
    if (shell->exports.size > 0)
        buffer_append_text(script, "\\builtin unset -v $(\\builtin compgen -e) ||:\n");
    buffer_append(script, shell->exports.data, shell->exports.size);
    if (!shell->skip_startup_files)
        buffer_append_text(script, startup_files);
    buffer_append_text(script, settings);
    buffer_append_text(script, "\\builtin cd -- ");
    append_shell_word(script, shell->directory);
    buffer_append_text(script, " ||:\n");
    /* A read-only variable cannot be set twice, which must not trip a `set -e` in those files. */
    buffer_append_text(script, "{ :\n");
    buffer_append(script, shell->exports.data, shell->exports.size);
    buffer_append_text(script, "} ||:\n");
    if (shell->state.size > 0)
        buffer_append_text(script, "\\builtin set +e\n");
    buffer_append(script, shell->state.data, shell->state.size);
}

static bool same_text(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}

/* For such a command, the file and reading back the directory and the exports would be most of the
 * work. It is safe inside an order: if an interrupt cuts that in two, the closing brace is left
 * over, and bash runs none of the line. */
static bool only_prints(const char *text)
{
    static const char *const builtins[] = {"echo", "pwd", "true", "false", ":"};
    size_t plain = strcspn(text, "$`;&|(){}<>'\"\\#\n");
    size_t word = strcspn(text, " ");
    for (size_t i = 0; i < COUNT(builtins) && plain < MAX_INLINE_TEXT && !text[plain]; i++)
        if (strlen(builtins[i]) == word && strncmp(text, builtins[i], word) == 0)
            return true;
    return false;
}

bool script_command(const struct shell *shell, struct buffer *orders)
{
    const struct shell_run *run = &shell->run;
    if (run->saves_state) {
        buffer_append_text(orders, save_state);
        append_report(orders, "_hutch_report", run->id);
        return false;
    }
    if (!same_text(run->term, shell->term)) {
        buffer_append_text(orders, "\\_hutch_reader ");
        if (run->term)
            append_shell_word(orders, run->term);
        buffer_append_text(orders, "\n");
    }
    /* "&&:" keeps `set -e` and ERR traps from taking hutch's own commands for failures. Through
     * `builtin`, they still apply to the command's text. */
    if (shell->last_status != 0)
        buffer_printf(orders, "\\_hutch_status %d &&:; ", shell->last_status);
    if (!run->is_prompt && only_prints(run->text)) {
        buffer_printf(orders, "{ %s;}" TO_TERMINAL ";", run->text);
        buffer_printf(orders, "\\builtin printf 'S%u %%s\\0' \"$?\" >&" REPORTS "\n", run->id);
        return false;
    }
    buffer_append_text(orders, run->is_prompt ? "\\_hutch_prompt" : "\\builtin . " SCRIPT_PATH);
    buffer_append_text(orders, run->null_stdin ? " </dev/null" : " <&" TERMINAL);
    buffer_append_text(orders, TO_TERMINAL "&&:\n");
    append_report(orders, "_hutch_end", run->id);
    return !run->is_prompt;
}

void script_report_again(uint32_t id, struct buffer *orders)
{
    append_report(orders, "_hutch_report", id);
}
