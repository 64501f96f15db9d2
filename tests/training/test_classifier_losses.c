/* [softmax] and [cost], worked out by hand. The network's values are the biases of a layer without weights, so their
 * change is the delta. The image's class is 1. */
#include "../support/training.h"

#include <math.h>

enum { VALUES = 4 };

static const float inputs[VALUES] = {.5f, -.75f, 2, .25f};

static void check_loss(dn_options device, const char *settings, const char *layers, const float *deltas, double wanted)
{
    const char *cfg = training_cfg(1, 1, settings, test_text("[conn] output=%d activation=linear %s", VALUES, layers));
    float values[VALUES * 4] = {inputs[0], inputs[1], inputs[2], inputs[3]}, loss;
    dn_dataset *dataset = dataset_of(noise_image(1, 1, 1), &(dn_label){.class_id = 1}, 1);
    snapshot change = first_change(device, having_seen(model_of(cfg, values, COUNT(values)), 0), dataset, &loss);
    dn_dataset_free(dataset);
    check_values(cfg, change.values, deltas, VALUES, 1e-5);
    check_values(cfg, &loss, &(float){(float)wanted}, 1, 1e-5);
}

static float probability(int index, int first, int count, float temperature)
{
    float sum = 0;
    for (int i = first; i < first + count; i++)
        sum += expf(inputs[i] / temperature);
    return expf(inputs[index] / temperature) / sum;
}

DEVICE_TEST(a_cost_follows_its_type_and_scale)
{
    check_loss(device, "batch=3", "[cost]", (const float[]){-.5f, 1.75f, -2, -.25f}, 7.375);
    check_loss(device, "", "[cost] type=masked scale=2", (const float[]){-1, 3.5f, -4, -.5f}, 7.375);
    check_loss(device, "", "[cost] type=smooth scale=2", (const float[]){-1, 2, -2, -.5f}, .25 + 2.5 + 3 + .0625);
    check_loss(device, "", "[cost] type=L1", (const float[]){-1, 1, -1, -1}, 4.5);
    check_loss(device, "", "[cost] thresh=1.6", (const float[]){-.5f, 1.75f, -2, 0}, 7.375); /* 0.4 for each of four */
}

DEVICE_TEST(softmax_passes_its_error_straight_back)
{
    float plain[VALUES], warm[VALUES], grouped[VALUES];
    for (int i = 0; i < VALUES; i++) {
        plain[i] = (float)(i == 1) - probability(i, 0, VALUES, 1);
        warm[i] = (float)(i == 1) - probability(i, 0, VALUES, 3);
        grouped[i] = (float)(i == 1) - probability(i, i & 2, 2, 1);
    }
    check_loss(device, "batch=4 subdivisions=2", "[softmax]", plain, -logf(1 - plain[1]));
    check_loss(device, "", "[softmax] temperature=3", warm, -logf(1 - warm[1]));
    check_loss(device, "", "[softmax] groups=2", grouped, -logf(1 - grouped[1]));
}

DEVICE_TEST(a_cost_after_softmax_doubles_the_gradient)
{
    float once[VALUES], twice[VALUES], squares = 0;
    for (int i = 0; i < VALUES; i++) {
        once[i] = (float)(i == 1) - probability(i, 0, VALUES, 1);
        twice[i] = 2 * once[i];
        squares += once[i] * once[i];
    }
    check_loss(device, "", "[softmax] [cost]", twice, (squares - logf(1 - once[1])) / 2);
    check_loss(device, "", "[softmax] noloss=1 [cost]", once, squares);
}

TEST(a_class_that_is_labelled_twice_has_the_target_1)
{
    const char *cfg = training_cfg(1, 1, "", "[conn] output=4 activation=linear [cost]");
    float values[VALUES * 4] = {0}, loss;
    const dn_label labels[] = {{.class_id = 1}, {.class_id = 3}, {.class_id = 1}};
    dn_dataset *dataset = dataset_of(noise_image(1, 1, 1), labels, COUNT(labels));
    snapshot change =
        first_change((dn_options){0}, having_seen(model_of(cfg, values, COUNT(values)), 0), dataset, &loss);
    dn_dataset_free(dataset);
    check_values(cfg, change.values, (const float[]){0, 1, 0, 1}, VALUES, 1e-5);
}

DEVICE_TEST(smoothing_shares_a_target_among_the_other_classes)
{
    check_loss(device, "label_smooth_eps=.3", "[cost]", (const float[]){-.4f, 1.45f, -1.9f, -.15f}, 5.895);
}
