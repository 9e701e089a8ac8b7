/* The options that set limits. Runs outside the sandbox, as the caller. */
#include "sandbox/spec_options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MIN_CPUS 0.01    /* the kernel's smallest quota, in the usual period */
#define MAX_PIDS 4194304 /* the kernel's PID_MAX_LIMIT */

/* Lifts a limit that a policy set. */
static bool is_none(const char *text)
{
    return strcmp(text, "0") == 0 || strcasecmp(text, "none") == 0;
}

int parse_size_from(const char *text, uint64_t least, uint64_t *bytes, struct error *error)
{
    if (parse_size(text, bytes, error) < 0)
        return -1;
    if (*bytes < least && !isdigit((unsigned char)text[strlen(text) - 1]))
        return fail(error, "'%s' is too little; the least is %s", text, format_size(least).text);
    if (*bytes < least)
        return fail(error, "'%s' is only %s, and the least is %s; give a unit, as in 512m or 2g",
                    text, format_size(*bytes).text, format_size(least).text);
    return 0;
}

int apply_memory(struct spec *spec, const char *text, struct error *error)
{
    return is_none(text) ? 0 : parse_size_from(text, LEAST_MEMORY, &spec->limits.memory, error);
}

int apply_disk(struct spec *spec, const char *text, struct error *error)
{
    return is_none(text) ? 0 : parse_size_from(text, 4 * KIB, &spec->limits.disk, error);
}

int apply_cpus(struct spec *spec, const char *text, struct error *error)
{
    if (is_none(text))
        return 0;
    char *end;
    double cpus = strtod(text, &end);
    if (*end || text[strspn(text, "0123456789.")] || cpus < MIN_CPUS || cpus > CPU_SETSIZE)
        return fail(error, "'%s' is not a number of CPUs from %g to %d; write it like 2 or 0.5",
                    text, MIN_CPUS, CPU_SETSIZE);
    spec->limits.cpus = cpus;
    return 0;
}

int apply_pids(struct spec *spec, const char *text, struct error *error)
{
    if (is_none(text))
        return 0;
    if (!parse_unsigned(text, &spec->limits.pids) || spec->limits.pids > MAX_PIDS)
        return fail(error, "'%s' is not a number of processes; give 1 to %d, or none", text,
                    MAX_PIDS);
    return 0;
}

int apply_timeout(struct spec *spec, const char *text, struct error *error)
{
    return is_none(text) ? 0 : parse_duration(text, &spec->timeout, error);
}

static bool parse_ulimit_value(const char *text, rlim_t *value)
{
    uint64_t number = RLIM_INFINITY;
    bool unlimited = strcmp(text, "-1") == 0 || strcasecmp(text, "unlimited") == 0;
    bool valid = unlimited || parse_unsigned(text, &number);
    *value = number;
    return valid;
}

int apply_ulimit(struct spec *spec, const char *text, struct error *error)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;
    const char *name = strsep(&rest, "=");
    const char *soft = strsep(&rest, ":");
    struct rlimit value;
    if (!soft || !parse_ulimit_value(soft, &value.rlim_cur) ||
        !parse_ulimit_value(rest ? rest : soft, &value.rlim_max))
        return fail(error, "'%s' is not a ulimit; write it like nofile=1024:4096 or core=unlimited",
                    text);
    if (value.rlim_cur > value.rlim_max)
        return fail(error, "in '%s' the soft limit is above the hard one; write NAME=SOFT:HARD",
                    text);
    int resource = ulimit_from_name(name, error);
    if (resource < 0)
        return -1;
    spec->lockdown.ulimits[resource] = (struct ulimit){true, value};
    return 0;
}

/* Gives each resource one spelling. */
int resolve_ulimit(const char *text, const char *folder, struct strings *values,
                   struct error *error)
{
    (void)folder, (void)error;
    char *lowered = xstrdup(text);
    for (char *letter = lowered; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    strings_take(values, lowered);
    return 0;
}
