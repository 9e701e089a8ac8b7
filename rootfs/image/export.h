/* export_layer.c: writing tarballs, for an export and for hutch-build. */
#pragma once

#include "base/base.h"

#include <archive.h>

struct archive *tar_begin(int output, bool is_buffered, struct error *error);
/* Frees it. Returns `result`, or -1 if the end cannot be written. */
int tar_end(struct archive *tar, int result, struct error *error);
/* Begins a plain file. */
int tar_add_header(struct archive *tar, const char *name, uint64_t size, struct error *error);
int tar_add_content(struct archive *tar, int file, struct error *error);
int fail_writing(struct archive *tar, struct error *error);
int pack_layer(int layer, int output, struct error *error);
