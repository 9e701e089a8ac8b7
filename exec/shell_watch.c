/* Decides when to ask init whether a shell's command waits for input. Runs in the supervisor, and
 * only while someone wants to know. */
#include "exec/shell.h"

#include <poll.h>
#include <sys/param.h>

#define FIRST_INTERVAL 0.005
#define LAST_INTERVAL 0.04
/* However many processes there are to look at, looking takes a small share of the time. */
#define IDLE_FOR_EACH_SECOND_SPENT 10
#define MOST_IDLE 1.0

/* True if nothing moved on the terminal since the last look, and nothing typed is unread. */
static bool is_quiet(struct shell *shell)
{
    bool printed = shell->watch.output_seen != shell->output.total;
    shell->watch.output_seen = shell->output.total;
    struct pollfd unread = {shell->slave, POLLIN};
    return !printed && shell->run.sent && !shell->interrupt_timer.armed && !shell->timed_out &&
           !shell->channel->paused && shell->input.pending.size == 0 && poll(&unread, 1, 0) == 0;
}

static void look(void *owner);

static void look_later(struct shell *shell, double at_least)
{
    struct input_watch *watch = &shell->watch;
    watch->suspected = false;
    watch->interval = MIN(watch->interval * 1.5, LAST_INTERVAL);
    timer_start(&watch->timer, MAX(watch->interval, at_least), look, shell);
}

static void look(void *owner)
{
    struct shell *shell = owner;
    struct input_watch *watch = &shell->watch;
    if (!is_quiet(shell)) {
        /* A prompt is the likeliest reason for output, so the next look comes soon. */
        watch->interval = FIRST_INTERVAL;
        look_later(shell, 0);
    } else if (child_probe(shell->channel, &shell->bash) < 0) {
        look_later(shell, 0);
    } else {
        watch->asked = true;
        watch->asked_at = monotonic_seconds();
    }
}

void shell_on_probe(void *owner, bool waits_for_input)
{
    struct shell *shell = owner;
    struct input_watch *watch = &shell->watch;
    if (!watch->asked)
        return;
    watch->asked = false;
    if (!waits_for_input) {
        double spent = monotonic_seconds() - watch->asked_at;
        look_later(shell, MIN(spent * IDLE_FOR_EACH_SECOND_SPENT, MOST_IDLE));
    } else if (!watch->suspected || !is_quiet(shell)) {
        /* Once could be a program between two steps of its work. */
        watch->suspected = true;
        timer_start(&watch->timer, FIRST_INTERVAL, look, shell);
    } else {
        output_drain(&shell->output);
        shell->waits(shell->owner);
    }
}

void shell_watch_input(struct shell *shell, bool on)
{
    timer_stop(&shell->watch.timer);
    shell->watch =
        (struct input_watch){.interval = FIRST_INTERVAL, .output_seen = shell->output.total};
    if (on)
        timer_start(&shell->watch.timer, FIRST_INTERVAL, look, shell);
}
