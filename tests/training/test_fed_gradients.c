/* The gradients of the rare layers, through time and down to the input, by dn_trainer_feed. */
#include "../support/rare_layers.h"

#include <math.h>
#include <string.h>

static const dn_options plain = {.isa = DN_ISA_PLAIN};

typedef struct experiment {
    dn_options device;
    model m;
    fed_batch fed;
    dn_trainer *fixed;
} experiment;

static experiment experiment_on(dn_options device, const char *cfg, uint64_t seed)
{
    experiment e = {.device = device, .m = untrained_model(cfg)};
    dn_trainer *trainer = trainer_on(plain, e.m, NULL);
    e.fed = random_fed_batch(trainer, seed);
    dn_trainer_free(trainer);
    return e;
}

/* The deltas of a [cost] are the negative gradient of half its loss. */
static double half_loss(const void *context)
{
    const experiment *e = context;
    dn_trainer *trainer = trainer_on(e->device, e->m, NULL);
    double loss = feed(trainer, e->fed, NULL);
    dn_trainer_free(trainer);
    return loss / 2;
}

/* A value may lie right on a kink. Other inputs move it away, while a wrong gradient stays wrong. */
static void check_gradient(dn_options device, const char *cfg)
{
    const char *mistake = "";
    for (int seed = 1; mistake && seed <= 3; seed++) {
        experiment e = experiment_on(device, cfg, seed);
        float loss;
        snapshot change = fed_change(device, e.m, e.fed, &loss);
        mistake = gradient_mistake(half_loss, &e, e.m, change, loss);
    }
    if (mistake)
        FAIL("%s, in %s", mistake, cfg);
}

DEVICE_TEST(gradients_pass_through_the_rare_layers_and_through_time)
{
    if (device.backend)
        skip_test("a GPU would take minutes to load so many trainers");
    for (int i = 0; i < COUNT(rare_layers) - SIGNED_LAYERS; i++)
        check_gradient(device, rare_cfg("batch=4 time_steps=3", i));
}

FAST_DEVICE_TEST(the_rare_layers_learn_as_their_plain_definitions_do)
{
    device.threads = 2;
    for (int i = 0; i < COUNT(rare_layers); i++) {
        experiment e = experiment_on(device, rare_cfg("batch=10 subdivisions=2 time_steps=4", i), 1);
        float loss, wanted_loss;
        check_same_change(e.m.cfg, fed_change(device, e.m, e.fed, &loss), fed_change(plain, e.m, e.fed, &wanted_loss));
        check_values(e.m.cfg, &loss, &wanted_loss, 1, 2e-4);
    }
}

enum { FIXED_BATCH = 2, FIXED_INPUTS = FIXED_BATCH * 5 * 4 * 3 };

/* Input deltas are those of each sample's own loss, not of the mean. */
static double half_sum_of_losses(const void *context)
{
    const experiment *e = context;
    float deltas[FIXED_INPUTS];
    return FIXED_BATCH * feed(e->fixed, e->fed, deltas) / 2.;
}

static float *input_deltas(dn_options device, model m, fed_batch fed)
{
    float *deltas = test_memory(FIXED_INPUTS * sizeof *deltas);
    dn_trainer *trainer = fixed_trainer(device, m, FIXED_BATCH);
    feed(trainer, fed, deltas);
    dn_trainer_free(trainer);
    return deltas;
}

DEVICE_TEST(a_fixed_trainer_gives_the_gradient_of_the_input_and_learns_nothing)
{
    for (int i = 0; i < COUNT(rare_layers) - SIGNED_LAYERS; i++) {
        experiment e = experiment_on(device, rare_cfg("batch=2", i), 1);
        float deltas[FIXED_INPUTS];
        e.fixed = fixed_trainer(device, e.m, FIXED_BATCH);
        float loss = feed(e.fixed, e.fed, deltas);
        const char *mistake =
            slope_mistake((slope_test){half_sum_of_losses, &e, e.fed.inputs, deltas, FIXED_INPUTS}, loss);
        snapshot after = snapshot_of(e.fixed);
        dn_trainer_free(e.fixed);
        if (mistake)
            FAIL("%s, in %s", mistake, e.m.cfg);
        check_values(e.m.cfg, after.values, e.m.values, after.count, 0);
    }
}

DEVICE_TEST(a_trainer_may_end_after_some_layers)
{
    const char *stem = "[conv] filters=4 size=3 batch_normalize=1 activation=tanh [maxpool] size=2";
    experiment e = experiment_on(device, training_cfg(5, 4, "batch=2", test_text("%s [cost]", stem)), 1);
    model whole = untrained_model(training_cfg(5, 4, "", test_text("%s [conv] filters=6 [yolo] classes=1", stem)));
    memcpy(whole.values, e.m.values, value_count(e.m) * sizeof(float));
    dn_trainer *trainer;
    dn_error error;
    float deltas[FIXED_INPUTS];
    device.batch = FIXED_BATCH;
    CHECK_OK(
        try_trainer(&trainer, whole, NULL, (dn_train_options){.network = &device, .fixed = 1, .layers = 2}, &error));
    CHECK(dn_trainer_progress(trainer)->targets == 3 * 2 * 4);
    feed(trainer, e.fed, deltas);
    dn_trainer_free(trainer);
    check_values(whole.cfg, deltas, input_deltas(plain, e.m, e.fed), FIXED_INPUTS, 1e-4);
}

/* An ordinary convolution with the weights that a binary one uses. */
static model binarized_twin(model m, const char *cfg, int filters, int length)
{
    model twin = having_seen(m, 0);
    twin.cfg = cfg;
    for (float *row = twin.values + filters; filters--; row += length) {
        float size = 0;
        for (int i = 0; i < length; i++)
            size += fabsf(row[i]) / (float)length;
        for (int i = 0; i < length; i++)
            row[i] = row[i] > 0 ? size : -size;
    }
    return twin;
}

DEVICE_TEST(gradients_pass_straight_through_signs)
{
    for (int xnor = 0; xnor < 2; xnor++) {
        const char *layers = "[conv] filters=5 size=2 activation=tanh %s=%d [cost]", *key = xnor ? "xnor" : "binary";
        experiment e = experiment_on(device, training_cfg(5, 4, "batch=2", test_text(layers, key, 1)), 1);
        model twin = binarized_twin(e.m, training_cfg(5, 4, "batch=2", test_text(layers, key, 0)), 5, 12);
        float signs[FIXED_INPUTS], loss, wanted_loss;
        for (int i = 0; i < FIXED_INPUTS; i++)
            signs[i] = e.fed.inputs[i] > 0 ? 1 : -1;
        fed_batch twins = {xnor ? signs : e.fed.inputs, e.fed.targets};
        check_same_change(e.m.cfg, fed_change(device, e.m, e.fed, &loss), fed_change(plain, twin, twins, &wanted_loss));
        CHECK_NEAR(loss, wanted_loss, 1e-4 * wanted_loss);

        float *wanted = input_deltas(plain, twin, twins);
        for (int i = 0; xnor && i < FIXED_INPUTS; i++)
            wanted[i] *= fabsf(e.fed.inputs[i]) < 1;
        check_values(e.m.cfg, input_deltas(device, e.m, e.fed), wanted, FIXED_INPUTS, 1e-4);
    }
}

DEVICE_TEST(logistic_gives_the_gradient_of_its_cross_entropy)
{
    float biases[8] = {.5f, -2, 1, 3}, input = 0, targets[4] = {1, 0, .25f, 0}, deltas[4], loss, wanted_loss = 0;
    const char *cfg =
        cfg_of(1, 1, 1, "learning_rate=1 decay=0 max_batches=9 [conn] output=4 activation=linear [logistic]");
    for (int i = 0; i < 4; i++) {
        float p = 1 / (1 + expf(-biases[i]));
        deltas[i] = targets[i] - p;
        wanted_loss -= targets[i] * logf(p) + (1 - targets[i]) * logf(1 - p);
    }
    snapshot change = fed_change(device, having_seen(model_of(cfg, biases, 8), 0), (fed_batch){&input, targets}, &loss);
    check_values(cfg, change.values, deltas, 4, 1e-5);
    CHECK_NEAR(loss, wanted_loss, 1e-4);
}
