/* A mutex and a condition variable, on each operating system. Neither needs to be destroyed. */
#ifndef DARKNET_CLI_MUTEX_H
#define DARKNET_CLI_MUTEX_H

#ifdef _WIN32
#include <windows.h>

typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define MUTEX_INITIALIZER SRWLOCK_INIT
#define CONDITION_INITIALIZER CONDITION_VARIABLE_INIT

static inline void lock(mutex *m) { AcquireSRWLockExclusive(m); }
static inline void unlock(mutex *m) { ReleaseSRWLockExclusive(m); }
static inline void wake_all(condition *c) { WakeAllConditionVariable(c); }
static inline void sleep_on(condition *c, mutex *m) { SleepConditionVariableSRW(c, m, INFINITE, 0); }
static inline void sleep_at_most(condition *c, mutex *m, int ms) { SleepConditionVariableSRW(c, m, (DWORD)ms, 0); }

#else
#include <pthread.h>
#include <time.h>

typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define CONDITION_INITIALIZER PTHREAD_COND_INITIALIZER

static inline void lock(mutex *m) { pthread_mutex_lock(m); }
static inline void unlock(mutex *m) { pthread_mutex_unlock(m); }
static inline void wake_all(condition *c) { pthread_cond_broadcast(c); }
static inline void sleep_on(condition *c, mutex *m) { pthread_cond_wait(c, m); }

static inline void sleep_at_most(condition *c, mutex *m, int ms)
{
    struct timespec end;
    timespec_get(&end, TIME_UTC);
    long long nanoseconds = end.tv_nsec + 1000000LL * ms;
    end.tv_sec += (time_t)(nanoseconds / 1000000000);
    end.tv_nsec = (long)(nanoseconds % 1000000000);
    pthread_cond_timedwait(c, m, &end);
}
#endif

#endif
