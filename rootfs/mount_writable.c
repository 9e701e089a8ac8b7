/* Mounts a writable layer over read-only ones: as an overlay, or where the store cannot hold an
 * overlay's upper layer, as a flat copy. Runs in init, as root of its namespaces. */
#include "rootfs/mount_private.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* The kernel refuses a layer that was mounted volatile before, in case the machine has crashed
 * since. No throwaway sandbox is resumed in a later boot. */
static void clear_volatile_mark(int folder, const char *upper)
{
    AUTO_FREE char *path = xasprintf(WORK_FOLDER "/work/incompat/volatile/dirty", upper);
    for (int level = 0; level < 3 && unlinkat(folder, path, level ? AT_REMOVEDIR : 0) == 0; level++)
        *strrchr(path, '/') = '\0';
}

static int mount_overlay(const int *lowers, size_t lower_count, int folder, const char *upper,
                         bool throwaway, struct error *error)
{
    /* Descriptor numbers as names need no escaping, show no host path inside, and let many layers
     * fit the one page that the options may fill. */
    AUTO_BUFFER struct buffer options = {.limit = 4095};
    buffer_printf(&options, "userxattr,upperdir=%d/%s,workdir=%d/" WORK_FOLDER, folder, upper,
                  folder, upper);
    /* Without this, unmounting syncs the whole filesystem that the store is on. */
    if (throwaway) {
        clear_volatile_mark(folder, upper);
        buffer_append_text(&options, ",volatile");
    }
    for (size_t i = 0; i < lower_count; i++)
        buffer_printf(&options, "%s%d", i == 0 ? ",lowerdir=" : ":", lowers[i]);
    if (options.overflowed)
        return fail(error, "the image has too many layers (%zu)", lower_count);

    AUTO_FREE char *target = xasprintf("%d/%s", folder, upper);
    if (mount("overlay", target, "overlay", MS_NODEV, options.data) < 0)
        return fail_errno(error, "cannot mount an overlay");
    return 0;
}

/* The mark is made in one step, and for a sandbox that stays only once the copy is on the disk. */
static int finish(const struct layers_copy *copy, bool throwaway)
{
    AUTO_FREE char *bytes = xasprintf("%" PRIu64, copy->bytes);
    if (!throwaway && syncfs(copy->work) < 0)
        return -1;
    return replace_file(copy->work, FLAT_MARK, bytes, strlen(bytes), !throwaway);
}

/* Unless an earlier start did. */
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

int mount_writable(const struct mount_plan *plan, const int *lowers, size_t lower_count, int folder,
                   const char *upper, struct error *error)
{
    if (plan->flat ? fill(plan, lowers, lower_count, folder, upper, error) < 0 ||
                         bind_onto_itself(folder, upper, MOUNT_ATTR_NODEV, error) < 0
                   : mount_overlay(lowers, lower_count, folder, upper, plan->throwaway, error) < 0)
        return -1;
    int top = openat(folder, upper, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return top < 0 ? fail_errno(error, "cannot open %s/%s", plan->folder, upper) : top;
}
