/* A detection model with its names, and its detections printed as AlexeyAB's Darknet prints them. */
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../font/font.h"

/* The length of the start of a list of classes that stands for this name, or 0. A name may hold commas itself. */
static size_t match_name(const char *list, const char *name)
{
    size_t length = 0;
    while (name[length] && tolower((unsigned char)name[length]) == tolower((unsigned char)list[length]))
        length++;
    const char *after = list + length + strspn(list + length, " ");
    return !name[length] && (!*after || *after == ',') ? (size_t)(after - list) : 0;
}

static int fail_for_unknown_class(const detector *d, const char *flag_name, const char *list, int classes)
{
    char word[64];
    int nearest = 0;
    snprintf(word, sizeof word, "%.*s", (int)strcspn(list, ","), list);
    for (int i = 1; i < classes; i++)
        if (dn_edit_distance(word, d->names.items[i]) < dn_edit_distance(word, d->names.items[nearest]))
            nearest = i;
    return fail("%s: the model has no class \"%s\"; the nearest name is \"%s\", and the numbers are 0 to %d", flag_name,
                word, d->names.items[nearest], classes - 1);
}

/* Marks the classes that the first item of a list names, or else numbers, alone or as a range such as 5-8. Returns the
 * item's length, or 0 if it is none of those. */
static size_t mark_item(int *marks, int mark, const dn_names *names, int classes, const char *list)
{
    size_t longest = 0;
    char *end;
    for (int i = 0; i < classes; i++)
        if (match_name(list, names->items[i]) > longest)
            longest = match_name(list, names->items[i]);
    for (int i = 0; longest && i < classes; i++)
        if (match_name(list, names->items[i]) == longest)
            marks[i] = mark;
    long first = strtol(list, &end, 10), last = first;
    if (end != list && *end == '-' && isdigit((unsigned char)end[1]))
        last = strtol(end + 1, &end, 10);
    if (longest || end == list || (*end && *end != ',') || first < 0 || last < first || last >= classes)
        return longest;
    for (long i = first; i <= last; i++)
        marks[i] = mark;
    return (size_t)(end - list);
}

/* Sets d->classes to `mark` for each class in a flag's list, which may be NULL. */
static int mark_classes(detector *d, const char *flag_name, const char *list, int mark)
{
    int classes = dn_net_info(d->net)->classes;
    while (list) {
        list += strspn(list, " ");
        size_t length = mark_item(d->classes, mark, &d->names, classes, list);
        if (!length)
            return fail_for_unknown_class(d, flag_name, list, classes);
        list = list[length] ? list + length + 1 : NULL;
    }
    return 0;
}

/* Reads -classes and -skipclasses into the options. */
static int choose_classes(detector *d)
{
    const arguments *args = d->args;
    int classes = dn_net_info(d->net)->classes;
    if (classes > d->names.count || !classes)
        return fail("%s: the model does not say how many classes it has; give that in an [onnx] cfg",
                    args->classes ? "-classes" : "-skipclasses");
    d->options.classes = d->classes = calloc((size_t)classes, sizeof *d->classes);
    if (!d->classes)
        return fail("out of memory");
    for (int i = 0; i < classes; i++)
        d->classes[i] = !args->classes;
    if (mark_classes(d, "-classes", args->classes, 1) || mark_classes(d, "-skipclasses", args->skipped_classes, 0))
        return 1;
    for (int i = 0; i < classes; i++) /* the marks become a list, in place */
        if (d->classes[i])
            d->classes[d->options.class_count++] = i;
    if (!d->options.class_count)
        return fail("-skipclasses %s leaves no class to detect", args->skipped_classes);
    return 0;
}

int open_detector(detector *d, const dn_data *data, double threshold)
{
    const arguments *args = d->args;
    if (load_network(&d->net, args, (dn_options){0}) || check_takes_images(d->net))
        return 1;
    const dn_info *info = dn_net_info(d->net);
    if (!info->heads && args->model.is_onnx)
        return fail("%s is a classifier; use `darknet classify`", args->model.onnx);
    if (!info->heads)
        return fail("%s has no [yolo] or [region] head; for a classifier, use `darknet classifier predict`",
                    args->model.cfg);
    if (args->group && !args->group->barrier && info->task == DN_TASK_SEGMENT)
        return fail("%s gives masks, which MPI's processes cannot share; run one process, with -gpus",
                    args->model.onnx);
    if (load_class_names(d, data) || detect_options(&d->options, args, threshold, 0))
        return 1;
    if (args->threshold < 0 && args->model.is_onnx)
        d->options.threshold = 0;
    d->threshold = d->options.threshold > 0 ? d->options.threshold : .25f;
    d->options.agnostic = args->agnostic;
    d->options.tile = args->tile;
    d->options.tile_overlap = fmaxf((float)args->tile_overlap, FLT_MIN);
    if (args->tile && (info->task == DN_TASK_SEGMENT || info->task == DN_TASK_POSE))
        warning("with -tile, %s gives only boxes", args->model.onnx);
    return args->classes || args->skipped_classes ? choose_classes(d) : 0;
}

void close_detector(detector *d)
{
    dn_names_free(&d->names);
    dn_net_free(d->net);
    free(d->numbers);
    free(d->classes);
}

int is_shown(const dn_names *names, int class_id)
{
    return class_id < names->count && strncmp(names->items[class_id], "dont_show", 9) != 0;
}

void warn_of_truncation(const dn_detections *found)
{
    if (found->truncated)
        warning("too many boxes pass the threshold, so only the best are kept; raise -thresh");
}

void draw_frame(const detector *d, const dn_names *names, frame *f)
{
    const arguments *args = d->args;
    dn_draw_options options = {names, f->ids, .no_labels = args->no_labels, .line_width = args->line_width};
    draw_detections(&f->image, &f->found, options);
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

/* Prints what a detection has besides its box, in degrees and pixels. */
static int print_extras(const frame *f, int index)
{
    if (f->is_oriented)
        printf("\t(angle: %.1f)", f->found.items[index].angle * 180 / acos(-1));
    for (int k = 0; k < f->found.keypoint_count; k++) {
        dn_keypoint point = f->found.keypoints[(size_t)index * f->found.keypoint_count + k];
        printf("%s %.0f,%.0f,%.0f%%%s", k ? "" : "\t(keypoints:", (double)point.x * f->image.width,
               (double)point.y * f->image.height, point.score * 100, k + 1 < f->found.keypoint_count ? "" : ")");
    }
    if (!f->found.masks)
        return 0;
    fputs("\t(mask: ", stdout);
    int failed = print_mask_area(stdout, f, index);
    fputs(" pixels)", stdout);
    return failed;
}

static int print_object(const detector *d, const frame *f, const dn_detection *object)
{
    int index = (int)(object - f->found.items);
    dn_box box = object->box;
    double width = f->image.width, height = f->image.height;
    print_text(stdout, d->names.items[object->class_id]);
    printf(": %.0f%%", object->score * 100);
    if (d->args->ext_output)
        printf("\t(left_x: %4.0f   top_y: %4.0f   width: %4.0f   height: %4.0f)",
               round((box.x - box.width / 2) * width), round((box.y - box.height / 2) * height),
               round(box.width * width), round(box.height * height));
    int failed = d->args->ext_output && print_extras(f, index);
    if (f->ids)
        printf("\t(track: %d)", f->ids[index]);
    putchar('\n');
    return failed;
}

int print_objects(const detector *d, const frame *f)
{
    const dn_detection **sorted = sort_for_print(&f->found);
    if (!sorted)
        return fail("out of memory");
    int failed = 0;
    for (int i = 0; !failed && sorted[i]; i++)
        if (is_shown(&d->names, sorted[i]->class_id))
            failed = print_object(d, f, sorted[i]);
    free(sorted);
    return failed;
}

/* A keypoint's third value is COCO's visibility: 2 for visible, and 0 for not labelled. */
static int print_label(FILE *file, const frame *f, int index)
{
    const dn_detection *object = &f->found.items[index];
    float corners[8];
    if (f->found.masks)
        return print_mask_label(file, f, index);
    fprintf(file, "%d", object->class_id);
    if (f->is_oriented) {
        dn_detection_corners(object, f->image.width, f->image.height, corners);
        for (int i = 0; i < 8; i++)
            fprintf(file, " %.4f", (double)corners[i] / (i % 2 ? f->image.height : f->image.width));
    } else {
        fprintf(file, " %.4f %.4f %.4f %.4f", object->box.x, object->box.y, object->box.width, object->box.height);
    }
    for (int k = 0; k < f->found.keypoint_count; k++) {
        dn_keypoint point = f->found.keypoints[(size_t)index * f->found.keypoint_count + k];
        fprintf(file, " %.4f %.4f %d", point.x, point.y, point.score >= .5f ? 2 : 0);
    }
    fputc('\n', file);
    return 0;
}

int write_labels(const char *path, const frame *f)
{
    const dn_detection **sorted = sort_for_print(&f->found);
    if (!sorted)
        return fail("out of memory");
    output_file out;
    int failed = open_output(&out, path);
    for (int i = 0; !failed && sorted[i]; i++)
        if (!i || sorted[i]->box_id != sorted[i - 1]->box_id)
            failed = print_label(out.file, f, (int)(sorted[i] - f->found.items));
    free(sorted);
    failed = failed || close_output(&out);
    discard_output(&out);
    return failed;
}

dn_box enclosing_box(const dn_detection *object, const dn_image *image)
{
    dn_box box = object->box;
    float cosine = fabsf(cosf(object->angle)), sine = fabsf(sinf(object->angle));
    float aspect = (float)image->width / (float)image->height;
    return (dn_box){box.x, box.y, box.width * cosine + box.height * sine / aspect,
                    box.height * cosine + box.width * sine * aspect};
}
