/* The image "host": the machine's programs, read-only, around a generated /etc. Runs in init, as
 * root of its namespaces. */
#include "rootfs/mount_private.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* A list of what is shown, and not of what is hidden: /etc is full of secrets. */
static const struct {
    const char *folder;
    const char *names; /* for fnmatch */
} shown[] = {
    {"", "@(usr|bin|sbin|lib|lib32|lib64|libx32)"},
    {"/etc", "@(alternatives|fonts|groff|ld.so.cache|ld.so.conf|ld.so.conf.d|terminfo|"
             "debian_version|os-release|localtime|timezone|locale.alias|magic|mime.types|"
             "protocols|services|inputrc|shells|java-*|perl|python3*)"},
    {"/etc/ssl", "@(certs|openssl.cnf)"},
    {"/etc/pki", "ca-trust"},
    {"/etc/pki/tls", "certs"},
};

static const struct {
    const char *path;
    mode_t mode;
} folders[] = {
    {"etc", 0755},     {"etc/ssl", 0755}, {"etc/pki", 0755},  {"etc/pki/tls", 0755},
    {"home", 0755},    {"mnt", 0755},     {"opt", 0755},      {"root", 0700},
    {"run", 0755},     {"srv", 0755},     {"var", 0755},      {"var/cache", 0755},
    {"var/lib", 0755}, {"var/log", 0755}, {"var/tmp", 01777},
};

static const struct {
    const char *path, *text;
} files[] = {
    {"etc/passwd", "root:x:0:0:root:/root:/bin/bash\n"
                   "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"},
    {"etc/group", "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"},
    {"etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"},
};

void host_image_paths(struct strings *found)
{
    for (size_t i = 0; i < COUNT(shown); i++) {
        AUTO_DIR DIR *dir = open_dir(AT_FDCWD, *shown[i].folder ? shown[i].folder : "/");
        for (const struct dirent *entry; dir && (entry = next_entry(dir));)
            if (fnmatch(shown[i].names, entry->d_name, FNM_EXTMATCH) == 0)
                strings_take(found, xasprintf("%s/%s", shown[i].folder, entry->d_name));
    }
}

/* A link stays a link; anything else gets an empty mount point. */
static int make_stand_in(int layer, const char *path)
{
    struct stat status;
    char target[PATH_MAX] = "";
    if (lstat(path, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode))
        return mkdirat(layer, path + 1, 0755);
    if (!S_ISLNK(status.st_mode))
        return create_file(layer, path + 1, 0644, "");
    return readlink(path, target, sizeof(target) - 1) < 0 ? -1 : symlinkat(target, layer, path + 1);
}

/* What exists is kept: a sandbox that is resumed has its layer already. */
int host_image_fill(int layer, struct error *error)
{
    for (size_t i = 0; i < COUNT(folders); i++)
        if ((mkdirat(layer, folders[i].path, 0700) < 0 && errno != EEXIST) ||
            fchmodat(layer, folders[i].path, folders[i].mode, 0) < 0)
            return fail_errno(error, "cannot make /%s", folders[i].path);
    for (size_t i = 0; i < COUNT(files); i++)
        if (create_file(layer, files[i].path, 0644, files[i].text) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot write /%s", files[i].path);

    AUTO_STRINGS struct strings found = {0};
    host_image_paths(&found);
    for (size_t i = 0; i < found.count; i++)
        if (make_stand_in(layer, found.items[i]) < 0 && errno != EEXIST)
            return fail_errno(error, "cannot make %s", found.items[i]);
    return 0;
}

int host_image_mount(const struct store *store, int root, struct error *error)
{
    AUTO_STRINGS struct strings found = {0};
    host_image_paths(&found);
    for (size_t i = 0; i < found.count; i++) {
        const char *path = found.items[i];
        struct stat status;
        if (lstat(path, &status) < 0 || S_ISLNK(status.st_mode))
            continue;
        uint64_t attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID;
        AUTO_CLOSE int tree = bind_tree(AT_FDCWD, path, attributes, root, path, error);
        if (tree < 0 || cover_store(store, tree, path, error) < 0)
            return -1;
    }
    return 0;
}
