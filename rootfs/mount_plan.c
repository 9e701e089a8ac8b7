/* Carries a mount plan from the supervisor to init. One function lists the plan's parts for both
 * directions, so the two cannot disagree. */
#include "rootfs/mounts.h"

#include <stdlib.h>
#include <string.h>

struct codec {
    struct buffer *out; /* NULL when reading */
    char *next;
};

/* Pointers in what is copied are stale afterwards, and only say whether there was anything. */
static void *carry(struct codec *codec, const void *data, size_t size)
{
    if (codec->out) {
        buffer_append(codec->out, data, size);
        return (void *)data;
    }
    void *copy = memcpy(xcalloc(size, 1), codec->next, size);
    codec->next += size;
    return copy;
}

static char *carry_text(struct codec *codec, const char *text)
{
    return text ? carry(codec, text, strlen(codec->out ? text : codec->next) + 1) : NULL;
}

static void carry_items(struct codec *codec, struct strings *list)
{
    list->items = carry(codec, list->items, list->count * sizeof(char *));
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = carry_text(codec, list->items[i]);
}

static struct mount_plan *carry_plan(struct codec *codec, const struct mount_plan *given)
{
    struct mount_plan *plan = carry(codec, given, sizeof(*plan));
    plan->folder = carry_text(codec, plan->folder);
    plan->hostname = carry_text(codec, plan->hostname);
    plan->workdir = carry_text(codec, plan->workdir);
    plan->added_hosts = carry_text(codec, plan->added_hosts);
    plan->tools = carry_text(codec, plan->tools);
    plan->resolver = carry_text(codec, plan->resolver);

    struct store *store = carry(codec, plan->store, sizeof(*store));
    plan->store = store;
    store->path = carry_text(codec, store->path);
    store->location = carry_text(codec, store->location);

    struct strings *layers = carry(codec, plan->layers, sizeof(*layers));
    plan->layers = layers;
    carry_items(codec, layers);
    carry_items(codec, &plan->pinned);
    carry_items(codec, &plan->own_files);
    carry_items(codec, &plan->nested_mounts);
    carry_items(codec, &plan->nested_files);

    struct mounts_spec *spec = carry(codec, plan->spec, sizeof(*spec));
    plan->spec = spec;
    spec->volumes = carry(codec, spec->volumes, spec->volume_count * sizeof(*spec->volumes));
    for (size_t i = 0; i < spec->volume_count; i++) {
        spec->volumes[i].source = carry_text(codec, spec->volumes[i].source);
        spec->volumes[i].target = carry_text(codec, spec->volumes[i].target);
    }
    spec->devices = carry(codec, spec->devices, spec->device_count * sizeof(*spec->devices));
    for (size_t i = 0; i < spec->device_count; i++) {
        spec->devices[i].source = carry_text(codec, spec->devices[i].source);
        spec->devices[i].target = carry_text(codec, spec->devices[i].target);
    }
    spec->tmpfs = carry(codec, spec->tmpfs, spec->tmpfs_count * sizeof(*spec->tmpfs));
    for (size_t i = 0; i < spec->tmpfs_count; i++)
        spec->tmpfs[i].target = carry_text(codec, spec->tmpfs[i].target);
    return plan;
}

void mount_plan_pack(const struct mount_plan *plan, struct buffer *packed)
{
    carry_plan(&(struct codec){.out = packed}, plan);
}

const struct mount_plan *mount_plan_unpack(const struct buffer *packed)
{
    return carry_plan(&(struct codec){.next = packed->data}, NULL);
}
