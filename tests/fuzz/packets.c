/* The frame filter: what it lets through under --net nat must be, read byte by byte as libslirp
 * reads it, a whole packet to a public address. */
#include "netns/segments.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static bool is_public_ipv4(const uint8_t *bytes)
{
    uint8_t first = bytes[0];
    uint8_t second = bytes[1];
    return first != 0 && first != 10 && first != 127 && first < 224 &&
           !(first == 169 && second == 254) && !(first == 172 && second >> 4 == 1) &&
           !(first == 192 && second == 168) && !(first == 100 && second >> 6 == 1);
}

static void check_ipv4(const uint8_t *data)
{
    require(data[0] == 0x45 && (data[6] & 0x3f) == 0 && data[7] == 0);
    require(data[9] == IPPROTO_TCP || data[9] == IPPROTO_UDP || data[9] == IPPROTO_ICMP);
    require(memcmp(data + 12, (uint8_t[]){10, 0, 2, 100}, 4) == 0);
    require(is_public_ipv4(data + 16));
}

static void check_ipv6(const uint8_t *data)
{
    static const uint8_t nat64[12] = {0, 0x64, 0xff, 0x9b};
    const uint8_t *to = data + 24;
    require(data[6] == IPPROTO_TCP || data[6] == IPPROTO_UDP || data[6] == IPPROTO_ICMPV6);
    require(memcmp(to, nat64, sizeof(nat64)) == 0 ? is_public_ipv4(to + 12) : to[0] >> 5 == 1);
}

/* Two segments that are joined make one that the filter would have read the same way. */
static void check_joined(const struct packet *packet, const uint8_t *data, size_t size)
{
    static uint8_t room[LINK_MTU];
    struct segment first = {*packet, memcpy(room, data, size), size};
    struct segment next = {*packet, (uint8_t *)data, size};
    size_t headers = (data[0] >> 4 == 6 ? 40 : 20) + sizeof(struct tcphdr);
    next.packet.next_sequence += (uint32_t)(size - headers);
    segment_limit_window(&first);
    bool was_joined = segment_join(&first, &next);
    struct packet whole;
    require(was_joined == segment_is_plain(&next) && packet_parse(room, first.size, &whole));
    require(packet_is_same_connection(&whole, packet) && whole.window <= SEGMENT_WINDOW);
    require(whole.next_sequence == (was_joined ? next.packet : *packet).next_sequence);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct packet packet;
    if (!packet_parse(data, size, &packet) || !packet_is_outbound(&packet))
        return 0;
    struct destination destination = {packet.destination, packet.destination_port};
    if (!reach_refusal(&(struct network_spec){0}, &destination))
        (data[0] >> 4 == 6 ? check_ipv6 : check_ipv4)(data);

    if (packet.protocol == IPPROTO_TCP)
        check_joined(&packet, data, size);

    uint8_t refusal[SMALL_PACKET_SIZE];
    size_t refusal_size = packet_write_refusal(&packet, data, size, refusal);
    struct packet reset;
    if (packet.protocol == IPPROTO_TCP)
        require(packet_parse(refusal, refusal_size, &reset) &&
                reset.acknowledged == packet.next_sequence &&
                reset.destination_port == packet.source_port);
    return 0;
}
