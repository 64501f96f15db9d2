/* What only the GPU backend promises. Its ops are compared with the CPU's wherever a test runs on every device. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "../support/devices.h"

#ifdef DARKNET_GPU
/* From the CUDA runtime, for the tests that act as a host with CUDA work of its own. */
int cudaGetLastError(void);
int cudaSetDevice(int device);
int cudaMalloc(void **memory, size_t bytes);
int cudaMallocHost(void **memory, size_t bytes);
int cudaMemcpy(void *to, const void *from, size_t bytes, int direction);
int cudaDeviceSynchronize(void);
int cudaFree(void *memory);
int cudaFreeHost(void *memory);
#else
static int cudaGetLastError(void) { return 0; }
static int cudaSetDevice(int device) { return device; }
#endif

#define DETECTOR                                                                                                       \
    "[conv] filters=16 size=3 pad=1 stride=2 activation=leaky [conv] filters=24 size=3 pad=1 activation=mish "         \
    "[conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=4,6,9,5"

/* From few pixels with many channels, which take split-K, to many pixels in the largest tiles. */
TEST(every_kind_of_tile_gives_the_cpus_values_on_gpu)
{
    static const int shapes[][4] = {{5, 1000, 40, 3}, {13, 512, 200, 3}, {38, 136, 520, 1},  {77, 64, 72, 3},
                                    {150, 24, 30, 3}, {150, 72, 60, 3},  {131, 128, 250, 3}, {181, 64, 128, 1}};
    const char *seen = "";
    int kinds = 0; /* of tile and split */
    for (int i = 0; i < (is_sanitized() ? 4 : COUNT(shapes)); i++) {
        const char *cfg = cfg_of(shapes[i][0], shapes[i][0], 3,
                                 "[conv] filters=%d activation=leaky [conv] filters=%d size=%d pad=1 activation=mish",
                                 shapes[i][1], shapes[i][2], shapes[i][3]);
        dn_options gpu = gpu_device();
        gpu.algorithm = DN_ALGORITHM_OWN;
        model m = random_model(cfg);
        size_t pixels = (size_t)shapes[i][0] * shapes[i][0];
        const float *input = random_values(1, 3 * pixels), *wanted = forward_once(m, (dn_options){0}, input);
        for (gpu.precision = DN_FP32; gpu.precision <= DN_FP16; gpu.precision++) {
            dn_net *net = load(m, gpu);
            check_values(cfg, forward(net, input, 1), wanted, pixels * shapes[i][2],
                         gpu.precision == DN_FP32 ? 3e-4 : 1e-2);
            const char *algorithm = test_text("%s;", algorithm_of(net, 1));
            kinds += strstr(algorithm, "GEMM") && !strstr(seen, algorithm);
            seen = test_text("%s%s", seen, algorithm);
            dn_net_free(net);
        }
    }
    if (kinds < 4 && !is_sanitized())
        FAIL("only these ran: %s", seen);
}

/* In a build with cuDNN, this much work at a stride of 2 goes there; a lean network never does. */
TEST(a_large_convolution_is_the_same_with_and_without_cudnn_on_gpu)
{
    dn_options options = gpu_in(DN_FP16);
    model m = random_model(cfg_of(192, 192, 3,
                                  "[conv] filters=516 activation=leaky [route] layers=0,0 [route] layers=0 "
                                  "[conv] filters=516 size=3 stride=2 pad=1 activation=swish"));
    const float *input = random_values(1, (size_t)192 * 192 * 3);
    if (is_sanitized())
        skip_test("too large for compute-sanitizer");
    char description[1024];
    CHECK(!dn_backend_describe(options.backend, 0, description, sizeof description, NULL));
    const int has_cudnn = strstr(description, "cuDNN: compiled with") != NULL;
    for (options.precision = DN_TF32; options.precision <= DN_FP16; options.precision++) {
        const float *outputs[2];
        for (options.lean = 0; options.lean < 2; options.lean++) {
            dn_net *net = load(m, options);
            outputs[options.lean] = forward(net, input, 1);
            if (has_cudnn || options.lean)
                CHECK_CONTAINS(algorithm_of(net, 3), options.lean ? "GEMM" : "cuDNN");
            dn_net_free(net);
        }
        check_values(m.cfg, outputs[0], outputs[1], (size_t)96 * 96 * 516, 2e-2);
    }
}

static float *scaled(const float *values, size_t count, float factor)
{
    float *result = test_memory(count * sizeof *result);
    for (size_t i = 0; i < count; i++)
        result[i] = values[i] * factor;
    return result;
}

/* Each input follows one of another size, so a scale that was left too high would show too. */
TEST(values_beyond_fp16_give_right_results_on_gpu)
{
    const float factors[] = {1, 1e6f, 1e6f, 1e20f, 1, 3e4f};
    const size_t pixels = (size_t)20 * 12;
    dn_options options = gpu_in(DN_FP16);
    model m = random_model(cfg_of(
        20, 12, 3,
        "[conv] filters=16 size=3 pad=1 activation=leaky "
        "[conv] filters=16 groups=16 size=3 pad=1 activation=relu [max] size=3 [conv] filters=5 activation=linear "
        "[route] layers=3,0 [conv] filters=16 activation=leaky [shortcut] from=0 [route] layers=-1,2"));
    dn_net *net = load(m, options);
    for (int i = 0; i < COUNT(factors); i++) {
        const float *input = scaled(random_values(1, 3 * pixels), 3 * pixels, factors[i]);
        check_values(test_text("inputs of %g", factors[i]), forward(net, input, 1),
                     forward_once(m, (dn_options){0}, input), 32 * pixels, 1e-2);
    }
    dn_net_free(net);
}

/* All weights and biases are 1, so inputs of x give 16 (3 x + 1) + 1. */
TEST(a_library_that_has_overflowed_stays_replaced_on_gpu)
{
    enum { PIXELS = 8 * 8, VALUES = 16 * (1 + 3) + 16 * (1 + 16) };
    const float inputs[] = {1, 1e4f, 1};
    dn_options options = gpu_forcing(DN_ALGORITHM_CUBLAS, "cuBLAS");
    options.precision = DN_FP16;
    const char *layers = "[conv] filters=16 activation=linear [conv] filters=16 activation=linear";
    model m = model_of(cfg_of(8, 8, 3, "%s", layers), NULL, VALUES);
    for (int i = 0; i < VALUES; i++)
        m.values[i] = 1;
    dn_net *net = load(m, options);
    for (int run = 0; run < COUNT(inputs); run++) {
        float input[3 * PIXELS];
        for (int i = 0; i < COUNT(input); i++)
            input[i] = inputs[run];
        CHECK_NEAR(*forward(net, input, 1) / (16 * (3 * inputs[run] + 1) + 1), 1, 5e-3);
        CHECK(!strcmp(algorithm_of(net, 1), "cuBLAS") == (run == 0));
    }
    dn_net_free(net);
}

/* There are no biases, so every tensor is as tiny as the input. The last input is tiny in all but one row. */
TEST(values_below_fp16_give_right_results_on_gpu)
{
    enum { SIDE = 32, PIXELS = SIDE * SIDE, FILTERS = 8, FIRST = FILTERS * (1 + 3), SECOND = FILTERS * (1 + FILTERS) };
    const float factors[] = {1e-6f, 1, 1e-15f, 1e-6f};
    float *values = random_values(2, FIRST + SECOND);
    memset(values, 0, FILTERS * sizeof *values);
    memset(values + FIRST, 0, FILTERS * sizeof *values);
    const char *layers = "[conv] filters=8 activation=leaky [max] size=3 stride=1 [conv] filters=8 activation=linear";
    model m = model_of(cfg_of(SIDE, SIDE, 3, "%s", layers), values, FIRST + SECOND);
    dn_net *net = load(m, gpu_in(DN_FP16));
    for (int i = 0; i < COUNT(factors); i++) {
        float *input = scaled(random_values(1, (size_t)3 * PIXELS), (size_t)3 * PIXELS, factors[i]);
        for (int x = 0; i == COUNT(factors) - 1 && x < SIDE; x++)
            input[x] = 1000;
        check_values(test_text("inputs of %g", factors[i]), forward(net, input, 1),
                     forward_once(m, (dn_options){0}, input), (size_t)FILTERS * PIXELS, 2e-2);
    }
    dn_net_free(net);
}

/* Neither infinity nor a number that stands for it may take the scale, and so the precision, from the other values. */
TEST(an_infinite_value_leaves_the_others_exact_on_gpu)
{
    const float huge[] = {INFINITY, NAN, 3e38f};
    model m = random_model(cfg_of(4, 4, 3, "[conv] filters=16 activation=linear [conv] filters=8 activation=linear"));
    float *input = random_values(1, 48), *wanted = forward_once(m, (dn_options){0}, input);
    dn_net *net = load(m, gpu_in(DN_FP16));
    for (int i = 0; i < COUNT(huge); i++) {
        input[0] = huge[i];
        float *got = forward(net, input, 1);
        for (size_t c = 0; c < 8; c++)
            got[16 * c] = wanted[16 * c];
        check_values(test_text("beside %g", huge[i]), got, wanted, 128, 1e-2);
    }
    dn_net_free(net);
}

TEST(weights_beyond_fp16_give_right_detections_on_gpu)
{
    /* Red times 1e9, and then times 1e-9: objectness and class are both logistic(red). */
    const float values[] = {0, 1e9f, 0, 0, /* biases */ 0, 0, 0, 0, 0, 0, /* weights */ 0, 0, 0, 0, 1e-9f, 1e-9f};
    unsigned char red[3] = {255, 0, 0};
    dn_options options = gpu_in(DN_FP16);
    const char *cfg =
        cfg_of(1, 1, 3, "[conv] activation=linear [conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1");
    dn_net *net = load(model_of(cfg, values, COUNT(values)), options);
    dn_detections found;
    dn_error error;
    CHECK_OK(dn_detect(net, &(dn_image){.pixels = red, .width = 1, .height = 1}, NULL, &found, &error));
    CHECK(found.count == 1);
    CHECK_NEAR(found.items[0].score, .534447, 2e-3);
    dn_net_free(net);
}

static dn_image noise(int width, int height, int stride)
{
    dn_image image = {
        .pixels = test_memory((size_t)stride * height), .width = width, .height = height, .stride = stride};
    uint64_t state = (uint64_t)width;
    for (size_t i = 0; i < (size_t)stride * height; i++)
        image.pixels[i] = (unsigned char)random_below(&state, 256);
    return image;
}

TEST(images_larger_than_the_staging_memory_are_resized_as_on_the_cpu_on_gpu)
{
    const int layer = 0;
    dn_options options = gpu_in(DN_FP32);
    model m = random_model(cfg_of(96, 64, 3, "[empty] " DETECTOR));
    const dn_image images[] = {noise(2100, 1500, 6311), noise(50, 40, 150), noise(40000, 30, 120000)};
    float *planes[2];
    for (int on_cpu = 0; on_cpu < 2; on_cpu++) {
        dn_detections found[COUNT(images)];
        dn_error error;
        options.backend = on_cpu ? NULL : options.backend;
        options.keep = &layer;
        options.keep_count = 1;
        options.batch = COUNT(images);
        dn_net *net = load(m, options);
        planes[on_cpu] = test_memory(sizeof(float) * COUNT(images) * 96 * 64 * 3);
        CHECK_OK(
            dn_detect_batch(net, images, COUNT(images), &(dn_detect_options){.fit = DN_FIT_LETTERBOX}, found, &error));
        CHECK_OK(dn_net_read(net, layer, planes[on_cpu], COUNT(images), &error));
        dn_net_free(net);
    }
    check_values("the inputs", planes[0], planes[1], (size_t)COUNT(images) * 96 * 64 * 3, 1e-2);
}

enum { RESIZED_VALUES = 48 * 32 * 3 };

/* The input that a device makes of an image. */
static float *resized_on(dn_options options, dn_image image)
{
    const int layer = 0;
    float *planes = test_memory(RESIZED_VALUES * sizeof *planes);
    dn_detections found;
    dn_error error;
    options.keep = &layer;
    options.keep_count = 1;
    dn_net *net = load(random_model(cfg_of(48, 32, 3, "[empty] " DETECTOR)), options);
    CHECK_OK(dn_detect(net, &image, NULL, &found, &error));
    CHECK_OK(dn_net_read(net, layer, planes, 1, &error));
    dn_net_free(net);
    return planes;
}

/* The larger size takes several strips, which start at odd rows too. */
TEST(yuv_frames_are_resized_as_on_the_cpu_on_gpu)
{
    const dn_options gpu = gpu_device();
    for (dn_format format = DN_NV12; format <= DN_YUYV; format++)
        for (int width = 37; width < 2000; width += 1900) {
            dn_image image = noise(width, 2 * width, 2 * width + 6);
            image.height = width;
            image.format = format;
            check_values(test_text("format %d at %d", format, width), resized_on(gpu, image),
                         resized_on((dn_options){0}, image), RESIZED_VALUES, 1e-2);
        }
}

#ifdef DARKNET_GPU
TEST(frames_in_pinned_memory_or_on_the_card_give_the_same_input_on_gpu)
{
    enum { WIDTH = 61, HEIGHT = 40, STRIDE = 70, BYTES = 2 * HEIGHT * STRIDE, HOST_TO_DEVICE = 1 };
    const dn_options gpu = gpu_device();
    dn_image image = noise(WIDTH, 2 * HEIGHT, STRIDE);
    image.height = HEIGHT;
    image.format = DN_NV12;
    void *pinned, *on_card;
    CHECK(!cudaMallocHost(&pinned, BYTES) && !cudaMalloc(&on_card, BYTES));
    CHECK(!cudaMemcpy(on_card, image.pixels, BYTES, HOST_TO_DEVICE) && !cudaDeviceSynchronize());
    const float *wanted = resized_on(gpu, image);

    dn_detections found;
    dn_error error;
    dn_net *net = load(random_model(cfg_of(8, 8, 3, DETECTOR)), gpu);
    image.on_device = 1;
    CHECK(dn_detect(net, &image, NULL, &found, &error) == DN_ERROR_ARGUMENT);
    CHECK_CONTAINS(error.message, "not in the memory of GPU 0");
    dn_net_free(net);

    image.pixels = memcpy(pinned, image.pixels, BYTES);
    image.on_device = 0;
    check_values("from pinned memory", resized_on(gpu, image), wanted, RESIZED_VALUES, 0);
    image.pixels = on_card;
    image.on_device = 1;
    check_values("from the card", resized_on(gpu, image), wanted, RESIZED_VALUES, 0);
    CHECK(!cudaFree(on_card) && !cudaFreeHost(pinned));
}
#endif

/* Other programs on the card would disturb this. */
TEST(a_network_takes_no_more_than_it_planned_on_gpu)
{
    dn_options options = gpu_in(DN_FP16);
    dn_net *net;
    dn_error error;
    if (is_sanitized())
        skip_test("compute-sanitizer takes memory too");
    options.memory_limit = (size_t)300 << 20;
    options.random_weights = 1;
    size_t before = free_gpu_bytes();
    CHECK_OK(dn_net_load(&net, repository_path("cfg/yolov3.cfg"), NULL, &options, &error));
    CHECK_OK(dn_forward(net, random_values(1, size_of(dn_net_info(net)->input)), 1, &error));
    size_t after = free_gpu_bytes();
    size_t planned = dn_net_info(net)->weight_bytes + dn_net_info(net)->work_bytes;
    dn_net_free(net);
    CHECK(planned <= options.memory_limit);
    CHECK(before - after <= planned);
}

TEST(a_network_too_large_for_the_card_is_told_what_would_fit_on_gpu)
{
    dn_options options = gpu_in(DN_FP32);
    dn_net *net;
    dn_error error;
    options.batch = 200;
    const char *cfg = cfg_of(1024, 1024, 3, "[conv] filters=16");
    for (int i = 0; i < 60; i++)
        cfg = test_text("%s[conv]\nfilters=16\n", cfg);
    int *keep = test_memory(60 * sizeof *keep);
    for (options.keep = keep; options.keep_count < 60; options.keep_count++)
        keep[options.keep_count] = options.keep_count;
    CHECK(try_load(&net, (model){.cfg = cfg}, options, &error) == DN_ERROR_MEMORY);
    CHECK_CONTAINS(error.message, "MiB are free");
    CHECK_CONTAINS(error.message, "would fit");
}

typedef struct job {
    model m;
    dn_options options;
    dn_image image;
    dn_detection best[20];
    dn_error error;
} job;

static int runs_of(const job *j) { return is_sanitized() ? 2 : COUNT(j->best); }

static void *load_and_detect(void *argument)
{
    job *j = argument;
    dn_net *net;
    dn_detections found;
    if (try_load(&net, j->m, j->options, &j->error))
        return NULL;
    for (int i = 0; i < runs_of(j) && !dn_detect(net, &j->image, NULL, &found, &j->error) && found.count; i++)
        j->best[i] = found.items[0];
    dn_net_free(net);
    return NULL;
}

TEST(two_networks_load_and_run_at_once_on_gpu)
{
    job jobs[2] = {{.options = gpu_in(DN_FP16)}, {.options = gpu_in(DN_FP32)}}, alone[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        jobs[i].m = random_model(cfg_of(64 + 32 * i, 64, 3, DETECTOR));
        jobs[i].image = noise(90 + i, 70, 300);
        alone[i] = jobs[i];
        load_and_detect(&alone[i]);
    }
    for (int i = 0; i < 2; i++)
        CHECK(!pthread_create(&threads[i], NULL, load_and_detect, &jobs[i]));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++)
        for (int run = 0; run < runs_of(&jobs[i]); run++) {
            CHECK(!jobs[i].error.status && alone[i].best[0].score > .25f);
            CHECK(jobs[i].best[run].score == alone[i].best[0].score &&
                  jobs[i].best[run].box_id == alone[i].best[0].box_id);
        }
}

TEST(the_hosts_last_cuda_error_is_left_alone_on_gpu)
{
    job j = {.options = gpu_in(DN_FP16), .m = random_model(cfg_of(32, 32, 3, DETECTOR)), .image = noise(9, 7, 27)};
    int pending = cudaSetDevice(999);
    load_and_detect(&j);
    CHECK(pending && cudaGetLastError() == pending);
    CHECK(!j.error.status && j.best[0].score > 0);
}

TEST(waiting_for_each_layer_changes_no_value_on_gpu)
{
    dn_options options = gpu_in(DN_FP16);
    model m = random_model(cfg_of(16, 16, 3, "[conv] filters=9 size=3 [conv] filters=9 groups=9 [max] size=2"));
    const float *input = random_values(1, (size_t)16 * 16 * 3), *wanted = forward_once(m, options, input);
    options.debug_sync = 1;
    dn_net *net = load(m, options);
    check_values(m.cfg, forward(net, input, 1), wanted, (size_t)14 * 14 * 9, 0);
    CHECK_CONTAINS(algorithm_of(net, 0), "GEMM");
    CHECK_CONTAINS(algorithm_of(net, 1), "depthwise");
    dn_net_free(net);
}

/* Short side branches leave the path at each step, and one op after another then reuses the memory of their inputs. */
TEST(branches_that_run_side_by_side_change_no_value_on_gpu)
{
    const char *layers = "[conv] filters=32 size=3 pad=1 activation=swish";
    for (int i = 0; i < 4; i++)
        layers =
            test_text("%s [conv] filters=64 size=5 pad=1 activation=swish [conv] filters=64 groups=64 size=3 pad=1 "
                      "[conv] filters=8 activation=linear [route] layers=-4 [conv] filters=32 activation=swish",
                      layers);
    model m = random_model(cfg_of(24, 24, 3,
                                  "%s [conv] filters=8 [conv] filters=8 [conv] filters=8 [conv] filters=8 "
                                  "[route] layers=-1,3,8,13,18",
                                  layers));
    dn_options options = gpu_in(DN_FP16);
    dn_net *side_by_side = load(m, options);
    options.debug_sync = 1;
    dn_net *in_turn = load(m, options);
    for (uint64_t run = 0; run < (is_sanitized() ? 2u : 30u); run++) {
        const float *input = random_values(run, (size_t)24 * 24 * 3);
        check_values(m.cfg, forward(side_by_side, input, 1), forward(in_turn, input, 1), (size_t)24 * 24 * 40, 0);
    }
    dn_net_free(in_turn);
    dn_net_free(side_by_side);
}

#ifdef DARKNET_GPU
static void keep_line(void *user, const char *line) { strncpy(user, line, 255); }

/* These two need no card. */
TEST(a_gpu_that_is_not_there_is_an_error_with_its_cause)
{
    dn_net *net;
    dn_error error;
    char text[512];
    dn_options options = {.backend = dn_cuda(), .device = 99};
    CHECK(try_load(&net, (model){.cfg = cfg_of(1, 1, 1, "[conv]")}, options, &error) == DN_ERROR_DEVICE && !net);
    CHECK(strstr(error.message, "driver") || strstr(error.message, "GPU"));
    CHECK(dn_backend_describe(dn_cuda(), 99, text, sizeof text, &error) == DN_ERROR_DEVICE);
    CHECK_CONTAINS(text, "GPU 99: none");
    CHECK_CONTAINS(text, "CUDA: compiled with");
}

TEST(without_the_gpu_a_network_falls_back_when_asked_to)
{
    char line[256] = "";
    const dn_hooks hooks = {.log = keep_line, .user = line};
    dn_options options = {.backend = dn_cuda(), .device = 99, .fall_back = 1, .memory_limit = 1, .hooks = &hooks};
    model m = random_model(cfg_of(4, 4, 3, "[conv] filters=2"));
    const float *input = random_values(1, 48);
    dn_net *net = load(m, options), *clone;
    dn_error error;
    CHECK_CONTAINS(line, "running on the CPU");
    CHECK_OK(dn_net_clone(&clone, net, NULL, &error));
    CHECK(!dn_net_info(net)->backend && !dn_net_info(clone)->backend);
    check_values(m.cfg, forward(clone, input, 1), forward_once(m, (dn_options){0}, input), 32, 0);
    dn_net_free(clone);
    dn_net_free(net);
}
#endif
