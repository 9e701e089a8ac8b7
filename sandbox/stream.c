/* Gives a command's output to a request. Runs in the supervisor.
 *
 * A client that reads a stream slowly slows the command down, and loses nothing. One that stops
 * reading holds it up only briefly: then the command runs on, and output is dropped and counted. */
#include "sandbox/supervisor.h"

#include <string.h>
#include <sys/param.h>

#define STALL_SECONDS 1.0
/* Room for all that one drain can bring, so that a live stream loses nothing at its end. */
#define LIVE_LIMIT (2 * MIB)

int stream_init(struct stream *stream, struct request *request, const char *key,
                struct error *error)
{
    const cJSON *params = request->params;
    *stream = (struct stream){
        .request = request,
        .key = key,
        .live = json_bool(params, "stream", false),
        .lossless = strcmp(json_string(params, "on_slow_client", ""), "wait") == 0,
    };
    return request_max_output(request, &stream->max_output, error);
}

void stream_connect(struct stream *stream, struct output *output)
{
    stream->output = output;
    output->limit = stream->live ? MAX(stream->max_output, LIVE_LIMIT) : stream->max_output;
}

/* As json_add_bytes writes them: each invalid byte is one. */
static size_t count_characters(const char *data, size_t size)
{
    size_t count = 0;
    for (size_t at = 0; at < size; count++)
        at += (size_t)MAX(utf8_length(data + at, size - at), 1);
    return count;
}

static void add_output(struct stream *stream, cJSON *object, size_t limit, bool ended)
{
    bool whole_characters = !ended && !request_wants_base64(stream->request);
    struct taken_output taken = output_take(stream->output, limit, whole_characters);
    request_add_data(stream->request, object, stream->key, buffer_text(&taken.data),
                     taken.data.size);
    size_t cut_at = request_wants_base64(stream->request)
                        ? taken.head
                        : count_characters(taken.data.data, taken.head);
    buffer_free(&taken.data);
    if (taken.dropped == 0)
        return;
    AUTO_FREE char *cut_key = xasprintf("%s_cut_at", stream->key);
    json_add_integer(object, cut_key, (long long)cut_at);
    /* The two outputs of one process share the count. */
    double dropped = json_number(object, "dropped_bytes", 0) + (double)taken.dropped;
    cJSON_DeleteItemFromObjectCaseSensitive(object, "dropped_bytes");
    cJSON_AddNumberToObject(object, "dropped_bytes", dropped);
}

static void send_live(struct stream *stream, bool ended)
{
    const struct buffer *kept = &stream->output->kept;
    bool is_text = !ended && !request_wants_base64(stream->request);
    if (kept->size == (is_text ? utf8_unfinished(kept->data, kept->size) : 0))
        return;
    cJSON *params = cJSON_CreateObject();
    add_output(stream, params, stream->output->dropped ? stream->max_output : SIZE_MAX, ended);
    request_notify(stream->request, "output", params, -1);
}

static void on_stall(void *owner)
{
    struct stream *stream = owner;
    stream->stalled = true;
    output_hold(stream->output, false);
}

void stream_pump(struct stream *stream)
{
    if (!stream->live || !stream->output)
        return;
    bool is_gone = !request_has_client(stream->request);
    if (is_gone || request_backlog(stream->request) < CLIENT_CONGESTED) {
        stream->stalled = false;
        timer_stop(&stream->stall);
        output_hold(stream->output, false);
        if (!is_gone)
            send_live(stream, false);
    } else if (!stream->stalled) {
        /* Started anew with each step that the client makes, since that calls this again. */
        output_hold(stream->output, true);
        if (!stream->lossless)
            timer_start(&stream->stall, STALL_SECONDS, on_stall, stream);
    }
}

void stream_finish(struct stream *stream, cJSON *result, bool ended)
{
    if (stream->live)
        send_live(stream, ended);
    add_output(stream, result, stream->max_output, ended);
}

void stream_close(struct stream *stream)
{
    timer_stop(&stream->stall);
    if (stream->output && stream->live)
        output_hold(stream->output, false);
}
