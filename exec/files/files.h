/* File workers: they run in a child of init, inside the sandbox, with a command's ids and limits.
 */
#pragma once

#include "base/base.h"

/* Runs the worker that argv[0] names, on stdin and stdout. */
int file_worker_run(const struct strings *argv, struct error *error);
