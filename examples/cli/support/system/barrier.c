/* A place where threads wait for each other. */
#include <stdlib.h>

#include "../../cli.h"

#ifdef _WIN32
#include <windows.h>
typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define UNUSED_LOCKS SRWLOCK_INIT, CONDITION_VARIABLE_INIT
static void lock(mutex *m) { AcquireSRWLockExclusive(m); }
static void unlock(mutex *m) { ReleaseSRWLockExclusive(m); }
static void wake_all(condition *c) { WakeAllConditionVariable(c); }
static void sleep_on(condition *c, mutex *m) { SleepConditionVariableSRW(c, m, INFINITE, 0); }
#else
#include <pthread.h>
typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define UNUSED_LOCKS PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER
static void lock(mutex *m) { pthread_mutex_lock(m); }
static void unlock(mutex *m) { pthread_mutex_unlock(m); }
static void wake_all(condition *c) { pthread_cond_broadcast(c); }
static void sleep_on(condition *c, mutex *m) { pthread_cond_wait(c, m); }
#endif

struct meeting {
    mutex door;
    condition changed;
    int members, present, has_ended;
    unsigned round;
};

meeting *new_meeting(int members)
{
    meeting *m = malloc(sizeof *m);
    if (m)
        *m = (meeting){UNUSED_LOCKS, members, 0, 0, 0};
    return m;
}

int meet(meeting *m)
{
    lock(&m->door);
    unsigned round = m->round;
    if (!m->has_ended && ++m->present == m->members) {
        m->present = 0;
        m->round++;
        wake_all(&m->changed);
    }
    while (m->round == round && !m->has_ended)
        sleep_on(&m->changed, &m->door);
    int failed = m->round == round;
    unlock(&m->door);
    return failed;
}

void end_meeting(meeting *m)
{
    lock(&m->door);
    m->has_ended = 1;
    wake_all(&m->changed);
    unlock(&m->door);
}
