/* hutch-init: the parent of a sandbox's commands. This file is its set-up, which ends before any
 * command exists; confined.c has that of the confined level.
 *
 * At the full level it is pid 1, with every capability of the sandbox's user namespace and none
 * outside. It is born in new user, pid and mount namespaces, with the caller's ids. The supervisor
 * (sandbox/start.c) works beside it, and sends its plan and its network when they are ready. */
#include "exec/init/init.h"
#include "netns/netns.h"
#include "rootfs/mounts.h"
#include "sandbox/init/confined.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns the one descriptor of the supervisor's next message. */
static int receive(enum message_type type, struct error *error)
{
    struct message message = {0};
    int fds[MAX_PASSED_FDS];
    size_t count;
    receive_with_fds(INIT_CHANNEL, &message, sizeof(message), fds, &count);
    return message.type == type && count == 1 ? fds[0] : fail(error, "the supervisor went away");
}

/* It arrives once the id map, if there is one, is written. */
static int receive_plan(struct buffer *packed, struct error *error)
{
    AUTO_CLOSE int file = receive(MESSAGE_PLAN, error);
    if (file >= 0 && (lseek(file, 0, SEEK_SET) < 0 || buffer_read_all(packed, file) < 0))
        return fail_errno(error, "cannot read the sandbox's plan");
    return file < 0 ? -1 : 0;
}

static int join_network(const struct mount_plan *plan, struct error *error)
{
    if (plan->host_network)
        return 0;
    AUTO_CLOSE int socket = receive(MESSAGE_NETWORK, error);
    gid_t last_group = plan->store->ids.mode == IDS_SINGLE ? 0 : ID_COUNT - 1;
    return socket < 0 ? -1 : netns_join(socket, last_group, error);
}

static int close_host_fds(const struct door *door, struct error *error)
{
    if (dup2(INIT_CHANNEL, STDOUT_FILENO) < 0 || dup2(INIT_CHANNEL, STDERR_FILENO) < 0 ||
        close_other_fds(door->fds, DOOR_FDS) < 0)
        return fail_errno(error, "cannot close the host's descriptors");
    return 0;
}

/* The working directory is the new root. Afterwards nothing of the host's is in reach. */
static int leave_host(const struct door *door, struct error *error)
{
    /* The old root ends up on top of the new one, from where it is dropped. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno(error, "cannot switch to the sandbox's root");
    return close_host_fds(door, error);
}

static int set_up_full(struct init_config *config, struct error *error)
{
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return fail_errno(error, "cannot make the sandbox's namespaces");
    AUTO_BUFFER struct buffer packed = {0};
    if (door_seal(&config->limits.door, error) < 0 || receive_plan(&packed, error) < 0)
        return -1;
    const struct mount_plan *plan = mount_plan_unpack(&packed);
    if (sethostname(plan->hostname, strlen(plan->hostname)) < 0)
        return fail_errno(error, "cannot set the hostname %s", plan->hostname);
    if (mounts_build(plan, join_network, error) < 0 ||
        leave_host(&config->limits.door, error) < 0 ||
        (config->scope_sockets && landlock_scope_sockets(error) < 0))
        return -1;
    /* No command may trace init or reach its descriptors through /proc. This comes last, since the
     * supervisor needs that way to write the id map, and a change of ids resets it. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NAME, "hutch-init") < 0)
        return fail_errno(error, "cannot shield init");
    return 0;
}

/* Most of the code that was paged in is never run again. */
static void release_code(void)
{
    extern char __executable_start[], etext[];
    madvise(__executable_start, (size_t)(etext - __executable_start), MADV_DONTNEED);
}

static int set_up_confined(const struct init_config *config, struct confinement *confinement,
                           struct error *error)
{
    AUTO_BUFFER struct buffer packed = {0};
    if (receive_plan(&packed, error) < 0 || close_host_fds(&config->limits.door, error) < 0)
        return -1;
    confinement_unpack(&packed, confinement);
    return become_confined_init(config, confinement, error);
}

int main(void)
{
    static struct init_config config;
    static struct confinement confinement;
    ssize_t size = recv(INIT_CHANNEL, &config, sizeof(config), 0);
    if (size < (ssize_t)offsetof(struct init_config, lockdown.code) ||
        (getpid() != 1 && !config.is_confined)) {
        if (size != 0)
            notice("hutch-init is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    struct failure_message failure = {.header.type = MESSAGE_FAILED};
    if ((config.is_confined ? set_up_confined(&config, &confinement, &failure.error)
                            : set_up_full(&config, &failure.error)) == 0) {
        if (config.stays)
            release_code();
        init_serve(&config, config.is_confined ? &confinement : NULL, &failure.error);
    }
    send_with_fds(INIT_CHANNEL, &failure, sizeof(failure), NULL, 0);
    _exit(EXIT_HUTCH_ERROR);
}
