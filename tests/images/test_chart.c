/* The chart of a run. */
#include "../support/training.h"

#include <limits.h>
#include <math.h>
#include <string.h>

enum { WIDTH = 500, HEIGHT = 300 };

/* A loss that falls and a score that rises, but for one point of the caller's at iteration 10 * `place`. */
static dn_image chart_with(int place, float loss, float score)
{
    dn_chart_point points[10];
    for (int i = 0; i < COUNT(points); i++)
        points[i] = (dn_chart_point){10 * i + 10, 4 - .2f * (float)i, .05f * (float)i};
    points[place - 1] = (dn_chart_point){10 * place, loss, score};
    dn_image image = noise_image((uint64_t)place, WIDTH, HEIGHT);
    dn_draw_chart(&image, points, COUNT(points), 100, NULL);
    return image;
}

/* The centre of the pixels in which two charts differ, as fractions. They must be few. */
static dn_box difference(dn_image a, dn_image b)
{
    float x = 0, y = 0, count = 0;
    for (int row = 0; row < HEIGHT; row++)
        for (int column = 0; column < WIDTH; column++) {
            int at = 3 * (row * WIDTH + column);
            if (memcmp(a.pixels + at, b.pixels + at, 3))
                x += (float)column, y += (float)row, count++;
        }
    CHECK(count > 0 && count < WIDTH * HEIGHT / 20.);
    return (dn_box){x / count / WIDTH, y / count / HEIGHT, 0, 0};
}

TEST(a_chart_puts_later_points_to_the_right_and_greater_ones_higher)
{
    dn_image usual = chart_with(1, 4, 0);
    CHECK(difference(usual, chart_with(3, 3.6f, .3f)).x < .4f && difference(usual, chart_with(8, 2.6f, .1f)).x > .6f);
    CHECK(difference(usual, chart_with(5, 3.2f, .4f)).y < difference(usual, chart_with(5, 3.2f, 0)).y);
    CHECK(difference(usual, chart_with(10, 3.9f, .45f)).y < difference(usual, chart_with(10, .1f, .45f)).y);
}

TEST(an_infinite_loss_is_left_out_of_a_chart_as_nan_is)
{
    CHECK(!memcmp(chart_with(5, INFINITY, .2f).pixels, chart_with(5, NAN, .2f).pixels, 3 * WIDTH * HEIGHT));
}

TEST(a_chart_of_any_points_stays_inside_any_image)
{
    const dn_chart_point points[] = {{0, 0, 0},       {5, NAN, NAN},        {3, INFINITY, 7},
                                     {-9, 1e30f, -1}, {INT_MAX, 1e-30f, 1}, {INT_MIN, -1, INFINITY}};
    const int sides[] = {1, 9, 130}, lengths[] = {0, 1, INT_MAX};
    for (int i = 0; i < COUNT(sides) * COUNT(lengths); i++)
        for (int count = 0; count <= COUNT(points); count++) {
            int side = sides[i % 3], stride = 3 * (side + 2);
            dn_image frame = flat_image(side + 2, side + 2, 77, 77, 77);
            dn_image inner = {.pixels = frame.pixels + stride + 3, .width = side, .height = side, .stride = stride};
            dn_draw_chart(&inner, points, count, lengths[i / 3], NULL);
            for (int j = 0; j < side + 2; j++)
                CHECK(frame.pixels[3 * j] == 77 && frame.pixels[(side + 1) * stride + 3 * j] == 77 &&
                      frame.pixels[j * stride] == 77 && frame.pixels[j * stride + stride - 1] == 77);
        }
}
