/* Where the store cannot hold an overlay's upper layer, copies the lower layers into the writable
 * one and mounts that alone. Runs in init, as root of its namespaces. */
#include "rootfs/mount_private.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The mark is made in one step, and for a sandbox that stays only once the copy is on the disk. */
static int finish(const struct layers_copy *copy, bool throwaway)
{
    AUTO_FREE char *bytes = xasprintf("%" PRIu64, copy->bytes);
    if (!throwaway && syncfs(copy->work) < 0)
        return -1;
    return replace_file(copy->work, FLAT_MARK, bytes, strlen(bytes), !throwaway);
}

static int fill(const struct mount_plan *plan, const int *lowers, size_t lower_count, int folder,
                const char *upper, struct error *error)
{
    AUTO_FREE char *work_name = xasprintf(WORK_FOLDER, upper);
    AUTO_CLOSE int work = openat(folder, work_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct layers_copy copy = {lowers, lower_count, folder, upper, work};
    if (work < 0 || fstatat(folder, "../..", &copy.skipped, 0) < 0)
        return fail_errno(error, "cannot open %s/%s", plan->folder, work_name);
    if (faccessat(work, FLAT_MARK, F_OK, AT_EACCESS) == 0)
        return 0;
    if (layers_copy(&copy, error) < 0)
        return -1;
    if (finish(&copy, plan->throwaway) < 0)
        return fail_errno(error, "cannot write in %s/%s", plan->folder, work_name);
    return 0;
}

int mount_flat(const struct mount_plan *plan, int target, const int *lowers, size_t lower_count,
               int folder, const char *upper, struct error *error)
{
    if (fill(plan, lowers, lower_count, folder, upper, error) < 0)
        return -1;
    AUTO_CLOSE int tree = detach_tree(folder, upper, MOUNT_ATTR_NODEV, error);
    return tree < 0 ? -1 : move_tree(tree, target, upper, error);
}
