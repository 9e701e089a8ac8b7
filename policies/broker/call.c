/* The broker's view of the thread that is waiting for it. Runs in a confined sandbox's init. */
#include "policies/broker/call.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int refuse(int code)
{
    errno = code;
    return -1;
}

int64_t outcome(long result)
{
    return result < 0 ? -errno : result;
}

int call_int(const struct call *call, size_t index)
{
    return (int)(uint32_t)call->arguments[index];
}

/* Stops short at the end of what is mapped. */
static ssize_t read_memory(const struct call *call, uint64_t address, void *data, size_t size)
{
    AUTO_CLOSE int memory = openat(call->task, "mem", O_RDONLY | O_CLOEXEC);
    if (memory < 0)
        return -1;
    ssize_t got = pread(memory, data, size, (off_t)address);
    return got < 0 ? refuse(EFAULT) : got;
}

int call_read(const struct call *call, uint64_t address, void *data, size_t size)
{
    ssize_t got = read_memory(call, address, data, size);
    return got < 0 ? -1 : (size_t)got < size ? refuse(EFAULT) : 0;
}

int call_translate_path(const struct call *call, char path[PATH_MAX])
{
    static const struct {
        const char *prefix, *within;
    } selves[] = {{"/proc/self/", ""}, {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"}};
    for (size_t i = 0; i < COUNT(selves); i++) {
        if (!starts_with(path, selves[i].prefix))
            continue;
        AUTO_FREE char *rest = xstrdup(path + strlen(selves[i].prefix));
        int size = snprintf(path, PATH_MAX, "/proc/%d/%s%s", call->thread, selves[i].within, rest);
        return size < PATH_MAX ? 0 : refuse(ENAMETOOLONG);
    }
    return 0;
}

int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX])
{
    ssize_t got = read_memory(call, address, path, PATH_MAX);
    if (got < 0)
        return -1;
    if (memchr(path, '\0', (size_t)got))
        return call_translate_path(call, path);
    path[0] = '\0';
    return refuse(got == PATH_MAX ? ENAMETOOLONG : EFAULT);
}

int call_open_fd(const struct call *call, int fd)
{
    char name[32] = "cwd";
    if (fd != AT_FDCWD)
        snprintf(name, sizeof(name), "fd/%d", fd);
    int opened = openat(call->task, name, O_PATH | O_CLOEXEC);
    return opened < 0 && errno == ENOENT ? refuse(EBADF) : opened;
}

int call_open_path(const struct call *call, int dir, const char *path, int flags)
{
    if (!*path)
        return flags & AT_EMPTY_PATH ? call_open_fd(call, dir) : refuse(ENOENT);
    AUTO_CLOSE int start = *path == '/' ? -1 : call_open_fd(call, dir);
    if (start < 0 && *path != '/')
        return -1;
    return openat(start, path, O_PATH | O_CLOEXEC | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0));
}

long call_field(const struct call *call, const char *file, const char *label, int base)
{
    /* The kernel escapes a newline in a process's name, so a label with one cannot be forged. */
    char text[512];
    if (read_line_file(call->task, file, text, sizeof(text)) < 0)
        return -1;
    const char *found = strstr(text, label);
    return found ? strtol(found + strlen(label), NULL, base) : refuse(ENOENT);
}

int call_take_umask(const struct call *call)
{
    long mask = call_field(call, "status", "\nUmask:", 8);
    if (mask >= 0)
        umask((mode_t)mask);
    return mask < 0 ? -1 : 0;
}

int64_t call_return_fd(const struct call *call, int fd, bool close_on_exec)
{
    struct seccomp_notif_addfd gift = {.id = call->id,
                                       .flags = SECCOMP_ADDFD_FLAG_SEND,
                                       .srcfd = (uint32_t)fd,
                                       .newfd_flags = close_on_exec ? O_CLOEXEC : 0};
    return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift) < 0 ? -errno : ANSWERED;
}

int call_replace_fd(const struct call *call, int number, int fd)
{
    char info[32];
    snprintf(info, sizeof(info), "fdinfo/%d", number);
    long flags = call_field(call, info, "\nflags:", 8);
    if (flags < 0 || fcntl(fd, F_SETFL, (int)(flags & O_NONBLOCK)) < 0)
        return -1;
    struct seccomp_notif_addfd gift = {.id = call->id,
                                       .flags = SECCOMP_ADDFD_FLAG_SETFD,
                                       .srcfd = (uint32_t)fd,
                                       .newfd = (uint32_t)number,
                                       .newfd_flags = (uint32_t)(flags & O_CLOEXEC)};
    return ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &gift) < 0 ? -1 : 0;
}

struct short_text path_of_fd(int fd)
{
    struct short_text path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

/* The kernel names the file that is open, and Landlock lets no command move or link a file across
 * the edge of these folders: so the answer stays true. */
bool lies_in(int fd, const struct strings *folders)
{
    char path[PATH_MAX] = "";
    if (readlink(path_of_fd(fd).text, path, sizeof(path) - 1) < 0)
        return false;
    for (size_t i = 0; i < folders->count; i++)
        if (path_within(path, folders->items[i]))
            return true;
    return false;
}
