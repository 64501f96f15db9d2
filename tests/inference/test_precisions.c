/* The CPU's bf16 and int8 kernels against their plain twin, on odd shapes. */
#include <math.h>

#include "../support/devices.h"
#include "../support/files.h"
#include "../support/quantized.h"

/* An instruction set in a low precision, or a skip. */
static dn_options low_device(dn_isa isa, dn_precision precision)
{
    dn_options device = cpu_device(isa);
    device.precision = precision;
    dn_net *net = load((model){.cfg = cfg_of(1, 1, 1, "[conv]")}, device);
    const dn_precision got = dn_net_info(net)->precision;
    dn_net_free(net);
    if (got != precision)
        skip_test("this processor, or this build, has no kernels for that precision");
    return device;
}

#define INT8_TEST(name)                                                                                                \
    static void name(dn_options device);                                                                               \
    TEST_ON(name, neon_int8, low_device(DN_ISA_NEON, DN_INT8))                                                         \
    TEST_ON(name, avx2_int8, low_device(DN_ISA_AVX2, DN_INT8))                                                         \
    TEST_ON(name, avx_vnni_int8, low_device(DN_ISA_AVX_VNNI, DN_INT8))                                                 \
    TEST_ON(name, avx512_int8, low_device(DN_ISA_AVX512, DN_INT8))                                                     \
    TEST_ON(name, amx_int8, low_device(DN_ISA_AMX, DN_INT8))                                                           \
    static void name(dn_options device)

#define LOW_PRECISION_TEST(name)                                                                                       \
    static void name(dn_options device);                                                                               \
    TEST_ON(name, avx512_bf16, low_device(DN_ISA_AVX512, DN_BF16))                                                     \
    TEST_ON(name, amx_bf16, low_device(DN_ISA_AMX, DN_BF16))                                                           \
    INT8_TEST(name)

static model model_for(dn_options device, const char *cfg)
{
    return device.precision == DN_INT8 ? quantized_model(random_model(cfg), .037f, -31) : random_model(cfg);
}

static size_t output_size(const dn_net *net)
{
    return size_of(dn_net_layer(net, dn_net_info(net)->layers - 1)->output);
}

/* The algorithms of a network that has run, each followed by a semicolon. Either low type is called "low". */
static const char *low_algorithms(dn_net *net)
{
    const char *all = "int8 bf16 , chained";
    for (int i = 0; dn_net_layer(net, i); i++)
        all = test_text("%s%s;", all, algorithm_of(net, i));
    return replaced(replaced(replaced(all, "int8", "low"), "bf16", "low"), ", chained", "") + strlen("low low ");
}

/* The error must be far below that of the precision itself. Threads and batches change no bit. */
static void check_against_twin(dn_options device, const char *algorithms, const char *cfg)
{
    static const struct {
        int threads, batch, lean;
    } runs[] = {{3, 1, 0}, {7, 2, 1}, {2, 3, 0}};
    const model m = model_for(device, cfg);
    dn_options plain_options = device;
    plain_options.isa = DN_ISA_PLAIN;
    device.threads = 1;
    device.batch = plain_options.batch = 3;
    dn_net *plain = load(m, plain_options), *alone = load(m, device);
    const size_t inputs = size_of(dn_net_info(plain)->input), outputs = output_size(plain);
    const float *input = random_values(inputs, 3 * inputs), *got = forward(alone, input, 3);
    const double error = relative_error(got, forward(plain, input, 1), outputs);
    CHECK(dn_net_info(plain)->precision == device.precision);
    CHECK_CONTAINS(low_algorithms(alone), algorithms);
    dn_net_free(plain);
    dn_net_free(alone);
    if (!(error < (device.precision == DN_INT8 ? 2e-3 : 5e-4)))
        FAIL("the error is %g, in %s", error, cfg);
    for (int i = 0; i < COUNT(runs); i++) {
        device.threads = runs[i].threads;
        device.batch = runs[i].batch;
        device.lean = runs[i].lean;
        dn_net *net = load(m, device);
        check_values(cfg, forward(net, input, device.batch), got, outputs * device.batch, 0);
        dn_net_free(net);
    }
}

LOW_PRECISION_TEST(a_pointwise_convolution_takes_any_channels_filters_and_pixels)
{
    static const int shapes[][4] = {{1, 1, 64, 16},  {5, 1, 67, 33},  {7, 1, 129, 48}, {13, 1, 70, 17},
                                    {17, 1, 96, 81}, {11, 3, 65, 40}, {97, 2, 83, 64}, {31, 19, 130, 35}};
    for (int i = 0; i < COUNT(shapes); i++)
        check_against_twin(
            device, "gemm low;",
            cfg_of(shapes[i][0], shapes[i][1], shapes[i][2], "[conv] filters=%d activation=leaky", shapes[i][3]));
}

/* Channels that fill whole chunks of K are staged without im2col, and any others with it. */
LOW_PRECISION_TEST(a_convolution_takes_any_window)
{
    static const char *const windows[] = {"size=3 pad=1 dilation=2",
                                          "size=2",
                                          "size=2 stride=2 pad=1",
                                          "size=5 pad=1",
                                          "size=5 stride=3",
                                          "size=4 stride_x=1 stride_y=3 pad=1",
                                          "size=7 stride=2 pad=1",
                                          "size=1 padding=2",
                                          "size=1 stride=2",
                                          "size=2 stride=5 padding=3",
                                          "size=2 padding=9",
                                          "size=4 padding=1",
                                          "size=3 stride=2 dilation=2 pad=1",
                                          "size=3 stride_x=3 stride_y=1 pad=1"};
    const char *layer = "[conv] filters=%d %s batch_normalize=1 activation=leaky";
    for (int i = 0; i < COUNT(windows); i++) {
        check_against_twin(device, "gemm low;", cfg_of(9 + i, 20 - i, 45 + 3 * i, layer, 70 - i, windows[i]));
        check_against_twin(device, "gemm low;", cfg_of(71 - i, 7 + i % 3, 64, layer, 17 + i, windows[i]));
    }
}

/* With AVX2 these take Winograd on integers. */
INT8_TEST(a_3x3_convolution_takes_any_channels_filters_and_padding)
{
    static const int shapes[][6] = {{13, 13, 16, 16, 1, 1}, {37, 9, 27, 33, 1, 1},   {10, 11, 70, 24, 0, 1},
                                    {9, 14, 129, 17, 2, 1}, {12, 7, 276, 40, 1, 1},  {75, 30, 32, 16, 1, 1},
                                    {47, 23, 61, 47, 1, 2}, {24, 32, 140, 32, 0, 2}, {13, 13, 192, 40, 1, 1},
                                    {47, 23, 128, 47, 1, 2}};
    for (const int(*s)[6] = shapes; s < shapes + COUNT(shapes); s++)
        check_against_twin(device, device.isa == DN_ISA_AVX2 ? "winograd low;" : "gemm low;",
                           cfg_of((*s)[0], (*s)[1], (*s)[2],
                                  "[conv] filters=%d size=3 padding=%d stride=%d activation=leaky", (*s)[3], (*s)[4],
                                  (*s)[5]));
    check_against_twin(device, device.isa == DN_ISA_AVX2 ? "winograd low;none;" : "gemm low;none;",
                       cfg_of(19, 10, 64,
                              "[conv] filters=48 activation=leaky [conv] filters=48 size=3 pad=1 activation=swish "
                              "[shortcut] from=0 [conv] filters=20"));
}

/* The block of YOLOv4-tiny: it reads half of a tensor, and writes into routes. */
INT8_TEST(a_3x3_convolution_reads_and_writes_parts_of_routes)
{
    check_against_twin(device,
                       device.isa == DN_ISA_AVX2 ? "winograd low;none;winograd low;winograd low;none;"
                                                 : "gemm low;none;gemm low;gemm low;none;",
                       cfg_of(15, 11, 32,
                              "[conv] filters=64 size=3 pad=1 activation=leaky [route] layers=0 groups=2 group_id=1 "
                              "[conv] filters=32 size=3 pad=1 activation=leaky "
                              "[conv] filters=32 size=3 pad=1 activation=leaky [route] layers=3,2,0 "
                              "[conv] filters=21 activation=linear"));
}

/* Kernels that are not much faster than fp32 leave wider 3x3 convolutions to its Winograd. */
LOW_PRECISION_TEST(a_3x3_convolution_pads_with_the_zero_point)
{
    const int stride_1_stays_fp32 = device.isa == DN_ISA_AVX512 && device.precision == DN_BF16;
    for (int stride = 1 + stride_1_stays_fp32; stride <= 2; stride++)
        for (int side = 1; side < 40; side += 6)
            check_against_twin(device, "gemm low;",
                               cfg_of(side, 41 - side, 8, "[conv] filters=37 size=3 pad=1 stride=%d", stride));
}

LOW_PRECISION_TEST(the_epilogue_has_every_activation_and_a_shortcut)
{
    for (int i = 0; activation_name(i); i++)
        if (strcmp(activation_name(i), "stair") != 0)
            check_against_twin(device, "gemm low;gemm low;none;",
                               cfg_of(5, 3, 66,
                                      "[conv] filters=65 activation=leaky [conv] filters=65 activation=%s "
                                      "[shortcut] from=0 activation=%s",
                                      activation_name(i), i % 3 ? "linear" : "relu"));
    check_against_twin(device, "gemm low;none;",
                       cfg_of(9, 7, 70, "[empty] [conv] filters=70 activation=linear [shortcut] from=0"));
}

LOW_PRECISION_TEST(tensors_stay_narrow_through_routes_shortcuts_pools_and_upsampling)
{
    check_against_twin(device, "pool low;gemm low;pool low;copy low;",
                       cfg_of(14, 10, 64,
                              "[conv] filters=64 activation=leaky [conv] filters=64 activation=linear "
                              "[shortcut] from=0 [max] size=2 stride=2 [conv] filters=80 activation=linear "
                              "[max] size=3 stride=1 [upsample] [route] layers=2 groups=2 group_id=1 "
                              "[route] layers=6,7,2,6 [conv] filters=21 activation=linear"));
}

LOW_PRECISION_TEST(a_route_of_partial_blocks_stays_in_floats)
{
    check_against_twin(device, "gemm low;gemm low;",
                       cfg_of(9, 5, 64,
                              "[conv] filters=71 activation=leaky [conv] filters=50 activation=leaky "
                              "[route] layers=0,1 [conv] filters=30 activation=linear"));
}

LOW_PRECISION_TEST(a_depthwise_chain_starts_and_ends_in_the_low_precision)
{
    check_against_twin(device, "gemm low;gemm low;depthwise;gemm low;none;gemm low;",
                       cfg_of(45, 37, 48,
                              "[conv] filters=48 activation=linear [conv] filters=100 activation=leaky "
                              "[conv] filters=100 groups=100 size=3 pad=1 activation=leaky "
                              "[conv] filters=48 activation=linear [shortcut] from=0 [conv] filters=40"));
}

/* AVX2's instruction for products of bytes would saturate at 16 bits. */
INT8_TEST(the_largest_products_add_up_exactly)
{
    enum { channels = 4096, filters = 32 };
    float *values = test_memory(sizeof(float) * filters * (1 + channels)), input[2 * channels];
    for (int i = 0; i < filters * channels; i++)
        values[filters + i] = i / channels % 2 ? -127 : 127;
    for (int i = 0; i < 2 * channels; i++)
        input[i] = i % 2 ? -1e12f : 1e12f;
    const char *cfg = cfg_of(2, 1, channels, "[conv] filters=%d activation=linear", filters);
    dn_net *net = load(quantized_model(model_of(cfg, values, (size_t)filters * (1 + channels)), 1, 0), device);
    const float *got = forward(net, input, 1);
    CHECK_CONTAINS(algorithm_of(net, 0), "int8");
    for (int i = 0; i < 2 * filters; i++)
        CHECK(got[i] == (i / 2 % 2 ? -127.f : 127.f) * (i % 2 ? -128 : 127) * channels);
    dn_net_free(net);
}

/* Winograd's sums wrap around on the way, most of all for extreme values whose signs follow the transforms'. */
static void check_largest_3x3_products(dn_options device, int stride)
{
    enum { out = 12, channels = 512, filters = 32, fan_in = 9 * channels };
    const int side = (out - 1) * stride + 3;
    float *values = test_memory(sizeof(float) * filters * (1 + fan_in));
    float *input = test_memory(sizeof(float) * side * side * channels), *weights = values + filters;
    for (int i = 0; i < filters * fan_in; i++)
        weights[i] = (i / fan_in * 37 >> i % 9) % 2 ? -127 : 127;
    const char *cfg =
        cfg_of(side, side, channels, "[conv] filters=%d size=3 stride=%d activation=linear", filters, stride);
    dn_net *net = load(quantized_model(model_of(cfg, values, (size_t)filters * (1 + fan_in)), 1, 0), device);
    for (int square = 0; square <= 3; square++) { /* the side of a chessboard's squares; 0 for none */
        for (int i = 0; i < side * side * channels; i++)
            input[i] = square && (i % side / square + i / side % side / square) % 2 ? 127 : -128;
        const float *got = forward(net, input, 1);
        for (int i = 0; i < filters * out * out; i++) {
            const float *taps = weights + i / (out * out) * fan_in;
            const float *window = input + (i / out % out * side + i % out) * stride;
            float sum = 0;
            for (int tap = 0; tap < 9; tap++)
                sum += taps[tap] * window[tap / 3 * side + tap % 3];
            CHECK(got[i] == sum * channels);
        }
    }
    CHECK_CONTAINS(algorithm_of(net, 0), device.isa == DN_ISA_AVX2 ? "winograd int8" : "gemm int8");
    dn_net_free(net);
}

INT8_TEST(the_largest_3x3_products_add_up_exactly)
{
    check_largest_3x3_products(device, 1);
    check_largest_3x3_products(device, 2);
}

LOW_PRECISION_TEST(a_clone_of_another_size_shares_the_narrow_weights)
{
    const char *layers = "[conv] filters=128 activation=leaky [conv] filters=256 activation=leaky";
    dn_net *source = load(model_for(device, cfg_of(3, 2, 256, "%s", layers)), device), *clone;
    dn_net *direct = load(model_for(device, cfg_of(21, 9, 256, "%s", layers)), device);
    dn_error error;
    CHECK_OK(dn_net_clone(&clone, source, &(dn_options){.width = 21, .height = 9}, &error));
    const float *input = random_values(1, size_of(dn_net_info(clone)->input));
    check_values(layers, forward(clone, input, 1), forward(direct, input, 1), output_size(direct), 0);
    const size_t each = device.precision == DN_INT8 ? 1 : 2;
    CHECK(dn_net_info(clone)->weight_bytes < dn_net_info(clone)->parameters * each * 11 / 10);
    dn_net_free(source);
    dn_net_free(clone);
    dn_net_free(direct);
}

/* With AVX2, one pixel takes the GEMM and many take Winograd. Both read the same packed weights. */
INT8_TEST(a_clone_of_another_size_may_take_another_algorithm)
{
    for (int stride = 1; stride <= 2; stride++) {
        const char *layers = test_text("[conv] filters=41 size=3 pad=1 stride=%d activation=leaky", stride);
        dn_net *source = load(model_for(device, cfg_of(1, 1, 61, "%s", layers)), device), *clone;
        dn_net *direct = load(model_for(device, cfg_of(47, 23, 61, "%s", layers)), device);
        dn_error error;
        CHECK_OK(dn_net_clone(&clone, source, &(dn_options){.width = 47, .height = 23, .lean = 1}, &error));
        const float *input = random_values(1, size_of(dn_net_info(clone)->input));
        check_values(layers, forward(clone, input, 1), forward(direct, input, 1), output_size(direct), 0);
        forward(source, input, 1);
        CHECK_CONTAINS(algorithm_of(source, 0), "gemm int8");
        CHECK_CONTAINS(algorithm_of(clone, 0), device.isa == DN_ISA_AVX2 ? "winograd int8" : "gemm int8");
        dn_net_free(source);
        dn_net_free(clone);
        dn_net_free(direct);
    }
}

TEST(the_plain_twin_rounds_inputs_and_weights)
{
    const char *cfg = cfg_of(1, 1, 5, "[conv] filters=1 activation=linear");
    const float values[] = {.5f, 1.27f, .014f, 0, 0, 0}, input[] = {1 + 3 / 256.f, 100, 0, 0, 0};
    dn_options plain = {.isa = DN_ISA_PLAIN, .precision = DN_BF16};
    CHECK_NEAR(*forward_once(model_of(cfg, values, 6), plain, input),
               .5 + 163 / 128. * (1 + 4 / 256.) + 229 / 16384. * 100, 1e-6);
    plain.precision = DN_INT8; /* 100 saturates at (127 - 7) / 2 */
    CHECK_NEAR(*forward_once(quantized_model(model_of(cfg, values, 6), .5f, 7), plain, input), .5 + 1.27 + .01 * 60,
               1e-6);
}

TEST(an_instruction_set_without_the_precision_runs_in_fp32)
{
    dn_options device = cpu_device(DN_ISA_PORTABLE);
    const model m = quantized_model(random_model(cfg_of(3, 3, 64, "[conv] filters=32")), .05f, 0);
    for (device.precision = DN_BF16; device.precision <= DN_INT8; device.precision++) {
        dn_net *net = load(m, device);
        CHECK(dn_net_info(net)->precision == DN_FP32);
        dn_net_free(net);
    }
}

TEST(int8_needs_scales_and_training_needs_floats)
{
    const model m = random_model(cfg_of(3, 3, 64, "[conv] filters=32 [cost]"));
    dn_options options = {.precision = DN_INT8};
    dn_net *net;
    dn_trainer *trainer;
    dn_error error;
    CHECK(try_load(&net, m, options, &error));
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "no scales", "darknet quantize");
    options.precision = DN_BF16;
    CHECK(dn_trainer_load_memory(&trainer, m.cfg, strlen(m.cfg), NULL, 0, NULL,
                                 &(dn_train_options){.network = &options}, &error));
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "for inference");
}
