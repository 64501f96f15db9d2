/* [anchor_free], [attention] and a route's `ranges` in inference, against their formulas. */
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>

static float *layer_values(dn_net *net, int layer)
{
    float *values = test_memory(size_of(dn_net_layer(net, layer)->output) * sizeof *values);
    dn_error error;
    CHECK_OK(dn_net_read(net, layer, values, 1, &error));
    return values;
}

/* The mean of `values` under the softmax of `logits`. The values lie `step` apart. */
static double softmax_mean(const double *logits, int count, const float *values, size_t step)
{
    double sum = 0, mean = 0;
    for (int i = 0; i < count; i++) {
        sum += exp(logits[i]);
        mean += exp(logits[i]) * values[i * step];
    }
    return mean / sum;
}

/* Layer 0 has the queries. The keys and values, in layers 1 and 2, have half its width and height. */
static const char *attention_cfg(int heads, int depth, int columns)
{
    return cfg_of(6, 10, 3,
                  "[conv] filters=%d activation=linear [conv] filters=%d size=2 stride=2 activation=linear "
                  "[conv] filters=%d activation=linear [attention] layers=0,1,2 heads=%d",
                  heads * depth, heads * depth, heads * columns, heads);
}

static const int attention_shapes[][3] = {{1, 1, 1}, {1, 5, 7}, {2, 8, 16}, {3, 7, 5}, {2, 32, 64}, {4, 3, 19}};

DEVICE_TEST(attention_gives_the_mean_of_the_values_under_the_softmax_of_scaled_products)
{
    enum { QUERIES = 60, KEYS = 15 };
    device.keep = (int[]){0, 1, 2};
    device.keep_count = 3;
    for (int i = 0; i < COUNT(attention_shapes); i++) {
        const int heads = attention_shapes[i][0], depth = attention_shapes[i][1], columns = attention_shapes[i][2];
        dn_net *net = load(random_model(attention_cfg(heads, depth, columns)), device);
        const float *got = forward(net, random_values(1, 3 * (size_t)QUERIES), 1);
        const float *q = layer_values(net, 0), *k = layer_values(net, 1), *v = layer_values(net, 2);
        const int count = heads * columns * QUERIES;
        float *wanted = test_memory(count * sizeof *wanted);
        for (int j = 0; j < count; j++) {
            const int channel = j / QUERIES, first = channel / columns * depth;
            double logits[KEYS] = {0};
            for (int key = 0; key < KEYS; key++)
                for (int c = first; c < first + depth; c++)
                    logits[key] += q[c * QUERIES + j % QUERIES] * k[c * KEYS + key] / sqrt(depth);
            wanted[j] = (float)softmax_mean(logits, KEYS, v + (size_t)channel * KEYS, 1);
        }
        dn_net_free(net);
        check_values(test_text("shape %d", i), got, wanted, (size_t)count, 1e-4);
    }
}

DEVICE_TEST(a_route_takes_a_range_of_channels_from_each_layer)
{
    static const int ranges[][3] = {{1, 3, 17}, {0, 0, 1}, {1, 0, 16}, {0, 2, 5}}; /* layer, first, count */
    device.keep = (int[]){0, 1};
    device.keep_count = 2;
    dn_net *net = load(random_model(cfg_of(3, 2, 3,
                                           "[conv] filters=7 [conv] filters=20 "
                                           "[route] layers=1,0,-1,0 ranges=3,17,0,1,0,16,2,5")),
                       device);
    const float *got = forward(net, random_values(1, 18), 1);
    CHECK(dn_net_layer(net, 2)->output.channels == 39);
    for (int i = 0; i < COUNT(ranges); got += (size_t)6 * ranges[i++][2])
        check_values("a range", got, layer_values(net, ranges[i][0]) + (size_t)6 * ranges[i][1],
                     (size_t)6 * ranges[i][2], 0);
    dn_net_free(net);
}

/* Its grids are 6 x 4 and 3 x 2. */
static const char *head_cfg(int bins, int classes)
{
    return cfg_of(24, 16, 3,
                  "[conv] filters=9 size=4 stride=4 [conv] filters=17 [conv] filters=6 size=2 stride=2 "
                  "[anchor_free] layers=0,2 box_layers=1,-1 bins=%d classes=%d",
                  bins, classes);
}

enum { CELLS = 30 };

static dn_box box_of_cell(const float *output, int bins, int cell)
{
    const int columns = cell < 24 ? 6 : 3, rows = cell < 24 ? 4 : 2, row = cell % 24 / columns;
    double sides[4], logits[64];
    float distances[64];
    for (int side = 0; side < 4; side++) {
        for (int i = 0; i < bins; i++) {
            logits[i] = output[(side * bins + i) * CELLS + cell];
            distances[i] = (float)i;
        }
        sides[side] = bins == 1 ? logits[0] : softmax_mean(logits, bins, distances, 1);
    }
    return (dn_box){(float)(cell % columns + .5 + (sides[2] - sides[0]) / 2) / (float)columns,
                    (float)(row + .5 + (sides[3] - sides[1]) / 2) / (float)rows,
                    (float)(sides[0] + sides[2]) / (float)columns, (float)(sides[1] + sides[3]) / (float)rows};
}

static int is_among(const dn_detections *found, dn_box box, int class_id, double score)
{
    for (const dn_detection *d = found->items; d < found->items + found->count; d++)
        if (d->class_id == class_id && fabs(d->score - score) < 1e-4 &&
            fabsf(d->box.x - box.x) + fabsf(d->box.y - box.y) + fabsf(d->box.width - box.width) +
                    fabsf(d->box.height - box.height) <
                1e-3)
            return 1;
    return 0;
}

DEVICE_TEST(an_anchor_free_head_detects_what_its_output_encodes)
{
    static const int shapes[][2] = {{1, 3}, {2, 1}, {7, 17}, {16, 4}, {64, 2}};
    const dn_detect_options options = {.threshold = .45f, .nms = DN_NMS_NONE};
    const dn_image image = noise_image(1, 24, 16);
    for (int i = 0; i < COUNT(shapes); i++) {
        const int bins = shapes[i][0], classes = shapes[i][1];
        dn_net *net = load(random_model(head_cfg(bins, classes)), device);
        const float *output = forward(net, planes_of(image), 1);
        const dn_shape shape = dn_net_layer(net, 3)->output;
        dn_detections found;
        dn_error error;
        int count = 0;
        CHECK(shape.channels == 4 * bins + classes && shape.height == 1 && shape.width == CELLS);
        CHECK_OK(dn_detect(net, &image, &options, &found, &error));
        for (int j = 0; j < classes * CELLS; j++) {
            const double score = 1 / (1 + exp(-(double)output[4 * bins * CELLS + j]));
            count += score > .45;
            if (score > .45 && !is_among(&found, box_of_cell(output, bins, j % CELLS), j / CELLS, score))
                FAIL("with %d bins, class %d of cell %d is not found", bins, j / CELLS, j % CELLS);
        }
        CHECK(count > 0 && found.count == count);
        dn_net_free(net);
    }
}

DEVICE_TEST(detection_takes_one_time_step_of_the_recurrent_layers_before_an_anchor_free_head)
{
    static const char *const layers[] = {"[history] history_size=3", "[conv_lstm] output=4 pad=1", "[crnn] pad=1"};
    for (int i = 0; i < COUNT(layers); i++) {
        const model m = random_model(cfg_of(6, 4, 3, "%s [anchor_free] layers=0 bins=1 classes=2", layers[i]));
        dn_net *detecting = load(m, device), *forwarding = load(m, device);
        for (int step = 0; step < 4; step++) {
            const dn_image image = noise_image(1 + step, 6, 4);
            const float *wanted = forward(forwarding, planes_of(image), 1);
            dn_detections found;
            dn_error error;
            CHECK_OK(dn_detect(detecting, &image, NULL, &found, &error));
            if (step >= 2)
                check_values(layers[i], layer_values(detecting, 1), wanted, (size_t)6 * 6 * 4, 1e-4);
        }
        dn_net_free(detecting);
        dn_net_free(forwarding);
    }
}

FAST_DEVICE_TEST(attention_ranges_and_anchor_free_heads_run_at_any_batch_and_precision)
{
    for (int i = 1; i < COUNT(attention_shapes); i += 2)
        check_against_plain(device,
                            attention_cfg(attention_shapes[i][0], attention_shapes[i][1], attention_shapes[i][2]));
    check_against_plain(device, cfg_of(5, 4, 3, "[conv] filters=40 [route] layers=0,0 ranges=16,16,5,30 [conv]"));
    check_against_plain(device, head_cfg(7, 17));
}

TEST(a_wrong_head_attention_or_range_is_refused_with_its_key)
{
    static const char *const cases[][3] = {
        {"[route] layers=0,1 ranges=0,2", "ranges", "two numbers for each of the 2"},
        {"[route] layers=0 ranges=0,2 groups=2", "ranges", "no groups"},
        {"[route] layers=0 ranges=4,3", "ranges", "6 channels"},
        {"[route] layers=0 ranges=-1,3", "ranges", "6 channels"},
        {"[route] layers=0 ranges=1,0", "ranges", "6 channels"},
        {"[route] layers=0 ranges=.5,2", "ranges", "6 channels"},
        {"[route] layers=0,1 ranges=0,2,0,2", "layers", "4 x 4"},
        {"[attention] layers=0,0", "layers", "three"},
        {"[attention] layers=0,0,0,0", "layers", "3"},
        {"[attention] layers=0,1,1", "layers", "channels of the queries"},
        {"[attention] layers=0,0,1", "layers", "size of the values"},
        {"[attention] layers=0,0,0 heads=4", "heads", "6 channels"},
        {"[anchor_free]", "layers", "[anchor_free]"},
        {"[anchor_free] layers=0,1 box_layers=0", "box_layers", "2 levels"},
        {"[anchor_free] layers=0,1 box_layers=1,0", "box_layers", "size"},
        {"[anchor_free] layers=0,0,0,0,0,0,0,0,0", "layers", "8"},
        {"[anchor_free] layers=0 bins=65", "bins", "65"},
        {"[anchor_free] layers=0 [anchor_free] layers=1", "[anchor_free]", "only head"},
        {"[anchor_free] layers=0 classes=2 [route] layers=1 [yolo] classes=2", "[anchor_free]", "only head"},
        {"[yolo] classes=2 [anchor_free] layers=0 classes=2", "[anchor_free]", "only head"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *cfg = cfg_of(8, 8, 3, "[conv] filters=6 [conv] filters=7 stride=2 %s", cases[i][0]);
        CHECK_ERROR(load_error(write_text("wrong.cfg", cfg), NULL), DN_ERROR_FORMAT, "wrong.cfg:", cases[i][1],
                    cases[i][2]);
    }
}
