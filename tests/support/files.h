/* For the tests of users' files: a small detector, edits and encodings of text, and a log of warnings. */
#ifndef TESTS_FILES_H
#define TESTS_FILES_H

#include <stdio.h>
#include <string.h>

#include "harness.h"

/* Checks an error's status, and that its message has each of the parts. */
#define CHECK_ERROR(error, wanted, ...)                                                                                \
    check_error(__FILE__, __LINE__, error, wanted, (const char *const[]){__VA_ARGS__, NULL})
#define CHECK_TEXT(got, wanted) (is_text(got, wanted) ? (void)0 : FAIL("%s is not \"%s\"", #got, wanted))

static inline int is_text(const char *got, const char *wanted) { return got && !strcmp(got, wanted); }

static inline void check_error(const char *file, int line, dn_error error, dn_status wanted, const char *const *parts)
{
    if (error.status != wanted)
        fail_test(file, line, "the status is %d, not %d: %s", (int)error.status, (int)wanted, error.message);
    for (; *parts; parts++)
        check_contains(file, line, error.message, *parts);
}

/* Two heads of 2 classes. Its sides must be multiples of 32. */
static inline const char *detector_cfg(void)
{
    return "[net]\nwidth=64\nheight=64\nchannels=3\nlearning_rate=0.002\n"              /* from line 1 */
           "[convolutional]\nfilters=4\nsize=3\nstride=16\npad=1\nactivation=leaky\n"   /* 6 */
           "[maxpool]\nsize=2\nstride=2\n"                                              /* 12 */
           "[convolutional]\nfilters=7\nactivation=linear\n"                            /* 15 */
           "[yolo]\nmask=1\nanchors=10.5,14, 23,27\nclasses=2\nnum=2\nscale_x_y=1.25\n" /* 18 */
           "[route]\nlayers=-3\n"                                                       /* 24 */
           "[upsample]\nstride=2\n"                                                     /* 26 */
           "[route]\nlayers=-1,0\n"                                                     /* 28 */
           "[convolutional]\nfilters=14\nactivation=linear\n"                           /* 30 */
           "[yolo]\nmask=0,1\nanchors=10.5,14, 23,27\nnum=2\nclasses=2\n";              /* 33 */
}

enum { DETECTOR_FLOATS = 4 * (1 + 27) + 7 * (1 + 4) + 14 * (1 + 8) };

static inline const char *write_text(const char *name, const char *text)
{
    return write_file(name, text, strlen(text));
}

/* Replaces every `old`, of which there must be one at least. */
static inline const char *replaced(const char *text, const char *old, const char *replacement)
{
    const char *done = "";
    CHECK_CONTAINS(text, old);
    for (const char *at; (at = strstr(text, old)) != NULL; text = at + strlen(old))
        done = test_text("%s%.*s%s", done, (int)(at - text), text, replacement);
    return test_text("%s%s", done, text);
}

/* Saves UTF-8 text as UTF-16 or UTF-32, whose units have 2 or 4 bytes. */
static inline const char *write_wide(const char *name, const char *text, int unit, int big_endian, int with_mark)
{
    unsigned char *bytes = test_memory(4 * strlen(text) + 4), *out = bytes;
    for (const unsigned char *c = (const unsigned char *)test_text("%s%s", with_mark ? "\xef\xbb\xbf" : "", text);
         *c;) {
        int more = *c >= 0xf0 ? 3 : *c >= 0xe0 ? 2 : *c >= 0xc0;
        uint32_t code = *c++ & (more ? 63 >> more : 127);
        while (more--)
            code = code << 6 | (*c++ & 63);
        int pair = unit == 2 && code > 0xffff;
        const uint32_t units[] = {pair ? 0xd800 + ((code - 0x10000) >> 10) : code, 0xdc00 + (code & 1023)};
        for (int i = 0; i <= pair; i++)
            for (int j = 0; j < unit; j++)
                *out++ = (unsigned char)(units[i] >> 8 * (big_endian ? unit - 1 - j : j));
    }
    return write_file(name, bytes, (size_t)(out - bytes));
}

enum { TEXT_FORMS = 10 };

/* Saves text that ends in a newline as one of the editors of the world would. */
static inline const char *write_in_form(const char *name, const char *text, int form)
{
    switch (form) {
    case 0: return write_text(name, replaced(text, "\n", "\r\n"));
    case 1: return write_text(name, replaced(text, "\n", "\r"));
    case 2: return write_text(name, replaced(text, "\n", "\r\r\n"));
    case 3: return write_text(name, replaced(text, "\n", " \t\xc2\xa0\n\t "));
    case 4: return write_text(name, replaced(text, "\n", "\n\n"));
    case 5: return write_text(name, test_text("\xef\xbb\xbf%s", text));
    case 6: return write_text(name, test_text("%s\x1a", text));
    case 7: return write_file(name, text, strlen(text) - 1);
    default: return write_wide(name, replaced(text, "\n", "\r\n"), 2, form & 1, 1);
    }
}

enum { REFUSED_FORMS = 6 };

/* Saves text in an encoding that is refused: UTF-16 without a byte-order mark, or UTF-32. */
static inline const char *write_in_refused_form(const char *name, const char *text, int form)
{
    return write_wide(name, text, form < 2 ? 2 : 4, form & 1, form >= 4);
}

typedef struct warning_log {
    dn_hooks hooks;
    int count;
    const char *text; /* a line for each */
} warning_log;

static inline void log_warning(void *user, const char *line)
{
    warning_log *log = user;
    log->count++;
    log->text = test_text("%s%s\n", log->text, line);
}

static inline warning_log *new_warning_log(void)
{
    warning_log *log = test_memory(sizeof *log);
    *log = (warning_log){{.log = log_warning, .user = log}, 0, ""};
    return log;
}

/* Loads a network only for its error, whose status is DN_OK if there is none. */
static inline dn_error load_error(const char *cfg, const char *weights)
{
    dn_net *net;
    dn_error error = {DN_OK, ""};
    dn_status status = dn_net_load(&net, cfg, weights, &(dn_options){.threads = 1, .random_weights = 1}, &error);
    CHECK(status == error.status && !net == (status != DN_OK));
    dn_net_free(net);
    return error;
}

#endif
