/* regressor [LIST] learns four numbers for an image: the centre and the size of its first label.
 * Build it with: cc -O2 -I.. regressor.c libdarknet.c -lm */
#include "scenes.h"

/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.01\nmax_batches=1000\n"
    CONVOLUTION(16, 2) CONVOLUTION(16, 2) CONVOLUTION(16, 2)
    "[connected]\noutput=4\nactivation=linear\n"
    "[cost]\ntype=sse\n";
/* clang-format on */

enum { NUMBERS = 4, SHOWN = 3 };

static scenes all;

/* An image without labels has a box of zeros. */
static void write_box(int index, float numbers[NUMBERS])
{
    dn_box box = all.items[index].labels[0].box;
    memcpy(numbers, (float[]){box.x, box.y, box.width, box.height}, sizeof(float[NUMBERS]));
}

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    write_box(index, target);
}

static void find_mean_box(float mean[NUMBERS])
{
    for (int i = 0; i < first_unseen(&all); i++) {
        float box[NUMBERS];
        write_box(i, box);
        for (int n = 0; n < NUMBERS; n++)
            mean[n] += box[n] / (float)first_unseen(&all);
    }
}

static double distance(const float a[NUMBERS], const float b[NUMBERS])
{
    double sum = 0;
    for (int n = 0; n < NUMBERS; n++)
        sum += fabsf(a[n] - b[n]);
    return sum / NUMBERS;
}

static void show_result(dn_net *net)
{
    float mean[NUMBERS] = {0}, found[NUMBERS], box[NUMBERS];
    double error = 0, baseline = 0;
    find_mean_box(mean);
    for (int i = first_unseen(&all); i < all.count; i++) {
        predict(net, all.items[i].planes, found);
        write_box(i, box);
        error += distance(found, box) / count_unseen(&all);
        baseline += distance(mean, box) / count_unseen(&all);
        if (i < first_unseen(&all) + SHOWN)
            printf("centre %.2f, %.2f, size %.2f x %.2f; in truth %.2f, %.2f and %.2f x %.2f\n", found[0], found[1],
                   found[2], found[3], box[0], box[1], box[2], box[3]);
    }
    printf("Mean error on %d unseen images: %.4f; by the mean box: %.4f\n", count_unseen(&all), error, baseline);
}

int main(int argc, char **argv)
{
    dn_trainer *trainer;
    if (argc > 1)
        dn_dataset_free(read_scenes(&all, argv[1], (dn_dataset_options){0}));
    else
        draw_scenes(&all, 1);
    show_result(train(&trainer, cfg, &all, make_sample));
    dn_trainer_free(trainer);
    return 0;
}
