/* Finds the login that `docker login` or `podman login` stored for a registry. Runs in the fetcher,
 * as the caller. */
#include "rootfs/image/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Docker keeps the Hub's login under this key. */
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"
/* A helper's user name for a secret that is an identity token. */
#define TOKEN_USER "<token>"

/* Keys are hosts, or URLs from older tools. */
static bool names_host(const char *key, const char *host)
{
    const char *scheme_end = strstr(key, "://");
    const char *rest = scheme_end ? scheme_end + 3 : key;
    AUTO_FREE char *name = xstrndup(rest, scheme_end ? strcspn(rest, "/") : strlen(rest));
    bool is_hub = strcmp(name, "index.docker.io") == 0 || strcmp(name, "registry-1.docker.io") == 0;
    return strcasecmp(is_hub ? DOCKER_HUB : name, host) == 0;
}

static const cJSON *member_for(const cJSON *object, const char *host)
{
    const cJSON *member;
    cJSON_ArrayForEach (member, object)
        if (member->string && names_host(member->string, host))
            return member;
    return NULL;
}

static void set_login(struct credentials *credentials, const char *user, const char *password)
{
    if (strcmp(user, TOKEN_USER) == 0) {
        credentials->identity_token = xstrdup(password);
    } else if (*user && *password) {
        credentials->user = xstrdup(user);
        credentials->password = xstrdup(password);
    }
}

static int read_entry(const cJSON *entry, struct credentials *credentials, struct error *error)
{
    const char *token = json_string(entry, "identitytoken", "");
    const char *encoded = json_string(entry, "auth", "");
    AUTO_BUFFER struct buffer pair = {0};
    if (*token) {
        set_login(credentials, TOKEN_USER, token);
    } else if (!*encoded) {
        set_login(credentials, json_string(entry, "username", ""),
                  json_string(entry, "password", ""));
    } else {
        char *colon = decode_base64(&pair, encoded) < 0 ? NULL : strchr(buffer_text(&pair), ':');
        if (!colon)
            return fail(error, "an \"auth\" is not USER:PASSWORD in base64");
        *colon = '\0';
        /* As from `echo user:password | base64`. */
        colon[1 + strcspn(colon + 1, "\r\n")] = '\0';
        set_login(credentials, pair.data, colon + 1);
    }
    return 0;
}

/* Returns its exit status. */
static int run_helper(const char *program, const char *question, struct buffer *answer)
{
    AUTO_CLOSE int input = memfd_create("question", MFD_CLOEXEC);
    AUTO_CLOSE int output = memfd_create("answer", MFD_CLOEXEC);
    if (input < 0 || output < 0 || pwrite(input, question, strlen(question), 0) < 0)
        return -1;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    const char *argv[] = {program, "get", NULL};
    pid_t child = -1;
    int code = posix_spawnp(&child, program, &actions, NULL, (char **)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = code;
    int status = code == 0 ? wait_for_child(child) : -1;
    if (status < 0 || lseek(output, 0, SEEK_SET) < 0 || buffer_read_all(answer, output) < 0)
        return -1;
    return status;
}

/* A helper that fails is no reason to do without an image that anyone may pull. */
static void ask_helper(const char *helper, const char *host, struct credentials *credentials)
{
    AUTO_FREE char *program = xasprintf("docker-credential-%s", helper);
    AUTO_BUFFER struct buffer answer = {.limit = MIB};
    int status =
        run_helper(program, strcmp(host, DOCKER_HUB) == 0 ? DOCKER_HUB_KEY : host, &answer);
    const char *text = buffer_text(&answer);
    if (status < 0) {
        notice("cannot run %s: %s; going on without it", program, strerror(errno));
        return;
    }
    if (status > 0) {
        if (!strstr(text, "credentials not found"))
            notice("%s failed (%.*s); going on without it", program, (int)strcspn(text, "\n"),
                   text);
        return;
    }
    AUTO_JSON cJSON *login = json_parse(text, answer.size, NULL, &(struct error){0});
    if (!login)
        notice("%s gave no JSON; going on without it", program);
    set_login(credentials, json_string(login, "Username", ""), json_string(login, "Secret", ""));
}

static bool is_found(const struct credentials *credentials)
{
    return credentials->user || credentials->identity_token;
}

static int look_in(const char *path, const char *host, struct credentials *credentials,
                   struct error *error)
{
    struct stat status;
    if (stat(path, &status) < 0 || status.st_size == 0)
        return 0;
    AUTO_JSON cJSON *config = json_read_file(AT_FDCWD, path, error);
    if (!config)
        return fail_hint(error, "mend that file of logins, or remove it");
    const char *helper = cJSON_GetStringValue(member_for(json_get(config, "credHelpers"), host));
    if (!helper)
        helper = json_string(config, "credsStore", "");
    if (strchr(helper, '/'))
        return fail(error, "%s: '%s' is no name of a credential helper", path, helper);
    if (*helper)
        ask_helper(helper, host, credentials);
    if (is_found(credentials) ||
        read_entry(member_for(json_get(config, "auths"), host), credentials, error) == 0)
        return 0;
    error_prepend(error, "%s: ", path);
    return -1;
}

int credentials_find(const char *host, struct credentials *credentials, struct error *error)
{
    const char *docker = getenv("DOCKER_CONFIG");
    const struct {
        const char *start, *rest;
    } files[] = {
        {getenv("REGISTRY_AUTH_FILE"), ""},
        {docker, "/config.json"},
        {docker && *docker ? NULL : getenv("HOME"), "/.docker/config.json"},
        {getenv("XDG_RUNTIME_DIR"), "/containers/auth.json"},
        {getenv("HOME"), "/.config/containers/auth.json"},
    };
    for (size_t i = 0; i < COUNT(files) && !is_found(credentials); i++) {
        if (!files[i].start || !*files[i].start)
            continue;
        AUTO_FREE char *path = xasprintf("%s%s", files[i].start, files[i].rest);
        if (look_in(path, host, credentials, error) < 0)
            return -1;
    }
    return 0;
}
