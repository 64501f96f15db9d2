/* The losses of the heads, against plain loops that follow AlexeyAB's definitions. A 1 x 1 convolution feeds the head
 * from random features, so the change of its weights shows every delta. */
#include "../support/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PI 3.14159265358979323846

enum { WIDTH = 48, HEIGHT = 32, COLUMNS = 6, ROWS = 4, CELLS = ROWS * COLUMNS, FEATURES = 10, BATCH = 5 };
enum { CLASSES = 3, ANCHORS = 4, SLOTS = 3, MAX_ENTRIES = 9 + CLASSES };

static const double anchors[ANCHORS][2] = {{6, 7}, {12, 10}, {15, 16}, {27, 20}}; /* a yolo head has the last three */

typedef struct box {
    double x, y, w, h;
} box;

typedef struct slot {
    int column, row, anchor;
    double raw[MAX_ENTRIES], output[MAX_ENTRIES], delta[MAX_ENTRIES];
} slot;

/* A head's keys, and its work on one image. */
typedef struct head {
    const char *keys;
    int region, gaussian, entries;
    int pitch, object, classes; /* from one coordinate to the next; the entries of the objectness and of class 0 */
    uint64_t seen;
    slot slots[CELLS * SLOTS];
    int positives;
    double iou_sum, miss_sum; /* of the positives: IoU, and 1 - IoU or 1 - GIoU */
} head;

static int says(const head *h, const char *text) { return strstr(h->keys, text) != NULL; }

static double key(const head *h, const char *name, double usual)
{
    const char *at = strstr(h->keys, name);
    return at && at[-1] == ' ' ? strtod(at + strlen(name) + 1, NULL) : usual;
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double square(double x) { return x * x; }
static double clamp(double x, double limit) { return fmax(-limit, fmin(x, limit)); }
static box box_of(dn_label label) { return (box){label.box.x, label.box.y, label.box.width, label.box.height}; }

/* Along one axis: the length that two boxes share, which is negative if they are apart, and the length around both. */
static double shared(double a, double a_size, double b, double b_size)
{
    return fmin(a + a_size / 2, b + b_size / 2) - fmax(a - a_size / 2, b - b_size / 2);
}

static double around(double a, double a_size, double b, double b_size)
{
    return a_size + b_size - shared(a, a_size, b, b_size);
}

static double intersection(box a, box b)
{
    return fmax(0, shared(a.x, a.w, b.x, b.w)) * fmax(0, shared(a.y, a.h, b.y, b.h));
}

static double union_of(box a, box b) { return a.w * a.h + b.w * b.h - intersection(a, b); }
static double iou(box a, box b) { return intersection(a, b) / union_of(a, b); }

static double giou(box a, box b)
{
    return iou(a, b) - 1 + union_of(a, b) / (around(a.x, a.w, b.x, b.w) * around(a.y, a.h, b.y, b.h));
}

/* Darknet's direction for the IoU family, which is not quite the gradient. The edges are left, right, top, bottom. */
static void iou_direction(const head *h, box p, box t, double g[4])
{
    double iw = shared(p.x, p.w, t.x, t.w), ih = shared(p.y, p.h, t.y, t.h), in = iw * ih;
    double cw = around(p.x, p.w, t.x, t.w), ch = around(p.y, p.h, t.y, t.h), un = p.w * p.h + t.w * t.h - in;
    const double beyond[4] = {(t.x - t.w / 2) - (p.x - p.w / 2), (p.x + p.w / 2) - (t.x + t.w / 2),
                              (t.y - t.h / 2) - (p.y - p.h / 2), (p.y + p.h / 2) - (t.y + t.h / 2)};
    double e[4], out[4];
    for (int i = 0; i < 4; i++) {
        double sign = i % 2 ? 1 : -1, d_in = sign * (i < 2 ? ih : iw) * (beyond[i] < 0);
        double d_un = sign * (i < 2 ? p.h : p.w) - d_in;
        out[i] = beyond[i] > 0;
        e[i] = un > 0 && (says(h, "iou_loss=iou") || (iw > 0 && ih > 0)) ? (un * d_in - in * d_un) / square(un) : 0;
        if (says(h, "iou_loss=giou"))
            e[i] += (cw * ch * d_un - un * sign * (i < 2 ? ch : cw) * out[i]) / square(cw * ch);
    }
    g[0] = e[0] + e[1], g[1] = e[2] + e[3], g[2] = e[1] - e[0], g[3] = e[3] - e[2];
    if (says(h, "iou_loss=diou") || says(h, "iou_loss=ciou")) {
        double d = cw * cw + ch * ch, rho = square(t.x - p.x) + square(t.y - p.y);
        g[0] += (2 * (t.x - p.x) * d - 2 * cw * (out[1] - out[0]) * rho) / (d * d);
        g[1] += (2 * (t.y - p.y) * d - 2 * ch * (out[3] - out[2]) * rho) / (d * d);
        g[2] += cw * (out[0] + out[1]) * rho / (d * d);
        g[3] += ch * (out[2] + out[3]) * rho / (d * d);
    }
    if (says(h, "iou_loss=ciou")) {
        double q = atan(t.w / t.h) - atan(p.w / p.h), v = square(2 * q / PI), alpha = v / (1 - in / un + v + 1e-6);
        g[2] += alpha * 8 * q * p.h / (PI * PI);
        g[3] -= alpha * 8 * q * p.w / (PI * PI);
    }
}

static box anchor_box(int anchor) { return (box){0, 0, anchors[anchor][0] / WIDTH, anchors[anchor][1] / HEIGHT}; }

/* From the point that a Gaussian head predicts to the centre, in box sizes. */
static double to_centre(const head *h)
{
    return says(h, "yolo_point=left") ? .5 : says(h, "yolo_point=right") ? -.5 : 0;
}

static void activate(const head *h, slot *s)
{
    double scale = key(h, "scale_x_y", 1), sum = 0;
    for (int i = 0; i < h->entries; i++)
        s->output[i] =
            says(h, "new_coords") || i == 2 * h->pitch || i == 3 * h->pitch ? s->raw[i] : logistic(s->raw[i]);
    for (int i = 0; i < 2; i++)
        s->output[i * h->pitch] = s->output[i * h->pitch] * scale - (scale - 1) / 2;
    for (int i = h->classes; h->region && i < h->entries; i++)
        sum += exp(s->raw[i]);
    for (int i = h->classes; h->region && i < h->entries; i++)
        s->output[i] = exp(s->raw[i]) / sum;
}

static box decode(const head *h, const slot *s)
{
    box b = anchor_box(s->anchor);
    double w = s->output[2 * h->pitch], t = s->output[3 * h->pitch];
    b.w *= says(h, "new_coords") ? 4 * w * w : exp(w);
    b.h *= says(h, "new_coords") ? 4 * t * t : exp(t);
    b.x = (s->column + s->output[0]) / COLUMNS + to_centre(h) * b.w;
    b.y = (s->row + s->output[h->pitch]) / ROWS + to_centre(h) * b.h;
    return b;
}

/* The four targets, less the outputs. */
static void box_errors(const head *h, const slot *s, box t, double errors[4])
{
    double w = t.w / anchor_box(s->anchor).w, v = t.h / anchor_box(s->anchor).h;
    errors[0] = (t.x - to_centre(h) * t.w) * COLUMNS - s->column;
    errors[1] = (t.y - to_centre(h) * t.h) * ROWS - s->row;
    errors[2] = says(h, "new_coords") ? sqrt(w / 4) : log(w);
    errors[3] = says(h, "new_coords") ? sqrt(v / 4) : log(v);
    for (int i = 0; i < 4; i++)
        errors[i] -= s->output[i * h->pitch];
}

static double best_iou(box b, const dn_sample *sample, dn_label *best)
{
    double most = 0;
    for (int i = 0; i < sample->count; i++)
        if (iou(b, box_of(sample->labels[i])) > most)
            most = iou(b, box_of(*best = sample->labels[i]));
    return most;
}

static slot *slots_at(head *h, box t)
{
    int column = (int)((t.x - to_centre(h) * t.w) * COLUMNS), row = (int)((t.y - to_centre(h) * t.h) * ROWS);
    return &h->slots[(row * COLUMNS + column) * SLOTS];
}

/* -- yolo and Gaussian_yolo -- */

static double class_weight(const head *h, int class_id)
{
    static const double counts[CLASSES] = {40, 10, 25};
    return says(h, "counters_per_class=40,10,25") ? fmin(40 / counts[class_id], key(h, "max_delta", INFINITY)) : 1;
}

static double focus(const head *h, const slot *s, int class_id)
{
    double q = s->output[h->classes + class_id] + 1e-15;
    return says(h, "focal_loss") ? .5 * (1 - q) * (1 - q - 2 * q * log(q)) : 1;
}

static void set_class_deltas(const head *h, slot *s, int class_id)
{
    double *delta = s->delta + h->classes, eps = key(h, "label_smooth_eps", 0);
    const double *p = s->output + h->classes;
    if (delta[h->gaussian ? 0 : class_id] != 0) {
        delta[class_id] = class_weight(h, class_id) * (1 - eps / 2 - p[class_id]);
        return;
    }

    for (int j = 0; j < CLASSES; j++)
        delta[j] = says(h, "focal_loss") ? ((j == class_id) - p[j]) * focus(h, s, class_id)
                                         : (j == class_id ? 1 - eps / 2 : eps / 2) - p[j];
    if (says(h, "counters_per_class") && !says(h, "focal_loss"))
        delta[class_id] *= class_weight(h, class_id) * key(h, "cls_normalizer", 1);
}

static void add_box_deltas(const head *h, slot *s, dn_label label)
{
    box t = box_of(label);
    double errors[4], direction[4], limit = key(h, "max_delta", INFINITY);
    double weight = class_weight(h, label.class_id) * key(h, "iou_normalizer", .75), size = 2 - t.w * t.h;
    box_errors(h, s, t, errors);
    iou_direction(h, decode(h, s), t, direction);
    for (int i = 0; i < 4; i++) {
        double step = weight * size * errors[i];
        if (h->gaussian) {
            double sigma = s->output[2 * i + 1], z = errors[i] / sigma;
            double density = exp(-z * z / 2) / (sqrt(2 * PI) * (sigma + .3)), f = size / 2 * density / (density + 1e-9);
            step = clamp(weight * f * z / sigma, limit);
            s->delta[2 * i + 1] += clamp(key(h, "uc_normalizer", 1) * f * (z * z / sigma - 1 / (sigma + .3)), limit);
        }
        if (says(h, "iou_loss"))
            step =
                clamp(weight * direction[i] * (i < 2 || says(h, "new_coords") ? 1 : exp(s->raw[i * h->pitch])), limit);
        s->delta[i * h->pitch] += step;
    }
}

static void set_unassigned_deltas(const head *h, slot *s, const dn_sample *sample)
{
    dn_label label = {0};
    double best = best_iou(decode(h, s), sample, &label), o = s->output[h->object], target = 0, surest = 0;
    int smooth = says(h, "objectness_smooth");
    for (int j = 0; j < CLASSES; j++)
        surest = fmax(surest, s->output[h->classes + j]);
    if (best > key(h, "ignore_thresh", .5) && surest > .25) {
        target = !smooth ? o : h->gaussian ? best * best : best;
        if (smooth && h->gaussian)
            set_class_deltas(h, s, label.class_id);
    }
    if (best > key(h, "truth_thresh", 1)) {
        int c = h->classes + label.class_id;
        target = smooth ? best * best : 1;
        set_class_deltas(h, s, label.class_id);
        if (smooth)
            s->delta[c] = class_weight(h, label.class_id) * (target - s->output[c]);
        add_box_deltas(h, s, label);
    }
    s->delta[h->object] = key(h, "obj_normalizer", 1) * (target - o);
}

static void count_positive(head *h, box predicted, box t)
{
    h->positives++;
    h->iou_sum += iou(predicted, t);
    h->miss_sum += 1 - (says(h, "iou_loss=giou") ? giou : iou)(predicted, t);
}

static void assign_label(head *h, dn_label label)
{
    box t = box_of(label), size = {0, 0, t.w, t.h};
    int best = 0;
    for (int i = 1; i < ANCHORS; i++)
        best = iou(anchor_box(i), size) > iou(anchor_box(best), size) ? i : best;
    for (slot *s = slots_at(h, t), *end = s + SLOTS; s < end; s++) {
        double fit = (says(h, "iou_thresh_kind=giou") ? giou : iou)(anchor_box(s->anchor), size);
        if (s->anchor != best && fit <= key(h, "iou_thresh", 1))
            continue;
        if (h->gaussian || !says(h, "objectness_smooth") || s->delta[h->object] == 0)
            s->delta[h->object] =
                class_weight(h, label.class_id) * key(h, "obj_normalizer", 1) * (1 - s->output[h->object]);
        set_class_deltas(h, s, label.class_id);
        add_box_deltas(h, s, label);
        count_positive(h, decode(h, s), t);
    }
}

static void share_box_among_classes(const head *h, slot *s)
{
    int classes = 0;
    for (int j = 0; j < CLASSES; j++)
        classes += s->delta[h->classes + j] > 0;
    for (int i = 0; classes && s->delta[h->object] != 0 && i < h->object; i++)
        s->delta[i] /= classes;
}

static void yolo_deltas(head *h, const dn_sample *sample)
{
    for (int i = 0; i < COUNT(h->slots); i++)
        set_unassigned_deltas(h, &h->slots[i], sample);
    for (int i = 0; i < sample->count; i++)
        assign_label(h, sample->labels[i]);
    for (int i = 0; i < COUNT(h->slots) && (h->gaussian || says(h, "iou_thresh=")); i++)
        share_box_among_classes(h, &h->slots[i]);
}

/* -- region -- */

static void pull_region_box(const head *h, slot *s, box t, double weight)
{
    box_errors(h, s, t, s->delta);
    for (int i = 0; i < 4; i++)
        s->delta[i] *= weight * (i < 2 ? s->output[i] * (1 - s->output[i]) : 1);
}

static void set_region_class_deltas(const head *h, slot *s, int class_id, double weight)
{
    for (int j = 0; j < CLASSES; j++)
        s->delta[5 + j] =
            weight * key(h, "class_scale", 1) * ((j == class_id) - s->output[5 + j]) * focus(h, s, class_id);
}

static void assign_region_label(head *h, dn_label label)
{
    box t = box_of(label);
    slot *s = NULL;
    double best = -1;
    for (slot *other = slots_at(h, t), *end = other + SLOTS; other < end; other++) {
        box b = says(h, "bias_match") ? anchor_box(other->anchor) : decode(h, other);
        double fit = iou((box){t.x, t.y, b.w, b.h}, t);
        if (fit > best)
            best = fit, s = other;
    }
    CHECK(s);
    double o = s->output[4], target = says(h, "rescore") ? iou(decode(h, s), t) : 1;
    pull_region_box(h, s, t, key(h, "coord_scale", 1));
    s->delta[4] = key(h, "object_scale", 1) * (target - o) * o * (1 - o);
    set_region_class_deltas(h, s, label.class_id, 1);
    count_positive(h, decode(h, s), t);
}

static void region_deltas(head *h, const dn_sample *sample)
{
    for (slot *s = h->slots; s < h->slots + COUNT(h->slots); s++) {
        dn_label label = {0};
        box prior = anchor_box(s->anchor);
        double o = s->output[4], best = best_iou(decode(h, s), sample, &label), fix = key(h, "classfix", 0);
        if (fix < 0 || best <= key(h, "thresh", .5))
            s->delta[4] = key(h, "noobject_scale", 1) * ((fix < 0 ? best : 0) - o) * o * (1 - o);
        else if (fix > 0)
            set_region_class_deltas(h, s, label.class_id, fix == 2 ? o : 1);
        if (h->seen < 12800)
            pull_region_box(h, s, (box){(s->column + .5) / COLUMNS, (s->row + .5) / ROWS, prior.w, prior.h}, .01);
    }
    for (int i = 0; i < sample->count; i++)
        assign_region_label(h, sample->labels[i]);
}

/* -- The comparison -- */

/* Images with many boxes, a few and none. Some boxes share a slot, in the same class and in another. */
static dn_dataset *crowded_dataset(void)
{
    dn_dataset *dataset = dataset_of(noise_image(0, WIDTH, HEIGHT), NULL, 0);
    uint64_t state = 3;
    for (int count = 3; count <= 12; count += 3) {
        dn_label labels[12];
        for (int i = 0; i < count; i++) {
            float w = random_between(&state, .08f, .6f), h = random_between(&state, .15f, .7f);
            float x = random_between(&state, w / 2, 1 - w / 2), y = random_between(&state, h / 2, 1 - h / 2);
            labels[i] = (dn_label){{x, y, w, h}, random_below(&state, CLASSES)};
            if (i % 3 == 2) {
                labels[i].box = labels[i - 1].box;
                labels[i].box.width *= .97f;
            }
        }
        add_image(dataset, noise_image((uint64_t)count, WIDTH, HEIGHT), labels, count);
    }
    return dataset;
}

static model model_for(const head *h)
{
    const char *shape = h->region ? "num=3 softmax=1 anchors=1.5,1.25,1.875,2,3.375,2.5"
                                  : "num=4 mask=1,2,3 anchors=6,7,12,10,15,16,27,20";
    const char *layers =
        test_text("[conv] filters=%d size=8 stride=8 activation=tanh [conv] filters=%d activation=%s "
                  "%s classes=%d jitter=0 %s",
                  FEATURES, SLOTS * h->entries, says(h, "new_coords") ? "logistic" : "linear", h->keys, CLASSES, shape);
    model m = having_seen(random_model(training_cfg(WIDTH, HEIGHT, "batch=5 max_batches=9000", layers)), h->seen);
    float *biases = m.values + FEATURES * (1 + 3 * 8 * 8);
    for (int i = 0; i < SLOTS * h->entries; i++) /* so that some slots have no class above 0.25, and others have */
        biases[i] -= i % h->entries >= h->classes ? 1.4f : 0;
    return m;
}

typedef struct expected_step {
    float change[SLOTS * MAX_ENTRIES * (1 + FEATURES)]; /* of the biases, then of the weights */
    double box_squares, other_squares;
} expected_step;

static void add_expected_deltas(head *h, dn_net *net, dn_image image, const dn_sample *sample, expected_step *v)
{
    float features[FEATURES * CELLS], inputs[SLOTS * MAX_ENTRIES * CELLS];
    dn_error error;
    CHECK_OK(dn_forward(net, planes_of(image), 1, &error));
    CHECK_OK(dn_net_read(net, 0, features, 1, &error));
    CHECK_OK(dn_net_read(net, 1, inputs, 1, &error));
    for (int i = 0; i < COUNT(h->slots); i++) {
        int cell = i / SLOTS;
        h->slots[i] = (slot){.column = cell % COLUMNS, .row = cell / COLUMNS, .anchor = 1 + i % SLOTS};
        for (int e = 0; e < h->entries; e++)
            h->slots[i].raw[e] = inputs[(i % SLOTS * h->entries + e) * CELLS + cell];
        activate(h, &h->slots[i]);
    }
    (h->region ? region_deltas : yolo_deltas)(h, sample);
    for (int i = 0; i < COUNT(h->slots); i++)
        for (int e = 0; e < h->entries; e++) {
            int filter = i % SLOTS * h->entries + e;
            double delta = h->slots[i].delta[e], y = h->slots[i].raw[e];
            *(e < h->object ? &v->box_squares : &v->other_squares) += delta * delta;
            delta *= key(h, "delta_normalizer", 1) * (says(h, "new_coords") ? y * (1 - y) : 1) / BATCH;
            v->change[filter] += (float)delta;
            for (int k = 0; k < FEATURES; k++)
                v->change[SLOTS * h->entries + filter * FEATURES + k] += (float)delta * features[k * CELLS + i / SLOTS];
        }
}

static void check_report(const head *h, const expected_step *v, const dn_progress *progress)
{
    double boxes = v->box_squares, rest = v->other_squares;
    if (says(h, "iou_loss") && !h->gaussian) {
        boxes = key(h, "iou_normalizer", .75) * h->miss_sum / h->positives;
        rest *= key(h, "obj_normalizer", 1);
    }
    const dn_loss *loss = progress->losses;
    CHECK(progress->loss_count == 1 && loss->layer == 2 && loss->loss == progress->loss);
    CHECK(h->positives > BATCH && loss->positives == h->positives);
    CHECK_NEAR(loss->mean_iou, h->iou_sum / h->positives, 1e-4);
    check_values(h->keys, &loss->loss, &(float){(float)((boxes + rest) / BATCH)}, 1, 1e-4);
    check_values(h->keys, &loss->box_loss, &(float){(float)(boxes / BATCH)}, 1, 1e-3);
}

static void check_head(dn_options device, const char *keys, uint64_t seen)
{
    int gaussian = strstr(keys, "Gaussian") != NULL, pitch = 1 + gaussian;
    head h = {.keys = keys,
              .region = strstr(keys, "region") != NULL,
              .gaussian = gaussian,
              .pitch = pitch,
              .object = 4 * pitch,
              .classes = 4 * pitch + 1,
              .entries = 4 * pitch + 1 + CLASSES,
              .seen = seen};
    model m = model_for(&h);
    dn_dataset *dataset = crowded_dataset();
    dn_net *net = load(m, (dn_options){.isa = DN_ISA_PLAIN, .threads = 1, .keep = (const int[]){0}, .keep_count = 1});
    dn_trainer *trainer = trainer_on(device, m, dataset);
    const dn_progress *progress = take_steps(trainer, 1);
    expected_step v = {0};
    for (int i = 0; i < BATCH; i++) {
        preview p = preview_of(trainer, i);
        add_expected_deltas(&h, net, p.image, &p.sample, &v);
    }
    snapshot after = snapshot_of(trainer);
    size_t count = (size_t)SLOTS * h.entries * (1 + FEATURES), first = after.count - count;
    for (size_t i = first; i < after.count; i++)
        after.values[i] -= m.values[i];
    check_values(keys, after.values + first, v.change, count, 3e-4);
    check_report(&h, &v, progress);
    dn_trainer_free(trainer);
    dn_net_free(net);
    dn_dataset_free(dataset);
}

static void check_heads(dn_options device, const char *section, const char *const *keys, int count)
{
    for (int i = 0; i < count; i++)
        check_head(device, test_text("%s %s", section, keys[i]), 20000);
}

DEVICE_TEST(yolo_learns_boxes_by_each_loss)
{
    static const char *const keys[] = {
        "",
        "scale_x_y=1.2 iou_normalizer=.3",
        "new_coords=1 scale_x_y=2",
        "max_delta=.1",
        "iou_loss=iou",
        "iou_loss=giou iou_normalizer=.5",
        "iou_loss=diou",
        "iou_loss=ciou scale_x_y=1.1",
        "iou_loss=ciou max_delta=.8",
        "iou_loss=ciou new_coords=1 scale_x_y=2 obj_normalizer=.4",

    };
    check_heads(device, "[yolo]", keys, COUNT(keys));
}

DEVICE_TEST(yolo_chooses_its_positives_and_ignored_slots)
{
    static const char *const keys[] = {
        "ignore_thresh=.2",
        "ignore_thresh=1",
        "ignore_thresh=.3 truth_thresh=.45",
        "iou_thresh=.3",
        "iou_thresh=.3 iou_loss=ciou",
        "iou_thresh=.45 iou_thresh_kind=giou",
        "objectness_smooth=1 ignore_thresh=.3 obj_normalizer=2",
        "objectness_smooth=1 ignore_thresh=.3 truth_thresh=.45",
    };
    check_heads(device, "[yolo]", keys, COUNT(keys));
}

DEVICE_TEST(yolo_weighs_its_terms_and_classes)
{
    static const char *const keys[] = {
        "obj_normalizer=.4",
        "cls_normalizer=.5",
        "delta_normalizer=.3",
        "label_smooth_eps=.2",
        "focal_loss=1",
        "focal_loss=1 label_smooth_eps=.2 counters_per_class=40,10,25",
        "counters_per_class=40,10,25 cls_normalizer=.5",
        "counters_per_class=40,10,25 max_delta=2 iou_loss=diou",
    };
    check_heads(device, "[yolo]", keys, COUNT(keys));
}

DEVICE_TEST(gaussian_yolo_learns_uncertainties_too)
{
    static const char *const keys[] = {
        "",
        "uc_normalizer=.3 iou_normalizer=.5 scale_x_y=1.1",
        "max_delta=.7",
        "iou_loss=giou iou_thresh=.3",
        "ignore_thresh=.3 label_smooth_eps=.1 obj_normalizer=.5",
        "counters_per_class=40,10,25",
        "objectness_smooth=1 ignore_thresh=.3",
        "yolo_point=left_top",
        "yolo_point=right_bottom",
    };
    check_heads(device, "[Gaussian_yolo]", keys, COUNT(keys));
}

DEVICE_TEST(region_learns_as_yolov2_did)
{
    static const char *const keys[] = {
        "",
        "bias_match=1 rescore=1 thresh=.3",
        "object_scale=5 noobject_scale=.5 class_scale=2 coord_scale=3",
        "focal_loss=1",
        "classfix=-1",
        "classfix=1 thresh=.3",
        "classfix=2 thresh=.3",
    };
    check_heads(device, "[region]", keys, COUNT(keys));
    check_head(device, "[region] bias_match=1", 0);
}

TEST(the_loss_is_the_mean_of_the_heads_and_has_a_running_average)
{
    const char *head_of = "[conv] filters=7 size=8 stride=8 activation=linear [yolo] classes=2 anchors=9,9 jitter=0";
    const char *layers = test_text("[empty] %s [route] layers=0 %s iou_loss=ciou obj_normalizer=2", head_of, head_of);
    dn_dataset *dataset = noise_dataset(4, 32, 32);
    model m = untrained_model(training_cfg(32, 32, "batch=4 subdivisions=2 learning_rate=.001", layers));
    dn_trainer *trainer = trainer_on((dn_options){0}, m, dataset);
    double average = 0;
    for (int i = 0; i < 3; i++) {
        const dn_progress *p = take_steps(trainer, 1);
        CHECK(p->loss_count == 2 && p->losses[0].layer == 2 && p->losses[1].layer == 5 && p->losses[1].positives == 4);
        CHECK(!strcmp(p->losses[0].kind, "mse") && !strcmp(p->losses[1].kind, "ciou"));
        CHECK(p->losses[1].normalizers[0] == .75f && p->losses[1].normalizers[1] == 2);
        CHECK_NEAR(p->loss, (p->losses[0].loss + p->losses[1].loss) / 2, 1e-4);
        average = i ? .9 * average + .1 * p->loss : p->loss;
        CHECK_NEAR(p->average_loss, average, 1e-4);
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}
