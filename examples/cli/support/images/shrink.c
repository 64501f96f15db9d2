/* Area downscaling, for thumbnails and fingerprints. */
#include "images.h"

/* The source's pixels [range[0], range[1]) that pixel `index` covers along one axis; at least one. */
static void covered_range(int range[2], int index, int length, int source_length)
{
    range[0] = (int)((int64_t)index * source_length / length);
    range[1] = (int)((int64_t)(index + 1) * source_length / length);
    if (range[1] == range[0])
        range[1]++;
}

void shrink_image(unsigned char *rgb, int width, int height, const dn_image *image)
{
    const int channels = image->format == DN_RGBA ? 4 : 3;
    int rows[2], columns[2];
    for (int y = 0; y < height; y++) {
        covered_range(rows, y, height, image->height);
        for (int x = 0; x < width; x++) {
            covered_range(columns, x, width, image->width);
            uint64_t sums[3] = {0, 0, 0}, count = (uint64_t)(rows[1] - rows[0]) * (columns[1] - columns[0]);
            for (int row = rows[0]; row < rows[1]; row++) {
                const unsigned char *pixel =
                    image->pixels + (size_t)row * image->stride + (size_t)columns[0] * channels;
                for (int column = columns[0]; column < columns[1]; column++, pixel += channels)
                    for (int c = 0; c < 3; c++)
                        sums[c] += pixel[c];
            }
            for (int c = 0; c < 3; c++)
                *rgb++ = (unsigned char)((sums[c] + count / 2) / count);
        }
    }
}
