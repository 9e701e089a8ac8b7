/* Finds and runs the system's own programs, with the privilege that the calling process has. */
#include "base/base.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

char *find_system_program(const char *name)
{
    if (*name == '/')
        return access(name, X_OK) == 0 ? xstrdup(name) : NULL;
    static const char *const folders[] = {"/usr/bin",  "/bin",  "/usr/local/bin",
                                          "/usr/sbin", "/sbin", "/run/wrappers/bin"};
    for (size_t i = 0; i < COUNT(folders); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folders[i], name);
        if (access(path, X_OK) == 0)
            return xstrdup(path);
    }
    return NULL;
}

static pid_t spawn_with_output(const char *program, const char *const *argv, int output)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    pid_t child = -1;
    int code = posix_spawn(&child, program, &actions, NULL, (char **)argv, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    return code == 0 ? child : -1;
}

int run_system_program(const char *const *argv, struct buffer *output, struct error *error)
{
    AUTO_FREE char *program = find_system_program(argv[0]);
    if (!program)
        return fail_as(error, "not_found", "the program %s is missing", argv[0]);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    AUTO_CLOSE int reader = ends[0];
    pid_t child = spawn_with_output(program, argv, ends[1]);
    close_fd(&ends[1]);
    if (child < 0)
        return fail_errno(error, "cannot run %s", program);

    AUTO_BUFFER struct buffer own = {.limit = MIB};
    struct buffer *said = output ? output : &own;
    buffer_read_all(said, reader);
    close_fd(&reader);
    int status = wait_for_child(child);
    if (status == 0)
        return 0;
    while (said->size > 0 && said->data[said->size - 1] == '\n')
        buffer_truncate(said, said->size - 1);
    return fail(error, "%s ended with status %d%s%.600s", argv[0], status, said->size ? ": " : "",
                buffer_text(said));
}
