/* Three lines: a file of logins, a registry's challenge, and its token service's answer. What comes
 * of them is one header, which no line end can split. */
#include "rootfs/image/registry.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

static const char *answer;

FAKE(int, http_request, CURL *curl, const struct endpoint *endpoint, const struct request *request,
     struct response *response, struct error *error)
{
    (void)curl, (void)endpoint, (void)error;
    require(!request->authorization || !strpbrk(request->authorization, "\r\n"));
    response->status = *answer == '4' ? 401 : 200;
    buffer_append_text(&response->body, answer);
    return 0;
}

/* No credential helper is run. */
FAKE(int, posix_spawnp, void)
{
    return ENOENT;
}

FAKE(void, notice, const char *format, ...)
{
    (void)format;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_STRINGS struct strings lines = {0};
    split_input(data, size, '\n', &lines);
    if (lines.count != 3)
        return 0;
    AUTO_CLOSE int logins = file_of(lines.items[0], strlen(lines.items[0]));
    struct short_text path = path_of(logins);
    AUTO_FREE char *variable = xasprintf("REGISTRY_AUTH_FILE=%s", path.text);
    char **own_variables = environ;
    environ = (char *[]){variable, NULL};

    char host[] = "example.org";
    struct endpoint endpoint = {.host = host, .login = host};
    __attribute__((cleanup(response_free))) struct response response = {0};
    answer = lines.items[2];
    authorize(NULL, &endpoint, "a/b", &(struct strings){lines.items + 1, 1}, &response,
              &(struct error){0});
    require(!endpoint.authorization || !strpbrk(endpoint.authorization, "\r\n"));
    environ = own_variables;
    free(endpoint.authorization);
    free(endpoint.credentials.user);
    free(endpoint.credentials.password);
    free(endpoint.credentials.identity_token);
    return 0;
}
