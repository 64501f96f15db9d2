/* The GPU's int8 against the plain definitions on the CPU. test_algorithms.c forces each of its GEMM kernels. */
#include "../support/quantized.h"

enum { IMAGES = 3 };

/* The most error where every tensor before the last is int8, and where some are fp16, which moves their roundings. */
static const double ALL_INT8 = 3e-3, PARTLY_FP16 = 2e-2;

/* Compares a whole batch and a partial one. Gives the algorithms, each followed by a semicolon. */
static const char *check_against_twin(dn_options gpu, double tolerance, const char *cfg)
{
    const model m = quantized_model(random_model(cfg), INT8_STEP, -31);
    const char *algorithms = "";
    gpu.batch = IMAGES;
    dn_net *plain = load(m, (dn_options){.isa = DN_ISA_PLAIN, .batch = IMAGES}), *net = load(m, gpu);
    const size_t outputs = size_of(dn_net_layer(net, dn_net_info(net)->layers - 1)->output);
    const float *input = random_steps(1, IMAGES * size_of(dn_net_info(net)->input));
    const float *wanted = forward(plain, input, IMAGES);
    CHECK(dn_net_info(net)->precision == DN_INT8);
    for (int images = IMAGES; images > 0; images -= 2) {
        const double error = relative_error(forward(net, input, images), wanted, images * outputs);
        if (!(error < tolerance))
            FAIL("the error is %g, in %s", error, cfg);
    }
    for (int i = 0; dn_net_layer(net, i); i++)
        algorithms = test_text("%s%s;", algorithms, algorithm_of(net, i));
    CHECK(!strstr(algorithms, "plain"));
    dn_net_free(plain);
    dn_net_free(net);
    return algorithms;
}

static const char *const windows[] = {"size=1",          "size=3 pad=1",     "size=3 pad=1 stride=2",
                                      "size=2 stride=2", "size=1 padding=2", "size=3 pad=1 dilation=2",
                                      "size=5 stride=3", "size=2 padding=9", "size=4 stride_x=1 stride_y=3 pad=1"};

/* The first convolution has floats for its input, and the second int8 and a window. */
static const char *cfg_with_window(int i)
{
    return cfg_of(9 + i, 20 - i, 21 + 3 * i,
                  "[conv] filters=%d activation=leaky [conv] filters=%d %s batch_normalize=1 activation=swish",
                  7 + 17 * i, 70 - 7 * i, windows[i]);
}

TEST(int8_takes_any_window_channels_and_filters_on_gpu)
{
    for (int i = 0; i < COUNT(windows); i++)
        check_against_twin(gpu_in(DN_INT8), ALL_INT8, cfg_with_window(i));
}

TEST(int8_by_cublas_takes_any_window_channels_and_filters_on_gpu)
{
    gpu_in(DN_INT8);
    dn_options cublas = gpu_forcing(DN_ALGORITHM_CUBLAS, "cuBLAS");
    cublas.precision = DN_INT8;
    for (int i = 0; i < COUNT(windows); i++)
        CHECK_CONTAINS(check_against_twin(cublas, ALL_INT8, cfg_with_window(i)), ";cuBLAS;");
}

/* The sums of the whole batch take 48 MiB, so cuBLAS multiplies its pixels in two parts. */
TEST(int8_by_cublas_takes_a_large_convolution_in_parts_on_gpu)
{
    gpu_in(DN_INT8);
    dn_options cublas = gpu_forcing(DN_ALGORITHM_CUBLAS, "cuBLAS");
    cublas.precision = DN_INT8;
    for (int i = 0; i < 2; i++) {
        const char *cfg = cfg_of(
            256, 256, 16, "[conv] filters=16 activation=leaky [conv] filters=64 %s activation=leaky", windows[i]);
        CHECK_CONTAINS(check_against_twin(cublas, ALL_INT8, cfg), ";cuBLAS;");
    }
}

TEST(tensors_stay_int8_through_routes_shortcuts_pools_and_upsampling_on_gpu)
{
    check_against_twin(gpu_in(DN_INT8), ALL_INT8,
                       cfg_of(14, 10, 64,
                              "[conv] filters=64 activation=leaky [conv] filters=64 size=3 pad=1 activation=mish "
                              "[shortcut] from=0 [max] size=2 stride=2 [conv] filters=80 activation=linear "
                              "[max] size=5 stride=1 [upsample] [route] layers=2 groups=2 group_id=1 "
                              "[route] layers=6,7,2,6 [conv] filters=21 activation=linear"));
}

/* The first and the depthwise convolution multiply floats and write int8. Layer 2 adds fp16, and layers 5 and 7, which
 * may run side by side, each round their own input. */
TEST(int8_mixes_with_layers_that_need_floats_on_gpu)
{
    check_against_twin(
        gpu_in(DN_INT8), PARTLY_FP16,
        cfg_of(21, 17, 3,
               "[conv] filters=24 size=3 pad=1 activation=leaky [conv] filters=40 activation=leaky "
               "[conv] filters=40 activation=linear [shortcut] from=1 "
               "[conv] filters=40 groups=40 size=3 pad=1 activation=leaky [conv] filters=32 activation=leaky "
               "[route] layers=3 [conv] filters=16 size=3 pad=1 activation=leaky "
               "[route] layers=1 [conv] filters=16 groups=2 activation=leaky "
               "[route] layers=5,7,9 [conv] filters=21 activation=linear"));
}

TEST(a_quantized_model_runs_in_int8_unless_another_precision_is_asked_for_on_gpu)
{
    const char *cfg = cfg_of(7, 5, 64, "[conv] filters=256 activation=leaky [conv] filters=256 activation=linear");
    const model m = quantized_model(random_model(cfg), INT8_STEP, -31);
    const float *input = random_values(1, 7 * 5 * 64);
    dn_options gpu = gpu_in(DN_INT8);
    gpu.precision = DN_PRECISION_DEFAULT;
    dn_net *net = load(m, gpu);
    CHECK(dn_net_info(net)->precision == DN_INT8);
    CHECK(dn_net_info(net)->weight_bytes < dn_net_info(net)->parameters * 11 / 10);
    dn_net_free(net);
    check_values(cfg, forward_once(m, gpu_in(DN_FP32), input),
                 forward_once(m, (dn_options){.precision = DN_FP32}, input), 7 * 5 * 256, 2e-4);
}
