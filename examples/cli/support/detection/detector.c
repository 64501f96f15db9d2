/* A detection model with its names, and its detections printed as AlexeyAB's Darknet prints them. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../../cli.h"

int open_detector(detector *d, const char *cfg, const char *weights, const char *names, double threshold)
{
    if (load_network(&d->net, d->args, cfg, weights, (dn_options){0}))
        return 1;
    if (!dn_net_info(d->net)->heads)
        return fail("%s has no [yolo] or [region] head; for a classifier, use `darknet classifier predict`", cfg);
    d->options.tile = d->args->tile;
    d->options.tile_overlap = fmaxf((float)d->args->tile_overlap, FLT_MIN);
    return load_class_names(d, cfg, weights, names) || detect_options(&d->options, d->args, threshold, .45);
}

void close_detector(detector *d)
{
    dn_names_free(&d->names);
    dn_net_free(d->net);
    free(d->numbers);
}

int is_shown(const dn_names *names, int class_id) { return strncmp(names->items[class_id], "dont_show", 9) != 0; }

void warn_of_truncation(const dn_detections *found)
{
    if (found->truncated)
        warning("too many boxes pass the threshold, so only the best are kept; raise -thresh");
}

int detect_objects(detector *d, frame *f)
{
    dn_error error;
    if (dn_detect(d->net, &f->image, &d->options, &f->found, &error))
        return fail("%s", error.message);
    warn_of_truncation(&f->found);
    return 0;
}

/* By the left edge; a box's classes stay together, the best first. */
static int compare_for_print(const void *first, const void *second)
{
    const dn_detection *a = *(const dn_detection *const *)first, *b = *(const dn_detection *const *)second;
    float left_a = a->box.x - a->box.width / 2, left_b = b->box.x - b->box.width / 2;
    if (a->box_id != b->box_id && left_a != left_b)
        return left_a < left_b ? -1 : 1;
    if (a->box_id != b->box_id)
        return a->box_id - b->box_id;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->class_id - b->class_id;
}

/* Gives pointers to the detections, and a NULL after them, for free(). */
static const dn_detection **sort_for_print(const dn_detections *found)
{
    const dn_detection **sorted = calloc((size_t)found->count + 1, sizeof(const dn_detection *));
    if (!sorted)
        return NULL;
    for (int i = 0; i < found->count; i++)
        sorted[i] = &found->items[i];
    qsort(sorted, (size_t)found->count, sizeof(const dn_detection *), compare_for_print);
    return sorted;
}

static void print_object(const detector *d, const frame *f, const dn_detection *object)
{
    dn_box box = object->box;
    double width = f->image.width, height = f->image.height;
    print_text(stdout, d->names.items[object->class_id]);
    printf(": %.0f%%", object->score * 100);
    if (d->args->ext_output)
        printf("\t(left_x: %4.0f   top_y: %4.0f   width: %4.0f   height: %4.0f)",
               round((box.x - box.width / 2) * width), round((box.y - box.height / 2) * height),
               round(box.width * width), round(box.height * height));
    if (f->ids)
        printf("\t(track: %d)", f->ids[object - f->found.items]);
    putchar('\n');
}

int print_objects(const detector *d, const frame *f)
{
    const dn_detection **sorted = sort_for_print(&f->found);
    if (!sorted)
        return fail("out of memory");
    for (int i = 0; sorted[i]; i++)
        if (is_shown(&d->names, sorted[i]->class_id))
            print_object(d, f, sorted[i]);
    free(sorted);
    return 0;
}

int write_labels(const char *path, const frame *f)
{
    const dn_detection **sorted = sort_for_print(&f->found);
    if (!sorted)
        return fail("out of memory");
    output_file out;
    int failed = open_output(&out, path);
    for (int i = 0; !failed && sorted[i]; i++) {
        dn_box box = sorted[i]->box;
        if (!i || sorted[i]->box_id != sorted[i - 1]->box_id)
            fprintf(out.file, "%d %.4f %.4f %.4f %.4f\n", sorted[i]->class_id, box.x, box.y, box.width, box.height);
    }
    free(sorted);
    return failed || close_output(&out);
}
