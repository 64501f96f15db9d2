/* darknet detector recall: how many labels any box covers, whatever its class. */
#include <math.h>
#include <stdlib.h>

#include "../cli.h"

typedef struct recall_counts {
    const project *project; /* the model and the validation set */
    int labels;             /* the number of labels so far */
    int covered;            /* the labels so far that some box overlaps by more than -iou_thresh */
    int failed;             /* memory ran out */
    double boxes;           /* the number of distinct boxes so far */
    double iou_sum;         /* the sum of each label's highest IoU with a box */
} recall_counts;

static float overlap_length(float a, float a_size, float b, float b_size)
{
    return fmaxf(0, fminf(a + a_size / 2, b + b_size / 2) - fmaxf(a - a_size / 2, b - b_size / 2));
}

static float iou(dn_box a, dn_box b)
{
    float intersection = overlap_length(a.x, a.width, b.x, b.width) * overlap_length(a.y, a.height, b.y, b.height);
    return intersection > 0 ? intersection / (a.width * a.height + b.width * b.height - intersection) : 0;
}

/* A box that scores in several classes counts once. */
static int count_boxes(recall_counts *t, const dn_detections *found)
{
    int max_id = 0;
    for (int i = 0; i < found->count; i++)
        if (found->items[i].box_id > max_id)
            max_id = found->items[i].box_id;
    char *is_counted = calloc((size_t)max_id + 1, 1);
    if (!is_counted)
        return fail("out of memory");
    for (int i = 0; i < found->count; i++) {
        t->boxes += !is_counted[found->items[i].box_id];
        is_counted[found->items[i].box_id] = 1;
    }
    free(is_counted);
    return 0;
}

/* As in Darknet, the running line goes to the standard error. */
static int count_image(void *user, int index, const dn_image *image, const dn_detections *found)
{
    recall_counts *t = user;
    const dn_sample *sample = dn_dataset_sample(t->project->valid, index);
    for (int i = 0; i < sample->count; i++) {
        float best = 0;
        for (int j = 0; j < found->count; j++)
            best = fmaxf(best, iou(enclosing_box(&found->items[j], image), sample->labels[i].box));
        t->labels++;
        t->covered += best > t->project->evaluate.iou;
        t->iou_sum += best;
    }
    t->failed = count_boxes(t, found);
    double percent = t->labels ? 100. / t->labels : 0;
    fprintf(stderr, "%5d %5d %5d\tRPs/Img: %.2f\tIOU: %.2f%%\tRecall:%.2f%%\n", index, t->covered, t->labels,
            t->boxes / (index + 1), t->iou_sum * percent, t->covered * percent);
    return t->failed;
}

int run_recall(const arguments *args)
{
    project p;
    recall_counts t = {.project = &p};
    dn_metrics metrics = {0};
    int failed = open_project(&p, args, TO_EVALUATE) || detect_options(&p.detect, args, .001, .4) ||
                 evaluate(&p, p.net, count_image, &t, &metrics) || t.failed || check_readable(&metrics);
    dn_metrics_free(&metrics);
    close_project(&p);
    return failed;
}
