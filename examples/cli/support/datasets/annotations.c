/* Gathers the images and objects of annotation files, and turns them into samples, whose boxes are fractions of the
 * upright image. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "annotations.h"

/* -- For the readers -- */

int add_mistake(annotations *a, const char *file, long line, const char *format, ...)
{
    char text[MAX_PATH_BYTES], number[24] = "";
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (line)
        snprintf(number, sizeof number, ":%ld", line);
    if (a->mistakes++)
        add_finding(a->dataset->findings, "%s%s: %s", file, number, text);
    else
        snprintf(a->first_mistake, sizeof a->first_mistake, "%.4000s%s: %s", file, number, text);
    return 0;
}

int check_found(annotations *a, int image, const char *file, const char *written)
{
    if (image == SEVERAL_IMAGES)
        add_mistake(a, file, 0, "several images could be its %s; give the path from this file's folder", written);
    else if (image == NO_IMAGE)
        add_finding(a->dataset->findings, "%s: there is no image %s in the dataset, so its labels are left out", file,
                    written);
    return image >= 0;
}

/* Tools find an image's annotations by the file's name, so the name inside is often stale. */
static int find_own_image(const annotations *a, const char *file, const char *written)
{
    const image_index *index = &a->dataset->images;
    const image_stem own = stem_of(file, 0), inside = listed_stem(written);
    char name[MAX_PATH_BYTES];
    if (!compare_stem_texts(&own, &inside))
        return find_image(index, written, file);
    snprintf(name, sizeof name, "%.*s", own.length, own.text); /* of a.jpg.xml too */
    int image = find_image(index, name, file);
    return image == NO_IMAGE && *written ? find_image(index, written, file) : image;
}

void finish_image_file(annotations *a, const char *file, const char *written, annotated_image size, int first)
{
    int image = find_own_image(a, file, written);
    a->file_count++;
    if (image >= 0 && a->images[image].file)
        add_finding(a->dataset->findings, "%s: its image is described by %s too, so this file is left out", file,
                    a->images[image].file);
    if (!check_found(a, image, file, *written ? written : "of its name") || a->images[image].file) {
        a->object_count = first;
        return;
    }
    a->images[image] = (annotated_image){file, size.width, size.height, 0};
    for (int i = first; i < a->object_count; i++)
        a->objects[i].image = image;
}

int add_object(annotations *a, object o)
{
    object *objects = grow_array(a->objects, a->object_count, sizeof o);
    if (!objects)
        return 1;
    a->objects = objects;
    a->objects[a->object_count++] = o;
    return 0;
}

double number_in_text(const char *text)
{
    char copy[64], *end;
    text += strspn(text, " \t\r\n");
    size_t length = strspn(text, "0123456789+-.,eE");
    if (!length || length >= sizeof copy || text[length + strspn(text + length, " \t\r\n")])
        return NAN;
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    if (strchr(copy, ','))
        *strchr(copy, ',') = '.';
    double number = strtod(copy, &end);
    return *end || isinf(number) ? NAN : number;
}

/* -- From pixels to samples -- */

/* Settles the size that an image's boxes refer to, and returns whether they can be used. They may have been drawn on
 * another scale of the image, or on its pixels before EXIF turns them; `orientation` then says how to turn
 * the boxes. */
static int settle_size(annotations *a, int image, int *orientation)
{
    annotated_image *given = &a->images[image];
    const dn_image_info *info = &a->dataset->infos[image];
    const char *path = a->dataset->images.paths.items[image];
    double width = info->shape.width, height = info->shape.height;
    *orientation = 1;
    if (!(given->width >= 1 && given->height >= 1)) {
        given->width = width;
        given->height = height;
        if (!info->bits)
            add_finding(a->dataset->findings, "%s: it cannot be read, and no size is given for it, so it is left out",
                        path);
        return info->bits != 0;
    }
    if (!info->bits || (given->width == width && given->height == height))
        return 1;
    int is_swapped = given->width == height && given->height == width;
    if (is_swapped && info->orientation > 4) {
        *orientation = info->orientation;
        return 1;
    }
    add_finding(a->dataset->findings, "%s: it is %.0f x %.0f, but %s says %.0f x %.0f; %s", path, width, height,
                file_name(given->file), given->width, given->height,
                is_swapped ? "it may have been turned since it was labelled, so it is left out"
                           : "its boxes are scaled to fit");
    return !is_swapped;
}

/* VOC's own files count pixels from 1. Where any box starts at 0, the tool counted from there. */
static int counts_from_0(const annotations *a)
{
    for (int i = 0; i < a->object_count; i++)
        if (a->objects[i].counts_from_1 && (a->objects[i].box.left < 1 || a->objects[i].box.top < 1))
            return 1;
    return 0;
}

static int check_pixels(const annotations *a)
{
    for (int i = 0; i < a->object_count; i++)
        if (a->objects[i].box.right > 1.5 || a->objects[i].box.bottom > 1.5)
            return 0;
    if (!a->object_count)
        return 0;
    return fail("%s: no box reaches past the first pixel, so they seem to be fractions; this format gives pixels",
                a->images[a->objects->image].file);
}

static double clamp(double value, double most) { return fmin(fmax(value, 0), most); }

/* Clips an object to its image. Returns whether anything is left of it. */
static int box_of(dn_box *box, annotations *a, const object *o, int origin)
{
    const annotated_image *image = &a->images[o->image];
    double left = clamp(o->box.left - origin, image->width), right = clamp(o->box.right, image->width);
    double top = clamp(o->box.top - origin, image->height), bottom = clamp(o->box.bottom, image->height);
    int has_area = o->box.left < o->box.right && o->box.top < o->box.bottom && left < right && top < bottom;
    if (!has_area)
        add_finding(a->dataset->findings, "%s: a box of %s at %g, %g has no area inside its image, and is skipped",
                    image->file, file_name(a->dataset->images.paths.items[o->image]), o->box.left, o->box.top);
    *box = (dn_box){(float)((left + right) / 2 / image->width), (float)((top + bottom) / 2 / image->height),
                    (float)((right - left) / image->width), (float)((bottom - top) / image->height)};
    return has_area;
}

/* Where one image's labels go. */
typedef struct image_slots {
    size_t starts[OBJECT_KINDS]; /* of each kind, in the dataset's labels */
    int counts[OBJECT_KINDS];    /* of each kind */
    int is_usable, orientation;  /* from settle_size */
} image_slots;

/* Makes room for each image's labels, kind after kind, and leaves the counts at 0. */
static int lay_out_labels(annotations *a, image_slots *slots)
{
    source_dataset *d = a->dataset;
    for (int i = 0; i < a->object_count; i++)
        slots[a->objects[i].image].counts[a->objects[i].kind]++;
    for (int image = 0; image < d->images.paths.count; image++) {
        slots[image].is_usable = a->images[image].file && settle_size(a, image, &slots[image].orientation);
        for (int kind = 0; kind < OBJECT_KINDS; kind++) {
            slots[image].starts[kind] = d->label_count;
            d->label_count += (size_t)slots[image].counts[kind];
            slots[image].counts[kind] = 0;
        }
    }
    d->labels = calloc(d->label_count + 1, sizeof *d->labels);
    d->areas = calloc(d->label_count + 1, sizeof *d->areas);
    return d->labels && d->areas ? 0 : fail("out of memory");
}

static void fill_labels(annotations *a, image_slots *slots, const int *numbers)
{
    source_dataset *d = a->dataset;
    int origin = !counts_from_0(a);
    for (int i = 0; i < a->object_count; i++) {
        const object *o = &a->objects[i];
        image_slots *slot = &slots[o->image];
        dn_box box;
        if (!slot->is_usable || !box_of(&box, a, o, o->counts_from_1 ? origin : 0))
            continue;
        size_t at = slot->starts[o->kind] + (size_t)slot->counts[o->kind]++;
        d->labels[at] = (dn_label){upright_box(box, slot->orientation), numbers[o->class_id]};
        d->areas[at] = o->area;
    }
    d->count = 0;
    for (int image = 0; image < d->images.paths.count; image++) {
        const image_slots *slot = &slots[image];
        if (!slot->is_usable)
            continue;
        d->parts[d->count] = (unsigned char)a->images[image].parts;
        d->samples[d->count++] = (dn_sample){.path = d->images.paths.items[image],
                                             .labels = d->labels + slot->starts[ORDINARY_OBJECT],
                                             .count = slot->counts[ORDINARY_OBJECT],
                                             .areas = d->areas + slot->starts[ORDINARY_OBJECT],
                                             .difficult = d->labels + slot->starts[DIFFICULT_OBJECT],
                                             .crowds = d->labels + slot->starts[CROWD_OBJECT],
                                             .difficult_count = slot->counts[DIFFICULT_OBJECT],
                                             .crowd_count = slot->counts[CROWD_OBJECT]};
    }
}

static void report_conversions(const annotations *a)
{
    static const char *const plurals[] = {"", "polygons", "rotated boxes", "sets of keypoints"};
    char line[256] = "";
    int counts[OBJECT_SHAPES] = {0};
    for (int i = 0; i < a->object_count; i++)
        counts[a->objects[i].shape]++;
    for (int shape = POLYGON_SHAPE; shape < OBJECT_SHAPES; shape++)
        if (counts[shape])
            snprintf(line + strlen(line), sizeof line - strlen(line), "%s%d %s", *line ? " and " : "", counts[shape],
                     plurals[shape]);
    if (*line)
        add_finding(a->dataset->findings, "%s are taken as the boxes around them", line);
    if (a->skipped_shapes)
        add_finding(a->dataset->findings, "%d points and lines have no box, and are skipped", a->skipped_shapes);
}

int make_samples(annotations *a)
{
    source_dataset *d = a->dataset;
    if (check_pixels(a) || allocate_samples(d))
        return 1;
    for (int image = 0; image < d->images.paths.count; image++)
        if (a->images[image].file)
            d->samples[d->count++].path = d->images.paths.items[image];
    if (!d->count) {
        print_findings(d->findings);
        return fail("%s: none of the images that its annotations name is below %s", d->path, d->folder);
    }
    if (d->count < d->images.paths.count && !is_dataset_file(d->path))
        add_finding(d->findings, "%d of the %d images have no annotations, and are left out",
                    d->images.paths.count - d->count, d->images.paths.count);
    image_slots *slots = calloc((size_t)d->images.paths.count, sizeof *slots);
    int *numbers = slots ? number_class_table(&a->classes, &d->names) : NULL;
    int failed = slots ? !numbers || inspect_samples(d) || lay_out_labels(a, slots) : fail("out of memory");
    if (!failed) {
        fill_labels(a, slots, numbers);
        report_conversions(a);
    }
    free(numbers);
    free(slots);
    return failed || (!d->count && fail("%s: none of its images can be used", d->path));
}
