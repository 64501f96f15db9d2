/* Seeded random networks, in which fusion, views and the reuse of memory meet in ways that nobody thought of. */
#ifndef TESTS_RANDOM_NETWORKS_H
#define TESTS_RANDOM_NETWORKS_H

#include "devices.h"

#define PICK(state, array) (array)[random_below(state, COUNT(array))]

typedef struct network_style {
    dn_shape input;
    int layers;
    int smooth; /* no activation has a kink, which rounding could tip */
    int most_channels, least_area, most_area;
} network_style;

/* A layer that may or may not fit after `count` others, the last of which has `channels`. */
static inline const char *random_layer(uint64_t *state, int count, int channels, int smooth)
{
    static const char *const activations[] = {"linear", "linear", "mish", "swish", "tanh", "elu", "leaky", "leaky"};
    static const int widths[] = {3, 4, 8, 12, 16, 16, 21, 32, 32, 48};
    const char *activation = activations[random_below(state, COUNT(activations) - 2 * smooth)];
    int filters = PICK(state, widths), size = 1 + 2 * random_below(state, 2), stride = 1 + !random_below(state, 6);
    int one = random_below(state, count), other = random_below(state, count), flag = random_below(state, 2);
    const char *window =
        test_text("size=%d stride=%d pad=1 batch_normalize=%d activation=%s", size, stride, flag, activation);
    switch (random_below(state, 16)) {
    case 0: return test_text("[conv] filters=%d groups=%d %s", channels, channels, window);
    case 1: return test_text("[conv] filters=%d groups=%d %s", filters, 2 << flag, window);
    case 2: return test_text("[conv] filters=%d %s [shortcut] from=-2", channels, window);
    case 3: return test_text("[%s] size=%d stride=%d", flag ? "maxpool" : "local_avgpool", size, stride);
    case 4: return flag ? "[upsample]" : "[reorg3d] stride=2";
    case 5: return test_text("[route] layers=-1,%d", one);
    case 6: return test_text("[route] layers=%d,-1,%d", one, other);
    case 7: return test_text("[route] layers=-1 groups=2 group_id=%d", flag);
    case 8: return test_text("[shortcut] from=%d activation=%s", one, activation);
    case 9: return test_text("[sam] from=%d", one);
    case 10: return test_text("[avgpool] [conv] filters=%d [scale_channels] from=-3", channels);
    case 11: return flag ? "[dropout]" : "[batchnorm]";
    case 12: return test_text("[route] layers=%d", one);
    default: return test_text("[conv] filters=%d %s", filters, window);
    }
}

/* Lengthens some layers to the style's number, or a little more. */
static inline const char *random_layers(uint64_t *state, network_style style, const char *layers)
{
    const char *longer = layers;
    for (int count = 0, channels = 0; count < style.layers;) {
        const model draft = {.cfg = cfg_of(style.input.width, style.input.height, style.input.channels, "%s", longer)};
        dn_net *net;
        if (!try_load(&net, draft, (dn_options){.dry_run = 1, .threads = 1}, NULL)) {
            dn_shape output = dn_net_layer(net, dn_net_info(net)->layers - 1)->output;
            int area = output.width * output.height;
            if (output.channels <= style.most_channels && area >= style.least_area && area <= style.most_area) {
                layers = longer;
                channels = output.channels;
                count = dn_net_info(net)->layers;
            }
        }
        dn_net_free(net);
        CHECK(count);
        longer = test_text("%s %s", layers, random_layer(state, count, channels, style.smooth));
    }
    return layers;
}

#endif
