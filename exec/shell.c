/* A stateful shell's commands: sending one, interrupting or killing it, and its end. Runs in the
 * supervisor. */
#include "exec/shell.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

/* An interrupt that reached bash before it began the command would be lost. */
#define INTERRUPT_NOT_BEFORE 0.02
#define RESEND_AFTER 0.1
#define KILL_INTERVAL 0.02
#define ROUNDS_BEFORE_KILLING_BASH 50
#define KILL_ROUNDS 150

static const struct terminal_size wide = {.rows = 50, .columns = 500};

void shell_send_command(struct shell *shell)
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
    bash_give_orders(shell, needs_script ? text : NULL, needs_script ? strlen(text) : 0, &orders);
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
    if (shell->phase == BASH_READY && bash_has_read_orders(shell))
        bash_give_orders(shell, NULL, 0, &orders);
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

void shell_command_ended(struct shell *shell, int exit_code)
{
    shell->run.reported = true;
    if (shell->timed_out)
        timer_start(&shell->kill_timer, 0, kill_round, shell);
    else
        finish(shell, exit_code);
}

/* ---- What the owner calls ---- */

int shell_open(struct shell *shell, struct channel *channel, const struct launch *defaults,
               struct error *error)
{
    shell->channel = channel;
    shell->slave = shell->orders = shell->script = shell->dump = -1;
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
    bash_release(shell);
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
    if (shell->phase == BASH_NONE && bash_start(shell, error) < 0)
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
        shell_send_command(shell);
    return 0;
}

static void deliver_interrupt(void *owner)
{
    struct shell *shell = owner;
    if (!shell->run.sent) {
        finish(shell, 128 + SIGINT);
        return;
    }
    if (!bash_has_read_orders(shell) && !shell->run.was_interrupted) {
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
