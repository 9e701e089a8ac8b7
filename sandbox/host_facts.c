/* Reads what explains a failed step, and foretells the steps behind it. Runs as the caller. */
#include "policies/policies.h"
#include "sandbox/host.h"

#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

/* About what the kernel gives a machine with 4 GiB. */
#define SUGGESTED_QUOTA 15000

static bool file_says(const char *path, const char *line)
{
    char text[32];
    return read_line_file(AT_FDCWD, path, text, sizeof(text)) > 0 && strcmp(text, line) == 0;
}

/* In a confined sandbox, init is not process 1. */
static bool descends_from_init(void)
{
    AUTO_CLOSE int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct proc_entry entry = {.parent = getppid()};
    do {
        AUTO_FREE char *name = xasprintf("/proc/%d/comm", entry.parent);
        if (file_says(name, "hutch-init\n"))
            return true;
    } while (proc_read_entry(proc, entry.parent, &entry) == 0);
    return false;
}

static enum outer find_outer(void)
{
    if (descends_from_init())
        return OUTER_HUTCH;
    if (getenv("KUBERNETES_SERVICE_HOST"))
        return OUTER_POD;
    if (access("/run/.containerenv", F_OK) == 0)
        return OUTER_PODMAN;
    return access("/.dockerenv", F_OK) == 0 ? OUTER_DOCKER : OUTER_NONE;
}

/* The kernel keeps these folders empty for other filesystems, so a mount there hides nothing. */
static bool hides_part_of_proc(const char *point)
{
    return starts_with(point, "/proc/") && strcmp(point, "/proc/sys/fs/binfmt_misc") != 0 &&
           strcmp(point, "/proc/fs/nfsd") != 0 && strcmp(point, "/proc/xen") != 0;
}

static void read_mounts(struct host_facts *facts)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return;
    /* The table lists only what is mounted at or below the process's root. */
    facts->in_chroot = true;
    for (const struct mntent *mount; (mount = getmntent(table));) {
        if (strcmp(mount->mnt_dir, "/") == 0)
            facts->in_chroot = false;
        if (!facts->proc_cover[0] && hides_part_of_proc(mount->mnt_dir))
            snprintf(facts->proc_cover, sizeof(facts->proc_cover), "%s", mount->mnt_dir);
    }
    endmntent(table);
}

static void read_quotas(struct host_facts *facts)
{
    static const char *const kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"};
    AUTO_BUFFER struct buffer settings = {0};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        AUTO_FREE char *path = xasprintf("/proc/sys/user/max_%s_namespaces", kinds[i]);
        if (file_says(path, "0\n"))
            buffer_printf(&settings, "%suser.max_%s_namespaces=%d", settings.size ? " " : "",
                          kinds[i], SUGGESTED_QUOTA);
    }
    snprintf(facts->zero_quotas, sizeof(facts->zero_quotas), "%s", buffer_text(&settings));
}

void host_read_facts(struct host_facts *facts)
{
    *facts = (struct host_facts){
        .outer = find_outer(),
        .has_seccomp_filter = prctl(PR_GET_SECCOMP) != 0,
        .is_administrator = has_capability(CAP_SYS_ADMIN),
        .apparmor_restricts =
            file_says("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"),
        .userns_clone_is_off = file_says("/proc/sys/kernel/unprivileged_userns_clone", "0\n"),
        .cannot_map_root = geteuid() == 0 && !has_capability(CAP_SETFCAP),
    };
    struct utsname system;
    if (uname(&system) == 0)
        snprintf(facts->kernel, sizeof(facts->kernel), "%s", system.release);
    char *label = facts->apparmor_label;
    if (read_line_file(AT_FDCWD, "/proc/self/attr/apparmor/current", label,
                       sizeof(facts->apparmor_label)) < 0)
        label[0] = '\0';
    label[strcspn(label, "\n")] = '\0';
    read_mounts(facts);
    read_quotas(facts);
}
