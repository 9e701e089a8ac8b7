/* The protocol's methods on the sandbox as a whole. Runs in the supervisor. */
#include "sandbox/supervisor.h"

static int handle_inspect(struct request *request, struct error *error)
{
    (void)error;
    request_reply(request, supervisor_describe(request->supervisor));
    return 0;
}

static void add_limit(cJSON *limits, const char *name, double value)
{
    if (value > 0)
        cJSON_AddNumberToObject(limits, name, value);
}

static int handle_stats(struct request *request, struct error *error)
{
    const struct supervisor *supervisor = request->supervisor;
    const struct spec *spec = &supervisor->spec;
    struct usage usage;
    if (resources_usage(supervisor->resources, &usage, error) < 0)
        return -1;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddNumberToObject(result, "memory", (double)usage.memory);
    cJSON_AddNumberToObject(result, "memory_peak", (double)usage.memory_peak);
    cJSON_AddNumberToObject(result, "cpu_seconds", usage.cpu_seconds);
    cJSON_AddNumberToObject(result, "pids", (double)usage.pids);
    cJSON_AddNumberToObject(result, "oom_kills", (double)usage.oom_kills);
    cJSON_AddNumberToObject(result, "uptime_seconds", monotonic_seconds() - supervisor->started_at);
    network_add_stats(supervisor, result);
    cJSON *limits = cJSON_AddObjectToObject(result, "limits");
    add_limit(limits, "memory", (double)spec->limits.memory);
    add_limit(limits, "cpus", spec->limits.cpus);
    add_limit(limits, "pids", (double)spec->limits.pids);
    add_limit(limits, "disk", (double)spec->limits.disk);
    add_limit(limits, "timeout", spec->timeout);
    request_reply(request, result);
    return 0;
}

static int set_paused(struct request *request, bool paused, struct error *error)
{
    if (request->supervisor->stop_reason)
        return fail_as(error, "stopped", "the sandbox is stopping");
    if (supervisor_pause(request->supervisor, paused, error) < 0)
        return -1;
    cJSON *result = cJSON_CreateObject();
    cJSON_AddStringToObject(result, "state", paused ? "paused" : "running");
    request_reply(request, result);
    return 0;
}

static int handle_pause(struct request *request, struct error *error)
{
    return set_paused(request, true, error);
}

static int handle_resume(struct request *request, struct error *error)
{
    return set_paused(request, false, error);
}

/* The request stays open, and is answered when the sandbox has stopped. */
static int handle_stop(struct request *request, struct error *error)
{
    (void)error;
    request->on_disconnect = request_discard;
    supervisor_stop(request->supervisor, "stop",
                    json_number(request->params, "timeout", DEFAULT_GRACE_SECONDS));
    return 0;
}

static const struct param logs_params[] = {
    {"follow", PARAM_BOOL},
    {"stream", PARAM_BOOL},
    {"tail", PARAM_COUNT},
    {0},
};
static const struct param stop_params[] = {{"timeout", PARAM_SECONDS}, {0}};

const struct method sandbox_methods[] = {
    {"inspect", NULL, handle_inspect, true},
    {"stats", NULL, handle_stats, true},
    {"logs", logs_params, events_answer, true},
    {"pause", NULL, handle_pause, true},
    {"resume", NULL, handle_resume, true},
    {"stop", stop_params, handle_stop, true},
    {0},
};
