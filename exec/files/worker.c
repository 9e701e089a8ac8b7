/* Chooses and runs a file worker: in a child of init, with a command's ids and limits. */
#include "exec/files/private.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

const char *option_text(const struct strings *options, const char *name, const char *fallback)
{
    const char *text = env_get(options, name);
    return text ? text : fallback;
}

uint64_t option_number(const struct strings *options, const char *name, uint64_t fallback)
{
    uint64_t number;
    return parse_unsigned(option_text(options, name, ""), &number) ? number : fallback;
}

bool option_set(const struct strings *options, const char *name)
{
    return option_number(options, name, 0) != 0;
}

mode_t allowed_mode_bits(const struct strings *options)
{
    return option_set(options, "setuid_files") ? ALLPERMS : ACCESSPERMS | S_ISVTX;
}

int print_result(const struct buffer *output, const struct file_summary *summary,
                 struct error *error)
{
    if ((output && write_all(STDOUT_FILENO, output->data, output->size) < 0) ||
        write_all(STDOUT_FILENO, summary, sizeof(*summary)) < 0)
        return fail_errno(error, "cannot send the result");
    return 0;
}

static int work_pack(const struct strings *options, struct error *error)
{
    struct copy_source source = {.path = option_text(options, "path", "."),
                                 .follow = option_set(options, "follow")};
    return copy_pack(&source, STDOUT_FILENO, error);
}

static int work_unpack(const struct strings *options, struct error *error)
{
    struct copy_target target = {.path = option_text(options, "path", "."),
                                 .name = option_text(options, "name", "."),
                                 .keep_setuid = option_set(options, "setuid_files")};
    return copy_unpack(&target, STDIN_FILENO, error);
}

static const struct {
    const char *name;
    int (*run)(const struct strings *options, struct error *error);
} workers[] = {
    {"read", work_read},     {"write", work_write}, {"edit", work_edit},
    {"list", work_list},     {"stat", work_stat},   {"remove", work_remove},
    {"search", work_search}, {"pack", work_pack},   {"unpack", work_unpack},
};

int file_worker_run(const struct strings *argv, struct error *error)
{
    /* These must be errors, so that the worker lives to clear up and to say what happened. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* A client with an event loop passes pipes that do not block. */
    for (int fd = STDIN_FILENO; fd <= STDOUT_FILENO; fd++)
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);

    for (size_t i = 0; i < COUNT(workers) && argv->count > 0; i++)
        if (strcmp(workers[i].name, argv->items[0]) == 0)
            return workers[i].run(argv, error);
    return fail(error, "there is no such file worker");
}
