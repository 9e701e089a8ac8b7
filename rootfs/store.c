/* Opens the store, and makes it on first use. Runs as the caller, outside any sandbox. */
#include "rootfs/store.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define STORE_FORMAT 1
#define STORE_RECORD "store.json"
/* Made first and renamed last: a folder that has it is a store whose making was cut short. */
#define STORE_RECORD_PENDING "store.json.new"
#define MAX_NAME_LENGTH 200
#define FUSE_TYPE 0x65735546 /* in the kernel's headers only from 5.17 */
#define USE_ANOTHER "set HUTCH_HOME to another folder"

static char *store_location(struct error *error)
{
    const char *own = getenv("HUTCH_HOME");
    if (own && *own)
        return xstrdup(own);
    const char *data = getenv("XDG_DATA_HOME");
    if (data && data[0] == '/')
        return xasprintf("%s/hutch", data);
    const char *home = getenv("HOME");
    if (home && *home)
        return xasprintf("%s/.local/share/hutch", home);
    error_set(error, "failed", 0,
              "cannot tell where to keep images and sandboxes; set HUTCH_HOME or HOME");
    return NULL;
}

static int locate(struct store *store, struct error *error)
{
    AUTO_FREE char *location = store_location(error);
    if (!location)
        return -1;
    AUTO_FREE char *here = *location == '/' ? NULL : getcwd(NULL, 0);
    store->location = here ? xasprintf("%s/%s", here, location) : xstrdup(location);
    return 0;
}

static int open_top_folder(struct store *store, struct stat *status, struct error *error)
{
    const char *location = store->location;
    store->path = realpath(location, NULL);
    if (!store->path && errno == ENOENT && make_directories(AT_FDCWD, location, 0700) == 0)
        store->path = realpath(location, NULL);
    if (store->path)
        store->fd = open(store->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    int found = -1;
    if (store->fd >= 0)
        found = fstat(store->fd, status);
    else if (store->path && errno == EACCES)
        found = stat(store->path, status);
    if (found == 0 && status->st_uid != geteuid())
        return fail_as(error, "permission_denied",
                       "the store %s belongs to user %u, and you are user %u; " USE_ANOTHER,
                       store->path, status->st_uid, geteuid());
    if (found < 0 || store->fd < 0) {
        error_set_errno(error, "cannot open the store %s", location);
        return fail_hint(error, USE_ANOTHER);
    }
    return 0;
}

int store_lock(const struct store *store, const char *folder, int operation, struct error *error)
{
    AUTO_CLOSE int fd = openat(store->fd, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) < 0)
        return fail_errno(error, "cannot lock %s/%s", store->path, folder);
    return take_fd(&fd);
}

/* Installed under ~/.local, hutch has its own data in the default store's folder. */
bool is_installed_data(const char *name)
{
    return strcmp(name, "policies") == 0 || strcmp(name, "deploy") == 0;
}

static int check_unused(const struct store *store, struct error *error)
{
    if (faccessat(store->fd, STORE_RECORD_PENDING, F_OK, 0) == 0)
        return 0;
    AUTO_DIR DIR *top = open_dir(store->fd, ".");
    if (!top)
        return fail_errno(error, "cannot list %s", store->path);
    for (const struct dirent *entry; (entry = next_entry(top));)
        if (strcmp(entry->d_name, "lost+found") != 0 && !is_installed_data(entry->d_name))
            return fail(error,
                        "%s is not a hutch store, and not empty (it holds '%s'); set HUTCH_HOME "
                        "to a new or empty folder",
                        store->path, entry->d_name);
    return 0;
}

static void describe_store(const struct id_map *ids, struct buffer *text)
{
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "format", STORE_FORMAT);
    cJSON *map = cJSON_AddObjectToObject(record, "ids");
    cJSON_AddStringToObject(map, "mode", id_mode_name(ids->mode));
    cJSON_AddNumberToObject(map, "root_uid", ids->root_uid);
    cJSON_AddNumberToObject(map, "root_gid", ids->root_gid);
    cJSON_AddNumberToObject(map, "other_uids", ids->other_uids);
    cJSON_AddNumberToObject(map, "other_gids", ids->other_gids);
    json_append_line(text, record);
}

static int lay_out(int top, const struct buffer *record)
{
    /* A setgid bit or default ACL from the folder above would spread to every file. */
    fremovexattr(top, "system.posix_acl_default");
    if (fchmod(top, 0700) < 0)
        return -1;
    AUTO_CLOSE int pending =
        openat(top, STORE_RECORD_PENDING, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (pending < 0)
        return -1;
    /* Only the top is private: a shifted root, given a descriptor, must pass the rest. */
    static const char *const folders[] = {STORE_IMAGES, STORE_LAYERS, STORE_SANDBOXES, STORE_WORK,
                                          STORE_SPENT};
    for (size_t i = 0; i < COUNT(folders); i++)
        if ((mkdirat(top, folders[i], 0755) < 0 && errno != EEXIST) ||
            fchmodat(top, folders[i], 0755, 0) < 0)
            return -1;
    if (write_all(pending, record->data, record->size) < 0 || fsync(pending) < 0 ||
        renameat(top, STORE_RECORD_PENDING, top, STORE_RECORD) < 0)
        return -1;
    return fsync(top);
}

static int make_store(const struct store *store, struct error *error)
{
    AUTO_CLOSE int lock = store_lock(store, ".", LOCK_EX, error);
    if (lock < 0)
        return -1;
    if (faccessat(store->fd, STORE_RECORD, F_OK, 0) == 0)
        return 0;
    struct id_map ids;
    if (check_unused(store, error) < 0 || id_map_choose(&ids, error) < 0)
        return -1;
    AUTO_BUFFER struct buffer record = {0};
    describe_store(&ids, &record);
    if (lay_out(store->fd, &record) < 0)
        return fail_errno(error, "cannot make a store in %s", store->path);
    return 0;
}

static bool read_id(const cJSON *map, const char *key, uint32_t *id)
{
    double number = json_number(map, key, -1);
    if (number < 0 || number >= UINT32_MAX)
        return false;
    *id = (uint32_t)number;
    return true;
}

static bool read_id_map(const cJSON *map, struct id_map *ids)
{
    for (ids->mode = IDS_SINGLE; ids->mode <= IDS_SAME_ROOT; ids->mode++)
        if (strcmp(json_string(map, "mode", ""), id_mode_name(ids->mode)) == 0)
            return read_id(map, "root_uid", &ids->root_uid) &&
                   read_id(map, "root_gid", &ids->root_gid) &&
                   read_id(map, "other_uids", &ids->other_uids) &&
                   read_id(map, "other_gids", &ids->other_gids);
    return false;
}

static int check_record(struct store *store, const cJSON *record, struct error *error)
{
    double format = json_number(record, "format", 0);
    if (format > STORE_FORMAT)
        return fail(error,
                    "the store %s has format %g, and this hutch knows only format %d; upgrade "
                    "hutch, or " USE_ANOTHER,
                    store->path, format, STORE_FORMAT);
    struct id_map *ids = &store->ids;
    if (format != STORE_FORMAT || !read_id_map(json_get(record, "ids"), ids))
        return fail(error, "%s/" STORE_RECORD " is damaged; restore it, or " USE_ANOTHER,
                    store->path);

    bool made_by_root = ids->mode == IDS_SHIFTED || ids->mode == IDS_SAME_ROOT;
    uid_t maker = made_by_root ? 0 : ids->root_uid;
    if (maker != geteuid())
        return fail_as(error, "permission_denied",
                       "the store %s was made by user %u, and you are user %u; " USE_ANOTHER,
                       store->path, maker, geteuid());
    if (!made_by_root && ids->root_gid != getegid())
        return fail_as(error, "permission_denied",
                       "the store %s was made with group %u, and your group is now %u; go back "
                       "to that group, or " USE_ANOTHER,
                       store->path, ids->root_gid, getegid());
    return 0;
}

static int open_or_make(struct store *store, struct error *error)
{
    struct stat status;
    if (locate(store, error) < 0 || open_top_folder(store, &status, error) < 0)
        return -1;
    AUTO_JSON cJSON *record = json_read_file(store->fd, STORE_RECORD, error);
    if (!record && error->code == ENOENT) {
        if (make_store(store, error) < 0)
            return -1;
        record = json_read_file(store->fd, STORE_RECORD, error);
    }
    if (!record) {
        error_prepend(error, "the store %s is damaged: ", store->path);
        return fail_hint(error, "restore that file, or " USE_ANOTHER);
    }
    if (check_record(store, record, error) < 0)
        return -1;
    /* Layers hold setuid programs, and sandboxes hold sockets. */
    if ((status.st_mode & 077) && fchmod(store->fd, 0700) < 0)
        return fail_errno(error, "cannot make %s private", store->path);
    return 0;
}

int store_open(struct store *store, struct error *error)
{
    *store = (struct store){.fd = -1};
    if (open_or_make(store, error) == 0)
        return 0;
    store_close(store);
    return -1;
}

int store_peek(struct store *store, struct error *error)
{
    *store = (struct store){.fd = -1};
    if (locate(store, error) < 0)
        return -1;
    struct stat status;
    if (stat(store->location, &status) < 0 && errno == ENOENT)
        return 0;
    if (open_top_folder(store, &status, error) < 0)
        return -1;
    AUTO_JSON cJSON *record = json_read_file(store->fd, STORE_RECORD, error);
    if (record)
        return check_record(store, record, error) < 0 ? -1 : 1;
    if (error->code == ENOENT)
        return check_unused(store, error);
    return fail_hint(error, "restore that file in %s, or " USE_ANOTHER, store->path);
}

void store_close(struct store *store)
{
    if (store->path) /* so a zeroed store may be closed too */
        close_fd(&store->fd);
    free(store->path);
    free(store->location);
    store->path = store->location = NULL;
}

const char *unfit_for_overlays(int folder)
{
    static const struct {
        uint32_t type;
        const char *name;
    } unfit[] = {
        {OVERLAYFS_SUPER_MAGIC, "overlayfs"}, {NFS_SUPER_MAGIC, "NFS"}, {V9FS_MAGIC, "9p"},
        {ECRYPTFS_SUPER_MAGIC, "eCryptfs"},   {FUSE_TYPE, "FUSE"},
    };
    struct statfs filesystem = {0};
    fstatfs(folder, &filesystem);
    for (size_t i = 0; i < COUNT(unfit); i++)
        if ((uint32_t)filesystem.f_type == unfit[i].type)
            return unfit[i].name;
    return NULL;
}

int check_name(const char *what, const char *name, const char *also_allowed, struct error *error)
{
    static const char alphanumeric[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const char *extras = also_allowed ? also_allowed : "";
    if (strlen(name) > MAX_NAME_LENGTH)
        return fail_as(error, "invalid_params", "the %s name '%.20s...' is over %d characters long",
                       what, name, MAX_NAME_LENGTH);
    bool valid = name[0] && strchr(alphanumeric, name[0]);
    for (const char *c = name; valid && *c; c++)
        valid = strchr(alphanumeric, *c) || strchr("_.-", *c) || strchr(extras, *c);
    if (!valid)
        return fail_as(error, "invalid_params",
                       "'%s' is not a valid %s name; begin with a letter or digit, and use only "
                       "those and _.-%s",
                       name, what, extras);
    return 0;
}
