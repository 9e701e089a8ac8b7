/* Decides whether a sandbox may nest, and lists what it is then given: hutch, the libraries that
 * hutch needs, and the images. Runs in the supervisor, with the caller's rights. */
#include "rootfs/mount_private.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define HELPERS "libexec/hutch"
#define DATA "share/hutch"
#define LAUNCHER HELPERS "/hutch-launch"

static void add_pair(struct strings *pairs, const char *folder, const char *name, const char *value)
{
    AUTO_FREE char *target = xasprintf(NESTED_PREFIX "/%s%s%s", folder, *name ? "/" : "", name);
    for (size_t i = 0; i < pairs->count; i += 2)
        if (strcmp(pairs->items[i], target) == 0)
            return;
    strings_add(pairs, target);
    strings_add(pairs, value);
}

/* Each line that matters reads "NAME => PATH (ADDRESS)". Returns whether there was any. */
static bool add_libraries(struct mount_plan *plan, char *listing)
{
    bool any = false;
    for (char *line; (line = strsep(&listing, "\n"));) {
        char *arrow = strstr(line, " => /");
        char *end = strrchr(line, '(');
        if (!arrow || !end || end < arrow)
            continue;
        *arrow = end[-1] = '\0';
        add_pair(&plan->nested_mounts, NESTED_LIBRARIES, basename(line + strspn(line, "\t ")),
                 arrow + strlen(" => "));
        any = true;
    }
    return any;
}

/* Only the loader knows which files it would load. A program that needs none runs as it is; so
 * does one that lacks a library, and then says which. */
static void add_program(struct mount_plan *plan, const char *loader, const char *folder,
                        const char *name)
{
    AUTO_FREE char *relative = xasprintf("%s/%s", folder, name);
    AUTO_FREE char *path = installed_path(relative);
    AUTO_FREE char *launcher = installed_path(LAUNCHER);
    AUTO_BUFFER struct buffer listing = {0};
    struct error ignored;
    bool is_dynamic = run_system_program((const char *[]){loader, "--list", path, NULL}, &listing,
                                         &ignored) == 0 &&
                      add_libraries(plan, listing.data);
    add_pair(&plan->nested_mounts, folder, name, is_dynamic ? launcher : path);
    if (is_dynamic)
        add_pair(&plan->nested_mounts, NESTED_PROGRAMS, name, path);
}

static int list_installed(const char *folder, struct strings *names, struct error *error)
{
    AUTO_FREE char *path = installed_path(folder);
    AUTO_DIR DIR *dir = open_dir(AT_FDCWD, path);
    if (!dir)
        return fail_errno(error, "cannot list %s", path);
    for (const struct dirent *entry; (entry = next_entry(dir));)
        strings_add(names, entry->d_name);
    return 0;
}

static int add_install(struct mount_plan *plan, struct error *error)
{
    Dl_info loader;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number */
    if (!dladdr((void *)getauxval(AT_BASE), &loader))
        return fail(error, "cannot find hutch's dynamic loader; run hutch directly");
    AUTO_STRINGS struct strings helpers = {0};
    AUTO_STRINGS struct strings data = {0};
    if (list_installed(HELPERS, &helpers, error) < 0 || list_installed(DATA, &data, error) < 0)
        return -1;

    add_pair(&plan->nested_mounts, NESTED_LOADER, "", loader.dli_fname);
    add_program(plan, loader.dli_fname, "bin", "hutch");
    for (size_t i = 0; i < helpers.count; i++)
        add_program(plan, loader.dli_fname, HELPERS, helpers.items[i]);
    AUTO_FREE char *folder = installed_path(DATA);
    for (size_t i = 0; i < data.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, data.items[i]);
        if (is_installed_data(data.items[i]))
            add_pair(&plan->nested_mounts, DATA, data.items[i], path);
    }
    return 0;
}

/* A hutch that was itself provided passes on what it got. */
static int add_hutch(struct mount_plan *plan, struct error *error)
{
    static const char *const parts[] = {"bin", HELPERS, DATA, NESTED_LIBRARIES, NESTED_PROGRAMS};
    if (!hutch_is_nested())
        return add_install(plan, error);
    for (size_t i = 0; i < COUNT(parts); i++) {
        AUTO_FREE char *path = installed_path(parts[i]);
        add_pair(&plan->nested_mounts, parts[i], "", path);
    }
    return 0;
}

/* A record is copied, since only the caller may read it. One that is damaged is left out. */
static void add_image(struct mount_plan *plan, const char *name)
{
    struct error ignored;
    __attribute__((cleanup(image_free))) struct image image = {0};
    AUTO_JSON cJSON *record = image_read_record(plan->store, name, &ignored);
    if (!record || image_from_record(record, name, &image, &ignored) < 0)
        return;
    for (size_t i = 0; i < image.layers.count; i++) {
        AUTO_FREE char *path = layer_path(plan->store, image.layers.items[i]);
        add_pair(&plan->nested_mounts, STORE_LAYERS, image.layers.items[i], path);
    }
    AUTO_FREE char *file = image_record_file(name);
    AUTO_BUFFER struct buffer text = {0};
    json_append_line(&text, record);
    add_pair(&plan->nested_files, STORE_IMAGES, file, buffer_text(&text));
}

/* The kernel keeps a mount point from being renamed or removed only in namespaces that have the
 * mount, and a command that may nest can make one that has not. */
static int check_nothing_is_pinned(const struct mount_plan *plan, struct error *error)
{
    for (size_t i = 0; i < plan->spec->volume_count; i++) {
        const struct volume *volume = &plan->spec->volumes[i];
        if (volume->mode != VOLUME_RW || is_own_file(plan, volume->source))
            continue;
        for (size_t j = plan->pinned.count; j-- > 0;) {
            const char *inside = path_within(plan->pinned.items[j], volume->source);
            if (inside && *inside)
                return fail(error,
                            "a sandbox that may nest could replace %s through the writable volume "
                            "%s, and that leads to hutch or its store; mount a narrower folder, "
                            "or use :ro or :overlay",
                            plan->pinned.items[j], volume->source);
        }
    }
    return 0;
}

int nested_plan(struct mount_plan *plan, struct error *error)
{
    if (plan->has_host_root)
        return fail(error, "cannot nest here: the sandbox's root would be the host's root, and "
                           "only covers on /proc and /sys hold that in; run hutch as an ordinary "
                           "user, as with `docker run --user`");
    AUTO_STRINGS struct strings names = {0};
    if (check_nothing_is_pinned(plan, error) < 0 || add_hutch(plan, error) < 0 ||
        images_list(plan->store, &names, error) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        add_image(plan, names.items[i]);
    return 0;
}

void mounts_add_environment(const struct mounts_spec *spec, struct strings *env)
{
    if (!spec->nested)
        return;
    const char *path = env_get(env, "PATH");
    AUTO_FREE char *longer = xasprintf("PATH=" NESTED_PREFIX "/bin:%s", path);
    env_put(env, longer);
    if (!env_get(env, "HUTCH_HOME"))
        strings_add(env, "HUTCH_HOME=" NESTED_HOME);
}
