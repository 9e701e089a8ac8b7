/* Drives one stateful shell from the supervisor. Bash is in the sandbox, so its reports are
 * hostile: a forged one can end a command early, and nothing more. */
#include "exec/shell.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_REPORT MIB
#define STARTUP_SECONDS 30
/* An interrupt that reached bash before it began the command would be lost. */
#define INTERRUPT_NOT_BEFORE 0.02
#define RESEND_AFTER 0.1
#define KILL_INTERVAL 0.02
#define ROUNDS_BEFORE_KILLING_BASH 50
#define KILL_ROUNDS 150

static const struct terminal_size wide = {.rows = 50, .columns = 500};

static int start_bash(struct shell *shell, struct error *error);

static void replace_text(char **text, const char *value)
{
    char *copy = value ? xstrdup(value) : NULL;
    free(*text);
    *text = copy;
}

/* ---- Giving orders ---- */

static int write_script(const struct shell *shell, const char *text, size_t size)
{
    if (ftruncate(shell->script, (off_t)size) < 0)
        return -1;
    return pwrite(shell->script, text, size, 0) == (ssize_t)size ? 0 : -1;
}

/* Orders are short, so they fit the socket unless bash has stopped reading; and a bash that cannot
 * be ordered is of no use. Its end is what the owner gets to hear of. */
static void give_orders(struct shell *shell, const char *script, size_t size,
                        const struct buffer *orders)
{
    if ((script && write_script(shell, script, size) < 0) ||
        write_all(shell->orders, orders->data, orders->size) < 0) {
        close_fd(&shell->orders);
        signal_process(shell->channel, shell->bash.pid, SIGKILL);
    }
}

static bool orders_were_read(const struct shell *shell)
{
    int unread = 0;
    return ioctl(shell->orders, SIOCOUTQ, &unread) < 0 || unread == 0;
}

static void send_command(struct shell *shell)
{
    struct shell_run *run = &shell->run;
    AUTO_BUFFER struct buffer orders = {0};
    bool needs_script = script_command(shell, &orders);
    AUTO_FREE char *text = run->text;
    run->text = NULL;
    /* What bash starts from now on inherits the command's tag. The terminal names its session's
     * leader by the pid that it has out here. */
    pid_t bash;
    if (ioctl(shell->input.sink.fd, TIOCGSID, &bash) == 0 && bash > 0)
        prlimit(bash, TAG_LIMIT, &(struct rlimit){TAG_OF(run->id), RLIM_INFINITY}, NULL);
    if (!run->saves_state)
        replace_text(&shell->term, run->term);
    run->sent = true;
    run->sent_at = monotonic_seconds();
    give_orders(shell, needs_script ? text : NULL, needs_script ? strlen(text) : 0, &orders);
}

/* ---- The end of a command ---- */

static void stop_timers(struct shell *shell)
{
    timer_stop(&shell->interrupt_timer);
    timer_stop(&shell->resend_timer);
    timer_stop(&shell->kill_timer);
    shell_watch_input(shell, false);
}

static void finish(struct shell *shell, int exit_code)
{
    stop_timers(shell);
    shell->busy = false;
    if (!shell->run.saves_state)
        shell->exit_code = shell->timed_out ? EXIT_TIMED_OUT : exit_code;
    if (!shell->run.is_prompt && !shell->run.saves_state)
        shell->last_status = shell->exit_code;
    output_drain(&shell->output);
    shell->finished(shell->owner);
}

/* An interrupt can make bash drop the order to report. A second report does no harm. */
static void ask_again(void *owner)
{
    struct shell *shell = owner;
    AUTO_BUFFER struct buffer orders = {0};
    script_report_again(shell->run.id, &orders);
    if (shell->phase == BASH_READY && orders_were_read(shell))
        give_orders(shell, NULL, 0, &orders);
}

void shell_expect_interrupt(struct shell *shell)
{
    if (shell->busy)
        timer_start(&shell->resend_timer, RESEND_AFTER, ask_again, shell);
}

static void kill_round(void *owner)
{
    struct shell *shell = owner;
    struct shell_run *run = &shell->run;
    timer_start(&shell->kill_timer, KILL_INTERVAL, kill_round, shell);
    if (shell->channel->paused)
        return;
    shell->timed_out = true;
    if (!run->sent) {
        finish(shell, EXIT_TIMED_OUT);
        return;
    }
    /* Bash hears first, so that it abandons the rest of the text when its child dies. If it will
     * not, it goes too. Between signals it gets the time to report. */
    int round = run->kill_rounds++;
    if (!run->reported && round >= ROUNDS_BEFORE_KILLING_BASH)
        signal_process(shell->channel, shell->bash.pid, SIGKILL);
    else if (!run->reported && round % 10 == 0)
        signal_process(shell->channel, shell->bash.pid, SIGINT);
    else if (!run->reported && round % 10 == 5)
        ask_again(shell);

    size_t left = kill_command(shell->channel, run->id, shell->bash.pid);
    struct proc_entry bash;
    if (!run->reported && proc_read_entry(shell->channel->proc, shell->bash.pid, &bash) == 0 &&
        bash.terminal_group != bash.group)
        left += signal_group(shell->channel, bash.terminal_group, SIGKILL);
    if (run->reported && (left == 0 || round >= KILL_ROUNDS))
        finish(shell, EXIT_TIMED_OUT);
}

static void command_ended(struct shell *shell, int exit_code)
{
    shell->run.reported = true;
    if (shell->timed_out)
        timer_start(&shell->kill_timer, 0, kill_round, shell);
    else
        finish(shell, exit_code);
}

/* ---- Reports ---- */

static void read_dump(const struct shell *shell, struct buffer *into)
{
    off_t size = lseek(shell->dump, 0, SEEK_CUR);
    if (size <= 0)
        return;
    lseek(shell->dump, 0, SEEK_SET);
    if ((size_t)size > MAX_SHELL_DUMP)
        return;
    buffer_truncate(into, 0);
    buffer_read(into, shell->dump, (size_t)size);
    lseek(shell->dump, 0, SEEK_SET);
}

static void take_status(struct shell *shell, const char *text)
{
    char *end;
    unsigned long id = strtoul(text, &end, 10);
    int status = (int)(strtoul(end, &end, 10) & 0xff);
    bool is_startup = shell->phase == BASH_STARTING && id == shell->bash.id;
    bool is_command = shell->busy && shell->run.sent && !shell->run.reported && id == shell->run.id;
    bool is_exit = shell->phase == BASH_READY && id == 0;
    if (!is_startup && !is_command && !is_exit)
        return;
    if (starts_with(end, " /"))
        replace_text(&shell->directory, end + 1);
    read_dump(shell, is_command && shell->run.saves_state ? &shell->state : &shell->exports);

    if (is_command) {
        command_ended(shell, status);
    } else if (is_startup) {
        timer_stop(&shell->startup_timer);
        shell->phase = BASH_READY;
        shell->skip_startup_files = false;
        buffer_free(&shell->state);
        if (shell->busy)
            send_command(shell);
    }
}

static void on_reports(void *owner, uint32_t events)
{
    (void)events;
    struct shell *shell = owner;
    struct buffer *report = &shell->report;
    ssize_t size = buffer_read(report, shell->reports.fd, 4 * KIB);
    if (size < 0 && errno == EFBIG)
        buffer_free(report);
    if (size == 0 || (size < 0 && errno == ECONNRESET))
        watch_close(&shell->reports);

    while (size > 0 && memchr(report->data, '\0', report->size)) {
        AUTO_FREE char *text = xstrdup(report->data);
        buffer_drop_front(report, strlen(text) + 1);
        if (text[0] == REPORT_STATUS)
            take_status(shell, text + 1);
        else if (text[0] == REPORT_TYPED && shell->run.is_prompt)
            replace_text(&shell->typed, text + 1);
    }
}

/* ---- Bash's life ---- */

static void release_bash(struct shell *shell)
{
    timer_stop(&shell->startup_timer);
    watch_close(&shell->reports);
    buffer_free(&shell->report);
    close_fd(&shell->orders);
    close_fd(&shell->script);
    close_fd(&shell->dump);
    shell->phase = BASH_NONE;
}

static void on_bash_ended(void *owner)
{
    struct shell *shell = owner;
    if (watch_is_open(&shell->reports))
        on_reports(shell, 0);
    bool was_starting = shell->phase == BASH_STARTING;
    release_bash(shell);
    shell->restarted |= !was_starting;
    if (!shell->busy)
        return;

    /* One bad line in ~/.bashrc must not cost the user every shell from then on. */
    if (was_starting && !shell->bash.failed && !shell->skip_startup_files) {
        buffer_append_text(&shell->output.kept, "hutch: the start-up files ended or stalled the "
                                                "shell, so this one runs without them\n");
        shell->skip_startup_files = true;
        if (start_bash(shell, &shell->bash.failure) == 0)
            return;
    } else if (was_starting && !shell->bash.failed) {
        error_set(&shell->bash.failure, "failed", 0, "bash ended at once, with status %d",
                  shell->bash.exit_code);
    }
    shell->failed = was_starting;
    command_ended(shell, shell->bash.exit_code);
}

static void on_startup_stalled(void *owner)
{
    struct shell *shell = owner;
    if (shell->channel->paused)
        timer_start(&shell->startup_timer, STARTUP_SECONDS, on_startup_stalled, shell);
    else
        kill_command(shell->channel, shell->bash.id, 0);
}

static int spawn_bash(struct shell *shell, int orders, int reports, struct error *error)
{
    static const char *const words[] = {"bash", "--norc",  "--noediting", "+H",
                                        "+o",   "history", "-i"};
    AUTO_STRINGS struct strings argv = {0};
    for (size_t i = 0; i < COUNT(words); i++)
        strings_add(&argv, words[i]);
    /* Bash's first order trades the output that it starts with for the sandbox's /dev/null. */
    struct launch launch = {
        .argv = &argv,
        .env = &shell->env,
        .directory = "/",
        .user = shell->user,
        .fds = {[BASH_ORDERS] = orders,
                [BASH_STDOUT] = orders,
                [BASH_STDERR] = orders,
                [BASH_DUMP] = shell->dump,
                [BASH_REPORTS] = reports,
                [BASH_SCRIPT] = shell->script,
                [BASH_TERMINAL] = shell->slave},
        .fd_count = BASH_FDS,
        .terminal = BASH_TERMINAL,
    };
    shell->bash = (struct child){.ended = on_bash_ended, .probed = shell_on_probe, .owner = shell};
    return child_start(shell->channel, &shell->bash, &launch, error);
}

static int start_bash(struct shell *shell, struct error *error)
{
    /* Not pipes: both ends of a pipe share a lock, which a command could keep for as long as it
     * liked, by splicing into it. */
    int orders[2] = {-1, -1};
    int reports[2] = {-1, -1};
    shell->script = memfd_create("hutch-script", MFD_CLOEXEC);
    shell->dump = memfd_create("hutch-exports", MFD_CLOEXEC);
    int result = 0;
    if (shell->script < 0 || shell->dump < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, orders) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, reports) < 0 ||
        set_nonblocking(orders[1]) < 0 || set_nonblocking(reports[0]) < 0)
        result = fail_errno(error, "cannot start a shell");
    else
        result = spawn_bash(shell, orders[0], reports[1], error);
    close_fd(&orders[0]);
    close_fd(&reports[1]);
    shell->orders = orders[1];
    if (result < 0) {
        close_fd(&reports[0]);
        release_bash(shell);
        return -1;
    }
    watch_start(&shell->reports, reports[0], EPOLLIN, on_reports, shell);
    shell->phase = BASH_STARTING;
    timer_start(&shell->startup_timer, STARTUP_SECONDS, on_startup_stalled, shell);

    AUTO_BUFFER struct buffer first_orders = {0};
    AUTO_BUFFER struct buffer script = {0};
    script_startup(shell, shell->bash.id, &first_orders, &script);
    give_orders(shell, script.data, script.size, &first_orders);
    return 0;
}

/* ---- What the owner calls ---- */

int shell_open(struct shell *shell, struct channel *channel, const struct launch *defaults,
               struct error *error)
{
    shell->channel = channel;
    shell->slave = shell->orders = shell->script = shell->dump = -1;
    shell->report.limit = MAX_REPORT;
    shell->directory = xstrdup(defaults->directory);
    replace_text(&shell->user, defaults->user);
    static const char *const for_programs[] = {"TERM=dumb", "PAGER=cat", "GIT_PAGER=cat",
                                               "MANPAGER=cat"};
    for (size_t i = 0; i < COUNT(for_programs); i++)
        strings_add(&shell->env, for_programs[i]);
    for (size_t i = 0; i < defaults->env->count; i++)
        env_put(&shell->env, defaults->env->items[i]);

    /* The terminal outlives each bash, so that jobs of one that ended can still print. */
    int master;
    if (terminal_open(channel, &master, &shell->slave, error) < 0)
        return -1;
    output_start(&shell->output, master);
    int for_input = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (for_input < 0)
        return fail_errno(error, "cannot start a shell");
    feed_start(&shell->input, for_input);
    shell_resize(shell, wide);
    return 0;
}

static void clear_run(struct shell *shell)
{
    free(shell->run.text);
    free(shell->run.term);
    shell->run = (struct shell_run){0};
    replace_text(&shell->typed, NULL);
}

void shell_close(struct shell *shell)
{
    /* Bash goes first, so that it starts nothing more. */
    signal_process(shell->channel, shell->bash.pid, SIGKILL);
    if (shell->busy && shell->run.sent)
        kill_command(shell->channel, shell->run.id, shell->bash.pid);
    signal_session(shell->channel, shell->bash.pid, SIGHUP);
    child_forget(shell->channel, &shell->bash);
    stop_timers(shell);
    release_bash(shell);
    clear_run(shell);
    feed_close(&shell->input);
    output_close(&shell->output);
    close_fd(&shell->slave);
    strings_free(&shell->env);
    buffer_free(&shell->exports);
    buffer_free(&shell->state);
    free(shell->directory);
    free(shell->user);
    free(shell->term);
}

int shell_run(struct shell *shell, const struct shell_command *command, struct error *error)
{
    if (shell->phase == BASH_NONE && start_bash(shell, error) < 0)
        return -1;
    clear_run(shell);
    shell->run = (struct shell_run){.id = ++shell->channel->last_id,
                                    .null_stdin = command->null_stdin,
                                    .is_prompt = command->is_prompt,
                                    .saves_state = command->saves_state};
    replace_text(&shell->run.text, command->text);
    replace_text(&shell->run.term, command->term);
    shell->busy = true;
    shell->timed_out = shell->failed = false;

    if (!command->saves_state)
        shell_reset_terminal(shell, command);
    if (shell->phase == BASH_READY)
        send_command(shell);
    return 0;
}

static void deliver_interrupt(void *owner)
{
    struct shell *shell = owner;
    if (!shell->run.sent) {
        finish(shell, 128 + SIGINT);
        return;
    }
    if (!orders_were_read(shell) && !shell->run.was_interrupted) {
        timer_start(&shell->interrupt_timer, INTERRUPT_NOT_BEFORE, deliver_interrupt, shell);
        return;
    }
    shell->run.was_interrupted = true;
    shell_press_ctrl_c(shell);
}

void shell_interrupt(struct shell *shell)
{
    double age = shell->run.sent ? monotonic_seconds() - shell->run.sent_at : INTERRUPT_NOT_BEFORE;
    if (shell->busy)
        timer_start(&shell->interrupt_timer, MAX(INTERRUPT_NOT_BEFORE - age, 0), deliver_interrupt,
                    shell);
}

void shell_kill_after(struct shell *shell, double seconds)
{
    bool has_earlier =
        shell->kill_timer.armed && shell->kill_timer.due < monotonic_seconds() + seconds;
    if (shell->busy && !shell->timed_out && !has_earlier)
        timer_start(&shell->kill_timer, seconds, kill_round, shell);
}
