/* JSON on cJSON, with the checks that cJSON lacks: UTF-8, NUL, depth and size. */
#pragma once

#include "base/base.h"

#include <cJSON.h>

#define JSON_MAX_DEPTH 32
#define JSON_MAX_VALUES 200000
/* Stands for a NUL in a parsed string, and is printed as one. No UTF-8 text has these bytes. */
#define JSON_NUL "\xc0\x80"

void json_free(cJSON **json);
#define AUTO_JSON __attribute__((cleanup(json_free)))

/* Parses untrusted text. cJSON would cut a string short at \u0000, so that is an error too,
 * unless `has_nul` is given: then it is reported there, and becomes JSON_NUL. */
cJSON *json_parse(const char *text, size_t size, bool *has_nul, struct error *error);
/* Reads a file of at most 4 MiB. A byte order mark is allowed. */
cJSON *json_read_file(int dir, const char *path, struct error *error);
int json_write_file(int dir, const char *name, const cJSON *json, bool durable,
                    struct error *error);
/* Appends compact JSON and a newline. */
void json_append_line(struct buffer *out, const cJSON *json);
/* Prints indented JSON to stdout. */
void json_print(const cJSON *json);

/* Adds any bytes as a valid JSON string: invalid UTF-8 becomes U+FFFD and NUL is kept.
 * The member is for printing; it cannot be read back with json_string. */
void json_add_bytes(cJSON *object, const char *key, const char *data, size_t size);
void json_add_base64(cJSON *object, const char *key, const char *data, size_t size);
/* Adds a C string of unknown encoding, or null for NULL. */
void json_add_text(cJSON *object, const char *key, const char *text);
/* Also only for printing, and several times quicker at it than cJSON's numbers. */
void json_add_integer(cJSON *object, const char *key, long long value);
cJSON *json_from_strings(const struct strings *list);

/* Members of an object, or the fallback when they are absent or of another type. */
cJSON *json_get(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key, const char *fallback);
double json_number(const cJSON *object, const char *key, double fallback);
bool json_bool(const cJSON *object, const char *key, bool fallback);
void json_strings(const cJSON *object, const char *key, struct strings *list);
