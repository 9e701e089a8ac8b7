/* Makes a sandbox: the path from the supervisor to the first instruction of init, and the
 * supervisor's part in init's set-up (sandbox/init/main.c). */
#include "netns/netns.h"
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* ---- The first process, between its birth and exec. It may share the supervisor's memory. ---- */

struct birth {
    const char *program;
    const struct door *own_door, *commands_door;
    const struct mount_plan *plan; /* NULL at the confined level */
    int channel;
};

static int keep_across_exec(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fds[i] >= 0 && fcntl(fds[i], F_SETFD, 0) < 0)
            return -1;
    return 0;
}

/* A command can reach init's program through /proc/self/exe, by naming that as its interpreter. It
 * cannot change the file on a read-only mount, nor one that Landlock keeps from it. */
static int open_program(const struct birth *birth, struct error *error)
{
    if (birth->plan)
        return lockdown_carry_capabilities(error) < 0 ? -1
                                                      : open_read_only_copy(birth->program, error);
    int program = open(birth->program, O_PATH | O_CLOEXEC);
    return program < 0 ? fail_errno(error, "cannot open %s", birth->program) : program;
}

static int exec_init(const struct birth *birth, struct error *error)
{
    if (door_pass(birth->own_door, error) < 0)
        return -1;
    int program = open_program(birth, error);
    if (program < 0 && error->code == ENOENT)
        return fail_hint(error,
                         "hutch needs its helpers beside bin/, as `cmake --install` puts them");
    if (program < 0)
        return -1;
    /* Its own session keeps the signals of the caller's terminal away. */
    if (setsid() < 0 || dup2(birth->channel, INIT_CHANNEL) < 0 ||
        keep_across_exec(birth->commands_door->fds, DOOR_FDS) < 0 ||
        (birth->plan && keep_across_exec(birth->plan->idmapped, birth->plan->idmapped_count) < 0))
        return fail_errno(error, "cannot set up the descriptors of init");
    char name[] = "hutch-init";
    execveat(program, "", (char *[]){name, NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    return fail_errno(error, "cannot run %s", birth->program);
}

static int be_born(void *argument)
{
    const struct birth *birth = argument;
    struct failure_message failure = {.header.type = MESSAGE_FAILED};
    exec_init(birth, &failure.error);
    send_with_fds(birth->channel, &failure, sizeof(failure), NULL, 0);
    return EXIT_HUTCH_ERROR;
}

/* ---- The supervisor ---- */

static int send_config(struct supervisor *supervisor, int channel, struct error *error)
{
    AUTO_FREE struct init_config *config = xcalloc(1, sizeof(*config));
    config->id_count = ID_COUNT;
    config->stays = supervisor->keep;
    config->is_confined = supervisor->spec.level == LEVEL_CONFINED;
    config->single_id = !config->is_confined && supervisor->store->ids.mode == IDS_SINGLE;
    config->scope_sockets = supervisor->sockets_scoped =
        supervisor->spec.network.mode == NET_HOST && landlock_has_scopes();
    config->limits = *resources_command_limits(supervisor->resources);
    struct lockdown_needs needs = {config->single_id, config->limits.lock_affinity,
                                   config->is_confined};
    if (lockdown_prepare(&supervisor->spec.lockdown, &needs, &config->lockdown, error) < 0)
        return -1;

    size_t size = offsetof(struct init_config, lockdown.code);
    for (size_t i = 0; i < LOCKDOWN_MAX_FILTERS; i++)
        size += config->lockdown.filter_lengths[i] * sizeof(struct sock_filter);
    return send_with_fds(channel, config, size, NULL, 0) < 0
               ? fail_errno(error, "cannot reach init")
               : 0;
}

static int spawn_init(struct supervisor *supervisor, const struct mount_plan *plan, int channel,
                      struct error *error)
{
    AUTO_FREE char *program = installed_path(INIT_PROGRAM);
    struct birth birth = {program, resources_init_door(supervisor->resources),
                          &resources_command_limits(supervisor->resources)->door, plan, channel};
    int namespaces = plan ? CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS : 0;
    supervisor->init_pid =
        door_spawn(birth.own_door, namespaces, &supervisor->init_pidfd, be_born, &birth);
    if (supervisor->init_pid > 0)
        return 0;
    return fail_errno(error, plan ? "cannot make a user namespace" : "cannot start init");
}

static int send_plan(const struct buffer *packed, int channel, struct error *error)
{
    AUTO_CLOSE int file = memfd_create("plan", MFD_CLOEXEC);
    struct message message = {.type = MESSAGE_PLAN};
    if (file < 0 || write_all(file, packed->data, packed->size) < 0 ||
        send_with_fds(channel, &message, sizeof(message), &file, 1) < 0)
        return fail_errno(error, "cannot send init its plan");
    return 0;
}

static int send_network(struct supervisor *supervisor, int channel, struct error *error)
{
    AUTO_CLOSE int socket = netns_create(supervisor->init_pidfd, error);
    if (socket < 0)
        return -1;
    struct message message = {.type = MESSAGE_NETWORK};
    if (send_with_fds(channel, &message, sizeof(message), &socket, 1) < 0)
        return fail_errno(error, "cannot send init its network");
    return network_start(supervisor, socket, error);
}

static int guide_full(struct supervisor *supervisor, const struct mount_plan *plan, int channel,
                      struct error *error)
{
    if (id_map_write(&supervisor->store->ids, supervisor->init_pid, error) < 0 ||
        mounts_prepare(plan, supervisor->record.folder, supervisor->init_pid, error) < 0)
        return -1;
    AUTO_BUFFER struct buffer packed = {0};
    mount_plan_pack(plan, &packed);
    if (send_plan(&packed, channel, error) < 0)
        return -1;
    return plan->host_network ? 0 : send_network(supervisor, channel, error);
}

static int guide_confined(struct supervisor *supervisor, int channel, struct error *error)
{
    AUTO_BUFFER struct buffer packed = {0};
    if (confined_plan(supervisor, &packed, error) < 0 || network_start(supervisor, -1, error) < 0)
        return -1;
    resources_expect_plain_layers(supervisor->resources, 0);
    return send_plan(&packed, channel, error);
}

static int guide_init(struct supervisor *supervisor, const struct mount_plan *plan, int channel,
                      struct error *error)
{
    if (send_config(supervisor, channel, error) == 0 &&
        (plan ? guide_full(supervisor, plan, channel, error)
              : guide_confined(supervisor, channel, error)) == 0) {
        /* These cost nothing now, while init is busy. */
        if (record_save(&supervisor->record, error) < 0)
            return -1;
        records_sweep_spent_aside(supervisor->store);
        records_sweep_some(supervisor->store);
        store_sweep(supervisor->store);
        bool listens = watch_is_open(&supervisor->server.listener);
        return supervisor->is_private || listens ? 0 : server_listen(supervisor, error);
    }
    /* If init has given up, its reason is the cause of ours. */
    struct message next = {0};
    bool has_news = poll(&(struct pollfd){channel, POLLIN}, 1, 0) > 0;
    if (has_news &&
        (recv(channel, &next, sizeof(next), MSG_PEEK) < 0 || next.type != MESSAGE_READY))
        channel_expect(channel, MESSAGE_READY, NULL, 0, error);
    return -1;
}

/* `plan` is NULL at the confined level. */
static int start_and_connect(struct supervisor *supervisor, const struct mount_plan *plan,
                             struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make the channel to init");
    AUTO_CLOSE int channel = ends[0];
    AUTO_CLOSE int far_end = ends[1];
    if (spawn_init(supervisor, plan, far_end, error) < 0)
        return -1;
    close_fd(&far_end);
    if (guide_init(supervisor, plan, channel, error) < 0 ||
        channel_open(&supervisor->channel, take_fd(&channel), supervisor_on_init_lost, supervisor,
                     error) < 0)
        return -1;
    if (plan && (plan->flat || plan->spec->nested))
        resources_expect_plain_layers(supervisor->resources,
                                      mounts_copied_bytes(plan, supervisor->record.folder));
    return resources_watch(supervisor->resources, supervisor->init_pidfd, supervisor->channel.proc,
                           error);
}

int start_sandbox(struct supervisor *supervisor, struct error *error)
{
    if (supervisor->spec.level == LEVEL_CONFINED)
        return start_and_connect(supervisor, NULL, error);
    AUTO_STRINGS struct strings layers = {0};
    json_strings(supervisor->record.json, "layers", &layers);
    __attribute__((cleanup(mounts_release))) struct mount_plan plan = {
        .store = supervisor->store,
        .spec = &supervisor->spec.mounts,
        .folder = supervisor->record.path,
        .layers = &layers,
        .hostname = supervisor->hostname,
        .workdir = supervisor->spec.workdir,
        .throwaway = !record_is_durable(&supervisor->record),
    };
    network_plan_mounts(supervisor, &plan);
    return mounts_detach(&plan, error) < 0 ? -1 : start_and_connect(supervisor, &plan, error);
}
