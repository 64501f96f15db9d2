/* Images to planes of floats, and back. */
#include "../support/training.h"

#include <math.h>
#include <string.h>

TEST(an_image_comes_back_from_its_planes)
{
    dn_image image = noise_image(1, 7, 5), back;
    dn_shape shape = {7, 5, 3};
    float planes[7 * 5 * 3];
    dn_error error;
    CHECK_OK(dn_image_to_planes(&image, shape, planes, &error));
    check_values("planes", planes, planes_of(image), COUNT(planes), 1e-6);
    CHECK_OK(dn_image_from_planes(&back, shape, planes, NULL, &error));
    CHECK(back.width == 7 && back.height == 5 && back.format == DN_RGB);
    CHECK(!memcmp(back.pixels, image.pixels, COUNT(planes)));
    dn_image_free(&back);
}

TEST(planes_are_stretched_as_for_a_network)
{
    for (int channels = 1; channels <= 3; channels += 2) {
        dn_net *net = load((model){.cfg = cfg_of(9, 4, channels, "[empty]")}, (dn_options){.threads = 1});
        dn_image image = noise_image(1, 7, 11);
        float planes[9 * 4 * 3], wanted[9 * 4 * 3];
        dn_class best;
        dn_error error;
        CHECK_OK(dn_classify(net, &image, &(dn_classify_options){DN_FIT_STRETCH}, &best, 1, &error));
        CHECK_OK(dn_net_read(net, 0, wanted, 1, &error));
        dn_net_free(net);
        CHECK_OK(dn_image_to_planes(&image, (dn_shape){9, 4, channels}, planes, &error));
        check_values("planes", planes, wanted, (size_t)9 * 4 * channels, 1e-5);
    }
}

TEST(any_value_gives_a_pixel_but_a_shape_may_be_refused)
{
    static const dn_shape shapes[] = {{5, 1, 2}, {0, 1, 1}, {1, -1, 3}};
    float planes[] = {-1, .2f, 2, INFINITY, NAN};
    dn_image image, source = noise_image(1, 2, 2);
    dn_error error;
    CHECK_OK(dn_image_from_planes(&image, (dn_shape){5, 1, 1}, planes, NULL, &error));
    for (size_t i = 0; i < 4; i++)
        CHECK(image.pixels[image.format == DN_GREY ? i : 3 * i] == ((const int[]){0, 51, 255, 255})[i]);
    dn_image_free(&image);
    for (int i = 0; i < COUNT(shapes); i++) {
        CHECK(dn_image_from_planes(&image, shapes[i], planes, NULL, &error) == DN_ERROR_ARGUMENT);
        CHECK(dn_image_to_planes(&source, shapes[i], planes, &error) == DN_ERROR_ARGUMENT);
    }
}
