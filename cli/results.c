/* --copy-out and --report of `hutch run`. Runs as the caller, in the supervisor's process. */
#include "cli/results.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_ARTIFACTS 128
#define DEFAULT_COPY_LIMIT "1g"

static int check_way_to(const char *target, struct error *error)
{
    AUTO_CLOSE int folder = open_result_folder(target, error);
    return folder < 0 ? -1 : 0;
}

static int add_artifact(struct results *results, const char *text, struct error *error)
{
    const char *colon = strchr(text, ':');
    if (!colon || colon == text || !colon[1])
        return fail(error, "write it as SRC:DST, a path inside and then one on the host");
    if (text[0] == '~' || colon[1] == '~')
        return fail(error, "\"~\" is not expanded here; name the folder, or start with ./~");
    results->artifacts[results->artifact_count++] = (struct artifact){
        .source = xstrndup(text, (size_t)(colon - text)), .target = xstrdup(colon + 1)};
    return check_way_to(colon + 1, error);
}

static int read_artifacts(struct results *results, const cJSON *flags, struct error *error)
{
    AUTO_STRINGS struct strings texts = {0};
    json_strings(flags, "copy_out", &texts);
    const char *limit = json_string(flags, "copy_out_limit", DEFAULT_COPY_LIMIT);
    if (strcasecmp(limit, "none") != 0 && parse_size(limit, &results->most_bytes, error) < 0) {
        error_prepend(error, "--copy-out-limit: ");
        return -1;
    }
    if (texts.count > MAX_ARTIFACTS)
        return fail(error, "--copy-out is given over %d times; copy a folder instead",
                    MAX_ARTIFACTS);
    results->artifacts = xcalloc(texts.count + 1, sizeof(*results->artifacts));
    for (size_t i = 0; i < texts.count; i++) {
        if (add_artifact(results, texts.items[i], error) < 0) {
            error_prepend(error, "--copy-out %.300s: ", texts.items[i]);
            return -1;
        }
    }
    return 0;
}

int results_prepare(struct results *results, const cJSON *flags, struct error *error)
{
    /* First, so that every later failure is reported. */
    const char *report = json_string(flags, "report", NULL);
    if (report && report_prepare(report, error) < 0) {
        error_prepend(error, "--report: ");
        return -1;
    }
    results->report = report;
    return read_artifacts(results, flags, error);
}

/* `spent` is what earlier copies took of the limit. */
static int copy_artifact(const struct results *results, struct supervisor *supervisor,
                         struct artifact *artifact, uint64_t spent)
{
    /* Again, because a command can have changed the way through a writable volume. */
    if (check_way_to(artifact->target, &artifact->failure) < 0)
        return -1;
    AUTO_FREE char *name = copy_name_of(artifact->source);
    struct copy_target target = {.path = artifact->target,
                                 .name = name,
                                 .on_host = true,
                                 .max_bytes = results->most_bytes,
                                 .bytes_spent = spent,
                                 .artifact = &artifact->tally};
    return supervisor_copy_out(supervisor, artifact->source, &target, &artifact->failure);
}

static void copy_artifacts(struct results *results, struct supervisor *supervisor)
{
    struct error failure;
    bool is_clear = supervisor_clear(supervisor, &failure) == 0;
    uint64_t spent = 0;
    for (size_t i = 0; i < results->artifact_count; i++) {
        struct artifact *artifact = &results->artifacts[i];
        if (!is_clear)
            artifact->failure = failure;
        else if (copy_artifact(results, supervisor, artifact, spent) == 0)
            artifact->failure = (struct error){0};
        else if (artifact->tally.is_over_limit)
            error_add_hint(&artifact->failure, "copy less, or raise --copy-out-limit");
        spent += artifact->tally.bytes + artifact->tally.entries * COPY_ENTRY_COST;
    }
}

int results_serve(struct results *results, struct supervisor *supervisor, struct error *explanation)
{
    if (!results->report && results->artifact_count == 0)
        return supervisor_serve(supervisor, explanation);
    supervisor_wait_measuring(supervisor, &results->ending);
    results->has_ending = true;
    if (results->artifact_count > 0)
        copy_artifacts(results, supervisor);
    supervisor_end(supervisor);
    *explanation = results->ending.explanation;
    return results->ending.status;
}

/* Only now, when the command's output has all been passed on. False if the copy failed. */
static bool tell_of_artifact(const struct artifact *artifact)
{
    const struct copy_tally *tally = &artifact->tally;
    for (size_t i = 0; i < tally->reasons.count; i++)
        notice("--copy-out left out %s", tally->reasons.items[i]);
    if (tally->left_out > tally->reasons.count)
        notice("--copy-out left out %" PRIu64 " more", tally->left_out - tally->reasons.count);
    if (artifact->failure.text[0])
        notice("--copy-out %s: %s", artifact->source, artifact->failure.text);
    return !artifact->failure.text[0];
}

static void results_free(struct results *results)
{
    for (size_t i = 0; i < results->artifact_count; i++) {
        free(results->artifacts[i].source);
        free(results->artifacts[i].target);
        strings_free(&results->artifacts[i].tally.reasons);
    }
    free(results->artifacts);
    ending_free(&results->ending);
}

int results_finish(struct results *results, int status, struct error *error)
{
    /* A command's own failure matters more, and is often why there is nothing to copy. */
    for (size_t i = 0; i < results->artifact_count; i++)
        if (!tell_of_artifact(&results->artifacts[i]) && status == 0)
            status = EXIT_HUTCH_ERROR;

    struct error unwritten;
    if (results->report && report_write(results, status < 0 ? EXIT_HUTCH_ERROR : status,
                                        status < 0 ? error : NULL, &unwritten) < 0) {
        notice("--report: %s", unwritten.text);
        status = status == 0 ? EXIT_HUTCH_ERROR : status;
    }
    results_free(results);
    return status;
}
