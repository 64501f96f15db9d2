/* What training draws or measures: batch norm's statistics, dropout, and the initial weights. */
#include "../support/training.h"

#include <math.h>
#include <string.h>

enum { SIDE = 4, BATCH = 2 };

typedef struct moments {
    double first, second;
} moments;

/* The red channel of the last micro-batch: its mean, and the sum of its squared deviations. */
static moments red_moments(dn_trainer *trainer)
{
    double sum = 0, squares = 0, count = BATCH * SIDE * SIDE;
    for (int i = 0; i < BATCH; i++) {
        const float *red = planes_of(preview_of(trainer, i).image);
        for (int j = 0; j < SIDE * SIDE; j++)
            sum += red[j], squares += red[j] * red[j];
    }
    return (moments){sum / count, squares - sum * sum / count};
}

static void check_running_statistics(dn_options device, model m, double momentum)
{
    dn_dataset *dataset = noise_dataset(5, SIDE, SIDE);
    dn_trainer *trainer = trainer_on(device, m, dataset);
    snapshot s = snapshot_of(trainer);
    double mean = *array_of(s, 0, DN_MEANS).values, variance = *array_of(s, 0, DN_VARIANCES).values;
    for (int i = 0; i < 3; i++) {
        double share = i || m.weights ? momentum : 1;
        take_steps(trainer, 1);
        moments measured = red_moments(trainer);
        mean += share * (measured.first - mean);
        variance += share * (measured.second / (BATCH * SIDE * SIDE - 1) - variance);
        s = snapshot_of(trainer);
        CHECK_NEAR(*array_of(s, 0, DN_MEANS).values, mean, 2e-6);
        CHECK_NEAR(*array_of(s, 0, DN_VARIANCES).values, variance, 2e-6);
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

DEVICE_TEST(running_statistics_take_a_hundredth_of_a_micro_batch_or_all_of_the_first)
{
    const char *cfg = training_cfg(SIDE, SIDE, "batch=2 learning_rate=.01", "[batchnorm] [conn] output=2 [cost]");
    check_running_statistics(device, untrained_model(cfg), .01);
    check_running_statistics(device, (model){.cfg = cfg}, .01);
}

DEVICE_TEST(the_cfg_may_give_the_running_statistics_another_momentum)
{
    const char *settings = "batch=2 learning_rate=.01 batch_norm_momentum=.3";
    check_running_statistics(
        device, untrained_model(training_cfg(SIDE, SIDE, settings, "[batchnorm] [conn] output=2 [cost]")), .3);
}

/* The first loss is that of inference. Afterwards only Bessel's correction of the variances, of 1 in 768, shows. */
DEVICE_TEST(a_folded_batch_norm_takes_on_statistics_and_keeps_its_function)
{
    const model m = folded_model(training_cfg(32, 24, "learning_rate=0",
                                              "[conv] filters=19 size=3 pad=1 batch_normalize=1 activation=swish "
                                              "[conv] filters=19 groups=19 size=3 pad=1 batch_normalize=1 "
                                              "[conv] filters=2 batch_normalize=1 activation=tanh [cost]"));
    const size_t outputs = (size_t)2 * 32 * 24;
    dn_trainer *trainer = trainer_on(device, m, NULL);
    fed_batch fed = random_fed_batch(trainer, 1);
    fed.targets = forward_once(m, device, fed.inputs);
    CHECK_NEAR(feed(trainer, fed, NULL), 0, 1e-5);
    CHECK_NEAR(feed(trainer, fed, NULL), 0, 1e-5);
    const snapshot s = snapshot_of(trainer);
    dn_trainer_free(trainer);
    for (int layer = 0; layer < 3; layer++)
        CHECK(*array_of(s, layer, DN_MEANS).values != 0);
    const float *other = random_values(2, (size_t)3 * 32 * 24);
    check_values("another image's output", forward_once(model_of(m.cfg, s.values, s.count), device, other),
                 forward_once(m, device, other), outputs, 1e-2);
}

/* Two micro-batches of one pixel each, black or white. Alone, a pixel is normalised to 0; beside the other one, to 1 or
 * -1. The loss of a pixel whose two channels give x is (1 - x)^2 + x^2. */
DEVICE_TEST(cbn_pools_the_statistics_of_an_iteration)
{
    static const float values[] = {0, 0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0};
    dn_dataset *dataset = dataset_of(flat_image(1, 1, 0, 0, 0), &(dn_label){.class_id = 0}, 1);
    add_image(dataset, flat_image(1, 1, 255, 255, 255), &(dn_label){.class_id = 0}, 1);
    for (int pooled = 0; pooled < 2; pooled++) {
        const char *layers =
            test_text("[conv] filters=2 activation=linear %s=1 [cost]", pooled ? "cbn" : "batch_normalize");
        const char *cfg = training_cfg(1, 1, "batch=2 subdivisions=2 learning_rate=1e-9", layers);
        dn_trainer *trainer = trainer_on(device, having_seen(model_of(cfg, values, COUNT(values)), 0), dataset);
        int seen[2] = {0};
        for (int i = 0; i < 40; i++) {
            float loss = take_steps(trainer, 1)->loss;
            seen[loss > 2]++;
            CHECK_NEAR(loss, loss > 2 ? 3 : 1, 1e-3);
        }
        CHECK(seen[0] > 20 && !seen[1] == !pooled);
        dn_trainer_free(trainer);
    }
    dn_dataset_free(dataset);
}

/* With an input of 1, each bias changes by minus the square of the factor that dropout gave its output. */
DEVICE_TEST(dropout_zeroes_its_share_and_raises_the_rest)
{
    enum { OUTPUTS = 2000 };
    model m = model_of(training_cfg(1, 1, "", "[conn] output=2000 activation=linear [dropout] probability=.2 [cost]"),
                       NULL, 4 * OUTPUTS);
    for (int i = 0; i < OUTPUTS; i++)
        m.values[i] = 1;
    dn_dataset *dataset = dataset_of(flat_image(1, 1, 0, 0, 0), &(dn_label){.class_id = 0}, 1);
    dn_trainer *trainer = trainer_on(device, having_seen(m, 0), dataset);
    take_steps(trainer, 1);
    const float *first = snapshot_of(trainer).values;
    take_steps(trainer, 1);
    const float *second = snapshot_of(trainer).values;
    double once = 0, twice = 0;
    for (int i = 1; i < OUTPUTS; i++) {
        CHECK_NEAR(first[i], first[i] == 1 ? 1 : 1 - 1.25 * 1.25, 1e-5);
        once += first[i] == 1;
        twice += second[i] == 1;
    }
    CHECK_NEAR(once / OUTPUTS, .2, .03);
    CHECK_NEAR(twice / OUTPUTS, .04, .015);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* The connected layer has no weights and a delta of 1, so their change is its input. */
DEVICE_TEST(dropblock_zeroes_at_most_one_square_in_a_channel)
{
    enum { CHANNELS = 40, AREA = 8 * 8 };
    const char *layers =
        "[conv] filters=40 activation=linear [dropout] dropblock=1 probability=.05 dropblock_size_abs=3 "
        "[conn] activation=linear [cost]";
    model m = model_of(training_cfg(8, 8, "max_batches=1", layers), NULL, CHANNELS * (4 + AREA) + 1);
    for (int c = 0; c < CHANNELS; c++)
        m.values[c] = 1;
    dn_dataset *dataset = noise_dataset(1, 8, 8);
    const float *input = array_of(first_change(device, having_seen(m, 0), dataset, NULL), 2, DN_WEIGHTS).values;
    dn_dataset_free(dataset);
    int squares = 0;
    for (int c = 0; c < CHANNELS; c++, input += AREA) {
        uint64_t zeros = 0;
        for (int i = 0; i < AREA; i++)
            zeros |= (uint64_t)(input[i] == 0) << i;
        CHECK(!zeros || zeros >> __builtin_ctzll(zeros) == 0x070707); /* three rows of three */
        squares += zeros != 0;
    }
    CHECK(squares > 0);
}

TEST(initial_weights_are_uniform_and_scaled_by_their_inputs)
{
    const char *cfg = training_cfg(
        SIDE, SIDE, "",
        "[conv] filters=64 size=3 batch_normalize=1 [conv] filters=64 groups=2 size=2 [conn] output=40 [cost]");
    dn_dataset *dataset = noise_dataset(1, SIDE, SIDE);
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = cfg}, dataset);
    snapshot s = snapshot_of(trainer);
    for (const dn_parameter *array = s.arrays; array < s.arrays + s.array_count; array++) {
        double limit = sqrt(2. / (array->layer == 0 ? 27 : array->layer == 1 ? 128 : 64)), sum = 0, squares = 0;
        double count = (double)length_of(*array);
        for (size_t i = 0; i < length_of(*array); i++) {
            CHECK_NEAR(array->values[i], array->role == DN_SCALES, array->role == DN_WEIGHTS ? limit : 0);
            sum += array->values[i] / limit;
            squares += pow(array->values[i] / limit, 2);
        }
        if (array->role == DN_WEIGHTS)
            CHECK(fabs(sum / count) < .05 && fabs(squares / count - 1 / 3.) < .03);
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(a_fresh_head_expects_few_objects_where_its_loss_is_steep)
{
    static const struct {
        const char *head;
        int entries;
        float prior;
    } cases[] = {
        {"[yolo]", 7, -4.5f}, {"[Gaussian_yolo]", 11, -4.5f}, {"[yolo] new_coords=1", 7, 0}, {"[region]", 7, 0}};
    dn_dataset *dataset = noise_dataset(1, SIDE, SIDE);
    for (int i = 0; i < COUNT(cases); i++) {
        int entries = cases[i].entries;
        const char *layers = test_text("[conv] filters=%d [conv] filters=%d activation=linear %s classes=2 num=2 "
                                       "anchors=1,1,2,2",
                                       2 * entries, 2 * entries, cases[i].head);
        dn_trainer *trainer =
            trainer_on((dn_options){0}, (model){.cfg = training_cfg(SIDE, SIDE, "", layers)}, dataset);
        snapshot s = snapshot_of(trainer);
        for (int row = 0; row < 2 * entries; row++) {
            CHECK(array_of(s, 0, DN_BIASES).values[row] == 0);
            CHECK(array_of(s, 1, DN_BIASES).values[row] == (row % entries == entries - 3 ? cases[i].prior : 0));
        }
        dn_trainer_free(trainer);
    }
    dn_dataset_free(dataset);
}
