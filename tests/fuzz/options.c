/* The input as a policy, a seccomp profile, an env file, and the words of `hutch run`, one a line.
 * Options that are accepted are stored as JSON, and mean the same when they are read back. */
#include "cli/cli.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <unistd.h>

/* An input names files, and may be given none but itself and the shipped policies. */
int __real_read_file(int dir, const char *path, struct buffer *content);
FAKE(int, read_file, int dir, const char *path, struct buffer *content)
{
    AUTO_FREE char *shipped = installed_path("share/hutch");
    bool is_given = path_within(path, scratch_path()) || path_within(path, shipped);
    return __real_read_file(dir, is_given ? path : "", content);
}

FAKE(void, notice, const char *format, ...)
{
    (void)format;
}

static void check_flags(const cJSON *flags)
{
    struct error error = {0};
    AUTO_JSON cJSON *options = options_resolve(flags, &error);
    __attribute__((cleanup(spec_free))) struct spec spec = {0};
    if (!options || spec_parse(options, &spec, &error) < 0) {
        require(*error.text);
        return;
    }
    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, options);
    AUTO_JSON cJSON *stored = json_parse(line.data, line.size, NULL, &error);
    __attribute__((cleanup(spec_free))) struct spec again = {0};
    require(stored && spec_parse(stored, &again, &error) == 0);
    require(again.level == spec.level && again.limits.memory == spec.limits.memory);
    require(again.lockdown.capabilities == spec.lockdown.capabilities);
    require(again.mounts.volume_count == spec.mounts.volume_count);

    static struct lockdown lockdown;
    struct lockdown_needs needs = {line.size & 1, line.size & 2, line.size & 4};
    if (lockdown_prepare(&spec.lockdown, &needs, &lockdown, &error) == 0)
        require(lockdown.filter_lengths[0] > 0);
}

static void check_file(const char *flags)
{
    AUTO_JSON cJSON *json = cJSON_Parse(flags);
    check_flags(json);
}

static void check_words(const uint8_t *data, size_t size)
{
    static const struct command run = {
        .name = "run", .usage = "", .takes_sandbox_flags = true, .max_words = 2};
    AUTO_STRINGS struct strings words = {0};
    split_input(data, size, '\n', &words);
    __attribute__((cleanup(arguments_free))) struct arguments arguments = {0};
    if (parse_arguments(&run, words.items, &arguments, &(struct error){0}) == 0)
        check_flags(arguments.sandbox_flags);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int before = open(".", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int folder = fresh_folder("options");
    require(replace_file(folder, "input.json", data, size, false) == 0 && fchdir(folder) == 0);
    require(create_file(folder, "profiled.json", 0600, "{\"seccomp\":\"input.json\"}") == 0);
    if (size > 0 && data[0] == '-') {
        check_words(data, size);
    } else {
        check_file("{\"policy\":\"input.json\"}");
        check_file("{\"policy\":\"profiled.json\"}");
        check_file("{\"env_file\":[\"input.json\"]}");
    }
    require(fchdir(before) == 0);
    return 0;
}
