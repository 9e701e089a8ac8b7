/* Remembers the connections whose window libslirp has closed. Runs in the NAT's thread. Nothing
 * here decides what is allowed, and a connection that the table forgets costs only time.
 *
 * libslirp announces that a window has reopened only if it grew by two segments, and at this
 * link's size two never fit. The sandbox would wait a fifth of a second or more before it asked,
 * each time a server fell behind. So the NAT asks for it. */
#include "netns/helper/net.h"
#include "netns/segments.h"

/* Few, since each is asked about whenever any server has taken data. */
#define SLOTS 64

/* What the sandbox would send next. A source port of 0 marks a free slot. */
static struct packet by_port[SLOTS];

bool stalls_sender(const struct packet *inbound)
{
    /* Linux waits for room for a whole segment, which is half a window. */
    return inbound->window < SEGMENT_WINDOW / 2 && !(inbound->flags & TH_RST);
}

void stalls_note_inbound(const struct packet *packet)
{
    struct packet *stalled = &by_port[packet->destination_port % SLOTS];
    struct packet answer = packet_reversed(packet);
    answer.next_sequence = packet->acknowledged;
    if (stalls_sender(packet))
        *stalled = answer;
    else if (packet_is_same_connection(stalled, &answer))
        stalled->source_port = 0;
}

void stalls_note_outbound(const struct packet *packet)
{
    struct packet *stalled = &by_port[packet->source_port % SLOTS];
    if ((packet->flags & (TH_SYN | TH_RST)) && packet_is_same_connection(stalled, packet))
        stalled->source_port = 0;
}

void stalls_visit(void (*visit)(struct packet next))
{
    for (size_t i = 0; i < SLOTS; i++)
        if (by_port[i].source_port != 0)
            visit(by_port[i]);
}
