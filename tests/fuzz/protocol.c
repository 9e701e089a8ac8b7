/* A whole supervisor, between a client and an init that both say what the input tells them to.
 * Every request gets one answer, in valid JSON.
 *
 * A line of the input is the client's, unless it is "@", an act, the digit of a child, the digit of
 * one of its descriptors, and a text in which "^" stands for NUL and "|" for a line's end. */
#include "netns/ports.h"
#include "sandbox/supervisor.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHILDREN 8
#define STEPS 8

static struct {
    int socket;
    size_t spawned;
    struct fake_child {
        uint32_t id;
        int fds[MAX_PASSED_FDS];
        size_t fd_count;
    } children[CHILDREN];
} init = {.socket = -1};

/* ---- Nothing here may start or signal a process, or listen on a port. ---- */

FAKE(int, start_sandbox, struct supervisor *supervisor, struct error *error)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0);
    close_fd(&init.socket);
    init.socket = ends[1];
    AUTO_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int terminals = open("/dev/pts", O_PATH | O_CLOEXEC);
    struct message ready = {MESSAGE_READY, .value = 1};
    send_with_fds(init.socket, &ready, sizeof(ready), (int[]){proc, terminals}, 2);
    struct channel *channel = &supervisor->channel;
    require(channel_open(channel, ends[0], supervisor_on_init_lost, supervisor, error) == 0);
    close_fd(&channel->proc);
    return 0;
}

FAKE(int, pidfd_signal, int pidfd, int signal)
{
    (void)pidfd, (void)signal;
    abort();
}

FAKE(pid_t, fork, void)
{
    errno = EAGAIN;
    return -1;
}

FAKE(int, port_open, struct port *port, struct error *error)
{
    return fail(error, "the port %u is taken", port->host_port);
}

/* ---- Init ---- */

static void close_child(struct fake_child *child)
{
    while (child->fd_count > 0)
        close_fd(&child->fds[--child->fd_count]);
}

static void take_orders(void)
{
    struct message message;
    struct fake_child born;
    while (receive_with_fds(init.socket, &message, sizeof(message), born.fds, &born.fd_count) > 0) {
        if (message.type != MESSAGE_SPAWN)
            continue;
        born.id = message.id;
        struct fake_child *place = &init.children[init.spawned++ % CHILDREN];
        close_child(place);
        *place = born;
    }
}

static void act_as_init(char *line)
{
    struct fake_child *child = &init.children[(unsigned char)line[2] % CHILDREN];
    size_t number = (unsigned char)line[3] % MAX_PASSED_FDS;
    int *fd = number < child->fd_count ? &child->fds[number] : &(int){-1};
    char *text = line + 4;
    size_t size = strlen(text);
    struct message message = {.id = child->id, .value = (int32_t)strtol(text, NULL, 10)};
    for (size_t i = 0; i < size; i++)
        if (text[i] == '^' || text[i] == '|')
            text[i] = text[i] == '^' ? '\0' : '\n';

    const char *kind = strchr("SXP", line[1]);
    if (kind) {
        message.type = *kind == 'S'   ? MESSAGE_STARTED
                       : *kind == 'X' ? MESSAGE_EXITED
                                      : MESSAGE_PROBED;
        send(init.socket, &message, sizeof(message), MSG_NOSIGNAL);
    } else if (line[1] == 'W' && set_nonblocking(*fd) == 0) {
        write_all(*fd, text, size);
    } else if (line[1] == 'C') {
        close_fd(fd);
    } else if (line[1] == 'A') {
        close_child(child);
    } else if (line[1] == 'E') {
        shutdown(init.socket, SHUT_RDWR);
    }
}

/* ---- The client ---- */

static void do_nothing(void *owner)
{
    (void)owner;
}

static void settle(const struct supervisor *supervisor, int client, struct buffer *replies)
{
    struct timer tick = {0};
    for (int i = 0; i < STEPS && !supervisor->is_over; i++) {
        timer_start(&tick, 0, do_nothing, NULL);
        loop_step();
    }
    timer_stop(&tick);
    take_orders();
    buffer_read_all(replies, client);
}

static bool wants_answer(const char *line)
{
    AUTO_JSON cJSON *json = json_parse(line, strlen(line), &(bool){false}, &(struct error){0});
    return line[strspn(line, " \t\r")] &&
           (json_get(json, "id") || !json_string(json, "method", NULL) ||
            strcmp(json_string(json, "jsonrpc", ""), "2.0") != 0);
}

static size_t count_answers(const struct buffer *replies)
{
    size_t count = 0;
    for (const char *line = buffer_text(replies), *end; (end = strchr(line, '\n'));
         line = end + 1) {
        AUTO_JSON cJSON *json = require_json(line, (size_t)(end - line));
        count += !json_get(json, "method");
        require(json_get(json, "method") || json_get(json, "result") ||
                *json_string(json_get(json_get(json, "error"), "data"), "kind", ""));
    }
    return count;
}

static struct supervisor *start(void)
{
    static struct store store;
    static struct spec spec;
    struct error error;
    if (!store.path) {
        AUTO_FREE char *home = xasprintf("%s/store", scratch_path());
        AUTO_JSON cJSON *options = cJSON_Parse("{\"image\":\"host\",\"policy\":\"default\"}");
        require(setenv("HUTCH_HOME", home, 1) == 0 && store_open(&store, &error) == 0);
        require(spec_parse(options, &spec, &error) == 0);
    }
    struct record record;
    AUTO_STRINGS struct strings command = {0};
    require(record_create(&store, &spec, FOR_ONE_COMMAND, 0, &command, &record, &error) == 0);
    require(record_save(&record, &error) == 0);
    struct supervisor *supervisor = supervisor_start(&store, &record, false, &error);
    require(supervisor);
    records_sweep_spent(&store);
    return supervisor;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct supervisor *supervisor = start();
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0);
    AUTO_CLOSE int client = ends[1];
    const struct client *served = server_add_client(supervisor, ends[0]);

    AUTO_STRINGS struct strings lines = {0};
    AUTO_BUFFER struct buffer replies = {0};
    split_input(data, size, '\n', &lines);
    size_t asked = 0;
    uint64_t sent = 0;
    bool all_were_read = true;
    for (char **line = lines.items; *line && !supervisor->is_over; line++) {
        if (**line == '@' && strlen(*line) >= 4) {
            act_as_init(*line);
        } else if (strcmp(*line, "bye") == 0) {
            close_fd(&client);
        } else if (client >= 0) {
            asked += wants_answer(*line);
            sent += (uint64_t)dprintf(client, "%s\n", *line);
        }
        settle(supervisor, client, &replies);
        all_were_read = client >= 0 && served->received == sent && served->input.size == 0;
    }
    if (!supervisor->is_over)
        supervisor_stop(supervisor, "stop", 0);
    for (size_t i = 0; i < CHILDREN; i++)
        close_child(&init.children[i]);
    close_fd(&init.socket);
    init.spawned = 0;
    supervisor_end(supervisor);
    buffer_read_all(&replies, client);
    size_t answered = count_answers(&replies);
    require(all_were_read ? answered == asked : answered <= asked);
    return 0;
}
