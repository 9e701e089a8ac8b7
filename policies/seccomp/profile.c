/* Compiles a user's Docker seccomp profile with libseccomp. Runs outside the sandbox, as the
 * caller. What is here trusts profile_check_shape for every type. */
#include "policies/policies.h"
#include "policies/seccomp/seccomp.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/utsname.h>
#include <unistd.h>

#define MAX_ARGUMENTS 6
#define MAX_ERRNO 4095
/* libseccomp's time grows faster than the number of comparisons. */
#define MAX_COMPARISONS 512
#define MAX_CPU_SECONDS 1

struct word {
    const char *name;
    uint32_t value;
};

static const struct word actions[] = {
    {"SCMP_ACT_ALLOW", SCMP_ACT_ALLOW},
    {"SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0)},
    {"SCMP_ACT_LOG", SCMP_ACT_LOG},
    {"SCMP_ACT_TRAP", SCMP_ACT_TRAP},
    {"SCMP_ACT_KILL", SCMP_ACT_KILL_THREAD},
    {"SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD},
    {"SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS},
    {NULL},
};

static const struct word operators[] = {
    {"SCMP_CMP_EQ", SCMP_CMP_EQ},
    {"SCMP_CMP_NE", SCMP_CMP_NE},
    {"SCMP_CMP_LT", SCMP_CMP_LT},
    {"SCMP_CMP_LE", SCMP_CMP_LE},
    {"SCMP_CMP_GT", SCMP_CMP_GT},
    {"SCMP_CMP_GE", SCMP_CMP_GE},
    {"SCMP_CMP_MASKED_EQ", SCMP_CMP_MASKED_EQ},
    {NULL},
};

struct compiler {
    scmp_filter_ctx filter; /* NULL when only checking */
    uint64_t capabilities;
    uint32_t default_action;
    int highest_call;
    size_t comparisons;
};

struct profile_rule {
    uint32_t action;
    struct scmp_arg_cmp tests[MAX_ARGUMENTS];
    unsigned test_count;
    bool any_test; /* as in Docker, naming an argument twice makes the tests alternatives */
};

static bool lets_through(uint32_t action)
{
    return action == SCMP_ACT_ALLOW || action == SCMP_ACT_LOG;
}

static int read_word(const cJSON *object, const char *key, const struct word *words,
                     uint32_t *value, struct error *error)
{
    const char *name = json_string(object, key, "");
    AUTO_STRINGS struct strings choices = {0};
    for (const struct word *word = words; word->name; word++) {
        if (strcmp(word->name, name) == 0) {
            *value = word->value;
            return 0;
        }
        strings_add(&choices, word->name);
    }
    if (*name)
        error_set(error, "failed", 0, "the %s '%s' is not supported", key, name);
    else
        error_set(error, "failed", 0, "'%s' is missing", key);
    return fail_suggest(error, name, &choices);
}

static int errno_from_name(const char *name)
{
    for (int code = 1; code <= MAX_ERRNO; code++)
        if (strerrorname_np(code) && strcmp(strerrorname_np(code), name) == 0)
            return code;
    return -1;
}

static int read_action(const cJSON *object, bool is_default, uint32_t *action, struct error *error)
{
    if (read_word(object, is_default ? "defaultAction" : "action", actions, action, error) < 0)
        return -1;
    if (*action != SCMP_ACT_ERRNO(0))
        return 0;
    const char *name = json_string(object, is_default ? "defaultErrno" : "errno", "");
    double code = json_number(object, is_default ? "defaultErrnoRet" : "errnoRet",
                              *name ? errno_from_name(name) : EPERM);
    if (code < 0 || code > MAX_ERRNO)
        return fail(error, "an errno is a number up to %d, or a name such as EPERM", MAX_ERRNO);
    *action = SCMP_ACT_ERRNO((uint32_t)code);
    return 0;
}

static int read_tests(const cJSON *list, struct profile_rule *rule, struct error *error)
{
    unsigned seen = 0;
    const cJSON *item;
    cJSON_ArrayForEach (item, list) {
        double index = json_number(item, "index", 0);
        uint32_t operation;
        if (index >= MAX_ARGUMENTS || rule->test_count == MAX_ARGUMENTS)
            return fail(error, "a rule has at most six args, each with an index from 0 to 5");
        if (read_word(item, "op", operators, &operation, error) < 0)
            return -1;
        struct scmp_arg_cmp test = {(unsigned)index, (enum scmp_compare)operation,
                                    (uint64_t)json_number(item, "value", 0),
                                    (uint64_t)json_number(item, "valueTwo", 0)};
        rule->any_test |= seen >> test.arg & 1;
        seen |= 1U << test.arg;
        rule->tests[rule->test_count++] = test;
    }
    return 0;
}

/* How many of an `includes` or `excludes` object's demands this sandbox meets, and fails. */
struct tally {
    unsigned met, unmet;
};

static void count(struct tally *tally, bool is_met)
{
    tally->met += is_met;
    tally->unmet += !is_met;
}

static int read_selector(const cJSON *selector, uint64_t capabilities, struct tally *tally,
                         struct error *error)
{
    const cJSON *names = json_get(selector, "caps");
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        cap_value_t capability;
        if (cap_from_name(name->valuestring, &capability) < 0 || capability >= 64)
            return fail(error, "'%s' is not a capability such as CAP_CHOWN", name->valuestring);
        count(tally, capabilities >> capability & 1);
    }

    AUTO_STRINGS struct strings arches = {0};
    json_strings(selector, "arches", &arches);
    const char *native = seccomp_arch_native() == SCMP_ARCH_X86_64 ? "amd64" : "arm64";
    if (arches.count > 0)
        count(tally, strings_contain(&arches, native));

    const char *oldest = json_string(selector, "minKernel", "");
    struct utsname machine;
    if (!*oldest)
        return 0;
    if (oldest[strspn(oldest, "0123456789.")] != '\0' || uname(&machine) < 0)
        return fail(error, "the minKernel '%s' is not a version such as 5.14", oldest);
    count(tally, strverscmp(machine.release, oldest) >= 0);
    return 0;
}

static int add_call(struct compiler *compiler, const struct profile_rule *rule, const char *name,
                    struct error *error)
{
    int number = call_number(seccomp_arch_native(), name);
    /* Profiles name calls of newer kernels. Skipping one is safe if that leaves it denied. */
    if (number == CALL_UNKNOWN && lets_through(compiler->default_action) &&
        !lets_through(rule->action))
        return fail(error, "cannot deny the unknown call '%s'; correct the name or remove it",
                    name);
    compiler->highest_call = MAX(compiler->highest_call, number);
    if (number < 0 || rule->action == compiler->default_action || !compiler->filter)
        return 0;
    compiler->comparisons += rule->test_count;
    if (compiler->comparisons > MAX_COMPARISONS)
        return fail(error, "over %d comparisons of arguments; use fewer", MAX_COMPARISONS);

    int result = 0;
    for (unsigned i = 0; i < (rule->any_test ? rule->test_count : 1) && result == 0; i++)
        result = seccomp_rule_add_array(compiler->filter, rule->action, number,
                                        rule->any_test ? 1 : rule->test_count, &rule->tests[i]);
    if (result == -EEXIST)
        return fail(error, "an earlier rule gives the same use of %s another action", name);
    errno = -result;
    return result < 0 ? fail_errno(error, "libseccomp refuses the rule for %s", name) : 0;
}

static int add_rule(struct compiler *compiler, const cJSON *json, struct error *error)
{
    struct profile_rule rule = {0};
    struct tally includes = {0};
    struct tally excludes = {0};
    if (read_action(json, false, &rule.action, error) < 0 ||
        read_tests(json_get(json, "args"), &rule, error) < 0 ||
        read_selector(json_get(json, "includes"), compiler->capabilities, &includes, error) < 0 ||
        read_selector(json_get(json, "excludes"), compiler->capabilities, &excludes, error) < 0)
        return -1;

    AUTO_STRINGS struct strings names = {0};
    json_strings(json, "names", &names);
    if (*json_string(json, "name", ""))
        strings_add(&names, json_string(json, "name", ""));
    if (names.count == 0)
        return fail(error, "'names' is missing; list the system calls that the rule is for");
    if (includes.unmet > 0 || excludes.met > 0)
        return 0;
    for (size_t i = 0; i < names.count; i++)
        if (add_call(compiler, &rule, names.items[i], error) < 0)
            return -1;
    return 0;
}

static int add_rules(struct compiler *compiler, const cJSON *profile, struct error *error)
{
    const cJSON *rules = json_get(profile, "syscalls");
    const cJSON *rule;
    size_t index = 0;
    cJSON_ArrayForEach (rule, rules) {
        if (add_rule(compiler, rule, error) < 0) {
            error_prepend(error, "syscalls[%zu]: ", index);
            return -1;
        }
        index++;
    }
    return 0;
}

static int export_filter(const struct compiler *compiler, struct sock_filter *code,
                         struct error *error)
{
    /* As under Docker, calls newer than any that an allow-list names get ENOSYS, on which the C
     * library falls back to older ones. */
    const struct sock_filter newer_calls[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, (uint32_t)compiler->highest_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
    };
    bool fails_by_default =
        (compiler->default_action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO;
    size_t used = fails_by_default ? COUNT(newer_calls) : 0;
    memcpy(code, newer_calls, used * sizeof(*code));

    AUTO_CLOSE int file = memfd_create("seccomp", MFD_CLOEXEC);
    if (file < 0)
        return fail_errno(error, "cannot make a file in memory");
    errno = -seccomp_export_bpf(compiler->filter, file);
    if (errno)
        return fail_errno(error, "libseccomp cannot compile it");
    size_t room = (BPF_MAXINSNS - used) * sizeof(*code);
    ssize_t size = pread(file, code + used, room, 0);
    if (size <= 0)
        return fail_errno(error, "cannot read the filter back");
    if ((size_t)size == room)
        return fail(error, "it needs more than the kernel's %d instructions", BPF_MAXINSNS);
    return (int)(used + (size_t)size / sizeof(*code));
}

int lockdown_check_profile(const cJSON *profile, struct error *error)
{
    struct compiler checker = {0};
    if (profile_check_shape(profile, error) < 0 ||
        read_action(profile, true, &checker.default_action, error) < 0)
        return -1;
    return add_rules(&checker, profile, error);
}

static int compile(const cJSON *profile, uint64_t capabilities, struct sock_filter *code,
                   struct error *error)
{
    struct compiler compiler = {.capabilities = capabilities};
    if (profile_check_shape(profile, error) < 0 ||
        read_action(profile, true, &compiler.default_action, error) < 0)
        return -1;
    compiler.filter = seccomp_init(compiler.default_action);
    if (!compiler.filter)
        return fail(error, "libseccomp refuses its defaultAction");
    int result = add_rules(&compiler, profile, error);
    if (result == 0)
        result = export_filter(&compiler, code, error);
    seccomp_release(compiler.filter);
    return result;
}

struct outcome {
    int length; /* 0 until the compiler has finished */
    struct error error;
    struct sock_filter code[BPF_MAXINSNS];
};

/* libseccomp 2.5 never returns from some sets of overlapping ranges, so it works in a child. */
int profile_compile(const cJSON *profile, uint64_t capabilities, struct sock_filter *code,
                    struct error *error)
{
    struct outcome *outcome =
        mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return fail_errno(error, "cannot share memory with the compiler");
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS});
        outcome->length = compile(profile, capabilities, outcome->code, &outcome->error);
        _exit(0);
    }
    if (child < 0)
        outcome->length = fail_errno(&outcome->error, "cannot start the compiler");
    else
        wait_for_child(child);
    if (outcome->length == 0)
        outcome->length = fail(
            &outcome->error,
            "libseccomp cannot compile it in time; give each call fewer rules with ranges of arguments");

    int length = outcome->length;
    if (length < 0)
        *error = outcome->error;
    else
        memcpy(code, outcome->code, (size_t)length * sizeof(*code));
    munmap(outcome, sizeof(*outcome));
    return length;
}
