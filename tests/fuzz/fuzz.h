#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, whatever the build type. */
#define require(condition) \
    ((condition) ? (void)0 : (fputs("failed: " #condition "\n", stderr), abort()))
