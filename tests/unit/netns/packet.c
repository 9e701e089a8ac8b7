/* Which packets libslirp may be given. */
#include "netns/packet.h"

#include <setjmp.h>
#include <stdarg.h>

#undef fail
#include <cmocka.h>

static void libslirps_own_servers_are_out_of_reach(void **state)
{
    (void)state;
    static const struct {
        const struct link_addresses *link;
        uint16_t port;
    } servers[] = {{&link_ipv4, 67}, {&link_ipv4, 69}, {&link_ipv6, 69}, {&link_ipv6, 547}};
    for (size_t i = 0; i < COUNT(servers); i++) {
        const struct link_addresses *link = servers[i].link;
        struct packet packet = {link->sandbox, link->gateway, IPPROTO_UDP, 1000, servers[i].port};
        assert_false(packet_is_outbound(&packet));
        packet.destination_port++;
        assert_true(packet_is_outbound(&packet));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(libslirps_own_servers_are_out_of_reach)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
