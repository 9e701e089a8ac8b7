/* Limits that a helper outside any sandbox sets on itself. They need no privilege. */
#pragma once

#include <stddef.h>
#include <sys/param.h>
#include <sys/resource.h>

/* For good: the hard limit too. One that is lower already stays. */
static inline int lower_own_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(most, limit.rlim_max);
    return setrlimit(resource, &limit);
}

/* Does nothing under AddressSanitizer, which reserves terabytes. */
static inline int limit_own_memory(rlim_t bytes)
{
    extern void __asan_init(void) __attribute__((weak));
    return __asan_init != NULL ? 0 : lower_own_limit(RLIMIT_DATA, bytes);
}
