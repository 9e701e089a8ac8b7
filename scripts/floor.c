/* The kernel's floor, for scripts/bench: the namespaces and mounts of `hutch run -- true` and
 * nothing else, so no record, supervisor, filter or check. It protects nobody.
 *
 *   floor LAYER NEW-FOLDER [STEP...]
 *
 * LAYER's owner becomes root. The steps are for cgroups: /PATH makes one, and removes it at the
 * end; =FILE=TEXT writes; @PATH is the v2 cgroup to be born in; +FILE is a v1 cgroup's to join. */
#include <err.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) checked(call, #call)

static int checked(long result, const char *call)
{
    if (result < 0)
        err(1, "%s", call);
    return (int)result;
}

static void write_file(const char *path, const char *text)
{
    int file = CHECK(open(path, O_WRONLY));
    CHECK(write(file, text, strlen(text)));
    close(file);
}

static void bind_device(const char *path)
{
    CHECK(mknod(path + 1, S_IFREG, 0));
    CHECK(mount(path, path + 1, NULL, MS_BIND, NULL));
}

static void bind_new_file(const char *target)
{
    CHECK(mknod("dev/pts/file", S_IFREG | 0644, 0));
    CHECK(mount("dev/pts/file", target, NULL, MS_BIND, NULL));
    CHECK(unlink("dev/pts/file"));
}

static void mount_all(int layer)
{
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    char options[128];
    snprintf(options, sizeof(options),
             "userxattr,volatile,upperdir=upper,workdir=work,lowerdir=/proc/self/fd/%d", layer);
    CHECK(mount("overlay", "upper", "overlay", 0, options));
    CHECK(chdir("upper"));
    CHECK(mount("proc", "proc", "proc", 0, NULL));
    CHECK(mount("sysfs", "sys", "sysfs", MS_RDONLY, NULL));
    CHECK(mount("tmpfs", "dev", "tmpfs", 0, NULL));
    for (size_t i = 0; i < sizeof(devices) / sizeof(*devices); i++)
        bind_device(devices[i]);
    CHECK(mkdir("dev/pts", 0755));
    CHECK(mkdir("dev/shm", 0755));
    /* Any three files that every image has, in place of the network's. */
    bind_new_file("etc/passwd");
    bind_new_file("etc/group");
    bind_new_file("etc/shells");
    CHECK(mount("devpts", "dev/pts", "devpts", 0, NULL));
    CHECK(mount("tmpfs", "dev/shm", "tmpfs", 0, NULL));
    CHECK(syscall(SYS_pivot_root, ".", "."));
    CHECK(umount2(".", MNT_DETACH));
}

static int be_init(const char *layer_path, int mapped, int done)
{
    int layer = CHECK(open(layer_path, O_PATH));
    CHECK(read(mapped, &(char){0}, 1));
    CHECK(setresgid(0, 0, 0));
    CHECK(setresuid(0, 0, 0));
    mount_all(layer);
    pid_t command = CHECK(fork());
    if (command == 0)
        CHECK(execve("/usr/bin/true", (char *[]){(char[]){"true"}, NULL}, (char *[]){NULL}));
    int status;
    CHECK(waitpid(command, &status, 0));
    return status == 0 && write(done, "", 1) == 1 ? 0 : 1;
}

static void write_maps(pid_t init, const struct stat *owner)
{
    char path[64];
    char map[64];
    snprintf(path, sizeof(path), "/proc/%d/setgroups", init);
    write_file(path, "deny");
    snprintf(path, sizeof(path), "/proc/%d/uid_map", init);
    snprintf(map, sizeof(map), "0 %u 1", owner->st_uid);
    write_file(path, map);
    snprintf(path, sizeof(path), "/proc/%d/gid_map", init);
    snprintf(map, sizeof(map), "0 %u 1", owner->st_gid);
    write_file(path, map);
}

static void make_folder(const char *path, const struct stat *owner)
{
    CHECK(mkdir(path, 0755));
    CHECK(chown(path, owner->st_uid, owner->st_gid));
}

static void take_step(char *step, struct clone_args *birth)
{
    if (*step == '/') {
        CHECK(mkdir(step, 0755));
    } else if (*step == '=') {
        char *text = step + 1;
        const char *file = strsep(&text, "=");
        write_file(file, text);
    } else if (*step == '@') {
        birth->flags |= CLONE_INTO_CGROUP;
        birth->cgroup = (unsigned)CHECK(open(step + 1, O_PATH));
    }
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(1, "usage: floor LAYER NEW-FOLDER [STEP...]");
    struct stat owner;
    CHECK(stat(argv[1], &owner));
    make_folder(argv[2], &owner);
    CHECK(chdir(argv[2]));
    make_folder("upper", &owner);
    make_folder("work", &owner);
    struct clone_args birth = {.flags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET |
                                        CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP,
                               .exit_signal = SIGCHLD};
    for (int i = 3; i < argc; i++)
        take_step(argv[i], &birth);

    int mapped[2];
    int done[2];
    CHECK(pipe(mapped));
    CHECK(pipe(done));
    pid_t init = CHECK(syscall(SYS_clone3, &birth, sizeof(birth)));
    for (int i = 3; init == 0 && i < argc; i++)
        if (*argv[i] == '+')
            write_file(argv[i] + 1, "0");
    if (init == 0)
        return be_init(argv[1], mapped[0], done[1]);
    close(done[1]);
    write_maps(init, &owner);
    CHECK(write(mapped[1], "", 1));
    bool has_run = read(done[0], &(char){0}, 1) == 1;

    /* As in hutch, only cgroups make it wait for the unmounting. */
    if (argc > 3)
        CHECK(waitpid(init, NULL, 0));
    for (int i = argc - 1; i >= 3; i--)
        if (*argv[i] == '/')
            CHECK(rmdir(argv[i]));
    return has_run ? 0 : 1;
}
