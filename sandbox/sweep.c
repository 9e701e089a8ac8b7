/* Decides how much of what others left in the store a command clears, so that none is slower for
 * there being many sandboxes. Runs as the caller. */
#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/param.h>

#define SWEPT_IN_PASSING 32
#define MOST_SPENT 8

static void sweep_at_most(const struct store *store, size_t most)
{
    AUTO_STRINGS struct strings names = {0};
    AUTO_DIR DIR *dir = open_dir(store->fd, STORE_SANDBOXES);
    for (struct dirent *entry; dir && (entry = next_entry(dir));)
        strings_add(&names, entry->d_name);
    /* From a random place, so that each gets its turn. */
    size_t first = names.count > most ? random_number() % names.count : 0;
    for (size_t i = 0; i < MIN(names.count, most); i++)
        record_sweep(store, names.items[(first + i) % names.count]);
}

void records_sweep(const struct store *store)
{
    sweep_at_most(store, SIZE_MAX);
}

void records_sweep_some(const struct store *store)
{
    sweep_at_most(store, SWEPT_IN_PASSING);
}

/* With no store, it removes only what the caller can without a child's help. */
static void clear_spent(DIR *spent, const struct store *store)
{
    struct error ignored;
    for (struct dirent *entry; (entry = next_entry(spent));) {
        AUTO_CLOSE int lock = openat(dirfd(spent), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0)
            continue;
        if (store)
            store_remove_tree(store, dirfd(spent), entry->d_name, &ignored);
        else
            remove_own_tree(dirfd(spent), entry->d_name, &ignored);
    }
}

void records_sweep_spent(const struct store *store)
{
    AUTO_DIR DIR *spent = open_dir(store->fd, STORE_SPENT);
    if (spent)
        clear_spent(spent, store);
}

static void *clear_in_thread(void *argument)
{
    AUTO_DIR DIR *spent = argument;
    clear_spent(spent, NULL);
    return NULL;
}

void records_sweep_spent_aside(const struct store *store)
{
    AUTO_DIR DIR *spent = open_dir(store->fd, STORE_SPENT);
    size_t count = 0;
    while (spent && count <= MOST_SPENT && next_entry(spent))
        count++;
    if (count == 0)
        return;
    rewinddir(spent);
    /* The thread ends with a short run, done or not. When the disk falls behind, runs wait. */
    if (count <= MOST_SPENT && start_detached_thread(clear_in_thread, spent) == 0)
        spent = NULL;
    else
        clear_spent(spent, store);
}
