/* Turns a file worker's output, which is hostile, into a result. Runs in the supervisor. */
#include "sandbox/file_results.h"
#include "base/tree.h"
#include "exec/files/files.h"

#include <stdio.h>
#include <string.h>

struct reader {
    const char *data;
    size_t size;
    struct file_summary summary;
};

struct parsed_entry {
    struct file_entry entry;
    const char *name, *text;
};

static cJSON *fail_garbled(struct error *error)
{
    error_set(error, "failed", 0, "the file worker's answer makes no sense");
    return NULL;
}

static bool reader_start(struct reader *reader, const struct buffer *output)
{
    if (output->size < sizeof(reader->summary))
        return false;
    reader->data = output->data;
    reader->size = output->size - sizeof(reader->summary);
    memcpy(&reader->summary, reader->data + reader->size, sizeof(reader->summary));
    return true;
}

static bool read_entry(struct reader *reader, struct parsed_entry *parsed)
{
    struct file_entry *entry = &parsed->entry;
    if (reader->size < sizeof(*entry))
        return false;
    memcpy(entry, reader->data, sizeof(*entry));
    uint64_t size = sizeof(*entry) + (uint64_t)entry->name_size + entry->text_size;
    if (size > reader->size)
        return false;
    parsed->name = reader->data + sizeof(*entry);
    parsed->text = parsed->name + entry->name_size;
    reader->data += size;
    reader->size -= size;
    return true;
}

static void add_count(cJSON *object, const char *key, uint64_t count)
{
    cJSON_AddNumberToObject(object, key, (double)count);
}

static void describe_file(cJSON *object, const struct parsed_entry *parsed)
{
    const struct file_entry *entry = &parsed->entry;
    char mode[8];
    snprintf(mode, sizeof(mode), "%04o", entry->mode & ALLPERMS);
    cJSON_AddStringToObject(object, "type", file_type_name(entry->mode));
    add_count(object, "size", entry->size);
    cJSON_AddStringToObject(object, "mode", mode);
    add_count(object, "uid", entry->uid);
    add_count(object, "gid", entry->gid);
    cJSON_AddNumberToObject(object, "mtime",
                            (double)entry->mtime_seconds + entry->mtime_nanoseconds / 1e9);
    if (S_ISLNK(entry->mode))
        json_add_bytes(object, "target", parsed->text, entry->text_size);
}

static void describe_match(cJSON *object, const struct parsed_entry *parsed)
{
    add_count(object, "line", parsed->entry.size);
    json_add_bytes(object, "text", parsed->text, parsed->entry.text_size);
}

static cJSON *collect_entries(struct reader *reader, const char *key, size_t most,
                              void (*describe)(cJSON *object, const struct parsed_entry *parsed),
                              struct error *error)
{
    cJSON *result = cJSON_CreateObject();
    cJSON *array = cJSON_AddArrayToObject(result, key);
    struct parsed_entry parsed;
    for (size_t count = 0; count < most && read_entry(reader, &parsed); count++) {
        cJSON *object = cJSON_CreateObject();
        json_add_bytes(object, "path", parsed.name, parsed.entry.name_size);
        describe(object, &parsed);
        cJSON_AddItemToArray(array, object);
    }
    if (reader->size > 0) {
        cJSON_Delete(result);
        return fail_garbled(error);
    }
    cJSON_AddBoolToObject(result, "truncated", reader->summary.truncated != 0);
    add_count(result, "skipped", reader->summary.skipped);
    return result;
}

cJSON *file_result_read(const struct request *request, const struct buffer *output,
                        struct error *error)
{
    struct reader reader;
    if (!reader_start(&reader, output) || reader.size > FILE_READ_MOST)
        return fail_garbled(error);
    bool as_text = !request_wants_base64(request);
    /* A character that the cut would split is left for the next read. */
    size_t split = utf8_unfinished(reader.data, reader.size);
    if (as_text && reader.summary.truncated && split < reader.size)
        reader.size -= split;

    cJSON *result = cJSON_CreateObject();
    request_add_data(request, result, "content", reader.data, reader.size);
    add_count(result, "size", reader.summary.size);
    add_count(result, "length", reader.size);
    cJSON_AddBoolToObject(result, "truncated", reader.summary.truncated != 0);
    if (as_text && !is_utf8(reader.data, reader.size))
        cJSON_AddTrueToObject(result, "lossy");
    return result;
}

cJSON *file_result_empty(const struct request *request, const struct buffer *output,
                         struct error *error)
{
    (void)request;
    (void)output;
    (void)error;
    return cJSON_CreateObject();
}

/* What a method calls the numbers of a summary; NULL for those that it does not report. */
struct summary_keys {
    const char *count, *line, *size;
};

static cJSON *summarize(const struct buffer *output, struct summary_keys keys, struct error *error)
{
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    if (keys.count)
        add_count(result, keys.count, reader.summary.count);
    if (keys.line)
        add_count(result, keys.line, reader.summary.line);
    if (keys.size)
        add_count(result, keys.size, reader.summary.size);
    return result;
}

cJSON *file_result_write(const struct request *request, const struct buffer *output,
                         struct error *error)
{
    (void)request;
    return summarize(output, (struct summary_keys){.size = "size"}, error);
}

cJSON *file_result_edit(const struct request *request, const struct buffer *output,
                        struct error *error)
{
    (void)request;
    return summarize(output, (struct summary_keys){"replacements", "line", "size"}, error);
}

cJSON *file_result_remove(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    (void)request;
    return summarize(output, (struct summary_keys){.count = "removed"}, error);
}

cJSON *file_result_stat(const struct request *request, const struct buffer *output,
                        struct error *error)
{
    (void)request;
    struct reader reader;
    struct parsed_entry parsed;
    if (!reader_start(&reader, output) || !read_entry(&reader, &parsed))
        return fail_garbled(error);
    cJSON *result = cJSON_CreateObject();
    describe_file(result, &parsed);
    return result;
}

cJSON *file_result_list(const struct request *request, const struct buffer *output,
                        struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    return collect_entries(&reader, "entries", FILE_LIST_MOST, describe_file, error);
}

cJSON *file_result_search(const struct request *request, const struct buffer *output,
                          struct error *error)
{
    (void)request;
    struct reader reader;
    if (!reader_start(&reader, output))
        return fail_garbled(error);
    cJSON *result = collect_entries(&reader, "matches", FILE_SEARCH_MOST, describe_match, error);
    if (result)
        cJSON_AddBoolToObject(result, "timed_out", reader.summary.timed_out != 0);
    return result;
}
