/* The numbers of system calls. Runs in the build, and in the supervisor for a user's profile. */
#include "policies/seccomp/seccomp.h"

#include <seccomp.h>
#include <string.h>

/* Calls that libseccomp 2.5 may not know. Most have one number on every architecture. */
static const struct {
    const char *name;
    int number;
    uint32_t only_on;
} recent_calls[] = {
    {"uretprobe", 335, SCMP_ARCH_X86_64},
    {"uprobe", 336, SCMP_ARCH_X86_64},
    {"quotactl_fd", 443},
    {"landlock_create_ruleset", 444},
    {"landlock_add_rule", 445},
    {"landlock_restrict_self", 446},
    {"memfd_secret", 447},
    {"process_mrelease", 448},
    {"futex_waitv", 449},
    {"set_mempolicy_home_node", 450},
    {"cachestat", 451},
    {"fchmodat2", 452},
    {"map_shadow_stack", 453},
    {"futex_wake", 454},
    {"futex_wait", 455},
    {"futex_requeue", 456},
    {"statmount", 457},
    {"listmount", 458},
    {"lsm_get_self_attr", 459},
    {"lsm_set_self_attr", 460},
    {"lsm_list_modules", 461},
    {"mseal", 462},
    {"setxattrat", 463},
    {"getxattrat", 464},
    {"listxattrat", 465},
    {"removexattrat", 466},
    {"open_tree_attr", 467},
    {"file_getattr", 468},
    {"file_setattr", 469},
};

int call_number(uint32_t architecture, const char *name)
{
    int number = seccomp_syscall_resolve_name_arch(architecture, name);
    if (number != __NR_SCMP_ERROR)
        return number < 0 ? CALL_ELSEWHERE : number;
    for (size_t i = 0; i < COUNT(recent_calls); i++) {
        if (strcmp(name, recent_calls[i].name) != 0)
            continue;
        bool is_here = !recent_calls[i].only_on || recent_calls[i].only_on == architecture;
        return is_here ? recent_calls[i].number : CALL_ELSEWHERE;
    }
    return CALL_UNKNOWN;
}
