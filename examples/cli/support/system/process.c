/* Child processes, on each operating system. No call blocks for longer than CHILD_POLL_MS without asking the caller
 * whether to keep waiting, and no child outlives this process. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

static int is_source(child_role role) { return role != CHILD_SINK && role != CHILD_FILE_WRITER; }

#ifdef _WIN32
#include <windows.h>

/* Held while a child starts, so that one on another thread does not inherit its pipes. */
static SRWLOCK starting = SRWLOCK_INIT;

struct child {
    HANDLE process;     /* the program */
    HANDLE job;         /* holds the program and its own children, and kills them when it is closed */
    HANDLE data;        /* our end of its standard input or output, for overlapped I/O; NULL once closed */
    HANDLE transferred; /* the event that signals the end of I/O on `data` */
    HANDLE messages;    /* our end of its standard error */
    child_role role;    /* gives the direction of `data` */
    double cpu_seconds; /* its CPU time at the last call of is_child_busy */
};

/* Quotes each word as the C runtime will unquote it: backslashes count double before a quote. */
static int quote_words(char *line, size_t size, const char *const *argv)
{
    for (char *end = line + size; *argv; argv++) {
        if (2 * strlen(*argv) + 4 > (size_t)(end - line))
            return 1;
        *line++ = '"';
        for (const char *c = *argv; *c; *line++ = *c++) {
            char next = c[strspn(c, "\\")];
            if (next == '"' || !next)
                *line++ = '\\';
        }
        line += sprintf(line, "\" ");
    }
    return 0;
}

/* An anonymous pipe cannot be waited on with a timeout, so this is a named one. Returns the child's end, or NULL. */
static HANDLE open_data_pipe(child *c, SECURITY_ATTRIBUTES *inherited)
{
    static LONG serial;
    char name[64];
    int is_read = is_source(c->role);
    DWORD mode = (is_read ? PIPE_ACCESS_INBOUND : PIPE_ACCESS_OUTBOUND) | FILE_FLAG_OVERLAPPED;
    snprintf(name, sizeof name, "\\\\.\\pipe\\darknet-%lu-%ld", GetCurrentProcessId(), InterlockedIncrement(&serial));
    HANDLE ours = CreateNamedPipeA(name, mode | FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_REJECT_REMOTE_CLIENTS, 1, 1 << 20,
                                   1 << 20, 0, NULL);
    if (ours == INVALID_HANDLE_VALUE)
        return NULL;
    c->data = ours;
    DWORD access = is_read ? GENERIC_WRITE | FILE_READ_ATTRIBUTES : GENERIC_READ;
    HANDLE theirs = CreateFileA(name, access, 0, inherited, OPEN_EXISTING, 0, NULL);
    return theirs == INVALID_HANDLE_VALUE ? NULL : theirs;
}

static void close_handle(HANDLE *handle)
{
    if (*handle)
        CloseHandle(*handle);
    *handle = NULL;
}

/* The program starts suspended, so that it is in the job before it can start others. Its own process group keeps Ctrl-C
 * from it. */
static int spawn(child *c, char *line, HANDLE data, HANDLE messages)
{
    PROCESS_INFORMATION started;
    STARTUPINFOA start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {0};
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
    start.hStdInput = GetStdHandle(STD_INPUT_HANDLE);
    start.hStdOutput = start.hStdError = messages;
    if (is_source(c->role))
        start.hStdOutput = data;
    else
        start.hStdInput = data;
    if (!SetInformationJobObject(c->job, JobObjectExtendedLimitInformation, &limits, sizeof limits) ||
        !CreateProcessA(NULL, line, NULL, NULL, TRUE, CREATE_NEW_PROCESS_GROUP | CREATE_SUSPENDED, NULL, NULL, &start,
                        &started))
        return 1;
    c->process = started.hProcess;
    AssignProcessToJobObject(c->job, c->process);
    ResumeThread(started.hThread);
    CloseHandle(started.hThread);
    return 0;
}

/* Returns 0 or an errno. */
static int launch(child *c, const char *const *argv, child_role role)
{
    char line[4 * MAX_PATH_BYTES];
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    *c = (child){.role = role};
    c->job = CreateJobObjectA(NULL, NULL);
    c->transferred = CreateEventA(NULL, TRUE, FALSE, NULL);
    AcquireSRWLockExclusive(&starting);
    HANDLE data = open_data_pipe(c, &inherited), messages = NULL;
    int failed = !c->job || !c->transferred || !data || quote_words(line, sizeof line, argv) ||
                 !CreatePipe(&c->messages, &messages, NULL, 1 << 16) ||
                 !SetHandleInformation(messages, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) ||
                 spawn(c, line, data, messages);
    int cause = GetLastError() == ERROR_FILE_NOT_FOUND ? ENOENT : EINVAL;
    close_handle(&data);
    close_handle(&messages);
    ReleaseSRWLockExclusive(&starting);
    return failed ? cause : 0;
}

int transfer_bytes(child *c, void *bytes, size_t count, keep_waiting *should_wait, void *context)
{
    for (char *next = bytes; count > 0;) {
        OVERLAPPED request = {.hEvent = c->transferred};
        DWORD size = count < 1 << 20 ? (DWORD)count : 1 << 20, done;
        BOOL is_done = is_source(c->role) ? ReadFile(c->data, next, size, NULL, &request)
                                          : WriteFile(c->data, next, size, NULL, &request);
        if (!is_done && GetLastError() != ERROR_IO_PENDING)
            return 1;
        int has_given_up = 0;
        while (!is_done && !has_given_up && WaitForSingleObject(c->transferred, CHILD_POLL_MS) == WAIT_TIMEOUT)
            has_given_up = !should_wait(context);
        if (has_given_up)
            CancelIo(c->data);
        if (!GetOverlappedResult(c->data, &request, &done, TRUE) || has_given_up)
            return 1;
        next += done;
        count -= done;
    }
    return 0;
}

size_t read_child_messages(child *c, char *text, size_t size)
{
    DWORD available, done;
    if (!PeekNamedPipe(c->messages, NULL, 0, NULL, &available, NULL) || !available)
        return 0;
    return ReadFile(c->messages, text, available < size ? available : (DWORD)size, &done, NULL) ? done : 0;
}

int is_child_busy(child *c)
{
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION usage;
    double before = c->cpu_seconds;
    if (QueryInformationJobObject(c->job, JobObjectBasicAccountingInformation, &usage, sizeof usage, NULL))
        c->cpu_seconds = 1e-7 * (double)(usage.TotalUserTime.QuadPart + usage.TotalKernelTime.QuadPart);
    return c->cpu_seconds > before + 1e-3;
}

int wait_for_child(child *c, keep_waiting *should_wait, void *context)
{
    DWORD status;
    close_handle(&c->data);
    while (WaitForSingleObject(c->process, CHILD_POLL_MS) == WAIT_TIMEOUT)
        if (!should_wait(context))
            return 1;
    return !GetExitCodeProcess(c->process, &status) || status != 0;
}

void free_child(child *c)
{
    if (!c)
        return;
    close_handle(&c->job);
    if (c->process) {
        TerminateProcess(c->process, 1);
        WaitForSingleObject(c->process, INFINITE);
    }
    close_handle(&c->process);
    close_handle(&c->data);
    close_handle(&c->transferred);
    close_handle(&c->messages);
    free(c);
}

#else
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <libproc.h>
#endif

extern char **environ;

/* Held while a child starts, so that one on another thread does not inherit its pipes. */
static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;

/* Each program runs in a process group of its own, which Ctrl-C does not reach. The group's leader is a watchdog: a
 * shell that waits for the end of a pipe from this process, and then kills the group. So the program and its own
 * children end even if this process gets SIGKILL. */
struct child {
    pid_t process;      /* the program; 0 once it has been waited for */
    pid_t watchdog;     /* the watchdog, and the id of the process group; 0 for a CHILD_DECODER */
    int watchdog_pipe;  /* our end of the watchdog's input; never written to */
    int data;           /* our end of the program's standard input or output; -1 once closed */
    int messages;       /* our end of its standard error */
    child_role role;    /* gives the direction of `data` */
    double cpu_seconds; /* its CPU time at the last call of is_child_busy */
};

/* Our end does not block, and neither end is inherited except as a standard stream. For bulk data it is a pair of
 * sockets, which move it in larger pieces than a pipe does, at about half the cost. */
static int open_pipe(int *ours, int *theirs, int we_write, int is_bulk)
{
    int ends[2], buffer_bytes = 4 << 20;
    if (is_bulk ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends))
        return 1;
    if (is_bulk)
        setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    return fcntl(*ours, F_SETFD, FD_CLOEXEC) || fcntl(*theirs, F_SETFD, FD_CLOEXEC) ||
           fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static void close_pipe(int *end)
{
    if (*end >= 0)
        close(*end);
    *end = -1;
}

/* streams[i] becomes standard stream i, unless it is -1. Group 0 is a new one. Sets errno on failure. */
static int spawn(pid_t *process, const char *const *argv, const int streams[3], pid_t group, int blocks_signals)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t blocked;
    sigemptyset(&blocked);
    if (blocks_signals) {
        sigaddset(&blocked, SIGINT);
        sigaddset(&blocked, SIGTERM);
        sigaddset(&blocked, SIGHUP);
    }
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        if (streams[i] >= 0)
            posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setpgroup(&attributes, group);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    int cause = posix_spawnp(process, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (cause)
        *process = 0;
    errno = cause;
    return cause != 0;
}

/* Returns 0 or an errno. */
static int launch(child *c, const char *const *argv, child_role role)
{
    static const char *const watchdog[] = {"/bin/sh", "-c", "read line; kill -s KILL 0", NULL};
    int watched = -1, data = -1, messages = -1;
    *c = (child){.watchdog_pipe = -1, .data = -1, .messages = -1, .role = role};
    if (role != CHILD_DECODER)
        signal(SIGPIPE, SIG_IGN);
    pthread_mutex_lock(&starting);
    int failed = open_pipe(&c->watchdog_pipe, &watched, 1, 0) ||
                 open_pipe(&c->data, &data, !is_source(role), role == CHILD_SOURCE) ||
                 open_pipe(&c->messages, &messages, 0, 0);
    const int source_streams[] = {-1, data, messages}, sink_streams[] = {data, messages, messages};
    if (!failed)
        failed = (role != CHILD_DECODER && spawn(&c->watchdog, watchdog, (const int[]){watched, -1, -1}, 0, 1)) ||
                 spawn(&c->process, argv, is_source(role) ? source_streams : sink_streams, c->watchdog,
                       role == CHILD_FILE_WRITER || role == CHILD_REMUXER);
    int cause = errno;
    close_pipe(&watched);
    close_pipe(&data);
    close_pipe(&messages);
    pthread_mutex_unlock(&starting);
    return failed ? cause : 0;
}

int transfer_bytes(child *c, void *bytes, size_t count, keep_waiting *should_wait, void *context)
{
    struct pollfd ready = {.fd = c->data, .events = is_source(c->role) ? POLLIN : POLLOUT};
    for (char *next = bytes; count > 0;) {
        ssize_t done = is_source(c->role) ? read(c->data, next, count) : write(c->data, next, count);
        if (done > 0) {
            next += done;
            count -= (size_t)done;
        } else if (done == 0 || (errno != EAGAIN && errno != EINTR)) {
            return 1;
        } else if (poll(&ready, 1, CHILD_POLL_MS) <= 0 && !should_wait(context)) {
            return 1;
        }
    }
    return 0;
}

size_t read_child_messages(child *c, char *text, size_t size)
{
    ssize_t done = read(c->messages, text, size);
    return done > 0 ? (size_t)done : 0;
}

int is_child_busy(child *c)
{
#ifdef __APPLE__
    struct proc_taskinfo usage;
    return proc_pidinfo(c->process, PROC_PIDTASKINFO, 0, &usage, sizeof usage) > 0 && usage.pti_numrunning > 0;
#else
    clockid_t clock;
    struct timespec usage;
    double before = c->cpu_seconds;
    if (!clock_getcpuclockid(c->process, &clock) && !clock_gettime(clock, &usage))
        c->cpu_seconds = (double)usage.tv_sec + 1e-9 * (double)usage.tv_nsec;
    return c->cpu_seconds > before + 1e-3;
#endif
}

int wait_for_child(child *c, keep_waiting *should_wait, void *context)
{
    enum { STEP_MS = 2 };
    int status = 1;
    close_pipe(&c->data);
    for (int waited = STEP_MS; waitpid(c->process, &status, WNOHANG) == 0; waited += STEP_MS) {
        poll(NULL, 0, STEP_MS);
        if (waited % CHILD_POLL_MS == 0 && !should_wait(context))
            return 1;
    }
    c->process = 0;
    return status != 0;
}

void free_child(child *c)
{
    if (!c)
        return;
    if (c->watchdog) {
        kill(-c->watchdog, SIGKILL);
        waitpid(c->watchdog, NULL, 0);
    } else if (c->process) {
        kill(c->process, SIGKILL);
    }
    if (c->process)
        waitpid(c->process, NULL, 0);
    close_pipe(&c->watchdog_pipe);
    close_pipe(&c->data);
    close_pipe(&c->messages);
    free(c);
}
#endif

child *start_child(const char *const *argv, child_role role)
{
    child *c = malloc(sizeof *c);
    const int cause = c ? launch(c, argv, role) : ENOMEM;
    if (!cause)
        return c;
    free_child(c);
    errno = cause;
    return NULL;
}
