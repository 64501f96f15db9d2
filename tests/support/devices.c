#include "devices.h"
#include "training.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ELEVEN_BITS_TOLERANCE 3e-2 /* tf32 and fp16: the worst value, through a few layers */
#define DEVICE_TOLERANCE 2e-4      /* the rounding of Winograd's largest tiles, through a few layers */

static void *allocate_poisoned(void *user, size_t bytes)
{
    char *memory = malloc(bytes + 1);
    (void)user;
    return memory ? (char *)memset(memory, 0xff, bytes + 1) + 1 : NULL;
}

static void release_poisoned(void *user, void *memory)
{
    (void)user;
    free((char *)memory - 1);
}

static const dn_hooks poisoning = {.allocate = allocate_poisoned, .release = release_poisoned};

static dn_options device_unless(dn_options device, dn_status absence)
{
    dn_net *net;
    dn_error error;
    dn_status status = try_load(&net, (model){.cfg = cfg_of(1, 1, 1, "[conv]")}, device, &error);
    dn_net_free(net);
    if (status == absence)
        skip_test(error.message);
    CHECK_OK(status);
    return device;
}

dn_options cpu_device(dn_isa isa)
{
    return device_unless((dn_options){.isa = isa, .oversubscribe = 1, .hooks = &poisoning}, DN_ERROR_UNSUPPORTED);
}

dn_options gpu_device(void)
{
#ifdef DARKNET_GPU
    return device_unless((dn_options){.backend = dn_cuda(), .precision = DN_FP32, .hooks = &poisoning},
                         DN_ERROR_DEVICE);
#else
    skip_test("built without GPU=1");
#endif
}

dn_options gpu_in(dn_precision precision)
{
    dn_options options = gpu_device();
    options.precision = precision;
    if (precision == DN_INT8) {
        dn_net *net = load((model){.cfg = cfg_of(1, 1, 1, "[conv]")}, options);
        const dn_precision got = dn_net_info(net)->precision;
        dn_net_free(net);
        if (got != DN_INT8)
            skip_test("this card, or this build, has no int8");
    }
    return options;
}

dn_options gpu_forcing(dn_algorithm algorithm, const char *name)
{
    char description[1024];
    dn_options options = gpu_device();
    CHECK(!dn_backend_describe(options.backend, 0, description, sizeof description, NULL));
    options.algorithm = algorithm;
    if (strstr(description, test_text("%s: compiled with", name)))
        return options;
    dn_net *net;
    dn_error error;
    CHECK(try_load(&net, (model){.cfg = cfg_of(1, 1, 1, "[conv]")}, options, &error) == DN_ERROR_UNSUPPORTED);
    CHECK_CONTAINS(error.message, name);
    skip_test(test_text("built without %s", name));
}

int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);

size_t free_gpu_bytes(void)
{
    size_t bytes[2] = {0, 0};
#ifdef DARKNET_GPU
    CHECK(!cudaMemGetInfo(&bytes[0], &bytes[1]));
#endif
    return bytes[0];
}

int is_sanitized(void) { return getenv("GPU_SANITIZER") != NULL; }

int random_below(uint64_t *state, int count)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (int)((*state >> 33) % (unsigned)count);
}

float random_between(uint64_t *state, float low, float high)
{
    return low + (high - low) * (float)random_below(state, 1 << 24) / (1 << 24);
}

static float *fill(float *values, size_t count, uint64_t *state, float low, float high)
{
    for (size_t i = 0; i < count; i++)
        values[i] = random_between(state, low, high);
    return values + count;
}

float *random_values(uint64_t seed, size_t count)
{
    float *values = test_memory(count * sizeof *values);
    fill(values, count, &seed, -1.7f, 1.7f);
    return values;
}

const char *cfg_of(int width, int height, int channels, const char *layers, ...)
{
    char text[4096];
    va_list values;
    va_start(values, layers);
    int length = vsnprintf(text, sizeof text, layers, values);
    va_end(values);
    CHECK(length < COUNT(text));
    char *cfg = test_text("[net] width=%d height=%d channels=%d %s ", width, height, channels, text);
    for (char *space = cfg; (space = strchr(space, ' '));)
        *space = '\n';
    return cfg;
}

const char *activation_name(int index)
{
    const char *row = strstr(read_file(repository_path("docs/cfg.md")).bytes, "## Activations");
    const char *end = strstr(row, "\n## ");
    while ((row = strstr(row + 1, "\n| `")) != NULL && (!end || row < end))
        if (strncmp(row + 4, "normalize_", 10) != 0 && !index--)
            return test_text("%.*s", (int)strcspn(row + 4, "`"), row + 4);
    return NULL;
}

const char *shipped_cfg(const char *name)
{
    enum { room = 1 << 16 };
    char *text = test_memory(room);
    FILE *file = fopen(repository_path(test_text("cfg/%s.cfg", name)), "rb");
    CHECK(file);
    size_t length = fread(text, 1, room, file);
    fclose(file);
    CHECK(length > 0 && length < room);
    for (char *comment = text; (comment = strchr(comment, '#'));)
        memset(comment, ' ', strcspn(comment, "\n"));
    for (char *key = text; is_sanitized() && (key = strstr(key, "filters=")); key++) {
        char *end, *number = key + strlen("filters=");
        long filters = strtol(number, &end, 10);
        if (filters > 16 && filters % 2 == 0) /* a head has an odd number */
            memcpy(memset(number, ' ', (size_t)(end - number)), "16", 2);
    }
    return strchr(text, '[');
}

static const char *on_one_line(const char *cfg)
{
    char *line = test_text("%s", cfg);
    for (char *end = line; (end = strchr(end, '\n'));)
        *end = ' ';
    return line;
}

model model_of(const char *cfg, const float *values, size_t count)
{
    const uint32_t header[5] = {0, 2, 5, 6400, 0};
    model m = {cfg, NULL, sizeof header + count * sizeof(float), NULL};
    m.weights = memcpy(test_memory(m.weights_bytes), header, sizeof header);
    m.values = (float *)m.weights + COUNT(header);
    if (values)
        memcpy(m.values, values, count * sizeof(float));
    return m;
}

model random_model(const char *cfg)
{
    static const float ranges[][2] = {
        [DN_BIASES] = {-.5f, .5f}, [DN_SCALES] = {.6f, 1.5f}, [DN_MEANS] = {-.4f, .4f}, [DN_VARIANCES] = {.5f, 2}};
    dn_weights weights;
    dn_error error;
    size_t count = 0;
    if (dn_weights_load(&weights, write_file("random.cfg", cfg, strlen(cfg)), NULL, &(dn_options){.random_weights = 1},
                        &error))
        FAIL("%s, in %s", error.message, on_one_line(cfg));
    for (int i = 0; i < weights.count; i++)
        count += (size_t)weights.items[i].rows * weights.items[i].columns;
    model m = model_of(cfg, NULL, count);
    float *values = m.values;
    uint64_t state = count;
    for (const dn_parameter *p = weights.items; p < weights.items + weights.count; p++) {
        float spread = p->role == DN_WEIGHTS ? sqrtf(3.f / (float)p->columns) : 0;
        values = fill(values, (size_t)p->rows * p->columns, &state, ranges[p->role][0] - spread,
                      ranges[p->role][1] + spread);
    }
    dn_weights_free(&weights);
    return m;
}

model as_pjreddies(model m)
{
    memset((char *)m.weights + 8, 0, 4);
    return m;
}

dn_status try_load(dn_net **net, model m, dn_options options, dn_error *error)
{
    options.random_weights = !m.weights;
    return dn_net_load_memory(net, m.cfg, strlen(m.cfg), m.weights, m.weights_bytes, &options, error);
}

int expected_threads(int wanted)
{
#if defined(DARKNET_NO_THREADS) || defined(DARKNET_NO_STDIO) || defined(__TINYC__) || defined(__wasm__)
    wanted = 1;
#endif
    return wanted;
}

static void check_options_took_effect(const dn_info *info, const dn_options *options)
{
    static const char *const isa_names[] = {
        [DN_ISA_PLAIN] = "plain",   [DN_ISA_PORTABLE] = "portable", [DN_ISA_NEON] = "neon", [DN_ISA_AVX2] = "avx2",
        [DN_ISA_AVX512] = "avx512", [DN_ISA_AVX_VNNI] = "avx-vnni", [DN_ISA_AMX] = "amx"};
    CHECK(info->backend == options->backend || options->fall_back);
    if (info->backend) {
        CHECK(options->precision != DN_FP16 || info->precision == DN_FP16);
        CHECK(options->precision != DN_FP32 || info->precision == DN_FP32);
        return;
    }
    if (options->threads && !options->dry_run)
        CHECK(info->threads == expected_threads(options->threads));
    if (options->isa != DN_ISA_BEST && (options->isa < DN_ISA_AVX_VNNI || info->precision != DN_FP32))
        CHECK_CONTAINS(info->device_name, isa_names[options->isa]);
}

dn_net *load(model m, dn_options options)
{
    dn_net *net;
    dn_error error;
    options.oversubscribe = 1;
    if (try_load(&net, m, options, &error))
        FAIL("%s, in %s", error.message, on_one_line(m.cfg));
    check_options_took_effect(dn_net_info(net), &options);
    return net;
}

static const dn_timing *profile(dn_net *net)
{
    dn_error error;
    dn_timing *timings = test_memory(dn_net_info(net)->layers * sizeof *timings);
    CHECK_OK(dn_net_profile(net, timings, &error));
    for (int i = 0; i < dn_net_info(net)->layers; i++)
        timings[i].algorithm = test_text("%s", timings[i].algorithm ? timings[i].algorithm : "none");
    return timings;
}

const char *algorithm_of(dn_net *net, int layer) { return profile(net)[layer].algorithm; }

const char *algorithms_of(dn_options device, const char *cfg)
{
    dn_net *net = load((model){.cfg = cfg}, device);
    dn_error error;
    CHECK_OK(dn_forward(net, random_values(1, size_of(dn_net_info(net)->input)), 1, &error));
    const dn_timing *timings = profile(net);
    const char *text = "";
    for (int i = 0; i < dn_net_info(net)->layers; i++)
        text = test_text("%s%s;", text, timings[i].algorithm);
    dn_net_free(net);
    return text;
}

size_t size_of(dn_shape shape) { return (size_t)shape.width * shape.height * shape.channels; }

static float *read_layer(dn_net *net, int layer, int count)
{
    dn_error error;
    float *values = test_memory(count * size_of(dn_net_layer(net, layer)->output) * sizeof *values);
    CHECK_OK(dn_net_read(net, layer, values, count, &error));
    return values;
}

float *forward(dn_net *net, const float *inputs, int count)
{
    dn_error error;
    CHECK_OK(dn_forward(net, inputs, count, &error));
    return read_layer(net, dn_net_info(net)->layers - 1, count);
}

float *forward_once(model m, dn_options options, const float *input)
{
    dn_net *net = load(m, options);
    float *values = forward(net, input, 1);
    dn_net_free(net);
    return values;
}

/* `relative` allows for a format that rounds each value. */
static void compare(const char *what, const float *got, const float *wanted, size_t count, double tolerance,
                    double relative)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)wanted[i] * wanted[i];
    double rms = sqrt(squares / (double)count);
    CHECK(isfinite(rms));
    for (size_t i = 0; i < count; i++)
        if (!(fabs((double)got[i] - wanted[i]) <= tolerance * rms + relative * fabsf(wanted[i])))
            FAIL("value %zu of %zu is %.9g, not %.9g (RMS %.3g), in %s", i, count, got[i], wanted[i], rms,
                 on_one_line(what));
}

void check_values(const char *what, const float *got, const float *wanted, size_t count, double tolerance)
{
    compare(what, got, wanted, count, tolerance, 0);
}

static int is_readable(const dn_net *net, const dn_options *options, int layer)
{
    for (int i = 0; i < options->keep_count; i++)
        if (options->keep[i] == layer)
            return 1;
    return dn_net_layer(net, layer)->is_output;
}

/* Compares the `count` inputs that `net` last ran with those of `reference`, from number `first` of its three on. */
static void check_layers(const char *what, const dn_options *device, dn_net *net, int count, dn_net *reference,
                         int first, double tolerance)
{
    for (int i = 0; dn_net_layer(net, i); i++) {
        size_t size = size_of(dn_net_layer(net, i)->output);
        if (is_readable(net, device, i))
            compare(test_text("layer %d %s", i, what), read_layer(net, i, count),
                    read_layer(reference, i, 3) + first * size, count * size, tolerance,
                    dn_net_info(net)->precision == DN_FP32 ? 0 : tolerance / 3);
    }
}

void check_against_plain(dn_options device, const char *cfg)
{
    static const struct {
        int threads, batch, first, count, lean;
    } runs[] = {{1, 1, 2, 1, 0}, {5, 1, 1, 1, 0}, {7, 1, 0, 1, 1}, {2, 2, 1, 2, 0}, {3, 4, 0, 3, 0}};
    model m = random_model(cfg);
    dn_error error;
    device.threads = 1;
    device.batch = 3;
    dn_options plain_options = device;
    plain_options.backend = NULL;
    plain_options.isa = DN_ISA_PLAIN;
    dn_net *plain = load(m, plain_options), *alone = load(m, device);
    size_t size = size_of(dn_net_info(plain)->input);
    const float *inputs = random_values(size, 3 * size);
    CHECK_OK(dn_forward(plain, inputs + 2 * size, 1, &error));
    CHECK_OK(dn_forward(alone, inputs, 3, &error));
    check_layers(test_text("by plain, against the device: %s", cfg), &device, plain, 1, alone, 2, DEVICE_TOLERANCE);
    dn_net_free(plain);

    for (int i = 0; i < COUNT(runs); i += device.backend ? 4 : 1) { /* threads mean nothing to the GPU */
        device.threads = runs[i].threads;
        device.batch = runs[i].batch;
        device.lean = runs[i].lean;
        dn_net *net = load(m, device);
        CHECK_OK(dn_forward(net, inputs + runs[i].first * size, runs[i].count, &error));
        check_layers(test_text("with %d threads and a batch of %d: %s", device.threads, device.batch, cfg), &device,
                     net, runs[i].count, alone, runs[i].first, device.backend || device.lean ? DEVICE_TOLERANCE : 0);
        dn_net_free(net);
    }
    for (int i = 0; device.backend && i < 3; i++) {
        device.precision = i ? DN_FP16 : DN_TF32;
        device.batch = i == 2 ? 1 : 3;
        dn_net *net = load(m, device);
        CHECK_OK(dn_forward(net, inputs, device.batch, &error));
        check_layers(test_text("in %s: %s", i ? "fp16" : "tf32", cfg), &device, net, device.batch, alone, 0,
                     ELEVEN_BITS_TOLERANCE);
        dn_net_free(net);
    }
    dn_net_free(alone);
}

void check_algorithm(dn_options device, const char *algorithms, const char *cfg)
{
    check_against_plain(device, cfg);
    if (device.backend)
        return;
    device.threads = 1;
    const char *ran = algorithms_of(device, cfg);
    if (!strstr(ran, algorithms))
        FAIL("the layers ran as \"%s\", not \"%s\", in %s", ran, algorithms, on_one_line(cfg));
}
