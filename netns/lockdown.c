/* Runs in a helper, with the caller's rights, before it reads anything that a sandbox sent. */
#include "netns/lockdown.h"

#include <errno.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Nothing here names a file, a process or an address. */
static const int common_calls[] = {
    SCMP_SYS(read),
    SCMP_SYS(write),
    SCMP_SYS(close),
    SCMP_SYS(epoll_create1),
    SCMP_SYS(epoll_ctl),
    SCMP_SYS(epoll_wait),
    SCMP_SYS(epoll_pwait),
    SCMP_SYS(brk),
    SCMP_SYS(munmap),
    SCMP_SYS(mremap),
    SCMP_SYS(madvise),
    SCMP_SYS(futex),
    SCMP_SYS(clock_gettime),
    SCMP_SYS(gettimeofday),
    SCMP_SYS(getrandom),
    SCMP_SYS(rt_sigreturn),
    SCMP_SYS(restart_syscall),
    SCMP_SYS(exit_group),
    SCMP_SYS(sigaltstack), /* for AddressSanitizer */
};

int helper_drop_privileges(struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};
    if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot drop privileges");
    return 0;
}

/* Returns libseccomp's result: 0, or a negative errno. */
static int load_filter(scmp_filter_ctx filter, const struct allowed_call *calls, size_t count)
{
    int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    for (size_t i = 0; i < COUNT(common_calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, common_calls[i], 0);

    const int memory_calls[] = {SCMP_SYS(mmap), SCMP_SYS(mprotect)};
    for (size_t i = 0; i < COUNT(memory_calls) && result == 0; i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, memory_calls[i], 1,
                                  SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));

    for (size_t i = 0; i < count && result == 0; i++) {
        struct scmp_arg_cmp check = {calls[i].argument, SCMP_CMP_EQ, calls[i].value, 0};
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, calls[i].number, calls[i].checks,
                                        &check);
    }
    return result == 0 ? seccomp_load(filter) : result;
}

int helper_lock_down(const struct allowed_call *calls, size_t count, struct error *error)
{
    if (helper_drop_privileges(error) < 0)
        return -1;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? load_filter(filter, calls, count) : -ENOMEM;
    seccomp_release(filter);
    errno = -result;
    return result < 0 ? fail_errno(error, "cannot load the seccomp filter") : 0;
}
