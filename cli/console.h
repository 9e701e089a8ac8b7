/* The caller's side of a command in the foreground: its terminal, its signals and its streams. */
#pragma once

#include "cli/cli.h"

#include <pthread.h>
#include <stdatomic.h>

/* ---- console.c ---- */

/* True if a person sits at stdin and stdout, and hutch is in the foreground there. */
bool console_is_interactive(void);
const char *console_term(void);
struct terminal_size console_size(void);
void console_add_size(cJSON *params);
/* Passes every key on untouched, until console_restore. */
void console_make_raw(void);
void console_restore(void);
/* From now on the signals that a person or a CI runner sends, and SIGWINCH, go to `handle`, through
 * the event loop. After SIGTSTP hutch stops, and SIGCONT is handed over when it goes on. Call it
 * before any thread is started. */
int console_take_signals(void (*handle)(void *owner, int signal), void *owner, struct error *error);
/* Gives one of those signals to a handler that interrupts whatever hutch is doing. */
void console_handle_at_once(int signal, void (*handle)(int signal));
/* Once the command has ended: lets those signals act on hutch again, unless that could leave the
 * terminal raw. */
void console_release_signals(void);

/* Flags that Docker's users type by habit, and that ask for what hutch does anyway. */
#define HABIT_FLAGS                                                                       \
    {"interactive", 'i', FLAG_SWITCH, NULL, "no effect: stdin is always passed on"},      \
    {                                                                                     \
        "tty", 't', FLAG_SWITCH, NULL, "no effect: with a terminal, the command gets one" \
    }

/* ---- relay.c: copies bytes between the caller's streams and the command's ---- */

struct pump {
    int from, to;
    int stop; /* readable once the command has ended */
    bool is_input, is_running;
    int failure;               /* errno of a call that lost bytes */
    atomic_uint steps;         /* odd while it writes to the caller */
    struct watch first_output; /* until it runs */
    struct timer retry;
    pthread_t thread;
};

struct relay {
    bool has_terminal;
    int inside[3]; /* the command's ends; -1 for a stream that goes through its terminal */
    int outside[3];
    int master;
    int stop;
    struct pump pumps[3];
    pid_t copier; /* the process that has the pumps, if it is not this one */
};

/* Makes a pipe for each stream that does not go through a terminal. */
int relay_open(struct relay *relay, struct error *error);
/* Starts to copy. Takes `master`, which is -1 with no terminal. The command's ends stay open until
 * relay_finish, since their last close could wait for a lock. */
int relay_start(struct relay *relay, int master, struct error *error);
/* The same, for a sandbox that will still be alive at relay_finish. */
int relay_start_apart(struct relay *relay, int master, struct error *error);
void relay_resize(const struct relay *relay);
/* Copies what the command wrote before it ended, and closes everything. */
int relay_finish(struct relay *relay, struct error *error);
