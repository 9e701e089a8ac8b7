/* Requests on a NETLINK_ROUTE socket, with libmnl. */
#pragma once

#include "netns/address.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

/* Room for a request, and for its answer. */
#define ROUTE_MESSAGE_SIZE 1024

struct nlmsghdr *route_message(char message[ROUTE_MESSAGE_SIZE], uint16_t type, uint16_t flags);
void route_put_address(struct nlmsghdr *header, uint16_t attribute, const struct in6_addr *address);
/* Sends a change, and waits for the kernel's word on it. */
int route_request(int socket, struct nlmsghdr *header);
/* Whether the namespace of `socket` would keep a packet to that address for itself. True too if the
 * kernel cannot be asked. */
bool route_is_local(int socket, const struct in6_addr *address);
