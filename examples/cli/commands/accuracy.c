/* darknet classifier valid, with Darknet's running line, and its report. */
#include "../support/report/report.h"

typedef struct accuracy_counts {
    const project *project; /* the model and the validation set */
    int top_1;              /* the images so far whose class scored highest */
    int top_n;              /* the images so far whose class was among the top N */
} accuracy_counts;

static int count_image(void *user, int index, const dn_image *image, const dn_detections *found)
{
    accuracy_counts *t = user;
    const dn_sample *sample = dn_dataset_sample(t->project->valid, index);
    (void)image;
    for (int i = 0; i < found->count && sample->count; i++)
        if (found->items[i].class_id == sample->labels->class_id) {
            t->top_1 += i == 0;
            t->top_n++;
        }
    printf("%d: top 1: %f, top %d: %f\n", index, t->top_1 / (index + 1.), t->project->evaluate.top,
           t->top_n / (index + 1.));
    return 0;
}

int run_classifier_valid(const arguments *args)
{
    project p;
    accuracy_counts t = {.project = &p};
    dn_metrics metrics = {0};
    int failed = open_for_report(&p, args) || evaluate(&p, p.net, count_image, &t, &metrics) ||
                 write_requested_report(&p, &metrics) || check_readable(&metrics);
    dn_metrics_free(&metrics);
    close_project(&p);
    return failed;
}
