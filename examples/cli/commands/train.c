/* darknet detector train and darknet classifier train: the loop, and when it evaluates and saves. */
#include <stdlib.h>
#include <string.h>

#include "../cli.h"

enum { LAST_EVERY = 100, WORK_PER_SAVE = 50, MAX_SAMPLE_IMAGES = 64 };

typedef struct run {
    project project;                 /* the .data file and the datasets */
    dn_trainer *trainer;             /* this rank's */
    const dn_progress *progress;     /* the trainer's */
    reporter reporter;               /* prints the progress */
    history history;                 /* the CSV and the chart; only rank 0 has them */
    backup backup;                   /* the checkpoints' folder and prefix; only rank 0 has them */
    best_score best;                 /* of _best */
    char checkpoint[RUN_PATH_BYTES]; /* the newest checkpoint, or empty */
    int checkpoint_iteration;        /* of the newest checkpoint */
    double next_last;                /* the earliest time for the next _last */
    int last_iteration;              /* of _last, or else the one that this run started from */
    int has_diverged;                /* after NaN or a device error, nothing more is saved */
    int saved_samples;               /* the images that -show_imgs has written */
    int unreadable;                  /* the most images that an evaluation could not read */
} run;

/* What rank 0 tells the others to do with it. */
typedef enum order { END, STEP, EVALUATE } order;

static int give_order(const run *r, order next) { return share_bytes(r->project.args, 0, &next, sizeof next); }

/* -- Checkpoints -- */

static const char *name_weights(const run *r, const char *suffix, char path[RUN_PATH_BYTES])
{
    snprintf(path, RUN_PATH_BYTES, "%s_%s.weights", r->backup.prefix, suffix);
    return path;
}

static void note_checkpoint(run *r, const char *path)
{
    snprintf(r->checkpoint, sizeof r->checkpoint, "%s", path);
    r->checkpoint_iteration = r->progress->iteration;
}

static int save(run *r, const char *suffix, dn_save what)
{
    char path[RUN_PATH_BYTES];
    dn_error error;
    report_saving(&r->reporter, name_weights(r, suffix, path));
    if (dn_trainer_save(r->trainer, path, what, &error))
        return fail("%s", error.message);
    if (what == DN_SAVE_CHECKPOINT)
        note_checkpoint(r, path);
    return 0;
}

static int numbered_is_due(const run *r)
{
    const project *p = &r->project;
    int usual = p->is_detector && r->progress->iterations >= 10000 ? 10000 : 1000;
    int every = p->args->save_every ? p->args->save_every : p->data.saveweights ? p->data.saveweights : usual;
    return r->progress->iteration % every == 0;
}

/* A GPU may do a hundred iterations in the time of one save, so the clock has a say, unless `savelast` is set. */
static int last_is_due(const run *r)
{
    if (r->project.data.savelast)
        return r->progress->iteration % r->project.data.savelast == 0;
    return r->progress->iteration % LAST_EVERY == 0 && seconds_now() >= r->next_last;
}

static int save_last(run *r)
{
    r->last_iteration = r->progress->iteration;
    return save(r, "last", DN_SAVE_CHECKPOINT) || (r->progress->averaging && save(r, "ema", DN_SAVE_AVERAGE));
}

static int save_what_is_due(run *r, int ending)
{
    char number[16];
    snprintf(number, sizeof number, "%d", r->progress->iteration);
    if (numbered_is_due(r) && save(r, number, DN_SAVE_CHECKPOINT))
        return 1;
    if (!ending && !last_is_due(r))
        return 0;
    double start = seconds_now();
    int failed = save_last(r);
    r->next_last = start + WORK_PER_SAVE * (seconds_now() - start);
    return failed;
}

/* A command on this run's files, its newest checkpoint and its flags. */
static void print_command(const run *r, const char *command)
{
    const arguments *args = r->project.args;
    fputc(' ', stderr);
    print_launch(stderr, args, command);
    print_shell_word(stderr, args->words[1]);
    print_shell_path(stderr, r->checkpoint);
    repeat_flags(stderr, args, "clear");
    fputc('\n', stderr);
}

static void print_how_to_resume(const run *r)
{
    show_status("");
    if (!*r->checkpoint) {
        fputs("No checkpoint has been written yet.\n", stderr);
        return;
    }
    fprintf(stderr, "The last checkpoint is of iteration %d. To resume from it:\n", r->checkpoint_iteration);
    print_command(r, r->project.args->command);
}

static void print_how_to_evaluate(const run *r)
{
    show_status("");
    fputs("Training has finished, but its last evaluation has not. To make up for that:\n", stderr);
    print_command(r, r->project.is_detector ? "detector map" : "classifier valid");
}

/* -- Evaluation -- */

/* The first iteration from the present one on that is evaluated, or 0. The schedule does not move when a run resumes.
 */
static int next_evaluation(const run *r)
{
    const project *p = &r->project;
    const dn_progress *progress = r->progress;
    long long epochs = p->args->epochs ? p->args->epochs : p->is_detector ? 4 : 2;
    long long every = epochs * dn_dataset_count(p->train) / progress->batch;
    every = every > 100 ? every : 100;
    long long next = every > progress->burn_in ? every : progress->burn_in;
    if (next < progress->iteration)
        next += (progress->iteration - next + every - 1) / every * every;
    return !p->valid ? 0 : progress->iterations && next > progress->iterations ? progress->iterations : (int)next;
}

static int keep_score(run *r, const dn_metrics *metrics)
{
    char path[RUN_PATH_BYTES];
    dn_error error;
    int is_best;
    if (dn_trainer_keep_best(r->trainer, metrics->score, name_weights(r, "best", path), &is_best, &error))
        return fail("%s", error.message);
    report_evaluation(&r->reporter, metrics, is_best);
    if (is_best) {
        report_saving(&r->reporter, path);
        note_checkpoint(r, path);
        r->best.weights = checksum_file(path);
        r->best.score = metrics->score;
    }
    r->unreadable = metrics->unreadable > r->unreadable ? metrics->unreadable : r->unreadable;
    return record_score(&r->history, metrics->score) ||
           (is_best && write_run_record(r->backup.prefix, r->project.args, &r->best));
}

/* The history says whether it is still to do, so a resumed run makes up for one that a signal cut short. */
static int evaluation_is_due(const run *r)
{
    const dn_chart_point *last = r->history.count ? &r->history.points[r->history.count - 1] : NULL;
    return last && last->score < 0 && last->iteration == r->progress->iteration &&
           last->iteration == next_evaluation(r);
}

static int evaluate_now(run *r)
{
    const arguments *args = r->project.args;
    dn_net *net;
    dn_metrics metrics = {0};
    dn_error error;
    if (any_failed(args, dn_trainer_net(r->trainer, &net, &error) && fail("%s", error.message)))
        return 1;
    int failed = evaluate(&r->project, net, NULL, NULL, &metrics);
    int is_whole = metrics.pictures == dn_dataset_count(r->project.valid);
    failed = failed || (is_whole && !is_follower(args) && keep_score(r, &metrics));
    dn_metrics_free(&metrics);
    return failed;
}

static int evaluate_if_due(run *r) { return evaluation_is_due(r) && (give_order(r, EVALUATE) || evaluate_now(r)); }

/* -- The loop -- */

/* A classifier's label goes into the file's name, as it would hide a small image. */
static int save_sample(const run *r, int index)
{
    dn_image image;
    dn_sample sample;
    dn_error error;
    char label[32] = "", path[96];
    if (dn_trainer_preview(r->trainer, index, &image, &sample, &error))
        return fail("%s", error.message);
    for (int i = 0; i < sample.count && r->project.is_detector; i++) {
        dn_detection box = {sample.labels[i].box, .score = -1, .class_id = sample.labels[i].class_id, .box_id = i};
        dn_draw(&image, &(dn_detections){.items = &box, .count = 1}, &(dn_draw_options){.names = &r->project.names},
                NULL);
    }
    if (sample.count && !r->project.is_detector)
        snprintf(label, sizeof label, "_class_%d", sample.labels->class_id);
    snprintf(path, sizeof path, "aug_%d_%d%s.jpg", r->progress->iteration, index, label);
    int is_foreign = is_regular_file(path) && !is_drawing(path);
    int failed = check_output(path) || (is_foreign && keep_foreign_file(path)) || save_drawing(&image, path);
    dn_image_free(&image);
    return failed;
}

static int save_samples(run *r)
{
    for (int i = 0; i < r->progress->batch / r->progress->subdivisions && r->saved_samples < MAX_SAMPLE_IMAGES;
         i++, r->saved_samples++)
        if (save_sample(r, i))
            return 1;
    return 0;
}

/* The ranks diverge all at once, and only rank 0 tells of that, or of losing the others. */
static int step_now(run *r)
{
    const arguments *args = r->project.args;
    dn_error error;
    dn_status status = dn_trainer_step(r->trainer, &error);
    const int is_shared_news = status == DN_ERROR_DIVERGED || (args->team && args->team->is_broken);
    r->has_diverged = status == DN_ERROR_DIVERGED || status == DN_ERROR_DEVICE;
    if (status && status != DN_ERROR_DIVERGED)
        abandon_team(args);
    if (status && !(is_follower(args) && is_shared_news))
        fail("%s%s", error.message,
             status == DN_ERROR_RANKS ? "; the weights are sound, but the momentum is lost" : "");
    return status != DN_OK;
}

static int follow(run *r)
{
    const arguments *args = r->project.args;
    int failed = 0;
    speak_up();
    for (order next = END; !share_bytes(args, 0, &next, sizeof next) && next != END;)
        failed |= next == STEP ? step_now(r) : evaluate_now(r);
    return failed;
}

static int step(run *r)
{
    if (give_order(r, STEP) || step_now(r))
        return 1;
    report_iteration(&r->reporter, next_evaluation(r));
    return record_iteration(&r->history, r->progress) || (r->project.args->show_pictures && save_samples(r));
}

/* Evaluation comes before saving, so that a checkpoint knows the best score of its own iteration. Only _final does
 * not wait for it. */
static int iterate(run *r)
{
    int failed = evaluate_if_due(r);
    for (int ending = stop_signal(); !failed && !ending;) {
        failed = step(r);
        if (r->progress->finished && !r->has_diverged)
            failed |= save(r, "final", DN_SAVE_CHECKPOINT);
        failed = failed || evaluate_if_due(r);
        ending = r->progress->finished || stop_signal();
        failed = failed || save_what_is_due(r, ending);
    }
    if (failed && !r->has_diverged && r->last_iteration < r->progress->iteration)
        save_last(r);
    return failed;
}

static void start_reporting(run *r)
{
    r->reporter = (reporter){&r->project, r->progress, .on_terminal = terminal_width(), .score = -1};
    for (int i = 0; i < r->history.count && r->progress->best_score >= 0 && !r->best.is_rescored; i++)
        if (r->history.points[i].score >= 0)
            r->reporter.score = r->history.points[i].score;
    report_start(&r->reporter, r->backup.prefix);
}

static int train(run *r)
{
    start_reporting(r);
    int failed = iterate(r);
    failed |= give_order(r, END);
    if (!r->progress->finished || r->checkpoint_iteration < r->progress->iteration)
        print_how_to_resume(r);
    else if (evaluation_is_due(r))
        print_how_to_evaluate(r);
    else if (!failed)
        report_end(&r->reporter, r->backup.prefix);
    if (failed || stop_signal())
        return failed ? 1 : 128 + stop_signal();
    if (r->progress->unreadable)
        failed = fail("%d of the images to train on could not be read, and were left out", r->progress->unreadable);
    return r->unreadable ? fail("%d of the images to evaluate could not be read", r->unreadable) : failed;
}

/* -- The start -- */

static int check_flags(const arguments *args)
{
    if (args->port > 0)
        warning("-mjpeg_port has no effect: the chart is only written to a file");
    if (args->batch)
        warning("-batch has no effect on training, which takes batch and subdivisions from the cfg");
    if (args->chart && !has_extension(args->chart, ".png"))
        return fail("-chart %s: the chart's name must end in .png", args->chart);
    return launcher_problem(args) && fail("%s", launcher_problem(args));
}

/* Changes no run's files, as loading the trainer may still fail. _best is scored before that takes the memory. */
static int prepare_backup(run *r)
{
    const arguments *args = r->project.args;
    if (is_follower(args))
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
    uint64_t own = checksum_labels(CHECKSUM_START, p->valid), leaders = own;
    return share_bytes(p->args, 0, &leaders, sizeof leaders) ||
           (own != leaders &&
            fail("its images to evaluate are not rank 0's; give every rank the same files and flags"));
}

static int load_trainer(run *r)
{
    const arguments *args = r->project.args;
    const char *weights = args->count > 2 ? args->words[2] : NULL;
    dn_options network = {0};
    dn_train_options options = {&network, (uint64_t)args->seed, .clear = args->clear};
    dn_error error;
    options.cache_bytes = args->cache < 0 ? 0 : args->cache ? mebibytes(args->cache) : 1;
    options.ranks = ranks_of(args);
    if (any_failed(args, network_options(&network, args)))
        return 1;
    if (dn_trainer_load(&r->trainer, args->words[1], weights, r->project.train, &options, &error))
        return fail("%s", error.message);
    r->progress = dn_trainer_progress(r->trainer);
    check_precision(args, r->progress->device_name, r->progress->backend, r->progress->precision);
    r->last_iteration = r->progress->iteration;
    if (r->progress->iteration)
        note_checkpoint(r, weights);
    return 0;
}

/* A rescored _best may soon be replaced, though it is still the best on the earlier validation set. */
static int adopt_best_score(run *r)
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

/* A cfg that is given as PREFIX.run.cfg is its own record. */
static int start_files(run *r)
{
    const char *prefix = r->backup.prefix;
    char cfg[RUN_PATH_BYTES];
    if (is_follower(r->project.args))
        return 0;
    return claim_backup(&r->backup, r->progress->iteration > 0, &r->history.charts) || adopt_best_score(r) ||
           open_history(&r->history, prefix, r->progress) || write_run_record(prefix, r->project.args, &r->best) ||
           (!find_input(run_path(cfg, prefix, ".run.cfg")) && write_run_cfg(prefix, r->backup.cfg_text));
}

int run_train(const arguments *args)
{
    run r = {0};
    int status =
        any_failed(args, check_flags(args) || open_project(&r.project, args, TO_TRAIN) || prepare_backup(&r)) ||
        any_failed(args, compare_validation_sets(&r.project)) || load_trainer(&r);
    if (!status) {
        catch_stop_signals("\nSaving after this iteration. Another Ctrl-C ends at once, without saving.\n");
        status = any_failed(args, start_files(&r));
    }
    if (!status)
        status = is_follower(args) ? follow(&r) : train(&r);
    int unwritten = close_history(&r.history);
    close_backup(&r.backup);
    dn_trainer_free(r.trainer);
    close_project(&r.project);
    return status ? status : unwritten;
}
