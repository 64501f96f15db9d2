/* From a head's raw values to boxes. A convolution without weights gives every cell the values of its biases. */
#include "../support/devices.h"

#include <math.h>
#include <string.h>

#define LN2 .69314718f
#define LN3 1.09861229f /* whose logistic is 3/4 */

/* An input of 96 x 32, on which a stride of 16 makes a grid of 6 x 2, and one of 96 a single cell. */
static dn_net *constant_head(dn_options device, int stride, const float *raw, int count, const char *head)
{
    const char *cfg = cfg_of(96, 32, 1, "[conv] filters=%d stride=%d activation=linear %s", count, stride, head);
    model m = model_of(cfg, NULL, 2 * (size_t)count);
    memcpy(m.values, raw, count * sizeof *raw);
    return load(m, device);
}

static dn_image black(int width, int height)
{
    return (dn_image){
        .pixels = test_memory((size_t)width * height), .width = width, .height = height, .format = DN_GREY};
}

static dn_detections detect(dn_net *net, dn_image image, dn_detect_options options)
{
    dn_detections found;
    dn_error error;
    CHECK_OK(dn_detect(net, &image, &options, &found, &error));
    for (int i = 1; i < found.count; i++)
        CHECK(found.items[i - 1].score >= found.items[i].score);
    return found;
}

static void check_box(dn_box got, dn_box wanted)
{
    CHECK_NEAR(got.x, wanted.x, 1e-5);
    CHECK_NEAR(got.y, wanted.y, 1e-5);
    CHECK_NEAR(got.width, wanted.width, 1e-5);
    CHECK_NEAR(got.height, wanted.height, 1e-5);
}

/* Each of the 6 x 2 cells should find class 1 once, in a box that is `first` moved to that cell. Frees the network. */
static void check_cells(dn_net *net, int slots, int slot, float score, dn_box first)
{
    dn_detections found = detect(net, black(9, 9), (dn_detect_options){.nms = DN_NMS_NONE});
    CHECK(found.count == 12 && !found.truncated);
    for (int row = 0, cell = 0; row < 2; row++)
        for (int column = 0; column < 6; column++, cell++) {
            const dn_detection *d = &found.items[cell];
            CHECK(d->class_id == 1 && d->box_id == cell * slots + slot);
            CHECK_NEAR(d->score, score, 1e-5);
            check_box(d->box,
                      (dn_box){first.x + (float)column / 6, first.y + (float)row / 2, first.width, first.height});
        }
    dn_net_free(net);
}

DEVICE_TEST(yolo_boxes_use_the_masked_anchor)
{
    const float raw[] = {0, 0, 0, 0, -9, 9, 9, LN3, -LN3, LN2, 0, LN3, -LN3, 0};
    const char *head = "[yolo] classes=2 num=3 mask=0,2 anchors=1,1,2,2,12,8";
    check_cells(constant_head(device, 16, raw, 14, head), 2, 1, .375f, (dn_box){.75f / 6, .25f / 2, .25f, .25f});
    check_cells(constant_head(device, 16, raw, 14, test_text("%s scale_x_y=1.2", head)), 2, 1, .375f,
                (dn_box){.8f / 6, .2f / 2, .25f, .25f});
}

DEVICE_TEST(new_coords_square_the_size)
{
    const float raw[] = {.75f, .5f, .5f, .25f, .8f, .3f, .5f};
    check_cells(constant_head(device, 16, raw, 7, "[yolo] classes=2 anchors=12,8 new_coords=1 scale_x_y=2"), 1, 0, .4f,
                (dn_box){1.f / 6, .25f, .125f, .0625f});
}

DEVICE_TEST(gaussian_scores_fall_with_uncertainty)
{
    static const char *const points[] = {"right_bottom", "center", "left_top"};
    const float raw[] = {LN3, -LN3, 0, -LN3, LN2, -LN3, 0, 0, LN3, -9, LN3};
    for (int i = 0; i < 3; i++) {
        const char *head = test_text("[Gaussian_yolo] classes=2 anchors=12,8 yolo_point=%s", points[i]);
        float shift = .125f * (float)(i - 1);
        check_cells(constant_head(device, 16, raw, 11, head), 1, 0, .75f * .75f * (1 - 1.25f / 4),
                    (dn_box){.125f + shift, .25f + shift, .25f, .25f});
    }
}

DEVICE_TEST(region_anchors_are_in_cells)
{
    const float raw[] = {LN3, 0, LN2, 0, LN3, -LN3, LN3};
    const dn_box box = {.125f, .25f, .5f, .25f};
    check_cells(constant_head(device, 16, raw, 7, "[region] classes=2 anchors=1.5,.5 softmax=1"), 1, 0, .675f, box);
    check_cells(constant_head(device, 16, raw, 7, "[region] classes=2 anchors=1.5,.5"), 1, 0, .5625f, box);
}

/* With these anchors a box is x, y, the roots of its width and height, its objectness and two classes. */
static dn_net *one_cell(dn_options device, const float *raw, int boxes, const char *keys)
{
    const char *head = test_text("[yolo] classes=2 new_coords=1 num=%d anchors=24,8,24,8,24,8 %s", boxes, keys);
    return constant_head(device, 96, raw, 7 * boxes, head);
}

DEVICE_TEST(scores_must_lie_above_the_threshold)
{
    dn_net *net = one_cell(device, (const float[]){.5f, .5f, .5f, .5f, .5f, .5f, 1}, 1, "");
    CHECK(detect(net, black(9, 9), (dn_detect_options){.threshold = .5f}).count == 0);
    CHECK(detect(net, black(9, 9), (dn_detect_options){.threshold = 0}).count == 1);
    dn_detections found = detect(net, black(9, 9), (dn_detect_options){.threshold = .2499f});
    CHECK(found.count == 2 && found.items[0].class_id == 1 && found.items[1].class_id == 0);
    CHECK(found.items[0].box_id == found.items[1].box_id);
    dn_net_free(net);
}

DEVICE_TEST(classes_are_filtered_before_a_class_agnostic_suppression)
{
    const float two_on_one_spot[] = {.5f, .5f, .5f, .5f, 1, .9f, 0, .5f, .5f, .5f, .5f, 1, 0, .8f};
    dn_net *net = one_cell(device, two_on_one_spot, 2, "");
    CHECK(detect(net, black(9, 9), (dn_detect_options){0}).count == 2);
    dn_detections found = detect(net, black(9, 9), (dn_detect_options){.agnostic = 1});
    CHECK(found.count == 1 && found.items->class_id == 0);
    found = detect(net, black(9, 9), (dn_detect_options){.agnostic = 1, .classes = (int[]){1}, .class_count = 1});
    CHECK(found.count == 1 && found.items->class_id == 1);
    const dn_detect_options unknown = {.classes = (int[]){2}, .class_count = 1};
    CHECK(dn_detect(net, (dn_image[]){black(9, 9)}, &unknown, &found, NULL) == DN_ERROR_ARGUMENT);
    dn_net_free(net);
}

DEVICE_TEST(boxes_return_to_each_image_of_a_batch)
{
    device.batch = 3;
    dn_net *net = one_cell(device, (const float[]){.6f, .25f, .5f, .5f, 1, 0, 1}, 1, "");
    dn_image images[3];
    images[0] = black(50, 50), images[1] = black(120, 20), images[2] = black(30, 10);
    const dn_box plain = {.6f, .25f, .25f, .25f};
    dn_detections found[3];
    dn_error error;
    CHECK_OK(dn_detect_batch(net, images, 3, &(dn_detect_options){.fit = DN_FIT_LETTERBOX}, found, &error));
    CHECK(found[0].count == 1 && found[1].count == 1 && found[2].count == 1);
    check_box(found[0].items->box, (dn_box){.8f, .25f, .75f, .25f});
    check_box(found[1].items->box, (dn_box){.6f, 0, .25f, .5f});
    check_box(found[2].items->box, plain);
    check_box(detect(net, images[0], (dn_detect_options){.fit = DN_FIT_DEFAULT}).items->box, plain);
    check_box(detect(net, images[1], (dn_detect_options){.fit = DN_FIT_CROP}).items->box,
              (dn_box){.55f, .25f, .125f, .25f});
    dn_net_free(net);
}

DEVICE_TEST(the_cfg_can_ask_for_a_letterbox)
{
    const float values[12] = {.6f, .25f, .5f, .5f, 1, 1};
    const char *cfg =
        cfg_of(96, 32, 1, "letter_box=1 [conv] filters=6 stride=96 activation=linear [yolo] classes=1 new_coords=1");
    dn_net *net = load(model_of(cfg, values, 12), device);
    CHECK_NEAR(detect(net, black(50, 50), (dn_detect_options){.fit = DN_FIT_DEFAULT}).items->box.x, .8, 1e-5);
    CHECK_NEAR(detect(net, black(50, 50), (dn_detect_options){.fit = DN_FIT_STRETCH}).items->box.x, .6, 1e-5);
    dn_net_free(net);
}

/* Two squares of .25, a fifth of that apart: their IoU is 2/3, and d^2 is .05^2 / (.3^2 + .25^2) = 1/61. */
static void check_overlap(dn_options device, const char *keys, dn_nms nms, double measure)
{
    const float raw[] = {.5f, .5f, .5f, .5f, .8f, 1, 0, .55f, .5f, .5f, .5f, .9f, 1, 0};
    dn_net *net = one_cell(device, raw, 2, keys);
    CHECK(detect(net, black(9, 9), (dn_detect_options){.nms = nms, .overlap = (float)measure + .001f}).count == 2);
    dn_detections found = detect(net, black(9, 9), (dn_detect_options){.nms = nms, .overlap = (float)measure - .001f});
    CHECK(found.count == 1 && found.items->box_id == 1);
    CHECK(detect(net, black(9, 9), (dn_detect_options){.nms = DN_NMS_NONE}).count == 2);
    dn_net_free(net);
}

DEVICE_TEST(each_kind_of_nms_has_its_measure)
{
    const double iou = 2. / 3, greedy = iou - pow(1. / 61, .6), diou = iou - pow(1. / 61, .3);
    check_overlap(device, "", DN_NMS_DEFAULT, iou);
    check_overlap(device, "nms_kind=cornersnms", DN_NMS_DEFAULT, iou);
    check_overlap(device, "nms_kind=greedynms beta_nms=.3", DN_NMS_DEFAULT, greedy);
    check_overlap(device, "nms_kind=diounms beta_nms=.3", DN_NMS_DEFAULT, diou);
    check_overlap(device, "nms_kind=diounms", DN_NMS_IOU, iou);
    check_overlap(device, "beta_nms=.3", DN_NMS_GREEDY, greedy);
    check_overlap(device, "beta_nms=.3", DN_NMS_DIOU, diou);
}

DEVICE_TEST(only_surviving_boxes_of_the_same_class_suppress)
{
    const float raw[3][7] = {
        {.5f, .5f, .5f, .5f, .9f, 1, 0}, {.55f, .5f, .5f, .5f, .8f, 1, .5f}, {.6f, .5f, .5f, .5f, .7f, 1, 0}};
    dn_net *net = one_cell(device, (const float *)raw, 3, "");
    dn_detections found = detect(net, black(9, 9), (dn_detect_options){.overlap = 0});
    CHECK(found.count == 3 && found.items[0].box_id == 0 && found.items[1].box_id == 2);
    CHECK(found.items[2].box_id == 1 && found.items[2].class_id == 1);
    dn_net_free(net);
}

DEVICE_TEST(an_infinite_box_is_dropped)
{
    dn_net *net = constant_head(device, 16, (const float[]){0, 0, 500, 0, 9, 9}, 6, "[yolo] classes=1 anchors=9,9");
    CHECK(detect(net, black(9, 9), (dn_detect_options){.threshold = 0}).count == 0);
    dn_net_free(net);
}

/* Each pixel is a box in three classes, whose score is its brightness. */
static dn_net *brightness_detector(dn_options device, int side)
{
    const float values[16] = {.5f, .5f, .1f, .1f, 0, 1, 1, 1, [8 + 4] = 1};
    const char *cfg = cfg_of(side, side, 1, "[conv] filters=8 activation=linear [yolo] classes=3 new_coords=1");
    return load(model_of(cfg, values, 16), device);
}

/* On a GPU the images of a batch share the room for one image's candidates, which the second and fifth overrun. */
DEVICE_TEST(each_image_of_a_batch_keeps_all_its_candidates)
{
    enum { side = 256, batch = 6 };
    const int bright_pixels[batch] = {100, 20000, 0, 3000, 40000, 7000};
    dn_image images[batch];
    dn_detections found[batch];
    dn_error error;
    device.batch = batch;
    dn_net *net = brightness_detector(device, side);
    for (int n = 0; n < batch; n++) {
        images[n] = black(side, side);
        memset(images[n].pixels + n, 200 + n, bright_pixels[n]);
    }
    CHECK_OK(dn_detect_batch(net, images, batch, &(dn_detect_options){.nms = DN_NMS_NONE}, found, &error));
    for (int n = 0; n < batch; n++) {
        CHECK(found[n].count == 3 * bright_pixels[n] && !found[n].truncated);
        for (int i = 0; i < found[n].count; i++) {
            CHECK(found[n].items[i].box_id == n + i / 3 && found[n].items[i].class_id == i % 3);
            CHECK_NEAR(found[n].items[i].score * 255, 200 + n, .25);
        }
    }
    dn_net_free(net);
}

DEVICE_TEST(of_too_many_candidates_the_best_remain)
{
    enum { side = 256, room = 131072 };
    dn_net *net = brightness_detector(device, side);
    dn_image image = black(side, side);
    for (int i = 0; i < side * side; i++)
        image.pixels[i] = (unsigned char)i;
    dn_detections found = detect(net, image, (dn_detect_options){.threshold = .01f, .nms = DN_NMS_NONE});
    CHECK(found.truncated && found.count >= room / 2 && found.count <= room);
    int darkest = (int)lrintf(found.items[found.count - 1].score * 255);
    CHECK(found.count == (256 - darkest) * side * 3);

    found = detect(net, image, (dn_detect_options){.threshold = .99f, .nms = DN_NMS_NONE});
    CHECK(!found.truncated && found.count == 3 * side * 3);

    memset(image.pixels, 200, (size_t)side * side);
    found = detect(net, image, (dn_detect_options){.nms = DN_NMS_NONE});
    CHECK(found.truncated && found.count == room);

    image.pixels[side * side - 1] = 255; /* the one object comes last, after a flat background */
    found = detect(net, image, (dn_detect_options){.nms = DN_NMS_NONE});
    CHECK(found.truncated && found.count == 3);
    CHECK_NEAR(found.items[0].score, 1, 1e-5);
    dn_net_free(net);
}

TEST(a_region_head_can_use_diou)
{
    const float raw[] = {0, 0, 0, 0, 9, 9};
    unsigned char pixel[3] = {0};
    dn_image image = {.pixels = pixel, .width = 1, .height = 1};
    dn_net *net = constant_head((dn_options){0}, 16, raw, 6, "[region] classes=1 anchors=2.8,.5");
    CHECK(detect(net, image, (dn_detect_options){.nms = DN_NMS_IOU}).count == 6); /* neighbours overlap by 0.47 */
    CHECK(detect(net, image, (dn_detect_options){.nms = DN_NMS_DIOU}).count == 12);
    dn_net_free(net);
}
