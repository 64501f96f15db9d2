/* Trains the built-in model: train_person CFG TRAIN.txt VALID.txt OUT.weights
 *
 * Most people in COCO are small, and every image of the list has some. So beside each image, the dataset gets
 * close-ups of its people, and a part that has nobody in it. */
#include <stdio.h>

#include "darknet.h"

#define MAX_LABELS 64
#define CLOSE_UPS 2 /* the most close-ups that one image gives */

typedef struct window {
    float left, top, right, bottom; /* the edges, as fractions of the image */
} window;

static float lesser(float a, float b) { return a < b ? a : b; }
static float greater(float a, float b) { return a > b ? a : b; }
static float area(window w) { return greater(w.right - w.left, 0) * greater(w.bottom - w.top, 0); }

static window around(dn_box box, float margin_x, float margin_y)
{
    return (window){greater(box.x - box.width / 2 - margin_x, 0), greater(box.y - box.height / 2 - margin_y, 0),
                    lesser(box.x + box.width / 2 + margin_x, 1), lesser(box.y + box.height / 2 + margin_y, 1)};
}

static window intersection(window a, window b)
{
    return (window){greater(a.left, b.left), greater(a.top, b.top), lesser(a.right, b.right),
                    lesser(a.bottom, b.bottom)};
}

/* Adds a part of an image, with the people of whom a fifth or more is in it. */
static dn_status add_part(dn_dataset *dataset, dn_image image, const dn_sample *sample, window w, dn_error *error)
{
    float width = w.right - w.left, height = w.bottom - w.top;
    dn_label labels[MAX_LABELS];
    int count = 0;
    for (int i = 0; i < sample->count && count < MAX_LABELS; i++) {
        window whole = around(sample->labels[i].box, 0, 0), seen = intersection(whole, w);
        dn_box box = {((seen.left + seen.right) / 2 - w.left) / width, ((seen.top + seen.bottom) / 2 - w.top) / height,
                      (seen.right - seen.left) / width, (seen.bottom - seen.top) / height};
        if (area(seen) > area(whole) / 5)
            labels[count++] = (dn_label){box, 0};
    }
    image.pixels += (size_t)(w.top * (float)image.height) * image.stride + (size_t)(w.left * (float)image.width) * 3;
    image.width = (int)(width * (float)image.width);
    image.height = (int)(height * (float)image.height);
    return image.width < 32 || image.height < 32 ? DN_OK : dn_dataset_add(dataset, &image, labels, count, error);
}

/* The window with the longest shorter side that has nobody in it, on a grid of tenths. */
static window empty_part(const dn_sample *sample)
{
    window best = {0, 0, 0, 0};
    for (int code = 0; code < 10000; code++) {
        const int tenths[4] = {code % 10, code / 10 % 10, code / 100 % 10 + 1, code / 1000 + 1};
        window w = {(float)tenths[0] / 10, (float)tenths[1] / 10, (float)tenths[2] / 10, (float)tenths[3] / 10};
        float side = lesser(w.right - w.left, w.bottom - w.top);
        int fits = side > .35f && side * side * 1.7f > area(w) && area(w) > area(best);
        for (int i = 0; fits && i < sample->count; i++)
            fits = area(intersection(w, around(sample->labels[i].box, 0, 0))) == 0;
        if (fits)
            best = w;
    }
    return best;
}

static dn_status add_parts(dn_dataset *dataset, int index, dn_error *error)
{
    const dn_sample sample = *dn_dataset_sample(dataset, index);
    dn_image image;
    dn_status status = dn_image_load(&image, sample.path, NULL, error);
    if (!status)
        status = add_part(dataset, image, &sample, empty_part(&sample), error);
    for (int i = 0, added = 0; i < sample.count && added < CLOSE_UPS && !status; i++) {
        dn_box box = sample.labels[i].box;
        float side = 1.4f * greater(box.width, box.height);
        if (side < .3f || side > .9f)
            continue;
        status = add_part(dataset, image, &sample, around(box, (side - box.width) / 2, (side - box.height) / 2), error);
        added++;
    }
    dn_image_free(&image);
    return status;
}

static dn_status train(dn_trainer *trainer, const dn_dataset *valid, const char *path, dn_error *error)
{
    const dn_progress *progress = dn_trainer_progress(trainer);
    while (!progress->finished) {
        dn_net *net;
        dn_metrics metrics;
        if (dn_trainer_step(trainer, error))
            return error->status;
        if (progress->iteration % (progress->iterations / 5 + 1) && !progress->finished)
            continue;
        if (dn_trainer_net(trainer, &net, error) || dn_evaluate(net, valid, NULL, &metrics, error))
            return error->status;
        printf("iteration %d: loss %.3f, AP50 %.3f\n", progress->iteration, progress->average_loss, metrics.score);
        fflush(stdout);
        dn_metrics_free(&metrics);
    }
    return dn_trainer_save(trainer, path, DN_SAVE_WEIGHTS, error);
}

int main(int argc, char **argv)
{
    dn_options network = {.fall_back = 1};
    dn_dataset *train_set = NULL, *valid = NULL;
    dn_trainer *trainer = NULL;
    dn_error error;
    if (argc != 5) {
        fputs("usage: train_person CFG TRAIN.txt VALID.txt OUT.weights\n", stderr);
        return 1;
    }
#ifdef DARKNET_GPU
    network.backend = dn_cuda();
#endif
    int failed = dn_dataset_load(&train_set, argv[2], NULL, &error) || dn_dataset_load(&valid, argv[3], NULL, &error);
    for (int i = dn_dataset_count(train_set) - 1; i >= 0 && !failed; i--)
        failed = add_parts(train_set, i, &error) != DN_OK;
    if (!failed)
        failed =
            dn_trainer_load(&trainer, argv[1], NULL, train_set, &(dn_train_options){.network = &network}, &error) ||
            train(trainer, valid, argv[4], &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    dn_trainer_free(trainer);
    dn_dataset_free(train_set);
    dn_dataset_free(valid);
    return failed;
}
