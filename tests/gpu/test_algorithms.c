/* The choice among our kernels, cuBLAS and cuDNN: forced, and tuned. */
#include <stdio.h>
#include <string.h>

#include "../support/quantized.h"
#include "../support/training.h"

/* A 1 x 1 convolution of a view, a strided one with a residual, a dilated one, and a connected layer. */
#define LAYERS                                                                                                         \
    "[conv] filters=40 size=3 pad=1 activation=swish [route] layers=-1,-1 [route] layers=0 "                           \
    "[conv] filters=21 activation=tanh [conv] filters=24 size=3 stride=2 pad=1 activation=swish "                      \
    "[conv] filters=24 size=3 dilation=2 pad=1 activation=tanh [shortcut] from=-2 [conn] output=2 activation=tanh"

enum { SIDE = 18, INPUTS = 3 * SIDE * SIDE, STRIDED_LAYER = 4 };

/* In each precision, the outputs of a partial batch and the change of the weights in a step must be the CPU's. */
static void check_library(dn_algorithm algorithm, const char *name)
{
    dn_options gpu = gpu_forcing(algorithm, name);
    const model m = random_model(cfg_of(SIDE, SIDE, 3, LAYERS));
    const model untrained = untrained_model(training_cfg(SIDE, SIDE, "batch=4", LAYERS " [cost]"));
    const float *input = random_values(1, INPUTS), *wanted = forward_once(m, (dn_options){0}, input);
    dn_dataset *dataset = noise_dataset(4, SIDE, SIDE);
    const snapshot change = first_change((dn_options){0}, untrained, dataset, NULL);
    for (gpu.batch = 2; gpu.precision <= DN_FP16; gpu.precision++) {
        dn_net *net = load(m, gpu);
        check_values(name, forward(net, input, 1), wanted, 2, gpu.precision == DN_FP32 ? 2e-4 : 2e-2);
        CHECK_CONTAINS(algorithm_of(net, STRIDED_LAYER), name);
        dn_net_free(net);
        check_values(name, first_change(gpu, untrained, dataset, NULL).values, change.values, change.count,
                     gpu.precision == DN_FP32 ? 2e-3 : .2);
    }
    dn_dataset_free(dataset);
}

TEST(cublas_runs_and_trains_as_the_cpu_does_on_gpu) { check_library(DN_ALGORITHM_CUBLAS, "cuBLAS"); }
TEST(cudnn_runs_and_trains_as_the_cpu_does_on_gpu) { check_library(DN_ALGORITHM_CUDNN, "cuDNN"); }

TEST(under_a_memory_limit_no_library_is_used_on_gpu)
{
    dn_options gpu = gpu_forcing(DN_ALGORITHM_CUBLAS, "cuBLAS");
    gpu.memory_limit = 500 << 20;
    dn_net *net = load(random_model(cfg_of(SIDE, SIDE, 3, LAYERS)), gpu);
    forward(net, random_values(1, INPUTS), 1);
    CHECK_CONTAINS(algorithm_of(net, STRIDED_LAYER), "GEMM");
    dn_net_free(net);
}

static void count_line(void *user, const char *line) { *(int *)user += strstr(line, "tuning.txt") != NULL; }

/* Loads with a tuning cache, compares with the CPU, and gives the cache's content. Counts the warnings about it. */
static file_content tuned_run(int *warnings)
{
    const dn_hooks hooks = {.log = count_line, .user = warnings};
    const model m = random_model(cfg_of(SIDE, SIDE, 3, LAYERS));
    const float *input = random_values(1, INPUTS);
    dn_options gpu = gpu_device();
    gpu.algorithm = DN_ALGORITHM_OWN;
    gpu.tuning_cache = "tuning.txt";
    gpu.hooks = &hooks;
    dn_net *net = load(m, gpu);
    check_values(m.cfg, forward(net, input, 1), forward_once(m, (dn_options){0}, input), 2, 2e-4);
    dn_net_free(net);
    return read_file("tuning.txt");
}

TEST(tuning_is_cached_and_a_damaged_cache_is_ignored_on_gpu)
{
    int warnings = 0;
    gpu_device();
    if (is_sanitized())
        skip_test("tuning runs too many kernels for compute-sanitizer");
    remove("tuning.txt");
    const file_content cache = tuned_run(&warnings);
    CHECK(same_content(tuned_run(&warnings), cache));

    for (size_t i = 1; i < cache.count; i++)
        if (cache.bytes[i - 1] == '=')
            cache.bytes[i] = '0';
    write_file("tuning.txt", cache.bytes, cache.count);
    const file_content mended = tuned_run(&warnings);
    CHECK(mended.count > cache.count && same_content(tuned_run(&warnings), mended) && !warnings);

    write_file("tuning.txt", "notes\n", 6);
    CHECK(tuned_run(&warnings).count == 6 && warnings == 1);
}

/* Writes a tuning cache that gives each shape of another one a choice, and after that its own, for where the first is
 * none of its candidates. */
static void prefer_in_cache(const char *tuned, const char *choice)
{
    const char *lines = strchr(tuned, '\n') + 1, *text = test_text("%.*s", (int)(lines - tuned), tuned);
    for (const char *line = lines; *line; line = strchr(line, '\n') + 1)
        text = test_text("%s%.17s%s\n", text, line, choice);
    text = test_text("%s%s", text, lines);
    write_file("tuning.txt", text, strlen(text));
}

/* The rules choose few kernels for small layers, so the cache forces each. The channels fill no K tile, the filters no
 * tile, and tiles reach across the images. A card runs those that it has. */
static void check_every_kernel(dn_precision precision)
{
    static const char *const kernels[] = {"implicit 64x32/128",   "implicit 64x64/128",   "implicit 64x128/128",
                                          "implicit 128x32/128",  "implicit 128x64/128",  "implicit 128x64/256",
                                          "implicit 128x128/256", "implicit 256x128/256", "patch 64x64/160",
                                          "patch 128x64/288",     "patch 128x128/256",    "patch 128x128/288",
                                          "patch 192x128/416",    "patch 128x32/288",     "patch 256x128/512",
                                          "direct 16x32/32",      "direct 32x32/64",      "direct 64x32/128"};
    static const char *const divisions[] = {" slices=1 splits=1 stages=2",  " slices=2 splits=1 stages=2",
                                            "a slices=1 splits=1 stages=2", "a slices=1 splits=3 stages=3",
                                            "a slices=2 splits=1 stages=3", "a slices=1 splits=2 stages=6"};
    enum { IMAGES = 2, FILTERS = 40 };
    const int width = is_sanitized() ? 11 : 19, height = is_sanitized() ? 7 : 13, hidden = is_sanitized() ? 72 : 136;
    const int channels = precision == DN_INT8 ? 20 : 3; /* a layer that reads an image is never int8 */
    const size_t outputs = (size_t)IMAGES * FILTERS * width * height;
    dn_options gpu = gpu_in(precision), cpu = {.batch = IMAGES};
    model m = random_model(cfg_of(width, height, channels,
                                  "[conv] filters=%d size=3 pad=1 activation=swish "
                                  "[conv] filters=%d size=3 pad=1 activation=mish [shortcut] from=0 "
                                  "[conv] filters=36 activation=leaky "
                                  "[conv] filters=%d size=3 dilation=2 pad=1 activation=linear",
                                  hidden, hidden, FILTERS));
    if (precision == DN_INT8) {
        m = quantized_model(m, INT8_STEP, -31);
        cpu.isa = DN_ISA_PLAIN;
    }
    const float *input = random_steps(1, (size_t)IMAGES * channels * width * height);
    dn_net *net = load(m, cpu);
    const float *wanted = forward(net, input, IMAGES);
    dn_net_free(net);
    gpu.batch = IMAGES;
    gpu.algorithm = DN_ALGORITHM_OWN;
    gpu.tuning_cache = "tuning.txt";
    int forced = 0;
    remove("tuning.txt");
    dn_net_free(load(m, gpu));
    const file_content tuned = read_file("tuning.txt");
    for (int i = 0; i < COUNT(kernels) * COUNT(divisions); i++) {
        const char *kernel = kernels[i / COUNT(divisions)], *tile = strchr(kernel, ' ');
        const char *choice = test_text("%s%s", kernel, divisions[i % COUNT(divisions)]);
        prefer_in_cache(test_text("%.*s", (int)tuned.count, tuned.bytes), choice);
        net = load(m, gpu);
        const float *got = forward(net, input, IMAGES);
        if (precision != DN_INT8)
            check_values(choice, got, wanted, outputs, precision == DN_FP32 ? 2e-4 : 1e-2);
        else if (!(relative_error(got, wanted, outputs) < 4e-3))
            FAIL("the error is %g, with %s", relative_error(got, wanted, outputs), choice);
        const char *name = test_text("%.*s GEMM%.*s,", (int)(tile - kernel), kernel, (int)strcspn(tile, "/"), tile);
        forced += strstr(algorithm_of(net, 1), name) != NULL;
        dn_net_free(net);
    }
    CHECK(forced > COUNT(divisions));
}

TEST(every_convolution_kernel_gives_the_cpus_values_in_fp32_on_gpu) { check_every_kernel(DN_FP32); }
TEST(every_convolution_kernel_gives_the_cpus_values_in_tf32_on_gpu) { check_every_kernel(DN_TF32); }
TEST(every_convolution_kernel_gives_the_cpus_values_in_fp16_on_gpu) { check_every_kernel(DN_FP16); }
TEST(every_convolution_kernel_gives_the_cpus_values_in_int8_on_gpu) { check_every_kernel(DN_INT8); }
