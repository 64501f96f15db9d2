/* How training is going: a bar on a terminal, and elsewhere the lines of AlexeyAB's Darknet, which scripts parse. */
#include "../../cli.h"

static const char *score_name(const reporter *r)
{
    return r->project->is_scored_as_coco ? "mAP@0.50:0.95" : r->project->is_detector ? "mAP" : "top1";
}

/* At the pace so far, evaluations included. The first iteration is left out, as it also warms up. */
static double seconds_left(const reporter *r)
{
    const dn_progress *p = r->progress;
    int timed = p->iteration - r->first_iteration;
    double pace = timed ? (seconds_now() - r->first_time) / timed : p->seconds;
    return p->iterations ? pace * (p->iterations - p->iteration) : 0;
}

void report_start(const reporter *r, const char *prefix)
{
    const dn_progress *p = r->progress;
    char device[128];
    printf("Training on %s, with %d images: batch %d, subdivisions %d, seed %llu, %.0f MiB\n",
           device_name(p->device_name, p->backend, p->precision, device), dn_dataset_count(r->project->train), p->batch,
           p->subdivisions, (unsigned long long)p->seed, (double)p->memory_bytes / (1 << 20));
    if (ranks_of(r->project->args))
        printf("Shared by %d ranks, which sum through %s; the device and the memory are rank 0's\n",
               ranks_of(r->project->args)->count, p->link ? p->link : "the host");
    printf("From iteration %d ", p->iteration);
    printf(p->iterations ? "to %d" : "on", p->iterations);
    print_line(stdout, "; Ctrl-C saves and stops. Checkpoints: %s_*.weights", prefix);
    fflush(stdout);
}

static void draw_bar(const reporter *r)
{
    const dn_progress *p = r->progress;
    char bar[64] = "", score[64] = "", left[64] = "", line[320];
    long seconds = (long)(seconds_left(r) + .5);
    if (r->score >= 0)
        snprintf(score, sizeof score, "  %s %.1f%% (best %.1f%%)", score_name(r), r->score * 100, p->best_score * 100);
    if (p->iterations) {
        progress_bar(bar, p->iteration, p->iterations);
        snprintf(left, sizeof left, "%ld:%02ld:%02ld left", seconds / 3600, seconds / 60 % 60, seconds % 60);
        snprintf(line, sizeof line, "%s %d/%d  %s  loss %.4g%s", bar, p->iteration, p->iterations, left,
                 p->average_loss, score);
    } else {
        snprintf(line, sizeof line, "%d  loss %.4g%s", p->iteration, p->average_loss, score);
    }
    show_status(line);
}

static void print_heads(const dn_progress *p)
{
    for (const dn_loss *l = p->losses; l < p->losses + p->loss_count; l++)
        if (l->kind)
            fprintf(stderr,
                    "v3 (%s loss, Normalizer: (iou: %.2f, obj: %.2f, cls: %.2f) Region %d Avg (IOU: %f), count: %d, "
                    "class_loss = %f, iou_loss = %f, total_loss = %f \n",
                    l->kind, l->normalizers[0], l->normalizers[1], l->normalizers[2], l->layer, l->mean_iou,
                    l->positives, l->loss - l->box_loss, l->box_loss, l->loss);
}

static void print_detector_lines(const reporter *r, int next_evaluation)
{
    const dn_progress *p = r->progress;
    print_heads(p);
    printf("Loaded: %f seconds\n", p->waiting_seconds);
    if (next_evaluation)
        printf("\n (next mAP calculation at %d iterations) ", next_evaluation);
    if (next_evaluation && r->score >= 0)
        printf("\n Last accuracy mAP@%.2f%s = %.2f %%, best = %.2f %% ",
               r->project->is_scored_as_coco ? .5 : r->project->evaluate.iou,
               r->project->is_scored_as_coco ? ":0.95" : "", r->score * 100, p->best_score * 100);
    printf("\n %d: %f, %f avg loss, %f rate, %f seconds, %llu images, %f hours left\n", p->iteration, p->loss,
           p->average_loss, p->rate, p->seconds, (unsigned long long)p->seen, seconds_left(r) / 3600);
}

static void print_classifier_lines(const reporter *r)
{
    const dn_progress *p = r->progress;
    printf("Loaded: %f seconds\n", p->waiting_seconds);
    printf("%d, %.3f: %f, %f avg, %f rate, %f seconds, %llu images, %f hours left\n", p->iteration,
           (double)p->seen / dn_dataset_count(r->project->train), p->loss, p->average_loss, p->rate, p->seconds,
           (unsigned long long)p->seen, seconds_left(r) / 3600);
}

void report_iteration(reporter *r, int next_evaluation)
{
    double now = seconds_now();
    if (!r->first_iteration) {
        r->first_iteration = r->progress->iteration;
        r->first_time = now;
    }
    if (!r->on_terminal && r->project->is_detector) {
        print_detector_lines(r, next_evaluation);
    } else if (!r->on_terminal) {
        print_classifier_lines(r);
    } else if (now >= r->next_bar) {
        draw_bar(r);
        r->next_bar = now + .1;
    }
    fflush(stdout);
}

void report_evaluation(reporter *r, const dn_metrics *metrics, int is_best)
{
    const dn_evaluate_options *options = &r->project->evaluate;
    r->score = score_of(r->project, metrics);
    if (r->on_terminal) {
        printf("Iteration %d: loss %.4g, %s %.2f%%%s\n", r->progress->iteration, r->progress->average_loss,
               score_name(r), r->score * 100, is_best ? ", the best so far" : "");
        draw_bar(r);
    } else if (r->project->is_detector) {
        print_map(r->project, metrics);
        printf("\n mean_average_precision (mAP@%.2f) = %f \n%s", options->iou, metrics->score,
               is_best ? "New best mAP!\n" : "");
    } else {
        printf("\n accuracy top1 = %f \n", metrics->score);
        if (options->top > 1)
            printf(" accuracy top%d = %f \n", options->top, metrics->top_score);
    }
    fflush(stdout);
}

void report_saving(const reporter *r, const char *path)
{
    if (!r->on_terminal)
        print_line(stderr, "Saving weights to %s", path);
}

void report_end(const reporter *r, const char *prefix)
{
    const dn_progress *p = r->progress;
    char report[RUN_PATH_BYTES];
    show_status("");
    if (p->stopped_early)
        printf("Stopped early, as the %s has not risen since iteration %d; patience=0 in the cfg would go on\n",
               score_name(r), p->best_iteration);
    print_line(stdout, "Trained for %d iterations, to a loss of %.4g: %s_final.weights", p->iteration, p->average_loss,
               prefix);
    if (p->best_score >= 0)
        print_line(stdout, "The best %s is %.2f%%: %s_best.weights", score_name(r), p->best_score * 100, prefix);
    if (p->best_score >= 0 && is_regular_file(run_path(report, prefix, ".report.html")))
        print_line(stdout, "Its report, with what to do next: %s", report);
}
