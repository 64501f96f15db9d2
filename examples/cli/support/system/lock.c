/* A lock on a file name, which the operating system releases when the process ends in any way. */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <string.h>

#include "../../cli.h"

#ifdef _WIN32
#include <windows.h>

static void sleep_ms(int ms) { Sleep((DWORD)ms); }

lock_result take_lock(file_lock *lock, const char *path)
{
    HANDLE file = CreateFileA(path, GENERIC_READ, 0, NULL, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, NULL);
    if (file == INVALID_HANDLE_VALUE && GetLastError() == ERROR_SHARING_VIOLATION)
        return LOCK_BUSY;
    if (file == INVALID_HANDLE_VALUE) {
        fail("%s: cannot write it: Windows error %lu", path, GetLastError());
        return LOCK_FAILED;
    }
    lock->handle = (intptr_t)file;
    snprintf(lock->path, sizeof lock->path, "%s", path);
    return LOCK_TAKEN;
}

void release_lock(file_lock *lock)
{
    if (*lock->path)
        CloseHandle((HANDLE)lock->handle);
    *lock->path = 0;
}

#else
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static void sleep_ms(int ms) { poll(NULL, 0, ms); }

/* The last holder removes the file, so the one that was just locked may no longer be the one at the path. */
static int was_removed(int file, const char *path)
{
    struct stat opened, named;
    return !fstat(file, &opened) && (stat(path, &named) || opened.st_ino != named.st_ino);
}

lock_result take_lock(file_lock *lock, const char *path)
{
    enum { ATTEMPTS = 10 };
    for (int attempt = 1;; attempt++) {
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (file < 0 && errno == EACCES) /* another user's killed process has left it */
            file = open(path, O_RDONLY | O_CLOEXEC);
        if (file < 0) {
            fail_to_write(path);
            return LOCK_FAILED;
        }
        int cause = flock(file, LOCK_EX | LOCK_NB) ? errno : 0;
        if (cause == EWOULDBLOCK) {
            close(file);
            return LOCK_BUSY;
        }
        if (cause)
            warning("%s: this file system cannot lock it: %s; start no second run here", path, strerror(cause));
        if (cause || attempt == ATTEMPTS || !was_removed(file, path)) {
            lock->handle = file;
            snprintf(lock->path, sizeof lock->path, "%s", path);
            return LOCK_TAKEN;
        }
        close(file);
    }
}

void release_lock(file_lock *lock)
{
    if (*lock->path) {
        remove(lock->path);
        close((int)lock->handle);
    }
    *lock->path = 0;
}
#endif

lock_result wait_for_lock(file_lock *lock, const char *path)
{
    enum { RETRY_MS = 100 };
    lock_result result;
    while ((result = take_lock(lock, path)) == LOCK_BUSY && !stop_signal())
        sleep_ms(RETRY_MS);
    return result;
}
