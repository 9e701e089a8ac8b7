/* Threads that nobody waits for. */
#include "base/base.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>

#define STACK_SIZE (256 * KIB)

int start_detached_thread(void *(*run)(void *), void *argument)
{
    /* Or a thread's one call of free would leave it an arena, which is never given back. */
    mallopt(M_ARENA_MAX, 1);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    sigset_t all;
    sigfillset(&all);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    int failure = pthread_create(&thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    errno = failure;
    return failure ? -1 : 0;
}
