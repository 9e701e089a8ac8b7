/* The bash behind a stateful shell: its start, its orders, its reports and its end. Runs in the
 * supervisor. Bash is in the sandbox, so its reports are hostile: a forged one can end a command
 * early, and nothing more. */
#include "exec/shell.h"

#include <errno.h>
#include <linux/sockios.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_REPORT MIB
#define STARTUP_SECONDS 30

/* ---- Giving orders ---- */

static int write_script(const struct shell *shell, const char *text, size_t size)
{
    stall_guard_begin(shell->channel);
    bool is_written = ftruncate(shell->script, (off_t)size) == 0 &&
                      pwrite(shell->script, text, size, 0) == (ssize_t)size;
    stall_guard_end();
    return is_written ? 0 : -1;
}

/* Orders are short, so they fit the socket unless bash has stopped reading; and a bash that cannot
 * be ordered is of no use. Its end is what the owner gets to hear of. */
void bash_give_orders(struct shell *shell, const char *script, size_t size,
                      const struct buffer *orders)
{
    if ((script && write_script(shell, script, size) < 0) ||
        write_all(shell->orders, orders->data, orders->size) < 0) {
        close_pipes(&shell->orders, 1);
        signal_process(shell->channel, shell->bash.pid, SIGKILL);
    }
}

bool bash_has_read_orders(const struct shell *shell)
{
    int unread = 0;
    return ioctl(shell->orders, SIOCOUTQ, &unread) < 0 || unread == 0;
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
    /* Only once: a command can make each reading of the dump wait for its own. */
    bool is_exit = shell->phase == BASH_READY && id == 0 && !shell->exit_was_reported;
    if (!is_startup && !is_command && !is_exit)
        return;
    shell->exit_was_reported = is_exit;
    if (starts_with(end, " /"))
        replace_text(&shell->directory, end + 1);
    stall_guard_begin(shell->channel);
    read_dump(shell, is_command && shell->run.saves_state ? &shell->state : &shell->exports);
    stall_guard_end();

    if (is_command) {
        shell_command_ended(shell, status);
    } else if (is_startup) {
        timer_stop(&shell->startup_timer);
        shell->phase = BASH_READY;
        shell->skip_startup_files = false;
        buffer_free(&shell->state);
        if (shell->busy)
            shell_send_command(shell);
    }
}

/* A command can send descriptors on either of bash's sockets. Whoever reads past one or closes the
 * socket may be the last to hold it, and that close can wait for good, as a locked pipe's does. So
 * the loop only peeks at such a message, takes it for the end, and leaves the close to a thread. */
static ssize_t peek_at_reports(const struct shell *shell)
{
    char data[4 * KIB];
    struct msghdr message = {.msg_iov = &(struct iovec){data, sizeof(data)}, .msg_iovlen = 1};
    ssize_t size = recvmsg(shell->reports.fd, &message, MSG_PEEK);
    return size > 0 && (message.msg_flags & MSG_CTRUNC) ? 0 : size;
}

static void close_reports(struct shell *shell)
{
    if (!watch_is_open(&shell->reports))
        return;
    watch_set(&shell->reports, 0);
    close_pipes(&shell->reports.fd, 1);
    watch_close(&shell->reports);
}

static void on_reports(void *owner, uint32_t events)
{
    (void)events;
    struct shell *shell = owner;
    struct buffer *report = &shell->report;
    ssize_t size = peek_at_reports(shell);
    if (size > 0)
        size = buffer_read(report, shell->reports.fd, (size_t)size);
    if (size < 0 && errno == EFBIG)
        buffer_free(report);
    if (size == 0 || (size < 0 && errno == ECONNRESET))
        close_reports(shell);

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

void bash_release(struct shell *shell)
{
    timer_stop(&shell->startup_timer);
    close_reports(shell);
    buffer_free(&shell->report);
    close_pipes((int[]){take_fd(&shell->orders), take_fd(&shell->script), take_fd(&shell->dump)},
                3);
    shell->phase = BASH_NONE;
}

static void on_bash_ended(void *owner)
{
    struct shell *shell = owner;
    if (watch_is_open(&shell->reports))
        on_reports(shell, 0);
    bool was_starting = shell->phase == BASH_STARTING;
    bash_release(shell);
    shell->restarted |= !was_starting;
    if (!shell->busy)
        return;

    /* One bad line in ~/.bashrc must not cost the user every shell from then on. */
    if (was_starting && !shell->bash.failed && !shell->skip_startup_files) {
        buffer_append_text(&shell->output.kept, "hutch: the start-up files ended or stalled the "
                                                "shell, so this one runs without them\n");
        shell->skip_startup_files = true;
        if (bash_start(shell, &shell->bash.failure) == 0)
            return;
    } else if (was_starting && !shell->bash.failed) {
        error_set(&shell->bash.failure, "failed", 0, "bash ended at once, with status %d",
                  shell->bash.exit_code);
    }
    shell->failed = was_starting;
    shell_command_ended(shell, shell->bash.exit_code);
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

int bash_start(struct shell *shell, struct error *error)
{
    /* Not pipes: both ends of a pipe share a lock, which a command could keep for as long as it
     * liked, by splicing into it. */
    int orders[2] = {-1, -1};
    int reports[2] = {-1, -1};
    shell->report.limit = MAX_REPORT;
    shell->script = memfd_create("hutch-script", MFD_CLOEXEC);
    shell->dump = memfd_create("hutch-exports", MFD_CLOEXEC);
    int result = 0;
    if (shell->script < 0 || shell->dump < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, orders) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, reports) < 0 ||
        /* Or a read would drop urgent data unseen, with its descriptors. */
        setsockopt(reports[0], SOL_SOCKET, SO_OOBINLINE, &(int){1}, sizeof(int)) < 0 ||
        set_nonblocking(orders[1]) < 0 || set_nonblocking(reports[0]) < 0)
        result = fail_errno(error, "cannot start a shell");
    else
        result = spawn_bash(shell, orders[0], reports[1], error);
    close_fd(&orders[0]);
    close_fd(&reports[1]);
    shell->orders = orders[1];
    if (result < 0) {
        close_fd(&reports[0]);
        bash_release(shell);
        return -1;
    }
    watch_start(&shell->reports, reports[0], EPOLLIN, on_reports, shell);
    shell->phase = BASH_STARTING;
    timer_start(&shell->startup_timer, STARTUP_SECONDS, on_startup_stalled, shell);

    AUTO_BUFFER struct buffer first_orders = {0};
    AUTO_BUFFER struct buffer script = {0};
    script_startup(shell, shell->bash.id, &first_orders, &script);
    bash_give_orders(shell, script.data, script.size, &first_orders);
    return 0;
}
