/* An evaluation's figures as JSON. docs/formats.md describes the members. */
#include <math.h>
#include <stdlib.h>

#include "report.h"

enum { WORST_OF_DETECTOR = 12, WORST_OF_CLASSIFIER = 24, DETECTOR_THUMBNAIL = 640, CLASSIFIER_THUMBNAIL = 224 };

static const char *const verdict_names[DN_VERDICTS] = {"correct",   "wrong_class", "duplicate",
                                                       "misplaced", "spurious",    "missed"};

/* -- Values -- */

static void print_text_member(FILE *file, const char *key, const char *text)
{
    fprintf(file, "\"%s\": ", key);
    print_json_string(file, text);
}

/* -1 stands for no value. */
static void print_or_null(FILE *file, const char *key, double value)
{
    if (value < 0)
        fprintf(file, "\"%s\": null", key);
    else
        fprintf(file, "\"%s\": %.7g", key, value);
}

static void print_coco(FILE *file, const double *figures)
{
    static const char *const keys[DN_COCO_FIGURES] = {"ap",  "ap50", "ap75",  "ap_small", "ap_medium", "ap_large",
                                                      "ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"};
    for (int i = 0; i < DN_COCO_FIGURES; i++) {
        fputs(i ? ", " : ", \"coco\": {", file);
        print_or_null(file, keys[i], figures[i]);
    }
    fputc('}', file);
}

static void print_curve(FILE *file, const char *key, const float *values)
{
    fprintf(file, ", \"%s\": ", key);
    for (int i = 0; i < DN_CURVE_POINTS; i++)
        fprintf(file, "%c%.4g", i ? ',' : '[', values[i]);
    fputc(']', file);
}

static void print_curves(FILE *file, const dn_curves *curves)
{
    fprintf(file, ", \"curves\": {\"best_threshold\": %.2f, \"best_f1\": %.6g", curves->best_threshold,
            curves->best_f1);
    print_curve(file, "precision_by_recall", curves->precision_by_recall);
    print_curve(file, "precision", curves->precision);
    print_curve(file, "recall", curves->recall);
    print_curve(file, "f1", curves->f1);
    fputc('}', file);
}

static void print_verdicts(FILE *file, const int *counts)
{
    for (int i = 0; i < DN_VERDICTS; i++)
        fprintf(file, "%s\"%s\": %d", i ? ", " : ", \"verdicts\": {", verdict_names[i], counts[i]);
    fputc('}', file);
}

/* A diverged network's boxes may be no numbers, which JSON cannot hold. */
static void print_box(FILE *file, dn_box box)
{
    if (!isfinite(box.x + box.y + box.width + box.height))
        box = (dn_box){0, 0, 0, 0};
    fprintf(file, "\"box\": [%.5g, %.5g, %.5g, %.5g]", box.x, box.y, box.width, box.height);
}

/* -- The whole set, and each class -- */

static void print_summary(FILE *file, const report *r)
{
    const project *p = r->project;
    const dn_metrics *m = r->metrics;
    fprintf(file, "{\"kind\": \"%s\", ", p->is_detector ? "detector" : "classifier");
    print_text_member(file, "data", p->args->operands[0]);
    fputs(", ", file);
    print_text_member(file, "cfg", p->args->operands[1]);
    fputs(", ", file);
    print_text_member(file, "weights", r->weights);
    fprintf(file, ",\n\"image_count\": %d, \"unreadable\": %d, \"labels\": %d, \"true_positives\": %d, ", m->pictures,
            m->unreadable, m->labels, m->true_positives);
    fprintf(file, "\"false_positives\": %d,\n", m->false_positives);
    if (p->is_detector) {
        fprintf(file, "\"map\": %.7g, \"iou\": %.6g, \"threshold\": %.6g, \"mean_iou\": %.6g", m->score,
                p->evaluate.iou, p->evaluate.threshold, m->mean_iou);
        print_coco(file, m->coco);
    } else {
        fprintf(file, "\"top_1\": %.7g, \"top_n\": %.7g, \"n\": %d", m->score, m->top_score, p->evaluate.top);
    }
    print_verdicts(file, m->verdicts);
    print_curves(file, m->curves);
}

static void print_classes(FILE *file, const report *r)
{
    fputs(",\n\"classes\": [", file);
    for (int i = 0; i < r->metrics->classes; i++) {
        const dn_class_metrics *c = &r->metrics->per_class[i];
        fputs(i ? ",\n{" : "\n{", file);
        print_text_member(file, "name", r->project->names.items[i]);
        fprintf(file, ", \"labels\": %d, \"true_positives\": %d, \"false_positives\": %d", c->labels, c->true_positives,
                c->false_positives);
        if (r->project->is_detector) {
            fprintf(file, ", \"ap\": %.7g", c->average_precision);
            print_coco(file, c->coco);
        }
        print_curves(file, c->curves);
        fputc('}', file);
    }
    fputs("],\n\"confusion\": [", file);
    for (int i = 0; i < r->metrics->confusion_count; i++) {
        const dn_confusion *cell = &r->metrics->confusion[i];
        fputs(i ? ",\n{" : "\n{", file);
        print_or_null(file, "label", cell->label_class);
        fputs(", ", file);
        print_or_null(file, "predicted", cell->predicted_class);
        fprintf(file, ", \"count\": %d}", cell->count);
    }
    fputc(']', file);
}

/* -- The images that have mistakes -- */

typedef struct image_result {
    const dn_outcome *first, *end; /* its outcomes */
    int verdicts[DN_VERDICTS];     /* the number with each */
    int mistakes;                  /* the number that are not correct */
    float worst_score;             /* the highest of those */
} image_result;

/* The most mistakes first, and of as many, the most confident. */
static int compare_results(const void *first, const void *second)
{
    const image_result *a = first, *b = second;
    if (a->mistakes != b->mistakes)
        return b->mistakes - a->mistakes;
    if (a->worst_score != b->worst_score)
        return a->worst_score > b->worst_score ? -1 : 1;
    return a->first->image - b->first->image;
}

/* Fills in a result for each image with a mistake, the worst first, and returns their number. */
static int rank_images(image_result *results, const dn_metrics *m)
{
    int count = 0;
    for (const dn_outcome *next = m->outcomes, *end = next + m->outcome_count; next < end;) {
        image_result result = {.first = next};
        for (; next < end && next->image == result.first->image; next++) {
            result.verdicts[next->verdict]++;
            result.mistakes += next->verdict != DN_CORRECT;
            result.worst_score = fmaxf(result.worst_score, next->verdict != DN_CORRECT ? next->score : 0);
        }
        result.end = next;
        if (result.mistakes)
            results[count++] = result;
    }
    qsort(results, (size_t)count, sizeof *results, compare_results);
    return count;
}

static void print_labels(FILE *file, const char *key, const dn_label *labels, int count)
{
    fprintf(file, ", \"%s\": [", key);
    for (int i = 0; i < count; i++) {
        fprintf(file, "%s{\"class\": %d, ", i ? ", " : "", labels[i].class_id);
        print_box(file, labels[i].box);
        fputc('}', file);
    }
    fputc(']', file);
}

static void print_outcomes(FILE *file, const image_result *result)
{
    fputs(", \"outcomes\": [", file);
    for (const dn_outcome *o = result->first; o < result->end; o++) {
        fprintf(file, "%s{\"verdict\": \"%s\", \"score\": %.4g, ", o > result->first ? ", " : "",
                verdict_names[o->verdict], isfinite(o->score) ? o->score : 0);
        print_or_null(file, "label", o->label_class);
        fputs(", ", file);
        print_or_null(file, "predicted", o->predicted_class);
        fputs(", ", file);
        print_box(file, o->box);
        fputc('}', file);
    }
    fputc(']', file);
}

/* An unreadable image gets no members. */
static int print_pixels(FILE *file, const report *r, const char *path)
{
    dn_image image;
    if (dn_image_load_as(&image, path, &dn_net_info(r->net)->image, NULL))
        return 0;
    fprintf(file, ", \"width\": %d, \"height\": %d, \"jpeg\": ", image.width, image.height);
    int failed = print_thumbnail(file, &image, r->project->is_detector ? DETECTOR_THUMBNAIL : CLASSIFIER_THUMBNAIL);
    dn_image_free(&image);
    return failed;
}

static int print_images(FILE *file, const report *r, const image_result *results, int count, int is_for_page)
{
    int worst = r->project->is_detector ? WORST_OF_DETECTOR : WORST_OF_CLASSIFIER, failed = 0;
    fprintf(file, ",\n\"images_with_mistakes\": %d, \"images\": [", count);
    for (int i = 0; i < count && (i < worst || !is_for_page) && !failed; i++) {
        const dn_sample *sample = dn_dataset_sample(r->project->valid, results[i].first->image);
        fputs(i ? ",\n{" : "\n{", file);
        print_text_member(file, "path", sample->path);
        print_verdicts(file, results[i].verdicts);
        if (i < worst) {
            print_labels(file, "labels", sample->labels, sample->count);
            print_labels(file, "difficult", sample->difficult, sample->difficult_count);
            print_labels(file, "crowds", sample->crowds, sample->crowd_count);
            print_outcomes(file, &results[i]);
        }
        if (is_for_page)
            failed = print_pixels(file, r, sample->path);
        fputc('}', file);
    }
    fputs("]}\n", file);
    return failed;
}

int print_figures(FILE *file, const report *r, int is_for_page)
{
    image_result *results = malloc(sizeof *results * ((size_t)r->metrics->pictures + 1));
    if (!results)
        return fail("out of memory");
    print_summary(file, r);
    print_classes(file, r);
    int failed = print_images(file, r, results, rank_images(results, r->metrics), is_for_page);
    free(results);
    return failed;
}
