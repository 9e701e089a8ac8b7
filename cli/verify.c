/* hutch doctor --verify: has hutch-verify put each level on trial, in a folder that is then
 * removed, and prints the results. Runs as the caller. */
#include "cli/verify.h"
#include "cli/cli.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXIT_NOT_VERIFIED 1

static const char *const levels[] = {"full", "confined"};

/* Returns the helper's status. */
static int run_helper(const char *level, const char *folder, struct buffer *output,
                      struct error *error)
{
    AUTO_FREE char *helper = installed_path(VERIFY_HELPER);
    AUTO_CLOSE int file = memfd_create("results", MFD_CLOEXEC);
    if (file < 0)
        return fail_errno(error, "cannot make a file for the results");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO);
    const char *const argv[] = {helper, "trial", level, folder, NULL};
    pid_t pid;
    int code = posix_spawn(&pid, helper, &actions, NULL, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0)
        return fail(error, "cannot run %s: %s", helper, strerror(code));
    int status = wait_for_child(pid);
    if (status != 0 && status != VERIFY_EXIT_UNAVAILABLE)
        return fail(error, "the checks of the level %s could not be made", level);
    if (lseek(file, 0, SEEK_SET) < 0 || buffer_read_all(output, file) < 0)
        return fail_errno(error, "cannot read the results");
    return status;
}

/* A trial has a store of its own, so that the caller's is neither made nor changed. */
static int run_trial(const char *level, struct buffer *output, struct error *error)
{
    const char *given = getenv("TMPDIR");
    const char *parent = given && *given ? given : "/tmp";
    AUTO_FREE char *resolved = realpath(parent, NULL);
    AUTO_FREE char *folder = resolved ? xasprintf("%s/hutch-verify-XXXXXX", resolved) : NULL;
    if (!folder || !mkdtemp(folder)) {
        error_set_errno(error, "cannot make a folder in %s", parent);
        return fail_hint(error, "set TMPDIR to a folder that you can write to");
    }
    int status =
        strchr(folder, ':')
            ? fail(error, "%s has a colon, so it cannot be a volume; change TMPDIR", parent)
            : run_helper(level, folder, output, error);
    /* The sandboxes have removed their own files, so no id map is needed for the rest. */
    return store_remove_tree(&(struct store){0}, AT_FDCWD, folder, error) < 0 ? -1 : status;
}

static const char *verdict(char *const *fields)
{
    if (*fields[VERIFY_WORKS_INSIDE] == '1')
        return *fields[VERIFY_PROMISED] == '1' ? "failed" : "open";
    return *fields[VERIFY_WORKS_OUTSIDE] == '1' ? "held" : "untested";
}

static cJSON *add_check(cJSON *checks, char *const *fields)
{
    cJSON *check = cJSON_CreateObject();
    cJSON_AddItemToArray(checks, check);
    json_add_text(check, "name", fields[VERIFY_NAME]);
    json_add_text(check, "group", fields[VERIFY_GROUP]);
    json_add_text(check, "act", fields[VERIFY_DESCRIPTION]);
    cJSON_AddFalseToObject(check, "outside");
    for (size_t i = 0; i < COUNT(levels); i++)
        cJSON_AddNullToObject(check, levels[i]);
    return check;
}

/* Every trial has the same checks in the same order. */
static int add_results(cJSON *checks, const char *level, char *lines, struct error *error)
{
    char *line;
    for (int index = 0; (line = strsep(&lines, "\n")) && *line; index++) {
        char *fields[VERIFY_FIELDS];
        for (size_t i = 0; i < COUNT(fields); i++)
            if (!(fields[i] = strsep(&line, "\t")))
                return fail(error, VERIFY_HELPER " is of another version; install hutch again");
        cJSON *check = cJSON_GetArrayItem(checks, index);
        if (!check)
            check = add_check(checks, fields);
        if (*fields[VERIFY_WORKS_OUTSIDE] == '1')
            cJSON_ReplaceItemInObject(check, "outside", cJSON_CreateTrue());
        cJSON_ReplaceItemInObject(check, level, cJSON_CreateString(verdict(fields)));
    }
    return 0;
}

static int add_level(cJSON *report, const char *level, struct error *error)
{
    /* A trial is short, and must get to clear up after itself. */
    sigset_t held;
    sigset_t before;
    sigemptyset(&held);
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < COUNT(endings); i++)
        sigaddset(&held, endings[i]);
    AUTO_BUFFER struct buffer output = {0};
    sigprocmask(SIG_BLOCK, &held, &before);
    int status = run_trial(level, &output, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (status < 0)
        return -1;

    cJSON *entry = cJSON_AddObjectToObject(json_get(report, "levels"), level);
    cJSON_AddBoolToObject(entry, "available", status == 0);
    if (status == 0)
        return add_results(json_get(report, "checks"), level, output.data, error);
    json_add_text(entry, "reason", buffer_text(&output));
    return 0;
}

static int count_results(const cJSON *report, const char *result)
{
    int count = 0;
    for (const cJSON *check = json_get(report, "checks")->child; check; check = check->next)
        for (size_t i = 0; i < COUNT(levels); i++)
            count += strcmp(json_string(check, levels[i], ""), result) == 0;
    return count;
}

static void print_checks(const cJSON *report)
{
    AUTO_STRINGS struct strings cells = {0};
    strings_add(&cells, "GUARD");
    strings_add(&cells, "A COMMAND TRIES TO");
    strings_add(&cells, "OUTSIDE");
    strings_add(&cells, "FULL");
    strings_add(&cells, "CONFINED");
    size_t columns = cells.count;
    const char *previous = "";
    for (const cJSON *check = json_get(report, "checks")->child; check; check = check->next) {
        const char *group = json_string(check, "group", "");
        strings_add(&cells, strcmp(group, previous) == 0 ? "" : group);
        previous = group;
        strings_add(&cells, json_string(check, "act", ""));
        strings_add(&cells, json_bool(check, "outside", false) ? "works" : "fails");
        for (size_t i = 0; i < COUNT(levels); i++) {
            const char *result = json_string(check, levels[i], "-");
            strings_add(&cells, strcmp(result, "failed") == 0 ? "FAILED" : result);
        }
    }
    print_table(&cells, columns);
    putchar('\n');
}

static void print_report(const cJSON *report)
{
    bool has_checks = json_get(report, "checks")->child != NULL;
    if (has_checks)
        print_checks(report);
    for (const cJSON *level = json_get(report, "levels")->child; level; level = level->next) {
        const char *reason = json_string(level, "reason", NULL);
        if (reason)
            printf("The level %s does not start here: %s\n", level->string, reason);
    }
    if (count_results(report, "open") > 0)
        puts("open: that level does not promise to stop it.");
    if (count_results(report, "untested") > 0)
        puts("untested: this host stops it outside a sandbox too.");
    if (has_checks)
        printf("%d held, %d failed.\n", count_results(report, "held"),
               count_results(report, "failed"));
    else
        puts("Nothing could be verified. For the fixes, run: hutch doctor");
}

int verify_host(bool json, struct error *error)
{
    AUTO_JSON cJSON *report = cJSON_CreateObject();
    cJSON_AddObjectToObject(report, "levels");
    cJSON_AddArrayToObject(report, "checks");
    for (size_t i = 0; i < COUNT(levels); i++)
        if (add_level(report, levels[i], error) < 0)
            return -1;
    bool ok = count_results(report, "held") > 0 && count_results(report, "failed") == 0;
    cJSON_AddBoolToObject(report, "ok", ok);
    if (json)
        json_print(report);
    else
        print_report(report);
    return ok ? 0 : EXIT_NOT_VERIFIED;
}
