/* A sandbox's membership of a private network. Runs in the supervisor. */
#include "netns/private.h"
#include "sandbox/supervisor.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

/* The number is that of the rosters' format. */
#define STORE_NETWORKS "networks-1"

struct membership {
    struct member member;
    struct watch dialler;
};

static struct membership *membership_of(struct supervisor *supervisor)
{
    if (!supervisor->membership) {
        supervisor->membership = xcalloc(1, sizeof(struct membership));
        supervisor->membership->member = (struct member){
            .network = supervisor->spec.network.private_name,
            .name = supervisor->record.name,
            .hostname = supervisor->hostname,
            .folder = -1,
            .namespace = -1,
            .hosts = -1,
            .roster = -1,
            .hub = -1,
        };
    }
    return supervisor->membership;
}

static void on_dial(void *owner, uint32_t events)
{
    (void)events;
    struct membership *membership = owner;
    if (private_answer_dial(membership->dialler.fd, &membership->member) < 0)
        watch_close(&membership->dialler);
}

int membership_open_dialler(struct supervisor *supervisor, struct error *error)
{
    struct membership *membership = membership_of(supervisor);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a channel for the proxy");
    set_nonblocking(ends[0]);
    watch_start(&membership->dialler, ends[0], EPOLLIN, on_dial, membership);
    return ends[1];
}

/* No command has run yet, and init has just made the filesystem that holds this file. */
static int take_hosts_file(int proc, struct error *error)
{
    AUTO_CLOSE int root = openat(proc, "1/root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int dev = open_resolved(root, "dev", O_PATH | O_DIRECTORY, 0, RESOLVE_IN_ROOT);
    AUTO_CLOSE int hosts = open_resolved(dev, HOSTS_HANDLE, O_RDWR | O_NONBLOCK, 0,
                                         RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
    AUTO_CLOSE int shown = open_resolved(root, "etc/hosts", O_PATH, 0, RESOLVE_IN_ROOT);
    struct stat ours;
    struct stat theirs;
    if (fstat(hosts, &ours) < 0 || fstat(shown, &theirs) < 0 || ours.st_dev != theirs.st_dev ||
        ours.st_ino != theirs.st_ino)
        return fail(error, "a private network keeps its members' names in /etc/hosts, so no mount "
                           "may cover that or /dev; give further names with --add-host");
    if (unlinkat(dev, HOSTS_HANDLE, 0) < 0)
        return fail_errno(error, "cannot remove /dev/" HOSTS_HANDLE " in the sandbox");
    return take_fd(&hosts);
}

static int open_networks(const struct store *store)
{
    return openat(store->fd, STORE_NETWORKS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int membership_start(struct supervisor *supervisor, struct error *error)
{
    /* A stopped sandbox that was woken for a moment stays apart. */
    if (supervisor->spec.network.mode != NET_PRIVATE || supervisor->is_private)
        return 0;
    const struct store *store = supervisor->store;
    struct member *member = &membership_of(supervisor)->member;
    if ((mkdirat(store->fd, STORE_NETWORKS, 0700) < 0 && errno != EEXIST) ||
        (member->folder = open_networks(store)) < 0)
        return fail_errno(error, "cannot make %s/" STORE_NETWORKS, store->path);
    rosters_sweep(member->folder);
    member->namespace = openat(supervisor->channel.proc, "1/ns/net", O_RDONLY | O_CLOEXEC);
    if (member->namespace < 0)
        return fail_errno(error, "cannot open the sandbox's network namespace");
    member->hosts = take_hosts_file(supervisor->channel.proc, error);
    return member->hosts < 0 ? -1 : private_join(member, error);
}

static cJSON *describe_seat(const struct roster *roster, unsigned number)
{
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "name", roster->seats[number].name);
    json_add_text(json, "hostname", roster->seats[number].hostname);
    cJSON_AddStringToObject(json, "address", inet_ntoa(seat_address(number)));
    return json;
}

void membership_describe(const struct supervisor *supervisor, cJSON *json)
{
    const struct member *member = supervisor->membership ? &supervisor->membership->member : NULL;
    if (!member || !member->seat)
        return;
    cJSON *network = cJSON_AddObjectToObject(json, "private_network");
    cJSON_AddStringToObject(network, "name", member->network);
    cJSON_AddStringToObject(network, "address", inet_ntoa(seat_address(member->seat)));
    cJSON *members = cJSON_AddArrayToObject(network, "members");
    AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
    roster_read(member->roster, member->seat, roster);
    for (unsigned i = FIRST_SEAT; i < SEATS; i++)
        if (roster->holders[i])
            cJSON_AddItemToArray(members, describe_seat(roster, i));
}

void membership_add_bytes(const struct supervisor *supervisor, uint64_t *in, uint64_t *out)
{
    AUTO_BUFFER struct buffer links = {.limit = MIB};
    if (!supervisor->membership || read_file(supervisor->channel.proc, "1/net/dev", &links) < 0)
        return;
    char *next = strstr(buffer_text(&links), PRIVATE_LINK ":");
    if (!next)
        return;
    /* Eight counts of what was received, the first of bytes; then the same of what was sent. */
    next += strlen(PRIVATE_LINK ":");
    uint64_t counts[9];
    for (size_t i = 0; i < COUNT(counts); i++)
        counts[i] = strtoull(next, &next, 10);
    *in += counts[0];
    *out += counts[8];
}

void membership_stop(struct supervisor *supervisor)
{
    if (!supervisor->membership)
        return;
    watch_close(&supervisor->membership->dialler);
    private_leave(&supervisor->membership->member);
    free(supervisor->membership);
    supervisor->membership = NULL;
}

void networks_sweep(const struct store *store)
{
    AUTO_CLOSE int folder = open_networks(store);
    if (folder >= 0)
        rosters_sweep(folder);
}
