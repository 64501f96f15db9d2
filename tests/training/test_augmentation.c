/* What the network is shown in training. An object of class c is a rectangle that lights channel c of a black image. */
#include "../support/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 64, HEIGHT = 48, BATCH = 8, VIEWS = 160, LIT = 100 };

static unsigned char *pixel(dn_image image, int x, int y) { return image.pixels + (y * image.width + x) * 3; }

/* Whether a pixel's centre lies in a box that has grown by so many pixels on each side. */
static int covers(dn_box box, dn_image image, int x, int y, int growth)
{
    return fabs(x + .5 - box.x * image.width) <= box.width * image.width / 2 + growth &&
           fabs(y + .5 - box.y * image.height) <= box.height * image.height / 2 + growth;
}

static const dn_label objects[] = {{{.2f, .25f, .2f, .3f}, 0}, {{.7f, .4f, .4f, .2f}, 1}, {{.45f, .75f, .3f, .3f}, 2}};

static dn_image scene(int width, int height)
{
    dn_image image = flat_image(width, height, 0, 0, 0);
    for (int i = 0; i < width * height * 3; i++)
        image.pixels[i] = covers(objects[i % 3].box, image, i / 3 % width, i / 3 / width, 0) ? 255 : 0;
    return image;
}

static dn_dataset *scenes(void)
{
    dn_dataset *dataset = dataset_of(scene(160, 80), objects, COUNT(objects));
    add_image(dataset, scene(60, 100), objects, COUNT(objects));
    return dataset;
}

/* Trains for VIEWS images, and frees the dataset. */
static preview *views_of(dn_options device, const char *cfg, dn_dataset *dataset)
{
    preview *views = test_memory(VIEWS * sizeof *views);
    dn_trainer *trainer = trainer_on(device, (model){.cfg = cfg}, dataset);
    for (int i = 0; i < VIEWS; i++) {
        take_steps(trainer, i % BATCH == 0);
        views[i] = preview_of(trainer, i % BATCH);
        dn_label *labels = test_memory(views[i].sample.count * sizeof *labels);
        for (int j = 0; j < views[i].sample.count; j++)
            labels[j] = views[i].sample.labels[j];
        views[i].sample.labels = labels;
    }
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    return views;
}

static preview *detector_views(dn_options device, const char *settings, const char *head_keys, dn_dataset *dataset)
{
    const char *layers =
        test_text("[maxpool] stride=16 [conv] filters=8 [yolo] %s classes=3 anchors=9,9 jitter=0", head_keys);
    return views_of(device, training_cfg(WIDTH, HEIGHT, test_text("%s batch=8 learning_rate=.001", settings), layers),
                    dataset);
}

static preview *classifier_views(dn_options device, const char *settings, dn_dataset *dataset)
{
    const char *all = test_text("%s batch=8 learning_rate=.001", settings);
    return views_of(device, training_cfg(32, 32, all, "[avgpool] [conn] output=3 [softmax]"), dataset);
}

/* A test on each backend: the instruction set has no say in the images. */
#define BACKEND_TEST(name)                                                                                             \
    static void name(dn_options device);                                                                               \
    TEST_ON(name, cpu, cpu_device(DN_ISA_BEST))                                                                        \
    TEST_ON(name, gpu, gpu_device())                                                                                   \
    static void name(dn_options device)

/* -- Labels -- */

static int is_labelled(preview view, int class_id, int x, int y, int growth)
{
    for (int i = 0; i < view.sample.count; i++)
        if (view.sample.labels[i].class_id == class_id && covers(view.sample.labels[i].box, view.image, x, y, growth))
            return 1;
    return 0;
}

/* A sliver of an object may lose its label, so only pixels whose neighbours are lit too must have one. */
static int is_deep_in_object(dn_image image, int class_id, int x, int y)
{
    int deep = x > 0 && y > 0 && x < image.width - 1 && y < image.height - 1;
    for (int i = 0; deep && i < 9; i++)
        deep = pixel(image, x + i % 3 - 1, y + i / 3 - 1)[class_id] > LIT;
    return deep;
}

/* Counts the pixels that lie well inside a label but are dark. No object may lack its label. */
static int hidden_pixels(const preview *views)
{
    int hidden = 0, labels = 0;
    for (const preview *view = views; view < views + VIEWS; labels += view++->sample.count) {
        for (const dn_label *l = view->sample.labels; l < view->sample.labels + view->sample.count; l++)
            CHECK(fabs(l->box.x - .5) + l->box.width / 2 < .5001 && fabs(l->box.y - .5) + l->box.height / 2 < .5001 &&
                  l->box.width * view->image.width > .999 && l->box.height * view->image.height > .999);
        for (int i = 0; i < view->image.width * view->image.height * 3; i++) {
            int c = i % 3, x = i / 3 % view->image.width, y = i / 3 / view->image.width;
            if (view->image.pixels[i] <= LIT)
                hidden += is_labelled(*view, c, x, y, -1);
            else if (is_deep_in_object(view->image, c, x, y) && !is_labelled(*view, c, x, y, 1))
                FAIL("in view %d, the object of class %d at %d, %d has no label", (int)(view - views), c, x, y);
        }
    }
    CHECK(labels > VIEWS);
    return hidden;
}

/* Of the labels of class 1, whose box is (.7, .4, .4, .2). */
typedef struct spread {
    double least_width, most_width, least_aspect, most_aspect, mirrored;
} spread;

static spread spread_of(const preview *views)
{
    spread s = {INFINITY, 0, INFINITY, 0, 0};
    for (const preview *view = views; view < views + VIEWS; view++)
        for (const dn_label *l = view->sample.labels; l < view->sample.labels + view->sample.count; l++) {
            double width = l->box.width, aspect = width * WIDTH / (l->box.height * HEIGHT);
            if (l->class_id == 1)
                s = (spread){fmin(s.least_width, width), fmax(s.most_width, width), fmin(s.least_aspect, aspect),
                             fmax(s.most_aspect, aspect), s.mirrored + (l->box.x < .5) / (double)VIEWS};
        }
    return s;
}

static double share_with_more_labels(const preview *views, int count)
{
    double share = 0;
    for (int i = 0; i < VIEWS; i++)
        share += (views[i].sample.count > count) / (double)VIEWS;
    return share;
}

BACKEND_TEST(labels_follow_a_flip)
{
    for (int flip = 0; flip < 2; flip++) {
        const preview *views = detector_views(device, test_text("flip=%d", flip), "", scenes());
        spread s = spread_of(views);
        CHECK(!hidden_pixels(views) && s.least_width > .3999 && s.most_width < .4001);
        CHECK_NEAR(s.mirrored, flip * .5, flip * .12);
    }
}

BACKEND_TEST(labels_follow_jitter_and_resizing)
{
    const preview *views = detector_views(device, "", "jitter=.1", scenes());
    spread s = spread_of(views);
    CHECK(!hidden_pixels(views));
    CHECK(s.least_width > .4 / 1.21 && s.least_width < .36 && s.most_width > .45 && s.most_width < .4 / .79);

    views = detector_views(device, "", "resize=1.5", scenes());
    CHECK(!hidden_pixels(views) && spread_of(views).least_width < .3 && spread_of(views).most_width > .44);
    CHECK(spread_of(detector_views(device, "", "resize=.6", scenes())).most_width < .4001);
    CHECK(!hidden_pixels(detector_views(device, "flip=1", "jitter=.4 resize=1.5", scenes())));
}

BACKEND_TEST(a_letterbox_keeps_the_aspect_and_takes_the_mean_colour)
{
    const preview *views = detector_views(device, "letter_box=1", "", scenes());
    CHECK(!hidden_pixels(views));
    CHECK_NEAR(spread_of(views).most_aspect, .4 * 160 / (.2 * 80), .1);
    CHECK_NEAR(spread_of(views).least_aspect, .4 * 60 / (.2 * 100), .05);
    for (int c = 0; c < 3; c++)
        CHECK_NEAR(pixel(views->image, 0, 0)[c], 255 * objects[c].box.width * objects[c].box.height, 3);
    CHECK(!hidden_pixels(detector_views(device, "letter_box=1 flip=1", "jitter=.3 resize=1.3", scenes())));
}

BACKEND_TEST(labels_follow_their_tile_of_a_mosaic)
{
    const preview *views = detector_views(device, "mosaic=1 mosaic_bound=1 flip=1", "jitter=.3", scenes());
    CHECK(!hidden_pixels(views) && share_with_more_labels(views, 3) > .2 && share_with_more_labels(views, 3) < .62);
    CHECK(!hidden_pixels(detector_views(device, "mosaic=1 mosaic_bound=1 letter_box=1", "resize=1.5", scenes())));
    hidden_pixels(detector_views(device, "mosaic=1 flip=1", "jitter=.3", scenes())); /* boxes may leave their tile */
}

/* With `zoom` or `shift`, an object of which little shows has no label, so only the labels are judged. */
static void check_labels_are_lit(const preview *views)
{
    int lit = 0;
    for (const preview *view = views; view < views + VIEWS; view++)
        for (int i = 0; i < WIDTH * HEIGHT * 3; i++)
            if (is_labelled(*view, i % 3, i / 3 % WIDTH, i / 3 / WIDTH, -1)) {
                CHECK(view->image.pixels[i] > 200);
                lit++;
            }
    CHECK(lit > 100 * VIEWS);
}

/* Pixels of objects that lie outside every label, as a share of those inside one. Margins are grey. */
static double unlabelled_share(const preview *views)
{
    double counts[2] = {0, 0};
    for (const preview *view = views; view < views + VIEWS; view++)
        for (int i = 0; i < WIDTH * HEIGHT * 3; i++)
            counts[is_labelled(*view, i % 3, i / 3 % WIDTH, i / 3 / WIDTH, 1)] += view->image.pixels[i] > 200;
    return counts[0] / counts[1];
}

BACKEND_TEST(labels_follow_zoom_and_shift)
{
    static const char *const settings[] = {"zoom=.5 shift=.3 flip=1", "zoom=.5 shift=.2 flip=1 letter_box=1",
                                           "zoom=.5 mosaic=1 mosaic_share=1 flip=1", "shift=.1 mosaic=1 letter_box=1"};
    for (int i = 0; i < COUNT(settings); i++) {
        const preview *views = detector_views(device, settings[i], "", scenes());
        check_labels_are_lit(views);
        CHECK(unlabelled_share(views) < .08);
    }
}

BACKEND_TEST(zoom_keeps_the_aspect_and_shift_the_size)
{
    const preview *views = detector_views(device, "zoom=.2", "jitter=.4", scenes());
    spread s = spread_of(views);
    CHECK(!unlabelled_share(views) && s.least_width > .3199 && s.least_width < .33 && s.most_width > .47);
    CHECK(s.most_width < .4801 && s.most_aspect < 1.001 * s.least_aspect);

    double least_x = 1, most_x = 0;
    views = detector_views(device, "shift=.09", "", scenes());
    s = spread_of(views);
    for (int i = 0; i < VIEWS; i++) {
        CHECK(views[i].sample.count == 3);
        const dn_label *first = views[i].sample.labels;
        while (first->class_id)
            first++;
        least_x = fmin(least_x, first->box.x);
        most_x = fmax(most_x, first->box.x);
    }
    CHECK(s.least_width > .3999 && s.most_width < .4001);
    CHECK_NEAR(least_x, .2 - .09, .01);
    CHECK_NEAR(most_x, .2 + .09, .01);
}

static int is_mosaic(preview view)
{
    return memcmp(view.image.pixels, view.image.pixels + 3, 3 * (size_t)(WIDTH * HEIGHT - 1)) != 0;
}

TEST(mosaics_take_their_share_of_the_images_until_their_part_of_the_run_ends)
{
    for (int quarters = 0; quarters <= 4; quarters += 1 + 2 * quarters) {
        dn_dataset *greys = dataset_of(flat_image(WIDTH, HEIGHT, 0, 0, 0), objects, 1);
        for (int i = 1; i < 250; i++)
            add_image(greys, flat_image(2, 2, i, i, i), objects, 1);
        const char *settings = test_text("mosaic=1 mosaic_share=%g mosaic_until=.75 max_batches=20", quarters / 4.);
        const preview *views = detector_views((dn_options){0}, settings, "", greys);
        int early = 0, late = 0;
        for (int i = 0; i < VIEWS; i++) {
            early += i < 15 * BATCH && is_mosaic(views[i]);
            late += i >= 15 * BATCH && is_mosaic(views[i]);
        }
        CHECK_NEAR(early, 30 * quarters, quarters % 4 ? 12 : 0);
        CHECK(!late);
    }
}

BACKEND_TEST(mixup_keeps_the_labels_of_both_images)
{
    const preview *views = detector_views(device, "mixup=1 flip=1", "jitter=.1", scenes());
    CHECK(!hidden_pixels(views) && !share_with_more_labels(views, 6));
    CHECK_NEAR(share_with_more_labels(views, 3), .5, .12);
}

TEST(an_image_gives_a_random_choice_of_at_most_max_labels)
{
    const preview *views = detector_views((dn_options){0}, "", "max=2", scenes());
    int counts[3] = {0};
    for (int i = 0; i < VIEWS; i++) {
        CHECK(views[i].sample.count == 2);
        counts[views[i].sample.labels[0].class_id]++;
        counts[views[i].sample.labels[1].class_id]++;
    }
    for (int c = 0; c < 3; c++)
        CHECK_NEAR(counts[c], VIEWS * 2 / 3., 20);
}

TEST(a_box_under_a_pixel_wide_is_dropped)
{
    const dn_label labels[] = {{{.5f, .5f, .8f / WIDTH, .5f}, 0}, {{.5f, .5f, 1.2f / WIDTH, .5f}, 1}};
    dn_sample sample = detector_views((dn_options){0}, "", "", dataset_of(scene(160, 80), labels, 2))->sample;
    CHECK(sample.count == 1 && sample.labels->class_id == 1);
}

BACKEND_TEST(random_sizes_last_ten_iterations_and_start_and_end_with_the_largest)
{
    const char *layers = "[maxpool] stride=8 [conv] filters=8 [yolo] classes=3 anchors=9,9 random=1";
    const char *cfg = training_cfg(WIDTH, HEIGHT, "batch=2 learning_rate=.001 resize_step=8 max_batches=330", layers);
    dn_dataset *dataset = scenes();
    dn_trainer *trainer = trainer_on(device, (model){.cfg = cfg}, dataset);
    int least = WIDTH, changes = 0;
    for (int n = 0, width = 96; n < 330; n++) { /* round(1.4 * 64 / 8 + 1) * 8 */
        const dn_progress *p = take_steps(trainer, 1);
        CHECK(p->width % 8 == 0 && p->height % 8 == 0 && p->width >= 56 && p->width <= 96 && p->height < p->width);
        CHECK((n && n % 10 == 0) || p->width == width);
        CHECK(n < 240 || (p->width == 96 && p->height == 72));
        changes += p->width != width;
        width = p->width;
        least = width < least ? width : least;
        if (n % 10 == 0)
            CHECK(preview_of(trainer, 1).image.width == p->width && preview_of(trainer, 1).image.height == p->height);
    }
    CHECK(least < WIDTH && changes > 10);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
    CHECK(!hidden_pixels(detector_views(device, "resize_step=16 mosaic=1 mosaic_bound=1", "random=1", scenes())));
}

/* -- Pixels -- */

static dn_dataset *one_colour(int red, int green, int blue)
{
    return dataset_of(flat_image(40, 40, red, green, blue), objects, 1);
}

typedef struct range {
    double low, high;
} range;

static range widened(range r, double value) { return (range){fmin(r.low, value), fmax(r.high, value)}; }

BACKEND_TEST(colours_vary_within_their_limits_and_hue_wraps)
{
    const char *settings = "hue=.1 saturation=1.5 exposure=2";
    for (int classifies = 0; classifies < 2; classifies++) {
        dn_dataset *red = one_colour(120, 60, 60);
        const preview *views =
            classifies ? classifier_views(device, settings, red) : detector_views(device, settings, "", red);
        range hue = {0, 0}, saturation = {1, 1}, value = {1, 1};
        for (int i = 0; i < VIEWS; i++) {
            const unsigned char *p = pixel(views[i].image, 16, 16);
            double chroma = p[0] - fmin(p[1], p[2]);
            hue = widened(hue, (p[1] - p[2]) / chroma / 6);
            saturation = widened(saturation, chroma / p[0] / .5);
            value = widened(value, p[0] / 120.);
        }
        CHECK(fabs(hue.low + .1) < .012 && fabs(hue.high - .1) < .012);
        CHECK(fabs(saturation.low - 1 / 1.5) < .04 && fabs(saturation.high - 1.5) < .05);
        CHECK(fabs(value.low - .5) < .03 && fabs(value.high - 2) < .08);
    }
}

BACKEND_TEST(noise_hits_half_of_the_images_and_is_symmetric)
{
    const preview *views = detector_views(device, "gaussian_noise=12", "", one_colour(128, 128, 128));
    double noisy = 0, count = WIDTH * HEIGHT * 3;
    for (int i = 0; i < VIEWS; i++) {
        double sum = 0, squares = 0;
        for (int j = 0; j < WIDTH * HEIGHT * 3; j++) {
            sum += views[i].image.pixels[j] - 128;
            squares += pow(views[i].image.pixels[j] - 128, 2);
        }
        CHECK_NEAR(sum / count, 0, 1);
        CHECK_NEAR(sqrt(squares / count), squares ? 12 : 0, 1);
        noisy += squares > 0;
    }
    CHECK_NEAR(noisy / VIEWS, .5, .12);
}

/* In an image of noise, neighbours differ by 85 on average. */
static int is_blurred(dn_image image, int x, int y)
{
    int sum = 0;
    for (int i = 0; i < 3 * 6 * 6; i++)
        sum += abs(pixel(image, x, y + i / 18)[i % 18] - pixel(image, x + 1, y + i / 18)[i % 18]);
    return sum < 40 * 3 * 6 * 6;
}

BACKEND_TEST(blur_hits_the_background_or_the_whole_image)
{
    const dn_label label = {{.625f, .5f, .75f, .9f}, 0};
    for (int blur = 1; blur <= 5; blur += 4) {
        dn_dataset *dataset = dataset_of(noise_image(1, WIDTH, HEIGHT), &label, 1);
        const preview *views = detector_views(device, test_text("blur=%d", blur), "", dataset);
        double backgrounds = 0, boxes = 0;
        for (int i = 0; i < VIEWS; i++) {
            backgrounds += is_blurred(views[i].image, 4, 20);
            boxes += is_blurred(views[i].image, 36, 20);
        }
        CHECK_NEAR(backgrounds / VIEWS, 2 / 3., .12);
        CHECK_NEAR(boxes / VIEWS, blur > 1 ? 1 / 3. : 0, blur > 1 ? .12 : 0);
    }
    const preview *views = classifier_views(device, "blur=1", dataset_of(noise_image(1, 32, 32), &label, 1));
    double blurred = 0;
    for (int i = 0; i < VIEWS; i++)
        blurred += is_blurred(views[i].image, 12, 12);
    CHECK_NEAR(blurred / VIEWS, .25, .1);
}

BACKEND_TEST(without_augmentation_the_network_sees_the_image_itself)
{
    dn_image wide = noise_image(1, WIDTH, HEIGHT), square = noise_image(2, 32, 32);
    check_values("a detector's", planes_of(detector_views(device, "", "", dataset_of(wide, objects, 1))->image),
                 planes_of(wide), (size_t)WIDTH * HEIGHT * 3, 0);
    check_values("a classifier's", planes_of(classifier_views(device, "", dataset_of(square, objects, 1))->image),
                 planes_of(square), (size_t)32 * 32 * 3, 0);
}

/* -- Classifiers -- */

/* Red rises by 2 with each column and green with each row, so a view's colours tell where it was cut. */
static dn_dataset *map_dataset(int width, int height)
{
    dn_image image = flat_image(width, height, 0, 0, 255);
    for (int i = 0; i < width * height; i++) {
        image.pixels[3 * i] = (unsigned char)(i % width * 2);
        image.pixels[3 * i + 1] = (unsigned char)(i / width * 2);
    }
    return dataset_of(image, objects, 1);
}

/* How far in the image's columns (axis 0) or rows (1) a step across or down the view goes. */
static double slope(dn_image view, int axis, int down)
{
    int dx = 10 * !down, dy = 10 * down;
    return (pixel(view, 16 + dx, 16 + dy)[axis] - pixel(view, 16 - dx, 16 - dy)[axis]) / 40.;
}

BACKEND_TEST(a_classifier_crops_at_any_scale_and_position)
{
    const preview *views = classifier_views(device, "min_crop=40 max_crop=80 flip=1", map_dataset(120, 80));
    range scale = {INFINITY, 0}, x = {INFINITY, 0};
    double mirrored = 0;
    for (int i = 0; i < VIEWS; i++) {
        dn_image view = views[i].image;
        CHECK_NEAR(fabs(slope(view, 0, 0)), slope(view, 1, 1), .06);
        CHECK(!slope(view, 0, 1) && pixel(view, 1, 1)[2] == 255 && pixel(view, 30, 30)[2] == 255);
        scale = widened(scale, slope(view, 1, 1));
        x = widened(x, pixel(view, 16, 16)[0] / 2.);
        mirrored += slope(view, 0, 0) < 0;
    }
    CHECK(fabs(scale.low - 1) < .06 && fabs(scale.high - 2) < .11 && x.low < 28 && x.high > 92);
    CHECK_NEAR(mirrored / VIEWS, .5, .12);
}

BACKEND_TEST(a_classifier_turns_and_stretches_its_crops)
{
    const preview *turned = classifier_views(device, "angle=30", map_dataset(96, 96));
    const preview *stretched = classifier_views(device, "aspect=1.5", map_dataset(96, 96));
    range angle = {0, 0}, aspect = {1, 1};
    for (int i = 0; i < VIEWS; i++) {
        double degrees = atan2(slope(turned[i].image, 1, 0), slope(turned[i].image, 0, 0)) * 57.2958;
        CHECK_NEAR(slope(turned[i].image, 0, 1), -slope(turned[i].image, 1, 0), .06);
        CHECK(fabs(degrees) < 15 || pixel(turned[i].image, 0, 0)[2] == 0);
        angle = widened(angle, degrees);
        aspect = widened(aspect, slope(stretched[i].image, 0, 0) / slope(stretched[i].image, 1, 1));
    }
    CHECK(fabs(angle.low + 30) < 2.5 && fabs(angle.high - 30) < 2.5);
    CHECK(fabs(aspect.low - 1 / 1.5) < .04 && fabs(aspect.high - 1.5) < .06);
}

/* An image of class c is lit in channel c, so the mean colour of a mixture is its right target. A network that gives
 * just that has no loss. */
BACKEND_TEST(the_target_of_a_mixture_is_weighted_by_area)
{
    static const char *const mixtures[] = {"mixup=1", "cutmix=1", "mosaic=1", "cutmix=1 mosaic=1"};
    static const float identity[] = {0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1};
    dn_dataset *dataset = load_dataset(NULL, (dn_dataset_options){0});
    for (int c = 0; c < 3; c++)
        add_image(dataset, flat_image(32, 32, 255 * (c == 0), 255 * (c == 1), 255 * (c == 2)), &objects[c], 1);
    for (int i = 0; i < COUNT(mixtures); i++) {
        const char *cfg = training_cfg(32, 32, test_text("%s batch=8 learning_rate=1e-6", mixtures[i]),
                                       "[avgpool] [conn] output=3 activation=linear [cost]");
        dn_trainer *trainer = trainer_on(device, having_seen(model_of(cfg, identity, COUNT(identity)), 0), dataset);
        double mixed = 0;
        for (int j = 0; j < VIEWS; j++) {
            CHECK(take_steps(trainer, j % BATCH == 0)->loss < 1e-4);
            const float *planes = planes_of(preview_of(trainer, j % BATCH).image);
            int channels = 0;
            for (int k = 0; k < 3 * 32 * 32; k++)
                channels |= (planes[k] > .25f) << k / (32 * 32);
            mixed += (channels & (channels - 1)) != 0;
        }
        CHECK(mixed / VIEWS > .22 && mixed / VIEWS < .6);
        dn_trainer_free(trainer);
    }
    dn_dataset_free(dataset);
}
