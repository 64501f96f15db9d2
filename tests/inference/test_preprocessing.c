/* How an image becomes the network's input. A network that is only [empty] shows it. */
#include "../support/devices.h"

#include <math.h>

typedef struct window {
    int left, top, width, height;
} window;

static const int pixel_bytes[] = {[DN_RGB] = 3, [DN_BGR] = 3, [DN_RGBA] = 4, [DN_BGRA] = 4, [DN_GREY] = 1};

/* The memory ends with the last pixel, so that a sanitizer sees any read beyond it. */
static dn_image random_image(int width, int height, dn_format format, int gap)
{
    int row = width * pixel_bytes[format], bytes = (row + gap) * height - gap;
    dn_image image = {.pixels = test_memory((size_t)bytes),
                      .width = width,
                      .height = height,
                      .stride = gap ? row + gap : 0,
                      .format = format};
    uint64_t state = (uint64_t)bytes;
    for (int i = 0; i < bytes; i++)
        image.pixels[i] = (unsigned char)random_below(&state, 256);
    return image;
}

static double colour_at(const dn_image *image, int colour, int y, int x)
{
    int bytes = pixel_bytes[image->format], stride = image->stride ? image->stride : image->width * bytes;
    int reversed = image->format == DN_BGR || image->format == DN_BGRA;
    return image->pixels[y * stride + x * bytes + (reversed ? 2 - colour : colour) % bytes] / 255.;
}

/* Bilinear, with the corner pixels aligned. */
static double resized_at(const dn_image *image, window at, int colour, int y, int x)
{
    if (x < 0 || y < 0 || x >= at.width || y >= at.height)
        return .5;
    double across = x * (image->width - 1) / fmax(at.width - 1, 1);
    double down = y * (image->height - 1) / fmax(at.height - 1, 1), sum = 0;
    for (int row = (int)down; row <= ceil(down); row++)
        for (int column = (int)across; column <= ceil(across); column++)
            sum += (1 - fabs(row - down)) * (1 - fabs(column - across)) * colour_at(image, colour, row, column);
    return sum;
}

/* The input is 20 x 12, and the resized image should lie in the rectangle `at`. */
static void check_preprocessing(dn_options device, int channels, dn_image image, dn_fit fit, window at)
{
    enum { width = 20, height = 12, pixels = width * height };
    static const double luma[] = {.299, .587, .114};
    float got[3 * pixels], wanted[3 * pixels] = {0};
    for (int c = 0; c < 3; c++)
        for (int i = 0; i < pixels; i++) {
            double value = resized_at(&image, at, c, i / width - at.top, i % width - at.left);
            wanted[c % channels * pixels + i] += (float)(channels == 1 ? luma[c] * value : value);
        }
    dn_net *net = load((model){.cfg = cfg_of(width, height, channels, "[empty]")}, device);
    dn_class best;
    dn_error error;
    CHECK_OK(dn_classify(net, &image, &(dn_classify_options){fit}, &best, 1, &error));
    CHECK_OK(dn_net_read(net, 0, got, 1, &error));
    dn_net_free(net);
    check_values(test_text("%d x %d, format %d, fit %d", image.width, image.height, image.format, fit), got, wanted,
                 (size_t)channels * pixels, 1e-4);
}

static const window whole = {0, 0, 20, 12};

DEVICE_TEST(every_format_and_stride_gives_rgb_or_grey)
{
    for (dn_format format = DN_RGB; format <= DN_GREY; format++)
        for (int gap = 0; gap <= 5; gap += 5)
            for (int channels = 1; channels <= 3; channels += 2)
                check_preprocessing(device, channels, random_image(37, 23, format, gap), DN_FIT_STRETCH, whole);
}

DEVICE_TEST(stretching_takes_any_size)
{
    static const int sizes[][2] = {{20, 12}, {1, 1}, {1, 30}, {50, 1}, {3, 2}, {101, 67}, {19 * 300 + 1, 2}};
    for (int i = 0; i < COUNT(sizes); i++)
        check_preprocessing(device, 3, random_image(sizes[i][0], sizes[i][1], DN_RGB, 0), DN_FIT_STRETCH, whole);
}

DEVICE_TEST(a_letterbox_is_centred_on_grey)
{
    check_preprocessing(device, 3, random_image(40, 15, DN_RGB, 0), DN_FIT_LETTERBOX, (window){0, 2, 20, 7});
    check_preprocessing(device, 3, random_image(3, 4, DN_BGRA, 3), DN_FIT_LETTERBOX, (window){5, 0, 9, 12});
    check_preprocessing(device, 1, random_image(10, 6, DN_GREY, 0), DN_FIT_LETTERBOX, whole);
    check_preprocessing(device, 3, random_image(96, 2, DN_RGB, 0), DN_FIT_LETTERBOX, (window){0, 5, 20, 1});
}

DEVICE_TEST(a_crop_takes_the_centre_and_is_the_default_of_classifiers)
{
    check_preprocessing(device, 3, random_image(40, 15, DN_RGB, 0), DN_FIT_CROP, (window){-6, 0, 32, 12});
    check_preprocessing(device, 3, random_image(30, 41, DN_BGR, 1), DN_FIT_DEFAULT, (window){0, -7, 20, 27});
}

DEVICE_TEST(classes_come_best_first)
{
    const float biases_then_weights[10] = {.1f, .7f, -2, .9f, .3f};
    const char *cfg = cfg_of(1, 1, 1, "[conv] filters=5 activation=linear");
    dn_net *net = load(model_of(cfg, biases_then_weights, 10), device);
    dn_image image = random_image(3, 3, DN_RGB, 0);
    dn_class best[3];
    dn_error error;
    CHECK_OK(dn_classify(net, &image, NULL, best, 3, &error));
    dn_net_free(net);
    CHECK(best[0].class_id == 3 && best[1].class_id == 1 && best[2].class_id == 4);
    CHECK_NEAR(best[1].score, .7, 1e-6);
}
