/* --gpus: NVIDIA's devices and driver, as mounts. Runs outside the sandbox, as the caller.
 *
 * They are looked up at each start, since a driver's files change their names with its version. */
#include "sandbox/spec_options.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MAX_GPUS 64
#define CHOSEN "device="
/* In the tmpfs of /dev, so that no mount point shows in a diff or a snapshot. */
#define DRIVER "/dev/gpu-driver"

/* Kubernetes' device plugins use the first. */
#define LIBRARY_FOLDERS "{/usr/local/nvidia/lib64,/usr/lib/*-linux-gnu,/usr/lib64,/usr/lib}"
#define LIBRARIES                                                                                 \
    "lib{cuda,cudadebugger,nvcuvid,nvidia-{allocator,cfg,encode,gpucomp,ml,nvvm*,opencl,pkcs11*," \
    "ptxjitcompiler}}.so*"
#define PROGRAMS "{/usr/local/nvidia/bin,/usr/bin}/nvidia-smi"

static int choose_gpus(const char *list, struct gpus *gpus)
{
    AUTO_FREE char *copy = xstrdup(list);
    for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
        uint64_t number;
        if (!parse_unsigned(word + strspn(word, " "), &number) || number >= MAX_GPUS)
            return -1;
        gpus->chosen |= UINT64_C(1) << number;
    }
    return 0;
}

int apply_gpus(struct spec *spec, const char *text, struct error *error)
{
    struct gpus *gpus = &spec->gpus;
    *gpus = (struct gpus){.all = strcasecmp(text, "all") == 0};
    if (gpus->all || strcasecmp(text, "none") == 0 || parse_unsigned(text, &gpus->count))
        return 0;
    if (strncasecmp(text, CHOSEN, strlen(CHOSEN)) == 0 &&
        choose_gpus(text + strlen(CHOSEN), gpus) == 0)
        return 0;
    return fail(error, "'%.100s' names no GPUs; write all, a count, or numbers as in device=0,1",
                text);
}

bool spec_has_gpus(const struct spec *spec)
{
    return spec->gpus.all || spec->gpus.count > 0 || spec->gpus.chosen != 0;
}

static int add_device(struct spec *spec, const char *path, struct error *error)
{
    AUTO_FREE char *source = realpath(path, NULL);
    if (!source)
        return fail_errno(error, "cannot use %s", path);
    AUTO_FREE char *device = xasprintf("%s:%s", source, path);
    return apply_device(spec, device, error);
}

static int add_cards(struct spec *spec, struct error *error)
{
    const struct gpus *gpus = &spec->gpus;
    uint64_t added = 0;
    for (int number = 0; number < MAX_GPUS; number++) {
        AUTO_FREE char *path = xasprintf("/dev/nvidia%d", number);
        bool is_chosen = gpus->chosen >> number & 1;
        bool exists = access(path, F_OK) == 0;
        if (is_chosen && !exists)
            return fail_as(error, "not_found", "there is no GPU %s; see `nvidia-smi -L`", path);
        if (!exists || !(is_chosen || gpus->all || added < gpus->count))
            continue;
        if (add_device(spec, path, error) < 0)
            return -1;
        added++;
    }
    if (added == 0)
        return fail_as(error, "not_found",
                       "there is no NVIDIA GPU in /dev; load its driver, or give this container "
                       "one. For another maker's, use --device");
    if (added < gpus->count)
        return fail_as(error, "not_found", "there are only %d GPUs; ask for fewer", (int)added);
    return 0;
}

static int add_control_devices(struct spec *spec, struct error *error)
{
    static const char *const paths[] = {"/dev/nvidiactl", "/dev/nvidia-uvm"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        if (access(paths[i], F_OK) < 0)
            return fail_as(error, "not_found", "CUDA needs %s; run `nvidia-modprobe -u -c 0`",
                           paths[i]);
        if (add_device(spec, paths[i], error) < 0)
            return -1;
    }
    return 0;
}

/* Of files with one name, the first wins. `names` gets those that were added. */
static int add_files(struct spec *spec, const char *pattern, const char *folder,
                     struct strings *names, struct error *error)
{
    __attribute__((cleanup(globfree))) glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *name = basename(found.gl_pathv[i]);
        AUTO_FREE char *source = realpath(found.gl_pathv[i], NULL);
        if (!source || strings_contain(names, name))
            continue;
        strings_add(names, name);
        AUTO_FREE char *volume = xasprintf("%s:%s/%s:ro", source, folder, name);
        if (apply_volume(spec, volume, error) < 0)
            return -1;
    }
    return 0;
}

static void put_first(struct strings *env, const char *name, const char *folder)
{
    const char *old = env_get(env, name);
    bool has_old = old && *old;
    AUTO_FREE char *longer =
        xasprintf("%s=%s%s%s", name, folder, has_old ? ":" : "", has_old ? old : "");
    env_put(env, longer);
}

int spec_add_gpus(struct spec *spec, struct strings *env, struct error *error)
{
    AUTO_STRINGS struct strings names = {0};
    if (!spec_has_gpus(spec))
        return 0;
    if (add_cards(spec, error) < 0 || add_control_devices(spec, error) < 0 ||
        add_files(spec, LIBRARY_FOLDERS "/" LIBRARIES, DRIVER "/lib", &names, error) < 0 ||
        add_files(spec, PROGRAMS, DRIVER "/bin", &names, error) < 0) {
        error_prepend(error, "--gpus: ");
        return -1;
    }
    if (!strings_contain(&names, "libcuda.so.1"))
        return fail_as(error, "not_found",
                       "--gpus: the driver's libcuda.so.1 is not in /usr/lib or "
                       "/usr/local/nvidia/lib64; install NVIDIA's driver libraries");
    put_first(env, "LD_LIBRARY_PATH", DRIVER "/lib");
    put_first(env, "PATH", DRIVER "/bin");
    return 0;
}
