/* Errors, warnings and the status line. With several ranks, what all of them report is printed once. */
#include <stdarg.h>
#include <string.h>

#include "images/images.h"

/* How the calling thread reports. */
static _Thread_local struct {
    int rank;                  /* the thread's rank; 0 without ranks */
    int is_muted;              /* messages are held instead of printed */
    char failure[1024];        /* the first error while muted */
    char warnings[HELD_BYTES]; /* the warnings so far, each between line feeds */
} reporting;

static int has_log; /* the standard output leads to the file of -log */

int start_log(const arguments *args)
{
    if (!args->log || is_worker(args))
        return 0;
    if (check_output(args->log))
        return 1;
    int has_results_on_stdout = is_standard_stream(args->out) || is_standard_stream(args->out_json);
    if ((has_results_on_stdout && !take_stdout()) || append_stdout(args->log))
        return fail_to_write(args->log);
    protect_input(args->log); /* so that no other output replaces it */
    has_log = 1;
    return 0;
}

void set_current_rank(int rank)
{
    reporting.rank = rank;
    reporting.is_muted = rank != 0;
}
int current_rank(void) { return reporting.rank; }
const char *held_failure(void) { return reporting.failure; }
const char *held_warnings(void) { return reporting.warnings; }
void unmute_rank(void) { reporting.is_muted = 0; }

void release_warnings(const char *printed)
{
    const char *start = reporting.warnings, *end;
    while (reporting.is_muted && *start && (end = strchr(start + 1, '\n')) != NULL) {
        char line[HELD_BYTES]; /* with the line feeds around it, so that only a whole line matches */
        snprintf(line, sizeof line, "%.*s", (int)(end + 1 - start), start);
        if (!strstr(printed, line))
            print_line(stderr, "warning: rank %d: %.*s", reporting.rank, (int)(end - start - 1), start + 1);
        start = end;
    }
    *reporting.warnings = 0;
}

void show_status(const char *line)
{
    int width = reporting.rank ? 0 : terminal_width();
    if (width)
        printf("\r%.*s\033[K", width - 1, line);
    fflush(stdout);
}

const char *progress_bar(char bar[64], int done, int total)
{
    int length = terminal_width() >= 110 ? 40 : 12;
    snprintf(bar, 64, "[%*s]", length, "");
    memset(bar + 1, '-', (size_t)length);
    memset(bar + 1, '#', (size_t)((long long)length * done / total));
    return bar;
}

void print_line(FILE *file, const char *format, ...)
{
    char line[2 * MAX_PATH_BYTES], clean[2 * sizeof line];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    clean_text(clean, line);
    fprintf(file, "%s\n", clean); /* in one piece, as another thread or program may print too */
}

static void print_to(FILE *file, const char *kind, const char *text)
{
    if (reporting.rank)
        print_line(file, "%s: rank %d: %s", kind, reporting.rank, text);
    else
        print_line(file, "%s: %s", kind, text);
}

static void print_message(int is_failure, const char *format, va_list values)
{
    char text[2 * MAX_PATH_BYTES];
    const char *kind = is_failure ? "darknet" : "warning";
    size_t held = strlen(reporting.warnings);
    vsnprintf(text, sizeof text, format, values);
    name_flags(text);
    show_status("");
    if (!reporting.is_muted && has_log)
        print_to(stdout, kind, text);
    if (!reporting.is_muted)
        print_to(stderr, kind, text);
    else if (is_failure && !*reporting.failure)
        snprintf(reporting.failure, sizeof reporting.failure, "%.1000s", text);
    if (!is_failure)
        snprintf(reporting.warnings + held, sizeof reporting.warnings - held, "%s%.1000s\n", held ? "" : "\n", text);
}

int fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_message(1, format, values);
    va_end(values);
    return 1;
}

void warning(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_message(0, format, values);
    va_end(values);
}

static void log_warning(void *user, const char *line)
{
    (void)user;
    warning("%s", line);
}

const dn_hooks warn_on_stderr = {.log = log_warning, .decode = decode_image};
