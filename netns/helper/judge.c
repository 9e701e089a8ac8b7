/* Joins the rules with what the kernel knows of the host, and tells the supervisor what was
 * refused. Runs in both threads of hutch-net. */
#include "netns/helper/net.h"
#include "netns/http.h"
#include "netns/route.h"

#include <pthread.h>
#include <stdio.h>

static int routes = -1;
static pthread_mutex_t routes_lock = PTHREAD_MUTEX_INITIALIZER;

int judge_start(struct error *error)
{
    routes = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    return routes < 0 ? fail_errno(error, "cannot ask for the host's addresses") : 0;
}

const char *judge_address(const struct in6_addr *address, uint16_t port, bool by_allowed_name)
{
    /* The kernel is asked each time, since a host gains addresses while a sandbox runs. */
    struct in6_addr actual = address_behind(address);
    pthread_mutex_lock(&routes_lock);
    bool is_hosts_own = route_is_local(routes, &actual);
    pthread_mutex_unlock(&routes_lock);
    return reach_refusal(&allowed,
                         &(struct destination){*address, port, is_hosts_own, by_allowed_name});
}

/* When the supervisor has had enough, it stops reading, and reports are dropped here. */
static bool send_report(const struct report *report)
{
    return send(plan->fds[HELPER_REPORTS], report, sizeof(*report), MSG_DONTWAIT) > 0;
}

static void format_authority(char *out, size_t room, const char *host, uint16_t port)
{
    AUTO_BUFFER struct buffer text = {0};
    append_authority(&text, host, port);
    snprintf(out, room, "%s", text.data);
}

struct report report_refusal(const char *protocol, const char *host, uint16_t port,
                             const char *rule_host, const char *reason)
{
    struct report report = {.kind = REPORT_REFUSAL};
    snprintf(report.protocol, sizeof(report.protocol), "%s", protocol);
    snprintf(report.reason, sizeof(report.reason), "%s", reason);
    format_authority(report.destination, sizeof(report.destination), host, port);
    if (rule_host)
        format_authority(report.rule, sizeof(report.rule), rule_host, port);
    plan->counters.refusals++;
    if (!send_report(&report))
        plan->counters.unreported++;
    return report;
}

struct report report_address(const char *protocol, const char *name, const struct in6_addr *address,
                             uint16_t port, const char *reason)
{
    struct in6_addr actual = address_behind(address);
    struct address_text text = address_format(&actual);
    AUTO_FREE char *why = name ? xasprintf("it is %s, %s", text.text, reason) : xstrdup(reason);
    return report_refusal(protocol, name ? name : text.text, port,
                          is_unicast(&actual) ? text.text : NULL, why);
}

void report_limit(int most, const char *what)
{
    static _Thread_local double quiet_until;
    if (monotonic_seconds() < quiet_until)
        return;
    quiet_until = monotonic_seconds() + 1;
    struct report report = {.kind = REPORT_LIMIT};
    snprintf(report.reason, sizeof(report.reason), "over %d %s at once; more are refused", most,
             what);
    send_report(&report);
}

void report_failure(const struct error *error)
{
    struct report report = {.kind = REPORT_FAILURE};
    snprintf(report.reason, sizeof(report.reason), "%.500s", error->text);
    send_report(&report);
}
