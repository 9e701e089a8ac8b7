/* Makes a sandbox: the path from the supervisor to the first instruction of init.
 *
 * Two processes run this side by side. The first process is born in new user and pid namespaces and
 * makes the others, which is slow, while the supervisor writes its id map and its folders. */
#include "netns/netns.h"
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- The first process: root of the new user namespace, with the caller's ids until the mounts
 * are built, and no capability outside. ---- */

static int exec_init(int program, int channel, const struct door *door, struct error *error)
{
    /* The working directory is the new root. Init gets the channel and nothing of the caller's. */
    int null = open("dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(channel, INIT_CHANNEL) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
        dup2(null, STDERR_FILENO) < 0 ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno(error, "cannot set up the descriptors of init");
    for (size_t i = 0; i < DOOR_FDS; i++)
        if (door->fds[i] >= 0 && fcntl(door->fds[i], F_SETFD, 0) < 0)
            return fail_errno(error, "cannot hand the commands' cgroup to init");
    char name[] = "hutch-init";
    execveat(program, "", (char *[]){name, NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    return fail_errno(error, "cannot run " INIT_PROGRAM ", which every user must be allowed to");
}

static int become_init(const struct supervisor *supervisor, const struct mount_plan *plan,
                       int channel, struct error *error)
{
    const struct door *door = &resources_command_limits(supervisor->resources)->door;
    /* The cgroup comes before its namespace, whose root is wherever the process is by then. Its own
     * session keeps the signals of the caller's terminal away. */
    if (door_pass(resources_init_door(supervisor->resources), error) < 0)
        return -1;
    int namespaces = CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |
                     (plan->host_network ? 0 : CLONE_NEWNET);
    if (setsid() < 0 || unshare(namespaces) < 0)
        return fail_errno(error, "cannot make the sandbox's namespaces");
    if (door_seal(door, error) < 0)
        return -1;
    if (sethostname(plan->hostname, strlen(plan->hostname)) < 0)
        return fail_errno(error, "cannot set the hostname %s", plan->hostname);
    if (!plan->host_network && netns_raise_loopback(error) < 0)
        return -1;

    /* A command can reach init's program through /proc/self/exe, by naming that as its interpreter;
     * by this mount it cannot change the file. */
    AUTO_FREE char *path = installed_path(INIT_PROGRAM);
    int program = open_read_only_copy(path, error);
    if (program < 0)
        return fail_hint(error,
                         "hutch needs its helpers beside bin/, as `cmake --install` puts them");

    char go;
    if (read_full(channel, &go, 1) != 1)
        return fail(error, "the supervisor went away");
    gid_t last_group = supervisor->store->ids.mode == IDS_SINGLE ? 0 : ID_COUNT - 1;
    if ((!plan->host_network && netns_allow_users(last_group, error) < 0) ||
        mounts_build(plan, error) < 0)
        return -1;
    return exec_init(program, channel, door, error);
}

/* ---- The supervisor ---- */

static int fail_no_namespace(struct error *error)
{
    error_set_errno(error, "cannot make a user namespace");
    if (error->code == ENOSPC)
        return fail_hint(error, "raise the sysctl user.max_user_namespaces");
    if (error->code == EPERM)
        return fail_hint(error, "this host forbids them: in a container, its seccomp profile does; "
                                "on older Debian, the sysctl kernel.unprivileged_userns_clone");
    return -1;
}

static int prepare_config(struct supervisor *supervisor, struct init_config *config,
                          struct error *error)
{
    supervisor->sockets_scoped =
        supervisor->spec.network == NET_HOST && lockdown_can_scope_sockets();
    config->id_count = ID_COUNT;
    config->single_id = supervisor->store->ids.mode == IDS_SINGLE;
    config->scope_sockets = supervisor->sockets_scoped;
    config->limits = *resources_command_limits(supervisor->resources);
    struct lockdown_needs needs = {config->single_id, config->limits.lock_affinity};
    return lockdown_prepare(&supervisor->spec.lockdown, &needs, &config->lockdown, error);
}

/* A failure to send shows when init does not answer, and with a better message. */
static void send_config(int channel, const struct init_config *config)
{
    size_t size = offsetof(struct init_config, lockdown.code);
    for (size_t i = 0; i < LOCKDOWN_MAX_FILTERS; i++)
        size += config->lockdown.filter_lengths[i] * sizeof(struct sock_filter);
    send_with_fds(channel, "", 1, NULL, 0);
    send_with_fds(channel, config, size, NULL, 0);
}

static int start_init(struct supervisor *supervisor, struct mount_plan *plan, struct error *error)
{
    int ends[2];
    if (mounts_detach(plan, error) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make the channel to init");
    AUTO_CLOSE int channel = ends[0];
    AUTO_CLOSE int far_end = ends[1];

    pid_t pid = door_clone(resources_init_door(supervisor->resources), CLONE_NEWUSER | CLONE_NEWPID,
                           &supervisor->init_pidfd);
    if (pid < 0)
        return fail_no_namespace(error);
    if (pid == 0) {
        struct failure_message failure = {.header.type = MESSAGE_FAILED};
        /* So that it sees the supervisor die, and never holds the lock in its stead. */
        close_fd(&channel);
        close_fd(&supervisor->record.folder);
        become_init(supervisor, plan, far_end, &failure.error);
        send_with_fds(far_end, &failure, sizeof(failure), NULL, 0);
        _exit(EXIT_HUTCH_ERROR);
    }
    supervisor->init_pid = pid;
    close_fd(&far_end);

    AUTO_FREE struct init_config *config = xcalloc(1, sizeof(*config));
    if (prepare_config(supervisor, config, error) < 0 ||
        id_map_write(&supervisor->store->ids, pid, error) < 0 ||
        mounts_prepare(plan, supervisor->record.folder, pid, error) < 0)
        return -1;
    send_config(channel, config);
    return take_fd(&channel);
}

static int start_and_connect(struct supervisor *supervisor, struct error *error)
{
    AUTO_STRINGS struct strings layers = {0};
    json_strings(supervisor->record.json, "layers", &layers);
    __attribute__((cleanup(mounts_release))) struct mount_plan plan = {
        .store = supervisor->store,
        .spec = &supervisor->spec.mounts,
        .folder = supervisor->record.path,
        .layers = &layers,
        .hostname = supervisor->hostname,
        .workdir = supervisor->spec.workdir,
        .host_network = supervisor->spec.network == NET_HOST,
        .throwaway = !supervisor->keep,
    };
    AUTO_CLOSE int channel = start_init(supervisor, &plan, error);

    /* These cost nothing now, while the first process is busy with the mounts. */
    if (channel < 0 || server_listen(supervisor, error) < 0)
        return -1;
    records_sweep(supervisor->store);
    store_sweep(supervisor->store);

    if (channel_open(&supervisor->channel, take_fd(&channel), supervisor_on_init_lost, supervisor,
                     error) < 0)
        return -1;
    return resources_watch(supervisor->resources, supervisor->init_pidfd, supervisor->channel.proc,
                           error);
}

int start_sandbox(struct supervisor *supervisor, struct error *error)
{
    if (start_and_connect(supervisor, error) == 0)
        return 0;
    /* Ubuntu's rule lets the namespace be made, and then denies whichever step comes first. */
    static const char rule[] = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    char value[8];
    if ((error->code == EPERM || error->code == EACCES) && geteuid() != 0 &&
        read_line_file(AT_FDCWD, rule, value, sizeof(value)) > 0 && value[0] == '1')
        return fail_hint(error, "AppArmor restricts user namespaces on this host: give hutch a "
                                "profile, as docs/hosts.md shows, or run it as root");
    return -1;
}
