/* Addresses and names, as the rules see them. IPv4 is kept as ::ffff:A.B.C.D throughout. */
#pragma once

#include "netns/netns.h"

#include <arpa/inet.h>

#define IPV4_PREFIX_BASE 96

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct address_text {
    char text[INET6_ADDRSTRLEN];
};

bool is_ipv4(const struct in6_addr *address);
/* From 4 or 16 bytes, by family. */
struct in6_addr address_from(int family, const void *bytes);
/* Takes only the standard spellings. */
bool address_parse(const char *text, struct in6_addr *address);
struct address_text address_format(const struct in6_addr *address);
union endpoint endpoint_of(const struct in6_addr *address, uint16_t port);
bool subnet_contains(const struct subnet *subnet, const struct in6_addr *address);
/* 1 to 65535. */
bool port_number_parse(const char *text, uint16_t *port);
/* Stores a host's name in lower case, with no dot at the end. Text that some resolver would read as
 * an address, such as 0x7f.1, is not a name. */
bool host_name_parse(const char *text, char name[MAX_HOST_NAME + 1]);
/* Cuts "HOST:PORT" or "[HOST]:PORT" in place, and returns the host. `*port` is NULL if there is
 * none, as for a bare IPv6 address. Returns NULL if the brackets are wrong. */
char *split_host_port(char *text, char **port);
/* Whether `name` is below `domain`, and not the domain itself. */
bool is_subdomain(const char *name, const char *domain);
