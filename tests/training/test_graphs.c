/* A step on each fast device against one on the plain definitions: in seeded random networks, and at sizes that reach
 * Winograd's tiles and several threads' shares. The activations are smooth, so that rounding cannot tip a kink. */
#include "../support/random_networks.h"
#include "../support/training.h"

static void check_step(dn_options device, int width, int height, int batch, const char *layers)
{
    const char *all = test_text("%s [conn] output=3 activation=tanh [cost]", layers);
    dn_dataset *dataset = noise_dataset(9, width, height);
    model m = untrained_model(training_cfg(width, height, test_text("batch=%d", batch), all));
    check_step_against_plain(device, m, dataset);
    dn_dataset_free(dataset);
}

FAST_DEVICE_TEST(random_networks_train_as_the_plain_definitions_do)
{
    for (uint64_t seed = 1; seed <= (is_sanitized() ? 4 : 30); seed++) {
        uint64_t state = seed;
        int width = 5 + random_below(&state, 8), height = 5 + random_below(&state, 6);
        device.threads = 1 + random_below(&state, 4);
        const network_style style = {{width, height, 3}, 14, 1, 64, 4, 200}; /* fewer values magnify rounding */
        const char *layers = random_layers(&state, style, "[conv] filters=16 activation=tanh");
        check_step(device, width, height, 2 + random_below(&state, 2), layers);
    }
}

FAST_DEVICE_TEST(large_layers_train_as_the_plain_definitions_do)
{
    static const struct {
        int width, height, batch, threads;
        const char *layers;
    } cases[] = {
        {26, 22, 2, 3, "[conv] filters=32 [conv] filters=32 size=3 pad=1 batch_normalize=1 activation=mish"},
        {13, 13, 3, 2, "[conv] filters=40 [conv] filters=72 size=3 pad=1 activation=linear"},
        {5, 5, 4, 4, "[conv] filters=144 [conv] filters=80 size=3 pad=1 activation=tanh"},
        {21, 18, 3, 3, "[conv] filters=24 [conv] filters=70 size=3 pad=1 stride=2 activation=tanh"},
        {9, 7, 5, 2, "[conv] filters=300 activation=tanh [conv] filters=135 batch_normalize=1"},
        {75, 61, 2, 5,
         "[conv] filters=8 size=3 pad=1 stride=2 batch_normalize=1 [conv] filters=24 batch_normalize=1 "
         "[conv] filters=24 groups=24 size=3 pad=1 stride=2 batch_normalize=1 [conv] filters=24 groups=24 size=5 "
         "pad=1"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        device.threads = cases[i].threads;
        check_step(device, cases[i].width, cases[i].height, cases[i].batch, cases[i].layers);
    }
    /* A trainer has no profile, but it chooses the forward pass's algorithms as a network does. */
    for (int i = 0; i < 2 && !device.backend; i++)
        CHECK_CONTAINS(algorithms_of(device, cfg_of(cases[i].width, cases[i].height, 3, "%s", cases[i].layers)),
                       "winograd");
}
