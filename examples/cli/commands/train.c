/* darknet detector train and darknet classifier train: the loop, and when it evaluates and saves. */
#include <stdlib.h>
#include <string.h>

#include "../support/font/font.h"
#include "../support/report/report.h"

enum {
    LAST_EVERY = 100,      /* the iterations between two saves of _last, at least */
    WORK_PER_SAVE = 50,    /* saving _last may take one part in so many of the time */
    MAX_SAMPLE_IMAGES = 64 /* how many images -show_imgs writes */
};

typedef struct training_run {
    project project;                 /* the .data file and the datasets */
    dn_trainer *trainer;             /* this rank's trainer */
    teacher teacher;                 /* that is distilled, if any */
    const dn_progress *progress;     /* lent by the trainer */
    reporter reporter;               /* prints the progress */
    history history;                 /* the CSV and the chart; only rank 0 has them */
    backup backup;                   /* the checkpoints' folder and prefix; only rank 0 has them */
    best_score best;                 /* the score of _best */
    char checkpoint[RUN_PATH_BYTES]; /* the newest checkpoint, or empty */
    int checkpoint_iteration;        /* the iteration of the newest checkpoint */
    double next_last_time;           /* the earliest time for the next _last */
    int last_iteration;              /* the iteration of _last, or else the one that this run started from */
    int has_diverged;                /* after NaN or a device error, nothing more is saved */
    int saved_samples;               /* the images that -show_imgs has written */
    int unreadable;                  /* the most images that an evaluation could not read */
} training_run;

/* What rank 0 tells the workers to do next, together with it. */
typedef enum instruction { END, STEP, EVALUATE } instruction;

static int instruct_workers(const training_run *r, instruction next)
{
    return broadcast_bytes(r->project.args, 0, &next, sizeof next);
}

/* -- Checkpoints -- */

static const char *checkpoint_path(const training_run *r, const char *suffix, char path[RUN_PATH_BYTES])
{
    snprintf(path, RUN_PATH_BYTES, "%s_%s.weights", r->backup.prefix, suffix);
    return path;
}

static void note_checkpoint(training_run *r, const char *path)
{
    snprintf(r->checkpoint, sizeof r->checkpoint, "%s", path);
    r->checkpoint_iteration = r->progress->iteration;
}

static int save(training_run *r, const char *suffix, dn_save what)
{
    char path[RUN_PATH_BYTES];
    dn_error error;
    report_saving(&r->reporter, checkpoint_path(r, suffix, path));
    if (dn_trainer_save(r->trainer, path, what, &error))
        return fail("%s", error.message);
    if (what == DN_SAVE_CHECKPOINT)
        note_checkpoint(r, path);
    return 0;
}

static int numbered_is_due(const training_run *r)
{
    const project *p = &r->project;
    int every = p->is_detector && r->progress->iterations >= 10000 ? 10000 : 1000;
    if (p->args->save_every)
        every = p->args->save_every;
    else if (p->data.saveweights)
        every = p->data.saveweights;
    return r->progress->iteration % every == 0;
}

/* A GPU may do a hundred iterations in the time of one save, so saves are limited by time too, unless `savelast` is
 * set. */
static int last_is_due(const training_run *r)
{
    if (r->project.data.savelast)
        return r->progress->iteration % r->project.data.savelast == 0;
    return r->progress->iteration % LAST_EVERY == 0 && seconds_now() >= r->next_last_time;
}

static int save_last(training_run *r)
{
    r->last_iteration = r->progress->iteration;
    if (save(r, "last", DN_SAVE_CHECKPOINT))
        return 1;
    return r->progress->averaging ? save(r, "ema", DN_SAVE_AVERAGE) : 0;
}

static int save_what_is_due(training_run *r, int ending)
{
    char number[16];
    snprintf(number, sizeof number, "%d", r->progress->iteration);
    if (numbered_is_due(r) && save(r, number, DN_SAVE_CHECKPOINT))
        return 1;
    if (!ending && !last_is_due(r))
        return 0;
    double start = seconds_now();
    int failed = save_last(r);
    r->next_last_time = start + WORK_PER_SAVE * (seconds_now() - start);
    return failed;
}

/* Prints a command line with this run's files, its newest checkpoint and its flags. */
static void print_command(const training_run *r, const char *command)
{
    const arguments *args = r->project.args;
    fputc(' ', stderr);
    print_launch(stderr, args, command);
    print_shell_word(stderr, args->operands[1]);
    print_shell_path(stderr, r->checkpoint);
    repeat_flags(stderr, args, "clear");
    fputc('\n', stderr);
}

static void print_how_to_resume(const training_run *r)
{
    show_status("");
    if (!*r->checkpoint) {
        fputs("No checkpoint has been written yet.\n", stderr);
        return;
    }
    fprintf(stderr, "The last checkpoint is of iteration %d. To resume from it:\n", r->checkpoint_iteration);
    print_command(r, r->project.args->command);
}

static void print_how_to_evaluate(const training_run *r)
{
    show_status("");
    fputs("Training has finished, but its last evaluation has not. To make up for that:\n", stderr);
    print_command(r, r->project.is_detector ? "detector map" : "classifier valid");
}

/* -- Evaluation -- */

/* The first iteration from the present one on that is evaluated, or 0. Resuming does not shift the schedule. */
static int next_evaluation(const training_run *r)
{
    const project *p = &r->project;
    const dn_progress *progress = r->progress;
    if (!p->valid)
        return 0;
    int default_epochs = p->is_detector ? 4 : 2;
    long long epochs = p->args->epochs ? p->args->epochs : default_epochs;
    long long every = epochs * dn_dataset_count(p->train) / progress->batch;
    if (every < 100)
        every = 100;
    long long next = every > progress->burn_in ? every : progress->burn_in;
    if (next < progress->iteration)
        next += (progress->iteration - next + every - 1) / every * every;
    if (progress->iterations && next > progress->iterations)
        return progress->iterations;
    return (int)next;
}

/* Training matters more than its report, so it goes on after a failure to write that. */
static void report_on_best(const training_run *r, dn_net *net, const dn_metrics *metrics, const char *weights)
{
    char path[RUN_PATH_BYTES];
    write_report(&(report){&r->project, metrics, weights, net}, run_path(path, r->backup.prefix, ".report.html"));
}

static int keep_score(training_run *r, dn_net *net, const dn_metrics *metrics)
{
    char path[RUN_PATH_BYTES];
    dn_error error;
    const double score = score_of(&r->project, metrics);
    int is_best;
    if (dn_trainer_keep_best(r->trainer, score, checkpoint_path(r, "best", path), &is_best, &error))
        return fail("%s", error.message);
    report_evaluation(&r->reporter, metrics, is_best);
    if (is_best) {
        report_saving(&r->reporter, path);
        note_checkpoint(r, path);
        r->best.weights = checksum_file(path);
        r->best.score = score;
        report_on_best(r, net, metrics, path);
    }
    if (metrics->unreadable > r->unreadable)
        r->unreadable = metrics->unreadable;
    if (record_score(&r->history, score))
        return 1;
    return is_best ? write_run_record(r->backup.prefix, r->project.args, &r->best) : 0;
}

/* An evaluation is due until the history has its score, so a resumed run repeats one that a signal cut short. */
static int evaluation_is_due(const training_run *r)
{
    const dn_chart_point *last = r->history.count ? &r->history.points[r->history.count - 1] : NULL;
    return last && last->score < 0 && last->iteration == r->progress->iteration &&
           last->iteration == next_evaluation(r);
}

static int evaluate_on_rank(training_run *r)
{
    const arguments *args = r->project.args;
    dn_net *net;
    dn_metrics metrics = {0};
    dn_error error;
    int failed = 0;
    if (dn_trainer_net(r->trainer, &net, &error))
        failed = fail("%s", error.message);
    if (any_failed(args, failed))
        return 1;
    failed = evaluate(&r->project, net, NULL, NULL, &metrics);
    int is_whole = metrics.pictures == dn_dataset_count(r->project.valid);
    if (!failed && is_whole && !is_worker(args))
        failed = keep_score(r, net, &metrics);
    dn_metrics_free(&metrics);
    return failed;
}

static int evaluate_if_due(training_run *r)
{
    if (!evaluation_is_due(r))
        return 0;
    return instruct_workers(r, EVALUATE) || evaluate_on_rank(r);
}

/* -- The loop -- */

/* A classifier's label goes into the file's name, as it would hide a small image. */
static int save_sample(const training_run *r, int index)
{
    dn_image image;
    dn_sample sample;
    dn_error error;
    char label[32] = "", path[96];
    if (dn_trainer_preview(r->trainer, index, &image, &sample, &error))
        return fail("%s", error.message);
    int box_count = r->project.is_detector ? sample.count : 0;
    for (int i = 0; i < box_count; i++) {
        dn_detection box = {sample.labels[i].box, .score = -1, .class_id = sample.labels[i].class_id, .box_id = i};
        draw_detections(&image, &(dn_detections){.items = &box, .count = 1},
                        (dn_draw_options){.names = &r->project.names});
    }
    if (sample.count && !r->project.is_detector)
        snprintf(label, sizeof label, "_class_%d", sample.labels->class_id);
    snprintf(path, sizeof path, "aug_%d_%d%s.jpg", r->progress->iteration, index, label);
    int is_foreign = is_regular_file(path) && !is_drawing(path);
    int failed = check_output(path);
    if (!failed && is_foreign)
        failed = keep_foreign_file(path);
    if (!failed)
        failed = save_drawing(&image, path);
    dn_image_free(&image);
    return failed;
}

static int save_samples(training_run *r)
{
    int micro_batch = r->progress->batch / r->progress->subdivisions;
    for (int i = 0; i < micro_batch && r->saved_samples < MAX_SAMPLE_IMAGES; i++) {
        if (save_sample(r, i))
            return 1;
        r->saved_samples++;
    }
    return 0;
}

/* One iteration on this rank. Divergence and a lost rank strike all ranks at once, so only rank 0 reports them. */
static int step_on_rank(training_run *r)
{
    const arguments *args = r->project.args;
    dn_error error;
    dn_status status = dn_trainer_step(r->trainer, &error);
    const int affects_all_ranks = status == DN_ERROR_DIVERGED || (args->group && args->group->is_broken);
    r->has_diverged = status == DN_ERROR_DIVERGED || status == DN_ERROR_DEVICE;
    if (status && status != DN_ERROR_DIVERGED)
        abort_ranks(args);
    if (status && !(is_worker(args) && affects_all_ranks))
        fail("%s%s", error.message,
             status == DN_ERROR_RANKS ? "; the weights are sound, but the momentum is lost" : "");
    return status != DN_OK;
}

static int run_worker(training_run *r)
{
    const arguments *args = r->project.args;
    int failed = 0;
    unmute_rank();
    for (instruction next = END; !broadcast_bytes(args, 0, &next, sizeof next) && next != END;)
        failed |= next == STEP ? step_on_rank(r) : evaluate_on_rank(r);
    return failed;
}

static int step(training_run *r)
{
    if (instruct_workers(r, STEP) || step_on_rank(r))
        return 1;
    report_iteration(&r->reporter, next_evaluation(r));
    if (record_iteration(&r->history, r->progress))
        return 1;
    return r->project.args->show_images ? save_samples(r) : 0;
}

/* Evaluation comes before saving, so that a checkpoint knows the best score of its own iteration. Only _final does
 * not wait for it. */
static int training_loop(training_run *r)
{
    int failed = evaluate_if_due(r);
    int ending = stop_signal();
    while (!failed && !ending) {
        failed = step(r);
        if (r->progress->finished && !r->has_diverged)
            failed |= save(r, "final", DN_SAVE_CHECKPOINT);
        if (!failed)
            failed = evaluate_if_due(r);
        if (r->progress->stopped_early && !failed)
            failed = save(r, "final", DN_SAVE_CHECKPOINT);
        ending = r->progress->finished || stop_signal();
        if (!failed)
            failed = save_what_is_due(r, ending);
    }
    if (failed && !r->has_diverged && r->last_iteration < r->progress->iteration)
        save_last(r);
    return failed;
}

static void start_reporting(training_run *r)
{
    r->reporter = (reporter){&r->project, r->progress, .on_terminal = terminal_width(), .score = -1};
    if (r->progress->best_score >= 0 && !r->best.is_rescored)
        for (int i = 0; i < r->history.count; i++)
            if (r->history.points[i].score >= 0)
                r->reporter.score = r->history.points[i].score;
    report_start(&r->reporter, r->backup.prefix);
}

static int train(training_run *r)
{
    start_reporting(r);
    int failed = training_loop(r);
    failed |= instruct_workers(r, END);
    if (!r->progress->finished || r->checkpoint_iteration < r->progress->iteration)
        print_how_to_resume(r);
    else if (evaluation_is_due(r))
        print_how_to_evaluate(r);
    else if (!failed)
        report_end(&r->reporter, r->backup.prefix);
    if (failed)
        return 1;
    if (stop_signal())
        return 128 + stop_signal();
    if (r->progress->unreadable)
        failed = fail("%d of the images to train on could not be read, and were left out", r->progress->unreadable);
    if (r->unreadable)
        failed = fail("%d of the images to evaluate could not be read", r->unreadable);
    return failed;
}

/* -- Set-up -- */

static int check_flags(const arguments *args)
{
    if (args->chart && !has_extension(args->chart, ".png"))
        return fail("-chart %s: the chart's name must end in .png", args->chart);
    if (launcher_problem(args))
        return fail("%s", launcher_problem(args));
    return 0;
}

static int check_patience(const project *p)
{
    dn_cfg *cfg;
    if (p->valid || is_worker(p->args))
        return 0;
    if (load_cfg(&cfg, p->args->operands[1]))
        return 1;
    if (dn_cfg_number(cfg, -1, "patience") > 0)
        warning("%s: patience has no effect, as nothing is evaluated; add -map to stop early", p->args->operands[1]);
    dn_cfg_free(cfg);
    return 0;
}

/* Changes no run's files, as loading the trainer may still fail. _best is scored first, while memory is free. */
static int prepare_backup(training_run *r)
{
    const arguments *args = r->project.args;
    if (is_worker(args))
        return 0;
    protect_dataset(r->project.train);
    protect_dataset(r->project.valid);
    return open_backup(&r->backup, args, r->project.data.backup) ||
           choose_chart_paths(&r->history.charts, r->backup.prefix, args->chart) ||
           find_best_score(&r->best, &r->project, &r->backup);
}

/* The library compares them too, but only when the first evaluation is due. */
static int compare_validation_sets(const project *p)
{
    uint64_t own = checksum_labels(CHECKSUM_START, p->valid), of_rank_0 = own;
    if (broadcast_bytes(p->args, 0, &of_rank_0, sizeof of_rank_0))
        return 1;
    if (own != of_rank_0)
        return fail("its images to evaluate are not rank 0's; give every rank the same files and flags");
    return 0;
}

static int load_trainer(training_run *r)
{
    const arguments *args = r->project.args;
    const char *weights = args->operand_count > 2 ? args->operands[2] : NULL;
    dn_options network = {0};
    dn_train_options options = {&network, (uint64_t)args->seed, .clear = args->clear};
    dn_error error;
    if (args->cache == 0)
        options.cache_bytes = 1; /* no cache; 0 would mean the default */
    else if (args->cache > 0)
        options.cache_bytes = mib_to_bytes(args->cache);
    options.ranks = ranks_of(args);
    if (any_failed(args, network_options(&network, args) || open_teacher(&r->teacher, &r->project, &network)))
        return 1;
    options.teacher = r->teacher.model.net;
    options.teacher_classes = r->teacher.classes;
    if (dn_trainer_load(&r->trainer, args->operands[1], weights, r->project.train, &options, &error))
        return fail("%s", error.message);
    r->progress = dn_trainer_progress(r->trainer);
    check_precision(args, r->progress->device_name, r->progress->backend, r->progress->precision);
    r->last_iteration = r->progress->iteration;
    if (r->progress->iteration)
        note_checkpoint(r, weights);
    return 0;
}

/* A rescored _best may soon be replaced, though it is still the best on the earlier validation set. */
static int adopt_best_score(training_run *r)
{
    if (!r->progress->iteration)
        r->best = (best_score){.conditions = r->best.conditions, .score = -1};
    dn_trainer_set_best_score(r->trainer, r->project.valid ? r->best.score : -1);
    if (!r->best.is_rescored)
        return 0;
    if (r->best.score >= 0)
        print_line(stderr, "%s_best.weights had no score for this validation set, cfg and flags. It scores %.2f%%.",
                   r->backup.prefix, r->best.score * 100);
    return keep_checkpoint(&r->backup, "_best.weights");
}

/* Takes over the backup folder, and writes the run record. A cfg that is PREFIX.run.cfg itself is not written again. */
static int start_files(training_run *r)
{
    const char *prefix = r->backup.prefix;
    char cfg[RUN_PATH_BYTES];
    if (is_worker(r->project.args))
        return 0;
    if (claim_backup(&r->backup, r->progress->iteration > 0, &r->history.charts) || adopt_best_score(r) ||
        open_history(&r->history, prefix, r->progress) || write_run_record(prefix, r->project.args, &r->best))
        return 1;
    if (find_input(run_path(cfg, prefix, ".run.cfg")))
        return 0;
    return write_run_cfg(prefix, r->backup.cfg_text);
}

int run_train(const arguments *args)
{
    training_run r = {0};
    int status = any_failed(args, check_flags(args) || open_project(&r.project, args, TO_TRAIN) ||
                                      check_patience(&r.project) || prepare_backup(&r)) ||
                 any_failed(args, compare_validation_sets(&r.project)) || load_trainer(&r);
    if (!status) {
        measure_for_report(&r.project);
        catch_stop_signals("\nSaving after this iteration. Another Ctrl-C ends at once, without saving.\n");
        status = any_failed(args, start_files(&r));
    }
    if (!status)
        status = is_worker(args) ? run_worker(&r) : train(&r);
    int history_failed = close_history(&r.history);
    close_backup(&r.backup);
    dn_trainer_free(r.trainer);
    close_teacher(&r.teacher);
    close_project(&r.project);
    return status ? status : history_failed;
}
