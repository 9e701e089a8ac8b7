/* Lets a confined command name a process only if that is inside. The numbers are in registers,
 * which no other thread can change, so the kernel may make the call. Runs in init.
 *
 * A process outside gives ESRCH, as it would from a pid namespace. */
#include "policies/broker/call.h"

#include <errno.h>
#include <linux/ioprio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int64_t check_process(const struct call *call, pid_t pid)
{
    return pid == 0 || pid == call->thread || proc_is_inside(call->broker->proc, pid) ? PROCEED
                                                                                      : -ESRCH;
}

/* Every command begins a session, so a group with one member inside has none outside. */
static int64_t check_group(const struct call *call, pid_t group)
{
    if (group == getpgrp())
        return -ESRCH;
    /* While the leader lives, no other process can begin a group with its number. */
    if (check_process(call, group) == PROCEED)
        return PROCEED;
    AUTO_TABLE struct proc_table table = {0};
    proc_table_read(call->broker->proc, &table);
    for (size_t i = 0; i < table.count; i++)
        if (table.entries[i].group == group)
            return PROCEED;
    return -ESRCH;
}

/* As kill(2) and F_SETOWN take it. */
static int64_t check_either(const struct call *call, pid_t id)
{
    if (id == INT32_MIN)
        return -ESRCH;
    return id < 0 ? check_group(call, -id) : check_process(call, id);
}

/* kill(-1), which would reach all of the caller's processes. */
static int64_t signal_the_others(const struct call *call, int signal)
{
    long sender = call_field(call, "status", "\nTgid:", 10);
    AUTO_TABLE struct proc_table table = {0};
    proc_table_read(call->broker->proc, &table);
    int64_t result = -ESRCH;
    for (size_t i = 0; i < table.count; i++)
        if (table.entries[i].pid != sender &&
            proc_signal(call->broker->proc, &table.entries[i], signal) == 0)
            result = 0;
    return result;
}

int64_t answer_process_call(const struct call *call)
{
    int first = call_int(call, 0);
    int second = call_int(call, 1);
    switch (call->number) {
    case SYS_setsid:
    case SYS_setpgid:
        return PROCEED;
    case SYS_kill:
        return first == -1 ? signal_the_others(call, second) : check_either(call, first);
    case SYS_fcntl:
        return check_either(call, call_int(call, 2));
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
    case SYS_prlimit64:
    case SYS_sched_setaffinity:
    case SYS_sched_setparam:
    case SYS_sched_setattr:
    case SYS_sched_setscheduler:
        return check_process(call, first);
    case SYS_setpriority:
        return (first == PRIO_PGRP ? check_group : check_process)(call, second);
    case SYS_ioprio_set:
        return (first == IOPRIO_WHO_PGRP ? check_group : check_process)(call, second);
    default:
        return NOT_MINE;
    }
}
