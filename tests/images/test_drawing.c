/* Boxes and labels. */
#include <math.h>
#include <stdlib.h>

#include "../support/files.h"
#include "../support/training.h"

enum { SIDE = 200, BACKGROUND = 7, SPARE = 3 };

static const dn_box middle = {.5f, .5f, .5f, .5f};

static int pixel_bytes(dn_format format) { return format == DN_GREY ? 1 : format >= DN_RGBA ? 4 : 3; }

/* Draws one detection of class 0, and checks that the bytes between the rows stay. NULL is no name. */
static dn_image drawn(dn_format format, int side, dn_box box, const char *name)
{
    int stride = side * pixel_bytes(format) + SPARE;
    dn_image image = {.pixels = test_memory((size_t)stride * side),
                      .width = side,
                      .height = side,
                      .stride = stride,
                      .format = format};
    memset(image.pixels, BACKGROUND, (size_t)stride * side);
    const dn_draw_options options = {.names = name ? &(dn_names){&name, 1, NULL} : NULL};
    CHECK(!dn_draw(&image, &(dn_detections){.items = &(dn_detection){.box = box, .score = .87f}, .count = 1}, &options,
                   NULL));
    for (int y = 1; y <= side; y++)
        for (int i = 1; i <= SPARE; i++)
            CHECK(image.pixels[y * stride - i] == BACKGROUND);
    return image;
}

static dn_image labelled(const char *name) { return drawn(DN_RGB, SIDE, middle, name); }
static int same_pixels(dn_image a, dn_image b) { return !memcmp(a.pixels, b.pixels, (size_t)a.stride * a.height); }

static const unsigned char *pixel_at(dn_image image, int x, int y)
{
    return image.pixels + y * image.stride + x * pixel_bytes(image.format);
}

static int is_painted(dn_image image, int x, int y) { return *pixel_at(image, x, y) != BACKGROUND; }

TEST(a_box_is_drawn_on_its_edges_with_its_label_above)
{
    dn_image image = labelled("dog");
    for (int y = 50; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++) {
            int inside = x >= 50 && x < 150 && y < 150;
            CHECK(is_painted(image, x, y) == (inside && (x == 50 || x == 149 || y == 50 || y == 149)));
        }
    CHECK(is_painted(image, 50, 40) && !is_painted(image, 49, 40) && !is_painted(image, 50, 30));
}

TEST(a_label_stays_inside_the_image)
{
    dn_image image = drawn(DN_RGB, SIDE, (dn_box){1, 0, .02f, .02f}, "dog");
    CHECK(is_painted(image, SIDE - 40, 0) && is_painted(image, SIDE - 1, 14));
}

TEST(every_pixel_format_gets_the_same_drawing_and_keeps_its_alpha)
{
    dn_image rgb = labelled("dog");
    for (dn_format format = DN_BGR; format <= DN_GREY; format++) {
        dn_image image = drawn(format, SIDE, middle, "dog");
        for (int i = 0; i < SIDE * SIDE; i++) {
            const unsigned char *got = pixel_at(image, i % SIDE, i / SIDE), *wanted = pixel_at(rgb, i % SIDE, i / SIDE);
            if (format == DN_GREY)
                CHECK_NEAR(*got, .299 * wanted[0] + .587 * wanted[1] + .114 * wanted[2], 2);
            for (int c = 0; c < 3 && format != DN_GREY; c++)
                CHECK(got[format == DN_RGBA ? c : 2 - c] == wanted[c]);
            CHECK(pixel_bytes(format) < 4 || got[3] == BACKGROUND);
        }
    }
}

TEST(every_printable_character_has_a_glyph_of_its_own)
{
    dn_image images['~' + 1];
    for (int letter = ' '; letter <= '~'; letter++) {
        images[letter] = drawn(DN_GREY, 64, middle, test_text("%c", letter));
        for (int other = ' '; other < letter; other++)
            if (same_pixels(images[letter], images[other]))
                FAIL("%c looks like %c", letter, other);
    }
}

TEST(a_name_that_the_font_lacks_gives_way_to_the_nearest_label)
{
    CHECK(same_pixels(labelled("caf\xc3\xa9"), labelled("cafe")));
    CHECK(same_pixels(labelled("a\tb"), labelled("a b")));
    CHECK(same_pixels(labelled("\xe7\x8a\xac"), labelled("class 0")));
    CHECK(same_pixels(labelled(""), labelled("class 0")));
    CHECK(same_pixels(labelled(NULL), labelled("class 0")));
}

TEST(an_id_gives_its_box_a_colour_of_its_own)
{
    const dn_detections found = {.items = &(dn_detection){.box = middle}, .count = 1};
    dn_image images[3];
    dn_error error;
    for (int i = 0; i < COUNT(images); i++) {
        images[i] = flat_image(SIDE, SIDE, 0, 0, 0);
        images[i].stride = 3 * SIDE;
        CHECK_OK(dn_draw(&images[i], &found, &(dn_draw_options){.ids = &(int){1 + i % 2}}, &error));
    }
    CHECK(same_pixels(images[0], images[2]) &&
          memcmp(pixel_at(images[0], 50, 99), pixel_at(images[1], 50, 99), 3) != 0);
}

TEST(drawing_refuses_an_image_without_pixels)
{
    CHECK(dn_draw(&(dn_image){0}, &(dn_detections){0}, NULL, NULL) == DN_ERROR_ARGUMENT);
    CHECK(dn_draw_chart(&(dn_image){0}, NULL, 0, 1, NULL) == DN_ERROR_ARGUMENT);
}

TEST(a_dont_show_class_is_not_drawn)
{
    dn_image image = labelled("dont_show dog");
    for (int i = 0; i < SIDE * SIDE; i++)
        CHECK(!is_painted(image, i % SIDE, i / SIDE));
}

TEST(wild_boxes_and_long_names_stay_inside_any_image)
{
    const float values[] = {-1e30f, -1, 0, .5f, 1, 1e30f, INFINITY, NAN};
    const char *name = memset(test_memory(500), 'W', 499);
    for (int side = 1; side < 30; side *= 3)
        for (int i = 0; i < COUNT(values); i++)
            for (int j = 0; j < COUNT(values); j++)
                drawn(DN_RGB, side, (dn_box){values[i], values[j], values[j], values[i]}, name);
}
