/* The update, and what freezes it. The judge of several steps asks for a bare gradient at each, and does
 * the rest itself. */
#include "../support/training.h"

#include <math.h>
#include <string.h>

enum { SIDE = 4, BATCH = 2 };

static const char *three_layers(const char *second_keys)
{
    return test_text("[conv] filters=5 size=2 batch_normalize=1 activation=tanh "
                     "[conv] filters=18 size=2 batch_normalize=1 activation=tanh %s "
                     "[conn] output=3 activation=linear [cost]",
                     second_keys);
}

static model model_with(const char *settings, const char *second_keys)
{
    return untrained_model(
        training_cfg(SIDE, SIDE, test_text("%s batch=%d", settings, BATCH), three_layers(second_keys)));
}

/* What the cfg under test should amount to. Layers are bits. */
typedef struct rule {
    double momentum, decay, clip, second_rate;
    int adam, decouples_decay;
    int frozen, frozen_steps; /* these layers rest for so many steps */
} rule;

typedef struct moments {
    double first, second;
} moments;

static double updated(rule r, dn_parameter array, double w, double descent, moments *m, double rate, int n)
{
    rate *= array.layer == 1 && r.second_rate ? r.second_rate : 1;
    if (r.adam) {
        double d = BATCH * (descent - (r.decouples_decay ? 0 : r.decay * w));
        w -= r.decouples_decay && array.role == DN_WEIGHTS ? rate * r.decay * w : 0;
        m->first = .8 * m->first + .2 * d;
        m->second = .9 * m->second + .1 * d * d;
        return w + rate * m->first / (1 - pow(.8, n)) / (sqrt(m->second / (1 - pow(.9, n))) + .01);
    }
    m->first = r.momentum * m->first + descent - (array.role == DN_WEIGHTS ? r.decay * w : 0);
    w += rate * m->first;
    return r.clip && array.layer == 1 && array.role == DN_WEIGHTS ? fmax(-r.clip, fmin(w, r.clip)) : w;
}

static void check_updates(dn_options device, const char *settings, const char *second_keys, rule r)
{
    dn_dataset *dataset = noise_dataset(1, SIDE, SIDE);
    model m = model_with(test_text("%s learning_rate=.05", settings), second_keys), bare = model_with("", "");
    dn_trainer *trainer = trainer_on(device, m, dataset);
    moments *memory = test_memory(value_count(m) * sizeof *memory);
    for (int n = 1; n <= 6; n++) {
        snapshot descent = first_change((dn_options){.isa = DN_ISA_PLAIN}, bare, dataset, NULL);
        double rate = take_steps(trainer, 1)->rate;
        snapshot got = snapshot_of(trainer);
        for (const dn_parameter *array = got.arrays; array < got.arrays + got.array_count; array++) {
            size_t first = (size_t)(array->values - got.values), count = length_of(*array);
            if (is_statistic(*array))
                continue;
            for (size_t i = first; i < first + count && !(r.frozen >> array->layer & 1 && n <= r.frozen_steps); i++)
                bare.values[i] = (float)updated(r, *array, bare.values[i], descent.values[i], &memory[i], rate, n);
            check_values(test_text("step %d, layer %d, role %d of %s", n, array->layer, (int)array->role, m.cfg),
                         array->values, bare.values + first, count, 2e-4);
        }
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

DEVICE_TEST(sgd_has_momentum_and_decays_only_weights)
{
    check_updates(device, "momentum=.8", "", (rule){.momentum = .8});
    check_updates(device, "decay=.3", "", (rule){.decay = .3});
    check_updates(device, "momentum=.7 decay=.2 policy=exp gamma=.7", "", (rule){.momentum = .7, .decay = .2});
}

DEVICE_TEST(adam_follows_its_moments)
{
    check_updates(device, "adam=1 B1=.8 B2=.9 eps=.01 decay=.1 momentum=.5", "", (rule){.adam = 1, .decay = .1});
}

DEVICE_TEST(adamw_decays_only_weights_and_apart_from_its_moments)
{
    check_updates(device, "adamw=1 B1=.8 B2=.9 eps=.01 decay=.6 momentum=.5 policy=cosine max_batches=8",
                  "learning_rate=.5", (rule){.adam = 1, .decouples_decay = 1, .decay = .6, .second_rate = .5});
}

DEVICE_TEST(a_layer_has_its_own_rate_and_clip)
{
    check_updates(device, "momentum=.5 decay=.1", "learning_rate=.25",
                  (rule){.momentum = .5, .decay = .1, .second_rate = .25});
    check_updates(device, "momentum=.5", "clip=.2", (rule){.momentum = .5, .clip = .2});
}

DEVICE_TEST(a_layer_may_wait_for_its_first_update)
{
    rule r = {.momentum = .8, .decay = .1, .frozen = 2, .frozen_steps = 3};
    check_updates(device, "momentum=.8 decay=.1", "dont_update=3", r);
    check_updates(device, "momentum=.8 decay=.1 burn_in=2", "burnin_update=2", r);
    check_updates(device, "momentum=.8 decay=.1", "train_only_bn=1",
                  (rule){.momentum = .8, .decay = .1, .frozen = 3, .frozen_steps = 6});
}

/* A letter for each array: its role if a step changes it, or else a dot. */
static const char *changed_arrays(dn_trainer *trainer)
{
    snapshot before = snapshot_of(trainer);
    take_steps(trainer, 1);
    snapshot after = snapshot_of(trainer);
    char *letters = test_memory((size_t)after.array_count + 1);
    for (int i = 0; i < after.array_count; i++) {
        dn_parameter array = after.arrays[i];
        letters[i] = '.';
        for (size_t j = 0; j < length_of(array); j++)
            if (array.values[j] != before.arrays[i].values[j])
                letters[i] = "bwsmv"[array.role];
    }
    return letters;
}

/* `wanted` has the letters of each step, parted by spaces. */
static void check_changes(dn_options device, const char *settings, const char *second_keys, const char *wanted)
{
    dn_dataset *dataset = noise_dataset(3, SIDE, SIDE);
    dn_trainer *trainer =
        trainer_on(device, model_with(test_text("%s learning_rate=.05", settings), second_keys), dataset);
    const char *got = changed_arrays(trainer);
    while (strlen(got) < strlen(wanted))
        got = test_text("%s %s", got, changed_arrays(trainer));
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    if (strcmp(got, wanted))
        FAIL("with %s, the steps change %s, not %s", second_keys, got, wanted);
}

DEVICE_TEST(stopbackward_freezes_all_that_is_before_it)
{
    check_changes(device, "", "", "bsmvwbsmvwbw");
    check_changes(device, "", "stopbackward=1", ".......mv.bw .......mv.bw");
    check_changes(device, "decay=.1", "stopbackward=1", ".......mvwbw");
    check_changes(device, "decay=.1 adam=1", "stopbackward=1", ".......mv.bw");
    check_changes(device, "clip=.01", "stopbackward=1", ".......mvwbw");
}

DEVICE_TEST(stopbackward_may_end_at_an_iteration)
{
    dn_dataset *dataset = noise_dataset(3, SIDE, SIDE);
    dn_trainer *trainer = trainer_on(device, model_with("learning_rate=.05", "stopbackward=4"), dataset);
    for (int n = 1; n <= 6; n++) { /* Darknet counts an iteration before it runs it */
        const char *got = changed_arrays(trainer);
        if ((got[0] == 'b') != (n >= 4) || (got[4] == 'w') != (n >= 4) || (got[9] == 'w') != (n >= 4))
            FAIL("step %d changes %s", n, got);
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

DEVICE_TEST(statistics_move_in_layers_without_a_gradient)
{
    check_changes(device, "", "onlyforward=1", "..mv...mv.bw");
    check_changes(device, "decay=.1", "train_only_bn=1", "..mv...mv.bw");
}

DEVICE_TEST(frozen_layers_run_as_they_do_in_inference)
{
    const char *layers =
        "[conv] filters=5 batch_normalize=1 [dropout] [conn] output=3 stopbackward=1 [conn] output=2 [cost]";
    model m = untrained_model(training_cfg(SIDE, SIDE, "batch=2", layers));
    dn_image image = noise_image(1, SIDE, SIDE);
    dn_dataset *dataset = dataset_of(image, &(dn_label){.class_id = 0}, 1);
    float loss, *output = forward_once(m, device, planes_of(image));
    first_change(device, m, dataset, &loss);
    dn_dataset_free(dataset);
    CHECK_NEAR(loss, pow(1 - output[0], 2) + pow(output[1], 2), 1e-5);
}

/* -- Averages and subdivisions -- */

static dn_trainer *trainer_near_half_way(dn_options device, const char *settings, const dn_dataset *dataset)
{
    const char *cfg = training_cfg(SIDE, SIDE, test_text("learning_rate=.05 max_batches=2010 %s", settings),
                                   "[conv] filters=3 size=4 activation=tanh [cost]");
    return trainer_on(device, having_seen(random_model(cfg), 1002), dataset);
}

/* Averaging starts at iteration 1005, and its result takes over at 1010. */
DEVICE_TEST(a_running_mean_of_the_weights_takes_over_near_the_end)
{
    dn_dataset *dataset = noise_dataset(5, SIDE, SIDE);
    dn_trainer *trainer = trainer_near_half_way(device, "ema_alpha=.6", dataset);
    dn_trainer *twin = trainer_near_half_way(device, "", dataset);
    dn_error error;
    CHECK(!take_steps(trainer, 2)->averaging && !take_steps(twin, 2)->averaging);
    CHECK(dn_trainer_save(trainer, "mean.weights", DN_SAVE_AVERAGE, &error) == DN_ERROR_ARGUMENT);
    float *mean = snapshot_of(twin).values;
    for (int n = 1005; n <= 1010; n++) {
        CHECK(take_steps(trainer, 1)->averaging && !take_steps(twin, 1)->averaging);
        snapshot live = snapshot_of(twin);
        for (size_t i = 0; i < live.count; i++)
            mean[i] = n == 1005 ? live.values[i] : .6f * mean[i] + .4f * live.values[i];
        CHECK_OK(dn_trainer_save(trainer, "mean.weights", DN_SAVE_AVERAGE, &error));
        check_values("the saved mean", (float *)read_file("mean.weights").bytes + 5, mean, live.count, 1e-4);
        check_values("the live weights", snapshot_of(trainer).values, n < 1010 ? live.values : mean, live.count, 1e-4);
    }
    dn_trainer_free(twin);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* The decay is 0 for 12 updates, and then 1 - 12 / the updates so far, up to its limit. */
DEVICE_TEST(with_ema_decay_the_average_is_what_is_lent_run_and_saved)
{
    dn_dataset *dataset = noise_dataset(5, SIDE, SIDE);
    const model m = model_with("learning_rate=.05 momentum=.5 batch_norm_momentum=.2 ema_decay=.4", "");
    dn_trainer *trainer = trainer_on(device, m, dataset);
    dn_trainer *twin =
        trainer_on(device, model_with("learning_rate=.05 momentum=.5 batch_norm_momentum=.2", ""), dataset);
    float *mean = snapshot_of(trainer).values;
    const float *input = random_values(1, 3 * (size_t)SIDE * SIDE);
    dn_net *net;
    dn_error error;
    CHECK(!memcmp(mean, m.values, value_count(m) * sizeof *mean));
    for (int updates = 0; updates < 26; updates++) {
        const float decay = updates < 12 ? 0 : fminf(1 - 12.f / (float)updates, .4f);
        CHECK(take_steps(trainer, 1)->loss == take_steps(twin, 1)->loss);
        const snapshot live = snapshot_of(twin), lent = snapshot_of(trainer);
        for (size_t i = 0; i < live.count; i++)
            mean[i] = decay * mean[i] + (1 - decay) * live.values[i];
        check_values("the lent weights", lent.values, mean, live.count, 1e-5);
        CHECK_OK(dn_trainer_net(trainer, &net, &error));
        check_values("the lent network", forward(net, input, 1),
                     forward_once(model_of(m.cfg, mean, live.count), device, input), 3, 1e-4);
        CHECK_OK(dn_trainer_save(trainer, "mean.weights", (dn_save)(updates % 3), &error));
        CHECK(!memcmp(read_file("mean.weights").bytes + 20, lent.values, lent.count * sizeof *lent.values));
    }
    dn_trainer_free(twin);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

DEVICE_TEST(subdivisions_do_not_change_a_step_without_batch_norm)
{
    const char *layers = "[conv] filters=5 size=3 activation=tanh [conn] output=3 [cost]";
    dn_dataset *dataset = noise_dataset(1, SIDE, SIDE);
    snapshot changes[3];
    for (int i = 0; i < COUNT(changes); i++) {
        const char *settings = test_text("batch=6 subdivisions=%d decay=.1", 1 + i);
        changes[i] = first_change(device, untrained_model(training_cfg(SIDE, SIDE, settings, layers)), dataset, NULL);
        check_values(settings, changes[i].values, changes[0].values, changes[0].count, 1e-4);
    }
    dn_dataset_free(dataset);
}

/* One image in twenty has an object, whose deltas leap above the background's. */
DEVICE_TEST(the_momentum_does_not_repeat_a_leap_in_a_detectors_deltas)
{
    const dn_label object = {.box = {.5f, .5f, .5f, .5f}};
    dn_dataset *dataset = dataset_of(flat_image(4, 4, 0, 0, 0), &object, 1);
    for (int i = 1; i < 20; i++)
        add_image(dataset, flat_image(4, 4, 0, 0, 0), NULL, 0);
    const char *cfg = training_cfg(4, 4, "learning_rate=.01 momentum=.5",
                                   "[conv] filters=6 activation=linear [yolo] classes=1 anchors=2,2 jitter=0");
    dn_trainer *trainer = trainer_on(device, (model){.cfg = cfg}, dataset);
    double objectness[3] = {0}; /* its bias before the leap, after it, and a step later */
    take_steps(trainer, 25);
    do
        objectness[0] = array_of(snapshot_of(trainer), 0, DN_BIASES).values[4];
    while (!take_steps(trainer, 1)->losses[0].positives);
    objectness[1] = array_of(snapshot_of(trainer), 0, DN_BIASES).values[4];
    CHECK(!take_steps(trainer, 1)->losses[0].positives);
    objectness[2] = array_of(snapshot_of(trainer), 0, DN_BIASES).values[4];
    CHECK(objectness[1] - objectness[0] > .005);
    CHECK_NEAR(objectness[2], objectness[1], .0001);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}
