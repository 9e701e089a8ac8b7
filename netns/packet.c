/* Reads a sandbox's packets, in which every byte is hostile. Runs in hutch-net, before libslirp
 * sees them. Headers are copied out, since the data need not be aligned. */
#include "netns/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <string.h>
#include <sys/param.h>

#define BOOTP_PORT 67
#define TFTP_PORT 69
#define DHCPV6_PORT 547
#define QUOTED_SIZE 64
#define BEYOND_ANY_WINDOW (1U << 30)

/* Each returns the size of the header, or 0. */

static size_t parse_ipv4(const uint8_t *data, size_t size, struct packet *packet)
{
    struct iphdr header;
    if (size < sizeof(header))
        return 0;
    memcpy(&header, data, sizeof(header));
    if (header.version != 4 || header.ihl != sizeof(header) / 4 || ntohs(header.tot_len) != size ||
        (ntohs(header.frag_off) & ~IP_DF) || header.protocol == IPPROTO_ICMPV6)
        return 0;
    packet->source = address_from(AF_INET, &header.saddr);
    packet->destination = address_from(AF_INET, &header.daddr);
    packet->protocol = header.protocol;
    return sizeof(header);
}

static size_t parse_ipv6(const uint8_t *data, size_t size, struct packet *packet)
{
    struct ip6_hdr header;
    if (size < sizeof(header))
        return 0;
    memcpy(&header, data, sizeof(header));
    if (ntohs(header.ip6_plen) != size - sizeof(header) || header.ip6_nxt == IPPROTO_ICMP ||
        is_ipv4(&header.ip6_src) || is_ipv4(&header.ip6_dst))
        return 0;
    packet->source = header.ip6_src;
    packet->destination = header.ip6_dst;
    packet->protocol = header.ip6_nxt;
    return sizeof(header);
}

static bool parse_tcp(const uint8_t *data, size_t size, struct packet *packet)
{
    struct tcphdr header;
    if (size < sizeof(header))
        return false;
    memcpy(&header, data, sizeof(header));
    size_t header_size = (size_t)header.doff * 4;
    packet->source_port = ntohs(header.source);
    packet->destination_port = ntohs(header.dest);
    packet->flags = header.th_flags;
    packet->window = ntohs(header.window);
    packet->has_data = size > header_size;
    packet->acknowledged = ntohl(header.ack_seq);
    packet->next_sequence =
        ntohl(header.seq) + (uint32_t)(size - header_size) + header.syn + header.fin;
    return header_size >= sizeof(header) && header_size <= size && header.source && header.dest;
}

static bool parse_udp(const uint8_t *data, size_t size, struct packet *packet)
{
    struct udphdr header;
    if (size < sizeof(header))
        return false;
    memcpy(&header, data, sizeof(header));
    packet->source_port = ntohs(header.source);
    packet->destination_port = ntohs(header.dest);
    return ntohs(header.len) == size && header.dest != 0;
}

bool packet_parse(const uint8_t *data, size_t size, struct packet *packet)
{
    *packet = (struct packet){0};
    size_t header_size =
        (size > 0 && data[0] >> 4 == 6 ? parse_ipv6 : parse_ipv4)(data, size, packet);
    if (header_size == 0)
        return false;
    data += header_size;
    size -= header_size;
    switch (packet->protocol) {
    case IPPROTO_TCP:
        return parse_tcp(data, size, packet);
    case IPPROTO_UDP:
        return parse_udp(data, size, packet);
    case IPPROTO_ICMP:
        return size >= sizeof(struct icmphdr) && data[0] == ICMP_ECHO;
    case IPPROTO_ICMPV6:
        return size >= sizeof(struct icmp6_hdr) && data[0] == ICMP6_ECHO_REQUEST;
    default:
        return false;
    }
}

static const struct link_addresses *link_of(const struct packet *packet)
{
    return is_ipv4(&packet->source) ? &link_ipv4 : &link_ipv6;
}

bool packet_is_for_gateway(const struct packet *packet)
{
    return IN6_ARE_ADDR_EQUAL(&packet->destination, &link_of(packet)->gateway);
}

bool packet_is_for_neighbour(const struct packet *packet)
{
    const struct link_addresses *link = link_of(packet);
    return IN6_ARE_ADDR_EQUAL(&packet->source, &link->sandbox) && !packet_is_for_gateway(packet) &&
           subnet_contains(&link->subnet, &packet->destination);
}

static bool is_for_libslirps_server(const struct packet *packet)
{
    uint16_t port = packet->destination_port;
    return packet->protocol == IPPROTO_UDP &&
           (port == BOOTP_PORT || port == TFTP_PORT || port == DHCPV6_PORT);
}

bool packet_is_outbound(const struct packet *packet)
{
    const struct link_addresses *link = link_of(packet);
    if (!IN6_ARE_ADDR_EQUAL(&packet->source, &link->sandbox))
        return false;
    if (packet_is_for_gateway(packet))
        return !is_for_libslirps_server(packet);
    /* libslirp may take the link's other addresses for the host's loopback. */
    return is_unicast(&packet->destination) &&
           !subnet_contains(&link->subnet, &packet->destination);
}

bool packet_is_same_connection(const struct packet *one, const struct packet *other)
{
    return one->source_port == other->source_port &&
           one->destination_port == other->destination_port &&
           IN6_ARE_ADDR_EQUAL(&one->destination, &other->destination);
}

struct packet packet_reversed(const struct packet *packet)
{
    return (struct packet){.source = packet->destination,
                           .destination = packet->source,
                           .protocol = packet->protocol,
                           .source_port = packet->destination_port,
                           .destination_port = packet->source_port,
                           .acknowledged = packet->next_sequence};
}

/* ---- Writing ---- */

uint32_t checksum_of_words(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i += 2)
        sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
    return sum;
}

void checksum_put(uint8_t *at, uint32_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    at[0] = (uint8_t)(~sum >> 8);
    at[1] = (uint8_t)~sum;
}

uint32_t checksum_of_pseudo_header(const struct packet *packet, size_t size)
{
    /* ::ffff:0:0 adds nothing to such a sum, so it is right for both families. */
    return checksum_of_words(&packet->source, sizeof(packet->source)) +
           checksum_of_words(&packet->destination, sizeof(packet->destination)) + packet->protocol +
           (uint32_t)size;
}

/* Takes the addresses and the protocol from `packet`. */
static size_t write_packet(const struct packet *packet, const void *payload, size_t size,
                           uint8_t *out)
{
    size_t header_size;
    uint32_t pseudo_header = checksum_of_pseudo_header(packet, size);
    if (is_ipv4(&packet->source)) {
        struct iphdr header = {.version = 4,
                               .ihl = sizeof(header) / 4,
                               .tot_len = htons((uint16_t)(sizeof(header) + size)),
                               .ttl = MAXTTL,
                               .protocol = packet->protocol,
                               .saddr = packet->source.s6_addr32[3],
                               .daddr = packet->destination.s6_addr32[3]};
        header_size = sizeof(header);
        memcpy(out, &header, header_size);
        checksum_put(out + offsetof(struct iphdr, check), checksum_of_words(out, header_size));
    } else {
        struct ip6_hdr header = {.ip6_src = packet->source, .ip6_dst = packet->destination};
        header.ip6_vfc = 6 << 4;
        header.ip6_plen = htons((uint16_t)size);
        header.ip6_nxt = packet->protocol;
        header.ip6_hlim = MAXTTL;
        header_size = sizeof(header);
        memcpy(out, &header, header_size);
    }
    memcpy(out + header_size, payload, size);
    size_t checksum_at = packet->protocol == IPPROTO_TCP ? offsetof(struct tcphdr, check)
                                                         : offsetof(struct icmphdr, checksum);
    checksum_put(out + header_size + checksum_at,
                 checksum_of_words(payload, size) +
                     (packet->protocol == IPPROTO_ICMP ? 0 : pseudo_header));
    return header_size + size;
}

static size_t write_flags(const struct packet *packet, uint8_t flags, uint8_t *out)
{
    struct tcphdr header = {.th_sport = htons(packet->source_port),
                            .th_dport = htons(packet->destination_port),
                            .th_seq = htonl(packet->next_sequence),
                            .th_ack = htonl(packet->acknowledged),
                            .th_off = sizeof(header) / 4,
                            .th_flags = flags};
    return write_packet(packet, &header, sizeof(header), out);
}

size_t packet_write_reset(const struct packet *packet, uint8_t out[SMALL_PACKET_SIZE])
{
    return write_flags(packet, TH_RST | TH_ACK, out);
}

size_t packet_write_probe(const struct packet *packet, uint8_t out[SMALL_PACKET_SIZE])
{
    struct packet probe = *packet;
    probe.next_sequence += BEYOND_ANY_WINDOW;
    return write_flags(&probe, TH_ACK, out);
}

size_t packet_write_refusal(const struct packet *packet, const uint8_t *data, size_t size,
                            uint8_t out[SMALL_PACKET_SIZE])
{
    struct packet answer = packet_reversed(packet);
    if (packet->protocol == IPPROTO_TCP)
        return packet_write_reset(&answer, out);

    bool is_v4 = is_ipv4(&packet->source);
    answer.source = link_of(packet)->gateway;
    answer.protocol = is_v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    uint8_t message[sizeof(struct icmphdr) + QUOTED_SIZE] = {
        is_v4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH,
        is_v4 ? ICMP_PKT_FILTERED : ICMP6_DST_UNREACH_ADMIN};
    memcpy(message + sizeof(struct icmphdr), data, MIN(size, QUOTED_SIZE));
    return write_packet(&answer, message, sizeof(message), out);
}

size_t packet_write_solicitation(uint8_t out[SMALL_PACKET_SIZE])
{
    struct packet packet = {link_ipv6.sandbox, link_ipv6.gateway, IPPROTO_ICMPV6};
    struct nd_neighbor_solicit message = {.nd_ns_hdr.icmp6_type = ND_NEIGHBOR_SOLICIT,
                                          .nd_ns_target = link_ipv6.gateway};
    return write_packet(&packet, &message, sizeof(message), out);
}
