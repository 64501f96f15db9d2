/* Detection in tiles, with a network that finds cells of its input that are white all over. */
#include "../support/devices.h"

#include <string.h>

/* On 32 x 32 pixels, each white cell gives a box of the anchor's size. */
static dn_net *white_cell_finder(dn_options device, int cell, const char *anchor)
{
    enum { OBJECTNESS = 4, CLASS, FILTERS };
    int area = cell * cell;
    model m =
        model_of(cfg_of(32, 32, 1, "[conv] filters=6 size=%d stride=%d activation=linear [yolo] classes=1 anchors=%s",
                        cell, cell, anchor),
                 NULL, FILTERS * (size_t)(1 + area));
    m.values[OBJECTNESS] = -56;
    m.values[CLASS] = 9;
    for (int i = 0; i < area; i++)
        m.values[FILTERS + OBJECTNESS * area + i] = 64.f / (float)area;
    return load(m, device);
}

static dn_image black(int width, int height)
{
    return (dn_image){
        .pixels = test_memory((size_t)width * height), .width = width, .height = height, .format = DN_GREY};
}

static void whiten(dn_image image, int left, int top, int width, int height)
{
    for (int y = top; y < top + height; y++)
        memset(image.pixels + (size_t)y * image.width + left, 255, width);
}

static int count_boxes_at(dn_detections found, dn_image image, int left, int top, int width, int height)
{
    int count = 0;
    for (int i = 0; i < found.count; i++) {
        dn_box box = found.items[i].box;
        count += (int)((box.x - box.width / 2) * (float)image.width + .5f) == left &&
                 (int)((box.y - box.height / 2) * (float)image.height + .5f) == top &&
                 (int)(box.width * (float)image.width + .5f) == width &&
                 (int)(box.height * (float)image.height + .5f) == height;
    }
    return count;
}

static const dn_detect_options tiled = {.tile = 32, .tile_overlap = .25f};

/* The specks lie in a corner, in one tile, in two, in four, and at the edges of several. */
DEVICE_TEST(tiles_find_each_small_object_once)
{
    const int specks[][2] = {{0, 0}, {12, 12}, {48, 8}, {76, 28}, {100, 52}, {124, 76}};
    dn_image images[2];
    for (int i = 0; i < 2; i++)
        images[i] = black(128, 80);
    dn_detections found[2];
    dn_error error;
    for (int i = 0; i < 6; i++)
        whiten(images[0], specks[i][0], specks[i][1], 4, 4);
    whiten(images[1], 60, 40, 4, 4);
    for (device.batch = 2; device.batch <= 20; device.batch += 18) {
        dn_net *net = white_cell_finder(device, 4, "4,4");
        CHECK_OK(dn_detect(net, images, NULL, found, &error));
        CHECK(found[0].count == 0);
        CHECK_OK(dn_detect_batch(net, images, 2, &tiled, found, &error));
        CHECK(found[0].count == 6 && found[1].count == 1);
        for (int i = 0; i < 6; i++)
            CHECK(count_boxes_at(found[0], images[0], specks[i][0], specks[i][1], 4, 4) == 1);
        CHECK(count_boxes_at(found[1], images[1], 60, 40, 4, 4) == 1 && found[1].items[0].score > .99f);
        dn_net_free(net);
    }
}

DEVICE_TEST(an_object_that_no_tile_holds_is_joined_from_its_pieces)
{
    dn_net *net = white_cell_finder(device, 32, "32,8");
    dn_image image = black(128, 32);
    dn_detections found;
    dn_error error;
    whiten(image, 24, 0, 80, 32);
    CHECK_OK(dn_detect(net, &image, &tiled, &found, &error));
    CHECK(found.count == 1 && count_boxes_at(found, image, 24, 12, 80, 8) == 1);

    whiten(image, 0, 0, 128, 32); /* now it is seen whole, and the pieces are dropped */
    CHECK_OK(dn_detect(net, &image, &tiled, &found, &error));
    CHECK(found.count == 1 && count_boxes_at(found, image, 0, 12, 128, 8) == 1);
    dn_net_free(net);
}

TEST(tiles_that_could_not_advance_are_refused)
{
    dn_net *net = white_cell_finder(cpu_device(DN_ISA_PLAIN), 4, "4,4");
    dn_image image = black(64, 64);
    dn_detections found;
    CHECK(dn_detect(net, &image, &(dn_detect_options){.tile = -1}, &found, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_detect(net, &image, &(dn_detect_options){.tile = 32, .tile_overlap = 1}, &found, NULL) ==
          DN_ERROR_ARGUMENT);
    dn_net_free(net);
}

DEVICE_TEST(a_prepared_input_decodes_as_its_image_does)
{
    dn_net *net = white_cell_finder(device, 4, "4,4");
    dn_image image = black(32, 32);
    float *input = test_memory(sizeof *input * 32 * 32);
    dn_detections found;
    dn_error error;
    whiten(image, 8, 20, 4, 4);
    for (int i = 0; i < 32 * 32; i++)
        input[i] = (float)image.pixels[i] / 255;
    CHECK_OK(dn_forward(net, input, 1, &error));
    CHECK_OK(dn_decode(net, 0, NULL, &found, &error));
    CHECK(found.count == 1 && count_boxes_at(found, image, 8, 20, 4, 4) == 1);
    CHECK(found.items[0].objectness >= found.items[0].score && found.items[0].objectness <= 1);
    CHECK(dn_decode(net, 1, NULL, &found, NULL) == DN_ERROR_ARGUMENT);
    dn_net_free(net);
}
