/* Makes a sandbox's cgroups and sets their limits. Runs in the supervisor, as the caller.
 *
 *   PARENT/hutch-RANDOM      the limits on processes and CPU time
 *     init                   init, and the commands too in a hierarchy that has no `commands`
 *     commands               the memory limit and the freezer, which must both spare init
 *       all                  the commands
 *
 * Only the innermost are roots of a cgroup namespace, so nothing inside can name a limit. A v1
 * hierarchy that only limits memory has the limit at its top, and `commands` alone beneath it.
 */
#include "cgroup/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <unistd.h>

#define CPU_PERIOD_MICROSECONDS 100000

static const struct {
    const char *v2; /* the controller; NULL if every v2 cgroup does the job */
    const char *v1;
    const char *flag;
} jobs[JOB_COUNT] = {
    [JOB_MEMORY] = {"memory", "memory", "--memory"}, [JOB_PIDS] = {"pids", "pids", "--pids"},
    [JOB_CPU_LIMIT] = {"cpu", "cpu", "--cpus"},      [JOB_CPU_TIME] = {NULL, "cpuacct", NULL},
    [JOB_FREEZE] = {NULL, "freezer", NULL},
};

/* What is known while the places for the cgroups are chosen. */
struct plan {
    struct hierarchies hierarchies;
    char *parent_name; /* NULL for the caller's own cgroup */
    char *v2_parent;   /* its folder; NULL if the caller cannot use it */
    struct error v2_refusal;
    uint64_t id;
};

static void plan_free(struct plan *plan)
{
    hierarchies_free(&plan->hierarchies);
    free(plan->parent_name);
    free(plan->v2_parent);
}

static bool is_limited(const struct limits *limits, enum job job)
{
    return (job == JOB_MEMORY && limits->memory) || (job == JOB_PIDS && limits->pids) ||
           (job == JOB_CPU_LIMIT && limits->cpus > 0);
}

static int check_writable(const char *folder, long filesystem, struct error *error)
{
    struct statfs info;
    if (statfs(folder, &info) < 0 || faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) < 0)
        return fail_errno(error, "cannot make a cgroup in %s", folder);
    return info.f_type == filesystem ? 0 : fail(error, "%s is not a cgroup", folder);
}

/* To move a process between v2 cgroups takes write access to the nearest one above both. */
static int check_v2_reachable(const struct plan *plan, const char *parent, struct error *error)
{
    AUTO_FREE char *own = hierarchy_folder(&plan->hierarchies, NULL, NULL);
    if (!own)
        return fail(error, "no mount shows the cgroup that hutch runs in");
    AUTO_FREE char *from = xasprintf("%s/", own);
    AUTO_FREE char *to = xasprintf("%s/", parent);
    int shared = 0;
    for (int i = 0; from[i] && from[i] == to[i]; i++)
        if (from[i] == '/')
            shared = i;
    AUTO_FREE char *procs = xasprintf("%.*s/cgroup.procs", shared, from);
    if (faccessat(AT_FDCWD, procs, W_OK, AT_EACCESS) == 0)
        return 0;
    return fail(error,
                "a move from %s to there needs write access to %s; run hutch from a cgroup in the "
                "same delegated tree",
                own, procs);
}

static int find_v2_parent(struct plan *plan, struct error *error)
{
    AUTO_FREE char *parent = hierarchy_folder(&plan->hierarchies, NULL, plan->parent_name);
    if (!parent)
        return fail(error, "no mount of a cgroup filesystem shows it");
    if (check_writable(parent, CGROUP2_SUPER_MAGIC, error) < 0 ||
        check_v2_reachable(plan, parent, error) < 0)
        return -1;
    char type[32];
    if (read_in(parent, "cgroup.type", type, sizeof(type)) > 0 && strcmp(type, "domain\n") != 0)
        return fail(error, "%s is a threaded cgroup; use one whose cgroup.type is domain", parent);
    plan->v2_parent = xstrdup(parent);
    return 0;
}

static int enable_v2_controller(const char *parent, const char *controller, struct error *error)
{
    if (file_has_word(parent, "cgroup.subtree_control", controller))
        return 0;
    if (!file_has_word(parent, "cgroup.controllers", controller))
        return fail(error, "%s has no %s controller; enable it in cgroup.subtree_control above",
                    parent, controller);
    /* Only the machine's top cgroup, which has no type, may both hold processes and give out
     * controllers. Just trying is not safe: for pids and cpu the kernel agrees, and turns the
     * parent into a threaded cgroup whose children can hold no process. */
    char text[32];
    if (read_in(parent, "cgroup.type", text, sizeof(text)) > 0 &&
        read_in(parent, "cgroup.procs", text, sizeof(text)) != 0)
        return fail(error,
                    "%s holds processes, so it cannot give out controllers; use an empty one",
                    parent);
    AUTO_FREE char *control = xasprintf("%s/cgroup.subtree_control", parent);
    if (write_line_file(AT_FDCWD, control, "+%s", controller) < 0)
        return fail_errno(error, "cannot enable the %s controller in %s", controller, parent);
    return 0;
}

static void assign(struct groups *groups, const struct plan *plan, enum job job, const char *parent,
                   bool v2)
{
    AUTO_FREE char *path = xasprintf("%s/" GROUP_PREFIX "%016" PRIx64, parent, plan->id);
    /* One hierarchy may do several jobs: v2, or a v1 mount such as cpu,cpuacct. */
    size_t i = 0;
    while (i < groups->count && strcmp(groups->all[i].path, path) != 0)
        i++;
    if (i == groups->count)
        groups->all[groups->count++] = (struct group){.path = xstrdup(path), .fd = -1, .v2 = v2};
    groups->doing[job] = &groups->all[i];
}

/* Finds a hierarchy for the job, or says why there is none. */
static int place(struct groups *groups, const struct plan *plan, enum job job, struct error *error)
{
    *error = plan->v2_refusal;
    AUTO_FREE char *parent = hierarchy_folder(&plan->hierarchies, jobs[job].v1, plan->parent_name);
    bool is_taken_by_v1 = parent && jobs[job].v2; /* a controller is in one hierarchy at a time */
    if (plan->v2_parent && !is_taken_by_v1 &&
        (!jobs[job].v2 || enable_v2_controller(plan->v2_parent, jobs[job].v2, error) == 0)) {
        assign(groups, plan, job, plan->v2_parent, true);
        return 0;
    }
    if (!parent || check_writable(parent, CGROUP_SUPER_MAGIC, error) < 0)
        return -1;
    assign(groups, plan, job, parent, false);
    return 0;
}

static bool needs_scope(const struct plan *plan, const struct limits *limits)
{
    struct error ignored;
    for (enum job job = 0; job < JOB_COUNT; job++)
        if (is_limited(limits, job) &&
            scope_find_source(&plan->hierarchies, jobs[job].v2, &ignored) == SOURCE_SCOPE)
            return true;
    return false;
}

static int place_all(struct groups *groups, const struct resources_options *options,
                     struct error *error)
{
    const char *given = options->limits->cgroup_parent;
    __attribute__((cleanup(plan_free))) struct plan plan = {.id = random_number()};
    if (hierarchies_read("/proc/self", &plan.hierarchies) < 0)
        return given ? fail_errno(error, "cannot find this host's cgroups") : 0;
    if (given && !(plan.parent_name = hierarchy_name(&plan.hierarchies, given, error)))
        return -1;
    if (!given && needs_scope(&plan, options->limits))
        plan.parent_name = scope_enter(&plan.hierarchies);
    find_v2_parent(&plan, &plan.v2_refusal);

    for (enum job job = 0; job < JOB_COUNT; job++) {
        bool limited = is_limited(options->limits, job);
        bool for_stats = job != JOB_CPU_LIMIT && (options->stays || given);
        bool comes_along = !jobs[job].flag && groups->count > 0;
        if (!limited && !for_stats && !comes_along)
            continue;
        if (place(groups, &plan, job, error) < 0 && limited && given) {
            error_prepend(error, "cannot enforce %s under --cgroup-parent %s: ", jobs[job].flag,
                          given);
            return -1;
        }
    }
    if (given && groups->count == 0)
        return fail(error, "cannot use --cgroup-parent %s: %s", given, plan.v2_refusal.text);
    return 0;
}

static int write_note(const struct groups *groups, int folder, struct error *error)
{
    AUTO_BUFFER struct buffer note = {0};
    for (size_t i = 0; i < groups->count; i++)
        buffer_printf(&note, "%s\n", groups->all[i].path);
    if (resources_clear_stale(folder, error) < 0)
        return -1;
    if (create_file(folder, GROUPS_NOTE, 0600, buffer_text(&note)) < 0)
        return fail_errno(error, "cannot note the sandbox's cgroups in its folder");
    return 0;
}

/* Makes the cgroup that the door leads to in this hierarchy. */
static int add_leaf(struct door *door, struct group *group, const char *name)
{
    group->leaf = name;
    if (mkdirat(group->fd, name, 0755) < 0)
        return -1;
    size_t slot = group->v2 ? 0 : 1;
    while (door->fds[slot] >= 0)
        slot++;
    AUTO_FREE char *tasks = xasprintf("%s/tasks", name);
    door->fds[slot] = group->v2 ? openat(group->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                                : openat(group->fd, tasks, O_WRONLY | O_CLOEXEC);
    return door->fds[slot] < 0 ? -1 : 0;
}

/* v2 judges a move by the mover's ids, and those of a root caller's init are unprivileged. It gets
 * access by its group: without clone3, the first process needs the owner's to enter. */
static int let_init_move_commands(const struct group *group, uid_t uid, gid_t gid)
{
    if (!group->v2 || uid == geteuid())
        return 0;
    const char *const names[] = {".", GROUP_LEAF}; /* where the move's ends meet, and its target */
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *procs = xasprintf("%s/cgroup.procs", names[i]);
        if (fchmodat(group->fd, names[i], 0755, 0) < 0 || /* whatever the umask */
            fchownat(group->fd, procs, (uid_t)-1, gid, 0) < 0 ||
            fchmodat(group->fd, procs, 0664, 0) < 0)
            return -1;
    }
    return 0;
}

static int set_commands_apart(struct groups *groups, struct group *group,
                              const struct resources_options *options)
{
    if (mkdirat(group->fd, GROUP_COMMANDS, 0755) < 0 ||
        add_leaf(&groups->command_door, group, GROUP_LEAF) < 0)
        return -1;
    /* A command that may mount could otherwise fill its cgroup with more. */
    if (group->v2 && write_line_file(group->fd, "cgroup.max.depth", "2") < 0)
        return -1;
    return let_init_move_commands(group, options->root_uid, options->root_gid);
}

/* Were init under the limit, the kernel would kill it whenever no command was left to kill: as
 * the last is dying, or while files in tmpfs hold the memory. */
static int bound_commands(struct groups *groups, const struct group *group)
{
    if (group->v2 && write_line_file(group->fd, "cgroup.subtree_control", "+memory") < 0)
        return -1;
    groups->bounded =
        (struct group){.path = xasprintf("%s/" GROUP_COMMANDS, group->path),
                       .fd = openat(group->fd, GROUP_COMMANDS, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                       .v2 = group->v2,
                       .leaf = LEAF_NAME};
    groups->doing[JOB_MEMORY] = &groups->bounded;
    return groups->bounded.fd < 0 ? -1 : 0;
}

static int count_jobs(const struct groups *groups, const struct group *group)
{
    int count = 0;
    for (enum job job = 0; job < JOB_COUNT; job++)
        count += groups->doing[job] == group;
    return count;
}

static int make_group(struct groups *groups, struct group *group,
                      const struct resources_options *options)
{
    if (mkdir(group->path, 0755) < 0)
        return -1;
    group->fd = open(group->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (group->fd < 0)
        return -1;
    bool limits_memory = group == groups->doing[JOB_MEMORY] && options->limits->memory;
    /* Memory's cgroups cost the most, and v1 lets init send commands to one from anywhere. */
    if (limits_memory && !group->v2 && count_jobs(groups, group) == 1)
        return add_leaf(&groups->command_door, group, GROUP_COMMANDS);
    if (add_leaf(&groups->init_door, group, GROUP_INIT) < 0)
        return -1;
    if (!limits_memory && group != groups->doing[JOB_FREEZE])
        return 0;
    if (set_commands_apart(groups, group, options) < 0)
        return -1;
    return limits_memory ? bound_commands(groups, group) : 0;
}

static int set_number(const struct group *group, const char *file, uint64_t value,
                      struct error *error)
{
    if (write_line_file(group->fd, file, "%" PRIu64, value) < 0)
        return fail_errno(error, "cannot write %" PRIu64 " to %s/%s", value, group->path, file);
    return 0;
}

static int limit_memory(struct groups *groups, uint64_t bytes, struct error *error)
{
    const struct group *group = groups->doing[JOB_MEMORY];
    if (set_number(group, group->v2 ? "memory.max" : "memory.limit_in_bytes", bytes, error) < 0)
        return -1;
    /* v2 cannot limit the sum of memory and swap, so there the sandbox gets no swap. */
    if ((group->v2 ? set_number(group, "memory.swap.max", 0, error)
                   : set_number(group, "memory.memsw.limit_in_bytes", bytes, error)) == 0)
        return 0;
    if (error->code != ENOENT)
        return -1;
    struct sysinfo host;
    groups->swap_escapes = sysinfo(&host) < 0 || host.totalswap > 0;
    return 0;
}

static int limit_cpu(const struct group *group, double cpus, struct error *error)
{
    /* Both versions start a cgroup with this period. */
    uint64_t quota = (uint64_t)(cpus * CPU_PERIOD_MICROSECONDS);
    if (set_number(group, group->v2 ? "cpu.max" : "cpu.cfs_quota_us", quota, error) == 0)
        return 0;
    if (!group->v2 && error->code == EINVAL)
        return fail_hint(error, "a cgroup above allows less CPU time than that, so lower --cpus");
    return -1;
}

int groups_create(struct groups *groups, const struct resources_options *options,
                  struct error *error)
{
    const struct limits *limits = options->limits;
    if (!options->stays && !limits->memory && !limits->pids && limits->cpus <= 0 &&
        !limits->cgroup_parent)
        return 0;

    if (place_all(groups, options, error) < 0)
        return -1;
    if (groups->count > 0 && write_note(groups, options->folder, error) < 0)
        return -1;
    for (size_t i = 0; i < groups->count; i++)
        if (make_group(groups, &groups->all[i], options) < 0)
            return fail_errno(error, "cannot make the cgroup %s", groups->all[i].path);

    if (limits->memory && groups->doing[JOB_MEMORY] &&
        limit_memory(groups, limits->memory, error) < 0)
        return -1;
    groups->keepers = options->is_confined;
    uint64_t pids = MIN(limits->pids + groups->keepers, MOST_PIDS);
    if (limits->pids && groups->doing[JOB_PIDS] &&
        set_number(groups->doing[JOB_PIDS], "pids.max", pids, error) < 0)
        return -1;
    if (groups->doing[JOB_CPU_LIMIT])
        return limit_cpu(groups->doing[JOB_CPU_LIMIT], limits->cpus, error);
    return 0;
}

void groups_close(struct groups *groups)
{
    for (size_t i = 0; i < DOOR_FDS; i++) {
        close_fd(&groups->init_door.fds[i]);
        close_fd(&groups->command_door.fds[i]);
    }
    for (size_t i = 0; i < groups->count; i++) {
        close_fd(&groups->all[i].fd);
        free(groups->all[i].path);
    }
    close_fd(&groups->bounded.fd);
    free(groups->bounded.path);
    groups->bounded.path = NULL;
    groups->count = 0;
}
