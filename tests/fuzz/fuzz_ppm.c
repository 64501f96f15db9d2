/* Any bytes as a PPM or PGM. One that loads is saved, and loads again as the same. */
#include "fuzz.h"

static void run(file_content input)
{
    dn_image image, again;
    dn_error error;
    if (input.count >= 2 && (*input.bytes != 'P' || !input.bytes[1] || !strchr("2356", input.bytes[1])))
        memcpy(input.bytes, "P6", 2); /* the other formats are stb's */
    if (!succeeds(dn_image_load_memory(&image, input.bytes, input.count, fuzz_hooks(), &error), &error))
        return;
    CHECK(image.width > 0 && image.height > 0 && (size_t)image.width * image.height <= input.count);
    remove("again.ppm");
    CHECK_OK(dn_image_load(&again, write_image("again.ppm", image), fuzz_hooks(), &error));
    CHECK(again.width == image.width && again.height == image.height);
    CHECK(!memcmp(again.pixels, image.pixels, (size_t)image.stride * image.height));
    dn_image_free(&image);
    dn_image_free(&again);
}

TEST(any_ppm_loads_or_is_refused)
{
    fuzz_target target = {.run = run};
    add_text_seed(&target, "P6\n2 1\n255\nabcdef");
    add_text_seed(&target, "P6 # deep\r1 1 65535\nabcdef");
    add_text_seed(&target, "P5\n3 2\n# grey\n127\nabcdef");
    add_text_seed(&target, "P3\n1 2\n15\n0 7 15\n1 2 3\n");
    add_text_seed(&target, "P2 2 2 1000 0 10 # two\n100 1000");
    fuzz(&target);
}
