/* Samples of the layers and options that few networks use, for the tests that every one of them must pass. */
#ifndef TESTS_RARE_LAYERS_H
#define TESTS_RARE_LAYERS_H

#include "training.h"

/* Each follows a layer 0 of 5 x 4 x 6. */
static const char *const rare_layers[] = {
    "[deconv] filters=5 size=3 stride=2 pad=1 activation=tanh",
    "[deconv] filters=18 size=2 stride=2 batch_normalize=1",
    "[deconv] filters=3 size=4 stride=3 padding=1 activation=linear",
    "[deconv] filters=16 size=1 stride=2",
    "[local] filters=5 size=3 pad=1 activation=tanh",
    "[local] filters=17 size=2 stride=2",
    "[local] filters=2 size=3 stride=2 pad=1 activation=linear",
    "[implicit] filters=6 [scale_channels] from=0",
    "[implicit] filters=17 atoms=3 [route] layers=0,1",
    "[crop] crop_width=3 crop_height=2 flip=1",
    "[normalization] alpha=.7",
    "[conv] filters=19 [normalization] size=4 alpha=.3 beta=1.5 kappa=2",
    "[l2norm]",
    "[conv] filters=17 size=3 pad=1 stride=2 antialiasing=1",
    "[conv] filters=5 stride=2 antialiasing=2 batch_normalize=1",
    "[maxpool] size=2 stride=2 antialiasing=1",
    "[maxpool] size=3 stride=1 maxpool_zero_nonmax=1",
    "[conv] filters=18 coordconv=1",
    "[conv] filters=7 size=3 flipped=1",
    "[conv] filters=6 size=3 pad=1 [conv] filters=6 size=3 pad=1 dilation=2 share_index=1",
    "[conv] filters=6 batch_normalize=1 [conv] filters=6 batch_normalize=1 share_index=-1 activation=tanh",
    "[conv] filters=6 [shortcut] from=0 weights_type=per_feature",
    "[conv] filters=6 [shortcut] from=0 weights_type=per_channel weights_normalization=softmax activation=tanh",
    "[conv] filters=6 [conv] filters=6 [shortcut] from=0,1 weights_type=per_channel weights_normalization=relu",
    "[conv] filters=19 [shortcut] from=0 weights_type=per_channel weights_normalization=softmax",
    "[conv] filters=4 [shortcut] from=0 weights_type=per_feature weights_normalization=softmax",

    "[rnn] output=17 activation=tanh",
    "[rnn] output=4 hidden=7 shortcut=1 logistic=2 batch_normalize=1",
    "[crnn] output=3 hidden=5 pad=1 activation=tanh",
    "[crnn] output=4 hidden=4 pad=1 stride=2 groups=2 shortcut=1 batch_normalize=1",
    "[crnn] output_filters=2 hidden_filters=3",
    "[gru] output=18",
    "[conn] output=3 [gru] output=3 tanh=1 batch_normalize=1", /* both forks' variances then lie in one place */
    "[lstm] output=5 [gru] output=4 [rnn] output=3",
    "[lstm] output=3 batch_normalize=1",
    "[conv_lstm] output=3 pad=1 peephole=1",
    "[conv_lstm] output=16 size=1 stride=2 state_constrain=1",
    "[conv_lstm] output=6 size=1 bottleneck=1 lstm_activation=swish activation=tanh",
    "[history] history_size=3",
    "[conv] filters=16 [history] history_size=2 [conv] filters=6 [shortcut] from=0",

    "[conv] filters=7 size=3 pad=1 binary=1",
    "[conv] filters=17 size=3 pad=1 xnor=1",
    "[conv] filters=4 xnor=1 batch_normalize=1",
};

enum { SIGNED_LAYERS = 3 }; /* the last ones take signs, so that they have no true gradient */

/* The connected layer gives each output of the sample a delta of its own. */
static inline const char *rare_cfg(const char *settings, int index)
{
    return training_cfg(
        5, 4, settings,
        test_text("[conv] filters=6 activation=tanh %s [conn] output=3 activation=linear [cost]", rare_layers[index]));
}

#endif
