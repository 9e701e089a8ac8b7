/* The wire between the supervisor and init: fixed messages on a SOCK_SEQPACKET pair. */
#pragma once

#include "cgroup/cgroup.h"
#include "policies/policies.h"

#define INIT_PROGRAM "libexec/hutch/hutch-init"
/* Init starts with the channel as its standard input. */
#define INIT_CHANNEL 0

#define MAX_CHILDREN 512
#define MAX_CHILD_FDS 8
#define MAX_LAUNCH_SIZE (4 * MIB)

/* The first message to init. Unused room at the end of the filters is not sent. */
struct init_config {
    uint32_t id_count; /* users and groups have numbers below this */
    bool is_confined;
    bool single_id;
    bool scope_sockets;
    bool stays;
    struct command_limits limits;
    struct lockdown lockdown;
};

enum message_type {
    /* To init. */
    MESSAGE_PLAN = 1, /* during set-up; descriptor: a memfd of the mounts or the confinement */
    MESSAGE_NETWORK,  /* during set-up; descriptor: a socket in the network namespace */
    MESSAGE_SPAWN,    /* descriptors: enum spawn_fd */
    MESSAGE_PROBE,    /* is the terminal of child `id` being waited on? */
    /* From init. */
    MESSAGE_READY,   /* value: init's pid inside; descriptors: /proc and /dev/pts */
    MESSAGE_FAILED,  /* during set-up; a struct error follows in the same packet */
    MESSAGE_STARTED, /* value: the pid inside */
    MESSAGE_EXITED,  /* value: the exit code */
    MESSAGE_PROBED,  /* value: 1 if it is */
};

enum spawn_fd {
    SPAWN_STRINGS,  /* a memfd of NUL-ended strings: user, directory, arguments, environment */
    SPAWN_REPORT,   /* a socket: closed by a successful exec, or given a struct error */
    SPAWN_FIRST_FD, /* becomes descriptor 0; the rest follow */
};

struct message {
    uint32_t type;
    uint32_t id; /* of the child */
    int32_t value;
    /* For SPAWN. */
    uint32_t argument_count;
    int32_t terminal;   /* the child's descriptor that becomes its controlling terminal, or -1 */
    uint32_t is_worker; /* run a file worker, not a program */
    /* For EXITED. */
    uint32_t was_last;             /* no process but init is left */
    uint32_t largest_resident_kib; /* of the child, or of any descendant that was waited for */
};

struct failure_message {
    struct message header;
    struct error error;
};

/* Every process carries the tag of the command that it descends from, as its soft RLIMIT_LOCKS.
 * The kernel ignores that limit, and it survives fork, exec, setsid and the parent's death. */
#define TAG_LIMIT RLIMIT_LOCKS
#define TAG_BASE 1000000000ULL
#define TAG_OF(id) (TAG_BASE + (id))
