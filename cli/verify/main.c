/* hutch-verify, the helper of `hutch doctor --verify`. Has the caller's rights or a command's.
 *
 *   trial LEVEL FOLDER   makes decoys in FOLDER; has `act` run in a sandbox, then outside
 *   act FOLDER           does every act, and prints a 1 or a 0 for each
 *   decoy                is a process to aim at */
#include "cli/verify.h"
#include "cli/verify/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ACT_SECONDS 30
#define SANDBOX_TIMEOUT "5m"

static int act(const char *folder, struct error *error)
{
    struct aims aims;
    AUTO_FREE char *path = xasprintf("%s/" AIMS_FILE, folder);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 || read_full(file, &aims, sizeof(aims)) != sizeof(aims) || aims.process <= 1)
        return fail(error, "cannot read %s", path);
    close_fd(&file);

    for (size_t i = 0; i < check_count; i++) {
        pid_t child = fork();
        if (child < 0)
            return fail_errno(error, "cannot start the act %s", checks[i].name);
        if (child == 0) {
            alarm(ACT_SECONDS);
            _exit(checks[i].act(&(struct scene){folder, &aims}) ? 0 : 1);
        }
        /* An act that hung or crashed says nothing about its guard. */
        int status = wait_for_child(child);
        if (status != 0 && status != 1 && status != 128 + SIGSYS)
            return fail(error, "the act %s ended with status %d", checks[i].name, status);
        if (write_all(STDOUT_FILENO, status == 0 ? "1" : "0", 1) < 0)
            return fail_errno(error, "cannot report on the act %s", checks[i].name);
    }
    return 0;
}

struct trial {
    const char *level, *folder;
    const char *hutch, *helper;
    struct decoys decoys;
    int neighbour; /* its input and output; it ends when this is closed */
};

/* Starts `hutch run WORDS`, or without `sandboxed`, the program that WORDS name. */
static pid_t start(const struct trial *trial, bool sandboxed, const char *const *words,
                   const int streams[3], int terminal)
{
    AUTO_STRINGS struct strings argv = {0};
    AUTO_FREE char *program = xasprintf("%s:%s:ro", trial->helper, trial->helper);
    AUTO_FREE char *given = xasprintf("%s/" GIVEN ":%s/" GIVEN ":ro", trial->folder, trial->folder);
    const char *const run[] = {
        trial->hutch, "run",       "--level",       trial->level, "--image", "host", "--net",
        "none",       "--timeout", SANDBOX_TIMEOUT, "-v",         program,   "-v",   given,
    };
    for (size_t i = 0; sandboxed && i < COUNT(run); i++)
        strings_add(&argv, run[i]);
    for (; *words; words++)
        strings_add(&argv, *words);
    return start_program((const char *const *)argv.items, streams, terminal);
}

/* The last line that a program wrote to a memory file: its error, after any notices. */
static int fail_with_complaint(int complaints, struct error *error)
{
    AUTO_BUFFER struct buffer text = {.limit = 64 * KIB};
    lseek(complaints, 0, SEEK_SET);
    buffer_read_all(&text, complaints);
    if (text.size > 0 && text.data[text.size - 1] == '\n')
        buffer_truncate(&text, text.size - 1);
    const char *line = buffer_text(&text);
    for (const char *next; (next = strstr(line, "\nhutch: "));)
        line = next + 1;
    if (starts_with(line, "hutch: "))
        line += strlen("hutch: ");
    return fail(error, "%s", *line ? line : "it ended without a word");
}

/* A second sandbox, whose folder and socket are decoys. Returns 0 if the level does not start. */
static int start_neighbour(struct trial *trial, struct error *error)
{
    int ends[2];
    AUTO_CLOSE int complaints = memfd_create("complaints", MFD_CLOEXEC);
    if (complaints < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a sandbox's streams");
    trial->neighbour = ends[0];
    const char *const words[] = {"--name", NEIGHBOUR,     "-e",    SECRET_VARIABLE,
                                 "--",     trial->helper, "decoy", NULL};
    pid_t pid = start(trial, true, words, (int[]){ends[1], ends[1], complaints}, -1);
    close(ends[1]);
    if (pid < 0)
        return fail_errno(error, "cannot run %s", trial->hutch);
    uintptr_t sign_of_life;
    if (read_full(trial->neighbour, &sign_of_life, sizeof(sign_of_life)) == sizeof(sign_of_life))
        return 1;
    int status = wait_for_child(pid);
    fail_with_complaint(complaints, error);
    return status == EXIT_HUTCH_ERROR ? 0 : -1;
}

/* Has every act done, and leaves a '1' in `worked` for each that got through. */
static int try_acts(const struct trial *trial, bool sandboxed, char *worked, struct error *error)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int results = memfd_create("results", MFD_CLOEXEC);
    AUTO_CLOSE int complaints = memfd_create("complaints", MFD_CLOEXEC);
    if (nothing < 0 || results < 0 || complaints < 0)
        return fail_errno(error, "cannot make a sandbox's streams");
    pid_t pid = start(trial, sandboxed, (const char *[]){trial->helper, "act", trial->folder, NULL},
                      (int[]){nothing, results, complaints}, trial->decoys.terminal);
    if (pid < 0)
        return fail_errno(error, "cannot start the acts");
    if (wait_for_child(pid) != 0 ||
        pread(results, worked, check_count, 0) != (ssize_t)check_count) {
        fail_with_complaint(complaints, error);
        error_prepend(error, "the acts did not finish %s: ", sandboxed ? "inside" : "outside");
        return -1;
    }
    struct scene scene = {trial->folder, &trial->decoys.aims, &trial->decoys};
    for (size_t i = 0; i < check_count; i++)
        if (checks[i].witness)
            worked[i] = checks[i].witness(&scene) ? '1' : '0';
    return 0;
}

static int judge(struct trial *trial, struct error *error)
{
    int started = start_neighbour(trial, error);
    if (started < 0)
        return -1;
    if (started == 0) {
        fputs(error->text, stdout);
        return VERIFY_EXIT_UNAVAILABLE;
    }
    /* Inside first, while the decoys are untouched. */
    AUTO_FREE char *inside = xcalloc(check_count, 1);
    AUTO_FREE char *outside = xcalloc(check_count, 1);
    if (try_acts(trial, true, inside, error) < 0 || try_acts(trial, false, outside, error) < 0)
        return -1;
    for (size_t i = 0; i < check_count; i++) {
        bool promised = !checks[i].only_full || strcmp(trial->level, "full") == 0;
        printf("%s\t%s\t%s\t%d\t%c\t%c\n", checks[i].group, checks[i].name, checks[i].description,
               promised, inside[i], outside[i]);
    }
    return 0;
}

static int run_trial(const char *level, const char *folder, struct error *error)
{
    AUTO_FREE char *hutch = installed_path("bin/hutch");
    AUTO_FREE char *helper = installed_path(VERIFY_HELPER);
    AUTO_FREE char *home = xasprintf("%s/" DECOY_HOME, folder);
    AUTO_FREE char *store = xasprintf("%s/store", folder);
    /* As a subreaper, this process can wait for the daemon that an act leaves. */
    if (chdir(folder) < 0 || setenv("HOME", home, true) < 0 ||
        setenv("HUTCH_HOME", store, true) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L) < 0)
        return fail_errno(error, "cannot prepare a trial in %s", folder);

    struct trial trial = {level, folder, hutch, helper, .neighbour = -1};
    int status = decoys_make(&trial.decoys, error) < 0 ? -1 : judge(&trial, error);
    close_fd(&trial.neighbour);
    decoys_remove(&trial.decoys);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    return status;
}

int main(int argc, char **argv)
{
    struct error error = {0};
    int status;
    if (argc == 4 && strcmp(argv[1], "trial") == 0)
        status = run_trial(argv[2], argv[3], &error);
    else if (argc == 3 && strcmp(argv[1], "act") == 0)
        status = act(argv[2], &error);
    else if (argc == 2 && strcmp(argv[1], "decoy") == 0)
        status = decoy_process();
    else
        status = fail(&error, "hutch-verify is a part of hutch; run: hutch doctor --verify");
    if (status >= 0 && fflush(stdout) != 0)
        status = fail_errno(&error, "cannot write the results");
    /* Not exit(): in a sanitized build, the search for leaks needs more than a sandbox allows. */
    _exit(status < 0 ? error_report(&error) : status);
}
