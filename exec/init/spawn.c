/* Turns a new child of init into a command. It starts with init's capabilities and ends with the
 * policy's; the order of the steps is the point of this file. */
#include "exec/files/files.h"
#include "exec/init/init.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

struct request {
    const char *user, *directory;
    struct strings argv, env;
};

static int read_request(int fd, uint32_t argument_count, struct request *request,
                        struct error *error)
{
    static struct buffer text = {.limit = MAX_LAUNCH_SIZE};
    if (lseek(fd, 0, SEEK_SET) < 0 || buffer_read_all(&text, fd) < 0)
        return fail_errno(error, "cannot read the command");
    size_t index = 0;
    for (char *item = text.data; item < text.data + text.size; item += strlen(item) + 1, index++) {
        if (index == 0)
            request->user = item;
        else if (index == 1)
            request->directory = item;
        else
            strings_take(index - 2 < argument_count ? &request->argv : &request->env, item);
    }
    return request->argv.count > 0 ? 0 : fail(error, "the command is empty");
}

/* Descriptors of the child's own, which last until its exec. */
enum {
    OWN_REPORT,
    OWN_BROKER, /* or -1 */
    OWN_FDS
};

static int move_up(int *fd)
{
    int moved = *fd < 0 ? -1 : fcntl(*fd, F_DUPFD_CLOEXEC, MAX_PASSED_FDS);
    if (moved < 0)
        return *fd < 0 ? 0 : -1;
    *fd = moved;
    return 0;
}

/* Leaves `fds` as 0, 1, 2 and so on, `own` above them, and nothing else open. */
static int arrange_fds(const int *fds, size_t count, int own[OWN_FDS], struct error *error)
{
    /* Out of the way first, since one may sit where another is going. */
    int kept[MAX_PASSED_FDS + OWN_FDS];
    memcpy(kept, fds, count * sizeof(int));
    memcpy(kept + count, own, OWN_FDS * sizeof(int));
    for (size_t i = 0; i < count + OWN_FDS; i++)
        if (move_up(&kept[i]) < 0)
            return fail_errno(error, "cannot set up descriptors");
    memcpy(own, kept + count, OWN_FDS * sizeof(int));
    for (size_t i = 0; i < count; i++)
        if ((kept[i] = dup2(kept[i], (int)i)) < 0)
            return fail_errno(error, "cannot set up descriptors");
    if (close_other_fds(kept, count + OWN_FDS) < 0)
        return fail_errno(error, "cannot close descriptors");
    return 0;
}

static int take_limits(const struct command_limits *limits, uint32_t id, struct error *error)
{
    /* When memory runs out, commands go first and init last. */
    if (write_line_file(AT_FDCWD, "/proc/self/oom_score_adj", "1000") < 0)
        return fail_errno(error, "cannot set the command's out-of-memory score");
    if (limits->has_affinity &&
        sched_setaffinity(0, sizeof(limits->affinity), &limits->affinity) < 0)
        return fail_errno(error, "cannot keep the command to its CPUs");
    /* A cgroup's quota does not hold the real-time classes, which the caller may be allowed. */
    if (limits->has_affinity && setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0, 0}) < 0)
        return fail_errno(error, "cannot keep the command from real-time scheduling");
    /* Without the right to raise its priority, a command cannot leave this class. */
    if (limits->yields && (setrlimit(RLIMIT_NICE, &(struct rlimit){0, 0}) < 0 ||
                           sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}) < 0))
        return fail_errno(error, "cannot lower the command's priority");
    struct rlimit processes = {limits->max_processes, limits->max_processes};
    if (limits->max_processes && setrlimit(RLIMIT_NPROC, &processes) < 0)
        return fail_errno(error, "cannot limit the number of processes");
    /* A tag is no protection: without one, a timeout still ends the process and its descendants. */
    setrlimit(TAG_LIMIT, &(struct rlimit){TAG_OF(id), RLIM_INFINITY});
    return 0;
}

/* With a single id there is no other user to become, so the one id takes the other's number, in a
 * user namespace of its own. Programs that refuse to run as root are content with that. */
static int rename_single_id(const struct user *user, struct error *error)
{
    if (unshare(CLONE_NEWUSER) < 0 ||
        write_line_file(AT_FDCWD, "/proc/self/uid_map", "%u 0 1", user->uid) < 0 ||
        write_line_file(AT_FDCWD, "/proc/self/gid_map", "%u 0 1", user->gid) < 0)
        return fail_errno(error, "cannot run as user %u", user->uid);
    return 0;
}

static void default_variable(struct strings *env, const char *name, const char *value)
{
    if (value && !env_get(env, name))
        strings_take(env, xasprintf("%s=%s", name, value));
}

static int lock_down(const struct init_config *config, const struct message *message,
                     struct request *request, struct error *error)
{
    struct user user;
    if (find_user(request->user, config->id_count, &user, error) < 0)
        return -1;
    default_variable(&request->env, "HOME", user.home);
    default_variable(&request->env, "USER", user.name);

    if (config->single_id && (user.uid || user.gid) && rename_single_id(&user, error) < 0)
        return -1;
    if (!config->single_id && message->terminal >= 0 &&
        fchown(message->terminal, user.uid, (gid_t)-1) < 0)
        return fail_errno(error, "cannot give the terminal to user %u", user.uid);

    struct identity identity = {user.uid, user.gid, user.groups, user.group_count,
                                !config->single_id};
    if (lockdown_enter(&config->lockdown, &identity, !message->is_worker, error) < 0)
        return -1;
    /* A worker has no filter, so nothing may trace it; a change of ids can reset this. */
    if (message->is_worker && prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(error, "cannot shield the file worker");
    return 0;
}

/* A worker is shielded by its own layer of Landlock, as every command is from every other. */
static int confine(const struct init_config *config, const struct confinement *confinement,
                   const struct message *message, struct request *request, int broker,
                   struct error *error)
{
    if (*request->user)
        return fail_as(error, "unsupported",
                       "a confined sandbox runs every command as the caller; name no user");
    AUTO_FREE char *caller = xasprintf("%u:%u", getuid(), getgid());
    struct user user;
    if (find_user(caller, UINT32_MAX, &user, error) < 0)
        return -1;
    default_variable(&request->env, "USER", user.name);
    /* The policy's filters come second, as a user's profile may deny what this needs. */
    if (confine_command(confinement, message->terminal, message->is_worker, broker, error) < 0)
        return -1;
    return lockdown_enter_confined(&config->lockdown, !message->is_worker, error);
}

static int enter(const struct init_config *config, const struct broker *broker,
                 const struct message *message, struct request *request, int own[OWN_FDS],
                 struct error *error)
{
    /* Its own session: no terminal but the one it is given, and a group to signal as a whole. */
    if (setsid() < 0 || (message->terminal >= 0 && ioctl(message->terminal, TIOCSCTTY, 0) < 0))
        return fail_errno(error, "cannot give the command its terminal");
    if (take_limits(&config->limits, message->id, error) < 0 ||
        (broker ? confine(config, broker->confinement, message, request, own[OWN_BROKER], error)
                : lock_down(config, message, request, error)) < 0)
        return -1;
    close_fd(&own[OWN_BROKER]);
    /* Last, so that the path is resolved with the command's own rights. */
    if (chdir(request->directory) < 0)
        return fail_errno(error, "cannot enter the directory %s", request->directory);
    return 0;
}

static _Noreturn void give_up(int report, const struct error *error, int exit_code)
{
    write_all(report, error, sizeof(*error));
    _exit(exit_code);
}

void become_command(const struct init_config *config, const struct broker *broker,
                    const struct message *message, const int *fds, size_t fd_count)
{
    struct error error;
    struct request request = {0};
    int own[OWN_FDS] = {fds[SPAWN_REPORT], broker ? broker->arrivals[1] : -1};
    reset_signals();
    /* Init's descriptors are closed before any path of the sandbox's is used, or that path could
     * name them through /proc/self/fd. */
    if (door_pass(&config->limits.door, &error) < 0 ||
        read_request(fds[SPAWN_STRINGS], message->argument_count, &request, &error) < 0 ||
        arrange_fds(fds + SPAWN_FIRST_FD, fd_count - SPAWN_FIRST_FD, own, &error) < 0 ||
        enter(config, broker, message, &request, own, &error) < 0)
        give_up(own[OWN_REPORT], &error, EXIT_HUTCH_ERROR);

    if (message->is_worker) {
        close_fd(&own[OWN_REPORT]);
        if (file_worker_run(&request.argv, &error) < 0)
            give_up(STDERR_FILENO, &error, 1);
        _exit(0);
    }

    const char *program = request.argv.items[0];
    environ = request.env.items;
    execvp(program, request.argv.items);
    if (errno == ENOENT && !strchr(program, '/'))
        error_set(&error, "not_found", ENOENT, "%s: command not found", program);
    else
        error_set_errno(&error, "cannot run %s", program);
    if (error.code == ENOENT && strchr(program, ' '))
        error_append(&error, "; give a program and its arguments apart, or use: sh -c 'TEXT'");
    give_up(own[OWN_REPORT], &error, error.code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}
