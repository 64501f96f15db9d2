/* Any text as a label file, and as a list of images. */
#include "fuzz.h"

#include <math.h>

enum { CLASSES = 3 };

static void check_labels(const dn_sample *sample)
{
    for (const dn_label *label = sample->labels; label < sample->labels + sample->count; label++) {
        dn_box box = label->box;
        CHECK(label->class_id >= 0 && label->class_id < CLASSES && box.width > 0 && box.height > 0);
        CHECK(fabsf(box.x - .5f) + box.width / 2 < .502f && fabsf(box.y - .5f) + box.height / 2 < .502f);
    }
}

static void load_list(const char *list, dn_dataset_options options)
{
    dn_dataset *dataset;
    dn_error error;
    float anchors[4];
    options.classes = CLASSES;
    options.hooks = fuzz_hooks();
    if (succeeds(dn_dataset_load(&dataset, list, &options, &error), &error)) {
        for (int i = 0; i < dn_dataset_count(dataset); i++)
            check_labels(dn_dataset_sample(dataset, i));
        succeeds(dn_dataset_anchors(dataset, 2, 0, anchors, NULL, &error), &error);
    }
    dn_dataset_free(dataset);
}

static void run(file_content input)
{
    const dn_names words = {(const char *const[]){"cat", "", "images", "t"}, 4, NULL};
    const char *path = write_file("labels/cat.txt", confined(input).bytes, input.count);
    int flag = (int)(input.count % 2);
    load_list("one.txt", (dn_dataset_options){.thorough = flag});
    load_list(path,
              (dn_dataset_options){.words = input.count % 3 ? NULL : &words, .unchecked = flag, .thorough = !flag});
}

TEST(any_labels_load_or_are_refused)
{
    fuzz_target target = {.run = run};
    make_folder("labels");
    write_text("one.txt", write_image("images/cat.ppm", flat_image(1, 1, 0, 0, 0)));
    write_image("JPEGImages/raw/a dog.ppm", flat_image(1, 1, 0, 0, 0));
    write_text("JPEGImages/raw/a dog.TXT", "2 .5 .5 .1 .1\n");
    add_text_seeds(&target, "0 0.5 0.5 0.2 0.3\n1.0 .9 .1 .4 .2 0.87 # sure\n2 5e-1 .5 1 1 0 .2 .2 .1 .1\n");
    add_text_seed(&target, "0 0,5 0,5 0,25 0,25\n1;0,5;0,5;0,1;0,1\n2,0.5,0.5,0.1,0.1\n");
    add_text_seeds(&target, "images/cat.ppm\n# none\n\"JPEGImages\\raw\\a dog.ppm\"\n");
    fuzz(&target);
}
