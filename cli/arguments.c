/* Parses a command's words by its table of flags. */
#include "cli/cli.h"

#include <string.h>

static size_t own_flag_count(const struct command *command)
{
    size_t count = 0;
    while (command->flags && command->flags[count].name)
        count++;
    return count;
}

const struct flag *command_flag(const struct command *command, size_t index)
{
    size_t own = own_flag_count(command);
    if (index < own)
        return &command->flags[index];
    return command->takes_sandbox_flags ? sandbox_flag(index - own) : NULL;
}

struct parser {
    struct arguments *arguments;
    char **next; /* word */
};

/* By `name` if that is not NULL, and else by `letter`. */
static const struct flag *find_flag(const struct parser *parser, const char *name, char letter,
                                    cJSON **owner, struct error *error)
{
    const struct command *command = parser->arguments->command;
    const struct flag *flag;
    for (size_t i = 0; (flag = command_flag(command, i)); i++) {
        if (name ? strcmp(flag->name, name) == 0 : flag->letter == letter) {
            bool is_own = i < own_flag_count(command);
            *owner = is_own ? parser->arguments->flags : parser->arguments->sandbox_flags;
            return flag;
        }
    }
    AUTO_FREE char *typed = name ? xasprintf("--%s", name) : xasprintf("-%c", letter);
    AUTO_STRINGS struct strings names = {0};
    for (size_t i = 0; (flag = command_flag(command, i)); i++)
        strings_take(&names, xasprintf("--%s", flag->name));
    AUTO_FREE char *closest = name ? closest_words(typed, &names) : NULL;
    for (size_t i = 0; name && !closest && i < names.count; i++)
        if (starts_with(typed, names.items[i]) || starts_with(names.items[i], typed))
            closest = xstrdup(names.items[i]);
    error_set(error, "failed", 0, "unknown option %s", typed);
    if (closest)
        error_append(error, "; did you mean %s?", closest);
    return NULL;
}

/* `value` is what was attached to the flag, or NULL. */
static int store_flag(struct parser *parser, const struct flag *flag, cJSON *owner,
                      const char *value, struct error *error)
{
    AUTO_FREE char *key = xstrdup(flag->name);
    for (char *dash = key; (dash = strchr(dash, '-'));)
        *dash = '_';
    if (flag->kind == FLAG_SWITCH && value && strcmp(value, "true") != 0 &&
        strcmp(value, "false") != 0)
        return fail(error, "--%s takes true or false, not '%s'", flag->name, value);
    if (flag->kind != FLAG_SWITCH && !value) {
        if (!*parser->next || strcmp(*parser->next, "--") == 0)
            return fail(error, "--%s needs a value: %s", flag->name, flag->value);
        value = *parser->next++;
    }
    if (value && !is_utf8(value, strlen(value)))
        return fail(error, "the value of --%s is not UTF-8 text", flag->name);

    if (flag->kind == FLAG_LIST) {
        cJSON *list = json_get(owner, key);
        cJSON_AddItemToArray(list ? list : cJSON_AddArrayToObject(owner, key),
                             cJSON_CreateString(value));
        return 0;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(owner, key);
    if (flag->kind == FLAG_SWITCH)
        cJSON_AddBoolToObject(owner, key, !value || strcmp(value, "true") == 0);
    else
        cJSON_AddStringToObject(owner, key, value);
    return 0;
}

static int parse_long(struct parser *parser, const char *text, struct error *error)
{
    const char *equals = strchr(text, '=');
    AUTO_FREE char *name = xstrndup(text, strcspn(text, "="));
    cJSON *owner;
    const struct flag *flag = find_flag(parser, name, 0, &owner, error);
    return flag ? store_flag(parser, flag, owner, equals ? equals + 1 : NULL, error) : -1;
}

/* Switches can share a dash, and the last letter can have its value attached. */
static int parse_short(struct parser *parser, const char *letters, struct error *error)
{
    for (; *letters; letters++) {
        cJSON *owner;
        const struct flag *flag = find_flag(parser, NULL, *letters, &owner, error);
        if (!flag)
            return -1;
        const char *rest = letters + 1 + (letters[1] == '=');
        if (flag->kind != FLAG_SWITCH)
            return store_flag(parser, flag, owner, letters[1] ? rest : NULL, error);
        if (store_flag(parser, flag, owner, NULL, error) < 0)
            return -1;
    }
    return 0;
}

int parse_arguments(const struct command *command, char **words, struct arguments *arguments,
                    struct error *error)
{
    *arguments = (struct arguments){
        .command = command, .flags = cJSON_CreateObject(), .sandbox_flags = cJSON_CreateObject()};
    struct parser parser = {arguments, words};
    for (bool flags_ended = command->parses_itself; *parser.next;) {
        const char *word = *parser.next++;
        int result = 0;
        if (flags_ended || word[0] != '-' || word[1] == '\0') {
            strings_add(&arguments->words, word);
            flags_ended |= arguments->words.count == command->command_from;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return 1;
        } else {
            result = word[1] == '-' ? parse_long(&parser, word + 2, error)
                                    : parse_short(&parser, word + 1, error);
        }
        if (result < 0)
            return -1;
    }
    size_t count = arguments->words.count;
    if (!command->parses_itself && (count < command->min_words || count > command->max_words))
        return fail(error, "too %s arguments: %s takes %s",
                    count < command->min_words ? "few" : "many", command->name, command->usage);
    return 0;
}

void arguments_free(struct arguments *arguments)
{
    json_free(&arguments->flags);
    json_free(&arguments->sandbox_flags);
    strings_free(&arguments->words);
}
