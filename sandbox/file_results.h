/* The `finish` step of each file.* method's worker_call. */
#pragma once

#include "sandbox/rpc.h"

typedef cJSON *file_result(const struct request *request, const struct buffer *output,
                           struct error *error);

file_result file_result_empty, file_result_read, file_result_write, file_result_edit,
    file_result_remove, file_result_stat, file_result_list, file_result_search;
