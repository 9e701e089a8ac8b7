/* A sandbox's network, from its start to its end. Runs in the supervisor. */
#include "sandbox/supervisor.h"

#include <stdlib.h>

struct network {
    const struct network_spec *spec;
};

void network_add_environment(const struct supervisor *supervisor, struct strings *env)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    if (supervisor->spec.network.rule_count == 0)
        return;
    for (size_t i = 0; i < COUNT(names); i++)
        strings_take(env, xasprintf("%s=http://127.0.0.1:%d", names[i], PROXY_PORT));
}

int network_prepare(struct supervisor *supervisor, struct error *error)
{
    const struct network_spec *spec = &supervisor->spec.network;
    if (spec->mode == NET_NAT || spec->rule_count > 0 || spec->host_count > 0)
        return fail(error, "nat, --allow-host and --add-host are not in this version of hutch");
    supervisor->network = xcalloc(1, sizeof(struct network));
    supervisor->network->spec = spec;
    return 0;
}

void network_plan_mounts(const struct supervisor *supervisor, struct mount_plan *plan)
{
    plan->host_network = supervisor->spec.network.mode == NET_HOST;
}

int network_start(struct supervisor *supervisor, int socket, struct error *error)
{
    enum network_mode mode = supervisor->network->spec->mode;
    if (socket < 0 && (mode == NET_NAT || mode == NET_PRIVATE))
        return fail(error, "the confined level has no network of its own; name the hosts to reach "
                           "with --allow-host instead of --net");
    return 0;
}

static cJSON *new_entry(const char *by, const char *gap)
{
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "by", by);
    if (gap)
        cJSON_AddStringToObject(entry, "gap", gap);
    return entry;
}

cJSON *network_describe(const struct supervisor *supervisor)
{
    if (supervisor->spec.network.mode != NET_HOST)
        return new_entry("network namespace", NULL);
    if (supervisor->sockets_scoped)
        return new_entry("Landlock, for abstract unix sockets only",
                         "--net host reaches all that the host reaches, its loopback too");
    return new_entry("nothing", "--net host reaches all that the host reaches, its loopback and "
                                "its abstract unix sockets too");
}

void network_add_stats(const struct supervisor *supervisor, cJSON *stats)
{
    if (supervisor->spec.network.mode == NET_HOST)
        return;
    cJSON *network = cJSON_AddObjectToObject(stats, "network");
    cJSON_AddNumberToObject(network, "bytes_in", 0);
    cJSON_AddNumberToObject(network, "bytes_out", 0);
}

void network_stop(struct supervisor *supervisor)
{
    free(supervisor->network);
    supervisor->network = NULL;
}
