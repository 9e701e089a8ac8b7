/* SHA-256, in the form that registries name things by. */
#pragma once

#include "base/base.h"

#include <nettle/sha2.h>

#define DIGEST_PREFIX "sha256:"

struct digest {
    char text[72]; /* DIGEST_PREFIX and 64 hexadecimal digits */
};

struct digest digest_finish(struct sha256_ctx *hash);
struct digest digest_of(const void *data, size_t size);
const char *digest_hex(const struct digest *digest);
/* Fails with kind "bad_digest" if the two differ. */
int digest_check(const struct digest *found, const char *expected, struct error *error);
