/* nightmare [CFG WEIGHTS IMAGE LAYER] changes an image to excite one layer of a network, and writes nightmare.png.
 * Without arguments, it first trains a network on shapes. Build it with: cc -O2 -I.. nightmare.c libdarknet.c -lm */
#include "scenes.h"

/* clang-format off */
static const char cfg[] =
    NET "learning_rate=0.01\nmax_batches=300\n"
    CONVOLUTION(16, 2) CONVOLUTION(32, 2) CONVOLUTION(32, 1)
    "[avgpool]\n[connected]\noutput=3\nactivation=linear\n[softmax]\n";
/* clang-format on */

enum { OWN_LAYER = 2, STEPS = 30 };
static const float step_size = .01f; /* the root mean square of a step's change */

static scenes all;

static void make_sample(int index, float *input, float *target)
{
    memcpy(input, all.items[index].planes, sizeof(float[VALUES]));
    for (int shape = 0; shape < SHAPES; shape++)
        target[shape] = (float)(all.items[index].labels->class_id == shape);
}

/* Writes the first layers of a model that tells shapes apart, and an image of some that it has not seen. */
static void make_files(const char *cfg_path, const char *weights, const char *image_path)
{
    static sheet start;
    dn_trainer *trainer;
    const dn_weights *learnt;
    dn_error error;
    FILE *file = fopen(cfg_path, "w");
    if (!file || fputs(cfg, file) == EOF || fclose(file)) {
        perror(cfg_path);
        exit(1);
    }
    draw_scenes(&all, 1);
    train(&trainer, cfg, &all, make_sample);
    check(dn_trainer_weights(trainer, &learnt, &error), &error);
    check(dn_weights_save(learnt, weights, OWN_LAYER + 1, &error), &error);
    dn_trainer_free(trainer);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        paste(start, i / COLUMNS, i % COLUMNS, all.items[first_unseen(&all) + i].planes);
    save_sheet(start, image_path);
}

/* Gradient ascent on an image, as in DeepDream. */
typedef struct ascent {
    dn_trainer *trainer; /* a `fixed` trainer, whose network ends at the chosen layer */
    size_t size;         /* the number of floats in the image */
    float *planes;       /* the image, which each step changes */
    float *deltas;       /* the negative gradient of the loss with respect to the image */
    float *zeros;        /* the targets */
} ascent;

/* Against targets of zero, the loss is the layer's energy, and the deltas show how to lower it. */
static double energy(const ascent *d)
{
    dn_error error;
    check(dn_trainer_feed(d->trainer, d->planes, d->zeros, d->deltas, &error), &error);
    return dn_trainer_progress(d->trainer)->loss;
}

static void step_against_deltas(const ascent *d, float length)
{
    double squares = 1e-30;
    for (size_t i = 0; i < d->size; i++)
        squares += (double)d->deltas[i] * d->deltas[i];
    double factor = length / sqrt(squares / (double)d->size);
    for (size_t i = 0; i < d->size; i++)
        d->planes[i] = (float)fmin(1, fmax(0, d->planes[i] - factor * d->deltas[i]));
}

static void run_ascent(const ascent *d, const dn_image *image)
{
    dn_shape shape = dn_trainer_progress(d->trainer)->input;
    dn_error error;
    check(dn_image_to_planes(image, shape, d->planes, &error), &error);
    double start = energy(d), end = start;
    for (int step = 0; step < STEPS; step++) {
        step_against_deltas(d, step_size);
        end = energy(d);
    }
    save_planes(d->planes, shape, "nightmare.png");

    check(dn_image_to_planes(image, shape, d->planes, &error), &error);
    for (size_t i = 0; i < d->size; i++)
        d->deltas[i] = random_uniform(-1, 1);
    step_against_deltas(d, STEPS * step_size);
    printf("Gain in the layer's energy: %.2f; by as much noise: %.2f\n", end / start, energy(d) / start);
    puts("The image is in nightmare.png");
}

/* A `fixed` trainer learns nothing, and gives the gradient with respect to its input instead. */
static void nightmare(const char *cfg_path, const char *weights, const char *path, int layer, dn_options size)
{
    dn_train_options options = {.network = &size, .layers = layer + 1, .fixed = 1};
    dn_image image;
    dn_error error;
    ascent d;
    check(dn_image_load(&image, path, NULL, &error), &error);
    check(dn_trainer_load(&d.trainer, cfg_path, weights, NULL, &options, &error), &error);
    const dn_progress *progress = dn_trainer_progress(d.trainer);
    d.size = (size_t)progress->input.width * progress->input.height * progress->input.channels;
    d.planes = calloc(2 * d.size + progress->targets, sizeof(float));
    check(d.planes ? DN_OK : DN_ERROR_MEMORY, &(dn_error){.message = "out of memory"});
    d.deltas = d.planes + d.size;
    d.zeros = d.deltas + d.size;
    run_ascent(&d, &image);
    free(d.planes);
    dn_trainer_free(d.trainer);
    dn_image_free(&image);
}

int main(int argc, char **argv)
{
    char *end = NULL;
    long layer = argc == 5 ? strtol(argv[4], &end, 10) : -1;
    if (argc == 1) {
        dn_options size = {.width = COLUMNS * SIDE, .height = ROWS * SIDE, .batch = 1};
        make_files("nightmare.cfg", "nightmare.weights", "nightmare_start.png");
        nightmare("nightmare.cfg", "nightmare.weights", "nightmare_start.png", OWN_LAYER, size);
    } else if (layer >= 0 && layer < 1 << 24 && !*end) {
        nightmare(argv[1], argv[2], argv[3], (int)layer, (dn_options){.batch = 1});
    } else {
        fputs("usage: nightmare [CFG WEIGHTS IMAGE LAYER], where `darknet info CFG` numbers the layers\n", stderr);
        return 1;
    }
    return 0;
}
