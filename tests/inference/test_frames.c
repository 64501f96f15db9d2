/* Camera frames in YUV, views, crops, and boxes as pixels. */
#include "../support/devices.h"

#include <math.h>
#include <string.h>

/* The same picture as a YUV frame, and as RGB by the standards' formulas. */
typedef struct frame_pair {
    dn_image yuv, rgb;
} frame_pair;

static void convert(const dn_image *like, int y, int u, int v, unsigned char *rgb)
{
    static const double weights[][2] = {{.299, .114}, {.2126, .0722}, {.2627, .0593}};
    double kr = weights[like->matrix][0], kb = weights[like->matrix][1];
    double luma = like->full_range ? y : (y - 16) * 255. / 219, gain = like->full_range ? 1 : 255. / 224;
    double red = luma + 2 * (1 - kr) * (v - 128) * gain, blue = luma + 2 * (1 - kb) * (u - 128) * gain;
    const double colours[3] = {red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue};
    for (int c = 0; c < 3; c++)
        rgb[c] = (unsigned char)lround(fmin(fmax(colours[c], 0), 255));
}

/* No colour leaves RGB's range, so it makes no difference whether it is converted before or after a resize. With a
 * gap, the chroma planes lie apart. Each plane ends with its last sample, so that a sanitizer sees a read beyond it. */
static frame_pair random_frames(dn_image yuv, int gap)
{
    const int width = yuv.width, height = yuv.height, pairs = (width + 1) / 2, rows = (height + 1) / 2;
    const int is_packed = yuv.format == DN_YUYV, is_planar = yuv.format == DN_I420;
    const int stride = (is_packed ? 4 * pairs : width) + gap, chroma_stride = (is_planar ? pairs : 2 * pairs) + gap;
    const size_t luma_bytes = (size_t)stride * height - gap, chroma_bytes = (size_t)chroma_stride * rows - gap;
    yuv.pixels = test_memory(luma_bytes + (gap || is_packed ? 0 : (1 + is_planar) * chroma_bytes));
    unsigned char *u_plane = gap ? test_memory(chroma_bytes) : yuv.pixels + luma_bytes;
    unsigned char *v_plane = !is_planar ? NULL : gap ? test_memory(chroma_bytes) : u_plane + chroma_bytes;
    if (gap) {
        yuv.stride = stride;
        yuv.chroma_stride = chroma_stride;
        yuv.chroma[0] = u_plane;
        yuv.chroma[1] = v_plane;
    }
    frame_pair pair = {yuv, {.pixels = test_memory((size_t)width * height * 3), .width = width, .height = height}};
    uint64_t state = (uint64_t)width;
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++) {
            unsigned char *luma = yuv.pixels + y * stride + (is_packed ? 2 * x : x);
            unsigned char *u = is_packed ? yuv.pixels + y * stride + x / 2 * 4 + 1
                                         : u_plane + y / 2 * chroma_stride + x / 2 * (is_planar ? 1 : 2);
            unsigned char *v = is_planar ? v_plane + (u - u_plane) : u + 1 + is_packed;
            *luma = (unsigned char)(90 + random_below(&state, 70));
            if (!*u) {
                *u = (unsigned char)(98 + random_below(&state, 60));
                *v = (unsigned char)(98 + random_below(&state, 60));
            }
            convert(&yuv, *luma, *u, *v, pair.rgb.pixels + ((size_t)y * width + x) * 3);
        }
    return pair;
}

static void check_same_input(dn_net *net, const dn_image *image, const dn_image *rgb, dn_fit fit)
{
    const size_t count = size_of(dn_net_info(net)->input);
    float *inputs[2] = {test_memory(count * sizeof(float)), test_memory(count * sizeof(float))};
    dn_class best;
    dn_error error;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(dn_classify(net, i ? rgb : image, &(dn_classify_options){fit}, &best, 1, &error));
        CHECK_OK(dn_net_read(net, 0, inputs[i], 1, &error));
    }
    for (size_t i = 0; i < count; i++)
        CHECK_NEAR(inputs[0][i], inputs[1][i], .6 / 255);
}

DEVICE_TEST(yuv_of_every_layout_matrix_and_range_gives_the_input_of_its_rgb)
{
    static const int sizes[][2] = {{64, 48}, {37, 23}, {1, 1}, {9, 50}};
    for (int channels = 1; channels <= 3; channels += 2) {
        dn_net *net = load((model){.cfg = cfg_of(20, 12, channels, "[empty]")}, device);
        for (int i = 0; i < 3 * 3 * 2 * 2 * COUNT(sizes); i++) {
            const dn_image kind = {.format = (dn_format)(DN_NV12 + i % 3),
                                   .matrix = (dn_colour_matrix)(i / 3 % 3),
                                   .full_range = i / 9 % 2,
                                   .width = sizes[i / 36][0],
                                   .height = sizes[i / 36][1]};
            const frame_pair pair = random_frames(kind, i / 18 % 2 * 6);
            check_same_input(net, &pair.yuv, &pair.rgb, i % 2 ? DN_FIT_STRETCH : DN_FIT_LETTERBOX);
        }
        dn_net_free(net);
    }
}

/* A GPU takes these in several strips. */
DEVICE_TEST(a_large_yuv_frame_and_a_crop_of_it_give_the_input_of_their_rgb)
{
    dn_net *net = load((model){.cfg = cfg_of(50, 61, 3, "[empty]")}, device);
    for (dn_format format = DN_NV12; format <= DN_YUYV; format++) {
        const int is_large = !!device.backend;
        const frame_pair pair = random_frames(
            (dn_image){.format = format, .width = is_large ? 3841 : 301, .height = is_large ? 2161 : 201}, 0);
        check_same_input(net, &pair.yuv, &pair.rgb, DN_FIT_STRETCH);
        const dn_rect rect = {102, 54, 151, 99};
        const dn_image yuv = dn_image_crop(&pair.yuv, rect), rgb = dn_image_crop(&pair.rgb, rect);
        check_same_input(net, &yuv, &rgb, DN_FIT_STRETCH);
    }
    dn_net_free(net);
}

TEST(a_copy_of_a_yuv_frame_is_its_rgb)
{
    for (dn_format format = DN_NV12; format <= DN_YUYV; format++) {
        const frame_pair pair =
            random_frames((dn_image){.format = format, .width = 7, .height = 5, .matrix = DN_BT709}, 3);
        dn_image copy;
        dn_error error;
        CHECK_OK(dn_image_copy(&copy, &pair.yuv, NULL, &error));
        for (int i = 0; i < 7 * 5 * 3; i++)
            CHECK_NEAR(copy.pixels[i], pair.rgb.pixels[i], 1);
        dn_image_free(&copy);
    }
}

TEST(a_drawing_in_yuv_has_the_colours_of_one_in_rgb)
{
    const dn_detection item = {.box = {.5f, .5f, .5f, .5f}, .score = .9f, .class_id = 2};
    const dn_detections found = {.items = &item, .count = 1};
    const dn_draw_options options = {.no_labels = 1, .line_width = 8};
    for (dn_format format = DN_NV12; format <= DN_YUYV; format++) {
        frame_pair pair = random_frames((dn_image){.format = format, .width = 64, .height = 64}, 0);
        dn_image before, after;
        dn_error error;
        CHECK_OK(dn_image_copy(&before, &pair.yuv, NULL, &error));
        CHECK_OK(dn_draw(&pair.yuv, &found, &options, &error));
        CHECK_OK(dn_draw(&pair.rgb, &found, &options, &error));
        CHECK_OK(dn_image_copy(&after, &pair.yuv, NULL, &error));
        const int on_the_line = (32 * 64 + 18) * 3, above_the_box = 10 * 64 * 3;
        CHECK(memcmp(after.pixels + on_the_line, before.pixels + on_the_line, 3) != 0);
        for (int c = 0; c < 3; c++)
            CHECK_NEAR(after.pixels[on_the_line + c], pair.rgb.pixels[on_the_line + c], 2);
        CHECK(!memcmp(after.pixels, before.pixels, above_the_box)); /* no label */
        dn_image_free(&before);
        dn_image_free(&after);
    }
}

TEST(a_view_of_const_pixels_and_its_crop_are_never_drawn_on)
{
    static const unsigned char pixels[4 * 3] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    dn_image view = dn_image_view(pixels, 4, 3, 0, DN_GREY), crop = dn_image_crop(&view, (dn_rect){2, -1, 9, 3});
    CHECK(crop.pixels == pixels + 2 && crop.width == 2 && crop.height == 2 && crop.stride == 4 && !crop.memory);
    CHECK(dn_draw(&view, &(dn_detections){0}, NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_draw(&crop, &(dn_detections){0}, NULL, NULL) == DN_ERROR_ARGUMENT);
    crop = dn_image_crop(&view, (dn_rect){5, 0, 2, 2});
    CHECK(!crop.width || !crop.height);
}

TEST(a_box_in_pixels_is_rounded_and_clipped)
{
    dn_rect rect = dn_box_pixels((dn_box){.5f, .5f, .204f, .5f}, 100, 40);
    CHECK(rect.left == 40 && rect.top == 10 && rect.width == 20 && rect.height == 20);
    rect = dn_box_pixels((dn_box){0, 1, .5f, 1e30f}, 100, 40);
    CHECK(rect.left == 0 && rect.top == 0 && rect.width == 25 && rect.height == 40);
    rect = dn_box_pixels((dn_box){NAN, 2, .5f, .5f}, 100, 40);
    CHECK(!rect.width && !rect.height);
}

TEST(a_cpu_network_refuses_an_image_in_device_memory)
{
    dn_net *net = load((model){.cfg = cfg_of(4, 4, 3, "[empty]")}, (dn_options){0});
    const dn_image image = {.pixels = (unsigned char *)16, .width = 4, .height = 4, .on_device = 1};
    dn_class best;
    dn_image copy;
    CHECK(dn_classify(net, &image, NULL, &best, 1, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_image_copy(&copy, &image, NULL, NULL) == DN_ERROR_ARGUMENT);
    dn_net_free(net);
}
