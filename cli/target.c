/* Reaches the sandbox that a command names. */
#include "cli/cli.h"

#include <string.h>
#include <sys/epoll.h>

int open_store(struct store *store, struct error *error)
{
    if (store_open(store, error) < 0)
        return -1;
    records_sweep(store);
    records_sweep_spent(store);
    store_sweep(store);
    networks_sweep(store);
    return 0;
}

int open_store_for(const char *name, struct store *store, struct error *error)
{
    if (check_name("sandbox", name, "", error) < 0 || store_open(store, error) < 0)
        return -1;
    record_sweep(store, name);
    records_sweep_some(store);
    store_sweep(store);
    networks_sweep(store);
    return 0;
}

int target_open(struct target *target, const char *name, struct error *error)
{
    if (open_store_for(name, &target->store, error) < 0)
        return -1;
    target->is_open = true;
    return record_open(&target->store, name, &target->record, error);
}

int target_try_connect(struct target *target, struct error *error)
{
    target->is_connected = connection_open(&target->record, &target->connection, error) == 0;
    return target->is_connected || strcmp(error->kind, "stopped") == 0 ? 0 : -1;
}

int target_connect(struct target *target, const char *name, struct error *error)
{
    if (target_open(target, name, error) < 0 || target_try_connect(target, error) < 0)
        return -1;
    return target->is_connected ? 0 : -1;
}

int target_wake(struct target *target, struct error *error)
{
    target->is_connected =
        target->is_connected ||
        connection_open_waking(&target->store, &target->record, &target->connection, error) == 0;
    return target->is_connected ? 0 : -1;
}

void target_close(struct target *target)
{
    if (target->is_connected)
        connection_close(&target->connection);
    record_close(&target->record);
    if (target->is_open)
        store_close(&target->store);
}

static void on_readable(void *owner, uint32_t events)
{
    (void)owner;
    (void)events;
}

cJSON *await_reply(struct connection *connection, struct error *error)
{
    /* The watch only ends the loop's wait. */
    struct watch socket;
    watch_start(&socket, connection->socket, EPOLLIN, on_readable, NULL);
    cJSON *result = NULL;
    while (connection_poll(connection, &result, error) == 0)
        loop_step();
    watch_set(&socket, 0);
    return result;
}

int add_timeout(const struct arguments *arguments, cJSON *params, struct error *error)
{
    const char *text = json_string(arguments->flags, "timeout", NULL);
    double seconds;
    if (!text)
        return 0;
    if (parse_duration(text, &seconds, error) < 0)
        return -1;
    cJSON_AddNumberToObject(params, "timeout", seconds);
    return 0;
}

int report_ending(const cJSON *result)
{
    if (strcmp(json_string(result, "state", ""), "timed_out") == 0)
        notice("the command ran past its timeout, and was killed");
    if (json_bool(result, "oom", false))
        notice("the --memory limit was hit, and a process was killed");
    return (int)json_number(result, "exit_code", 0);
}
