/* A thread barrier that can be cancelled. */
#include <stdlib.h>

#include "../../cli.h"
#include "mutex.h"

struct barrier {
    mutex guard;         /* guards the other fields */
    condition changed;   /* signalled when the generation changes, and on cancellation */
    int thread_count;    /* the number of threads that use the barrier */
    int waiting;         /* how many of them are waiting */
    int is_cancelled;    /* every wait fails from now on */
    unsigned generation; /* how often all the threads have arrived */
};

barrier *new_barrier(int thread_count)
{
    barrier *b = malloc(sizeof *b);
    if (b)
        *b = (barrier){MUTEX_INITIALIZER, CONDITION_INITIALIZER, thread_count, 0, 0, 0};
    return b;
}

int barrier_wait(barrier *b)
{
    lock(&b->guard);
    unsigned generation = b->generation;
    if (!b->is_cancelled && ++b->waiting == b->thread_count) {
        b->waiting = 0;
        b->generation++;
        wake_all(&b->changed);
    }
    while (b->generation == generation && !b->is_cancelled)
        sleep_on(&b->changed, &b->guard);
    int failed = b->generation == generation;
    unlock(&b->guard);
    return failed;
}

void cancel_barrier(barrier *b)
{
    lock(&b->guard);
    b->is_cancelled = 1;
    wake_all(&b->changed);
    unlock(&b->guard);
}
