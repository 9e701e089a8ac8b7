/* Adds to the blockers of the full level what decides how well sandboxes work: the confined level,
 * the store, ids, limits and the network's device. Runs as the caller, and changes nothing. */
#include "cgroup/cgroup.h"
#include "policies/policies.h"
#include "rootfs/store.h"
#include "sandbox/host.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define TUN_DEVICE "/dev/net/tun"

/* An error's text is "what failed; the fix". */
static struct finding *add_error(struct findings *findings, const char *check, enum verdict verdict,
                                 const struct error *error)
{
    const char *fix = strstr(error->text, "; ");
    size_t length = fix ? (size_t)(fix - error->text) : strlen(error->text);
    struct finding *finding =
        findings_add(findings, check, verdict, "%.*s", (int)length, error->text);
    finding->fix = fix ? xstrdup(fix + strlen("; ")) : NULL;
    return finding;
}

static void refer_to_setup(struct finding *finding, const char *afterwards)
{
    AUTO_FREE char *command = host_setup_command();
    finding->fix = xasprintf("%s%s", command, afterwards);
    finding->setup_helps = true;
}

static bool check_confined(struct findings *findings)
{
    struct error error;
    if (confine_check(&error) < 0) {
        add_error(findings, "confined", VERDICT_LIMITED, &error);
        return false;
    }
    findings_add(findings, "confined", VERDICT_OK, "possible, with Landlock ABI %d",
                 landlock_abi());
    return true;
}

/* ---- The store ---- */

/* Where the store is, or would be made. */
static char *nearest_folder(const char *location)
{
    AUTO_FREE char *copy = xstrdup(location);
    char *folder = copy;
    while (access(folder, F_OK) < 0 && errno == ENOENT && strlen(folder) > 1)
        folder = dirname(folder);
    return xstrdup(folder);
}

/* An overlay notes in these which folders were replaced. The file that is tried has no name. */
static bool lacks_user_attributes(int folder)
{
    AUTO_CLOSE int file = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    return file >= 0 && fsetxattr(file, "user.hutch", "y", 1, 0) < 0 && errno == ENOTSUP;
}

static void check_store_folder(const struct host_facts *facts, const char *location, bool exists,
                               struct findings *findings)
{
    AUTO_FREE char *path = nearest_folder(location);
    AUTO_CLOSE int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statvfs filesystem;
    struct finding *finding;
    if (folder < 0 || faccessat(folder, ".", W_OK | X_OK, AT_EACCESS) < 0 ||
        fstatvfs(folder, &filesystem) < 0)
        finding = findings_add(findings, "store", VERDICT_BLOCKED, "cannot write to %s: %s", path,
                               strerror(errno));
    else if (unfit_for_overlays(folder))
        finding = findings_add(findings, "store", VERDICT_LIMITED,
                               "%s is on %s, so at the full level each sandbox copies its image",
                               location, unfit_for_overlays(folder));
    else if (filesystem.f_flag & ST_NOEXEC)
        finding = findings_add(findings, "store", VERDICT_LIMITED,
                               "%s is mounted noexec, so no image can be bootstrapped", location);
    else if (lacks_user_attributes(folder))
        finding = findings_add(
            findings, "store", VERDICT_LIMITED,
            "%s has no user attributes, so an image's folders cannot be replaced", location);
    else
        finding = findings_add(findings, "store", VERDICT_OK, "%s%s, %s free", location,
                               exists ? "" : " (not made yet)",
                               format_size(filesystem.f_bavail * filesystem.f_frsize).text);
    if (finding->verdict != VERDICT_OK)
        finding->fix =
            xstrdup(facts->outer == OUTER_NONE
                        ? "set HUTCH_HOME to a folder of yours on ext4, xfs or btrfs"
                        : "mount a volume that you can write to, and set HUTCH_HOME to it");
}

/* ---- Ids ---- */

static int do_nothing(void *argument, struct error *error)
{
    (void)argument;
    (void)error;
    return 0;
}

static void report_single_id(bool has_store, struct findings *findings)
{
    struct id_map range;
    struct error error;
    if (geteuid() == 0) {
        findings_add(findings, "ids", VERDICT_LIMITED, "one id: root may map no other here");
    } else if (id_map_choose_range(&range, &error) < 0) {
        error_prepend(&error, "one id: ");
        struct finding *finding = add_error(findings, "ids", VERDICT_LIMITED, &error);
        if (strcmp(error.kind, "not_found") == 0)
            refer_to_setup(finding, has_store ? ", and set HUTCH_HOME to a new folder" : "");
    } else if (has_store) {
        findings_add(findings, "ids", VERDICT_LIMITED,
                     "one id: the store was made without your range")
            ->fix = xstrdup("set HUTCH_HOME to a new folder");
    } else {
        findings_add(findings, "ids", VERDICT_LIMITED, "one id: HUTCH_IDS says so")->fix =
            xstrdup("unset HUTCH_IDS");
    }
}

/* `recorded` is the store's map, or NULL if there is no store yet. */
static void check_ids(const struct id_map *recorded, bool can_try, struct findings *findings)
{
    struct id_map map = recorded ? *recorded : (struct id_map){0};
    struct error error;
    if ((!recorded && id_map_choose(&map, &error) < 0) ||
        (can_try && id_map_run(&map, do_nothing, NULL, &error) < 0))
        add_error(findings, "ids", VERDICT_BLOCKED, &error);
    else if (map.mode == IDS_SINGLE)
        report_single_id(recorded != NULL, findings);
    else if (map.mode == IDS_SAME_ROOT)
        findings_add(findings, "ids", can_try ? VERDICT_OK : VERDICT_UNKNOWN,
                     "same-root: users inside keep their ids, root too");
    else
        findings_add(findings, "ids", can_try ? VERDICT_OK : VERDICT_UNKNOWN,
                     "%s: users inside are ids from %u%s", id_mode_name(map.mode), map.other_uids,
                     can_try ? "" : ", if those can be mapped");
}

/* ---- Limits and the network ---- */

static void advise_on_limits(struct finding *finding, const struct error *cause, enum outer outer)
{
    if (strcmp(cause->kind, SCOPE_NOT_DELEGATED) == 0 && geteuid() != 0)
        refer_to_setup(finding, ", then systemctl --user daemon-reexec");
    else if (strcmp(cause->kind, SCOPE_NO_MANAGER) == 0 && geteuid() != 0)
        refer_to_setup(finding, ", with the package dbus-user-session installed");
    else if (strcmp(cause->kind, SCOPE_WOULD_ESCAPE) == 0)
        finding->fix =
            xstrdup("give that unit Delegate=yes, and --cgroup-parent an empty cgroup in it");
    else if (outer != OUTER_NONE)
        finding->fix = xstrdup("put hard limits on the outer container or sandbox");
    else
        finding->fix = xstrdup("give --cgroup-parent an empty cgroup that is delegated to you");
}

static void check_limits(const struct host_facts *facts, struct findings *findings)
{
    static const struct {
        const char *controller, *flag;
    } limits[] = {{"memory", "--memory"}, {"cpu", "--cpus"}, {"pids", "--pids"}};
    static const char *const sources[] = {[SOURCE_OWN_V1] = "cgroup v1",
                                          [SOURCE_OWN_V2] = "cgroup v2",
                                          [SOURCE_SCOPE] = "cgroup v2, in a systemd scope"};
    AUTO_BUFFER struct buffer soft = {0};
    struct error cause = {0};
    enum cgroup_source source = SOURCE_NONE;
    for (size_t i = 0; i < COUNT(limits); i++) {
        struct error error;
        source = cgroup_source(limits[i].controller, &error);
        if (source != SOURCE_NONE)
            continue;
        cause = error;
        buffer_printf(&soft, "%s%s", soft.size ? ", " : "", limits[i].flag);
    }
    if (soft.size == 0)
        findings_add(findings, "limits", VERDICT_OK, "%s", sources[source]);
    else
        advise_on_limits(findings_add(findings, "limits", VERDICT_LIMITED,
                                      "no hard limit for %s: %s", soft.data, cause.text),
                         &cause, facts->outer);
}

static void check_tun(const struct host_facts *facts, struct findings *findings)
{
    static const char *const fixes[OUTER_COUNT] = {
        [OUTER_NONE] = "run sudo modprobe tun",
        [OUTER_DOCKER] = "start the container with --device " TUN_DEVICE,
        [OUTER_PODMAN] = "start the container with --device " TUN_DEVICE,
        [OUTER_POD] = "give the pod that device",
        [OUTER_HUTCH] = "start the outer sandbox with --device " TUN_DEVICE,
    };
    AUTO_CLOSE int device = open(TUN_DEVICE, O_RDWR | O_CLOEXEC);
    if (device >= 0) {
        findings_add(findings, "tun", VERDICT_OK, TUN_DEVICE " opens");
        return;
    }
    const char *fix = errno == EACCES ? "run sudo chmod 666 " TUN_DEVICE : fixes[facts->outer];
    struct finding *finding = findings_add(findings, "tun", VERDICT_LIMITED,
                                           "no --net nat: " TUN_DEVICE ": %s", strerror(errno));
    finding->fix = xasprintf("%s; or use --allow-host, which needs no device", fix);
}

static void check_store_and_ids(const struct host_facts *facts, bool can_map,
                                struct findings *findings)
{
    __attribute__((cleanup(store_close))) struct store store;
    struct error error;
    int stores = store_peek(&store, &error);
    if (stores < 0)
        add_error(findings, "store", VERDICT_BLOCKED, &error);
    else
        check_store_folder(facts, store.location, stores > 0, findings);
    check_ids(stores > 0 ? &store.ids : NULL, can_map, findings);
}

static bool has_blocker(const struct findings *findings, size_t from)
{
    for (size_t i = from; i < findings->count; i++)
        if (findings->items[i].verdict == VERDICT_BLOCKED)
            return true;
    return false;
}

const char *host_survey(const struct host_facts *facts, struct findings *findings)
{
    struct host_trial trial;
    host_try(&trial);
    host_diagnose(facts, &trial, findings);
    bool host_forbids = has_blocker(findings, 0);
    bool can_confine = check_confined(findings);
    size_t first_of_store = findings->count;
    check_store_and_ids(facts, !host_forbids, findings);
    check_limits(facts, findings);
    check_tun(facts, findings);

    /* A start falls back where the host forbids a step, and never over a store's own fault. */
    if (has_blocker(findings, first_of_store))
        return NULL;
    if (!host_forbids)
        return "full";
    return can_confine ? "confined" : NULL;
}
