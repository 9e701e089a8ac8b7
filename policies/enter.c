/* Gives up privilege. Runs inside the sandbox, in init or a child of it, which starts with every
 * capability of the sandbox's user namespace, or at the confined level with the caller's. */
#include "policies/policies.h"

#include <errno.h>
#include <grp.h>
#include <linux/seccomp.h>
#include <sys/capability.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CAPABILITY_BITS 64
#define FILE_CAPABILITIES (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER)

/* Allocates nothing: it may run in a bare clone of a supervisor whose threads held malloc's lock.
 */
int lockdown_carry_capabilities(struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    int result = capget(&header, sets);
    for (size_t i = 0; i < COUNT(sets); i++)
        sets[i].inheritable = sets[i].permitted;
    if (result == 0)
        result = capset(&header, sets);
    for (long capability = 0; capability < CAPABILITY_BITS && result == 0; capability++)
        if (sets[CAP_TO_INDEX(capability)].permitted & CAP_TO_MASK(capability))
            result = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0L, 0L);
    return result < 0 ? fail_errno(error, "cannot keep the capabilities of init") : 0;
}

static int take_ulimits(const struct ulimit *ulimits, struct error *error)
{
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        if (!ulimits[resource].set)
            continue;
        if (getrlimit(resource, &limit) < 0)
            return fail_errno(error, "cannot read a ulimit");
        /* The sandbox's own limits may have set a lower one, which stays. */
        limit.rlim_max = MIN(limit.rlim_max, ulimits[resource].value.rlim_max);
        limit.rlim_cur = MIN(limit.rlim_max, ulimits[resource].value.rlim_cur);
        if (setrlimit(resource, &limit) < 0)
            return fail_errno(error, "cannot set a ulimit");
    }
    return 0;
}

/* Sets the bounding set, and empties the ambient set. */
static int bound_capabilities(uint64_t kept, struct error *error)
{
    for (unsigned long capability = 0; capability < CAPABILITY_BITS; capability++) {
        if ((kept >> capability & 1) || prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) == 0)
            continue;
        if (errno == EINVAL && capability > CAP_CHECKPOINT_RESTORE)
            break; /* past the last that this kernel has */
        return fail_errno(error, "cannot drop a capability");
    }
    if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0L, 0L, 0L) < 0)
        return fail_errno(error, "cannot clear the ambient capabilities");
    return 0;
}

/* Sets the permitted and effective sets, and empties the inheritable set. */
static int hold_capabilities(uint64_t held, struct error *error)
{
    cap_t sets = cap_init();
    int result = sets ? 0 : -1;
    for (cap_value_t capability = 0; capability < CAPABILITY_BITS && result == 0; capability++)
        if (held >> capability & 1)
            result = cap_set_flag(sets, CAP_PERMITTED, 1, &capability, CAP_SET) |
                     cap_set_flag(sets, CAP_EFFECTIVE, 1, &capability, CAP_SET);
    if (result < 0 || cap_set_proc(sets) < 0)
        result = fail_errno(error, "cannot set the capabilities");
    cap_free(sets);
    return result;
}

static int switch_ids(const struct identity *identity, struct error *error)
{
    uid_t uid = identity->uid;
    gid_t gid = identity->gid;
    if (prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) < 0 ||
        setgroups(identity->group_count, identity->groups) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return fail_errno(error, "cannot become user %u, group %u", uid, gid);
    /* A change of ids resets this to the host's fs.suid_dumpable. No command may trace a process
     * that has no filter, or that still holds init's descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
        return fail_errno(error, "cannot become untraceable");
    return 0;
}

static int load_filters(const struct lockdown *lockdown, struct error *error)
{
    const struct sock_filter *code = lockdown->code;
    for (size_t i = 0; i < LOCKDOWN_MAX_FILTERS && lockdown->filter_lengths[i] > 0; i++) {
        struct sock_fprog program = {lockdown->filter_lengths[i], (struct sock_filter *)code};
        if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
            return fail_errno(error, "cannot load the seccomp filter");
        code += program.len;
    }
    return 0;
}

int lockdown_enter(const struct lockdown *lockdown, const struct identity *identity, bool filters,
                   struct error *error)
{
    /* The bounding set comes before the ids, whose change takes away the right to set it. */
    if (take_ulimits(lockdown->ulimits, error) < 0 ||
        bound_capabilities(lockdown->capabilities, error) < 0)
        return -1;
    /* The ids come before the filters, which may answer those calls without making them. */
    if (identity->switch_ids && switch_ids(identity, error) < 0)
        return -1;
    if (lockdown->no_new_privileges && prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
        return fail_errno(error, "cannot forbid new privileges");

    /* A filter can be loaded only under no_new_privs, which would break sudo, or with SYS_ADMIN.
     * So that one capability may outlast the others by a step. */
    uint64_t held = identity->uid == 0 ? lockdown->capabilities : 0;
    uint64_t borrowed = filters && !lockdown->no_new_privileges ? UINT64_C(1) << CAP_SYS_ADMIN : 0;
    if (hold_capabilities(held | borrowed, error) < 0)
        return -1;
    if (filters && load_filters(lockdown, error) < 0)
        return -1;
    if (borrowed && hold_capabilities(held, error) < 0)
        return fail_hint(error, "allow capset in the seccomp profile, or set no_new_privileges");
    return 0;
}

uint64_t confined_capabilities(uint64_t granted)
{
    uint64_t held = 0;
    return read_capabilities(&held) < 0 ? 0 : granted & held & FILE_CAPABILITIES;
}

int lockdown_shed_privilege(const struct lockdown *lockdown, struct error *error)
{
    uint64_t held = 0;
    if (read_capabilities(&held) < 0)
        return fail_errno(error, "cannot read the capabilities");
    uint64_t kept = lockdown->capabilities & held & FILE_CAPABILITIES;
    /* This alone keeps exec from giving root the bounding set, which not every root can shrink. */
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
        return fail_errno(error, "cannot forbid new privileges");
    if ((held >> CAP_SETPCAP & 1) && bound_capabilities(kept, error) < 0)
        return -1;
    return hold_capabilities(kept, error);
}

int lockdown_enter_confined(const struct lockdown *lockdown, bool filters, struct error *error)
{
    if (take_ulimits(lockdown->ulimits, error) < 0)
        return -1;
    return filters ? load_filters(lockdown, error) : 0;
}
