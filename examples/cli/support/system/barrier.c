/* A thread barrier that can be cancelled, on each operating system. */
#include <stdlib.h>

#include "../../cli.h"

#ifdef _WIN32
#include <windows.h>
typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define LOCK_INITIALIZERS SRWLOCK_INIT, CONDITION_VARIABLE_INIT
static void lock(mutex *m) { AcquireSRWLockExclusive(m); }
static void unlock(mutex *m) { ReleaseSRWLockExclusive(m); }
static void wake_all(condition *c) { WakeAllConditionVariable(c); }
static void sleep_on(condition *c, mutex *m) { SleepConditionVariableSRW(c, m, INFINITE, 0); }
#else
#include <pthread.h>
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define LOCK_INITIALIZERS PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER
static void lock(mutex *m) { pthread_mutex_lock(m); }
static void unlock(mutex *m) { pthread_mutex_unlock(m); }
static void wake_all(condition *c) { pthread_cond_broadcast(c); }
static void sleep_on(condition *c, mutex *m) { pthread_cond_wait(c, m); }
#endif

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
        *b = (barrier){LOCK_INITIALIZERS, thread_count, 0, 0, 0};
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
