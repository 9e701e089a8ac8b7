/* Private to policies/: the shipped seccomp rules, and the compilers for them and for profiles. */
#pragma once

#include "base/json.h"

#include <linux/filter.h>
#include <linux/seccomp.h>

/* A variant of the shipped filter is any sum of these. */
enum {
    WITH_ALLOW_LIST = 1, /* without it, only the floor that lies under a user's profile */
    WITH_SINGLE_ID = 2,
    WITH_LOCKED_AFFINITY = 4,
    WITH_NO_SETUID_FILES = 8,
    WITH_NESTING = 16,
    WITH_REAL_IDS = 32, /* at the confined level, where no id is unmapped */
    VARIANT_COUNT = 64,
};

/* A confined command has a second filter, whose variant is any sum of these. */
enum {
    CONFINED_UNSCOPED = 1, /* Landlock is too old to hold signals */
    CONFINED_PROGRAM = 2,  /* not one of hutch's own file workers */
    CONFINED_PROXY = 4,
    CONFINED_VARIANT_COUNT = 8,
};

/* ---- rules.c and confined_rules.c ---- */

#define ALLOW SECCOMP_RET_ALLOW
#define FAIL(code) (SECCOMP_RET_ERRNO | (code))
#define PRETEND FAIL(0) /* the call returns 0 and does nothing */

#define EVERY_VARIANT 0

enum comparison {
    ALWAYS,
    IS,
    IS_NOT,
    AT_LEAST,
    AT_MOST,
    HAS_ANY_BIT,
    HAS_NO_BIT,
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
extern const struct rule confined_rules[];
extern const size_t confined_rule_count;

/* ---- numbers.c ---- */

#define CALL_UNKNOWN (-1)
#define CALL_ELSEWHERE (-2) /* only other architectures have it */

/* `architecture` is one of SCMP_ARCH_*. */
int call_number(uint32_t architecture, const char *name);

/* ---- assemble.c ---- */

/* Each writes at most BPF_MAXINSNS instructions, and returns how many. */
int assemble_filter(uint32_t architecture, unsigned variant, struct sock_filter *code,
                    struct error *error);
int assemble_confined_filter(uint32_t architecture, unsigned variant, struct sock_filter *code,
                             struct error *error);

/* ---- shipped_filters.c, which generate.c writes ---- */

struct shipped_filter {
    uint16_t start, length; /* in the code of the same name */
};

extern const struct sock_filter shipped_code[];
extern const struct shipped_filter shipped_filters[VARIANT_COUNT];
extern const struct sock_filter confined_code[];
extern const struct shipped_filter confined_filters[CONFINED_VARIANT_COUNT];

/* ---- profile_shape.c and profile.c ---- */

/* Checks that a Docker profile has only known keys, each once, with values of the right type. */
int profile_check_shape(const cJSON *profile, struct error *error);
/* Writes at most BPF_MAXINSNS instructions, and returns how many. */
int profile_compile(const cJSON *profile, uint64_t capabilities, struct sock_filter *code,
                    struct error *error);
