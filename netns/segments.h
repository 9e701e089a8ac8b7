/* Joins a sandbox's TCP segments, so that libslirp handles a whole window at once. */
#pragma once

#include "netns/packet.h"

#include <netinet/ip6.h>

/* IP's and TCP's, without options. */
#define SEGMENT_HEADERS_SIZE (sizeof(struct ip6_hdr) + sizeof(struct tcphdr))
/* The largest window that fits one packet. */
#define SEGMENT_WINDOW (LINK_MTU - SEGMENT_HEADERS_SIZE)

/* A packet that packet_parse has taken. */
struct segment {
    struct packet packet;
    uint8_t *data;
    size_t size;
};

/* Whether it is TCP with data and nothing else to say. */
bool segment_is_plain(const struct segment *segment);
/* Appends the data of `next` if both are plain, it follows on, and the result fits in LINK_MTU
 * bytes, which `first` must have room for. A wrong checksum in either leaves a wrong one. */
bool segment_join(struct segment *first, const struct segment *next);
/* Lowers a TCP segment's window to SEGMENT_WINDOW. It touches only the first
 * SEGMENT_HEADERS_SIZE bytes. */
void segment_limit_window(struct segment *segment);
