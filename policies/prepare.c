/* Turns a policy into plain data for lockdown_enter. Runs in the supervisor, as the caller. */
#include "policies/policies.h"
#include "policies/seccomp/seccomp.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>
#include <strings.h>

/* RLIMIT_AS is left out, as in Docker: it breaks node, the JVM and AddressSanitizer. */
static const char *const ulimit_names[RLIM_NLIMITS] = {
    [RLIMIT_CORE] = "core",         [RLIMIT_CPU] = "cpu",
    [RLIMIT_DATA] = "data",         [RLIMIT_FSIZE] = "fsize",
    [RLIMIT_LOCKS] = "locks",       [RLIMIT_MEMLOCK] = "memlock",
    [RLIMIT_MSGQUEUE] = "msgqueue", [RLIMIT_NICE] = "nice",
    [RLIMIT_NOFILE] = "nofile",     [RLIMIT_NPROC] = "nproc",
    [RLIMIT_RSS] = "rss",           [RLIMIT_RTPRIO] = "rtprio",
    [RLIMIT_RTTIME] = "rttime",     [RLIMIT_SIGPENDING] = "sigpending",
    [RLIMIT_STACK] = "stack",
};

int ulimit_from_name(const char *name, struct error *error)
{
    AUTO_STRINGS struct strings choices = {0};
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        if (!ulimit_names[resource])
            continue;
        if (strcasecmp(name, ulimit_names[resource]) == 0)
            return resource;
        strings_add(&choices, ulimit_names[resource]);
    }
    if (strcasecmp(name, "as") == 0)
        return fail(error, "a limit on address space breaks many runtimes; use --memory");
    error_set(error, "failed", 0, "'%s' is not a resource", name);
    return fail_suggest(error, name, &choices);
}

/* Raising a hard limit takes a capability on the host, which nothing in a sandbox has. */
static int check_ulimits(const struct ulimit *ulimits, struct error *error)
{
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit own;
        if (!ulimits[resource].set)
            continue;
        if (getrlimit(resource, &own) < 0)
            return fail_errno(error, "cannot read the ulimit %s", ulimit_names[resource]);
        if (ulimits[resource].value.rlim_max > own.rlim_max)
            return fail(error,
                        "the ulimit %s cannot be above your own hard limit of %" PRIu64
                        "; ask for at most that, or raise yours before you start hutch",
                        ulimit_names[resource], (uint64_t)own.rlim_max);
    }
    return 0;
}

static unsigned variant_for(const struct lockdown_spec *spec, const struct lockdown_needs *needs)
{
    return (spec->seccomp && !needs->is_confined ? 0 : WITH_ALLOW_LIST) |
           (needs->single_id ? WITH_SINGLE_ID : 0) |
           (needs->lock_affinity ? WITH_LOCKED_AFFINITY : 0) |
           (spec->setuid_files ? 0 : WITH_NO_SETUID_FILES) | (spec->nesting ? WITH_NESTING : 0) |
           (needs->is_confined ? WITH_REAL_IDS : 0);
}

int lockdown_prepare(const struct lockdown_spec *spec, const struct lockdown_needs *needs,
                     struct lockdown *lockdown, struct error *error)
{
    if (check_ulimits(spec->ulimits, error) < 0)
        return -1;
    memcpy(lockdown->ulimits, spec->ulimits, sizeof(lockdown->ulimits));
    lockdown->no_new_privileges = spec->no_new_privileges;
    lockdown->capabilities = spec->capabilities;
    /* A file's capabilities are a setuid bit by another name, and seccomp cannot see them set. */
    if (!spec->setuid_files)
        lockdown->capabilities &= ~(UINT64_C(1) << CAP_SETFCAP);

    const struct shipped_filter *shipped = &shipped_filters[variant_for(spec, needs)];
    memset(lockdown->filter_lengths, 0, sizeof(lockdown->filter_lengths));
    memcpy(lockdown->code, &shipped_code[shipped->start], shipped->length * sizeof(*shipped_code));
    lockdown->filter_lengths[0] = shipped->length;
    if (!spec->seccomp)
        return 0;

    /* The profile is loaded second, as it may deny seccomp(2) itself. */
    int length = profile_compile(spec->seccomp, lockdown->capabilities,
                                 &lockdown->code[shipped->length], error);
    if (length < 0) {
        error_prepend(error, "the seccomp profile: ");
        return -1;
    }
    lockdown->filter_lengths[1] = (uint16_t)length;
    return 0;
}
