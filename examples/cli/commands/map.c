/* darknet detector map, with the output of AlexeyAB's Darknet, and its report. */
#include "../support/report/report.h"

static double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

static void print_counts(const dn_metrics *m, double threshold)
{
    double precision = ratio(m->true_positives, m->true_positives + m->false_positives);
    double recall = ratio(m->true_positives, m->labels);
    printf("\n for conf_thresh = %.2f, precision = %.2f, recall = %.2f, F1-score = %.2f \n", threshold, precision,
           recall, ratio(2 * precision * recall, precision + recall));
    printf(" for conf_thresh = %.2f, TP = %d, FP = %d, FN = %d, average IoU = %.2f %% \n", threshold, m->true_positives,
           m->false_positives, m->labels - m->true_positives, m->mean_iou * 100);
}

static void print_coco(const dn_metrics *m)
{
    static const char *const lines[] = {" AP small = %f, AP medium = %f, AP large = %f \n",
                                        " AR1 = %f, AR10 = %f, AR100 = %f \n",
                                        " AR small = %f, AR medium = %f, AR large = %f \n"};
    const double *figures = m->coco + DN_COCO_AP_SMALL;
    printf("\n COCO: AP = %f, AP50 = %f, AP75 = %f \n", m->coco_ap, m->coco_ap50, m->coco_ap75);
    for (int i = 0; i < COUNT(lines); i++, figures += 3)
        printf(lines[i], figures[0], figures[1], figures[2]);
}

void print_map(const project *p, const dn_metrics *m)
{
    const dn_evaluate_options *options = &p->evaluate;
    printf("\n detections_count = %d, unique_truth_count = %d  \n", m->detections, m->labels);
    for (int i = 0; i < m->classes; i++) {
        printf("class_id = %d, name = ", i);
        print_text(stdout, p->names.items[i]);
        printf(", ap = %.2f%%   \t (TP = %d, FP = %d) \n", m->per_class[i].average_precision * 100,
               m->per_class[i].true_positives, m->per_class[i].false_positives);
    }
    print_counts(m, options->threshold);
    printf("\n IoU threshold = %2.0f %%, used ", options->iou * 100);
    if (options->points)
        printf("%d Recall-points \n", options->points);
    else
        puts("Area-Under-Curve for each unique Recall ");
    printf(" mean average precision (mAP@%.2f) = %f, or %.2f %% \n", options->iou, m->score, m->score * 100);
    if (p->args->coco)
        print_coco(m);
}

int run_map(const arguments *args)
{
    project p;
    dn_metrics metrics = {0};
    int failed = any_failed(args, open_for_report(&p, args));
    if (!failed) {
        unmute_rank();
        failed = evaluate(&p, p.net, NULL, NULL, &metrics);
    }
    if (!failed && !is_worker(args)) {
        print_map(&p, &metrics);
        failed = write_requested_report(&p, &metrics) | check_readable(&metrics);
    }
    dn_metrics_free(&metrics);
    close_project(&p);
    return failed;
}
