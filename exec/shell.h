/* A stateful shell: an interactive bash on a terminal, which takes its orders from a socket. */
#pragma once

#include "exec/exec.h"

#define MAX_SHELL_INPUT (16 * MIB)
#define MAX_SHELL_DUMP (2 * MIB) /* of the exports, or of the state */

struct shell_command {
    const char *text;
    bool null_stdin;
    bool echo;
    bool keeps_typed_ahead; /* input that the last command left unread */
    const char *term;       /* a person's kind of terminal; NULL when a program is the reader */
    bool is_prompt;         /* in place of `text`: let the person type a command, into `typed` */
    bool saves_state;       /* in place of `text`: write what another bash needs, into `state` */
};

struct shell {
    /* Set by the owner, as are the limit and callback of the output. */
    void (*finished)(void *owner); /* after the output was drained */
    void (*waits)(void *owner);    /* for input; only while shell_watch_input is on */
    void *owner;
    struct output output;

    /* For the owner to read. */
    bool busy;
    int exit_code;
    bool timed_out;
    bool restarted; /* bash ended; the owner clears this once it has said so */
    bool failed;    /* bash could not be run, and `bash.failure` says why */
    char *directory;
    struct buffer exports; /* as `export -p` prints them */
    char *typed;
    /* Variables, functions, aliases and options, as a script. The next bash to start runs it. */
    struct buffer state;
    struct child bash;

    /* The rest belongs to shell*.c. */
    struct channel *channel;
    struct strings env;
    char *user;
    enum {
        BASH_NONE,
        BASH_STARTING,
        BASH_READY
    } phase;
    bool skip_startup_files, exit_was_reported;
    int slave, orders, script, dump;
    struct feed input;
    struct watch reports;
    struct buffer report;
    struct terminal_size size; /* for programs */
    bool was_fed, is_shown;
    char *term; /* what bash was last told */

    struct shell_run {
        uint32_t id;
        char *text, *term;
        bool null_stdin, is_prompt, saves_state;
        bool sent, reported, was_interrupted;
        double sent_at;
        int kill_rounds;
    } run;
    int last_status;
    struct timer startup_timer, interrupt_timer, resend_timer, kill_timer;

    struct input_watch {
        bool asked, suspected;
        double asked_at, interval;
        uint64_t output_seen;
        struct timer timer;
    } watch;
};

/* Bash itself starts with the first command, and again with the first after it has ended. */
int shell_open(struct shell *shell, struct channel *channel, const struct launch *defaults,
               struct error *error);
/* Ends bash and the running command, and hangs up on the jobs. Takes a shell that failed to open.
 */
void shell_close(struct shell *shell);
/* The shell must not be busy. */
int shell_run(struct shell *shell, const struct shell_command *command, struct error *error);
void shell_interrupt(struct shell *shell);
/* Kills the running command and all that it started, unless it ends in time. */
void shell_kill_after(struct shell *shell, double seconds);
/* Ctrl-C was pressed, which can make bash drop its order to report. */
void shell_expect_interrupt(struct shell *shell);

/* For shell_bash.c: bash is ready for the command that waits; it has reported, or ended. */
void shell_send_command(struct shell *shell);
void shell_command_ended(struct shell *shell, int exit_code);

/* ---- shell_bash.c ---- */

int bash_start(struct shell *shell, struct error *error);
/* Forgets a bash that has ended, or was killed. */
void bash_release(struct shell *shell);
/* `script` may be NULL. */
void bash_give_orders(struct shell *shell, const char *script, size_t size,
                      const struct buffer *orders);
bool bash_has_read_orders(const struct shell *shell);

/* ---- shell_terminal.c ---- */

void shell_reset_terminal(struct shell *shell, const struct shell_command *command);
/* With `literal`, a program that reads lines gets exactly these bytes, and none acts as a key. */
int shell_input(struct shell *shell, const char *data, size_t size, bool literal,
                struct error *error);
void shell_press_ctrl_c(struct shell *shell);
void shell_resize(struct shell *shell, struct terminal_size size);
/* Fits the terminal, and the command that is running on it, to a person's screen. */
void shell_show_to_person(struct shell *shell, struct terminal_size size);

/* ---- shell_watch.c ---- */

void shell_watch_input(struct shell *shell, bool on);
void shell_on_probe(void *owner, bool waits_for_input);

/* ---- shell_script.c: all the bash that hutch writes ---- */

/* The descriptors that bash is started with. */
enum {
    BASH_ORDERS,
    BASH_STDOUT,
    BASH_STDERR,
    BASH_DUMP,
    BASH_REPORTS,
    BASH_SCRIPT,
    BASH_TERMINAL,
    BASH_FDS
};

/* A report is one of these letters, its text, and a NUL. */
#define REPORT_STATUS 'S' /* "ID STATUS DIRECTORY" */
#define REPORT_TYPED 'T'

/* `orders` are lines for bash's input; `script` is the text that they run. */
void script_startup(const struct shell *shell, uint32_t id, struct buffer *orders,
                    struct buffer *script);
/* Returns true if the orders need the command's text as their script. */
bool script_command(const struct shell *shell, struct buffer *orders);
void script_report_again(uint32_t id, struct buffer *orders);
