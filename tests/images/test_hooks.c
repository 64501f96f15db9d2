/* A host's decoder and glyphs, and the images that only they or options give: four channels, and 16 bits. */
#include "../support/files.h"
#include "../support/training.h"

/* What the test's decoder gives for any file that starts with "II", as a TIFF does. */
typedef struct fake_image {
    dn_shape shape;
    int bits;
    const void *samples;
    void *given; /* the memory that the library gave for them */
} fake_image;

static dn_status decode_fake(void *user, dn_image_file *file, dn_error *error)
{
    fake_image *fake = user;
    if (memcmp(file->bytes, "II", 2) != 0)
        return DN_OK;
    if (!fake->samples) {
        snprintf(error->message, sizeof error->message, "the strips are missing");
        return DN_ERROR_FORMAT;
    }
    fake->given = file->allocate(file, fake->shape.width, fake->shape.height, fake->shape.channels, fake->bits);
    if (fake->given)
        memcpy(fake->given, fake->samples, size_of(fake->shape) * fake->bits / 8);
    return DN_OK;
}

static const char *tiff_with_orientation(int orientation)
{
    unsigned char bytes[] = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0?\0\0\0\0\0\0";
    bytes[18] = (unsigned char)orientation;
    return write_file("a.tif", bytes, sizeof bytes);
}

static dn_status load_fake(dn_image *image, fake_image *fake, int orientation, dn_image_options options,
                           dn_error *error)
{
    options.hooks = &(dn_hooks){.user = fake, .decode = decode_fake};
    return dn_image_load_as(image, tiff_with_orientation(orientation), &options, error);
}

static void check_pixels(dn_image *image, const char *wanted, size_t bytes)
{
    CHECK((size_t)image->stride * image->height == bytes && !memcmp(image->pixels, wanted, bytes));
    dn_image_free(image);
}

TEST(a_hook_decodes_into_the_image_itself_unless_that_must_be_turned)
{
    fake_image fake = {{2, 1, 3}, 8, "\1\2\3\4\5\6", NULL};
    dn_image image;
    dn_error error;
    CHECK_OK(load_fake(&image, &fake, 1, (dn_image_options){0}, &error));
    CHECK(image.pixels == fake.given);
    check_pixels(&image, "\1\2\3\4\5\6", 6);
    CHECK_OK(load_fake(&image, &fake, 8, (dn_image_options){0}, &error));
    CHECK(image.width == 1 && image.height == 2);
    check_pixels(&image, "\4\5\6\1\2\3", 6);
}

TEST(a_hook_may_decline_or_fail_and_its_sizes_are_checked)
{
    fake_image fake = {{1 << 16, 1 << 16, 3}, 8, NULL, NULL};
    dn_image image;
    dn_error error;
    const char *path = write_image("a.png", flat_image(1, 1, 7, 8, 9));
    CHECK_OK(dn_image_load(&image, path, &(dn_hooks){.user = &fake, .decode = decode_fake}, &error));
    check_pixels(&image, "\7\10\11", 3);
    load_fake(&image, &fake, 1, (dn_image_options){0}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "a.tif: the strips are missing");
    fake.samples = "";
    load_fake(&image, &fake, 1, (dn_image_options){0}, &error);
    CHECK_ERROR(error, DN_ERROR_FORMAT, "a.tif: it is 65536 x 65536");
}

TEST(a_sample_range_spreads_16_bit_samples_over_the_bytes)
{
    const uint16_t samples[] = {29000, 100, 30000, 1100, 31001, 9000}; /* grey, and a fourth channel */
    fake_image fake = {{3, 1, 2}, 16, samples, NULL};
    dn_image image;
    dn_image_info info;
    dn_error error;
    CHECK_OK(load_fake(&image, &fake, 1, (dn_image_options){4, {29000, 31000, 100, 5100}, NULL}, &error));
    check_pixels(&image, "\0\0\0\0\x80\x80\x80\x33\xff\xff\xff\xff", 12);
    load_fake(&image, &fake, 1, (dn_image_options){.channels = 4}, &error);
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "its fourth channel", "sample_range=0,16383");
    load_fake(&image, &fake, 1, (dn_image_options){4, {29000, 31000}, NULL}, &error);
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "its fourth channel");
    CHECK_OK(load_fake(&image, &fake, 1, (dn_image_options){4, {0, 0, 100, 5100}, NULL}, &error));
    dn_image_free(&image);
    CHECK_OK(dn_image_inspect(&info, "a.tif", &(dn_hooks){.user = &fake, .decode = decode_fake}, &error));
    CHECK(info.bits == 16 && info.shape.channels == 2);
    CHECK(!memcmp(info.sample_range, (int[]){29000, 31001, 100, 9000}, sizeof info.sample_range));
}

TEST(a_cfg_gives_the_options_for_its_images)
{
    const char *cfg = cfg_of(4, 4, 4, "sample_range=10,4095 [avgpool]");
    dn_net *net = load(model_of(cfg, NULL, 0), (dn_options){.threads = 1});
    const dn_image_options options = dn_net_info(net)->image;
    dn_image image;
    dn_error error;
    CHECK(options.channels == 4 && !memcmp(options.sample_range, (int[]){10, 4095, 10, 4095}, 4 * sizeof(int)));
    dn_image_load_as(&image, write_image("a.png", flat_image(1, 1, 0, 0, 0)), &options, &error);
    CHECK_ERROR(error, DN_ERROR_UNSUPPORTED, "a.png: it has no fourth channel");
    dn_net_free(net);
    CHECK_ERROR(load_error(write_text("a.cfg", replaced(cfg, "10,4095", "4095,10")), NULL), DN_ERROR_FORMAT,
                "sample_range", "the lowest sample and the highest");
}

TEST(a_jpeg_and_a_png_are_described_from_their_headers)
{
    for (int i = 0; i < 2; i++) {
        const file_content whole = read_file(write_image(i ? "a.png" : "a.jpg", noise_image(1, 96, 64)));
        dn_image_info info;
        dn_error error;
        CHECK_OK(dn_image_inspect(&info, write_file("cut", whole.bytes, whole.count / 2), NULL, &error));
        CHECK(info.shape.width == 96 && info.shape.height == 64 && info.bits == 8 && info.orientation == 1);
    }
}

static dn_image noise_with_alpha(int width, int height, dn_format format)
{
    return (dn_image){
        .pixels = noise_image(3, 2 * width, height).pixels, .width = width, .height = height, .format = format};
}

DEVICE_TEST(a_network_of_four_channels_sees_the_alpha)
{
    const dn_image image = noise_with_alpha(8, 6, DN_BGRA), rgb = noise_image(1, 8, 6);
    float got[4 * 48], wanted[4 * 48];
    dn_class best;
    dn_error error;
    for (int i = 0; i < COUNT(wanted); i++)
        wanted[i] = (float)image.pixels[i % 48 * 4 + (i < 3 * 48 ? 2 - i / 48 : 3)] / 255;
    dn_net *net = load(model_of(cfg_of(8, 6, 4, "[maxpool] size=1 stride=1"), NULL, 0), device);
    CHECK_OK(dn_classify(net, &image, NULL, &best, 1, &error));
    CHECK_OK(dn_net_read(net, 0, got, 1, &error));
    check_values("the input", got, wanted, COUNT(wanted), 1e-5);
    dn_classify(net, &rgb, NULL, &best, 1, &error);
    CHECK_ERROR(error, DN_ERROR_ARGUMENT, "DN_RGBA");
    dn_net_free(net);
}

DEVICE_TEST(training_jitters_the_colours_but_not_the_fourth_channel)
{
    const dn_image image = noise_with_alpha(8, 8, DN_RGBA);
    const char *layers = "[conv] filters=6 activation=linear [yolo] classes=1 anchors=2,2 jitter=0";
    const char *cfg = replaced(training_cfg(8, 8, "hue=.4", layers), "channels=3", "channels=4");
    dn_dataset *dataset = dataset_of(image, &(dn_label){{.5f, .5f, .5f, .5f}, 0}, 1);
    dn_trainer *trainer = trainer_on(device, untrained_model(cfg), dataset);
    dn_image seen;
    dn_error error;
    int changed_colours = 0;
    take_steps(trainer, 1);
    CHECK_OK(dn_trainer_preview(trainer, 0, &seen, NULL, &error));
    for (int i = 0; i < 4 * 64; i++) {
        changed_colours += seen.pixels[i] != image.pixels[i];
        CHECK(i % 4 < 3 || seen.pixels[i] == image.pixels[i]);
    }
    CHECK(seen.format == DN_RGBA && changed_colours > 64);
    dn_image_free(&seen);
    dn_trainer_free(trainer);
    dn_dataset_free(dataset);
}

/* Renders any name as a solid bar of 30 pixels, and counts the calls. */
static int render_bar(void *user, const char *name, int height, dn_glyphs *glyphs)
{
    ++*(int *)user;
    *glyphs = (dn_glyphs){memset(test_memory((size_t)30 * height), 255, (size_t)30 * height), 30};
    return *name != '-';
}

static int black_pixels_of(const char *name, int *calls)
{
    const dn_detection found = {.box = {.5f, .6f, .8f, .4f}, .score = -1};
    const dn_draw_options options = {.names = &(dn_names){&name, 1, NULL}, .glyphs = render_bar, .user = calls};
    dn_image image = flat_image(100, 60, 255, 255, 255);
    dn_error error;
    int count = 0;
    CHECK_OK(dn_draw(&image, &(dn_detections){.items = &found, .count = 1}, &options, &error));
    for (int i = 0; i < 100 * 60; i++)
        count += image.pixels[3 * i] == 0;
    return count;
}

TEST(a_name_in_another_script_is_drawn_with_the_host_s_glyphs)
{
    int calls = 0;
    CHECK(black_pixels_of("\xe7\x8a\xac", &calls) == 30 * 15 && calls == 1);
    CHECK(black_pixels_of("-\xe7\x8a\xac", &calls) == black_pixels_of("class 0", &calls) && calls == 2);
}
