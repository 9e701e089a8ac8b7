/* The bytes of a tarball, with gzip undone if it is there. Runs in the unpacker.
 *
 * Inflating is most of a pull's work. ISA-L does it several times quicker than zlib, and checks
 * gzip's CRC, as libarchive does not. */
#include "rootfs/image/unpack.h"

#include <isa-l/igzip_lib.h>
#include <string.h>

#define BLOCK (256 * KIB)
/* A member's header is given to ISA-L in one piece. */
#define HEADER_ROOM (8 * KIB)

struct input {
    int fd;
    const char *digest; /* that the file must have, or NULL */
    struct sha256_ctx hash;
    bool at_end, is_gzip, in_member, has_begun;
    struct inflate_state state; /* its `next_in` and `avail_in` serve plain input too */
    uint8_t raw[BLOCK], inflated[BLOCK];
};

struct input *input_open(int fd, const char *digest)
{
    struct input *input = xcalloc(1, sizeof(*input));
    input->fd = fd;
    input->digest = digest;
    sha256_init(&input->hash);
    isal_inflate_init(&input->state);
    input->state.next_in = input->raw;
    return input;
}

static int refill(struct input *input, size_t wanted, struct error *error)
{
    struct inflate_state *state = &input->state;
    if (input->at_end || state->avail_in >= wanted)
        return 0;
    memmove(input->raw, state->next_in, state->avail_in);
    state->next_in = input->raw;
    uint8_t *end = input->raw + state->avail_in;
    size_t room = BLOCK - state->avail_in;
    ssize_t size = read_full(input->fd, end, room);
    if (size < 0)
        return fail_errno(error, "reading failed");
    state->avail_in += (uint32_t)size;
    input->at_end = (size_t)size < room;
    if (!input->digest)
        return 0;
    sha256_update(&input->hash, (size_t)size, end);
    if (!input->at_end)
        return 0;
    struct digest found = digest_finish(&input->hash);
    return digest_check(&found, input->digest, error);
}

static bool member_follows(const struct input *input)
{
    const struct inflate_state *state = &input->state;
    return state->avail_in >= 2 && state->next_in[0] == 0x1f && state->next_in[1] == 0x8b;
}

static void begin_member(struct input *input)
{
    uint8_t *next = input->state.next_in;
    uint32_t available = input->state.avail_in;
    isal_inflate_init(&input->state);
    input->state.next_in = next;
    input->state.avail_in = available;
    input->state.crc_flag = ISAL_GZIP;
    input->in_member = true;
}

/* Returns how much came out, which may be nothing. */
static ssize_t inflate_some(struct input *input, struct error *error)
{
    struct inflate_state *state = &input->state;
    state->next_out = input->inflated;
    state->avail_out = BLOCK;
    if (isal_inflate(state) != ISAL_DECOMP_OK)
        return fail(error, DAMAGED, "bad gzip data");
    input->in_member = state->block_state != ISAL_BLOCK_FINISH;
    size_t size = BLOCK - state->avail_out;
    if (size == 0 && input->in_member && (input->at_end || state->avail_in > 0))
        return fail(error, DAMAGED, "gzip data ends early");
    return (ssize_t)size;
}

ssize_t input_read(struct input *input, const void **data, struct error *error)
{
    for (;;) {
        if (refill(input, input->in_member ? 1 : HEADER_ROOM, error) < 0)
            return -1;
        if (!input->has_begun)
            input->is_gzip = member_follows(input);
        input->has_begun = true;
        if (input->is_gzip && !input->in_member && member_follows(input))
            begin_member(input);

        if (input->in_member) {
            *data = input->inflated;
            ssize_t size = inflate_some(input, error);
            if (size != 0)
                return size;
            continue;
        }
        *data = input->state.next_in;
        ssize_t size = input->state.avail_in;
        input->state.avail_in = 0;
        /* Like gzip itself, passes over what follows the last member. */
        if (!input->is_gzip || size == 0)
            return size;
    }
}
