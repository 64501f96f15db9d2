/* The loss of [anchor_free], against a reference that works on dense tables of cells and labels, in doubles. Its
 * gradient is judged by finite differences of that reference, with the targets held fixed. */
#include "../fuzz/onnx_text.h"
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>

enum { WIDTH = 48, HEIGHT = 32, TOP_CELLS = 10, MOST_CLASSES = 19, MOST_IMAGES = 3, MOST_LABELS = 6 };

typedef struct scene {
    int count;
    dn_label labels[MOST_LABELS];
} scene;

/* Level i has a stride of 4 << i. All images are in the one micro-batch. */
typedef struct head_case {
    int levels, bins, classes, images;
    const scene *scenes;
    double weights[3];              /* of the class loss, the GIoU loss and the distribution focal loss */
    const dn_detections *teachings; /* for each image, in the student's classes; or NULL */
    double teacher_share;
    model m;
} head_case;

typedef struct edges {
    double low[2], high[2];
} edges;

typedef struct cell {
    double centre[2], size[2];
    const float *values; /* its channels, which lie `step` apart */
    int step;
} cell;

typedef struct target {
    int label; /* or -1 */
    double scores[MOST_CLASSES], label_score, box_weight;
    edges box;
} target;

/* -- Boxes and cells -- */

static edges edges_of(dn_box b)
{
    return (edges){{b.x - b.width / 2., b.y - b.height / 2.}, {b.x + b.width / 2., b.y + b.height / 2.}};
}

static double area(edges e) { return fmax(e.high[0] - e.low[0], 0) * fmax(e.high[1] - e.low[1], 0); }

static edges combined(edges a, edges b, double (*low)(double, double), double (*high)(double, double))
{
    return (edges){{low(a.low[0], b.low[0]), low(a.low[1], b.low[1])},
                   {high(a.high[0], b.high[0]), high(a.high[1], b.high[1])}};
}

static double union_area(edges a, edges b) { return area(a) + area(b) - area(combined(a, b, fmax, fmin)); }

static double iou(edges a, edges b) { return area(combined(a, b, fmax, fmin)) / union_area(a, b); }

static double giou(edges a, edges b) { return iou(a, b) - 1 + union_area(a, b) / area(combined(a, b, fmin, fmax)); }

static int cells_of(int levels)
{
    int cells = 0;
    for (int level = 0; level < levels; level++)
        cells += (WIDTH >> (level + 2)) * (HEIGHT >> (level + 2));
    return cells;
}

static cell cell_at(const head_case *h, const float *output, int index)
{
    int level = 0;
    while (index >= cells_of(level + 1))
        level++;
    const double stride = 4 << level;
    const int columns = WIDTH >> (level + 2), row = (index - cells_of(level)) / columns;
    const int column = (index - cells_of(level)) % columns;
    return (cell){{(column + .5) * stride / WIDTH, (row + .5) * stride / HEIGHT},
                  {stride / WIDTH, stride / HEIGHT},
                  output + index,
                  cells_of(h->levels)};
}

static double channel(cell c, int index) { return c.values[(size_t)index * c.step]; }

static double score(const head_case *h, cell c, int class_id)
{
    return 1 / (1 + exp(-channel(c, 4 * h->bins + class_id)));
}

static double probability(const head_case *h, cell c, int side, int bin)
{
    double sum = 0;
    for (int i = 0; i < h->bins; i++)
        sum += exp(channel(c, side * h->bins + i));
    return exp(channel(c, side * h->bins + bin)) / sum;
}

/* In cells, to the left, the top, the right or the bottom. */
static double distance(const head_case *h, cell c, int side)
{
    double mean = 0;
    for (int i = 1; i < h->bins; i++)
        mean += i * probability(h, c, side, i);
    return h->bins == 1 ? channel(c, side) : mean;
}

static edges predicted_box(const head_case *h, cell c)
{
    edges e;
    for (int axis = 0; axis < 2; axis++) {
        e.low[axis] = c.centre[axis] - distance(h, c, axis) * c.size[axis];
        e.high[axis] = c.centre[axis] + distance(h, c, 2 + axis) * c.size[axis];
    }
    return e;
}

/* Whether a cell's centre is in a box, which counts as at least one cell of the first level, and within so many cells
 * of its centre. */
static int is_near(cell c, dn_box box, double radius)
{
    return fabs(c.centre[0] - box.x) < fmin(fmax(box.width, 1.01 * 4 / WIDTH) / 2, radius * c.size[0]) &&
           fabs(c.centre[1] - box.y) < fmin(fmax(box.height, 1.01 * 4 / HEIGHT) / 2, radius * c.size[1]);
}

/* -- Targets -- */

static double alignment(const head_case *h, cell c, dn_label label)
{
    return is_near(c, label.box, INFINITY)
               ? sqrt(score(h, c, label.class_id)) * pow(iou(predicted_box(h, c), edges_of(label.box)), 6)
               : 0;
}

/* TOOD's task-aligned assignment. */
static void assign_labels(const head_case *h, const scene *s, const float *output, target *targets)
{
    const int cells = cells_of(h->levels);
    double *alignments = test_memory(sizeof(double) * cells * MOST_LABELS), *ious = test_memory(sizeof(double) * cells);
    for (int i = 0; i < cells * s->count; i++)
        alignments[i] = alignment(h, cell_at(h, output, i % cells), s->labels[i / cells]);
    for (int i = 0; i < cells; i++)
        targets[i].label = -1;
    for (int i = 0; i < cells * s->count; i++) {
        const int label = i / cells, index = i % cells;
        const double overlap = iou(predicted_box(h, cell_at(h, output, index)), edges_of(s->labels[label].box));
        int rank = 0;
        for (int other = label * cells; other < (label + 1) * cells; other++)
            rank += alignments[other] > alignments[i];
        if (alignments[i] > 0 && rank < TOP_CELLS && overlap > ious[index]) {
            ious[index] = overlap;
            targets[index].label = label;
        }
    }
    for (int i = 0; i < cells; i++) {
        const int label = targets[i].label;
        double best_alignment = 0, best_iou = 0;
        if (label < 0)
            continue;
        for (int other = 0; other < cells; other++)
            if (targets[other].label == label) {
                best_alignment = fmax(best_alignment, alignments[label * cells + other]);
                best_iou = fmax(best_iou, ious[other]);
            }
        targets[i].box = edges_of(s->labels[label].box);
        targets[i].box_weight = targets[i].label_score = alignments[label * cells + i] / best_alignment * best_iou;
    }
}

static void add_teachings(const head_case *h, const dn_detections *found, cell c, target *t)
{
    for (const dn_detection *d = found->items; d < found->items + found->count; d++) {
        const double soft = h->teacher_share * d->score * pow(iou(predicted_box(h, c), edges_of(d->box)), 2);
        if (!is_near(c, d->box, 1.5))
            continue;
        t->scores[d->class_id] = fmax(t->scores[d->class_id], soft);
        if (t->label < 0 && soft > t->box_weight) {
            t->box = edges_of(d->box);
            t->box_weight = soft;
        }
    }
}

static dn_image image_at(int index) { return noise_image(50 + (uint64_t)index, WIDTH, HEIGHT); }

static const float *output_for(const head_case *h, int image)
{
    return forward_once(h->m, (dn_options){.isa = DN_ISA_PLAIN, .threads = 1}, planes_of(image_at(image)));
}

/* As [image][cell]. */
static target *targets_of(const head_case *h)
{
    const int cells = cells_of(h->levels);
    target *all = test_memory(sizeof *all * cells * h->images), *t = all;
    for (int n = 0; n < h->images; n++) {
        const float *output = output_for(h, n);
        assign_labels(h, &h->scenes[n], output, t);
        for (int i = 0; i < cells; i++, t++) {
            if (h->teachings)
                add_teachings(h, &h->teachings[n], cell_at(h, output, i), t);
            if (t->label >= 0)
                t->scores[h->scenes[n].labels[t->label].class_id] += (1 - h->teacher_share) * t->label_score;
        }
    }
    return all;
}

/* -- Losses -- */

static double distribution_focal_loss(const head_case *h, cell c, int side, double wanted)
{
    if (h->bins == 1)
        return fabs(distance(h, c, side) - wanted);
    wanted = fmax(0, fmin(wanted, h->bins - 1 - 1e-9));
    const int below = (int)wanted;
    return -(below + 1 - wanted) * log(probability(h, c, side, below)) -
           (wanted - below) * log(probability(h, c, side, below + 1));
}

static double box_loss(const head_case *h, cell c, edges wanted)
{
    double loss = h->weights[1] * (1 - giou(predicted_box(h, c), wanted));
    for (int axis = 0; axis < 2; axis++)
        loss += h->weights[2] / 4 *
                (distribution_focal_loss(h, c, axis, (c.centre[axis] - wanted.low[axis]) / c.size[axis]) +
                 distribution_focal_loss(h, c, 2 + axis, (wanted.high[axis] - c.centre[axis]) / c.size[axis]));
    return loss;
}

typedef struct fixed_targets {
    const head_case *head;
    const target *targets;
} fixed_targets;

static dn_loss reference_losses(const fixed_targets *fixed, double *total)
{
    const head_case *h = fixed->head;
    const target *t = fixed->targets;
    double classes = 0, boxes = 0, scores = 0, ious = 0;
    int positives = 0;
    for (int n = 0; n < h->images; n++) {
        const float *output = output_for(h, n);
        for (int i = 0; i < cells_of(h->levels); i++, t++) {
            const cell c = cell_at(h, output, i);
            for (int k = 0; k < h->classes; k++)
                classes -= t->scores[k] * log(score(h, c, k)) + (1 - t->scores[k]) * log(1 - score(h, c, k));
            boxes += t->box_weight > 0 ? t->box_weight * box_loss(h, c, t->box) : 0;
            scores += t->label_score;
            ious += t->label >= 0 ? iou(predicted_box(h, c), t->box) : 0;
            positives += t->label >= 0;
        }
    }
    *total = (h->weights[0] * classes + boxes) / fmax(scores, 1);
    return (dn_loss){.box_loss = (float)(boxes / fmax(scores, 1)),
                     .mean_iou = (float)(ious / fmax(positives, 1)),
                     .positives = positives};
}

static double reference_loss(const void *context)
{
    double total;
    reference_losses(context, &total);
    return total;
}

/* -- The trainer against the reference -- */

/* Layers 0, 2 and 4 are the levels' class branches, and the layer after each is its box branch. */
static const char *head_cfg(const head_case *h, const char *settings)
{
    static const char *const lists[] = {"layers=0 box_layers=1", "layers=0,2 box_layers=1,3",
                                        "layers=0,2,4 box_layers=1,3,5"};
    const char *layers = "";
    for (int level = 0; level < h->levels; level++)
        layers = test_text("%s [conv] filters=%d size=%d stride=%d activation=tanh [conv] filters=%d activation=tanh",
                           layers, 7 + 5 * level, level ? 2 : 4, level ? 2 : 4, 17 - 4 * level);
    return training_cfg(WIDTH, HEIGHT, test_text("%s batch=%d shuffle=1", settings, h->images),
                        test_text("%s [anchor_free] %s bins=%d classes=%d cls_normalizer=%g iou_normalizer=%g "
                                  "dfl_normalizer=%g",
                                  layers, lists[h->levels - 1], h->bins, h->classes, h->weights[0], h->weights[1],
                                  h->weights[2]));
}

/* Random weights, with biases that give low scores as in a real run, and with one bin, mostly positive distances. */
static model head_model(const head_case *h, const char *settings)
{
    model m = untrained_model(head_cfg(h, settings));
    dn_dataset *dataset = noise_dataset(1, WIDTH, HEIGHT);
    dn_trainer *trainer = trainer_on((dn_options){0}, m, dataset);
    const snapshot s = snapshot_of(trainer);
    for (int i = 0; i < 2 * h->levels; i++) {
        const dn_parameter biases = s.arrays[4 * h->levels + 2 * i];
        for (int row = 0; row < biases.rows; row++)
            m.values[biases.values - s.values + row] += i >= h->levels ? -4 : 1;
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return m;
}

static dn_dataset *dataset_for(const head_case *h)
{
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    for (int n = 0; n < h->images; n++)
        add_image(dataset, image_at(n), h->scenes[n].labels, h->scenes[n].count);
    return dataset;
}

/* Gives the number of cells that were assigned a label. */
static int check_first_step(dn_options device, const head_case *h, const dn_dataset *dataset, dn_train_options options)
{
    const fixed_targets fixed = {h, targets_of(h)};
    dn_trainer *trainer;
    dn_error error;
    double total;
    device.threads = 2;
    options.network = &device;
    options.cache_bytes = SMALL_CACHE;
    CHECK_OK(try_trainer(&trainer, h->m, dataset, options, &error));
    const dn_loss got = *take_steps(trainer, 1)->losses, wanted = reference_losses(&fixed, &total);
    const snapshot change = snapshot_of(trainer);
    dn_trainer_free(trainer);
    CHECK_NEAR(got.positives, wanted.positives, 0);
    CHECK_NEAR(got.mean_iou, wanted.mean_iou, 1e-4);
    CHECK_NEAR(got.box_loss, wanted.box_loss, 2e-4 * wanted.box_loss);
    CHECK_NEAR(got.loss, total, 2e-4 * total);
    for (size_t i = 0; i < change.count; i++)
        change.values[i] -= h->m.values[i];
    const char *mistake = gradient_mistake(reference_loss, &fixed, h->m, change, total / 10);
    if (mistake)
        FAIL("%s, in %s", mistake, h->m.cfg);
    return got.positives;
}

static int check_head(dn_options device, head_case h)
{
    dn_dataset *dataset = dataset_for(&h);
    h.m = head_model(&h, "");
    const int positives = check_first_step(device, &h, dataset, (dn_train_options){0});
    dn_dataset_free(dataset);
    return positives;
}

/* No edge passes through the centre of a cell. */
static const scene ordinary[MOST_IMAGES] = {
    {2, {{{.31f, .43f, .47f, .59f}, 0}, {{.77f, .66f, .31f, .41f}, 1}}},
    {0},
    {3, {{{.52f, .49f, .93f, .89f}, 1}, {{.21f, .27f, .23f, .37f}, 0}, {{.83f, .19f, .31f, .33f}, 1}}},
};

DEVICE_TEST(the_anchor_free_loss_and_its_gradient_fit_any_levels_bins_and_classes)
{
    static const int shapes[][3] = {{1, 1, 2}, {3, 1, 3}, {1, 2, 2}, {2, 5, 19}, {3, 8, 2}, {2, 16, 5}};
    for (int i = 0; i < COUNT(shapes); i++)
        CHECK(check_head(device, (head_case){shapes[i][0], shapes[i][1], shapes[i][2], 3, ordinary,
                                             .weights = {1, 5, 1}}) > 25);
}

DEVICE_TEST(each_part_of_the_anchor_free_loss_has_its_own_gradient_and_weight)
{
    for (int i = 0; i < 6; i++) {
        head_case h = {2, i < 3 ? 1 : 6, 2, 1, ordinary, .weights = {0, 0, 0}};
        h.weights[i % 3] = 1.5;
        check_head(device, h);
    }
}

DEVICE_TEST(a_label_between_the_centres_of_cells_still_gets_one)
{
    static const scene tiny[] = {{1, {{{.345f, .51f, .025f, .04f}, 1}}}, {1, {{{.985f, .02f, .025f, .035f}, 0}}}};
    for (int bins = 2; bins <= 4; bins += 2)
        CHECK(check_head(device, (head_case){2, bins, 2, 2, tiny, .weights = {1, 5, 1}}) >= 2);
}

DEVICE_TEST(a_cell_that_several_labels_want_goes_to_the_one_that_it_overlaps_most)
{
    static const scene crowd[] = {{6,
                                   {{{.51f, .52f, .41f, .53f}, 0},
                                    {{.53f, .49f, .39f, .55f}, 1},
                                    {{.51f, .52f, .41f, .53f}, 2}, /* the first again */
                                    {{.47f, .53f, .21f, .31f}, 2},
                                    {{.58f, .45f, .33f, .47f}, 0},
                                    {{.5f, .5f, 1, 1}, 1}}}};
    const int positives = check_head(device, (head_case){3, 4, 3, 1, crowd, .weights = {1, 5, 1}});
    CHECK(positives > TOP_CELLS && positives < 5 * TOP_CELLS);
}

DEVICE_TEST(a_micro_batch_without_labels_only_lowers_the_scores)
{
    const head_case shape = {2, 4, 2, 1, ordinary + 1, .weights = {1, 5, 1}};
    CHECK(check_head(device, shape) == 0);
}

TEST(the_anchor_free_loss_keeps_its_value_and_direction_in_fp16_on_gpu)
{
    const dn_options half = gpu_in(DN_FP16);
    head_case h = {3, 8, 5, 3, ordinary, .weights = {1, 5, 1}};
    dn_dataset *dataset = dataset_for(&h);
    float loss, wanted_loss;
    double product = 0, squares[2] = {0, 0};
    h.m = head_model(&h, "");
    const snapshot got = first_change(half, h.m, dataset, &loss);
    const snapshot wanted = first_change(gpu_device(), h.m, dataset, &wanted_loss);
    dn_dataset_free(dataset);
    for (size_t i = 0; i < got.count; i++) {
        product += got.values[i] * wanted.values[i];
        squares[0] += got.values[i] * got.values[i];
        squares[1] += wanted.values[i] * wanted.values[i];
    }
    CHECK_NEAR(loss, wanted_loss, .02 * wanted_loss);
    CHECK(product / sqrt(squares[0] * squares[1]) > .98);
    CHECK_NEAR(sqrt(squares[0] / squares[1]), 1, .05);
}

/* -- Distillation -- */

static dn_net *yolo_teacher(dn_options device)
{
    device.batch = 2;
    return load(random_model(cfg_of(WIDTH, HEIGHT, 3,
                                    "[conv] filters=9 size=8 stride=8 activation=linear "
                                    "[yolo] classes=4 anchors=14,13")),
                device);
}

/* The teacher's detections, clipped to the image, in the student's classes. */
static dn_detections teachings_for(dn_net *teacher, int image, const int *classes)
{
    const dn_image pixels = image_at(image);
    dn_detections found;
    dn_error error;
    CHECK_OK(dn_detect(teacher, &pixels, &(dn_detect_options){.threshold = .2f, .all_classes = 1}, &found, &error));
    dn_detection *items = test_memory(found.count * sizeof *items), *next = items;
    for (const dn_detection *d = found.items; d < found.items + found.count; d++) {
        const edges e = combined(edges_of(d->box), (edges){{0, 0}, {1, 1}}, fmax, fmin);
        *next = (dn_detection){.box = {(float)(e.low[0] + e.high[0]) / 2, (float)(e.low[1] + e.high[1]) / 2,
                                       (float)(e.high[0] - e.low[0]), (float)(e.high[1] - e.low[1])},
                               .score = d->score,
                               .class_id = classes[d->class_id]};
        next += next->class_id >= 0;
    }
    CHECK(next - items > 5);
    return (dn_detections){.items = items, .count = (int)(next - items)};
}

DEVICE_TEST(a_teachers_detections_become_soft_targets_in_the_students_classes)
{
    static const int classes[] = {1, -1, 0, 1};
    dn_net *teacher = yolo_teacher(device);
    dn_detections teachings[MOST_IMAGES];
    for (int n = 0; n < MOST_IMAGES; n++)
        teachings[n] = teachings_for(teacher, n, classes);
    for (int bins = 1; bins <= 5; bins += 4) {
        head_case h = {2, bins, 2, MOST_IMAGES, ordinary, {1, 5, 1}, teachings, .teacher_share = .7};
        dn_dataset *dataset = dataset_for(&h);
        h.m = head_model(&h, "distill=.7 distill_thresh=.2");
        check_first_step(device, &h, dataset, (dn_train_options){.teacher = teacher, .teacher_classes = classes});
        dn_dataset_free(dataset);
    }
    dn_net_free(teacher);
}

/* The teacher finds one box of 9 x 21 pixels in every image, turned by a quarter. */
TEST(a_teachers_oriented_box_is_learnt_as_the_upright_one_around_it)
{
    const file_content onnx =
        assemble_onnx("in x 1 3 32 48\nmeta task obb\nmeta names {0:'a'}\nmeta stride 16\nmeta imgsz [32,48]\n"
                      "a = Reshape [23.,15.,9.,21.,.9,1.5707963] [1,-1,1]\nb = Pad a [0,0,0,0,0,20]\n"
                      "least = ReduceMin x keepdims=0\nzero = Mul least 0.\ntable = Add b zero\nout table");
    dn_detection upright = {
        .box = {23.f / WIDTH, 15.f / HEIGHT, 21.f / WIDTH, 9.f / HEIGHT}, .score = .9f, .class_id = 1};
    const dn_detections teaching = {.items = &upright, .count = 1};
    head_case h = {2, 5, 2, 1, ordinary, {1, 5, 1}, &teaching, .teacher_share = .7};
    dn_dataset *dataset = dataset_for(&h);
    dn_net *teacher;
    dn_error error;
    CHECK_OK(dn_net_load(&teacher, write_file("teacher.onnx", onnx.bytes, onnx.count), NULL, NULL, &error));
    h.m = head_model(&h, "distill=.7");
    check_first_step((dn_options){0}, &h, dataset,
                     (dn_train_options){.teacher = teacher, .teacher_classes = (int[]){1}});
    dn_net_free(teacher);
    dn_dataset_free(dataset);
}

/* With a softmax after one layer, a step adds target - probability to its biases. */
DEVICE_TEST(a_classifier_learns_a_blend_of_its_label_and_its_teachers_probabilities)
{
    static const int classes[] = {2, 0, -1, 1};
    const dn_image image = noise_image(1, 4, 4);
    const model teaching = random_model(cfg_of(4, 4, 3, "[conn] output=4 activation=linear [softmax]"));
    const model m = untrained_model(training_cfg(4, 4, "distill=.3", "[conn] output=3 activation=linear [softmax]"));
    const float *taught = forward_once(teaching, device, planes_of(image));
    const float *own = forward_once(m, device, planes_of(image));
    dn_dataset *dataset = dataset_of(image, &(dn_label){.class_id = 1}, 1);
    dn_train_options options = {&device, .teacher = load(teaching, device), .teacher_classes = classes};
    dn_trainer *trainer;
    dn_error error;
    options.cache_bytes = SMALL_CACHE;
    CHECK_OK(try_trainer(&trainer, m, dataset, options, &error));
    take_steps(trainer, 1);
    const float *biases = array_of(snapshot_of(trainer), 0, DN_BIASES).values;
    for (int c = 0; c < COUNT(classes); c++)
        if (classes[c] >= 0)
            CHECK_NEAR(biases[classes[c]] - m.values[classes[c]],
                       .7 * (classes[c] == 1) + .3 * taught[c] / (1 - taught[2]) - own[classes[c]], 1e-4);
    dn_trainer_free(trainer);
    dn_net_free(options.teacher);
    dn_dataset_free(dataset);
}

static dn_error teaching_error(const char *student, dn_net *teacher, const int *classes)
{
    dn_dataset *dataset = noise_dataset(2, WIDTH, HEIGHT);
    dn_trainer *trainer;
    dn_error error = {DN_OK, ""};
    try_trainer(&trainer, (model){.cfg = training_cfg(WIDTH, HEIGHT, "", student)}, dataset,
                (dn_train_options){.teacher = teacher, .teacher_classes = classes}, &error);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return error;
}

TEST(a_teacher_that_does_not_fit_is_refused_with_the_reason)
{
    const char *student = "[conv] filters=4 stride=8 [anchor_free] layers=0 classes=2";
    dn_net *teacher = yolo_teacher((dn_options){0}), *planned = yolo_teacher((dn_options){.dry_run = 1});
    CHECK_ERROR(teaching_error(student, teacher, NULL), DN_ERROR_ARGUMENT, "2 classes", "has 4");
    CHECK_ERROR(teaching_error(student, teacher, (int[]){0, 1, 2, -1}), DN_ERROR_ARGUMENT, "no class 2");
    CHECK_ERROR(teaching_error(student, planned, (int[]){0, 1, 1, 1}), DN_ERROR_ARGUMENT, "must run");
    CHECK_ERROR(teaching_error("[conv] filters=9 stride=8 [yolo] classes=4 anchors=9,9", teacher, NULL),
                DN_ERROR_UNSUPPORTED, "[anchor_free]");
    CHECK_ERROR(teaching_error("[avgpool] [conn] output=4 [softmax]", teacher, NULL), DN_ERROR_UNSUPPORTED,
                "a classifier a classifier");
    dn_net_free(planned);
    dn_net_free(teacher);
}

/* -- Other classes -- */

TEST(a_head_for_other_classes_keeps_its_box_predictors_and_starts_with_low_scores)
{
    const head_case old = {2, 4, 5, 1, ordinary, .weights = {1, 5, 1}};
    head_case changed = old;
    dn_dataset *dataset = dataset_for(&old);
    model m = random_model(head_cfg(&old, ""));
    for (changed.classes = 2; changed.classes < 10; changed.classes += 7) {
        m.cfg = head_cfg(&changed, "");
        dn_trainer *trainer = trainer_on((dn_options){0}, m, dataset);
        const snapshot s = snapshot_of(trainer);
        const dn_parameter *first_scores = &s.arrays[s.array_count - 4];
        CHECK(dn_trainer_progress(trainer)->iteration == 0 && first_scores->rows == changed.classes);
        CHECK(!memcmp(s.values, m.values, (size_t)(first_scores->values - s.values) * sizeof *s.values));
        CHECK(first_scores[0].values[0] < -4 && first_scores[2].values[changed.classes - 1] < -4);
        dn_trainer_free(trainer);
        CHECK_ERROR(load_error(write_text("other.cfg", m.cfg), write_file("five.weights", m.weights, m.weights_bytes)),
                    DN_ERROR_FORMAT, "classes=5");
    }
    dn_dataset_free(dataset);
}
