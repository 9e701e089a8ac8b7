/* Writes the filters of a member's port. They run in the hub, where no sandbox has any capability,
 * and see each frame before the bridge does. */
#include "netns/private_filter.h"

#include "netns/private.h"

#include <linux/pkt_cls.h>
#include <net/if_arp.h>

#define SUBNET_MASK (UINT32_MAX << (32 - PRIVATE_PREFIX))
#define ALL UINT32_MAX
/* A hardware address is this, which marks it as locally made, and then the IPv4 address. */
#define HARDWARE_PREFIX 0x0200

/* Offsets in a frame. */
enum {
    DESTINATION = 0,
    SOURCE = 6,
    TYPE = 12,
    IP_VERSION_AND_LENGTH = 14,
    IP_SOURCE = 26,
    IP_DESTINATION = 30,
    ARP_KINDS = 14,
    ARP_LENGTHS = 18,
    ARP_SENDER_HARDWARE = 22,
    ARP_SENDER = 28,
    ARP_TARGET = 38,
    SHORTEST_IP = 34,
    SHORTEST_ARP = 42,
};

struct ether_addr seat_hardware_address(unsigned seat)
{
    uint32_t address = PRIVATE_SUBNET | seat;
    return (struct ether_addr){{HARDWARE_PREFIX >> 8, HARDWARE_PREFIX & 0xFF,
                                (uint8_t)(address >> 24), (uint8_t)(address >> 16),
                                (uint8_t)(address >> 8), (uint8_t)address}};
}

static void emit(struct link_filter *filter, uint16_t code, uint32_t value)
{
    filter->code[filter->length++] = (struct sock_filter){.code = code, .k = value};
}

static void drop_unless(struct link_filter *filter, uint16_t comparison, uint32_t value)
{
    filter->code[filter->length++] =
        (struct sock_filter){BPF_JMP | comparison | BPF_K, 1, 0, value};
    emit(filter, BPF_RET | BPF_K, TC_ACT_SHOT);
}

static void require(struct link_filter *filter, uint16_t width, uint32_t offset, uint32_t mask,
                    uint32_t value)
{
    emit(filter, BPF_LD | width | BPF_ABS, offset);
    if (mask != ALL)
        emit(filter, BPF_ALU | BPF_AND | BPF_K, mask);
    drop_unless(filter, BPF_JEQ, value);
}

/* A load past a frame's end returns 0, which to tc means "pass". */
static void require_length(struct link_filter *filter, uint32_t least)
{
    emit(filter, BPF_LD | BPF_W | BPF_LEN, 0);
    drop_unless(filter, BPF_JGE, least);
}

static void require_hardware_address(struct link_filter *filter, uint32_t offset, unsigned seat)
{
    require(filter, BPF_H, offset, ALL, HARDWARE_PREFIX);
    require(filter, BPF_W, offset + 2, ALL, PRIVATE_SUBNET | seat);
}

/* Opens a part that only frames with this value run. Returns its place, for pass_and_end. */
static size_t only_if(struct link_filter *filter, uint16_t width, uint32_t offset, uint32_t value)
{
    emit(filter, BPF_LD | width | BPF_ABS, offset);
    emit(filter, BPF_JMP | BPF_JEQ | BPF_K, value);
    return filter->length - 1;
}

static void pass_and_end(struct link_filter *filter, size_t part)
{
    emit(filter, BPF_RET | BPF_K, TC_ACT_OK);
    filter->code[part].jf = (uint8_t)(filter->length - part - 1);
}

struct link_filter filter_from_member(unsigned seat)
{
    struct link_filter filter = {0};
    require_length(&filter, SHORTEST_IP);
    require_hardware_address(&filter, SOURCE, seat);

    /* Another member's kernel would take a packet for any of its addresses, its NAT link's too, and
     * may forward. So the destination is checked, and options, such as a source route, are not had.
     */
    size_t part = only_if(&filter, BPF_H, TYPE, ETHERTYPE_IP);
    require(&filter, BPF_B, IP_VERSION_AND_LENGTH, ALL, 0x45);
    require(&filter, BPF_W, IP_SOURCE, ALL, PRIVATE_SUBNET | seat);
    require(&filter, BPF_W, IP_DESTINATION, SUBNET_MASK, PRIVATE_SUBNET);
    pass_and_end(&filter, part);

    require(&filter, BPF_H, TYPE, ALL, ETHERTYPE_ARP);
    require_length(&filter, SHORTEST_ARP);
    require(&filter, BPF_W, ARP_KINDS, ALL, ARPHRD_ETHER << 16 | ETHERTYPE_IP);
    require(&filter, BPF_H, ARP_LENGTHS, ALL, ETH_ALEN << 8 | sizeof(struct in_addr));
    require_hardware_address(&filter, ARP_SENDER_HARDWARE, seat);
    require(&filter, BPF_W, ARP_SENDER, ALL, PRIVATE_SUBNET | seat);
    require(&filter, BPF_W, ARP_TARGET, SUBNET_MASK, PRIVATE_SUBNET);
    emit(&filter, BPF_RET | BPF_K, TC_ACT_OK);
    return filter;
}

struct link_filter filter_to_member(unsigned seat)
{
    struct link_filter filter = {0};
    size_t part = only_if(&filter, BPF_W, DESTINATION, UINT32_MAX);
    pass_and_end(&filter, part);
    require_hardware_address(&filter, DESTINATION, seat);
    emit(&filter, BPF_RET | BPF_K, TC_ACT_OK);
    return filter;
}
