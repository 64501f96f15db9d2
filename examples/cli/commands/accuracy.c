/* darknet classifier valid, with Darknet's running line. */
#include "../cli.h"

typedef struct tally {
    const project *project;
    int first, among_top;
} tally;

static int count_image(void *user, int index, const dn_image *image, const dn_detections *found)
{
    tally *t = user;
    const dn_sample *sample = dn_dataset_sample(t->project->valid, index);
    (void)image;
    for (int i = 0; i < found->count && sample->count; i++)
        if (found->items[i].class_id == sample->labels->class_id) {
            t->first += i == 0;
            t->among_top++;
        }
    printf("%d: top 1: %f, top %d: %f\n", index, t->first / (index + 1.), t->project->evaluate.top,
           t->among_top / (index + 1.));
    return 0;
}

int run_classifier_valid(const arguments *args)
{
    project p;
    tally t = {.project = &p};
    dn_metrics metrics = {0};
    int failed = open_project(&p, args, TO_MEASURE) || evaluate(&p, p.net, count_image, &t, &metrics) ||
                 check_readable(&metrics);
    dn_metrics_free(&metrics);
    close_project(&p);
    return failed;
}
