/* Private to policies/: the shipped seccomp rules, and the compilers for them and for profiles. */
#pragma once

#include "base/json.h"

#include <linux/filter.h>

/* A variant of the shipped filter is any sum of these. */
enum {
    WITH_ALLOW_LIST = 1, /* without it, only the floor that lies under a user's profile */
    WITH_SINGLE_ID = 2,
    WITH_LOCKED_AFFINITY = 4,
    WITH_NO_SETUID_FILES = 8,
    VARIANT_COUNT = 16,
};

/* ---- rules.c ---- */

enum comparison {
    ALWAYS,
    IS,
    IS_NOT,
    AT_LEAST,
    HAS_ANY_BIT,
};

/* Looks at the low 32 bits alone: for each argument that a rule names, the kernel does too. */
struct condition {
    unsigned argument;
    enum comparison comparison;
    uint32_t value;
};

struct rule {
    unsigned variants; /* it applies with any of these; 0 for always */
    uint32_t action;   /* SECCOMP_RET_* */
    const char *calls; /* names, with spaces between */
    struct condition conditions[2];
};

/* The first rule that matches a call decides. */
extern const struct rule shipped_rules[];
extern const size_t shipped_rule_count;

/* ---- numbers.c ---- */

#define CALL_UNKNOWN (-1)
#define CALL_ELSEWHERE (-2) /* only other architectures have it */

/* `architecture` is one of SCMP_ARCH_*. */
int call_number(uint32_t architecture, const char *name);

/* ---- assemble.c ---- */

/* Writes at most BPF_MAXINSNS instructions, and returns how many. */
int assemble_filter(uint32_t architecture, unsigned variant, struct sock_filter *code,
                    struct error *error);

/* ---- shipped_filters.c, which generate.c writes ---- */

struct shipped_filter {
    uint16_t start, length; /* in shipped_code */
};

extern const struct sock_filter shipped_code[];
extern const struct shipped_filter shipped_filters[VARIANT_COUNT];

/* ---- profile_shape.c and profile.c ---- */

/* Checks that a Docker profile has only known keys, each once, with values of the right type. */
int profile_check_shape(const cJSON *profile, struct error *error);
/* Writes at most BPF_MAXINSNS instructions, and returns how many. */
int profile_compile(const cJSON *profile, uint64_t capabilities, struct sock_filter *code,
                    struct error *error);
