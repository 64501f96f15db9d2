/* [detection], [iseg], [contrastive] and embeddings. */
#include "../support/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* -- [detection], whose inputs are the biases of a layer without weights -- */

enum { SIDE = 3, CELLS = SIDE * SIDE, BOXES = 2, CLASSES = 3, VALUES = CELLS * (CLASSES + 5 * BOXES), IMAGE = 6 };

typedef struct grid {
    float classes[CELLS][CLASSES], confidences[CELLS][BOXES], boxes[CELLS][BOXES][4];
} grid;

static model grid_model(const char *keys, uint64_t seed)
{
    const char *layers = test_text("[avgpool] [conn] output=%d activation=linear [detection] side=%d num=%d classes=%d "
                                   "coords=4 jitter=0 %s",
                                   VALUES, SIDE, BOXES, CLASSES, keys);
    model m = having_seen(model_of(training_cfg(IMAGE, IMAGE, "", layers), NULL, (size_t)4 * VALUES), 0);
    for (int i = 0; i < VALUES; i++)
        m.values[i] = random_between(&seed, .1f, .9f);
    return m;
}

static grid outputs_of(model m)
{
    grid g;
    memcpy(&g, m.values, sizeof g);
    for (int cell = 0; strstr(m.cfg, "softmax") && cell < CELLS; cell++) {
        float sum = 0;
        for (int c = 0; c < CLASSES; c++)
            sum += g.classes[cell][c] = expf(g.classes[cell][c]);
        for (int c = 0; c < CLASSES; c++)
            g.classes[cell][c] /= sum;
    }
    return g;
}

static dn_box box_in(model m, const grid *g, int cell, int slot)
{
    const float *b = g->boxes[cell][slot], power = strstr(m.cfg, "sqrt") ? 2 : 1;
    int column = cell % SIDE, row = cell / SIDE;
    return (dn_box){((float)column + b[0]) / SIDE, ((float)row + b[1]) / SIDE, powf(b[2], power), powf(b[3], power)};
}

static float distance(dn_box a, dn_box b)
{
    return hypotf(hypotf(a.x - b.x, a.y - b.y), hypotf(a.width - b.width, a.height - b.height));
}

static int is_among(dn_detections found, dn_box box, int class_id, float score)
{
    for (const dn_detection *d = found.items; d < found.items + found.count; d++)
        if (d->class_id == class_id && fabsf(d->score - score) < 1e-5f && distance(d->box, box) < 1e-5f)
            return 1;
    return 0;
}

DEVICE_TEST(the_boxes_of_a_cell_share_its_classes)
{
    for (int i = 0; i < 2; i++) {
        model m = grid_model(i ? "softmax=1 sqrt=1" : "", 1);
        grid g = outputs_of(m);
        dn_net *net = load(m, device);
        dn_image image = noise_image(1, 20, 9);
        dn_detections found;
        dn_error error;
        int count = 0;
        CHECK_OK(dn_detect(net, &image, &(dn_detect_options){.threshold = .15f, .nms = DN_NMS_NONE}, &found, &error));
        for (int k = 0; k < CELLS * BOXES * CLASSES; k++) {
            int cell = k / CLASSES / BOXES, slot = k / CLASSES % BOXES, c = k % CLASSES;
            float score = g.confidences[cell][slot] * g.classes[cell][c];
            CHECK(is_among(found, box_in(m, &g, cell, slot), c, score) == (score > .15f));
            count += score > .15f;
        }
        CHECK(count > 10 && found.count == count);
        dn_net_free(net);
    }
}

static float shared(float a, float a_size, float b, float b_size)
{
    return fmaxf(0, fminf(a + a_size / 2, b + b_size / 2) - fmaxf(a - a_size / 2, b - b_size / 2));
}

static float iou(dn_box a, dn_box b)
{
    float both = shared(a.x, a.width, b.x, b.width) * shared(a.y, a.height, b.y, b.height);
    return both / (a.width * a.height + b.width * b.height - both);
}

static int responsible_slot(model m, const grid *g, int cell, dn_box truth)
{
    dn_box first = box_in(m, g, cell, 0), second = box_in(m, g, cell, 1);
    if (strstr(m.cfg, "forced"))
        return truth.width * truth.height < .1f;
    if (iou(first, truth) > 0 || iou(second, truth) > 0)
        return iou(second, truth) > iou(first, truth);
    return distance(second, truth) < distance(first, truth);
}

static const char scales[] = "noobject_scale=.5 class_scale=2 object_scale=3 coord_scale=5";

static void assign_label(model m, const grid *g, dn_label label, grid *deltas)
{
    dn_box t = label.box;
    int column = (int)(t.x * SIDE), row = (int)(t.y * SIDE), cell = row * SIDE + column;
    int slot = responsible_slot(m, g, cell, t);
    float power = strstr(m.cfg, "sqrt") ? .5f : 1,
          aim = strstr(m.cfg, "rescore") ? iou(box_in(m, g, cell, slot), t) : 1;
    const float targets[] = {t.x * SIDE - (float)column, t.y * SIDE - (float)row, powf(t.width, power),
                             powf(t.height, power)};
    for (int c = 0; c < CLASSES; c++)
        deltas->classes[cell][c] = 2 * ((float)(c == label.class_id) - g->classes[cell][c]);
    deltas->confidences[cell][slot] = 3 * (aim - g->confidences[cell][slot]);
    for (int i = 0; i < 4; i++)
        deltas->boxes[cell][slot][i] = 5 * (targets[i] - g->boxes[cell][slot][i]);
}

DEVICE_TEST(one_box_of_a_cell_learns_its_label)
{
    static const char *const keys[] = {"", "sqrt=1", "sqrt=1 rescore=1", "softmax=1 rescore=1", "forced=1 rescore=1"};
    static const dn_label labels[] = {{{.5f, .45f, .6f, .5f}, 2},
                                      {{.2f, .8f, .3f, .25f}, 0},
                                      {{.97f, .03f, .04f, .04f}, 1},
                                      {{.7f, .7f, .03f, .03f}, 1}};
    dn_dataset *dataset = dataset_of(noise_image(1, 200, 200), labels, COUNT(labels));
    for (int i = 0; i < COUNT(keys); i++) {
        model m = grid_model(test_text("%s %s", scales, keys[i]), 1 + i);
        grid g = outputs_of(m), deltas = {0};
        dn_trainer *trainer = trainer_on(device, m, dataset);
        take_steps(trainer, 1);
        dn_sample seen = preview_of(trainer, 0).sample;
        CHECK(seen.count >= 2);
        for (int k = 0; k < CELLS * BOXES; k++)
            deltas.confidences[k / BOXES][k % BOXES] = -.5f * g.confidences[k / BOXES][k % BOXES];
        for (int k = 0; k < seen.count; k++)
            assign_label(m, &g, seen.labels[k], &deltas);
        dn_trainer_free(trainer);

        float wanted[VALUES], loss, squares = 0;
        memcpy(wanted, &deltas, sizeof wanted);
        for (int k = 0; k < VALUES; k++)
            squares += wanted[k] * wanted[k];
        check_values(m.cfg, first_change(device, m, dataset, &loss).values, wanted, VALUES, 1e-4);
        CHECK_NEAR(loss, squares, 1e-4 * squares);
    }
    dn_dataset_free(dataset);
}

/* -- [iseg] -- */

DEVICE_TEST(iseg_draws_a_pixel_to_its_instance_and_from_the_others)
{
    const char *cfg =
        cfg_of(1, 1, 1, "learning_rate=1 decay=0 max_batches=9 [implicit] filters=2 atoms=5 [iseg] classes=1 ids=1");
    const float values[] = {.5f, .25f, 0, 1, .75f, /* ids */ 1, 2, 4, 6, 3};
    float input = 0, targets[] = {1, 1, 1, 1, 0, /* instances, whose means are 1.5 and 5 */ 1, 1, 7, 7, 0}, loss;
    static const float pulls[] = {1 - 1, -1 - 1, 1 + 1, -1 + 1, 0};
    snapshot change =
        fed_change(device, having_seen(model_of(cfg, values, 10), 0), (fed_batch){&input, targets}, &loss);
    const float *outputs = forward_once(model_of(cfg, values, 10), device, &input);
    for (int i = 0; i < 5; i++) {
        CHECK_NEAR(outputs[i], 1 / (1 + expf(-values[i])), 1e-5);
        CHECK_NEAR(outputs[5 + i], values[5 + i], 1e-6);
        CHECK_NEAR(change.values[i], targets[i] - outputs[i], 1e-5);
        CHECK_NEAR(change.values[5 + i], .001 * (pulls[i] - values[5 + i]), 1e-6);
    }
}

/* -- [contrastive] and embeddings -- */

typedef struct experiment {
    dn_options device;
    model m;
    dn_dataset *dataset;
} experiment;

static double last_loss(const void *context)
{
    const experiment *e = context;
    dn_trainer *trainer = trainer_on(e->device, e->m, e->dataset);
    const dn_progress *progress = take_steps(trainer, 1);
    double loss = progress->losses[progress->loss_count - 1].loss;
    dn_trainer_free(trainer);
    return loss;
}

DEVICE_TEST(contrastive_gives_the_gradient_of_its_loss)
{
    static const char *const networks[] = {
        "[conv] filters=3 stride=4 [conn] output=21 activation=linear [contrastive] temperature=2",
        "[conv] filters=5 size=4 stride=4 activation=tanh [conv] filters=14 activation=linear "
        "[yolo] classes=2 num=2 anchors=2,2,6,5 [route] layers=0 [conv] filters=38 activation=linear [contrastive] "
        "yolo_layer=2"};
    for (int i = 0; i < COUNT(networks); i++) {
        const char *settings = "batch=6 contrastive=1 contrastive_jit_flip=1 contrastive_color=1 hue=.3 flip=1";
        experiment e = {device, untrained_model(training_cfg(16, 12, settings, networks[i])), noise_dataset(7, 16, 12)};
        snapshot change = first_change(device, e.m, e.dataset, NULL);
        dn_parameter last = change.arrays[change.array_count - 1];
        slope_test test = {last_loss, &e, e.m.values + (last.values - change.values), last.values, length_of(last)};
        double loss = last_loss(&e);
        const char *mistake = slope_mistake(test, loss);
        if (mistake || loss <= 0)
            FAIL("%s, with a loss of %g, in %s", mistake ? mistake : "no mistake", loss, e.m.cfg);
        check_step_against_plain(device, e.m, e.dataset);
        dn_dataset_free(e.dataset);
    }
}

DEVICE_TEST(an_embedding_is_that_of_the_boxes_cell_and_slot)
{
    enum { COLUMNS = 4, ROWS = 3, SIZE = 19, LAYER = 1 };
    model m =
        random_model(cfg_of(16, 12, 3,
                            "[conv] filters=5 size=4 stride=4 activation=tanh [conv] filters=38 activation=linear "
                            "[route] layers=0 [conv] filters=14 activation=tanh [yolo] classes=2 num=2 "
                            "anchors=.1,.1,60,60 embedding_layer=%d",
                            LAYER));
    const dn_image images[] = {noise_image(1, 16, 12), noise_image(2, 16, 12)};
    float layer[2][2][SIZE][ROWS][COLUMNS];
    dn_detections found[2];
    dn_error error;
    device.batch = 2;
    dn_net *without = load(m, device),
           *reference = load(m, (dn_options){.batch = 2, .keep = (const int[]){LAYER}, .keep_count = 1});
    CHECK_OK(dn_detect_batch(reference, images, 2, NULL, found, &error));
    CHECK_OK(dn_net_read(reference, LAYER, layer[0][0][0][0], 2, &error));
    device.embeddings = 1;
    dn_net *net = load(m, device);
    CHECK(dn_net_info(net)->embedding_size == SIZE && !dn_net_info(without)->embedding_size);
    CHECK_OK(
        dn_detect_batch(net, images, 2, &(dn_detect_options){.threshold = .01f, .nms = DN_NMS_NONE}, found, &error));
    const float *values;
    for (int n = 0; n < 2; n++) {
        CHECK(found[n].count == COLUMNS * ROWS * 2 * 2);
        for (const dn_detection *d = found[n].items; d < found[n].items + found[n].count; d++) {
            CHECK_OK(dn_net_embedding(net, n, d, &values, &error));
            for (int k = 0; k < SIZE; k++)
                CHECK_NEAR(values[k],
                           layer[n][d->box.width > .1f][k][(int)(d->box.y * ROWS)][(int)(d->box.x * COLUMNS)], 1e-4);
        }
    }
    CHECK(dn_net_embedding(net, 2, found[0].items, &values, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_embedding(net, 0, &(dn_detection){.box_id = 1000}, &values, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_embedding(net, 0, &(dn_detection){.box_id = -1}, &values, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_embedding(without, 0, found[0].items, &values, &error) == DN_ERROR_ARGUMENT);
    dn_net_free(net);
    dn_net_free(reference);
    dn_net_free(without);
}

/* -- The images that these learn from -- */

enum { FRAMES = 9 };

static int frame_of(dn_trainer *trainer, int index)
{
    return (int)strtol(preview_of(trainer, index).sample.path + strlen("noise/"), NULL, 10);
}

TEST(contrastive_views_come_in_pairs_and_tracks_in_even_steps)
{
    const char *head = "[crnn] output=7 pad=1 [yolo] classes=2 anchors=4,4";
    dn_dataset *dataset = load_dataset(write_noise_dataset(FRAMES, 8, 8), (dn_dataset_options){0});
    dn_options device = {0};
    dn_trainer *pairs = trainer_on(
        device, untrained_model(training_cfg(8, 8, "batch=8 contrastive=1 learning_rate=.001", head)), dataset);
    dn_trainer *tracks = trainer_on(
        device,
        untrained_model(training_cfg(8, 8, "batch=2 time_steps=4 track=1 augment_speed=3 learning_rate=.001", head)),
        dataset);
    int speeds = 0;
    for (int round = 0; round < 8; round++) {
        take_steps(pairs, 1);
        CHECK(take_steps(tracks, 1)->batch == 8);
        for (int first = 0; first < 8; first += 2)
            CHECK(frame_of(pairs, first) == frame_of(pairs, first + 1));
        for (int first = 0; first < 8; first += 4) {
            int start = frame_of(tracks, first), speed = (frame_of(tracks, first + 1) + FRAMES - start) % FRAMES;
            for (int step = 2; step < 4; step++)
                CHECK(frame_of(tracks, first + step) == (start + step * speed) % FRAMES);
            speeds |= 1 << speed;
        }
    }
    CHECK(speeds == (1 << 1 | 1 << 2 | 1 << 3));
    dn_trainer_free(pairs);
    dn_trainer_free(tracks);
    dn_dataset_free(dataset);
}
