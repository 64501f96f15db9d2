/* Every op's gradient, against finite differences of the loss that the trainer reports. The GPU's is only compared with
 * that of the plain definitions. */
#include "../support/training.h"

typedef struct experiment {
    dn_options device;
    model m;
    const dn_dataset *dataset;
    double share; /* of the reported loss, whose gradient the trainer follows */
} experiment;

static double loss_of(const void *context)
{
    const experiment *e = context;
    dn_trainer *trainer = trainer_on(e->device, e->m, e->dataset);
    double loss = take_steps(trainer, 1)->loss;
    dn_trainer_free(trainer);
    return e->share * loss;
}

static const char *first_mistake(const experiment *e)
{
    float loss;
    snapshot change = first_change(e->device, e->m, e->dataset, &loss);
    return gradient_mistake(loss_of, e, e->m, change, loss);
}

/* A value may lie right on a kink. Other images move it away, while a wrong gradient stays wrong. */
static void check_gradient(dn_options device, const char *cfg, int width, int height, double share)
{
    const char *mistake = "";
    for (int images = 7; mistake && images < 10; images++) {
        dn_dataset *dataset = noise_dataset(images, width, height);
        experiment e = {device, untrained_model(cfg), dataset, share};
        mistake = device.backend ? NULL : first_mistake(&e); /* a GPU would take minutes to load so many trainers */
        if (!mistake && device.isa != DN_ISA_PLAIN)
            check_step_against_plain(device, e.m, dataset);
        dn_dataset_free(dataset);
    }
    if (mistake)
        FAIL("%s, in %s", mistake, cfg);
}

/* Layer 0 is a convolution with so many channels, whose gradient shows what the layers pass back. A connected layer
 * gives each of their outputs a delta of its own. */
static void check_layers(dn_options device, int width, int height, int channels, const char *layers)
{
    const char *all =
        test_text("[conv] filters=%d activation=tanh %s [conn] output=3 activation=linear [cost]", channels, layers);
    check_gradient(device, training_cfg(width, height, width * height > 4 ? "batch=2" : "batch=5", all), width, height,
                   .5);
}

static void check_each(dn_options device, int width, int height, int channels, const char *const *layers, int count)
{
    for (int i = 0; i < count; i++)
        check_layers(device, width, height, channels, layers[i]);
}

static const char *const windows[] = {
    "size=1",
    "size=1 stride=2",
    "size=1 padding=1",
    "size=2 stride=2",
    "size=2 pad=1",
    "size=3",
    "size=3 pad=1",
    "size=3 padding=2",
    "size=3 pad=1 stride=2",
    "size=3 stride=4",
    "size=3 pad=1 dilation=2",
    "size=3 pad=1 dilation=2 stride=2",
    "size=3 pad=1 stride_x=2 stride_y=1",
    "size=4 padding=1 stride=3",
    "size=5 pad=1",
    "size=5 pad=1 stride=2",
    "size=7 pad=1 stride_x=1 stride_y=2",
};

DEVICE_TEST(gradients_pass_through_any_window)
{
    for (int i = 0; i < COUNT(windows); i++)
        check_layers(device, 7, 6, 5, test_text("[conv] filters=6 %s activation=linear", windows[i]));
}

DEVICE_TEST(gradients_pass_through_any_depthwise_window)
{
    for (int i = 0; i < COUNT(windows); i++)
        check_layers(device, 7, 6, 18, test_text("[conv] filters=18 groups=18 %s activation=linear", windows[i]));
}

DEVICE_TEST(gradients_reach_a_first_layer_with_any_window)
{
    for (int i = 0; i < COUNT(windows); i++) {
        const char *layers = test_text("[conv] filters=%d groups=%d %s [conn] output=3 activation=linear [cost]",
                                       3 + 3 * (i % 6), i % 3 ? 1 : 3, windows[i]);
        check_gradient(device, training_cfg(7, 6, "batch=2", layers), 7, 6, .5);
    }
}

DEVICE_TEST(gradients_take_any_channels_and_groups)
{
    static const int shapes[][3] = {{1, 1, 1},   {4, 8, 1},   {16, 16, 1}, {17, 7, 1}, {7, 33, 1},  {8, 12, 4},
                                    {32, 32, 2}, {15, 21, 3}, {6, 12, 6},  {12, 6, 6}, {32, 32, 32}};
    for (int i = 0; i < COUNT(shapes); i++)
        for (int size = 1; size <= 3; size += 2)
            check_layers(device, 4, 3, shapes[i][0],
                         test_text("[conv] filters=%d groups=%d size=%d pad=1", shapes[i][1], shapes[i][2], size));
}

DEVICE_TEST(gradients_pass_through_batch_statistics)
{
    static const char *const layers[] = {
        "[batchnorm]",
        "[conv] filters=18 batch_normalize=1 activation=linear",
        "[conv] filters=16 batch_normalize=1 size=3 stride=2 activation=leaky",
        "[conv] filters=5 groups=5 batch_normalize=1 size=3 pad=1 activation=mish",
        "[conv] filters=5 activation=linear [batchnorm] [activation] activation=leaky",
        "[conv] filters=5 batch_normalize=1 activation=linear [shortcut] from=0 activation=swish",
        "[conv] filters=7 batch_normalize=1 cbn=1 activation=tanh",
    };
    check_each(device, 5, 4, 5, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_connected_layers)
{
    static const char *const layers[] = {
        "[conn] output=1",
        "[conn] output=16 activation=leaky [conn] output=35 activation=tanh",
        "[conn] output=9 batch_normalize=1 activation=swish",
        "[conn] output=9 [conv] filters=20",
    };
    check_each(device, 2, 2, 19, layers, COUNT(layers));
    check_each(device, 1, 1, 16, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_every_activation)
{
    static const char *const places[] = {"[conv] filters=5", "[conv] filters=5 batch_normalize=1", "[activation]"};
    for (int i = 0; activation_name(i); i++)
        for (int j = 0; j < COUNT(places); j++) /* the scale carries values past every bend */
            check_layers(device, 3, 3, 4,
                         test_text("[upsample] stride=1 scale=11 %s activation=%s", places[j], activation_name(i)));
}

DEVICE_TEST(gradients_pass_through_normalised_channels)
{
    static const char *const layers[] = {
        "[conv] filters=19 activation=normalize_channels",
        "[conv] filters=6 batch_normalize=1 activation=normalize_channels",
        "[conv] filters=19 activation=normalize_channels_softmax",
        "[conv] filters=4 activation=normalize_channels_softmax_maxval",
    };
    check_each(device, 3, 2, 5, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_pools)
{
    static const char *const layers[] = {
        "[maxpool] size=2 stride=2",
        "[maxpool] size=2 stride=1",
        "[maxpool] size=3 stride=2",
        "[maxpool] size=3 stride=2 padding=0",
        "[maxpool] size=1 stride=3",
        "[maxpool] size=9 stride=1",
        "[maxpool] size=3 stride_x=3 stride_y=1",
        "[maxpool] maxpool_depth=1 out_channels=2",
        "[upsample] [maxpool] size=3 stride=2", /* of equal values, only one may get the gradient */
        "[local_avgpool] size=2 stride=2",
        "[local_avgpool] size=5 stride=1",
        "[local_avgpool] size=3 stride=2 padding=1",
        "[avgpool]",
    };
    check_each(device, 5, 4, 19, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_upsampling_and_reorg)
{
    static const char *const layers[] = {
        "[upsample]",
        "[upsample] stride=3 scale=.5",
        "[upsample] stride=-2 scale=3",
        "[reorg] extra=21",
        "[reorg] stride=2",
        "[reorg] stride=2 reverse=1",
        "[reorg] flatten=1",
        "[reorg] flatten=1 reverse=1",
        "[reorg3d] stride=2",

    };
    check_each(device, 4, 2, 20, layers, COUNT(layers));
    check_layers(device, 3, 2, 48, "[reorg3d] stride=2 reverse=1");
}

DEVICE_TEST(gradients_pass_through_routes)
{
    static const char *const layers[] = {
        "[conv] filters=16 [route] layers=0,1",
        "[conv] filters=5 [route] layers=1,0,1",
        "[route] layers=0,0",
        "[route] layers=0 groups=2 group_id=1",
        "[conv] filters=6 [route] layers=0,1 groups=2 group_id=0",
        "[route] layers=0 groups=2 group_id=1 [conv] filters=16 [route] layers=2,1 [conv] [route] layers=0,4",
        "[conv] filters=16 [route] layers=0,1 [conv] filters=16 [route] layers=2,3,1",
        "[maxpool] stride=2 [route] layers=0,1",
        "[route] layers=0 ranges=3,5",
        "[conv] filters=20 [route] layers=1,0,1,0 ranges=4,16,0,7,0,9,2,8", /* which overlap */
        "[conv] filters=3 [route] layers=0",                                /* nothing reads layer 1 */
    };
    check_each(device, 3, 2, 32, layers, COUNT(layers));
    check_each(device, 3, 2, 10, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_attention)
{
    static const char *const layers[] = {
        "[attention] layers=0,0,0",
        "[attention] layers=0,0,0 heads=18",
        "[conv] filters=18 [conv] filters=21 [attention] layers=0,1,2 heads=3",
        "[conv] filters=18 stride=2 activation=linear [conv] filters=4 [attention] layers=0,1,2 heads=2",
        ("[conv] filters=64 [route] layers=1 ranges=0,16 [route] layers=1 ranges=16,16 [route] layers=1 ranges=32,32 "
         "[attention] layers=2,3,4 heads=2 [shortcut] from=4"),
    };
    check_each(device, 5, 4, 18, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_shortcuts)
{
    static const char *const layers[] = {
        "[conv] filters=18 activation=linear [shortcut] from=0",
        "[conv] filters=18 activation=leaky [shortcut] from=0 activation=mish",
        "[conv] filters=5 [shortcut] from=0",
        "[conv] filters=37 [shortcut] from=0 activation=leaky",
        "[conv] filters=21 [shortcut] from=0 alpha=.5 beta=-2",
        "[conv] filters=20 stride=2 [shortcut] from=0 beta=2",
        "[upsample] [shortcut] from=0 alpha=3",
        "[conv] filters=18 [conv] filters=18 [shortcut] from=0,1 activation=tanh",
        "[shortcut] from=-1",
    };
    check_each(device, 4, 2, 18, layers, COUNT(layers));
}

DEVICE_TEST(gradients_pass_through_both_sides_of_a_gate)
{
    static const char *const layers[] = {
        "[avgpool] [conv] filters=18 [scale_channels] from=0",
        "[conv] filters=1 [scale_channels] from=0 scale_wh=1 activation=leaky",
        "[conv] filters=18 [sam] from=0 activation=swish",
        "[sam] from=-1",
    };
    check_each(device, 4, 3, 18, layers, COUNT(layers));
    check_each(device, 1, 1, 18, layers, COUNT(layers));
}

DEVICE_TEST(gradients_follow_what_was_dropped)
{
    static const char *const layers[] = {
        "[dropout] probability=.4",
        "[conv] filters=18 activation=linear [dropout] [shortcut] from=0",
        "[dropout] probability=.3 [dropout] probability=.3 [route] layers=1,2",
    };
    check_each(device, 4, 3, 18, layers, COUNT(layers));
    for (int i = 0; i < 2; i++) { /* with max_batches=1, the blocks have their full size at once */
        const char *blocks = test_text("[conv] filters=18 [dropout] dropblock=1 probability=.3 dropblock_size_%s "
                                       "[conn] output=3 activation=linear [cost]",
                                       i ? "abs=3" : "rel=.5");
        check_gradient(device, training_cfg(6, 6, "batch=2 max_batches=1", blocks), 6, 6, .5);
    }
}

DEVICE_TEST(gradients_of_branches_add_up)
{
    static const char *const layers[] = {
        "[conv] filters=8 size=3 pad=1 [route] layers=0 [conv] filters=8 [route] layers=0 [conv] filters=16 groups=16 "
        "size=3 pad=1 [route] layers=1,3,5",
        "[maxpool] size=3 [route] layers=0 [maxpool] size=5 [route] layers=0 [local_avgpool] size=2 "
        "[route] layers=0,1,3,5",
        "[conv] filters=4 stride=2 [route] layers=0 [conv] filters=4 size=3 pad=1 stride=2 [route] layers=0 "
        "[maxpool] stride=2 [route] layers=0 [reorg3d] stride=2 [route] layers=1,3,5,7",
        "[conn] output=4 [route] layers=0 [avgpool] [route] layers=0 [upsample] [route] layers=0 [batchnorm] "
        "[route] layers=1,3,5,7",
    };
    check_each(device, 4, 4, 16, layers, COUNT(layers));
}

DEVICE_TEST(softmax_gives_the_gradient_of_its_loss)
{
    static const char *const layers[] = {"[conn] output=21 activation=linear [softmax]",
                                         "[conv] filters=5 activation=leaky [avgpool] [softmax]"};
    for (int i = 0; i < COUNT(layers); i++)
        check_gradient(device, training_cfg(4, 4, "batch=3", layers[i]), 4, 4, 1);
}

DEVICE_TEST(gradients_of_subdivisions_add_up)
{
    const char *layers = "[conv] filters=6 size=3 batch_normalize=1 [conv] filters=6 groups=6 size=2 [dropout] "
                         "[conn] output=3 activation=linear [cost]";
    check_gradient(device, training_cfg(5, 5, "batch=6 subdivisions=3", layers), 5, 5, .5);
}
