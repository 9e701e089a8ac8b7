/* Joined TCP segments, beside ones that were written whole. */
#include "netns/segments.h"

#include <netinet/ip.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

struct shape {
    bool is_v6;
    uint8_t flags;
    uint16_t port, window;
    uint32_t offset; /* in `stream` */
    size_t size;
};

static uint8_t stream[2 * LINK_MTU];
static uint8_t buffers[3][LINK_MTU + 1];

static struct segment written(struct shape shape, uint8_t *data)
{
    const struct link_addresses *link = shape.is_v6 ? &link_ipv6 : &link_ipv4;
    struct packet ends = {link->sandbox, link->gateway, IPPROTO_TCP};
    size_t tcp_size = sizeof(struct tcphdr) + shape.size;
    size_t ip_size = shape.is_v6 ? sizeof(struct ip6_hdr) : sizeof(struct iphdr);
    memset(data, 0, sizeof(buffers[0]));
    if (shape.is_v6) {
        struct ip6_hdr ip = {.ip6_src = ends.source, .ip6_dst = ends.destination};
        ip.ip6_vfc = 6 << 4;
        ip.ip6_plen = htons((uint16_t)tcp_size);
        ip.ip6_nxt = IPPROTO_TCP;
        memcpy(data, &ip, ip_size);
    } else {
        struct iphdr ip = {.version = 4,
                           .ihl = 5,
                           .tot_len = htons((uint16_t)(ip_size + tcp_size)),
                           .protocol = IPPROTO_TCP,
                           .saddr = ends.source.s6_addr32[3],
                           .daddr = ends.destination.s6_addr32[3]};
        memcpy(data, &ip, ip_size);
        checksum_put(data + offsetof(struct iphdr, check), checksum_of_words(data, ip_size));
    }
    /* The sequence numbers wrap round. */
    struct tcphdr header = {.th_sport = htons(1000),
                            .th_dport = htons(80 + shape.port),
                            .th_seq = htonl(UINT32_MAX - 999 + shape.offset),
                            .th_off = 5,
                            .th_flags = TH_ACK | shape.flags,
                            .th_win = htons(shape.window)};
    uint8_t *tcp = data + ip_size;
    memcpy(tcp, &header, sizeof(header));
    memcpy(tcp + sizeof(header), stream + shape.offset, shape.size);
    checksum_put(tcp + offsetof(struct tcphdr, check),
                 checksum_of_pseudo_header(&ends, tcp_size) +
                     checksum_of_words(tcp, tcp_size + tcp_size % 2));
    struct segment segment = {.data = data, .size = ip_size + tcp_size};
    assert_true(packet_parse(data, segment.size, &segment.packet));
    return segment;
}

static void joined_segments_are_what_one_segment_would_be(void **state)
{
    (void)state;
    srandom(1);
    for (size_t i = 0; i < sizeof(stream); i++)
        stream[i] = (uint8_t)random();
    for (int round = 0; round < 200; round++) {
        struct shape whole = {.is_v6 = round % 2, .size = 1 + (size_t)random() % 20000};
        struct segment joined = written(whole, buffers[0]);
        for (int piece = 0; piece < 2; piece++) {
            struct shape shape = {whole.is_v6, random() % 2 ? TH_PUSH : 0,
                                  .offset = (uint32_t)whole.size,
                                  .size = 1 + (size_t)random() % 20000};
            struct segment next = written(shape, buffers[1]);
            assert_true(segment_join(&joined, &next));
            whole.size += shape.size;
            whole.flags |= shape.flags;
        }
        struct segment expected = written(whole, buffers[2]);
        assert_int_equal(joined.size, expected.size);
        assert_memory_equal(joined.data, expected.data, expected.size);
        assert_int_equal(joined.packet.next_sequence, expected.packet.next_sequence);
    }
}

static void only_plain_data_that_follows_on_and_fits_is_joined(void **state)
{
    (void)state;
    static const struct shape others[] = {
        {.offset = 99, .size = 1},
        {.offset = 101, .size = 1},
        {.offset = 100, .size = 0},
        {.offset = 100, .size = 1, .port = 1},
        {.offset = 100, .size = 1, .window = 1},
        {.offset = 100, .size = 1, .is_v6 = true},
        {.offset = 100, .size = 1, .flags = TH_SYN},
        {.offset = 100, .size = 1, .flags = TH_FIN},
        {.offset = 100, .size = 1, .flags = TH_URG},
        {.offset = 100, .size = LINK_MTU - 139},
    };
    struct segment first = written((struct shape){.size = 100}, buffers[0]);
    for (size_t i = 0; i < COUNT(others); i++) {
        struct segment next = written(others[i], buffers[1]);
        assert_false(segment_join(&first, &next));
    }
    struct segment last =
        written((struct shape){.offset = 100, .size = LINK_MTU - 140}, buffers[1]);
    assert_true(segment_join(&first, &last));
    assert_int_equal(first.size, LINK_MTU);
}

static void a_window_is_lowered_to_what_one_packet_holds(void **state)
{
    (void)state;
    static const uint16_t windows[][2] = {{UINT16_MAX, SEGMENT_WINDOW}, {1000, 1000}, {0, 0}};
    for (size_t i = 0; i < 2 * COUNT(windows); i++) {
        struct shape shape = {.is_v6 = i % 2, .window = windows[i / 2][0], .size = 33};
        struct segment segment = written(shape, buffers[0]);
        segment_limit_window(&segment);
        shape.window = windows[i / 2][1];
        assert_memory_equal(segment.data, written(shape, buffers[1]).data, segment.size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joined_segments_are_what_one_segment_would_be),
        cmocka_unit_test(only_plain_data_that_follows_on_and_fits_is_joined),
        cmocka_unit_test(a_window_is_lowered_to_what_one_packet_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
