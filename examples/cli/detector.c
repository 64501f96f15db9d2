/* A detection model with its names, and what it finds in the lines of AlexeyAB's Darknet. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

/* Takes the names of a .data or .names file, if it has exactly one for each class. */
static int try_names(detector *d, const char *path)
{
    dn_data data = {0};
    int classes = dn_net_info(d->net)->classes;
    if (has_extension(path, ".data"))
        path = dn_data_load(&data, path, NULL, NULL) ? NULL : data.names;
    if (!dn_names_load(&d->names, path, classes, NULL, NULL) && d->names.count != classes)
        dn_names_free(&d->names);
    dn_data_free(&data);
    return d->names.count;
}

/* COCO's names come with the program: beside it in a checkout, and in its prefix once installed. */
static int try_own_names(detector *d)
{
    static const char *const places[] = {"cfg/coco.names", "../share/darknet/cfg/coco.names"};
    char program[MAX_PATH_BYTES] = "", path[MAX_PATH_BYTES];
    int folder = find_program(program, d->args->program) ? (int)(file_name(program) - program) : 0;
    for (int i = 0; i < COUNT(places); i++)
        if (snprintf(path, sizeof path, "%.*s%s", folder, program, places[i]) < MAX_PATH_BYTES && try_names(d, path))
            return 1;
    return 0;
}

/* Without a .data file: names beside the cfg, or else COCO's, from the working directory or the program's own. */
static int find_names(detector *d, const char *cfg)
{
    char path[MAX_PATH_BYTES];
    sibling(path, cfg, ".names");
    return try_names(d, path) || try_names(d, "cfg/coco.data") || try_own_names(d);
}

/* The built-in model has one class. */
static int take_built_in_name(detector *d)
{
    static char name[32];
    static const char *const items[] = {name};
    const char *text = (const char *)person_names;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(text, "\r\n"), text);
    d->names = (dn_names){items, 1, NULL};
    return 0;
}

int load_class_names(detector *d, const char *cfg, const char *path)
{
    dn_error error;
    int classes = dn_net_info(d->net)->classes;
    if (path)
        return dn_names_load(&d->names, path, classes, NULL, &error) && fail("%s", error.message);
    if (!cfg)
        return take_built_in_name(d);
    if (find_names(d, cfg))
        return 0;
    warning("the %d classes have no names, so they are numbered; give -names FILE", classes);
    d->numbers = number_classes(&d->names, classes);
    return !d->numbers && fail("out of memory");
}

int open_detector(detector *d, const char *cfg, const char *weights, const char *names, double threshold)
{
    if (load_network(&d->net, d->args, cfg, weights, (dn_options){0}))
        return 1;
    if (!dn_net_info(d->net)->heads)
        return fail("%s has no [yolo] or [region] head; for a classifier, use `darknet classifier predict`", cfg);
    d->options.tile = d->args->tile;
    d->options.tile_overlap = fmaxf((float)d->args->tile_overlap, FLT_MIN);
    return load_class_names(d, cfg, names) || detect_options(&d->options, d->args, threshold, .45);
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

int find_objects(detector *d, frame *f)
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
    if (a->box_id != b->box_id)
        return left_a != left_b ? (left_a < left_b ? -1 : 1) : a->box_id - b->box_id;
    return a->score != b->score ? (a->score > b->score ? -1 : 1) : a->class_id - b->class_id;
}

/* Gives pointers to the detections, and a NULL after them, for free(). */
static const dn_detection **sort_for_print(const dn_detections *found)
{
    const dn_detection **sorted = calloc((size_t)found->count + 1, sizeof(const dn_detection *));
    for (int i = 0; sorted && i < found->count; i++)
        sorted[i] = &found->items[i];
    if (sorted)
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
    FILE *file = fopen(path, "w");
    for (int i = 0; file && sorted[i]; i++) {
        dn_box box = sorted[i]->box;
        if (!i || sorted[i]->box_id != sorted[i - 1]->box_id)
            fprintf(file, "%d %.4f %.4f %.4f %.4f\n", sorted[i]->class_id, box.x, box.y, box.width, box.height);
    }
    free(sorted);
    return close_written(file, path);
}
