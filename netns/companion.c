/* Starts helper programs, and reaches into network namespaces. Runs as the caller. */
#include "netns/companion.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

static void arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
    /* By way of spare numbers, so that none is overwritten before it is moved. */
    int spare = COMPANION_FIRST_FD + count;
    for (int i = 0; i < count; i++)
        spare = MAX(spare, fds[i] + 1);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(actions, spare + i, COMPANION_FIRST_FD + i);
    posix_spawn_file_actions_addclosefrom_np(actions, COMPANION_FIRST_FD + count);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0);
}

pid_t companion_spawn(const char *program, const char *argument, const int *fds, size_t count,
                      struct error *error)
{
    AUTO_FREE char *path = installed_path(program);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    arrange_fds(&actions, fds, (int)count);
    posix_spawn_file_actions_addchdir_np(&actions, "/");
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    /* Its own session keeps the signals of the caller's terminal away. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    pid_t pid;
    int code = posix_spawn(&pid, path, &actions, &attributes,
                           (char *[]){path, (char *)argument, NULL}, (char *[]){NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code == 0 ? pid : fail_errno(error, "cannot run %s", path);
}

int companion_await(int channel, const char *program, struct error *error)
{
    struct error said;
    if (read_full(channel, &said, sizeof(said)) != (ssize_t)sizeof(said))
        return fail(error, "%s ended without a word; run it by hand to see if it lacks a library",
                    program);
    if (!said.text[0])
        return 0;
    error_sanitize(&said);
    *error = said;
    return -1;
}

int namespace_enter(int namespace)
{
    AUTO_CLOSE int owner = ioctl(namespace, NS_GET_USERNS);
    return owner < 0 || setns(owner, CLONE_NEWUSER) < 0 ? -1 : setns(namespace, CLONE_NEWNET);
}

struct socket_order {
    int namespace, domain, type, protocol;
    int made;
};

/* In a child that shares our memory and descriptors, since a user namespace cannot be left. */
static int make_socket(void *argument)
{
    struct socket_order *order = argument;
    if (namespace_enter(order->namespace) == 0)
        order->made = socket(order->domain, order->type | SOCK_CLOEXEC, order->protocol);
    return order->made < 0 ? errno : 0;
}

int namespace_socket(int namespace, int domain, int type, int protocol)
{
    struct socket_order order = {namespace, domain, type, protocol, -1};
    pid_t pid = spawn_sharing_memory(make_socket, &order, CLONE_FILES, NULL);
    errno = pid < 0 ? errno : wait_for_child(pid);
    return order.made;
}
