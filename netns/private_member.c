/* Joins and leaves a private network. Runs in the supervisor, as the caller.
 *
 * A veth pair needs NET_ADMIN at both its ends. The caller made the hub's user namespace and the
 * sandbox's, and from outside has every capability in both; the sandbox has none in the hub. */
#include "netns/companion.h"
#include "netns/private.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define JOIN_SECONDS 60
#define LEAVE_SECONDS 2

/* In a child that shares our memory and descriptors. */
static int open_own_namespace(void *argument)
{
    int *hub = argument;
    *hub = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    return *hub < 0 ? errno : 0;
}

static int make_hub(struct error *error)
{
    int hub = -1;
    pid_t pid = spawn_sharing_memory(open_own_namespace, &hub,
                                     CLONE_FILES | CLONE_NEWUSER | CLONE_NEWNET, NULL);
    errno = pid < 0 ? errno : wait_for_child(pid);
    return hub < 0 ? fail_errno(error, "cannot make its namespace") : hub;
}

static int find_or_make_hub(const struct member *member, const struct roster *roster,
                            struct error *error)
{
    for (unsigned i = FIRST_SEAT; i < SEATS; i++) {
        if (!roster->holders[i])
            continue;
        int hub = roster_borrow(member->roster, roster, i, roster->seats[i].hub, O_RDONLY);
        if (hub >= 0)
            return hub;
        if (errno != ESRCH)
            return fail(error,
                        "the supervisor of its member %s is out of reach; start all members as "
                        "one user and group, on one host or in one container",
                        roster->seats[i].name);
    }
    return make_hub(error);
}

static int check_name_is_free(const struct roster *roster, const char *name, struct error *error)
{
    unsigned other = roster_find(roster, name);
    if (other)
        return fail_as(error, "exists",
                       "the name %s is taken there, by the sandbox %s; choose another --name or "
                       "--hostname",
                       name, roster->seats[other].name);
    return 0;
}

/* Others may remember an address for a while. So a sandbox that comes back gets its old one, and a
 * new sandbox the one that was given out longest ago. */
static unsigned choose_seat(const struct roster *roster, const char *name)
{
    unsigned best = 0;
    for (unsigned i = FIRST_SEAT; i < SEATS; i++) {
        if (roster->holders[i])
            continue;
        if (strcmp(roster->seats[i].name, name) == 0)
            return i;
        if (!best || roster->seats[i].turn < roster->seats[best].turn)
            best = i;
    }
    return best;
}

static int connect_to_hub(const struct member *member, unsigned seat, struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int report = ends[0];
    AUTO_FREE char *number = xasprintf("%u", seat);
    int fds[] = {ends[1], member->hub, member->namespace};
    pid_t pid = companion_spawn(PRIVATE_HELPER, number, fds, COUNT(fds), error);
    close_fd(&ends[1]);
    if (pid < 0)
        return -1;
    int result = companion_await(report, PRIVATE_HELPER, error);
    wait_for_child(pid);
    return result;
}

/* A member whose file cannot be written has broken it itself, and is the only one to suffer. */
static void tell_others(const struct member *member, const struct roster *roster)
{
    for (unsigned i = FIRST_SEAT; i < SEATS; i++) {
        if (!roster->holders[i] || i == member->seat)
            continue;
        AUTO_CLOSE int hosts =
            roster_borrow(member->roster, roster, i, roster->seats[i].hosts, O_RDWR);
        if (hosts >= 0)
            hosts_update(hosts, roster);
    }
}

static int sit_down(struct member *member, struct roster *roster, unsigned number,
                    struct error *error)
{
    struct seat *seat = &roster->seats[number];
    uint64_t last_turn = 0;
    for (unsigned i = FIRST_SEAT; i < SEATS; i++)
        last_turn = MAX(last_turn, roster->seats[i].turn);
    *seat = (struct seat){.turn = last_turn + 1, .hub = member->hub, .hosts = member->hosts};
    snprintf(seat->name, sizeof(seat->name), "%s", member->name);
    snprintf(seat->hostname, sizeof(seat->hostname), "%s", member->hostname);
    if (roster_take_seat(member->roster, number, seat) < 0)
        return fail_errno(error, "cannot write its roster");
    roster->holders[number] = getpid();
    member->seat = number;
    if (hosts_update(member->hosts, roster) < 0)
        return fail_errno(error, "cannot write the sandbox's /etc/hosts");
    tell_others(member, roster);
    return 0;
}

static int join_locked(struct member *member, struct error *error)
{
    AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
    if (roster_read(member->roster, 0, roster) < 0)
        return fail_errno(error, "cannot read its roster");
    if (check_name_is_free(roster, member->name, error) < 0 ||
        check_name_is_free(roster, member->hostname, error) < 0)
        return -1;
    unsigned seat = choose_seat(roster, member->name);
    if (!seat)
        return fail(error, "it has %d members, which is the most; stop one", SEATS - FIRST_SEAT);
    member->hub = find_or_make_hub(member, roster, error);
    if (member->hub < 0 || connect_to_hub(member, seat, error) < 0)
        return -1;
    return sit_down(member, roster, seat, error);
}

int private_join(struct member *member, struct error *error)
{
    member->roster = roster_open(member->folder, member->network, JOIN_SECONDS);
    if (member->roster < 0) {
        error_set_errno(error, "cannot lock the roster of the private network %s", member->network);
        return error->code == ETIMEDOUT
                   ? fail_hint(error,
                               "a hutch that is joining it may be suspended: resume or end it")
                   : -1;
    }
    int result = join_locked(member, error);
    roster_unlock(member->roster);
    if (result < 0)
        error_prepend(error, "cannot join the private network %s: ", member->network);
    return result;
}

/* The kernel removes the veth pair with the sandbox's namespace, and the hub with its last
 * descriptor. This is only tidying, which the next join or sweep does for a member that was killed.
 */
void private_leave(struct member *member)
{
    if (member->roster >= 0 && roster_lock(member->roster, LEAVE_SECONDS) == 0) {
        AUTO_FREE struct roster *roster = xcalloc(1, sizeof(*roster));
        if (member->seat)
            roster_free_seat(member->roster, member->seat);
        if (roster_read(member->roster, 0, roster) == 0)
            tell_others(member, roster);
        roster_remove_if_empty(member->folder, member->network, member->roster);
    }
    /* The seat goes first: while it is held, others may open the descriptors that it names. */
    close_fd(&member->roster);
    close_fd(&member->hub);
    close_fd(&member->hosts);
    close_fd(&member->namespace);
    close_fd(&member->folder);
    member->seat = 0;
}
