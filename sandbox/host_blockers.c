/* Tells from a trial and the host's facts what keeps hutch from the full level, and how to fix it.
 * What was tried outweighs what was read: facts foretell only the steps that were not reached. */
#include "sandbox/host.h"

#include <errno.h>
#include <string.h>

#define CONTAINER_PROFILE "hutch-container"
#define LEAST_KERNEL "5.14"

/* What the steps do, after "cannot" or "to". */
static const char *const step_names[STEP_COUNT] = {
    [STEP_NAMESPACES] = "make a user namespace",
    [STEP_ID_MAP] = "write an id map",
    [STEP_NETWORK] = "make a network with loopback",
    [STEP_OTHER_NAMESPACES] = "make ipc, uts and cgroup namespaces",
    [STEP_HOSTNAME] = "set a hostname",
    [STEP_MOUNT] = "mount",
    [STEP_BIND] = "bind a folder",
    [STEP_PROC] = "mount a new /proc",
    [STEP_PIVOT] = "switch the root",
};

enum cause {
    CAUSE_NONE,
    CAUSE_SHORTAGE,
    CAUSE_SECCOMP,
    CAUSE_APPARMOR_PROFILE,
    CAUSE_APPARMOR_RULE,
    CAUSE_QUOTA,
    CAUSE_USERNS_CLONE,
    CAUSE_CHROOT,
    CAUSE_NO_SETFCAP,
    CAUSE_MASKED_PROC,
    CAUSE_OTHER,
};

/* How each kind of outer container is told to lift a blocker. */
struct remedy {
    const char *flag[OUTER_COUNT];
    const char *in_pod, *on_host;
};

static const struct remedy seccomp_remedy = {
    .flag = {[OUTER_DOCKER] = "--security-opt seccomp=seccomp.json",
             [OUTER_PODMAN] = "--security-opt seccomp=seccomp.json",
             [OUTER_HUTCH] = NESTED_FLAG},
    .in_pod = "give the pod hutch's seccomp.json as a seccompProfile of type Localhost",
    .on_host = "give the container hutch's seccomp.json; in a systemd service, remove "
               "RestrictNamespaces= and add @mount to SystemCallFilter=",
};

static const struct remedy apparmor_remedy = {
    .flag = {[OUTER_DOCKER] = "--security-opt apparmor=" CONTAINER_PROFILE,
             [OUTER_PODMAN] = "--security-opt apparmor=" CONTAINER_PROFILE},
    .in_pod = "give the pod " CONTAINER_PROFILE " as an appArmorProfile of type Localhost",
    .on_host = "add the rules userns, mount, umount and pivot_root to the profile that confines "
               "hutch's caller",
};

static const struct remedy proc_remedy = {
    .flag = {[OUTER_DOCKER] = "--security-opt systempaths=unconfined",
             [OUTER_PODMAN] = "--security-opt unmask=ALL",
             [OUTER_HUTCH] = NESTED_FLAG},
    .in_pod = "set hostUsers: false and procMount: Unmasked in the pod",
    .on_host =
        "unmask /proc in the container; in a systemd service, remove ProtectKernelTunables=, "
        "ProtectKernelLogs= and ProtectHostname=",
};

static const struct remedy setfcap_remedy = {
    .flag = {[OUTER_DOCKER] = "--cap-add SETFCAP", [OUTER_PODMAN] = "--cap-add SETFCAP"},
    .in_pod = "set runAsUser to a user other than root",
    .on_host = "run hutch as a user other than root",
};

static void prescribe(struct finding *finding, const struct remedy *remedy, enum outer outer)
{
    const char *flag = remedy->flag[outer];
    if (!flag) {
        finding->fix = xstrdup(outer == OUTER_POD ? remedy->in_pod : remedy->on_host);
        return;
    }
    finding->flag = xstrdup(flag);
    finding->fix = xasprintf("start the %s with %s",
                             outer == OUTER_HUTCH ? "outer sandbox" : "container", flag);
}

/* ---- The cause of one step's failure ---- */

static bool is_enforced(const struct host_facts *facts)
{
    return strstr(facts->apparmor_label, "(enforce)") != NULL;
}

/* The profiles that container engines apply unasked. Each has the rule "deny mount". */
static bool is_stock_profile(const struct host_facts *facts)
{
    static const char *const names[] = {"docker-default", "containers-default", "crio-default",
                                        "cri-containerd.apparmor.d", "nerdctl-default"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (starts_with(facts->apparmor_label, names[i]))
            return is_enforced(facts);
    return false;
}

/* A profile in the mode "unconfined" lifts Ubuntu's rule only if it says so, which cannot be read.
 */
static bool may_be_under_ubuntu_rule(const struct host_facts *facts)
{
    return facts->apparmor_restricts && !facts->is_administrator &&
           !starts_with(facts->apparmor_label, HOST_PROFILE_PREFIX) &&
           strstr(facts->apparmor_label, "unconfined") != NULL;
}

static bool is_under_ubuntu_rule(const struct host_facts *facts)
{
    return may_be_under_ubuntu_rule(facts) && strcmp(facts->apparmor_label, "unconfined") == 0;
}

static bool is_under_debian_rule(const struct host_facts *facts)
{
    return facts->userns_clone_is_off && !facts->is_administrator;
}

static enum cause cause_of_denial(const struct host_facts *facts, enum host_step step, int code)
{
    if (step == STEP_NAMESPACES && code == EPERM && is_under_debian_rule(facts))
        return CAUSE_USERNS_CLONE;
    if (step == STEP_NAMESPACES && code == EPERM && facts->in_chroot)
        return CAUSE_CHROOT;
    if (step == STEP_ID_MAP && code == EPERM && facts->cannot_map_root)
        return CAUSE_NO_SETFCAP;
    if (step == STEP_PROC && code == EPERM && facts->proc_cover[0])
        return CAUSE_MASKED_PROC;
    /* That rule lets the namespace be made, and denies each capability in it. */
    if (may_be_under_ubuntu_rule(facts))
        return CAUSE_APPARMOR_RULE;
    /* AppArmor denies with EACCES, and filters as a rule with EPERM. */
    if (code == EPERM && facts->has_seccomp_filter && step != STEP_NAMESPACES &&
        step != STEP_ID_MAP)
        return CAUSE_SECCOMP;
    return is_enforced(facts) ? CAUSE_APPARMOR_PROFILE : CAUSE_OTHER;
}

static enum cause cause_of(const struct host_facts *facts, const struct host_trial *trial,
                           enum host_step step)
{
    int code = trial->outcome[step];
    if (code == 0 || code == STEP_NOT_REACHED)
        return CAUSE_NONE;
    if (code == EAGAIN || code == ENOMEM || code == EMFILE || code == ENFILE)
        return CAUSE_SHORTAGE;
    if (facts->has_seccomp_filter &&
        (code == ENOSYS || (step == STEP_NAMESPACES && trial->clone_is_filtered)))
        return CAUSE_SECCOMP;
    if (code == ENOSPC)
        return CAUSE_QUOTA;
    return code == EPERM || code == EACCES ? cause_of_denial(facts, step, code) : CAUSE_OTHER;
}

/* ---- The findings ---- */

struct diagnosis {
    const struct host_facts *facts;
    const struct host_trial *trial;
    struct findings *findings;
};

/* The first step that failed for this cause, or STEP_COUNT. */
static enum host_step first_failure(const struct diagnosis *diagnosis, enum cause cause)
{
    enum host_step step = 0;
    while (step < STEP_COUNT && cause_of(diagnosis->facts, diagnosis->trial, step) != cause)
        step++;
    return step;
}

static bool was_met(const struct diagnosis *diagnosis, enum cause cause)
{
    return first_failure(diagnosis, cause) < STEP_COUNT;
}

static bool passed(const struct diagnosis *diagnosis, enum host_step step)
{
    return diagnosis->trial->outcome[step] == 0;
}

static void check_kernel(const struct diagnosis *diagnosis)
{
    const char *release = diagnosis->facts->kernel;
    if (strverscmp(release, LEAST_KERNEL) >= 0) {
        findings_add(diagnosis->findings, "kernel", VERDICT_OK, "Linux %s", release);
        return;
    }
    findings_add(diagnosis->findings, "kernel", VERDICT_BLOCKED, "Linux %s is too old", release)
        ->fix = xstrdup("use Linux " LEAST_KERNEL " or later");
}

static void check_seccomp(const struct diagnosis *diagnosis)
{
    enum host_step step = first_failure(diagnosis, CAUSE_SECCOMP);
    struct findings *findings = diagnosis->findings;
    if (step < STEP_COUNT)
        prescribe(findings_add(findings, "seccomp", VERDICT_BLOCKED,
                               "a seccomp filter does not let hutch %s", step_names[step]),
                  &seccomp_remedy, diagnosis->facts->outer);
    else if (!diagnosis->facts->has_seccomp_filter)
        findings_add(findings, "seccomp", VERDICT_OK, "no filter");
    else if (diagnosis->trial->outcome[STEP_PIVOT] == STEP_NOT_REACHED)
        findings_add(findings, "seccomp", VERDICT_UNKNOWN, "a filter, which may deny later steps");
    else
        findings_add(findings, "seccomp", VERDICT_OK, "a filter, which allows every step");
}

static void report_ubuntu_rule(const struct diagnosis *diagnosis)
{
    struct finding *finding =
        findings_add(diagnosis->findings, "apparmor", VERDICT_BLOCKED,
                     "AppArmor restricts user namespaces to programs that have a profile");
    if (diagnosis->facts->outer != OUTER_NONE) {
        prescribe(finding, &apparmor_remedy, diagnosis->facts->outer);
        return;
    }
    finding->fix = host_setup_command();
    finding->setup_helps = true;
}

static void check_apparmor(const struct diagnosis *diagnosis)
{
    const struct host_facts *facts = diagnosis->facts;
    struct findings *findings = diagnosis->findings;
    const char *label = facts->apparmor_label;
    enum host_step step = first_failure(diagnosis, CAUSE_APPARMOR_PROFILE);
    if (step == STEP_COUNT && !passed(diagnosis, STEP_MOUNT) && is_stock_profile(facts))
        step = STEP_MOUNT;

    if (was_met(diagnosis, CAUSE_APPARMOR_RULE) ||
        (!passed(diagnosis, STEP_MOUNT) && is_under_ubuntu_rule(facts)))
        report_ubuntu_rule(diagnosis);
    else if (step < STEP_COUNT)
        prescribe(findings_add(findings, "apparmor", VERDICT_BLOCKED,
                               "the AppArmor profile %.*s does not let hutch %s",
                               (int)strcspn(label, " "), label, step_names[step]),
                  &apparmor_remedy, facts->outer);
    else if (is_enforced(facts) && diagnosis->trial->outcome[STEP_PIVOT] == STEP_NOT_REACHED)
        findings_add(findings, "apparmor", VERDICT_UNKNOWN, "%s, which may deny later steps",
                     label);
    else
        findings_add(findings, "apparmor", VERDICT_OK, "%s", label[0] ? label : "not in use");
}

static void check_quota(const struct diagnosis *diagnosis)
{
    const struct host_facts *facts = diagnosis->facts;
    struct findings *findings = diagnosis->findings;
    const char *where = facts->outer == OUTER_NONE ? "" : "on the machine itself, ";
    if (facts->zero_quotas[0])
        findings_add(findings, "quota", VERDICT_BLOCKED, "the quota of namespaces is 0")->fix =
            xasprintf("%srun sudo sysctl -w %s", where, facts->zero_quotas);
    else if (was_met(diagnosis, CAUSE_QUOTA))
        findings_add(findings, "quota", VERDICT_BLOCKED,
                     "the quota of namespaces is used up, or is 0 outside this user namespace")
            ->fix = xasprintf("%sraise the sysctls user.max_*_namespaces", where);
    else if (!passed(diagnosis, STEP_NAMESPACES) && is_under_debian_rule(facts))
        findings_add(findings, "quota", VERDICT_BLOCKED, "only root may make user namespaces")
            ->fix = xasprintf("%srun sudo sysctl -w kernel.unprivileged_userns_clone=1", where);
    else
        findings_add(findings, "quota", VERDICT_OK, "namespaces are allowed");
}

static void check_proc(const struct diagnosis *diagnosis)
{
    const struct host_facts *facts = diagnosis->facts;
    if (passed(diagnosis, STEP_PROC) || !facts->proc_cover[0])
        findings_add(diagnosis->findings, "proc", VERDICT_OK, "not masked");
    else
        prescribe(findings_add(diagnosis->findings, "proc", VERDICT_BLOCKED,
                               "parts of /proc are masked (%s)", facts->proc_cover),
                  &proc_remedy, facts->outer);
}

/* Whatever the other checks do not explain. */
static void check_trial(const struct diagnosis *diagnosis)
{
    const struct host_facts *facts = diagnosis->facts;
    struct findings *findings = diagnosis->findings;
    const int *outcome = diagnosis->trial->outcome;
    enum host_step other = first_failure(diagnosis, CAUSE_OTHER);
    enum host_step failed = 0;
    while (failed < STEP_COUNT && passed(diagnosis, failed))
        failed++;

    if (!passed(diagnosis, STEP_NAMESPACES) && facts->in_chroot)
        findings_add(findings, "trial", VERDICT_BLOCKED, "a chroot can make no user namespace")
            ->fix = xstrdup("run hutch outside the chroot");
    else if (!passed(diagnosis, STEP_ID_MAP) && facts->cannot_map_root)
        prescribe(findings_add(findings, "trial", VERDICT_BLOCKED,
                               "root cannot write an id map without CAP_SETFCAP"),
                  &setfcap_remedy, facts->outer);
    else if (other < STEP_COUNT)
        findings_add(findings, "trial", VERDICT_BLOCKED, "cannot %s: %s", step_names[other],
                     strerror(outcome[other]))
            ->fix = xstrdup("look in the kernel's log for a denial; under SELinux, start the "
                            "container with --security-opt label=disable");
    else if (failed < STEP_COUNT)
        findings_add(findings, "trial", VERDICT_UNKNOWN, "cannot %s: %s", step_names[failed],
                     outcome[failed] > 0 ? strerror(outcome[failed]) : "the trial was killed");
    else
        findings_add(findings, "trial", VERDICT_OK,
                     "namespaces, id map, loopback, mounts and a new /proc all work");
}

void host_diagnose(const struct host_facts *facts, const struct host_trial *trial,
                   struct findings *findings)
{
    struct diagnosis diagnosis = {facts, trial, findings};
    check_kernel(&diagnosis);
    check_seccomp(&diagnosis);
    check_apparmor(&diagnosis);
    check_quota(&diagnosis);
    check_proc(&diagnosis);
    check_trial(&diagnosis);
}

int host_check_full(struct error *error)
{
    struct host_facts facts;
    struct host_trial trial;
    host_read_facts(&facts);
    host_try(&trial);
    AUTO_FINDINGS struct findings findings = {0};
    host_diagnose(&facts, &trial, &findings);
    return host_refusal(&findings, error);
}
