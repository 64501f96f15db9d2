/* An image inside a page: a small JPEG in base64. */
#include <math.h>
#include <stdlib.h>

#include "../images/images.h"
#include "report.h"

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-function" /* only stb's JPEG writer is used */
#endif
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include "stb_image_write.h"

typedef struct base64_writer {
    FILE *file;    /* receives the digits */
    unsigned bits; /* the last of them are not yet written */
    int pending;   /* the number of those: 0, 2 or 4 */
} base64_writer;

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static void write_base64(void *context, void *bytes, int count)
{
    base64_writer *w = context;
    for (int i = 0; i < count; i++) {
        w->bits = w->bits << 8 | ((const unsigned char *)bytes)[i];
        for (w->pending += 8; w->pending >= 6; w->pending -= 6)
            putc(digits[w->bits >> (w->pending - 6) & 63], w->file);
    }
}

int print_thumbnail(FILE *file, const dn_image *image, int longest_side)
{
    enum { QUALITY = 80 };
    double scale = fmin(1, longest_side / fmax(image->width, image->height));
    int width = (int)fmax(round(image->width * scale), 1), height = (int)fmax(round(image->height * scale), 1);
    unsigned char *rgb = malloc((size_t)width * height * 3);
    base64_writer w = {file, 0, 0};
    if (!rgb)
        return fail("out of memory");
    shrink_image(rgb, width, height, image);
    fputs("\"data:image/jpeg;base64,", file);
    stbi_write_jpg_to_func(write_base64, &w, width, height, 3, rgb, QUALITY);
    if (w.pending)
        fprintf(file, "%c%s", digits[w.bits << (6 - w.pending) & 63], w.pending == 2 ? "==" : "=");
    fputc('"', file);
    free(rgb);
    return 0;
}
