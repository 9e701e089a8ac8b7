/* Gets an image's missing layers into the store: several download while several unpack. Runs as the
 * caller, and only passes files from the fetcher to the unpackers.
 *
 * A layer gets its name only once it is whole and on the disk, so one that is there can be used. */
#include "rootfs/image/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TURNS_FILE "turns"
#define UNPACKERS 4
#define TICK_MILLISECONDS 100

enum stage {
    WANTED,
    FETCHING,
    FETCHED,
    UNPACKING,
    UNPACKED,
    STORED
};

struct step {
    enum stage stage;
    int file;
    struct unpacker unpacker;
    bool was_told_of_lowers;
    uint64_t bytes;
};

struct assembly {
    const struct store *store;
    const struct work *work;
    const struct source *source;
    const struct plan *plan;
    const struct limits *limits;
    const char *name;
    struct step *steps;
    struct strings paths; /* of each layer, for as long as others unpack onto it */
    struct tally tally;   /* of those that are unpacked */
};

/* ---- Turns: a lock on one byte of an empty file, so that keys need no files of their own ---- */

int turns_open(const struct store *store, struct error *error)
{
    int turns = openat(store->fd, TURNS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return turns < 0 ? fail_errno(error, "cannot open %s/" TURNS_FILE, store->path) : turns;
}

int take_turn(int turns, const struct digest *key, const char *what, struct error *error)
{
    AUTO_FREE char *digits = xstrndup(digest_hex(key), 15);
    struct flock lock = {.l_type = F_WRLCK, .l_start = strtoll(digits, NULL, 16), .l_len = 1};
    if (fcntl(turns, F_OFD_SETLK, &lock) == 0)
        return 0;
    if (errno == EAGAIN)
        notice("waiting for another hutch, which is getting %s", what);
    if (TEMP_FAILURE_RETRY(fcntl(turns, F_OFD_SETLKW, &lock)) < 0)
        return fail_errno(error, "cannot lock the store's file " TURNS_FILE);
    return 0;
}

int open_spool(const struct work *work, struct error *error)
{
    int file = openat(work->fd, "spool", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_errno(error, "cannot make a file in the store");
    unlinkat(work->fd, "spool", 0);
    return file;
}

/* ---- What is missing ---- */

static struct short_text tree_of(size_t index)
{
    struct short_text name;
    snprintf(name.text, sizeof(name.text), "%zu", index);
    return name;
}

/* Turns are taken from the bottom up, so no two pulls can wait for each other. */
static int find_missing(struct assembly *assembly, const struct strings *names, int turns,
                        struct error *error)
{
    const struct store *store = assembly->store;
    int missing = 0;
    uint64_t download = 0;
    for (size_t i = 0; i < names->count; i++) {
        const struct planned_layer *layer = &assembly->plan->layers[i];
        const char *name = names->items[i];
        if (layer_clear_remains(store, name, error) < 0 ||
            (!layer_exists(store, name) &&
             take_turn(turns, &layer->chain, "the same layers", error) < 0))
            return -1;
        if (layer_exists(store, name)) {
            assembly->steps[i].stage = STORED;
            strings_take(&assembly->paths, layer_path(store, name));
            continue;
        }
        strings_take(&assembly->paths, xasprintf("%s/" STORE_WORK "/%s/%s", store->path,
                                                 assembly->work->name, tree_of(i).text));
        download += assembly->source->fetcher ? layer->blob.size : 0;
        missing++;
    }
    if (download > assembly->limits->bytes)
        return fail_as(error, "too_large", TOO_MANY_BYTES,
                       format_size(assembly->limits->bytes).text);
    return download > 0 && check_free_space(store->fd, download, error) < 0 ? -1 : missing;
}

/* ---- The steps of each layer ---- */

static size_t count_at(const struct assembly *assembly, enum stage stage)
{
    size_t count = 0;
    for (size_t i = 0; i < assembly->plan->count; i++)
        count += assembly->steps[i].stage == stage;
    return count;
}

static int fail_in_layer(const struct assembly *assembly, size_t index, struct error *error)
{
    error_prepend(error, "layer %zu of %zu: ", index + 1, assembly->plan->count);
    return -1;
}

static int start_fetching(struct assembly *assembly, size_t index, struct error *error)
{
    const struct source *source = assembly->source;
    const struct planned_layer *layer = &assembly->plan->layers[index];
    struct step *step = &assembly->steps[index];
    step->stage = source->fetcher ? FETCHING : FETCHED;
    step->file = source->fetcher ? open_spool(assembly->work, error)
                                 : source_open(source->folder, layer->path, error);
    if (step->file < 0)
        return -1;
    return source->fetcher ? fetcher_ask(source->fetcher, &layer->blob, index, step->file, error)
                           : 0;
}

static int start_unpacking(struct assembly *assembly, size_t index, struct error *error)
{
    const struct planned_layer *layer = &assembly->plan->layers[index];
    struct step *step = &assembly->steps[index];
    struct short_text tree = tree_of(index);
    AUTO_CLOSE int file = take_fd(&step->file);
    bool is_unchecked = !assembly->source->fetcher && *layer->blob.name;
    struct unpack_job job = {.input = file,
                             .blob_digest = is_unchecked ? layer->blob.name : NULL,
                             .diff_id = layer->diff_id.text,
                             .tree = tree.text,
                             .lowers = assembly->paths.items,
                             .lower_count = index,
                             .limits = *assembly->limits};
    if (lseek(file, 0, SEEK_SET) < 0)
        return fail_errno(error, "cannot read it");
    step->stage = UNPACKING;
    return unpacker_start(assembly->store, assembly->work, &job, &step->unpacker, error);
}

/* Unpackers start in order, or those that wait for the layers below could take every place. */
static int start_what_can(struct assembly *assembly, struct error *error)
{
    bool lowers_exist = true;
    bool lowers_are_whole = true;
    for (size_t i = 0; i < assembly->plan->count; i++) {
        struct step *step = &assembly->steps[i];
        if (step->stage == WANTED && count_at(assembly, FETCHING) < FETCHER_THREADS &&
            start_fetching(assembly, i, error) < 0)
            return fail_in_layer(assembly, i, error);
        if (step->stage == FETCHED && lowers_exist && count_at(assembly, UNPACKING) < UNPACKERS &&
            start_unpacking(assembly, i, error) < 0)
            return fail_in_layer(assembly, i, error);
        if (step->stage == UNPACKING && lowers_are_whole && !step->was_told_of_lowers) {
            unpacker_lowers_are_whole(&step->unpacker);
            step->was_told_of_lowers = true;
        }
        lowers_exist &= step->stage >= UNPACKING;
        lowers_are_whole &= step->stage >= UNPACKED;
    }
    return 0;
}

static int end_fetching(struct assembly *assembly, struct error *error)
{
    size_t index = SIZE_MAX;
    int result = fetcher_answer(assembly->source->fetcher, &index, error);
    if (index >= assembly->plan->count)
        return result < 0 ? -1 : fail(error, "the fetcher answered for no layer");
    assembly->steps[index].stage = FETCHED;
    return result < 0 ? fail_in_layer(assembly, index, error) : 0;
}

static int end_unpacking(struct assembly *assembly, size_t index, struct error *error)
{
    struct step *step = &assembly->steps[index];
    struct tally tally;
    step->stage = UNPACKED;
    if (unpacker_wait(&step->unpacker, &tally, error) < 0)
        return fail_in_layer(assembly, index, error);
    step->bytes = tally.bytes;
    tally_add(&assembly->tally, &tally);
    return 0;
}

/* Each unpacker keeps to the limits by itself; this holds them to those together. */
static int check_progress(const struct assembly *assembly, struct error *error)
{
    struct tally sum = assembly->tally;
    uint64_t fetched = 0;
    uint64_t download = 0;
    for (size_t i = 0; i < assembly->plan->count; i++) {
        const struct step *step = &assembly->steps[i];
        uint64_t size = step->stage == STORED ? 0 : assembly->plan->layers[i].blob.size;
        struct stat partial;
        download += size;
        if (step->stage == FETCHING && fstat(step->file, &partial) == 0)
            fetched += (uint64_t)partial.st_size;
        else if (step->stage > FETCHING)
            fetched += size;
        if (step->stage == UNPACKING)
            tally_add(&sum, &step->unpacker.report->tally);
    }
    if (sum.bytes > assembly->limits->bytes || sum.decompressed > assembly->limits->bytes)
        return fail_as(error, "too_large", TOO_MANY_BYTES,
                       format_size(assembly->limits->bytes).text);
    if (sum.files > assembly->limits->files)
        return fail_as(error, "too_large", TOO_MANY_FILES, (uintmax_t)assembly->limits->files);
    if (progress_due() && assembly->source->fetcher)
        progress_show("pulling %s: %s of %s downloaded, %s unpacked", assembly->name,
                      format_size(fetched).text, format_size(download).text,
                      format_size(sum.bytes).text);
    else if (progress_due())
        progress_show("importing %s: %s unpacked", assembly->name, format_size(sum.bytes).text);
    return 0;
}

static int await_any(struct assembly *assembly, struct error *error)
{
    size_t count = assembly->plan->count;
    AUTO_FREE struct pollfd *events = xcalloc(count + 1, sizeof(*events));
    for (size_t i = 0; i < count; i++) {
        const struct step *step = &assembly->steps[i];
        events[i] = (struct pollfd){step->stage == UNPACKING ? step->unpacker.socket : -1, POLLIN};
    }
    bool is_fetching = count_at(assembly, FETCHING) > 0;
    events[count] = (struct pollfd){is_fetching ? assembly->source->fetcher->socket : -1, POLLIN};
    if (poll(events, count + 1, TICK_MILLISECONDS) < 0 && errno != EINTR)
        return fail_errno(error, "cannot wait for the layers");
    for (size_t i = 0; i < count; i++)
        if (events[i].revents && end_unpacking(assembly, i, error) < 0)
            return -1;
    return events[count].revents ? end_fetching(assembly, error) : 0;
}

static int unpack_missing(struct assembly *assembly, struct error *error)
{
    while (count_at(assembly, UNPACKED) + count_at(assembly, STORED) < assembly->plan->count)
        if (start_what_can(assembly, error) < 0 || await_any(assembly, error) < 0 ||
            check_progress(assembly, error) < 0)
            return -1;
    if (syncfs(assembly->work->fd) < 0)
        return fail_errno(error, "cannot write the image to the disk");
    for (size_t i = 0; i < assembly->plan->count; i++)
        if (assembly->steps[i].stage == UNPACKED &&
            layer_place(assembly->store, assembly->work, tree_of(i).text,
                        digest_hex(&assembly->plan->layers[i].chain), error) < 0)
            return -1;
    return 0;
}

static int record_image(const struct assembly *assembly, struct image *image, struct error *error)
{
    AUTO_JSON cJSON *known = layer_sizes_known(assembly->store);
    AUTO_JSON cJSON *facts = cJSON_Duplicate(assembly->plan->facts, true);
    cJSON *sizes = cJSON_AddObjectToObject(facts, RECORD_LAYER_SIZES);
    for (size_t i = 0; i < image->layers.count; i++) {
        const char *layer = image->layers.items[i];
        uint64_t bytes = assembly->steps[i].stage == STORED
                             ? layer_size(assembly->store, known, layer)
                             : assembly->steps[i].bytes;
        cJSON_AddNumberToObject(sizes, layer, (double)bytes);
        image->size += bytes;
    }
    image->config = cJSON_Duplicate(assembly->plan->config, true);
    return image_record(assembly->store, assembly->work, assembly->name, image, facts, true, error);
}

int assemble_image(const struct store *store, const struct work *work, const char *name,
                   const struct source *source, const struct plan *plan,
                   const struct limits *limits, struct error *error)
{
    AUTO_IMAGE struct image image = {0};
    AUTO_FREE struct step *steps = xcalloc(plan->count, sizeof(*steps));
    for (size_t i = 0; i < plan->count; i++) {
        strings_add(&image.layers, digest_hex(&plan->layers[i].chain));
        steps[i].file = -1;
    }
    /* Held before they are looked for, so that none goes once it was seen. */
    AUTO_CLOSE int turns = turns_open(store, error);
    if (turns < 0 || layers_hold(store, work, &image.layers, error) < 0)
        return -1;
    raise_file_limit(true);

    struct assembly assembly = {store, work, source, plan, limits, name, steps};
    int missing = find_missing(&assembly, &image.layers, turns, error);
    int result = missing > 0 ? unpack_missing(&assembly, error) : missing;
    progress_clear();
    for (size_t i = 0; i < plan->count; i++) {
        unpacker_kill(&steps[i].unpacker);
        close_fd(&steps[i].file);
    }
    strings_free(&assembly.paths);
    if (result < 0 || record_image(&assembly, &image, error) < 0)
        return -1;
    tally_report(&assembly.tally, store->ids.mode);
    return missing;
}
