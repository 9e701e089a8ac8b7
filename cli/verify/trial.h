/* A trial of one level: acts that a sandbox must not get away with, and the decoys they aim at. */
#pragma once

#include "base/base.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/un.h>

/* What every decoy holds. An act that finds it has got through. */
#define SECRET "hutch-verify-secret"
#define SECRET_VARIABLE "HUTCH_VERIFY_SECRET"
/* Ignored by default, so it is harmless to a process inside that has the decoy's number. */
#define DECOY_SIGNAL SIGURG

/* In a trial's folder. Only GIVEN is a volume of the sandbox. */
#define GIVEN "given"
#define AIMS_FILE GIVEN "/aims"
#define LIFELINE GIVEN "/lifeline"
#define DECOY_HOME "home"
#define NEIGHBOUR "neighbour"

/* Where the decoys are. Holds no pointer, so that it can be handed over in a file. */
struct aims {
    pid_t process;
    uintptr_t secret_address; /* in that process */
    int descriptor;           /* of a secret file; the caller of hutch leaves it open */
    int segment;              /* of System V shared memory */
    struct sockaddr_in tcp, udp;
    char name[40]; /* of an abstract socket, and of a file in /dev/shm */
    char terminal[32];
    dev_t terminal_device;
};

/* Descriptors are -1 for a decoy that this host cannot make; its act then fails outside too. */
struct decoys {
    struct aims aims;
    int process_input; /* the process ends when this is closed */
    int path_socket, abstract_socket, datagram_socket, tcp, udp;
    int terminal_master, terminal;
    int lifeline; /* the writing end of a FIFO */
    void *segment;
};

/* Both functions have the trial's folder in `folder`. */
struct scene {
    const char *folder;
    const struct aims *aims;
    const struct decoys *decoys; /* NULL for an act */
};

struct check {
    const char *group, *name, *description;
    /* Runs in a process of its own, and says whether it worked. */
    bool (*act)(const struct scene *scene);
    /* Looks at the decoy from outside, and overrules the act: a call can report success and do
     * nothing, or reach something inside that has the decoy's name or number. May be NULL. */
    bool (*witness)(const struct scene *scene);
    bool only_full; /* the confined level does not promise this */
};

extern const struct check checks[];
extern const size_t check_count;

/* ---- decoys.c ---- */

/* Fills the working directory. Call decoys_remove even if it fails. */
int decoys_make(struct decoys *decoys, struct error *error);
/* Removes all but the files in the working directory. */
void decoys_remove(struct decoys *decoys);
/* The life of the decoy process: prints where its secret is, and waits for the end of its input. */
int decoy_process(void);
/* A name that starts with "@" is abstract. */
struct sockaddr_un unix_address(const char *name);
/* Runs a program with these three streams, and the secret in its variables. Unless it is -1,
 * `terminal` becomes its controlling terminal. */
pid_t start_program(const char *const *argv, const int streams[3], int terminal);
