/* Writes the report of `hutch run`, and finds the places on the host where results go. Runs as the
 * caller. Those places are often in an untrusted checkout, so no link on the way is followed. */
#include "cli/results.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static int enter_folder(int parent, const char *name)
{
    int folder = open_resolved(parent, name, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (folder >= 0 || errno != ENOENT || (mkdirat(parent, name, 0777) < 0 && errno != EEXIST))
        return folder;
    return open_resolved(parent, name, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
}

int open_result_folder(const char *path, struct error *error)
{
    AUTO_CLOSE int folder = open(path[0] == '/' ? "/" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_errno(error, "cannot open the working directory");
    for (const char *rest = path; (rest += strspn(rest, "/")) < last_name(path);) {
        AUTO_FREE char *name = xstrndup(rest, strcspn(rest, "/"));
        rest += strlen(name);
        AUTO_CLOSE int parent = take_fd(&folder);
        folder = enter_folder(parent, name);
        if (folder < 0 && errno == ELOOP)
            return fail_as(error, "bad_link",
                           "will not write through the symbolic link %.*s; name its target instead",
                           (int)(rest - path), path);
        if (folder < 0)
            return fail_errno(error, "cannot use the folder %.*s", (int)(rest - path), path);
    }
    return take_fd(&folder);
}

/* The caller's descriptor that the path names, or -1. */
static int descriptor_named(const char *path)
{
    static const char folder[] = "/dev/fd/";
    uint64_t number;
    if (strcmp(path, "/dev/stdout") == 0)
        return STDOUT_FILENO;
    if (strcmp(path, "/dev/stderr") == 0)
        return STDERR_FILENO;
    bool is_named = starts_with(path, folder) && parse_unsigned(path + strlen(folder), &number);
    return is_named && number <= INT32_MAX ? (int)number : -1;
}

/* Returns a new file, in place of any file or link of that name. */
static int create_report(const char *path, struct error *error)
{
    const char *name = last_name(path);
    if (!*name)
        return fail(error, "'%s' names no file; try report.json", path);
    AUTO_CLOSE int folder = open_result_folder(path, error);
    if (folder < 0)
        return -1;
    struct stat old;
    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(old.st_mode) &&
        !S_ISLNK(old.st_mode))
        return fail(error, "%s is not a regular file; name one, or /dev/fd/N", path);
    unlinkat(folder, name, 0);
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return file < 0 ? fail_errno(error, "cannot write %s", path) : file;
}

int report_prepare(const char *path, struct error *error)
{
    int descriptor = descriptor_named(path);
    if (descriptor >= 0) {
        int flags = fcntl(descriptor, F_GETFL);
        if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
            return fail(error, "%s is not open for writing", path);
        return 0;
    }
    AUTO_CLOSE int file = create_report(path, error);
    return file < 0 ? -1 : 0;
}

static void add_failure(cJSON *object, const struct error *failure)
{
    if (!failure || !failure->text[0]) {
        cJSON_AddNullToObject(object, "error");
        return;
    }
    cJSON *json = cJSON_AddObjectToObject(object, "error");
    json_add_text(json, "kind", failure->kind);
    json_add_text(json, "message", failure->text);
}

static void add_outcome(cJSON *report, const struct results *results, int status,
                        const struct error *failure)
{
    static const char *const names[] = {[OUTCOME_HUTCH_ERROR] = "hutch_error",
                                        [OUTCOME_EXITED] = "exited",
                                        [OUTCOME_NOT_RUNNABLE] = "not_runnable",
                                        [OUTCOME_TIMED_OUT] = "timed_out",
                                        [OUTCOME_STOPPED] = "stopped"};
    const struct ending *ending = &results->ending;
    bool has_exited = ending->outcome == OUTCOME_EXITED;
    json_add_integer(report, "status", status);
    json_add_text(report, "outcome", names[failure ? OUTCOME_HUTCH_ERROR : ending->outcome]);
    if (has_exited)
        json_add_integer(report, "exit_code", ending->status);
    else
        cJSON_AddNullToObject(report, "exit_code");
    add_failure(report, failure || has_exited ? failure : &ending->explanation);
}

static void add_seconds(cJSON *report, const char *key, double seconds)
{
    cJSON_AddNumberToObject(report, key, (double)(uint64_t)(seconds * 1000) / 1000);
}

static void add_figures(cJSON *report, const struct ending *ending)
{
    json_add_text(report, "level", ending->level);
    add_seconds(report, "seconds", ending->seconds);
    add_seconds(report, "cpu_seconds", ending->usage.cpu_seconds);
    json_add_integer(report, "memory_peak", (long long)ending->usage.memory_peak);
    json_add_integer(report, "oom_kills", (long long)ending->usage.oom_kills);
    cJSON_AddItemToObject(report, "limits_hit", json_from_strings(&ending->limits_hit));
}

static void add_copies(cJSON *report, const struct results *results)
{
    cJSON *copies = cJSON_AddArrayToObject(report, "copies");
    for (size_t i = 0; results->has_ending && i < results->artifact_count; i++) {
        const struct artifact *artifact = &results->artifacts[i];
        cJSON *copy = cJSON_CreateObject();
        json_add_text(copy, "source", artifact->source);
        json_add_text(copy, "target", artifact->target);
        json_add_integer(copy, "bytes", (long long)artifact->tally.bytes);
        json_add_integer(copy, "left_out", (long long)artifact->tally.left_out);
        add_failure(copy, &artifact->failure);
        cJSON_AddItemToArray(copies, copy);
    }
}

int report_write(const struct results *results, int status, const struct error *failure,
                 struct error *error)
{
    AUTO_JSON cJSON *report = cJSON_CreateObject();
    add_outcome(report, results, status, failure);
    add_figures(report, &results->ending);
    add_copies(report, results);
    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, report);

    /* Made anew, since a command may have put its own file there through a writable volume. */
    int descriptor = descriptor_named(results->report);
    AUTO_CLOSE int file = descriptor < 0 ? create_report(results->report, error) : -1;
    if (descriptor < 0 && file < 0)
        return -1;
    if (write_all(descriptor < 0 ? file : descriptor, line.data, line.size) < 0)
        return fail_errno(error, "cannot write %s", results->report);
    return 0;
}
