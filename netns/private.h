/* Private networks. Each is a network namespace of its own, the hub, which holds a bridge and one
 * end of a veth pair for each member. No process lives there: the members' supervisors keep it
 * alive by descriptor. It has no address and no way out; each member reaches out by itself. */
#pragma once

#include "base/base.h"

#include <netinet/in.h>

#define PRIVATE_HELPER "libexec/hutch/hutch-private"
#define PRIVATE_LINK "private0"

/* Every network is 10.213.0.0/24, and a member's seat is the last byte of its address. */
#define PRIVATE_SUBNET 0x0AD50000U
#define PRIVATE_PREFIX 24
#define FIRST_SEAT 2
#define SEATS 255
#define MAX_MEMBER_NAME 64

static inline struct in_addr seat_address(unsigned seat)
{
    return (struct in_addr){htonl(PRIVATE_SUBNET | seat)};
}

/* ---- private_roster.c: the file in which a network's members find each other ---- */

/* As it lies in the file, where it outlasts its member. */
struct seat {
    char name[MAX_MEMBER_NAME + 1], hostname[MAX_MEMBER_NAME + 1];
    uint64_t turn;      /* rises with each join; 0 if the seat was never taken */
    int32_t hub, hosts; /* descriptors of the member's supervisor */
};

struct roster {
    struct seat seats[SEATS];
    /* The supervisor of each seat: 0 if it is free, and -1 if it is in a pid namespace that we
     * cannot see. */
    pid_t holders[SEATS];
};

/* Opens or makes the roster `name` in `folder`, and takes the lock for changing it. Fails with
 * ETIMEDOUT if that takes longer than `seconds`. */
int roster_open(int folder, const char *name, double seconds);
int roster_lock(int file, double seconds);
void roster_unlock(int file);
/* `own` is this process's seat, or 0. */
int roster_read(int file, unsigned own, struct roster *roster);
/* Both need the lock. */
int roster_take_seat(int file, unsigned number, const struct seat *seat);
void roster_free_seat(int file, unsigned number);
/* Opens what another member holds as descriptor `fd`. Fails with ESRCH if that member is gone. */
int roster_borrow(int file, const struct roster *roster, unsigned number, int fd, int flags);
/* The taken seat with that name or host name, in any letter case; or 0. */
unsigned roster_find(const struct roster *roster, const char *name);
/* Close the file next. */
void roster_remove_if_empty(int folder, const char *name, int file);
/* Removes the rosters whose members have all died. Only for a process that is not a member. */
void rosters_sweep(int folder);

/* ---- private_hosts.c ---- */

/* Makes a member's /etc/hosts, whose content is hostile, name exactly the taken seats. */
int hosts_update(int file, const struct roster *roster);

/* ---- private_member.c: run by the supervisor ---- */

struct member {
    /* Given by the caller. private_leave closes the descriptors. */
    const char *network, *name, *hostname;
    int folder;    /* of the rosters */
    int namespace; /* the sandbox's network namespace */
    int hosts;     /* its /etc/hosts */
    /* Set by private_join; -1, -1 and 0 before. */
    int roster, hub;
    unsigned seat;
};

int private_join(struct member *member, struct error *error);
/* Takes a member that failed to join, too. */
void private_leave(struct member *member);

/* ---- private_dial.c: lets the allow-list's proxy connect to members ---- */

/* In hutch-net. If `host` is the name or address of a member, returns a socket of the sandbox's own
 * that is connecting to it without blocking. Else -1; with errno ENOENT if it is no member. */
int private_dial(int channel, const char *host, uint16_t port);
/* In the supervisor: answers one such call. Returns -1 once the channel is closed. */
int private_answer_dial(int channel, const struct member *member);
