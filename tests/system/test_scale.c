/* Jobs of the usual size, or with SCALE=10 in the environment, of ten times that. `make bench-scale` compares the time
 * and the memory of the two. */
#include "../support/files.h"
#include "../support/counting_allocator.h"
#include "../support/training.h"

#include <math.h>

static int scaled(int usual) { return usual * (getenv("SCALE") ? (int)strtol(getenv("SCALE"), NULL, 10) : 1); }

static FILE *create(const char *path)
{
    FILE *file = fopen(path, "wb");
    CHECK(file);
    return file;
}

/* Trains a step, and evaluates. Returns the labels that the evaluation met. */
static int train_and_evaluate(const char *list, const char *cfg)
{
    dn_dataset *dataset = load_dataset(list, (dn_dataset_options){0});
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = cfg}, dataset);
    dn_net *net;
    dn_metrics metrics;
    dn_error error;
    CHECK(take_steps(trainer, 1)->losses[0].positives > 0);
    CHECK_OK(dn_trainer_net(trainer, &net, &error));
    CHECK_OK(dn_evaluate(net, dataset, &(dn_evaluate_options){.coco = 1}, &metrics, &error));
    int labels = metrics.labels;
    CHECK(metrics.pictures == dn_dataset_count(dataset));
    dn_metrics_free(&metrics);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return labels;
}

TEST(a_list_of_10000_images)
{
    FILE *list = create("long.txt");
    write_noise_dataset(10, 4, 4);
    for (int i = 0; i < scaled(10000); i++)
        fprintf(list, "noise/%d.ppm\n", i % 10);
    CHECK(!fclose(list));
    const char *cfg = training_cfg(4, 4, "batch=8", "[conv] filters=7 stride=4 [yolo] classes=2 anchors=2,2");
    CHECK(train_and_evaluate("long.txt", cfg) == 2 * scaled(10000));
}

TEST(images_of_100_boxes)
{
    FILE *labels = create("boxes.txt");
    uint64_t state = 1;
    for (int i = 0; i < 4 * scaled(100); i++)
        fprintf(labels, i % 4 == 0 ? "\n0 %f" : " %f", i % 4 < 2 ? random_between(&state, .1f, .9f) : .03f);
    CHECK(!fclose(labels));
    write_image("boxes.ppm", noise_image(1, 64, 64));
    const char *cfg = training_cfg(256, 256, "batch=8 mosaic=1",
                                   "[conv] filters=6 stride=4 [yolo] classes=1 anchors=8,8 max=100000 iou_loss=ciou");
    CHECK(train_and_evaluate(write_text("boxes.list", "boxes.ppm\nboxes.ppm\n"), cfg) == 2 * scaled(100));
}

TEST(a_network_of_200_layers)
{
    FILE *cfg = create("deep.cfg");
    fputs(training_cfg(16, 16, "batch=2 learning_rate=.0001", "[conv] filters=16"), cfg);
    for (int i = 0; i < scaled(200) / 3; i++)
        fprintf(cfg, "[conv]\nfilters=%d\nbatch_normalize=1\n[conv]\nfilters=16\n[shortcut]\nfrom=-3\n", 8 << i % 3);
    fputs("[conv]\nfilters=7\nstride=8\n[yolo]\nclasses=2\nanchors=6,6\n", cfg);
    CHECK(!fclose(cfg));
    CHECK(train_and_evaluate(write_noise_dataset(2, 16, 16), read_file("deep.cfg").bytes) == 4);
}

/* With its steps side by side, such a sequence has too many ops for the planner's search. */
TEST(a_sequence_of_58_steps)
{
    const char *layers = "[lstm] output=8 [lstm] output=8 [lstm] output=8 [conn] output=4 [cost]";
    model m = untrained_model(cfg_of(1, 1, 4, "batch=2 time_steps=%d learning_rate=.1 %s", scaled(58), layers));
    dn_trainer *trainer = trainer_on((dn_options){0}, m, NULL);
    fed_batch fed = random_fed_batch(trainer, 1);
    float loss = feed(trainer, fed, NULL);
    CHECK(feed(trainer, fed, NULL) < loss);
    dn_trainer_free(trainer);

    dn_net *net = load(m, (dn_options){.threads = 1});
    double squares = 0;
    for (int step = 0; step < 2 * scaled(58); step++) {
        if (step == scaled(58))
            dn_net_reset(net);
        const float *outputs = forward(net, fed.inputs + (size_t)4 * step, 1);
        for (int i = 0; i < 4; i++)
            squares += pow(outputs[i] - fed.targets[4 * step + i], 2);
    }
    dn_net_free(net);
    CHECK_NEAR(loss, squares / (2 * scaled(58)), 1e-4 * loss);
}

/* Each layer is edited, and the text written once. */
TEST(an_edit_of_1900_layers)
{
    FILE *file = create("long.cfg");
    fputs(cfg_of(8, 8, 3, "%s", ""), file);
    for (int i = 0; i < scaled(1900); i++)
        fputs("# a layer\n[conv]\nfilters=1 # one\nsize=1\nsize=1\n", file);
    CHECK(!fclose(file));
    allocation_counts counts = {0};
    const dn_hooks hooks = counting_hooks(&counts);
    dn_cfg *cfg;
    dn_error error;
    CHECK_OK(dn_cfg_load(&cfg, "long.cfg", &hooks, &error));
    for (int layer = 0; dn_cfg_type(cfg, layer); layer++) {
        CHECK_OK(dn_cfg_set(cfg, layer, "filters", "2", &error));
        CHECK_OK(dn_cfg_set(cfg, layer, "size", NULL, &error));
        CHECK_OK(dn_cfg_set(cfg, layer, "pad", "1", &error));
    }
    CHECK_OK(dn_cfg_save(cfg, "edited.cfg", &error));
    dn_cfg_free(cfg);
    CHECK(read_file("long.cfg").count - read_file("edited.cfg").count == (size_t)scaled(1900) * 8);
    CHECK(counts.bytes < (size_t)scaled(1900) * 2000 && !counts.live);
}

static float overlap_of(dn_box a, dn_box b)
{
    float width = fminf(a.x + a.width / 2, b.x + b.width / 2) - fmaxf(a.x - a.width / 2, b.x - b.width / 2);
    float height = fminf(a.y + a.height / 2, b.y + b.height / 2) - fmaxf(a.y - a.height / 2, b.y - b.height / 2);
    return width > 0 && height > 0 ? width * height / (a.width * a.height + b.width * b.height - width * height) : 0;
}

/* The input is the head's own: boxes of many shapes around a cell or two, of which most survive. */
static dn_net *crowded_head(int boxes)
{
    int side = (int)ceil(sqrt(boxes));
    dn_net *net = load((model){.cfg = cfg_of(side, side, 6, "[empty] [yolo] classes=1 anchors=2,2")}, (dn_options){0});
    dn_error error;
    CHECK_OK(dn_forward(net, random_values(1, (size_t)6 * side * side), 1, &error));
    return net;
}

static dn_detections decoded(dn_net *net, dn_nms nms, float overlap)
{
    dn_detections found;
    dn_error error;
    CHECK_OK(
        dn_decode(net, 0, &(dn_detect_options){.threshold = .001f, .overlap = overlap, .nms = nms}, &found, &error));
    found.items =
        memcpy(test_memory(found.count * sizeof *found.items), found.items, found.count * sizeof *found.items);
    return found;
}

TEST(nms_among_10000_candidates)
{
    dn_net *net = crowded_head(scaled(10000));
    dn_detections all = decoded(net, DN_NMS_NONE, 0), kept = decoded(net, DN_NMS_IOU, 0);
    dn_net_free(net);
    CHECK(all.count >= scaled(10000) && kept.count > all.count / 2 && kept.count < all.count && !kept.truncated);
}

TEST(nms_in_a_crowd_keeps_what_comparing_all_pairs_keeps)
{
    static const float overlaps[] = {.001f, .06f, .2f, .45f, .7f};
    dn_net *net = crowded_head(2000);
    dn_detections all = decoded(net, DN_NMS_NONE, 0);
    for (int k = 0; k < COUNT(overlaps); k++) {
        dn_detections kept = decoded(net, DN_NMS_IOU, overlaps[k]);
        int count = 0;
        for (int i = 0; i < all.count; i++) {
            int beaten = 0;
            for (int j = 0; j < count && !beaten; j++)
                beaten = overlap_of(all.items[i].box, kept.items[j].box) > overlaps[k];
            CHECK(beaten || (count < kept.count && kept.items[count++].box_id == all.items[i].box_id));
        }
        CHECK(count == kept.count && count < all.count);
    }
    dn_net_free(net);
}

/* White below its diagonal. */
TEST(an_image_of_10_megapixels)
{
    int side = (int)sqrt(scaled(10000000));
    unsigned char *row = test_memory((size_t)side);
    FILE *file = create("large.pgm");
    fprintf(file, "P5 %d %d 255\n", side, side);
    for (int y = 0; y < side; row[y++] = 255)
        fwrite(row, 1, (size_t)side, file);
    CHECK(!fclose(file));

    const float weights[] = {0, 0, 0, 0, -9, 9, 0, 0, 0, 0, 18, 0}; /* it finds white cells */
    dn_net *net = load(model_of(cfg_of(8, 8, 1, "[conv] filters=6 activation=linear [yolo] classes=1 anchors=1,1"),
                                weights, COUNT(weights)),
                       (dn_options){0});
    dn_image image;
    dn_detections found;
    dn_error error;
    CHECK_OK(dn_image_load(&image, "large.pgm", NULL, &error));
    CHECK_OK(dn_detect(net, &image, NULL, &found, &error));
    CHECK(found.count == 8 * 7 / 2);
    CHECK_OK(dn_detect(net, &image, &(dn_detect_options){.tile = 400}, &found, &error));
    CHECK(found.count > scaled(1000));
    CHECK_OK(dn_draw(&image, &found, NULL, &error));
    dn_image_free(&image);
    dn_net_free(net);
    CHECK(!remove("large.pgm"));
}

TEST(memory_stays_flat_over_100000_detections)
{
    allocation_counts counts = {0};
    const dn_hooks hooks = {.allocate = allocate, .release = release, .user = &counts};
    model m = random_model(cfg_of(2, 1, 1, "[conv] filters=6 [yolo] classes=1 anchors=1,1"));
    dn_net *net = load(m, (dn_options){.threads = 1, .hooks = &hooks});
    dn_tracker *tracker;
    dn_error error;
    size_t held = 0;
    CHECK_OK(dn_tracker_new(&tracker, &(dn_track_options){.hooks = &hooks}, &error));
    for (int i = 0; i < 100000; i++) {
        unsigned char pixels[17] = {(unsigned char)i, (unsigned char)(i >> 8)};
        const dn_detect_options options = {.threshold = .01f, .tile = i % 100 ? 0 : 16};
        dn_detections found;
        const int *ids;
        CHECK_OK(dn_detect(net, &(dn_image){.pixels = pixels, .width = 17, .height = 1, .format = DN_GREY}, &options,
                           &found, &error));
        CHECK_OK(dn_track(tracker, &found, &ids, &error));
        held = i > 1000 ? held : counts.held;
        CHECK(found.count > 0 && counts.held == held);
    }
    dn_tracker_free(tracker);
    dn_net_free(net);
    CHECK(counts.live == 0);
}
