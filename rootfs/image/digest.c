/* Digests, for every process of hutch-image. */
#include "rootfs/image/digest.h"

#include <nettle/base16.h>
#include <string.h>

struct digest digest_finish(struct sha256_ctx *hash)
{
    uint8_t bytes[SHA256_DIGEST_SIZE];
    struct digest digest = {DIGEST_PREFIX};
    sha256_digest(hash, sizeof(bytes), bytes);
    base16_encode_update(digest.text + strlen(DIGEST_PREFIX), sizeof(bytes), bytes);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, size, data);
    return digest_finish(&hash);
}

const char *digest_hex(const struct digest *digest)
{
    return digest->text + strlen(DIGEST_PREFIX);
}

int digest_check(const struct digest *found, const char *expected, struct error *error)
{
    if (strcmp(found->text, expected) == 0)
        return 0;
    return fail_as(error, "bad_digest", "it is damaged or forged: its digest is %s, and not %s",
                   found->text, expected);
}
