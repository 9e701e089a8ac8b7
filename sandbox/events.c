/* The event log: what was run, how it ended, and which limits were hit. Written by the supervisor,
 * in two files of bounded size. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_SIZE (4 * MIB)
#define MAX_EVENT_TEXT (4 * KIB)
/* Writing in batches keeps the disk out of a command's round trip. */
#define FLUSH_AFTER 0.05
#define FLUSH_SIZE (64 * KIB)
#define MAX_FOLLOWER_BACKLOG (32 * MIB)

struct follower {
    struct request *request;
    LIST_ENTRY(follower) link;
};

cJSON *event_new(const char *name)
{
    char time[32];
    long long milliseconds = (long long)(epoch_seconds() * 1000);
    snprintf(time, sizeof(time), "%lld.%03lld", milliseconds / 1000, milliseconds % 1000);
    cJSON *event = cJSON_CreateObject();
    cJSON_AddRawToObject(event, "time", time);
    cJSON_AddStringToObject(event, "event", name);
    return event;
}

void event_add_text(cJSON *event, const char *key, const char *text)
{
    size_t size = strnlen(text, MAX_EVENT_TEXT);
    AUTO_FREE char *start = xstrndup(text, size - (text[size] ? utf8_unfinished(text, size) : 0));
    json_add_text(event, key, start);
    if (text[size])
        cJSON_AddTrueToObject(event, "truncated");
}

void event_add_ending(cJSON *event, int exit_code, bool timed_out, bool oom)
{
    json_add_integer(event, "exit_code", exit_code);
    if (timed_out)
        cJSON_AddTrueToObject(event, "timed_out");
    if (oom)
        cJSON_AddTrueToObject(event, "oom");
}

static void notify(struct request *request, const char *line, size_t size)
{
    AUTO_FREE char *text = xstrndup(line, size);
    cJSON *params = cJSON_CreateObject();
    cJSON_AddRawToObject(params, "event", text);
    request_notify(request, "event", params, -1);
}

static struct request *remove_follower(struct follower *follower)
{
    struct request *request = follower->request;
    LIST_REMOVE(follower, link);
    free(follower);
    request->on_disconnect = request_discard;
    return request;
}

static void on_follower_gone(struct request *request)
{
    request_discard(remove_follower(request->owner));
}

/* If the disk is full the events are lost, and the sandbox goes on. */
static void flush(void *owner)
{
    struct supervisor *supervisor = owner;
    struct events *events = &supervisor->events;
    int folder = supervisor->record.folder;
    timer_stop(&events->flush);
    if (events->unwritten.size == 0)
        return;
    struct stat status = {0};
    if (fstatat(folder, SANDBOX_EVENTS, &status, 0) == 0 &&
        (size_t)status.st_size >= MAX_FILE_SIZE) {
        renameat(folder, SANDBOX_EVENTS, folder, SANDBOX_OLD_EVENTS);
        status.st_size = 0;
    }
    AUTO_CLOSE int file =
        openat(folder, SANDBOX_EVENTS, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (file >= 0 && write_all(file, events->unwritten.data, events->unwritten.size) < 0 &&
        ftruncate(file, status.st_size) < 0)
        unlinkat(folder, SANDBOX_EVENTS, 0);
    buffer_free(&events->unwritten);
}

void event_log(struct supervisor *supervisor, cJSON *event)
{
    struct events *events = &supervisor->events;
    size_t start = events->unwritten.size;
    json_append_line(&events->unwritten, event);
    cJSON_Delete(event);

    for (struct follower *follower = LIST_FIRST(&events->followers), *next; follower;
         follower = next) {
        next = LIST_NEXT(follower, link);
        if (request_backlog(follower->request) < MAX_FOLLOWER_BACKLOG) {
            notify(follower->request, events->unwritten.data + start,
                   events->unwritten.size - start - 1);
            continue;
        }
        struct error error;
        error_set(&error, "too_slow", 0, "events came faster than they were read");
        request_fail(remove_follower(follower), &error);
    }
    if (events->unwritten.size >= FLUSH_SIZE)
        flush(supervisor);
    else if (!events->flush.armed)
        timer_start(&events->flush, FLUSH_AFTER, flush, supervisor);
}

int events_read(int folder, uint64_t tail, struct strings *lines, struct error *error)
{
    static const char *const names[] = {SANDBOX_OLD_EVENTS, SANDBOX_EVENTS};
    AUTO_STRINGS struct strings all = {0};
    for (size_t i = 0; i < COUNT(names); i++) {
        AUTO_BUFFER struct buffer content = {.limit = 2 * MAX_FILE_SIZE};
        if (read_file(folder, names[i], &content) < 0 && errno != ENOENT)
            return fail_errno(error, "cannot read the event log");
        for (const char *at = buffer_text(&content), *end; (end = strchr(at, '\n')); at = end + 1) {
            /* A crash of the machine can leave part of a line. */
            size_t size = (size_t)(end - at);
            AUTO_JSON cJSON *event = json_parse(at, size, &(bool){false}, error);
            if (event)
                strings_take(&all, xstrndup(at, size));
        }
    }
    for (size_t i = tail < all.count ? all.count - tail : 0; i < all.count; i++)
        strings_add(lines, all.items[i]);
    return 0;
}

int events_answer(struct request *request, struct error *error)
{
    struct supervisor *supervisor = request->supervisor;
    AUTO_STRINGS struct strings lines = {0};
    flush(supervisor);
    uint64_t tail = (uint64_t)json_number(request->params, "tail", UINT32_MAX);
    if (events_read(supervisor->record.folder, tail, &lines, error) < 0)
        return -1;
    bool follows = json_bool(request->params, "follow", false);
    bool streams = follows || json_bool(request->params, "stream", false);

    AUTO_JSON cJSON *result = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(result, "events");
    for (size_t i = 0; i < lines.count; i++) {
        if (streams)
            notify(request, lines.items[i], strlen(lines.items[i]));
        else
            cJSON_AddItemToArray(list, cJSON_CreateRaw(lines.items[i]));
    }
    if (!follows) {
        request_reply(request, result);
        result = NULL;
        return 0;
    }
    struct follower *follower = xcalloc(1, sizeof(*follower));
    follower->request = request;
    request->owner = follower;
    request->on_disconnect = on_follower_gone;
    LIST_INSERT_HEAD(&supervisor->events.followers, follower, link);
    return 0;
}

void events_close(struct supervisor *supervisor)
{
    struct events *events = &supervisor->events;
    if (supervisor->keep)
        flush(supervisor);
    timer_stop(&events->flush);
    buffer_free(&events->unwritten);
    /* Their requests stay open, and are answered once the sandbox has stopped. */
    while (!LIST_EMPTY(&events->followers))
        remove_follower(LIST_FIRST(&events->followers));
}
