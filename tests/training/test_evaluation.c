/* Metrics on cases that are worked out by hand. The detector reads a strip of 8 pixels, and finds a box on each pixel
 * whose score in class c is the pixel's channel c. */
#include "../support/files.h"
#include "../support/training.h"

enum { CELLS = 8 };

typedef struct mark {
    int cell, class_id, byte;
} mark;

static dn_net *strip_detector(dn_options options)
{
    float values[8 * 4] = {.5f, .5f, .5f, .5f, 1};
    for (int c = 0; c < 3; c++)
        values[8 + (5 + c) * 3 + c] = 1;
    const char *cfg =
        cfg_of(CELLS, 1, 3, "[conv] filters=8 activation=linear [yolo] classes=3 anchors=1,1 new_coords=1");
    return load(model_of(cfg, values, COUNT(values)), options);
}

/* The marks end with one whose byte is 0. */
static dn_image strip(const mark *marks)
{
    dn_image image = flat_image(CELLS, 1, 0, 0, 0);
    for (; marks->byte; marks++)
        image.pixels[3 * marks->cell + marks->class_id] = (unsigned char)marks->byte;
    return image;
}

static dn_label span(float from, float to, int class_id)
{
    return (dn_label){{(from + to) / 2 / CELLS, .5f, (to - from) / CELLS, 1}, class_id};
}

/* By score, class 0 has: right, wrong, right, right, wrong and, under the threshold, right. So its precision is 1 up to
 * a recall of 1/4, 3/4 up to 3/4, and then 2/3. Class 1 finds one of two labels. Class 2 has none, and
 * one detection. */
static dn_dataset *worked_example(void)
{
    const mark first[] = {{0, 0, 230}, {5, 0, 204}, {1, 0, 153}, {2, 0, 51}, {0}};
    const mark second[] = {{0, 0, 178}, {4, 0, 102}, {6, 1, 255}, {0, 2, 128}, {0}};
    dn_dataset *dataset =
        dataset_of(strip(first), (dn_label[]){span(0, 1, 0), span(1, 2, 0), span(2, 3, 0), span(7, 8, 1)}, 4);
    add_image(dataset, strip(second), (dn_label[]){span(0, 1, 0), span(6, 7, 1)}, 2);
    add_image(dataset, strip(&(mark){0}), NULL, 0);
    return dataset;
}

/* Frees the network and the dataset. The result lasts until the test ends. */
static dn_metrics evaluate_with(dn_net *net, dn_dataset *dataset, dn_evaluate_options options)
{
    dn_metrics metrics;
    dn_error error;
    CHECK_OK(dn_evaluate(net, dataset, &options, &metrics, &error));
    dn_metrics copy = metrics;
    dn_class_metrics *classes = test_memory(metrics.classes * sizeof *classes);
    for (int i = 0; i < metrics.classes; i++)
        classes[i] = metrics.per_class[i];
    copy.per_class = classes;
    dn_metrics_free(&metrics);
    dn_net_free(net);
    dn_dataset_free(dataset);
    return copy;
}

static dn_metrics evaluate(dn_dataset *dataset, dn_evaluate_options options)
{
    return evaluate_with(strip_detector((dn_options){.threads = 1}), dataset, options);
}

DEVICE_TEST(map_is_the_mean_area_over_all_classes_at_any_batch)
{
    for (device.batch = 1; device.batch <= 4; device.batch++) {
        dn_metrics m = evaluate_with(strip_detector(device), worked_example(), (dn_evaluate_options){0});
        CHECK(m.classes == 3 && m.pictures == 3 && !m.unreadable && m.labels == 6 && m.detections == 8);
        CHECK_NEAR(m.per_class[0].average_precision, 19 / 24., 1e-6);
        CHECK_NEAR(m.per_class[1].average_precision, .5, 1e-6);
        CHECK_NEAR(m.score, (19 / 24. + .5 + 0) / 3, 1e-6);
        CHECK(m.true_positives == 4 && m.false_positives == 3);
        CHECK(m.per_class[0].labels == 4 && m.per_class[0].true_positives == 3 && m.per_class[0].false_positives == 2);
        CHECK_NEAR(m.mean_iou, 4 / 7., 1e-5);
    }
}

TEST(precision_may_be_averaged_at_points)
{
    CHECK_NEAR(evaluate(worked_example(), (dn_evaluate_options){.points = 11}).score, (3 + 5 * .75 + 2 + 6) / 11 / 3,
               1e-6);
    CHECK_NEAR(evaluate(worked_example(), (dn_evaluate_options){.points = 101}).score,
               (26 + 50 * .75 + 25 * 2 / 3. + 51) / 101 / 3, 1e-6);
}

TEST(one_threshold_is_for_the_counts_and_another_for_the_area)
{
    dn_metrics m = evaluate(worked_example(), (dn_evaluate_options){.threshold = .75f});
    CHECK(m.true_positives == 2 && m.false_positives == 1);
    CHECK_NEAR(m.per_class[0].average_precision, 19 / 24., 1e-6);
    m = evaluate(worked_example(), (dn_evaluate_options){.detect = &(dn_detect_options){.threshold = .3f}});
    CHECK_NEAR(m.per_class[0].average_precision, .625, 1e-6);
    m = evaluate(worked_example(), (dn_evaluate_options){.detect = &(dn_detect_options){.nms = DN_NMS_IOU}});
    CHECK(m.detections == 8);
}

static dn_dataset *two_detections(const dn_label *labels, int count)
{
    return dataset_of(strip((const mark[]){{2, 0, 200}, {3, 0, 100}, {0}}), labels, count);
}

TEST(a_label_is_found_once_and_only_above_the_overlap)
{
    const dn_label wide = span(2, 4, 0);
    CHECK(evaluate(two_detections(&wide, 1), (dn_evaluate_options){0}).score == 0);
    dn_metrics m = evaluate(two_detections(&wide, 1), (dn_evaluate_options){.iou = .49f});
    CHECK(m.true_positives == 1 && m.false_positives == 1 && m.per_class[0].average_precision == 1);
    CHECK_NEAR(m.mean_iou, .25, 1e-6);
}

TEST(a_detection_has_no_second_choice_of_label)
{
    const dn_label labels[] = {span(2, 4, 0), span(3, 6, 0)};
    dn_metrics m = evaluate(two_detections(labels, 2), (dn_evaluate_options){.iou = .3f});
    CHECK(m.true_positives == 1 && m.false_positives == 1 && m.per_class[0].average_precision == .5);
}

TEST(difficult_objects_count_neither_for_nor_against)
{
    const dn_label easy = span(3, 4, 0);
    dn_dataset *difficult = two_detections((dn_label[]){span(2, 3, 0), span(6, 7, 0)}, 2);
    CHECK(evaluate(two_detections(&easy, 1), (dn_evaluate_options){0}).per_class[0].average_precision == .5);
    dn_metrics m = evaluate(two_detections(&easy, 1), (dn_evaluate_options){.difficult = difficult});
    CHECK(m.per_class[0].average_precision == 1 && m.labels == 1 && m.true_positives == 1 && !m.false_positives);
    dn_dataset_free(difficult);
}

TEST(coco_leaves_out_classes_without_labels_and_averages_over_overlaps)
{
    dn_metrics m = evaluate(worked_example(), (dn_evaluate_options){.coco = 1});
    CHECK_NEAR(m.coco_ap, (26 + 50 * .75 + 25 * 2 / 3. + 51) / 101 / 2, 1e-6);
    const dn_label narrow = span(2, 2.72f, 0);
    m = evaluate(two_detections(&narrow, 1), (dn_evaluate_options){.coco = 1});
    CHECK_NEAR(m.coco_ap, .5, 1e-6);
    CHECK_NEAR(m.coco_ap50, 1, 1e-6);
    CHECK_NEAR(m.coco_ap75, 0, 1e-6);
}

TEST(nothing_found_and_nothing_to_find_give_zeros)
{
    for (int count = 0; count < 2; count++) {
        dn_label label = span(0, 1, 0);
        dn_metrics m =
            evaluate(dataset_of(strip(&(mark){0}), &label, count), (dn_evaluate_options){.coco = 1, .points = 11});
        CHECK(m.score == 0 && m.coco_ap == 0 && m.mean_iou == 0 && m.labels == count && !m.detections);
    }
}

TEST(a_label_beyond_the_networks_classes_is_an_error)
{
    dn_net *net = strip_detector((dn_options){.threads = 1});
    dn_dataset *dataset = two_detections((dn_label[]){span(0, 1, 3)}, 1);
    dn_metrics metrics;
    dn_error error;
    CHECK(dn_evaluate(net, dataset, NULL, &metrics, &error));
    CHECK_CONTAINS(error.message, "class");
    dn_metrics_free(&metrics);
    dn_dataset_free(dataset);
    dn_net_free(net);
}

static int visit_two(void *user, int index, const dn_image *image, const dn_detections *found)
{
    int *visits = user;
    *visits += index == *visits && image->width == CELLS && found->count == 4;
    return index == 1;
}

TEST(a_visitor_sees_the_images_in_order_and_may_stop)
{
    int visits = 0;
    dn_metrics m = evaluate_with(strip_detector((dn_options){.batch = 3}), worked_example(),
                                 (dn_evaluate_options){.visit = visit_two, .user = &visits});
    CHECK(visits == 2 && m.pictures == 2);
}

TEST(an_unreadable_image_is_logged_and_its_labels_are_missed)
{
    for (int i = 0; i < 2; i++) {
        write_image(test_text("strips/%d.ppm", i), strip((const mark[]){{0, 0, 200}, {0}}));
        write_text(test_text("strips/%d.txt", i), "0 .0625 .5 .125 1\n");
    }
    warning_log *log = new_warning_log();
    dn_dataset *dataset =
        load_dataset(write_text("strips/list.txt", "0.ppm\n1.ppm\n"), (dn_dataset_options){.hooks = &log->hooks});
    write_text("strips/0.ppm", "P6 8 1 255\ncut");
    dn_metrics m = evaluate_with(strip_detector((dn_options){.batch = 2, .hooks = &log->hooks}), dataset,
                                 (dn_evaluate_options){0});
    CHECK(m.unreadable == 1 && m.labels == 2 && m.per_class[0].average_precision == .5);
    CHECK_CONTAINS(log->text, "strips/0.ppm");
}

TEST(a_classifier_is_scored_by_its_best_and_its_top_classes)
{
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    for (int i = 0; i < 5; i++) /* the order is green, red, blue */
        add_image(dataset, flat_image(3, 2, 100, 200, 0), &(dn_label){.class_id = "\1\0\1\2\1"[i]}, 1);
    dn_net *net = load(model_of(cfg_of(2, 2, 3, "[avgpool] [softmax]"), NULL, 0), (dn_options){.batch = 2});
    dn_metrics m = evaluate_with(net, dataset, (dn_evaluate_options){.top = 2});
    CHECK(m.pictures == 5);
    CHECK_NEAR(m.score, .6, 1e-6);
    CHECK_NEAR(m.top_score, .8, 1e-6);
}

TEST(a_perfect_detector_of_6400_objects_in_one_image_scores_1)
{
    enum { SIDE = 80 };
    const float values[6 * 4] = {0, 0, 0, 0, 9, 9};
    const char *cfg = cfg_of(SIDE, SIDE, 3, "[conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1");
    dn_label *labels = test_memory(sizeof *labels * SIDE * SIDE);
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            labels[y * SIDE + x].box = (dn_box){(x + .5f) / SIDE, (y + .5f) / SIDE, 1.f / SIDE, 1.f / SIDE};
    dn_net *net = load(model_of(cfg, values, COUNT(values)), (dn_options){0});
    dn_dataset *dataset = dataset_of(flat_image(SIDE, SIDE, 0, 0, 0), labels, SIDE * SIDE);
    const dn_metrics metrics = evaluate_with(net, dataset, (dn_evaluate_options){0});
    CHECK(metrics.true_positives == SIDE * SIDE);
    CHECK_NEAR(metrics.score, 1, 1e-9);
}

/* Unlike `evaluate`, gives the library's own metrics, for dn_metrics_free. */
static dn_metrics details_of(dn_dataset *dataset)
{
    dn_net *net = strip_detector((dn_options){.threads = 1});
    dn_metrics metrics;
    dn_error error;
    CHECK_OK(dn_evaluate(net, dataset, &(dn_evaluate_options){.coco = 1, .details = 1}, &metrics, &error));
    dn_net_free(net);
    dn_dataset_free(dataset);
    return metrics;
}

TEST(the_curves_follow_the_ranking)
{
    dn_metrics m = details_of(worked_example());
    const dn_curves *first = m.per_class[0].curves;
    CHECK_NEAR(first->precision_by_recall[25], 1, 1e-6);
    CHECK_NEAR(first->precision_by_recall[26], .75, 1e-6);
    CHECK_NEAR(first->precision_by_recall[100], 2 / 3., 1e-6);
    CHECK_NEAR(first->precision[75], .5, 1e-6); /* above it are 230 / 255, which is right, and 204 / 255 */
    CHECK_NEAR(first->recall[75], .25, 1e-6);
    CHECK_NEAR(first->best_f1, .8, 1e-6); /* all six detections, of which four are right */
    CHECK(first->best_threshold < .2f);
    CHECK_NEAR(m.curves->precision_by_recall[60], (.75 + 0) / 2, 1e-6); /* class 2 has no labels */
    CHECK_NEAR(m.curves->f1[25], 2. * m.true_positives / (m.true_positives + m.false_positives + m.labels), 1e-6);
    dn_metrics_free(&m);
}

TEST(each_mistake_gets_its_verdict_and_its_cell_of_the_confusion_matrix)
{
    const mark marks[] = {{0, 0, 250}, {0, 1, 240}, {2, 2, 230}, {4, 0, 220}, {7, 1, 210}, {0}};
    const dn_outcome wanted[] = {{.verdict = DN_CORRECT, .predicted_class = 0, .label_class = 0},
                                 {.verdict = DN_DUPLICATE, .predicted_class = 1, .label_class = -1},
                                 {.verdict = DN_WRONG_CLASS, .predicted_class = 2, .label_class = 1},
                                 {.verdict = DN_MISPLACED, .predicted_class = 0, .label_class = -1},
                                 {.verdict = DN_SPURIOUS, .predicted_class = 1, .label_class = -1},
                                 {.verdict = DN_MISSED, .predicted_class = -1, .label_class = 0}};
    const dn_confusion cells[] = {{-1, 0, 1}, {-1, 1, 2}, {0, -1, 1}, {0, 0, 1}, {1, 2, 1}};
    dn_dataset *dataset = dataset_of(strip(&(mark){0}), NULL, 0);
    add_image(dataset, strip(marks), (dn_label[]){span(0, 1, 0), span(2, 3, 1), span(4, 7, 0)}, 3);
    dn_metrics m = details_of(dataset);
    CHECK(m.outcome_count == COUNT(wanted) && m.confusion_count == COUNT(cells));
    for (int i = 0; i < COUNT(wanted); i++) {
        CHECK(m.outcomes[i].image == 1 && m.outcomes[i].verdict == wanted[i].verdict);
        CHECK(m.outcomes[i].predicted_class == wanted[i].predicted_class);
        CHECK(m.outcomes[i].label_class == wanted[i].label_class && m.verdicts[i] == 1);
    }
    CHECK(!memcmp(m.confusion, cells, sizeof cells));
    dn_metrics_free(&m);
}

TEST(crowds_and_difficult_objects_count_neither_way_and_an_area_gives_the_size)
{
    const mark marks[] = {{2, 0, 250}, {3, 0, 240}, {6, 0, 230}, {0, 0, 220}, {4, 1, 210}, {0}};
    write_image("strip.ppm", strip(marks));
    const char *list = "strip.ppm\t0 .0625 .5 .125 1 area=2000\t0 .4375 .5 .375 1 crowd\t0 .8125 .5 .125 1 difficult\n";
    dn_metrics m = details_of(load_dataset(write_text("list.txt", list), (dn_dataset_options){0}));
    CHECK(m.labels == 1 && m.true_positives == 1);
    CHECK(m.per_class[0].false_positives == 0 && m.per_class[1].false_positives == 1); /* the crowd is of class 0 */
    CHECK_NEAR(m.per_class[0].average_precision, 1, 1e-6);
    CHECK_NEAR(m.coco[DN_COCO_AP_MEDIUM], 1, 1e-6);
    CHECK(m.coco[DN_COCO_AP_SMALL] == -1 && m.per_class[1].coco[DN_COCO_AP] == -1);
    CHECK(m.coco[DN_COCO_AR1] == 0 && m.coco[DN_COCO_AR10] == 1);
    dn_metrics_free(&m);
}
