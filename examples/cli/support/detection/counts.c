/* How many objects of each class a frame has, and a whole run. */
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

int open_counts(class_counts *counts, const detector *d)
{
    const dn_names *names = &d->names;
    *counts = (class_counts){.detector = d};
    if (!d->args->count)
        return 0;
    counts->namesakes = calloc((size_t)names->count + 1, sizeof *counts->namesakes);
    counts->in_frame = calloc((size_t)names->count + 1, sizeof *counts->in_frame);
    counts->totals = calloc((size_t)names->count + 1, sizeof *counts->totals);
    if (!counts->namesakes || !counts->in_frame || !counts->totals)
        return fail("out of memory");
    for (int i = 0; i < names->count; i++)
        while (strcmp(names->items[counts->namesakes[i]], names->items[i]))
            counts->namesakes[i]++;
    return 0;
}

void count_objects(class_counts *counts, const frame *f)
{
    const dn_names *names = &counts->detector->names;
    const int counted_id = counts->last_id; /* ids rise, so a higher one is a new object's */
    if (counts->in_frame)
        memset(counts->in_frame, 0, sizeof *counts->in_frame * names->count);
    for (int i = 0; i < f->found.count; i++) {
        if (!is_shown(names, f->found.items[i].class_id))
            continue;
        counts->has_objects = 1;
        if (!counts->in_frame)
            return;
        int class_id = counts->namesakes[f->found.items[i].class_id];
        counts->in_frame[class_id]++;
        counts->totals[class_id] += !f->ids || f->ids[i] > counted_id;
        if (f->ids && f->ids[i] > counts->last_id)
            counts->last_id = f->ids[i];
    }
}

static void print_row(const char *title, const long long *row, const dn_names *names)
{
    int printed = 0;
    if (!row)
        return;
    fputs(title, stdout);
    for (int i = 0; i < names->count; i++)
        if (row[i]) {
            printf("%s %lld ", printed++ ? "," : "", row[i]);
            print_text(stdout, names->items[i]);
        }
    puts(printed ? "" : " none");
}

void print_frame_counts(const class_counts *counts)
{
    print_row("Counts:", counts->in_frame, &counts->detector->names);
}
void print_total_counts(const class_counts *counts) { print_row("Total:", counts->totals, &counts->detector->names); }

/* On the standard error, as scripts for Darknet take each line of the output for an object. */
void report_if_empty(class_counts *counts, const char *where)
{
    const detector *d = counts->detector;
    if (!counts->has_objects && !d->args->quiet) {
        show_status("");
        print_line(stderr, "Nothing was found in %s with a score above %.3g%s; -thresh sets that.", where,
                   d->threshold < 1e-30f ? 0 : d->threshold, d->classes ? " among -classes" : "");
    }
    counts->has_objects = 0;
}

void close_counts(class_counts *counts)
{
    free(counts->namesakes);
    free(counts->in_frame);
    free(counts->totals);
}
