/* Pulls an image from a registry. Runs as the caller, and leaves the network to the fetcher. */
#include "rootfs/image/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int fetch_and_assemble(const struct store *store, const struct work *work, const char *name,
                              const struct reference *reference, const struct limits *limits,
                              struct error *error)
{
    __attribute__((cleanup(fetcher_stop))) struct fetcher fetcher = {.socket = -1, .work = work};
    if (fetcher_start(&fetcher, reference, error) < 0)
        return -1;
    struct source source = {.folder = -1, .fetcher = &fetcher};
    struct blob manifest = {.size = MAX_DOCUMENT};
    snprintf(manifest.name, sizeof(manifest.name), "%s",
             *reference->digest ? reference->digest : reference->tag);
    AUTO_PLAN struct plan plan = {0};
    if (plan_from_manifest(&source, &manifest, &plan, error) < 0)
        return -1;
    AUTO_FREE char *origin = xasprintf("%s/%s", reference->registry, reference->repository);
    cJSON_AddStringToObject(plan.facts, "source", origin);
    cJSON_AddTrueToObject(plan.facts, RECORD_PULLED);
    int new_layers = assemble_image(store, work, name, &source, &plan, limits, error);
    if (new_layers < 0)
        return -1;
    notice("pulled '%s' (%s); new layers: %d of %zu", name, json_string(plan.facts, "digest", ""),
           new_layers, plan.count);
    return 0;
}

static int pull_in_turn(const struct store *store, const char *name, enum pull_policy policy,
                        const struct reference *reference, const struct limits *limits,
                        struct error *error)
{
    const char *forbidden = getenv("HUTCH_NO_PULL");
    if (forbidden && *forbidden)
        return fail_as(error, "not_found", "HUTCH_NO_PULL is set");
    /* Many first runs at once ask the registry once. */
    struct digest key = digest_of(name, strlen(name));
    AUTO_CLOSE int turns = turns_open(store, error);
    if (turns < 0 || take_turn(turns, &key, name, error) < 0)
        return -1;
    AUTO_IMAGE struct image image = {0};
    if (policy == PULL_MISSING && image_find(store, name, &image, error) == 0)
        return 0;
    if (policy == PULL_MISSING)
        notice("pulling '%s' from %s", name, reference->registry);
    struct work work;
    if (work_begin(store, &work, error) < 0)
        return -1;
    return work_finish(store, &work,
                       fetch_and_assemble(store, &work, name, reference, limits, error));
}

int pull_image(const struct store *store, const char *name, enum pull_policy policy,
               const struct limits *limits, struct error *error)
{
    struct reference reference;
    if (reference_parse(name, &reference, error) < 0)
        return -1;
    /* By its full name, so that `debian` does not replace hutch's own. */
    AUTO_FREE char *full = xasprintf("%s/%s%s%s", reference.registry, reference.repository,
                                     *reference.digest ? "@" : ":",
                                     *reference.digest ? reference.digest : reference.tag);
    AUTO_FREE char *stored = image_stored_name(full);
    if (image_check_name(stored, error) < 0)
        return -1;
    if (pull_in_turn(store, stored, policy, &reference, limits, error) == 0)
        return 0;

    error_prepend(error, "cannot pull '%s': ", stored);
    AUTO_FREE char *near = image_closest_names(store, name);
    if (near && policy == PULL_MISSING)
        error_add_hint(error, "did you mean %s?", near);
    if (strcmp(error->kind, "too_large") == 0 || strcmp(error->kind, "no_space") == 0)
        return -1;
    return fail_hint(error, "if Docker has the image: docker save %s | hutch image import - %s",
                     stored, stored);
}
