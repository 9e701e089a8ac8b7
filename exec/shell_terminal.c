/* A shell's terminal: its modes, its size and what is typed into it. Runs in the supervisor. */
#include "exec/shell.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ttydefaults.h>
#include <termios.h>

/* Well within the 4,095 bytes at which the kernel cuts a line. */
#define LITERAL_LINE 2048

/* Whatever the last command did to the terminal, the next starts with a sane one. */
void shell_reset_terminal(struct shell *shell, const struct shell_command *command)
{
    if (shell->was_fed && !command->keeps_typed_ahead) {
        feed_discard(&shell->input);
        tcflush(shell->slave, TCIFLUSH);
        shell->was_fed = false;
    }
    struct termios modes;
    if (tcgetattr(shell->slave, &modes) < 0)
        return;
    bool for_person = command->term != NULL;
    struct termios sane = modes;
    sane.c_iflag = ICRNL | IUTF8;
    sane.c_oflag = for_person ? OPOST | ONLCR : 0;
    sane.c_lflag = ISIG | ICANON | IEXTEN | ECHOE | ECHOK | (command->echo ? ECHO : 0) |
                   (for_person ? ECHOCTL | ECHOKE : NOFLSH);
    sane.c_cc[VINTR] = CINTR;
    sane.c_cc[VEOF] = CEOF;
    sane.c_cc[VLNEXT] = CLNEXT;
    if (sane.c_iflag != modes.c_iflag || sane.c_oflag != modes.c_oflag ||
        sane.c_lflag != modes.c_lflag || memcmp(sane.c_cc, modes.c_cc, sizeof(sane.c_cc)) != 0)
        tcsetattr(shell->slave, TCSANOW, &sane);
    fcntl(shell->slave, F_SETFL, 0);
    if (!for_person && shell->is_shown)
        terminal_resize(shell->slave, shell->size);
    shell->is_shown &= for_person;
}

/* A terminal that collects lines edits them, and cuts long ones. So each byte that it would act on
 * is quoted, and Ctrl-D, which within a line is no end of file, hands over what is there. */
static void quote_for_terminal(const char *data, size_t size, struct buffer *keys)
{
    size_t line = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)data[i];
        if ((byte < ' ' && byte != '\n') || byte == 0x7f)
            buffer_append(keys, &(char){CLNEXT}, 1);
        buffer_append(keys, &byte, 1);
        line = byte == '\n' ? 0 : line + 1;
        if (line == LITERAL_LINE || (line > 0 && i + 1 == size)) {
            buffer_append(keys, &(char){CEOF}, 1);
            line = 0;
        }
    }
}

int shell_input(struct shell *shell, const char *data, size_t size, bool literal,
                struct error *error)
{
    if (shell->input.pending.size - shell->input.sent + size > MAX_SHELL_INPUT)
        return fail_as(error, "too_large",
                       "over %zu MiB of input would be waiting for the command; "
                       "write it to a file instead",
                       MAX_SHELL_INPUT / MIB);
    AUTO_BUFFER struct buffer keys = {0};
    struct termios modes;
    if (literal && tcgetattr(shell->slave, &modes) == 0 && (modes.c_lflag & ICANON) &&
        (modes.c_lflag & IEXTEN))
        quote_for_terminal(data, size, &keys);
    else
        buffer_append(&keys, data, size);
    shell->was_fed = true;
    feed_write(&shell->input, keys.data, keys.size);
    if (memchr(buffer_text(&keys), CINTR, keys.size))
        shell_expect_interrupt(shell);
    return 0;
}

void shell_press_ctrl_c(struct shell *shell)
{
    /* A program that has taken over the keyboard, such as ssh or sudo, expects the key itself. */
    struct termios modes;
    if (tcgetattr(shell->slave, &modes) == 0 && !(modes.c_lflag & ISIG)) {
        shell->was_fed = true;
        feed_write(&shell->input, &(char){CINTR}, 1);
    } else {
        ioctl(shell->input.sink.fd, TIOCSIG, SIGINT);
    }
    shell_expect_interrupt(shell);
}

void shell_resize(struct shell *shell, struct terminal_size size)
{
    if (!shell->is_shown || !shell->busy)
        shell->size = size;
    terminal_resize(shell->slave, size);
}

void shell_show_to_person(struct shell *shell, struct terminal_size size)
{
    shell->is_shown = true;
    terminal_resize(shell->slave, size);
    struct termios modes;
    if (tcgetattr(shell->slave, &modes) == 0) {
        modes.c_oflag |= OPOST | ONLCR;
        tcsetattr(shell->slave, TCSANOW, &modes);
    }
}
