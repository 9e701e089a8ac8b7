/* Hands the packets that pass the filter to libslirp, which turns them into the host's sockets.
 * Runs in a thread of hutch-net.
 *
 * The link carries bare IP, so a sandbox has no say in ARP or neighbour discovery. The Ethernet
 * header that libslirp expects is added and removed here. */
#include "netns/helper/net.h"
#include "netns/segments.h"

#include <errno.h>
#include <libslirp.h>
#include <netinet/if_ether.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

/* libslirp's own sockets get a turn after this many packets. */
#define PACKETS_PER_TURN 64
#define DRAIN_TURN_MILLISECONDS 1

enum {
    POLLED_LINK,
    POLLED_SUPERVISOR
};

static const uint8_t sandbox_mac[ETH_ALEN] = {2, 0, 0, 0, 0, 1};

static Slirp *slirp;
static int link_fd;
static struct pollfd polled[MAX_SOCKETS];
static size_t polled_count;
static bool has_unwritten_data, is_probing;

/* libslirp does not say when it got no socket, but errno does: until it has told the sandbox, for
 * TCP, and until it returns, for UDP. */
static void notice_cap(void)
{
    if (errno == EMFILE)
        report_limit(MAX_SOCKETS, "connections");
    errno = 0;
}

/* ---- Towards the sandbox ---- */

static void write_to_link(const uint8_t *data, size_t size)
{
    if (write(link_fd, data, size) > 0)
        plan->counters.bytes_in += size;
}

/* libslirp's frame is not ours to change, so the headers are a copy. */
static void write_segment_to_link(const struct packet *packet, const uint8_t *data, size_t size)
{
    uint8_t headers[SEGMENT_HEADERS_SIZE];
    size_t copied = MIN(size, sizeof(headers));
    memcpy(headers, data, copied);
    segment_limit_window(&(struct segment){*packet, headers, copied});
    struct iovec parts[] = {{headers, copied}, {(void *)(data + copied), size - copied}};
    if (writev(link_fd, parts, COUNT(parts)) > 0)
        plan->counters.bytes_in += size;
}

static ssize_t on_slirp_frame(const void *frame, size_t size, void *opaque)
{
    (void)opaque;
    notice_cap();
    const uint8_t *data = (const uint8_t *)frame + ETH_HLEN;
    struct packet packet;
    if (size <= ETH_HLEN || memcmp(frame, sandbox_mac, ETH_ALEN) != 0)
        return (ssize_t)size;
    if (packet_parse(data, size - ETH_HLEN, &packet) && packet.protocol == IPPROTO_TCP) {
        /* The sandbox did not ask, and would take a repeated answer for a sign of loss. */
        if (is_probing && stalls_sender(&packet) && packet.flags == TH_ACK && !packet.has_data)
            return (ssize_t)size;
        closing_note_inbound(&packet);
        stalls_note_inbound(&packet);
        write_segment_to_link(&packet, data, size - ETH_HLEN);
    } else {
        write_to_link(data, size - ETH_HLEN);
    }
    return (ssize_t)size;
}

/* ---- From the sandbox ---- */

/* `frame` has room for the header, and then `size` bytes of that type. */
static void give_to_slirp(uint8_t *frame, uint16_t type, size_t size)
{
    struct ether_header header = {.ether_type = htons(type)};
    memcpy(header.ether_shost, sandbox_mac, ETH_ALEN);
    memcpy(frame, &header, ETH_HLEN);
    slirp_input(slirp, frame, (int)(ETH_HLEN + size));
}

static uint16_t ether_type_of(const struct packet *packet)
{
    return is_ipv4(&packet->source) ? ETHERTYPE_IP : ETHERTYPE_IPV6;
}

/* Parses it, and returns whether libslirp may have it. */
static bool passes_filter(struct segment *segment)
{
    enum verdict verdict = filter_packet(segment->data, segment->size, &segment->packet);
    if (verdict == VERDICT_REFUSE) {
        uint8_t refusal[SMALL_PACKET_SIZE];
        write_to_link(
            refusal, packet_write_refusal(&segment->packet, segment->data, segment->size, refusal));
    }
    return verdict == VERDICT_PASS;
}

/* Hands it to libslirp, if it is not empty, and leaves it empty. */
static void pass_on(struct segment *segment)
{
    if (segment->size == 0)
        return;
    if (segment->packet.protocol == IPPROTO_TCP) {
        closing_note_outbound(&segment->packet);
        stalls_note_outbound(&segment->packet);
    }
    give_to_slirp(segment->data - ETH_HLEN, ether_type_of(&segment->packet), segment->size);
    notice_cap();
    segment->size = 0;
}

/* Returns whether there was anything. */
static bool read_link(void)
{
    static uint8_t frames[2][ETH_HLEN + LINK_MTU];
    struct segment held = {.data = frames[0] + ETH_HLEN}, next = {.data = frames[1] + ETH_HLEN};
    int count = 0;
    while (count < PACKETS_PER_TURN) {
        ssize_t size = read(link_fd, next.data, LINK_MTU);
        if (size < 0 && errno != EAGAIN)
            _exit(EXIT_HUTCH_ERROR);
        if (size <= 0 && held.size == 0)
            break;
        if (size <= 0) {
            /* Its acknowledgement makes the sandbox's kernel send more, so look again. */
            pass_on(&held);
            continue;
        }
        count++;
        next.size = (size_t)size;
        if (!passes_filter(&next) || (held.size > 0 && segment_join(&held, &next)))
            continue;
        pass_on(&held);
        if (segment_is_plain(&next)) {
            uint8_t *unused = held.data;
            held = next;
            next.data = unused;
        } else {
            pass_on(&next);
        }
    }
    pass_on(&held);
    return count > 0;
}

/* ---- libslirp's loop ---- */

static const struct {
    int slirp, poll;
} event_bits[] = {{SLIRP_POLL_IN, POLLIN},
                  {SLIRP_POLL_OUT, POLLOUT},
                  {SLIRP_POLL_PRI, POLLPRI},
                  {SLIRP_POLL_ERR, POLLERR},
                  {SLIRP_POLL_HUP, POLLHUP}};

/* There is room, since the process can have no more descriptors than that. */
static int add_poll(int fd, int events, void *opaque)
{
    (void)opaque;
    int wanted = 0;
    for (size_t i = 0; i < COUNT(event_bits); i++)
        if (events & event_bits[i].slirp)
            wanted |= event_bits[i].poll;
    polled[polled_count] = (struct pollfd){fd, (short)wanted};
    has_unwritten_data |= (events & SLIRP_POLL_OUT) != 0;
    return (int)polled_count++;
}

static int get_events(int index, void *opaque)
{
    (void)opaque;
    int events = 0;
    for (size_t i = 0; i < COUNT(event_bits); i++)
        if (polled[index].revents & event_bits[i].poll)
            events |= event_bits[i].slirp;
    return events;
}

/* Whether libslirp still holds data for a server that has closed its own side. */
static bool owes_a_closed_server(void)
{
    for (size_t i = 0; has_unwritten_data && i < polled_count; i++) {
        struct tcp_info info;
        if ((polled[i].events & (POLLIN | POLLOUT)) == POLLOUT &&
            getsockopt(polled[i].fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) ==
                0 &&
            info.tcpi_state == TCP_CLOSE_WAIT)
            return true;
    }
    return false;
}

static void end_closed_connections(void)
{
    /* A reset would lose that data, and there is no telling whose it is. */
    if (!closing_has_finished() || owes_a_closed_server())
        return;
    uint8_t frame[ETH_HLEN + SMALL_PACKET_SIZE];
    while (closing_has_finished()) {
        struct packet last = closing_take();
        give_to_slirp(frame, ether_type_of(&last), packet_write_reset(&last, frame + ETH_HLEN));
    }
}

/* Returns how long libslirp may be left alone, in milliseconds. */
static uint32_t fill_polled(int supervisor)
{
    uint32_t milliseconds = UINT32_MAX;
    polled[POLLED_LINK] = (struct pollfd){link_fd, POLLIN};
    polled[POLLED_SUPERVISOR] = (struct pollfd){supervisor, POLLIN};
    polled_count = POLLED_SUPERVISOR + 1;
    has_unwritten_data = false;
    slirp_pollfds_fill(slirp, &milliseconds, add_poll, NULL);
    return milliseconds;
}

static void probe_window(struct packet next)
{
    uint8_t frame[ETH_HLEN + SMALL_PACKET_SIZE];
    is_probing = true;
    give_to_slirp(frame, ether_type_of(&next), packet_write_probe(&next, frame + ETH_HLEN));
    is_probing = false;
}

static bool a_server_took_data(void)
{
    for (size_t i = 0; has_unwritten_data && i < polled_count; i++)
        if (polled[i].revents & POLLOUT)
            return true;
    return false;
}

static void take_turn(uint32_t milliseconds)
{
    struct timespec wait = {milliseconds / 1000, (long)(milliseconds % 1000) * 1000000};
    int ready = ppoll(polled, polled_count, &wait, NULL);
    slirp_pollfds_poll(slirp, ready <= 0, get_events, NULL);
    if (a_server_took_data())
        stalls_visit(probe_window);
    if (polled[POLLED_LINK].revents)
        read_link();
}

/* A command may write and exit, and count on the kernel to deliver the rest. */
static void drain(void)
{
    for (double end = monotonic_seconds() + DRAIN_SECONDS; monotonic_seconds() < end;) {
        if (read_link())
            continue;
        fill_polled(-1);
        if (!has_unwritten_data && !closing_awaits_data())
            return;
        take_turn(DRAIN_TURN_MILLISECONDS);
    }
}

void nat_serve(void)
{
    while (!polled[POLLED_SUPERVISOR].revents) {
        uint32_t milliseconds = fill_polled(plan->fds[HELPER_REPORTS]);
        end_closed_connections();
        take_turn(milliseconds);
    }
    drain();
    _exit(0);
}

/* ---- Its start ---- */

static int64_t clock_nanoseconds(void *opaque)
{
    (void)opaque;
    return (int64_t)(monotonic_seconds() * 1e9);
}

/* libslirp's one timer sends router advertisements, which a link with fixed addresses does without.
 * Nor is there anything to do on its other calls. */
static void *new_timer(SlirpTimerCb callback, void *callback_opaque, void *opaque)
{
    (void)callback, (void)callback_opaque, (void)opaque;
    return NULL;
}

static void ignore_timer(void *timer, int64_t due, void *opaque)
{
    (void)timer, (void)due, (void)opaque;
}

static void ignore_error(const char *text, void *opaque)
{
    (void)text, (void)opaque;
}

static void ignore_socket(int fd, void *opaque)
{
    (void)fd, (void)opaque;
}

static void ignore_wake_up(void *opaque)
{
    (void)opaque;
}

/* Otherwise libslirp would ask for the sandbox's Ethernet address, and nobody would answer. */
static void introduce_sandbox(void)
{
    uint8_t frame[ETH_HLEN + SMALL_PACKET_SIZE] = {0};
    struct ether_arp announcement = {
        .ea_hdr = {htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN, 4, htons(ARPOP_REPLY)}};
    memcpy(announcement.arp_sha, sandbox_mac, ETH_ALEN);
    memcpy(announcement.arp_spa, &link_ipv4.sandbox.s6_addr32[3], sizeof(announcement.arp_spa));
    memcpy(frame + ETH_HLEN, &announcement, sizeof(announcement));
    give_to_slirp(frame, ETHERTYPE_ARP, sizeof(announcement));
    give_to_slirp(frame, ETHERTYPE_IPV6, packet_write_solicitation(frame + ETH_HLEN));
}

int nat_start(int link, struct error *error)
{
    static const SlirpCb callbacks = {.send_packet = on_slirp_frame,
                                      .guest_error = ignore_error,
                                      .clock_get_ns = clock_nanoseconds,
                                      .timer_new = new_timer,
                                      .timer_mod = ignore_timer,
                                      .register_poll_fd = ignore_socket,
                                      .unregister_poll_fd = ignore_socket,
                                      .notify = ignore_wake_up};
    SlirpConfig config = {
        .version = 3,
        .in_enabled = true,
        .vnetwork = {link_ipv4.subnet.address.s6_addr32[3]},
        .vnetmask = {htonl(UINT32_MAX << (128 - link_ipv4.subnet.prefix))},
        .vhost = {link_ipv4.gateway.s6_addr32[3]},
        .in6_enabled = true,
        .vprefix_addr6 = link_ipv6.subnet.address,
        .vprefix_len = link_ipv6.subnet.prefix,
        .vhost6 = link_ipv6.gateway,
        .if_mtu = LINK_MTU,
        .if_mru = LINK_MTU,
        .disable_host_loopback = !gateway_name(&allowed),
        .disable_dns = true,
    };
    slirp = slirp_new(&config, &callbacks, NULL);
    if (!slirp)
        return fail(error, "cannot start libslirp");
    /* Before the link is known, so that libslirp's answers go nowhere. */
    link_fd = -1;
    introduce_sandbox();
    link_fd = link;
    return 0;
}
