/* The clock, memory, the terminal and signals, on each operating system. */
#define _POSIX_C_SOURCE 200809L
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

static volatile sig_atomic_t first_signal;   /* the first stop signal that came, or 0 */
static volatile sig_atomic_t is_from_parent; /* one came from the parent process */
static const char *notice;                   /* printed at the first Ctrl-C */

int stop_signal(void) { return first_signal; }
int is_about_to_be_killed(void) { return is_from_parent; }

#ifdef _WIN32
#include <io.h>
#include <windows.h>

static const char unquoted_punctuation[] = "_-+=.:/\\", quote[] = "\"", quoted_quote[] = "\"\"";

/* cmd has no way to write a control code. */
static void print_escaped_word(FILE *file, const char *word)
{
    fputs(" \"", file);
    print_text(file, word);
    fputc('"', file);
}

void ignore_file_size_signal(void) {}

int truncate_file(FILE *file) { return _chsize(_fileno(file), ftell(file)); }
int seek_file(FILE *file, int64_t offset) { return _fseeki64(file, offset, SEEK_SET); }
int64_t file_size(FILE *file) { return _fseeki64(file, 0, SEEK_END) ? -1 : _ftelli64(file); }
int path_exists(const char *path) { return !strncmp(path, "\\\\.\\", 4) || !_access(path, 0); }

double seconds_now(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

int terminal_width(void)
{
    HANDLE console = GetStdHandle(STD_OUTPUT_HANDLE);
    CONSOLE_SCREEN_BUFFER_INFO screen;
    DWORD mode;
    int redraws = GetConsoleMode(console, &mode) && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    return redraws && GetConsoleScreenBufferInfo(console, &screen) ? screen.dwSize.X : 0;
}

/* Windows puts the default action back before it calls this. */
static void note_signal(int number)
{
    first_signal = number;
    if (_isatty(2))
        _write(2, notice, (unsigned)strlen(notice));
}

void catch_stop_signals(const char *text)
{
    notice = text;
    signal(SIGINT, note_signal);
    signal(SIGTERM, note_signal);
    signal(SIGBREAK, note_signal);
}

#else
#include <fcntl.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static const char unquoted_punctuation[] = "_-+=.:/,@%", quote[] = "'", quoted_quote[] = "'\\''";

/* Between $' and ', a shell takes bytes by their numbers. */
static void print_escaped_word(FILE *file, const char *word)
{
    fputs(" $'", file);
    for (const unsigned char *c = (const unsigned char *)word; *c; c++)
        fprintf(file, *c < ' ' || *c > '~' || strchr("'\\!", *c) ? "\\%03o" : "%c", *c);
    fputc('\'', file);
}

void ignore_file_size_signal(void) { signal(SIGXFSZ, SIG_IGN); }

int truncate_file(FILE *file) { return ftruncate(fileno(file), ftell(file)); }
int seek_file(FILE *file, int64_t offset) { return fseeko(file, (off_t)offset, SEEK_SET); }
int64_t file_size(FILE *file) { return fseeko(file, 0, SEEK_END) ? -1 : ftello(file); }
int path_exists(const char *path) { return !access(path, F_OK); }

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* mpirun gives each rank a terminal, which may well lead to a file, and stops reading it once it is told to end. */
static int is_relayed(void) { return getenv("OMPI_COMM_WORLD_SIZE") != NULL; }

int terminal_width(void)
{
    const char *kind = getenv("TERM");
    struct winsize size;
    if (!isatty(STDOUT_FILENO) || (kind && !strcmp(kind, "dumb")) || is_relayed())
        return 0;
    return !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : 80;
}

static int drops_output; /* writes must not block once the launcher has sent a signal */

/* `timeout` and some launchers deliver one signal twice, so a second Ctrl-C counts only at a human's pace. */
static void note_signal(int number, siginfo_t *origin, void *context)
{
    static double first_time;
    int interrupted_errno = errno;
    (void)context;
    is_from_parent |= origin->si_pid == getppid();
    if (is_from_parent && drops_output)
        for (int file = STDOUT_FILENO; file <= STDERR_FILENO; file++)
            fcntl(file, F_SETFL, fcntl(file, F_GETFL) | O_NONBLOCK);
    if (!first_signal) {
        first_time = seconds_now();
        first_signal = number;
        if (number == SIGINT && isatty(STDERR_FILENO))
            (void)!write(STDERR_FILENO, notice, (unsigned)strlen(notice));
    } else if (number == SIGINT && seconds_now() > first_time + .2) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    errno = interrupted_errno;
}

/* SIGPIPE is among them because Ctrl-C also ends the `tee` that keeps the log. */
void catch_stop_signals(const char *text)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    struct sigaction action = {.sa_sigaction = note_signal, .sa_flags = SA_RESTART | SA_SIGINFO}, before;
    notice = text;
    drops_output = is_relayed();
    sigfillset(&action.sa_mask);
    for (int i = 0; i < COUNT(numbers); i++) {
        sigaction(numbers[i], NULL, &before);
        if (numbers[i] != SIGHUP || before.sa_handler != SIG_IGN) /* as under nohup */
            sigaction(numbers[i], &action, NULL);
    }
}
#endif

/* By default, glibc gives each image's memory back to the system, and faults every page in again for the next. */
void keep_freed_memory(void)
{
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

void print_shell_word(FILE *file, const char *word)
{
    if (!is_plain_text(word)) {
        print_escaped_word(file, word);
        return;
    }
    int plain = *word != 0;
    for (const unsigned char *c = (const unsigned char *)word; *c; c++)
        plain &= *c > 127 || (*c >= '0' && *c <= '9') || ((*c | 32) >= 'a' && (*c | 32) <= 'z') ||
                 strchr(unquoted_punctuation, *c);
    fprintf(file, " %s", plain ? "" : quote);
    for (; *word; word++)
        if (*word == *quote)
            fputs(quoted_quote, file);
        else
            fputc(*word, file);
    fputs(plain ? "" : quote, file);
}

void print_shell_path(FILE *file, const char *path)
{
    char word[2 * MAX_PATH_BYTES];
    snprintf(word, sizeof word, "%s%s", *path == '-' ? "./" : "", path);
    print_shell_word(file, word);
}

const char finishing_notice[] = "\nFinishing the files. Another Ctrl-C ends at once.\n";

void end_if_stopped(void)
{
    int number = stop_signal();
    if (!number)
        return;
    fflush(stdout);
    signal(number, SIG_DFL);
    raise(number);
}
