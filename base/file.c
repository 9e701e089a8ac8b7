/* Descriptors and small files. */
#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

void close_fd(int *fd)
{
    if (*fd < 0)
        return;
    int saved = errno;
    close(take_fd(fd));
    errno = saved;
}

void close_dir(DIR **dir)
{
    if (!*dir)
        return;
    int saved = errno;
    closedir(*dir);
    *dir = NULL;
    errno = saved;
}

int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

int open_resolved(int dir, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {.flags = (unsigned)flags | O_CLOEXEC, .mode = mode, .resolve = resolve};
    /* A scoped look-up of ".." gives EAGAIN if anything on the machine is renamed meanwhile. */
    long fd = -1;
    for (int tries = 0; tries < 256; tries++) {
        fd = syscall(SYS_openat2, dir, path, &how, sizeof(how));
        if (fd >= 0 || (errno != EAGAIN && errno != EINTR))
            break;
    }
    return (int)fd;
}

DIR *open_dir(int dir, const char *path)
{
    int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream)
        close_fd(&fd);
    return stream;
}

struct dirent *next_entry(DIR *dir)
{
    struct dirent *entry;
    do
        entry = readdir(dir);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry;
}

int set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (written < 0)
            return -1;
        done += (size_t)written;
    }
    return 0;
}

ssize_t read_full(int fd, void *data, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        done += (size_t)got;
    }
    return (ssize_t)done;
}

int read_file(int dir, const char *path, struct buffer *content)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -1 : buffer_read_all(content, fd);
}

ssize_t read_line_file(int dir, const char *path, char *text, size_t capacity)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    ssize_t got = fd < 0 ? -1 : TEMP_FAILURE_RETRY(read(fd, text, capacity - 1));
    text[got < 0 ? 0 : got] = '\0';
    return got;
}

int write_line_file(int dir, const char *path, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof(text)) {
        errno = E2BIG;
        return -1;
    }
    AUTO_CLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    return fd < 0 ? -1 : write_all(fd, text, (size_t)length);
}

int create_file(int dir, const char *path, mode_t mode, const char *text)
{
    AUTO_CLOSE int fd = openat(dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int replace_file(int dir, const char *name, const void *data, size_t size, bool durable)
{
    AUTO_FREE char *temporary = xasprintf(".new-%016" PRIx64, random_number());
    AUTO_CLOSE int fd = openat(dir, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -1;
    if (write_all(fd, data, size) < 0 || (durable && fsync(fd) < 0) ||
        renameat(dir, temporary, dir, name) < 0) {
        int saved = errno;
        unlinkat(dir, temporary, 0);
        errno = saved;
        return -1;
    }
    if (!durable)
        return 0;
    AUTO_CLOSE int folder = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? -1 : fsync(folder);
}

int make_directories(int dir, const char *path, mode_t mode)
{
    AUTO_FREE char *prefix = xstrdup(path);
    for (char *end = prefix + strspn(prefix, "/"); *end; end += strspn(end, "/")) {
        end += strcspn(end, "/");
        char saved = *end;
        *end = '\0';
        if (mkdirat(dir, prefix, mode) < 0 && errno != EEXIST)
            return -1;
        *end = saved;
    }
    return 0;
}

union fd_message {
    struct cmsghdr header;
    char space[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

ssize_t send_with_fds(int socket, const void *data, size_t size, const int *fds, size_t count)
{
    if (count > MAX_PASSED_FDS) {
        errno = E2BIG;
        return -1;
    }
    union fd_message control = {.space = {0}};
    struct iovec part = {.iov_base = (void *)data, .iov_len = size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(control.space + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t receive_with_fds(int socket, void *data, size_t size, int *fds, size_t *count)
{
    union fd_message control;
    struct iovec part = {.iov_base = data, .iov_len = size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    *count = 0;
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (got < 0)
        return -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        *count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.space + CMSG_LEN(0), *count * sizeof(int));
    }
    return got;
}
