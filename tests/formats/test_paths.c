/* Paths are UTF-8 on every system. */
#include "../support/harness.h"

#include <stdio.h>

#define NAME "\xe7\x8a\xac-\xc3\xa9.ppm"

static FILE *open_natively(void)
{
#ifdef _WIN32
    return _wfopen(L"\x72ac-\xe9.ppm", L"rb");
#else
    return fopen(NAME, "rb");
#endif
}

TEST(a_file_may_have_any_letters_in_its_name)
{
    unsigned char pixel[] = {1, 2, 3};
    dn_image image;
    dn_error error;
    CHECK_OK(dn_image_save(&(dn_image){.pixels = pixel, .width = 1, .height = 1}, NAME, NULL, &error));
    FILE *file = open_natively();
    CHECK(file && !fclose(file));
    CHECK_OK(dn_image_load(&image, NAME, NULL, &error));
    CHECK(image.width == 1 && image.pixels[2] == 3);
    dn_image_free(&image);
}
