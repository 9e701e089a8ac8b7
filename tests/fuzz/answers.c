/* What the supervisor reads from inside: a file worker's output, bash's exports and /etc/hosts. */
#include "netns/private.h"
#include "sandbox/file_results.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static void check_results(const struct buffer *output, const char *encoding)
{
    static file_result *const finishers[] = {
        file_result_read, file_result_write, file_result_edit,  file_result_remove,
        file_result_stat, file_result_list,  file_result_search};
    AUTO_JSON cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "encoding", encoding);
    for (size_t i = 0; i < COUNT(finishers); i++) {
        AUTO_JSON cJSON *result =
            finishers[i](&(struct request){.params = params}, output, &(struct error){0});
        if (result)
            require_printable_as_json(result);
    }
}

static void check_exports(const char *text)
{
    AUTO_STRINGS struct strings env = {0};
    parse_exports(text, &env);
    for (size_t i = 0; i < env.count; i++)
        require(strchr(env.items[i], '=') > env.items[i]);
}

/* Whatever was there, the member is named afterwards, and a second update changes nothing. */
static void check_hosts(const uint8_t *data, size_t size)
{
    static const struct roster roster = {.seats[7] = {"db", "db"}, .holders[7] = 1};
    AUTO_CLOSE int file = file_of(data, size);
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    require(hosts_update(file, &roster) == 0 && read_file(-1, path_of(file).text, &once) == 0);
    require(hosts_update(file, &roster) == 0 && read_file(-1, path_of(file).text, &twice) == 0);
    require(memmem(once.data, once.size, "10.213.0.7 ", strlen("10.213.0.7 ")));
    require(once.size == twice.size && memcmp(once.data, twice.data, once.size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = text_of(data, size);
    check_results(&(struct buffer){text, size}, size % 2 ? "utf-8" : "base64");
    check_exports(text);
    check_hosts(data, size);
    return 0;
}
