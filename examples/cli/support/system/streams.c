/* The standard input and output as carriers of data, on each operating system. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#ifdef _WIN32
#include <io.h>

static void use_binary_mode(int file) { _setmode(file, _O_BINARY); }
static int open_pipe(int ends[2]) { return _pipe(ends, 1 << 16, _O_BINARY | _O_NOINHERIT); }
static int duplicate(int file) { return _dup(file); }
static void make_private(const char *path) { (void)path; /* each user has a temporary folder */ }
const char *stdin_file(void) { return NULL; }

#else
#include <sys/stat.h>
#include <unistd.h>

static void use_binary_mode(int file) { (void)file; }

static int open_pipe(int ends[2])
{
    return pipe(ends) || fcntl(ends[0], F_SETFD, FD_CLOEXEC) || fcntl(ends[1], F_SETFD, FD_CLOEXEC);
}

static int duplicate(int file) { return fcntl(file, F_DUPFD_CLOEXEC, 3); }
static void make_private(const char *path) { chmod(path, 0600); }

const char *stdin_file(void)
{
    return is_regular_file("/dev/stdin") && file_exists("/dev/stdin") && !lseek(0, 0, SEEK_SET) ? "/dev/stdin" : NULL;
}
#endif

FILE *take_stdout(void)
{
    static FILE *stream;
    if (stream)
        return stream;
    int file = duplicate(1);
    stream = file < 0 || dup2(2, 1) < 0 ? NULL : fdopen(file, "wb");
    if (stream)
        use_binary_mode(file);
    return stream;
}

int append_stdout(const char *path)
{
    FILE *file = fopen(path, "a");
    if (!file)
        return 1;
    int failed = dup2(fileno(file), 1) < 0;
    fclose(file);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    return failed;
}

int read_stdin(unsigned char *bytes, size_t size, size_t *count)
{
    use_binary_mode(0);
    for (*count = 0; *count < size;) {
        if (!wait_for_stdin())
            return fail("the standard input: it had not ended before the signal to stop");
        long done = (long)read(0, bytes + *count, (unsigned)(size - *count));
        if (done == 0)
            break;
        if (done < 0 && errno != EINTR && errno != EAGAIN)
            return fail("the standard input: cannot read it: %s", strerror(errno));
        *count += done > 0 ? (size_t)done : 0;
    }
    return 0;
}

/* Copies the original standard input into the pipe that has replaced it. */
static struct {
    int from, to;                 /* file descriptors */
    size_t count;                 /* of the bytes that are next to be written */
    unsigned char bytes[1 << 16]; /* first those that were put back */
} relay;

static void run_relay(void *context)
{
    (void)context;
    for (long count = (long)relay.count, done = 1; count > 0 && done > 0;) {
        for (long written = 0; written < count && done > 0; written += done)
            done = (long)write(relay.to, relay.bytes + written, (unsigned)(count - written));
        count = (long)read(relay.from, relay.bytes, sizeof relay.bytes);
    }
    close(relay.to);
}

int unread_stdin(const unsigned char *bytes, size_t count)
{
    int ends[2];
    memcpy(relay.bytes, bytes, count);
    relay.count = count;
    relay.from = duplicate(0);
    if (relay.from < 0 || open_pipe(ends) || dup2(ends[0], 0) < 0)
        return fail("the standard input: cannot pass it on: %s", strerror(errno));
    close(ends[0]);
    relay.to = ends[1];
    task *copier = start_thread_task(run_relay, NULL);
    if (!copier)
        return fail("the standard input: there is no thread to pass it on");
    detach_task(copier);
    return 0;
}

dn_status begin_temporary_file(dn_draft *draft, const char *name, dn_error *error)
{
    char path[MAX_PATH_BYTES];
    const char *folder = getenv(BACKSLASH_IS_SEPARATOR ? "TEMP" : "TMPDIR");
    snprintf(path, sizeof path, "%s/%s", folder && *folder ? folder : "/tmp", name);
    dn_status status = dn_draft_begin(draft, path, error);
    if (!status)
        make_private(draft->path);
    return status;
}
