/* Turns the shipped rules into a filter. Runs only in the build and in tests.
 *
 * Every command pays for loading its filter, and the price grows with the length. libseccomp tests
 * each allowed number by itself, and cannot compare a 32-bit argument with a range. So this lays
 * out a binary search over runs of numbers that share a verdict.
 *
 * BPF jumps only forwards, so the program is written from its end: a label is an index into the
 * reversed program, and every target exists before the jump to it. */
#include "policies/seccomp/seccomp.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>

/* No native call has a number this high; those of the x32 ABI all have. */
#define CALL_LIMIT 1024

struct step {
    uint16_t code;
    uint32_t operand;
    int yes, no; /* labels, for a jump */
};

struct program {
    struct step steps[BPF_MAXINSNS];
    int length;
};

struct run {
    uint32_t first_number;
    int verdict;
};

static int emit(struct program *program, struct step step)
{
    /* A full program is refused at the end, for its length. */
    if (program->length < BPF_MAXINSNS)
        program->steps[program->length++] = step;
    return program->length - 1;
}

static bool same_step(struct step left, struct step right)
{
    return left.code == right.code && left.operand == right.operand && left.yes == right.yes &&
           left.no == right.no;
}

static struct step load(size_t offset)
{
    return (struct step){BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset};
}

static struct step jump(uint16_t operation, uint32_t value, int yes, int no)
{
    return (struct step){BPF_JMP | operation | BPF_K, value, yes, no};
}

/* This and emit_test reuse equal code, so that equal verdicts have equal labels. */
static int emit_return(struct program *program, uint32_t action)
{
    struct step step = {BPF_RET | BPF_K, action};
    for (int label = 0; label < program->length; label++)
        if (same_step(program->steps[label], step))
            return label;
    return emit(program, step);
}

static int emit_test(struct program *program, size_t offset, struct step test)
{
    for (int label = 1; label < program->length; label++)
        if (same_step(program->steps[label], load(offset)) &&
            same_step(program->steps[label - 1], test))
            return label;
    emit(program, test);
    return emit(program, load(offset));
}

static int emit_condition(struct program *program, struct condition condition, int yes, int no)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half must come first");
    size_t offset = offsetof(struct seccomp_data, args) + condition.argument * sizeof(uint64_t);
    if (yes == no)
        return yes;
    switch (condition.comparison) {
    case IS:
        return emit_test(program, offset, jump(BPF_JEQ, condition.value, yes, no));
    case IS_NOT:
        return emit_test(program, offset, jump(BPF_JEQ, condition.value, no, yes));
    case AT_LEAST:
        return emit_test(program, offset, jump(BPF_JGE, condition.value, yes, no));
    case AT_MOST:
        return emit_test(program, offset, jump(BPF_JGT, condition.value, no, yes));
    case HAS_ANY_BIT:
        return emit_test(program, offset, jump(BPF_JSET, condition.value, yes, no));
    case HAS_NO_BIT:
        return emit_test(program, offset, jump(BPF_JSET, condition.value, no, yes));
    case ALWAYS:
        break;
    }
    return yes;
}

/* Puts a rule in front of the verdicts that later rules gave its calls. */
static int emit_rule(struct program *program, uint32_t architecture, const struct rule *rule,
                     int *verdicts, struct error *error)
{
    AUTO_FREE char *names = xstrdup(rule->calls);
    for (char *rest = names, *name; (name = strsep(&rest, " "));) {
        int number = call_number(architecture, name);
        if (number == CALL_ELSEWHERE)
            continue;
        if (number < 0 || number >= CALL_LIMIT)
            return fail(error, "the seccomp rules name an unknown call, '%s'", name);
        int label = emit_return(program, rule->action);
        for (size_t i = COUNT(rule->conditions); i-- > 0;)
            label = emit_condition(program, rule->conditions[i], label, verdicts[number]);
        verdicts[number] = label;
    }
    return 0;
}

/* Expects the call's number to be loaded. */
static int emit_search(struct program *program, const struct run *runs, size_t count)
{
    if (count == 1)
        return runs[0].verdict;
    size_t half = count / 2;
    int upper = emit_search(program, runs + half, count - half);
    int lower = emit_search(program, runs, half);
    return emit(program, jump(BPF_JGE, runs[half].first_number, upper, lower));
}

/* Reverses the program and turns labels into distances. Leaves out what no path reaches: the
 * tests of a rule that an earlier one without conditions hides. */
static int write_out(const struct program *program, struct sock_filter *code, struct error *error)
{
    bool reached[BPF_MAXINSNS] = {false};
    int position[BPF_MAXINSNS] = {0};
    int length = 0;
    reached[program->length - 1] = true;
    for (int label = program->length - 1; label >= 0; label--) {
        struct step step = program->steps[label];
        if (!reached[label])
            continue;
        position[label] = length++;
        if (BPF_CLASS(step.code) == BPF_JMP)
            reached[step.yes] = reached[step.no] = true;
        else if (BPF_CLASS(step.code) == BPF_LD && label > 0)
            reached[label - 1] = true;
    }
    if (program->length == BPF_MAXINSNS || length > UINT8_MAX)
        return fail(error, "the seccomp filter is too long for jumps of one byte");

    for (int label = 0; label < program->length; label++) {
        struct step step = program->steps[label];
        if (!reached[label])
            continue;
        struct sock_filter *instruction = &code[position[label]];
        *instruction = (struct sock_filter){.code = step.code, .k = step.operand};
        if (BPF_CLASS(step.code) == BPF_JMP) {
            instruction->jt = (uint8_t)(position[step.yes] - position[label] - 1);
            instruction->jf = (uint8_t)(position[step.no] - position[label] - 1);
        }
    }
    return length;
}

struct rule_set {
    const struct rule *rules;
    size_t count;
    bool is_allow_list;
};

static int assemble(struct rule_set set, uint32_t architecture, unsigned variant,
                    struct sock_filter *code, struct error *error)
{
    AUTO_FREE struct program *program = xcalloc(1, sizeof(*program));
    int absent = emit_return(program, SECCOMP_RET_ERRNO | ENOSYS);
    int unlisted = set.is_allow_list ? absent : emit_return(program, SECCOMP_RET_ALLOW);
    int foreign = emit_return(program, SECCOMP_RET_KILL_PROCESS);

    int verdicts[CALL_LIMIT + 1];
    for (size_t number = 0; number < CALL_LIMIT; number++)
        verdicts[number] = unlisted;
    verdicts[CALL_LIMIT] = absent;
    for (size_t i = set.count; i-- > 0;) {
        const struct rule *rule = &set.rules[i];
        bool applies = !rule->variants || (rule->variants & variant);
        if (applies && emit_rule(program, architecture, rule, verdicts, error) < 0)
            return -1;
    }

    struct run runs[COUNT(verdicts)];
    size_t run_count = 0;
    for (uint32_t number = 0; number < COUNT(verdicts); number++)
        if (number == 0 || verdicts[number] != verdicts[number - 1])
            runs[run_count++] = (struct run){number, verdicts[number]};
    emit_search(program, runs, run_count);
    int native = emit(program, load(offsetof(struct seccomp_data, nr)));
    emit(program, jump(BPF_JEQ, architecture, native, foreign));
    emit(program, load(offsetof(struct seccomp_data, arch)));
    return write_out(program, code, error);
}

int assemble_filter(uint32_t architecture, unsigned variant, struct sock_filter *code,
                    struct error *error)
{
    struct rule_set set = {shipped_rules, shipped_rule_count, variant & WITH_ALLOW_LIST};
    return assemble(set, architecture, variant, code, error);
}

int assemble_confined_filter(uint32_t architecture, unsigned variant, struct sock_filter *code,
                             struct error *error)
{
    struct rule_set set = {confined_rules, confined_rule_count, false};
    return assemble(set, architecture, variant, code, error);
}
