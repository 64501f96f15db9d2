/* Runs the tests whose file or name contains one of the arguments, or all of them. An argument -WORD leaves
 * some out. */
#define _XOPEN_SOURCE 700
#include "harness.h"

#include <ftw.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#endif

typedef enum outcome { PASSED, FAILED, SKIPPED } outcome;

typedef struct test {
    const char *file, *name;
    void (*run)(void);
} test;

typedef union allocation {
    union allocation *next;
    long double alignment;
} allocation;

static test *tests;
static int test_count;
static const test *current;
static jmp_buf test_end;
static allocation *allocations;
static char repository[4096];

void register_test(const char *file, const char *name, void (*run)(void))
{
    test *grown = realloc(tests, (test_count + 1) * sizeof *tests);
    if (!grown) {
        perror(name);
        exit(1);
    }
    tests = grown;
    tests[test_count++] = (test){file, name, run};
}

void fail_test(const char *file, int line, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    printf("FAIL %s (%s:%d): ", current->name, file, line);
    vprintf(format, values);
    putchar('\n');
    va_end(values);
    longjmp(test_end, FAILED);
}

void skip_test(const char *reason)
{
    printf("skip %s: %s\n", current->name, reason);
    longjmp(test_end, SKIPPED);
}

void check_contains(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_test(file, line, "\"%s\" lacks \"%s\"", text, part);
}

void check_near(const char *file, int line, const char *what, double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance))
        fail_test(file, line, "%s is %.9g, not %.9g within %.3g", what, got, wanted, tolerance);
}

void *test_memory(size_t bytes)
{
    allocation *block = calloc(1, sizeof *block + bytes);
    CHECK(block);
    block->next = allocations;
    allocations = block;
    return block + 1;
}

char *test_text(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *text = test_memory(size);
    va_start(values, format);
    vsnprintf(text, size, format, values);
    va_end(values);
    return text;
}

const char *repository_path(const char *relative) { return test_text("%s/%s", repository, relative); }

int make_folder(const char *path)
{
#ifdef _WIN32
    return !mkdir(path);
#else
    return !mkdir(path, 0700);
#endif
}

const char *write_file(const char *name, const void *bytes, size_t count)
{
#ifdef _WIN32
    wchar_t wide[4096];
    FILE *file = MultiByteToWideChar(CP_UTF8, 0, name, -1, wide, COUNT(wide)) ? _wfopen(wide, L"wb") : NULL;
#else
    FILE *file = fopen(name, "wb");
#endif
    CHECK(file);
    size_t written = fwrite(bytes, 1, count, file);
    CHECK(!fclose(file) && written == count);
    return name;
}

static void free_memory_since(const allocation *mark)
{
    while (allocations != mark) {
        allocation *next = allocations->next;
        free(allocations);
        allocations = next;
    }
}

int passes(void (*part)(const void *context), const void *context)
{
    const allocation *mark = allocations;
    volatile int passed = 0;
    jmp_buf outer;
    memcpy(outer, test_end, sizeof outer);
    if (!setjmp(test_end)) {
        part(context);
        passed = 1;
    }
    memcpy(test_end, outer, sizeof outer);
    free_memory_since(mark);
    return passed;
}

static outcome run_test(const test *t)
{
    current = t;
    switch (setjmp(test_end)) {
    case FAILED: return FAILED;
    case SKIPPED: return SKIPPED;
    default: t->run(); return PASSED;
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path) && rmdir(path);
}

static outcome run_in_own_folder(const test *t)
{
    char scratch[4096], own[16];
    snprintf(own, sizeof own, "%d", (int)(t - tests));
    if (!getcwd(scratch, sizeof scratch) || !make_folder(own) || chdir(own))
        return perror(t->name), FAILED;
    outcome result = run_test(t);
    return chdir(scratch) ? FAILED : result;
}

/* Makes a folder that nobody else has, and enters it. */
static int enter_scratch(char *path, size_t size)
{
    const char *parent = getenv("TEMP") ? getenv("TEMP") : "/tmp";
    for (int attempt = 0; attempt < 100; attempt++) {
        snprintf(path, size, "%s/darknet-tests-%d-%d", parent, (int)getpid(), attempt);
        if (make_folder(path))
            return !chdir(path);
    }
    return 0;
}

static int is_selected(const test *t, char **words)
{
    int wishes = 0, is_wanted = 0;
    for (; *words; words++) {
        const int leaves_out = **words == '-';
        const int matches = strstr(t->file, *words + leaves_out) || strstr(t->name, *words + leaves_out);
        if (leaves_out && matches)
            return 0;
        wishes += !leaves_out;
        is_wanted |= matches;
    }
    return is_wanted || !wishes;
}

int main(int argc, char **argv)
{
    char scratch[4096] = "";
    int counts[3] = {0};
    (void)argc;
    if (!getcwd(repository, sizeof repository) || !enter_scratch(scratch, sizeof scratch)) {
        perror(scratch);
        return 1;
    }
    for (const test *t = tests; t < tests + test_count; t++) {
        if (is_selected(t, argv + 1))
            counts[run_in_own_folder(t)]++;
        fflush(stdout);
        free_memory_since(NULL);
    }
    if (!chdir(repository))
        nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    return counts[FAILED] || !(counts[PASSED] + counts[SKIPPED]);
}
