/* hutch doctor: prints what this host allows, and each fix. Runs as the caller. */
#include "cli/cli.h"
#include "cli/setup.h"
#include "cli/verify.h"
#include "sandbox/host.h"

#include <stdio.h>
#include <string.h>

#define EXIT_NOT_FULL 1
#define DEPLOY_FOLDER "share/hutch/deploy"

static const char *const verdict_names[] = {[VERDICT_OK] = "ok",
                                            [VERDICT_UNKNOWN] = "unknown",
                                            [VERDICT_LIMITED] = "limited",
                                            [VERDICT_BLOCKED] = "blocked"};

static bool is_blocked(const struct finding *finding, const char *check)
{
    return finding->verdict == VERDICT_BLOCKED && strcmp(finding->check, check) == 0;
}

static bool needs_host_profile(const struct finding *finding)
{
    return is_blocked(finding, "apparmor") && finding->setup_helps;
}

static void print_json(const char *level, const struct findings *findings)
{
    AUTO_JSON cJSON *report = cJSON_CreateObject();
    AUTO_FREE char *flags = host_container_flags(findings);
    AUTO_FREE char *prefix = installed_path("");
    AUTO_FREE char *profile = NULL;
    json_add_text(report, "level", level);
    cJSON *checks = cJSON_AddArrayToObject(report, "checks");
    bool setup_helps = false;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        cJSON *check = cJSON_CreateObject();
        json_add_text(check, "check", finding->check);
        json_add_text(check, "status", verdict_names[finding->verdict]);
        json_add_text(check, "detail", finding->detail);
        json_add_text(check, "fix", finding->fix);
        cJSON_AddItemToArray(checks, check);
        setup_helps |= finding->setup_helps;
        if (!profile && needs_host_profile(finding))
            profile = host_profile_text(prefix);
    }
    json_add_text(report, "outer_flags", flags);
    json_add_text(report, "apparmor_profile", profile);
    cJSON_AddBoolToObject(report, "setup_helps", setup_helps);
    json_print(report);
}

static void print_findings(const struct findings *findings)
{
    AUTO_STRINGS struct strings cells = {0};
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        strings_add(&cells, finding->check);
        strings_add(&cells, verdict_names[finding->verdict]);
        strings_add(&cells, finding->detail);
        if (!finding->fix)
            continue;
        strings_add(&cells, "");
        strings_add(&cells, "  fix:");
        strings_add(&cells, finding->fix);
    }
    print_table(&cells, 3);
}

static void print_host_profile(void)
{
    AUTO_FREE char *prefix = installed_path("");
    AUTO_FREE char *path = host_profile_path(prefix);
    AUTO_FREE char *text = host_profile_text(prefix);
    AUTO_FREE char *warning = host_profile_warning(prefix);
    printf("\nhutch setup writes this to %s, and loads it with apparmor_parser -r:\n\n", path);
    print_lines("    ", text);
    puts("");
    print_lines("", warning);
}

static void print_container_help(const struct findings *findings)
{
    AUTO_FREE char *flags = host_container_flags(findings);
    if (flags)
        printf("\nFor the full level, start the container with:\n    %s\n", flags);
    bool needs_seccomp = false;
    bool needs_apparmor = false;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        needs_seccomp |= is_blocked(finding, "seccomp");
        needs_apparmor |= is_blocked(finding, "apparmor") && !finding->setup_helps;
    }
    if (!needs_seccomp && !needs_apparmor)
        return;
    AUTO_FREE char *folder = installed_path(DEPLOY_FOLDER);
    AUTO_FREE char *text = xasprintf(
        "\nThe profiles are in %s; copy them to the machine that starts the container.\n%s", folder,
        needs_apparmor ? "There, load AppArmor's first:\n"
                         "    sudo install -m 644 apparmor /etc/apparmor.d/hutch-container\n"
                         "    sudo apparmor_parser -r /etc/apparmor.d/hutch-container\n"
                       : "");
    print_lines("", text);
}

static void print_report(const char *level, enum outer outer, const struct findings *findings)
{
    print_findings(findings);
    for (size_t i = 0; i < findings->count; i++)
        if (needs_host_profile(&findings->items[i]))
            print_host_profile();
    if (outer != OUTER_HUTCH)
        print_container_help(findings);
    if (!level)
        puts("\nLevel: none. No sandbox starts here until what is blocked is fixed.");
    else if (strcmp(level, "full") == 0)
        puts("\nLevel: full.");
    else
        puts("\nLevel: confined. Fix all that is blocked to get full.");
}

static int run_doctor(const struct arguments *arguments, struct error *error)
{
    bool as_json = json_bool(arguments->flags, "json", false);
    if (json_bool(arguments->flags, "verify", false))
        return verify_host(as_json, error);
    struct host_facts facts;
    host_read_facts(&facts);
    AUTO_FINDINGS struct findings findings = {0};
    const char *level = host_survey(&facts, &findings);
    if (as_json)
        print_json(level, &findings);
    else
        print_report(level, facts.outer, &findings);
    return level && strcmp(level, "full") == 0 ? 0 : EXIT_NOT_FULL;
}

static const struct flag flags[] = {
    {"verify", 0, FLAG_SWITCH, NULL, "try each guard against decoys, and print which held"},
    JSON_FLAG,
    {0},
};

const struct command command_doctor = {
    .name = "doctor",
    .usage = "[options]",
    .summary = "show what this host allows, and how to fix the rest",
    .details =
        "Run it as the user who will run hutch. It changes nothing, and exits with 1 unless\n"
        "the full level works; with --verify, unless every guard held.",
    .examples = "hutch doctor\n"
                "hutch doctor --verify\n",
    .flags = flags,
    .run = run_doctor,
};
