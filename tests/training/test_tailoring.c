/* dn_cfg_tailor: a detector's cfg is fitted to a dataset's classes, box sizes and number of labels. */
#include "../support/counting_allocator.h"
#include "../support/files.h"
#include "../support/training.h"

/* One image whose labels are of 5 classes, and of two sizes in turn: 1/8 x 1/4, and 1/2 x 3/4. */
static dn_dataset *two_sizes(int count)
{
    dn_label *labels = test_memory(count * sizeof *labels);
    for (int i = 0; i < count; i++)
        labels[i] = (dn_label){{.5f, .5f, i % 2 ? .5f : .125f, i % 2 ? .75f : .25f}, i % 5};
    return dataset_of(noise_image(1, 4, 4), labels, count);
}

/* Gives the tailored text, or else the error's message. Frees the dataset. */
static const char *try_tailoring(const char *text, dn_dataset *dataset, const dn_tailor_options *options,
                                 dn_status wanted)
{
    dn_cfg *cfg;
    dn_error error = {DN_OK, ""};
    CHECK_OK(dn_cfg_load(&cfg, write_text("my.cfg", text), NULL, &error));
    const dn_status status = dn_cfg_tailor(cfg, dataset, options, &error);
    if (!status)
        CHECK_OK(dn_cfg_text(cfg, &text, &error));
    text = test_text("%s", status ? error.message : text);
    dn_cfg_free(cfg);
    dn_dataset_free(dataset);
    if (status != wanted)
        FAIL("the status is %d, not %d: %s", (int)status, (int)wanted, text);
    return text;
}

static const char *tailored(const char *text, int labels, dn_tailor_options options)
{
    return try_tailoring(text, two_sizes(labels), &options, DN_OK);
}

static const char *with_five_classes(const char *text)
{
    return replaced(replaced(replaced(text, "classes=2", "classes=5"), "filters=7", "filters=10"), "filters=14",
                    "filters=20");
}

TEST(every_head_gets_the_classes_the_anchors_and_its_filters)
{
    const char *text = replaced(replaced(detector_cfg(), "height=64", "height=32"), "[yolo]", "# a head\n[yolo]");
    CHECK_TEXT(try_tailoring(text, two_sizes(20), NULL, DN_OK),
               replaced(with_five_classes(text), "10.5,14, 23,27", "8,8, 32,24"));
}

TEST(with_under_ten_labels_for_each_anchor_the_cfgs_own_stay)
{
    CHECK_TEXT(tailored(detector_cfg(), 19, (dn_tailor_options){0}), with_five_classes(detector_cfg()));
}

TEST(the_options_may_give_more_classes_than_the_labels_show_but_not_fewer)
{
    CHECK_CONTAINS(tailored(detector_cfg(), 5, (dn_tailor_options){.classes = 80}), "filters=170\n");
    CHECK_CONTAINS(try_tailoring(detector_cfg(), two_sizes(5), &(dn_tailor_options){.classes = 4}, DN_ERROR_ARGUMENT),
                   "class");
}

TEST(region_anchors_are_in_cells_and_gaussian_heads_have_more_channels)
{
    const char *text =
        tailored(cfg_of(64, 96, 3, "[conv] filters=12 stride=32 [region] classes=1 num=2"), 20, (dn_tailor_options){0});
    CHECK_CONTAINS(text, "filters=20\n");
    CHECK_CONTAINS(text, "anchors=0.25,0.75, 1,2.25\n");
    text = cfg_of(64, 96, 3, "[conv] filters=20 stride=32 [dropout] [Gaussian_yolo] classes=1 num=2");
    CHECK_CONTAINS(tailored(text, 20, (dn_tailor_options){0}), "filters=28\n");
}

TEST(max_rises_to_the_most_labels_of_an_image_and_never_falls)
{
    const char *text = replaced(detector_cfg(), "num=2", "num=2\nmax=30");
    CHECK_CONTAINS(tailored(text, 31, (dn_tailor_options){0}), "max=31\n");
    CHECK_CONTAINS(tailored(text, 20, (dn_tailor_options){0}), "max=30\n");
}

TEST(max_has_room_for_a_mosaic_and_is_not_added_to_a_cfg_without_it)
{
    const char *mosaic = replaced(detector_cfg(), "learning_rate=0.002", "mosaic=1");
    CHECK_CONTAINS(tailored(replaced(mosaic, "num=2", "num=2\nmax=30"), 20, (dn_tailor_options){0}), "max=80\n");
    CHECK(!strstr(tailored(mosaic, 201, (dn_tailor_options){0}), "max="));
}

TEST(iterations_set_the_schedule)
{
    const char *schedule = "burn_in=1000\nmax_batches=500200\npolicy=steps\nsteps=1,2,3\nscales=9,.5,.5";
    const char *text = replaced(detector_cfg(), "learning_rate=0.002", schedule);
    CHECK_CONTAINS(tailored(text, 5, (dn_tailor_options){0}), schedule);
    CHECK_CONTAINS(tailored(text, 5, (dn_tailor_options){.iterations = 2000}),
                   "burn_in=200\nmax_batches=2000\npolicy=steps\nsteps=1600,1800\nscales=.1,.1\n");
    CHECK_CONTAINS(tailored(text, 5, (dn_tailor_options){.iterations = 50000}), "burn_in=1000\n");
    CHECK(!strstr(tailored(detector_cfg(), 5, (dn_tailor_options){.iterations = 9}), "steps"));
}

TEST(an_anchor_free_head_needs_only_its_classes_and_iterations_replace_its_epochs)
{
    const char *text = anchor_free_cfg("patience=5");
    CHECK_TEXT(tailored(text, 20, (dn_tailor_options){0}), replaced(text, "classes=2", "classes=5"));
    text = tailored(text, 20, (dn_tailor_options){.iterations = 70});
    CHECK_CONTAINS(text, "max_batches=70\n");
    CHECK(!strstr(text, "epochs") && !strstr(text, "patience"));
}

TEST(a_tailored_cfg_trains)
{
    const char *text =
        tailored(stochastic_cfg("policy=steps steps=9 scales=.1"), 20, (dn_tailor_options){.iterations = 2});
    dn_dataset *dataset = two_sizes(20);
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = text}, dataset);
    CHECK(take_steps(trainer, 2)->finished);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(every_shipped_detector_can_be_tailored)
{
    static const char *const names[] = {"yolov2", "yolov3-tiny", "yolov4", "yolov7-tiny", "builtin"};
    for (int i = 0; i < COUNT(names); i++) {
        const char *text = tailored(shipped_cfg(names[i]), 100, (dn_tailor_options){.iterations = 100});
        dn_net *net = load((model){.cfg = text}, (dn_options){.dry_run = 1});
        CHECK(dn_net_info(net)->classes == 5);
        dn_net_free(net);
    }
}

TEST(what_cannot_be_tailored_is_refused_with_the_reason)
{
    static const struct {
        const char *layers;
        dn_status status;
        const char *reason;
    } cases[] = {
        {"[conn] output=2 [softmax]", DN_ERROR_FORMAT, "no detection head"},
        {"[conn] output=6 [detection] side=1 num=1 classes=1 coords=4", DN_ERROR_UNSUPPORTED, "[detection]"},
        {"[conv] filters=7 [yolo] classes=1", DN_ERROR_FORMAT, "set filters=6"},
        {"[maxpool] [yolo] classes=1", DN_ERROR_FORMAT, "[convolutional]"},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        const char *message =
            try_tailoring(cfg_of(8, 8, 6, "%s", cases[i].layers), two_sizes(5), NULL, cases[i].status);
        CHECK_CONTAINS(message, "my.cfg");
        CHECK_CONTAINS(message, cases[i].reason);
    }
    try_tailoring(detector_cfg(), NULL, NULL, DN_ERROR_ARGUMENT);
    try_tailoring(detector_cfg(), two_sizes(5), &(dn_tailor_options){.classes = -1}, DN_ERROR_ARGUMENT);
    try_tailoring(detector_cfg(), two_sizes(5), &(dn_tailor_options){.iterations = -1}, DN_ERROR_ARGUMENT);
}

TEST(any_allocation_of_tailoring_may_fail)
{
    dn_dataset *dataset = two_sizes(20);
    for (int failing = 1, done = 0; !done; failing++) {
        allocation_counts counts = {.failing_call = failing};
        const dn_hooks hooks = counting_hooks(&counts);
        dn_cfg *cfg;
        dn_status status = dn_cfg_load_memory(&cfg, detector_cfg(), strlen(detector_cfg()), &hooks, NULL);
        if (!status)
            status = dn_cfg_tailor(cfg, dataset, &(dn_tailor_options){.iterations = 100}, NULL);
        dn_cfg_free(cfg);
        done = !counts.refusals;
        CHECK(status == (done ? DN_OK : DN_ERROR_MEMORY) && !counts.live && (!done || failing > 3));
    }
    dn_dataset_free(dataset);
}
