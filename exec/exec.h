/* What a sandbox is asked to do: processes and shells, as the supervisor drives them. */
#pragma once

#include "exec/channel.h"

#include <sys/queue.h>

#define EXIT_TIMED_OUT 124

/* ---- channel.c: the supervisor's end of the channel to init ---- */

struct child {
    /* Set by the owner. Only `ended` is required. */
    void (*started)(void *owner); /* its program is running */
    void (*ended)(void *owner);
    void (*probed)(void *owner, bool waits_for_input);
    void *owner;

    uint32_t id;
    pid_t pid; /* inside; 0 until init has told, and again once it has ended */
    int exit_code;
    uint64_t largest_resident; /* bytes, once it has ended */
    bool was_last;
    bool failed; /* it never ran, and `failure` says why */
    struct error failure;

    bool is_listed;
    struct watch report;
    LIST_ENTRY(child) link;
};

struct channel {
    struct watch socket;
    int proc, terminals; /* the sandbox's /proc and /dev/pts */
    bool paused;
    uint32_t last_id;
    size_t child_count;
    LIST_HEAD(, child) children;
    void (*lost)(void *owner);
    void *owner;
};

/* What to run, and as whom. Nothing in it is owned. */
struct launch {
    const struct strings *argv, *env;
    const char *directory;
    const char *user; /* NULL for root */
    bool is_worker;
    int fds[MAX_CHILD_FDS];
    size_t fd_count;
    int terminal; /* an index into `fds`, or -1 */
};

/* During init's set-up: waits for one message and its descriptors, or for why there is none.
 * Returns the message's value. */
int channel_expect(int socket, enum message_type type, int *fds, size_t fd_count,
                   struct error *error);
/* Takes `socket`, and waits until init is ready. `lost` is called if init ends or misbehaves. */
int channel_open(struct channel *channel, int socket, void (*lost)(void *owner), void *owner,
                 struct error *error);
void channel_close(struct channel *channel);
int child_start(struct channel *channel, struct child *child, const struct launch *launch,
                struct error *error);
int child_probe(struct channel *channel, const struct child *child);
/* No callback follows. The process is left as it is. */
void child_forget(struct channel *channel, struct child *child);

/* ---- signals.c ---- */

/* Each returns how many live processes it signalled. Init is never one of them. */
size_t signal_group(const struct channel *channel, pid_t group, int signal);
size_t signal_session(const struct channel *channel, pid_t session, int signal);
size_t signal_everything(const struct channel *channel, int signal);
size_t signal_process(const struct channel *channel, pid_t pid, int signal);
/* Kills all that the command with this id started, however it detached itself, but `spared`. */
size_t kill_command(const struct channel *channel, uint32_t id, pid_t spared);

/* ---- pipes.c: the loop never reads, writes or closes a pipe that a command can hold ---- */

/* A thread that does not move for this many ticks is taken to wait for a pipe's lock. Counting
 * ticks forgives a process that was stopped as a whole. */
#define STUCK_TICK 0.1
#define STUCK_TICKS 20

/* Takes our end of a pipe that has not gone inside yet, and returns a socket that stands for it.
 * After a shutdown of its writing side, an output's socket gives what the pipe holds, and ends.
 * What is written later is thrown away, so that no writer dies of SIGPIPE. */
int pipe_bridge(int pipe, bool is_input, struct error *error);
/* Like close_fd on each of at most MAX_PASSED_FDS, but in a thread. */
void close_pipes(int *fds, size_t count);
/* Safe to ask of any pipe. True also if it cannot tell, so that no output is dropped. */
bool has_unread(int fd);

/* ---- stall.c ---- */

/* Around each use of a file that commands hold too. If that takes five seconds, init is ended. */
void stall_guard_begin(const struct channel *channel);
void stall_guard_end(void);

/* ---- output.c: collects what a stream gives, in bounded memory ---- */

struct output {
    struct watch source;
    struct buffer kept;
    size_t limit;     /* past it, the first and the last half are kept */
    size_t head;      /* where in `kept` bytes were dropped */
    uint64_t dropped; /* since the last take */
    uint64_t total;
    void (*arrived)(void *owner); /* may be NULL */
    void *owner;
    void (*finished)(void *waiter); /* set by output_finish */
    void *waiter;
};

struct taken_output {
    struct buffer data;
    size_t head;
    uint64_t dropped;
};

/* Takes `fd`. */
void output_start(struct output *output, int fd);
/* While held, nothing is read, and the writer comes to wait. */
void output_hold(struct output *output, bool held);
/* Reads what was written until now, and no more however fast others go on writing. */
void output_drain(struct output *output);
/* Hands over at most `limit` bytes. With `whole_characters`, half a character stays. */
struct taken_output output_take(struct output *output, size_t limit, bool whole_characters);
/* For a socket of pipe_bridge: reads to its end, held or not, and calls `finished` in place of
 * `arrived`. Does nothing if the end has come already. */
void output_finish(struct output *output, void (*finished)(void *waiter), void *waiter);
void output_close(struct output *output);

/* ---- feed.c: writes to a stream without waiting for it ---- */

struct feed {
    struct watch sink;
    struct buffer pending;
    size_t sent;
    bool then_close;
};

/* Takes `fd`. */
void feed_start(struct feed *feed, int fd);
void feed_write(struct feed *feed, const void *data, size_t size);
void feed_close_when_sent(struct feed *feed);
void feed_discard(struct feed *feed);
void feed_close(struct feed *feed);

/* ---- terminal.c: the pipes and terminals that go inside ---- */

/* More than a terminal can hold between its writers and us. */
#define TERMINAL_CAPACITY (256 * KIB)

struct terminal_size {
    unsigned rows, columns;
};

/* Like pipe2, but any user inside can reopen it as /dev/stdout. */
int open_pipe(int ends[2], struct error *error);
int terminal_open(const struct channel *channel, int *master, int *slave, struct error *error);
int terminal_resize(int master, struct terminal_size size);

/* ---- job.c: one process, with its standard streams ---- */

struct job {
    /* Set by the owner, as are the limits and callbacks of the outputs. */
    void (*started)(void *owner); /* may be NULL */
    void (*ended)(void *owner);   /* after the outputs were drained */
    void *owner;
    bool is_trusted; /* hutch's own code, whose pipes no command can reach */

    struct channel *channel;
    struct child child;
    struct feed input;
    struct output out, err;
    int held[3]; /* our copies of the command's ends, until init has closed its own */
    size_t held_count;
    struct timer kill_timer, signal_timer, finish_timer;
    int pending_signal;
    bool has_exited, timed_out;
    int kill_rounds, finish_ticks;
};

/* Of the launch's three descriptors, each that is -1 is made here: stdin gives `input` (which may
 * be NULL), and the others are collected. */
int job_start(struct job *job, struct channel *channel, struct launch launch,
              const struct buffer *input, struct error *error);
/* The first half of job_start, for a process that is started elsewhere: fills in the launch's
 * descriptors. Call job_release_pipes once the process has them. */
int job_connect(struct job *job, struct launch *launch, const struct buffer *input,
                struct error *error);
/* Takes a pipe that the caller put in the launch, to close it when and where that is safe. */
void job_hold_pipe(struct job *job, int fd);
void job_release_pipes(struct job *job);
void job_kill_after(struct job *job, double seconds);
/* Signals the job's process group, as a terminal would. */
void job_signal(struct job *job, int signal);
/* Takes a job that never started, too. */
void job_close(struct job *job);

/* ---- exports.c ---- */

/* Adds the variables that bash's `export -p` listed. */
void parse_exports(const char *text, struct strings *env);
