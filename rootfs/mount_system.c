/* Mounts /proc, /sys, /dev and the network's files in /etc. Runs in init, as root of its
 * namespaces. */
#include "rootfs/mount_private.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* In a user namespace, a new /proc or /sys must keep the way in which the host's records times. */
static unsigned long atime_flags_of(const char *path)
{
    struct statvfs host = {.f_flag = ST_RELATIME};
    statvfs(path, &host);
    unsigned long flags = host.f_flag & ST_NODIRATIME ? MS_NODIRATIME : 0;
    if (host.f_flag & ST_NOATIME)
        return flags | MS_NOATIME;
    return flags | (host.f_flag & ST_RELATIME ? 0 : MS_STRICTATIME);
}

/* `dev` is a tmpfs that was just mounted, so names in it can be trusted. */
static int mount_dev_nodes(int dev, struct error *error)
{
    static const struct {
        const char *name;
        unsigned major, minor;
    } nodes[] = {
        {"null", 1, 3},   {"zero", 1, 5},    {"full", 1, 7},
        {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0},
    };
    for (size_t i = 0; i < COUNT(nodes); i++) {
        char source[32];
        char target[32];
        snprintf(source, sizeof(source), "/dev/%s", nodes[i].name);
        snprintf(target, sizeof(target), "%d/%s", dev, nodes[i].name);
        if (mknodat(dev, nodes[i].name, S_IFREG, 0) < 0 ||
            mount(source, target, NULL, MS_BIND, NULL) < 0)
            return fail_errno(error, "cannot mount %s", source);
        AUTO_CLOSE int node = openat(dev, nodes[i].name, O_PATH | O_CLOEXEC);
        struct stat status;
        if (node < 0 || fstat(node, &status) < 0 || !S_ISCHR(status.st_mode) ||
            status.st_rdev != makedev(nodes[i].major, nodes[i].minor))
            return fail(error, "the host's %s is not that device; restore it with mknod", source);
        /* Read-only stops a chmod of the host's node, and does not stop writing to the device. */
        if (make_read_only(node) < 0)
            return fail_errno(error, "cannot make %s read-only", source);
    }
    return 0;
}

static int make_dev_links(int dev, struct error *error)
{
    static const struct {
        const char *name, *target;
    } links[] = {
        {"fd", "/proc/self/fd"},       {"stdin", "/proc/self/fd/0"}, {"stdout", "/proc/self/fd/1"},
        {"stderr", "/proc/self/fd/2"}, {"ptmx", "pts/ptmx"},
    };
    for (size_t i = 0; i < COUNT(links); i++)
        if (symlinkat(links[i].target, dev, links[i].name) < 0)
            return fail_errno(error, "cannot make /dev/%s", links[i].name);
    return 0;
}

/* apt prefers a proxy in its settings to the one in its environment, which is the allow-list's. */
static int hide_apt_proxy(int hidden, int root, struct error *error)
{
    static const char path[] = "/etc/apt/apt.conf.d/80hutch-network";
    AUTO_CLOSE int existing =
        open_resolved(root, path, O_PATH, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    if (existing < 0)
        return 0;
    if (create_file(hidden, "apt", 0644, "// Under an allow-list, apt uses $http_proxy.\n") < 0)
        return fail_errno(error, "cannot write %s", path);
    return bind_file(hidden, "apt", true, root, path, error);
}

/* The files live in the folder that devpts is about to cover, so they need no mount of their own
 * and never count as changes to the image. */
static int mount_etc_files(const struct mount_plan *plan, const struct host_files *host, int root,
                           struct error *error)
{
    AUTO_CLOSE int hidden = open_target(root, "/dev/pts", true, error);
    if (hidden < 0)
        return -1;
    AUTO_FREE char *hostname = xasprintf("%s\n", plan->hostname);
    AUTO_FREE char *own_line = xasprintf("127.0.1.1\t%s", hostname);
    AUTO_FREE char *hosts =
        xasprintf("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n%s%s%s",
                  plan->shares_hosts ? "" : own_line, plan->added_hosts ? plan->added_hosts : "",
                  buffer_text(&host->hosts));
    const char *resolver = plan->resolver ? plan->resolver : "# This sandbox has no network.\n";
    const struct {
        const char *path, *text;
    } files[] = {
        {"/etc/hostname", hostname},
        {"/etc/hosts", hosts},
        {"/etc/resolv.conf", plan->host_network ? buffer_text(&host->resolver) : resolver},
    };
    for (size_t i = 0; i < COUNT(files); i++) {
        const char *name = files[i].path + strlen("/etc/");
        if (create_file(hidden, name, 0644, files[i].text) < 0)
            return fail_errno(error, "cannot write %s", files[i].path);
        if (bind_file(hidden, name, plan->spec->read_only, root, files[i].path, error) < 0)
            return -1;
    }
    if (plan->shares_hosts && linkat(hidden, "hosts", hidden, "../" HOSTS_HANDLE, 0) < 0)
        return fail_errno(error, "cannot link /etc/hosts");
    return plan->hides_apt_proxy ? hide_apt_proxy(hidden, root, error) : 0;
}

static int mount_dev(const struct mount_plan *plan, const struct host_files *host, int root,
                     struct error *error)
{
    if (mount_new(root, "/dev", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=4m", error) < 0)
        return -1;
    AUTO_CLOSE int dev = open_target(root, "/dev", true, error);
    if (dev < 0 || mount_dev_nodes(dev, error) < 0 || make_dev_links(dev, error) < 0 ||
        mount_etc_files(plan, host, root, error) < 0)
        return -1;

    /* The supervisor opens terminals from outside; uid=0 makes them the sandbox's all the same.
     * Terminals are a pool that the whole machine shares, hence the cap. */
    char options[96];
    snprintf(options, sizeof(options), "newinstance,ptmxmode=666,mode=620,max=1024,uid=0,gid=%d",
             plan->store->ids.mode == IDS_SINGLE ? 0 : 5);
    if (mount_new(root, "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, options, error) < 0)
        return -1;
    snprintf(options, sizeof(options), "mode=1777,size=%" PRIu64, plan->spec->shm_size);
    return mount_new(root, "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, options, error);
}

static int cover_folders(int tree, const char *const *paths, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (cover_folder(tree, paths[i], error) < 0)
            return -1;
    return 0;
}

/* The host's comes with other filesystems beneath it, which are none of the sandbox's business. */
static int bind_sysfs(const struct mount_plan *plan, int root, struct error *error)
{
    static const char *const beneath[] = {
        "fs/cgroup",    "fs/bpf",         "fs/pstore",       "firmware",
        "kernel/debug", "kernel/tracing", "kernel/security",
    };
    static const char *const hosts_links[] = {"class/net", "devices/virtual/net"};
    uint64_t inert = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
    AUTO_CLOSE int sys = bind_tree(AT_FDCWD, "/sys", inert, root, "/sys", error);
    if (sys < 0 || cover_folders(sys, beneath, COUNT(beneath), error) < 0)
        return -1;
    return plan->host_network ? 0 : cover_folders(sys, hosts_links, COUNT(hosts_links), error);
}

static int mount_sysfs(const struct mount_plan *plan, int root, struct error *error)
{
    /* Only the owner of a network namespace may mount a sysfs for it. */
    if (plan->host_network)
        return bind_sysfs(plan, root, error);
    if (mount_new(root, "/sys", "sysfs", INERT | MS_RDONLY | atime_flags_of("/sys"), NULL, error) ==
        0)
        return 0;
    /* A new one would show what a container masks, so the kernel refuses it. */
    return error->code == EPERM ? bind_sysfs(plan, root, error) : -1;
}

static int guard_proc_entry(int root, int proc, const struct dirent *entry, struct error *error)
{
    static const char hidden[] = "@(acpi|asound|dynamic_debug|kcore|keys|kpage*|latency_stats|"
                                 "sched_debug|scsi|timer_list)";
    const char *name = entry->d_name;
    if (fnmatch(hidden, name, FNM_EXTMATCH) != 0)
        return bind_onto_itself(proc, name, MOUNT_ATTR_RDONLY, error);
    if (entry->d_type == DT_DIR)
        return cover_folder(proc, name, error);
    AUTO_CLOSE int place = openat(proc, name, O_PATH | O_CLOEXEC);
    if (place < 0)
        return fail_errno(error, "cannot look up %s", name);
    AUTO_CLOSE int empty = detach_tree(root, "dev/null", 0, error);
    return empty < 0 ? -1 : move_tree(empty, place, name, error);
}

/* Much of /proc and /sys asks only for the host's uid 0, with no capability. As the owner, that can
 * also change the mode of any file of /proc for the whole machine, so only the folders of processes
 * stay writable. */
static int guard_from_host_root(int root, struct error *error)
{
    static const char *const hidden[] = {"sys/firmware", "sys/devices/virtual/powercap"};
    AUTO_DIR DIR *proc = open_dir(root, "proc");
    if (!proc)
        return fail_errno(error, "cannot list /proc");
    for (const struct dirent *entry; errno = 0, (entry = next_entry(proc));) {
        bool is_of_process = isdigit((unsigned char)*entry->d_name) || entry->d_type == DT_LNK;
        if (!is_of_process && guard_proc_entry(root, dirfd(proc), entry, error) < 0) {
            error_prepend(error, "cannot guard /proc: ");
            return -1;
        }
    }
    if (errno)
        return fail_errno(error, "cannot list /proc");
    return cover_folders(root, hidden, COUNT(hidden), error);
}

/* The skeleton hides an image's links here, but a command that may nest can leave its own. A later
 * mount could turn such a link, and the supervisor would watch and signal by another /proc. */
static int refuse_linked_folders(int root, struct error *error)
{
    static const char *const names[] = {"proc", "dev", "sys"};
    for (size_t i = 0; i < COUNT(names); i++) {
        struct stat status;
        if (fstatat(root, names[i], &status, AT_SYMLINK_NOFOLLOW) < 0) {
            if (errno != ENOENT)
                return fail_errno(error, "cannot look up /%s in the sandbox", names[i]);
        } else if (S_ISLNK(status.st_mode)) {
            return fail(error,
                        "the sandbox's /%s has become a link; restore the sandbox, or remove it",
                        names[i]);
        }
    }
    return 0;
}

int mount_proc_and_dev(const struct mount_plan *plan, const struct host_files *host, int root,
                       struct error *error)
{
    if (refuse_linked_folders(root, error) < 0)
        return -1;
    if (mount_new(root, "/proc", "proc", INERT | atime_flags_of("/proc"), NULL, error) < 0) {
        if (error->code != EPERM)
            return -1;
        return fail_hint(
            error,
            "the outer container masks parts of it: give Docker --security-opt "
            "systempaths=unconfined, podman --security-opt 'unmask=/proc/*', or a pod procMount: Unmasked");
    }
    return mount_dev(plan, host, root, error);
}

int mount_sys(const struct mount_plan *plan, int root, struct error *error)
{
    if (mount_sysfs(plan, root, error) < 0)
        return -1;
    return plan->has_host_root ? guard_from_host_root(root, error) : 0;
}
