/* A sandbox's network, from its start to its end. Runs in the supervisor. */
#include "sandbox/network_helper.h"
#include "sandbox/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OWN_HOSTS "localhost,127.0.0.1,::1,0.0.0.0"

struct network {
    struct buffer added_hosts, resolver; /* for /etc */
    struct net_helper helper;
    int link;
    int tun_error;
    bool has_proxy_file;
};

static bool has_nat(const struct network_spec *spec)
{
    return spec->mode == NET_NAT || spec->mode == NET_PRIVATE;
}

static bool needs_helper(const struct network_spec *spec)
{
    return has_nat(spec) || spec->rule_count > 0;
}

/* ---- What the sandbox is told ---- */

void network_add_environment(const struct supervisor *supervisor, struct strings *env)
{
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    if (supervisor->spec.network.rule_count == 0)
        return;
    for (size_t i = 0; i < COUNT(names); i++)
        strings_take(env, xasprintf("%s=http://127.0.0.1:%d", names[i], PROXY_PORT));
    strings_add(env, "NODE_USE_ENV_PROXY=1");
    /* A confined sandbox has no loopback of its own to keep away from the proxy. */
    if (supervisor->spec.level == LEVEL_CONFINED)
        return;
    strings_take(env, xasprintf("no_proxy=" OWN_HOSTS ",%s", supervisor->hostname));
    strings_take(env, xasprintf("NO_PROXY=" OWN_HOSTS ",%s", supervisor->hostname));
}

static void write_added_hosts(const struct network_spec *spec, struct buffer *out)
{
    bool is_host = spec->mode == NET_HOST;
    for (size_t i = 0; i < spec->host_count; i++) {
        const struct added_host *host = &spec->hosts[i];
        if (!host->is_gateway)
            buffer_printf(out, "%s\t%s\n", address_format(&host->address).text, host->name);
        else
            buffer_printf(out, "%s\t%s\n%s\t%s\n",
                          is_host ? "127.0.0.1" : address_format(&link_ipv4.gateway).text,
                          host->name, is_host ? "::1" : address_format(&link_ipv6.gateway).text,
                          host->name);
    }
}

/* With the host's search domains and options, so that short names mean the same inside. */
static void write_resolver(const struct network_spec *spec, struct buffer *out)
{
    buffer_append_text(out, "nameserver " DNS_ADDRESS "\n");
    AUTO_BUFFER struct buffer own = {.limit = 64 * KIB};
    if (!reach_is_open(spec, 0) || read_file(AT_FDCWD, "/etc/resolv.conf", &own) < 0)
        return;
    for (char *rest = own.data, *line; (line = strsep(&rest, "\r\n"));)
        if (starts_with(line, "search") || starts_with(line, "domain") ||
            starts_with(line, "options"))
            buffer_printf(out, "%s\n", line);
}

void network_plan_mounts(const struct supervisor *supervisor, struct mount_plan *plan)
{
    plan->host_network = supervisor->spec.network.mode == NET_HOST;
    plan->shares_hosts = supervisor->spec.network.mode == NET_PRIVATE;
    plan->hides_apt_proxy = supervisor->spec.network.rule_count > 0;
    plan->added_hosts = supervisor->network->added_hosts.data;
    plan->resolver = supervisor->network->resolver.data;
}

/* ---- The start ---- */

/* With no link, what is sent fails at once instead of waiting for an answer. */
static void on_helper_lost(struct supervisor *supervisor)
{
    link_remove(&supervisor->network->link);
}

int network_prepare(struct supervisor *supervisor, struct error *error)
{
    const struct network_spec *spec = &supervisor->spec.network;
    struct network *network = supervisor->network = xcalloc(1, sizeof(*network));
    network->link = -1;
    network->helper.on_lost = on_helper_lost;
    write_added_hosts(spec, &network->added_hosts);
    if (!needs_helper(spec))
        return 0;
    write_resolver(spec, &network->resolver);
    return net_helper_prepare(&network->helper, supervisor, error);
}

static int open_confined(struct supervisor *supervisor, int *fds, struct error *error)
{
    int folder = supervisor->record.folder;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SANDBOX_PROXY, folder);
    /* A supervisor that was killed leaves one behind. */
    unlinkat(folder, SANDBOX_PROXY, 0);
    supervisor->network->has_proxy_file = true;
    int proxy = fds[HELPER_PROXY] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (proxy < 0 || bind(proxy, &address, sizeof(address)) < 0 || listen(proxy, SOMAXCONN) < 0)
        return fail_errno(error, "cannot make the proxy's socket in %s", supervisor->record.path);
    return 0;
}

static int fail_without_tun(int code, struct error *error)
{
    errno = code;
    error_set_errno(error, "--net nat needs /dev/net/tun");
    if (code == EACCES)
        error_add_hint(error, "its usual mode is 666");
    else if (code == ENODEV)
        error_add_hint(error, "load the kernel's module tun");
    else
        error_add_hint(error, "a container gets it with --device /dev/net/tun");
    return fail_hint(error, "or name the hosts to reach with --allow-host, which needs no device");
}

static int open_full(struct supervisor *supervisor, int socket, int *fds, struct error *error)
{
    const struct network_spec *spec = &supervisor->spec.network;
    struct network *network = supervisor->network;
    if (link_open_all(socket, spec->rule_count > 0, fds, &network->tun_error, error) < 0)
        return -1;
    if (network->tun_error && spec->mode == NET_NAT && spec->rule_count == 0)
        return fail_without_tun(network->tun_error, error);
    if (network->tun_error && has_nat(spec))
        notice("%s out of this sandbox, since /dev/net/tun cannot be used: %s",
               spec->rule_count > 0 ? "only the proxy leads"
                                    : "nothing but its private network leads",
               strerror(network->tun_error));
    if (spec->mode != NET_PRIVATE || spec->rule_count == 0)
        return 0;
    fds[HELPER_MEMBERS] = membership_open_dialler(supervisor, error);
    return fds[HELPER_MEMBERS] < 0 ? -1 : 0;
}

int network_start(struct supervisor *supervisor, int socket, struct error *error)
{
    const struct network_spec *spec = &supervisor->spec.network;
    struct network *network = supervisor->network;
    if (socket < 0 && spec->host_count > 0 && spec->rule_count == 0)
        return fail(error, "the confined level has no /etc/hosts of its own, so --add-host works "
                           "only with --allow-host");
    if (!needs_helper(spec))
        return 0;
    int fds[HELPER_FD_COUNT];
    for (size_t i = 0; i < COUNT(fds); i++)
        fds[i] = -1;
    int result = socket < 0 ? open_confined(supervisor, fds, error)
                            : open_full(supervisor, socket, fds, error);
    if (result == 0)
        result = net_helper_start(&network->helper, fds, error);
    network->link = take_fd(&fds[HELPER_LINK]);
    for (size_t i = 0; i < COUNT(fds); i++)
        close_fd(&fds[i]);
    return result;
}

/* ---- Reports, and the end ---- */

static cJSON *new_entry(const char *by, const char *gap)
{
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "by", by);
    if (gap)
        cJSON_AddStringToObject(entry, "gap", gap);
    return entry;
}

static cJSON *describe_helper(const struct supervisor *supervisor)
{
    const struct network *network = supervisor->network;
    const struct upstreams *upstreams = &network->helper.plan->upstreams;
    bool has_upstream = upstreams->plain.host[0] || upstreams->tunnels.host[0];
    cJSON *entry = new_entry(
        supervisor->spec.level == LEVEL_CONFINED ? "the broker and hutch-net"
                                                 : "network namespace and hutch-net",
        has_upstream ? "the host's proxy looks names up again, and hutch cannot check its answer"
                     : NULL);
    bool is_open = network->helper.pid > 0;
    cJSON_AddBoolToObject(entry, "direct", network->link >= 0);
    cJSON_AddBoolToObject(entry, "proxy", is_open && supervisor->spec.network.rule_count > 0);
    if (is_open)
        cJSON_AddNumberToObject(entry, "helper_pid", network->helper.pid);
    else
        json_add_text(entry, "closed", network->helper.failure.text);
    return entry;
}

cJSON *network_describe(const struct supervisor *supervisor)
{
    if (needs_helper(&supervisor->spec.network))
        return describe_helper(supervisor);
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
    const struct helper_plan *plan = supervisor->network->helper.plan;
    uint64_t in = plan ? plan->counters.bytes_in : 0;
    uint64_t out = plan ? plan->counters.bytes_out : 0;
    ports_add_bytes(supervisor, &in, &out);
    membership_add_bytes(supervisor, &in, &out);
    cJSON *network = cJSON_AddObjectToObject(stats, "network");
    cJSON_AddNumberToObject(network, "bytes_in", (double)in);
    cJSON_AddNumberToObject(network, "bytes_out", (double)out);
    cJSON_AddNumberToObject(network, "refusals", plan ? (double)plan->counters.refusals : 0);
}

void network_stop(struct supervisor *supervisor)
{
    struct network *network = supervisor->network;
    if (!network)
        return;
    net_helper_drain(&network->helper, network->link);
    net_helper_stop(&network->helper);
    close_fd(&network->link);
    if (network->has_proxy_file)
        unlinkat(supervisor->record.folder, SANDBOX_PROXY, 0);
    buffer_free(&network->added_hosts);
    buffer_free(&network->resolver);
    free(network);
    supervisor->network = NULL;
}
