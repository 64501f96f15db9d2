/* What a program takes from an ONNX model: raw arrays, masks, keypoints and corners, and copies of them. */
#include "../fuzz/onnx_text.h"
#include "../support/devices.h"

#include <math.h>
#include <string.h>

enum { SIDE = 32 };

static dn_net *load_text(const char *text, dn_options options)
{
    dn_net *net;
    dn_error error;
    file_content model = assemble_onnx(text);
    CHECK_OK(dn_net_load(&net, write_file("model.onnx", model.bytes, model.count), NULL, &options, &error));
    return net;
}

/* An export of Ultralytics with one class and one object, whose row is the centre, the size, the score and the task's
 * values, each plus the image's least sample. "red" is that channel at a quarter of the size, less a half. */
static dn_net *load_task(const char *task, const char *row, const char *ending, dn_options options)
{
    return load_text(test_text("in x 1 3 32 32\nmeta task %s\nmeta names {0:'a'}\nmeta stride 32\nmeta imgsz [32,32]\n"
                               "a = Reshape %s [1,-1,1]\nb = Pad a [0,0,0,0,0,20]\nleast = ReduceMin x keepdims=0\n"
                               "table = Add b least\nc = Slice x [0] [1] [1]\n"
                               "d = AveragePool c kernel_shape=[4,4] strides=[4,4]\nred = Sub d .5\n%s",
                               task, row, ending),
                     options);
}

/* Red between two columns, and elsewhere grey at a level. */
static dn_image red_band(int left, int right, int level)
{
    unsigned char *pixels = memset(test_memory((size_t)SIDE * SIDE * 3), level, (size_t)SIDE * SIDE * 3);
    for (size_t i = 0; i < (size_t)SIDE * SIDE; i++)
        if ((int)(i % SIDE) >= left && (int)(i % SIDE) < right)
            pixels[3 * i] = 255;
    return dn_image_view(pixels, SIDE, SIDE, 0, DN_RGB);
}

DEVICE_TEST(a_mask_is_cut_to_its_box_and_its_copy_outlives_the_network)
{
    dn_net *net = load_task("segment", "[16.,16.,32.,16.,.9,1.]", "out table red", device);
    const dn_image first = red_band(0, 16, 0), second = red_band(16, 32, 0);
    unsigned char lent[SIDE][SIDE], kept[SIDE][SIDE];
    dn_detections found, copy;
    dn_error error;
    CHECK_OK(dn_detect(net, &first, NULL, &found, &error));
    CHECK_OK(dn_detections_copy(&copy, &found, NULL, &error));
    CHECK_OK(dn_detect(net, &second, NULL, &found, &error));
    CHECK_OK(dn_detection_mask(&found, 0, SIDE, SIDE, *lent, &error));
    dn_net_free(net);
    CHECK(copy.count == 1 && copy.memory);
    CHECK_OK(dn_detection_mask(&copy, 0, SIDE, SIDE, *kept, &error));
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) {
            int is_in_box = y >= 8 && y < 24, is_on_border = y == 7 || y == 8 || y == 23 || y == 24;
            CHECK(is_on_border || kept[y][x] == (is_in_box && x < 16 ? 255 : 0));
            CHECK(is_on_border || lent[y][x] == (is_in_box && x >= 16 ? 255 : 0));
        }
    CHECK(dn_detection_mask(&copy, 1, SIDE, SIDE, *kept, &error) == DN_ERROR_ARGUMENT);
    dn_detections_free(&copy);
    CHECK(!copy.count && !copy.memory);
    dn_detections_free(&copy);
}

DEVICE_TEST(copied_keypoints_outlast_the_next_run)
{
    dn_net *net = load_task("pose", "[16.,16.,8.,8.,.5,8.,24.,.25]", "out table\nmeta kpt_shape [1,3]", device);
    const dn_image black = red_band(0, 0, 0), grey = red_band(0, 0, 51);
    unsigned char mask[1];
    dn_detections found, copy;
    dn_error error;
    CHECK_OK(dn_detect(net, &black, NULL, &found, &error));
    CHECK_OK(dn_detections_copy(&copy, &found, NULL, &error));
    CHECK_OK(dn_detect(net, &grey, NULL, &found, &error));
    CHECK(copy.count == 1 && copy.keypoint_count == 1);
    CHECK_NEAR(found.keypoints->score, .45, 1e-3);
    CHECK_NEAR(copy.items->score, .5, 1e-3);
    CHECK_NEAR(copy.keypoints->x, .25, 1e-3);
    CHECK_NEAR(copy.keypoints->y, .75, 1e-3);
    CHECK_NEAR(copy.keypoints->score, .25, 1e-3);
    CHECK(dn_detection_mask(&copy, 0, 1, 1, mask, &error) != DN_OK);
    dn_detections_free(&copy);
    dn_net_free(net);
}

TEST(corners_turn_clockwise_in_pixels)
{
    /* 20 x 10 pixels about (50, 25), turned by the angle whose sine is 0.6. */
    const dn_detection turned = {.box = {.5f, .5f, .2f, .2f}, .angle = asinf(.6f)};
    const float wanted[8] = {45, 15, 61, 27, 55, 35, 39, 23};
    float corners[8];
    dn_detection_corners(&turned, 100, 50, corners);
    for (int i = 0; i < 8; i++)
        CHECK_NEAR(corners[i], wanted[i], 1e-3);
}

DEVICE_TEST(each_input_and_output_is_an_array_for_each_item)
{
    static const float images[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}}, gains[2][2] = {{10, 100}, {-1, 0}};
    static const float wanted[2][4] = {{10, 200, 30, 400}, {-5, 0, -7, 0}};
    device.batch = 2;
    dn_net *net = load_text("in x 1 1 2 2\nin gain 1 2\ny = Mul x gain\nz = Flatten y\nout z", device);
    const dn_array *gain = dn_net_input(net, 1);
    dn_array output;
    dn_error error;
    CHECK(dn_net_info(net)->inputs == 2 && dn_net_info(net)->outputs == 1 && !dn_net_input(net, 2));
    CHECK(!strcmp(gain->name, "gain") && !strcmp(gain->type, "float32") && gain->rank == 2 && gain->count == 2);
    CHECK_OK(dn_net_write(net, 0, *images, 2, &error));
    CHECK(dn_net_write(net, 2, *gains, 2, &error) == DN_ERROR_ARGUMENT);
    CHECK_OK(dn_net_write(net, 1, *gains, 2, &error));
    CHECK_OK(dn_forward(net, NULL, 2, &error));
    for (int item = 0; item < 2; item++) {
        CHECK_OK(dn_net_output(net, 0, item, &output, &error));
        CHECK(!strcmp(output.name, "z") && output.rank == 2 && output.shape[1] == 4 && output.count == 4);
        for (int i = 0; i < 4; i++)
            CHECK_NEAR(output.values[i], wanted[item][i], 1e-3);
    }
    CHECK(dn_net_write(net, 2, *gains, 1, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_write(net, 1, *gains, 3, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_output(net, 1, 0, &output, &error) == DN_ERROR_ARGUMENT);
    CHECK(dn_net_output(net, 0, 2, &output, &error) == DN_ERROR_ARGUMENT);
    dn_net_free(net);
}
