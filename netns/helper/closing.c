/* Follows how TCP connections end. Runs in the NAT's thread. Nothing here decides what is allowed,
 * and a connection that the tables forget or confuse costs only time.
 *
 * When the server and then the sandbox have closed a connection, libslirp would keep it, with its
 * socket and buffers, for ten seconds of TIME-WAIT. A link that never delays a packet needs none,
 * and a busy client would soon meet the cap on sockets. */
#include "netns/helper/net.h"

#include <string.h>

#define SLOTS 1024

struct closing {
    enum {
        OPEN,
        SERVER_CLOSED,
        BOTH_CLOSED
    } stage;
    struct packet last; /* what the sandbox's last segment is, or will be */
};

static struct closing by_port[SLOTS];
static struct packet finished[SLOTS];
static size_t finished_count;
static bool is_sending[UINT16_MAX + 1]; /* by the sandbox's port */

void closing_note_inbound(const struct packet *packet)
{
    if (packet->flags & TH_RST)
        is_sending[packet->destination_port] = false;
    struct closing *closing = &by_port[packet->destination_port % SLOTS];
    struct packet answer = packet_reversed(packet);
    if (closing->stage == BOTH_CLOSED && packet_is_same_connection(&closing->last, &answer) &&
        packet->acknowledged == closing->last.next_sequence) {
        if (finished_count < SLOTS)
            finished[finished_count++] = closing->last;
        closing->stage = OPEN;
    } else if (packet->flags & TH_FIN) {
        *closing = (struct closing){SERVER_CLOSED, answer};
    }
}

void closing_note_outbound(const struct packet *packet)
{
    if (packet->flags & (TH_FIN | TH_RST))
        is_sending[packet->source_port] = false;
    else if (packet->has_data)
        is_sending[packet->source_port] = true;

    /* A reset that is still due must not hit the next connection on the same ports. */
    for (size_t i = 0; (packet->flags & TH_SYN) && i < finished_count; i++)
        if (packet_is_same_connection(&finished[i], packet))
            finished[i] = finished[--finished_count];

    struct closing *closing = &by_port[packet->source_port % SLOTS];
    if (closing->stage == OPEN || !packet_is_same_connection(&closing->last, packet))
        return;
    if (packet->flags & TH_SYN)
        closing->stage = OPEN;
    else if ((packet->flags & TH_FIN) && packet->acknowledged == closing->last.acknowledged)
        *closing = (struct closing){BOTH_CLOSED, *packet};
}

bool closing_has_finished(void)
{
    return finished_count > 0;
}

struct packet closing_take(void)
{
    return finished[--finished_count];
}

bool closing_awaits_data(void)
{
    return memchr(is_sending, true, sizeof(is_sending)) != NULL;
}
