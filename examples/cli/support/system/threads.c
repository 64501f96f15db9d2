/* Threads, on each operating system. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include <stdlib.h>

#include "../../cli.h"

#ifdef _WIN32
#include <windows.h>
typedef HANDLE thread;
#else
#include <pthread.h>
#include <signal.h>
#include <unistd.h>
typedef pthread_t thread;
#endif

enum { MAX_THREADS = 16 }; /* each may hold a large image */

struct task {
    thread handle;               /* the thread that does the work */
    void (*work)(void *context); /* called once */
    void *context;               /* passed to work */
};

#ifdef _WIN32
static DWORD WINAPI run_task(void *t)
{
    ((task *)t)->work(((task *)t)->context);
    return 0;
}

static int start_thread(task *t) { return !(t->handle = CreateThread(NULL, 0, run_task, t, 0, NULL)); }

static void detach_thread(task *t) { CloseHandle(t->handle); }
static long cpu_count(void) { return (long)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

static void join_thread(task *t)
{
    WaitForSingleObject(t->handle, INFINITE);
    CloseHandle(t->handle);
}

#else
static void *run_task(void *t)
{
    ((task *)t)->work(((task *)t)->context);
    return NULL;
}

/* Stop signals are left to the main thread. */
static int start_thread(task *t)
{
    sigset_t stops, before;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stops, &before);
    int cause = pthread_create(&t->handle, NULL, run_task, t);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return cause;
}

static void detach_thread(task *t) { pthread_detach(t->handle); }
static void join_thread(task *t) { pthread_join(t->handle, NULL); }
static long cpu_count(void) { return sysconf(_SC_NPROCESSORS_ONLN); }
#endif

task *start_thread_task(void (*work)(void *context), void *context)
{
    task *t = malloc(sizeof *t);
    if (t)
        *t = (task){.work = work, .context = context};
    if (t && !start_thread(t))
        return t;
    free(t);
    return NULL;
}

/* If no thread can be started, does the work at once and returns NULL. */
static task *start_task(void (*work)(void *context), void *context)
{
    task *t = start_thread_task(work, context);
    if (!t)
        work(context);
    return t;
}

void finish_task(task *t)
{
    if (t)
        join_thread(t);
    free(t);
}

int useful_threads(void)
{
    long cpus = cpu_count();
    return cpus < 1 ? 1 : cpus < MAX_THREADS ? (int)cpus : MAX_THREADS;
}

void detach_task(task *t) { detach_thread(t); }

/* One thread's share of run_in_parallel: every `stride`-th index from `first` on. */
typedef struct share {
    void (*work)(void *context, int index);
    void *context;
    int first, stride, count;
} share;

static void run_share(void *context)
{
    const share *s = context;
    for (int index = s->first; index < s->count; index += s->stride)
        s->work(s->context, index);
}

void run_in_parallel(int count, void (*work)(void *context, int index), void *context)
{
    share shares[MAX_THREADS];
    task *tasks[MAX_THREADS];
    int threads = useful_threads();
    for (int i = 0; i < threads; i++) {
        shares[i] = (share){work, context, i, threads, count};
        tasks[i] = i < count ? start_task(run_share, &shares[i]) : NULL;
    }
    for (int i = 0; i < threads; i++)
        finish_task(tasks[i]);
}
