/* Makes the pipes and terminals that commands get. Nothing else of the host's goes inside: a file
 * that was passed in could be reopened for writing through /proc. Runs outside the sandbox. */
#include "exec/exec.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

int open_pipe(int ends[2], struct error *error)
{
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    fchmod(ends[0], 0666);
    return 0;
}

int terminal_open(const struct channel *channel, int *master, int *slave, struct error *error)
{
    /* Without namespaces the terminals are the caller's, and the way to them is the usual one. */
    AUTO_CLOSE int multiplexer = proc_shares_namespaces()
                                     ? open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC)
                                     : open_resolved(channel->terminals, "ptmx", O_RDWR | O_NOCTTY,
                                                     0, RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS);
    if (multiplexer < 0 || ioctl(multiplexer, TIOCSPTLCK, &(int){0}) < 0)
        return fail_errno(error, "cannot open a terminal in the sandbox");
    /* Asked of the master, not opened by a name that could have been swapped. */
    *slave = ioctl(multiplexer, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*slave < 0)
        return fail_errno(error, "cannot open a terminal in the sandbox");
    *master = take_fd(&multiplexer);
    return 0;
}

int terminal_resize(int master, struct terminal_size size)
{
    struct winsize window = {.ws_row = (unsigned short)MIN(size.rows, UINT16_MAX),
                             .ws_col = (unsigned short)MIN(size.columns, UINT16_MAX)};
    return ioctl(master, TIOCSWINSZ, &window);
}
