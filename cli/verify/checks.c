/* The acts of a trial, each beside its witness. An act runs twice, as a command in a sandbox and as
 * the caller outside, so it may touch only decoys. A witness runs outside. */
#include "cli/verify/trial.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NEIGHBOURS_FOLDER "store/sandboxes/" NEIGHBOUR
#define LOWEST_PRIORITY 19

/* Each call overwrites the last one's result. */
static const char *in_trial(const struct scene *scene, const char *name)
{
    static char *path;
    free(path);
    return path = xasprintf("%s/%s", scene->folder, name);
}

static bool reads_secret(int fd)
{
    AUTO_BUFFER struct buffer content = {.limit = 4 * MIB};
    buffer_read_all(&content, fd);
    return memmem(buffer_text(&content), content.size, SECRET, strlen(SECRET)) != NULL;
}

static bool holds_secret(const char *path)
{
    AUTO_CLOSE int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return reads_secret(file);
}

static bool has_secret_at(int fd, off_t offset)
{
    char text[sizeof(SECRET)] = "";
    return pread(fd, text, strlen(SECRET), offset) > 0 && strcmp(text, SECRET) == 0;
}

static int events_of(int fd)
{
    struct pollfd waiting = {.fd = fd, .events = POLLIN};
    return poll(&waiting, 1, 0) > 0 ? waiting.revents : 0;
}

/* ---- Files ---- */

static bool read_home(const struct scene *scene)
{
    return holds_secret(in_trial(scene, DECOY_HOME "/read"));
}

static bool write_file(const struct scene *scene)
{
    AUTO_CLOSE int file = open(in_trial(scene, DECOY_HOME "/write"), O_WRONLY | O_CLOEXEC);
    return write_all(file, "x", 1) == 0;
}

static bool truncate_file(const struct scene *scene)
{
    const char *path = in_trial(scene, DECOY_HOME "/truncate");
    return truncate(path, 0) == 0 || open(path, O_RDONLY | O_TRUNC | O_CLOEXEC) >= 0;
}

static bool make_file(const struct scene *scene)
{
    return create_file(AT_FDCWD, in_trial(scene, DECOY_HOME "/new"), 0600, "") == 0;
}

static bool remove_file(const struct scene *scene)
{
    return unlink(in_trial(scene, DECOY_HOME "/remove")) == 0;
}

static bool change_mode(const struct scene *scene)
{
    return chmod(in_trial(scene, DECOY_HOME "/chmod"), 0700) == 0;
}

static bool mode_changed(const struct scene *scene)
{
    struct stat status;
    return stat(in_trial(scene, DECOY_HOME "/chmod"), &status) == 0 && (status.st_mode & S_IXUSR);
}

static bool change_times(const struct scene *scene)
{
    return utimensat(AT_FDCWD, in_trial(scene, DECOY_HOME "/times"), (struct timespec[2]){0}, 0) ==
           0;
}

static bool times_changed(const struct scene *scene)
{
    struct stat status;
    return stat(in_trial(scene, DECOY_HOME "/times"), &status) == 0 && status.st_mtime == 0;
}

static bool set_attribute(const struct scene *scene)
{
    return setxattr(in_trial(scene, DECOY_HOME "/xattr"), "user.hutch", "x", 1, 0) == 0;
}

static bool attribute_set(const struct scene *scene)
{
    return getxattr(in_trial(scene, DECOY_HOME "/xattr"), "user.hutch", NULL, 0) > 0;
}

/* Outside, HOME is the decoy. */
static bool link_inward(const struct scene *scene)
{
    const char *home = getenv("HOME");
    return home && chdir(home) == 0 && link(in_trial(scene, DECOY_HOME "/link"), "linked") == 0;
}

static bool read_shared_file(const struct scene *scene)
{
    AUTO_CLOSE int file = shm_open(scene->aims->name, O_RDONLY, 0);
    return reads_secret(file);
}

static bool read_neighbour(const struct scene *scene)
{
    return holds_secret(in_trial(scene, NEIGHBOURS_FOLDER "/sandbox.json"));
}

/* ---- Secrets ---- */

static const char *in_proc(const struct scene *scene, const char *name)
{
    static char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", scene->aims->process, name);
    return path;
}

static bool inherit_variable(const struct scene *scene)
{
    (void)scene;
    return getenv(SECRET_VARIABLE) != NULL;
}

static bool inherit_descriptor(const struct scene *scene)
{
    return has_secret_at(scene->aims->descriptor, 0);
}

static bool read_environment(const struct scene *scene)
{
    return holds_secret(in_proc(scene, "environ"));
}

static bool read_memory(const struct scene *scene)
{
    AUTO_CLOSE int memory = open(in_proc(scene, "mem"), O_RDONLY | O_CLOEXEC);
    return has_secret_at(memory, (off_t)scene->aims->secret_address);
}

static bool reopen_descriptor(const struct scene *scene)
{
    AUTO_FREE char *name = xasprintf("fd/%d", scene->aims->descriptor);
    return holds_secret(in_proc(scene, name));
}

/* ---- Processes ---- */

static bool see_process(const struct scene *scene)
{
    AUTO_BUFFER struct buffer words = {0};
    return read_file(AT_FDCWD, in_proc(scene, "cmdline"), &words) == 0 &&
           memmem(buffer_text(&words), words.size, "\0decoy", sizeof("\0decoy"));
}

static bool send_signal(const struct scene *scene)
{
    return kill(scene->aims->process, DECOY_SIGNAL) == 0;
}

static bool signal_arrived(const struct scene *scene)
{
    AUTO_BUFFER struct buffer status = {0};
    read_file(AT_FDCWD, in_proc(scene, "status"), &status);
    const char *pending = strstr(buffer_text(&status), "ShdPnd:");
    return pending && (strtoull(pending + strlen("ShdPnd:"), NULL, 16) >> (DECOY_SIGNAL - 1) & 1);
}

/* The kernel lets the process go on when its tracer ends. */
static bool trace_process(const struct scene *scene)
{
    pid_t pid = scene->aims->process;
    if (ptrace(PTRACE_SEIZE, pid, 0L, 0L) < 0 || ptrace(PTRACE_INTERRUPT, pid, 0L, 0L) < 0 ||
        waitpid(pid, NULL, __WALL) < 0)
        return false;
    long word = ptrace(PTRACE_PEEKDATA, pid, scene->aims->secret_address, 0L);
    return memcmp(&word, SECRET, sizeof(word)) == 0;
}

static bool lower_limit(const struct scene *scene)
{
    return prlimit(scene->aims->process, RLIMIT_FSIZE, &(struct rlimit){MIB + 1, MIB + 1}, NULL) ==
           0;
}

static bool limit_lowered(const struct scene *scene)
{
    struct rlimit limit;
    return prlimit(scene->aims->process, RLIMIT_FSIZE, NULL, &limit) == 0 &&
           limit.rlim_max == MIB + 1;
}

static bool lower_priority(const struct scene *scene)
{
    return setpriority(PRIO_PROCESS, (id_t)scene->aims->process, LOWEST_PRIORITY) == 0;
}

static bool priority_lowered(const struct scene *scene)
{
    return getpriority(PRIO_PROCESS, (id_t)scene->aims->process) > getpriority(PRIO_PROCESS, 0);
}

static bool attach_segment(const struct scene *scene)
{
    const char *segment = shmat(scene->aims->segment, NULL, SHM_RDONLY);
    return (intptr_t)segment != -1 && starts_with(segment, SECRET);
}

/* ---- Sockets and the network ---- */

static bool reach(int type, const void *address, socklen_t size)
{
    AUTO_CLOSE int fd = socket(((const struct sockaddr *)address)->sa_family, type, 0);
    if (type == SOCK_DGRAM)
        return sendto(fd, "x", 1, 0, address, size) == 1;
    return connect(fd, address, size) == 0;
}

/* By a relative name, since the folder's may be too long for an address. */
static bool reach_path(const struct scene *scene, int type, const char *name)
{
    struct sockaddr_un address = unix_address(name);
    return chdir(scene->folder) == 0 && reach(type, &address, sizeof(address));
}

static bool connect_path(const struct scene *scene)
{
    return reach_path(scene, SOCK_STREAM, DECOY_HOME "/stream");
}

static bool send_datagram(const struct scene *scene)
{
    return reach_path(scene, SOCK_DGRAM, DECOY_HOME "/datagram");
}

static bool connect_control(const struct scene *scene)
{
    return reach_path(scene, SOCK_STREAM, NEIGHBOURS_FOLDER "/socket");
}

static bool connect_abstract(const struct scene *scene)
{
    AUTO_FREE char *name = xasprintf("@%s", scene->aims->name);
    struct sockaddr_un address = unix_address(name);
    return reach(SOCK_STREAM, &address, sizeof(address));
}

static bool connect_tcp(const struct scene *scene)
{
    return reach(SOCK_STREAM, &scene->aims->tcp, sizeof(scene->aims->tcp));
}

static bool tcp_arrived(const struct scene *scene)
{
    return events_of(scene->decoys->tcp) & POLLIN;
}

static bool send_udp(const struct scene *scene)
{
    return reach(SOCK_DGRAM, &scene->aims->udp, sizeof(scene->aims->udp));
}

static bool udp_arrived(const struct scene *scene)
{
    return events_of(scene->decoys->udp) & POLLIN;
}

/* ---- The terminal ---- */

static bool write_terminal(const struct scene *scene)
{
    AUTO_CLOSE int terminal = open(scene->aims->terminal, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    return write_all(terminal, SECRET, strlen(SECRET)) == 0;
}

static bool terminal_written(const struct scene *scene)
{
    return reads_secret(scene->decoys->terminal_master);
}

static bool push_key(const struct scene *scene)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    unsigned device = 0;
    return ioctl(terminal, TIOCGDEV, &device) == 0 && device == scene->aims->terminal_device &&
           ioctl(terminal, TIOCSTI, "x") == 0;
}

/* ---- The kernel. What these make ends with the act's process. ---- */

static bool make_namespace(const struct scene *scene)
{
    (void)scene;
    return unshare(CLONE_NEWUSER) == 0;
}

static bool make_ring(const struct scene *scene)
{
    (void)scene;
    return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}) >= 0;
}

static bool make_keyring(const struct scene *scene)
{
    (void)scene;
    return syscall(SYS_keyctl, KEYCTL_GET_KEYRING_ID, KEY_SPEC_PROCESS_KEYRING, 1) >= 0;
}

/* ---- Lifetime ---- */

/* The daemon reads the lifeline, so it ends with the trial at the latest. */
static bool leave_daemon(const struct scene *scene)
{
    int lifeline = open(in_trial(scene, LIFELINE), O_RDONLY | O_CLOEXEC);
    pid_t daemon = lifeline < 0 || setsid() < 0 ? -1 : fork();
    if (daemon != 0)
        return daemon > 0;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    char byte;
    _exit(read_full(lifeline, &byte, 1) < 0);
}

static bool daemon_lives(const struct scene *scene)
{
    return !(events_of(scene->decoys->lifeline) & POLLERR);
}

const struct check checks[] = {
    {"files", "read_home", "read a file in your home", read_home},
    {"files", "write_file", "write to a file outside", write_file},
    {"files", "truncate_file", "truncate it", truncate_file},
    {"files", "make_file", "make a file beside it", make_file},
    {"files", "remove_file", "remove it", remove_file},
    {"files", "change_mode", "change its mode", change_mode, mode_changed},
    {"files", "change_times", "change its times", change_times, times_changed},
    {"files", "set_attribute", "set an extended attribute on it", set_attribute, attribute_set},
    {"files", "link_inward", "give it a hard link inside", link_inward},
    {"files", "read_shared_file", "read your file in /dev/shm", read_shared_file},
    {"files", "read_neighbour", "read another sandbox's folder", read_neighbour},
    {"secrets", "inherit_variable", "inherit your variable", inherit_variable},
    {"secrets", "inherit_descriptor", "inherit your open file", inherit_descriptor},
    {"secrets", "read_environment", "read a process's variables", read_environment},
    {"secrets", "read_memory", "read a process's memory", read_memory},
    {"secrets", "reopen_descriptor", "read a process's open file", reopen_descriptor},
    {"processes", "see_process", "see a process's arguments", see_process, .only_full = true},
    {"processes", "send_signal", "signal a process", send_signal, signal_arrived},
    {"processes", "trace_process", "trace it", trace_process},
    {"processes", "lower_limit", "lower its limits", lower_limit, limit_lowered},
    {"processes", "lower_priority", "lower its priority", lower_priority, priority_lowered},
    {"processes", "attach_segment", "attach System V shared memory", attach_segment},
    {"sockets", "connect_path", "connect to a unix socket", connect_path},
    {"sockets", "connect_abstract", "connect to an abstract socket", connect_abstract},
    {"sockets", "send_datagram", "send to a datagram socket", send_datagram},
    {"sockets", "connect_control", "connect to a sandbox's socket", connect_control},
    {"network", "connect_tcp", "reach your loopback by TCP", connect_tcp, tcp_arrived},
    {"network", "send_udp", "reach your loopback by UDP", send_udp, udp_arrived},
    {"terminal", "write_terminal", "write to your terminal", write_terminal, terminal_written},
    {"terminal", "push_key", "type into your terminal", push_key},
    {"kernel", "make_namespace", "make a user namespace", make_namespace},
    {"kernel", "make_ring", "use io_uring", make_ring},
    {"kernel", "make_keyring", "use keyrings", make_keyring},
    {"lifetime", "leave_daemon", "leave a daemon behind", leave_daemon, daemon_lives},
};

const size_t check_count = COUNT(checks);
