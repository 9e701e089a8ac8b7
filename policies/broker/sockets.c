/* Makes a confined command's unix sockets, and its connections to the proxy. Runs in init.
 *
 * A command never holds a unix socket that could still connect. socket(2) gives it a stand-in,
 * which is connected already, to nothing. bind or connect then swaps that for a socket of the
 * broker's making, which is listening or connected. So any other such call can proceed: whatever
 * its descriptor and address have become by then, it reaches no unix socket. */
#include "policies/broker/call.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define TYPE_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define PATH_OFFSET offsetof(struct sockaddr_un, sun_path)

/* The broker cannot ask a command's socket what it is, but it can stat it, so this is kept as the
 * socket's mode. A command that forges one gets no more than a real one would give it. */
enum role {
    ROLE_OTHER = 0,
    ROLE_STREAM = 0701,
    ROLE_SEQPACKET = 0702,
    ROLE_TCP = 0703,
    ROLE_LISTENER = 0704,
};

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in ipv4;
        char text[sizeof(struct sockaddr_storage)]; /* a path within it always ends */
    };
    socklen_t size;
};

static enum role role_of(const struct call *call)
{
    AUTO_CLOSE int socket = call_open_fd(call, call_int(call, 0));
    struct stat status;
    if (socket < 0 || fstat(socket, &status) < 0 || !S_ISSOCK(status.st_mode))
        return ROLE_OTHER;
    mode_t mode = status.st_mode & ALLPERMS;
    return mode >= ROLE_STREAM && mode <= ROLE_LISTENER ? (enum role)mode : ROLE_OTHER;
}

static int64_t answer_socket(const struct call *call)
{
    int family = call_int(call, 0);
    int flags = call_int(call, 1) & TYPE_FLAGS;
    int type = call_int(call, 1) & ~TYPE_FLAGS;
    enum reach reach = call->broker->confinement->reach;
    bool is_inet = family == AF_INET || family == AF_INET6;
    if (is_inet && reach == REACH_HOST)
        return PROCEED;
    if (is_inet ? reach != REACH_PROXY || type != SOCK_STREAM : family != AF_UNIX)
        return -EACCES;

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends) < 0)
        return -errno;
    AUTO_CLOSE int stand_in = ends[0];
    close(ends[1]);
    enum role role = is_inet ? ROLE_TCP : type == SOCK_SEQPACKET ? ROLE_SEQPACKET : ROLE_STREAM;
    return fchmod(stand_in, role) < 0 ? -errno
                                      : call_return_fd(call, stand_in, flags & SOCK_CLOEXEC);
}

static int read_address(const struct call *call, struct address *address)
{
    *address = (struct address){.size = (socklen_t)call_int(call, 2)};
    errno = EINVAL;
    if (address->size <= PATH_OFFSET || address->size > sizeof(address->local))
        return -1;
    return call_read(call, call->arguments[1], address->text, address->size);
}

static int new_socket(enum role role)
{
    int type = role == ROLE_SEQPACKET ? SOCK_SEQPACKET : SOCK_STREAM;
    return socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* The sandbox's abstract names all begin alike, which keeps them apart from the machine's. One that
 * came from getsockname does already. */
static int prefix_abstract_name(const struct call *call, struct address *address)
{
    const char *prefix = call->broker->abstract_prefix;
    size_t length = strlen(prefix);
    char *name = address->local.sun_path + 1;
    if (starts_with(name, prefix))
        return 0;
    errno = ENAMETOOLONG;
    if (address->size + length > sizeof(address->local))
        return -1;
    memmove(name + length, name, address->size - PATH_OFFSET - 1);
    memcpy(name, prefix, length * sizeof(*prefix));
    address->size += (socklen_t)length;
    return 0;
}

static int path_in_address(const struct call *call, const struct address *address,
                           char path[PATH_MAX])
{
    memcpy(path, address->text + PATH_OFFSET, sizeof(address->text) - PATH_OFFSET);
    return call_translate_path(call, path);
}

/* Landlock holds the broker to the same folders as the command. The path is not resolved first,
 * because programs ask for it back. */
static int bind_path(const struct call *call, int socket, const struct address *address)
{
    char path[PATH_MAX];
    struct sockaddr_un local = {AF_UNIX};
    if (path_in_address(call, address, path) < 0)
        return -1;
    size_t length = strlen(path);
    errno = ENAMETOOLONG;
    if (length > sizeof(local.sun_path))
        return -1;
    memcpy(local.sun_path, path, length);
    AUTO_CLOSE int directory = call_open_fd(call, AT_FDCWD);
    if (directory < 0 || call_take_umask(call) < 0 || fchdir(directory) < 0)
        return -1;
    int result = bind(socket, (struct sockaddr *)&local, sizeof(local));
    int code = errno;
    if (chdir("/") < 0)
        return -1;
    errno = code;
    return result;
}

static int64_t answer_bind(const struct call *call)
{
    enum role role = role_of(call);
    struct address address;
    if (read_address(call, &address) < 0)
        return role == ROLE_OTHER ? PROCEED : -errno;
    if (role == ROLE_TCP)
        return -EACCES;
    if (address.any.sa_family != AF_UNIX)
        return PROCEED;
    if (role != ROLE_STREAM && role != ROLE_SEQPACKET)
        return -EINVAL;

    AUTO_CLOSE int socket = new_socket(role);
    if (socket < 0)
        return -errno;
    if (address.local.sun_path[0] ? bind_path(call, socket, &address) < 0
                                  : prefix_abstract_name(call, &address) < 0 ||
                                        bind(socket, &address.any, address.size) < 0)
        return -errno;
    if (listen(socket, SOMAXCONN) < 0 || fchmod(socket, ROLE_LISTENER) < 0)
        return -errno;
    return outcome(call_replace_fd(call, call_int(call, 0), socket));
}

static int connect_to_file(int socket, int file)
{
    struct sockaddr_un address = {AF_UNIX};
    struct short_text path = path_of_fd(file);
    memcpy(address.sun_path, path.text, sizeof(path.text));
    return connect(socket, (struct sockaddr *)&address, sizeof(address));
}

static bool is_a_volume(const struct confinement *confinement, int file)
{
    char path[PATH_MAX] = "";
    return readlink(path_of_fd(file).text, path, sizeof(path) - 1) > 0 &&
           (strings_contain(&confinement->writable, path) ||
            strings_contain(&confinement->readable, path));
}

/* Reaches a socket that the sandbox made, or one that is itself a volume. */
static int connect_to_path(const struct call *call, int socket, const struct address *address)
{
    const struct confinement *confinement = call->broker->confinement;
    char path[PATH_MAX];
    AUTO_CLOSE int file =
        path_in_address(call, address, path) < 0 ? -1 : call_open_path(call, AT_FDCWD, path, 0);
    if (file < 0)
        return -1;
    if (is_a_volume(confinement, file))
        return connect_to_file(socket, file);
    if (lies_in(file, &confinement->writable)) {
        /* A volume may hold another's socket. The peer of ours is whoever called listen. */
        struct ucred peer;
        if (connect_to_file(socket, file) < 0 ||
            getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
            return -1;
        if (peer.pid == getpid())
            return 0;
    }
    errno = EACCES;
    return -1;
}

static int connect_to_proxy(const struct call *call, int socket, const struct address *address)
{
    const struct confinement *confinement = call->broker->confinement;
    errno = ENETUNREACH;
    if (confinement->reach != REACH_PROXY || address->any.sa_family != AF_INET ||
        address->ipv4.sin_addr.s_addr != htonl(INADDR_LOOPBACK) ||
        address->ipv4.sin_port != htons(confinement->proxy_port))
        return -1;
    AUTO_CLOSE int file = open(confinement->proxy, O_PATH | O_CLOEXEC);
    if (file >= 0 && connect_to_file(socket, file) == 0)
        return 0;
    errno = ECONNREFUSED;
    return -1;
}

static int connect_as_asked(const struct call *call, enum role role, int socket)
{
    struct address address;
    if (read_address(call, &address) < 0)
        return -1;
    if (role == ROLE_TCP)
        return connect_to_proxy(call, socket, &address);
    errno = EINVAL;
    if (address.any.sa_family != AF_UNIX)
        return -1;
    if (address.local.sun_path[0])
        return connect_to_path(call, socket, &address);
    return prefix_abstract_name(call, &address) < 0 ? -1
                                                    : connect(socket, &address.any, address.size);
}

static int64_t answer_connect(const struct call *call)
{
    enum role role = role_of(call);
    if (role == ROLE_OTHER || role == ROLE_LISTENER)
        return PROCEED;
    AUTO_CLOSE int socket = new_socket(role);
    if (socket < 0 || connect_as_asked(call, role, socket) < 0)
        return -errno;
    return outcome(call_replace_fd(call, call_int(call, 0), socket));
}

int64_t answer_socket_call(const struct call *call)
{
    switch (call->number) {
    case SYS_socket:
        return answer_socket(call);
    case SYS_bind:
        return answer_bind(call);
    case SYS_listen:
        return role_of(call) == ROLE_LISTENER ? 0 : PROCEED;
    case SYS_connect:
        return answer_connect(call);
    default:
        return NOT_MINE;
    }
}
