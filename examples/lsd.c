/* lsd [LIST] learns to colourise grey images, and shows the result in lsd.png. In the images that it draws, only an
 * object's shape tells its hue. Build it with: cc -O2 -I.. lsd.c libdarknet.c -lm */
#include "scenes.h"

/* The layers learn what to add to the grey, at half the size: the eye sees less detail in colour than in brightness. */
/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.02\nmax_batches=400\n"
    "[empty]\n" /* gives the input a number */
    CONVOLUTION(16, 2) CONVOLUTION(16, 2) CONVOLUTION(16, 1) CONVOLUTION(16, 1)
    "[upsample]\nstride=2\n"
    "[shortcut]\nfrom=1\nactivation=leaky\n" /* brings back the edges */
    "[convolutional]\nfilters=3\nsize=1\nactivation=linear\n"
    "[upsample]\nstride=2\nscale=0.03\n" /* so that it starts close to the grey */
    "[shortcut]\nfrom=0\n"
    "[cost]\ntype=sse\n";
/* clang-format on */

static scenes all;

static void draw_data(void)
{
    /* All three have the same mean, and so the same grey. */
    static const unsigned char hues[SHAPES][3] = {{250, 70, 70}, {70, 250, 70}, {70, 70, 250}};
    for (; all.count < MAX_SCENES; all.count++) {
        dn_image canvas = black_canvas();
        dn_label shapes[2];
        draw_shapes(&canvas, shapes, 2);
        for (int i = 0; i < 2; i++) {
            float brightness = random_uniform(.7f, 1);
            unsigned char colour[3];
            for (int c = 0; c < 3; c++)
                colour[c] = (unsigned char)(hues[shapes[i].class_id][c] * brightness);
            paint(&canvas, shapes[i], colour);
        }
        to_planes(&canvas, all.items[all.count].planes);
    }
}

static void make_sample(int index, float *input, float *target)
{
    const float *planes = all.items[index].planes;
    for (int p = 0; p < AREA; p++)
        input[p] = input[AREA + p] = input[2 * AREA + p] = (planes[p] + planes[AREA + p] + planes[2 * AREA + p]) / 3;
    memcpy(target, planes, sizeof(float[VALUES]));
}

static void show_result(dn_net *net)
{
    static sheet result;
    double error = 0, baseline = 0, values = (double)count_unseen(&all) * VALUES;
    for (int i = first_unseen(&all), column = 0; i < all.count; i++, column++) {
        float grey[VALUES], colourised[VALUES], original[VALUES];
        make_sample(i, grey, original);
        predict(net, grey, colourised);
        for (int v = 0; v < VALUES; v++) {
            error += (colourised[v] - original[v]) * (colourised[v] - original[v]);
            baseline += (grey[v] - original[v]) * (grey[v] - original[v]);
        }
        paste(result, 0, column, grey);
        paste(result, 1, column, colourised);
        paste(result, 2, column, original);
    }
    printf("RMS error on %d unseen images: %.4f; by leaving them grey: %.4f\n", count_unseen(&all),
           sqrt(error / values), sqrt(baseline / values));
    save_sheet(result, "lsd.png");
    puts("lsd.png shows images in grey, colourised, and as they were");
}

int main(int argc, char **argv)
{
    dn_trainer *trainer;
    if (argc > 1)
        dn_dataset_free(read_scenes(&all, argv[1], (dn_dataset_options){.unlabelled = 1}));
    else
        draw_data();
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
