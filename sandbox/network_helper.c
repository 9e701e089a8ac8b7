/* Starts hutch-net, and turns its reports into events. Runs in the supervisor, which trusts it no
 * more than the sandbox whose packets it parses. */
#include "sandbox/network_helper.h"
#include "netns/companion.h"
#include "sandbox/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define EVENT_BURST 100
#define EVENTS_PER_SECOND 10
#define REST_SECONDS 1
#define MOST_QUEUED_REPORTS 1024
#define EXIT_NO_LIBRARY 127

#define END_TEXT(field) ((field)[sizeof(field) - 1] = '\0')

int net_helper_prepare(struct net_helper *helper, struct supervisor *supervisor,
                       struct error *error)
{
    const struct network_spec *spec = &supervisor->spec.network;
    size_t rules_size = spec->rule_count * sizeof(*spec->rules);
    size_t size = sizeof(struct helper_plan) + rules_size + spec->host_count * sizeof(*spec->hosts);
    AUTO_CLOSE int file = memfd_create("hutch-net", MFD_CLOEXEC);
    struct helper_plan *plan = file < 0 || ftruncate(file, (off_t)size) < 0
                                   ? MAP_FAILED
                                   : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (plan == MAP_FAILED)
        return fail_errno(error, "cannot make the plan of the network");
    helper->supervisor = supervisor;
    helper->plan = plan;
    helper->plan_size = size;
    helper->plan_file = take_fd(&file);

    plan->rule_count = spec->rule_count;
    plan->host_count = spec->host_count;
    struct network_spec copy = helper_plan_rules(plan);
    for (size_t i = 0; i < spec->rule_count; i++)
        copy.rules[i] = spec->rules[i];
    for (size_t i = 0; i < spec->host_count; i++)
        copy.hosts[i] = spec->hosts[i];
    return spec->rule_count > 0 ? upstreams_read(&plan->upstreams, error) : 0;
}

/* ---- Events ---- */

/* `hutch run` gives this as the likely cause if its command fails. A limit is likelier. */
static void suggest_cause(struct supervisor *supervisor, const char *text)
{
    if (strcmp(supervisor->last_limit.kind, "limit") != 0)
        error_set(&supervisor->last_limit, "network", 0, "%s", text);
}

static void log_refusal(struct net_helper *helper, const struct report *report)
{
    AUTO_BUFFER struct buffer detail = {0};
    buffer_printf(&detail, "%s was refused: %s", report->destination, report->reason);
    if (report->rule[0])
        buffer_printf(&detail, "; add --allow-host %s", report->rule);
    if (report->rule[0] && helper->supervisor->spec.network.rule_count == 0)
        buffer_append_text(&detail, ", and 0.0.0.0/0 and ::/0 to keep the public addresses");
    cJSON *event = event_new("refused");
    json_add_text(event, "protocol", report->protocol);
    json_add_text(event, "destination", report->destination);
    json_add_text(event, "rule", report->rule[0] ? report->rule : NULL);
    json_add_text(event, "detail", detail.data);
    event_log(helper->supervisor, event);
    suggest_cause(helper->supervisor, detail.data);
}

static void log_report(struct net_helper *helper, struct report *report)
{
    END_TEXT(report->protocol);
    END_TEXT(report->destination);
    END_TEXT(report->rule);
    END_TEXT(report->reason);
    if (report->kind == REPORT_REFUSAL) {
        log_refusal(helper, report);
    } else if (report->kind == REPORT_LIMIT) {
        cJSON *event = event_new("limit");
        cJSON_AddStringToObject(event, "limit", "network");
        json_add_text(event, "detail", report->reason);
        event_log(helper->supervisor, event);
    } else {
        error_set(&helper->failure, "failed", 0, "%s", report->reason);
    }
}

/* Logs as many of the waiting reports as the cap allows, and counts the refusals that are left. */
static void catch_up(struct net_helper *helper)
{
    double logged_at_most = helper->allowance + EVENTS_PER_SECOND;
    helper->allowance = 0;
    uint64_t untold = 0;
    struct report report;
    for (int i = 0; i < MOST_QUEUED_REPORTS; i++) {
        if (recv(helper->reports.fd, &report, sizeof(report), MSG_DONTWAIT) != sizeof(report))
            break;
        if (i < logged_at_most)
            log_report(helper, &report);
        else
            untold += report.kind == REPORT_REFUSAL;
    }
    untold += atomic_exchange(&helper->plan->counters.unreported, 0);
    if (untold == 0)
        return;
    AUTO_FREE char *detail = xasprintf("%ju more refusals came too fast to log", (uintmax_t)untold);
    cJSON *event = event_new("refused");
    cJSON_AddNumberToObject(event, "unlogged", (double)untold);
    cJSON_AddStringToObject(event, "detail", detail);
    event_log(helper->supervisor, event);
}

static void on_rested(void *owner)
{
    struct net_helper *helper = owner;
    catch_up(helper);
    helper->allowance_at = monotonic_seconds();
    watch_set(&helper->reports, EPOLLIN);
}

static int end_process(struct net_helper *helper)
{
    /* It is our child, and not yet reaped, so the pid is still its own. */
    int status = kill_child(helper->pid);
    helper->pid = 0;
    timer_stop(&helper->rest);
    catch_up(helper);
    watch_close(&helper->reports);
    return status;
}

static void on_ended(struct net_helper *helper)
{
    int status = end_process(helper);
    if (!helper->failure.text[0])
        error_set(&helper->failure, "failed", 0, "status %d%s", status,
                  status == EXIT_NO_LIBRARY ? "; install libslirp and c-ares" : "");
    error_prepend(&helper->failure, "the network is closed, since hutch-net ended: ");
    helper->on_lost(helper->supervisor);
    cJSON *event = event_new("network_closed");
    json_add_text(event, "detail", helper->failure.text);
    event_log(helper->supervisor, event);
    suggest_cause(helper->supervisor, helper->failure.text);
}

/* In a flood the supervisor stops reading, so that it costs nothing. */
static void on_report(void *owner, uint32_t events)
{
    (void)events;
    struct net_helper *helper = owner;
    struct report report;
    ssize_t size = recv(helper->reports.fd, &report, sizeof(report), MSG_DONTWAIT);
    if (size != sizeof(report)) {
        if (size >= 0 || errno != EAGAIN)
            on_ended(helper);
        return;
    }
    log_report(helper, &report);
    double now = monotonic_seconds();
    double earned = (now - helper->allowance_at) * EVENTS_PER_SECOND;
    helper->allowance = MIN(helper->allowance + earned, EVENT_BURST) - 1;
    helper->allowance_at = now;
    if (helper->allowance < 1 || helper->plan->counters.unreported > 0) {
        helper->allowance = MAX(helper->allowance, 0);
        watch_set(&helper->reports, 0);
        timer_start(&helper->rest, REST_SECONDS, on_rested, helper);
    }
}

/* ---- Its life ---- */

/* Nothing waits for it to be ready: packets and connections queue until it is. */
int net_helper_start(struct net_helper *helper, const int fds[HELPER_FD_COUNT], struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make the channel to hutch-net");
    AUTO_CLOSE int near_end = ends[0];
    AUTO_CLOSE int far_end = ends[1];
    int passed[1 + HELPER_FD_COUNT] = {helper->plan_file};
    int count = 1;
    for (int i = 0; i < HELPER_FD_COUNT; i++) {
        int fd = i == HELPER_REPORTS ? far_end : fds[i];
        helper->plan->fds[i] = fd < 0 ? -1 : COMPANION_FIRST_FD + count;
        if (fd >= 0)
            passed[count++] = fd;
    }
    helper->pid = companion_spawn(HELPER_PROGRAM, NULL, passed, (size_t)count, error);
    if (helper->pid < 0)
        return -1;
    close_fd(&helper->plan_file);
    helper->allowance = EVENT_BURST;
    watch_start(&helper->reports, take_fd(&near_end), EPOLLIN, on_report, helper);
    return 0;
}

void net_helper_drain(const struct net_helper *helper, int link)
{
    if (helper->pid <= 0 || link < 0)
        return;
    /* A short command that sent nothing does not wait for hutch-net to start. */
    if (poll(&(struct pollfd){link, POLLIN}, 1, 0) == 0 && helper->plan->counters.bytes_out == 0)
        return;
    shutdown(helper->reports.fd, SHUT_WR);
    poll(&(struct pollfd){helper->reports.fd, POLLRDHUP}, 1, (DRAIN_SECONDS + 1) * 1000);
}

void net_helper_stop(struct net_helper *helper)
{
    if (helper->pid > 0)
        end_process(helper);
    if (helper->plan) {
        munmap(helper->plan, helper->plan_size);
        close_fd(&helper->plan_file);
    }
}
