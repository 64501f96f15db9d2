/* -track, -count_line and -count_zone: what the library's tracker is given, and what is shown of its answers. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../font/font.h"

#define LOW_SCORE .1f    /* down to which a detection may continue a track */
#define START_MARGIN .1f /* the library starts a track from so much above its high_score */
#define CONFIRMATIONS 3  /* one more than the library's, as weaker detections start tracks here */

/* -- Set-up -- */

static const char *flag_of(const region_flag *region) { return region->is_zone ? "-count_zone" : "-count_line"; }

static int parse_region(region *r, const region_flag *flag)
{
    int count = 0;
    const char *text = flag->points;
    for (char *end; count < COUNT(r->given); text = end + strspn(end, ", ")) {
        r->given[count] = strtof(text, &end);
        if (end == text || !isfinite(r->given[count]))
            break;
        r->is_in_pixels |= fabsf(r->given[count++]) > 2;
    }
    r->point_count = count / 2;
    if (!flag->is_zone && (*text || count != 4))
        return fail("-count_line %s is not two points, such as 0.5,0,0.5,1: X1,Y1,X2,Y2 in fractions or pixels",
                    flag->points);
    if (flag->is_zone && (*text || count % 2 || count < 6))
        return fail(
            "-count_zone %s is not 3 to %d corners, such as 0,0,0.5,0,0.5,1,0,1: X1,Y1,X2,Y2,... in fractions or "
            "pixels",
            flag->points, MAX_REGION_POINTS);
    return 0;
}

int open_tracking(tracking *t, detector *d)
{
    const dn_names *names = &d->names;
    *t = (tracking){.detector = d};
    t->regions = calloc((size_t)d->args->region_count + 1, sizeof *t->regions);
    t->is_class_tracked = calloc((size_t)names->count + 1, 1);
    const char **items = t->names.memory = calloc((size_t)names->count + 1, sizeof *items);
    if (!t->regions || !t->is_class_tracked || !items)
        return fail("out of memory");
    for (int i = 0; i <= names->count; i++)
        items[i] = i < names->count ? names->items[i] : "dont_show";
    t->names = (dn_names){items, names->count + 1, (void *)items};
    for (int i = 0; i < d->args->region_count; i++)
        if (parse_region(&t->regions[i], &d->args->regions[i]))
            return 1;
    t->score_shift = fmaxf(LOW_SCORE + START_MARGIN - d->threshold, 0);
    d->options.threshold = fmaxf(fminf(LOW_SCORE, d->threshold / 2), FLT_MIN);
    return 0;
}

int start_tracking(tracking *t, const video_format *format)
{
    const arguments *args = t->detector->args;
    dn_error error;
    /* Just below, so that no rounding keeps an object that passes the threshold from starting a track. */
    dn_track_options options = {.high_score = t->detector->threshold + t->score_shift - START_MARGIN - 1e-6f};
    options.confirmations = CONFIRMATIONS;
    dn_tracker_free(t->tracker);
    if (dn_tracker_new(&t->tracker, &options, &error))
        return fail("%s", error.message);
    for (int i = 0; i < args->region_count; i++) {
        region *r = &t->regions[i];
        for (int k = 0; k < 2 * r->point_count; k++)
            r->points[k] = r->given[k] / (float)(!r->is_in_pixels ? 1 : k % 2 ? format->height : format->width);
        if (dn_tracker_add_region(t->tracker, r->points, r->point_count, &error))
            return fail("%s %s: the points must differ, and lie in or near the frame of %d x %d pixels",
                        flag_of(&args->regions[i]), args->regions[i].points, format->width, format->height);
    }
    return 0;
}

void close_tracking(tracking *t)
{
    dn_tracker_free(t->tracker);
    free(t->names.memory);
    free(t->regions);
    free(t->is_class_tracked);
}

/* -- Each frame -- */

/* Gives the tracker the detections of the classes that are shown. One that has neither an id nor a score above the
 * threshold then moves to the class "dont_show"; it cannot be removed, as masks and keypoints go by its index. */
static void assign_ids(tracking *t, frame *f, dn_detection *offered)
{
    const dn_names *names = &t->detector->names;
    dn_detection *items = (dn_detection *)f->found.items; /* they are the frame's own copy */
    const int *ids;
    int count = 0;
    for (int i = 0; i < f->found.count; i++)
        if (is_shown(names, items[i].class_id)) {
            offered[count] = items[i];
            offered[count].box = enclosing_box(&items[i], &f->image);
            offered[count++].score += t->score_shift;
        }
    if (dn_track(t->tracker, &(dn_detections){.items = offered, .count = count}, &ids, &f->error))
        return;
    for (int i = 0; i < f->found.count; i++) {
        f->ids[i] = is_shown(names, items[i].class_id) ? *ids++ : 0;
        if (f->ids[i] && !t->is_class_tracked[items[i].class_id]) {
            t->is_class_tracked[items[i].class_id] = 1;
            t->tracked_classes++;
        }
        if (!f->ids[i] && items[i].score <= t->detector->threshold)
            items[i].class_id = names->count;
    }
}

/* Keeps the counts as they are now, since the tracker moves on before the frame is written. */
static void copy_counts(const tracking *t, frame *f)
{
    for (int i = 0; i < t->detector->args->region_count; i++)
        for (int class_id = -1; class_id < t->detector->names.count; class_id++) {
            if (class_id >= 0 && !t->is_class_tracked[class_id])
                continue;
            region_counts *entry = &f->counts[f->count_entries];
            *entry = (region_counts){.region = i, .class_id = class_id};
            dn_tracker_counts(t->tracker, i, class_id, &entry->counts);
            f->count_entries += class_id < 0 || entry->counts.in || entry->counts.out;
        }
}

void track_objects(tracking *t, frame *f)
{
    size_t most_classes = (size_t)t->tracked_classes + f->found.count;
    dn_detection *offered = malloc(sizeof *offered * ((size_t)f->found.count + 1));
    f->ids = malloc(sizeof *f->ids * ((size_t)f->found.count + 1));
    f->counts = malloc(sizeof *f->counts * ((most_classes + 1) * t->detector->args->region_count + 1));
    if (offered && f->ids && f->counts) {
        assign_ids(t, f, offered);
        copy_counts(t, f);
    } else {
        f->error = (dn_error){DN_ERROR_MEMORY, "out of memory"};
    }
    free(offered);
}

/* -- Showing the counts -- */

static const char *counts_text(char text[96], const region_counts *entry, const arguments *args)
{
    int length = snprintf(text, 96, "%d in, %d out", entry->counts.in, entry->counts.out);
    if (args->regions[entry->region].is_zone)
        snprintf(text + length, 96 - (size_t)length, ", %d inside", entry->counts.inside);
    return text;
}

void print_region_counts(const detector *d, const frame *f)
{
    char text[96];
    for (const region_counts *entry = f->counts; entry && entry < f->counts + f->count_entries; entry++)
        print_line(stdout, "%s %d%s%s: %s", d->args->regions[entry->region].is_zone ? "Zone" : "Line",
                   entry->region + 1, entry->class_id < 0 ? "" : ", ",
                   entry->class_id < 0 ? "" : d->names.items[entry->class_id], counts_text(text, entry, d->args));
}

/* The line between two points, as an oriented box without height. Its angle is never 0, which would make it upright. */
static dn_detection as_oriented_box(const float *a, const float *b, const dn_image *image)
{
    float across = (b[0] - a[0]) * (float)image->width, down = (b[1] - a[1]) * (float)image->height;
    dn_box box = {(a[0] + b[0]) / 2, (a[1] + b[1]) / 2, hypotf(across, down) / (float)image->width, 0};
    return (dn_detection){.box = box, .angle = atan2f(down, across) + 2 * acosf(-1)};
}

void draw_regions(const tracking *t, frame *f)
{
    const arguments *args = t->detector->args;
    char texts[MAX_REGIONS][96];
    const char *captions[MAX_REGIONS];
    dn_detection sides[MAX_REGION_POINTS], anchors[MAX_REGIONS];
    for (const region_counts *entry = f->counts; entry < f->counts + f->count_entries; entry++) {
        const int index = entry->region;
        const region *r = &t->regions[index];
        const int side_count = r->point_count == 2 ? 1 : r->point_count;
        if (entry->class_id >= 0)
            continue;
        for (size_t i = 0; i < (size_t)side_count; i++) {
            sides[i] = as_oriented_box(r->points + 2 * i, r->points + 2 * ((i + 1) % r->point_count), &f->image);
            sides[i].class_id = index; /* for its colour */
        }
        draw_detections(&f->image, &(dn_detections){.items = sides, .count = side_count},
                        (dn_draw_options){.no_labels = 1, .line_width = args->line_width});
        captions[index] = counts_text(texts[index], entry, args);
        anchors[index] = (dn_detection){.box = {r->points[0], r->points[1], 0, 0}, .score = -1, .class_id = index};
    }
    draw_detections(&f->image, &(dn_detections){.items = anchors, .count = args->region_count},
                    (dn_draw_options){.names = &(dn_names){captions, args->region_count, NULL}});
}
