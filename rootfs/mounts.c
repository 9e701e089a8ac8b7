/* Builds a sandbox's file tree, in order. Runs in init, which closes all descriptors afterwards, so
 * none is closed here. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_folder(int dir, const char *path, struct error *error)
{
    int fd = openat(dir, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? fail_errno(error, "cannot open %s", path) : fd;
}

/* overlayfs takes only layers that were opened in the mount namespace that mounts them, so the
 * supervisor's descriptors are of no use here. Returns the count; the top layer comes first. */
static int open_layers(const struct mount_plan *plan, int folder, int *lowers, struct error *error)
{
    int store = open_folder(AT_FDCWD, plan->store->path, error);
    if (store < 0)
        return -1;
    int count = 0;
    lowers[count++] = open_folder(store, STORE_SKELETON, error);
    if (plan->layers->count == 0)
        lowers[count++] = open_folder(folder, SANDBOX_HOST_LAYER, error);
    for (size_t i = plan->layers->count; i-- > 0;) {
        AUTO_FREE char *path = xasprintf(STORE_LAYERS "/%s", plan->layers->items[i]);
        AUTO_FREE char *outer = xasprintf(NESTED_PREFIX "/%s", path);
        int own = open_folder(store, path, error);
        lowers[count++] = own >= 0 ? own : open(outer, O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    for (int i = 0; i < count; i++)
        if (lowers[i] < 0)
            return -1;
    return count;
}

static int read_host_files(struct host_files *host, struct error *error)
{
    host->hosts.limit = host->resolver.limit = 2 * MIB;
    if (read_file(AT_FDCWD, "/etc/hosts", &host->hosts) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read /etc/hosts");
    if (read_file(AT_FDCWD, "/etc/resolv.conf", &host->resolver) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot read /etc/resolv.conf");
    return 0;
}

static int detach_tools(const struct mount_plan *plan, int *tree, struct error *error)
{
    if (!plan->tools)
        return 0;
    uint64_t attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
    *tree = detach_tree(AT_FDCWD, plan->tools, attributes, error);
    return *tree < 0 ? -1 : 0;
}

static int mount_root(const struct mount_plan *plan, int folder, const int *lowers, int count,
                      struct error *error)
{
    int root = mount_writable(plan, lowers, (size_t)count, folder, SANDBOX_UPPER, error);
    if (root < 0 && !plan->flat)
        return fail_hint(error,
                         "the filesystem of the store %s may not support that: set HUTCH_HOME to "
                         "a folder on ext4, xfs or btrfs",
                         plan->store->path);
    return root;
}

static int build(const struct mount_plan *plan,
                 int (*join_network)(const struct mount_plan *, struct error *),
                 struct error *error)
{
    const struct mounts_spec *spec = plan->spec;
    bool is_host_image = plan->layers->count == 0;
    AUTO_FREE int *lowers = xcalloc(plan->layers->count + 2, sizeof(int));
    AUTO_FREE int *trees = xcalloc(
        spec->volume_count + spec->device_count + plan->nested_mounts.count / 2, sizeof(int));
    struct host_files host = {0};

    /* Mounts that the host makes later must not appear inside. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        error_set_errno(error, "cannot make the sandbox's mounts private");
        return fail_hint(error, "a security module such as AppArmor may forbid mounts here");
    }

    /* All that needs the caller's own rights comes before the change of ids. Volumes are copied
     * before anything is mounted, so that none can contain the new root. */
    int folder = open_folder(AT_FDCWD, plan->folder, error);
    int lower_count = folder < 0 ? -1 : open_layers(plan, folder, lowers, error);
    int tools = -1;
    if (lower_count < 0 || detach_tools(plan, &tools, error) < 0 ||
        detach_extras(plan, trees, error) < 0 ||
        (plan->host_network && read_host_files(&host, error) < 0) ||
        id_map_become_root(&plan->store->ids, error) < 0)
        return -1;

    umask(022);
    if (chdir("/proc/self/fd") < 0)
        return fail_errno(error, "cannot enter /proc/self/fd");
    if (is_host_image && host_image_fill(lowers[1], error) < 0)
        return -1;
    int root = mount_root(plan, folder, lowers, lower_count, error);
    if (root < 0 || (is_host_image && host_image_mount(plan->store, root, error) < 0) ||
        mount_proc_and_dev(plan, &host, root, error) < 0 || join_network(plan, error) < 0 ||
        mount_sys(plan, root, error) < 0 ||
        (tools >= 0 && attach_tree(tools, root, TOOLS_TARGET, error) < 0) ||
        mount_extras(plan, trees, folder, root, error) < 0)
        return -1;

    /* Read-only comes last, since mount points and the working directory have to be made. */
    if (plan->workdir && open_inside(root, plan->workdir, true, error) < 0)
        return -1;
    if (spec->read_only && make_read_only(root) < 0)
        return fail_errno(error, "cannot make the root read-only");
    return fchdir(root) < 0 ? fail_errno(error, "cannot enter the new root") : 0;
}

int mounts_build(const struct mount_plan *plan,
                 int (*join_network)(const struct mount_plan *, struct error *),
                 struct error *error)
{
    /* A copy holds folders of every layer open, and nesting the layers of every image. Commands
     * must not inherit the higher limit. */
    struct rlimit files;
    bool raised = (plan->flat || plan->spec->nested) && getrlimit(RLIMIT_NOFILE, &files) == 0 &&
                  setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0;
    if (build(plan, join_network, error) < 0)
        return -1;
    if (raised && setrlimit(RLIMIT_NOFILE, &files) < 0)
        return fail_errno(error, "cannot restore the limit on open files");
    return 0;
}
