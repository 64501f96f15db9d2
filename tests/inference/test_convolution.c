/* Every algorithm for convolution against the plain loop, on shapes that fill no vector and no tile. */
#include "../support/devices.h"

static const char *convolution(int width, int height, int channels, int filters, const char *keys)
{
    return cfg_of(width, height, channels, "[conv] filters=%d %s batch_normalize=1 activation=leaky", filters, keys);
}

static void check_convolution(dn_options device, int width, int height, int channels, int filters, const char *keys)
{
    check_against_plain(device, convolution(width, height, channels, filters, keys));
}

FAST_DEVICE_TEST(pointwise_convolutions_take_any_number_of_pixels)
{
    for (int pixels = 1; pixels <= 26; pixels++) {
        check_algorithm(device, "gemm", convolution(pixels, 1, 19, 35, "size=1"));
        check_algorithm(device, "gemm", convolution(1, pixels, 16, 3, "size=1"));
    }
    check_algorithm(device, "gemm", convolution(37, 29, 21, 50, "size=1"));
}

FAST_DEVICE_TEST(ragged_channels_and_filters_are_exact)
{
    static const int counts[] = {1, 5, 8, 15, 16, 17, 33};
    for (int i = 0; i < COUNT(counts); i++)
        for (int j = 0; j < COUNT(counts); j++) {
            check_convolution(device, 5, 3, counts[i], counts[j], "size=1");
            check_convolution(device, 5, 4, counts[i], counts[j], "size=3 stride=2 pad=1");
        }
}

static const char *const windows[] = {
    "size=1 stride=2",
    "size=1 padding=2",
    "size=2",
    "size=2 stride=2 pad=1",
    "size=3",
    "size=3 pad=1",
    "size=3 stride=2",
    "size=3 stride=2 pad=1",
    "size=3 stride=3 padding=4",
    "size=3 stride_x=2 stride_y=1 pad=1",
    "size=3 stride_x=1 stride_y=3 pad=1",
    "size=3 dilation=2 pad=1",
    "size=3 dilation=3 stride=2",
    "size=4 stride=2 padding=1",
    "size=5 pad=1",
    "size=5 stride=2 padding=1",
    "size=7 stride=4 pad=1",
};

FAST_DEVICE_TEST(dense_convolutions_take_any_window)
{
    for (int i = 0; i < COUNT(windows); i++)
        check_convolution(device, 13, 9, 19, 21, windows[i]);
    check_convolution(device, 2, 1, 9, 7, "size=5 pad=1");
    check_convolution(device, 53, 47, 9, 37, "size=3 stride=2 pad=1");
}

FAST_DEVICE_TEST(a_first_layer_reads_one_to_four_planes)
{
    if (device.isa != DN_ISA_PORTABLE) /* whose vectors may have one lane, so that all tensors are planes */
        check_algorithm(device, "direct", convolution(21, 9, 3, 16, "size=3 pad=1"));
    for (int i = 0; i < COUNT(windows); i++)
        check_convolution(device, 41, 7, 1 + i % 4, i % 2 ? 3 : 18, windows[i]);
    for (int channels = 1; channels <= 4; channels++) {
        check_convolution(device, 67, 11, channels, 33, "size=3 stride=2 pad=1");
        check_convolution(device, 35, 13, channels, 16, "size=3 pad=1");
        check_convolution(device, 5, 3, channels, 2, "size=1");
    }
    check_convolution(device, 300, 200, 3, 40, "size=4 stride=4"); /* several parts */
    for (int width = 1; width <= 30; width++) /* every mix of tall tiles, low tiles, columns and single pixels */
        check_convolution(device, width, 2 + width % 4 * 5, 3, width % 3 ? 4 : 32,
                          width % 2 ? "size=5 pad=1" : "size=3 stride=2 pad=1");
}

FAST_DEVICE_TEST(groups_may_or_may_not_fill_vectors)
{
    static const struct {
        int groups, reads, filters;
    } shapes[] = {{2, 16, 16}, {2, 32, 32}, {2, 16, 48}, {3, 5, 32}, {3, 16, 5}, {4, 4, 4},  {8, 2, 2},  {5, 3, 7},
                  {7, 1, 3},   {9, 3, 1},   {2, 19, 21}, {6, 8, 8},  {12, 6, 2}, {3, 7, 64}, {4, 8, 12}, {2, 1, 16}};
    for (int i = 0; i < COUNT(shapes); i++) {
        int groups = shapes[i].groups, channels = groups * shapes[i].reads, filters = groups * shapes[i].filters;
        check_convolution(device, 7, 5, channels, filters, test_text("groups=%d size=1", groups));
        check_convolution(device, 9, 7, channels, filters,
                          test_text("groups=%d size=3 pad=1 stride=%d", groups, 1 + i % 2));
    }
}

FAST_DEVICE_TEST(depthwise_convolutions_take_narrow_and_wide_rows)
{
    static const int widths[] = {1, 6, 7, 8, 10, 13, 14, 19, 20, 27, 39, 40};
    for (int size = 3; size <= 5; size += 2)
        for (int stride = 1; stride <= 2; stride++)
            for (int i = 0; i < COUNT(widths); i++)
                check_algorithm(device, "depthwise",
                                convolution(widths[i], 1 + i % 6, 19, 19,
                                            test_text("groups=19 size=%d stride=%d pad=1", size, stride)));
}

FAST_DEVICE_TEST(depthwise_convolutions_take_any_window)
{
    for (int i = 0; i < COUNT(windows); i++)
        check_algorithm(device, "depthwise", convolution(23, 9, 21, 21, test_text("groups=21 %s", windows[i])));
    check_convolution(device, 9, 8, 1, 1, "size=3 pad=1");
}

/* A cost model picks the tile for each size. Between them, these sizes must reach every tile. */
FAST_DEVICE_TEST(winograd_tiles_of_every_size_meet_every_edge)
{
    static const int sizes[][2] = {{2, 31},  {35, 2},  {8, 8},   {10, 10}, {3, 30},  {9, 14}, {13, 13},
                                   {18, 12}, {17, 11}, {16, 23}, {59, 5},  {29, 17}, {23, 30}};
    static const char *const tiles[] = {"F(2,3)", "F(4,3)", "F(5,3)", "F(6,3)"};
    const char *seen = "";
    for (int i = 0; i < COUNT(sizes); i++) {
        const char *cfg = convolution(sizes[i][0], sizes[i][1], 35 + i, 49 - i, "size=3 pad=1");
        check_algorithm(device, "winograd", cfg);
        seen = test_text("%s%s", seen, algorithms_of(device, cfg));
    }
    for (int i = 0; i < COUNT(tiles) && !device.backend; i++)
        CHECK_CONTAINS(seen, tiles[i]);
    check_algorithm(device, "winograd", convolution(20, 14, 32, 32, "size=3"));
    check_algorithm(device, "winograd", convolution(11, 9, 32, 32, "size=3 padding=3"));
}

/* These take Winograd with narrow vectors, and GEMM with wide ones. */
FAST_DEVICE_TEST(small_3x3_convolutions_are_right_by_either_algorithm)
{
    static const int sizes[][2] = {{4, 4}, {6, 5}, {3, 8}, {7, 7}, {11, 4}, {1, 40}};
    for (int i = 0; i < COUNT(sizes); i++)
        check_convolution(device, sizes[i][0], sizes[i][1], 35 + i, 49 - i, "size=3 pad=1");
}

FAST_DEVICE_TEST(winograd_tiles_are_split_among_threads)
{
    check_algorithm(device, "winograd", convolution(71, 59, 17, 19, "size=3 pad=1"));
}

/* Only layers that fill several tiles and vectors repay the transforms. */
FAST_DEVICE_TEST(winograd_tiles_at_a_stride_of_two_meet_every_edge)
{
    static const struct {
        int width, height, channels, padding;
    } shapes[] = {{48, 40, 64, 1}, {47, 45, 37, 1}, {45, 51, 48, 1},  {43, 57, 35, 0},
                  {37, 35, 48, 2}, {33, 34, 43, 4}, {125, 31, 32, 1}, {32, 24, 139, 1}};
    for (int i = 0; i < COUNT(shapes); i++) {
        const char *cfg = cfg_of(shapes[i].width, shapes[i].height, shapes[i].channels,
                                 "[conv] filters=%d size=3 stride=2 padding=%d activation=%s", 56 - i,
                                 shapes[i].padding, i % 2 ? "mish" : "leaky");
        check_algorithm(device, "winograd F(4,2)", cfg);
    }
}

FAST_DEVICE_TEST(hundreds_of_channels_are_summed_in_slices)
{
    check_convolution(device, 5, 5, 531, 37, "size=1");
    check_convolution(device, 3, 3, 1100, 9, "size=1");
    check_convolution(device, 7, 5, 203, 35, "size=3 stride=2 pad=1");
    check_convolution(device, 8, 7, 203, 35, "size=3 pad=1");
    check_convolution(device, 4, 3, 2 * 150, 2 * 17, "groups=2 size=3 pad=1");
    check_convolution(device, 3, 2, 300, 270, "size=3 pad=1");
}

FAST_DEVICE_TEST(every_algorithm_adds_a_shortcut_between_two_activations)
{
    static const struct {
        const char *keys, *algorithms; /* the shortcut is the convolution's epilogue, so it has no algorithm */
    } kinds[] = {{"size=1", "gemm;none;"},
                 {"size=3", ",3);none;"}, /* Winograd F(m,3) */
                 {"size=5", "gemm;none;"},
                 {"size=3 groups=36", "depthwise;none;"},
                 {"size=3 groups=3", "gemm;none;"}};
    for (int i = 0; i < COUNT(kinds); i++)
        check_algorithm(device, kinds[i].algorithms,
                        cfg_of(14, 9, 36,
                               "[empty] [conv] filters=36 pad=1 %s activation=mish "
                               "[shortcut] from=-2 activation=leaky",
                               kinds[i].keys));
}

FAST_DEVICE_TEST(connected_layers_span_their_input)
{
    check_against_plain(device, cfg_of(5, 3, 19, "[connected] output=37 batch_normalize=1 activation=leaky"));
    check_against_plain(device, cfg_of(13, 9, 3, "[connected] output=5 activation=linear"));
    check_against_plain(device, cfg_of(3, 3, 64, "[connected] output=64 activation=tanh"));
    check_against_plain(device, cfg_of(1, 1, 700, "[connected] output=33 [connected] output=1"));
}
