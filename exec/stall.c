/* Ends a sandbox that keeps the supervisor's loop waiting on a file that the two share. Runs in the
 * supervisor.
 *
 * A seek, write or truncation waits behind each read or write of that file that commands have
 * begun. Each of those can take a second, and no flag avoids the wait. Meanwhile no timeout is
 * enforced, so a thread looks on while such files are in use. */
#include "exec/exec.h"

#include <stdatomic.h>
#include <sys/socket.h>

#define STALL_TICKS 50
#define IDLE_TICKS 10

static atomic_uint steps; /* odd while the loop may be waiting */
static atomic_bool is_watched;
static atomic_int channel_socket;

/* False if the loop moved, and counted on this thread, just as that was about to end. */
static bool may_leave(unsigned seen)
{
    is_watched = false;
    return steps == seen || atomic_exchange(&is_watched, true);
}

static void *look_on(void *unused)
{
    for (unsigned seen = steps, ticks = 0;; ticks++) {
        sleep_seconds(STUCK_TICK);
        if (steps != seen) {
            seen = steps;
            ticks = 0;
        } else if (seen % 2 == 1 && ticks == STALL_TICKS) {
            /* Init exits when its channel ends. */
            shutdown(channel_socket, SHUT_RDWR);
        } else if (seen % 2 == 0 && ticks >= IDLE_TICKS && may_leave(seen)) {
            return unused;
        }
    }
}

void stall_guard_begin(const struct channel *channel)
{
    channel_socket = channel->socket.fd;
    steps++;
    if (!atomic_exchange(&is_watched, true) && start_detached_thread(look_on, NULL) < 0)
        is_watched = false;
}

void stall_guard_end(void)
{
    steps++;
}
