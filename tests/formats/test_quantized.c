/* dn_quantize, and the weights file that it writes. Each folder tests/fixtures/quantized-N holds such a file of format
 * N, as the release that had it wrote it, beside the float model that it came from. They never change. */
#include "../support/counting_allocator.h"
#include "../support/files.h"
#include "../support/quantized.h"
#include "../support/training.h"

enum { VERSIONS = 1, IMAGES = 6, SIDE = 16 };

#define LAYERS                                                                                                         \
    "[conv] filters=32 size=3 pad=1 batch_normalize=1 activation=leaky [max] size=2 stride=2 "                         \
    "[conv] filters=32 size=3 pad=1 batch_normalize=1 activation=leaky [shortcut] from=1 "                             \
    "[conv] filters=32 groups=32 size=3 pad=1 activation=leaky [conv] filters=64 activation=leaky "                    \
    "[conv] filters=96 size=3 stride=2 pad=1 activation=leaky [conv] filters=10 activation=linear [avg]"

static const char *const *write_images(void)
{
    const char **paths = test_memory(IMAGES * sizeof *paths);
    for (int i = 0; i < IMAGES; i++)
        write_image(paths[i] = test_text("%d.ppm", i), noise_image((uint64_t)i, SIDE, SIDE));
    return paths;
}

static model write_model(const char *layers)
{
    const model m = random_model(cfg_of(SIDE, SIDE, 3, "%s", layers));
    write_text("net.cfg", m.cfg);
    write_file("net.weights", m.weights, m.weights_bytes);
    return m;
}

static dn_quantize_report quantize(float tolerance)
{
    dn_quantize_report report;
    dn_error error;
    CHECK_OK(dn_quantize("int8.weights", "net.cfg", "net.weights", write_images(), IMAGES,
                         &(dn_quantize_options){.tolerance = tolerance}, &report, &error));
    return report;
}

static model model_in(const char *cfg, const char *weights)
{
    const file_content content = read_file(weights);
    return (model){.cfg = read_file(cfg).bytes, .weights = content.bytes, .weights_bytes = content.count};
}

static const float *scores_of(model m, dn_options options)
{
    float *planes = test_memory(sizeof(float) * 3 * SIDE * SIDE);
    const dn_image image = noise_image(99, SIDE, SIDE);
    CHECK(!dn_image_to_planes(&image, (dn_shape){SIDE, SIDE, 3}, planes, NULL));
    return forward_once(m, options, planes);
}

DEVICE_TEST(a_quantised_model_gives_nearly_the_float_results)
{
    const model m = write_model(LAYERS);
    const dn_quantize_report report = quantize(0);
    const model quantized = model_in("net.cfg", "int8.weights");
    CHECK(report.convolutions == 6 && report.quantized == 4 && !report.sensitive);
    CHECK(report.deviation > 0 && report.deviation < .03 && report.clipped < .01 && report.quantized_share > .8);
    CHECK(report.bytes == quantized.weights_bytes && report.bytes < m.weights_bytes / 3);
    check_values("int8", scores_of(quantized, device), scores_of(m, device), 10, .06);
}

TEST(a_model_that_was_trained_without_its_cfgs_group_loads_when_quantised)
{
    const model m = write_model("[conv] filters=32 activation=leaky [conv] filters=10 size=3 activation=linear [avg]");
    write_text("net.cfg", replaced(m.cfg, "size=3", "size=3\ngroup=2"));
    CHECK(quantize(0).quantized == 1);
    check_values("int8", scores_of(model_in("net.cfg", "int8.weights"), (dn_options){0}), scores_of(m, (dn_options){0}),
                 10, .06);
}

TEST(a_quantised_model_runs_in_int8_unless_it_is_told_otherwise)
{
    write_model(LAYERS);
    quantize(0);
    for (dn_precision asked = DN_PRECISION_DEFAULT; asked <= DN_FP32; asked++) {
        dn_net *net = load(model_in("net.cfg", "int8.weights"), (dn_options){.isa = DN_ISA_PLAIN, .precision = asked});
        CHECK(dn_net_info(net)->precision == (asked ? DN_FP32 : DN_INT8));
        dn_net_free(net);
    }
}

/* One channel of layer 0 is a thousand times larger than the rest, which its range then rounds to nothing. */
TEST(a_sensitive_layer_stays_in_float)
{
    enum { width = 32, first = width * (1 + 3) };
    model m = write_model("[conv] filters=32 activation=linear [conv] filters=32 activation=leaky "
                          "[conv] filters=10 activation=linear [avg]");
    m.values[0] = 1000;
    for (int f = 0; f < width; f++)
        m.values[first + width + f * width] = 0;
    write_file("net.weights", m.weights, m.weights_bytes);
    const dn_quantize_report all = quantize(1), careful = quantize(.05f);
    dn_net *net = load(model_in("net.cfg", "int8.weights"), (dn_options){0});
    const int runs_in_int8 = dn_net_info(net)->precision == DN_INT8; /* a report's deviation is that of this machine */
    dn_net_free(net);
    CHECK(all.quantized == 2 && (all.deviation > .15) == runs_in_int8);
    CHECK(careful.quantized == 1 && careful.sensitive == 1 && careful.deviation < .05);
}

TEST(quantised_weights_can_be_read_saved_as_floats_and_trained_from)
{
    write_model(LAYERS " [cost]");
    quantize(0);
    dn_weights weights;
    dn_trainer *trainer;
    dn_net *net;
    dn_error error;
    CHECK_OK(dn_weights_load(&weights, "net.cfg", "int8.weights", NULL, &error));
    CHECK_OK(dn_weights_save(&weights, "floats.weights", 0, &error));
    dn_weights_free(&weights);
    const dn_options in_floats = {.precision = DN_FP32};
    check_values("floats", scores_of(model_in("net.cfg", "floats.weights"), in_floats),
                 scores_of(model_in("net.cfg", "int8.weights"), in_floats), 10, 0);
    CHECK_OK(dn_trainer_load(&trainer, "net.cfg", "int8.weights", NULL, NULL, &error));
    CHECK_OK(dn_trainer_net(trainer, &net, &error));
    CHECK(dn_net_info(net)->precision == DN_FP32);
    dn_trainer_free(trainer);
}

DEVICE_TEST(quantised_weights_of_every_version_load)
{
    for (int version = 1; version <= VERSIONS; version++) {
        const char *folder = repository_path(test_text("tests/fixtures/quantized-%d", version));
        const char *cfg = test_text("%s/net.cfg", folder);
        check_values(folder, scores_of(model_in(cfg, test_text("%s/int8.weights", folder)), device),
                     scores_of(model_in(cfg, test_text("%s/float.weights", folder)), device), 4, .03);
    }
}

static dn_error refusal_of(model m)
{
    dn_net *net;
    dn_error error = {DN_OK, ""};
    try_load(&net, m, (dn_options){.threads = 1}, &error);
    dn_net_free(net);
    return error;
}

TEST(damaged_quantised_weights_are_refused_or_harmless)
{
    const char *cfg = cfg_of(1, 1, 16, "[conv] filters=2 batch_normalize=1 [conv] filters=3");
    model m = quantized_model(random_model(cfg), .1f, 5);
    unsigned char *bytes = m.weights;
    for (model cut = m; --cut.weights_bytes >= 8;) {
        const dn_error error = refusal_of(cut);
        CHECK_ERROR(error, DN_ERROR_FORMAT, "cut short or damaged");
    }
    for (size_t bit = 0; bit < 8 * m.weights_bytes; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        const dn_status status = refusal_of(m).status;
        CHECK(!status || status == DN_ERROR_FORMAT || status == DN_ERROR_UNSUPPORTED);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    dn_error error = refusal_of((model){replaced(cfg, "filters=3", "filters=4"), m.weights, m.weights_bytes, NULL});
    CHECK_ERROR(error, DN_ERROR_FORMAT, "from layer 1", "quantised with");
    bytes[8] = VERSIONS + 1;
    error = refusal_of(m);
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "update darknet.h");
}

TEST(what_cannot_be_quantised_is_refused_and_leaves_the_old_file)
{
    const char *const *images = write_images(), *missing[] = {"0.ppm", "none.ppm"};
    dn_error error;
    write_model(LAYERS);
    quantize(0);
    const file_content old = read_file("int8.weights");
    CHECK(dn_quantize("again.weights", "net.cfg", "int8.weights", images, IMAGES, NULL, NULL, &error));
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "quantised already");
    CHECK(dn_quantize("net.weights", "net.cfg", "net.weights", images, IMAGES, NULL, NULL, &error));
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "own file");
    CHECK(dn_quantize("int8.weights", "net.cfg", "net.weights", images, 0, NULL, NULL, &error));
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "at least one image");
    CHECK(dn_quantize("int8.weights", "net.cfg", "net.weights", missing, 2, NULL, NULL, &error));
    CHECK_ERROR(error, DN_ERROR_FILE, "none.ppm");
    write_model("[conv] filters=8 size=3 [avg]");
    CHECK(dn_quantize("int8.weights", "net.cfg", "net.weights", images, IMAGES, NULL, NULL, &error));
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "nothing to quantise");
    CHECK(same_content(read_file("int8.weights"), old));
}

TEST(any_allocation_of_a_quantisation_may_fail)
{
    const char *const *images = write_images();
    write_model("[conv] filters=16 stride=4 [conv] filters=4 [avg]");
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        const dn_hooks hooks = counting_hooks(&counts);
        const dn_quantize_options options = {&(dn_options){.threads = 1, .hooks = &hooks}, 1e-6f};
        dn_error error = {DN_OK, ""};
        dn_status status = dn_quantize("int8.weights", "net.cfg", "net.weights", images, 1, &options, NULL, &error);
        done = !counts.refusals;
        if (counts.live || status != (done ? DN_OK : DN_ERROR_MEMORY))
            FAIL("allocation %d: %d blocks are left, after \"%s\"", failing, counts.live, error.message);
    }
}
