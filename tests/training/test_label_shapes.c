/* Labels that are not plain boxes in a label file: polygons, poses, and those that a list or a sample gives. */
#include "../support/files.h"
#include "../support/training.h"

static dn_dataset *dataset_with(const char *labels, dn_dataset_options options)
{
    write_image("a.ppm", flat_image(2, 2, 0, 0, 0));
    write_text("a.txt", labels);
    return load_dataset(write_text("list.txt", "a.ppm\n"), options);
}

static void check_one_box(dn_dataset *dataset, dn_box wanted)
{
    const dn_sample *sample = dn_dataset_sample(dataset, 0);
    CHECK(sample->count == 1 && sample->labels->class_id == 1);
    CHECK_NEAR(sample->labels->box.x, wanted.x, 1e-6);
    CHECK_NEAR(sample->labels->box.y, wanted.y, 1e-6);
    CHECK_NEAR(sample->labels->box.width, wanted.width, 1e-6);
    CHECK_NEAR(sample->labels->box.height, wanted.height, 1e-6);
    dn_dataset_free(dataset);
}

TEST(polygons_rotated_boxes_and_poses_become_their_boxes_with_one_warning)
{
    static const char *const lines[] = {
        "1 .2 .1 .6 .3 .4 .9",                              /* a triangle */
        "1 .4 .1 .6 .5 .4 .9 .2 .5",                        /* a rotated box */
        "1 .4 .5 .4 .8 .3 .3 2",                            /* one keypoint */
        "1 .4 .5 .4 .8 .3 .3 2 0 0 0",                      /* two, and so as many numbers as in a pentagon */
        "1 .4 .5 .4 .8 0 0 0 0 0 0 0 0 0 0 0 0 0.5 0.5 1"}; /* five, and so as many as in four labels */
    for (int i = 0; i < COUNT(lines); i++) {
        warning_log *log = new_warning_log();
        check_one_box(dataset_with(lines[i], (dn_dataset_options){.hooks = &log->hooks}), (dn_box){.4f, .5f, .4f, .8f});
        CHECK(log->count == 1);
        CHECK_CONTAINS(log->text, i < 2 ? "a.txt:1: the label is a polygon" : "a.txt:1: the label has keypoints");
    }
}

TEST(a_polygon_on_the_image_s_edges_is_not_taken_for_three_labels)
{
    check_one_box(dataset_with("1 .5 .1 .2 .2 0 .5 .1 .9 .5 1 .9 .9 .8 .2", (dn_dataset_options){0}),
                  (dn_box){.45f, .55f, .9f, .9f});
}

TEST(keypoints_without_a_visibility_need_their_number)
{
    check_one_box(dataset_with("1 .4 .5 .4 .8 .3 .3 .5 .7", (dn_dataset_options){.keypoint_values = 4}),
                  (dn_box){.4f, .5f, .4f, .8f});
}

TEST(a_thorough_load_names_a_repeated_label)
{
    warning_log *log = new_warning_log();
    const char *labels = "0 .5 .5 .2 .2\n1 .5 .5 .2 .2\n0 .5 .5 .2 .3\n0 0.50 .5 .2 .2\n";
    dn_dataset_free(dataset_with(labels, (dn_dataset_options){.thorough = 1, .hooks = &log->hooks}));
    CHECK(log->count == 1);
    CHECK_CONTAINS(log->text, "a.txt:4: a label is given twice");
}

TEST(a_list_s_own_labels_replace_the_label_file_in_any_encoding)
{
    const char *list =
        "a.ppm\t2 .1 .1 .1 .1 crowd\t1 .4 .5 .4 .8 area=12.5\t0 .9 .9 .1 .1 difficult\na.ppm\tbackground\n";
    dn_dataset_free(dataset_with("0 .5 .5 1 1", (dn_dataset_options){0}));
    for (int form = 0; form < TEXT_FORMS; form++) {
        dn_dataset *dataset = load_dataset(write_in_form("list.txt", list, form), (dn_dataset_options){0});
        const dn_sample *sample = dn_dataset_sample(dataset, 0);
        CHECK(sample->crowd_count == 1 && sample->crowds->class_id == 2 && sample->areas[0] == 12.5f);
        CHECK(sample->difficult_count == 1 && sample->difficult->box.x == .9f);
        CHECK(dn_dataset_sample(dataset, 1)->count == 0);
        check_one_box(dataset, (dn_box){.4f, .5f, .4f, .8f});
    }
}

TEST(a_wrong_label_in_a_list_is_named_by_its_line)
{
    dn_dataset *dataset;
    dn_error error;
    write_image("a.ppm", flat_image(2, 2, 0, 0, 0));
    dn_dataset_load(&dataset, write_text("list.txt", "\na.ppm\t0 .5 .5 .1 .1 crowded\n"), NULL, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "list.txt:2:", "crowded", "five numbers");
}

TEST(samples_in_memory_bring_their_labels_or_have_them_looked_up)
{
    const dn_label label = {{.4f, .5f, .4f, .8f}, 1};
    const dn_sample samples[] = {{.path = "a.ppm", .labels = &label, .count = 1}, {.path = "a.ppm"}};
    dn_dataset *dataset;
    dn_error error;
    dn_dataset_free(dataset_with("0 .5 .5 1 1\n0 .5 .5 .5 .5", (dn_dataset_options){0}));
    CHECK_OK(dn_dataset_new(&dataset, "mine", samples, 2, NULL, &error));
    CHECK(dn_dataset_sample(dataset, 1)->count == 2);
    check_one_box(dataset, label.box);
    dn_dataset_new(&dataset, "mine", samples, 1, &(dn_dataset_options){.classes = 1}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "a.ppm: class 1 is out of range");
}
