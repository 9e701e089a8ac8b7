/* Init's messages to the supervisor, as raw packets: each is a byte for its size, and then its own.
 * No child ends twice or is heard of afterwards, and an error's text always has an end. */
#include "exec/exec.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define CHILDREN 3

struct watched {
    struct child child;
    bool has_ended;
};

static void on_started(void *owner)
{
    const struct watched *watched = owner;
    require(!watched->has_ended && watched->child.pid > 1);
}

static void on_probed(void *owner, bool waits_for_input)
{
    (void)waits_for_input;
    require(!((struct watched *)owner)->has_ended);
}

static void on_ended(void *owner)
{
    struct watched *watched = owner;
    require(!watched->has_ended && watched->child.pid == 0);
    require(watched->child.exit_code >= 0 && watched->child.exit_code <= 255);
    watched->has_ended = true;
}

static void on_lost(void *owner)
{
    *(bool *)owner = true;
}

static void make_channel(int ends[2])
{
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) == 0);
}

/* The whole input, repeated to the size of a failure, is the first message. */
static void check_greeting(const uint8_t *data, size_t size)
{
    int ends[2];
    make_channel(ends);
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    char packet[sizeof(struct failure_message)];
    for (size_t i = 0; i < sizeof(packet); i++)
        packet[i] = (char)data[i % size];
    send(theirs, packet, size % 2 ? MIN(size, sizeof(packet)) : sizeof(packet), 0);
    struct error error;
    if (channel_expect(ours, MESSAGE_READY, NULL, 0, &error) < 0)
        require(strlen(error.text) < sizeof(error.text) && strlen(error.kind) < sizeof(error.kind));
}

static void check_messages(const uint8_t *data, size_t size)
{
    int ends[2];
    make_channel(ends);
    AUTO_CLOSE int theirs = ends[1];
    AUTO_CLOSE int proc = open("/proc", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int terminals = open("/dev/pts", O_PATH | O_CLOEXEC);
    struct message ready = {MESSAGE_READY, .value = 1};
    send_with_fds(theirs, &ready, sizeof(ready), (int[]){proc, terminals}, 2);
    struct channel channel;
    struct error error;
    bool is_lost = false;
    require(channel_open(&channel, ends[0], on_lost, &is_lost, &error) == 0);

    struct watched all[CHILDREN] = {0};
    struct strings none = {0};
    for (size_t i = 0; i < CHILDREN; i++) {
        all[i].child = (struct child){on_started, on_ended, on_probed, &all[i]};
        struct launch launch = {&none, &none, "/", .terminal = -1};
        require(child_start(&channel, &all[i].child, &launch, &error) == 0);
        /* Read with no room for its descriptors, which closes them as an exec would. */
        recv(theirs, &ready, sizeof(ready), 0);
    }
    for (size_t at = 0; at < size && !is_lost;) {
        size_t length = MIN(data[at], size - at - 1);
        send(theirs, data + at + 1, length, 0);
        at += 1 + length;
        for (char next; !is_lost && recv(channel.socket.fd, &next, 1, MSG_PEEK) >= 0;)
            loop_step();
        require(is_lost == (length != sizeof(struct message)));
    }
    for (size_t i = 0; i < CHILDREN; i++)
        child_forget(&channel, &all[i].child);
    require(channel.child_count == 0);
    channel_close(&channel);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0) {
        check_greeting(data, size);
        check_messages(data, size);
    }
    return 0;
}
