/* Private to network*.c: a running hutch-net. */
#pragma once

#include "netns/helper.h"

struct supervisor;

struct net_helper {
    struct supervisor *supervisor;
    struct helper_plan *plan; /* mapped; hutch-net can write to all of it */
    size_t plan_size;
    int plan_file;
    pid_t pid;
    struct watch reports;
    struct error failure; /* why it ended, if it has */
    void (*on_lost)(struct supervisor *supervisor);

    /* The cap on events. */
    double allowance, allowance_at;
    struct timer rest;
};

/* Makes the plan. The helper starts zeroed. */
int net_helper_prepare(struct net_helper *helper, struct supervisor *supervisor,
                       struct error *error);
/* The descriptors stay the caller's; HELPER_REPORTS is made here. */
int net_helper_start(struct net_helper *helper, const int fds[HELPER_FD_COUNT],
                     struct error *error);
/* Once the commands are gone: waits until what they sent over `link` is on its way. */
void net_helper_drain(const struct net_helper *helper, int link);
/* Takes one at any stage, a zeroed one too. */
void net_helper_stop(struct net_helper *helper);
