/* Runs a seccomp filter as the kernel would, so that a test can ask about any call on any
 * architecture without making it. */
#pragma once

#include "policies/seccomp/seccomp.h"

#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#undef fail
#include <cmocka.h>

#define ALLOWED SECCOMP_RET_ALLOW
#define FAILS(code) (SECCOMP_RET_ERRNO | (code))
#define PRETENDED FAILS(0)

static inline bool jump_is_taken(struct sock_filter jump, uint32_t value)
{
    switch (BPF_OP(jump.code)) {
    case BPF_JEQ:
        return value == jump.k;
    case BPF_JGT:
        return value > jump.k;
    case BPF_JGE:
        return value >= jump.k;
    default:
        assert_int_equal(BPF_OP(jump.code), BPF_JSET);
        return value & jump.k;
    }
}

static inline uint32_t run_filter(const struct sock_filter *code, size_t length,
                                  struct seccomp_data call)
{
    uint32_t value = 0;
    for (size_t at = 0; at < length; at++) {
        struct sock_filter step = code[at];
        if (step.code == (BPF_RET | BPF_K))
            return step.k;
        if (step.code == (BPF_LD | BPF_W | BPF_ABS))
            memcpy(&value, (const char *)&call + step.k, sizeof(value));
        else if (step.code == (BPF_ALU | BPF_AND | BPF_K))
            value &= step.k;
        else if (step.code == (BPF_JMP | BPF_JA))
            at += step.k;
        else
            at += jump_is_taken(step, value) ? step.jt : step.jf;
    }
    fail_msg("the filter ran past its end");
    return 0;
}
