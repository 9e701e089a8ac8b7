/* Addresses and names. Runs in the supervisor on the caller's options, and in hutch-net on what a
 * sandbox asks for. */
#include "netns/address.h"

#include <ctype.h>
#include <string.h>

#define MAX_LABEL 63

bool is_ipv4(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address);
}

struct in6_addr address_from(int family, const void *bytes)
{
    struct in6_addr address = {.s6_addr = {[10] = 0xff, 0xff}};
    size_t size = family == AF_INET ? sizeof(struct in_addr) : sizeof(address);
    memcpy(address.s6_addr + sizeof(address) - size, bytes, size);
    return address;
}

bool address_parse(const char *text, struct in6_addr *address)
{
    struct in6_addr bytes;
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(family, text, &bytes) != 1)
        return false;
    *address = address_from(family, &bytes);
    return true;
}

struct address_text address_format(const struct in6_addr *address)
{
    struct address_text out;
    if (is_ipv4(address))
        inet_ntop(AF_INET, &address->s6_addr32[3], out.text, sizeof(out.text));
    else
        inet_ntop(AF_INET6, address, out.text, sizeof(out.text));
    return out;
}

union endpoint endpoint_of(const struct in6_addr *address, uint16_t port)
{
    union endpoint endpoint = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (is_ipv4(address)) {
        endpoint.v4.sin_family = AF_INET;
        endpoint.v4.sin_addr.s_addr = address->s6_addr32[3];
    } else {
        endpoint.v6.sin6_addr = *address;
    }
    return endpoint;
}

bool subnet_contains(const struct subnet *subnet, const struct in6_addr *address)
{
    size_t whole = subnet->prefix / 8;
    unsigned rest = subnet->prefix % 8;
    return is_ipv4(&subnet->address) == is_ipv4(address) &&
           memcmp(&subnet->address, address, whole) == 0 &&
           (rest == 0 ||
            (subnet->address.s6_addr[whole] ^ address->s6_addr[whole]) >> (8 - rest) == 0);
}

bool port_number_parse(const char *text, uint16_t *port)
{
    uint64_t number;
    if (!parse_unsigned(text, &number) || number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool is_number(const char *label)
{
    bool is_hex = starts_with(label, "0x");
    const char *digits = label + (is_hex ? 2 : 0);
    return digits[strspn(digits, is_hex ? "0123456789abcdef" : "0123456789")] == '\0';
}

bool host_name_parse(const char *text, char name[MAX_HOST_NAME + 1])
{
    size_t length = strlen(text);
    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length > MAX_HOST_NAME)
        return false;
    for (size_t i = 0; i < length; i++)
        name[i] = (char)tolower((unsigned char)text[i]);
    name[length] = '\0';

    for (const char *label = name;;) {
        size_t size = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (size == 0 || size > MAX_LABEL || *label == '-')
            return false;
        if (label[size] != '.')
            return label[size] == '\0' && !is_number(label);
        label += size + 1;
    }
}

char *split_host_port(char *text, char **port)
{
    *port = NULL;
    if (*text != '[') {
        char *colon = strchr(text, ':');
        if (colon && !strchr(colon + 1, ':')) {
            *colon = '\0';
            *port = colon + 1;
        }
        return text;
    }
    char *end = strchr(text, ']');
    if (!end || (end[1] != '\0' && end[1] != ':'))
        return NULL;
    if (end[1] == ':')
        *port = end + 2;
    *end = '\0';
    return strchr(text, ':') ? text + 1 : NULL;
}

bool is_subdomain(const char *name, const char *domain)
{
    size_t length = strlen(name);
    size_t suffix = strlen(domain);
    return length > suffix && name[length - suffix - 1] == '.' &&
           strcmp(name + length - suffix, domain) == 0;
}
