/* hutch setup: shows the fixes that need root, asks, makes them, and records them for --undo. Runs
 * as root, but for --dry-run. */
#include "cli/setup.h"
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXIT_DECLINED 1
/* Holds UID.json for each user: {"format": 1, "changes": [...]}, oldest first. */
#define RECORDS "/var/lib/hutch-setup"
#define RECORD_FORMAT 1

static int find_user(const struct arguments *arguments, struct setup_user *user,
                     struct error *error)
{
    const char *given = json_string(arguments->flags, "user", NULL);
    const char *name = given || geteuid() != 0 ? given : getenv("SUDO_UID");
    uint64_t uid = geteuid();
    const struct passwd *entry = NULL;
    if (name && !parse_unsigned(name, &uid))
        entry = getpwnam(name);
    else if (uid < UINT32_MAX)
        entry = getpwuid((uid_t)uid);
    if (!entry && name)
        return fail_as(error, "not_found", "there is no user '%s'", name);
    if (!entry)
        return fail_as(error, "not_found", "user %u has no name; name a user with --user",
                       geteuid());
    if (entry->pw_uid == 0)
        return fail(error, "root needs no setup; run this with sudo as the user who will run "
                           "hutch, or name that user with --user");
    *user = (struct setup_user){.uid = entry->pw_uid, .gid = entry->pw_gid};
    snprintf(user->name, sizeof(user->name), "%s", entry->pw_name);
    return 0;
}

/* ---- The record ---- */

/* The changes made for the user so far; an empty array if there are none. */
static cJSON *read_changes(const struct setup_user *user, struct error *error)
{
    AUTO_FREE char *path = xasprintf(RECORDS "/%u.json", user->uid);
    AUTO_JSON cJSON *record = json_read_file(AT_FDCWD, path, error);
    if (!record)
        return error->code == ENOENT ? cJSON_CreateArray() : NULL;
    const cJSON *changes = json_get(record, "changes");
    bool is_known = json_number(record, "format", 0) == RECORD_FORMAT && cJSON_IsArray(changes);
    for (const cJSON *change = is_known ? changes->child : NULL; change; change = change->next)
        is_known &= change_is_known(change);
    if (is_known)
        return cJSON_Duplicate(changes, true);
    error_set(error, "failed", 0, "%s is damaged, or from a later hutch; restore or remove it",
              path);
    return NULL;
}

static int write_changes(int records, const struct setup_user *user, const cJSON *changes,
                         struct error *error)
{
    AUTO_FREE char *name = xasprintf("%u.json", user->uid);
    if (!changes->child)
        return unlinkat(records, name, 0) < 0 ? fail_errno(error, "cannot remove %s", name) : 0;
    AUTO_JSON cJSON *record = cJSON_CreateObject();
    cJSON_AddNumberToObject(record, "format", RECORD_FORMAT);
    cJSON_AddItemToObject(record, "changes", cJSON_Duplicate(changes, true));
    return json_write_file(records, name, record, true, error);
}

static void drop_last(cJSON *changes)
{
    cJSON_DeleteItemFromArray(changes, cJSON_GetArraySize(changes) - 1);
}

/* Each change is recorded before it is made, so that --undo finds one that was cut short. */
static int apply_all(int records, const struct setup_user *user, const cJSON *plan, cJSON *done,
                     struct error *error)
{
    for (const cJSON *change = plan->child; change; change = change->next) {
        cJSON_AddItemToArray(done, cJSON_Duplicate(change, true));
        if (write_changes(records, user, done, error) < 0)
            return -1;
        if (change_apply(change, error) == 0)
            continue;
        drop_last(done);
        write_changes(records, user, done, &(struct error){0});
        return fail_hint(error, "%s",
                         change == plan->child ? "nothing was changed"
                                               : "the changes before it stay, until --undo");
    }
    return 0;
}

static int undo_all(int records, const struct setup_user *user, cJSON *done, struct error *error)
{
    while (done->child) {
        if (change_undo(cJSON_GetArrayItem(done, cJSON_GetArraySize(done) - 1), error) < 0)
            return -1;
        drop_last(done);
        if (write_changes(records, user, done, error) < 0)
            return -1;
    }
    return 0;
}

static int carry_out(const struct setup_user *user, const cJSON *plan, bool undoing,
                     struct error *error)
{
    umask(022);
    AUTO_CLOSE int records = make_directories(AT_FDCWD, RECORDS, 0755) < 0
                                 ? -1
                                 : open(RECORDS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (records < 0 || flock(records, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? fail_as(error, "busy", "another hutch setup is running")
                                    : fail_errno(error, "cannot open " RECORDS);
    AUTO_JSON cJSON *done = read_changes(user, error);
    if (!done)
        return -1;
    if (undoing && !cJSON_Compare(done, plan, true))
        return fail(error, "another hutch setup has run meanwhile; run this again");
    int result = undoing ? undo_all(records, user, done, error)
                         : apply_all(records, user, plan, done, error);
    rmdir(RECORDS); /* if no record is left */
    return result;
}

/* ---- The command ---- */

/* Returns 1 for yes and 0 for no. */
static int ask(struct error *error)
{
    printf("Go ahead? [y/N] ");
    fflush(stdout);
    char answer[64];
    if (!fgets(answer, sizeof(answer), stdin)) {
        puts("");
        return fail(error, "got no answer, and changed nothing; add --yes to go ahead unasked");
    }
    answer[strcspn(answer, " \r\n")] = '\0';
    return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0;
}

static void show_plan(const struct setup_user *user, const cJSON *plan, bool undoing,
                      const struct strings *notes)
{
    if (plan->child)
        printf("For %s, hutch setup will %s:\n", user->name, undoing ? "take back" : "add");
    else
        printf("For %s, hutch setup has nothing to %s.\n", user->name, undoing ? "undo" : "add");
    int count = cJSON_GetArraySize(plan);
    for (int i = 0; i < count; i++)
        change_show(cJSON_GetArrayItem(plan, undoing ? count - 1 - i : i), undoing);
    for (size_t i = 0; i < notes->count; i++)
        printf("\n%s\n", notes->items[i]);
}

static int run_setup(const struct arguments *arguments, struct error *error)
{
    bool undoing = json_bool(arguments->flags, "undo", false);
    bool dry_run = json_bool(arguments->flags, "dry_run", false);
    if (geteuid() != 0 && (undoing || !dry_run))
        return fail_as(error, "permission_denied", "hutch setup needs root; run it with sudo%s",
                       undoing ? "" : ", or add --dry-run to see what it would do");
    struct setup_user user;
    if (find_user(arguments, &user, error) < 0)
        return -1;
    AUTO_STRINGS struct strings notes = {0};
    AUTO_JSON cJSON *plan = undoing ? read_changes(&user, error) : setup_plan(&user, &notes, error);
    if (!plan)
        return -1;
    show_plan(&user, plan, undoing, &notes);
    if (!plan->child)
        return 0;

    puts("");
    int agreed = dry_run ? 0 : json_bool(arguments->flags, "yes", false) ? 1 : ask(error);
    if (agreed == 0) {
        puts("Nothing was changed.");
        return dry_run ? 0 : EXIT_DECLINED;
    }
    fflush(stdout);
    if (agreed < 0 || carry_out(&user, plan, undoing, error) < 0)
        return -1;
    printf("Done. To check, run hutch doctor as %s.\n", user.name);
    return 0;
}

static const struct flag flags[] = {
    {"dry-run", 0, FLAG_SWITCH, NULL, "only show the changes"},
    {"yes", 'y', FLAG_SWITCH, NULL, "do not ask"},
    {"undo", 0, FLAG_SWITCH, NULL, "take back what setup did for the user"},
    {"user", 0, FLAG_VALUE, "USER", "a name or id (default: whoever called sudo)"},
    {0},
};

const struct command command_setup = {
    .name = "setup",
    .usage = "[options]",
    .summary = "apply the fixes that need root",
    .details =
        "Gives a user what they lack of an AppArmor profile for this copy of hutch, a range of\n"
        "ids, and cgroups from systemd. It shows each change and asks first.",
    .examples = "hutch setup --dry-run\n"
                "sudo hutch setup\n"
                "sudo hutch setup --yes --user ci\n"
                "sudo hutch setup --undo\n",
    .flags = flags,
    .run = run_setup,
};
