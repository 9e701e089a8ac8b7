/* IP packets on the link: the filter's reader, and the few that hutch-net writes itself. */
#pragma once

#include "netns/reach.h"

#include <netinet/tcp.h>

/* The largest that is written here. */
#define SMALL_PACKET_SIZE 256

struct packet {
    struct in6_addr source, destination;
    uint8_t protocol;                       /* IPPROTO_TCP, _UDP, or for a ping _ICMP or _ICMPV6 */
    uint16_t source_port, destination_port; /* 0 for a ping */
    /* For TCP. `next_sequence` is the number that follows this segment. */
    uint8_t flags;
    bool has_data;
    uint16_t window;
    uint32_t next_sequence, acknowledged;
};

/* Takes only whole, plain TCP, UDP and echo requests: no fragment, IP option or extension header,
 * any of which could make libslirp see another destination than the filter did. */
bool packet_parse(const uint8_t *data, size_t size, struct packet *packet);
/* Whether it is from the sandbox's own address, to one that libslirp does not treat specially. */
bool packet_is_outbound(const struct packet *packet);
bool packet_is_for_gateway(const struct packet *packet);
/* Whether it is from the sandbox's own address, to the link's block but not to the gateway. */
bool packet_is_for_neighbour(const struct packet *packet);
/* Of two that are from the same address. */
bool packet_is_same_connection(const struct packet *one, const struct packet *other);
/* The ends and the acknowledgement that an answer to it has. */
struct packet packet_reversed(const struct packet *packet);

/* Sums of 16-bit words, for the Internet checksum. The first takes an even `size`, the second that
 * of all that follows the IP header. */
uint32_t checksum_of_words(const void *data, size_t size);
uint32_t checksum_of_pseudo_header(const struct packet *packet, size_t size);
/* Writes the checksum of words that have that sum. */
void checksum_put(uint8_t *at, uint32_t sum);

/* Each fills `out` and returns the size. */

/* A TCP reset, as if `packet` had been followed by it. */
size_t packet_write_reset(const struct packet *packet, uint8_t out[SMALL_PACKET_SIZE]);
/* A segment so far past `packet` that TCP drops it, and answers with its present window. */
size_t packet_write_probe(const struct packet *packet, uint8_t out[SMALL_PACKET_SIZE]);
/* What tells the sender of `data` that it was refused. */
size_t packet_write_refusal(const struct packet *packet, const uint8_t *data, size_t size,
                            uint8_t out[SMALL_PACKET_SIZE]);
/* The sandbox asking for its IPv6 gateway. */
size_t packet_write_solicitation(uint8_t out[SMALL_PACKET_SIZE]);
