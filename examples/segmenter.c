/* segmenter [LIST] learns which class each pixel belongs to, and shows the result in segmenter.png.
 * Each image of a list has its mask in IMAGE.mask.png, where red, green and blue mark three classes.
 * Build it with: cc -O2 -I.. segmenter.c libdarknet.c -lm */
#include "scenes.h"

#define DECONVOLUTION(filters) "[deconvolutional]\nfilters=" #filters "\nsize=2\nstride=2\n"

/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.02\nmax_batches=400\n"
    CONVOLUTION(16, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 1) CONVOLUTION(32, 1)
    DECONVOLUTION(16) "batch_normalize=1\nactivation=leaky\n"
    "[shortcut]\nfrom=0\n" /* brings back the edges */
    DECONVOLUTION(3) "activation=linear\n"
    "[logistic]\n";
/* clang-format on */

static scenes all;
static float masks[MAX_SCENES][VALUES];

static void draw_data(void)
{
    static const unsigned char colours[SHAPES][3] = {{255, 0, 0}, {0, 255, 0}, {0, 0, 255}};
    draw_scenes(&all, 2);
    for (int i = 0; i < all.count; i++) {
        dn_image canvas = black_canvas();
        for (const dn_label *shape = all.items[i].labels; shape < all.items[i].labels + all.items[i].count; shape++)
            paint(&canvas, *shape, colours[shape->class_id]);
        to_planes(&canvas, masks[i]);
    }
}

static void read_data(const char *list)
{
    dn_dataset *dataset = read_scenes(&all, list, (dn_dataset_options){.unlabelled = 1});
    for (int i = 0; i < all.count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s.mask.png", dn_dataset_sample(dataset, i)->path);
        read_planes(path, masks[i]);
    }
    dn_dataset_free(dataset);
}

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    memcpy(target, masks[index], sizeof(float[VALUES]));
}

static void show_result(dn_net *net)
{
    static sheet result;
    double both = 0, either = 0, marked = 0;
    for (int i = first_unseen(&all), column = 0; i < all.count; i++, column++) {
        float found[VALUES];
        predict(net, all.items[i].planes, found);
        for (int v = 0; v < VALUES; v++) {
            both += found[v] > .5f && masks[i][v] > .5f;
            either += found[v] > .5f || masks[i][v] > .5f;
            marked += masks[i][v] > .5f;
        }
        paste(result, 0, column, all.items[i].planes);
        paste(result, 1, column, found);
        paste(result, 2, column, masks[i]);
    }
    printf("IoU on %d unseen images: %.3f; by marking everything: %.3f\n", count_unseen(&all), both / fmax(either, 1),
           marked / VALUES / count_unseen(&all));
    save_sheet(result, "segmenter.png");
    puts("segmenter.png shows images, what was found in them, and their masks");
}

int main(int argc, char **argv)
{
    dn_trainer *trainer;
    if (argc > 1)
        read_data(argv[1]);
    else
        draw_data();
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
