/* Runs of layers that the CPU computes in strips of rows. The wide ones exceed any cache, and so take several. */
#include "../support/devices.h"

#define NORMALIZED "batch_normalize=1 activation=leaky "

/* Whether layers are chained depends on the cache's size. One of check_against_plain's runs has 7 threads and is lean,
 * which fixes that size on every machine. */
static void check_chain(dn_options device, const char *cfg)
{
    check_against_plain(device, cfg);
    device.lean = 1;
    device.threads = 7;
    if (!device.backend)
        CHECK_CONTAINS(algorithms_of(device, cfg), "chained");
}

static const char *bottleneck(int inner, int outer, int size, int stride)
{
    return test_text("[conv] filters=%d " NORMALIZED "[conv] filters=%d groups=%d size=%d stride=%d pad=1 " NORMALIZED
                     "[conv] filters=%d batch_normalize=1 activation=linear",
                     inner, inner, inner, size, stride, outer);
}

FAST_DEVICE_TEST(a_bottleneck_runs_in_strips_and_bands)
{
    check_chain(device, cfg_of(93, 61, 6, "%s", bottleneck(43, 5, 3, 1)));
    check_chain(device, cfg_of(101, 67, 5, "%s", bottleneck(40, 9, 5, 2)));
}

FAST_DEVICE_TEST(a_bottleneck_may_have_fewer_rows_than_threads)
{
    for (int height = 1; height <= 7; height++)
        check_chain(device, cfg_of(11, height, 8, "%s", bottleneck(24, 8, height % 2 ? 3 : 5, 1 + height / 4)));
}

FAST_DEVICE_TEST(chains_add_their_residuals)
{
    check_chain(device, cfg_of(89, 53, 5, "[empty] %s [dropout] [shortcut] from=-5 %s [shortcut] from=-4",
                               bottleneck(35, 5, 3, 1), bottleneck(18, 5, 3, 1)));
    check_chain(device, cfg_of(75, 71, 40,
                               "[empty] [conv] filters=40 groups=40 size=3 pad=1 activation=swish "
                               "[shortcut] from=-2 activation=relu [maxpool] size=3 stride=2"));
}

FAST_DEVICE_TEST(pools_follow_convolutions_in_strips)
{
    check_chain(device, cfg_of(131, 97, 1, "[conv] filters=24 size=3 pad=1 " NORMALIZED "[maxpool] stride=2"));
    check_chain(device, cfg_of(97, 83, 5,
                               "[conv] filters=33 " NORMALIZED "[local_avgpool] size=3 stride=1 "
                               "[maxpool] size=2 stride=3 [conv] filters=33 groups=33 size=3 dilation=2 pad=1"));
    /* A global pool has one row, so only a single thread chains it. */
    check_algorithm(device, "chained", cfg_of(33, 29, 5, "[conv] filters=35 " NORMALIZED "[avgpool] [conv] filters=7"));
}

FAST_DEVICE_TEST(strips_skip_rows_and_reach_into_padding)
{
    check_chain(device, cfg_of(99, 81, 5,
                               "[conv] filters=32 " NORMALIZED "[conv] filters=32 groups=32 size=1 stride=3 "
                               "[conv] filters=32 groups=32 size=3 padding=5 [conv] filters=6 size=2 stride=2"));
}

FAST_DEVICE_TEST(a_long_run_of_light_layers_is_split)
{
    const char *layers = "";
    for (int i = 0; i < 9; i++)
        layers = test_text("%s[conv] filters=10 groups=10 size=3 pad=1 " NORMALIZED, layers);
    check_chain(device, cfg_of(21, 90, 10, "%s", layers));
    if (!device.backend)
        CHECK_CONTAINS(algorithms_of(device, cfg_of(21, 90, 10, "%s", layers)), "depthwise;depthwise");
}

/* A 3x3 window would take Winograd's tiles, which join no chain. */
FAST_DEVICE_TEST(dense_layers_join_around_a_huge_tensor)
{
    check_chain(device,
                cfg_of(259, 255, 1,
                       "[conv] filters=32 " NORMALIZED "[conv] filters=2 size=5 stride=2 pad=1 activation=linear"));
}
