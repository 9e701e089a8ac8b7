/* Chooses the CPUs that a sandbox runs on, so that nproc and thread pools agree with --cpus. Runs
 * in the supervisor. */
#include "cgroup/internal.h"

/* The kernel's least quota: a millisecond in each period. */
#define LEAST_CPUS 0.01

int cpus_choose(double cpus, const cpu_set_t *allowed, cpu_set_t *chosen, struct error *error)
{
    int left = CPU_COUNT(allowed);
    if (cpus > left)
        return fail(error, "--cpus %g is more than the %d that hutch may use on this machine", cpus,
                    left);
    if (cpus < LEAST_CPUS)
        return fail(error, "--cpus %g is too little; the least is %g", cpus, LEAST_CPUS);
    int wanted = (int)cpus;
    if (wanted < cpus)
        wanted++;

    /* Every subset is equally likely, which spreads sandboxes that know nothing of each other. */
    CPU_ZERO(chosen);
    for (int cpu = 0; wanted > 0 && left > 0; cpu++) {
        if (!CPU_ISSET(cpu, allowed))
            continue;
        if (random_number() % (uint64_t)left < (uint64_t)wanted) {
            CPU_SET(cpu, chosen);
            wanted--;
        }
        left--;
    }
    return 0;
}
