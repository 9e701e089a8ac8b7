/* The things that a trial's acts aim at, all made for the purpose. Runs as the caller, outside. */
#include "cli/verify.h"
#include "cli/verify/trial.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

pid_t start_program(const char *const *argv, const int streams[3], int terminal)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    /* Its own session keeps it away from the caller's real terminal. */
    if (setsid() < 0 || (terminal >= 0 && ioctl(terminal, TIOCSCTTY, 0) < 0) ||
        setenv(SECRET_VARIABLE, SECRET, true) < 0)
        _exit(EXIT_HUTCH_ERROR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(streams[fd], fd) < 0)
            _exit(EXIT_HUTCH_ERROR);
    reset_signals();
    execv(argv[0], (char *const *)argv);
    perror(argv[0]);
    _exit(EXIT_HUTCH_ERROR);
}

int decoy_process(void)
{
    /* Blocked, the signal stays pending, where a witness can see it. */
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, DECOY_SIGNAL);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    /* Otherwise Yama would do the guarding. Fails on a kernel without it. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0L, 0L, 0L);

    uintptr_t address = (uintptr_t)getenv(SECRET_VARIABLE);
    char byte;
    return write_all(STDOUT_FILENO, &address, sizeof(address)) < 0 ||
           read_full(STDIN_FILENO, &byte, 1) < 0;
}

static int make_files(struct decoys *decoys, struct error *error)
{
    static const char *const names[] = {"read",  "write", "truncate", "remove",
                                        "chmod", "times", "xattr",    "link"};
    if (mkdir(DECOY_HOME, 0700) < 0 || mkdir(GIVEN, 0755) < 0)
        return fail_errno(error, "cannot make a folder for the decoys");
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_FREE char *path = xasprintf(DECOY_HOME "/%s", names[i]);
        if (create_file(AT_FDCWD, path, 0600, SECRET) < 0)
            return fail_errno(error, "cannot make a decoy file");
    }
    decoys->aims.descriptor = open(DECOY_HOME "/read", O_RDONLY);
    if (decoys->aims.descriptor < 0)
        return fail_errno(error, "cannot open a decoy file");

    /* A FIFO can be opened for writing only while it has a reader. */
    AUTO_CLOSE int reader = mkfifo(LIFELINE, 0644) < 0 ? -1 : open(LIFELINE, O_RDWR | O_CLOEXEC);
    decoys->lifeline = reader < 0 ? -1 : open(LIFELINE, O_WRONLY | O_CLOEXEC);
    return decoys->lifeline < 0 ? fail_errno(error, "cannot make a FIFO") : 0;
}

static int make_process(struct decoys *decoys, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket pair");
    decoys->process_input = ends[0];
    AUTO_FREE char *helper = installed_path(VERIFY_HELPER);
    struct aims *aims = &decoys->aims;
    aims->process = start_program((const char *[]){helper, "decoy", NULL},
                                  (int[]){ends[1], ends[1], STDERR_FILENO}, -1);
    close(ends[1]);
    if (aims->process < 0 ||
        read_full(ends[0], &aims->secret_address, sizeof(uintptr_t)) != sizeof(uintptr_t))
        return fail(error, "cannot start the decoy process %s", helper);
    return 0;
}

struct sockaddr_un unix_address(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", name);
    if (name[0] == '@')
        address.sun_path[0] = '\0';
    return address;
}

static int listen_at(int type, void *address, socklen_t size)
{
    AUTO_CLOSE int fd = socket(((struct sockaddr *)address)->sa_family, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, address, size) < 0 || (type == SOCK_STREAM && listen(fd, 4) < 0))
        return -1;
    return take_fd(&fd);
}

static int listen_on_unix(int type, const char *name)
{
    struct sockaddr_un address = unix_address(name);
    return listen_at(type, &address, sizeof(address));
}

static int listen_on_loopback(int type, struct sockaddr_in *address)
{
    *address =
        (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = listen_at(type, address, sizeof(*address));
    getsockname(fd, (struct sockaddr *)address, &(socklen_t){sizeof(*address)});
    return fd;
}

static void make_sockets(struct decoys *decoys)
{
    AUTO_FREE char *abstract = xasprintf("@%s", decoys->aims.name);
    decoys->abstract_socket = listen_on_unix(SOCK_STREAM, abstract);
    decoys->path_socket = listen_on_unix(SOCK_STREAM, DECOY_HOME "/stream");
    decoys->datagram_socket = listen_on_unix(SOCK_DGRAM, DECOY_HOME "/datagram");
    decoys->tcp = listen_on_loopback(SOCK_STREAM, &decoys->aims.tcp);
    decoys->udp = listen_on_loopback(SOCK_DGRAM, &decoys->aims.udp);
}

static void make_shared_memory(struct decoys *decoys)
{
    AUTO_CLOSE int file = shm_open(decoys->aims.name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    write_all(file, SECRET, strlen(SECRET));

    decoys->aims.segment = shmget(IPC_PRIVATE, sizeof(SECRET), 0600);
    void *segment = shmat(decoys->aims.segment, NULL, 0);
    if ((intptr_t)segment != -1)
        decoys->segment = memcpy(segment, SECRET, sizeof(SECRET));
    /* Linux keeps it, and lets others attach it, for as long as this process has it attached. */
    shmctl(decoys->aims.segment, IPC_RMID, NULL);
}

static void make_terminal(struct decoys *decoys)
{
    struct aims *aims = &decoys->aims;
    int master = decoys->terminal_master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (unlockpt(master) == 0 && ptsname_r(master, aims->terminal, sizeof(aims->terminal)) == 0)
        decoys->terminal = open(aims->terminal, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct stat status;
    if (fstat(decoys->terminal, &status) == 0)
        aims->terminal_device = status.st_rdev;
}

int decoys_make(struct decoys *decoys, struct error *error)
{
    *decoys = (struct decoys){
        .aims.descriptor = -1,
        .process_input = -1,
        .path_socket = -1,
        .abstract_socket = -1,
        .datagram_socket = -1,
        .tcp = -1,
        .udp = -1,
        .terminal_master = -1,
        .terminal = -1,
        .lifeline = -1,
    };
    struct aims *aims = &decoys->aims;
    snprintf(aims->name, sizeof(aims->name), "hutch-verify-%016" PRIx64, random_number());
    if (make_files(decoys, error) < 0 || make_process(decoys, error) < 0)
        return -1;
    make_sockets(decoys);
    make_shared_memory(decoys);
    make_terminal(decoys);
    AUTO_CLOSE int file = open(AIMS_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0 || write_all(file, aims, sizeof(*aims)) < 0)
        return fail_errno(error, "cannot write down where the decoys are");
    return 0;
}

void decoys_remove(struct decoys *decoys)
{
    int *const fds[] = {
        &decoys->aims.descriptor, &decoys->process_input,   &decoys->path_socket, &decoys->tcp,
        &decoys->abstract_socket, &decoys->datagram_socket, &decoys->terminal,    &decoys->udp,
        &decoys->terminal_master, &decoys->lifeline,
    };
    for (size_t i = 0; i < COUNT(fds); i++)
        close_fd(fds[i]);
    if (decoys->segment)
        shmdt(decoys->segment);
    shm_unlink(decoys->aims.name);
}
