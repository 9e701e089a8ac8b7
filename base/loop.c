/* The event loop. It takes one event at a time, so no event can name a watch that an earlier
 * callback freed; epoll hands out ready descriptors in turn, so none starves. */
#include "base/base.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

static int epoll_fd = -1;
static struct timer *timers; /* soonest first */

static int checked(int result)
{
    if (result < 0) {
        notice("the event loop failed: %s", strerror(errno));
        _exit(EXIT_HUTCH_ERROR);
    }
    return result;
}

static int loop_fd(void)
{
    if (epoll_fd < 0)
        epoll_fd = checked(epoll_create1(EPOLL_CLOEXEC));
    return epoll_fd;
}

static double clock_seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double monotonic_seconds(void)
{
    return clock_seconds(CLOCK_MONOTONIC);
}

double epoch_seconds(void)
{
    return clock_seconds(CLOCK_REALTIME);
}

void sleep_seconds(double seconds)
{
    time_t whole = (time_t)seconds;
    struct timespec span = {.tv_sec = whole, .tv_nsec = (long)((seconds - (double)whole) * 1e9)};
    nanosleep(&span, NULL);
}

void watch_start(struct watch *watch, int fd, uint32_t events,
                 void (*ready)(void *owner, uint32_t events), void *owner)
{
    *watch = (struct watch){.fd = fd, .ready = ready, .owner = owner};
    watch_set(watch, events);
}

bool watch_is_open(const struct watch *watch)
{
    return watch->ready != NULL;
}

void watch_set(struct watch *watch, uint32_t events)
{
    if (!watch_is_open(watch) || events == watch->events)
        return;
    int change = watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    checked(epoll_ctl(loop_fd(), events ? change : EPOLL_CTL_DEL, watch->fd, &event));
    watch->events = events;
}

void watch_close(struct watch *watch)
{
    if (!watch_is_open(watch))
        return;
    watch_set(watch, 0);
    close_fd(&watch->fd);
    watch->ready = NULL;
}

void timer_stop(struct timer *timer)
{
    if (!timer->armed)
        return;
    struct timer **link = &timers;
    while (*link != timer)
        link = &(*link)->next;
    *link = timer->next;
    timer->armed = false;
}

void timer_start(struct timer *timer, double seconds, void (*expired)(void *owner), void *owner)
{
    timer_stop(timer);
    double due = monotonic_seconds() + seconds;
    struct timer **link = &timers;
    while (*link && (*link)->due <= due)
        link = &(*link)->next;
    *timer = (struct timer){
        .next = *link, .armed = true, .due = due, .expired = expired, .owner = owner};
    *link = timer;
}

void loop_step(void)
{
    int wait_ms = -1;
    if (timers) {
        double left = timers->due - monotonic_seconds();
        wait_ms = left <= 0 ? 0 : (int)(MIN(left, 86400) * 1000) + 1;
    }
    struct epoll_event event;
    int count = epoll_wait(loop_fd(), &event, 1, wait_ms);
    if (count < 0 && errno == EINTR)
        return;
    if (checked(count) == 1) {
        struct watch *watch = event.data.ptr;
        watch->ready(watch->owner, event.events);
    }
    if (timers && timers->due <= monotonic_seconds()) {
        struct timer *timer = timers;
        timer_stop(timer);
        timer->expired(timer->owner);
    }
}
