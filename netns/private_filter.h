/* What may pass between a member and its network's bridge: classic BPF, for tc. */
#pragma once

#include <linux/filter.h>
#include <net/ethernet.h>
#include <stddef.h>

struct link_filter {
    struct sock_filter code[64];
    size_t length;
};

struct ether_addr seat_hardware_address(unsigned seat);
/* Only IPv4 and ARP, from the member's own two addresses, and to an address of the network. */
struct link_filter filter_from_member(unsigned seat);
/* Only what is sent to the member or to all, so that it overhears nothing. */
struct link_filter filter_to_member(unsigned seat);
