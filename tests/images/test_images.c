/* Loading and saving images. */
#include <stdlib.h>

#include "../support/files.h"
#include "../support/training.h"

#define BYTES(literal)                                                                                                 \
    (file) { (const unsigned char *)literal, sizeof literal - 1 }

typedef struct file {
    const unsigned char *bytes;
    size_t size;
} file;

enum { TILE = 8, WIDTH = 3 * TILE, HEIGHT = 2 * TILE };

/* The colour of tile 0 to 5, in reading order. */
static int tile_colour(int tile, int c) { return c == 0 ? 20 + 40 * tile : c == 1 ? 220 - 30 * tile : 60; }

/* Six tiles, with 5 spare bytes after each row. A grey image has their red. */
static dn_image tiles(dn_format format)
{
    int bytes = format == DN_GREY ? 1 : format >= DN_RGBA ? 4 : 3, stride = WIDTH * bytes + 5;
    dn_image image = {.pixels = test_memory((size_t)stride * HEIGHT),
                      .width = WIDTH,
                      .height = HEIGHT,
                      .stride = stride,
                      .format = format};
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            for (int c = 0; c < 3 && c < bytes; c++)
                image.pixels[y * stride + x * bytes + (format == DN_BGR || format == DN_BGRA ? 2 - c : c)] =
                    (unsigned char)tile_colour(y / TILE * 3 + x / TILE, c);
    return image;
}

/* `order` lists the tiles as they should appear, `across` in a row. */
static void check_tiles(const char *path, const char *order, int across, int grey)
{
    dn_image image;
    dn_error error;
    CHECK_OK(dn_image_load(&image, path, NULL, &error));
    CHECK(image.format == DN_RGB && image.width == across * TILE && image.height == 6 / across * TILE);
    int tolerance = strstr(path, ".j") || strstr(path, ".J") ? 6 : 0;
    for (int i = 0; i < 6; i++)
        for (int c = 0; c < 3; c++) {
            int x = i % across * TILE + TILE / 2, y = i / across * TILE + TILE / 2;
            if (abs(image.pixels[y * image.stride + 3 * x + c] - tile_colour(order[i] - '0', grey ? 0 : c)) > tolerance)
                FAIL("%s does not show tile %c in place %d", path, order[i], i);
        }
    dn_image_free(&image);
}

static file saved_tiles(const char *path)
{
    enum { room = 1 << 14 };
    dn_image image = tiles(DN_RGB);
    dn_error error;
    CHECK_OK(dn_image_save(&image, path, NULL, &error));
    unsigned char *bytes = test_memory(room);
    FILE *stream = fopen(path, "rb");
    CHECK(stream);
    file result = {bytes, fread(bytes, 1, room, stream)};
    fclose(stream);
    return result;
}

static file inserted(file whole, size_t at, file part)
{
    unsigned char *bytes = test_memory(whole.size + part.size);
    memcpy(bytes, whole.bytes, at);
    memcpy(bytes + at, part.bytes, part.size);
    memcpy(bytes + at + part.size, whole.bytes + at, whole.size - at);
    return (file){bytes, whole.size + part.size};
}

/* Adds an EXIF block of two entries, 38 bytes. stb does not check a PNG's CRC. */
static file with_orientation(file encoded, int orientation, int big_endian)
{
    unsigned char little[] = "II*\0\x08\0\0\0\2\0"
                             "\0\1\3\0\1\0\0\0\6\0\0\0"
                             "\x12\1\3\0\1\0\0\0?\0\0\0"
                             "\0\0\0\0";
    unsigned char big[] = "MM\0*\0\0\0\x08\0\2"
                          "\1\0\0\3\0\0\0\1\0\6\0\0"
                          "\1\x12\0\3\0\0\0\1\0?\0\0"
                          "\0\0\0\0";
    little[30] = big[31] = (unsigned char)orientation;
    file tiff = {big_endian ? big : little, sizeof big - 1};
    if (encoded.bytes[0] == 0xff) /* after the JFIF segment and another APP1 */
        return inserted(encoded, 20,
                        inserted(BYTES("\xff\xe1\0\x0chttp://ns.\xff\xe1\0\x2e"
                                       "Exif\0\0"),
                                 24, tiff));
    return inserted(encoded, 33,
                    inserted(BYTES("\0\0\0\x26"
                                   "eXIf----"),
                             8, tiff));
}

static dn_error image_error(file encoded)
{
    dn_image image;
    dn_error error;
    if (!dn_image_load(&image, write_file("my.jpg", encoded.bytes, encoded.size), NULL, &error))
        FAIL("a bad image of %zu bytes loads", encoded.size);
    CHECK(!image.pixels && !image.memory);
    CHECK_CONTAINS(error.message, "my.jpg: ");
    return error;
}

static void check_two_pixels(file encoded, const char *rgb)
{
    dn_image image;
    dn_error error;
    CHECK_OK(dn_image_load_memory(&image, encoded.bytes, encoded.size, NULL, &error));
    int same = image.width == 2 && image.height == 1 && !memcmp(image.pixels, rgb, 6);
    dn_image_free(&image);
    if (!same)
        FAIL("the image of %zu bytes that starts with %.2s has other pixels", encoded.size, encoded.bytes);
}

/* A PNG of 2 x 1 pixels, with its one row not compressed. */
static file png_of(int depth, int type, file chunks, file row)
{
    unsigned char start[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\2\0\0\0\1??\0\0\0----";
    unsigned char data[] = "\0\0\0?IDAT\x78\1\1?\0?\xff\0--------\0\0\0\0IEND----";
    start[24] = (unsigned char)depth;
    start[25] = (unsigned char)type;
    data[3] = (unsigned char)(row.size + 12);
    data[11] = (unsigned char)(row.size + 1);
    data[13] = (unsigned char)~data[11];
    return inserted(inserted(inserted(BYTES(data), 16, row), 0, chunks), 0, BYTES(start));
}

TEST(every_pixel_format_is_saved_in_every_file_format)
{
    static const char *const paths[] = {"a.ppm", "a.png", "a.bmp", "a.jpg", "a.JPEG", "v1.2 [\xe7\x8a\xac] $(x).PNG"};
    for (dn_format format = DN_RGB; format <= DN_GREY; format++)
        for (int i = 0; i < COUNT(paths); i++) {
            dn_image image = tiles(format);
            dn_error error;
            CHECK_OK(dn_image_save(&image, paths[i], NULL, &error));
            check_tiles(paths[i], "012345", 3, format == DN_GREY);
        }
    CHECK(!memcmp(saved_tiles("a.ppm").bytes, "P6\n24 16\n255\n\x14\xdc\x3c", 16));
    CHECK(!memcmp(saved_tiles("a.png").bytes, "\x89PNG", 4) && !memcmp(saved_tiles("a.bmp").bytes, "BM", 2));
    CHECK(!memcmp(saved_tiles("a.JPEG").bytes, "\xff\xd8", 2));
}

TEST(an_image_that_cannot_be_saved_says_why)
{
    dn_image image = tiles(DN_RGB);
    dn_error error = {DN_OK, ""};
    dn_image_save(&image, "a.webp", NULL, &error);
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "a.webp", ".jpg, .png, .bmp or .ppm");
    dn_image_save(&image, "absent/a.png", NULL, &error);
    CHECK_ERROR(error, DN_ERROR_FILE, "absent/a.png", "no such file or folder");
    image.stride = WIDTH;
    dn_image_save(&image, "a.png", NULL, &error);
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "stride of 24", "72");
}

TEST(every_exif_orientation_is_turned_upright)
{
    static const char *const orders[] = {"012345", "012345", "210543", "543210", "345012",
                                         "031425", "304152", "524130", "251403", "012345"}; /* 0 and 9 mean nothing */
    for (int variant = 0; variant < 4; variant++)
        for (int orientation = 0; orientation < COUNT(orders); orientation++) {
            const char *path = test_text("orientation-%d.%s", orientation, variant / 2 ? "png" : "jpg");
            file encoded = with_orientation(saved_tiles(path), orientation, variant % 2);
            check_tiles(write_file(path, encoded.bytes, encoded.size), orders[orientation],
                        orientation > 4 && orientation < 9 ? 2 : 3, 0);
        }
}

TEST(damaged_exif_does_not_lose_the_image)
{
    file encoded = with_orientation(saved_tiles("a.jpg"), 6, 0);
    for (size_t at = 38; at < 44 + 38; at++) {
        unsigned char *bytes = memcpy(test_memory(encoded.size), encoded.bytes, encoded.size);
        dn_image image;
        dn_error error;
        bytes[at] = 0xff;
        CHECK_OK(dn_image_load_memory(&image, bytes, encoded.size, NULL, &error));
        dn_image_free(&image);
    }
}

TEST(every_form_of_ppm_and_pgm_is_read)
{
    const char *colour = "\xff\0\x33\x20\x0a\x23", *grey = "\x33\x33\x33\xff\xff\xff";
    check_two_pixels(BYTES("P6 2 1 255\n\xff\0\x33\x20\x0a\x23"), colour);
    check_two_pixels(BYTES("P6\n# 9 9\n2\t1 # x\n255\n\xff\0\x33\x20\x0a\x23\n"), colour);
    check_two_pixels(BYTES("P6 2 1 65535\n\xff\xff\0\0\x33\x30\x20\x20\x0a\x0a\x23\x23"), colour);
    check_two_pixels(BYTES("P3\r\n2 1\r\n255\r\n255 0 51\r\n32 10 35"), colour);
    check_two_pixels(BYTES("P5 2 1 255\n\x33\xff"), grey);
    check_two_pixels(BYTES("P5 2 1 1000\n\0\xc8\3\xe8"), grey);
    check_two_pixels(BYTES("P2 2 1 15 3 15\n"), grey);
}

TEST(grey_deep_palette_and_alpha_pngs_become_rgb)
{
    const char *colour = "\1\2\3\4\5\6", *grey = "\x33\x33\x33\xff\xff\xff";
    check_two_pixels(png_of(4, 0, BYTES(""), BYTES("\x3f")), grey);
    check_two_pixels(png_of(16, 0, BYTES(""), BYTES("\x33\x30\xff\xff")), grey);
    check_two_pixels(png_of(8, 4, BYTES(""), BYTES("\x33\0\xff\x80")), grey);
    check_two_pixels(png_of(8, 6, BYTES(""), BYTES("\1\2\3\0\4\5\6\x80")), colour);
    check_two_pixels(png_of(16, 2, BYTES(""), BYTES("\1\0\2\0\3\0\4\0\5\0\xc0\0")), "\1\2\3\4\5\xc0");
    check_two_pixels(png_of(8, 3, BYTES("\0\0\0\6PLTE\4\5\6\1\2\3----"), BYTES("\1\0")), colour);
}

TEST(an_image_is_known_by_its_content_and_may_have_a_tail)
{
    for (int i = 0; i < 2; i++) {
        file encoded = saved_tiles(i ? "a.png" : "a.jpg");
        encoded = inserted(encoded, encoded.size, BYTES("a video, as phones add"));
        check_tiles(write_file("either.jpg", encoded.bytes, encoded.size), "012345", 3, 0);
    }
}

TEST(an_image_cut_anywhere_is_an_error)
{
    static const char *const paths[] = {"a.jpg", "a.png", "a.bmp", "a.ppm"};
    for (int i = 0; i < COUNT(paths); i++) {
        file whole = saved_tiles(paths[i]);
        for (size_t size = 1; size < whole.size - 4; size++) {
            dn_error error = image_error((file){whole.bytes, size});
            CHECK_ERROR(error, DN_ERROR_FORMAT, size > 12 ? "cut short" : "image");
        }
    }
}

/* stb_image reads 128 bytes at a time, and makes up zeros after the end of its input. */
TEST(a_large_image_cut_in_its_pixel_data_is_an_error)
{
    static const char *const paths[] = {"a.jpg", "a.png", "a.bmp"};
    for (int i = 0; i < COUNT(paths); i++) {
        const file_content whole = read_file(write_image(paths[i], noise_image(1, 64, 48)));
        for (size_t missing = 5; missing < whole.count - 100; missing += missing < 300 ? 1 : 127)
            CHECK_ERROR(image_error((file){(unsigned char *)whole.bytes, whole.count - missing}), DN_ERROR_FORMAT,
                        "cut short");
    }
}

TEST(a_jpeg_with_all_its_pixels_needs_no_end_marker_and_may_have_stray_bytes)
{
    const file whole = saved_tiles("a.jpg");
    for (size_t missing = 1; missing <= 2; missing++)
        check_tiles(write_file("open.jpg", whole.bytes, whole.size - missing), "012345", 3, 0);
    for (size_t at = 2; at + 1 < whole.size; at++)
        if (whole.bytes[at] == 0xff && (whole.bytes[at + 1] == 0xc4 || whole.bytes[at + 1] >= 0xd9)) {
            const file stray = inserted(whole, at, BYTES("\1\2\3"));
            check_tiles(write_file("stray.jpg", stray.bytes, stray.size), "012345", 3, 0);
        }
}

TEST(a_gif_a_tga_or_a_16_bit_png_that_is_cut_is_an_error)
{
    const struct {
        file whole;
        size_t trailer; /* bytes after the pixel data, whose loss does no harm */
    } cases[] = {
        {BYTES("GIF89a\2\0\1\0\x80\0\0\1\2\3\4\5\xc0,\0\0\0\0\2\0\1\0\0\2\2\x44\x0a\0;"), 2},
        {BYTES("\0\0\2\0\0\0\0\0\0\0\0\0\2\0\1\0\x18\0\3\2\1\xc0\5\4"), 0},
        {BYTES("\0\0\x0a\0\0\0\0\0\0\0\0\0\2\0\1\0\x18\0\1\3\2\1\xc0\5\4"), 0}, /* run-length encoded */
        {png_of(16, 2, BYTES(""), BYTES("\1\0\2\0\3\0\4\0\5\0\xc0\0")), 4},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        check_two_pixels(cases[i].whole, "\1\2\3\4\5\xc0");
        for (size_t size = 1; size < cases[i].whole.size - cases[i].trailer; size++)
            CHECK_ERROR(image_error((file){cases[i].whole.bytes, size}), DN_ERROR_FORMAT, size > 18 ? "cut short" : "");
    }
}

TEST(a_corrupt_image_says_so)
{
    CHECK_ERROR(image_error(png_of(7, 2, BYTES(""), BYTES("\1\2"))), DN_ERROR_FORMAT, "damaged");
    CHECK_ERROR(image_error(BYTES("P6 two 1 255\n123456")), DN_ERROR_FORMAT, "header is damaged");
    CHECK_ERROR(image_error(BYTES("P6 2 1 0\n123456")), DN_ERROR_FORMAT, "header is damaged");
    CHECK_ERROR(image_error(BYTES("P6 0 1 255\n")), DN_ERROR_FORMAT, "0 x 1");
    CHECK_ERROR(image_error(BYTES("P6 99999999999 99999999999 255\n")), DN_ERROR_FORMAT, "400000000 pixels");
    CHECK_ERROR(image_error(BYTES("P6 20000 20000 255\n123")), DN_ERROR_FORMAT, "cut short");

    file bmp = saved_tiles("a.bmp");
    ((unsigned char *)bmp.bytes)[30] = 1; /* run lengths */
    CHECK_ERROR(image_error(bmp), DN_ERROR_FORMAT, "RLE", "save the image again");
}

TEST(a_jpeg_with_too_many_codes_is_refused)
{
    file whole = saved_tiles("a.jpg");
    file table =
        inserted(BYTES("\xff\xc4\2\x11\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xff\xff"), 21, (file){test_memory(510), 510});
    CHECK_ERROR(image_error(inserted(whole, 20, table)), DN_ERROR_FORMAT, "damaged", "again");
    CHECK_ERROR(image_error(inserted(whole, whole.size - 2, table)), DN_ERROR_FORMAT, "damaged", "again");
}

TEST(another_file_in_place_of_an_image_is_identified)
{
    CHECK_ERROR(image_error(BYTES("RIFF\x24\0\0\0WEBPVP8 ")), DN_ERROR_UNSUPPORTED, "WebP", "convert it");
    CHECK_ERROR(image_error(BYTES("\0\0\0\x18"
                                  "ftypheic\0\0\0\0")),
                DN_ERROR_UNSUPPORTED, "HEIC", "convert it");
    CHECK_ERROR(image_error(BYTES("\0\0\0\x1c"
                                  "ftypavif\0\0\0\0")),
                DN_ERROR_UNSUPPORTED, "AVIF", "convert it");
    CHECK_ERROR(image_error(BYTES("\0\0\0\x0cjP  \r\n\x87\n")), DN_ERROR_UNSUPPORTED, "JPEG 2000", "convert it");
    CHECK_ERROR(image_error(BYTES("II*\0\x08\0\0\0")), DN_ERROR_UNSUPPORTED, "TIFF", "convert it");
    CHECK_ERROR(image_error(BYTES("MM\0*\0\0\0\x08")), DN_ERROR_UNSUPPORTED, "TIFF", "convert it");
    CHECK_ERROR(image_error(BYTES("\0\0\0\x20"
                                  "ftypisom\0\0\2\0")),
                DN_ERROR_FORMAT, "video");
    CHECK_ERROR(image_error(BYTES("<!DOCTYPE html>")), DN_ERROR_FORMAT, "HTML page");
    CHECK_ERROR(image_error(BYTES("BMW/1.jpg\nBMW/2.jpg\n")), DN_ERROR_FORMAT, "it is text");
    CHECK_ERROR(image_error(BYTES("")), DN_ERROR_FORMAT, "empty");
}

/* The red of the second pixel, or -1 if the file is refused as nearly black. */
static int second_pixel(file content)
{
    dn_image image;
    dn_error error;
    if (dn_image_load_memory(&image, content.bytes, content.size, NULL, &error)) {
        CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "4095 of 65535", "nearly black");
        CHECK(!image.memory);
        return -1;
    }
    const int red = image.pixels[3];
    dn_image_free(&image);
    return red;
}

TEST(unscaled_samples_in_a_16_bit_pgm_are_refused)
{
    CHECK(second_pixel(BYTES("P2 2 1 65535 100 4095\n")) == -1);
    CHECK(second_pixel(BYTES("P2 2 1 4095 100 4095\n")) == 255); /* the file gives its white */
    CHECK(second_pixel(BYTES("P2 2 1 65535 257 771\n")) == 3);   /* a dark image, widened from 8 bits */
}

TEST(unscaled_samples_in_a_16_bit_png_are_refused)
{
    CHECK(second_pixel(png_of(16, 0, BYTES(""), BYTES("\0\x64\x0f\xff"))) == -1);
    CHECK(second_pixel(png_of(16, 0, BYTES(""), BYTES("\0\x64\xc0\0"))) == 192);
}

TEST(nv12s_chroma_has_the_stride_of_its_luma_even_if_that_is_odd)
{
    enum { SIDE = 4, STRIDE = 5, ROWS = SIDE + SIDE / 2 };
    unsigned char bytes[ROWS * STRIDE];
    for (int i = 0; i < COUNT(bytes); i++)
        bytes[i] = i % STRIDE < SIDE ? 128 : 255;
    const dn_image grey = dn_image_view(bytes, SIDE, SIDE, STRIDE, DN_NV12);
    float planes[3 * SIDE * SIDE];
    CHECK(!dn_image_to_planes(&grey, (dn_shape){SIDE, SIDE, 3}, planes, NULL));
    for (int i = 0; i < COUNT(planes); i++)
        CHECK_NEAR(planes[i], (128 - 16) / 219., 1e-3);
}
