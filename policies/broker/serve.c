/* Takes the calls that confined_rules.c sends to the broker, and answers them. Runs in a confined
 * sandbox's init, which has a command's ids and capabilities. If init ends, those calls fail. */
#include "policies/broker/call.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static int wait_for(const struct broker *broker, int fd)
{
    return epoll_ctl(broker->ready, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

int broker_open(struct broker *broker, const struct confinement *confinement, int proc,
                struct error *error)
{
    *broker = (struct broker){confinement, proc, epoll_create1(EPOLL_CLOEXEC)};
    snprintf(broker->abstract_prefix, sizeof(broker->abstract_prefix), "hutch-%016" PRIx64 "/",
             random_number());
    if (broker->ready < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, broker->arrivals) < 0 ||
        wait_for(broker, broker->arrivals[0]) < 0)
        return fail_errno(error, "cannot start the broker");
    return 0;
}

static void take_listener(const struct broker *broker)
{
    int fds[MAX_PASSED_FDS];
    size_t count;
    receive_with_fds(broker->arrivals[0], &(char){0}, 1, fds, &count);
    if (count == 1 && wait_for(broker, fds[0]) < 0)
        close(fds[0]);
}

static int64_t decide(const struct call *call)
{
    static int64_t (*const handlers[])(const struct call *) = {
        answer_process_call, answer_device_call, answer_file_call, answer_socket_call};
    for (size_t i = 0; i < COUNT(handlers); i++) {
        int64_t answer = handlers[i](call);
        if (answer != NOT_MINE)
            return answer;
    }
    return -ENOSYS;
}

static void answer(const struct broker *broker, int listener)
{
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request) < 0)
        return;
    char name[16];
    snprintf(name, sizeof(name), "%u", request.pid);
    AUTO_CLOSE int task = openat(broker->proc, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* If the thread still waits, the folder is its own and not that of an heir to its number. */
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &request.id) < 0)
        return;
    struct call call = {broker, listener,           request.id, request.data.nr,
                        {0},    (pid_t)request.pid, task};
    memcpy(call.arguments, request.data.args, sizeof(call.arguments));

    /* Commands inherit init's mask, and a handler may take another. */
    mode_t mask = umask(0);
    int64_t result = decide(&call);
    umask(mask);
    struct seccomp_notif_resp reply = {.id = request.id};
    if (result == PROCEED)
        reply.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else if (result < 0)
        reply.error = (int32_t)result;
    else
        reply.val = result;
    if (result != ANSWERED)
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

void broker_serve(const struct broker *broker)
{
    struct epoll_event event;
    if (epoll_wait(broker->ready, &event, 1, 0) != 1)
        return;
    if (event.data.fd == broker->arrivals[0]) {
        take_listener(broker);
    } else if (event.events & EPOLLIN) {
        answer(broker, event.data.fd);
    } else {
        /* Its last process has ended. A child of init may still hold a copy, so closing is not
         * enough. */
        epoll_ctl(broker->ready, EPOLL_CTL_DEL, event.data.fd, NULL);
        close(event.data.fd);
    }
}
