/* Tells a shell what the word that is being typed may become, from the records of the commands.
 * The scripts in cli/completion/ call this. Runs as the caller, and changes nothing. */
#include "cli/cli.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* The status that has the shell offer the names of files too. */
#define EXIT_WANTS_FILES 3

struct completion {
    const char *word;
    size_t kept; /* of the word: "--flag=" stays before each offer */
    bool wants_files;
};

/* Prints a line of the whole word, a tab and `help`. */
static void offer(const struct completion *completion, const char *text, const char *help)
{
    if (starts_with(text, completion->word + completion->kept))
        printf("%.*s%s\t%s\n", (int)completion->kept, completion->word, text, help);
}

static void offer_stored(const struct completion *completion, const char *suffix,
                         int (*list)(const struct store *, struct strings *, struct error *))
{
    __attribute__((cleanup(store_close))) struct store store = {.fd = -1};
    AUTO_STRINGS struct strings names = {0};
    struct error ignored;
    if (store_peek(&store, &ignored) == 1)
        list(&store, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *text = xasprintf("%s%s", names.items[i], suffix);
        /* A shell puts an offer on its line unquoted. */
        if (check_name("", names.items[i], IMAGE_NAME_EXTRAS, &ignored) == 0)
            offer(completion, text, "");
    }
}

static void offer_policies(const struct completion *completion)
{
    AUTO_FREE char *path = installed_path("share/hutch/policies");
    AUTO_DIR DIR *folder = open_dir(AT_FDCWD, path);
    for (const struct dirent *entry; folder && (entry = next_entry(folder));) {
        AUTO_FREE char *name = xstrndup(entry->d_name, strcspn(entry->d_name, "."));
        offer(completion, name, "");
    }
}

/* `form` is what the help shows in the value's place, such as FILE or full|confined. */
static void offer_value(struct completion *completion, const char *form)
{
    if (strcmp(form, "IMAGE") == 0)
        offer_stored(completion, "", images_list);
    if (strcmp(form, "NAME|FILE") == 0)
        offer_policies(completion);
    completion->wants_files = strstr(form, "FILE") || strstr(form, "DIR") || strstr(form, "SRC");
    AUTO_FREE char *choices = xstrdup(form);
    for (char *rest = choices, *choice; (choice = strsep(&rest, "|"));)
        if (islower((unsigned char)*choice) && !strchr(choice, '='))
            offer(completion, choice, "");
}

static void offer_flag_value(struct completion *completion, const struct flag *flag)
{
    if (strcmp(flag->name, "image") == 0)
        offer(completion, IMAGE_HOST, "");
    /* These have too many choices for the help's column. */
    if (strcmp(flag->name, "net") == 0)
        offer_value(completion, "none|nat|host|private:");
    else if (strcmp(flag->name, "pull") == 0)
        offer_value(completion, "missing|never|always");
    else
        offer_value(completion, flag->kind == FLAG_SWITCH ? "true|false" : flag->value);
}

/* What the usage shows for the word at `index` among those that are no flags. */
static char *form_in_usage(const char *usage, size_t index)
{
    AUTO_FREE char *copy = xstrdup(usage);
    for (char *rest = copy, *form; (form = strsep(&rest, " "));) {
        if (form[0] == '-' && form[1] != '-')
            strsep(&rest, " "); /* a flag that is required, and its value */
        if (strchr(form, '-') || strcmp(form, "[options]") == 0)
            continue;
        if (index-- == 0 || strstr(form, "...")) {
            form += strspn(form, "[");
            return xstrndup(form, strcspn(form, "]."));
        }
    }
    return xstrdup("");
}

static void offer_argument(struct completion *completion, const struct command *command,
                           size_t index)
{
    AUTO_FREE char *form = form_in_usage(command->usage, index);
    if (strstr(command->usage, "NAME:")) {
        offer_stored(completion, ":", records_list);
        completion->wants_files = true;
    } else if (strcmp(form, "NAME") == 0) {
        offer_stored(completion, "", records_list);
    } else {
        offer_value(completion, form);
    }
}

/* The flag that a word such as --net, --net=nat or -itv ends with, or NULL. */
static const struct flag *flag_in(const struct command *command, const char *word)
{
    bool is_long = starts_with(word, "--");
    AUTO_FREE char *name = xstrndup(word + 1 + is_long, strcspn(word + 1 + is_long, "="));
    const struct flag *last = NULL;
    for (const char *letter = name; *letter; letter++) {
        if (last && last->kind != FLAG_SWITCH)
            return NULL; /* the rest is its value */
        for (size_t i = 0; (last = command_flag(command, i)); i++)
            if (is_long ? strcmp(last->name, name) == 0 : last->letter == *letter)
                break;
        if (is_long)
            break;
    }
    return last;
}

static void offer_flags(struct completion *completion, const struct command *command)
{
    const char *equals = strchr(completion->word, '=');
    const struct flag *flag = equals ? flag_in(command, completion->word) : NULL;
    if (flag) {
        completion->kept = (size_t)(equals + 1 - completion->word);
        offer_flag_value(completion, flag);
        return;
    }
    for (size_t i = 0; (flag = command_flag(command, i)); i++) {
        AUTO_FREE char *text = xasprintf("--%s", flag->name);
        offer(completion, text, flag->help);
    }
    offer(completion, "--help", "print the help");
}

static void complete_command(struct completion *completion, const struct command *command,
                             char **words)
{
    size_t count = 0;
    bool flags_ended = false;
    for (; words[1]; words++) {
        if (flags_ended || words[0][0] != '-' || !words[0][1]) {
            flags_ended |= ++count == command->command_from;
            continue;
        }
        flags_ended = strcmp(*words, "--") == 0;
        const struct flag *flag = strchr(*words, '=') ? NULL : flag_in(command, *words);
        if (flag && flag->kind != FLAG_SWITCH && !(++words)[1]) {
            offer_flag_value(completion, flag);
            return;
        }
    }
    if (!flags_ended && completion->word[0] == '-')
        offer_flags(completion, command);
    else
        offer_argument(completion, command, count);
}

static void complete_group(struct completion *completion, const struct command *group, char **words)
{
    while (words[1] && (words[0][0] == '-' || strcmp(*words, "help") == 0))
        words++;
    for (const struct command *const *command = group->subcommands; *command; command++) {
        if (!words[1])
            offer(completion, (*command)->name, (*command)->summary);
        else if (strcmp((*command)->name, *words) == 0)
            ((*command)->subcommands ? complete_group : complete_command)(completion, *command,
                                                                          words + 1);
    }
}

int print_completions(const struct command *top, char **words)
{
    struct completion completion = {0};
    for (char **word = words; *word; word++)
        completion.word = *word;
    if (completion.word)
        complete_group(&completion, top, words);
    return completion.wants_files ? EXIT_WANTS_FILES : 0;
}
