/* dn_weights: reading, changing and writing a weights file, and starting from one that fits only in part. */
#include "../support/files.h"
#include "../support/training.h"

enum { HEADER = 20, BACKBONE = 4 * (4 + 27) + 4 * 4, NECK = 6 * (1 + 4) };

static const char *detector_of(int classes)
{
    return cfg_of(8, 8, 3,
                  "batch=2 max_batches=9000 [conv] filters=4 size=3 batch_normalize=1 [batchnorm] [maxpool] stride=2 "
                  "[conv] filters=6 [conv] filters=%d activation=linear [yolo] classes=%d anchors=3,3",
                  5 + classes, classes);
}

static dn_weights load_weights(const char *cfg, model m, size_t bytes, dn_options options)
{
    dn_weights weights;
    dn_error error;
    CHECK_OK(dn_weights_load(&weights, write_text("a.cfg", cfg), write_file("a.weights", m.weights, bytes), &options,
                             &error));
    return weights;
}

static file_content saved(const dn_weights *weights, int layers)
{
    dn_error error;
    CHECK_OK(dn_weights_save(weights, "b.weights", layers, &error));
    return read_file("b.weights");
}

TEST(saving_loaded_weights_gives_the_same_file)
{
    model m = random_model(cfg_of(5, 5, 3,
                                  "[conv] filters=4 size=3 batch_normalize=1 [conv] filters=6 groups=2 flipped=1 "
                                  "[batchnorm] [conn] output=7 batch_normalize=1 [conn] output=2"));
    dn_weights weights = load_weights(m.cfg, m, m.weights_bytes, (dn_options){0});
    CHECK(weights.layers == 5 && weights.loaded == 5 && weights.seen == 6400);
    CHECK(same_content(saved(&weights, 0), (file_content){m.weights, m.weights_bytes}));

    char *roles = test_memory((size_t)weights.count + 1);
    for (int i = 0; i < weights.count; i++)
        roles[i] = "bwsmv"[weights.items[i].role];
    CHECK_TEXT(roles, "bsmvwbwbsmvbwsmvbw");
    dn_parameter flipped = weights.items[6];
    CHECK(flipped.layer == 1 && flipped.transposed && flipped.rows == 6 && flipped.columns == 2);
    CHECK(flipped.values[1] == m.values[4 * (4 + 27) + 6 + 6]);
    dn_weights_free(&weights);
}

TEST(changed_weights_are_saved)
{
    model m = random_model(detector_of(2));
    dn_weights weights = load_weights(m.cfg, m, m.weights_bytes, (dn_options){0});
    weights.items[1].values[2] = m.values[4 + 2] = 42;
    weights.seen = (uint64_t)1 << 40;
    CHECK(same_content(saved(&weights, 0), (file_content){having_seen(m, weights.seen).weights, m.weights_bytes}));
    dn_error error;
    dn_weights_save(&weights, "no/such/folder.weights", 0, &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "no/such/folder.weights");
    dn_weights_free(&weights);
}

TEST(a_partial_file_counts_all_layers)
{
    model m = random_model(detector_of(2));
    dn_weights weights = load_weights(m.cfg, m, m.weights_bytes, (dn_options){0});
    for (int layers = 2; layers <= 4; layers++) {
        file_content part = saved(&weights, layers);
        CHECK(part.count == HEADER + sizeof(float) * (BACKBONE + (layers == 4 ? NECK : 0)));
        CHECK(!memcmp(part.bytes + HEADER, m.values, part.count - HEADER));
    }
    dn_weights_free(&weights);
}

/* The first `floats` come from the file, and the head's biases are initial ones. */
static void check_start(const char *cfg, model m, size_t bytes, int loaded, size_t floats)
{
    warning_log *log = new_warning_log();
    dn_weights weights = load_weights(cfg, m, bytes, (dn_options){.random_weights = 1, .hooks = &log->hooks});
    CHECK(weights.loaded == loaded && !memcmp(saved(&weights, 0).bytes + HEADER, m.values, floats * sizeof(float)));
    CHECK(weights.items[weights.count - 2].values[0] == 0 && weights.items[weights.count - 1].values[0] != 0);
    CHECK_CONTAINS(log->text, "a.weights");
    CHECK_CONTAINS(log->text, test_text(" %d", loaded));
    dn_weights_free(&weights);
    CHECK(dn_weights_load(&weights, "a.cfg", "a.weights", NULL, NULL) == DN_ERROR_FORMAT);
    dn_weights_free(&weights);

    dn_dataset *dataset = noise_dataset(2, 8, 8);
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){cfg, m.weights, bytes, NULL}, dataset);
    snapshot s = snapshot_of(trainer);
    check_values("the start", s.values, m.values, floats, 0);
    CHECK(array_of(s, 4, DN_BIASES).values[0] == 0);
    take_steps(trainer, 1);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(a_backbone_fills_the_first_layers)
{
    check_start(detector_of(2), random_model(detector_of(2)), HEADER + sizeof(float) * BACKBONE, 3, BACKBONE);
}

TEST(a_model_with_other_classes_fills_all_but_the_head)
{
    for (int classes = 1; classes <= 80; classes += 79) {
        model m = random_model(detector_of(classes));
        check_start(detector_of(2), m, m.weights_bytes, 4, BACKBONE + NECK);
    }
}

TEST(layers_after_a_head_of_other_classes_are_found_in_their_place)
{
    const char *other = replaced(replaced(replaced(detector_cfg(), "classes=2", "classes=4"), "filters=7", "filters=9"),
                                 "filters=14", "filters=18");
    const char *neck = "[convolutional]\nfilters=8\n[route]\nlayers=-1,0";
    model m = random_model(replaced(other, "[route]\nlayers=-1,0", neck));
    dn_weights weights = load_weights(replaced(detector_cfg(), "[route]\nlayers=-1,0", neck), m, m.weights_bytes,
                                      (dn_options){.random_weights = 1});
    CHECK(weights.loaded == 2 && weights.items[4].layer == 6);
    check_values("the neck", weights.items[4].values, m.values + 4 * (1 + 27) + 9 * (1 + 4), 8, 0);
    dn_weights_free(&weights);
}
