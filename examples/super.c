/* super [IMAGE] learns to restore images from half their size, and shows the result in super.png.
 * It cuts an image into tiles, of which the lowest stay unseen. Build it with: cc -O2 -I.. super.c libdarknet.c -lm */
#include "scenes.h"

/* The input is enlarged by interpolation already, so the layers need only learn what that gets wrong. */
/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.005\nmax_batches=400\n"
    "[empty]\n" /* gives the input a number */
    "[convolutional]\nfilters=16\nsize=5\nstride=2\npad=1\nactivation=leaky\n"
    "[convolutional]\nfilters=16\nsize=3\npad=1\nactivation=leaky\n"
    "[convolutional]\nfilters=12\nsize=3\npad=1\nactivation=linear\n"
    "[reorg]\nstride=2\nreverse=1\n" /* twelve channels become the colours of 2 x 2 pixels */
    "[shortcut]\nfrom=0\n"
    "[cost]\ntype=sse\n";
/* clang-format on */

static scenes all;

static void cut_scenes(const char *path)
{
    dn_image image;
    dn_error error;
    check(dn_image_load(&image, path, NULL, &error), &error);
    size_t stride = image.stride ? image.stride : 3 * image.width;
    for (int y = 0; y + SIDE <= image.height; y += SIDE)
        for (int x = 0; x + SIDE <= image.width && all.count < MAX_SCENES; x += SIDE) {
            dn_image tile = {
                .pixels = image.pixels + y * stride + 3 * x, .width = SIDE, .height = SIDE, .stride = (int)stride};
            to_planes(&tile, all.items[all.count++].planes);
        }
    dn_image_free(&image);
    check_enough(&all, path);
}

static int clamp_to_side(int coordinate)
{
    if (coordinate < 0)
        return 0;
    return coordinate < SIDE ? coordinate : SIDE - 1;
}

/* The mean of the block of 2 x 2 pixels around (x, y), or of the nearest at the border. */
static float block_mean(const float *plane, int x, int y)
{
    x = clamp_to_side(x);
    y = clamp_to_side(y);
    const float *block = plane + (y - y % 2) * SIDE + x - x % 2;
    return (block[0] + block[1] + block[SIDE] + block[SIDE + 1]) / 4;
}

/* Halves the size, and doubles it again by bilinear interpolation. */
static void blur(const float sharp[VALUES], float blurred[VALUES])
{
    for (int v = 0; v < VALUES; v++) {
        const float *plane = sharp + v / AREA * AREA;
        int x = v % SIDE, y = v / SIDE % SIDE, next_x = x % 2 ? x + 1 : x - 1, next_y = y % 2 ? y + 1 : y - 1;
        float own_row = .75f * block_mean(plane, x, y) + .25f * block_mean(plane, next_x, y);
        float next_row = .75f * block_mean(plane, x, next_y) + .25f * block_mean(plane, next_x, next_y);
        blurred[v] = .75f * own_row + .25f * next_row;
    }
}

static void make_sample(int index, float *input, float *target)
{
    blur(all.items[index].planes, input);
    memcpy(target, all.items[index].planes, sizeof(float[VALUES]));
}

static double mean_square(const float a[VALUES], const float b[VALUES])
{
    double sum = 0;
    for (int v = 0; v < VALUES; v++)
        sum += (a[v] - b[v]) * (a[v] - b[v]);
    return sum / VALUES;
}

static void show_result(dn_net *net)
{
    static sheet result;
    double error = 0, baseline = 0;
    for (int i = first_unseen(&all), column = 0; i < all.count; i++, column++) {
        float blurred[VALUES], restored[VALUES], sharp[VALUES];
        make_sample(i, blurred, sharp);
        predict(net, blurred, restored);
        error += mean_square(restored, sharp) / count_unseen(&all);
        baseline += mean_square(blurred, sharp) / count_unseen(&all);
        paste(result, 0, column, blurred);
        paste(result, 1, column, restored);
        paste(result, 2, column, sharp);
    }
    printf("PSNR in dB on %d unseen images: %.2f; by interpolation: %.2f\n", count_unseen(&all), -10 * log10(error),
           -10 * log10(baseline));
    save_sheet(result, "super.png");
    puts("super.png shows images interpolated, restored, and as they were");
}

int main(int argc, char **argv)
{
    dn_trainer *trainer;
    if (argc > 1)
        cut_scenes(argv[1]);
    else
        draw_scenes(&all, 2);
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
