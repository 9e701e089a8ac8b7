/* Ties a sandbox's life to another process's. Runs as the caller.
 *
 * A running sandbox holds its owner by a pidfd. A stopped one has no process to hold anything, so
 * its folder names the owner in a way that no other process can ever match. */
#include "sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct process_name {
    struct boot boot;
    uint64_t namespace, pid, start_ticks;
};

/* `start_ticks` stays 0 if there is no such process. */
static int identify(uint64_t pid, struct process_name *name, struct error *error)
{
    struct stat namespace;
    struct proc_entry entry;
    *name = (struct process_name){.pid = pid};
    AUTO_CLOSE int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (proc < 0 || fstatat(proc, "self/ns/pid", &namespace, 0) < 0)
        return fail_errno(error, "cannot look the owner up in /proc");
    name->namespace = namespace.st_ino;
    if (proc_read_entry(proc, (pid_t)pid, &entry) == 0)
        name->start_ticks = entry.state == 'Z' && entry.threads <= 1 ? 0 : entry.start_ticks + 1;
    else if (errno != ENOENT && errno != ESRCH)
        return fail_errno(error, "cannot look the owner up in /proc");
    return read_boot(&name->boot, error);
}

int owner_parse(const char *text, pid_t *owner, struct error *error)
{
    uint64_t pid = 0;
    if (text && (!parse_unsigned(text, &pid) || pid == 0 || pid > INT_MAX))
        return fail_as(error, "invalid_params", "the owner '%.40s' is not a process id", text);
    *owner = (pid_t)pid;
    return 0;
}

int owner_note(const struct record *record, pid_t owner, struct error *error)
{
    struct process_name name;
    if (owner == 0)
        return 0;
    if (identify((uint64_t)owner, &name, error) < 0)
        return -1;
    if (name.start_ticks == 0)
        return fail_as(error, "not_found", "there is no process %d to own the sandbox", owner);
    AUTO_FREE char *line = xasprintf("%s %" PRIu64 " %" PRIu64 " %" PRIu64, name.boot.id,
                                     name.namespace, name.pid, name.start_ticks);
    if (create_file(record->folder, SANDBOX_OWNER, 0600, line) < 0)
        return fail_errno(error, "cannot write %s/" SANDBOX_OWNER, record->path);
    return 0;
}

static bool parse_name(char *line, struct process_name *name)
{
    const char *boot = strsep(&line, " ");
    uint64_t *numbers[] = {&name->namespace, &name->pid, &name->start_ticks};
    if (strlen(boot) >= sizeof(name->boot.id))
        return false;
    memcpy(name->boot.id, boot, strlen(boot) + 1);
    for (size_t i = 0; i < COUNT(numbers); i++)
        if (!line || !parse_unsigned(strsep(&line, " "), numbers[i]))
            return false;
    return true;
}

static int fail_gone(const struct record *record, struct error *error)
{
    error_set(error, "not_found", ESRCH, "the owner of the sandbox %s has ended", record->name);
    return -1;
}

int owner_open(const struct record *record, int *pidfd, struct error *error)
{
    char line[128];
    struct process_name noted;
    struct process_name now;
    *pidfd = -1;
    if (read_line_file(record->folder, SANDBOX_OWNER, line, sizeof(line)) < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read the owner of %s", record->name);
    /* The file is not synced, so a power cut can have emptied it. */
    if (!parse_name(line, &noted))
        return fail_gone(record, error);
    /* First, so that the pid cannot pass to another process after the check. */
    AUTO_CLOSE int opened = pidfd_of((pid_t)noted.pid);
    int failure = errno;
    if (identify(noted.pid, &now, error) < 0)
        return -1;
    if (strcmp(noted.boot.id, now.boot.id) != 0)
        return fail_gone(record, error);
    if (noted.namespace != now.namespace) {
        error_set(error, "failed", EXDEV,
                  "the owner of the sandbox %s is in another container; use it there, or "
                  "remove it with: hutch rm %s",
                  record->name, record->name);
        return -1;
    }
    if (noted.start_ticks != now.start_ticks)
        return fail_gone(record, error);
    errno = failure;
    if (opened < 0)
        return fail_errno(error, "cannot watch the owner of %s", record->name);
    *pidfd = take_fd(&opened);
    return 0;
}

bool owner_has_ended(const struct record *record, bool supervisor_died)
{
    struct error error;
    AUTO_CLOSE int pidfd = -1;
    return owner_open(record, &pidfd, &error) < 0 &&
           (error.code == ESRCH || (error.code == EXDEV && supervisor_died));
}
