/* darknet detector valid: the detections in a list of images, for the tools of VOC, COCO or ImageNet. */
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

typedef enum format { VOC, COCO, IMAGENET } format;

/* How the results identify an image. VOC and COCO take the first kind that gives no two images the same id. */
typedef enum id_kind { UP_TO_FIRST_DOT, WITHOUT_EXTENSION, WHOLE_PATH, NUMBER_IN_NAME, INDEX_IN_LIST } id_kind;

enum { BUFFER_BYTES = 2 * MAX_PATH_BYTES };

/* A file is open only while its buffer is appended, as there may be more classes than a process may have open files. */
typedef struct buffered_file {
    char path[MAX_PATH_BYTES]; /* the final name */
    dn_draft draft;            /* where the detections go until the end */
    size_t length;             /* the bytes of the buffer that are in use */
    char buffer[BUFFER_BYTES]; /* detections that are not yet in the draft */
} buffered_file;

typedef struct class_output {
    int number;          /* the class's number in the results; -1 to leave it out */
    buffered_file *file; /* the file for its detections; NULL for a class that is left out */
} class_output;

typedef struct results {
    const project *project; /* the model and the list */
    format format;          /* chosen by the .data file's `eval` */
    id_kind id_kind;        /* how all the images are identified */
    class_output *outputs;  /* where each class is written */
    buffered_file **files;  /* the open files: at most one for each class */
    int file_count;         /* the number of files */
    int images_read;        /* the readable images so far */
    int has_detections;     /* a detection has been written, so COCO's next one needs a comma */
    int failed;             /* a file could not be written */
} results;

/* -- The files -- */

static int flush_file(buffered_file *file)
{
    FILE *draft = fopen(file->draft.path, "ab");
    if (draft)
        fwrite(file->buffer, 1, file->length, draft);
    file->length = 0;
    return close_written(draft, file->path);
}

static int append(buffered_file *file, const char *text)
{
    size_t length = strlen(text);
    if (file->length + length > BUFFER_BYTES && flush_file(file))
        return 1;
    memcpy(file->buffer + file->length, text, length);
    file->length += length;
    return 0;
}

/* Classes of one name share a file. Returns NULL after a failure. */
static buffered_file *file_at(results *r, const char *path)
{
    dn_error error;
    for (int i = 0; i < r->file_count; i++)
        if (!strcmp(r->files[i]->path, path))
            return r->files[i];
    if (check_output(path))
        return NULL;
    buffered_file *file = calloc(1, sizeof *file);
    if (!file) {
        fail("out of memory");
        return NULL;
    }
    r->files[r->file_count++] = file;
    strcpy(file->path, path);
    if (dn_draft_begin(&file->draft, path, &error)) {
        fail("%s", error.message);
        return NULL;
    }
    if (r->format == COCO && append(file, "[\n"))
        return NULL;
    return file;
}

/* No earlier file is replaced until all the new ones are whole. */
static int commit_files(results *r)
{
    dn_error error;
    for (int i = 0; i < r->file_count; i++)
        if ((r->format == COCO && append(r->files[i], "\n]\n")) || flush_file(r->files[i]))
            return 1;
    for (int i = 0; i < r->file_count; i++)
        if (dn_draft_commit(&r->files[i]->draft, &error))
            return fail("%s", error.message);
    return 0;
}

static void free_files(results *r)
{
    for (int i = 0; i < r->file_count; i++) {
        dn_draft_discard(&r->files[i]->draft);
        free(r->files[i]);
    }
    free(r->files);
}

/* -- The detections -- */

/* COCO's 80 categories have numbers from 1 to 90. */
static int coco_category(int number)
{
    static const int unused[] = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
    int category = number + 1;
    for (int i = 0; i < COUNT(unused); i++)
        category += category >= unused[i];
    return category;
}

/* The number that the name starts with (2017) or ends with (2014); without one that fits, the place in the list. */
static long long coco_image_id(const char *name, int length, int index)
{
    int start = length;
    while (start && name[start - 1] >= '0' && name[start - 1] <= '9')
        start--;
    if (*name >= '0' && *name <= '9')
        start = 0;
    long long number = start < length ? strtoll(name + start, NULL, 10) : LLONG_MAX;
    return number < LLONG_MAX ? number : index + 1;
}

static void image_id(char id[MAX_PATH_BYTES], const results *r, int index)
{
    const char *path = dn_dataset_sample(r->project->valid, index)->path;
    int length;
    const char *name = stem(path, &length);
    switch (r->id_kind) {
    case UP_TO_FIRST_DOT: snprintf(id, MAX_PATH_BYTES, "%.*s", length, name); break;
    case WITHOUT_EXTENSION: replace_extension(id, name, ""); break;
    case WHOLE_PATH: snprintf(id, MAX_PATH_BYTES, "%s", path); break;
    case NUMBER_IN_NAME: snprintf(id, MAX_PATH_BYTES, "%lld", coco_image_id(name, length, index)); break;
    case INDEX_IN_LIST: snprintf(id, MAX_PATH_BYTES, "%d", index + 1); break;
    }
}

/* Sorts lines of the form "ID\nPATH", and compares neighbours. An image that is listed twice may keep its id. */
static int find_shared_id(const results *r, int *is_shared)
{
    string_list lines = {0};
    int failed = 0;
    for (int i = 0; i < dn_dataset_count(r->project->valid) && !failed; i++) {
        char id[MAX_PATH_BYTES], line[2 * MAX_PATH_BYTES + 1];
        image_id(id, r, i);
        snprintf(line, sizeof line, "%s\n%s", id, dn_dataset_sample(r->project->valid, i)->path);
        failed = add_string(&lines, line);
    }
    sort_strings(lines.items, lines.count);
    *is_shared = 0;
    for (int i = 1; i < lines.count && !*is_shared; i++) {
        const char *a = lines.items[i - 1], *b = lines.items[i];
        size_t start = strcspn(a, "\n") + 1;
        *is_shared = !strncmp(a, b, start) && strcmp(a, b) && !same_file(a + start, b + start);
    }
    free_strings(&lines);
    return failed;
}

static int choose_ids(results *r)
{
    static const id_kind default_kinds[] = {
        [VOC] = UP_TO_FIRST_DOT, [COCO] = NUMBER_IN_NAME, [IMAGENET] = INDEX_IN_LIST};
    static const char *const descriptions[] = {[WITHOUT_EXTENSION] = "name without the extension",
                                               [WHOLE_PATH] = "path",
                                               [INDEX_IN_LIST] = "place in the list"};
    for (r->id_kind = default_kinds[r->format]; r->id_kind != WHOLE_PATH && r->id_kind != INDEX_IN_LIST; r->id_kind++) {
        int is_shared;
        if (find_shared_id(r, &is_shared))
            return 1;
        if (!is_shared)
            break;
    }
    if (r->id_kind != default_kinds[r->format])
        warning("two images would get the same id from their names, so each image's id is its %s",
                descriptions[r->id_kind]);
    return 0;
}

static double clip(double value, int min, int max) { return fmin(fmax(value, min), max); }

static int write_detection(results *r, const char *id, const dn_image *image, dn_detection d)
{
    const class_output *out = &r->outputs[d.class_id];
    char line[BUFFER_BYTES];
    d.box = enclosing_box(&d, image);
    int origin = r->format == VOC; /* it counts pixels from 1 */
    double left = clip((d.box.x - d.box.width / 2.) * image->width + origin, origin, image->width);
    double right = clip((d.box.x + d.box.width / 2.) * image->width + origin, origin, image->width);
    double top = clip((d.box.y - d.box.height / 2.) * image->height + origin, origin, image->height);
    double bottom = clip((d.box.y + d.box.height / 2.) * image->height + origin, origin, image->height);
    if (r->format == VOC)
        snprintf(line, sizeof line, "%s %f %f %f %f %f\n", id, d.score, left, top, right, bottom);
    else if (r->format == IMAGENET)
        snprintf(line, sizeof line, "%s %d %f %f %f %f %f\n", id, out->number + 1, d.score, left, top, right, bottom);
    else
        snprintf(line, sizeof line, "%s{\"image_id\":%s, \"category_id\":%d, \"bbox\":[%f, %f, %f, %f], \"score\":%f}",
                 r->has_detections ? ",\n" : "", id, coco_category(out->number), left, top, right - left, bottom - top,
                 d.score);
    r->has_detections = 1;
    return append(out->file, line);
}

static int write_image(void *user, int index, const dn_image *image, const dn_detections *found)
{
    results *r = user;
    char id[MAX_PATH_BYTES];
    if (!image)
        return 0;
    r->images_read++;
    image_id(id, r, index);
    for (int i = 0; i < found->count && !r->failed; i++)
        if (r->outputs[found->items[i].class_id].number >= 0)
            r->failed = write_detection(r, id, image, found->items[i]);
    return r->failed;
}

/* -- The command -- */

static int choose_format(results *r)
{
    static const char *const names[] = {"voc", "coco", "imagenet"}; /* as in `format` */
    const char *name = r->project->data.eval ? r->project->data.eval : names[VOC];
    for (int i = 0; i < COUNT(names); i++)
        if (!strcmp(name, names[i])) {
            r->format = (format)i;
            return 0;
        }
    return fail("%s: eval=%s is not known; use voc, coco or imagenet", r->project->args->operands[0], name);
}

/* Line N of the .data file's `map` holds the class of the network that is written as class N. */
static int number_outputs(results *r)
{
    const char *path = r->project->data.map;
    int classes = r->project->classes;
    dn_names lines = {0};
    dn_error error;
    for (int i = 0; i < classes; i++)
        r->outputs[i].number = path ? -1 : i;
    if (path && dn_names_load(&lines, path, 1, NULL, &error))
        return fail("%s", error.message);
    int failed = 0;
    for (int i = 0; i < lines.count && !failed; i++) {
        char *end;
        long class_id = strtol(lines.items[i], &end, 10);
        if (*end || end == lines.items[i] || class_id < 0 || class_id >= classes)
            failed = fail("%s:%d: `%s` is not a class from 0 to %d", path, i + 1, lines.items[i], classes - 1);
        else
            r->outputs[class_id].number = i;
    }
    dn_names_free(&lines);
    return failed;
}

static const char *extension_of(format f) { return f == COCO ? ".json" : ".txt"; }

/* -out gives the start of the names, and `eval` the format, so an extension must not promise another. */
static int check_out_flag(const results *r)
{
    const char *out = r->project->args->out;
    const char *dot = out ? strrchr(file_name(out), '.') : NULL;
    size_t letters = 0;
    while (dot && isalpha((unsigned char)dot[letters + 1]))
        letters++;
    int has_any = letters && !dot[letters + 1];
    if (!has_any || (r->format != VOC && has_extension(out, extension_of(r->format))))
        return 0;
    return fail(
        "-out %s: here it gives only the start of the files' names, so leave out %s; for JSON, set eval=coco in "
        "%s",
        out, dot, r->project->args->operands[0]);
}

static int name_file(char path[MAX_PATH_BYTES], const results *r, const char *folder, int class_id)
{
    static const char *const stems[] = {"comp4_det_test_", "coco_results", "imagenet-detection"};
    const char *out = r->project->args->out ? r->project->args->out : stems[r->format];
    const char *name = r->format == VOC ? r->project->names.items[class_id] : "";
    const char *extension = !*name && has_extension(out, extension_of(r->format)) ? "" : extension_of(r->format);
    if (snprintf(path, MAX_PATH_BYTES, "%s/%s%s%s", folder, out, name, extension) >= MAX_PATH_BYTES)
        return fail("%.200s...: the path is too long", path);
    for (char *c = path + strlen(folder) + 1 + strlen(out); (c = strpbrk(c, "/\\")) != NULL;)
        *c = '_';
    return 0;
}

static int begin_files(results *r, const char *folder)
{
    for (int i = 0; i < r->project->classes; i++) {
        char path[MAX_PATH_BYTES];
        if (r->format == VOC && r->outputs[i].number < 0)
            continue;
        if (name_file(path, r, folder, i))
            return 1;
        r->outputs[i].file = file_at(r, path);
        if (!r->outputs[i].file)
            return 1;
    }
    return 0;
}

static int detect_and_write(results *r, dn_metrics *metrics)
{
    const project *p = r->project;
    char folder[MAX_PATH_BYTES];
    double start = seconds_now();
    if (choose_format(r) || check_out_flag(r) || number_outputs(r) || choose_ids(r) ||
        output_folder(folder, p->data.results, "results"))
        return 1;
    protect_dataset(p->valid);
    catch_stop_signals(finishing_notice);
    if (begin_files(r, folder) || evaluate(p, p->net, write_image, r, metrics) || r->failed)
        return 1;
    if (r->images_read) { /* without any, the results of an earlier run stay */
        if (commit_files(r))
            return 1;
        fprintf(stderr, "Total Detection Time: %f Seconds\n", seconds_now() - start);
        print_line(stderr, "The results%s are in %s", stop_signal() ? " so far" : "", folder);
    }
    return check_readable(metrics);
}

static int write_results(const project *p)
{
    results r = {.project = p};
    dn_metrics metrics = {0};
    r.outputs = calloc((size_t)p->classes, sizeof *r.outputs);
    r.files = calloc((size_t)p->classes, sizeof(buffered_file *));
    int failed = r.outputs && r.files ? detect_and_write(&r, &metrics) : fail("out of memory");
    dn_metrics_free(&metrics);
    free_files(&r);
    free(r.outputs);
    end_if_stopped();
    return failed;
}

int run_detector_valid(const arguments *args)
{
    project p;
    int failed = open_project(&p, args, TO_PREDICT) || detect_options(&p.detect, args, .001, .6) || write_results(&p);
    close_project(&p);
    return failed;
}
