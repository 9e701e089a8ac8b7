/* hutch-init: pid 1 of a sandbox. It holds every capability of the sandbox's user namespace and
 * none outside. This file is its set-up, which ends before any command exists.
 *
 * It is born in new user, pid and mount namespaces, with the caller's ids. The supervisor
 * (sandbox/start.c) works beside it, and sends its plan and its network when they are ready. */
#include "exec/init/init.h"
#include "netns/netns.h"
#include "rootfs/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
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

/* It arrives once the id map is written. */
static const struct mount_plan *receive_plan(struct error *error)
{
    AUTO_CLOSE int file = receive(MESSAGE_PLAN, error);
    AUTO_BUFFER struct buffer packed = {0};
    if (file < 0)
        return NULL;
    if (lseek(file, 0, SEEK_SET) == 0 && buffer_read_all(&packed, file) == 0)
        return mount_plan_unpack(&packed);
    error_set_errno(error, "cannot read the plan of the mounts");
    return NULL;
}

static int join_network(const struct mount_plan *plan, struct error *error)
{
    if (plan->host_network)
        return 0;
    AUTO_CLOSE int socket = receive(MESSAGE_NETWORK, error);
    gid_t last_group = plan->store->ids.mode == IDS_SINGLE ? 0 : ID_COUNT - 1;
    return socket < 0 ? -1 : netns_join(socket, last_group, error);
}

/* The working directory is the new root. Afterwards nothing of the host's is in reach. */
static int leave_host(const struct door *door, struct error *error)
{
    /* The old root ends up on top of the new one, from where it is dropped. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno(error, "cannot switch to the sandbox's root");
    if (dup2(INIT_CHANNEL, STDOUT_FILENO) < 0 || dup2(INIT_CHANNEL, STDERR_FILENO) < 0 ||
        close_other_fds(door->fds, DOOR_FDS) < 0)
        return fail_errno(error, "cannot close the host's descriptors");
    return 0;
}

static int set_up(struct init_config *config, struct error *error)
{
    if (read(INIT_CHANNEL, config, sizeof(*config)) <
        (ssize_t)offsetof(struct init_config, lockdown.code))
        return fail(error, "init got no configuration");
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return fail_errno(error, "cannot make the sandbox's namespaces");
    const struct mount_plan *plan =
        door_seal(&config->limits.door, error) < 0 ? NULL : receive_plan(error);
    if (!plan)
        return -1;
    if (sethostname(plan->hostname, strlen(plan->hostname)) < 0)
        return fail_errno(error, "cannot set the hostname %s", plan->hostname);
    if (mounts_build(plan, join_network, error) < 0 ||
        leave_host(&config->limits.door, error) < 0 ||
        (config->scope_sockets && lockdown_scope_sockets(error) < 0))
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

int main(void)
{
    if (getpid() != 1) {
        notice("hutch-init is a part of hutch, and is not run by hand");
        return EXIT_HUTCH_ERROR;
    }
    static struct init_config config;
    struct failure_message failure = {.header.type = MESSAGE_FAILED};
    if (set_up(&config, &failure.error) == 0) {
        if (config.stays)
            release_code();
        init_serve(&config, &failure.error);
    }
    send_with_fds(INIT_CHANNEL, &failure, sizeof(failure), NULL, 0);
    _exit(EXIT_HUTCH_ERROR);
}
