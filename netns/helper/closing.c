/* Finds the connections that the server and then the sandbox have closed. libslirp would keep each,
 * with its socket and buffers, for ten seconds of TIME-WAIT, which a link that never delays a
 * packet does not need; a busy client would soon meet the cap on sockets. Runs in the NAT's thread.
 *
 * Both tables may forget a connection, which then merely waits its time. */
#include "netns/helper/net.h"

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

static bool is_same_connection(const struct packet *one, const struct packet *other)
{
    return one->source_port == other->source_port &&
           one->destination_port == other->destination_port &&
           IN6_ARE_ADDR_EQUAL(&one->destination, &other->destination);
}

void closing_note_inbound(const struct packet *packet)
{
    struct closing *closing = &by_port[packet->destination_port % SLOTS];
    struct packet answer = packet_reversed(packet);
    if (closing->stage == BOTH_CLOSED && is_same_connection(&closing->last, &answer) &&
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
    /* A reset that is still due must not hit the next connection on the same ports. */
    for (size_t i = 0; (packet->flags & TH_SYN) && i < finished_count; i++)
        if (is_same_connection(&finished[i], packet))
            finished[i] = finished[--finished_count];

    struct closing *closing = &by_port[packet->source_port % SLOTS];
    if (closing->stage == OPEN || !is_same_connection(&closing->last, packet))
        return;
    if (packet->flags & TH_SYN)
        closing->stage = OPEN;
    else if ((packet->flags & TH_FIN) && packet->acknowledged == closing->last.acknowledged)
        *closing = (struct closing){BOTH_CLOSED, *packet};
}

bool closing_take(struct packet *last)
{
    if (finished_count == 0)
        return false;
    *last = finished[--finished_count];
    return true;
}
