/* Small images as planes of floats, drawn or read from a list; the loop that trains on them; a sheet to show them. */
#ifndef SCENES_H
#define SCENES_H

#include "toy.h"

#define NET "[net]\nwidth=32\nheight=32\nchannels=3\nbatch=16\nadam=1\npolicy=poly\npower=1\n"
enum { SIDE = 32, AREA = SIDE * SIDE, VALUES = 3 * AREA, BATCH = 16, MAX_SCENES = 2500, MAX_LABELS = 64 };

typedef struct scene {
    float planes[VALUES];        /* the image: red, green and blue */
    dn_label labels[MAX_LABELS]; /* its objects */
    int count;                   /* the number of labels */
} scene;

/* The first four fifths are for training, and the rest stay unseen. */
typedef struct scenes {
    scene items[MAX_SCENES]; /* the labelled images */
    int count;               /* the number of scenes */
} scenes;

static inline int first_unseen(const scenes *all) { return all->count * 4 / 5; }
static inline int count_unseen(const scenes *all) { return all->count - first_unseen(all); }

static inline void check_enough(const scenes *all, const char *source)
{
    if (all->count < 5) {
        fprintf(stderr, "%s: it gives %d images, and at least 5 are needed\n", source, all->count);
        exit(1);
    }
}

static inline void to_planes(const dn_image *image, float planes[VALUES])
{
    dn_error error;
    check(dn_image_to_planes(image, (dn_shape){SIDE, SIDE, 3}, planes, &error), &error);
}

static inline void read_planes(const char *path, float planes[VALUES])
{
    dn_image image;
    dn_error error;
    check(dn_image_load(&image, path, NULL, &error), &error);
    to_planes(&image, planes);
    dn_image_free(&image);
}

/* Twice the size of a scene, so that shrinking it smooths the edges. */
static inline dn_image black_canvas(void)
{
    static unsigned char pixels[4 * VALUES];
    return (dn_image){.pixels = memset(pixels, 0, sizeof pixels), .width = 2 * SIDE, .height = 2 * SIDE};
}

static inline void draw_scenes(scenes *all, int shapes)
{
    dn_image canvas = black_canvas();
    for (all->count = 0; all->count < MAX_SCENES; all->count++) {
        scene *s = &all->items[all->count];
        s->count = shapes;
        draw_shapes(&canvas, s->labels, shapes);
        to_planes(&canvas, s->planes);
    }
}

/* From a list as `darknet detector train` takes it. The dataset is the caller's to free. */
static inline dn_dataset *read_scenes(scenes *all, const char *list, dn_dataset_options options)
{
    dn_dataset *dataset;
    dn_error error;
    check(dn_dataset_load(&dataset, list, &options, &error), &error);
    for (all->count = 0; all->count < MAX_SCENES && all->count < dn_dataset_count(dataset); all->count++) {
        const dn_sample *sample = dn_dataset_sample(dataset, all->count);
        scene *s = &all->items[all->count];
        read_planes(sample->path, s->planes);
        for (s->count = 0; s->count < sample->count && s->count < MAX_LABELS; s->count++)
            s->labels[s->count] = sample->labels[s->count];
    }
    check_enough(all, list);
    return dataset;
}

/* Writes a scene's input, and the target for it. */
typedef void sample_maker(int index, float *input, float *target);

/* Trains on random samples until the cfg's max_batches. The network is the trainer's, and goes with it. */
static inline dn_net *train(dn_trainer **trainer, const char *cfg, const scenes *all, sample_maker *make_sample)
{
    static float inputs[BATCH * VALUES], targets[BATCH * VALUES];
    dn_net *net;
    dn_error error;
    check(dn_trainer_load_memory(trainer, cfg, strlen(cfg), NULL, 0, NULL, NULL, &error), &error);
    const dn_progress *progress = dn_trainer_progress(*trainer);
    while (!progress->finished) {
        for (int i = 0; i < BATCH; i++)
            make_sample(random_below(first_unseen(all)), inputs + i * VALUES, targets + i * progress->targets);
        check(dn_trainer_feed(*trainer, inputs, targets, NULL, &error), &error);
        report(progress);
    }
    check(dn_trainer_net(*trainer, &net, &error), &error);
    return net;
}

/* Runs one input, and copies out the last layer that is no [cost]. */
static inline void predict(dn_net *net, const float *input, float *output)
{
    int last = dn_net_info(net)->layers - 1;
    dn_error error;
    while (!dn_net_layer(net, last)->is_output)
        last--;
    check(dn_forward(net, input, 1, &error), &error);
    check(dn_net_read(net, last, output, 1, &error), &error);
}

static inline void save_planes(const float *planes, dn_shape shape, const char *path)
{
    dn_image image;
    dn_error error;
    check(dn_image_from_planes(&image, shape, planes, NULL, &error), &error);
    check(dn_image_save(&image, path, NULL, &error), &error);
    dn_image_free(&image);
}

enum { ROWS = 3, COLUMNS = 6, ZOOM = 4, TILE = SIDE * ZOOM };
typedef float sheet[3][ROWS * TILE][COLUMNS * TILE];

/* A tile that lies off the sheet is left out. */
static inline void paste(sheet to, int row, int column, const float planes[VALUES])
{
    for (int c = 0; c < 3 && row < ROWS && column < COLUMNS; c++)
        for (int y = 0; y < TILE; y++)
            for (int x = 0; x < TILE; x++)
                to[c][row * TILE + y][column * TILE + x] = planes[c * AREA + y / ZOOM * SIDE + x / ZOOM];
}

static inline void save_sheet(sheet from, const char *path)
{
    save_planes(&from[0][0][0], (dn_shape){COLUMNS * TILE, ROWS * TILE, 3}, path);
}

#endif
