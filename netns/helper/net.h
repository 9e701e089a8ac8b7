/* hutch-net's own parts. The NAT has a thread to itself, since libslirp wants a poll loop of its
 * own; the rest shares the event loop. */
#pragma once

#include "netns/helper.h"
#include "netns/packet.h"

/* Connections through the proxy, and sockets of any kind. */
#define MAX_RELAYS 512
#define MAX_SOCKETS 2048

/* ---- main.c: set before the lockdown, and only the counters change after it ---- */

extern struct helper_plan *plan;
extern struct network_spec allowed;

/* ---- judge.c: for both threads ---- */

int judge_start(struct error *error);
/* NULL if that may be reached, else why not. */
const char *judge_address(const struct in6_addr *address, uint16_t port, bool by_allowed_name);
/* `rule_host` is the host of the rule that would allow it; NULL if there is none. `port` may be 0.
 * Returns what was reported. */
struct report report_refusal(const char *protocol, const char *host, uint16_t port,
                             const char *rule_host, const char *reason);
/* The same for an address that judge_address refused, and that `name` (or NULL) led to. */
struct report report_address(const char *protocol, const char *name, const struct in6_addr *address,
                             uint16_t port, const char *reason);
/* Says that there are over `most` of `what`, once a second at most. */
void report_limit(int most, const char *what);
void report_failure(const struct error *error);

/* ---- filter.c: in the NAT's thread ---- */

enum verdict {
    VERDICT_DROP,
    VERDICT_REFUSE, /* the sandbox is to be told */
    VERDICT_PASS,
};

/* Parses it into `packet`, and reports what it refuses. */
enum verdict filter_packet(const uint8_t *data, size_t size, struct packet *packet);

/* ---- nat.c ---- */

int nat_start(int link, struct error *error);
_Noreturn void nat_serve(void);

/* ---- closing.c: in the NAT's thread ---- */

void closing_note_outbound(const struct packet *packet);
void closing_note_inbound(const struct packet *packet);
/* Whether there is a connection that both sides have closed. */
bool closing_has_finished(void);
/* Takes one, as the sandbox's last segment on it. */
struct packet closing_take(void);
/* Whether the sandbox has sent data on a connection that it has not closed yet. */
bool closing_awaits_data(void);

/* ---- stalls.c ---- */

/* Whether that segment's window is too small for the sandbox to go on sending. */
bool stalls_sender(const struct packet *inbound);
/* Each is told of every TCP segment that passes. */
void stalls_note_inbound(const struct packet *packet);
void stalls_note_outbound(const struct packet *packet);
/* Calls `visit` with what the sandbox would send next, on each connection where it cannot. */
void stalls_visit(void (*visit)(struct packet next));

/* ---- resolver.c ---- */

#define MAX_ADDRESSES 16

struct endpoints {
    union endpoint items[MAX_ADDRESSES];
    size_t count;
};

struct addresses {
    struct in6_addr items[MAX_ADDRESSES];
    size_t count;
};

struct lookup;

/* Reads the host's resolv.conf and hosts. */
int resolver_start(struct error *error);
const struct endpoints *resolver_servers(void);
/* `host` may be an address. `done` is called later, never from within; with no addresses, `failure`
 * says why. */
struct lookup *lookup_start(const char *host,
                            void (*done)(void *owner, const struct addresses *found,
                                         const char *failure),
                            void *owner);
/* Only before `done`. */
void lookup_abandon(struct lookup *lookup);

/* ---- relay.c: a connection from the sandbox, and one to a server ---- */

struct relay;
typedef void relay_filter(struct relay *relay, const char *data, size_t size);

struct side {
    struct watch watch;
    struct buffer unsent;
    relay_filter *received; /* NULL: it is not read for now */
    bool has_ended;         /* it sends no more */
    bool is_shut;           /* it is sent no more */
};

/* Starts zeroed, at the start of an allocation that the relay frees. */
struct relay {
    struct side client, server;
    struct timer timer;
    struct endpoints candidates;
    size_t tried;
    void (*connected)(struct relay *relay, int code); /* set while it connects */
    void (*closing)(struct relay *relay);             /* may be NULL */
    bool ends_with_server;                            /* else it waits for the client's end too */
    bool is_broken;
};

struct listener {
    struct watch watch;
    struct timer retry;
    struct relay *(*new_relay)(int socket);
};

/* `new_relay` makes a relay for each client, and calls relay_start on it. */
void listener_start(struct listener *listener, int socket, struct relay *(*new_relay)(int socket));
/* False if there are too many; the relay then has no server, and ends after what is sent to it. */
bool relay_start(struct relay *relay, int socket);
/* Tries the candidates in turn. `connected` gets 0, or the last errno. */
void relay_connect(struct relay *relay, void (*connected)(struct relay *relay, int code));
/* The same, with a socket whose connect(2) is under way. Takes the socket. */
void relay_adopt(struct relay *relay, int socket, void (*connected)(struct relay *relay, int code));
void relay_to_server(struct relay *relay, const char *data, size_t size);
void relay_to_client(struct relay *relay, const char *data, size_t size);
/* Gives up on the server. The client still gets what was sent to it. */
void relay_drop_server(struct relay *relay);
/* Whoever changes a relay from outside its callbacks calls this last. It may free the relay. */
void relay_settle(struct relay *relay);

/* ---- proxy.c and dns.c ---- */

void proxy_start(int socket);
void dns_start(int datagram_socket, int stream_socket);
