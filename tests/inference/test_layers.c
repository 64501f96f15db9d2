/* The layers other than convolutions, against their plain definitions. */
#include "../support/devices.h"

#include <string.h>

static void check_each(dn_options device, int width, int height, int channels, const char *const *layers, int count)
{
    for (int i = 0; i < count; i++)
        check_against_plain(device, cfg_of(width, height, channels, "%s", layers[i]));
}

FAST_DEVICE_TEST(pools_take_any_window)
{
    static const char *const layers[] = {
        "[maxpool] size=2 stride=2",
        "[maxpool] size=2 stride=1",
        "[maxpool] size=3 stride=2",
        "[maxpool] size=3 stride=2 padding=0",
        "[maxpool] size=1 stride=3",
        "[maxpool] size=13 stride=1",
        "[maxpool] size=3 stride_x=3 stride_y=1",
        "[maxpool] maxpool_depth=1 out_channels=2",
        "[local_avgpool] size=2 stride=2",
        "[local_avgpool] size=5 stride=1",
        "[local_avgpool] size=3 stride=2 padding=1",
        "[avgpool]",
    };
    check_each(device, 11, 7, 19, layers, COUNT(layers));
    check_each(device, 36, 30, 3, layers, COUNT(layers));
    CHECK_CONTAINS(algorithms_of(device, cfg_of(11, 7, 19, "[empty] %s", layers[0])), "pool");
}

FAST_DEVICE_TEST(upsampling_and_reorg_move_values)
{
    static const char *const layers[] = {
        "[upsample]",       "[upsample] stride=3 scale=.5", "[upsample] stride=1", "[upsample] stride=-2 scale=3",
        "[reorg] stride=2", "[reorg] stride=2 reverse=1",   "[reorg] flatten=1",   "[reorg] flatten=1 reverse=1",
        "[reorg] extra=21", "[reorg3d] stride=2",
    };
    check_each(device, 10, 6, 20, layers, COUNT(layers));
    check_against_plain(device, cfg_of(3, 5, 48, "[reorg3d] stride=2 reverse=1"));
}

FAST_DEVICE_TEST(routes_join_aligned_and_ragged_parts)
{
    static const int parts[][3] = {{16, 32, 16}, {16, 16, 5}, {5, 16, 16}, {8, 4, 20}, {1, 2, 3}, {17, 15, 33}};
    static const char *const orders[] = {"0,1,2", "2,0", "1,1,0,1"};
    for (int i = 0; i < COUNT(parts); i++)
        for (int j = 0; j < COUNT(orders); j++)
            check_against_plain(device, cfg_of(7, 5, 6,
                                               "[conv] filters=%d [conv] filters=%d size=3 pad=1 [conv] filters=%d "
                                               "[route] layers=%s [conv] filters=9 [route] layers=-2,-1,0",
                                               parts[i][0], parts[i][1], parts[i][2], orders[j]));
}

FAST_DEVICE_TEST(routes_slice_aligned_and_ragged_groups)
{
    static const int slices[] = {32, 16, 8, 4, 5, 19};
    for (int i = 0; i < COUNT(slices); i++)
        for (int group = 0; group < 3; group++)
            check_against_plain(device,
                                cfg_of(6, 5, 7,
                                       "[conv] filters=%d activation=leaky [route] layers=0 groups=3 group_id=%d "
                                       "[conv] filters=6 size=3 pad=1 [route] layers=0,2 groups=3 group_id=%d "
                                       "[route] layers=1,3,0",
                                       3 * slices[i], group, 2 - group));
}

FAST_DEVICE_TEST(a_route_flattens_unequal_sizes)
{
    check_against_plain(device,
                        cfg_of(7, 5, 6, "[conv] filters=5 [maxpool] stride=2 [route] layers=0,1 [conn] output=9"));
}

FAST_DEVICE_TEST(shortcuts_join_unequal_layers)
{
    static const char *const layers[] = {
        "[empty] [maxpool] size=3 [shortcut] from=0 activation=leaky",
        "[empty] [conv] filters=16 [shortcut] from=0",
        "[conv] filters=16 [conv] filters=37 [shortcut] from=0 activation=mish",
        "[conv] filters=5 [conv] filters=37 [shortcut] from=0",
        "[empty] [conv] filters=21 [shortcut] from=0 alpha=.5 beta=-2",
        "[empty] [conv] filters=30 stride=2 [shortcut] from=0",
        "[empty] [upsample] [shortcut] from=0 alpha=3",
        "[empty] [conv] filters=21 [conv] filters=21 [shortcut] from=0,1 activation=relu",
        "[conv] filters=21 activation=linear [shortcut] from=-1",
        "[conv] filters=21 [maxpool] size=3 [conv] filters=21 [route] layers=0 [shortcut] from=2",
    };
    check_each(device, 10, 6, 21, layers, COUNT(layers));
}

FAST_DEVICE_TEST(gates_multiply_channels_pixels_or_both)
{
    static const char *const layers[] = {
        "[empty] [avgpool] [conv] filters=21 [scale_channels] from=0",
        "[empty] [conv] filters=1 [scale_channels] from=0 scale_wh=1 activation=leaky",
        "[empty] [conv] filters=21 [sam] from=0 activation=swish",
    };
    check_each(device, 9, 7, 21, layers, COUNT(layers));
    check_each(device, 1, 1, 21, layers, COUNT(layers));
}

FAST_DEVICE_TEST(batch_norm_stands_alone_or_folds)
{
    static const char *const layers[] = {
        "[batchnorm]",
        "[conv] filters=18 activation=linear [batchnorm] [activation] activation=leaky",
        "[conv] filters=18 activation=leaky [batchnorm] [batchnorm]",
        "[conv] filters=18 batch_normalize=1 activation=linear [batchnorm]",
    };
    check_each(device, 9, 7, 19, layers, COUNT(layers));
    CHECK(!strstr(algorithms_of(device, cfg_of(9, 7, 19, "[empty] %s", layers[0])), ";none"));
    CHECK_CONTAINS(algorithms_of(device, cfg_of(9, 7, 19, "%s", layers[1])), ";none;none;");
}

FAST_DEVICE_TEST(softmax_runs_over_groups_or_pixels)
{
    static const char *const layers[] = {
        "[softmax]",
        "[softmax] groups=5 temperature=2.5",
        "[softmax] spatial=1",
        "[avgpool] [softmax] [cost]",
        "[conv] filters=21 activation=normalize_channels",
        "[conv] filters=21 activation=normalize_channels_softmax",
        "[conv] filters=21 activation=normalize_channels_softmax_maxval",
    };
    check_each(device, 5, 3, 19, layers, COUNT(layers));
}

FAST_DEVICE_TEST(heads_activate_their_entries)
{
    static const char *const layers[] = {
        "[conv] filters=24 activation=linear [yolo] classes=3 num=3 scale_x_y=1.2",
        "[conv] filters=24 [yolo] classes=3 num=3 scale_x_y=2 new_coords=1",
        "[conv] filters=24 activation=linear [Gaussian_yolo] classes=3 num=2 scale_x_y=1.1",
        "[conv] filters=24 activation=linear [region] classes=7 num=2 softmax=1",
        "[conv] filters=24 activation=linear [region] classes=2 coords=5 num=3",
    };
    device.keep = (const int[]){1};
    device.keep_count = 1;
    check_each(device, 5, 3, 9, layers, COUNT(layers));
}
