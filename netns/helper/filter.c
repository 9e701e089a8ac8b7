/* Judges each packet of a sandbox before libslirp sees it. Runs in the NAT's thread. */
#include "netns/helper/net.h"

/* Only a SYN makes libslirp open a connection. It resets any other segment that has none. */
static bool can_open(const struct packet *packet)
{
    return packet->protocol != IPPROTO_TCP || (packet->flags & TH_SYN);
}

static const char *protocol_name(const struct packet *packet)
{
    if (packet->protocol == IPPROTO_TCP)
        return "tcp";
    return packet->protocol == IPPROTO_UDP ? "udp" : "ping";
}

static bool gateway_admits(const struct packet *packet)
{
    /* libslirp answers a ping itself. */
    uint16_t port = packet->destination_port;
    if (port == 0 || reach_allows_gateway(&allowed, port))
        return true;
    const char *name = gateway_name(&allowed);
    report_refusal(protocol_name(packet), name ? name : address_format(&packet->destination).text,
                   port, name,
                   name ? "not on the allow-list"
                        : "the host's loopback, which --add-host NAME:host-gateway opens");
    return false;
}

/* Reports what it refuses. */
static bool admits(const struct packet *packet)
{
    if (packet_is_for_gateway(packet))
        return gateway_admits(packet);
    const char *reason = judge_address(&packet->destination, packet->destination_port, false);
    if (reason)
        report_address(protocol_name(packet), NULL, &packet->destination, packet->destination_port,
                       reason);
    return !reason;
}

enum verdict filter_packet(const uint8_t *data, size_t size, struct packet *packet)
{
    if (!packet_parse(data, size, packet))
        return VERDICT_DROP;
    /* No rule can open these: libslirp may take them for the host's loopback. */
    if (packet_is_for_neighbour(packet) && can_open(packet)) {
        report_refusal(
            protocol_name(packet), address_format(&packet->destination).text,
            packet->destination_port, NULL,
            "in the block of the sandbox's own link, where only an allow-list's proxy leads");
        return VERDICT_REFUSE;
    }
    if (!packet_is_outbound(packet))
        return VERDICT_DROP;
    plan->counters.bytes_out += size;
    return !can_open(packet) || admits(packet) ? VERDICT_PASS : VERDICT_REFUSE;
}
