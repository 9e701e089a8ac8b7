/* Joins TCP segments. Runs in hutch-net, on hostile packets that the filter has let through. It
 * changes no address or port.
 *
 * libslirp's window is 64 KiB, which Linux sends in two to four pieces. Each piece would cost a
 * send, a wake-up of the server and an acknowledgement, and these cost more than the bytes do. */
#include "netns/segments.h"

#include <netinet/ip.h>
#include <string.h>

#define TCP_FLAGS_WORD 12

static size_t ip_header_size(const struct segment *segment)
{
    return is_ipv4(&segment->packet.source) ? sizeof(struct iphdr) : sizeof(struct ip6_hdr);
}

static uint8_t *tcp_header(const struct segment *segment)
{
    return segment->data + ip_header_size(segment);
}

static size_t data_size(const struct segment *segment)
{
    return segment->size - ip_header_size(segment) - sizeof(struct tcphdr);
}

static uint16_t get_word(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

/* For when what a checksum covers has grown by `sum`. */
static void add_to_checksum(uint8_t *at, uint32_t sum)
{
    checksum_put(at, (uint16_t)~get_word(at) + sum);
}

/* Returns by how much that raises a sum over the word. */
static uint32_t replace_word(uint8_t *at, uint16_t word)
{
    uint32_t growth = (uint16_t)~get_word(at) + (uint32_t)word;
    at[0] = (uint8_t)(word >> 8);
    at[1] = (uint8_t)word;
    return growth;
}

/* The sum of the data, as the checksum claims it to be. */
static uint16_t claimed_sum(const struct segment *segment)
{
    uint8_t sum[2];
    checksum_put(sum, checksum_of_pseudo_header(&segment->packet,
                                                sizeof(struct tcphdr) + data_size(segment)) +
                          checksum_of_words(tcp_header(segment), sizeof(struct tcphdr)));
    return get_word(sum);
}

bool segment_is_plain(const struct segment *segment)
{
    const struct packet *packet = &segment->packet;
    return packet->protocol == IPPROTO_TCP && packet->has_data &&
           (packet->flags & ~TH_PUSH) == TH_ACK &&
           tcp_header(segment)[TCP_FLAGS_WORD] >> 4 == sizeof(struct tcphdr) / 4;
}

static bool follows(const struct segment *first, const struct segment *next)
{
    const struct packet *one = &first->packet, *other = &next->packet;
    return IN6_ARE_ADDR_EQUAL(&one->source, &other->source) &&
           packet_is_same_connection(one, other) && one->acknowledged == other->acknowledged &&
           one->next_sequence + (uint32_t)data_size(next) == other->next_sequence &&
           one->window == other->window;
}

static void set_size(struct segment *segment, size_t size)
{
    uint8_t *ip = segment->data;
    segment->size = size;
    if (is_ipv4(&segment->packet.source))
        add_to_checksum(ip + offsetof(struct iphdr, check),
                        replace_word(ip + offsetof(struct iphdr, tot_len), (uint16_t)size));
    else
        replace_word(ip + offsetof(struct ip6_hdr, ip6_plen),
                     (uint16_t)(size - sizeof(struct ip6_hdr)));
}

bool segment_join(struct segment *first, const struct segment *next)
{
    if (!segment_is_plain(first) || !segment_is_plain(next) || !follows(first, next) ||
        first->size + data_size(next) > LINK_MTU)
        return false;
    size_t added = data_size(next);
    uint16_t sum = claimed_sum(next);
    /* After an odd number of bytes, each byte lands in the other half of a word. */
    if (data_size(first) % 2)
        sum = (uint16_t)(sum << 8 | sum >> 8);
    uint8_t *tcp = tcp_header(first);
    uint32_t flags_growth =
        replace_word(tcp + TCP_FLAGS_WORD, get_word(tcp + TCP_FLAGS_WORD) | next->packet.flags);
    add_to_checksum(tcp + offsetof(struct tcphdr, check), sum + (uint32_t)added + flags_growth);

    memcpy(first->data + first->size, tcp_header(next) + sizeof(struct tcphdr), added);
    set_size(first, first->size + added);
    first->packet.flags |= next->packet.flags;
    first->packet.next_sequence = next->packet.next_sequence;
    return true;
}

void segment_limit_window(struct segment *segment)
{
    uint8_t *tcp = tcp_header(segment), *window = tcp + offsetof(struct tcphdr, window);
    if (segment->packet.window > SEGMENT_WINDOW)
        add_to_checksum(tcp + offsetof(struct tcphdr, check), replace_word(window, SEGMENT_WINDOW));
}
