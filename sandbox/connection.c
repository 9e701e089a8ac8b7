/* A client of the protocol, for the command line. */
#include "sandbox/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* How long a sandbox may be between two states before a client gives up on it. */
#define SETTLE_SECONDS 10
#define WAKE_SECONDS 60

struct sockaddr_un socket_address(int folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SANDBOX_SOCKET,
             folder);
    return address;
}

int connection_open(const struct record *record, struct connection *connection, struct error *error)
{
    struct sockaddr_un address = socket_address(record->folder);
    double deadline = monotonic_seconds() + SETTLE_SECONDS;
    for (;;) {
        AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
            *connection = (struct connection){.socket = take_fd(&fd)};
            return 0;
        }
        if (errno != ENOENT && errno != ECONNREFUSED)
            return fail_errno(error, "cannot connect to the sandbox %s", record->name);
        /* With no socket yet or any more, but still locked, it is starting or stopping. */
        if (!record_is_locked(record) || monotonic_seconds() > deadline)
            return fail_as(error, "stopped",
                           "the sandbox %s is stopped; wake it with: hutch resume %s", record->name,
                           record->name);
        sleep_seconds(0.002);
    }
}

int connect_or_lock(const struct record *record, struct connection *connection, struct error *error)
{
    /* Another hutch may be waking it at the same moment. */
    for (double deadline = monotonic_seconds() + WAKE_SECONDS;;) {
        if (connection_open(record, connection, error) == 0)
            return 1;
        if (strcmp(error->kind, "stopped") != 0)
            return -1;
        if (record_lock(record, 0, error) == 0)
            return 0;
        if (strcmp(error->kind, "busy") != 0 || monotonic_seconds() > deadline)
            return -1;
    }
}

int connection_open_waking(const struct store *store, const struct record *record,
                           struct connection *connection, struct error *error)
{
    /* The lock goes with the record that is handed to the supervisor. */
    __attribute__((cleanup(record_close))) struct record own = {0};
    int connected = record_open(store, record->name, &own, error) < 0
                        ? -1
                        : connect_or_lock(&own, connection, error);
    if (connected != 0)
        return connected < 0 ? -1 : 0;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    AUTO_CLOSE int near_end = ends[0];
    AUTO_CLOSE int far_end = ends[1];
    if (sandbox_start_detached(store, &own, far_end, error) < 0)
        return -1;
    *connection = (struct connection){.socket = take_fd(&near_end), .woke_sandbox = true};
    return 0;
}

void connection_close(struct connection *connection)
{
    /* The supervisor hangs up once the sandbox has stopped again. */
    char rest[256];
    if (connection->woke_sandbox && shutdown(connection->socket, SHUT_WR) == 0)
        while (read_full(connection->socket, rest, sizeof(rest)) > 0)
            continue;
    close_fd(&connection->socket);
    buffer_free(&connection->input);
    while (connection->fd_count > 0)
        close_fd(&connection->fds[--connection->fd_count]);
}

static int send_request(struct connection *connection, bool wants_reply, const char *method,
                        cJSON *params, const int *fds, size_t fd_count, struct error *error)
{
    AUTO_JSON cJSON *message = cJSON_CreateObject();
    params = params ? params : cJSON_CreateObject();
    cJSON_AddStringToObject(message, "jsonrpc", "2.0");
    if (wants_reply)
        cJSON_AddNumberToObject(message, "id", ++connection->last_id);
    cJSON_AddStringToObject(message, "method", method);
    cJSON_AddItemToObject(message, "params", params);
    if (fd_count > 0)
        cJSON_AddNumberToObject(params, "fds", (double)fd_count);

    AUTO_BUFFER struct buffer line = {0};
    json_append_line(&line, message);
    if (!is_utf8(line.data, line.size))
        return fail(error, "an argument is not UTF-8 text, which is all that the protocol carries; "
                           "pass such data on stdin or in a file");
    for (size_t sent = 0; sent < line.size; fd_count = 0) {
        ssize_t size =
            send_with_fds(connection->socket, line.data + sent, line.size - sent, fds, fd_count);
        /* If the supervisor has hung up, what it said before is the better explanation. */
        if (size < 0)
            return errno == EPIPE ? 0 : fail_errno(error, "cannot write to the sandbox");
        sent += (size_t)size;
    }
    return 0;
}

int connection_send(struct connection *connection, const char *method, cJSON *params,
                    const int *fds, size_t fd_count, struct error *error)
{
    return send_request(connection, true, method, params, fds, fd_count, error);
}

int connection_notify(struct connection *connection, const char *method, cJSON *params,
                      struct error *error)
{
    return send_request(connection, false, method, params, NULL, 0, error);
}

/* Handles whole lines until one is a reply. Returns 1 for a result, and 0 if the lines run out. */
static int take_reply(struct connection *connection, cJSON **result, struct error *error)
{
    struct buffer *input = &connection->input;
    for (const char *end;
         connection->parsed < input->size && (end = memchr(input->data + connection->parsed, '\n',
                                                           input->size - connection->parsed));) {
        size_t size = (size_t)(end - input->data);
        AUTO_JSON cJSON *message = json_parse(input->data, size, &(bool){false}, error);
        buffer_drop_front(input, size + 1);
        connection->parsed = 0;
        if (!message)
            return -1;
        const char *method = json_string(message, "method", NULL);
        const cJSON *failure = json_get(message, "error");
        if (failure)
            return fail_as(error, json_string(json_get(failure, "data"), "kind", "failed"), "%s",
                           json_string(failure, "message", "the request failed"));
        if (!method) {
            *result = cJSON_DetachItemFromObjectCaseSensitive(message, "result");
            return *result ? 1 : fail(error, "the sandbox sent a reply with no result");
        }
        if (connection->on_notification)
            connection->on_notification(connection, method, json_get(message, "params"));
    }
    connection->parsed = input->size;
    return 0;
}

static int receive_more(struct connection *connection, struct error *error)
{
    char data[64 * KIB];
    int fds[MAX_PASSED_FDS];
    size_t count;
    ssize_t size = receive_with_fds(connection->socket, data, sizeof(data), fds, &count);
    if (size <= 0)
        return fail_as(error, "stopped", "the sandbox ended before it answered");
    for (size_t i = 0; i < count; i++) {
        if (connection->fd_count < MAX_PASSED_FDS)
            connection->fds[connection->fd_count++] = fds[i];
        else
            close_fd(&fds[i]);
    }
    buffer_append(&connection->input, data, (size_t)size);
    return connection->input.overflowed ? fail(error, "the sandbox's reply is too large") : 0;
}

int connection_poll(struct connection *connection, cJSON **result, struct error *error)
{
    int found = take_reply(connection, result, error);
    if (found != 0 || poll(&(struct pollfd){connection->socket, POLLIN}, 1, 0) <= 0)
        return found;
    return receive_more(connection, error) < 0 ? -1 : take_reply(connection, result, error);
}

cJSON *connection_receive(struct connection *connection, struct error *error)
{
    cJSON *result = NULL;
    while (take_reply(connection, &result, error) == 0 && receive_more(connection, error) == 0)
        continue;
    return result;
}

cJSON *connection_call(struct connection *connection, const char *method, cJSON *params,
                       struct error *error)
{
    if (connection_send(connection, method, params, NULL, 0, error) < 0)
        return NULL;
    return connection_receive(connection, error);
}
