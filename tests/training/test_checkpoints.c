/* Nothing is lost: runs repeat to the byte, checkpoints resume, and failures leave the last good one. */
#include "../support/files.h"
#include "../support/training.h"

#include <errno.h>
#include <math.h>

typedef struct run {
    dn_options device;
    const char *settings, *weights;
    dn_train_options options;
    dn_dataset *dataset;
    dn_trainer *trainer;
    int is_anchor_free;
} run;

static dn_status try_start(run *r, dn_error *error)
{
    r->dataset = r->dataset
                     ? r->dataset
                     : load_dataset(write_noise_dataset(6, 40, 36), (dn_dataset_options){.hooks = r->device.hooks});
    r->device.threads = r->device.threads ? r->device.threads : 2;
    r->device.oversubscribe = 1;
    r->options.network = &r->device;
    r->options.cache_bytes = r->options.cache_bytes ? r->options.cache_bytes : SMALL_CACHE;
    const char *cfg =
        write_text("run.cfg", (r->is_anchor_free ? anchor_free_cfg : stochastic_cfg)(r->settings ? r->settings : ""));
    return dn_trainer_load(&r->trainer, cfg, r->weights, r->dataset, &r->options, error);
}

static const dn_progress *start(run *r, int steps)
{
    dn_error error;
    CHECK_OK(try_start(r, &error));
    return take_steps(r->trainer, steps);
}

static void stop(run *r)
{
    dn_trainer_free(r->trainer);
    dn_dataset_free(r->dataset);
    r->dataset = NULL;
}

/* Saves a checkpoint and stops. */
static file_content finish(run *r, const char *path)
{
    dn_error error;
    CHECK_OK(dn_trainer_save(r->trainer, path, DN_SAVE_CHECKPOINT, &error));
    stop(r);
    return read_file(path);
}

static file_content train(run r, int steps, const char *path)
{
    start(&r, steps);
    return finish(&r, path);
}

static const char *weights_at(int iteration)
{
    model m = having_seen(random_model(stochastic_cfg("")), 4 * (uint64_t)iteration);
    return write_file("start.weights", m.weights, m.weights_bytes);
}

DEVICE_TEST(the_seed_decides_every_byte)
{
    file_content first = train((run){device, .options.seed = 7}, 3, "a.weights");
    CHECK(same_content(first, train((run){device, .options.seed = 7}, 3, "b.weights")));
    CHECK(same_content(read_file("a.weights.state"), read_file("b.weights.state")));
    CHECK(!same_content(first, train((run){device, .options.seed = 8}, 3, "b.weights")));
}

/* From iteration 1005 to 1023, with new sizes and the mean's start at 1010, and the mean's end at 1020. */
FAST_DEVICE_TEST(a_resumed_run_equals_an_unbroken_one)
{
    for (int adam = 0; adam < 2; adam++) {
        run whole = {device, test_text("adam=%d", adam), weights_at(1005), .options.seed = 5}, parts = whole;
        float average_loss = start(&whole, 18)->average_loss;
        file_content wanted = finish(&whole, "whole.weights");
        for (const char *steps = "\2\3\4\1\5"; *steps; steps++) {
            train(parts, *steps, "part.weights");
            parts.weights = "part.weights";
            parts.options.seed = 0;
        }
        const dn_progress *p = start(&parts, 3);
        CHECK(p->iteration == 1023 && p->seen == 4 * 1023 && p->seed == 5 && p->average_loss == average_loss);
        CHECK(same_content(finish(&parts, "part.weights"), wanted));
        CHECK(same_content(read_file("part.weights.state"), read_file("whole.weights.state")));
    }
}

/* Its 30 iterations have the start of averaging at 13, and the end of mosaics at 15. */
FAST_DEVICE_TEST(a_resumed_run_with_averaged_weights_equals_an_unbroken_one)
{
    run whole = {device, .options.seed = 5, .is_anchor_free = 1}, parts = whole;
    file_content wanted = train(whole, 25, "whole.weights");
    for (const char *steps = "\1\15\2\5\4"; *steps; steps++) {
        train(parts, *steps, "part.weights");
        parts.weights = "part.weights";
        parts.options.seed = 0;
    }
    CHECK(same_content(read_file("part.weights"), wanted));
    CHECK(same_content(read_file("part.weights.state"), read_file("whole.weights.state")));
    CHECK(read_file("part.weights.state").bytes[8] == 2);
}

static void check_net_has_the_weights(run *r)
{
    dn_net *own, *loaded;
    dn_error error;
    CHECK_OK(dn_trainer_net(r->trainer, &own, &error));
    CHECK_OK(dn_trainer_save(r->trainer, "now.weights", DN_SAVE_WEIGHTS, &error));
    CHECK_OK(dn_net_load(&loaded, "run.cfg", "now.weights", &r->device, &error));
    const float *input = planes_of(noise_image(1, 32, 32));
    float got[14 * 4 * 4], wanted[COUNT(got)];
    CHECK_OK(dn_forward(own, input, 1, &error) || dn_net_read(own, 5, got, 1, &error));
    CHECK_OK(dn_forward(loaded, input, 1, &error) || dn_net_read(loaded, 5, wanted, 1, &error));
    check_values("the trainer's network", got, wanted, COUNT(got), 1e-4);
    dn_net_free(loaded);
}

DEVICE_TEST(looking_at_a_run_shows_its_weights_and_does_not_change_it)
{
    run r = {.device = device};
    start(&r, 0);
    for (int i = 0; i < 3; i++) {
        take_steps(r.trainer, 1);
        check_net_has_the_weights(&r);
        preview_of(r.trainer, 1);
        CHECK(!memcmp(snapshot_of(r.trainer).values, read_file("now.weights").bytes + 20,
                      read_file("now.weights").count - 20));
    }
    CHECK(same_content(finish(&r, "a.weights"), train((run){.device = device}, 3, "b.weights")));
}

TEST(the_size_of_the_cache_changes_no_byte)
{
    file_content wanted = train((run){0}, 6, "a.weights");
    for (size_t bytes = 1; bytes < 20000; bytes += 12000) {
        run r = {.options.cache_bytes = bytes};
        CHECK(start(&r, 6)->cached_bytes <= bytes);
        CHECK(same_content(finish(&r, "b.weights"), wanted));
    }
}

TEST(finished_weights_need_clear)
{
    run r = {.weights = weights_at(2020)};
    dn_error error;
    CHECK(try_start(&r, &error) && !r.trainer);
    CHECK_CONTAINS(error.message, "`clear`");
    r.options.clear = 1;
    CHECK(start(&r, 1)->iteration == 1);
    stop(&r);
}

TEST(clear_forgets_the_state_too)
{
    file_content weights = train((run){.options.seed = 3}, 4, "a.weights");
    write_file("bare.weights", weights.bytes, weights.count);
    CHECK(same_content(train((run){.weights = "a.weights", .options.clear = 1}, 2, "b.weights"),
                       train((run){.weights = "bare.weights", .options.clear = 1}, 2, "c.weights")));
}

/* The state beside "a.weights" is set aside with a warning, and the run goes on as from the weights alone. */
static void check_run_ignores_state(run r, file_content state, size_t count)
{
    file_content weights = read_file("a.weights");
    write_file("a.weights.state", state.bytes, count);
    write_file("bare.weights", weights.bytes, weights.count);
    warning_log *log = new_warning_log();
    r.weights = "bare.weights";
    file_content wanted = train(r, 2, "c.weights");
    r.weights = "a.weights";
    r.device.hooks = &log->hooks;
    CHECK(same_content(train(r, 2, "b.weights"), wanted));
    CHECK_CONTAINS(log->text, "a.weights.state");
}

static void check_state_is_ignored(file_content state, size_t count)
{
    check_run_ignores_state((run){0}, state, count);
}

DEVICE_TEST(without_its_state_a_run_goes_on_from_the_averaged_weights)
{
    run r = {device, .is_anchor_free = 1};
    file_content weights = train(r, 20, "a.weights"), state = read_file("a.weights.state");
    state.bytes[state.count - 100] ^= 2; /* in the parameters that are not averaged */
    check_run_ignores_state(r, state, state.count);
    r.weights = "bare.weights";
    r.settings = "learning_rate=0 learning_rate_min=0 batch_norm_momentum=0";
    CHECK(!memcmp(train(r, 1, "b.weights").bytes + 20, weights.bytes + 20, weights.count - 20));
}

TEST(a_state_is_not_used_once_ema_decay_is_set_or_removed)
{
    static const char *const settings[] = {"", "ema_decay=0", "ema_decay=0 ema_alpha=.5 max_batches=26"};
    for (int i = 0; i < 4; i++) {
        train((run){.settings = settings[i % 2 ? 1 + i / 2 : 0], .is_anchor_free = 1}, 20, "a.weights");
        file_content state = read_file("a.weights.state");
        CHECK(state.bytes[8] == 2 - i % 2);
        check_run_ignores_state((run){.settings = settings[i % 2 ? 0 : 1 + i / 2], .is_anchor_free = 1}, state,
                                state.count);
    }
}

TEST(a_state_of_other_weights_is_not_used)
{
    train((run){.options.seed = 3}, 3, "earlier.weights");
    train((run){.options.seed = 4}, 4, "other.weights");
    train((run){.options.seed = 3}, 4, "a.weights");
    file_content earlier = read_file("earlier.weights.state"), other = read_file("other.weights.state");
    check_state_is_ignored(earlier, earlier.count);
    check_state_is_ignored(other, other.count);
}

TEST(a_cut_state_is_not_used)
{
    train((run){.options.seed = 3}, 4, "a.weights");
    file_content state = read_file("a.weights.state");
    const size_t counts[] = {0, 10, state.count / 2, state.count - 1};
    for (int i = 0; i < COUNT(counts); i++)
        check_state_is_ignored(state, counts[i]);
}

TEST(a_state_with_any_word_damaged_is_not_used)
{
    train((run){.options.seed = 3}, 4, "a.weights");
    file_content state = read_file("a.weights.state");
    for (size_t at = 12; at < state.count; at += at < 96 ? 4 : state.count / 5) {
        state.bytes[at] ^= 2;
        check_state_is_ignored(state, state.count);
        state.bytes[at] ^= 2;
    }
}

/* Neighbouring words of the momentum, which starts at byte 88. */
TEST(a_state_with_two_words_swapped_is_not_used)
{
    for (size_t at = 88; at < 88 + 6 * 4; at += 4) {
        train((run){.options.seed = 3}, 4, "a.weights");
        file_content state = read_file("a.weights.state");
        char words[8];
        memcpy(words, state.bytes + at, 8);
        CHECK(memcmp(words, words + 4, 4) != 0);
        memcpy(state.bytes + at, words + 4, 4);
        memcpy(state.bytes + at + 4, words, 4);
        check_state_is_ignored(state, state.count);
    }
}

TEST(a_state_of_a_newer_version_is_refused)
{
    train((run){0}, 1, "a.weights");
    file_content state = read_file("a.weights.state");
    state.bytes[8] = 3;
    write_file("a.weights.state", state.bytes, state.count);
    run r = {.weights = "a.weights"};
    dn_error error;
    CHECK(try_start(&r, &error));
    CHECK_CONTAINS(error.message, "a.weights.state");
    CHECK_CONTAINS(error.message, "version");
    stop(&r);
}

TEST(a_run_may_resume_with_another_optimiser_or_batch)
{
    train((run){0}, 4, "a.weights");
    run r = {.settings = "adam=1 batch=8", .weights = "a.weights"};
    CHECK(start(&r, 1)->iteration == 3);
    stop(&r);
}

static int keeps(run *r, double score)
{
    int saved = -1;
    dn_error error;
    take_steps(r->trainer, 1);
    CHECK_OK(dn_trainer_keep_best(r->trainer, score, "best.weights", &saved, &error));
    return saved;
}

TEST(the_best_weights_survive_worse_ones_and_a_resume)
{
    run r = {0};
    CHECK(start(&r, 0)->best_score == -1);
    CHECK(keeps(&r, 0) && keeps(&r, .5) && keeps(&r, .5) && !keeps(&r, .4));
    dn_error error;
    CHECK_OK(dn_trainer_save(r.trainer, "last.weights", DN_SAVE_CHECKPOINT, &error));
    CHECK(keeps(&r, .7));
    stop(&r);
    file_content best = read_file("best.weights");

    r.weights = "last.weights"; /* which is older than the best */
    CHECK(start(&r, 0)->best_score == .5);
    CHECK(!keeps(&r, .6) && !keeps(&r, NAN) && same_content(read_file("best.weights"), best));
    CHECK(keeps(&r, .8) && !same_content(read_file("best.weights"), best));
    stop(&r);

    r.options.clear = 1;
    start(&r, 0);
    CHECK(keeps(&r, .1));
    stop(&r);
}

/* Two epochs are three iterations. */
TEST(patience_ends_a_run_whose_score_has_not_risen_also_across_a_resume)
{
    run r = {.settings = "patience=2", .is_anchor_free = 1};
    const dn_progress *p = start(&r, 0);
    CHECK(keeps(&r, .3) && !keeps(&r, .2) && !keeps(&r, .1) && !p->finished && p->best_iteration == 1);
    CHECK(keeps(&r, .4) && keeps(&r, .4) && !p->finished && p->best_iteration == 4);
    finish(&r, "last.weights");

    r.weights = "last.weights";
    p = start(&r, 0);
    CHECK(!keeps(&r, .3) && !p->finished && !p->stopped_early);
    CHECK(!keeps(&r, .3) && p->finished && p->stopped_early && p->best_iteration == 4 && p->best_score == .4);
    CHECK(!dn_trainer_keep_best(r.trainer, .3, "best.weights", NULL, NULL) && p->finished && p->stopped_early);
    dn_trainer_set_best_score(r.trainer, -1);
    CHECK(keeps(&r, .1) && !p->finished && !p->stopped_early && p->best_iteration == 8);
    stop(&r);
}

TEST(a_run_without_patience_or_at_its_end_does_not_stop_early)
{
    for (int patience = 0; patience < 2; patience++) {
        run r = {.settings = test_text("patience=%d max_batches=4", 2 * patience), .is_anchor_free = 1};
        const dn_progress *p = start(&r, 0);
        CHECK(keeps(&r, .3) && !keeps(&r, .2) && !keeps(&r, .2) && !p->finished);
        CHECK(!keeps(&r, .2) && p->finished && !p->stopped_early);
        stop(&r);
    }
}

TEST(the_best_checkpoints_of_earlier_runs_are_all_kept_with_their_states)
{
    static const char *const paths[] = {"best.weights.previous", "best.weights.previous2", "best.weights"};
    file_content weights[COUNT(paths)], states[COUNT(paths)];
    for (int i = 0; i < COUNT(paths); i++) {
        run r = {.options.seed = 1 + (uint64_t)i};
        start(&r, 0);
        CHECK(keeps(&r, .5));
        stop(&r);
        weights[i] = read_file("best.weights");
        states[i] = read_file("best.weights.state");
    }
    for (int i = 0; i < COUNT(paths); i++) {
        CHECK(same_content(read_file(paths[i]), weights[i]));
        CHECK(same_content(read_file(test_text("%s.state", paths[i])), states[i]));
    }
}

TEST(a_best_score_that_is_set_replaces_the_saved_one)
{
    run r = {0};
    start(&r, 0);
    CHECK(keeps(&r, .9));
    stop(&r);
    r.weights = "best.weights";
    const dn_progress *progress = start(&r, 0);
    dn_trainer_set_best_score(r.trainer, .4);
    CHECK(progress->best_score == .4 && !keeps(&r, .3) && keeps(&r, .5));
    dn_trainer_set_best_score(r.trainer, -1);
    CHECK(progress->best_score == -1 && keeps(&r, .1));
    stop(&r);
    CHECK(start(&r, 0)->best_score == .1);
    stop(&r);
}

TEST(a_failed_save_leaves_both_files_and_the_run)
{
    run r = {0};
    dn_error error;
    start(&r, 1);
    dn_trainer_save(r.trainer, "no/such/folder.weights", DN_SAVE_CHECKPOINT, &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "no/such/folder.weights");
    write_text("blocked.weights", "old");
    make_folders("blocked.weights.state.draft/in/the/way");
    CHECK(dn_trainer_save(r.trainer, "blocked.weights", DN_SAVE_CHECKPOINT, &error) == DN_ERROR_FILE);
    CHECK_TEXT(read_file("blocked.weights").bytes, "old");
    take_steps(r.trainer, 1);
    stop(&r);
}

DEVICE_TEST(divergence_stops_the_run_and_no_checkpoint_holds_it)
{
    const char *layers = "[conv] filters=4 activation=linear [conn] output=2 activation=linear [cost]";
    dn_dataset *dataset = noise_dataset(2, 4, 4);
    dn_trainer *trainer =
        trainer_on(device, untrained_model(training_cfg(4, 4, "learning_rate=1000", layers)), dataset);
    dn_error error = {DN_OK, ""};
    for (int i = 0; i < 50 && !dn_trainer_step(trainer, &error); i++)
        if (dn_trainer_save(trainer, "good.weights", DN_SAVE_CHECKPOINT, &error))
            break;
    CHECK_ERROR(error, DN_ERROR_DIVERGED, "learning_rate");
    file_content good = read_file("good.weights");
    for (size_t i = 5; i < good.count / sizeof(float); i++)
        CHECK(isfinite(((float *)good.bytes)[i]));
    CHECK(dn_trainer_step(trainer, NULL) && dn_trainer_save(trainer, "good.weights", DN_SAVE_CHECKPOINT, NULL) &&
          dn_trainer_keep_best(trainer, 1, "good.weights", NULL, NULL));
    CHECK(same_content(read_file("good.weights"), good));
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(an_image_that_vanishes_is_named_once_and_the_run_goes_on)
{
    warning_log *log = new_warning_log();
    run r = {.device.hooks = &log->hooks, .options.cache_bytes = 1};
    start(&r, 1);
    int warnings = log->count;
    CHECK(!remove("noise/2.ppm"));
    take_steps(r.trainer, 12);
    stop(&r);
    CHECK_CONTAINS(log->text, "noise/2.ppm");
    CHECK(log->count == warnings + 1);
}

TEST(a_run_stops_when_all_images_have_vanished)
{
    run r = {.options.cache_bytes = 1};
    dn_error error = {DN_OK, ""};
    start(&r, 1);
    for (int i = 0; i < dn_dataset_count(r.dataset); i++)
        while (remove(dn_dataset_sample(r.dataset, i)->path))
            CHECK(errno == EACCES); /* on Windows, while the loader reads it */
    for (int i = 0; i < 50 && !error.status; i++)
        dn_trainer_step(r.trainer, &error);
    stop(&r);
    CHECK_ERROR(error, DN_ERROR_FILE, "noise/");
}
