/* The capabilities that a policy may grant. Runs outside the sandbox, as the caller. */
#include "policies/policies.h"

#include <strings.h>
#include <sys/capability.h>

/* Each acts only on the sandbox's own files, processes and sockets, or not at all in a user
 * namespace. The others can change its mounts, links or limits, or take over init. */
static const char *const grantable[] = {
    [CAP_CHOWN] = "CHOWN",
    [CAP_DAC_OVERRIDE] = "DAC_OVERRIDE",
    [CAP_DAC_READ_SEARCH] = "DAC_READ_SEARCH",
    [CAP_FOWNER] = "FOWNER",
    [CAP_FSETID] = "FSETID",
    [CAP_KILL] = "KILL",
    [CAP_SETGID] = "SETGID",
    [CAP_SETUID] = "SETUID",
    [CAP_SETPCAP] = "SETPCAP",
    [CAP_NET_BIND_SERVICE] = "NET_BIND_SERVICE",
    [CAP_NET_RAW] = "NET_RAW",
    [CAP_IPC_LOCK] = "IPC_LOCK",
    [CAP_IPC_OWNER] = "IPC_OWNER",
    [CAP_SYS_CHROOT] = "SYS_CHROOT",
    [CAP_SYS_NICE] = "SYS_NICE",
    [CAP_MKNOD] = "MKNOD",
    [CAP_AUDIT_WRITE] = "AUDIT_WRITE",
    [CAP_SETFCAP] = "SETFCAP",
};

static const char *why_refused(cap_value_t capability)
{
    switch (capability) {
    case CAP_SYS_ADMIN:
        return "it could undo the sandbox's mounts";
    case CAP_NET_ADMIN:
        return "it could undo the sandbox's network rules";
    case CAP_SYS_PTRACE:
        return "it could take over the sandbox's init (strace and gdb work without it)";
    default:
        return "it would weaken the sandbox, or needs the host's root";
    }
}

void capability_names(uint64_t set, struct strings *names)
{
    for (size_t i = 0; i < COUNT(grantable); i++)
        if (grantable[i] && (set >> i & 1))
            strings_add(names, grantable[i]);
}

int capability_from_name(const char *name, struct error *error)
{
    if (strncasecmp(name, "CAP_", 4) == 0)
        name += 4;
    for (size_t i = 0; i < COUNT(grantable); i++)
        if (grantable[i] && strcasecmp(name, grantable[i]) == 0)
            return (int)i;

    AUTO_FREE char *full_name = xasprintf("cap_%s", name);
    cap_value_t known;
    if (cap_from_name(full_name, &known) == 0)
        return fail(error, "no policy may grant %s: %s; remove it", name, why_refused(known));
    AUTO_STRINGS struct strings choices = {0};
    capability_names(UINT64_MAX, &choices);
    error_set(error, "failed", 0, "'%s' is not a capability", name);
    return fail_suggest(error, name, &choices);
}
