/* Private to the broker: one call that a confined command is waiting in.
 *
 * The command's other threads run on, and can change its memory and descriptors at any moment. So a
 * handler either makes the call itself, on its own copy of what it checked, or lets the kernel
 * PROCEED because the call is safe whatever those hold. */
#pragma once

#include "policies/policies.h"

#include <limits.h>
#include <sys/stat.h>

struct call {
    const struct broker *broker;
    int listener;
    uint64_t id;
    int number;
    uint64_t arguments[6];
    pid_t thread;
    int task; /* its folder in /proc */
};

/* A handler returns the call's result, minus an errno, or one of these. */
#define PROCEED INT64_MIN
#define ANSWERED (INT64_MIN + 1)
/* A handler's answer to a call that is not among its own. */
#define NOT_MINE (INT64_MIN + 2)

int64_t answer_file_call(const struct call *call);
int64_t answer_device_call(const struct call *call);
int64_t answer_process_call(const struct call *call);
int64_t answer_socket_call(const struct call *call);

/* ---- call.c. Each fails with errno set. ---- */

/* A result of libc as a handler's. */
int64_t outcome(long result);
/* An argument that the kernel takes as an int. */
int call_int(const struct call *call, size_t index);
int call_read(const struct call *call, uint64_t address, void *data, size_t size);
/* Leaves no text without an end in `path`, even if it fails. */
int call_read_path(const struct call *call, uint64_t address, char path[PATH_MAX]);
/* Rewrites a path through /proc/self, which in the broker would mean the broker. */
int call_translate_path(const struct call *call, char path[PATH_MAX]);
/* What a descriptor of the command's, or AT_FDCWD, refers to; opened with O_PATH. */
int call_open_fd(const struct call *call, int fd);
/* What a path leads to for the command; opened with O_PATH. `flags` are AT_* flags. */
int call_open_path(const struct call *call, int dir, const char *path, int flags);
/* The number after `label` in a file of the thread's folder in /proc. */
long call_field(const struct call *call, const char *file, const char *label, int base);
/* Makes the broker create files with the modes that the command's would have. */
int call_take_umask(const struct call *call);
/* Gives the command a copy of `fd` as the call's result. */
int64_t call_return_fd(const struct call *call, int fd, bool close_on_exec);
/* Puts a copy of `fd` in the place of one of the command's descriptors, with that one's flags. */
int call_replace_fd(const struct call *call, int number, int fd);

/* A path that leads to just what the broker's own `fd` refers to. */
struct short_text path_of_fd(int fd);
/* Whether what `fd` refers to lies in one of `folders`, or is one of them. */
bool lies_in(int fd, const struct strings *folders);
