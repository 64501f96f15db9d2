/* Lists, labels and images as users bring them, datasets from memory, and anchors. */
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>

static const char *const clean_labels = "0 0.5 0.25 0.5 0.125\n2 0.75 0.5 0.25 1\n";

static const char *small_image(const char *path) { return write_image(path, noise_image(1, 40, 20)); }

static const char *labelled_image(const char *path, const char *label_path, const char *labels)
{
    make_folders(label_path);
    write_text(label_path, labels);
    return small_image(path);
}

static const char *list_of(const char *path) { return write_text("list.txt", test_text("%s\n", path)); }

static int is_label(dn_label l, int class_id, float x, float y, float width, float height)
{
    return l.class_id == class_id && l.box.x == x && l.box.y == y && l.box.width == width && l.box.height == height;
}

/* The list gives so many images with the clean labels, and no warning. */
static void check_clean(const char *what, const char *list, int count)
{
    warning_log *log = new_warning_log();
    dn_dataset *dataset = load_dataset(list, (dn_dataset_options){.classes = 3, .hooks = &log->hooks});
    int clean = dn_dataset_count(dataset) == count && !dn_dataset_sample(dataset, count) && !log->count;
    for (int i = 0; clean && i < count; i++) {
        const dn_sample *s = dn_dataset_sample(dataset, i);
        clean = read_file(s->path).count && s->count == 2 && is_label(s->labels[0], 0, .5f, .25f, .5f, .125f) &&
                is_label(s->labels[1], 2, .75f, .5f, .25f, 1);
    }
    dn_dataset_free(dataset);
    if (!clean)
        FAIL("%s is not read as the clean file is. %s", what, log->text);
}

static dn_error dataset_error(const char *list, dn_dataset_options options)
{
    dn_dataset *dataset;
    dn_error error = {DN_OK, ""};
    dn_status status = dn_dataset_load(&dataset, list, &options, &error);
    CHECK(status == error.status && !dataset == (status != DN_OK));
    dn_dataset_free(dataset);
    return error;
}

static dn_error label_error(const char *labels)
{
    return dataset_error(list_of(labelled_image("bad/a.ppm", "bad/a.txt", labels)), (dn_dataset_options){.classes = 3});
}

TEST(lists_and_labels_come_in_any_encoding)
{
    small_image("forms/a.ppm");
    small_image("forms/\xd0\xb6.ppm");
    for (int form = 0; form < TEXT_FORMS; form++) {
        write_in_form("forms/a.txt", clean_labels, form);
        write_in_form("forms/\xd0\xb6.txt", clean_labels, form);
        check_clean(test_text("form %d", form), write_in_form("list.txt", "forms/a.ppm\nforms/\xd0\xb6.ppm\n", form),
                    2);
    }
}

TEST(labels_come_in_many_notations)
{
    static const char *const notations[] = {
        "0.0 0.5 0.25 0.5 0.125\n2.000000e+00 7.5e-01 .5 +.25 1.\n",
        "0\t0.5\t0.25  0.5 0.125\n  2 0.75 0.5 0.25 1\n",
        "0 0.5 0.25 0.5 0.125 0.93\n2 0.75 0.5 0.25 1 0.4\n",
        "# class x y w h\n0 0.5 0.25 0.5 0.125 # a cat, 2 years old\n2 0.75 0.5 0.25 1#dog\n",
        "0 0,5 0,25 0,5 0,125\n2 0,75 0,5 0,25 1\n",
        "0,0 0,5 0,25 0,5 0,125 0,9\n2,0 0,75 0,5 0,25 1,0 1\n",
        "0,0.5,0.25,0.5,0.125\n2,0.75,0.5,0.25,1\n",
        "0, 0.5, 0.25, 0.5, 0.125\n2, 0.75, 0.5, 0.25, 1, 0.8\n",
    };
    for (int i = 0; i < COUNT(notations); i++)
        check_clean(notations[i], list_of(labelled_image("notes/a.ppm", "notes/a.txt", notations[i])), 1);
}

TEST(labels_are_found_beside_the_images_or_in_a_sibling_tree)
{
    static const char *const layouts[][2] = {
        {"one/images/a.ppm", "one/images/a.txt"},
        {"two/images/a.ppm", "two/labels/a.txt"},
        {"three/images/train/a.ppm", "three/labels/train/a.txt"},
        {"four/JPEGImages/a.ppm", "four/labels/a.txt"},
        {"images/five/images/val/a.ppm", "images/five/labels/val/a.txt"},
        {"images/six.ppm", "labels/six.txt"},
        {"drawings/my images/images/images.ppm", "drawings/my images/labels/images.txt"},
        {"seven/Images/a.ppm", "seven/labels/a.txt"},
        {"eight/A.PPM", "eight/A.txt"},
        {"nine/A.PPM", "nine/A.TXT"},
        {"v1.2.ppm/a.ppm.rf.0f (copy) [1] $x;#.ppm", "v1.2.ppm/a.ppm.rf.0f (copy) [1] $x;#.txt"},
        {"\xe7\x8c\xab/\xe7\x8a\xac.ppm", "\xe7\x8c\xab/\xe7\x8a\xac.txt"},
    };
    for (int i = 0; i < COUNT(layouts); i++) {
        labelled_image(layouts[i][0], layouts[i][1], clean_labels);
        check_clean(layouts[i][1], list_of(layouts[i][0]), 1);
    }
    write_text("two/labels/classes.txt", "cat\ndog\n");
    write_text("two/images/_darknet.labels", "cat\ndog\n");
    check_clean("a path with backslashes", list_of(".\\two\\images\\a.ppm"), 1);
}

TEST(paths_are_relative_to_the_working_directory_or_else_to_the_list)
{
    labelled_image("set/only/a.ppm", "set/only/a.txt", clean_labels);
    labelled_image("set/both/a.ppm", "set/both/a.txt", "1 .5 .5 .5 .5\n");
    labelled_image("both/a.ppm", "both/a.txt", clean_labels);
    check_clean("a list in a folder", write_text("set/list.txt", "only/a.ppm\nboth/a.ppm\nset/only/a.ppm\n"), 3);
}

TEST(a_line_that_starts_with_a_hash_is_a_comment_unless_it_names_an_image)
{
    labelled_image("#0.ppm", "#0.txt", clean_labels);
    labelled_image("hashed/#1.ppm", "hashed/#1.txt", clean_labels);
    small_image("hashed/#2.ppm");
    const char *lines =
        "# images\n#0.ppm\n#1.ppm\n#2.ppm\t0 .5 .25 .5 .125\t2 .75 .5 .25 1\n#3.ppm\n#4.ppm\tbackground\n";
    check_clean("a list with hashes", write_text("hashed/list.txt", lines), 3);
}

TEST(a_wrong_label_names_its_file_line_and_cause)
{
    CHECK_ERROR(label_error("0 .5 .5 .2 .2\n\n7 .5 .5 .2 .2\n"), DN_ERROR_FORMAT, "bad/a.txt:3", "7", "0 to 2");
    CHECK_ERROR(label_error("1 .5 .5 .2 .2\n2 .5 .5 .2 .2\n3 .5 .5 .2 .2\n"), DN_ERROR_FORMAT, "a.txt:3",
                "counted from 1");
    CHECK_ERROR(label_error("0 120 80 40 30\n"), DN_ERROR_FORMAT, "bad/a.txt:1", "pixel");
    CHECK_ERROR(label_error("0 .1 .1 .5 .1 .5 .6 .1\n"), DN_ERROR_FORMAT, "bad/a.txt:1", "nor a polygon");
    static const char *const others[] = {
        "-1 .5 .5 .2 .2", "0.5 .5 .5 .2 .2", "cat .5 .5 .2 .2",  "0 .5 .5 .2",     "0 .5 .5 -.2 .2",
        "0 nan .5 .2 .2", "0 .5 .5 inf .2",  "1e30 .5 .5 .2 .2", "0 -.5 .5 .2 .2", "<annotation>",
    };
    for (int i = 0; i < COUNT(others); i++) {
        dn_error error = label_error(test_text("0 .5 .5 .2 .2\n%s\n", others[i]));
        if (error.status != DN_ERROR_FORMAT || !strstr(error.message, "bad/a.txt:2"))
            FAIL("\"%s\" gives \"%s\"", others[i], error.message);
    }
}

TEST(every_mistake_of_a_dataset_is_told_at_once)
{
    labelled_image("many/a.ppm", "many/a.txt", "5 .5 .5 .2 .2\n0 .5 .5 .2 .2\n0 50 50 20 20\n");
    labelled_image("many/b.ppm", "many/b.txt", "0 .5\n");
    warning_log *log = new_warning_log();
    dn_error error = dataset_error(list_of("many/a.ppm\nmany/b.ppm\nmany/lost.ppm"),
                                   (dn_dataset_options){.classes = 3, .hooks = &log->hooks});
    CHECK_ERROR(error, DN_ERROR_FORMAT, "many/a.txt:1", "4 ");
    CHECK_CONTAINS(log->text, "many/a.txt:3");
    CHECK_CONTAINS(log->text, "many/b.txt:1");
    CHECK_CONTAINS(log->text, "many/lost.ppm");
}

TEST(a_thorough_load_counts_the_mistakes_and_goes_on_without_them)
{
    labelled_image("a.ppm", "a.txt", "0 .5 .5 1 1\n9 .5 .5 1 1\n");
    const char *list = write_text("list.txt", "a.ppm\nabsent.ppm\n");
    dn_dataset *dataset = load_dataset(list, (dn_dataset_options){.classes = 3, .thorough = 1});
    CHECK(dn_dataset_mistakes(dataset) == 2 && dn_dataset_count(dataset) == 1);
    CHECK(dn_dataset_sample(dataset, 0)->count == 1);
    dn_dataset_free(dataset);
}

TEST(a_thorough_load_reads_the_labels_in_a_list_that_follow_a_bad_one)
{
    small_image("a.ppm");
    const char *list = write_text("list.txt", "a.ppm\t0 .5\t2 .75 .5 .25 1\tcat\n");
    dn_dataset *dataset = load_dataset(list, (dn_dataset_options){.classes = 3, .thorough = 1});
    const dn_sample *sample = dn_dataset_sample(dataset, 0);
    CHECK(dn_dataset_mistakes(dataset) == 2 && sample->count == 1 &&
          is_label(sample->labels[0], 2, .75f, .5f, .25f, 1));
    dn_dataset_free(dataset);
}

TEST(a_dataset_without_images_or_labels_says_where_it_looked)
{
    const dn_dataset_options usual = {0};
    CHECK_ERROR(dataset_error("nowhere.txt", usual), DN_ERROR_FILE, "nowhere.txt");
    CHECK_ERROR(dataset_error(write_text("empty.txt", " \r\n\n"), usual), DN_ERROR_FORMAT, "empty.txt");
    const char *list = list_of(small_image("bare/images/a.ppm"));
    dn_error error = dataset_error(list, usual);
    CHECK_CONTAINS(error.message, "bare/images/a.txt");
    CHECK_CONTAINS(error.message, "bare/labels/a.txt");
    CHECK(!dataset_error(list, (dn_dataset_options){.unlabelled = 1}).status);
}

TEST(an_image_that_cannot_be_read_is_named_with_the_reason)
{
    static const struct {
        const char *bytes;
        size_t count;
        const char *reason;
    } files[] = {
        {"RIFF\x24\0\0\0WEBPVP8 \x18\0\0\0", 20, "WebP"},
        {"\0\0\0\x18"
         "ftypheic\0\0\0\0mif1heic",
         24, "HEIC"},
        {"II*\0\x08\0\0\0\0\0\0\0\0\0\0\0", 16, "TIFF"},
        {"<!DOCTYPE html><html></html>", 28, "HTML"},
        {"", 0, "empty"},
    };
    labelled_image("kinds/good.ppm", "kinds/good.txt", clean_labels);
    write_text("kinds/a.txt", clean_labels);
    const char *list = list_of("kinds/good.ppm\nkinds/a.jpg");
    dn_error error = dataset_error(list, (dn_dataset_options){0});
    CHECK_CONTAINS(error.message, "list.txt:2");
    CHECK_CONTAINS(error.message, "kinds/a.jpg");
    for (int i = 0; i < COUNT(files); i++) {
        write_file("kinds/a.jpg", files[i].bytes, files[i].count);
        error = dataset_error(list, (dn_dataset_options){0});
        CHECK_CONTAINS(error.message, "kinds/a.jpg");
        CHECK_CONTAINS(error.message, files[i].reason);
    }
}

TEST(boxes_slightly_outside_and_missing_label_files_warn_once)
{
    labelled_image("edge/a.ppm", "edge/a.txt", "0 .875 .5 .3125 .5\n1 .5 .125 .5 .28125\n");
    labelled_image("edge/empty.ppm", "edge/empty.txt", "");
    small_image("edge/b.ppm");
    small_image("edge/c.ppm");
    warning_log *log = new_warning_log();
    dn_dataset *dataset = load_dataset(list_of("edge/a.ppm\nedge/empty.ppm\nedge/b.ppm\nedge/c.ppm"),
                                       (dn_dataset_options){.hooks = &log->hooks});
    CHECK(dn_dataset_count(dataset) == 4 && log->count == 2 && !strstr(log->text, "empty"));
    CHECK_CONTAINS(log->text, "edge/a.txt:1");
    CHECK_CONTAINS(log->text, "edge/b.");
    CHECK(is_label(dn_dataset_sample(dataset, 0)->labels[0], 0, .859375f, .5f, .28125f, .5f));
    CHECK(!dn_dataset_sample(dataset, 1)->count && !dn_dataset_sample(dataset, 2)->count);
    dn_dataset_free(dataset);
}

TEST(an_images_class_is_its_folder_or_else_the_last_word_of_its_path)
{
    static const struct {
        const char *path;
        int class_id;
    } images[] = {{"pets/1_cat.ppm", 0},    {"pets/dog/7.ppm", 1},       {"cats_and_dogs/cat/1.ppm", 0},
                  {"cat/2_dog.ppm", 0},     {"cat_images/2_dog.ppm", 1}, {"cat/concatenated_dogs.ppm", 0},
                  {"pets/bobcat_3.ppm", 2}, {"pets/catfish/4.ppm", 3}};
    const dn_names words = {(const char *const[]){"cat", "dog", "bobcat", "catfish"}, 4, NULL};
    for (int i = 0; i < COUNT(images); i++) {
        dn_dataset *dataset = load_dataset(list_of(small_image(images[i].path)), (dn_dataset_options){.words = &words});
        const dn_sample *sample = dn_dataset_sample(dataset, 0);
        if (sample->count != 1 || sample->labels->class_id != images[i].class_id)
            FAIL("%s is not of class %d", images[i].path, images[i].class_id);
        dn_dataset_free(dataset);
    }
    CHECK_ERROR(dataset_error(list_of(small_image("pets/owl.ppm")), (dn_dataset_options){.words = &words}),
                DN_ERROR_FORMAT, "pets/owl.ppm");
}

TEST(an_image_from_memory_is_copied_from_any_format)
{
    unsigned char bgra[2][12] = {{3, 2, 1, 0, 6, 5, 4, 0}, {9, 8, 7, 0, 12, 11, 10, 0}};
    dn_label label = {{.5f, .5f, .5f, .5f}, 1};
    dn_dataset *dataset =
        dataset_of((dn_image){.pixels = bgra[0], .width = 2, .height = 2, .stride = 12, .format = DN_BGRA}, &label, 1);
    memset(bgra, 0, sizeof bgra);
    memset(&label, 0, sizeof label);
    const dn_sample *sample = dn_dataset_sample(dataset, 0);
    CHECK(!sample->path && sample->count == 1 && is_label(sample->labels[0], 1, .5f, .5f, .5f, .5f));
    dn_trainer *trainer =
        trainer_on((dn_options){0}, (model){.cfg = training_cfg(2, 2, "", "[conn] output=2 [cost]")}, dataset);
    take_steps(trainer, 1);
    CHECK(!memcmp(preview_of(trainer, 0).image.pixels, "\1\2\3\4\5\6\7\10\11\12\13\14", 12));
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

TEST(wrong_labels_from_memory_are_refused)
{
    const dn_label wrong[] = {
        {{.5f, .5f, .2f, .2f}, 3}, {{.5f, .5f, .2f, .2f}, -1}, {{120, 80, 40, 30}, 0}, {{NAN, .5f, .2f, .2f}, 0}};
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){.classes = 3});
    dn_image image = noise_image(1, 4, 4);
    for (int i = 0; i < COUNT(wrong); i++)
        CHECK(dn_dataset_add(dataset, &image, &wrong[i], 1, NULL));
    CHECK(dn_dataset_add(dataset, &(dn_image){0}, NULL, 0, NULL) == DN_ERROR_ARGUMENT && !dn_dataset_count(dataset));
    dn_dataset_free(dataset);
}

TEST(anchors_find_the_clusters_of_sizes)
{
    static const float sizes[] = {.05f, .1f, .4f, .1f, .15f, .6f, .8f, .7f};
    dn_label labels[80];
    for (int i = 0; i < COUNT(labels); i++) {
        float factor = i & 4 ? 1.05f : .95f;
        labels[i] = (dn_label){{.5f, .5f, factor * sizes[6 - i % 4 * 2], factor * sizes[7 - i % 4 * 2]}, 0};
    }
    dn_dataset *dataset = dataset_of(noise_image(1, 4, 4), labels, COUNT(labels));
    float anchors[2 * 81], mean_iou;
    dn_error error;
    for (uint64_t seed = 0; seed < 10; seed++) {
        CHECK_OK(dn_dataset_anchors(dataset, 4, seed, anchors, &mean_iou, &error));
        check_values("the anchors", anchors, sizes, COUNT(sizes), 1e-4);
        CHECK_NEAR(mean_iou, (.95 * .95 + 1 / (1.05 * 1.05)) / 2, 1e-4);
    }
    CHECK_OK(dn_dataset_anchors(dataset, 12, 0, anchors, NULL, &error)); /* more than there are different sizes */
    for (int i = 0; i < 24; i++)
        CHECK(anchors[i] > 0 && anchors[i] < 1);
    CHECK(dn_dataset_anchors(dataset, 81, 0, anchors, NULL, NULL) &&
          dn_dataset_anchors(dataset, 0, 0, anchors, NULL, NULL));
    dn_dataset_free(dataset);
}

TEST(a_sixth_column_is_a_score_and_never_an_angle)
{
    CHECK(!label_error("0 .5 .5 .2 .2 0\n0 .5 .5 .2 .2 .87\n0 .5 .5 .2 .2 1\n").status);
    CHECK_ERROR(label_error("0 .5 .5 .2 .2 .5\n0 .5 .5 .2 .2 45\n"), DN_ERROR_FORMAT, "bad/a.txt:2", "angle");
    CHECK_ERROR(label_error("0 .5 .5 .2 .2 -0.3\n"), DN_ERROR_FORMAT, "bad/a.txt:1", "angle");
}

TEST(a_list_may_escape_blanks_as_a_shell_does)
{
    labelled_image("My Drive/a (1).ppm", "My Drive/a (1).txt", clean_labels);
    check_clean("an escaped path", list_of("My\\ Drive/a\\ \\(1\\).ppm"), 1);
}

/* Writing labels where dn_label_path says makes dn_dataset_load read them. */
static void check_label_path(const char *image, const char *wanted)
{
    char path[100];
    small_image(image);
    CHECK(dn_label_path(path, sizeof path, image) == 0);
    CHECK_TEXT(path, wanted);
    labelled_image(image, path, clean_labels);
    check_clean(image, list_of(image), 1);
    CHECK(dn_label_path(path, sizeof path, image) == 1);
    CHECK_TEXT(path, wanted);
    CHECK(dn_label_path(path, strlen(wanted), image) == -1);
}

TEST(a_new_label_file_belongs_in_the_labels_tree_or_else_beside_its_image)
{
    make_folders("tree/labels/");
    check_label_path("a.b.ppm", "a.b.txt");
    check_label_path("flat/images/a.ppm", "flat/images/a.txt");
    check_label_path("tree/images/train/a.ppm", "tree/labels/train/a.txt");
    check_label_path("voc/JPEGImages/a.ppm", "voc/labels/a.txt");
}

TEST(a_label_file_that_exists_comes_before_the_labels_tree)
{
    char path[100];
    make_folders("tree/labels/");
    labelled_image("tree/images/a.ppm", "tree/images/a.txt", clean_labels);
    CHECK(dn_label_path(path, sizeof path, "tree/images/a.ppm") == 1);
    CHECK_TEXT(path, "tree/images/a.txt");
}

/* The most labels that training takes in a batch, from an image that has so many of a grid of 300. */
static int labels_learned(int given, const char *settings, const char *head_settings)
{
    dn_label labels[300];
    for (int i = 0; i < COUNT(labels); i++) {
        const int column = i % 20, row = i / 20;
        labels[i] = (dn_label){{(column + .5f) / 20, (row + .5f) / 15, .05f, .05f}, 0};
    }
    dn_dataset *dataset = dataset_of(noise_image(1, 64, 64), labels, given);
    const char *layers = test_text("[conv] filters=6 stride=2 [yolo] classes=1 anchors=3,3 jitter=0 %s", head_settings);
    dn_trainer *trainer = trainer_on((dn_options){0}, (model){.cfg = training_cfg(64, 64, settings, layers)}, dataset);
    int count = 0;
    for (int n = take_steps(trainer, 1)->batch - 1; n >= 0; n--) {
        const int own = preview_of(trainer, n).sample.count;
        count = own > count ? own : count;
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return count;
}

TEST(all_labels_of_a_dense_image_are_learned_unless_the_cfg_sets_max)
{
    CHECK(labels_learned(300, "", "") == 300);
    CHECK(labels_learned(300, "", "max=200") == 200);
}

TEST(a_mosaic_keeps_more_labels_than_any_of_its_images_has)
{
    const char *mosaic = "batch=16 mosaic=1 mosaic_share=1 zoom=.5";
    const int all = labels_learned(200, mosaic, "max=800");
    CHECK(all > 200 && labels_learned(200, mosaic, "") == all);
}
