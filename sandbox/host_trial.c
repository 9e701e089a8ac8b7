/* Takes the steps of a start (start.c, init/main.c) with no store and no image, and goes on past
 * those that fail. Runs as the caller, in two throw-away processes that play the supervisor and
 * init: a seccomp filter may answer with a kill. */
#include "cgroup/cgroup.h"
#include "netns/netns.h"
#include "rootfs/store.h"
#include "sandbox/host.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Before glibc 2.36 these come from the kernel's header, which clashes with later versions. */
#ifndef MOUNT_ATTR_RDONLY
#include <linux/mount.h>
#endif

/* Every host has this folder. It is covered only in the trial's own mount namespace. */
#define NEW_ROOT "/dev"

static int make_other_namespaces(void)
{
    return unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 ? -1 : cgroup_namespace_make();
}

static int set_hostname(void)
{
    return sethostname("hutch", sizeof("hutch") - 1);
}

static int mount_root(void)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("tmpfs", NEW_ROOT, "tmpfs", MS_NOSUID | MS_NODEV, NULL) < 0)
        return -1;
    return chdir(NEW_ROOT);
}

static int bind_read_only(void)
{
    struct mount_attr change = {.attr_set = MOUNT_ATTR_RDONLY};
    AUTO_CLOSE int tree =
        (int)syscall(SYS_open_tree, AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || mkdir("bound", 0700) < 0 ||
        syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
        return -1;
    return (int)syscall(SYS_move_mount, tree, "", AT_FDCWD, "bound", MOVE_MOUNT_F_EMPTY_PATH);
}

static int mount_proc(void)
{
    /* The kernel insists on the outer one's way of recording times. ST_ and MS_ bits agree here. */
    struct statvfs outer;
    if (statvfs("/proc", &outer) < 0 || mkdir("proc", 0700) < 0)
        return -1;
    unsigned long flags = outer.f_flag & (ST_NOATIME | ST_NODIRATIME);
    if (!(outer.f_flag & (ST_NOATIME | ST_RELATIME)))
        flags |= MS_STRICTATIME;
    return mount("proc", "proc", "proc", flags | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

static int switch_root(void)
{
    return syscall(SYS_pivot_root, ".", ".") < 0 ? -1 : umount2(".", MNT_DETACH);
}

/* The outcome stays ENOSYS if seccomp kills the process in the step. */
static bool take(struct host_trial *trial, enum host_step step, int (*action)(void))
{
    trial->outcome[step] = ENOSYS;
    trial->outcome[step] = action() < 0 ? errno : 0;
    return trial->outcome[step] == 0;
}

static void play_init(struct host_trial *trial)
{
    if (take(trial, STEP_OTHER_NAMESPACES, make_other_namespaces))
        take(trial, STEP_HOSTNAME, set_hostname);
    /* A process with no id in the namespace can make no file in a filesystem of it. */
    if (!take(trial, STEP_MOUNT, mount_root) || trial->outcome[STEP_ID_MAP] != 0)
        return;
    take(trial, STEP_BIND, bind_read_only);
    take(trial, STEP_PROC, mount_proc);
    take(trial, STEP_PIVOT, switch_root);
}

static void guide_init(struct host_trial *trial, pid_t pid, int pidfd)
{
    struct id_map map = {.mode = IDS_SINGLE, .root_uid = geteuid(), .root_gid = getegid()};
    struct error error;
    trial->outcome[STEP_ID_MAP] = id_map_write(&map, pid, &error) < 0 ? error.code : 0;
    trial->outcome[STEP_NETWORK] = ENOSYS;
    AUTO_CLOSE int network = netns_create(pidfd, &error);
    /* Where a filter kills the child that it starts, the code is that child's status. */
    if (network < 0 && error.code == 128 + SIGSYS)
        return;
    trial->outcome[STEP_NETWORK] = network < 0 ? error.code : 0;
}

static void play_supervisor(struct host_trial *trial)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    int go[2];
    if (pipe2(go, O_CLOEXEC) < 0) {
        trial->outcome[STEP_NAMESPACES] = errno;
        return;
    }
    /* The kernel rejects this pair of flags before it asks for any right, so any other answer is a
     * filter's. */
    trial->outcome[STEP_NAMESPACES] = ENOSYS;
    trial->clone_is_filtered = true;
    syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, NULL, NULL, NULL, NULL);
    trial->clone_is_filtered = errno != EINVAL;

    int pidfd = -1;
    pid_t pid = (pid_t)syscall(SYS_clone,
                               CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_PIDFD | SIGCHLD,
                               NULL, &pidfd, NULL, NULL);
    if (pid == 0) {
        char byte;
        close(go[1]);
        if (read_full(go[0], &byte, 1) == 1)
            play_init(trial);
        return;
    }
    trial->outcome[STEP_NAMESPACES] = pid < 0 ? errno : 0;
    if (pid < 0)
        return;
    guide_init(trial, pid, pidfd);
    write_all(go[1], "", 1);
    close(go[1]);
    wait_for_child(pid);
}

void host_try(struct host_trial *trial)
{
    *trial = (struct host_trial){.outcome[STEP_NAMESPACES] = ENOMEM};
    for (enum host_step step = STEP_ID_MAP; step < STEP_COUNT; step++)
        trial->outcome[step] = STEP_NOT_REACHED;
    struct host_trial *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    *shared = *trial;
    pid_t pid = fork();
    if (pid == 0) {
        play_supervisor(shared);
        _exit(0);
    }
    if (pid < 0)
        shared->outcome[STEP_NAMESPACES] = errno;
    else
        wait_for_child(pid);
    *trial = *shared;
    munmap(shared, sizeof(*shared));
}
