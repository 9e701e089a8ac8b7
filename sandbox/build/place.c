/* Looks up a path and an owner in a stage's files. The looking is done by a child that is root of
 * the store's id map, and reads the image's passwd and group as text. */
#include "sandbox/build/build.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_DATABASE_SIZE (16 * MIB)

struct lookup {
    struct view *view;
    const char *path, *owner;
    struct destination *result; /* shared with the parent */
};

/* Sets the entry's id, and its next field if that is a number too. */
static int find_id(struct view *view, const char *database, const char *name, uint32_t ids[2],
                   struct error *error)
{
    uint64_t number = 0;
    if (parse_unsigned(name, &number) || strcmp(name, "root") == 0) {
        ids[0] = ids[1] = number < UINT32_MAX ? (uint32_t)number : UINT32_MAX - 1;
        return 0;
    }
    char found[PATH_MAX];
    struct node node;
    struct stat status;
    AUTO_BUFFER struct buffer text = {.limit = MAX_DATABASE_SIZE};
    AUTO_CLOSE int file = view_find(view, database, found, &node) < 0 || !S_ISREG(node.mode)
                              ? -1
                              : node_open(&node, &status);
    if (file >= 0)
        buffer_read_all(&text, file);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[4];
        for (size_t i = 0; i < COUNT(fields); i++)
            fields[i] = line ? strsep(&line, ":") : "";
        if (strcmp(fields[0], name) == 0 && parse_unsigned(fields[2], &number)) {
            ids[0] = (uint32_t)number;
            ids[1] = parse_unsigned(fields[3], &number) ? (uint32_t)number : ids[0];
            return 0;
        }
    }
    return fail(error, "the image's /%s has no '%.100s'; add it first, or give a number", database,
                name);
}

static int find_owner(const struct lookup *lookup, struct error *error)
{
    AUTO_FREE char *user = xstrndup(lookup->owner, strcspn(lookup->owner, ":"));
    const char *colon = strchr(lookup->owner, ':');
    uint32_t of_user[2];
    uint32_t of_group[2];
    if (find_id(lookup->view, "etc/passwd", user, of_user, error) < 0 ||
        (colon && find_id(lookup->view, "etc/group", colon + 1, of_group, error) < 0))
        return -1;
    lookup->result->uid = of_user[0];
    lookup->result->gid = colon ? of_group[0] : of_user[1];
    return 0;
}

static int look_up(void *argument, struct error *error)
{
    const struct lookup *lookup = argument;
    struct destination *result = lookup->result;
    char name[PATH_MAX];
    struct node node;
    if (view_find(lookup->view, lookup->path, name, &node) < 0)
        return fail_errno(error, "cannot use %.300s", lookup->path);
    AUTO_FREE char *existing = view_path_of(lookup->view, node.mode ? name : "");
    AUTO_FREE char *missing = clean_relative(node.mode ? "" : name);
    snprintf(result->existing, sizeof(result->existing), "%s", existing);
    snprintf(result->missing, sizeof(result->missing), "%s", missing);
    result->is_folder = S_ISDIR(node.mode);
    return lookup->owner && *lookup->owner ? find_owner(lookup, error) : 0;
}

int find_destination(const struct step *step, const char *path, const char *owner,
                     struct destination *destination, struct error *error)
{
    const struct store *store = &step->build->store;
    AUTO_VIEW struct view view = {0};
    if (view_open_image(&view, store, &step->stage->image, error) < 0)
        return -1;
    struct destination *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_errno(error, "cannot map memory");
    int result =
        id_map_run(&store->ids, look_up, &(struct lookup){&view, path, owner, shared}, error);
    *destination = *shared;
    munmap(shared, sizeof(*shared));
    return result;
}
