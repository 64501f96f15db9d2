/* What only training on the GPU promises. Its gradients in fp32 are judged wherever a test runs on every device. */
#include <math.h>
#include <string.h>

#include "../support/training.h"

#define MIB ((size_t)1 << 20)
#define NORMED "batch_normalize=1 pad=1"

/* Every op that training has, and each kernel that the GPU has for it. */
#define EVERY_OP                                                                                                       \
    "[conv] filters=16 size=3 " NORMED " activation=mish "                                                             \
    "[conv] filters=32 size=3 stride=2 " NORMED " activation=leaky "                                                   \
    "[route] layers=-1 groups=2 group_id=1 "                                                                           \
    "[conv] filters=16 size=3 " NORMED " activation=swish [shortcut] from=-2 "                                         \
    "[route] layers=-1,1 [maxpool] size=2 stride=2 [dropout] probability=.1 "                                          \
    "[conv] filters=48 groups=48 size=3 stride=2 " NORMED " activation=elu "                                           \
    "[conv] filters=24 groups=2 size=3 dilation=2 pad=1 activation=tanh "                                              \
    "[maxpool] size=5 stride=1 [route] layers=-1,-2 [batchnorm] "                                                      \
    "[avgpool] [conv] filters=48 activation=logistic [scale_channels] from=-3 "                                        \
    "[conv] filters=14 activation=linear [yolo] classes=2 num=2 mask=0,1 anchors=9,7,14,12 iou_loss=ciou "             \
    "[route] layers=-3 [upsample] [shortcut] from=7 alpha=.5 beta=2 activation=swish [sam] from=7 "                    \
    "[dropout] dropblock=1 dropblock_size_abs=2 probability=.1 [local_avgpool] size=3 stride=1 [reorg3d] stride=2 "    \
    "[conv] filters=5 activation=normalize_channels_softmax "                                                          \
    "[conv] filters=7 activation=linear [yolo] classes=2 num=1 anchors=12,10"

#define SMALL_DETECTOR                                                                                                 \
    "[conv] filters=16 size=3 stride=2 " NORMED " activation=mish [conv] filters=24 size=3 " NORMED                    \
    " activation=swish [conv] filters=7 activation=linear [yolo] classes=2 num=1 anchors=12,10"

static snapshot after_steps(dn_options device, model m, const dn_dataset *dataset, int steps)
{
    dn_trainer *trainer = trainer_on(device, m, dataset);
    take_steps(trainer, steps);
    snapshot weights = snapshot_of(trainer);
    dn_trainer_free(trainer);
    return weights;
}

/* Names each array that is further off than `tolerance` times its own change. A change that is next to nothing beside
 * the whole model's is a sum that cancels, and may be off by more. */
static void check_changes(const char *what, model m, snapshot got, snapshot wanted, double tolerance)
{
    const char *report = "";
    double whole = 0;
    for (size_t i = 0; i < wanted.count; i++)
        whole += pow((double)wanted.values[i] - m.values[i], 2);
    CHECK(whole > 0);
    for (const dn_parameter *array = wanted.arrays; array < wanted.arrays + wanted.array_count; array++) {
        double off = 0, change = 0;
        for (size_t first = (size_t)(array->values - wanted.values), i = first; i < first + length_of(*array); i++) {
            off += pow((double)got.values[i] - wanted.values[i], 2);
            change += pow((double)wanted.values[i] - m.values[i], 2);
        }
        if (!(sqrt(off) <= tolerance * (sqrt(change) + sqrt(whole) / 100)))
            report =
                test_text("%s layer %d role %d by %.2g;", report, array->layer, (int)array->role, sqrt(off / change));
    }
    if (*report)
        FAIL("%s, these changes are off:%s", what, report);
}

static void check_precisions(model m, const dn_dataset *dataset, int steps, int lean, double eleven_bits_tolerance)
{
    static const char *const names[] = {"", "fp32", "tf32", "fp16"};
    snapshot wanted = after_steps((dn_options){.threads = 4}, m, dataset, steps);
    for (dn_options gpu = gpu_device(); gpu.precision <= DN_FP16; gpu.precision++) {
        gpu.lean = lean;
        check_changes(test_text("in %s%s", names[gpu.precision], lean ? ", lean" : ""), m,
                      after_steps(gpu, m, dataset, steps), wanted,
                      gpu.precision == DN_FP32 ? 5e-3 : eleven_bits_tolerance);
    }
}

/* With 11 bits, some maxima and kinks fall on the other side. */
TEST(steps_through_every_op_match_the_cpus_in_each_precision_on_gpu)
{
    gpu_device();
    dn_dataset *dataset = noise_dataset(12, 40, 36);
    const char *settings = "batch=6 subdivisions=2 learning_rate=.0001 momentum=.9 decay=.0005 flip=1 mosaic=1 hue=.1 "
                           "saturation=1.5 exposure=1.5 blur=3 gaussian_noise=10";
    model m = untrained_model(training_cfg(32, 32, settings, EVERY_OP));
    for (int lean = 0; lean < 2; lean++)
        check_precisions(m, dataset, is_sanitized() ? 1 : 3, lean, .1);
    dn_dataset_free(dataset);
}

/* From few pixels to many, for each kind of tile of the weight gradient, and each pattern of a stride's phases.
 * In a build with cuDNN, the largest goes there in tf32. */
TEST(every_kind_of_tile_gives_the_cpus_weight_gradients_on_gpu)
{
    static const struct {
        int side, channels;
        const char *window;
    } cases[] = {{9, 24, "filters=20 size=1 stride=2"},
                 {13, 40, "filters=72 size=3 stride=2 pad=1"},
                 {11, 64, "filters=130 size=4 stride=3 padding=1"},
                 {14, 64, "filters=64 groups=2 size=3 dilation=2 pad=1"},
                 {90, 32, "filters=32 size=3 pad=1"},
                 {70, 136, "filters=120 size=1"},
                 {64, 144, "filters=250 size=3 pad=1"},
                 {60, 192, "filters=256 size=3 stride=2 pad=1"}};
    gpu_device();
    for (int i = 0; i < (is_sanitized() ? 4 : COUNT(cases)); i++) {
        const char *layers = test_text("[conv] filters=%d size=3 " NORMED " activation=swish [conv] %s activation=tanh "
                                       "[conn] output=2 activation=tanh [cost]",
                                       cases[i].channels, cases[i].window);
        dn_dataset *dataset = noise_dataset(4, cases[i].side, cases[i].side);
        check_precisions(untrained_model(training_cfg(cases[i].side, cases[i].side, "batch=4", layers)), dataset, 1, 0,
                         .02);
        dn_dataset_free(dataset);
    }
}

static model model_with_deltas_of(float size)
{
    return untrained_model(training_cfg(8, 8, test_text("batch=4 learning_rate=%g", .001 / size),
                                        test_text("[conv] filters=16 size=3 activation=tanh [conv] filters=8 "
                                                  "activation=tanh [conn] output=2 activation=linear [cost] scale=%g",
                                                  size)));
}

TEST(deltas_too_small_for_fp16_still_change_the_weights_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    dn_dataset *dataset = noise_dataset(4, 8, 8);
    model m = model_with_deltas_of(2e-6f);
    check_changes("with small deltas", m, after_steps(gpu, m, dataset, 1), after_steps((dn_options){0}, m, dataset, 1),
                  .03);
    dn_dataset_free(dataset);
}

/* The first iterations are clipped while the tensors are rescaled, so only a later one is compared. */
TEST(deltas_too_large_for_fp16_are_rescaled_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    dn_dataset *dataset = noise_dataset(1, 8, 8);
    model m = model_with_deltas_of(1e6f);
    dn_trainer *trainer = trainer_on(gpu, m, dataset);
    take_steps(trainer, 8);
    model settled = having_seen(model_of(m.cfg, snapshot_of(trainer).values, value_count(m)), 0);
    take_steps(trainer, 1);
    check_changes("with large deltas", settled, snapshot_of(trainer), after_steps((dn_options){0}, settled, dataset, 1),
                  .03);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(a_probability_too_small_for_fp16_does_not_swell_the_loss_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    const float biases_and_weights[8] = {18, 0};
    float loss;
    const char *cfg = training_cfg(1, 1, "", "[conn] output=2 activation=linear [softmax]");
    dn_dataset *dataset = dataset_of(noise_image(1, 1, 1), &(dn_label){.class_id = 1}, 1);
    first_change(gpu, having_seen(model_of(cfg, biases_and_weights, 8), 0), dataset, &loss);
    CHECK_NEAR(loss, 18, 1.5);
    dn_dataset_free(dataset);
}

TEST(a_divergence_is_not_hidden_by_clipping_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    dn_dataset *dataset = noise_dataset(4, 8, 8);
    const char *layers = "[conv] filters=8 activation=linear [conn] output=2 activation=linear [cost]";
    dn_trainer *trainer = trainer_on(gpu, untrained_model(training_cfg(8, 8, "learning_rate=10", layers)), dataset);
    dn_status status = DN_OK;
    for (int i = 0; i < 50 && !status; i++)
        status = dn_trainer_step(trainer, NULL);
    CHECK(status == DN_ERROR_DIVERGED);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* Trains on from a checkpoint, or else from the model, and leaves another. */
static snapshot train_on(dn_train_options options, model m, const dn_dataset *dataset, const char *from, int steps,
                         const char *to)
{
    dn_trainer *trainer;
    dn_error error;
    const char *start = from ? from : write_file("start.weights", m.weights, m.weights_bytes);
    CHECK_OK(dn_trainer_load(&trainer, write_file("net.cfg", m.cfg, strlen(m.cfg)), start, dataset, &options, &error));
    take_steps(trainer, steps);
    CHECK_OK(dn_trainer_save(trainer, to, DN_SAVE_CHECKPOINT, &error));
    snapshot weights = snapshot_of(trainer);
    dn_trainer_free(trainer);
    return weights;
}

TEST(checkpoints_move_between_the_cpu_and_the_gpu_on_gpu)
{
    const dn_options gpu = gpu_device();
    const dn_train_options on_gpu = {.network = &gpu}, on_cpu = {0};
    dn_dataset *dataset = noise_dataset(6, 30, 30);
    model m = untrained_model(training_cfg(24, 24, "batch=2 learning_rate=.0005 momentum=.9 flip=1", SMALL_DETECTOR));
    train_on(on_cpu, m, dataset, NULL, 2, "cpu.weights");
    train_on(on_gpu, m, dataset, "cpu.weights", 2, "gpu.weights");
    check_changes("there and back", m, train_on(on_cpu, m, dataset, "gpu.weights", 2, "moved.weights"),
                  train_on(on_cpu, m, dataset, NULL, 6, "whole.weights"), 5e-3);
    dn_dataset_free(dataset);
}

TEST(a_run_repeats_to_the_bit_when_resumed_or_streamed_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    const int steps = is_sanitized() ? 2 : 14;
    dn_train_options options = {.network = &gpu};
    dn_dataset *dataset = noise_dataset(20, 101, 75);
    model m = untrained_model(training_cfg(is_sanitized() ? 32 : 160, is_sanitized() ? 32 : 160,
                                           "batch=8 subdivisions=2 learning_rate=.0001 momentum=.9 mosaic=1",
                                           SMALL_DETECTOR " random=1"));
    train_on(options, m, dataset, NULL, steps, "whole.weights");
    train_on(options, m, dataset, NULL, steps / 2, "half.weights");
    train_on(options, m, dataset, "half.weights", steps / 2, "resumed.weights");
    options.cache_bytes = 1;
    gpu.debug_sync = 1; /* which also does without the graph */
    train_on(options, m, dataset, NULL, steps, "streamed.weights");
    CHECK(same_content(read_file("resumed.weights"), read_file("whole.weights")));
    CHECK(same_content(read_file("streamed.weights"), read_file("whole.weights")));
    dn_dataset_free(dataset);
}

/* Its deltas overflow from the first iteration on, so each checkpoint has scales. A run without fp16 takes it too. */
TEST(a_run_with_rescaled_tensors_resumes_to_the_bit_on_gpu)
{
    const dn_options gpu = gpu_in(DN_FP16);
    const dn_train_options options = {.network = &gpu};
    dn_dataset *dataset = noise_dataset(4, 8, 8);
    const model m = model_with_deltas_of(1e6f);
    const snapshot whole = train_on(options, m, dataset, NULL, 10, "whole.weights");
    for (int first = 1; first < 10; first += 5) {
        train_on(options, m, dataset, NULL, first, "first.weights");
        CHECK(read_file("first.weights.state").bytes[8] == 2);
        train_on(options, m, dataset, "first.weights", 10 - first, "resumed.weights");
        CHECK(same_content(read_file("resumed.weights"), read_file("whole.weights")));
    }
    check_changes("on the CPU", m, train_on((dn_train_options){0}, m, dataset, "first.weights", 4, "cpu.weights"),
                  whole, .03);
    dn_dataset_free(dataset);
}

/* -- What makes Darknet crash -- */

/* A cfg that is shipped, with some settings changed; under compute-sanitizer, also the size and the batch. */
static const char *cfg_file(const char *name, const char *settings)
{
    const char *short_form = is_sanitized() ? "width=32\nheight=32\nbatch=2\nsubdivisions=1\n" : "";
    const char *text = test_text("[net]\n%s%s\n%s", short_form, settings, shipped_cfg(name) + strlen("[net]"));
    return write_file(test_text("%s.cfg", name), text, strlen(text));
}

typedef struct outcome {
    int subdivisions, resizes;
} outcome;

/* Trains, with an evaluation after so many steps, and watches the card's memory. Other programs there would disturb
 * this. The driver takes memory in pieces of 2 MiB. */
static outcome watch_run(dn_options gpu, const char *cfg, const char *weights, int steps, int evaluate_every)
{
    dn_dataset *dataset = noise_dataset(12, 120, 90);
    const size_t before = free_gpu_bytes(), cache = MIB;
    dn_trainer *trainer;
    dn_error error;
    CHECK_OK(dn_trainer_load(&trainer, cfg, weights, dataset,
                             &(dn_train_options){.network = &gpu, .cache_bytes = cache}, &error));
    const dn_progress *progress = dn_trainer_progress(trainer);
    outcome result = {progress->subdivisions, 0};
    for (int step = 1, width = 0; step <= steps; step++, width = progress->width) {
        CHECK(isfinite(take_steps(trainer, 1)->loss));
        result.resizes += width && progress->width != width;
        if (step % evaluate_every == 0) {
            dn_net *net;
            dn_metrics metrics;
            CHECK_OK(dn_trainer_net(trainer, &net, &error));
            CHECK_OK(dn_evaluate(net, dataset, &(dn_evaluate_options){.detect = &(dn_detect_options){.threshold = .5f}},
                                 &metrics, &error));
            CHECK(metrics.pictures == 12 && metrics.labels == 12);
            dn_metrics_free(&metrics);
        }
        const size_t taken = is_sanitized() ? 0 : before - free_gpu_bytes();
        if (taken > progress->memory_bytes + cache + 2 * MIB || (gpu.memory_limit && taken > gpu.memory_limit))
            FAIL("step %d holds %zu MiB, but %zu were settled", step, taken / MIB, progress->memory_bytes / MIB);
    }
    CHECK(progress->subdivisions == result.subdivisions);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return result;
}

/* One image may have 4.5 MiB of candidates here, and its tensors take about 1 MiB. */
TEST(memory_for_candidates_does_not_grow_with_the_batch_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    const char *layers = "[conv] filters=37 activation=linear [yolo] classes=32 anchors=9,9";
    const model m = untrained_model(training_cfg(64, 64, "batch=64", layers));
    dn_dataset *dataset = noise_dataset(1, 64, 64);
    dn_trainer *trainer = trainer_on(gpu, m, dataset);
    CHECK(dn_trainer_progress(trainer)->memory_bytes < 200 * MIB);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);

    gpu.batch = 64;
    dn_net *net = load(m, gpu);
    CHECK(dn_net_info(net)->work_bytes < 100 * MIB);
    dn_net_free(net);
}

TEST(report_yolo_voc_trains_from_its_backbone_in_1200_mib_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP32);
    dn_weights classifier;
    dn_error error;
    CHECK_OK(
        dn_weights_load(&classifier, cfg_file("darknet19_448", ""), NULL, &(dn_options){.random_weights = 1}, &error));
    CHECK_OK(dn_weights_save(&classifier, "darknet19_448.conv.23", 23, &error));
    dn_weights_free(&classifier);
    gpu.memory_limit = 1200 * MIB;
    watch_run(gpu, cfg_file("yolo-voc", ""), "darknet19_448.conv.23", is_sanitized() ? 1 : 2, is_sanitized() ? 1 : 2);
}

TEST(report_subdivisions_rise_until_training_fits_each_limit_on_gpu)
{
    static const size_t limits[] = {3000, 800, 300};
    dn_options gpu = gpu_in(DN_FP16);
    for (int i = 0, subdivisions = 0; i < COUNT(limits); i++) {
        gpu.memory_limit = limits[i] * MIB;
        outcome run = watch_run(gpu, cfg_file("yolov4-tiny", "batch=64\nsubdivisions=1"), NULL, 2, 2);
        CHECK(run.subdivisions > subdivisions || is_sanitized());
        subdivisions = run.subdivisions;
    }
}

TEST(report_yolov4_tiny_trains_on_after_evaluations_in_fp16_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    watch_run(gpu, cfg_file("yolov4-tiny", ""), NULL, is_sanitized() ? 2 : 25, is_sanitized() ? 1 : 5);
}

/* A draw may repeat the size before it, so there are some to spare. */
TEST(report_yolov3_trains_on_through_resizes_and_evaluations_on_gpu)
{
    dn_options gpu = gpu_in(DN_FP16);
    const char *cfg = cfg_file("yolov3", "width=320\nheight=320\nbatch=64\nsubdivisions=16");
    outcome run = watch_run(gpu, cfg, NULL, is_sanitized() ? 11 : 321, is_sanitized() ? 10 : 60);
    if (run.resizes < 20 && !is_sanitized())
        FAIL("there were only %d resizes", run.resizes);
}
