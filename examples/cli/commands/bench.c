/* darknet bench and speed: how long a network takes here. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "../cli.h"

enum { FRAME_WIDTH = 768, FRAME_HEIGHT = 576, MAX_RUNS = 20000, MAX_PROFILES = 200 };

typedef struct bench {
    dn_net *net;               /* the network that is timed */
    const dn_info *info;       /* its description */
    int is_onnx;               /* its outputs are arrays, and not layers */
    float *inputs;             /* a batch of random inputs */
    float *outputs;            /* room for a batch of the largest output layer */
    unsigned char *pixels;     /* one random image, which all the frames share */
    dn_image *frames;          /* a batch of images for dn_detect_batch */
    dn_detections *found;      /* the detections in each frame */
    double *times;             /* the seconds of each run; MAX_RUNS of them */
    dn_detect_options options; /* for dn_detect_batch */
    dn_error error;            /* the error of the last failed call */
} bench;

/* The forward pass, with the copies from and to host memory. */
static dn_status forward(bench *b)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of the inputs, which close_bench frees */
    dn_status status = dn_forward(b->net, b->inputs, b->info->batch, &b->error);
    dn_array output;
    for (int i = 0; b->is_onnx && i < b->info->outputs * b->info->batch && !status; i++)
        status = dn_net_output(b->net, i % b->info->outputs, i / b->info->outputs, &output, &b->error);
    for (int i = 0; !b->is_onnx && i < b->info->layers && !status; i++)
        if (dn_net_layer(b->net, i)->is_output)
            status = dn_net_read(b->net, i, b->outputs, b->info->batch, &b->error);
    return status;
}

/* The forward pass with the inputs already on the GPU, and the outputs left there. */
static dn_status forward_on_device(bench *b) { return dn_forward(b->net, NULL, b->info->batch, &b->error); }

static dn_status detect(bench *b)
{
    return dn_detect_batch(b->net, b->frames, b->info->batch, &b->options, b->found, &b->error);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int measure(bench *b, const char *what, dn_status (*run)(bench *), double seconds)
{
    int runs = -1; /* the first only warms up */
    for (double end = 0; runs < 3 || (runs < MAX_RUNS && seconds_now() < end); runs++) {
        double start = seconds_now();
        if (run(b))
            return fail("%s", b->error.message);
        if (runs < 0)
            end = seconds_now() + seconds;
        else
            b->times[runs] = seconds_now() - start;
    }
    qsort(b->times, (size_t)runs, sizeof *b->times, compare_times);
    double median = b->times[runs / 2], rate = b->info->batch / median;
    printf("%-8s %9.3f ms (median of %d, best %.3f), %.1f images/s, %.1f GFLOP/s\n", what, median * 1e3, runs,
           b->times[0] * 1e3, rate, b->info->flops * rate / 1e9);
    return 0;
}

static void print_timing(const char *number, const char *type, double flops, double seconds, const char *algorithm)
{
    char rate[16] = "";
    if (flops > 0 && seconds > 0)
        snprintf(rate, sizeof rate, "%.1f", flops / seconds / 1e9);
    printf("%5s %-44s %9.4f %8s  %s\n", number, type, seconds * 1e3, rate, algorithm);
}

/* `times` is [layer][run]. */
static void print_timings(dn_net *net, int images, const dn_timing *timings, double *times, int runs)
{
    double total = 0;
    printf("%5s %-44s %9s %8s  %s\n", "layer", "type, input -> channels, size / stride", "ms", "GFLOP/s", "algorithm");
    for (int i = 0; i < dn_net_info(net)->layers; i++, times += MAX_PROFILES) {
        const dn_layer *layer = dn_net_layer(net, i);
        char number[16], type[96];
        snprintf(number, sizeof number, "%d", i);
        snprintf(type, sizeof type, layer->size ? "%s %dx%dx%d -> %d, %d/%d" : "%s %dx%dx%d -> %d", layer->type,
                 layer->input.width, layer->input.height, layer->input.channels, layer->output.channels, layer->size,
                 layer->stride);
        qsort(times, (size_t)runs, sizeof *times, compare_times);
        total += times[runs / 2];
        if (timings[i].algorithm)
            print_timing(number, type, layer->flops * images, times[runs / 2], timings[i].algorithm);
    }
    print_timing("", "all; the layers left out need no work", dn_net_info(net)->flops * images, total, "");
}

int print_profile(dn_net *net, int images, double seconds)
{
    size_t layers = (size_t)dn_net_info(net)->layers;
    dn_timing *timings = malloc(layers * sizeof *timings);
    double *times = malloc(layers * MAX_PROFILES * sizeof *times), end = seconds_now() + seconds;
    dn_error error = {DN_ERROR_MEMORY, "out of memory"};
    int failed = !timings || !times, runs = 0;
    for (; !failed && (runs < 3 || (runs < MAX_PROFILES && seconds_now() < end)); runs++) {
        failed = dn_net_profile(net, timings, &error) != DN_OK;
        for (size_t i = 0; i < layers && !failed; i++)
            times[i * MAX_PROFILES + runs] = timings[i].seconds;
    }
    if (!failed)
        print_timings(net, images, timings, times, runs);
    free(timings);
    free(times);
    if (failed)
        return fail("%s", error.message);
    return 0;
}

/* Noise, as zeros can run faster than real data. */
static int make_inputs(bench *b)
{
    size_t batch = (size_t)b->info->batch, inputs = element_count(b->info->input) * batch, outputs = 1;
    for (int i = 0; i < b->info->layers; i++)
        if (dn_net_layer(b->net, i)->is_output && element_count(dn_net_layer(b->net, i)->output) > outputs)
            outputs = element_count(dn_net_layer(b->net, i)->output);
    b->inputs = malloc(inputs * sizeof(float));
    b->outputs = malloc(outputs * batch * sizeof(float));
    b->frames = malloc(batch * sizeof *b->frames);
    b->found = malloc(batch * sizeof *b->found);
    b->times = malloc(MAX_RUNS * sizeof *b->times);
    b->pixels = malloc((size_t)FRAME_WIDTH * FRAME_HEIGHT * 3);
    if (!b->pixels || !b->inputs || !b->outputs || !b->frames || !b->found || !b->times)
        return fail("out of memory");
    uint32_t noise = 1;
    for (size_t i = 0; i < inputs; i++)
        b->inputs[i] = (float)((noise = noise * 1664525 + 1013904223) >> 24) / 255;
    for (int i = 0; i < FRAME_WIDTH * FRAME_HEIGHT * 3; i++)
        b->pixels[i] = (unsigned char)((noise = noise * 1664525 + 1013904223) >> 24);
    for (size_t i = 0; i < batch; i++)
        b->frames[i] = (dn_image){.pixels = b->pixels, .width = FRAME_WIDTH, .height = FRAME_HEIGHT};
    return 0;
}

static void close_bench(bench *b)
{
    free(b->pixels);
    free(b->inputs);
    free(b->outputs);
    free(b->frames);
    free(b->found);
    free(b->times);
    dn_net_free(b->net);
}

/* Says which lower precisions this CPU has. The built-in model is only planned, to ask the library. */
static void suggest_precisions(const arguments *args)
{
    static const struct {
        dn_precision precision;
        const char *advice;
    } modes[] = {{DN_BF16, "bf16: add -precision bf16"}, {DN_INT8, "int8: make a model with `darknet quantize`"}};
    for (int i = 0; i < COUNT(modes) && !args->isa; i++) {
        dn_net *net;
        const dn_options options = {.precision = modes[i].precision, .threads = 1, .dry_run = 1};
        if (!dn_net_load_memory(&net, (const char *)builtin_cfg, (size_t)builtin_cfg_bytes, NULL, 0, &options, NULL) &&
            dn_net_info(net)->precision == modes[i].precision)
            printf("With %s, this CPU is faster in %s\n", dn_net_info(net)->device_name, modes[i].advice);
        dn_net_free(net);
    }
}

int run_bench(const arguments *args)
{
    bench b = {.is_onnx = args->model.is_onnx};
    char device[128];
    double start = seconds_now();
    if (load_network(&b.net, args, (dn_options){.batch = args->batch, .random_weights = 1}))
        return 1;
    b.info = dn_net_info(b.net);
    print_text(stdout, b.is_onnx ? args->model.onnx : args->model.cfg);
    printf(": %d x %d, batch %d, on %s with %d thread%s; loaded in %.0f ms\n", b.info->input.width,
           b.info->input.height, b.info->batch,
           device_name(b.info->device_name, b.info->backend, b.info->precision, device), b.info->threads,
           b.info->threads == 1 ? "" : "s", (seconds_now() - start) * 1e3);

    /* Random weights would give a flood of boxes that no model gives, so none may pass. */
    if (args->threshold >= 0)
        b.options.threshold = fmaxf((float)args->threshold, FLT_MIN);
    else if (!args->model.weights && !b.is_onnx)
        b.options.threshold = 1;
    int detects = b.info->heads && (b.info->input.channels == 1 || b.info->input.channels == 3);
    int failed = make_inputs(&b) || measure(&b, "forward", forward, args->seconds);
    if (!failed && b.info->backend)
        failed = measure(&b, "alone", forward_on_device, args->seconds);
    if (!failed && detects)
        failed = measure(&b, "detect", detect, args->seconds);
    if (!failed && args->benchmark_layers)
        failed = print_profile(b.net, b.info->batch, args->seconds);
    if (!failed && !b.info->backend && b.info->precision == DN_FP32 && !args->precision)
        suggest_precisions(args);
    close_bench(&b);
    return failed;
}

static int print_speed(bench *b, long runs)
{
    double start = 0;
    for (long run = -1; run < runs; run++) { /* the first only warms up */
        if (forward(b))
            return fail("%s", b->error.message);
        if (run < 0)
            start = seconds_now();
    }
    double seconds = seconds_now() - start;
    printf("\n%ld evals, %f Seconds\nSpeed: %f sec/eval\nSpeed: %f Hz\n", runs, seconds, seconds / runs,
           runs / seconds);
    return 0;
}

int run_speed(const arguments *args)
{
    bench b = {.is_onnx = args->model.is_onnx};
    char *end = NULL;
    long runs = args->rest_count ? strtol(args->rest[0], &end, 10) : 0;
    if (end && (*end || runs < 0 || runs > 1000000000))
        return fail("%s is not a number of runs up to a billion; to time a model with its weights, use `darknet bench`",
                    args->rest[0]);
    if (load_network(&b.net, args, (dn_options){.random_weights = 1}))
        return 1;
    b.info = dn_net_info(b.net);
    int failed = make_inputs(&b) || print_speed(&b, runs ? runs : 1000);
    close_bench(&b);
    return failed;
}
