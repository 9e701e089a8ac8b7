/* Holds a sandbox still for a client that copies its files: saves the state of its shells, freezes
 * it, and lets every other client wait. Runs in the supervisor. The hold also ends with that
 * client's connection, so one that is killed leaves nothing frozen. */
#include "sandbox/supervisor.h"

#include <stdlib.h>
#include <string.h>

/* A shell that a trap or a signal has stalled is then taken as busy. */
#define SAVE_SECONDS 10
/* Of all shells together, before base64. It has to fit in an image's record. */
#define MAX_SHELLS_SIZE (2 * MIB)

struct hold {
    struct supervisor *supervisor;
    struct client *client;
    struct request *request; /* until it is answered */
    bool froze;
    struct timer timer;
};

static bool is_saving(const struct session *session)
{
    return session->shell.busy && session->shell.run.saves_state;
}

static void add_part(cJSON *shell, const char *key, const struct buffer *part, size_t *room)
{
    if (part->size == 0 || part->size > *room)
        return;
    *room -= part->size;
    json_add_base64(shell, key, part->data, part->size);
}

static cJSON *describe_shells(struct supervisor *supervisor)
{
    cJSON *shells = cJSON_CreateObject();
    size_t room = MAX_SHELLS_SIZE;
    struct session *session;
    TAILQ_FOREACH (session, &supervisor->sessions, link) {
        struct shell *shell = &session->shell;
        cJSON *entry = cJSON_AddObjectToObject(shells, session->name);
        struct buffer directory = {shell->directory, strlen(shell->directory)};
        add_part(entry, "cwd", &directory, &room);
        add_part(entry, "exports", &shell->exports, &room);
        add_part(entry, "state", &shell->state, &room);
        /* One whose bash has not begun still has the state that it inherited to run. */
        if (shell->phase != BASH_READY)
            continue;
        if (!json_get(entry, "state"))
            cJSON_AddTrueToObject(entry, "partial");
        buffer_free(&shell->state);
    }
    return shells;
}

static void freeze(void *owner)
{
    struct hold *hold = owner;
    struct supervisor *supervisor = hold->supervisor;
    struct request *request = hold->request;
    struct error error;
    hold->request = NULL;
    if (!supervisor->channel.paused) {
        if (resources_pause(supervisor->resources, &error) < 0) {
            request_fail(request, &error);
            hold_release(supervisor, hold->client);
            return;
        }
        hold->froze = supervisor->channel.paused = true;
    }
    cJSON *result = cJSON_CreateObject();
    cJSON_AddItemToObject(result, "shells", describe_shells(supervisor));
    request_reply(request, result);
}

void hold_on_saved(struct session *session)
{
    struct hold *hold = session->supervisor->hold;
    if (!hold || !hold->request) {
        buffer_free(&session->shell.state);
        return;
    }
    TAILQ_FOREACH (session, &hold->supervisor->sessions, link)
        if (is_saving(session))
            return;
    timer_start(&hold->timer, 0, freeze, hold);
}

bool hold_blocks(const struct client *client)
{
    return client->supervisor->hold && client->supervisor->hold->client != client;
}

void hold_release(struct supervisor *supervisor, const struct client *leaving)
{
    struct hold *hold = supervisor->hold;
    if (!hold || (leaving && hold->client != leaving))
        return;
    if (hold->request)
        request_fail_stopped(hold->request);
    struct error error;
    if (hold->froze && resources_resume(supervisor->resources, &error) == 0)
        supervisor->channel.paused = false;
    timer_stop(&hold->timer);
    free(hold);
    supervisor->hold = NULL;
    struct client *client;
    LIST_FOREACH (client, &supervisor->server.clients, link)
        client_wake(client);
}

static void on_disconnect(struct request *request)
{
    struct hold *hold = request->supervisor->hold;
    timer_stop(&hold->timer);
    hold->request = NULL;
    request_discard(request);
}

int hold_begin(struct request *request, struct error *error)
{
    struct supervisor *supervisor = request->supervisor;
    if (supervisor->stop_reason || supervisor->hold)
        return fail_as(error, supervisor->hold ? "busy" : "stopped", "the sandbox is %s",
                       supervisor->hold ? "held already" : "stopping");
    struct hold *hold = supervisor->hold = xcalloc(1, sizeof(*hold));
    *hold = (struct hold){supervisor, request->client, request};
    request->on_disconnect = on_disconnect;

    bool waits = false;
    struct session *session;
    TAILQ_FOREACH (session, &supervisor->sessions, link) {
        struct shell *shell = &session->shell;
        if (!supervisor->channel.paused && shell->phase == BASH_READY && !shell->busy)
            shell_run(shell, &(struct shell_command){.text = "", .saves_state = true}, error);
        waits |= is_saving(session);
    }
    timer_start(&hold->timer, waits ? SAVE_SECONDS : 0, freeze, hold);
    return 0;
}

int hold_end(struct request *request, struct error *error)
{
    struct supervisor *supervisor = request->supervisor;
    if (!supervisor->hold || supervisor->hold->request)
        return fail(error, "the sandbox was not held; something woke or stopped it");
    hold_release(supervisor, request->client);
    request_reply(request, cJSON_CreateObject());
    return 0;
}

static void take_part(const cJSON *entry, const char *key, struct buffer *part)
{
    buffer_truncate(part, 0);
    decode_base64(part, json_string(entry, key, ""));
}

int shells_inherit(struct supervisor *supervisor, const cJSON *shells, struct error *error)
{
    for (const cJSON *entry = cJSON_IsObject(shells) ? shells->child : NULL; entry;
         entry = entry->next) {
        struct session *session = session_open(supervisor, entry->string, error);
        if (!session)
            return -1;
        struct shell *shell = &session->shell;
        AUTO_BUFFER struct buffer directory = {0};
        take_part(entry, "cwd", &directory);
        take_part(entry, "exports", &shell->exports);
        take_part(entry, "state", &shell->state);
        if (directory.size > 0) {
            free(shell->directory);
            shell->directory = xstrdup(directory.data);
        }
        /* The one variable that is not the same in a copy. */
        const char *hostname = env_get(&supervisor->env, "HOSTNAME");
        buffer_append_text(&shell->state, "HOSTNAME=");
        append_shell_word(&shell->state, hostname ? hostname : "");
        buffer_append_text(&shell->state, "\n");
    }
    return 0;
}
