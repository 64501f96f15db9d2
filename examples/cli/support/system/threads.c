/* Threads, on each operating system. */
#include <stdlib.h>

#include "../../cli.h"

#ifdef _WIN32
#include <windows.h>
typedef HANDLE thread;
#else
#include <pthread.h>
typedef pthread_t thread;
#endif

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

static int start_thread(task *t) { return pthread_create(&t->handle, NULL, run_task, t); }
static void join_thread(task *t) { pthread_join(t->handle, NULL); }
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

task *start_task(void (*work)(void *context), void *context)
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
