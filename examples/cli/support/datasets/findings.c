/* Groups mistakes and warnings by their kind. A message starts with a place and ends with a fix, so those that end
 * alike are of one kind. */
#include <ctype.h>
#include <stdarg.h>
#include <string.h>

#include "../images/images.h"
#include "datasets.h"

static void print_finding(const findings *f, const char *line)
{
    if (f->is_result)
        print_line(stdout, "%s", line);
    else
        warning("%s", line);
}

static finding_kind *kind_of(findings *f, const char *message)
{
    char key[FINDING_KEY_BYTES] = "";
    size_t length = 0;
    for (const char *c = message + strlen(message); c > message && length < sizeof key - 1; c--)
        if (isalpha((unsigned char)c[-1]))
            key[length++] = c[-1];
    finding_kind *kind = f->kinds;
    while (kind < f->kinds + FINDING_KINDS - 1 && kind->count && strcmp(kind->key, key))
        kind++;
    strcpy(kind->key, key);
    return kind;
}

void add_finding(findings *f, const char *format, ...)
{
    char message[2 * MAX_PATH_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    name_flags(message);
    f->count++;
    if (f->is_verbose) {
        print_finding(f, message);
        return;
    }
    finding_kind *kind = kind_of(f, message);
    if (kind->count++ < FINDING_EXAMPLES)
        add_string(&kind->examples, message);
}

static void log_finding(void *user, const char *line) { add_finding(user, "%s", line); }

dn_hooks finding_hooks(findings *f) { return (dn_hooks){.log = log_finding, .user = f, .decode = decode_image}; }

void print_findings(findings *f)
{
    enum { FEW_KINDS = 4 };
    int examples = f->kinds[FEW_KINDS].count ? 1 : FINDING_EXAMPLES;
    for (finding_kind *kind = f->kinds; kind < f->kinds + FINDING_KINDS; kind++) {
        char rest[96];
        int shown = kind->examples.count < examples ? kind->examples.count : examples;
        for (int i = 0; i < shown; i++)
            print_finding(f, kind->examples.items[i]);
        snprintf(rest, sizeof rest, "  and %d more %s; -verbose lists all", kind->count - shown,
                 kind == f->kinds + FINDING_KINDS - 1 ? "of any kind" : "like this");
        if (kind->count > shown)
            print_finding(f, rest);
        free_strings(&kind->examples);
        kind->count = 0;
    }
}
