/* What the fuzzers share. */
#pragma once

#include "base/json.h"

#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, whatever the build type. */
#define require(condition) \
    ((condition) ? (void)0 : (fputs("failed: " #condition "\n", stderr), abort()))

/* Declares and begins what the linker calls in place of a function that is listed after FAKE. */
#define FAKE(type, name, ...)        \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

/* A copy that ends with a NUL. */
char *text_of(const uint8_t *data, size_t size);
/* Splits the input at each `separator`. */
void split_input(const uint8_t *data, size_t size, char separator, struct strings *parts);
/* A memory file, to be read from its start. */
int file_of(const void *data, size_t size);
struct short_text path_of(int fd);
/* A folder of this process's own, which is removed at its exit. */
const char *scratch_path(void);
/* Empties or makes a folder in that one, and opens it. */
int fresh_folder(const char *name);
/* One line of JSON in UTF-8, as a strict parser would take it. */
cJSON *require_json(const char *text, size_t size);
void require_printable_as_json(const cJSON *json);
/* host_names.c */
void check_names(char *text);
