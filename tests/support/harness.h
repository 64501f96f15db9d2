/* The test harness. A test states a promise in its name:
 *
 *     TEST(a_clone_outlives_its_source) { ...; CHECK(count == 3); }
 *
 * Tests register themselves, and harness.c runs them in a scratch folder. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include <stddef.h>

#include "darknet.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Not __attribute__, which the C library defines away for tcc. */
#define TEST(name)                                                                                                     \
    static void name(void);                                                                                            \
    __attribute((constructor)) static void register_##name(void) { register_test(__FILE__, #name, name); }             \
    static void name(void)

/* These end the test at once, also from a helper function, but only on the test's own thread. */
#define FAIL(...) fail_test(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, text, part)
#define CHECK_NEAR(got, wanted, tolerance) check_near(__FILE__, __LINE__, #got, got, wanted, tolerance)
/* For a call that takes a dn_error named `error`. */
#define CHECK_OK(call) ((call) == DN_OK ? (void)0 : FAIL("%s: %s", #call, error.message))

void register_test(const char *file, const char *name, void (*run)(void));
__attribute((noreturn, format(printf, 3, 4))) void fail_test(const char *file, int line, const char *format, ...);
__attribute((noreturn)) void skip_test(const char *reason);
void check_contains(const char *file, int line, const char *text, const char *part);
void check_near(const char *file, int line, const char *what, double got, double wanted, double tolerance);

/* Runs a part of a test, frees the memory that it took, and says whether its checks held. */
int passes(void (*part)(const void *context), const void *context);

/* Memory that lasts until the test ends, zeroed. */
void *test_memory(size_t bytes);
/* A formatted string that lasts until the test ends. */
__attribute__((format(printf, 1, 2))) char *test_text(const char *format, ...);
/* The absolute path of a file of the repository. The tests are started from its root. */
const char *repository_path(const char *relative);
/* Makes a folder, and says whether that succeeded. */
int make_folder(const char *path);
/* Writes a file into the scratch folder, and returns its name. */
const char *write_file(const char *name, const void *bytes, size_t count);

#endif
