/* Files and folders, on each operating system. */
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "../../cli.h"

#ifdef _WIN32
#include <direct.h>
#include <io.h>
#include <process.h>
#include <windows.h>

static int make_one_folder(const char *path) { return _mkdir(path); }
static int process_id(void) { return _getpid(); }
static int is_named_pipe(const char *path) { return !strncmp(path, "\\\\.\\", 4); }
static char *resolve(char *result, const char *path) { return _fullpath(result, path, MAX_PATH_BYTES); }

/* _fullpath does not see through links, so nothing would come of telling them apart. */
int is_link(const char *path)
{
    (void)path;
    return 0;
}

int is_pipe_or_device(const char *path)
{
    return !_stricmp(path, "NUL") || !_stricmp(path, "CON") || is_named_pipe(path);
}

/* Ctrl-C ends a read from the console by itself. */
int wait_for_stdin(void) { return !stop_signal(); }

int identify_file(const char *path, file_id *id)
{
    BY_HANDLE_FILE_INFORMATION status;
    if (is_named_pipe(path)) /* to open it would use up its connection */
        return 0;
    HANDLE file =
        CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return 0;
    int is_regular = GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, &status);
    CloseHandle(file);
    if (is_regular)
        *id = (file_id){status.dwVolumeSerialNumber, (uint64_t)status.nFileIndexHigh << 32 | status.nFileIndexLow};
    return is_regular;
}

int same_file(const char *a, const char *b)
{
    char first[MAX_PATH_BYTES], second[MAX_PATH_BYTES];
    file_id first_id, second_id;
    if (identify_file(a, &first_id) && identify_file(b, &second_id))
        return first_id.volume == second_id.volume && first_id.number == second_id.number;
    return resolve(first, a) && resolve(second, b) && !_stricmp(first, second);
}

static int list_names(const char *path, int wants_hidden, int (*visit)(void *context, const char *name), void *context)
{
    char pattern[MAX_PATH_BYTES];
    struct _finddata_t entry;
    int failed = 0;
    intptr_t listing = join_path(pattern, path, "*") ? -1 : _findfirst(pattern, &entry);
    if (listing == -1)
        return fail("%s: cannot read this folder: %s", path, strerror(errno));
    do {
        if ((*entry.name == '.') == wants_hidden)
            failed |= visit(context, entry.name);
    } while (!_findnext(listing, &entry));
    _findclose(listing);
    return failed;
}

#else
#include <dirent.h>
#include <sys/select.h>
#include <unistd.h>

static int make_one_folder(const char *path) { return mkdir(path, 0777); }
static int process_id(void) { return (int)getpid(); }
static char *resolve(char *result, const char *path) { return realpath(path, result); }

int is_link(const char *path)
{
    struct stat status;
    return !lstat(path, &status) && S_ISLNK(status.st_mode);
}

int is_pipe_or_device(const char *path)
{
    struct stat status;
    if (!strncmp(path, "/dev/std", 8) || !strncmp(path, "/dev/fd/", 8) || !strncmp(path, "/proc/self/fd/", 14))
        return 1;
    return !stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

/* The timeout covers a signal that comes just before the wait, or that another thread takes. */
int wait_for_stdin(void)
{
    while (!stop_signal()) {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(STDIN_FILENO, &readable);
        int ready = select(STDIN_FILENO + 1, &readable, NULL, NULL, &(struct timeval){.tv_usec = 200000});
        if (ready > 0 || (ready < 0 && errno != EINTR))
            return 1;
    }
    return 0;
}

int identify_file(const char *path, file_id *id)
{
    struct stat status;
    if (stat(path, &status) || !S_ISREG(status.st_mode))
        return 0;
    *id = (file_id){(uint64_t)status.st_dev, (uint64_t)status.st_ino};
    return 1;
}

int same_file(const char *a, const char *b)
{
    struct stat first, second;
    return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static int list_names(const char *path, int wants_hidden, int (*visit)(void *context, const char *name), void *context)
{
    DIR *folder = opendir(path);
    int failed = 0;
    if (!folder)
        return fail("%s: cannot read this folder: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;)
        if ((*entry->d_name == '.') == wants_hidden)
            failed |= visit(context, entry->d_name);
    closedir(folder);
    return failed;
}
#endif

int list_folder(const char *path, int (*visit)(void *context, const char *name), void *context)
{
    return list_names(path, 0, visit, context);
}

static int remove_if_abandoned(void *folder, const char *name)
{
    enum { IDLE_SECONDS = 600 }; /* a checkpoint is written without a pause */
    char path[MAX_PATH_BYTES];
    struct stat status;
    if (!strncmp(name, ".draft-", 7) && (has_extension(name, ".weights") || has_extension(name, ".state")) &&
        !join_path(path, folder, name) && !stat(path, &status) && difftime(time(NULL), status.st_mtime) > IDLE_SECONDS)
        remove(path);
    return 0;
}

void remove_abandoned_checkpoints(char *folder) { list_names(folder, 1, remove_if_abandoned, folder); }

int is_regular_file(const char *path)
{
    file_id id;
    return identify_file(path, &id);
}

int is_folder(const char *path)
{
    struct stat status;
    return !stat(path, &status) && (status.st_mode & S_IFMT) == S_IFDIR;
}

int absolute_path(char result[MAX_PATH_BYTES], const char *path)
{
    if (!resolve(result, path))
        return fail("%s: cannot find it: %s", path, strerror(errno));
    return 0;
}

#ifdef _WIN32
#define SEPARATORS "/\\"
#else
#define SEPARATORS "/"
#endif

int create_folders(const char *path)
{
    char part[MAX_PATH_BYTES];
    int cause = 0, length = (int)strlen(path);
    for (int end = 1; end <= length; end++)
        if (!path[end] || strchr(SEPARATORS, path[end])) {
            snprintf(part, sizeof part, "%.*s", end, path);
            if (!make_one_folder(part) || errno == EEXIST)
                cause = 0;
            else if (!cause)
                cause = errno; /* the first failure explains the later ones */
        }
    return cause;
}

int make_folder(const char *path)
{
    char part[MAX_PATH_BYTES];
    if (!*path)
        return fail("a folder's name is empty; write . for the working directory");
    if (strlen(path) > MAX_PATH_BYTES - 64) /* which leaves room for the files' names */
        return fail("%.200s...: the path is too long", path);
    int cause = create_folders(path);
    snprintf(part, sizeof part, "%s/.darknet-%d", path, process_id());
    FILE *probe = fopen(part, "wb");
    int written = probe && fputc(0, probe) != EOF;
    if (probe && fclose(probe))
        written = 0;
    if (!cause)
        cause = errno;
    remove(part);
    return written ? 0 : fail("%s: cannot write into this folder: %s; name another", path, strerror(cause));
}

int find_program(char result[MAX_PATH_BYTES], const char *name)
{
    const char *extension = BACKSLASH_IS_SEPARATOR && !has_extension(name, ".exe") ? ".exe" : "";
    const char *folders = name == file_name(name) && getenv("PATH") ? getenv("PATH") : "";
    char path[MAX_PATH_BYTES];
    do {
        int length = (int)strcspn(folders, BACKSLASH_IS_SEPARATOR ? ";" : ":");
        snprintf(path, sizeof path, "%.*s%s%s%s", length, folders, length ? "/" : "", name, extension);
        if (file_exists(path) && !is_folder(path))
            return !absolute_path(result, path);
        folders += length;
    } while (*folders++);
    return 0;
}
